//! Recomputes every decision.

use std::fmt;
use std::ops::ControlFlow;

use ebbtide_engine::Now;
use ebbtide_formats::input::BadInput;
use serde::Serialize;

use crate::replay::player::{Player, Range, gap_in};
use crate::replay::time::rfc3339;
use crate::{ENGINE_VERSION, Entry, History, Recorded};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verification {
    pub events: u64,
    /// Events on which the engine decides otherwise. One difference often causes more, until the
    /// next checkpoint.
    pub diverged: u64,
    pub gaps: u64,
    pub first_difference: Option<Difference>,
    /// The builds that made the recorded decisions, in their order.
    pub recorded_by: Vec<String>,
    pub replayed_by: &'static str,
}

/// The decisions on one event, as they were and as they are now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    pub time: String,
    pub recorded: Vec<String>,
    pub replayed: Vec<String>,
    pub recorded_by: String,
    pub replayed_by: &'static str,
}

impl Difference {
    pub(crate) fn new(
        now: Now,
        recorded: &[Recorded],
        replayed: &[Recorded],
        recorded_by: &str,
    ) -> Self {
        let line = |decision: &Recorded| match &decision.group {
            Some(group) => format!("{group}: {decision}"),
            None => decision.request.clone(),
        };
        // What both decided is left out, unless only the order differs.
        let only = |these: &[Recorded], those: &[Recorded]| -> Vec<String> {
            these
                .iter()
                .filter(|one| !those.iter().any(|other| one.agrees_with(other)))
                .map(line)
                .collect()
        };
        let mut lines = (only(recorded, replayed), only(replayed, recorded));
        if lines == Default::default() {
            lines = (only(recorded, &[]), only(replayed, &[]));
        }
        // The difference may be in a part of the request that its sentence leaves out.
        if lines.0 == lines.1 {
            let requests =
                |all: &[Recorded]| all.iter().map(|decision| decision.request.clone()).collect();
            lines = (requests(recorded), requests(replayed));
        }
        Self {
            time: rfc3339(now.wall),
            recorded: lines.0,
            replayed: lines.1,
            recorded_by: recorded_by.to_owned(),
            replayed_by: ENGINE_VERSION,
        }
    }

    pub(crate) fn write(&self, f: &mut fmt::Formatter<'_>, other: &str) -> fmt::Result {
        for (title, lines) in [("recorded", &self.recorded), (other, &self.replayed)] {
            writeln!(f, "  {title}:{}", if lines.is_empty() { " nothing" } else { "" })?;
            lines.iter().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        Ok(())
    }
}

pub fn verify(
    history: &History,
    range: Range,
    warnings: &mut Vec<BadInput>,
) -> Result<Verification, BadInput> {
    let mut result = Verification { replayed_by: ENGINE_VERSION, ..Verification::default() };
    Player::default().run(history, range, warnings, |player, mut entry| {
        result.gaps += u64::from(gap_in(&entry).is_some());
        let now = entry.now();
        let recorded = if let Entry::Event { decisions, .. } = &mut entry {
            Some(std::mem::take(decisions))
        } else {
            None
        };
        let replayed: Vec<Recorded> = player.play(entry).iter().map(Recorded::from).collect();
        if let Some(recorded) = recorded {
            result.events += 1;
            if result.recorded_by.last() != Some(&player.recorded_by) {
                result.recorded_by.push(player.recorded_by.clone());
            }
            if recorded.len() != replayed.len()
                || !recorded.iter().zip(&replayed).all(|(a, b)| a.agrees_with(b))
            {
                result.diverged += 1;
                player.is_in_step = false;
                result.first_difference.get_or_insert_with(|| {
                    Difference::new(now, &recorded, &replayed, &player.recorded_by)
                });
            }
        }
        ControlFlow::Continue(())
    })?;
    Ok(result)
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gaps = if self.gaps > 0 { format!(" Gaps: {}.", self.gaps) } else { String::new() };
        let Some(first) = &self.first_difference else {
            writeln!(f, "Replayed {} events; every decision is the same.{gaps}", self.events)?;
            if self.recorded_by.iter().any(|build| build != self.replayed_by) {
                let recorded_by = self.recorded_by.join(", then ");
                writeln!(
                    f,
                    "Build {recorded_by} recorded it and {} replayed it.",
                    self.replayed_by
                )?;
            }
            return Ok(());
        };
        writeln!(
            f,
            "Replayed {} events; {} diverged.{gaps} The first, at {}:",
            self.events, self.diverged, first.time
        )?;
        first.write(f, "replayed")?;
        match &first.recorded_by {
            same if same == first.replayed_by => {
                writeln!(f, "Build {same} made both, so this is a bug.")
            }
            other => writeln!(
                f,
                "Build {other} recorded it and {} replayed it, so the engine may have changed.",
                first.replayed_by
            ),
        }
    }
}
