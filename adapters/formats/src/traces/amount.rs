//! Cells that hold CPU, memory, GPUs or a count of pods.

use crate::input::Decimal;
use crate::traces::number::{Advice, Notation};
use crate::traces::units::{self, Scale};

// Far beyond any machine, so a larger value is a wrong unit. They also keep sums from overflow.
const MAX_CPU_MILLIS: i64 = 1_000_000_000;
const MAX_MEMORY_BYTES: i64 = 1 << 50;
const MAX_GPUS: i64 = 1_000_000;
/// The most pods that one job may have.
pub const MAX_PODS: u32 = 100_000;

/// No job runs in less.
pub(crate) const LEAST_LIKELY_MEMORY_BYTES: i64 = 1 << 20;

pub(crate) fn cpu_millis(
    text: &str,
    unit: Option<Scale>,
    notation: &Notation,
) -> Result<i64, Advice> {
    let (number, suffix) = quantity(text, units::cpu_suffix, notation)?.unzip();
    let scale = suffix.flatten().or(unit).unwrap_or(Scale::CORES);
    let millis = number.and_then(|number| scale.rounded_up(number));
    millis.filter(|&millis| millis <= MAX_CPU_MILLIS).ok_or_else(|| {
        "expected CPU from 0 to a million cores, such as 2, 0.5 or 500m, or a number in the \
         column's `unit`"
            .into()
    })
}

pub(crate) fn memory_bytes(
    text: &str,
    unit: Option<Scale>,
    notation: &Notation,
) -> Result<i64, Advice> {
    let (number, suffix) = quantity(text, units::memory_suffix, notation)?.unzip();
    let scale = suffix.flatten().or(unit).unwrap_or(Scale::ONE);
    match number.and_then(|number| scale.rounded_up(number)) {
        Some(1..LEAST_LIKELY_MEMORY_BYTES) if text.ends_with('m') => {
            Err("in Kubernetes `m` is a thousandth of a byte; expected `Mi` or `M`".into())
        }
        Some(bytes @ ..=MAX_MEMORY_BYTES) => Ok(bytes),
        _ => Err("expected memory from 0 to 1Pi, such as 512Mi or 4Gi, or a number in the \
                  column's `unit` (bytes by default)"
            .into()),
    }
}

pub(crate) fn slurm_bytes(text: &str, notation: &Notation) -> Result<i64, Advice> {
    if text.ends_with('c') {
        return Err("that is for each CPU; expected the memory of the whole job".into());
    }
    let text = text.trim_end_matches('n');
    let binary =
        if text.ends_with(['K', 'M', 'G', 'T']) { format!("{text}i") } else { text.into() };
    memory_bytes(&binary, units::find(units::MEMORY, "MiB"), notation)
}

/// Whole GPUs, and whether they were rounded up.
pub(crate) fn gpus(text: &str, notation: &Notation) -> Result<(i64, bool), Advice> {
    const PARTS: i64 = 1_000_000_000;
    let counted = notation.number(text)?.and_then(|number| {
        let whole = number.ceil_times(1).filter(|&whole| whole <= MAX_GPUS)?;
        Some((whole, number.round_times(PARTS.unsigned_abs())? != whole * PARTS))
    });
    counted.ok_or_else(|| "expected a number of GPUs from 0 to a million".into())
}

pub(crate) fn pods(text: &str, notation: &Notation) -> Result<i64, Advice> {
    let whole = notation.number(text)?.and_then(|number| {
        number.ceil_times(1).filter(|&count| number.ceil_times(1000) == count.checked_mul(1000))
    });
    whole
        .filter(|count| (1..=MAX_PODS.into()).contains(count))
        .ok_or_else(|| format!("expected a whole number of pods from 1 to {MAX_PODS}"))
}

/// A number, with the unit that the cell itself gives it.
fn quantity(
    text: &str,
    unit_of_suffix: fn(&str) -> Option<Scale>,
    notation: &Notation,
) -> Result<Option<(Decimal, Option<Scale>)>, Advice> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[digits.len()..];
    if suffix.is_empty() {
        return Ok(notation.number(text)?.map(|number| (number, None)));
    }
    let Some(number) = notation.number_before_unit(digits.trim_end())? else { return Ok(None) };
    Ok(unit_of_suffix(suffix).map(|scale| (number, Some(scale))))
}
