//! The simulated kube-scheduler: a queue of pods, an index of nodes, and the engine's placement
//! routine between them. `score` and `peer_scores` rank the nodes that fit.

mod back_off;
mod bindings;
mod capacity;
mod fit_tree;
mod gang;
mod node_index;
mod nominations;
mod peer_scores;
mod preemption;
mod queue;
mod score;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Pod, Uid};
use ebbtide_engine::placement::{Change, Filter, OwnClaims, Probe, Retry};
use ebbtide_engine::{Cluster, NodeId};

use super::context::Context;
use super::pod::{Gang, Stage, Ticket};
use crate::scenario::SchedulerSettings;
use back_off::BackOffQueue;
use fit_tree::{Capacity, widest};
use node_index::NodeIndex;
use peer_scores::PeerScores;
use preemption::Started;
use queue::{ClassKey, Queue, Queued, Reach, Turn};

/// Up to this many nodes with newly freed capacity are tried one by one, and more through the index.
const FEW_NODES: usize = 8;

pub(crate) struct Placement {
    pub pod: Uid,
    pub node: NodeId,
    /// Residents that must be gone first.
    pub victims: Vec<Uid>,
}

pub(crate) struct Scheduler {
    nodes: NodeIndex,
    peers: PeerScores,
    queue: Queue,
    /// Nodes that may have gained free capacity since the last pass began, and those that it began with.
    freed: Vec<NodeId>,
    on_offer: Vec<NodeId>,
    /// Parked classes that may now fit anywhere.
    woken: BTreeSet<usize>,
    residents_by_priority: BTreeMap<i32, u64>,
    /// The rest of a gang whose first pod has been handed out, in reverse.
    gang_placements: Vec<Placement>,
    /// `None` under `scheduler.order: arrival`.
    back_off: Option<BackOffQueue>,
    /// The pods that have preempted others, each with its victims that are still there.
    nominees: BTreeMap<Uid, Vec<Uid>>,
    /// The waiting pods that somebody else has nominated to a node.
    nominated: BTreeSet<Uid>,
}

impl Scheduler {
    pub(crate) fn new(settings: SchedulerSettings, seed: u64) -> Self {
        Self {
            nodes: NodeIndex::new(settings, seed),
            peers: PeerScores::new(settings.default_spreading),
            queue: Queue::default(),
            freed: Vec::new(),
            on_offer: Vec::new(),
            woken: BTreeSet::new(),
            residents_by_priority: BTreeMap::new(),
            gang_placements: Vec::new(),
            back_off: settings.backs_off().then(BackOffQueue::default),
            nominees: BTreeMap::new(),
            nominated: BTreeSet::new(),
        }
    }

    pub(crate) fn node_changed(&mut self, cluster: &Cluster, name: &str) {
        if let Some(id) = cluster.node_id(name) {
            self.nodes.put_node(cluster, id);
            self.capacity_freed(id);
        }
    }

    /// The node is about to be deleted.
    pub(crate) fn node_gone(&mut self, cluster: &Cluster, name: &str) {
        if let Some(id) = cluster.node_id(name) {
            self.nodes.remove_node(id);
        }
    }

    /// Only parked lines need telling; the others will see it on their turn.
    fn capacity_freed(&mut self, id: NodeId) {
        if !self.queue.parked.is_empty() {
            self.freed.push(id);
        }
    }

    /// Takes in any change to the cluster, for what it means beyond free capacity on its own node.
    pub(crate) fn object_changed(&mut self, cluster: &Cluster, change: Change<'_>) {
        if self.queue.parked.is_empty() {
            return;
        }
        let Queue { parked, parked_and_particular, classes, .. } = &self.queue;
        for &class in if change.may_help_plain_pods_elsewhere(cluster) {
            parked
        } else {
            parked_and_particular
        } {
            let Some(pod) = self.queue.parked_pod(class) else { continue };
            match change.retry(cluster, pod, classes[class].rejected_by) {
                Retry::Nowhere => {}
                Retry::OnNode(name) => self.freed.extend(cluster.node_id(name)),
                Retry::Everywhere => drop(self.woken.insert(class)),
            }
        }
    }

    fn enqueue(
        &mut self,
        cluster: &Cluster,
        pod: Arc<Pod>,
        only_on: Option<NodeId>,
        gang: Option<&Gang>,
    ) -> Ticket {
        let rules = pod.shape.rules.clone();
        let key = ClassKey {
            rules: rules.clone(),
            namespace: pod.namespace.clone(),
            labels: gang.map_or(&pod.labels, |gang| &gang.labels).clone(),
            is_workload: !pod.is_daemon(),
            only_on: only_on.map(NodeId::index),
            own_claims: OwnClaims::of(cluster, &pod),
            gang_size: gang.map(|gang| gang.pods.len()),
        };
        let reach = || {
            self.nodes.register_spread(cluster, &rules.spread);
            only_on
                .map_or_else(|| Reach::Any(self.nodes.register(cluster, &rules.nodes)), Reach::Only)
        };
        self.queue.push(key, reach, Queued { pod, gang: gang.map(|gang| gang.pods.clone()) })
    }

    pub(crate) fn has_work(&self) -> bool {
        self.queue.has_turns() || !self.freed.is_empty() || !self.woken.is_empty()
    }

    /// Starts a pass. Call [`Self::next_placement`] until it gives `None`, placing each pod.
    pub(crate) fn begin_pass(&mut self, ctx: &mut Context<'_>) {
        if !self.freed.is_empty() {
            self.reorder_by_back_off(ctx);
        }
        let cluster = &ctx.api.cluster;
        while let Some(class) = self.woken.pop_first() {
            if self.queue.parked.contains(&class) {
                self.queue.unpark(class);
            }
        }
        self.on_offer.clear();
        std::mem::swap(&mut self.freed, &mut self.on_offer);
        if self.on_offer.is_empty() {
            return;
        }
        self.on_offer.sort_unstable();
        self.on_offer.dedup();
        for class in self.queue.parked.iter().copied().collect::<Vec<_>>() {
            self.measure_offer(cluster, class);
            self.queue.offer_turn(class, None);
        }
    }

    fn reorder_by_back_off(&mut self, ctx: &mut Context<'_>) {
        let Some(back_off) = &mut self.back_off else { return };
        let pods = &mut ctx.api.pods;
        back_off.retain_from(0, |pod| pods.get(pod).is_some_and(|record| record.is_queued()));
        for pod in back_off.try_all(ctx.now) {
            if let Some(Stage::Queued(ticket)) = pods.get_mut(&pod).map(|record| &mut record.stage)
            {
                *ticket = self.queue.move_to_front(*ticket);
            }
        }
    }

    /// Returns whether the pass goes on. If not, the next pass offers the same nodes again.
    pub(crate) fn continue_pass_after(&mut self, placement: &Placement) -> bool {
        // The pods of a woken class may come before the next in turn, but a gang is never split.
        let has_woken_pods = !self.woken.is_empty() && self.gang_placements.is_empty();
        // Victims must be known to be terminating before the next pod is judged.
        let goes_on = placement.victims.is_empty() && !has_woken_pods;
        if !goes_on {
            self.freed.append(&mut self.on_offer);
            self.queue.cancel_offers();
        }
        goes_on
    }

    pub(crate) fn end_pass(&mut self, ctx: &Context<'_>) {
        if let Some(back_off) = &mut self.back_off {
            back_off
                .end_first_tries(|pod| ctx.api.pods.get(pod).is_some_and(|own| own.is_queued()));
        }
    }

    /// The cluster is changed only on trial.
    pub(crate) fn next_placement(&mut self, ctx: &mut Context<'_>) -> Option<Placement> {
        let cluster = &mut ctx.api.cluster;
        let started = |uid: &Uid| match ctx.api.pods.get(uid).map(|record| record.stage) {
            Some(Stage::Running { since, .. }) => since,
            _ => ctx.now,
        };
        if let Some(placement) = self.gang_placements.pop() {
            return Some(placement);
        }
        loop {
            let turn = self.queue.next_turn()?;
            let placement = if let Some(gang) = &turn.gang {
                self.gang_placements = self.place_gang(cluster, gang, turn.class);
                self.gang_placements.pop()
            } else if let Some(node) = self.choose(cluster, &turn.pod, turn.class, turn.was_parked)
            {
                Some(Placement { pod: turn.pod.uid.clone(), node, victims: Vec::new() })
            } else {
                self.preempt(cluster, &turn, &started)
            };
            if placement.is_some() {
                self.queue.remove(turn.ticket);
            } else {
                self.queue.park(turn.ticket);
            }
            if turn.was_parked {
                if placement.is_none() {
                    self.measure_offer(cluster, turn.class);
                }
                self.queue.offer_turn(turn.class, Some(turn.ticket));
            }
            if placement.is_some() {
                return placement;
            }
        }
    }

    /// A pod that `was_parked` can fit only the nodes that have gained free capacity.
    fn choose(
        &mut self,
        cluster: &Cluster,
        pod: &Pod,
        class: usize,
        was_parked: bool,
    ) -> Option<NodeId> {
        let class = &mut self.queue.classes[class];
        let probe = Probe::new(cluster, pod);
        if probe.is_refused() {
            class.rejected_by.add(Filter::PreFilter);
            return None;
        }
        let mut fits = |id| {
            let verdict = cluster.node_at(id).map(|view| probe.check(view));
            verdict.is_some_and(|verdict| {
                verdict.map_err(|filter| class.rejected_by.add(filter)).is_ok()
            })
        };
        let rules = match class.reach {
            Reach::Only(id) => return fits(id).then_some(id),
            Reach::Any(rules) => rules,
        };
        if was_parked && self.on_offer.len() <= FEW_NODES {
            let mut fitting = self.on_offer.iter().copied().filter(|&id| fits(id));
            if let (only, None) = (fitting.next(), fitting.next()) {
                return only;
            }
        }
        let mut has_skipped_a_zone = false;
        let is_too_skewed = |id| {
            let view = cluster.node_at(id);
            let is_skipped = view.is_some_and(|view| probe.skew_rules_out_zone_of(view));
            has_skipped_a_zone |= is_skipped;
            is_skipped
        };
        let Some(by_resources) = self.nodes.best(cluster, rules, pod, is_too_skewed, &mut fits)
        else {
            if has_skipped_a_zone {
                class.rejected_by.add(Filter::PodTopologySpread);
            }
            return None;
        };
        if !self.peers.apply_to(cluster, pod) {
            return Some(by_resources);
        }
        let feasible = self.nodes.some_feasible(rules, &mut fits);
        self.nodes.best_of(rules, pod, &feasible, &self.peers.scores(cluster, pod, &feasible))
    }

    fn may_preempt(&self, class: usize) -> bool {
        let ClassKey { rules, gang_size, .. } = &self.queue.classes[class].key;
        !rules.never_preempts
            && gang_size.is_none()
            && self.residents_by_priority.range(..rules.priority).any(|(_, count)| *count > 0)
    }

    fn preempt(
        &mut self,
        cluster: &mut Cluster,
        turn: &Turn,
        started: Started<'_>,
    ) -> Option<Placement> {
        if !self.may_preempt(turn.class)
            || Probe::ignoring_other_pods(cluster, &turn.pod).is_refused()
        {
            return None;
        }
        let class = &mut self.queue.classes[turn.class];
        let nodes = match class.reach {
            Reach::Only(id) => vec![id],
            Reach::Any(_) if turn.was_parked => self.on_offer.clone(),
            Reach::Any(_) => cluster.nodes().map(|(id, _)| id).collect(),
        };
        preemption::plan(cluster, &turn.pod, &nodes, started, &mut class.rejected_by)
    }

    fn measure_offer(&mut self, cluster: &Cluster, class: usize) {
        let reach = self.queue.classes[class].reach;
        let reachable = self.on_offer.iter().filter(|&&id| match reach {
            Reach::Only(only) => id == only,
            Reach::Any(rules) => self.nodes.admits(rules, id),
        });
        let free_on =
            if self.may_preempt(class) { |_: &_| [i64::MAX; 4] } else { capacity::free_on };
        let capacities = reachable.filter_map(|&id| cluster.node_at(id)).map(free_on);
        self.queue.classes[class].offer = capacities.fold(Capacity::default(), widest);
    }
}
