//! One look at one group: what its steps read, and how they ask for a change.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::cell::OnceCell;

use super::index::{ByAge, GroupIndex, size};
use super::pending::Excluded;
use super::unjoined::LateMachines;
use super::{CloudAccount, GroupMemory};
use crate::model::{Name, PACKING_STAMP, SCALE_DOWN_TAINT, Taint};
use crate::record::{Change, Mark, NodeRecord};
use crate::removal::Removal;
use crate::{
    Action, ActionId, Decision, Engine, GroupConfig, Instant, Limits, NodeRef, NodeView, Now,
    Reason, Span,
};

const LONGEST_DELETION_DELAY: Span = Span::from_secs(2 * 60);

pub(super) struct Scan<'a> {
    pub engine: &'a mut Engine,
    pub config: &'a GroupConfig,
    pub limits: Limits,
    pub now: Now,
    pub mode: Mode,
    pub position: usize,
    decisions: &'a mut Vec<Decision>,
    /// How many of `decisions` were there before this scan.
    earlier: usize,
    /// What a shadow scan assumes, until it ends.
    assumed: Vec<Name>,
    desired_at_start: u32,
    /// Worked out once, so that what the scan itself does cannot change it.
    pub excluded: OnceCell<Excluded>,
}

/// What becomes of a scan's decisions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Act,
    /// Escalator's dry mode: they take effect in memory, and stay there.
    Pretend,
    /// A dry run: they take effect only for the rest of the scan.
    Shadow,
}

pub(super) fn decision(group: &GroupConfig, action: Action, reason: Reason) -> Decision {
    Decision { id: None, group: Some(group.name.clone()), action, reason }
}

pub(super) fn names(nodes: &ByAge) -> impl DoubleEndedIterator<Item = &Name> + Clone {
    nodes.iter().map(|(_, name)| name)
}

/// A taint's value.
pub(super) fn stamp(now: Now) -> Name {
    now.wall.millis().div_euclid(1000).to_string().into()
}

/// The config's limits, or the cloud's if it sets none, unless a schedule has others.
pub(super) fn limits(engine: &Engine, config: &GroupConfig, cloud: &CloudAccount) -> Limits {
    let usual =
        config.limits.unwrap_or(Limits { min: cloud.reported.min, max: cloud.reported.max });
    super::packing::scheduled_limits(engine, config, usual)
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
        let foreign = LateMachines::of(engine, config, now.instant).foreign.len() as u32;
        let Some(cloud) = engine.memory.clouds.get_mut(&config.cloud_group) else {
            return Err(Reason::CloudGroupUnknown { cloud_group: config.cloud_group.clone() });
        };
        let joined = engine.groups.joined(&config.cloud_group);
        cloud.give_up_on_late_machines(joined, foreign, config.join_timeout, now.instant);
        let cloud = &engine.memory.clouds[&config.cloud_group];
        let (limits, desired_at_start) = (limits(engine, config, cloud), cloud.desired);
        engine.memory.groups.entry(config.name.clone()).or_default();
        let mode = match (config.dry_mode, engine.memory.config.dry_run) {
            (true, _) => Mode::Pretend,
            (false, true) => Mode::Shadow,
            (false, false) => Mode::Act,
        };
        let (earlier, assumed) = (decisions.len(), Vec::new());
        Ok(Self {
            engine,
            config,
            limits,
            now,
            mode,
            position,
            decisions,
            earlier,
            assumed,
            desired_at_start,
            excluded: OnceCell::new(),
        })
    }

    pub(super) fn run(&mut self) {
        self.within_mode(|scan| {
            scan.give_back_doomed_nodes();
            scan.apply_thresholds();
            scan.report_foreign_machines();
        });
    }

    /// Does `work`, and then takes back what a dry run only assumed.
    pub(super) fn within_mode<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let result = work(self);
        if self.mode == Mode::Shadow {
            self.cloud_mut().desired = self.desired_at_start;
            for name in core::mem::take(&mut self.assumed) {
                self.engine.change_record(&name, |record| record.expected = None);
            }
        }
        result
    }

    pub(super) fn decided(&self) -> &[Decision] {
        &self.decisions[self.earlier..]
    }

    pub(super) fn removals_paused(&self) -> bool {
        self.engine.memory.config.pause_removals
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
        self.engine.memory.records.get(name).expect("indexed nodes have records")
    }

    /// False while an earlier change is unseen, and after a refusal until the next scan.
    pub(super) fn may_change(&self, name: &str) -> bool {
        let record = self.record(name);
        record.expected.is_none()
            && record.last_failure.is_none_or(|failed| Some(failed) < self.engine.memory.last_scan)
    }

    pub(super) fn push(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    pub(super) fn hold(&mut self, reason: Reason) {
        self.decisions.push(decision(self.config, Action::Hold(None), reason));
    }

    pub(super) fn note(&mut self, node: Option<Name>, reason: Reason) {
        self.decisions.push(decision(self.config, Action::Note(node), reason));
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
        let is_packings = self.config.packing().is_some();
        let prefix = if is_packings { PACKING_STAMP } else { "" };
        let value = alloc::format!("{prefix}{}", stamp(self.now)).into();
        self.set_mark(name, Mark { value, since: Some(self.now.instant), is_packings }, reason);
    }

    pub(super) fn set_mark(&mut self, name: &Name, mark: Mark, reason: Reason) {
        let value = mark.value.clone();
        let taint = Taint { key: SCALE_DOWN_TAINT.into(), value, effect: self.config.taint_effect };
        let action = Action::Taint(self.view(name).node().as_ref().into(), taint);
        self.change(name, Change::Close(mark), action, reason);
    }

    /// How long the mark has counted toward this group's periods. `None` if it needs a new stamp.
    pub(super) fn age_of(&self, mark: &Mark) -> Option<Span> {
        let counts = !mark.is_packings || self.config.packing().is_some();
        Some(self.now.instant - mark.since.filter(|_| counts)?)
    }

    pub(super) fn reopen(&mut self, name: &Name, reason: Reason) {
        let action =
            Action::Untaint(self.view(name).node().as_ref().into(), SCALE_DOWN_TAINT.into());
        self.change(name, Change::Reopen, action, reason);
    }

    pub(super) fn objection_to_any_removal(&self) -> Option<Reason> {
        let (desired, min) = (self.cloud().desired, self.cloud().reported.min);
        let at_minimum = (desired <= min).then_some(Reason::AtCloudMinimum { desired, min });
        at_minimum.or(self.removals_paused().then_some(Reason::RemovalsPaused))
    }

    pub(super) fn back_off(&self, name: &Name) -> Option<Reason> {
        let setback = self
            .record(name)
            .setback
            .as_ref()
            .filter(|setback| setback.until > self.now.instant)?;
        Some(Reason::BackingOff {
            remaining_ms: setback.until - self.now.instant,
            cause: setback.cause.clone(),
        })
    }

    /// Until when an annotation holds the node's removal back.
    pub(super) fn deletion_delay(&mut self, name: &Name) -> Option<Instant> {
        let annotation = self.view(name).node().deletion_delay()?.clone();
        let since =
            self.engine.memory.records.get_mut(name)?.delayed_since.get_or_insert(self.now.instant);
        let end = Some(*since + LONGEST_DELETION_DELAY).filter(|&end| end > self.now.instant)?;
        self.hold_node(name, Reason::DeletionDelayed { annotation });
        Some(end)
    }

    pub(super) fn remove(&mut self, name: &Name, reason: Reason) {
        match self
            .back_off(name)
            .or_else(|| self.objection_to_any_removal())
            .or_else(|| self.spent_budget(false))
        {
            Some(objection) => self.hold_node(name, objection),
            None if self.deletion_delay(name).is_some() => {}
            None if self.await_load_balancers(name).is_some() => {}
            None => self.request_removal(name, reason),
        }
    }

    pub(super) fn request_removal(&mut self, name: &Name, reason: Reason) {
        let node = NodeRef::from(&**self.view(name).node());
        match self.mode {
            Mode::Act => {
                self.cloud_mut().begin_write(-1);
                let (group, since) = (Some(self.config.name.clone()), self.now.wall);
                self.engine.memory.tracker.begin(Removal {
                    node: node.clone(),
                    group,
                    since,
                    drain: None,
                });
            }
            Mode::Shadow => self.cloud_mut().desired -= 1,
            Mode::Pretend => {}
        }
        let action = Action::RemoveNode { node, cloud_group: self.config.cloud_group.clone() };
        self.change(name, Change::Remove, action, reason);
    }

    pub(super) fn buy(&mut self, count: u32, reason: Reason) {
        // A replacement adds no capacity, and frequent notices would freeze the group.
        let cools_down =
            self.mode != Mode::Shadow && !matches!(reason, Reason::ReplacesDoomed { .. });
        self.resize(self.cloud().desired + count, reason);
        if cools_down {
            self.start_cool_down(count);
        }
    }

    pub(super) fn start_cool_down(&mut self, bought: u32) {
        let now = self.now.instant;
        let memory = self.memory_mut();
        (memory.last_purchase, memory.delta) = (Some(now), bought.into());
    }

    pub(super) fn resize(&mut self, to: u32, reason: Reason) {
        let (cloud_group, from) = (self.config.cloud_group.clone(), self.cloud().desired);
        let mut decision = decision(self.config, Action::Scale { cloud_group, from, to }, reason);
        if self.mode == Mode::Act {
            self.cloud_mut().begin_write(i64::from(to) - i64::from(from));
            self.engine.memory.requests.issue(&mut decision, self.now.instant);
        }
        self.decisions.push(decision);
    }

    pub(super) fn change(&mut self, name: &Name, change: Change, action: Action, reason: Reason) {
        let mut decision = decision(self.config, action, reason);
        let id = match self.mode {
            Mode::Act => Some(self.engine.memory.requests.issue(&mut decision, self.now.instant)),
            Mode::Shadow => {
                self.assumed.push(name.clone());
                Some(ActionId::default())
            }
            Mode::Pretend => None,
        };
        self.engine.change_record(name, |record| match id {
            Some(id) => record.expected = Some((id, change)),
            None => record.pretended = Some(change),
        });
        self.decisions.push(decision);
    }
}
