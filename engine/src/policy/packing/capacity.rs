//! Each node's free capacity in one small table, and the pods that wait for a node. The table's order,
//! which is that of [`NodeId`], must never show in a decision.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::PackingMemory;
use super::index_set::IndexSet;
use super::new_node_views::{NewNodeViews, Sources};
use super::offerings::Selections;
use super::pending::PendingPods;
use super::size::Size;
use crate::lifecycle::{GroupRules, NodeRecord, NodeState};
use crate::model::{INSTANCE_TYPE_LABEL, Labelled, Name, Offering, Pod, Price, Uid};
use crate::view::{View, workloads_on};
use crate::{Cluster, Config, NodeId, NodeView, Now, Span};

/// The position of the first of the node's groups that has this policy.
pub(super) fn packing_group_of(view: &View, node: &NodeView, record: &NodeRecord) -> Option<usize> {
    let mut positions = view.indexes.membership.positions_of(node.node(), record);
    positions.find(|&position| view.config.groups[position].packing().is_some())
}

#[derive(Clone, Debug, Default)]
pub(super) struct NodeEntry {
    pub free: Size,
    /// `None` for a node that plans have nothing to do with, such as an interrupted or a NotReady
    /// one. A `Launching` node exists only within a plan.
    pub state: Option<NodeState>,
    /// The position of the node's group, if that has this policy.
    pub group: Option<usize>,
    /// The requests of the node's pods, except daemons'.
    pub used: Size,
    /// The higher the rank, the longer the node is likely to be needed whatever else it gets.
    pub rank: i64,
    /// The node has pods, and a controller would create each of them again with no work lost.
    pub is_movable: bool,
    /// How long the node's jobs are likely to run.
    pub time_to_empty: Span,
    /// The list price, in a group with instance types.
    pub price: Option<Price>,
    /// The group's usual jobs cost far less on another instance type.
    pub is_overpriced: bool,
    /// Within a plan, the node's position in its group's `GroupPlan::nodes`.
    pub slot: Option<usize>,
    pub id: Option<NodeId>,
    pub name: Name,
    is_stale: bool,
}

impl NodeEntry {
    pub(super) fn launching(id: NodeId, name: Name, group: usize, free: Size, rank: i64) -> Self {
        let state = Some(NodeState::Launching);
        Self { free, state, group: Some(group), rank, id: Some(id), name, ..Self::default() }
    }

    pub(super) fn is(&self, state: NodeState) -> bool {
        self.state == Some(state)
    }

    /// Whether the node can take a pod now, or as soon as it is untainted.
    pub(super) fn is_usable(&self) -> bool {
        matches!(self.state, Some(NodeState::Schedulable | NodeState::Tainted))
    }

    pub(super) fn is_usable_or_launching(&self) -> bool {
        matches!(
            self.state,
            Some(NodeState::Schedulable | NodeState::Tainted | NodeState::Launching)
        )
    }

    /// Of what the daemons leave.
    pub(super) fn weight(&self) -> i64 {
        self.free.weight() + self.used.weight()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.used.pods() == 0
    }
}

/// Sums over a node's pods.
#[derive(Clone, Copy, Debug, Default)]
struct PodSums {
    /// The requests of all but daemons.
    used: Size,
    volumes: i64,
    unmovable: i64,
}

impl PodSums {
    fn of(cluster: &Cluster, view: &NodeView) -> Self {
        let mut sums = Self::default();
        for pod in view.pod_uids().filter_map(|uid| cluster.pod(uid)) {
            sums.count(pod, 1);
        }
        sums
    }

    fn count(&mut self, pod: &Pod, sign: i64) {
        self.volumes += sign * pod.shape.rules.volumes.len() as i64;
        if !pod.is_daemon() {
            self.used.add(&Size::of(pod), sign);
            self.unmovable += sign * i64::from(!pod.is_replica() && !pod.is_drained_as_daemon());
        }
    }
}

/// Sums over those of a group's nodes that are usable or launching.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeSums {
    pub nodes: i64,
    pub untainted: i64,
    pub used: Size,
}

impl NodeSums {
    pub(super) fn count(&mut self, node: &NodeEntry, sign: i64) {
        if node.is_usable_or_launching() {
            self.nodes += sign;
            self.untainted += sign * i64::from(!node.is(NodeState::Tainted));
            self.used.add_wrapping(&node.used, sign);
        }
    }
}

/// What is kept up to date for a group, so that a review need not read every entry.
#[derive(Clone, Debug, Default)]
struct GroupEntry {
    sums: NodeSums,
    /// The indexes of its nodes, and of those that plans have added for it and taken back.
    members: IndexSet,
    /// The indexes of the group's nodes, except those that are ready and have pods.
    not_in_service: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct CapacityTable {
    /// By [`NodeId::index`].
    pub nodes: Vec<NodeEntry>,
    /// By [`NodeId::index`]. `None` from a change to the node itself until its entry is worked out again.
    pod_sums: Vec<Option<PodSums>>,
    stale: Vec<NodeId>,
    /// How far `View::changed_nodes` has been read.
    cursor: usize,
    /// By the group's position.
    groups: BTreeMap<usize, GroupEntry>,
    /// The indexes of the nodes that are in no packing group.
    others: IndexSet,
    /// The starting nodes, each with its group's position.
    pub starting: BTreeSet<(usize, Name)>,
    pub pending: PendingPods,
    /// Daemons' unbound pods, by the node that they are for.
    pub pending_daemons: BTreeMap<Name, BTreeSet<Uid>>,
    pub selections: Selections,
    /// By the group's position.
    pub new_nodes: BTreeMap<usize, (Sources, Arc<NewNodeViews>)>,
    /// From a new pod to the plan for it.
    pub window_for_new_pods: Span,
}

/// Keeping the table up to date.
impl CapacityTable {
    pub(super) fn build(View { cluster, config, .. }: &View) -> Self {
        // Under a low target, even the wait for an untaint matters.
        let targets =
            config.groups.iter().filter_map(|own| config.mean_wait_target_of(own.packing()?));
        let windows = targets.map(|target| target.times(1, 10).max(Span::from_millis(100)));
        let window_for_new_pods = windows.fold(config.packing.batch_window, Span::min);
        let mut table = Self { window_for_new_pods, ..Self::default() };
        for (id, _) in cluster.nodes() {
            table.invalidate(id);
        }
        for pod in cluster.pods() {
            table.count_pending(config, pod, true);
        }
        table
    }

    /// For a node that a plan adds to the group at `position`.
    pub(super) fn make_room_for(&mut self, id: NodeId, position: usize) {
        self.entry_mut(id);
        self.groups.entry(position).or_default().members.set(id.index(), true);
    }

    fn entry_mut(&mut self, id: NodeId) -> &mut NodeEntry {
        if self.nodes.len() <= id.index() {
            self.nodes.resize(id.index() + 1, NodeEntry::default());
            self.pod_sums.resize(id.index() + 1, None);
        }
        &mut self.nodes[id.index()]
    }

    /// The node has changed, and its id may be another node's by the next refresh.
    pub(super) fn invalidate(&mut self, id: NodeId) {
        self.mark_stale(id);
        self.pod_sums[id.index()] = None;
    }

    pub(super) fn invalidate_changed_nodes(&mut self, view: &View) {
        for &id in view.changed_nodes.since(&mut self.cursor) {
            self.invalidate(id);
        }
    }

    pub(super) fn mark_stale(&mut self, id: NodeId) {
        if !core::mem::replace(&mut self.entry_mut(id).is_stale, true) {
            self.stale.push(id);
        }
    }

    pub(super) fn replace_pod(
        &mut self,
        View { cluster, config, .. }: &View,
        old: Option<&Pod>,
        new: Option<&Pod>,
    ) {
        let takes_the_same = old.zip(new).is_some_and(|(old, new)| {
            old.host() == new.host() && old.shape == new.shape && old.owner == new.owner
        });
        for (pod, sign) in [(old, -1), (new, 1)] {
            let Some(pod) = pod else { continue };
            self.count_pending(config, pod, sign > 0);
            let host = pod.host().filter(|_| !takes_the_same);
            if let Some(id) = host.and_then(|host| cluster.node_id(host)) {
                self.mark_stale(id);
                if let Some(sums) = &mut self.pod_sums[id.index()] {
                    sums.count(pod, sign);
                }
            }
        }
    }

    fn count_pending(&mut self, config: &Config, pod: &Pod, is_there: bool) {
        let count_in = |pods: &mut BTreeSet<Uid>| match is_there {
            true => pods.insert(pod.uid.clone()),
            false => pods.remove(&pod.uid),
        };
        if !pod.wants_node() {
            return;
        }
        if !pod.is_daemon() {
            self.pending.count(config, pod, is_there);
        } else if let Some(node) = pod.destination() {
            let pods = self.pending_daemons.entry(node.clone()).or_default();
            count_in(pods);
            if pods.is_empty() {
                self.pending_daemons.remove(node);
            }
        }
    }

    /// Works out the entries of the nodes that have changed.
    pub(super) fn refresh(&mut self, view: &View, memory: &mut PackingMemory, now: Now) {
        self.invalidate_changed_nodes(view);
        while let Some(id) = self.stale.pop() {
            let node = view.cluster.node_at(id);
            let node = node.and_then(|node| Some((node, view.records.get(&node.node().name)?)));
            let new = node.map(|(node, record)| {
                let sums = &mut self.pod_sums[id.index()];
                let sums = sums.get_or_insert_with(|| PodSums::of(&view.cluster, node));
                entry_for(view, node, record, sums, memory, now)
            });
            let old = self.replace(id, new.unwrap_or_default());
            let new = starting_key(&self.nodes[id.index()]);
            if let Some(old) = starting_key(&old).filter(|old| Some(old) != new.as_ref()) {
                // The node may have come back under another id.
                let again = view.cluster.node_id(&old.1).and_then(|id| self.nodes.get(id.index()));
                if again.and_then(starting_key).as_ref() != Some(&old) {
                    self.starting.remove(&old);
                }
            }
            self.starting.extend(new);
        }
    }

    fn replace(&mut self, id: NodeId, new: NodeEntry) -> NodeEntry {
        let old = core::mem::replace(self.entry_mut(id), new);
        for (node, sign) in [(&old, -1), (&self.nodes[id.index()], 1)] {
            let Some(position) = node.group else {
                self.others.set(id.index(), sign > 0 && node.id.is_some());
                continue;
            };
            let group = self.groups.entry(position).or_default();
            group.members.set(id.index(), sign > 0);
            group.sums.count(node, sign);
            if !node.is(NodeState::Schedulable) || node.is_empty() {
                match sign {
                    1 => group.not_in_service.insert(id.index()),
                    _ => group.not_in_service.remove(&id.index()),
                };
            }
        }
        old
    }
}

/// Reading the table.
impl CapacityTable {
    /// As [`packing_group_of`], which reads far more.
    pub(super) fn group_of(&self, view: &View, node: &NodeView) -> Option<usize> {
        let index = node.id?.index();
        match self.pod_sums.get(index) {
            Some(Some(_)) => self.nodes[index].group,
            _ => packing_group_of(view, node, view.records.get(&node.node().name)?),
        }
    }

    /// Without what a plan has changed.
    pub(super) fn sums(&self, position: usize) -> NodeSums {
        self.groups.get(&position).map(|group| group.sums).unwrap_or_default()
    }

    /// Of the nodes of these groups, and of those in no packing group.
    pub(super) fn that_may_hold(
        &self,
        need: &Size,
        positions: impl Iterator<Item = usize>,
    ) -> Vec<usize> {
        let mut holding = Vec::new();
        let groups = positions.filter_map(|at| Some((Some(at), &self.groups.get(&at)?.members)));
        for (group, members) in groups.chain([(None, &self.others)]) {
            members.iter().for_each(|index| {
                let node = &self.nodes[index];
                if node.free.may_hold(need) && node.group == group {
                    holding.push(index);
                }
            });
        }
        holding
    }

    pub(super) fn of_group(&self, position: usize) -> impl Iterator<Item = &NodeEntry> + Clone {
        let members = self.groups.get(&position).into_iter().flat_map(|own| own.members.iter());
        members.map(|index| &self.nodes[index]).filter(move |node| node.group == Some(position))
    }

    /// The group's nodes, except those that are ready and have pods.
    pub(super) fn not_in_service(&self, position: usize) -> impl Iterator<Item = &NodeEntry> {
        let indexes = self.groups.get(&position).into_iter().flat_map(|own| &own.not_in_service);
        indexes.map(|&index| &self.nodes[index])
    }

    pub(super) fn count_not_in_service(&self, position: usize) -> usize {
        self.groups.get(&position).map_or(0, |group| group.not_in_service.len())
    }
}

fn starting_key(node: &NodeEntry) -> Option<(usize, Name)> {
    Some((node.group.filter(|_| node.is(NodeState::Starting))?, node.name.clone()))
}

/// It is remembered, so that it does not depend on when the table was built.
fn time_to_empty(
    view: &View,
    node: &Name,
    position: usize,
    memory: &mut PackingMemory,
    now: Now,
) -> Span {
    let time = memory.node(node).time_to_empty.unwrap_or_else(|| {
        let own = memory.groups.entry(view.config.groups[position].name.clone()).or_default();
        let jobs = workloads_on(&view.cluster, node).filter(|pod| !pod.is_replica());
        own.history.run_times.time_until_all_end(jobs.map(|pod| &**pod), now.wall)
    });
    *memory.node_mut(node).time_to_empty.insert(time)
}

fn entry_for(
    view: &View,
    node: &NodeView,
    record: &NodeRecord,
    sums: &PodSums,
    memory: &mut PackingMemory,
    now: Now,
) -> NodeEntry {
    let name = &node.node().name;
    let group = packing_group_of(view, node, record);
    let pods = sums.used.pods();
    let empty_since = if group.is_some() {
        let own = memory.node_mut(name);
        own.has_had_pods |= pods > 0;
        // No object says how long a node has been empty. A tainted one may have been since its taint.
        let since = record.taint().and_then(|taint| taint.since).unwrap_or(now.instant);
        own.empty_since = (pods == 0).then(|| own.empty_since.unwrap_or(since));
        own.empty_since
    } else {
        memory.node(name).empty_since
    };
    let is_movable = sums.unmovable == 0 && pods > 0;
    let time_to_empty = match group.filter(|_| sums.unmovable > 0) {
        Some(position) => time_to_empty(view, name, position, memory, now),
        None => Span::ZERO,
    };
    let total = Size::new(&node.node().allocatable, node.node().max_pods, 0).resources();
    let shares = sums.used.resources().into_iter().zip(total);
    let per_mille = shares.map(|(used, total)| used * 1000 / total.max(1)).max().unwrap_or(0);
    let no_rules = GroupRules::default();
    let rules = group.map_or(&no_rules, |position| &view.indexes.rules[position]);
    let state = match record.state(node.node(), rules) {
        _ if record.is_interrupted(rules) => None,
        state @ (NodeState::Starting | NodeState::BeingReplaced) if group.is_some() => Some(state),
        _ if !node.node().ready => None,
        NodeState::Tainted if group.is_some() => Some(NodeState::Tainted),
        // The scheduler uses any untainted node, whatever its group's policy makes of it.
        state => state.is_untainted().then_some(NodeState::Schedulable),
    };
    // Only empty nodes are told apart by their price.
    let offering =
        (pods == 0 && rules.nominates_pods).then(|| Offering::of(&node.node().labels)).flatten();
    let price = offering.and_then(|own| {
        Some(view.config.catalog_types.get(&own.instance_type)?.price_as(own.capacity_type))
    });
    let rank = match empty_since {
        // The dearest empty node goes first.
        Some(since) => match price {
            Some(price) => {
                i64::MIN / 2 - (price.0.min(1 << 30) << 30) as i64 + since.millis() / 1000
            }
            None => i64::MIN / 2 + since.millis(),
        },
        // The node that frees most capacity for each eviction goes first.
        None if is_movable => {
            i64::MIN / 4
                + (pods << 40) / Size::new(&node.node().allocatable, 0, 0).weight() / 1024 * 1024
                + per_mille
        }
        None => time_to_empty.millis().saturating_add(per_mille),
    };
    let own = group
        .filter(|_| rules.nominates_pods)
        .and_then(|at| memory.groups.get(&view.config.groups[at].name));
    let overpriced = own.map(|own| &own.types.overpriced).filter(|own| !own.is_empty());
    let is_overpriced = overpriced.is_some_and(|types| {
        node.label(INSTANCE_TYPE_LABEL).is_some_and(|name| types.contains_key(name))
    });
    NodeEntry {
        price,
        is_overpriced,
        slot: None,
        free: Size::free_on(node, sums.volumes),
        state,
        group,
        used: sums.used,
        rank,
        time_to_empty,
        is_movable,
        id: node.id,
        name: name.clone(),
        is_stale: false,
    }
}
