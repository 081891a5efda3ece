//! Places pods: on schedulable nodes, then on tainted ones, then on launching ones, then on new ones.
//! All of it happens in a [`Trial`], so that each pod is judged beside those placed before it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use super::PackingMemory;
use super::batches::{Batch, Origin, batches};
use super::capacity::{CapacityTable, NodeEntry};
use super::plan::{GroupInput, GroupPlan, Limit, Need, Totals, Unschedulable};
use super::size::Size;
use crate::executor::Executor;
use crate::lifecycle::{NodeRecord, NodeState};
use crate::lookup::Lookup;
use crate::model::{Name, Pod, Price, SCALE_DOWN_TAINT, Uid};
use crate::placement::{Probe, Trial};
use crate::view::{View, workloads_on};
use crate::{Config, Instant, NodeView, Reason};

/// No plan reports more unschedulable batches than this.
const MOST_UNSCHEDULABLE: usize = 20;

pub(super) struct Plan {
    /// In the order of the inputs.
    pub groups: Vec<GroupPlan>,
    pub unschedulable: Vec<Unschedulable>,
    /// Pending pods that got no node, and that a group with another policy may serve instead.
    pub released_pods: BTreeSet<Uid>,
}

/// Why a pod has no node.
pub(super) enum Shortfall {
    /// The group with this index among the inputs would have launched, but for a limit.
    Limited(usize, Limit),
    Unschedulable(Name),
}

impl Shortfall {
    fn awaits_first_node(&self) -> bool {
        matches!(self, Self::Limited(_, Limit::AwaitsFirstNode { .. }))
    }
}

pub(super) struct Planner<'a> {
    pub trial: Trial<'a>,
    pub config: &'a Config,
    pub records: &'a Lookup<Name, NodeRecord>,
    pub memory: &'a mut PackingMemory,
    pub table: &'a mut CapacityTable,
    /// The indexes of the only nodes that may hold any of the plan's pods. In a full pool they are few.
    with_free_capacity: Vec<usize>,
    /// Whether any of the plan's pods has a rule that reads other pods.
    has_peer_rules: bool,
    /// The entries of the table that have been changed, as they were before.
    undo: Vec<(usize, NodeEntry)>,
    pub inputs: &'a [GroupInput],
    /// In the order of `inputs`.
    pub plans: Vec<GroupPlan>,
    /// The hourly cost of all groups, with the launches planned so far.
    pub spending: Price,
    /// By batch and by input, whether the batch's pods could ever run on a new node.
    pub suits: BTreeMap<usize, Vec<bool>>,
    unschedulable: Vec<Unschedulable>,
    released_pods: BTreeSet<Uid>,
    pub now: Instant,
}

/// The table must be fresh. It is the same again afterwards.
pub(super) fn plan(
    executor: &mut Executor<'_>,
    memory: &mut PackingMemory,
    table: &mut CapacityTable,
    inputs: &[GroupInput],
) -> Plan {
    let now = executor.now().instant;
    let view = executor.view();
    let config = view.config.clone();
    let batches = batches(view, memory, table, inputs, now);
    let nominated = Vec::from_iter(view.nominated_pods().cloned());
    let to_consolidate = inputs.iter().flat_map(|input| &input.to_consolidate);
    let moving = to_consolidate.flat_map(|name| workloads_on(&view.cluster, name));
    let pods = Vec::from_iter(batches.iter().map(|batch| &batch.pods[0]).chain(moving));
    let smallest = pods.iter().map(|pod| Size::of(pod)).reduce(Size::least);
    let has_peer_rules = pods.iter().any(|pod| pod.shape.rules.reads_other_pods());
    let spending = hourly_spending(view);
    let (trial, records) = executor.what_if().trial();
    let mut planner = Planner {
        with_free_capacity: smallest.map(|size| table.that_may_hold(&size)).unwrap_or_default(),
        has_peer_rules,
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
        unschedulable: Vec::new(),
        released_pods: BTreeSet::new(),
        now,
    };
    planner.prune_back_offs(&batches);
    for pod in &nominated {
        planner.hold_capacity_for(pod);
    }
    planner.run(&batches);
    planner.undo_to(0);
    planner.plan_again_for_back_offs();
    let Planner { plans, unschedulable, released_pods, .. } = planner;
    Plan { groups: plans, unschedulable, released_pods }
}

/// The cost of an hour of every cloud group that has a price, at its desired size.
fn hourly_spending(view: &View) -> Price {
    let each = view.clouds.iter().filter_map(|(name, cloud)| {
        let mut groups =
            view.config.groups.iter().filter(|own| own.cloud_group == *name).peekable();
        groups.peek()?;
        let price = groups.find_map(|group| group.packing()?.price).or(cloud.reported.price)?;
        Some(price.0.saturating_mul(cloud.desired.into()))
    });
    Price(each.fold(0, u64::saturating_add))
}

/// The order of the work.
impl Planner<'_> {
    fn run(&mut self, batches: &[Batch]) {
        for (at, input) in self.inputs.iter().enumerate() {
            for expiring in &input.expiring {
                self.set_state(&expiring.node, None);
            }
            for starting in &input.starting_nodes {
                self.add_new_node(at, starting);
            }
        }
        for batch in batches.iter().filter(|batch| matches!(batch.origin, Origin::Displaced(_))) {
            self.evict(&batch.pods);
        }
        let mut start = 0;
        for unit in batches.chunk_by(Batch::is_all_or_nothing_with) {
            if let Err((left, shortfall)) = self.place_unit(batches, start..start + unit.len()) {
                self.record_shortfall(unit, left, shortfall);
            }
            start += unit.len();
        }
        for (at, input) in self.inputs.iter().enumerate() {
            self.plans[at].totals_before_moves = self.totals(at);
            for name in input.to_consolidate.iter().filter(|name| !input.blocked.contains(*name)) {
                self.consolidate(at, name);
            }
            self.plans[at].totals = match self.plans[at].consolidated.is_empty() {
                true => self.plans[at].totals_before_moves.clone(),
                false => self.totals(at),
            };
            self.plans[at].affordable = self.affordable(input);
        }
    }

    fn hold_capacity_for(&mut self, nominated: &Pod) {
        let name = nominated.nominated.as_ref();
        let Some(id) = name.and_then(|name| self.trial.cluster().node_id(name)) else { return };
        self.trial.bind_to_nominated_node(nominated);
        self.take_capacity(id.index(), &Size::of(nominated));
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
                unit.into_iter().try_for_each(|at| planner.place_batch(batches, at))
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
            match gang.clone().try_for_each(|at| planner.place_batch(batches, at)) {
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

    /// `left` pods of the unit's one batch got no node, or none of several batches did.
    fn record_shortfall(&mut self, unit: &[Batch], left: u32, shortfall: Shortfall) {
        let Batch { origin, gang, pods, .. } = &unit[0];
        self.mark_unreplaced(origin);
        // The node stays, so no minimum or headroom needs another in its place.
        if let Some(name) = origin.expiring() {
            self.set_state(name, Some(NodeState::Schedulable));
        }
        let left =
            if gang.is_some() { unit.iter().map(|b| b.pods.len() as u32).sum() } else { left };
        let mut others = self.config.groups.iter().filter(|group| group.packing().is_none());
        if *origin == Origin::Pending
            && !shortfall.awaits_first_node()
            && others.any(|group| group.has_pod(&pods[0]))
        {
            let unplaced = unit.iter().flat_map(|batch| &batch.pods).rev().take(left as usize);
            self.released_pods.extend(unplaced.map(|pod| pod.uid.clone()));
        }
        let cause = match shortfall {
            Shortfall::Limited(at, limit) => {
                // A replacement that has to wait is no news, unless the cap on spending is why.
                if origin.expiring().is_some() && !matches!(limit, Limit::SpendCapped { .. }) {
                    return;
                }
                let reason = limit.reason();
                let cause = gang.as_ref().map(|gang| {
                    Name::from(format!("not all of gang {gang} can have a node: {reason}"))
                });
                self.plans[at].limit.get_or_insert(reason);
                cause
            }
            Shortfall::Unschedulable(cause) => Some(cause),
        };
        if let Some(cause) = cause
            && *origin == Origin::Pending
            && self.unschedulable.len() < MOST_UNSCHEDULABLE
        {
            self.unschedulable.push(Unschedulable { pod: pods[0].full_name(), pods: left, cause });
        }
    }

    fn mark_unreplaced(&mut self, origin: &Origin) {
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
        // The pods of a fallback node are to go back to the preferred group.
        let fallback =
            origin.expiring().filter(|name| self.memory.node(name).fallback_for.is_some());
        let fallback = fallback.and_then(|name| self.trial.cluster().node_id(name));
        let avoided_group = fallback.and_then(|id| self.table.nodes[id.index()].group);
        let mut nodes =
            self.candidates(size, |node| node.group.is_none() || node.group != avoided_group);
        let mut start = 0;
        for (left, pod) in (1..=count).rev().zip(pods) {
            let need = || match origin {
                Origin::Pending => Need::Pending { pod: pod.full_name(), pods: left },
                Origin::Displaced(node) | Origin::Replaced(node) => {
                    Need::Displaced { node: node.clone(), pods: left }
                }
                Origin::Expiring(node) => Need::Expiring { node: node.clone() },
            };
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
                self.count_waiting_pod(pod, size, nodes[start]);
            }
        }
        Ok(())
    }

    fn count_waiting_pod(&mut self, pod: &Pod, size: &Size, index: usize) {
        let Some(at) = self.input_of(&self.table.nodes[index]) else { return };
        let launching = self.inputs[at].launching + self.inputs[at].starting_nodes.len() as u32;
        let plan = &mut self.plans[at];
        plan.waiting_weight = plan.waiting_weight.saturating_add(size.weight());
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

    /// Looks for capacity for all pods of a tainted node, on nodes that would be kept anyway.
    fn consolidate(&mut self, at: usize, name: &Name) {
        let Some(id) = self.trial.cluster().node_id(name) else { return };
        let NodeEntry { state: Some(NodeState::Tainted), rank, .. } = self.table.nodes[id.index()]
        else {
            return;
        };
        let pods = workloads_on(self.trial.cluster(), name).map(|pod| Arc::new(pod.successor()));
        let pods = Vec::from_iter(pods);
        let untaints =
            |planner: &Self| planner.plans.iter().map(|p| p.untaint.len()).sum::<usize>();
        let untaints_before = untaints(self);
        let is_kept = |node: &NodeEntry| {
            (node.is(NodeState::Schedulable) || (node.is(NodeState::Tainted) && node.rank >= rank))
                && (node.group.is_none() || !node.is_empty())
        };
        let moved = self.all_or_nothing(|planner| {
            planner.set_state(name, None);
            planner.evict(&pods);
            pods.iter().try_for_each(|pod| {
                let size = Size::of(pod);
                let nodes = planner.candidates(&size, is_kept);
                let found = planner.first_fit(pod, &size, &nodes, 0);
                let found = found.filter(|_| pod.shape.rules.unmodelled.is_empty()).ok_or(())?;
                let need = || Need::Displaced { node: name.clone(), pods: pods.len() as u32 };
                planner.place(pod, &size, nodes[found], need).then_some(()).ok_or(())
            })
        });
        if moved.is_ok() {
            let is_ready = untaints(self) == untaints_before;
            self.plans[at].consolidated.push((name.clone(), is_ready));
        }
    }

    /// What a group has with all that has been planned.
    fn totals(&self, at: usize) -> Totals {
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

/// Placing one pod, and taking that back.
impl Planner<'_> {
    fn entry_mut(&mut self, index: usize) -> &mut NodeEntry {
        self.undo.push((index, self.table.nodes[index].clone()));
        &mut self.table.nodes[index]
    }

    fn undo_to(&mut self, length: usize) {
        for (index, before) in self.undo.drain(length..).rev() {
            self.table.nodes[index] = before;
        }
    }

    /// Does `work`, and takes all of it back if it fails.
    fn all_or_nothing<T, E>(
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

    fn evict(&mut self, pods: &[Arc<Pod>]) {
        for pod in pods {
            self.trial.evict(&pod.uid);
        }
    }

    fn set_state(&mut self, name: &Name, state: Option<NodeState>) {
        if let Some(id) = self.trial.cluster().node_id(name) {
            self.entry_mut(id.index()).state = state;
        }
    }

    fn take_capacity(&mut self, index: usize, size: &Size) -> &mut NodeEntry {
        let node = self.entry_mut(index);
        node.free.add(size, -1);
        node.used.add(size, 1);
        node
    }

    /// Adds a launching node to the group of an input, and returns its index in the table.
    pub(super) fn add_new_node(&mut self, at: usize, template: &NodeView) -> usize {
        let (id, name) = self.trial.add_copy(template);
        let free = Size::free_on_fresh(template);
        // The nodes that were added first are filled first.
        let rank = -(self.undo.len() as i64);
        self.table.entry_mut(id);
        *self.entry_mut(id.index()) =
            NodeEntry::launching(id, name, self.inputs[at].position, free, rank);
        self.with_free_capacity.push(id.index());
        id.index()
    }

    pub(super) fn input_of(&self, node: &NodeEntry) -> Option<usize> {
        self.inputs.iter().position(|input| Some(input.position) == node.group)
    }

    /// The indexes of the nodes that may hold a pod, in the order in which they are tried.
    fn candidates(&self, size: &Size, is_allowed: impl Fn(&NodeEntry) -> bool) -> Vec<usize> {
        let nodes = self.with_free_capacity.iter().map(|&index| (index, &self.table.nodes[index]));
        let holding = nodes.filter(|(_, node)| {
            node.is_usable_or_launching() && node.free.may_hold(size) && is_allowed(node)
        });
        let keyed = holding.map(|(index, node)| {
            let delay =
                2 * u8::from(node.is(NodeState::Launching)) + u8::from(node.is(NodeState::Tainted));
            let wastes_accelerators = size.accelerators() == 0 && node.free.accelerators() > 0;
            // Of the empty nodes, that of the dearest group should be the one that stays empty.
            let input = self.input_of(node).map(|at| &self.inputs[at]).filter(|_| node.is_empty());
            let preference = input.map(|input| (Reverse(input.priority), input.price));
            ((delay, wastes_accelerators, preference, Reverse(node.rank), &node.name), index)
        });
        let mut keyed = Vec::from_iter(keyed);
        keyed.sort_unstable();
        // An index is listed again when it is reused after an undo.
        keyed.dedup_by_key(|(_, index)| *index);
        keyed.into_iter().map(|(_, index)| index).collect()
    }

    /// The position in `nodes`, from `start` on, of the first node that the pod fits.
    fn first_fit(&self, pod: &Pod, size: &Size, nodes: &[usize], start: usize) -> Option<usize> {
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
    fn place(
        &mut self,
        pod: &Arc<Pod>,
        size: &Size,
        index: usize,
        need: impl FnOnce() -> Need,
    ) -> bool {
        let NodeEntry { state, name, id, .. } = self.table.nodes[index].clone();
        let is_placed = match self.has_peer_rules || !pod.shape.rules.volumes.is_empty() {
            true => self.trial.place_past_our_taints(pod, &name).is_ok(),
            false => id.is_some_and(|id| self.trial.reserve_capacity(pod, id).is_ok()),
        };
        if !is_placed {
            return false;
        }
        let is_tainted = state == Some(NodeState::Tainted);
        // Spread constraints may count a node only while it is untainted.
        if is_tainted && self.has_peer_rules {
            self.trial.set_taint(&name, SCALE_DOWN_TAINT, None);
        }
        let node = self.take_capacity(index, size);
        if is_tainted {
            node.state = Some(NodeState::Schedulable);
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
        let asked = self.inputs.iter().find(|input| group(input).has_pod(pod));
        let objection = asked.or(self.inputs.first()).map(|input| {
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
