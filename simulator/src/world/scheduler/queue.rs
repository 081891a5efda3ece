//! The pods that wait for a node.
//!
//! Pods with equal needs stand in one *line* and share its verdict. A line whose first pod fits
//! nowhere is *parked* until something could help it. Lines that differ only in their requests
//! form a *class* and are parked in one tree, so that capacity which a finished job frees is given
//! out at once, however long the backlog is.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_engine::NodeId;
use ebbtide_engine::model::{Labels, Name, Pod, Rules, Shape, Shared, Uid};
use ebbtide_engine::placement::{Filters, OwnClaims};
use foldhash::HashMap;
use slab::Slab;

use super::capacity;
use super::fit_tree::{Capacity, FitTree};
use super::node_index::RulesId;
use crate::world::pod::Ticket;

/// While there are no more lines than this, one that empties is kept for the next such pod.
const LINES_KEPT: usize = 64;

#[derive(Clone)]
pub(super) struct Queued {
    pub pod: Arc<Pod>,
    pub gang: Option<Arc<[Uid]>>,
}

/// What pods must share, requests aside, to be judged alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClassKey {
    pub rules: Shared<Rules>,
    pub namespace: Name,
    pub labels: Shared<Labels>,
    pub is_workload: bool,
    pub only_on: Option<usize>,
    pub own_claims: OwnClaims,
    pub gang_size: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Reach {
    Only(NodeId),
    Any(RulesId),
}

pub(super) struct Class {
    pub key: ClassKey,
    pub reach: Reach,
    /// Of all its parked lines.
    pub rejected_by: Filters,
    /// During a pass: no node that gained free capacity has more than this.
    pub offer: Capacity,
    pods: usize,
    lines: HashMap<Shared<Shape>, usize>,
    /// By first ticket, with each line's need negated so that the smallest has the most "capacity".
    parked: FitTree<Ticket, usize>,
}

struct Line {
    class: usize,
    /// In order of ticket.
    pods: VecDeque<(Ticket, Queued)>,
    parked: bool,
}

/// The first pod of a line, whose turn has come.
pub(super) struct Turn {
    pub ticket: Ticket,
    pub pod: Arc<Pod>,
    pub gang: Option<Arc<[Uid]>>,
    pub class: usize,
    /// If so, it can fit only the nodes that have gained free capacity.
    pub was_parked: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    pub classes: Slab<Class>,
    /// The classes with parked lines, and those of them that have volumes, spread or affinity.
    pub parked: BTreeSet<usize>,
    pub parked_and_particular: BTreeSet<usize>,
    class_ids: HashMap<ClassKey, usize>,
    lines: Slab<Line>,
    turns: BTreeSet<Ticket>,
    positions_issued: i64,
}

impl Queue {
    pub(super) fn push(
        &mut self,
        key: ClassKey,
        reach: impl FnOnce() -> Reach,
        queued: Queued,
    ) -> Ticket {
        let (is_workload, priority) = (key.is_workload, Reverse(key.rules.priority));
        let class = *self.class_ids.entry(key).or_insert_with_key(|key| {
            let (lines, parked, rejected_by, offer) = Default::default();
            self.classes.insert(Class {
                key: key.clone(),
                reach: reach(),
                rejected_by,
                offer,
                pods: 0,
                lines,
                parked,
            })
        });
        let new_line = || self.lines.insert(Line { class, pods: VecDeque::new(), parked: false });
        let lines = &mut self.classes[class].lines;
        let line = match lines.get(&queued.pod.shape) {
            Some(&line) => line,
            None => *lines.entry(queued.pod.shape.clone()).or_insert_with(new_line),
        };
        self.positions_issued += 1;
        let ticket = Ticket { is_workload, priority, position: self.positions_issued, line };
        if self.lines[line].pods.is_empty() {
            self.turns.insert(ticket);
        }
        self.lines[line].pods.push_back((ticket, queued));
        self.classes[class].pods += 1;
        ticket
    }

    /// Puts a pod before all others of its priority, and returns its new ticket.
    pub(super) fn move_to_front(&mut self, ticket: Ticket) -> Ticket {
        let Some(at) = self.find(ticket) else { return ticket };
        self.unfile(ticket.line);
        self.positions_issued += 1;
        let new = Ticket { position: -self.positions_issued, ..ticket };
        let pods = &mut self.lines[ticket.line].pods;
        if let Some((_, queued)) = pods.remove(at) {
            pods.push_front((new, queued));
        }
        self.file(ticket.line);
        new
    }

    /// Where a pod stands in its line.
    fn find(&self, ticket: Ticket) -> Option<usize> {
        self.lines[ticket.line].pods.binary_search_by_key(&ticket, |(own, _)| *own).ok()
    }

    /// The line stays parked if it was.
    pub(super) fn remove(&mut self, ticket: Ticket) {
        let Some(at) = self.find(ticket) else { return };
        self.unfile(ticket.line);
        let is_kept = self.lines.len() <= LINES_KEPT;
        let Line { class, pods, parked } = &mut self.lines[ticket.line];
        let own = &mut self.classes[*class];
        own.pods -= 1;
        if own.pods == 0 {
            own.rejected_by = Filters::default();
        }
        let (class, removed) = (*class, pods.remove(at));
        match removed.filter(|_| pods.is_empty()) {
            Some(_) if is_kept && own.key.is_workload => *parked = false,
            Some((_, last)) => self.drop_line(class, ticket.line, &last.pod.shape),
            None => self.file(ticket.line),
        }
    }

    fn drop_line(&mut self, class: usize, line: usize, shape: &Shared<Shape>) {
        self.lines.remove(line);
        self.classes[class].lines.remove(shape);
        if self.classes[class].lines.is_empty() {
            self.class_ids.remove(&self.classes.remove(class).key);
        }
    }

    pub(super) fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    /// Follow it with [`Self::remove`] or [`Self::park`].
    pub(super) fn next_turn(&mut self) -> Option<Turn> {
        let ticket = self.turns.pop_first()?;
        let line = &self.lines[ticket.line];
        let Queued { pod, gang } = line.pods[0].1.clone();
        Some(Turn { ticket, pod, gang, class: line.class, was_parked: line.parked })
    }

    pub(super) fn park(&mut self, ticket: Ticket) {
        self.set_parked(ticket.line, true);
    }

    /// Gives every line of the class a turn.
    pub(super) fn unpark(&mut self, class: usize) {
        for line in self.classes[class].lines.values().copied().collect::<Vec<_>>() {
            self.set_parked(line, false);
        }
        self.classes[class].rejected_by = Filters::default();
    }

    /// Gives a turn to the class's first parked line past `after` that its offer has capacity for.
    pub(super) fn offer_turn(&mut self, class: usize, after: Option<Ticket>) {
        let Some(class) = self.classes.get(class) else { return };
        if let Some((ticket, _)) =
            class.parked.first([after, None], &negated(class.offer), &mut |_| true)
        {
            self.turns.insert(ticket);
        }
    }

    pub(super) fn cancel_offers(&mut self) {
        self.turns.retain(|ticket| !self.lines[ticket.line].parked);
    }

    /// The first pod of each line of workloads with a higher priority than this.
    pub(super) fn first_pods_above(&self, priority: i32) -> impl Iterator<Item = &Pod> {
        let classes = self.classes.iter().map(|(_, class)| class);
        let higher = classes
            .filter(move |class| class.key.is_workload && class.key.rules.priority > priority);
        let lines = higher.flat_map(|class| class.lines.values());
        lines.filter_map(|&line| Some(&*self.lines[line].pods.front()?.1.pod))
    }

    /// A parked pod that stands for its class.
    pub(super) fn parked_pod(&self, class: usize) -> Option<&Pod> {
        let (_, line) =
            self.classes[class].parked.first([None; 2], &[i64::MIN; 4], &mut |_| true)?;
        self.lines[line].pods.front().map(|(_, queued)| &*queued.pod)
    }

    fn set_parked(&mut self, line: usize, parked: bool) {
        if self.lines[line].parked != parked {
            self.unfile(line);
            self.lines[line].parked = parked;
            self.file(line);
        }
    }

    /// Takes a line from where its first ticket has it: among the turns, or parked.
    fn unfile(&mut self, line: usize) {
        let Line { class, pods, parked } = &self.lines[line];
        self.turns.remove(&pods[0].0);
        if *parked {
            self.classes[*class].parked.remove(pods[0].0);
            if self.classes[*class].parked.is_empty() {
                self.parked.remove(class);
                self.parked_and_particular.remove(class);
            }
        }
    }

    fn file(&mut self, line: usize) {
        let Line { class, ref pods, parked } = self.lines[line];
        let (first, Queued { pod, .. }) = &pods[0];
        if !parked {
            self.turns.insert(*first);
            return;
        }
        self.classes[class].parked.insert(*first, line, negated(capacity::needed_by(pod)));
        self.parked.insert(class);
        if !pod.shape.rules.volumes.is_empty() || pod.shape.rules.reads_other_pods() {
            self.parked_and_particular.insert(class);
        }
    }
}

fn negated(capacity: Capacity) -> Capacity {
    capacity.map(|amount| -amount)
}
