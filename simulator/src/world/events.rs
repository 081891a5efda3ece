//! What is due to happen, in order of time and then of scheduling.

use ebbtide_engine::{Outcome, Span};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use ebbtide_engine::model::{CsiNode, Name, Uid};
use ebbtide_engine::{Decision, Event, Instant};
use slab::Slab;

use super::attachments::Link;
use super::jobs::Job;
use crate::autoscaler::Input;
use crate::scenario::Feed;

/// One that has been overtaken, such as the end of a pod that was killed, does nothing.
pub(super) enum WorldEvent {
    BindingLands(Uid),
    PodStarts(Uid),
    PodFinishes(Uid),
    PodIsDeleted(Uid),
    PodExits(Uid),
    ContainerCrashes(Uid),
    ContainerRestarts(Uid),
    /// The CSI driver that this pod runs.
    DriverReturns(Uid),
    /// A pod's toleration of a `NoExecute` taint may have run out.
    TolerationEnds(Uid),
    JobRetries(Box<Job>),
    MachineJoins {
        group: usize,
        name: Name,
        /// When the machine that it replaces was struck.
        replaces: Option<Instant>,
    },
    BurstComes {
        group: usize,
        hazard: usize,
        round: usize,
    },
    HazardStrikes {
        node: Box<(Name, Uid)>,
        hazard: usize,
        round: usize,
    },
    MachineEnds(Name),
    MachineReturns(Name),
    /// Or a stock-out ends.
    ZoneReturns,
    AcceleratorsAppear(usize, Name),
    AgentHears(Name, Box<Input>),
    AgentActs(Name, Box<Decision>),
    DriverRegisters(Arc<CsiNode>),
    VolumeAttaches(Link),
    VolumeDetaches(Link),
    /// With the number of the watch's connection.
    WatchDelivers(Feed, u32, Box<Event>),
    SilenceIsNoticed(Feed, u32),
    /// `life` is that of the process that asked, here and below.
    ActionLands {
        request: Box<Decision>,
        life: u32,
        way_back: Span,
    },
    AnswerArrives(Box<(Decision, Outcome)>, u32),
    FaultEnds(usize),
}

#[derive(Default)]
pub(super) struct EventQueue {
    order: BinaryHeap<Reverse<(Instant, u64, usize)>>,
    happenings: Slab<WorldEvent>,
    added: u64,
}

impl EventQueue {
    pub(super) fn add(&mut self, at: Instant, happening: WorldEvent) {
        self.added += 1;
        self.order.push(Reverse((at, self.added, self.happenings.insert(happening))));
    }

    pub(super) fn next_time(&self) -> Option<Instant> {
        self.order.peek().map(|Reverse((at, ..))| *at)
    }

    /// The jobs that have no pod, because they wait out a retry's delay.
    pub(super) fn retrying_jobs(&self) -> impl Iterator<Item = &Job> {
        self.happenings.iter().filter_map(|(_, happening)| match happening {
            WorldEvent::JobRetries(job) => Some(&**job),
            _ => None,
        })
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Option<WorldEvent> {
        self.next_time().filter(|&at| at <= now)?;
        self.order.pop().map(|Reverse((.., key))| self.happenings.remove(key))
    }
}
