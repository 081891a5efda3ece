//! Karpenter's scheduler. The largest pod goes first, to the first that it fits of the existing
//! nodes, the open claims and a new claim. Price plays no part: a claim grows until the largest
//! type is full.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{
    Amount, HOSTNAME_LABEL, Name, Node, Object, Pod, Price, Shape, Shared, ZONE_LABEL,
};
use ebbtide_engine::{NodeId, NodeView};

use super::Karpenter;
use super::claim::{Claim, TypeOption, are_enough};
use super::preferences::stricter_forms;
use crate::baselines::pool::{OfferingSet, Pool, indexes};
use crate::baselines::snapshot::{Snapshot, must_move};
use crate::baselines::state::State;
use crate::scenario::karpenter::{MinValuesPolicy, NODES, PreferencePolicy};

/// The nodes that pods may be planned for, in the order in which they are tried.
pub(super) struct Destinations {
    nodes: Vec<NodeId>,
    /// How many of them, at the front, are initialized.
    initialized: usize,
    /// The pods that need a node whatever else is decided.
    waiting: Vec<(Arc<Pod>, Origin)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Pending,
    DeletingNode,
    Candidate,
}

pub(super) struct Solution {
    pub claims: Vec<Claim>,
    /// The existing nodes that get a pod.
    pub nominated: Vec<NodeId>,
    pub has_placed_all: bool,
}

/// What is left of a pool's limits.
struct Allowance {
    pool: usize,
    resources: Vec<(Name, Amount)>,
    machines: u32,
    min_values: BTreeMap<Name, u32>,
}

struct Packer<'s, 'a> {
    snapshot: Snapshot<'s>,
    pools: &'s [Pool<'a>],
    /// By weight.
    allowances: Vec<Allowance>,
    claims: Vec<Claim>,
    /// Whether some pod needs more of a claim than labels and capacity.
    has_claim_nodes: bool,
    relaxes_min_values: bool,
    /// For consolidation, which has no use for a type that costs this much.
    price_limit: Option<Price>,
}

impl Karpenter<'_> {
    pub(super) fn destinations(&self, state: &State<'_>) -> Destinations {
        let mut nodes = Vec::new();
        let mut waiting =
            Vec::from_iter(state.pending.values().map(|pod| (pod.clone(), Origin::Pending)));
        for (id, view) in state.cluster.nodes() {
            match state.machines.get(&view.node().name) {
                Some(machine) if machine.is_deleting => {
                    let moving = state.pods_on(id).filter(|pod| must_move(pod));
                    waiting.extend(moving.map(|pod| (pod.clone(), Origin::DeletingNode)));
                }
                Some(machine) => nodes.push(((machine.initialized.is_none(), machine.order), id)),
                None => nodes.push(((false, 0), id)),
            }
        }
        nodes.sort_by_key(|(order, _)| *order);
        let initialized = nodes.partition_point(|((is_starting, _), _)| !is_starting);
        let nodes = nodes.into_iter().map(|(_, id)| id).collect();
        Destinations { nodes, initialized, waiting }
    }

    /// Plans the waiting pods, and those of the `candidates` as if these were gone. With a
    /// `price_limit`, it gives `None` unless all moved pods fit, with at most one cheaper claim.
    pub(super) fn solve(
        &self,
        state: &mut State<'_>,
        destinations: &Destinations,
        candidates: &[NodeId],
        price_limit: Option<Price>,
    ) -> Option<Solution> {
        let mut pods = destinations.waiting.clone();
        let moving =
            candidates.iter().flat_map(|id| state.pods_on(*id)).filter(|pod| must_move(pod));
        pods.extend(moving.map(|pod| (pod.clone(), Origin::Candidate)));
        pods.sort_by(|(a, _), (b, _)| {
            let size = |pod: &Pod| Reverse((pod.shape.requests.cpu, pod.shape.requests.memory));
            (size(a), a.created, &a.uid).cmp(&(size(b), b.created, &b.uid))
        });
        let allowances = self.allowances(state, candidates);
        let has_topology_rules = state.has_topology_rules();
        let mut snapshot = Snapshot::new(&mut state.cluster, has_topology_rules);
        candidates.iter().for_each(|id| snapshot.hide(*id));
        for (pod, _) in pods.iter_mut().filter(|(_, origin)| *origin != Origin::Pending) {
            *pod = snapshot.evict(pod);
        }
        let mut packer = Packer {
            has_claim_nodes: pods.iter().any(|(pod, _)| !snapshot.is_plain(pod)),
            snapshot,
            pools: &state.pools,
            allowances,
            claims: Vec::new(),
            relaxes_min_values: self.flags.min_values_policy == MinValuesPolicy::BestEffort,
            price_limit,
        };
        if has_topology_rules {
            packer.add_zones_as_domains();
        }
        let nodes = Vec::from_iter(
            destinations.nodes.iter().copied().filter(|id| !candidates.contains(id)),
        );
        let initialized = destinations.initialized.saturating_sub(candidates.len());
        let mut nominated = Vec::new();
        let mut has_placed_all = true;
        // The nodes before this position have refused this shape, and have only got fuller since.
        let mut resume: Option<(Shared<Shape>, usize)> = None;
        for (pod, origin) in &pods {
            let mut forms = match self.flags.preference_policy {
                PreferencePolicy::Respect => {
                    stricter_forms(pod, state.preferences.get(&pod.uid).map(|own| &**own))
                }
                PreferencePolicy::Ignore => Vec::new(),
            }
            .into_iter()
            .chain([pod.clone()]);
            let is_placed = loop {
                let Some(pod) = forms.next() else { break false };
                let is_like_last =
                    |(shape, _): &(_, _)| *shape == pod.shape && packer.snapshot.is_plain(&pod);
                let from = resume.take().filter(is_like_last).map_or(0, |(_, position)| position);
                let found = packer.snapshot.place_on_first(&pod, nodes[from..].iter().copied());
                let position = found.map_or(nodes.len(), |(position, _)| from + position);
                resume = Some((pod.shape.clone(), position));
                if let Some((_, node)) = found {
                    nominated.push(node);
                    break *origin != Origin::Candidate || position < initialized;
                }
                if packer.add_to_open_claim(&pod) || packer.open_claim(&pod)? {
                    break true;
                }
            };
            has_placed_all &= is_placed;
            if !is_placed && price_limit.is_some() && *origin != Origin::Pending {
                return None;
            }
        }
        Some(Solution { claims: packer.claims, nominated, has_placed_all })
    }

    fn allowances(&self, state: &State<'_>, candidates: &[NodeId]) -> Vec<Allowance> {
        let mut allowances = Vec::new();
        for (index, (pool, settings)) in state.pools.iter().zip(&self.node_pools).enumerate() {
            let Some(group) = &pool.group else { continue };
            let mut resources: Vec<(Name, Amount)> = match (&settings.limits, group.packing()) {
                (Some(limits), _) => {
                    limits.iter().map(|(name, most)| (name.clone(), Amount::from(*most))).collect()
                }
                (None, Some(packing)) => {
                    let limits = packing.max_resources.iter().filter(|(_, most)| *most > 0);
                    limits.map(|(name, most)| (name.into(), most)).collect()
                }
                (None, None) => Vec::new(),
            };
            let mut machines = pool.size_limits().1;
            for machine in state.machines.values().filter(|own| own.pool == index) {
                machines = machines.saturating_sub(1);
                if !machine.is_deleting && !candidates.contains(&machine.node) {
                    for (name, left) in &mut resources {
                        *left -= if *name == NODES { 1 } else { machine.capacity.get(name) };
                    }
                }
            }
            // Karpenter checks the count of nodes only before a pass, which can overshoot it.
            if resources.iter().all(|(name, left)| *name != NODES || *left > 0) {
                let min_values = settings.min_values.clone();
                allowances.push(Allowance { pool: index, resources, machines, min_values });
            }
        }
        allowances.sort_by_key(|Allowance { pool: index, .. }| {
            let pool = &state.pools[*index];
            let priority =
                pool.group.as_ref().and_then(|own| own.packing()).map_or(0, |own| own.priority);
            Reverse((
                self.node_pools[*index].weight.map_or(priority.into(), i64::from),
                pool.name(),
            ))
        });
        allowances
    }
}

impl Packer<'_, '_> {
    /// Karpenter spreads over every zone that a pool can launch in, even one that has no node.
    fn add_zones_as_domains(&mut self) {
        let types = self.allowances.iter().filter_map(|own| self.pools[own.pool].types.first());
        for view in types.flat_map(|own| &own.nodes) {
            let (_, name) = self.snapshot.trial.add_copy(view);
            let mut node = named(view, &name);
            node.labels.remove(HOSTNAME_LABEL);
            self.snapshot.trial.put(Object::Node(node.into()));
        }
    }

    fn add_to_open_claim(&mut self, pod: &Arc<Pod>) -> bool {
        let mut claims = std::mem::take(&mut self.claims);
        claims.sort_by_key(|claim| claim.pods);
        let is_added = claims
            .iter_mut()
            .any(|claim| claim.refused.as_ref() != Some(&pod.shape) && self.add_to(claim, pod));
        self.claims = claims;
        is_added
    }

    fn add_to(&mut self, claim: &mut Claim, pod: &Arc<Pod>) -> bool {
        let pool = &self.pools[claim.pool];
        let mut options = claim.options_with(pool, pod);
        let allowance = self.allowances.iter().find(|own| own.pool == claim.pool);
        let is_strict = !(self.relaxes_min_values && claim.pods == 0);
        let none = BTreeMap::new();
        if !are_enough(
            &options,
            pool,
            allowance.filter(|_| is_strict).map_or(&none, |own| &own.min_values),
        ) {
            claim.refused = Some(pod.shape.clone());
            return false;
        }
        if self.has_claim_nodes {
            let Some(allowed) = self.place_on_claim_node(claim, pod, &options) else {
                return false;
            };
            options = options.into_iter().filter_map(|own| own.within(allowed)).collect();
        }
        claim.add(pod, options);
        true
    }

    /// Tries the claim's node as each of its offerings. Returns the offerings that the pod then allows.
    fn place_on_claim_node(
        &mut self,
        claim: &mut Claim,
        pod: &Arc<Pod>,
        options: &[TypeOption],
    ) -> Option<OfferingSet> {
        let pool = &self.pools[claim.pool];
        let rules = &pod.shape.rules;
        let terms =
            rules.affinity.iter().chain(&rules.anti_affinity).map(|term| &term.topology_key);
        let keys = Vec::from_iter(rules.spread.iter().map(|own| &own.topology_key).chain(terms));
        let is_zonal = !rules.volumes.is_empty() || keys.iter().any(|key| **key != HOSTNAME_LABEL);
        let needs_one_offering =
            keys.iter().any(|key| **key != HOSTNAME_LABEL && **key != ZONE_LABEL);
        let all = options.iter().fold(0, |all, own| all | own.offerings);
        for offering in indexes(all).take(if is_zonal { usize::MAX } else { 1 }) {
            let own =
                &pool.types[options.iter().rfind(|own| own.offerings >> offering & 1 == 1)?.index];
            let before = self.snapshot.mark();
            let id =
                claim.node.unwrap_or_else(|| self.snapshot.trial.add_copy(&own.nodes[offering]).0);
            let name = self.snapshot.trial.cluster().node_at(id)?.node().name.clone();
            self.snapshot.trial.put(Object::Node(named(&own.nodes[offering], &name).into()));
            if self.snapshot.place_on_first(pod, [id]).is_none() {
                self.snapshot.undo_to(before);
                continue;
            }
            claim.node = Some(id);
            let in_zone =
                indexes(all).filter(|at| own.offerings[*at].zone == own.offerings[offering].zone);
            return Some(match (needs_one_offering, is_zonal) {
                (true, _) => 1 << offering,
                (false, true) => in_zone.map(|at| 1 << at).sum(),
                (false, false) => all,
            });
        }
        None
    }

    /// `None` if the claim rules out the consolidation that is being tried.
    fn open_claim(&mut self, pod: &Arc<Pod>) -> Option<bool> {
        for position in 0..self.allowances.len() {
            let Allowance { pool: index, resources, machines, .. } = &self.allowances[position];
            let pool = &self.pools[*index];
            let mut load = pool.daemons.clone();
            load.add(pod);
            let compatible = pool.compatible(pod);
            let mut options = pool
                .types
                .iter()
                .enumerate()
                .filter_map(|(index, own)| {
                    let is_allowed = *machines > 0
                        && own.allocatable.holds(&load)
                        && resources.iter().all(|(name, left)| own.capacity.get(name) <= *left);
                    is_allowed
                        .then_some(TypeOption { index, offerings: compatible[index] })?
                        .within(!own.unavailable)
                })
                .peekable();
            if options.peek().is_none() {
                continue;
            }
            let is_cheap = |own: &TypeOption| {
                self.price_limit.is_none_or(|limit| pool.types[own.index].lowest_price < limit)
            };
            let options = Vec::from_iter(options.take_while(is_cheap));
            if self.price_limit.is_some() && (options.is_empty() || !self.claims.is_empty()) {
                return None;
            }
            let mut claim = Claim {
                pool: *index,
                load: pool.daemons.clone(),
                pods: 0,
                options,
                node: None,
                refused: None,
            };
            if self.add_to(&mut claim, pod) {
                let allowance = &mut self.allowances[position];
                allowance.machines -= 1;
                for (name, left) in &mut allowance.resources {
                    let sizes =
                        claim.options.iter().map(|own| pool.types[own.index].capacity.get(name));
                    *left -= sizes.max().unwrap_or(0);
                }
                self.claims.push(claim);
                return Some(true);
            }
        }
        Some(false)
    }
}

fn named(view: &NodeView, name: &Name) -> Node {
    let mut node = Node::clone(view.node());
    node.name = name.clone();
    node.labels.set(HOSTNAME_LABEL, name.clone());
    node
}
