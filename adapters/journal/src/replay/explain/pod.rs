use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Object, ObjectKey, Pod, PodPhase};
use ebbtide_engine::placement::{Probe, Survey};
use ebbtide_engine::{Cluster, Engine, Event, GroupConfig, GroupStatus, Span, WallTime};

use crate::Recorded;

use super::eviction::EvictionHistory;
use super::gang::Gang;
use super::pod_groups::{PodGroups, cause_after, decisions_of, may_help};
use super::{Narrator, Scene, Story, Topic};

/// Follows a name, and sums up the last pod that had it.
#[derive(Default)]
pub(super) struct PodStory {
    name: String,
    pod: Option<Arc<Pod>>,
    life: Option<Life>,
    /// Of the pod that had the name before.
    earlier_life: Option<Life>,
    groups: PodGroups,
}

#[derive(Default)]
struct Life {
    /// Absent if it had a node when it was first seen.
    wait: Option<Wait>,
    bound: Option<(WallTime, String)>,
    started: Option<WallTime>,
    gone: Option<WallTime>,
    last_seen: Option<Arc<Pod>>,
    eviction: EvictionHistory,
    gang: Option<Gang>,
}

impl Life {
    /// Why the pod fits no node, or else why its gang does not.
    fn verdict(&self, cluster: &Cluster, pod: &Pod) -> String {
        let survey = Survey::new(cluster, pod);
        let gang = self.gang.as_ref().filter(|_| !survey.fits.is_empty());
        gang.and_then(|gang| gang.verdict(cluster)).unwrap_or(survey.summary)
    }

    fn partners_end(&self) -> Option<String> {
        self.gang.as_ref()?.partners_end(self.last_seen.as_ref()?)
    }
}

struct Wait {
    since: WallTime,
    /// Each stretch goes to what its groups last decided.
    by_cause: BTreeMap<String, Span>,
    cause: (String, WallTime),
    /// The scheduler's verdict, as last told.
    verdict: String,
}

impl Wait {
    fn turn_to(&mut self, cause: String, time: WallTime) {
        let (ended, since) = std::mem::replace(&mut self.cause, (cause, time));
        let total = self.by_cause.entry(ended).or_default();
        *total = *total + (time - since);
    }
}

const NEXT_SCAN: &str = "before the next scan";

/// What holds a pod whatever its groups do.
fn own_cause(pod: &Pod) -> Option<&'static str> {
    let gate = pod.shape.rules.gated.then_some("held by a scheduling gate");
    gate.or(pod.nominated.as_ref().map(|_| "while the pods that it preempted ended"))
}

/// What holds a pod, by the state in which a scan left its groups. `None` if only their reasons tell.
fn cause_in(engine: &Engine, pod: &Pod, groups: &[&GroupConfig]) -> Option<&'static str> {
    let probe = Probe::ignoring_other_pods(engine.cluster(), pod);
    let nodes = engine.cluster().nodes().map(|(_, view)| view);
    let is_theirs = |node: &str| engine.groups_of(node).any(|own| groups.contains(&own));
    let mut nodes = nodes.filter(|view| is_theirs(&view.node().name)).peekable();
    let is_buying = |status: &GroupStatus| {
        status.on_order > 0 && groups.iter().any(|group| group.name == status.name)
    };
    if groups.is_empty() {
        Some("as the demand of no group")
    } else if nodes.peek().is_some() && !nodes.any(|view| probe.fits(&view.emptied())) {
        Some("fitting no node of its group, even an empty one")
    } else if groups.iter().all(|group| group.dry_mode) {
        Some("while its group was in dry mode")
    } else if engine.groups().iter().any(|status| is_buying(status) && !status.awaits_cloud) {
        Some("while machines were launching")
    } else {
        engine
            .groups()
            .iter()
            .any(is_buying)
            .then_some("while the cloud had not confirmed a launch")
    }
}

fn has_name(pod: &Pod, name: &str) -> bool {
    name.split_once('/') == Some((&pod.namespace, &pod.name))
}

pub(super) fn find<'a>(engine: &'a Engine, name: &str) -> Option<&'a Arc<Pod>> {
    engine.cluster().pods().find(|pod| has_name(pod, name))
}

pub(super) fn is_waiting(engine: &Engine, topic: &Topic) -> bool {
    matches!(topic, Topic::Pod(name) if find(engine, name).is_some_and(|pod| pod.wants_node()))
}

impl PodStory {
    pub(super) fn of(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn see(&mut self, new: Option<Arc<Pod>>, time: WallTime, story: &mut Story) {
        let old = std::mem::replace(&mut self.pod, new.clone());
        let (same, other) = if old.as_ref().map(|pod| &pod.uid) == new.as_ref().map(|pod| &pod.uid)
        {
            (old, None)
        } else {
            (None, old)
        };
        if let Some(life) = self.life.as_mut().filter(|_| other.is_some()) {
            life.gone = Some(time);
            story.tell(time, "gone".to_owned());
        }
        let Some(pod) = new else { return };
        if same.is_none() {
            let since = pod.created.map_or(time, |created| created.min(time));
            let by_cause = BTreeMap::from([("before it was seen".to_owned(), time - since)]);
            let cause = (NEXT_SCAN.to_owned(), time);
            let wait =
                pod.node.is_none().then(|| Wait { since, by_cause, cause, verdict: String::new() });
            self.earlier_life = self.life.replace(Life { wait, ..Life::default() });
            self.groups.forget_pod();
            story.tell(time, "first seen".to_owned());
        }
        let Some(life) = &mut self.life else { return };
        life.last_seen = Some(pod.clone());
        if let Some(wait) = life.wait.as_mut().filter(|_| pod.node.is_none()) {
            let was_held = same.as_deref().and_then(own_cause).map(|_| NEXT_SCAN);
            own_cause(&pod)
                .or(was_held)
                .into_iter()
                .for_each(|cause| wait.turn_to(cause.to_owned(), time));
        }
        if let (None, Some(node)) = (&life.bound, &pod.node) {
            life.bound = Some((time, node.to_string()));
            story.tell(time, format!("bound to {node}"));
        }
        if same.as_ref().map_or(PodPhase::Pending, |old| old.phase) != pod.phase {
            life.started = life.started.or((pod.phase == PodPhase::Running).then_some(time));
            story.tell(time, format!("{:?}", pod.phase));
        }
        if pod.terminating && !same.is_some_and(|old| old.terminating) {
            story.tell(time, "terminating".to_owned());
        }
    }
}

impl Narrator for PodStory {
    fn step(&mut self, scene: &Scene<'_>, event: Option<&Event>, story: &mut Story) {
        match event {
            None => self.see(find(scene.engine, &self.name).cloned(), scene.time, story),
            Some(Event::Seen(Object::Pod(pod))) if has_name(pod, &self.name) => {
                self.see(Some(pod.clone()), scene.time, story)
            }
            Some(Event::Gone(ObjectKey::Pod(uid)))
                if self.pod.as_ref().is_some_and(|pod| pod.uid == *uid) =>
            {
                self.see(None, scene.time, story)
            }
            _ => {}
        }
        self.groups.note_event(event);
        for life in self.life.iter_mut().chain(&mut self.earlier_life) {
            if let Some(pod) = &life.last_seen {
                life.eviction.follow(scene, event, pod, life.gone);
                if life.gone.is_none() && life.gang.is_none() {
                    life.gang = Gang::of(scene, pod);
                }
            }
            // What becomes of the gang after the pod has gone is no part of its story.
            if let Some(gang) = &mut life.gang
                && life.gone.is_none_or(|gone| gone == scene.time)
            {
                gang.follow(scene, event);
            }
        }
        let is_quiet = scene.decisions.is_empty() && !matches!(event, Some(Event::Outcome(..)));
        let (Some(pod), Some(life), false) = (&self.pod, &mut self.life, is_quiet) else {
            return;
        };
        if let Some(node) = &pod.node {
            let is_anothers =
                |decision: &Recorded| decision.eviction().is_some_and(|other| other.uid != pod.uid);
            let acts = scene
                .decisions
                .iter()
                .filter(|decision| decision.is_act() && !is_anothers(decision));
            return story.tell_decisions(
                scene.time,
                acts.filter(|decision| decision.node.as_deref() == Some(node)),
                true,
            );
        }
        if own_cause(pod).is_some() {
            return;
        }
        let verdict = life.verdict(scene.engine.cluster(), pod);
        let Some(wait) = &mut life.wait else { return };
        if verdict != std::mem::replace(&mut wait.verdict, verdict.clone()) {
            story.tell(scene.time, verdict);
        }
        let groups = self.groups.of(scene, pod);
        let mut of_groups = decisions_of(scene, &groups);
        let gang = life.gang.as_ref();
        if let Some(gang) = gang {
            of_groups.retain(|decision| !gang.is_for_other_pods(scene.engine, decision));
        }
        story.tell_decisions(scene.time, of_groups.iter().copied(), true);
        let own = format!("pod {}", pod.full_name());
        let is_own =
            |why: &str| why.split_once(&own).is_some_and(|(_, rest)| rest.starts_with([':', ' ']));
        let unserved = scene.decisions.iter().filter(|decision| {
            let is_its_gangs = || gang.and_then(|gang| gang.is_named_by(decision)) == Some(true);
            decision.reason == "unserved" && (is_own(&decision.why) || is_its_gangs())
        });
        story.tell_decisions(scene.time, unserved.clone(), true);
        // That is said once, and holds until something is done that could help.
        const UNSERVED: &str = "while no group could launch a node for it";
        let is_helped = of_groups.iter().any(|decision| may_help(decision));
        if unserved.count() > 0 || (wait.cause.0 == UNSERVED && !is_helped) {
            return wait.turn_to(UNSERVED.to_owned(), scene.time);
        }
        let decisive = of_groups.iter().find(|decision| decision.is_act()).or(of_groups.last());
        let decided = || decisive.map(|decision| cause_after(decision));
        if let Some(cause) =
            cause_in(scene.engine, pod, &groups).map(str::to_owned).or_else(decided)
        {
            wait.turn_to(cause, scene.time);
        }
    }

    fn summary(&self, scene: &Scene<'_>) -> Option<Vec<String>> {
        let life = self.life.as_ref()?;
        let mut lines = Vec::from_iter(life.gang.as_ref().map(Gang::introduction));
        if let Some(wait) = &life.wait {
            let end = life.bound.as_ref().map(|bound| bound.0).or(life.gone).unwrap_or(scene.time);
            let tense =
                if life.bound.is_none() && life.gone.is_none() { "has waited" } else { "waited" };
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
        match (&life.bound, &self.pod) {
            (Some((bound, node)), _) => lines.push(
                match life.started.filter(|started| life.wait.is_some() && started > bound) {
                    Some(started) => format!(
                        "It was bound to {node}, and took {} more to start.",
                        started - *bound
                    ),
                    None => format!("It was bound to {node}."),
                },
            ),
            (None, Some(pod)) => {
                lines.push(life.verdict(scene.engine.cluster(), pod));
                let groups = &scene.engine.config().groups;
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
        lines.extend(life.partners_end());
        lines.extend(life.eviction.sentence("It"));
        lines.extend(life.gone.map(|_| "It is gone.".to_owned()));
        let earlier = self.earlier_life.as_ref().map(|life| &life.eviction);
        lines.extend(earlier.and_then(|own| own.sentence("The pod that had its name before")));
        let before = self.earlier_life.as_ref().and_then(Life::partners_end);
        lines.extend(before.map(|sentence| format!("In its gang's run before: {sentence}")));
        Some(lines)
    }
}
