//! Finds the best node for a pod without looking at every node.
//!
//! Nodes of one size that every known set of node rules treats alike form a pool. Each pool is a
//! tree that knows the best scores below each branch, so a search costs about one descent for each
//! pool that admits the pod.

use std::collections::BTreeMap;

use ebbtide_engine::model::{
    Amount, HOSTNAME_LABEL, Name, NodeRules, Pod, Shared, Spread, TaintEffect,
};
use ebbtide_engine::{Cluster, NodeId, NodeView};
use foldhash::HashMap;

use super::capacity;
use super::fit_tree::{Capacity, FitTree, covers};
use super::score::{Load, Penalties, WHOLE_SCORE};
use crate::chance::Stream;
use crate::scenario::{SchedulerSettings, Scoring, Ties};

/// kube-scheduler's weights; allocation and balance have 1.
const TAINT_WEIGHT: f64 = 3.0;
const AFFINITY_WEIGHT: f64 = 2.0;
const FEWEST_SCORED: usize = 100;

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
    /// The values of `NodeIndex::topology_keys`.
    domains: Vec<Option<Name>>,
    /// By [`RulesId`].
    regards: Vec<Option<Regard>>,
}

/// The lowest bits of a score in a pool's tree, which break its ties.
const TIE_BITS: u32 = 28;
const TIE_MASK: u32 = (1 << TIE_BITS) - 1;

/// A node's place in its pool's tree: its load, its tie-break, of which the lowest wins, and when it
/// joined. As one number they compare without a branch.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(u128);

impl Rank {
    /// Each part of the `load` is within ±2^32.
    fn new(load: [i64; 2], tie: u32, joined: u32) -> Self {
        let [first, second] = load.map(|part| (part + (1 << 32)) as u128);
        Self((first << 34 | second) << (TIE_BITS + 32)).with(tie, joined)
    }

    fn with(self, tie: u32, joined: u32) -> Self {
        let load = self.0 >> (TIE_BITS + 32);
        Self((load << TIE_BITS | u128::from(tie)) << 32 | u128::from(joined))
    }

    fn tie(self) -> u32 {
        (self.0 >> 32) as u32 & TIE_MASK
    }

    fn joined(self) -> u32 {
        self.0 as u32
    }
}

/// The dimensions of a pool's tree after those of [`Capacity`]: a node's score for allocation, and that
/// with its skew taken off and added.
const ALLOCATION: usize = 4;
const IF_CPU_LEADS: usize = 5;
const IF_MEMORY_LEADS: usize = 6;

/// The best node of one pool.
struct Finalist {
    id: NodeId,
    regard: Regard,
    penalty: i64,
    tie: u32,
}

struct Pool {
    key: PoolKey,
    nodes: FitTree<Rank, NodeId, 7>,
}

#[derive(Clone, Copy)]
struct Place {
    id: NodeId,
    pool: usize,
    rank: Rank,
    load: Load,
    is_in_tree: bool,
}

pub(super) struct NodeIndex {
    settings: SchedulerSettings,
    tie_breaks: Stream,
    /// Those that pods are spread by, except the host name.
    topology_keys: Vec<Name>,
    rules: Vec<Shared<NodeRules>>,
    rule_ids: HashMap<Shared<NodeRules>, RulesId>,
    pools: Vec<Pool>,
    pool_ids: BTreeMap<PoolKey, usize>,
    /// By [`RulesId`], the pools that the rules admit.
    pools_by_rules: Vec<Vec<usize>>,
    /// By [`NodeId::index`].
    places: Vec<Option<Place>>,
    /// The least that any pod has needed in each dimension. A node with less is in no tree, and
    /// nor is one that no rules admit.
    least_need: Capacity,
    next_place: usize,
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

/// `other_score` takes a finalist's position.
fn winner(finalists: &[Finalist], other_score: impl Fn(usize) -> f64) -> Option<NodeId> {
    // As in kube-scheduler, each of these is scaled by its highest value among feasible nodes.
    let highest = |of: fn(&Regard) -> u32| {
        f64::from(finalists.iter().map(|finalist| of(&finalist.regard)).fold(1, u32::max))
    };
    let most_taints = highest(|regard| regard.disliked_taints);
    let most_preference = highest(|regard| regard.preference);
    let scored =
        finalists.iter().enumerate().map(|(position, Finalist { id, regard, penalty, tie })| {
            let score = AFFINITY_WEIGHT * f64::from(regard.preference) / most_preference
                - TAINT_WEIGHT * f64::from(regard.disliked_taints) / most_taints
                - *penalty as f64 / WHOLE_SCORE as f64;
            (score + other_score(position), tie, *id)
        });
    scored.min_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1))).map(|(.., id)| id)
}

impl Pool {
    /// With `pivot`, nodes of equal load are tried from that tie-break on, in a circle.
    fn finalist(
        &self,
        regard: Regard,
        pod: &Pod,
        settings: &SchedulerSettings,
        pivot: Option<u32>,
        fits: &mut impl FnMut(NodeId) -> bool,
    ) -> Option<Finalist> {
        let load = Load::of(pod);
        let added = load.penalties(self.key.size, settings);
        let skew = (!load.is_best_effort()).then_some(added.skew << TIE_BITS);
        let score = |of: &[i64; 7]| match skew {
            Some(skew) => (of[IF_CPU_LEADS] - skew).min(of[IF_MEMORY_LEADS] + skew),
            None => of[ALLOCATION],
        };
        let need = capacity::needed_by(pod);
        let (score, rank, id) = self.nodes.best(&need, &score, fits)?;
        let past_pivot = pivot.filter(|&pivot| pivot > rank.tie()).and_then(|pivot| {
            let bounds = [rank.with(pivot, 0), rank.with(TIE_MASK, u32::MAX)];
            self.nodes.first(bounds.map(Some), &need, fits)
        });
        let (rank, id) = past_pivot.unwrap_or((rank, id));
        Some(Finalist {
            id,
            regard,
            penalty: added.allocation + (-score >> TIE_BITS),
            tie: rank.tie().wrapping_sub(pivot.unwrap_or(0)) & TIE_MASK,
        })
    }
}

impl NodeIndex {
    pub(super) fn new(settings: SchedulerSettings, seed: u64) -> Self {
        Self {
            settings,
            tie_breaks: Stream::new(seed, "ties", ""),
            topology_keys: Vec::new(),
            rules: Vec::new(),
            rule_ids: HashMap::default(),
            pools: Vec::new(),
            pool_ids: BTreeMap::new(),
            pools_by_rules: Vec::new(),
            places: Vec::new(),
            least_need: [i64::MAX; 4],
            next_place: 0,
            joined: 0,
        }
    }

    /// Adds a node, or takes in a change to its object.
    pub(super) fn put_node(&mut self, cluster: &Cluster, id: NodeId) {
        let Some(view) = cluster.node_at(id) else { return };
        let node = view.node();
        let pool = self.pool_for(PoolKey {
            size: [node.allocatable.cpu, node.allocatable.memory],
            domains: self.topology_keys.iter().map(|key| node.labels.get(key).cloned()).collect(),
            regards: self.rules.iter().map(|rules| regard(rules, view)).collect(),
        });
        let place = self.take(id).unwrap_or_else(|| {
            self.joined += 1;
            let rank = Rank::default().with(0, self.joined);
            Place { id, pool, rank, load: Load::default(), is_in_tree: false }
        });
        self.file(cluster, Place { pool, ..place });
    }

    pub(super) fn remove_node(&mut self, id: NodeId) {
        self.take(id);
    }

    /// `pod` has come onto the node (`sign` 1) or left it (-1).
    pub(super) fn count_pod(&mut self, cluster: &Cluster, id: NodeId, pod: &Pod, sign: Amount) {
        if let Some(mut place) = self.take(id) {
            place.load.add(Load::of(pod), sign);
            self.file(cluster, place);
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
        self.pools_by_rules = vec![Vec::new(); self.rules.len()];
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

    /// Splits the pools by the constraints' domains, so that a search can skip whole domains.
    pub(super) fn register_spread(&mut self, cluster: &Cluster, constraints: &[Spread]) {
        for key in constraints.iter().map(|own| &own.topology_key) {
            if *key != HOSTNAME_LABEL && !self.topology_keys.contains(key) {
                self.topology_keys.push(key.clone());
                for (id, _) in cluster.nodes() {
                    if self.places.get(id.index()).is_some_and(Option::is_some) {
                        self.put_node(cluster, id);
                    }
                }
            }
        }
    }

    pub(super) fn admits(&self, rules: RulesId, id: NodeId) -> bool {
        let place = self.places.get(id.index()).copied().flatten();
        place.is_some_and(|place| self.pools[place.pool].key.regards[rules.0].is_some())
    }

    /// The node with the highest score among those that `fits` accepts. A pool is skipped if
    /// `is_too_skewed` holds for one of its nodes.
    pub(super) fn best(
        &mut self,
        cluster: &Cluster,
        rules: RulesId,
        pod: &Pod,
        mut is_too_skewed: impl FnMut(NodeId) -> bool,
        fits: &mut impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        self.allow_for(cluster, capacity::needed_by(pod));
        // Without it, a node that drew a high tie-break would lose every tie while it stays empty.
        let pivot = self.draw_tie();
        let mut finalists = self.pools_by_rules[rules.0].iter().filter_map(|&pool| {
            let pool = &self.pools[pool];
            if !pod.shape.rules.spread.is_empty() && is_too_skewed(pool.nodes.any()?) {
                return None;
            }
            pool.finalist(pool.key.regards[rules.0]?, pod, &self.settings, pivot, fits)
        });
        let first = finalists.next()?;
        let Some(second) = finalists.next() else { return Some(first.id) };
        winner(&Vec::from_iter([first, second].into_iter().chain(finalists)), |_| 0.0)
    }

    /// As many nodes as kube-scheduler looks for before it scores them, from where it last stopped.
    pub(super) fn some_feasible(
        &mut self,
        rules: RulesId,
        fits: &mut impl FnMut(NodeId) -> bool,
    ) -> Vec<NodeId> {
        let nodes = self.places.len();
        let percent = 50usize.saturating_sub(nodes / 125).max(5);
        let wanted = (nodes * percent / 100).max(FEWEST_SCORED);
        let mut feasible = Vec::new();
        for _ in 0..nodes {
            self.next_place = (self.next_place + 1) % nodes;
            let place = self.places[self.next_place]
                .filter(|own| self.pools[own.pool].key.regards[rules.0].is_some());
            feasible.extend(place.map(|own| own.id).filter(|id| fits(*id)));
            if feasible.len() == wanted {
                break;
            }
        }
        feasible
    }

    /// The best of `nodes`, which have the `other_scores` beside those of this index.
    pub(super) fn best_of(
        &mut self,
        rules: RulesId,
        pod: &Pod,
        nodes: &[NodeId],
        other_scores: &[f64],
    ) -> Option<NodeId> {
        let load = Load::of(pod);
        let finalists = nodes.iter().map(|&id| {
            let place = self.places[id.index()]?;
            let tie = self.draw_tie().unwrap_or(place.rank.joined());
            let PoolKey { size, regards, .. } = &self.pools[place.pool].key;
            let [own, added] = [place.load, load].map(|load| load.penalties(*size, &self.settings));
            let skew = if load.is_best_effort() { 0 } else { (own.skew + added.skew).abs() };
            Some(Finalist {
                id,
                regard: regards[rules.0]?,
                penalty: own.allocation + added.allocation + skew,
                tie,
            })
        });
        winner(&finalists.collect::<Option<Vec<_>>>()?, |position| other_scores[position])
    }

    fn draw_tie(&mut self) -> Option<u32> {
        (self.settings.ties == Ties::Random).then(|| self.tie_breaks.bits() as u32 & TIE_MASK)
    }

    fn pool_for(&mut self, key: PoolKey) -> usize {
        *self.pool_ids.entry(key).or_insert_with_key(|key| {
            for (pools, regard) in self.pools_by_rules.iter_mut().zip(&key.regards) {
                pools.extend(regard.map(|_| self.pools.len()));
            }
            self.pools.push(Pool { key: key.clone(), nodes: FitTree::default() });
            self.pools.len() - 1
        })
    }

    fn take(&mut self, id: NodeId) -> Option<Place> {
        let place = self.places.get_mut(id.index())?.take()?;
        if place.is_in_tree {
            self.pools[place.pool].nodes.remove(place.rank);
        }
        Some(place)
    }

    fn file(&mut self, cluster: &Cluster, mut place: Place) {
        let Some(view) = cluster.node_at(place.id) else { return };
        let penalties = place.load.penalties(self.pools[place.pool].key.size, &self.settings);
        // Among nodes of like skew a subtree's bound is exact. But where the fullest nodes score
        // best, most of those do not fit, and it matters more that they stand together.
        let load = match self.settings.scoring {
            Scoring::LeastAllocated => [penalties.skew, penalties.allocation],
            Scoring::MostAllocated => [penalties.allocation, penalties.skew],
        };
        let joined = place.rank.joined();
        place.rank = Rank::new(load, self.draw_tie().unwrap_or(joined & TIE_MASK), joined);
        self.put_in_tree(view, &mut place, penalties);
        if self.places.len() <= place.id.index() {
            self.places.resize(place.id.index() + 1, None);
        }
        self.places[place.id.index()] = Some(place);
    }

    /// Unless no pod could use the node.
    fn put_in_tree(&mut self, view: &NodeView, place: &mut Place, penalties: Penalties) {
        let pool = &mut self.pools[place.pool];
        let free = capacity::free_on(view);
        place.is_in_tree =
            covers(&free, &self.least_need) && pool.key.regards.iter().any(Option::is_some);
        if !place.is_in_tree {
            return;
        }
        let Penalties { allocation, skew } = penalties;
        let score = |penalty: i64| -(penalty << TIE_BITS) - i64::from(place.rank.tie());
        let [cpu, memory, pods, devices] = free;
        let mut dimensions = [cpu, memory, pods, devices, 0, 0, 0];
        dimensions[ALLOCATION] = score(allocation);
        dimensions[IF_CPU_LEADS] = score(allocation + skew);
        dimensions[IF_MEMORY_LEADS] = score(allocation - skew);
        pool.nodes.insert(place.rank, place.id, dimensions);
    }

    /// Makes sure that every node which could hold this much is in its tree.
    fn allow_for(&mut self, cluster: &Cluster, need: Capacity) {
        if covers(&need, &self.least_need) {
            return;
        }
        for (least, need) in self.least_need.iter_mut().zip(need) {
            // A power of two, so that ever smaller pods seldom cause this look at every node.
            *least = (*least).min(need.checked_ilog2().map_or(0, |bits| 1 << bits));
        }
        let mut places = std::mem::take(&mut self.places);
        for place in places.iter_mut().flatten().filter(|place| !place.is_in_tree) {
            if let Some(view) = cluster.node_at(place.id) {
                let penalties =
                    place.load.penalties(self.pools[place.pool].key.size, &self.settings);
                self.put_in_tree(view, place, penalties);
            }
        }
        self.places = places;
    }
}
