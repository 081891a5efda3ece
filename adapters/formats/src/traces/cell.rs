//! One cell's text into a number, by what its column holds.

use crate::traces::amount;
use crate::traces::number::{Advice, Notation, Reading};
use crate::traces::time::{self, TimeUnit};
use crate::traces::units::Scale;

/// What a column holds, and the unit of its plain numbers.
#[derive(Clone, Debug)]
pub(crate) enum Content {
    Time(TimeUnit),
    Duration(Scale),
    /// Slurm's `01:30` is a minute and a half.
    SlurmDuration,
    Cpu(Option<Scale>),
    Memory(Option<Scale>),
    /// Slurm's `16G` is 16 GiB, and its plain numbers are MiB.
    SlurmMemory,
    Gpus,
    Pods,
}

impl Content {
    pub(crate) fn read(&self, text: &str, notation: &Notation) -> Result<Reading, Advice> {
        match self {
            Self::Time(unit) => unit.read(text, notation),
            Self::Duration(unit) => time::duration_ms(text, *unit, notation).map(Reading::of),
            Self::SlurmDuration => {
                let hours = if text.matches(':').count() == 1 { "00:" } else { "" };
                time::duration_ms(&format!("{hours}{text}"), Scale::SECONDS, notation)
                    .map(Reading::of)
            }
            Self::Cpu(unit) => amount::cpu_millis(text, *unit, notation).map(Reading::of),
            Self::Memory(unit) => amount::memory_bytes(text, *unit, notation).map(Reading::of),
            Self::SlurmMemory => amount::slurm_bytes(text, notation).map(Reading::of),
            Self::Pods => amount::pods(text, notation).map(Reading::of),
            Self::Gpus => amount::gpus(text, notation)
                .map(|(whole, rounded_up)| Reading { rounded_up, ..Reading::of(whole) }),
        }
    }

    pub(crate) fn is_time(&self) -> bool {
        matches!(self, Self::Time(_))
    }

    pub(crate) fn may_be_number(&self) -> bool {
        !matches!(self, Self::Time(TimeUnit::Iso | TimeUnit::Pattern(_)))
    }
}

/// Whether a cell for a number or a time is empty, or says so as R, pandas, Slurm and databases do.
pub fn is_empty_cell(text: &str) -> bool {
    const NO_VALUE: [&str; 10] =
        ["", "-", "Unknown", "NA", "N/A", "NaN", "NaT", "null", "None", "\\N"];
    !text.starts_with(|c: char| c.is_ascii_digit())
        && NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text))
}
