//! What is due to happen in the world, and the queue in which it waits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use ebbtide_engine::model::{CsiNode, Name, Uid};
use ebbtide_engine::{Decision, Event, Instant, Outcome, Span};
use slab::Slab;

use super::pod::JobId;
use crate::autoscaler::Input;
use crate::scenario::Feed;

/// An event that has been overtaken, such as the end of a pod that was killed, does nothing.
pub(crate) enum WorldEvent {
    PodIsBound(Uid),
    PodStarts(Uid),
    PodFinishes(Uid),
    PodIsDeleted(Uid),
    PodExits(Uid),
    ContainerCrashes(Uid),
    ContainerRestarts(Uid),
    /// A pod's toleration of a `NoExecute` taint may have run out.
    TolerationEnds(Uid),
    JobRetries(JobId),

    MachineBoots {
        group: usize,
        name: Name,
        /// When the machine that it replaces was interrupted.
        replaces: Option<Instant>,
    },
    AcceleratorsAppear(Name),
    /// With the index of the cloud group.
    BurstComes(usize, Draw),
    HazardHits(Box<(Name, Uid)>, Draw),
    MaintenanceEnds(Name),
    /// A zone outage or a stock-out ends.
    CapacityReturns,

    DriversRegister(Arc<CsiNode>),
    /// The CSI driver that this pod runs registers.
    DriverPodRegisters(Uid),
    VolumeAttaches(VolumeOnNode),
    VolumeDetaches(VolumeOnNode),

    /// These two have the number of the watch's connection.
    WatchDelivers(Feed, u32, Box<Event>),
    WatchTimesOut(Feed, u32),
    /// These three have the number of the controller process that made the request.
    RequestArrives {
        request: Box<Decision>,
        process: u32,
        answer_delay: Span,
    },
    AnswerArrives(Box<(Decision, Outcome)>, u32),
    CallTimesOut(Box<Decision>, u32),
    AgentReceives(Name, Box<Input>),
    AgentRequestArrives(Name, Box<Decision>),
    /// With the number of crashes that the agents had had when the call was made.
    AgentCallTimesOut(Name, Box<Decision>, u32),
    FaultEnds(usize),
}

/// One of the times that one of a cloud group's hazards occurs. It selects the random streams.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub hazard: usize,
    pub round: usize,
}

impl Draw {
    pub(crate) fn next(self) -> Self {
        Self { round: self.round + 1, ..self }
    }
}

/// A PersistentVolume and a node, by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VolumeOnNode {
    pub volume: Name,
    pub node: Name,
}

/// An event's time, how many were added before it, and its key in the slab. As one number they
/// compare without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due(i128);

impl Due {
    /// The time has 48 bits, which reach far beyond the end of any run.
    const LATEST: i64 = (1 << 47) - 1;

    fn new(at: Instant, added: u64, key: usize) -> Self {
        let time = at.millis().clamp(-Self::LATEST, Self::LATEST);
        Self(i128::from(time) << 80 | i128::from(added) << 32 | key as i128)
    }

    fn time(self) -> Instant {
        Instant::from_millis((self.0 >> 80) as i64)
    }

    fn key(self) -> usize {
        self.0 as u32 as usize
    }
}

/// Gives events in order of time, and then of their being added.
pub(crate) struct EventQueue<E> {
    heap: BinaryHeap<Reverse<Due>>,
    events: Slab<E>,
    added: u64,
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        Self { heap: BinaryHeap::new(), events: Slab::new(), added: 0 }
    }
}

impl<E> EventQueue<E> {
    pub(crate) fn add(&mut self, at: Instant, event: E) {
        self.added += 1;
        self.heap.push(Reverse(Due::new(at, self.added, self.events.insert(event))));
    }

    pub(crate) fn next_time(&self) -> Option<Instant> {
        self.heap.peek().map(|Reverse(due)| due.time())
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Option<E> {
        self.next_time().filter(|&at| at <= now)?;
        self.heap.pop().map(|Reverse(due)| self.events.remove(due.key()))
    }
}
