//! The entry point: routes each event to the view, the node records and the concerns.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::lookup::Lookup;
use crate::membership::Machines;
use crate::model::{Drivers, Name, Node, Object, ObjectKey, Pod};
use crate::record::{NodeRecord, Phase};
use crate::removal::{self, Tracker};
use crate::requests::Requests;
use crate::rollout::{RolloutIndexes, Rollouts};
use crate::scaling::{self, CloudAccount, GroupMemory, Groups, PackingMemory, Tidings};
use crate::termination::{self, AgentMemory};
use crate::{Action, ActionId, Cluster, Config, Decision, Event, GroupStatus, Instant, Now};
use crate::{GroupConfig, GroupFigures, Outcome, Reason, Removals, Span, Verdict};

#[derive(Clone, Debug, Default)]
pub struct Engine {
    pub(crate) cluster: Cluster,
    pub(crate) memory: Memory,
    /// These are derived from the two above.
    pub(crate) groups: Groups,
    pub(crate) rollout_indexes: RolloutIndexes,
}

/// All that cannot be worked out again from the objects. Journals store it by field name, so a
/// field that is added here, or below here, needs `#[serde(default)]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub(crate) config: Arc<Config>,
    pub(crate) view_complete: bool,
    pub(crate) last_scan: Option<Instant>,
    pub(crate) next_scan: Option<Instant>,
    pub(crate) records: Lookup<Name, NodeRecord>,
    pub(crate) groups: BTreeMap<Name, GroupMemory>,
    pub(crate) clouds: BTreeMap<Name, CloudAccount>,
    pub(crate) requests: Requests,
    #[serde(default)]
    pub(crate) tracker: Tracker,
    #[serde(default)]
    pub(crate) agent: AgentMemory,
    /// When a drain or a notice next needs a look.
    #[serde(default)]
    pub(crate) next_step: Option<Instant>,
    #[serde(default)]
    pub(crate) rollouts: Rollouts,
    #[serde(default, skip_serializing_if = "scaling::LoadBalancers::is_unused")]
    pub(crate) load_balancers: scaling::LoadBalancers,
    #[serde(default)]
    pub(crate) packing: PackingMemory,
    #[serde(default, skip_serializing_if = "Machines::is_empty")]
    pub(crate) machines: Machines,
}

/// An engine at rest: the objects seen and its memory, never its indexes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub objects: Vec<Object>,
    pub memory: Memory,
}

impl Engine {
    /// Takes in one event. `now.instant` must never go back.
    pub fn handle(&mut self, now: Now, event: Event) -> Vec<Decision> {
        let (mut all, timer, is_timer) = (Vec::new(), self.timer(), matches!(event, Event::Timer));
        let decisions = &mut all;
        if self.memory.config.dry_run {
            scaling::compare(self, &event, now, decisions);
        }
        match event {
            Event::Seen(object) => self.see(object, now, decisions),
            Event::Gone(key) => self.forget(&key, now, decisions),
            Event::CloudGroup(group) => {
                let account = self.memory.clouds.entry(group.name.clone()).or_default();
                account.report(group, now);
                for name in self.groups.doomed.clone() {
                    self.change_node(&name, |engine| engine.heed_notices(&name, now));
                }
                self.call_for_check(now.instant);
            }
            Event::Machines { cloud_group, added, removed } => {
                self.list_machines(&cloud_group, &added, &removed, now);
            }
            Event::Unattached(report) => self.terminate_unattached(&report, now.instant, decisions),
            Event::ViewStale => self.memory.view_complete = false,
            Event::Restarted => {
                self.memory.view_complete = false;
                self.memory.agent.await_a_view();
                self.forget_rollouts();
            }
            Event::ViewComplete => {
                self.memory.view_complete = true;
                self.plan_scan(now.instant);
                self.attend_to_all_leaving(Tidings::Known, now, decisions);
                self.review_rollouts(now.instant);
            }
            Event::Config(config) => {
                self.configure(config, now);
                self.plan_scan(now.instant);
                self.attend_to_all_leaving(Tidings::None, now, decisions);
                self.review_rollouts(now.instant);
            }
            Event::Schedules(schedules) => {
                self.memory.packing.schedules = schedules;
                self.call_for_review_now(now.instant);
            }
            Event::DaemonsInView(are_in_view) => {
                self.memory.rollouts.is_view_stale = !are_in_view;
                self.review_rollouts(now.instant);
            }
            Event::LoadBalancers(are_in_use) => self.memory.load_balancers.are_in_use = are_in_use,
            Event::Timer => self.wake(now, decisions),
            Event::Outcome(id, outcome) => {
                if let Some(outcome) = self.resolve_outcome(id, outcome, now.instant) {
                    self.settle(id, &outcome, now, decisions);
                }
            }
            Event::Notices { source, notices } => self.memory.agent.hear(&source, notices, now),
        }
        if self.memory.config.agent.is_some() {
            termination::attend(self, now, decisions);
            self.plan_next_step(now.instant);
        }
        if let Some(at) = self.timer().filter(|&at| is_timer || Some(at) != timer) {
            let reason =
                if Some(at) == self.memory.next_scan { Reason::NextScan } else { Reason::NextStep };
            decisions.push(Decision {
                id: None,
                group: None,
                action: Action::SetTimer(at),
                reason,
            });
        }
        all
    }

    /// False if the event repeats what the engine knows, and so need not be sent.
    pub fn is_news(&self, event: &Event) -> bool {
        match event {
            Event::Seen(object) => self.cluster.get(&object.key()).as_ref() != Some(object),
            Event::Gone(key) => self.cluster.get(key).is_some(),
            Event::CloudGroup(group) => self.memory.clouds.get(&group.name).is_none_or(|account| {
                account.reported != *group || account.desired != group.desired
            }),
            Event::Config(config) => self.memory.config != *config,
            Event::Notices { source, notices } => self.memory.agent.is_news(source, notices),
            Event::ViewStale => self.memory.view_complete,
            Event::Restarted => {
                self.memory.view_complete
                    || self.memory.agent.has_begun()
                    || self.memory.rollouts.has_begun()
            }
            Event::LoadBalancers(in_use) => self.memory.load_balancers.are_in_use != *in_use,
            Event::Schedules(schedules) => self.memory.packing.schedules != *schedules,
            Event::DaemonsInView(are_in_view) => self.memory.rollouts.is_view_stale == *are_in_view,
            Event::Machines { cloud_group, added, removed } => {
                !(added.is_empty() && removed.is_empty() && self.memory.machines.knows(cloud_group))
            }
            Event::ViewComplete | Event::Timer | Event::Outcome(..) | Event::Unattached(_) => true,
        }
    }

    /// The event that brings the engine up to date with a cloud group's whole list of machines.
    pub fn machines_event(&self, cloud_group: &Name, machines: &BTreeSet<Name>) -> Event {
        self.memory.machines.event(cloud_group, machines)
    }

    /// When [`Event::Timer`] is due, for a host that takes over a restored engine.
    pub fn timer(&self) -> Option<Instant> {
        [
            self.memory.next_scan,
            self.memory.next_step,
            self.memory.rollouts.wake,
            self.memory.packing.wake(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether [`Event::Timer`] would scan the groups now, and not only move a drain on.
    pub fn is_scan_due(&self, now: Instant) -> bool {
        self.memory.next_scan.is_some_and(|due| due <= now)
    }

    /// What is leaving, and what became of what has left.
    pub fn removals(&self, now: Instant) -> Removals {
        self.memory.tracker.snapshot(
            &self.cluster,
            self.memory.config.removal.eviction_lifetime,
            now,
        )
    }

    /// The requests that still wait for an outcome, the oldest first.
    pub fn unanswered(&self, now: Instant) -> impl Iterator<Item = &Decision> {
        self.memory.requests.unanswered(now)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { objects: self.cluster.objects().collect(), memory: self.memory.clone() }
    }

    /// An engine that acts as the saved one would have, given the same monotonic clock.
    pub fn restore(checkpoint: Checkpoint) -> Self {
        let mut engine = Self { memory: checkpoint.memory, ..Self::default() };
        for object in checkpoint.objects {
            engine.cluster.put(object);
        }
        for (name, record) in engine.memory.records.sorted() {
            engine
                .cluster
                .node_mut(name)
                .into_iter()
                .for_each(|view| view.assume_drivers(record.drivers.clone()));
        }
        engine.groups = Groups::build(&engine.memory, &engine.cluster);
        engine
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The groups that the node belongs to. There are several only if it has the labels of several,
    /// or one of them is in dry mode.
    pub fn groups_of(&self, node: &str) -> impl Iterator<Item = &GroupConfig> {
        self.positions_of(node).map(|position| &self.memory.config.groups[position])
    }

    pub(crate) fn positions_of(&self, node: &str) -> impl Iterator<Item = usize> + use<'_> {
        let known = self.cluster.node(node).zip(self.memory.records.get(node));
        known.into_iter().flat_map(|(view, record)| {
            self.groups.membership.groups_of(view.node(), record).map(|(position, _)| position)
        })
    }

    pub fn machines(&self) -> &Machines {
        &self.memory.machines
    }

    pub fn config(&self) -> &Config {
        &self.memory.config
    }

    /// Each group as the engine sees it, in the config's order.
    pub fn groups(&self) -> Vec<GroupStatus> {
        scaling::statuses(self)
    }

    /// In the config's order.
    pub fn figures(&self, now: Instant) -> Vec<GroupFigures> {
        scaling::figures(self, now)
    }

    fn see(&mut self, object: Object, now: Now, decisions: &mut Vec<Decision>) {
        match object {
            Object::Node(node) => self.see_node(node, now, decisions),
            Object::Pod(pod) => {
                let old = self.cluster.put_pod(pod.clone());
                self.route_pod(old.as_deref(), Some(&pod), now, decisions);
            }
            other => {
                let old = self.cluster.put(other.clone());
                if let Object::CsiNode(csi_node) = &other {
                    self.remember_drivers(&csi_node.name, &Drivers::new());
                }
                self.object_changed(old.as_ref(), Some(&other), now.instant);
                self.pack_object(old.as_ref(), Some(&other), now.instant);
            }
        }
    }

    /// To the groups' sums, rollouts, packing and drains. The view has the change already.
    fn route_pod(
        &mut self,
        old: Option<&Pod>,
        new: Option<&Arc<Pod>>,
        now: Now,
        decisions: &mut Vec<Decision>,
    ) {
        let pod = new.map(Arc::as_ref);
        self.groups.replace_pod(old, pod);
        self.pod_changed(old, pod, now.instant);
        self.pack_pod(old, pod, now.instant);
        self.follow_pod(old, new, now, decisions);
    }

    fn see_node(&mut self, node: Arc<Node>, now: Now, decisions: &mut Vec<Decision>) {
        let name = node.name.clone();
        let old = self.cluster.node(&name).map(|view| view.node().clone());
        if self.memory.records.get(&name).is_some_and(|record| record.uid != node.uid) {
            self.lose_node(&name, now, decisions);
        }
        let before = self.cluster.node(&name).zip(self.memory.records.get(&name));
        let was_open =
            before.is_some_and(|(view, record)| record.phase(view.node(), false) == Phase::Open);
        let (was_doomed, is_new) = (self.groups.doomed.contains(&name), before.is_none());
        self.change_node(&name, |engine| {
            let record = engine
                .memory
                .records
                .get_or_insert_with(name.clone(), || NodeRecord::new(&node, now));
            record.observe(&node, now);
            if record.cloud_group.is_none() {
                let listed = engine.memory.machines.cloud_group_of(&node.provider_id);
                record.cloud_group = listed.cloned();
            }
            engine.cluster.put(Object::Node(node.clone()));
            engine.heed_notices(&name, now);
        });
        self.remember_drivers(&name, &Drivers::new());
        self.memory.load_balancers.observe(old.as_deref(), &node, now.instant);
        let tidings = match was_doomed {
            false if was_open => Tidings::Fresh,
            false if is_new => Tidings::Known,
            _ => Tidings::None,
        };
        self.attend_to(&name, tidings, now, decisions);
        if was_doomed {
            self.attend_to_drains(now, decisions);
        }
        self.node_changed(old.as_deref(), Some(&node), now, decisions);
        if old.is_some_and(|old| old.allocatable != node.allocatable) {
            self.learn_templates_again();
        }
        self.pack_node(&name, now.instant);
    }

    fn heed_notices(&mut self, name: &str, now: Now) {
        let Memory { records, config, clouds, .. } = &mut self.memory;
        if let Some((view, record)) = self.cluster.node(name).zip(records.get_mut(name)) {
            let cloud = record.cloud_group.as_ref().and_then(|name| clouds.get(name));
            let replaces_on_advice = cloud.is_some_and(|cloud| cloud.reported.replaces_on_advice);
            record.heed_notices(view.node(), &config.notices, replaces_on_advice, now);
        }
    }

    /// A node stays in its cloud group when its machine is no longer listed, since a machine that
    /// is ending leaves the list before its Node is gone.
    fn list_machines(&mut self, cloud_group: &Name, added: &[Name], removed: &[Name], now: Now) {
        let is_first_list = !self.memory.machines.knows(cloud_group);
        self.memory.machines.update(cloud_group, added, removed);
        for machine in added {
            let Some(name) = self.groups.node_of(machine).cloned() else { continue };
            self.change_record(&name, |record| record.cloud_group = Some(cloud_group.clone()));
            self.pack_node(&name, now.instant);
        }
        if is_first_list {
            self.groups = Groups::build(&self.memory, &self.cluster);
        }
    }

    fn lose_node(&mut self, name: &Name, now: Now, decisions: &mut Vec<Decision>) {
        if let Some(record) = self.memory.records.get(name) {
            let verdict =
                if record.is_being_removed() { Verdict::Removed } else { Verdict::Vanished };
            scaling::end_removal(self, &record.uid.clone(), (verdict, None), now, decisions);
        }
        self.change_node(name, |engine| drop(engine.memory.records.remove(name)));
    }

    /// Keeps the drivers that the node's CSINode lists, and of `expected` those not yet known.
    /// Placement uses them whenever the CSINode is silent.
    pub(crate) fn remember_drivers(&mut self, name: &str, expected: &Drivers) {
        let Some((view, record)) =
            self.cluster.node_mut(name).zip(self.memory.records.get_mut(name))
        else {
            return;
        };
        let listed = view.csi_node().into_iter().flat_map(|csi_node| &csi_node.drivers);
        let all = expected.iter().chain(&record.drivers).chain(listed);
        record.drivers = all.map(|(driver, limit)| (driver.clone(), *limit)).collect();
        view.assume_drivers(record.drivers.clone());
    }

    fn forget(&mut self, key: &ObjectKey, now: Now, decisions: &mut Vec<Decision>) {
        match key {
            ObjectKey::Node(name) => {
                self.lose_node(name, now, decisions);
                if let Some(Object::Node(old)) = self.cluster.remove(key) {
                    self.node_changed(Some(&old), None, now, decisions);
                    self.pack_node(name, now.instant);
                }
                self.attend_to_drains(now, decisions);
            }
            ObjectKey::Pod(uid) => {
                let old = self.cluster.remove_pod(uid);
                self.route_pod(old.as_deref(), None, now, decisions);
            }
            other => {
                let old = self.cluster.remove(other);
                self.object_changed(old.as_ref(), None, now.instant);
                self.pack_object(old.as_ref(), None, now.instant);
                if let Some(Object::Attachment(attachment)) = old {
                    self.attend_to(&attachment.node, Tidings::None, now, decisions);
                }
            }
        }
    }

    /// Every change to a node, or to the phase in its record, goes through here to keep the
    /// groups' indexes true.
    fn change_node(&mut self, name: &str, change: impl FnOnce(&mut Self)) {
        let count = |engine: &mut Self, sign| {
            if let Some((view, record)) =
                engine.cluster.node(name).zip(engine.memory.records.get(name))
            {
                engine.groups.count_node(view.node(), record, sign);
            }
        };
        count(self, -1);
        change(self);
        count(self, 1);
        if let Some(view) = self.cluster.node(name) {
            self.groups.assign_residents(&self.cluster, view, self.memory.records.get(name));
            self.rollout_indexes.values_mut().for_each(|index| index.touch(&view.node().name));
            self.groups
                .rooms
                .as_mut()
                .zip(view.id)
                .into_iter()
                .for_each(|(rooms, id)| rooms.touch(id));
        }
    }

    pub(crate) fn change_record(&mut self, name: &str, change: impl FnOnce(&mut NodeRecord)) {
        self.change_node(name, |engine| {
            engine.memory.records.get_mut(name).map(change);
        });
    }

    fn configure(&mut self, config: Arc<Config>, now: Now) {
        let memory = &mut self.memory;
        let same_group = |name: &Name| {
            let [old, new] = [&memory.config, &config].map(|config| {
                let group = config.groups.iter().find(|group| group.name == *name);
                group.map(|group| (&group.cloud_group, group.dry_mode))
            });
            old == new
        };
        memory.groups.retain(|name, _| same_group(name));
        for (name, record) in memory.records.sorted_mut() {
            let Some(node) = self.cluster.node(name).map(|view| view.node()) else { continue };
            // A taint that packing has not stamped yet must not look old to thresholds either.
            if self.groups.membership.packing_group_of(node, record).is_some()
                && let Some(mark) = &mut record.mark
            {
                mark.is_packings = true;
            }
            if !config.groups.iter().any(|group| group.dry_mode && group.has_label_of(node)) {
                record.pretended = None;
            }
        }
        memory.config = config;
        for name in Vec::from_iter(self.memory.records.sorted().map(|(name, _)| name.clone())) {
            self.heed_notices(&name, now);
        }
        self.groups = Groups::build(&self.memory, &self.cluster);
    }

    /// Sets the first scan for now, or brings the next one within a shortened interval.
    fn plan_scan(&mut self, now: Instant) {
        if self.memory.config.groups.is_empty() {
            return;
        }
        self.memory.next_scan = match self.memory.next_scan {
            None => self.memory.view_complete.then_some(now),
            Some(next) => Some(next.min(now + self.scan_interval())),
        };
    }

    fn wake(&mut self, now: Now, decisions: &mut Vec<Decision>) {
        for request in self.memory.requests.take_timed_out(now.instant) {
            let was_expected = self.stop_expecting(&request.decision, now.instant);
            if !request.answered {
                scaling::write_ended(self, &request.decision, false);
            }
            if let (Action::RemoveNode { node, .. }, true) =
                (&request.decision.action, was_expected)
            {
                let ending = (Verdict::FailedToDelete, Some("the cloud did not answer".into()));
                scaling::end_removal(self, &node.uid, ending, now, decisions);
            }
        }
        self.memory.tracker.forget_the_old(
            &self.cluster,
            self.memory.config.removal.eviction_lifetime,
            now.instant,
        );
        let is_scan = self.is_scan_due(now.instant);
        if let Some(due) = self.memory.next_scan.filter(|_| is_scan) {
            self.memory.last_scan = Some(now.instant);
            scaling::scan(self, now, decisions);
            // Keep the beat, unless a whole interval was missed.
            let next = Some(due + self.scan_interval()).filter(|&next| next > now.instant);
            self.memory.next_scan = next.or(Some(now.instant + self.scan_interval()));
        }
        self.attend_to_all_leaving(Tidings::None, now, decisions);
        self.reconcile_rollouts(now, decisions);
        scaling::pack(self, is_scan, now, decisions);
        if is_scan {
            scaling::undo_stray_exclusions(self, now.instant, decisions);
        }
        self.plan_next_step(now.instant);
    }

    fn scan_interval(&self) -> Span {
        self.memory.config.scan_interval.max(Span::from_millis(1))
    }

    fn settle(&mut self, id: ActionId, outcome: &Outcome, now: Now, decisions: &mut Vec<Decision>) {
        let Some(decision) = self.memory.requests.answer(id) else { return };
        if let Reason::Rollout { daemon, .. } = &decision.reason {
            return self.rollout_answered(daemon, &decision.action, outcome, now.instant);
        }
        let failure = match outcome {
            Outcome::Done => None,
            Outcome::Failed(cause) | Outcome::Deferred(cause) | Outcome::Unknown(cause) => {
                Some(cause.clone())
            }
        };
        scaling::write_ended(self, &decision, failure.is_some());
        self.memory.agent.answered(&decision.action, outcome);
        if let (Some(cause), Some(1..)) = (&failure, decision.action.nodes_added()) {
            self.purchase_refused(&decision, cause, now.instant);
        }
        if let (Some(_), Action::RemoveMachine { cloud_group, .. }) = (&failure, &decision.action)
            && let Some(account) = self.memory.clouds.get_mut(cloud_group)
        {
            account.termination_failed(now.instant);
        }
        if failure.is_some() && self.stop_expecting(&decision, now.instant) {
            if let Some(record) =
                decision.action.node().and_then(|n| self.memory.records.get_mut(n))
            {
                record.last_failure = Some(now.instant);
            }
            scaling::try_another_node(self, &decision, now, decisions);
        }
        let (node, verdict) = match (&decision.action, &failure) {
            (Action::RemoveNode { node, .. }, None) => (node, Verdict::Removed),
            (Action::RemoveNode { node, .. }, Some(_)) => (node, Verdict::FailedToDelete),
            (Action::Drain(node, Some(_)), Some(_)) => (node, Verdict::FailedToMark),
            (Action::Evict(pod) | Action::DeletePod(pod), _) => {
                removal::answered(self, pod, outcome, now.instant);
                return self.attend_to(&pod.node, Tidings::None, now, decisions);
            }
            _ => return,
        };
        scaling::end_removal(self, &node.uid, (verdict, failure), now, decisions);
    }

    /// Whether the decision's node was still waiting to show its effect.
    fn stop_expecting(&mut self, decision: &Decision, now: Instant) -> bool {
        let Some(name) = decision.action.node() else { return false };
        let expected = self.memory.records.get(name).and_then(|record| record.expected.as_ref());
        let waiting = expected.is_some_and(|(id, _)| Some(*id) == decision.id);
        if waiting {
            self.change_record(name, |record| record.expected = None);
            // No event will tell the rollouts that the node is as it was.
            self.touch_node(name, now);
        }
        waiting
    }
}
