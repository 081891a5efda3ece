//! The removal concern: emptying a node, and the one record of what is leaving.
//! `docs/reference/node-removal.md` describes it.
//!
//! `drain` is the state machine that the controller and the agent share, and `waves` divides its
//! time. `blockers` says which pods stand in the way, and `tracker` keeps the books.
//! `routing` brings each event to the drains and doomed nodes that it touches.

mod blockers;
mod drain;
mod eviction;
mod routing;
mod tracker;
mod waves;

use alloc::vec::Vec;

pub(crate) use blockers::Judge;
pub(crate) use drain::{Drain, Manner, Progress};
pub use tracker::{PodResult, RecentEviction, RemovalResult, Removals, Underway, Verdict};
pub(crate) use tracker::{Removal, Tracker};

use crate::model::{Pod, Uid};
use crate::{Decision, Engine, Eviction, Instant, Now, Outcome};

/// One step of the node's drain. `None` if it has none.
pub(crate) fn step(
    engine: &mut Engine,
    node: &Uid,
    now: Now,
    decisions: &mut Vec<Decision>,
) -> Option<Progress> {
    let gives_way =
        engine.memory.config.agent.is_none() && engine.notices_being_served(now.instant) > 0;
    let memory = &mut engine.memory;
    let removal = memory.tracker.get_mut(node)?;
    let spares_jobs = memory
        .config
        .groups
        .iter()
        .any(|g| Some(&g.name) == removal.group.as_ref() && g.packing().is_some());
    let context = drain::Context {
        judge: Judge { cluster: &engine.cluster, doomed: &engine.groups.doomed, now, spares_jobs },
        view: engine.cluster.node(&removal.node.name)?,
        config: &memory.config,
        group: removal.group.as_ref(),
        gives_way,
    };
    let drain = removal.drain.as_mut()?;
    Some(drain.step(&context, &mut eviction::Outbox { requests: &mut memory.requests, decisions }))
}

/// The answer to an eviction or a deletion.
pub(crate) fn answered(engine: &mut Engine, eviction: &Eviction, outcome: &Outcome, now: Instant) {
    let tracker = &mut engine.memory.tracker;
    let removal =
        engine.memory.records.get(&eviction.node).and_then(|record| tracker.get_mut(&record.uid));
    if let Some(drain) = removal.and_then(|removal| removal.drain.as_mut()) {
        drain.answered(&eviction.uid, outcome, now);
    }
    if let Some(pod) = engine.cluster.pod(&eviction.uid).filter(|_| *outcome == Outcome::Done) {
        tracker.register_eviction(pod, now);
    }
}

/// Whether a drain leaves it for last, or altogether.
pub(crate) fn is_drained_as_daemon(pod: &Pod) -> bool {
    pod.is_daemon() || pod.shape.rules.eviction.acts_as_daemon
}
