//! The entry point: routes each event to the view, the node records and the concerns.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{Drivers, Name, Node, Object, ObjectKey};
use crate::record::NodeRecord;
use crate::requests::Requests;
use crate::scaling::{self, CloudAccount, GroupMemory, Groups};
use crate::{Action, ActionId, Cluster, Config, Decision, Event, GroupStatus, Instant, Now};
use crate::{GroupFigures, Outcome, Reason, Span};

#[derive(Clone, Debug, Default)]
pub struct Engine {
    pub(crate) cluster: Cluster,
    pub(crate) memory: Memory,
    /// Derived from the two above.
    pub(crate) groups: Groups,
}

/// All that cannot be worked out again from the objects. Journals store it by field name, so a
/// field that is added here, or below here, needs `#[serde(default)]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub(crate) config: Arc<Config>,
    pub(crate) view_complete: bool,
    pub(crate) last_scan: Option<Instant>,
    pub(crate) next_scan: Option<Instant>,
    pub(crate) records: BTreeMap<Name, NodeRecord>,
    pub(crate) groups: BTreeMap<Name, GroupMemory>,
    pub(crate) clouds: BTreeMap<Name, CloudAccount>,
    pub(crate) requests: Requests,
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
        let mut decisions = Vec::new();
        if self.memory.config.dry_run {
            scaling::compare(self, &event, now, &mut decisions);
        }
        match event {
            Event::Seen(object) => self.see(object, now),
            Event::Gone(key) => self.forget(&key),
            Event::CloudGroup(group) => {
                self.memory.clouds.entry(group.name.clone()).or_default().report(group);
            }
            Event::ViewStale => self.memory.view_complete = false,
            Event::ViewComplete => {
                self.memory.view_complete = true;
                self.plan_scan(now.instant, &mut decisions);
            }
            Event::Config(config) => {
                self.configure(config);
                self.plan_scan(now.instant, &mut decisions);
            }
            Event::Timer => self.wake(now, &mut decisions),
            Event::Outcome(id, outcome) => self.settle(id, &outcome, now, &mut decisions),
        }
        decisions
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
            Event::ViewStale => self.memory.view_complete,
            Event::ViewComplete | Event::Timer | Event::Outcome(..) => true,
        }
    }

    /// When [`Event::Timer`] is due, for a host that takes over a restored engine.
    pub fn timer(&self) -> Option<Instant> {
        self.memory.next_scan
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
        for (name, record) in &engine.memory.records {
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

    fn see(&mut self, object: Object, now: Now) {
        match object {
            Object::Node(node) => self.see_node(node, now),
            Object::Pod(pod) => {
                let old = self.cluster.put_pod(pod.clone());
                self.groups.replace_pod(old.as_deref(), Some(&pod));
            }
            Object::CsiNode(csi_node) => {
                let name = csi_node.name.clone();
                self.cluster.put(Object::CsiNode(csi_node));
                self.remember_drivers(&name, &Drivers::new());
            }
            other => drop(self.cluster.put(other)),
        }
    }

    fn see_node(&mut self, node: Arc<Node>, now: Now) {
        let name = node.name.clone();
        self.change_node(&name, |engine| {
            match engine.memory.records.get_mut(&name) {
                Some(record) if record.uid == node.uid => record.observe(&node, now),
                _ => drop(engine.memory.records.insert(name.clone(), NodeRecord::new(&node, now))),
            }
            engine.cluster.put(Object::Node(node));
        });
        self.remember_drivers(&name, &Drivers::new());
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

    fn forget(&mut self, key: &ObjectKey) {
        match key {
            ObjectKey::Node(name) => self.change_node(name, |engine| {
                engine.memory.records.remove(name);
                engine.cluster.remove(key);
            }),
            ObjectKey::Pod(uid) => {
                let old = self.cluster.remove_pod(uid);
                self.groups.replace_pod(old.as_deref(), None);
            }
            other => drop(self.cluster.remove(other)),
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
    }

    pub(crate) fn change_record(&mut self, name: &str, change: impl FnOnce(&mut NodeRecord)) {
        self.change_node(name, |engine| {
            engine.memory.records.get_mut(name).map(change);
        });
    }

    fn configure(&mut self, config: Arc<Config>) {
        let memory = &mut self.memory;
        let same_group = |name: &Name| {
            let [old, new] = [&memory.config, &config].map(|config| {
                let group = config.groups.iter().find(|group| group.name == *name);
                group.map(|group| (&group.cloud_group, group.dry_mode))
            });
            old == new
        };
        memory.groups.retain(|name, _| same_group(name));
        for (name, record) in &mut memory.records {
            let node = self.cluster.node(name).map(|view| view.node());
            if !config.groups.iter().any(|g| g.dry_mode && node.is_some_and(|n| g.has_node(n))) {
                record.pretended = None;
            }
        }
        memory.config = config;
        self.groups = Groups::build(&self.memory, &self.cluster);
    }

    /// Sets the first scan for now, or brings the next one within a shortened interval.
    fn plan_scan(&mut self, now: Instant, decisions: &mut Vec<Decision>) {
        if self.memory.config.groups.is_empty() {
            return;
        }
        match self.memory.next_scan {
            None if self.memory.view_complete => self.set_timer(now, decisions),
            Some(next) if next > now + self.scan_interval() => {
                self.set_timer(now + self.scan_interval(), decisions);
            }
            _ => {}
        }
    }

    fn wake(&mut self, now: Now, decisions: &mut Vec<Decision>) {
        let Some(due) = self.memory.next_scan else { return };
        if now.instant < due {
            return self.set_timer(due, decisions);
        }
        for request in self.memory.requests.take_timed_out(now.instant) {
            if !request.answered {
                scaling::write_ended(self, &request.decision, false);
            }
            self.stop_expecting(&request.decision);
        }
        self.memory.last_scan = Some(now.instant);
        scaling::scan(self, now, decisions);
        // Keep the beat, unless a whole interval was missed.
        let next = Some(due + self.scan_interval()).filter(|&next| next > now.instant);
        self.set_timer(next.unwrap_or(now.instant + self.scan_interval()), decisions);
    }

    fn scan_interval(&self) -> Span {
        self.memory.config.scan_interval.max(Span::from_millis(1))
    }

    fn set_timer(&mut self, at: Instant, decisions: &mut Vec<Decision>) {
        self.memory.next_scan = Some(at);
        let action = Action::SetTimer(at);
        decisions.push(Decision { id: None, group: None, action, reason: Reason::NextScan });
    }

    fn settle(&mut self, id: ActionId, outcome: &Outcome, now: Now, decisions: &mut Vec<Decision>) {
        let Some(decision) = self.memory.requests.answer(id) else { return };
        let failed = matches!(outcome, Outcome::Failed(_));
        scaling::write_ended(self, &decision, failed);
        if failed && self.stop_expecting(&decision) {
            if let Some(record) =
                decision.action.node().and_then(|n| self.memory.records.get_mut(n))
            {
                record.last_failure = Some(now.instant);
            }
            scaling::try_another_node(self, &decision, now, decisions);
        }
    }

    /// Whether the decision's node was still waiting to show its effect.
    fn stop_expecting(&mut self, decision: &Decision) -> bool {
        let Some(name) = decision.action.node() else { return false };
        let expected = self.memory.records.get(name).and_then(|record| record.expected.as_ref());
        let waiting = expected.is_some_and(|(id, _)| Some(*id) == decision.id);
        if waiting {
            self.change_record(name, |record| record.expected = None);
        }
        waiting
    }
}
