//! Finds the best node for a pod without looking at every node.
//!
//! Nodes of one size that every known set of node rules treats alike form a pool. Within a pool
//! the order by score is the same for every pod, so the best node is the first that fits. A search
//! costs one tree descent for each pool that admits the pod.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Amount, NodeRules, Pod, Shared, TaintEffect};
use ebbtide_engine::{Cluster, NodeId, NodeView};
use foldhash::HashMap;

use super::fit_tree::{FitTree, Room};
use super::room;
use crate::chance::Stream;
use crate::scenario::{SchedulerSettings, Scoring, Ties};

/// kube-scheduler's weights; resources have 1.
const TAINT_WEIGHT: f64 = 3.0;
const AFFINITY_WEIGHT: f64 = 2.0;

/// A set of node rules, by the order in which they were first seen.
#[derive(Clone, Copy, Debug)]
pub(super) struct RulesId(usize);

/// How a set of rules regards a node that it admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Regard {
    disliked_taints: u32,
    preference: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey {
    size: [Amount; 2],
    /// By [`RulesId`].
    regards: Vec<Option<Regard>>,
}

/// Better scores first, then the tie-break, then the order of joining.
type Rank = (i64, u32, u32);

struct Pool {
    key: PoolKey,
    nodes: FitTree<Rank, NodeId>,
}

#[derive(Clone, Copy)]
struct Place {
    id: NodeId,
    pool: usize,
    rank: Rank,
    load: [Amount; 2],
}

pub(super) struct NodeIndex {
    settings: SchedulerSettings,
    tie_breaks: Stream,
    rules: Vec<Shared<NodeRules>>,
    rule_ids: HashMap<Shared<NodeRules>, RulesId>,
    pools: Vec<Pool>,
    pool_ids: BTreeMap<PoolKey, usize>,
    /// By [`NodeId::index`].
    places: Vec<Option<Place>>,
    joined: u32,
}

fn regard(rules: &NodeRules, node: &NodeView) -> Option<Regard> {
    let soft =
        node.node().taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
    let matched = rules.preferred.iter().filter(|(_, term)| term.matches(node));
    rules.admit(node).then(|| Regard {
        disliked_taints: soft.filter(|taint| !rules.tolerates(taint)).count() as u32,
        preference: matched.map(|(weight, _)| weight).sum(),
    })
}

/// The mean of the CPU and memory fractions.
fn fullness(load: [Amount; 2], size: [Amount; 2]) -> f64 {
    let fraction = |at: usize| room::narrow(load[at]) as f64 / room::narrow(size[at]).max(1) as f64;
    (fraction(0) + fraction(1)) / 2.0
}

impl NodeIndex {
    pub(super) fn new(settings: SchedulerSettings, seed: u64) -> Self {
        Self {
            settings,
            tie_breaks: Stream::new(seed, "ties", ""),
            rules: Vec::new(),
            rule_ids: HashMap::default(),
            pools: Vec::new(),
            pool_ids: BTreeMap::new(),
            places: Vec::new(),
            joined: 0,
        }
    }

    /// Adds a node, or takes in a change to its object.
    pub(super) fn put_node(&mut self, cluster: &Cluster, id: NodeId) {
        let Some(view) = cluster.node_at(id) else { return };
        let node = view.node();
        let pool = self.pool_for(PoolKey {
            size: [node.allocatable.cpu, node.allocatable.memory],
            regards: self.rules.iter().map(|rules| regard(rules, view)).collect(),
        });
        let place = self.take(id).unwrap_or_else(|| {
            self.joined += 1;
            Place { id, pool, rank: (0, 0, self.joined), load: [0; 2] }
        });
        self.file(cluster, Place { pool, ..place });
    }

    pub(super) fn remove_node(&mut self, id: NodeId) {
        self.take(id);
    }

    /// `pod` has come onto the node (`sign` 1) or left it (-1).
    pub(super) fn count_pod(&mut self, cluster: &Cluster, id: NodeId, pod: &Pod, sign: Amount) {
        if let Some(place) = self.take(id) {
            let size = room::scored_size(pod);
            let load = [0, 1].map(|at| place.load[at] + sign * size[at]);
            self.file(cluster, Place { load, ..place });
        }
    }

    /// The first time that rules are seen, the pools are split to tell their nodes apart.
    pub(super) fn register(&mut self, cluster: &Cluster, rules: &Shared<NodeRules>) -> RulesId {
        if let Some(&id) = self.rule_ids.get(rules) {
            return id;
        }
        let id = RulesId(self.rules.len());
        self.rules.push(rules.clone());
        self.rule_ids.insert(rules.clone(), id);
        let old_pools = std::mem::take(&mut self.pools);
        self.pool_ids.clear();
        let mut splits = BTreeMap::new();
        for place in std::mem::take(&mut self.places).into_iter().flatten() {
            let regard = cluster.node_at(place.id).and_then(|view| regard(rules, view));
            let pool = *splits.entry((place.pool, regard)).or_insert_with(|| {
                let mut key = old_pools[place.pool].key.clone();
                key.regards.push(regard);
                self.pool_for(key)
            });
            self.file(cluster, Place { pool, ..place });
        }
        id
    }

    pub(super) fn admits(&self, rules: RulesId, id: NodeId) -> bool {
        let place = self.places.get(id.index()).copied().flatten();
        place.is_some_and(|place| self.pools[place.pool].key.regards[rules.0].is_some())
    }

    /// The node with the highest score among those that `fits` accepts.
    pub(super) fn best(
        &self,
        rules: RulesId,
        pod: &Pod,
        need: &Room,
        fits: &mut impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        let mut finalists = self.pools.iter().filter_map(|pool| {
            let regard = pool.key.regards[rules.0]?;
            let (rank, id) = pool.nodes.first(None, need, fits)?;
            Some((id, rank, regard, pool.key.size))
        });
        let first = finalists.next()?;
        let Some(second) = finalists.next() else { return Some(first.0) };
        let finalists: Vec<_> = [first, second].into_iter().chain(finalists).collect();

        // As in kube-scheduler, each of these is scaled by its highest value among feasible nodes.
        let highest = |of: fn(&Regard) -> u32| {
            f64::from(finalists.iter().map(|f| of(&f.2)).fold(1, u32::max))
        };
        let (most_taints, most_preference) =
            (highest(|r| r.disliked_taints), highest(|r| r.preference));
        let added = room::scored_size(pod);
        let score = |&(id, _, regard, size): &(NodeId, Rank, Regard, [Amount; 2])| {
            let load = self.places[id.index()].map_or([0; 2], |place| place.load);
            AFFINITY_WEIGHT * f64::from(regard.preference) / most_preference
                - TAINT_WEIGHT * f64::from(regard.disliked_taints) / most_taints
                - self.penalty([0, 1].map(|at| load[at] + added[at]), size)
        };
        let tie = |rank: Rank| (rank.1, rank.2);
        let best = finalists
            .iter()
            .min_by(|a, b| score(b).total_cmp(&score(a)).then(tie(a.1).cmp(&tie(b.1))));
        best.map(|finalist| finalist.0)
    }

    fn penalty(&self, load: [Amount; 2], size: [Amount; 2]) -> f64 {
        match self.settings.scoring {
            Scoring::LeastAllocated => fullness(load, size),
            Scoring::MostAllocated => -fullness(load, size),
        }
    }

    fn pool_for(&mut self, key: PoolKey) -> usize {
        *self.pool_ids.entry(key).or_insert_with_key(|key| {
            self.pools.push(Pool { key: key.clone(), nodes: FitTree::default() });
            self.pools.len() - 1
        })
    }

    fn take(&mut self, id: NodeId) -> Option<Place> {
        let place = self.places.get_mut(id.index())?.take()?;
        self.pools[place.pool].nodes.remove(place.rank);
        Some(place)
    }

    fn file(&mut self, cluster: &Cluster, mut place: Place) {
        let Some(view) = cluster.node_at(place.id) else { return };
        place.rank.0 = (self.penalty(place.load, self.pools[place.pool].key.size) * 1e12) as i64;
        if self.settings.ties == Ties::Random {
            place.rank.1 = self.tie_breaks.bits() as u32;
        }
        self.pools[place.pool].nodes.insert(place.rank, place.id, room::free_on(view));
        if self.places.len() <= place.id.index() {
            self.places.resize(place.id.index() + 1, None);
        }
        self.places[place.id.index()] = Some(place);
    }
}
