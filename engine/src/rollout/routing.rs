//! Brings each event to the daemons that it touches.

use alloc::vec::Vec;

use super::Edit;

use super::memory::DaemonMemory;
use super::pass::Pass;
use super::settings::is_contested;
use super::sweep::stray_taints;
use crate::model::{Condition, Daemon, Name, Node, Object, Pod, Revision};
use crate::time::earlier;
use crate::{Action, Decision, Engine, Instant, Now, Outcome};

impl DaemonMemory {
    /// What a person has asked for does not wait for `reconcileFrequency`.
    fn call_for_pass_now(&mut self, now: Instant) {
        earlier(&mut self.next_pass, now);
    }
}

impl Engine {
    pub(super) fn may_roll_out(&self) -> bool {
        let memory = &self.memory;
        memory.view_complete
            && !memory.rollouts.is_blind
            && memory.config.rollouts.enabled
            && memory.config.agent.is_none()
    }

    /// After a change of view or of config, when anything may be different.
    pub(crate) fn review_rollouts(&mut self, now: Instant) {
        let (rollouts, cluster) = (&mut self.memory.rollouts, &self.cluster);
        rollouts.daemons.values_mut().for_each(|memory| memory.call_for_pass(now));
        rollouts.next_settings_review = cluster.settings().next().map(|_| now);
        let has_strays =
            cluster.nodes().any(|(_, view)| stray_taints(cluster, view.node()).next().is_some());
        rollouts.next_sweep = has_strays.then_some(now);
        rollouts.plan_wake();
    }

    /// Another leader may have been at work since this memory was made.
    pub(crate) fn forget_rollouts(&mut self) {
        self.memory
            .rollouts
            .daemons
            .values_mut()
            .for_each(|memory| *memory = DaemonMemory::default());
        self.fleets.clear();
    }

    pub(crate) fn attend_to_rollouts(&mut self, now: Now, decisions: &mut Vec<Decision>) {
        let is_due = |at: &mut Instant| *at <= now.instant;
        if self.memory.rollouts.wake.is_none_or(|mut at| !is_due(&mut at)) {
            return;
        }
        let may_act = self.may_roll_out();
        if self.memory.rollouts.next_settings_review.take_if(is_due).is_some() && may_act {
            self.review_settings(now.instant, decisions);
        }
        if self.memory.rollouts.next_sweep.take_if(is_due).is_some() && may_act {
            self.sweep_taints(now.instant, decisions);
        }
        let daemons = self.memory.rollouts.daemons.iter_mut();
        let due = daemons
            .filter_map(|(key, memory)| memory.next_pass.take_if(is_due).map(|_| key.clone()));
        for key in Vec::from_iter(due).iter().filter(|_| may_act) {
            Pass::begin(self, key, now, decisions).into_iter().for_each(Pass::run);
        }
        self.memory.rollouts.plan_wake();
    }

    /// For any object but a node or a pod. The view has the change already.
    pub(crate) fn object_changed(
        &mut self,
        old: Option<&Object>,
        new: Option<&Object>,
        now: Instant,
    ) {
        match (old, new) {
            (Some(Object::Daemon(old)), Some(Object::Daemon(new)))
                if old.meta.uid == new.meta.uid =>
            {
                self.daemon_changed(old, new, now);
            }
            (_, Some(Object::Daemon(daemon))) | (Some(Object::Daemon(daemon)), _) => {
                let (key, rollouts) = (daemon.meta.key(), &mut self.memory.rollouts);
                rollouts.daemons.remove(&key);
                self.fleets.remove(&key);
                if new.is_some() {
                    rollouts.daemons.entry(key).or_default().call_for_pass_now(now);
                }
                if old.is_some() {
                    earlier(&mut rollouts.next_sweep, now);
                }
            }
            (Some(Object::Revision(old)), Some(Object::Revision(new))) => {
                let failed =
                    |r: &Revision| r.status.conditions.holding(Condition::CANARY_FAILED).is_some();
                self.revision_changed(new, failed(old) != failed(new), now);
            }
            (_, Some(Object::Revision(revision))) | (Some(Object::Revision(revision)), _) => {
                self.revision_changed(revision, new.is_some(), now);
            }
            (_, Some(Object::Setting(_))) | (Some(Object::Setting(_)), _) => {
                let rollouts = &mut self.memory.rollouts;
                earlier(&mut rollouts.next_settings_review, now);
                rollouts.daemons.values_mut().for_each(|memory| memory.call_for_pass(now));
            }
            (_, Some(Object::CsiNode(csi_node))) | (Some(Object::CsiNode(csi_node)), _) => {
                return self.touch_node(&csi_node.name, now);
            }
            _ => return,
        }
        self.memory.rollouts.plan_wake();
    }

    fn daemon_changed(&mut self, old: &Daemon, new: &Daemon, now: Instant) {
        let (key, rollouts) = (new.meta.key(), &mut self.memory.rollouts);
        if old.switches.predecessor != new.switches.predecessor {
            self.fleets.remove(&key);
        }
        if old.switches.csi_driver != new.switches.csi_driver {
            earlier(&mut rollouts.next_sweep, now);
        }
        let memory = rollouts.daemons.entry(key).or_default();
        fn course(d: &Daemon) -> impl PartialEq {
            (&d.status.active, &d.status.canary, &d.status.canary_nodes)
        }
        fn wishes(d: &Daemon) -> impl PartialEq {
            (&d.template.hash, &d.selector, &d.switches, &d.fault, d.strategy.frequency)
        }
        // A dry run follows the controller that acts.
        if self.memory.config.dry_run && course(old) != course(new) {
            memory.course = None;
            self.fleets.clear();
        }
        match wishes(old) == wishes(new) {
            true => memory.call_for_pass(now),
            false => memory.call_for_pass_now(now),
        }
    }

    fn revision_changed(&mut self, revision: &Revision, is_urgent: bool, now: Instant) {
        let key = alloc::format!("{}/{}", revision.meta.namespace, revision.daemon);
        match self.memory.rollouts.daemons.get_mut(&*key) {
            Some(memory) if is_urgent => memory.call_for_pass_now(now),
            Some(memory) => memory.call_for_pass(now),
            None => {}
        }
    }

    pub(crate) fn touch_node(&mut self, name: &Name, now: Instant) {
        self.fleets.values_mut().for_each(|fleet| fleet.touch(name));
        self.memory.rollouts.daemons.values_mut().for_each(|memory| memory.call_for_pass(now));
        self.memory.rollouts.plan_wake();
    }

    /// The view has the change already.
    pub(crate) fn node_changed(
        &mut self,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Now,
        decisions: &mut Vec<Decision>,
    ) {
        let Some(name) = new.or(old).map(|node| &node.name) else { return };
        let (rollouts, cluster) = (&mut self.memory.rollouts, &self.cluster);
        if old.map(|node| &node.labels) != new.map(|node| &node.labels)
            && old.into_iter().chain(new).any(|node| is_contested(cluster, &node.labels))
        {
            earlier(&mut rollouts.next_settings_review, now.instant);
        }
        if new.is_some_and(|node| stray_taints(cluster, node).next().is_some()) {
            earlier(&mut rollouts.next_sweep, now.instant);
        }
        let has_joined = new.is_some_and(|new| old.is_none_or(|old| old.uid != new.uid));
        if has_joined || new.is_none() {
            rollouts.daemons.values_mut().for_each(|memory| _ = memory.nodes.remove(name));
        }
        self.touch_node(name, now.instant);
        // A node registers with a taint, and becomes fit only when that goes.
        let is_new = |memory: &DaemonMemory| {
            has_joined || memory.nodes.get(name).is_some_and(|node| node.is_newcomer)
        };
        let daemons = self.memory.rollouts.daemons.iter();
        let begun = daemons.filter(|(_, memory)| memory.course.is_some() && is_new(memory));
        for key in Vec::from_iter(begun.map(|(key, _)| key.clone())) {
            if self.may_roll_out() {
                Pass::begin(self, &key, now, decisions)
                    .into_iter()
                    .for_each(|pass| pass.welcome(name));
            }
        }
        self.memory.rollouts.plan_wake();
    }

    pub(crate) fn pod_changed(&mut self, old: Option<&Pod>, new: Option<&Pod>, now: Instant) {
        if self.memory.rollouts.daemons.is_empty() {
            return;
        }
        let hosts = [old, new].map(|pod| pod.and_then(Pod::host));
        let takes_other_room =
            hosts[0] != hosts[1] || old.map(|p| &p.shape) != new.map(|p| &p.shape);
        for ((key, memory), daemon) in
            self.memory.rollouts.daemons.iter_mut().zip(self.cluster.daemons())
        {
            let [was, is] = [old, new].map(|pod| pod.filter(|pod| daemon.has_member(pod)));
            let changes_room = memory.watches_room && takes_other_room && hosts != [None; 2];
            if was.is_none() && is.is_none() && !changes_room {
                continue;
            }
            if let Some(fleet) = self.fleets.get_mut(key) {
                was.into_iter().for_each(|pod| fleet.count_pod(pod, false));
                is.into_iter().for_each(|pod| fleet.count_pod(pod, true));
                fleet.stale.extend(hosts.into_iter().flatten().cloned());
            }
            if let Some(pod) = is.or(was)
                && let Some(node) = pod.destination().and_then(|node| memory.nodes.get_mut(node))
            {
                let revision = pod.owner.as_ref().map(|owner| &owner.name);
                node.awaited_pod.take_if(|(awaited, _)| was.is_none() && revision == Some(awaited));
                if is.is_none() || was.is_some_and(|was| was.terminating != pod.terminating) {
                    node.deleted.remove(&pod.uid);
                    node.overdue.remove(&pod.uid);
                }
            }
            memory.call_for_pass(now);
        }
        self.memory.rollouts.plan_wake();
    }

    /// Takes back what was assumed of a request that had no effect.
    pub(crate) fn rollout_answered(
        &mut self,
        daemon: &Name,
        action: &Action,
        outcome: &Outcome,
        now: Instant,
    ) {
        let Some(memory) = self.memory.rollouts.daemons.get_mut(daemon) else { return };
        let refusal = match outcome {
            Outcome::Done => return,
            Outcome::Failed(cause) => Some(cause.clone()),
            Outcome::Deferred(_) => None,
        };
        let in_play = memory.course.as_ref().and_then(|course| {
            let canary = course
                .canary
                .as_ref()
                .filter(|c| action.node().is_some_and(|n| c.nodes.contains_key(n)));
            canary.map(|canary| canary.revision.clone()).or(course.active.clone())
        });
        match action {
            Action::CreatePod(pod) => {
                let node = memory.node(&pod.node);
                node.awaited_pod.take_if(|(revision, _)| *revision == pod.revision);
                refusal.is_some().then(|| node.back_off(&pod.revision, refusal, now));
            }
            Action::DeletePod(pod) => {
                let node = memory.node(&pod.node);
                node.deleted.remove(&pod.uid);
                in_play
                    .filter(|_| refusal.is_some())
                    .map(|revision| node.back_off(&revision, refusal, now));
            }
            Action::Write(write) => match write.edit {
                Edit::CreateRevision { .. } if refusal.is_some() => memory.refusal = refusal,
                Edit::Mirror if refusal.is_none() => memory.mirrored = Name::default(),
                _ => {}
            },
            _ => {}
        }
        memory.call_for_pass(now);
        if let Some((fleet, node)) = self.fleets.get_mut(daemon).zip(action.node()) {
            fleet.stale.insert(node.clone());
        }
        self.memory.rollouts.plan_wake();
    }
}
