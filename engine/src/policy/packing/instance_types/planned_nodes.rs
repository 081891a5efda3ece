//! Keeps pods with the nodes that were launched for them. A first fit seldom finds a tight packing
//! again, and each plan would launch another node for the pods that it leaves over.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::choice::Market;
use crate::executor::Intent;
use crate::lifecycle::NodeState;
use crate::model::{Offering, Pod, Uid};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::batches::{Batch, Origin};
use crate::policy::packing::memory::{Depth, PlannedNode};
use crate::policy::packing::plan::NewNode;
use crate::policy::packing::plan::{GroupInput, GroupPlan, Need};
use crate::policy::packing::planner::Planner;
use crate::policy::packing::size::Size;
use crate::{Launch, Span};

/// How long after a node has opened its pods are still expected there.
const TIME_TO_BIND: Span = Span::from_secs(30);

/// By pod, the index in the table of the node that is planned for it.
type Targets = BTreeMap<Uid, usize>;

impl Planner<'_> {
    /// Adds the groups' starting nodes and launching machines, and takes the pods that they are for
    /// out of the batches.
    pub(in crate::policy::packing) fn place_as_planned(&mut self, batches: &mut Vec<Batch>) {
        let mut targets = Targets::new();
        let mut has_forgotten = false;
        for (at, input) in self.inputs.iter().enumerate() {
            let Some(types) = &input.types else { continue };
            for (planned, view) in &types.coming {
                let index = self.add_new_node(at, view);
                self.add_slot(at, NewNode { planned: planned.clone(), index, launch: None });
            }
            self.plans[at].claimed =
                (types.coming.len() as u32 - input.starting).min(input.launching);
            let planned =
                self.memory.groups[&self.config.groups[input.position].name].types.planned.clone();
            has_forgotten |= planned.is_empty() && types.coming.len() > 1;
            self.match_planned(at, planned, &mut targets);
        }
        if has_forgotten {
            self.plan_afresh(batches, &mut targets);
        }
        self.follow_nominations(batches, &mut targets);
        if targets.is_empty() {
            return;
        }
        // Pods whose nodes are there come first, since others may take the room that they leave.
        for are_there in [true, false] {
            for batch in batches.iter_mut() {
                self.place_targeted(batch, &targets, are_there);
            }
        }
        batches.retain(|batch| !batch.pods.is_empty());
    }

    fn match_planned(&mut self, at: usize, mut planned: Vec<PlannedNode>, targets: &mut Targets) {
        planned.sort_by_key(|own| (own.node.is_none(), own.offering.zone.is_none()));
        let mut unmatched =
            Vec::from_iter(self.plans[at].nodes.iter().map(|own| (own.planned.clone(), own.index)));
        for own in planned {
            let is_it = |(node, _): &(PlannedNode, usize)| match &own.node {
                Some(_) => node.node == own.node,
                None => own.offering.may_become(&node.offering),
            };
            let index = match unmatched.iter().position(is_it) {
                Some(position) => Some(unmatched.remove(position).1),
                None => self.opened_node(at, &own),
            };
            targets.extend(
                index
                    .into_iter()
                    .flat_map(|index| own.pods.iter().map(move |uid| (uid.clone(), index))),
            );
        }
    }

    /// The index of a planned node that has only just become schedulable.
    fn opened_node(&mut self, at: usize, own: &PlannedNode) -> Option<usize> {
        let name = own.node.as_ref()?;
        let index = self.trial.cluster().node_id(name)?.index();
        let is_recent = self.now < self.records.get(name)?.admitted()? + TIME_TO_BIND;
        let is_for_a_move = own.pods.iter().any(|uid| {
            self.trial
                .cluster()
                .pod(uid)
                .is_some_and(|pod| pod.node.is_some() && pod.node != own.node)
        });
        if !((is_recent || is_for_a_move) && self.table.nodes[index].is(NodeState::Schedulable)) {
            return None;
        }
        let planned = PlannedNode { pods: Vec::new(), ..own.clone() };
        self.add_slot(at, NewNode { planned, index, launch: None });
        Some(index)
    }

    /// A new leader packs the pending pods again, and so finds the nodes that the last one launched.
    fn plan_afresh(&mut self, batches: &[Batch], targets: &mut Targets) {
        let pending = batches.iter().filter(|batch| batch.origin == Origin::Pending);
        let pending = Vec::from_iter(pending.map(|batch| batch.with_pods(batch.pods.clone())));
        let mut market = Market::new(self, &pending);
        let mut problem = self.problem(&mut market, &pending);
        let solution = self.solve(&market, &problem, &pending, u32::MAX);
        let mut loads = Vec::from_iter(solution.iter().map(|packed| {
            let mut load = Size::default();
            let mut pods = Vec::new();
            for &(item, count) in &packed.contents {
                for (batch, pod) in problem.pods[item].drain(..count as usize) {
                    load.add(&pending[batch].need, 1);
                    pods.push(pending[batch].pods[pod].uid.clone());
                }
            }
            (load, pods)
        }));
        loads.sort_by_key(|(load, _)| Reverse(load.weight()));
        let mut nodes =
            Vec::from_iter(self.plans.iter().flat_map(|plan| &plan.nodes).map(|own| own.index));
        nodes.sort_by_key(|&index| self.table.nodes[index].free.weight());
        for (load, pods) in loads {
            if let Some(position) =
                nodes.iter().position(|&index| self.table.nodes[index].free.may_hold(&load))
            {
                let index = nodes.remove(position);
                targets.extend(pods.into_iter().map(|uid| (uid, index)));
            }
        }
    }

    /// A nomination outlasts the leader that made it.
    fn follow_nominations(&self, batches: &[Batch], targets: &mut Targets) {
        let pending = batches.iter().filter(|batch| batch.origin == Origin::Pending);
        for pod in pending.flat_map(|batch| &batch.pods).filter(|pod| pod.nominated.is_some()) {
            let mut nodes = self.plans.iter().flat_map(|plan| &plan.nodes);
            if let Some(node) = nodes.find(|own| own.planned.node == pod.nominated) {
                targets.insert(pod.uid.clone(), node.index);
            }
        }
    }

    fn place_targeted(&mut self, batch: &mut Batch, targets: &Targets, are_there: bool) {
        let mut sooner = None;
        let mut left = Vec::new();
        for pod in &batch.pods {
            let is_there = |index: usize| {
                let node = &self.table.nodes[index];
                let slot = node.slot.zip(self.input_of(node));
                slot.is_some_and(|(slot, at)| self.plans[at].nodes[slot].planned.node.is_some())
            };
            let Some(&index) = targets.get(&pod.uid).filter(|&&index| is_there(index) == are_there)
            else {
                left.push(pod.clone());
                continue;
            };
            let placed = self.moving(pod, |planner| {
                // A tainted node that has emptied meanwhile serves the pod sooner.
                if !are_there && batch.origin == Origin::Pending {
                    let nodes = sooner.get_or_insert_with(|| {
                        let mut nodes = planner.candidates_for(batch, |node| node.is_usable());
                        planner.leave_out_oversized(&mut nodes, batch);
                        nodes
                    });
                    if planner.place_on_first(pod, batch, nodes) {
                        return true;
                    }
                    // A node that rejects one pod rejects its like too.
                    nodes.clear();
                }
                planner.place_from(batch, pod, index)
            });
            left.extend((!placed).then(|| pod.clone()));
        }
        batch.pods = left;
    }

    /// A pod that is still on its old node leaves it for `place`, and is back if that fails.
    fn moving(&mut self, pod: &Pod, place: impl FnOnce(&mut Self) -> bool) -> bool {
        let mark = self.trial.mark();
        if self.trial.cluster().pod(&pod.uid).is_some_and(|own| own.node.is_some()) {
            self.trial.evict(&pod.uid);
        }
        let is_placed = place(self);
        if !is_placed {
            self.trial.undo_to(mark);
        }
        is_placed
    }
}

impl PackingGroup<'_> {
    /// Remembers which pods the plan's nodes are for, and returns one launch for each offering.
    pub(in crate::policy::packing) fn launch_offerings(
        &mut self,
        input: &GroupInput,
        plan: &GroupPlan,
    ) -> Vec<Intent> {
        if input.types.is_none() {
            self.own_mut().types.planned.clear();
            return Vec::new();
        }
        // A launch that is delayed is planned again when its time comes.
        let nodes = plan.nodes.iter().filter(|node| node.launch.is_none() || plan.launch > 0);
        let now = self.now.instant;
        let mut single = BTreeSet::new();
        let (nodes, put_off): (Vec<_>, Vec<_>) = nodes.partition(|node| {
            let offering = &node.planned.offering;
            node.launch.is_none()
                || !self.own().types.is_launched_singly(offering, now)
                || single.insert(offering)
        });
        if !put_off.is_empty() {
            let soon = now + self.view.config.packing.batch_window;
            self.memory.timers.set_after_pause(&self.group.config.name, Depth::Plan, soon);
        }
        let mut planned = Vec::from_iter(nodes.iter().map(|node| node.planned.clone()));
        self.keep_pods_that_are_to_move(&mut planned);
        self.own_mut().types.planned = planned;
        let mut launches: BTreeMap<&Offering, (Launch, &Need)> = BTreeMap::new();
        for node in nodes {
            let Some((launch, need)) = &node.launch else { continue };
            let (all, _) =
                launches.entry(&launch.offering).or_insert_with(|| (launch.clone(), need));
            all.count += 1;
            all.pods += node.planned.pods.len() as u32;
        }
        let intents = launches.into_values().map(|(launch, need)| Intent::LaunchOffering {
            launch,
            reason: need.reason(),
            purpose: need.purpose(),
        });
        intents.collect()
    }

    /// The pods of a node that is due to be replaced are only in some plans.
    fn keep_pods_that_are_to_move(&self, planned: &mut [PlannedNode]) {
        let placed = BTreeSet::from_iter(planned.iter().flat_map(|own| own.pods.iter().cloned()));
        let mut unmatched = Vec::from_iter(planned.iter_mut());
        for earlier in &self.own().types.planned {
            let is_it = |own: &&mut PlannedNode| match &earlier.node {
                Some(_) => own.node == earlier.node,
                None => earlier.offering.may_become(&own.offering),
            };
            let Some(position) = unmatched.iter().position(is_it) else { continue };
            let node = unmatched.remove(position);
            let is_to_move = |uid: &&Uid| {
                let home = self.view.cluster.pod(uid).and_then(|pod| pod.node.as_ref());
                !placed.contains(*uid)
                    && home.is_some_and(|home| {
                        self.own().types.too_dear.contains_key(home)
                            || self
                                .view
                                .records
                                .get(home)
                                .is_some_and(|own| own.is_being_replaced())
                    })
            };
            node.pods.extend(earlier.pods.iter().filter(is_to_move).cloned());
        }
    }
}
