//! The simulated kube-scheduler: a queue of pods, an index of nodes, and the engine's placement
//! routine between them.

mod fit_tree;
mod gang;
mod node_index;
mod preemption;
mod queue;
mod room;
mod score;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Pod, Uid};
use ebbtide_engine::placement::{Change, Filter, OwnClaims, Probe, Retry};
use ebbtide_engine::{Cluster, NodeId};

use crate::scenario::SchedulerSettings;
use fit_tree::{Room, widest};
use node_index::NodeIndex;
use preemption::Started;
use queue::{ClassKey, Queue, Queued, Reach, Turn};
pub(crate) use queue::{Gang, Ticket};

/// Up to this many nodes with new room are tried one by one, and more through the index.
const FEW_NODES: usize = 8;

pub(crate) struct Placement {
    pub pod: Uid,
    pub node: NodeId,
    /// Residents that must be gone first.
    pub victims: Vec<Uid>,
}

pub(crate) struct Scheduler {
    nodes: NodeIndex,
    queue: Queue,
    /// Nodes that may have gained room since the last pass began, and those that it began with.
    freed: Vec<NodeId>,
    on_offer: Vec<NodeId>,
    /// Parked classes that may now fit anywhere.
    woken: BTreeSet<usize>,
    residents_by_priority: BTreeMap<i32, u64>,
    /// The rest of a gang whose first pod has been handed out, in reverse.
    gang_placements: Vec<Placement>,
}

impl Scheduler {
    pub(crate) fn new(settings: SchedulerSettings, seed: u64) -> Self {
        let (queue, freed, on_offer, woken, residents_by_priority) = Default::default();
        Self {
            nodes: NodeIndex::new(settings, seed),
            queue,
            freed,
            on_offer,
            woken,
            residents_by_priority,
            gang_placements: Vec::new(),
        }
    }

    pub(crate) fn node_changed(&mut self, cluster: &Cluster, id: NodeId) {
        self.nodes.put_node(cluster, id);
        self.note_room(id);
    }

    pub(crate) fn node_gone(&mut self, id: NodeId) {
        self.nodes.remove_node(id);
    }

    pub(crate) fn pod_placed(&mut self, cluster: &Cluster, id: NodeId, pod: &Pod) {
        self.nodes.count_pod(cluster, id, pod, 1);
        *self.residents_by_priority.entry(pod.shape.rules.priority).or_default() += 1;
    }

    pub(crate) fn pod_left(&mut self, cluster: &Cluster, id: NodeId, pod: &Pod) {
        self.nodes.count_pod(cluster, id, pod, -1);
        *self.residents_by_priority.entry(pod.shape.rules.priority).or_insert(1) -= 1;
        self.note_room(id);
    }

    /// Only parked lines need telling; the others will see it on their turn.
    fn note_room(&mut self, id: NodeId) {
        if !self.queue.parked.is_empty() {
            self.freed.push(id);
        }
    }

    pub(crate) fn has_new_room(&self) -> bool {
        !self.freed.is_empty()
    }

    pub(crate) fn has_parked_pods(&self) -> bool {
        !self.queue.parked.is_empty()
    }

    /// Takes in any change to the cluster, for what it means beyond room on its own node.
    pub(crate) fn notice(&mut self, cluster: &Cluster, change: Change<'_>) {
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

    pub(crate) fn enqueue(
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
            only_on
                .map_or_else(|| Reach::Any(self.nodes.register(cluster, &rules.nodes)), Reach::Only)
        };
        self.queue.push(key, reach, Queued { pod, gang: gang.map(|gang| gang.pods.clone()) })
    }

    /// Puts a pod before all others of its priority. Not to be called during a pass.
    pub(crate) fn move_to_front(&mut self, ticket: Ticket) -> Ticket {
        self.queue.move_to_front(ticket)
    }

    /// Takes a pod out of the queue. Not to be called during a pass.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) {
        self.queue.remove(ticket);
    }

    pub(crate) fn has_work(&self) -> bool {
        self.queue.has_turns() || !self.freed.is_empty() || !self.woken.is_empty()
    }

    /// Starts a pass. Call [`Self::next_placement`] until it gives `None`, placing each pod.
    pub(crate) fn begin_pass(&mut self, cluster: &Cluster) {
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

    /// Whether a class was woken, whose pods may come before the next in turn. A gang is never parted.
    pub(crate) fn has_woken_pods(&self) -> bool {
        !self.woken.is_empty() && self.gang_placements.is_empty()
    }

    /// Ends a pass early. The next one makes its offers again.
    pub(crate) fn break_off_pass(&mut self) {
        self.freed.append(&mut self.on_offer);
        self.queue.cancel_offers();
    }

    /// `cluster` is changed only on trial.
    pub(crate) fn next_placement(
        &mut self,
        cluster: &mut Cluster,
        started: Started<'_>,
    ) -> Option<Placement> {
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
                self.preempt(cluster, &turn, started)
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

    /// A pod that `was_parked` can fit only the nodes that have gained room.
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
        self.nodes.best(rules, pod, &mut fits)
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
        let room_on = if self.may_preempt(class) { |_: &_| [i64::MAX; 4] } else { room::free_on };
        let rooms = reachable.filter_map(|&id| cluster.node_at(id)).map(room_on);
        self.queue.classes[class].offer = rooms.fold(Room::default(), widest);
    }
}
