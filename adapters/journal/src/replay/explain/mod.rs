//! Explains the state of one node, pod, group or rollout at some time, and what led to it.

mod eviction;
mod gang;
mod group;
mod node;
mod pod;
mod pod_groups;
mod rollout;
mod stranded;
mod timeline;

use std::fmt;
use std::ops::ControlFlow;

use ebbtide_engine::WallTime;
use ebbtide_formats::input::{BadInput, quoted};
use serde::Serialize;

pub use self::timeline::TimelineEntry;
use self::timeline::{Explainer, ReplayState, Timeline};
use crate::entry::{Cause, Entry};
use crate::history::History;
use crate::index::Subject;
use crate::replay::player::{Player, gap_in, nothing_in_range};
use crate::replay::status::{LastDecisions, segments_up_to};
use crate::replay::time::rfc3339;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic {
    Node(String),
    /// `namespace/name`.
    Pod(String),
    Group(String),
    /// A daemon's `namespace/name`.
    Rollout(String),
}

impl Topic {
    /// `kind` is `node`, `pod`, `group` or `rollout`. A pod or a daemon with no namespace is in `default`.
    pub fn new(kind: &str, name: &str) -> Result<Self, BadInput> {
        // As `kubectl get -o name` prints it.
        let name = name.strip_prefix("node/").filter(|_| kind == "node").unwrap_or(name);
        let namespaced =
            if name.contains('/') { name.to_owned() } else { format!("default/{name}") };
        match kind {
            "node" => Ok(Self::Node(name.to_owned())),
            "pod" => Ok(Self::Pod(namespaced)),
            "rollout" => Ok(Self::Rollout(namespaced)),
            "group" => Ok(Self::Group(name.to_owned())),
            _ => Err(BadInput::new(quoted(kind), "expected node, pod, group or rollout")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// Such as `node ci-1`.
    pub subject: String,
    pub time: String,
    /// The subject's state at that time, and its causes.
    pub summary: Vec<String>,
    pub history: Vec<TimelineEntry>,
}

/// Explains the topic as of `time`, or of the history's end.
pub fn explain(
    history: &History,
    topic: &Topic,
    time: Option<WallTime>,
    warnings: &mut Vec<BadInput>,
) -> Result<Explanation, BadInput> {
    let (kind, name, mut explainer, subject): (_, _, Box<dyn Explainer>, _) = match topic {
        Topic::Node(name) => (
            "node",
            name,
            Box::new(node::NodeExplainer::of(name)),
            Some(Subject::Node(name.clone())),
        ),
        Topic::Pod(name) => {
            ("pod", name, Box::new(pod::PodExplainer::of(name)), Some(Subject::Pod(name.clone())))
        }
        Topic::Group(name) => ("group", name, Box::new(group::GroupExplainer::of(name)), None),
        Topic::Rollout(name) => {
            ("rollout", name, Box::new(rollout::RolloutExplainer::of(name)), None)
        }
    };
    let recent = segments_up_to(history, time);
    let about = subject.map(|subject| history.segments_about(&subject)).unwrap_or_default();
    let mut player = Player::default();
    let mut last = LastDecisions::default();
    let mut timeline = Timeline::default();
    let mut gaps = Vec::new();
    let mut was_read = false;
    let mut has_later_entries = *recent.end() + 1 < history.segment_count();
    for segment in 0..=*recent.end() {
        // The decisions that explain a pending pod are its groups', and do not name it.
        let is_wanted = recent.contains(&segment)
            || about.contains(&segment)
            || (was_read
                && matches!(topic, Topic::Pod(name) if pod::is_pending(&player.engine, name)));
        let is_unbroken = std::mem::replace(&mut was_read, is_wanted);
        player.is_in_step &= is_unbroken;
        history.read(is_wanted.then_some(segment), warnings, |entry| {
            let clocks = entry.now();
            let now = clocks.wall;
            if time.is_some_and(|time| now > time) {
                has_later_entries = true;
                return ControlFlow::Break(());
            }
            gaps.extend(gap_in(&entry));
            if let (Entry::Checkpoint { cause: Cause::Start, .. }, Some(before), true) =
                (&entry, player.now, is_unbroken)
                && now - before.wall > player.engine.config().scan_interval
            {
                timeline.add_downtime(before.wall, now);
            }
            let (event, decisions) = match &entry {
                Entry::Event { event, decisions, .. } => (Some(event.clone()), decisions.clone()),
                _ => (None, Vec::new()),
            };
            player.play(entry);
            last.note(&decisions);
            if let Some(event) = &event {
                timeline.add_outcome(now, event);
            }
            explainer.step(
                &ReplayState {
                    time: now,
                    now: clocks,
                    engine: &player.engine,
                    decisions: &decisions,
                    last: &last,
                },
                event.as_ref(),
                &mut timeline,
            );
            ControlFlow::Continue(())
        })?;
    }
    warnings.extend(gaps);
    let end = player.now.ok_or_else(|| nothing_in_range(history))?;
    // Nothing is known of the time after the history's end.
    let time = time.filter(|_| has_later_entries).unwrap_or(end.wall);
    let summary = explainer
        .summary(&ReplayState {
            time,
            now: end,
            engine: &player.engine,
            decisions: &[],
            last: &last,
        })
        .ok_or_else(|| {
            let span = format!("{} to {}", rfc3339(history.start()), rfc3339(time));
            BadInput::new(
                format!("{kind} {}", quoted(name)),
                format_args!("does not appear in the history from {span}"),
            )
        })?;
    Ok(Explanation {
        subject: format!("{kind} {name}"),
        time: rfc3339(time),
        summary,
        history: timeline.entries,
    })
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_ENTRIES: usize = 40;
        writeln!(f, "{}, as of {}:", self.subject, self.time)?;
        self.summary.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        writeln!(f)?;
        let skipped = self.history.len().saturating_sub(MAX_ENTRIES);
        if skipped > 0 {
            writeln!(f, "({skipped} earlier entries are in -o json)")?;
        }
        for TimelineEntry { time, what, until, .. } in &self.history[skipped..] {
            let until = until
                .as_ref()
                .map_or(String::new(), |until| format!(" (and at each scan until {until})"));
            writeln!(f, "{time:<24}  {what}{until}")?;
        }
        Ok(())
    }
}
