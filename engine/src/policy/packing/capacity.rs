//! Each node's free capacity in one small table, and the pods that wait for a node. The table's order,
//! which is that of [`NodeId`], must never show in a decision.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::PackingMemory;
use super::index_set::IndexSet;
use super::new_node_views::{NewNodeViews, Sources};
use super::node_entry::{NodeEntry, PodSums, entry_for, packing_group_of, standing};
use super::offerings::Selections;
use super::pending::{PendingPods, age_order};
use super::size::Size;
use crate::change_log::ChangeLog;
use crate::cluster::StoredPod;
use crate::lifecycle::NodeState;
use crate::model::{Name, Pod, Uid};
use crate::view::View;
use crate::{Config, NodeId, NodeView, Now, Span};

/// Sums over those of a group's nodes that are usable or launching.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeSums {
    pub nodes: i64,
    pub untainted: i64,
    /// These are not among the others.
    pub being_replaced: i64,
    pub used: Size,
}

impl NodeSums {
    pub(super) fn count(&mut self, node: &NodeEntry, sign: i64) {
        self.being_replaced += sign * i64::from(node.is(NodeState::BeingReplaced));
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
    /// The indexes of the entries that have been worked out again.
    pub changes: ChangeLog<usize>,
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
        let mut pending =
            Vec::from_iter(cluster.pods_in_any_order().filter(|pod| pod.wants_node()));
        pending.sort_by(|a, b| age_order(a).cmp(&age_order(b)));
        for pod in pending {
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
        let log = &view.changed_nodes;
        let read = core::mem::replace(&mut self.cursor, log.count());
        // A new table has read nothing, and needs none of the changes that came before it.
        for &id in log.since(read).unwrap_or(log.recent()) {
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
        old: Option<&StoredPod>,
        new: Option<&StoredPod>,
    ) {
        let takes_the_same = old.zip(new).is_some_and(|(old, new)| {
            old.host == new.host && old.pod.shape == new.pod.shape && old.pod.owner == new.pod.owner
        });
        for (stored, sign) in [(old, -1), (new, 1)] {
            let Some(StoredPod { pod, host }) = stored else { continue };
            self.count_pending(config, pod, sign > 0);
            if let Some(id) = host.filter(|&id| !takes_the_same && cluster.node_at(id).is_some()) {
                self.mark_stale(id);
                if let Some(sums) = &mut self.pod_sums[id.index()] {
                    sums.count(pod, sign);
                }
            }
        }
    }

    fn count_pending(&mut self, config: &Config, pod: &Arc<Pod>, is_there: bool) {
        if !pod.wants_node() {
            return;
        }
        if !pod.is_daemon() {
            match is_there {
                true => self.pending.add(config, pod),
                false => self.pending.remove(pod),
            }
        } else if let Some(node) = pod.destination() {
            let pods = self.pending_daemons.entry(node.clone()).or_default();
            match is_there {
                true => pods.insert(pod.uid.clone()),
                false => pods.remove(&pod.uid),
            };
            if pods.is_empty() {
                self.pending_daemons.remove(node);
            }
        }
    }

    /// Works out the entries of the nodes that have changed.
    pub(super) fn refresh(&mut self, view: &View, memory: &mut PackingMemory, now: Now) {
        self.invalidate_changed_nodes(view);
        while let Some(id) = self.stale.pop() {
            // It is of no use to go back more changes than there are nodes.
            if self.changes.recent().len() >= 2 * self.nodes.len() {
                self.changes.forget_all_but(self.nodes.len());
            }
            self.changes.push(id.index());
            let new = view.cluster.node_at(id).and_then(|node| {
                let sums = &mut self.pod_sums[id.index()];
                let NodeEntry { group, state, .. } = self.nodes[id.index()];
                let standing = if sums.is_some() { (group, state) } else { standing(view, node)? };
                let sums = sums.get_or_insert_with(|| PodSums::of(&view.cluster, node));
                Some(entry_for(view, node, standing, sums, memory, now))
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
        let new = &self.nodes[id.index()];
        let is_listed_alike = old.is_in_service() == new.is_in_service() && old.group == new.group;
        for (node, sign) in [(&old, -1), (new, 1)] {
            let Some(position) = node.group else {
                self.others.set(id.index(), sign > 0 && node.id.is_some());
                continue;
            };
            let group = self.groups.entry(position).or_default();
            group.members.set(id.index(), sign > 0);
            group.sums.count(node, sign);
            if !(node.is_in_service() || is_listed_alike) {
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
    pub(super) fn that_may_hold(&self, need: &Size, positions: &[usize]) -> Vec<usize> {
        let mut holding = Vec::new();
        let groups =
            positions.iter().filter_map(|&at| Some((Some(at), &self.groups.get(&at)?.members)));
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

    /// Of these groups, and of no packing group.
    pub(super) fn count_members(&self, positions: &[usize]) -> usize {
        let groups = positions.iter().filter_map(|position| self.groups.get(position));
        groups.map(|group| group.members.len()).sum::<usize>() + self.others.len()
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
