//! What the world knows of a pod beyond its API object.

use std::cmp::Reverse;
use std::sync::Arc;

use ebbtide_engine::model::{Labels, Name, OwnerKind, Pod, Shared, Uid};
use ebbtide_engine::{Instant, NodeId, Span};
use ebbtide_formats::manifests::Runtime;

/// A pod stays at least this long. Otherwise it and its replacements could come and go for ever
/// within one instant.
pub(crate) const SHORTEST_STAY: Span = Span::from_secs(1);

pub(crate) struct PodRecord {
    pub pod: Arc<Pod>,
    pub runtime: Arc<Runtime>,
    pub stage: Stage,
    pub host: Option<Host>,
    /// Whether its binding has taken effect, so that its requests count as used capacity.
    pub is_bound: bool,
    /// Whether it waits for the victims of its preemption to be gone.
    pub is_nominated: bool,
    /// The job that it runs, until that run ends. Of a gang's pods, only the first has it.
    pub job: Option<JobId>,
    /// Unlike `job`, this holds for every pod of a gang, and after the run has ended.
    pub is_job_pod: bool,
    pub gang: Option<Arc<Gang>>,
    pub disruption: Option<Disruption>,
    pub managed_by: ManagedBy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Just created, held by a scheduling gate, or queued behind the first pod of its gang.
    Unqueued,
    Queued(Ticket),
    /// The scheduler has reserved capacity for it, and nobody else knows yet.
    Binding,
    Attaching {
        bound: Instant,
    },
    Starting {
        bound: Instant,
    },
    Running {
        bound: Instant,
        since: Instant,
    },
    Terminating,
}

/// The node that the scheduler has chosen for a pod.
#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub node: NodeId,
    /// The index of the node's cloud group.
    pub group: usize,
}

/// How a drain, or the end of its machine, ended a pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disruption {
    WithFullGrace,
    CutShort,
}

/// The controller that replaces a pod.
pub(crate) enum ManagedBy {
    Nothing,
    Workload(Slot),
    /// A controller that the scenario does not describe. It replaces the pod with a copy.
    Unknown,
}

/// A pod's place among those of a Deployment, StatefulSet, DaemonSet or Job.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub workload: usize,
    pub key: SlotKey,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SlotKey {
    Ordinal(u64),
    Node(Name),
}

/// Names a job until it completes or fails.
#[derive(Clone, Copy)]
pub(crate) struct JobId(pub usize);

/// A pod's place in the scheduler's queue: daemons first, then by priority, then by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub is_workload: bool,
    pub priority: Reverse<i32>,
    /// Rising for pods that join at the back, and falling for those that move to the front.
    pub position: i64,
    pub line: usize,
}

/// The pods of a job that are bound together, start together and end together. The first holds the
/// job, and stands for all in the scheduler's queue.
#[derive(Clone)]
pub(crate) struct Gang {
    pub pods: Arc<[Uid]>,
    /// The labels of its pods, without the one that names the gang.
    pub labels: Shared<Labels>,
}

impl PodRecord {
    pub(crate) fn new(
        pod: Pod,
        runtime: Arc<Runtime>,
        job: Option<JobId>,
        managed_by: ManagedBy,
    ) -> Box<Self> {
        Box::new(Self {
            pod: Arc::new(pod),
            runtime,
            stage: Stage::Unqueued,
            host: None,
            is_bound: false,
            is_nominated: false,
            job,
            is_job_pod: job.is_some(),
            gang: None,
            disruption: None,
            managed_by,
        })
    }

    pub(crate) fn slot(&self) -> Option<&Slot> {
        match &self.managed_by {
            ManagedBy::Workload(slot) => Some(slot),
            ManagedBy::Nothing | ManagedBy::Unknown => None,
        }
    }

    pub(crate) fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued(_))
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
    }

    pub(crate) fn is_running_workload(&self) -> bool {
        self.is_running() && !self.pod.is_daemon()
    }

    /// Its kubelet runs it from a file, so the API server cannot end it.
    pub(crate) fn is_static(&self) -> bool {
        self.pod.is_owned_by(OwnerKind::Node)
    }
}
