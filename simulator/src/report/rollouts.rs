//! What a run's rollouts did. Field names here are the report's JSON keys.

use std::fmt::{self, Display, Formatter};

use ebbtide_engine::model::Name;
use serde::Serialize;

use super::text::time;

/// From a new template to its verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RolloutReport {
    /// `namespace/name`.
    pub daemon: Name,
    pub image: Name,
    pub started_seconds: f64,
    pub duration_seconds: f64,
    pub verdict: RolloutVerdict,
    /// Why it failed, or what it was waiting for.
    pub reason: Option<Name>,
    pub most_nodes_without_ready_daemon: u32,
    /// The same, of the nodes that had had a Ready pod.
    pub most_nodes_taken_down: u32,
    pub canary_nodes: u32,
    pub nodes_reached: u32,
    pub nodes_with_bad_version: u32,
    pub nodes_without_room: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RolloutVerdict {
    Completed,
    RolledBack,
    /// Another template came first, or the daemon was deleted.
    Superseded,
    Paused,
    Invalid,
    #[default]
    Unfinished,
}

/// Over all of a run's rollouts, for `expect`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RolloutTotals {
    pub completed: u32,
    pub rolled_back: u32,
    /// Paused and invalid ones too.
    pub unfinished: u32,
    pub longest_seconds: f64,
    pub most_nodes_without_ready_daemon: u32,
    pub most_nodes_taken_down: u32,
    pub nodes_with_bad_version: u32,
    pub nodes_without_room: u32,
}

impl RolloutTotals {
    pub(super) fn of(all: &[RolloutReport]) -> Self {
        use RolloutVerdict::{Completed, Invalid, Paused, RolledBack, Unfinished};
        let count =
            |verdicts: &[_]| all.iter().filter(|r| verdicts.contains(&r.verdict)).count() as u32;
        let most = |of: fn(&RolloutReport) -> u32| all.iter().map(of).max().unwrap_or(0);
        Self {
            completed: count(&[Completed]),
            rolled_back: count(&[RolledBack]),
            unfinished: count(&[Paused, Invalid, Unfinished]),
            longest_seconds: all.iter().map(|rollout| rollout.duration_seconds).fold(0.0, f64::max),
            most_nodes_without_ready_daemon: most(|rollout| {
                rollout.most_nodes_without_ready_daemon
            }),
            most_nodes_taken_down: most(|rollout| rollout.most_nodes_taken_down),
            nodes_with_bad_version: all.iter().map(|rollout| rollout.nodes_with_bad_version).sum(),
            nodes_without_room: all.iter().map(|rollout| rollout.nodes_without_room).sum(),
        }
    }
}

impl Display for RolloutReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            RolloutVerdict::Completed => "completed in",
            RolloutVerdict::RolledBack => "rolled back after",
            RolloutVerdict::Superseded => "superseded after",
            RolloutVerdict::Paused => "still paused after",
            RolloutVerdict::Invalid => "invalid for",
            RolloutVerdict::Unfinished => "unfinished after",
        };
        let (start, length) = (time(self.started_seconds), time(self.duration_seconds));
        write!(f, "Rollout   {} to {} at {start}: {verdict} {length}", self.daemon, self.image)?;
        self.reason.iter().try_for_each(|reason| write!(f, "; {reason}"))?;
        let version = if self.nodes_with_bad_version > 0 { "the bad version" } else { "it" };
        write!(
            f,
            "\n          nodes that ran {version}: {}; canaries: {}",
            self.nodes_reached, self.canary_nodes
        )?;
        if self.nodes_without_room > 0 {
            write!(f, "; without free capacity: {}", self.nodes_without_room)?;
        }
        let (lacking, down) = (self.most_nodes_without_ready_daemon, self.most_nodes_taken_down);
        write!(f, "\n          most nodes without a Ready daemon: {lacking}")?;
        if down < lacking {
            write!(f, ", or {down} leaving out those that never had one")?;
        }
        writeln!(f)
    }
}
