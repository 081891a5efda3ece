//! What plans need to know of one node, and how that follows from the view.

use super::PackingMemory;
use super::memory::NodeMemory;
use super::size::Size;
use crate::lifecycle::{GroupRules, NodeRecord, NodeState};
use crate::model::{INSTANCE_TYPE_LABEL, Labelled, Name, Offering, Pod, Price};
use crate::view::{View, workloads_on};
use crate::{Cluster, NodeId, NodeView, Now, Span};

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
    /// Within a plan, the node's position in its group's `GroupPlan::nodes` or `GroupPlan::coming`.
    pub slot: Option<usize>,
    pub id: Option<NodeId>,
    pub name: Name,
    pub is_stale: bool,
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

    pub(super) fn is_in_service(&self) -> bool {
        self.is(NodeState::Schedulable) && !self.is_empty()
    }
}

/// Sums over a node's pods.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PodSums {
    /// The requests of all but daemons.
    used: Size,
    volumes: i64,
    unmovable: i64,
}

impl PodSums {
    pub(super) fn of(cluster: &Cluster, view: &NodeView) -> Self {
        let mut sums = Self::default();
        for pod in view.pod_uids().filter_map(|uid| cluster.pod(uid)) {
            sums.count(pod, 1);
        }
        sums
    }

    pub(super) fn count(&mut self, pod: &Pod, sign: i64) {
        self.volumes += sign * pod.shape.rules.volumes.len() as i64;
        if !pod.is_daemon() {
            self.used.add(&Size::of(pod), sign);
            self.unmovable += sign * i64::from(!pod.is_replica() && !pod.is_drained_as_daemon());
        }
    }
}

/// It is remembered, so that it does not depend on when the table was built.
fn estimate_time_to_empty(
    view: &View,
    node: &Name,
    position: usize,
    memory: &mut PackingMemory,
    now: Now,
) -> Span {
    let own = memory.groups.entry(view.config.groups[position].name.clone()).or_default();
    let jobs = workloads_on(&view.cluster, node).filter(|pod| !pod.is_replica());
    let time = own.history.run_times.time_until_all_end(jobs.map(|pod| &**pod), now.wall);
    *memory.node_mut(node).time_to_empty.insert(time)
}

/// A node's group and its state, as in [`NodeEntry`]. Its pods change neither.
pub(super) type Standing = (Option<usize>, Option<NodeState>);

pub(super) fn standing(view: &View, node: &NodeView) -> Option<Standing> {
    let record = view.records.get(&node.node().name)?;
    let group = packing_group_of(view, node, record);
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
    Some((group, state))
}

pub(super) fn entry_for(
    view: &View,
    node: &NodeView,
    (group, state): Standing,
    sums: &PodSums,
    memory: &mut PackingMemory,
    now: Now,
) -> NodeEntry {
    let name = &node.node().name;
    let pods = sums.used.pods();
    let NodeMemory { mut empty_since, has_had_pods, time_to_empty, .. } = *memory.node(name);
    if group.is_some() && (empty_since.is_some() == (pods > 0) || (pods > 0 && !has_had_pods)) {
        // No object says how long a node has been empty. A tainted one may have been since its taint.
        let tainted = || view.records.get(name)?.taint()?.since;
        empty_since = (pods == 0).then(|| tainted().unwrap_or(now.instant));
        let own = memory.node_mut(name);
        own.has_had_pods |= pods > 0;
        own.empty_since = empty_since;
    }
    let is_movable = sums.unmovable == 0 && pods > 0;
    let time_to_empty = match group.filter(|_| sums.unmovable > 0) {
        Some(position) => time_to_empty
            .unwrap_or_else(|| estimate_time_to_empty(view, name, position, memory, now)),
        None => Span::ZERO,
    };
    let total = Size::new(&node.node().allocatable, node.node().max_pods, 0).resources();
    let shares = sums.used.resources().into_iter().zip(total);
    let per_mille = shares.map(|(used, total)| used * 1000 / total.max(1)).max().unwrap_or(0);
    let has_types = group.is_some_and(|position| view.indexes.rules[position].nominates_pods);
    // Only empty nodes are told apart by their price.
    let offering = (pods == 0 && has_types).then(|| Offering::of(&node.node().labels)).flatten();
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
    let own =
        group.filter(|_| has_types).and_then(|at| memory.groups.get(&view.config.groups[at].name));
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
