//! The timeline of one subject, and the trait by which each kind of subject fills it.

use ebbtide_engine::{Engine, Event, Now, Outcome, WallTime};
use serde::Serialize;

use crate::entry::Recorded;
use crate::replay::status::LastDecisions;
use crate::replay::time::rfc3339;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TimelineEntry {
    pub time: String,
    pub what: String,
    /// For a decision: its reason's code and numbers.
    pub reason: Option<String>,
    pub numbers: serde_json::Value,
    /// For a hold that was repeated: the time of the last.
    pub until: Option<String>,
}

/// Follows one subject through a history.
pub(super) trait Explainer {
    /// Called once the engine has handled an entry. `event` is absent after a checkpoint.
    fn step(&mut self, replay: &ReplayState<'_>, event: Option<&Event>, timeline: &mut Timeline);

    /// Returns `None` if the subject never appeared.
    fn summary(&self, replay: &ReplayState<'_>) -> Option<Vec<String>>;
}

/// The state of a replay after one entry.
pub(super) struct ReplayState<'a> {
    pub time: WallTime,
    /// The time of the last entry.
    pub now: Now,
    pub engine: &'a Engine,
    pub decisions: &'a [Recorded],
    pub last: &'a LastDecisions,
}

#[derive(Default)]
pub(super) struct Timeline {
    pub entries: Vec<TimelineEntry>,
    /// Each hold of the last scan, with the position of the entry that began it.
    standing_holds: Vec<((Option<String>, String), usize)>,
    /// The requests in the timeline that have no outcome yet.
    requests: Vec<(u64, String)>,
}

impl Timeline {
    pub(super) fn add(&mut self, time: WallTime, what: String) {
        self.entries.push(TimelineEntry {
            time: rfc3339(time),
            what,
            reason: None,
            numbers: serde_json::Value::Null,
            until: None,
        });
    }

    /// Adds the decisions of one event. A group's hold that repeats the last scan's only lengthens it.
    pub(super) fn add_decisions<'a>(
        &mut self,
        time: WallTime,
        decisions: impl Iterator<Item = &'a Recorded>,
        is_for_a_pod: bool,
    ) {
        let mut earlier = None;
        for decision in decisions {
            let earlier = earlier.get_or_insert_with(|| std::mem::take(&mut self.standing_holds));
            if decision.is_hold() && decision.node.is_none() && decision.group.is_some() {
                let hold = (decision.group.clone(), decision.reason.clone());
                let began =
                    earlier.iter().find(|(other, _)| *other == hold).map(|(_, began)| *began);
                self.standing_holds.push((hold, began.unwrap_or(self.entries.len())));
                if let Some(began) = began {
                    self.entries[began].until = Some(rfc3339(time));
                    continue;
                }
            }
            let group = decision
                .group
                .as_ref()
                .filter(|_| is_for_a_pod)
                .map_or(String::new(), |group| format!("group {group}: "));
            let numbers = serde_json::from_str(&decision.numbers).unwrap_or_default();
            // A pod's timeline is for its owner, who does not know the names of actions.
            let action = if is_for_a_pod { in_words(decision) } else { decision.summary() };
            let what = format!("{group}{action}: {}", decision.why);
            self.entries.push(TimelineEntry {
                time: rfc3339(time),
                what,
                reason: Some(decision.reason.clone()),
                numbers,
                until: None,
            });
            self.requests.extend(decision.id.map(|id| (id, action)));
        }
    }

    /// Notes that the process was down or on standby and missed a scan, unless the timeline is still empty.
    pub(super) fn add_downtime(&mut self, from: WallTime, to: WallTime) {
        self.standing_holds.clear();
        if !self.entries.is_empty() {
            self.add(to, format!("this process resumed after {} without events", to - from));
        }
    }

    pub(super) fn add_outcome(&mut self, time: WallTime, event: &Event) {
        if let Event::Outcome(id, outcome) = event
            && let Some(position) = self.requests.iter().position(|(request, _)| *request == id.0)
        {
            let (_, request) = self.requests.swap_remove(position);
            match outcome {
                Outcome::Failed(cause) | Outcome::Deferred(cause) => {
                    self.add(time, format!("{request} did not happen: {cause}"));
                }
                Outcome::Unknown(cause) => {
                    self.add(time, format!("{request} may or may not have happened: {cause}"));
                }
                _ => {}
            }
        }
    }
}

/// Such as `remove node web-1`.
fn in_words(decision: &Recorded) -> String {
    decision.summary().replacen(&decision.action, &decision.action.replace('_', " "), 1)
}
