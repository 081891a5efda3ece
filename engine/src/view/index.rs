//! Each group's nodes by state, and its capacity and demand, kept up to date by every event.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::membership::{Machines, Membership, Positions};
use crate::lifecycle::{GroupRules, Interruption, NodeRecord, NodeState};
use crate::lookup::Lookup;
use crate::model::{Name, Node, Pod, Resources, Rules, Shared, Uid};
use crate::{Cluster, Config, GroupConfig, NodeView, WallTime};

/// Nodes from oldest to newest, then by name.
pub(crate) type ByAge = BTreeSet<(WallTime, Name)>;

pub(crate) fn names(nodes: &ByAge) -> impl DoubleEndedIterator<Item = &Name> + Clone {
    nodes.iter().map(|(_, name)| name)
}

pub(crate) fn count<T>(set: &BTreeSet<T>) -> u32 {
    u32::try_from(set.len()).unwrap_or(u32::MAX)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Indexes {
    config: Arc<Config>,
    /// In the order of `config.groups`.
    pub rules: Vec<GroupRules>,
    /// In the order of `config.groups`.
    pub groups: Vec<GroupIndex>,
    pub membership: Membership,
    /// The last pod's rules, and the groups that they ask for.
    last_asked: Option<(Shared<Rules>, Positions)>,
    nodes_by_provider_id: Lookup<Name, Name>,
    /// The pending pods that have a nominated node.
    pub nominated: BTreeSet<Uid>,
    /// The Terminating pods, by when their grace period ends.
    pub terminating_pods: BTreeSet<(WallTime, Uid)>,
    /// The nodes that have a termination notice, in any group or none.
    pub interrupted: BTreeSet<Name>,
    /// The nodes that the controller is draining.
    pub drains: BTreeSet<Name>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupIndex {
    /// Every node that is not terminating. The next eight sets divide it.
    pub all: ByAge,
    /// `Starting` and `Ready` nodes that count as capacity.
    pub schedulable: ByAge,
    /// Untainted nodes that have been NotReady for too long to count as capacity.
    pub down: ByAge,
    pub launching: ByAge,
    /// `Tainted` and `BeingReplaced` nodes.
    pub tainted: ByAge,
    pub force_tainted: ByAge,
    pub cordoned: ByAge,
    pub draining: ByAge,
    /// Nodes that have a termination notice, unless they are draining.
    pub interrupted: ByAge,
    pub terminating: ByAge,
    /// NotReady nodes, except cordoned ones.
    pub unready: ByAge,
    /// Interrupted nodes that no longer count toward their cloud group's desired size.
    replaced_by_the_cloud: ByAge,
    /// The allocatable resources of the schedulable nodes.
    pub capacity: Resources,
    /// The requests of the group's pods.
    pub requests: Resources,
    pub pods: u32,
    /// The group's pods that want a node.
    pub pending: BTreeSet<Uid>,
    /// Kept only if the group excludes pods on tainted nodes from its demand.
    pub requests_by_node: BTreeMap<Name, Resources>,
    /// Whether the group counts a pod that runs on a node without the group's label, or on an
    /// unknown node. Of the groups that share a label, only the first does.
    counts_any_node: bool,
    /// The exceptions to `counts_any_node`: other groups' nodes if it is set, else the group's own.
    excepted_nodes: BTreeSet<Name>,
}

impl Indexes {
    pub(super) fn build(
        config: &Arc<Config>,
        rules: Vec<GroupRules>,
        machines: &Machines,
        records: &Lookup<Name, NodeRecord>,
        cluster: &Cluster,
    ) -> Self {
        assert_eq!(rules.len(), config.groups.len(), "each group has its rules");
        let membership = Membership::new(config, machines);
        let groups = (0..config.groups.len()).map(|position| GroupIndex {
            counts_any_node: membership.with_same_label(position)[0] == position,
            ..GroupIndex::default()
        });
        let mut indexes = Self {
            config: config.clone(),
            rules,
            groups: groups.collect(),
            membership,
            ..Self::default()
        };
        for (name, record) in records.sorted() {
            let Some(view) = cluster.node(name) else { continue };
            indexes.count_node(view.node(), record, 1);
            for position in indexes.membership.with_label_of(view.node()) {
                if indexes.is_excepted(position, view.node(), record) {
                    indexes.groups[position].excepted_nodes.insert(name.clone());
                }
            }
        }
        for pod in cluster.pods_in_any_order() {
            indexes.replace_pod(None, Some(pod));
        }
        indexes
    }

    /// Counts a node in (`sign` 1) or out (-1).
    pub(super) fn count_node(&mut self, node: &Node, record: &NodeRecord, sign: i32) {
        if record.interruption.is_some() {
            count_in(&mut self.interrupted, &node.name, sign);
        }
        if record.has_drain() {
            count_in(&mut self.drains, &node.name, sign);
        }
        if sign < 0 {
            self.nodes_by_provider_id.remove(&node.provider_id);
        } else if !node.provider_id.is_empty() {
            self.nodes_by_provider_id.insert(node.provider_id.clone(), node.name.clone());
        }
        for position in self.membership.positions_of(node, record) {
            self.groups[position].count_node(&self.rules[position], node, record, sign);
        }
    }

    pub(crate) fn node_of(&self, provider_id: &Name) -> Option<&Name> {
        self.nodes_by_provider_id.get(provider_id)
    }

    fn is_excepted(&self, position: usize, node: &Node, record: &NodeRecord) -> bool {
        self.config.groups[position].has_label_of(node)
            && self.membership.has_node(position, node, record)
                != self.groups[position].counts_any_node
    }

    /// Moves the demand of a node's pods, if the node has changed its group. The node has no
    /// `record` when it is about to be deleted.
    pub(super) fn assign_pods_of(
        &mut self,
        cluster: &Cluster,
        view: &NodeView,
        record: Option<&NodeRecord>,
    ) {
        let node = view.node();
        for position in 0..self.groups.len() {
            let is_excepted = record.is_some_and(|record| self.is_excepted(position, node, record));
            let index = &mut self.groups[position];
            if is_excepted == index.excepted_nodes.contains(&node.name) {
                continue;
            }
            let pods = view.pod_uids().filter_map(|uid| cluster.pod(uid));
            let pods = Vec::from_iter(pods.filter(|pod| self.config.groups[position].has_pod(pod)));
            for pod in &pods {
                index.count_pod(&self.rules[position], pod, -1);
            }
            count_in(&mut index.excepted_nodes, &node.name, if is_excepted { 1 } else { -1 });
            for pod in &pods {
                index.count_pod(&self.rules[position], pod, 1);
            }
        }
    }

    pub(crate) fn replace_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        for (pod, sign) in [(old, -1), (new, 1)] {
            let Some(pod) = pod else { continue };
            if pod.nominated.is_some() && pod.wants_node() {
                count_in(&mut self.nominated, &pod.uid, sign);
            }
            if let Some(end) = pod.grace_ends {
                count_in(&mut self.terminating_pods, &(end, pod.uid.clone()), sign);
            }
        }
        let in_same_groups = old.zip(new).filter(|(old, new)| asks_for_same_groups(old, new));
        if in_same_groups
            .is_some_and(|(old, new)| (&old.node, old.terminating) == (&new.node, new.terminating))
        {
            return;
        }
        let mut asked =
            |pod: Option<&Pod>| pod.map(|pod| self.asked_for_by(pod)).unwrap_or_default();
        let of_old = asked(old);
        let of_new = if in_same_groups.is_some() { of_old.clone() } else { asked(new) };
        for (pod, positions, sign) in [(old, of_old, -1), (new, of_new, 1)] {
            let Some(pod) = pod else { continue };
            for position in positions {
                self.groups[position].count_pod(&self.rules[position], pod, sign);
            }
        }
    }

    /// Pods mostly come in runs that have the same rules.
    fn asked_for_by(&mut self, pod: &Pod) -> Positions {
        let rules = &pod.shape.rules;
        if pod.is_finished() || pod.is_daemon() {
            return self.membership.asked_for_by(pod);
        }
        self.last_asked.take_if(|(last, _)| !last.is(rules));
        let asked = || (rules.clone(), self.membership.asked_for_by(pod));
        self.last_asked.get_or_insert_with(asked).1.clone()
    }

    /// How many machines of `cloud_group` have joined, over all node groups that launch in it.
    pub(crate) fn joined(&self, cloud_group: &Name) -> u32 {
        let sharing = self.membership.in_cloud_group(cloud_group).iter();
        sharing.map(|&position| self.groups[position].machines()).sum()
    }
}

fn asks_for_same_groups(old: &Pod, new: &Pod) -> bool {
    old.shape == new.shape
        && old.is_finished() == new.is_finished()
        && old.owner.as_ref().map(|o| o.kind) == new.owner.as_ref().map(|o| o.kind)
}

fn count_in<T: Ord + Clone>(set: &mut BTreeSet<T>, item: &T, sign: i32) {
    let has_changed = if sign > 0 { set.insert(item.clone()) } else { set.remove(item) };
    debug_assert!(has_changed, "an item is counted out exactly as it was counted in");
}

impl GroupIndex {
    fn count_node(&mut self, rules: &GroupRules, node: &Node, record: &NodeRecord, sign: i32) {
        let key = (record.created, node.name.clone());
        let state = record.state(node, rules);
        let set = match state {
            NodeState::Terminating => return count_in(&mut self.terminating, &key, sign),
            NodeState::Draining => &mut self.draining,
            _ if record.is_interrupted(rules) => &mut self.interrupted,
            NodeState::Cordoned => &mut self.cordoned,
            NodeState::ForceTainted => &mut self.force_tainted,
            NodeState::Tainted | NodeState::BeingReplaced => &mut self.tainted,
            _ if record.health.is_down && !rules.requires_admission => &mut self.down,
            NodeState::Launching => &mut self.launching,
            NodeState::Starting | NodeState::Schedulable => {
                self.capacity.add_times(&node.allocatable, sign);
                &mut self.schedulable
            }
        };
        count_in(set, &key, sign);
        count_in(&mut self.all, &key, sign);
        if record.interruption.as_ref().is_some_and(Interruption::is_replaced_by_the_cloud) {
            count_in(&mut self.replaced_by_the_cloud, &key, sign);
        }
        if !node.ready && !record.is_left_alone(node, rules) {
            count_in(&mut self.unready, &key, sign);
        }
    }

    /// Whether a pod that asks for the group counts. No launch helps a pod with a scheduling gate.
    pub(super) fn is_demand(&self, pod: &Pod) -> bool {
        match &pod.node {
            Some(node) => self.counts_any_node != self.excepted_nodes.contains(node),
            None => pod.wants_node(),
        }
    }

    fn count_pod(&mut self, rules: &GroupRules, pod: &Pod, sign: i32) {
        if !self.is_demand(pod) {
            return;
        }
        self.requests.add_times(&pod.shape.requests, sign);
        self.pods = self.pods.saturating_add_signed(sign);
        if pod.wants_node() {
            count_in(&mut self.pending, &pod.uid, sign);
        }
        if rules.excludes_pods_on_tainted_nodes
            && let Some(node) = &pod.node
        {
            let requests = self.requests_by_node.entry(node.clone()).or_default();
            requests.add_times(&pod.shape.requests, sign);
            if *requests == Resources::default() {
                self.requests_by_node.remove(node);
            }
        }
    }

    /// The nodes that count toward the cloud group's size, and are no longer launching.
    pub(crate) fn machines(&self) -> u32 {
        count(&self.all) - count(&self.replaced_by_the_cloud) - count(&self.launching)
    }

    /// Whether [`Self::counted_requests`] includes this pod.
    pub(super) fn counts(&self, config: &GroupConfig, rules: &GroupRules, pod: &Pod) -> bool {
        let is_excluded = |node: &Name| self.excluded_nodes().any(|name| name == node);
        config.has_pod(pod)
            && self.is_demand(pod)
            && !(rules.excludes_pods_on_tainted_nodes && pod.node.as_ref().is_some_and(is_excluded))
    }

    /// Pods on draining and interrupted nodes need another node, so they are never excluded.
    fn excluded_nodes(&self) -> impl Iterator<Item = &Name> {
        let sets = [&self.tainted, &self.force_tainted, &self.cordoned, &self.terminating];
        sets.into_iter().flat_map(names)
    }

    /// `requests`, less those of the pods that the group's rules exclude.
    pub(super) fn counted_requests(&self) -> Resources {
        let mut requests = self.requests.clone();
        if !self.requests_by_node.is_empty() {
            for on_node in self.excluded_nodes().filter_map(|name| self.requests_by_node.get(name))
            {
                requests -= on_node;
            }
        }
        requests
    }
}
