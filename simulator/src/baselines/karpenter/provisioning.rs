//! The provisioner: it collects triggers into a batch, then launches what the pending pods need.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_engine::model::{Name, Uid};
use ebbtide_engine::{Instant, NodeId, Span};

use super::Karpenter;
use crate::baselines::requests::reason;
use crate::baselines::state::State;
use crate::scenario::karpenter::Flags;
use crate::wording::counted;

/// A pending pod, or a node that is being deleted, triggers the provisioner this often.
const RETRIGGER: Span = Span::from_secs(10);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Pod(Uid),
    Node(Name),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Trigger {
    at: Instant,
    is_repeated: bool,
    subject: Subject,
}

#[derive(Default)]
pub(super) struct Batcher {
    triggers: BinaryHeap<Reverse<Trigger>>,
    /// The times of the open batch's first and last trigger.
    batch: Option<(Instant, Instant)>,
    /// The version of the state in which a pass has done all that can be done, with its nominations.
    settled: Option<(u64, Vec<NodeId>)>,
}

impl Batcher {
    pub(super) fn watch_pod(&mut self, pod: Uid, at: Instant) {
        self.triggers.push(Reverse(Trigger { at, is_repeated: false, subject: Subject::Pod(pod) }));
    }

    pub(super) fn watch_node(&mut self, node: Name, at: Instant) {
        self.triggers.push(Reverse(Trigger {
            at,
            is_repeated: false,
            subject: Subject::Node(node),
        }));
    }

    fn end_of_batch(&self, flags: &Flags) -> Option<Instant> {
        let (first, last) = self.batch?;
        Some((last + flags.batch_idle_duration).min(first + flags.batch_max_duration))
    }

    pub(super) fn next_step(&self, flags: &Flags) -> Option<Instant> {
        let next_trigger = self.triggers.peek().map(|trigger| &trigger.0);
        // A new pod must be looked at in its own time, since it may soon have a node.
        let new = next_trigger.filter(|own| !own.is_repeated || self.batch.is_none());
        Instant::earliest([self.end_of_batch(flags), new.map(|own| own.at)])
    }

    /// Takes in the triggers so far, and returns whether a batch has ended.
    fn is_batch_over(&mut self, state: &State<'_>, flags: &Flags) -> bool {
        while let Some(Reverse(next)) = self.triggers.peek()
            && next.at <= self.end_of_batch(flags).map_or(state.now, |end| end.min(state.now))
            && let Some(Reverse(Trigger { at, is_repeated, subject })) = self.triggers.pop()
        {
            let still_triggers = match &subject {
                Subject::Pod(uid) => state.pending.contains_key(uid),
                Subject::Node(name) => state.machines.get(name).is_some_and(|own| own.is_deleting),
            };
            if !still_triggers {
                continue;
            }
            let (first, last) = self.batch.get_or_insert((at, at));
            // An object counts once in a batch.
            if !is_repeated || at - RETRIGGER < *first {
                *last = at;
            }
            self.triggers.push(Reverse(Trigger { at: at + RETRIGGER, is_repeated: true, subject }));
        }
        let is_over = self.end_of_batch(flags).is_some_and(|end| end <= state.now);
        self.batch.take_if(|_| is_over).is_some()
    }
}

impl Karpenter<'_> {
    pub(super) fn provision(&mut self, state: &mut State<'_>) {
        if !self.batcher.is_batch_over(state, self.flags) {
            return;
        }
        if let Some((_, nominated)) =
            self.batcher.settled.as_ref().filter(|own| own.0 == state.version)
        {
            return self.nominate(state, nominated);
        }
        let nodes = self.destinations(state);
        let Some(solution) = self.solve(state, &nodes, &[], None) else { return };
        self.nominate(state, &solution.nominated);
        if solution.has_placed_all || solution.claims.is_empty() {
            self.batcher.settled = Some((state.version, solution.nominated));
        }
        for claim in solution.claims {
            let message = format!(
                "{} fit no node, and {} could hold them",
                counted(claim.pods as usize, "pod"),
                counted(claim.options.len(), "instance type")
            );
            self.launch(state, &claim, reason("provisioning", message));
        }
    }
}
