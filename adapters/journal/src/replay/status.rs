//! The groups at a glance.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;

use ebbtide_engine::{Engine, GroupStatus, Now, WallTime};
use ebbtide_formats::input::BadInput;
use serde::Serialize;

use crate::replay::player::{Player, nothing_in_range};
use crate::replay::removals::RemovalStatus;
use crate::replay::time::rfc3339;
use crate::{Entry, History, Recorded};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The time of the last event.
    pub time: String,
    pub groups: Vec<GroupStatus>,
    /// By group, what its last scan decided about it as a whole.
    pub last_scan: BTreeMap<String, Vec<String>>,
    pub removals: RemovalStatus,
}

/// Each group's decisions at the last event that had any.
#[derive(Debug, Default)]
pub struct LastDecisions(pub(crate) BTreeMap<String, Vec<Recorded>>);

impl LastDecisions {
    pub fn note(&mut self, decisions: &[Recorded]) {
        let mut new = BTreeMap::<String, Vec<Recorded>>::new();
        for decision in decisions.iter().filter(|decision| decision.is_scan_result()) {
            if let Some(group) = &decision.group {
                new.entry(group.clone()).or_default().push(decision.clone());
            }
        }
        self.0.extend(new);
    }

    pub(crate) fn lines(&self, group: &str) -> Vec<String> {
        self.lines_where(group, |_| true)
    }

    pub(crate) fn lines_where(
        &self,
        group: &str,
        is_shown: impl Fn(&&Recorded) -> bool,
    ) -> Vec<String> {
        const MAX_LINES: usize = 5;
        let all: Vec<&Recorded> =
            self.0.get(group).into_iter().flatten().filter(is_shown).collect();
        let more =
            all.len().checked_sub(MAX_LINES + 1).map(|more| format!("and {} more", more + 1));
        all.iter().take(MAX_LINES).map(ToString::to_string).chain(more).collect()
    }
}

/// The segment that has `time`, and the one before, in case the last scan is there.
pub(crate) fn segments_up_to(
    history: &History,
    time: Option<WallTime>,
) -> std::ops::RangeInclusive<usize> {
    let last = time.map_or(history.segment_count() - 1, |time| {
        history.segment_at(time + ebbtide_engine::Span::from_millis(1))
    });
    last.saturating_sub(1)..=last
}

/// The status as of `time`, or of the history's end.
pub fn status(
    history: &History,
    time: Option<WallTime>,
    warnings: &mut Vec<BadInput>,
) -> Result<Status, BadInput> {
    let mut player = Player::default();
    let mut last = LastDecisions::default();
    history.read(segments_up_to(history, time), warnings, |entry| {
        if time.is_some_and(|time| entry.now().wall > time) {
            return ControlFlow::Break(());
        }
        if let Entry::Event { decisions, .. } = &entry {
            last.note(decisions);
        }
        player.play(entry);
        ControlFlow::Continue(())
    })?;
    let now = player.now.ok_or_else(|| nothing_in_range(history))?;
    Ok(Status::of(&player.engine, &last, now))
}

impl Status {
    pub fn of(engine: &Engine, last: &LastDecisions, now: Now) -> Self {
        let groups = engine.groups();
        let last_scan =
            groups.iter().map(|group| (group.name.to_string(), last.lines(&group.name))).collect();
        Self {
            time: rfc3339(now.wall),
            groups,
            last_scan,
            removals: RemovalStatus::of(engine, now),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_blank = self.groups.is_empty() && self.removals.to_string().is_empty();
        let lead = if is_blank { ", there is no node group, removal or notice." } else { ":" };
        writeln!(f, "As of {}{lead}", self.time)?;
        for group in &self.groups {
            writeln!(f, "\n{group}\n  {}", group.usage)?;
            group.learned.iter().try_for_each(|learned| writeln!(f, "  learned: {learned}"))?;
            self.last_scan
                .get(&*group.name)
                .into_iter()
                .flatten()
                .try_for_each(|line| writeln!(f, "  last scan: {line}"))?;
        }
        self.removals.fmt(f)
    }
}
