//! Maps each event to the daemons that it affects, and queues their reconciles.

use alloc::vec::Vec;

use super::memory::DaemonMemory;
use super::reconcile::Reconcile;
use super::settings::has_conflicting_settings;
use super::stale_taints::stale_taints;
use super::{RolloutController, RolloutIntent};
use crate::Edit;
use crate::model::{Condition, Daemon, Name, Node, Object, Pod, Revision};
use crate::time::earlier;
use crate::{Action, Instant, Now, Outcome};

impl DaemonMemory {
    /// Queues a reconcile that ignores `reconcileFrequency`, for a change that a user made.
    fn enqueue_now(&mut self, now: Instant) {
        earlier(&mut self.next_reconcile, now);
    }
}

impl RolloutController<'_> {
    /// Queues all work again, after a relist or a config change.
    pub(crate) fn enqueue_all(&mut self, now: Instant) {
        let rollouts = &mut self.rollouts.memory;
        let cluster = self.inputs.cluster;
        rollouts.daemons.values_mut().for_each(|memory| memory.enqueue(now));
        rollouts.next_settings_review = cluster.settings().next().map(|_| now);
        let has_stale_taints =
            cluster.nodes().any(|(_, view)| stale_taints(cluster, view.node()).next().is_some());
        rollouts.next_taint_cleanup = has_stale_taints.then_some(now);
        rollouts.update_wake();
    }

    pub(crate) fn reconcile_due(mut self, now: Now) -> Vec<RolloutIntent> {
        let is_due = |at: &mut Instant| *at <= now.instant;
        if self.rollouts.memory.wake.is_none_or(|mut at| !is_due(&mut at)) {
            return Vec::new();
        }
        let may_act = self.rollouts.may_act(&self.inputs);
        if self.rollouts.memory.next_settings_review.take_if(is_due).is_some() && may_act {
            self.review_settings(now.instant);
        }
        if self.rollouts.memory.next_taint_cleanup.take_if(is_due).is_some() && may_act {
            self.remove_stale_taints(now.instant);
        }
        let daemons = self.rollouts.memory.daemons.iter_mut();
        let due = daemons
            .filter_map(|(key, memory)| memory.next_reconcile.take_if(is_due).map(|_| key.clone()));
        for key in Vec::from_iter(due).iter().filter(|_| may_act) {
            if let Some(reconcile) = Reconcile::begin(&mut self, key, now) {
                reconcile.run();
            }
        }
        self.rollouts.memory.update_wake();
        self.intents
    }

    /// Handles a change to any object other than a node or a pod. The view already includes it.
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
                let key = daemon.meta.key();
                let rollouts = &mut self.rollouts.memory;
                rollouts.daemons.remove(&key);
                self.rollouts.indexes.remove(&key);
                if new.is_some() {
                    rollouts.daemons.entry(key).or_default().enqueue_now(now);
                }
                if old.is_some() {
                    earlier(&mut rollouts.next_taint_cleanup, now);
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
                let rollouts = &mut self.rollouts.memory;
                earlier(&mut rollouts.next_settings_review, now);
                rollouts.daemons.values_mut().for_each(|memory| memory.enqueue(now));
            }
            (_, Some(Object::CsiNode(csi_node))) | (Some(Object::CsiNode(csi_node)), _) => {
                return self.rollouts.recheck_node(&csi_node.name, now);
            }
            _ => return,
        }
        self.rollouts.memory.update_wake();
    }

    fn daemon_changed(&mut self, old: &Daemon, new: &Daemon, now: Instant) {
        let key = new.meta.key();
        let rollouts = &mut self.rollouts.memory;
        if old.switches.predecessor != new.switches.predecessor {
            self.rollouts.indexes.remove(&key);
        }
        if old.switches.csi_driver != new.switches.csi_driver {
            earlier(&mut rollouts.next_taint_cleanup, now);
        }
        let memory = rollouts.daemons.entry(key).or_default();
        fn progress(d: &Daemon) -> impl PartialEq {
            (&d.status.active, &d.status.canary, &d.status.canary_nodes)
        }
        fn spec(d: &Daemon) -> impl PartialEq {
            (&d.template.hash, &d.selector, &d.switches, &d.fault, d.strategy.frequency)
        }
        // A dry run adopts the progress of the controller that is really acting.
        if self.inputs.config.dry_run && progress(old) != progress(new) {
            memory.progress = None;
            self.rollouts.indexes.clear();
        }
        match spec(old) == spec(new) {
            true => memory.enqueue(now),
            false => memory.enqueue_now(now),
        }
    }

    fn revision_changed(&mut self, revision: &Revision, is_urgent: bool, now: Instant) {
        let key = alloc::format!("{}/{}", revision.meta.namespace, revision.daemon);
        match self.rollouts.memory.daemons.get_mut(&*key) {
            Some(memory) if is_urgent => memory.enqueue_now(now),
            Some(memory) => memory.enqueue(now),
            None => {}
        }
    }

    /// Handles a change to a node. The view already includes it.
    pub(crate) fn node_changed(
        mut self,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Now,
    ) -> Vec<RolloutIntent> {
        let Some(name) = new.or(old).map(|node| &node.name) else { return Vec::new() };
        let rollouts = &mut self.rollouts.memory;
        let cluster = self.inputs.cluster;
        if old.map(|node| &node.labels) != new.map(|node| &node.labels)
            && old
                .into_iter()
                .chain(new)
                .any(|node| has_conflicting_settings(cluster, &node.labels))
        {
            earlier(&mut rollouts.next_settings_review, now.instant);
        }
        if new.is_some_and(|node| stale_taints(cluster, node).next().is_some()) {
            earlier(&mut rollouts.next_taint_cleanup, now.instant);
        }
        let has_joined = new.is_some_and(|new| old.is_none_or(|old| old.uid != new.uid));
        if has_joined || new.is_none() {
            rollouts.daemons.values_mut().for_each(|memory| _ = memory.nodes.remove(name));
        }
        self.rollouts.recheck_node(name, now.instant);
        // A node may register with a taint, and become eligible only once that is removed.
        let is_new = |memory: &DaemonMemory| {
            has_joined || memory.nodes.get(name).is_some_and(|node| node.is_new)
        };
        let daemons = self.rollouts.memory.daemons.iter();
        let begun = daemons.filter(|(_, memory)| memory.progress.is_some() && is_new(memory));
        for key in Vec::from_iter(begun.map(|(key, _)| key.clone())) {
            if self.rollouts.may_act(&self.inputs)
                && let Some(reconcile) = Reconcile::begin(&mut self, &key, now)
            {
                reconcile.handle_new_node(name);
            }
        }
        self.rollouts.memory.update_wake();
        self.intents
    }

    pub(crate) fn pod_changed(&mut self, old: Option<&Pod>, new: Option<&Pod>, now: Instant) {
        if self.rollouts.memory.daemons.is_empty() {
            return;
        }
        let old_host = old.and_then(Pod::host);
        let new_host = new.and_then(Pod::host);
        let changes_capacity = (old_host.is_some() || new_host.is_some())
            && (old_host != new_host || old.map(|p| &p.shape) != new.map(|p| &p.shape));
        for ((key, memory), daemon) in
            self.rollouts.memory.daemons.iter_mut().zip(self.inputs.cluster.daemons())
        {
            let old = old.filter(|pod| daemon.has_member(pod));
            let new = new.filter(|pod| daemon.has_member(pod));
            if old.is_none() && new.is_none() && !(memory.depends_on_capacity && changes_capacity) {
                continue;
            }
            if let Some(index) = self.rollouts.indexes.get_mut(key) {
                if let Some(pod) = old {
                    index.count_pod(pod, false);
                }
                if let Some(pod) = new {
                    index.count_pod(pod, true);
                }
                index.stale.extend(old_host.into_iter().chain(new_host).cloned());
            }
            if let Some(pod) = new.or(old)
                && let Some(node) = pod.destination().and_then(|node| memory.nodes.get_mut(node))
            {
                let revision = pod.owner.as_ref().map(|owner| &owner.name);
                node.expected_pod
                    .take_if(|(expected, _)| old.is_none() && revision == Some(expected));
                if new.is_none() || old.is_some_and(|old| old.terminating != pod.terminating) {
                    node.deleted.remove(&pod.uid);
                    node.stuck_at.remove(&pod.uid);
                }
            }
            memory.enqueue(now);
        }
        self.rollouts.memory.update_wake();
    }

    /// Handles a request's outcome. If it had no effect, drops the expectation that it set.
    pub(crate) fn request_answered(
        &mut self,
        daemon: &Name,
        action: &Action,
        outcome: &Outcome,
        now: Instant,
    ) {
        let Some(memory) = self.rollouts.memory.daemons.get_mut(daemon) else { return };
        let refusal = match outcome {
            Outcome::Done | Outcome::Unknown(_) => return,
            Outcome::Failed(cause) => Some(cause.clone()),
            Outcome::Deferred(_) => None,
        };
        let target_revision = memory.progress.as_ref().and_then(|progress| {
            let canary = progress
                .canary
                .as_ref()
                .filter(|c| action.node().is_some_and(|n| c.nodes.contains_key(n)));
            canary.map(|canary| canary.revision.clone()).or(progress.active.clone())
        });
        match action {
            Action::CreatePod(pod) => {
                let node = memory.node(&pod.node);
                node.expected_pod.take_if(|(revision, _)| *revision == pod.revision);
                if refusal.is_some() {
                    node.back_off(&pod.revision, refusal, now);
                }
            }
            Action::DeletePod(pod) => {
                let node = memory.node(&pod.node);
                node.deleted.remove(&pod.uid);
                if let Some(revision) = target_revision
                    && refusal.is_some()
                {
                    node.back_off(&revision, refusal, now);
                }
            }
            Action::Write(write) => match write.edit {
                Edit::CreateRevision { .. } if refusal.is_some() => memory.refusal = refusal,
                Edit::Mirror if refusal.is_none() => memory.pod_template_hash = Name::default(),
                _ => {}
            },
            _ => {}
        }
        memory.enqueue(now);
        if let Some((index, node)) = self.rollouts.indexes.get_mut(daemon).zip(action.node()) {
            index.stale.insert(node.clone());
        }
        self.rollouts.memory.update_wake();
    }
}
