//! One look at one group: what its steps read, and how they ask for a change.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::index::{ByAge, GroupIndex, size};
use super::{CloudAccount, GroupMemory};
use crate::model::{CLOSED_TAINT, Name, Taint};
use crate::record::{Change, Mark, NodeRecord};
use crate::{Action, Decision, Engine, GroupConfig, Limits, NodeView, Now, Reason};

pub(super) struct Scan<'a> {
    pub engine: &'a mut Engine,
    pub config: &'a GroupConfig,
    pub limits: Limits,
    pub now: Now,
    position: usize,
    decisions: &'a mut Vec<Decision>,
}

pub(super) fn decision(group: &GroupConfig, action: Action, reason: Reason) -> Decision {
    Decision { id: None, group: Some(group.name.clone()), action, reason }
}

pub(super) fn names(nodes: &ByAge) -> impl DoubleEndedIterator<Item = &Name> {
    nodes.iter().map(|(_, name)| name)
}

/// The config's limits, or the cloud's if it sets none.
pub(super) fn limits(config: &GroupConfig, cloud: &CloudAccount) -> Limits {
    config.limits.unwrap_or(Limits { min: cloud.reported.min, max: cloud.reported.max })
}

/// Machines that were bought and may still join.
pub(super) fn on_order(engine: &Engine, config: &GroupConfig, cloud: &CloudAccount) -> u32 {
    cloud.desired.saturating_sub(engine.groups.joined(&config.cloud_group) + cloud.lost)
}

impl<'a> Scan<'a> {
    /// The error says why the group cannot be looked at now.
    pub(super) fn begin(
        engine: &'a mut Engine,
        position: usize,
        config: &'a GroupConfig,
        now: Now,
        decisions: &'a mut Vec<Decision>,
    ) -> Result<Self, Reason> {
        if !engine.memory.view_complete {
            return Err(Reason::ViewIncomplete);
        }
        let Some(cloud) = engine.memory.clouds.get_mut(&config.cloud_group) else {
            return Err(Reason::CloudGroupUnknown { cloud_group: config.cloud_group.clone() });
        };
        let joined = engine.groups.joined(&config.cloud_group);
        cloud.give_up_on_late_machines(joined, config.join_timeout, now.instant);
        let limits = limits(config, cloud);
        engine.memory.groups.entry(config.name.clone()).or_default();
        Ok(Self { engine, config, limits, now, position, decisions })
    }

    pub(super) fn index(&self) -> &GroupIndex {
        &self.engine.groups.indexes[self.position]
    }

    pub(super) fn open(&self) -> u32 {
        size(&self.index().open)
    }

    pub(super) fn cloud(&self) -> &CloudAccount {
        &self.engine.memory.clouds[&self.config.cloud_group]
    }

    pub(super) fn cloud_mut(&mut self) -> &mut CloudAccount {
        self.engine.memory.clouds.entry(self.config.cloud_group.clone()).or_default()
    }

    pub(super) fn on_order(&self) -> u32 {
        on_order(self.engine, self.config, self.cloud())
    }

    pub(super) fn memory(&self) -> &GroupMemory {
        &self.engine.memory.groups[&self.config.name]
    }

    pub(super) fn memory_mut(&mut self) -> &mut GroupMemory {
        self.engine.memory.groups.entry(self.config.name.clone()).or_default()
    }

    /// `name` comes from the index, which holds only nodes that exist.
    pub(super) fn view(&self, name: &str) -> &NodeView {
        self.engine.cluster.node(name).expect("indexed nodes exist")
    }

    pub(super) fn record(&self, name: &str) -> &NodeRecord {
        &self.engine.memory.records[name]
    }

    /// False while an earlier change is unseen, and after a refusal until the next scan.
    pub(super) fn may_change(&self, name: &str) -> bool {
        let record = self.record(name);
        record.expected.is_none()
            && record.last_failure.is_none_or(|failed| Some(failed) < self.engine.memory.last_scan)
    }

    pub(super) fn hold(&mut self, reason: Reason) {
        self.decisions.push(decision(self.config, Action::Hold(None), reason));
    }

    /// Says why a node is kept, unless that was said last time.
    pub(super) fn hold_node(&mut self, name: &Name, reason: Reason) {
        if let Some(record) = self.engine.memory.records.get_mut(name)
            && record.last_hold.as_deref() != Some(reason.code())
        {
            record.last_hold = Some(reason.code().into());
            self.decisions.push(decision(self.config, Action::Hold(Some(name.clone())), reason));
        }
    }

    pub(super) fn close(&mut self, name: &Name, reason: Reason) {
        let value = Name::from(self.now.wall.millis().div_euclid(1000).to_string());
        let mark = Mark { value: value.clone(), since: Some(self.now.instant) };
        let taint = Taint { key: CLOSED_TAINT.into(), value, effect: self.config.taint_effect };
        let action = Action::Taint(self.view(name).node().as_ref().into(), taint);
        self.change(name, Change::Close(mark), action, reason);
    }

    pub(super) fn reopen(&mut self, name: &Name, reason: Reason) {
        let action = Action::Untaint(self.view(name).node().as_ref().into(), CLOSED_TAINT.into());
        self.change(name, Change::Reopen, action, reason);
    }

    pub(super) fn remove(&mut self, name: &Name, reason: Reason) {
        let (desired, min) = (self.cloud().desired, self.cloud().reported.min);
        if desired <= min {
            return self.hold_node(name, Reason::AtCloudMinimum { desired, min });
        }
        if !self.config.dry_mode {
            self.cloud_mut().begin_removal();
        }
        let node = self.view(name).node().as_ref().into();
        let action = Action::RemoveNode { node, cloud_group: self.config.cloud_group.clone() };
        self.change(name, Change::Remove, action, reason);
    }

    pub(super) fn buy(&mut self, count: u32, reason: Reason) {
        let (cloud_group, from) = (self.config.cloud_group.clone(), self.cloud().desired);
        let action = Action::Scale { cloud_group, from, to: from + count };
        let mut decision = decision(self.config, action, reason);
        if !self.config.dry_mode {
            self.cloud_mut().begin_purchase(count);
            self.engine.memory.requests.issue(&mut decision, self.now.instant);
        }
        self.memory_mut().last_purchase = Some(self.now.instant);
        self.decisions.push(decision);
    }

    fn change(&mut self, name: &Name, change: Change, action: Action, reason: Reason) {
        let mut decision = decision(self.config, action, reason);
        if self.config.dry_mode {
            self.engine.change_record(name, |record| record.pretended = Some(change));
        } else {
            let id = self.engine.memory.requests.issue(&mut decision, self.now.instant);
            self.engine.change_record(name, |record| record.expected = Some((id, change)));
        }
        self.decisions.push(decision);
    }
}
