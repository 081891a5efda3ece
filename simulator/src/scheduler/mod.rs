//! The simulated kube-scheduler: a queue, and an index of nodes.
//!
//! Waiting pods with equal needs stand in one *line* and share its verdict. A line whose first pod
//! fits nowhere is *parked* until some node gains room. Lines that differ only in their requests
//! are parked in one tree, so the room that a finished job frees finds its taker at once, however
//! long the backlog is.

mod fit_tree;
mod node_index;
mod room;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_engine::model::{Pod, Rules, Shape, Shared, Uid};
use ebbtide_engine::{Cluster, NodeId, placement};
use foldhash::HashMap;

use slab::Slab;

use crate::scenario::SchedulerSettings;
use fit_tree::{FitTree, Room, widest};
use node_index::{NodeIndex, RulesId};

/// A pod's place in the queue: daemons first, then in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    is_workload: bool,
    arrival: u64,
    line: usize,
}

/// What pods must share, requests aside, to be judged alike.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClassKey {
    rules: Shared<Rules>,
    is_workload: bool,
    only_on: Option<usize>,
}

struct Class {
    key: ClassKey,
    reach: Reach,
    lines: HashMap<Shared<Shape>, usize>,
    /// By first ticket, with each line's need negated so that the smallest has the most "room".
    parked: FitTree<Ticket, usize>,
    /// During a pass: no node that gained room has more than this.
    offer: Room,
}

#[derive(Clone, Copy)]
enum Reach {
    Only(NodeId),
    Any(RulesId),
}

struct Line {
    class: usize,
    /// In order of ticket.
    pods: VecDeque<(Ticket, Arc<Pod>)>,
    parked: bool,
}

#[derive(Clone, Copy)]
enum Turn {
    Line(usize),
    /// The next parked line of a class that might fit now.
    Parked(usize),
}

pub(crate) struct Scheduler {
    nodes: NodeIndex,
    classes: Slab<Class>,
    class_ids: HashMap<ClassKey, usize>,
    lines: Slab<Line>,
    turns: BTreeMap<Ticket, Turn>,
    with_parked_lines: BTreeSet<usize>,
    /// Nodes that may have gained room since the last pass began, and those that it began with.
    freed: Vec<NodeId>,
    on_offer: Vec<NodeId>,
    arrivals: u64,
}

impl Scheduler {
    pub(crate) fn new(settings: SchedulerSettings, seed: u64) -> Self {
        Self {
            nodes: NodeIndex::new(settings, seed),
            classes: Slab::default(),
            class_ids: HashMap::default(),
            lines: Slab::default(),
            turns: BTreeMap::new(),
            with_parked_lines: BTreeSet::new(),
            freed: Vec::new(),
            on_offer: Vec::new(),
            arrivals: 0,
        }
    }

    pub(crate) fn node_changed(&mut self, cluster: &Cluster, id: NodeId) {
        self.nodes.put_node(cluster, id);
        self.freed.push(id);
    }

    pub(crate) fn node_gone(&mut self, id: NodeId) {
        self.nodes.remove_node(id);
    }

    pub(crate) fn pod_placed(&mut self, cluster: &Cluster, id: NodeId, pod: &Pod) {
        self.nodes.count_pod(cluster, id, pod, 1);
    }

    pub(crate) fn pod_left(&mut self, cluster: &Cluster, id: NodeId, pod: &Pod) {
        self.nodes.count_pod(cluster, id, pod, -1);
        self.freed.push(id);
    }

    pub(crate) fn enqueue(
        &mut self,
        cluster: &Cluster,
        pod: Arc<Pod>,
        only_on: Option<NodeId>,
    ) -> Ticket {
        let is_workload = !pod.is_daemon();
        let key = ClassKey {
            rules: pod.shape.rules.clone(),
            is_workload,
            only_on: only_on.map(NodeId::index),
        };
        let class = *self.class_ids.entry(key).or_insert_with_key(|key| {
            let reach = match only_on {
                Some(id) => Reach::Only(id),
                None => Reach::Any(self.nodes.register(cluster, &key.rules.nodes)),
            };
            let (lines, parked) = Default::default();
            self.classes.insert(Class {
                key: key.clone(),
                reach,
                lines,
                parked,
                offer: Room::default(),
            })
        });
        let new_line = || self.lines.insert(Line { class, pods: VecDeque::new(), parked: false });
        let line = *self.classes[class].lines.entry(pod.shape.clone()).or_insert_with(new_line);
        self.arrivals += 1;
        let ticket = Ticket { is_workload, arrival: self.arrivals, line };
        let shape = pod.shape.clone();
        self.lines[line].pods.push_back((ticket, pod));
        if self.lines[line].pods.len() == 1 {
            self.file(line, &shape);
        }
        ticket
    }

    /// Takes a pod out of the queue. Not to be called during a pass.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) {
        let Ok(at) = self.lines[ticket.line].pods.binary_search_by_key(&ticket, |(own, _)| *own)
        else {
            return;
        };
        self.unfile(ticket.line);
        if let Some((_, pod)) = self.lines[ticket.line].pods.remove(at) {
            self.file(ticket.line, &pod.shape);
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !(self.turns.is_empty() && self.freed.is_empty())
    }

    /// Starts a pass. Call [`Self::next_binding`] until it gives `None`, placing each pod.
    pub(crate) fn begin_pass(&mut self, cluster: &Cluster) {
        self.on_offer.clear();
        std::mem::swap(&mut self.freed, &mut self.on_offer);
        if self.on_offer.is_empty() || self.with_parked_lines.is_empty() {
            return;
        }
        for class in self.with_parked_lines.iter().copied().collect::<Vec<_>>() {
            self.measure_offer(cluster, class);
            self.wake_next_parked(class, None);
        }
    }

    pub(crate) fn next_binding(&mut self, cluster: &Cluster) -> Option<(Uid, NodeId)> {
        loop {
            let (ticket, turn) = self.turns.pop_first()?;
            let (Turn::Line(line) | Turn::Parked(line)) = turn;
            let class = self.lines[line].class;
            let pod = self.lines[line].pods[0].1.clone();
            let chosen = self.choose(cluster, self.classes[class].reach, &pod);
            if let Turn::Parked(_) = turn {
                if chosen.is_none() {
                    self.measure_offer(cluster, class);
                }
                self.wake_next_parked(class, Some(ticket));
            }
            self.unfile(line);
            self.lines[line].parked = chosen.is_none();
            if chosen.is_some() {
                self.lines[line].pods.pop_front();
            }
            self.file(line, &pod.shape);
            if let Some(id) = chosen {
                return Some((pod.uid.clone(), id));
            }
        }
    }

    fn choose(&self, cluster: &Cluster, reach: Reach, pod: &Pod) -> Option<NodeId> {
        let mut fits = |id| cluster.node_at(id).is_some_and(|view| placement::fits(pod, view));
        match reach {
            Reach::Only(id) => fits(id).then_some(id),
            Reach::Any(rules) => self.nodes.best(rules, pod, &room::needed_by(pod), &mut fits),
        }
    }

    fn measure_offer(&mut self, cluster: &Cluster, class: usize) {
        let reach = self.classes[class].reach;
        let reachable = self.on_offer.iter().filter(|&&id| match reach {
            Reach::Only(only) => id == only,
            Reach::Any(rules) => self.nodes.admits(rules, id),
        });
        let rooms = reachable.filter_map(|&id| cluster.node_at(id)).map(room::free_on);
        self.classes[class].offer = rooms.fold(Room::default(), widest);
    }

    fn wake_next_parked(&mut self, class: usize, after: Option<Ticket>) {
        let class = &self.classes[class];
        if let Some((ticket, line)) =
            class.parked.first(after, &negated(class.offer), &mut |_| true)
        {
            self.turns.insert(ticket, Turn::Parked(line));
        }
    }

    /// Takes a line from where its first ticket has it: among the turns, or parked.
    fn unfile(&mut self, line: usize) {
        let Line { class, pods, parked } = &self.lines[line];
        let Some((first, _)) = pods.front() else { return };
        if !parked {
            self.turns.remove(first);
            return;
        }
        self.classes[*class].parked.remove(*first);
        if self.classes[*class].parked.is_empty() {
            self.with_parked_lines.remove(class);
        }
    }

    /// Puts a line back by its first ticket, or drops it if it is empty.
    fn file(&mut self, line: usize, shape: &Shared<Shape>) {
        let Line { class, ref pods, parked } = self.lines[line];
        match pods.front() {
            Some(&(first, ref pod)) if parked => {
                self.classes[class].parked.insert(first, line, negated(room::needed_by(pod)));
                self.with_parked_lines.insert(class);
            }
            Some(&(first, _)) => drop(self.turns.insert(first, Turn::Line(line))),
            None => {
                self.lines.remove(line);
                self.classes[class].lines.remove(shape);
                if self.classes[class].lines.is_empty() {
                    self.class_ids.remove(&self.classes.remove(class).key);
                }
            }
        }
    }
}

fn negated(room: Room) -> Room {
    room.map(|amount| -amount)
}
