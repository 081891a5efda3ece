//! Placing one pod within a plan, and taking that back.

use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::convert::Infallible;

use super::batches::Batch;
use super::node_entry::NodeEntry;
use super::plan::{ComingNode, GroupInput, Need};
use super::planner::Planner;
use super::size::Size;
use crate::NodeView;
use crate::lifecycle::NodeState;
use crate::model::{Name, Pod, SCALE_DOWN_TAINT};
use crate::placement::Probe;

impl Planner<'_> {
    pub(super) fn entry_mut(&mut self, index: usize) -> &mut NodeEntry {
        self.undo.push((index, self.table.nodes[index].clone()));
        &mut self.table.nodes[index]
    }

    pub(super) fn undo_to(&mut self, length: usize) {
        for (index, before) in self.undo.drain(length..).rev() {
            self.table.nodes[index] = before;
        }
    }

    /// Does `work`, and takes all of it back if it fails.
    pub(super) fn all_or_nothing<T, E>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let mark = self.trial.mark();
        let changes = self.undo.len();
        let plans = self.plans.clone();
        let spending = self.spending;
        work(self).inspect_err(|_| {
            self.trial.undo_to(mark);
            self.undo_to(changes);
            self.plans = plans;
            self.spending = spending;
        })
    }

    /// Does `work`, and takes all of it back.
    pub(super) fn on_trial<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let Err(result) = self.all_or_nothing(|planner| Err::<Infallible, T>(work(planner)));
        result
    }

    pub(super) fn evict(&mut self, pods: &[Arc<Pod>]) {
        for pod in pods {
            self.trial.evict(&pod.uid);
        }
    }

    pub(super) fn set_state(&mut self, name: &Name, state: Option<NodeState>) {
        if let Some(id) = self.trial.cluster().node_id(name) {
            self.entry_mut(id.index()).state = state;
        }
    }

    pub(super) fn take_capacity(&mut self, index: usize, size: &Size, pods: u32) -> &mut NodeEntry {
        let node = self.entry_mut(index);
        node.free.add(size, -i64::from(pods));
        node.used.add(size, pods.into());
        node
    }

    /// Adds a launching node to the group of an input, and returns its index in the table.
    pub(super) fn add_new_node(&mut self, at: usize, template: &NodeView) -> usize {
        let (id, name) = match self.binds_pods || self.inputs[at].types.is_some() {
            true => self.trial.add_copy(template),
            false => self.trial.add_copy_for_reservations(template),
        };
        let free = Size::free_on_fresh(template);
        // The nodes that were added first are filled first.
        let rank = -(self.undo.len() as i64);
        self.table.make_room_for(id, self.inputs[at].position);
        *self.entry_mut(id.index()) =
            NodeEntry::launching(id, name, self.inputs[at].position, free, rank);
        self.added_nodes.push(id.index());
        id.index()
    }

    /// The same for a group of one machine shape. `template` is the index of that of the node's zone.
    pub(super) fn add_coming_node(&mut self, at: usize, view: &NodeView, template: usize) -> usize {
        let index = self.add_new_node(at, view);
        self.table.nodes[index].slot = Some(self.plans[at].coming.len());
        self.plans[at].coming.push(ComingNode { index, template });
        index
    }

    pub(super) fn input_of(&self, node: &NodeEntry) -> Option<usize> {
        self.input_at(node.group?)
    }

    /// The index among the inputs of the group at `position`.
    pub(super) fn input_at(&self, position: usize) -> Option<usize> {
        self.inputs.binary_search_by_key(&position, |input| input.position).ok()
    }

    /// The indexes of the nodes that may hold a pod, in the order in which they are tried.
    pub(super) fn candidates(
        &self,
        size: &Size,
        is_allowed: impl Fn(&NodeEntry) -> bool,
    ) -> Vec<usize> {
        self.candidates_among(&self.with_free_capacity, size, is_allowed)
    }

    pub(super) fn candidates_for(
        &self,
        batch: &Batch,
        is_allowed: impl Fn(&NodeEntry) -> bool,
    ) -> Vec<usize> {
        let existing = batch.shortlist.as_deref().unwrap_or(&self.with_free_capacity);
        self.candidates_among(existing, &batch.need, is_allowed)
    }

    fn candidates_among(
        &self,
        existing: &[usize],
        size: &Size,
        is_allowed: impl Fn(&NodeEntry) -> bool,
    ) -> Vec<usize> {
        let nodes = existing
            .iter()
            .chain(&self.added_nodes)
            .map(|&index| (index, &self.table.nodes[index]));
        let holding = nodes.filter(|(_, node)| {
            node.is_usable_or_launching() && node.free.may_hold(size) && is_allowed(node)
        });
        let keyed = holding.map(|(index, node)| {
            let delay =
                2 * u8::from(node.is(NodeState::Launching)) + u8::from(node.is(NodeState::Tainted));
            let wastes_accelerators = size.accelerators() == 0 && node.free.accelerators() > 0;
            // Of the empty nodes, that of the dearest group should be the one that stays empty.
            let input = self.input_of(node).map(|at| &self.inputs[at]).filter(|_| node.is_empty());
            let preference =
                input.map(|input| (Reverse(input.priority), node.price.or(input.price)));
            (
                (
                    delay,
                    wastes_accelerators,
                    node.is_overpriced,
                    preference,
                    Reverse(node.rank),
                    &node.name,
                ),
                index,
            )
        });
        let mut keyed = Vec::from_iter(keyed);
        keyed.sort_unstable();
        // An index is listed again when it is reused after an undo.
        keyed.dedup_by_key(|(_, index)| *index);
        keyed.into_iter().map(|(_, index)| index).collect()
    }

    /// The position in `nodes`, from `start` on, of the first node that the pod fits.
    pub(super) fn first_fit(
        &self,
        pod: &Pod,
        size: &Size,
        nodes: &[usize],
        start: usize,
    ) -> Option<usize> {
        let cluster = self.trial.cluster();
        let mut probe = None;
        (start..nodes.len()).find(|&at| {
            let node = &self.table.nodes[nodes[at]];
            let may_untaint =
                |at: usize| (self.plans[at].untaint.len() as u32) < self.inputs[at].may_untaint;
            node.free.may_hold(size)
                && (!node.state.is_some_and(NodeState::is_tainted)
                    || self.input_of(node).is_some_and(may_untaint))
                && node.id.and_then(|id| cluster.node_at(id)).is_some_and(|view| {
                    probe
                        .get_or_insert_with(|| Probe::new(cluster, pod).past_our_taints())
                        .fits(view)
                })
        })
    }

    /// Puts the pod on a node, which is untainted for `need` if it is tainted. Returns false if the
    /// pod does not fit after all.
    pub(super) fn place(
        &mut self,
        pod: &Arc<Pod>,
        size: &Size,
        index: usize,
        need: impl FnOnce() -> Need,
    ) -> bool {
        let NodeEntry { state, name, id, slot, .. } = self.table.nodes[index].clone();
        let is_placed = match self.has_peer_rules || !pod.shape.rules.volumes.is_empty() {
            true => self.trial.place_past_our_taints(pod, &name).is_ok(),
            false => id.is_some_and(|id| self.trial.reserve_capacity(pod, id, 1).is_ok()),
        };
        if !is_placed {
            return false;
        }
        let is_tainted = state == Some(NodeState::Tainted);
        // Spread constraints may count a node only while it is untainted.
        if is_tainted && self.has_peer_rules {
            self.trial.set_taint(&name, SCALE_DOWN_TAINT, None);
        }
        let node = self.take_capacity(index, size, 1);
        if is_tainted {
            node.state = Some(NodeState::Schedulable);
        }
        if let Some((slot, at)) =
            slot.and_then(|slot| Some((slot, self.input_of(&self.table.nodes[index])?)))
            && let Some(node) = self.plans[at].nodes.get_mut(slot)
        {
            node.planned.pods.push(pod.uid.clone());
        }
        if state != Some(NodeState::Launching)
            && let Some(at) = self.input_of(&self.table.nodes[index])
        {
            self.plans[at].untaint.extend(is_tainted.then(|| (name.clone(), need())));
            self.plans[at].needed.insert(name);
        }
        true
    }

    /// Why no new node would do, said of the group that the pod asks for, or else of the first.
    pub(super) fn objection_to_new_nodes(&self, pod: &Pod, probe: &Probe<'_>) -> Name {
        let group = |input: &GroupInput| &self.config.groups[input.position];
        let asked = self.inputs.iter().position(|input| group(input).has_pod(pod)).unwrap_or(0);
        let objection = self.inputs.get(asked).map(|input| {
            if let Some(objection) = self.objection_to_types(asked, pod, probe) {
                return objection;
            }
            let name = &group(input).name;
            let Some(view) = input.templates.first() else {
                return format!("nothing is known of the machines of group {name}");
            };
            let details = Vec::from_iter(probe.objections(view).into_iter().map(|own| own.detail));
            format!("it fits no new node; on one of group {name}: {}", details.join("; "))
        });
        objection.unwrap_or_else(|| "no group has the packing policy".to_string()).into()
    }
}
