//! The pods that a gang scheduler binds all together or not at all, and what they mean for one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Name, Object, ObjectKey, Pod, PodPhase, Uid};
use ebbtide_engine::placement::{Probe, Trial};
use ebbtide_engine::{Cluster, Engine, Event, WallTime};

use super::eviction::EvictionHistory;
use super::pod_groups::{LIMITS, may_help};
use super::timeline::ReplayState;
use crate::Recorded;
use crate::replay::time::rfc3339;

pub(super) struct Gang {
    namespace: Name,
    label_key: Name,
    label_value: Name,
    /// All pods that have existed together with the pod that is explained, which is among them.
    members: BTreeMap<Uid, Member>,
    /// The most pods that the gang has had at once. No object in a history states a gang's size.
    size: usize,
    /// Whether the last decision about the gang was that no group can launch all its nodes.
    is_unschedulable: bool,
}

struct Member {
    last_seen: Arc<Pod>,
    gone: Option<WallTime>,
    /// When the pod first was Terminating or Failed, unless it had succeeded.
    cut_short: Option<WallTime>,
    eviction: EvictionHistory,
}

impl Member {
    fn is_active(&self) -> bool {
        self.gone.is_none() && !self.last_seen.terminating && !self.last_seen.is_finished()
    }
}

impl Gang {
    /// `None` if the pod lacks the config's gang label.
    pub(super) fn of(replay: &ReplayState<'_>, pod: &Pod) -> Option<Self> {
        let label_key = replay.engine.config().packing.gang_label.clone();
        let mut gang = Self {
            namespace: pod.namespace.clone(),
            label_value: pod.labels.get(&label_key)?.clone(),
            label_key,
            members: BTreeMap::new(),
            size: 0,
            is_unschedulable: false,
        };
        gang.list_members(replay);
        Some(gang)
    }

    fn name(&self) -> String {
        format!("{}/{}", self.namespace, self.label_value)
    }

    fn list_members(&mut self, replay: &ReplayState<'_>) {
        let cluster = replay.engine.cluster();
        for (_, member) in self.members.iter_mut().filter(|(uid, _)| cluster.pod(uid).is_none()) {
            member.gone.get_or_insert(replay.time);
        }
        for pod in cluster.pods() {
            self.see(pod, replay.time);
        }
    }

    fn see(&mut self, pod: &Arc<Pod>, time: WallTime) {
        if let Some(member) = self.members.get_mut(&pod.uid) {
            member.last_seen = pod.clone();
            if pod.phase == PodPhase::Failed || (pod.terminating && !pod.is_finished()) {
                member.cut_short.get_or_insert(time);
            }
            return;
        }
        let member = Member {
            last_seen: pod.clone(),
            gone: None,
            cut_short: None,
            eviction: EvictionHistory::default(),
        };
        let has_label = pod.labels.get(&self.label_key) == Some(&self.label_value);
        // A pod that is ending already when it is first seen belongs to an earlier run.
        if pod.namespace == self.namespace && has_label && member.is_active() {
            self.members.insert(pod.uid.clone(), member);
            self.size = self.size.max(self.active().count());
        }
    }

    fn active(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.members.values().filter(|member| member.is_active()).map(|member| &member.last_seen)
    }

    pub(super) fn follow(&mut self, replay: &ReplayState<'_>, event: Option<&Event>) {
        match event {
            None => self.list_members(replay),
            Some(Event::Seen(Object::Pod(pod))) => self.see(pod, replay.time),
            Some(Event::Gone(ObjectKey::Pod(uid))) => {
                if let Some(member) = self.members.get_mut(uid) {
                    member.gone.get_or_insert(replay.time);
                }
            }
            _ => {}
        }
        for member in self.members.values_mut() {
            member.eviction.follow(replay, event, &member.last_seen, member.gone);
        }
        for decision in replay.decisions {
            let is_about_launch = decision.reason == "unserved" || may_help(decision);
            if is_about_launch && self.is_named_by(decision) == Some(true) {
                self.is_unschedulable = !may_help(decision);
            }
        }
    }

    /// A decision for a gang names only its first pod. `None` if the decision names no pod.
    pub(super) fn is_named_by(&self, decision: &Recorded) -> Option<bool> {
        let named = decision.named("pod")?;
        Some(self.active().any(|pod| *pod.full_name() == *named))
    }

    /// A packing group records one hold for each scan, which may be for other pending pods.
    pub(super) fn is_for_other_pods(&self, engine: &Engine, decision: &Recorded) -> bool {
        let is_decider = |name: &str| decision.group.as_deref() == Some(name);
        let groups = &engine.config().groups;
        if !groups.iter().any(|group| is_decider(&group.name) && group.packing().is_some()) {
            return false;
        }
        if LIMITS.contains(&&*decision.reason) {
            // A gang that meets a limit gets a note of its own.
            let is_launching =
                engine.groups().iter().any(|group| is_decider(&group.name) && group.launching > 0);
            return is_launching && !self.is_unschedulable;
        }
        // One scale-up can serve several gangs, and names a pod of the first.
        self.is_named_by(decision) == Some(false) && (decision.is_hold() || self.is_unschedulable)
    }

    /// Replaces the scheduler's message for a pod that would fit by itself.
    pub(super) fn fit_message(&self, cluster: &Cluster) -> Option<String> {
        let size = self.active().count();
        if size < 2 {
            return None;
        }
        let mut copy = cluster.clone();
        let mut trial = Trial::new(&mut copy);
        let mut pending = Vec::from_iter(self.active().filter(|pod| pod.node.is_none()));
        // The largest go first, so that small pods do not take the only nodes that suit them.
        pending.sort_by_key(|pod| std::cmp::Reverse(pod.shape.requests.cpu));
        let mut fitting = size - pending.len();
        for pod in pending {
            let target = {
                let probe = Probe::new(trial.cluster(), pod);
                let mut nodes = trial.cluster().nodes().map(|(_, view)| view);
                nodes.find(|view| probe.fits(view)).map(|view| view.node().name.clone())
            };
            fitting += usize::from(target.is_some_and(|node| trial.place(pod, &node).is_ok()));
        }
        let name = self.name();
        Some(match fitting == size {
            true => format!("All {size} pods of gang {name} fit."),
            false => format!(
                "Gang {name} waits for all its {size} pods to fit, and the nodes have capacity for {fitting}."
            ),
        })
    }

    pub(super) fn introduction(&self) -> String {
        match self.size {
            0 | 1 => format!("It is the only pod of gang {} that has been seen.", self.name()),
            size => format!(
                "It is one of the {size} pods of gang {}. A gang waits for all its pods to fit, and is then bound at once.",
                self.name()
            ),
        }
    }

    /// A sentence about the pod of the gang that was cut short first, unless that is `pod` itself.
    pub(super) fn first_failure(&self, pod: &Pod) -> Option<String> {
        let ended = |member: &Member| member.cut_short.or(member.eviction.time());
        let cut_short = self.members.values().filter_map(|member| Some((ended(member)?, member)));
        // The others may end in the same instant, but only the cause was evicted.
        let (time, first) = cut_short.min_by_key(|(time, member)| {
            (*time, member.eviction.time().is_none(), member.last_seen.uid != pod.uid)
        })?;
        if first.last_seen.uid == pod.uid || pod.phase == PodPhase::Succeeded {
            return None;
        }
        let subject = format!("Pod {} of gang {}", first.last_seen.full_name(), self.name());
        let eviction = first.eviction.time().and_then(|_| first.eviction.sentence(&subject));
        let verb = if first.last_seen.phase == PodPhase::Failed { "failed" } else { "was deleted" };
        let sentence =
            eviction.unwrap_or_else(|| format!("{subject} {verb} at {}.", rfc3339(time)));
        match self.members.get(&pod.uid).is_some_and(Member::is_active) {
            true => Some(sentence),
            false => Some(format!("{sentence} A gang does not run on without one of its pods.")),
        }
    }
}
