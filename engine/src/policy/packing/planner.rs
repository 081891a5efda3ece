//! Places pods: on schedulable nodes, then on tainted ones, then on launching ones, then on new ones.
//! All of it happens in a [`Trial`], so that each pod is judged beside those placed before it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::PackingMemory;
use super::batches::{Batch, Origin, batches, weight_of};
use super::capacity::CapacityTable;
use super::input::price_of_a_node;
use super::memory::{CarriedPlan, Reservation};
use super::node_entry::NodeEntry;
use super::plan::{GroupInput, GroupPlan, Launches, Totals};
use super::scope::Scope;
use super::size::Size;
use super::unplaced::{Shortfall, UnplacedPods};
use super::untouched::take_last_plans;
use crate::executor::Executor;
use crate::lifecycle::{NodeRecord, NodeState};
use crate::lookup::Lookup;
use crate::model::{Name, Pod, Price};
use crate::placement::Trial;
use crate::view::{View, workloads_on};
use crate::{Config, Instant, Reason};

pub(super) struct Plan {
    /// In the order of the inputs.
    pub groups: Vec<GroupPlan>,
    pub unplaced: UnplacedPods,
    pub has_carried_shapes: bool,
}

pub(super) struct Planner<'a> {
    pub trial: Trial<'a>,
    pub config: &'a Config,
    pub records: &'a Lookup<Name, NodeRecord>,
    pub memory: &'a mut PackingMemory,
    pub table: &'a mut CapacityTable,
    /// The indexes of the only existing nodes that may hold any of the plan's pods. In a full pool they are few.
    pub with_free_capacity: Vec<usize>,
    /// The indexes of the nodes that the plan has added, which are not among those.
    pub added_nodes: Vec<usize>,
    /// Of all the plan's pods.
    pub pods_weight: i64,
    /// Whether any of the plan's pods has a rule that reads other pods.
    pub has_peer_rules: bool,
    /// Whether any must be bound on trial, for such a rule or for its volumes. Others only reserve capacity.
    pub binds_pods: bool,
    /// The entries of the table that have been changed, as they were before.
    pub undo: Vec<(usize, NodeEntry)>,
    /// In the order of their positions.
    pub inputs: &'a [GroupInput],
    /// In the order of `inputs`.
    pub plans: Vec<GroupPlan>,
    /// The hourly cost of all groups, with the launches planned so far. It is whole only under a cap.
    pub spending: Price,
    /// By batch and by input, whether the batch's pods could ever run on a new node.
    pub suits: BTreeMap<usize, Vec<bool>>,
    /// Pods that are put aside for the groups with instance types, which launch for many at once.
    /// `None` while the pods that those have turned down are placed.
    put_aside: Option<Vec<Batch>>,
    pub unplaced: UnplacedPods,
    /// In the order of `inputs`: what is left of the last plan, and what this one adds for the next.
    /// Empty if this one is not carried over.
    pub carried: Vec<CarriedPlan>,
    /// Those of the batch that is being placed.
    pub reservations: Vec<Reservation>,
    pub now: Instant,
}

/// The table must be fresh. It is the same again afterwards.
pub(super) fn plan(
    executor: &mut Executor<'_>,
    memory: &mut PackingMemory,
    table: &mut CapacityTable,
    scope: &Scope<'_>,
    inputs: &[GroupInput],
) -> Plan {
    let now = executor.now().instant;
    let view = executor.view();
    let config = view.config.clone();
    let groups = Vec::from_iter(inputs.iter().map(|input| input.position));
    let (carried, untouched) = take_last_plans(view, memory, table, scope, &groups);
    let mut batches = batches(view, memory, table, scope, &untouched.shapes, inputs, now);
    let nominated = Vec::from_iter(view.nominated_pods().cloned());
    let to_consolidate = inputs.iter().flat_map(|input| &input.to_consolidate);
    let dear = inputs.iter().flat_map(|input| &input.dear_nodes).map(|own| &own.name);
    let moving = to_consolidate.chain(dear).flat_map(|name| workloads_on(&view.cluster, name));
    let pods = Vec::from_iter(batches.iter().map(|batch| &batch.pods[0]).chain(moving));
    let smallest = pods.iter().map(|pod| Size::of(pod)).reduce(Size::least);
    let has_peer_rules = pods.iter().any(|pod| pod.shape.rules.reads_other_pods());
    let has_volumes = pods.iter().any(|pod| !pod.shape.rules.volumes.is_empty());
    let moves_pods = pods.len() > batches.len();
    let with_free_capacity = smallest.map(|size| {
        table.nodes_for_a_plan(&view.cluster, &mut batches, &groups, &size, moves_pods)
    });
    let of_types = inputs.iter().map(|input| input.spending.0);
    let of_others =
        config.packing.max_hourly_spend.map(|_| hourly_spending(view)).unwrap_or_default();
    let spending = Price(of_types.fold(of_others.0, u64::saturating_add));
    let (trial, records) = executor.what_if().trial();
    let mut planner = Planner {
        with_free_capacity: with_free_capacity.unwrap_or_default(),
        added_nodes: Vec::new(),
        pods_weight: weight_of(&batches).saturating_add(untouched.weight),
        has_peer_rules,
        binds_pods: has_peer_rules || has_volumes,
        trial,
        config: &config,
        records,
        memory,
        table,
        undo: Vec::new(),
        inputs,
        plans: inputs.iter().map(|_| GroupPlan::default()).collect(),
        spending,
        suits: BTreeMap::new(),
        put_aside: Some(Vec::new()),
        unplaced: UnplacedPods::default(),
        carried,
        reservations: Vec::new(),
        now,
    };
    planner.prune_back_offs(&batches, scope);
    for pod in &nominated {
        planner.hold_capacity_for(pod);
    }
    planner.run(batches, &untouched.oldest_pods);
    planner.hand_over();
    planner.undo_to(0);
    planner.plan_again_for_back_offs();
    let has_carried_shapes = !untouched.shapes.is_empty();
    Plan { groups: planner.plans, unplaced: planner.unplaced, has_carried_shapes }
}

/// The cost of an hour of every cloud group that has a price, at its desired size.
fn hourly_spending(view: &View) -> Price {
    let each = view.clouds.iter().filter_map(|(name, cloud)| {
        let groups = view.config.groups.iter().filter(|own| own.cloud_group == *name);
        // Of groups that share a cloud group, one may state the price for all.
        let price = [None, Some(cloud)]
            .into_iter()
            .find_map(|cloud| groups.clone().find_map(|group| price_of_a_node(group, cloud)))?;
        Some(price.0.saturating_mul(cloud.desired.into()))
    });
    Price(each.fold(0, u64::saturating_add))
}

/// The order of the work.
impl Planner<'_> {
    fn run(&mut self, mut batches: Vec<Batch>, untouched: &[Arc<Pod>]) {
        for (at, input) in self.inputs.iter().enumerate() {
            for expiring in &input.expiring {
                self.set_state(&expiring.node, None);
            }
            for starting in &input.starting_nodes {
                self.add_coming_node(at, starting, 0);
            }
        }
        for batch in batches.iter().filter(|batch| matches!(batch.origin, Origin::Displaced(_))) {
            self.evict(&batch.pods);
        }
        self.place_as_planned(&mut batches);
        self.carry_over(untouched, &mut batches);
        let mut start = 0;
        for unit in batches.chunk_by(Batch::is_all_or_nothing_with) {
            if unit[0].is_all_or_nothing_with(&unit[0]) {
                self.launch_for_single_pods();
            }
            let placed = self.place_unit(&batches, start..start + unit.len());
            self.conclude(unit, placed);
            start += unit.len();
        }
        self.launch_for_single_pods();
        let has_successors = batches.iter().any(|batch| batch.origin.expiring().is_some());
        for (at, input) in self.inputs.iter().enumerate() {
            self.plans[at].has_successors = has_successors;
            self.plans[at].totals_before_moves = self.totals(at);
            for name in input.to_consolidate.iter().filter(|name| !input.blocked.contains(*name)) {
                self.consolidate(at, name);
            }
            self.find_cheaper_capacity(at);
            let plan = &self.plans[at];
            self.plans[at].totals = match plan.consolidated.is_empty() && plan.too_dear.is_none() {
                true => plan.totals_before_moves.clone(),
                false => self.totals(at),
            };
            self.plans[at].affordable = self.affordable(input);
        }
    }

    /// Launches for the pods that have been put aside. Those that are left get what other groups
    /// can do for them, and each batch that is still short is returned with its shortfall.
    fn launch_for_pods_put_aside(&mut self) -> Vec<(Batch, (u32, Shortfall))> {
        let batches = self.put_aside.take().unwrap_or_default();
        let left = self.launch_for(batches, u32::MAX);
        // It is kept by the index of the batch, which these do not share with the plan's.
        let suits = core::mem::take(&mut self.suits);
        let results = Vec::from_iter((0..left.len()).map(|at| self.place_batch(&left, at)));
        self.suits = suits;
        self.put_aside = Some(Vec::new());
        let short = left.into_iter().zip(results);
        // These reservations are of several batches, and none of those is carried over.
        self.reservations.clear();
        short.filter_map(|(batch, result)| Some((batch, result.err()?))).collect()
    }

    fn launch_for_single_pods(&mut self) {
        for (batch, short) in self.launch_for_pods_put_aside() {
            self.conclude(&[batch], Err(short));
        }
    }

    /// The error has how many pods of the unit's one batch are left.
    fn conclude(&mut self, unit: &[Batch], placed: Result<(), (u32, Shortfall)>) {
        self.keep_for_the_next_plan(&unit[0], placed.as_ref().err());
        if let Err((left, shortfall)) = placed {
            self.record_shortfall(unit, left, shortfall);
        }
    }

    /// Places all of several batches, or gives the shortfall of the first that fails.
    fn place_all(
        &mut self,
        batches: &[Batch],
        mut unit: Range<usize>,
    ) -> Result<(), (u32, Shortfall)> {
        unit.try_for_each(|at| self.place_batch(batches, at))
            .inspect_err(|_| self.put_aside = Some(Vec::new()))?;
        let short = self.launch_for_pods_put_aside().into_iter().next();
        short.map_or(Ok(()), |(_, short)| Err(short))
    }

    /// The pods of a fallback node are to go back to the preferred group.
    pub(super) fn avoided_group(&self, origin: &Origin) -> Option<usize> {
        let fallback =
            origin.expiring().filter(|name| self.memory.node(name).fallback_for.is_some())?;
        self.table.nodes[self.trial.cluster().node_id(fallback)?.index()].group
    }

    pub(super) fn launches_for(&self, origin: &Origin) -> Launches {
        let mut expiring = self.inputs.iter().flat_map(|input| &input.expiring);
        let own = origin.expiring().and_then(|node| expiring.find(|own| own.node == *node));
        own.map_or(Launches::Any, |own| own.launches)
    }

    fn hold_capacity_for(&mut self, nominated: &Pod) {
        let name = nominated.nominated.as_ref();
        let Some(id) = name.and_then(|name| self.trial.cluster().node_id(name)) else { return };
        self.trial.bind_to_nominated_node(nominated);
        self.take_capacity(id.index(), &Size::of(nominated), 1);
        if let Some(at) = self.input_of(&self.table.nodes[id.index()]) {
            self.plans[at].needed.extend(name.cloned());
        }
    }

    /// Places one batch, or several that are of use only together. The error has how many pods of
    /// one batch are left.
    fn place_unit(
        &mut self,
        batches: &[Batch],
        unit: Range<usize>,
    ) -> Result<(), (u32, Shortfall)> {
        let first = &batches[unit.start];
        if first.gang.is_some() {
            self.place_gang(batches, unit)
        } else if first.origin.whole_node().is_some() {
            self.all_or_nothing(|planner| {
                // These pods stay if they find no node, so no earlier pod may count on their leaving.
                for batch in &batches[unit.clone()] {
                    planner.evict(&batch.pods);
                }
                planner.place_all(batches, unit)
            })
        } else {
            self.place_batch(batches, unit.start)
        }
    }

    fn place_gang(
        &mut self,
        batches: &[Batch],
        gang: Range<usize>,
    ) -> Result<(), (u32, Shortfall)> {
        let before = self.undo.len();
        let placed = self.all_or_nothing(|planner| {
            match planner.place_all(batches, gang.clone()) {
                // A launch that is to show what the group's machines are like must not be undone.
                Err((left, shortfall)) if shortfall.awaits_first_node() => {
                    Ok(Err((left, shortfall)))
                }
                placed => placed.map(Ok),
            }
        });
        let placed = placed.flatten();
        let mut changed = self.undo[before..].iter().map(|(index, _)| &self.table.nodes[*index]);
        if placed.is_err() || changed.any(|node| node.is(NodeState::Launching)) {
            self.excuse_waiting_gang(&batches[gang]);
        }
        placed
    }

    pub(super) fn mark_unreplaced(&mut self, origin: &Origin) {
        if let Origin::Expiring(node) = origin {
            for plan in &mut self.plans {
                plan.unreplaced.insert(node.clone());
            }
        }
    }

    /// The error has how many pods are left.
    fn place_batch(&mut self, batches: &[Batch], at: usize) -> Result<(), (u32, Shortfall)> {
        let Batch { pods, need: size, origin, .. } = &batches[at];
        let count = pods.len() as u32;
        if let Some(cause) = self.back_off_cause(&pods[0]) {
            return Err((count, Shortfall::Unschedulable(cause)));
        }
        let avoided_group = self.avoided_group(origin);
        let mut nodes = self.candidates_for(&batches[at], |node| {
            node.group.is_none() || node.group != avoided_group
        });
        if self.put_aside.is_some() {
            self.leave_out_oversized(&mut nodes, &batches[at]);
        }
        let mut start = 0;
        for (left, pod) in (1..=count).rev().zip(pods) {
            let need = || origin.need(pod, left);
            let unschedulable = |cause: Name| (left, Shortfall::Unschedulable(cause));
            // A node that rejects one pod rejects its like too, unless they depend on each other.
            start = if pod.shape.rules.reads_other_pods() { 0 } else { start };
            let found = self.first_fit(pod, size, &nodes, start);
            if left == count {
                let state = found.and_then(|found| self.table.nodes[nodes[found]].state);
                self.update_back_off(pod, origin, state).map_err(unschedulable)?;
            }
            start = found.unwrap_or(nodes.len());
            if found.is_none() {
                if self.put_aside.is_some() && self.prefers_instance_types(&batches[at], left) {
                    let rest = batches[at].with_pods(pods[(count - left) as usize..].to_vec());
                    self.put_aside.get_or_insert_default().push(rest);
                    return Ok(());
                }
                if self.launches_for(origin) != Launches::Any {
                    return Err(unschedulable("no cheaper node can be launched".into()));
                }
                let added = self.add_node_for(batches, (at, left), avoided_group, need);
                let added = added.or_else(|shortfall| match (&shortfall, origin) {
                    (Shortfall::Limited(..), Origin::Pending) => {
                        self.last_resort(pod, size).ok_or(shortfall)
                    }
                    _ => Err(shortfall),
                });
                nodes.push(added.map_err(|shortfall| (left, shortfall))?);
            }
            if !self.place(pod, size, nodes[start], need) {
                return Err(unschedulable("it would not fit beside the pods before it".into()));
            }
            if self.table.nodes[nodes[start]].is(NodeState::Launching) {
                self.mark_unreplaced(origin);
                self.count_waiting_pods(pod, size, nodes[start], 1);
                self.note_reservation(nodes[start]);
            }
        }
        Ok(())
    }

    pub(super) fn count_waiting_pods(&mut self, pod: &Pod, size: &Size, index: usize, pods: u32) {
        let Some(at) = self.input_of(&self.table.nodes[index]) else { return };
        let launching = self.inputs[at].launching + self.inputs[at].starting_in_plan();
        let plan = &mut self.plans[at];
        let weight = size.weight().saturating_mul(pods.into());
        plan.waiting_weight = plan.waiting_weight.saturating_add(weight);
        plan.awaited.get_or_insert_with(|| Reason::AwaitsNodes { pod: pod.full_name(), launching });
    }

    /// Makes a node that is being replaced, and that the pod fits, an ordinary tainted one. Returns
    /// its index.
    fn last_resort(&mut self, pod: &Pod, size: &Size) -> Option<usize> {
        let names = self.inputs.iter().flat_map(|input| &input.last_resort);
        let nodes = names.filter_map(|name| Some(self.trial.cluster().node_id(name)?.index()));
        let nodes =
            Vec::from_iter(nodes.filter(|&at| self.table.nodes[at].is(NodeState::BeingReplaced)));
        let index = nodes[self.first_fit(pod, size, &nodes, 0)?];
        self.entry_mut(index).state = Some(NodeState::Tainted);
        Some(index)
    }

    /// What a group has with all that has been planned.
    pub(super) fn totals(&self, at: usize) -> Totals {
        let input = &self.inputs[at];
        let mut sums = self.table.sums(input.position);
        let mut counted = BTreeSet::new();
        let is_own = |node: &NodeEntry| node.group == Some(input.position);
        for (index, before) in &self.undo {
            let pair = [(before, -1), (&self.table.nodes[*index], 1)];
            if pair.iter().any(|(node, _)| is_own(node)) && counted.insert(index) {
                for (node, sign) in pair.into_iter().filter(|(node, _)| is_own(node)) {
                    sums.count(node, sign);
                }
            }
        }
        Totals::of(self.table, sums, input, input.launching - self.plans[at].claimed)
    }
}
