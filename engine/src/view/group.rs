//! One node group as a policy reads it.

use alloc::collections::BTreeSet;

use super::View;
use super::cloud::CloudGroupState;
use super::index::{ByAge, GroupIndex, count};
use crate::checkpoint::{self, stored_as};
use crate::lifecycle::{GroupRules, NodeRecord, ScaleDownTaint};
use crate::model::{Name, Resources};
use crate::{GroupConfig, Instant, Limits, NodeView, Now, Schedule, Span};

/// What is remembered of a group whatever its policy, and so outlasts a change of policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupRecord {
    /// When the last scale-up was requested, unless it failed or only replaced an interrupted node.
    pub last_scale_up: Option<Instant>,
    /// See [`GroupFigures::delta`](crate::GroupFigures::delta).
    pub delta: i64,
    /// The daemons that at least two of the group's nodes have had, by `templates::daemon_key`.
    pub usual_daemons: BTreeSet<Name>,
    /// How many machines without a Node, not launched by Ebbtide, were last reported.
    pub foreign_machines: u32,
}
stored_as!(struct GroupRecord => checkpoint::view::GroupRecord {
    last_scale_up, delta, usual_daemons, foreign_machines,
});

#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub view: &'a View,
    pub config: &'a GroupConfig,
    pub rules: &'a GroupRules,
    pub index: &'a GroupIndex,
    /// In the config's list of groups.
    pub position: usize,
    pub now: Now,
}

impl View {
    pub(crate) fn group(&self, position: usize, now: Now) -> Group<'_> {
        Group {
            view: self,
            config: &self.config.groups[position],
            rules: &self.indexes.rules[position],
            index: &self.indexes.groups[position],
            position,
            now,
        }
    }

    pub(crate) fn groups(&self, now: Now) -> impl Iterator<Item = Group<'_>> + Clone {
        (0..self.config.groups.len()).map(move |position| self.group(position, now))
    }
}

/// The group's nodes. Names come from the indexes, which hold only nodes that exist.
impl<'a> Group<'a> {
    pub(crate) fn node(&self, name: &str) -> &'a NodeView {
        self.view.cluster.node(name).expect("indexed nodes exist")
    }

    pub(crate) fn record(&self, name: &str) -> &'a NodeRecord {
        self.view.records.get(name).expect("indexed nodes have records")
    }

    /// Whether one of the index's sets has the node, which need not exist.
    pub(crate) fn is_in(&self, set: &ByAge, name: &Name) -> bool {
        let record = self.view.records.get(name);
        record.is_some_and(|record| set.contains(&(record.created, name.clone())))
    }

    pub(crate) fn is_schedulable(&self, name: &str) -> bool {
        self.record(name).is_schedulable(self.node(name).node(), self.rules)
    }

    pub(crate) fn age(&self, name: &str) -> Span {
        self.now.instant - self.record(name).born
    }

    /// False while an earlier change to the node is pending, and from a refusal until the next scan.
    pub(crate) fn may_change(&self, name: &str) -> bool {
        let record = self.record(name);
        !record.has_pending_change()
            && record.attempts.last_refusal.is_none_or(|at| Some(at) < self.view.last_scan)
    }

    /// Whether an annotation forbids the node's termination.
    pub(crate) fn is_protected(&self, name: &str) -> bool {
        self.node(name).node().protection().is_some()
    }

    /// Whether an annotation keeps the node out of scale-downs.
    pub(crate) fn is_exempt(&self, name: &str) -> bool {
        self.node(name).node().exemption().is_some()
    }

    pub(crate) fn taint_in_force(&self, name: &str) -> Option<&'a ScaleDownTaint> {
        self.record(name).taint_in_force(self.rules)
    }

    /// How long a taint has counted toward the group's grace periods. `None` if it needs a new time.
    pub(crate) fn age_of(&self, taint: &ScaleDownTaint) -> Option<Span> {
        let counts = !taint.has_no_deadline || self.rules.hard_deadline.is_none();
        Some(self.now.instant - taint.since.filter(|_| counts)?)
    }

    pub(crate) fn tainted_for(&self, name: &str) -> Option<Span> {
        self.age_of(self.taint_in_force(name)?)
    }
}

/// The group as a whole.
impl<'a> Group<'a> {
    pub(crate) fn group_record(&self) -> Option<&'a GroupRecord> {
        self.view.group_records.get(&self.config.name)
    }

    /// `None` until the cloud group has been read.
    pub(crate) fn known_cloud(&self) -> Option<&'a CloudGroupState> {
        self.view.clouds.get(&self.config.cloud_group)
    }

    pub(crate) fn cloud(&self) -> &'a CloudGroupState {
        self.known_cloud().expect("the executor acts on a group only once its cloud is known")
    }

    /// Whether the group's decisions are only reported, or it is only watched.
    pub(crate) fn is_dry(&self) -> bool {
        self.config.dry_mode || self.view.config.dry_run || self.standby().is_some()
    }

    pub(crate) fn removals_paused(&self) -> bool {
        self.view.config.pause_removals
    }

    pub(crate) fn schedulable(&self) -> u32 {
        count(&self.index.schedulable)
    }

    /// Machines that have been requested and may still join.
    pub(crate) fn launching(&self) -> u32 {
        let cloud = self.cloud();
        let joined = self.view.indexes.joined(&self.config.cloud_group);
        cloud.desired.saturating_sub(joined + cloud.given_up)
    }

    pub(crate) fn schedules_in_force(&self) -> impl Iterator<Item = &'a Schedule> + use<'a> {
        let Self { view, config, .. } = *self;
        self.rules.schedules.iter().filter(move |schedule| {
            view.schedules.iter().any(|key| {
                let name = key.strip_prefix(&*config.name).and_then(|rest| rest.strip_prefix('/'));
                name == Some(&schedule.name)
            })
        })
    }

    /// The config's limits, or the cloud's if it sets none. The first schedule in force that sets
    /// a limit overrides it.
    pub(crate) fn limits(&self) -> Limits {
        let usual = self.config.limits.unwrap_or_else(|| {
            let reported = &self.cloud().reported;
            Limits { min: reported.min, max: reported.max }
        });
        let max = self.schedules_in_force().find_map(|schedule| schedule.max).unwrap_or(usual.max);
        let min = self.schedules_in_force().find_map(|schedule| schedule.min).unwrap_or(usual.min);
        Limits { min: min.min(max), max }
    }

    /// The lower of the group's maximum and its cloud group's.
    pub(crate) fn maximum(&self) -> u32 {
        self.limits().max.min(self.cloud().reported.max)
    }

    /// The size and the maximum of the group or of its cloud group, whichever allows fewer launches.
    pub(crate) fn size_and_maximum(&self) -> (u32, u32) {
        let cloud = self.cloud();
        let own_size = (self.index.machines() + cloud.given_up).saturating_add(self.launching());
        core::cmp::min_by_key(
            (own_size, self.limits().max),
            (cloud.desired, cloud.reported.max),
            |&(size, max)| max.saturating_sub(size),
        )
    }

    /// How many more machines the maximum allows.
    pub(crate) fn launchable(&self) -> u32 {
        let (size, max) = self.size_and_maximum();
        max.saturating_sub(size)
    }

    /// How many tainted nodes the maximum allows to be untainted.
    pub(crate) fn untaintable(&self) -> u32 {
        self.maximum().saturating_sub(self.schedulable().saturating_add(self.launching()))
    }

    /// The requests of the group's pods, less `excluded`. An evicted pod counts exactly once: until
    /// its replacement exists, even if it is gone, and no longer, even if it is still Terminating.
    pub(crate) fn demand(&self, excluded: &Resources) -> Resources {
        let mut demand = self.index.counted_requests();
        demand -= excluded;
        for eviction in self.view.evictions.iter() {
            let pod = &eviction.pod;
            if !(self.config.has_pod(pod) && self.index.is_demand(pod)) {
                continue;
            }
            let current = self.view.cluster.pod(&pod.uid);
            let counted = current.filter(|pod| self.index.counts(self.config, self.rules, pod));
            match (counted, eviction.replaced) {
                (Some(pod), true) => demand -= &pod.shape.requests,
                (None, false) if pod.owner.is_some() => demand += &pod.shape.requests,
                _ => {}
            }
        }
        demand
    }
}
