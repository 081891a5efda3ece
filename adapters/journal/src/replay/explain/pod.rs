use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Object, ObjectKey, Pod, PodPhase};
use ebbtide_engine::placement::{Probe, Survey};
use ebbtide_engine::{Cluster, Engine, Event, GroupConfig, GroupStatus, Span, WallTime};

use super::eviction::EvictionHistory;
use super::gang::Gang;
use super::pod_groups::{PodGroups, cause_after, decisions_of, find_pod, has_name, may_help};
use super::timeline::{Explainer, ReplayState, Timeline};
use crate::Recorded;

/// Follows a name, and sums up the last pod that had it.
#[derive(Default)]
pub(super) struct PodExplainer {
    name: String,
    pod: Option<Arc<Pod>>,
    record: Option<PodRecord>,
    /// The earlier pod that had the same name.
    earlier_record: Option<PodRecord>,
    groups: PodGroups,
}

#[derive(Default)]
struct PodRecord {
    /// Absent if the pod had a node when it was first seen.
    wait: Option<Wait>,
    bound: Option<(WallTime, String)>,
    started: Option<WallTime>,
    gone: Option<WallTime>,
    last_seen: Option<Arc<Pod>>,
    eviction: EvictionHistory,
    gang: Option<Gang>,
}

impl PodRecord {
    /// Why the pod fits no node, or else why its gang does not.
    fn fit_message(&self, cluster: &Cluster, pod: &Pod) -> String {
        let survey = Survey::new(cluster, pod);
        let gang = self.gang.as_ref().filter(|_| !survey.fits.is_empty());
        gang.and_then(|gang| gang.fit_message(cluster)).unwrap_or(survey.summary)
    }

    fn first_failure(&self) -> Option<String> {
        self.gang.as_ref()?.first_failure(self.last_seen.as_ref()?)
    }
}

struct Wait {
    since: WallTime,
    /// Each part of the wait is put down to what the pod's groups last decided.
    by_cause: BTreeMap<String, Span>,
    cause: (String, WallTime),
    /// The scheduler's message that was last added to the timeline.
    fit_message: String,
}

impl Wait {
    fn set_cause(&mut self, cause: String, time: WallTime) {
        let (ended, since) = std::mem::replace(&mut self.cause, (cause, time));
        let total = self.by_cause.entry(ended).or_default();
        *total = *total + (time - since);
    }
}

const NEXT_SCAN: &str = "before the next scan";

/// What keeps a pod pending whatever its groups do.
fn own_cause(pod: &Pod) -> Option<&'static str> {
    let gate = pod.shape.rules.gated.then_some("held by a scheduling gate");
    gate.or(pod
        .nominated
        .as_ref()
        .map(|_| "while it was nominated to a node that was not ready for it"))
}

/// What keeps a pod pending, by the state in which a scan left its groups. `None` if only their reasons tell.
fn cause_in(engine: &Engine, pod: &Pod, groups: &[&GroupConfig]) -> Option<&'static str> {
    let probe = Probe::ignoring_other_pods(engine.cluster(), pod);
    let nodes = engine.cluster().nodes().map(|(_, view)| view);
    let is_theirs = |node: &str| engine.groups_of(node).any(|own| groups.contains(&own));
    let mut nodes = nodes.filter(|view| is_theirs(&view.node().name)).peekable();
    let is_launching = |status: &GroupStatus| {
        status.launching > 0 && groups.iter().any(|group| group.name == status.name)
    };
    if groups.is_empty() {
        Some("while no node group served it")
    } else if !groups.iter().any(|group| group.has_instance_types())
        && nodes.peek().is_some()
        && !nodes.any(|view| probe.fits(&view.emptied()))
    {
        Some("fitting no node of its group, even an empty one")
    } else if groups.iter().all(|group| group.dry_mode) {
        Some("while its group was in dry mode")
    } else if engine.groups().iter().any(|status| is_launching(status) && !status.awaits_cloud) {
        Some("while nodes were launching")
    } else {
        engine
            .groups()
            .iter()
            .any(is_launching)
            .then_some("while the cloud had not confirmed a launch")
    }
}

pub(super) fn is_pending(engine: &Engine, name: &str) -> bool {
    find_pod(engine, name).is_some_and(|pod| pod.wants_node())
}

impl PodExplainer {
    pub(super) fn of(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn see(&mut self, new: Option<Arc<Pod>>, time: WallTime, timeline: &mut Timeline) {
        let old = std::mem::replace(&mut self.pod, new.clone());
        let (same, other) = if old.as_ref().map(|pod| &pod.uid) == new.as_ref().map(|pod| &pod.uid)
        {
            (old, None)
        } else {
            (None, old)
        };
        if let Some(record) = self.record.as_mut().filter(|_| other.is_some()) {
            record.gone = Some(time);
            timeline.add(time, "gone".to_owned());
        }
        let Some(pod) = new else { return };
        if same.is_none() {
            let since = pod.created.map_or(time, |created| created.min(time));
            let by_cause = BTreeMap::from([("before it was seen".to_owned(), time - since)]);
            let cause = (NEXT_SCAN.to_owned(), time);
            let wait = pod.node.is_none().then(|| Wait {
                since,
                by_cause,
                cause,
                fit_message: String::new(),
            });
            self.earlier_record = self.record.replace(PodRecord { wait, ..PodRecord::default() });
            self.groups.forget_pod();
            timeline.add(time, "first seen".to_owned());
        }
        let Some(record) = &mut self.record else { return };
        record.last_seen = Some(pod.clone());
        if let Some(wait) = record.wait.as_mut().filter(|_| pod.node.is_none()) {
            let was_held = same.as_deref().and_then(own_cause).map(|_| NEXT_SCAN);
            if let Some(cause) = own_cause(&pod).or(was_held) {
                wait.set_cause(cause.to_owned(), time);
            }
        }
        if let Some(node) = &pod.nominated
            && same.as_ref().is_none_or(|old| old.nominated != pod.nominated)
        {
            timeline.add(time, format!("nominated to {node}"));
        }
        if let (None, Some(node)) = (&record.bound, &pod.node) {
            record.bound = Some((time, node.to_string()));
            timeline.add(time, format!("bound to {node}"));
        }
        if same.as_ref().map_or(PodPhase::Pending, |old| old.phase) != pod.phase {
            record.started = record.started.or((pod.phase == PodPhase::Running).then_some(time));
            timeline.add(time, format!("{:?}", pod.phase));
        }
        if pod.terminating && !same.is_some_and(|old| old.terminating) {
            timeline.add(time, "terminating".to_owned());
        }
    }
}

impl Explainer for PodExplainer {
    fn step(&mut self, replay: &ReplayState<'_>, event: Option<&Event>, timeline: &mut Timeline) {
        match event {
            None => self.see(find_pod(replay.engine, &self.name).cloned(), replay.time, timeline),
            Some(Event::Seen(Object::Pod(pod))) if has_name(pod, &self.name) => {
                self.see(Some(pod.clone()), replay.time, timeline)
            }
            Some(Event::Gone(ObjectKey::Pod(uid)))
                if self.pod.as_ref().is_some_and(|pod| pod.uid == *uid) =>
            {
                self.see(None, replay.time, timeline)
            }
            _ => {}
        }
        self.groups.note_event(event);
        for record in self.record.iter_mut().chain(&mut self.earlier_record) {
            if let Some(pod) = &record.last_seen {
                record.eviction.follow(replay, event, pod, record.gone);
                if record.gone.is_none() && record.gang.is_none() {
                    record.gang = Gang::of(replay, pod);
                }
            }
            // What becomes of the gang after the pod has gone does not explain the pod.
            if let Some(gang) = &mut record.gang
                && record.gone.is_none_or(|gone| gone == replay.time)
            {
                gang.follow(replay, event);
            }
        }
        let is_quiet = replay.decisions.is_empty() && !matches!(event, Some(Event::Outcome(..)));
        let (Some(pod), Some(record), false) = (&self.pod, &mut self.record, is_quiet) else {
            return;
        };
        if let Some(node) = &pod.node {
            let is_anothers =
                |decision: &Recorded| decision.eviction().is_some_and(|other| other.uid != pod.uid);
            let acts = replay
                .decisions
                .iter()
                .filter(|decision| decision.is_change() && !is_anothers(decision));
            return timeline.add_decisions(
                replay.time,
                acts.filter(|decision| decision.node.as_deref() == Some(node)),
                true,
            );
        }
        if own_cause(pod).is_some() {
            return;
        }
        let fit_message = record.fit_message(replay.engine.cluster(), pod);
        let Some(wait) = &mut record.wait else { return };
        if fit_message != std::mem::replace(&mut wait.fit_message, fit_message.clone()) {
            timeline.add(replay.time, fit_message);
        }
        let groups = self.groups.of(replay, pod);
        let mut of_groups = decisions_of(replay, &groups);
        let gang = record.gang.as_ref();
        if let Some(gang) = gang {
            of_groups.retain(|decision| !gang.is_for_other_pods(replay.engine, decision));
        }
        timeline.add_decisions(replay.time, of_groups.iter().copied(), true);
        let own = format!("pod {}", pod.full_name());
        let is_own =
            |why: &str| why.split_once(&own).is_some_and(|(_, rest)| rest.starts_with([':', ' ']));
        let unschedulable = replay.decisions.iter().filter(|decision| {
            let is_its_gangs = || gang.and_then(|gang| gang.is_named_by(decision)) == Some(true);
            decision.reason == "unserved" && (is_own(&decision.why) || is_its_gangs())
        });
        timeline.add_decisions(replay.time, unschedulable.clone(), true);
        // The engine reports an unschedulable pod once, and that stands until something is done that could help.
        const UNSCHEDULABLE: &str = "while no group could launch a node for it";
        let is_helped = of_groups.iter().any(|decision| may_help(decision));
        if unschedulable.count() > 0 || (wait.cause.0 == UNSCHEDULABLE && !is_helped) {
            return wait.set_cause(UNSCHEDULABLE.to_owned(), replay.time);
        }
        let decisive = of_groups.iter().find(|decision| decision.is_change()).or(of_groups.last());
        let decided = || decisive.map(|decision| cause_after(decision));
        if let Some(cause) =
            cause_in(replay.engine, pod, &groups).map(str::to_owned).or_else(decided)
        {
            wait.set_cause(cause, replay.time);
        }
    }

    fn summary(&self, replay: &ReplayState<'_>) -> Option<Vec<String>> {
        let record = self.record.as_ref()?;
        let mut lines = Vec::from_iter(record.gang.as_ref().map(Gang::introduction));
        if let Some(wait) = &record.wait {
            let end =
                record.bound.as_ref().map(|bound| bound.0).or(record.gone).unwrap_or(replay.time);
            let tense = if record.bound.is_none() && record.gone.is_none() {
                "has waited"
            } else {
                "waited"
            };
            let mut causes = wait.by_cause.clone();
            let last = causes.entry(wait.cause.0.clone()).or_default();
            *last = *last + (end - wait.cause.1);
            let mut causes: Vec<_> =
                causes.into_iter().filter(|(_, span)| *span > Span::ZERO).collect();
            causes.sort_by_key(|(_, span)| std::cmp::Reverse(*span));
            lines.push(format!(
                "It {tense} {} for a node{}",
                end - wait.since,
                if causes.is_empty() { "." } else { ":" }
            ));
            lines.extend(
                causes
                    .into_iter()
                    .map(|(cause, span)| format!("  {:>7}  {cause}", span.to_string())),
            );
        }
        match (&record.bound, &self.pod) {
            (Some((bound, node)), _) => lines.push(
                match record.started.filter(|started| record.wait.is_some() && started > bound) {
                    Some(started) => format!(
                        "It was bound to {node}, and took {} more to start.",
                        started - *bound
                    ),
                    None => format!("It was bound to {node}."),
                },
            ),
            (None, Some(pod)) => {
                lines.push(record.fit_message(replay.engine.cluster(), pod));
                let groups = &replay.engine.config().groups;
                if !groups.is_empty()
                    && !groups.iter().any(|group| group.may_serve(pod))
                    && pod.wants_node()
                {
                    let labels = groups
                        .iter()
                        .map(|group| format!("{}={}", group.label_key, group.label_value));
                    lines.push(format!(
                        "It selects no group's label: {}.",
                        Vec::from_iter(labels).join(", ")
                    ));
                }
            }
            (None, None) => {}
        }
        lines.extend(record.first_failure());
        lines.extend(record.eviction.sentence("It"));
        lines.extend(record.gone.map(|_| "It is gone.".to_owned()));
        let earlier = self.earlier_record.as_ref().map(|record| &record.eviction);
        lines.extend(earlier.and_then(|own| own.sentence("The pod that had its name before")));
        let before = self.earlier_record.as_ref().and_then(PodRecord::first_failure);
        lines.extend(before.map(|sentence| format!("In its gang's previous run: {sentence}")));
        Some(lines)
    }
}
