//! The story of one node, pod, group or rollout, and where it stands at some time.

mod eviction;
mod gang;
mod group;
mod node;
mod pod;
mod pod_groups;
mod rollout;
mod stranded;

use std::fmt;
use std::ops::ControlFlow;

use crate::{Cause, Entry, History, Recorded, Subject};
use ebbtide_engine::{Engine, Event, Now, Outcome, WallTime};
use ebbtide_formats::input::{BadInput, quoted};
use serde::Serialize;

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
    /// Where it stands then, and why.
    pub summary: Vec<String>,
    pub history: Vec<Moment>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Moment {
    pub time: String,
    pub what: String,
    /// For a decision: its reason's code, and its figures.
    pub reason: Option<String>,
    pub numbers: serde_json::Value,
    /// For a hold that was repeated: the time of the last.
    pub until: Option<String>,
}

/// Follows one subject through a history.
trait Narrator {
    /// The engine has taken in the entry. `event` is absent after a checkpoint.
    fn step(&mut self, scene: &Scene<'_>, event: Option<&Event>, story: &mut Story);

    /// `None` if the subject never came up.
    fn summary(&self, scene: &Scene<'_>) -> Option<Vec<String>>;
}

struct Scene<'a> {
    time: WallTime,
    /// Of the last entry.
    now: Now,
    engine: &'a Engine,
    decisions: &'a [Recorded],
    last: &'a LastDecisions,
}

#[derive(Default)]
struct Story {
    moments: Vec<Moment>,
    /// Each hold of the last scan, with the moment that began it.
    standing_holds: Vec<((Option<String>, String), usize)>,
    /// The requests told of, until their outcomes.
    requests: Vec<(u64, String)>,
}

impl Story {
    fn tell(&mut self, time: WallTime, what: String) {
        self.moments.push(Moment {
            time: rfc3339(time),
            what,
            reason: None,
            numbers: serde_json::Value::Null,
            until: None,
        });
    }

    /// The decisions of one event. A group's hold that repeats the last scan's only lengthens it.
    fn tell_decisions<'a>(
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
                self.standing_holds.push((hold, began.unwrap_or(self.moments.len())));
                if let Some(began) = began {
                    self.moments[began].until = Some(rfc3339(time));
                    continue;
                }
            }
            let group = decision
                .group
                .as_ref()
                .filter(|_| is_for_a_pod)
                .map_or(String::new(), |group| format!("group {group}: "));
            let numbers = serde_json::from_str(&decision.numbers).unwrap_or_default();
            // A pod's story is for its owner, who does not know the names of actions.
            let action = if is_for_a_pod { in_words(decision) } else { decision.summary() };
            let what = format!("{group}{action}: {}", decision.why);
            self.moments.push(Moment {
                time: rfc3339(time),
                what,
                reason: Some(decision.reason.clone()),
                numbers,
                until: None,
            });
            self.requests.extend(decision.id.map(|id| (id, action)));
        }
    }

    /// The process was down or stood by, and missed a scan. It matters only to a story that has begun.
    fn tell_absence(&mut self, from: WallTime, to: WallTime) {
        self.standing_holds.clear();
        if !self.moments.is_empty() {
            self.tell(
                to,
                format!(
                    "this process took up its work again, having heard nothing for {}",
                    to - from
                ),
            );
        }
    }

    fn tell_outcome(&mut self, time: WallTime, event: &Event) {
        if let Event::Outcome(id, outcome) = event
            && let Some(position) = self.requests.iter().position(|(request, _)| *request == id.0)
            && let ((_, request), Outcome::Failed(cause) | Outcome::Deferred(cause)) =
                (self.requests.swap_remove(position), outcome)
        {
            self.tell(time, format!("{request} did not happen: {cause}"));
        }
    }
}

/// Such as `remove node web-1`.
fn in_words(decision: &Recorded) -> String {
    decision.summary().replacen(&decision.action, &decision.action.replace('_', " "), 1)
}

/// As of `time`, or of the history's end.
pub fn explain(
    history: &History,
    topic: &Topic,
    time: Option<WallTime>,
    warnings: &mut Vec<BadInput>,
) -> Result<Explanation, BadInput> {
    let (kind, name, mut narrator, subject): (_, _, Box<dyn Narrator>, _) = match topic {
        Topic::Node(name) => {
            ("node", name, Box::new(node::NodeStory::of(name)), Some(Subject::Node(name.clone())))
        }
        Topic::Pod(name) => {
            ("pod", name, Box::new(pod::PodStory::of(name)), Some(Subject::Pod(name.clone())))
        }
        Topic::Group(name) => ("group", name, Box::new(group::GroupStory::of(name)), None),
        Topic::Rollout(name) => ("rollout", name, Box::new(rollout::RolloutStory::of(name)), None),
    };
    let recent = segments_up_to(history, time);
    let about = subject.map(|subject| history.segments_about(&subject)).unwrap_or_default();
    let (mut player, mut last, mut story, mut gaps) =
        (Player::default(), LastDecisions::default(), Story::default(), Vec::new());
    let (mut was_read, mut goes_on) = (false, *recent.end() + 1 < history.segment_count());
    for segment in 0..=*recent.end() {
        // While a pod waits, the story is in its groups' decisions, which do not name it.
        let is_wanted = recent.contains(&segment)
            || about.contains(&segment)
            || (was_read && pod::is_waiting(&player.engine, topic));
        let is_unbroken = std::mem::replace(&mut was_read, is_wanted);
        player.is_in_step &= is_unbroken;
        history.read(is_wanted.then_some(segment), warnings, |entry| {
            let (clocks, now) = (entry.now(), entry.now().wall);
            if time.is_some_and(|time| now > time) {
                goes_on = true;
                return ControlFlow::Break(());
            }
            gaps.extend(gap_in(&entry));
            if let (Entry::Checkpoint { cause: Cause::Start, .. }, Some(before), true) =
                (&entry, player.now, is_unbroken)
                && now - before.wall > player.engine.config().scan_interval
            {
                story.tell_absence(before.wall, now);
            }
            let (event, decisions) = match &entry {
                Entry::Event { event, decisions, .. } => (Some(event.clone()), decisions.clone()),
                _ => (None, Vec::new()),
            };
            player.play(entry);
            last.note(&decisions);
            event.iter().for_each(|event| story.tell_outcome(now, event));
            narrator.step(
                &Scene {
                    time: now,
                    now: clocks,
                    engine: &player.engine,
                    decisions: &decisions,
                    last: &last,
                },
                event.as_ref(),
                &mut story,
            );
            ControlFlow::Continue(())
        })?;
    }
    warnings.extend(gaps);
    let end = player.now.ok_or_else(|| nothing_in_range(history))?;
    // Nothing is known of the time after the history's end.
    let time = time.filter(|_| goes_on).unwrap_or(end.wall);
    let summary = narrator
        .summary(&Scene { time, now: end, engine: &player.engine, decisions: &[], last: &last })
        .ok_or_else(|| {
            let span = format!("{} to {}", rfc3339(history.start()), rfc3339(time));
            BadInput::new(
                format!("{kind} {}", quoted(name)),
                format_args!("does not come up in the history from {span}"),
            )
        })?;
    Ok(Explanation {
        subject: format!("{kind} {name}"),
        time: rfc3339(time),
        summary,
        history: story.moments,
    })
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_MOMENTS: usize = 40;
        writeln!(f, "{}, as of {}:", self.subject, self.time)?;
        self.summary.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        writeln!(f)?;
        let skipped = self.history.len().saturating_sub(MAX_MOMENTS);
        if skipped > 0 {
            writeln!(f, "({skipped} earlier moments are in -o json)")?;
        }
        for Moment { time, what, until, .. } in &self.history[skipped..] {
            let until = until
                .as_ref()
                .map_or(String::new(), |until| format!(" (and at each scan until {until})"));
            writeln!(f, "{time:<24}  {what}{until}")?;
        }
        Ok(())
    }
}
