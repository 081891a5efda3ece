//! All that the engine knows of the cluster and the clouds, with its indexes.
//!
//! Policies get only a shared reference to the [`View`]. Events change it through the engine, and
//! intents through the executor.

mod blockers;
mod cloud;
mod evictions;
mod group;
mod index;
mod launches;
mod load;
mod membership;
mod offerings;
mod relocation;
mod stuck;
pub(crate) mod templates;
mod unjoined;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

pub(crate) use blockers::{EvictionRules, OVERDUE_AFTER, SYSTEM_NAMESPACE};
pub(crate) use cloud::CloudGroupState;
pub use evictions::RecentEviction;
pub(crate) use evictions::RecentEvictions;
pub(crate) use group::{Group, GroupRecord};
use index::Indexes;
pub(crate) use index::{count, names};
pub(crate) use load::Load;
pub use membership::Machines;
pub(crate) use membership::Positions;
pub(crate) use relocation::{WhatIf, workloads_on};
pub(crate) use stuck::STUCK_AFTER;
pub use unjoined::UnjoinedMachines;
pub(crate) use unjoined::{FEW_MACHINES, LateMachines};

use crate::change_log::ChangeLog;
use crate::lifecycle::{GroupRules, Interruption, NodeRecord};
use crate::lookup::Lookup;
use crate::model::{Drivers, Name, Node, Object, Pod, Uid, Urgency};
use crate::rollout::{RolloutController, RolloutInputs, Rollouts};
use crate::{Cluster, Config, Instant, NodeId, NodeView, Now};

#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub cluster: Cluster,
    pub config: Arc<Config>,
    /// Every object has been listed, and no watch is broken. Nothing is decided otherwise.
    pub is_complete: bool,
    pub last_scan: Option<Instant>,
    /// One for each Node in `cluster`, by its name.
    pub records: Lookup<Name, NodeRecord>,
    /// By the node group's name.
    pub group_records: BTreeMap<Name, GroupRecord>,
    pub clouds: BTreeMap<Name, CloudGroupState>,
    pub machines: Machines,
    /// The schedules that are in force, as `group/name`.
    pub schedules: Vec<Name>,
    pub evictions: RecentEvictions,
    /// Pending pods for which the policy with the first claim on them could get no node.
    pub released_pods: BTreeSet<Uid>,
    pub rollouts: Rollouts,
    /// Derived from the fields above, and never stored.
    pub indexes: Indexes,
    /// During the current event, for policies that keep tables of their own.
    pub changed_nodes: ChangeLog<NodeId>,
}

/// Reading.
impl View {
    pub(crate) fn node(&self, name: &str) -> Option<(&NodeView, &NodeRecord)> {
        self.cluster.node(name).zip(self.records.get(name))
    }

    /// The positions in the config of the groups that the node belongs to.
    pub(crate) fn positions_of(&self, node: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.node(node)
            .into_iter()
            .flat_map(|(view, record)| self.indexes.membership.positions_of(view.node(), record))
    }

    pub(crate) fn position_of_group(&self, name: Option<&Name>) -> Option<usize> {
        self.config.groups.iter().position(|group| Some(&group.name) == name)
    }

    /// The node on which the pod waits for the victims of its preemption. A nomination to a node
    /// that has gone holds no capacity, and one of our own is only a hint.
    pub(crate) fn nominated_node(&self, pod: &Pod) -> Option<NodeId> {
        let name = pod.nominated.as_ref()?;
        let node = self.cluster.node(name)?;
        let may_be_ours = self.positions_of(name).any(|at| self.indexes.rules[at].nominates_pods);
        let mut pods = node.pod_uids().filter_map(|uid| self.cluster.pod(uid));
        node.id.filter(|_| !may_be_ours || pods.any(|own| own.terminating))
    }

    pub(crate) fn nominated_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let pods = self.indexes.nominated.iter().filter_map(|uid| self.cluster.pod(uid));
        pods.filter(|pod| self.nominated_node(pod).is_some())
    }

    pub(crate) fn rollout_inputs(&self) -> RolloutInputs<'_> {
        let Self { cluster, records, config, is_complete, .. } = self;
        RolloutInputs { cluster, records, config, is_view_complete: *is_complete }
    }

    pub(crate) fn interruptions(&self) -> impl Iterator<Item = &Interruption> {
        let records = self.indexes.interrupted.iter().filter_map(|name| self.records.get(name));
        records.filter_map(|record| record.interruption.as_ref())
    }

    /// How many nodes their agents are draining against a deadline.
    pub(crate) fn urgent_drains(&self, now: Instant) -> u32 {
        let urgent = self.interruptions().filter(|interruption| {
            interruption.urgency == Urgency::Imminent
                && !interruption.is_drained
                && interruption.deadline > Some(now)
        });
        urgent.count() as u32
    }
}

/// Changing.
impl View {
    pub(crate) fn rollout_controller(&mut self) -> RolloutController<'_> {
        let Self { cluster, records, config, is_complete, rollouts, .. } = self;
        rollouts.controller(RolloutInputs {
            cluster,
            records,
            config,
            is_view_complete: *is_complete,
        })
    }

    /// Every change to a Node or to its record's state goes through here, to keep the indexes true.
    fn reindex_node(&mut self, name: &str, change: impl FnOnce(&mut Self)) {
        self.count_node(name, -1);
        change(self);
        self.count_node(name, 1);
        if let Some(view) = self.cluster.node(name) {
            self.indexes.assign_pods_of(&self.cluster, view, self.records.get(name));
            self.rollouts.invalidate_node(&view.node().name);
            if let Some(id) = view.id {
                self.changed_nodes.push(id);
            }
        }
    }

    fn count_node(&mut self, name: &str, sign: i32) {
        if let Some((view, record)) = self.cluster.node(name).zip(self.records.get(name)) {
            self.indexes.count_node(view.node(), record, sign);
        }
    }

    pub(crate) fn update_node(&mut self, name: &str, transition: impl FnOnce(&mut NodeRecord)) {
        self.reindex_node(name, |view| {
            view.records.get_mut(name).map(transition);
        });
    }

    pub(crate) fn put_node(&mut self, node: &Arc<Node>, now: Now) {
        self.reindex_node(&node.name, |view| {
            let new_record = || NodeRecord::new(node, now);
            let record = view.records.get_or_insert_with(node.name.clone(), new_record);
            record.observe(node, now);
            if record.cloud_group.is_none() {
                record.cloud_group = view.machines.cloud_group_of(&node.provider_id).cloned();
            }
            view.cluster.put(Object::Node(node.clone()));
            view.read_notices(&node.name, now);
        });
        self.remember_drivers(&node.name, &Drivers::new());
    }

    pub(crate) fn remove_record(&mut self, name: &Name) {
        self.reindex_node(name, |view| drop(view.records.remove(name)));
    }

    /// A cloud group's report says whether the cloud replaces interrupted nodes by itself.
    pub(crate) fn reread_notices(&mut self, now: Now) {
        for name in self.indexes.interrupted.clone() {
            self.reindex_node(&name, |view| view.read_notices(&name, now));
        }
    }

    fn read_notices(&mut self, name: &str, now: Now) {
        let node = self.cluster.node(name).zip(self.records.get_mut(name));
        let Some((view, record)) = node else { return };
        let cloud = record.cloud_group.as_ref().and_then(|name| self.clouds.get(name));
        let cloud_rebalances = cloud.is_some_and(|cloud| cloud.reported.replaces_on_advice);
        let earlier = record.interruption.take();
        if self.config.notices.enabled && self.config.notices.early_replacement {
            record.interruption =
                Interruption::read(view.node(), earlier.as_ref(), cloud_rebalances, now);
        }
    }

    /// Keeps the drivers that the node's CSINode lists, and of `expected` those not yet known.
    /// Placement uses them whenever the CSINode does not list them.
    pub(crate) fn remember_drivers(&mut self, name: &str, expected: &Drivers) {
        let node = self.cluster.node_mut(name).zip(self.records.get_mut(name));
        let Some((view, record)) = node else { return };
        let listed = view.csi_node().into_iter().flat_map(|csi_node| &csi_node.drivers);
        let all = expected.iter().chain(&record.drivers).chain(listed);
        record.drivers = all.map(|(driver, limit)| (driver.clone(), *limit)).collect();
        view.assume_drivers(record.drivers.clone());
    }

    /// `rules` has an entry for each of the new config's groups.
    pub(crate) fn configure(&mut self, config: Arc<Config>, rules: Vec<GroupRules>, now: Now) {
        let old = core::mem::replace(&mut self.config, config);
        self.group_records.retain(|name, _| is_same_group(&old, &self.config, name));
        let names = Vec::from_iter(self.records.sorted().map(|(name, _)| name.clone()));
        for name in &names {
            let node = self.cluster.node(name).zip(self.records.get_mut(name));
            let Some((view, record)) = node else { continue };
            // A taint from a time without a deadline must not look old once there is one.
            let has_no_deadline = |at: usize| self.indexes.rules[at].hard_deadline.is_none();
            if self.indexes.membership.positions_of(view.node(), record).any(has_no_deadline) {
                record.exempt_taint_from_deadline();
            }
            let mut groups = self.config.groups.iter();
            if !groups.any(|group| group.dry_mode && group.has_label_of(view.node())) {
                record.set_dry_mode_change(None);
            }
            self.read_notices(name, now);
        }
        self.rebuild_indexes(rules);
    }

    pub(crate) fn rebuild_indexes(&mut self, rules: Vec<GroupRules>) {
        self.indexes =
            Indexes::build(&self.config, rules, &self.machines, &self.records, &self.cluster);
    }
}

/// Whether what is remembered of the named group still holds under the new config.
pub(crate) fn is_same_group(old: &Config, new: &Config, name: &Name) -> bool {
    let [old, new] = [old, new].map(|config| {
        let group = config.groups.iter().find(|group| group.name == *name);
        group.map(|group| (&group.cloud_group, group.dry_mode))
    });
    old == new
}
