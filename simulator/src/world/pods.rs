//! A pod's life in the API server: created, bound, deleted, gone.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Object, ObjectKey, OwnerKind, Pod, PodPhase, Uid};
use ebbtide_engine::{Instant, NodeId, Span, WallTime};
use ebbtide_formats::manifests::{PodManifest, Runtime};

use super::World;
use super::attachments::Link;
use super::events::WorldEvent;
use super::jobs::Job;
use super::kubelet::SHORTEST_STAY;
use super::sets::Seat;
use crate::scheduler::{Gang, Ticket};

pub(super) struct PodState {
    pub pod: Arc<Pod>,
    pub runtime: Arc<Runtime>,
    pub stage: Stage,
    /// Its node, and that node's meter.
    pub host: Option<(NodeId, usize)>,
    /// Set when its binding lands.
    pub is_metered: bool,
    pub volumes: Vec<Link>,
    /// Taken from it when its run ends. Of a gang's pods, only the first has it.
    pub job: Option<Job>,
    pub is_of_a_job: bool,
    pub gang: Option<Arc<Gang>>,
    pub upheaval: Upheaval,
    pub keeper: Keeper,
    pub crashes: super::containers::Crashes,
}

/// How a pod came to be ended by a drain or with its machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upheaval {
    None,
    /// With all of its grace period, unless its machine ends first.
    Dismissed,
    CutShort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Just made, held by a scheduling gate, or queued behind the first pod of its gang.
    Unqueued,
    Queued(Ticket),
    /// The scheduler has set room aside, but nobody else knows yet.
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
    Stopping,
}

/// Who replaces the pod.
#[derive(Clone)]
pub(super) enum Keeper {
    Nobody,
    Set(Seat),
    /// A controller that the scenario does not describe; it makes a copy.
    Unseen,
}

impl World<'_> {
    /// A new pod like `template`.
    pub(super) fn pod_from(&mut self, template: &Pod, name: Name) -> Pod {
        let mut pod = template.clone();
        (pod.uid, pod.name, pod.created) = (self.new_uid(), name, Some(self.clock().wall));
        (pod.node, pod.phase, pod.terminating) = (None, PodPhase::Pending, false);
        (pod.ready, pod.started, pod.grace_ends) = (false, None, None);
        pod
    }

    /// Creates an unbound pod, and queues it for any node or for `only_on`.
    pub(super) fn create_pod(
        &mut self,
        pod: Pod,
        runtime: Arc<Runtime>,
        only_on: Option<NodeId>,
        job: Option<Job>,
        keeper: Keeper,
    ) {
        let state = self.new_pod(pod, runtime, job, keeper);
        self.store_pending_pod(state, only_on);
    }

    pub(super) fn store_pending_pod(&mut self, mut state: Box<PodState>, only_on: Option<NodeId>) {
        self.store(Object::Pod(state.pod.clone()));
        let gang = state.gang.as_deref();
        let is_first = gang.is_none_or(|gang| gang.pods[0] == state.pod.uid);
        if is_first && !state.pod.shape.rules.gated && !state.pod.is_finished() {
            let ticket = self.scheduler.enqueue(&self.cluster, state.pod.clone(), only_on, gang);
            self.waiting.move_pod(&mut state, Stage::Queued(ticket));
            if self.scenario.settings.scheduler.backs_off() {
                self.back_off.push(state.pod.uid.clone(), self.now);
            }
        }
        self.pods.insert(state.pod.uid.clone(), state);
    }

    /// Adds a pod that a manifest says is on a node already.
    pub(super) fn create_bound_pod(
        &mut self,
        manifest: &PodManifest,
        id: NodeId,
        job: Option<Job>,
        keeper: Keeper,
    ) {
        let state = self.new_pod(manifest.pod.clone(), manifest.runtime.clone(), job, keeper);
        self.pods.insert(manifest.pod.uid.clone(), state);
        self.place(&manifest.pod.uid, id);
        self.land_binding(&manifest.pod.uid);
    }

    pub(super) fn new_pod(
        &mut self,
        mut pod: Pod,
        runtime: Arc<Runtime>,
        mut job: Option<Job>,
        keeper: Keeper,
    ) -> Box<PodState> {
        self.admit(&mut pod, &runtime);
        self.notes.count_unmodelled(&pod, &runtime);
        self.create_ephemeral_claims(&pod);
        if let Some(job) = &mut job {
            self.judge(job, &pod);
            self.waiting.count(job, Stage::Unqueued, 1);
        }
        let (pod, stage) = (Arc::new(pod), Stage::Unqueued);
        Box::new(PodState {
            pod,
            runtime,
            stage,
            host: None,
            is_metered: false,
            volumes: Vec::new(),
            is_of_a_job: job.is_some(),
            job,
            gang: None,
            upheaval: Upheaval::None,
            keeper,
            crashes: Default::default(),
        })
    }

    /// Deletes a pod gracefully: it keeps its room until it exits.
    pub(super) fn delete_pod(&mut self, uid: &Uid) {
        self.delete_pod_within(uid, None);
    }

    /// A drain gives a `grace` period of its own.
    pub(super) fn delete_pod_within(&mut self, uid: &Uid, grace: Option<Span>) {
        let now = self.clock().wall;
        let Some(state) = self.pods.get_mut(uid).filter(|state| state.stage != Stage::Stopping)
        else {
            return;
        };
        let own = state.pod.shape.rules.eviction.grace;
        let stop_time = match state.stage {
            Stage::Running { .. } => {
                self.scenario.settings.slowest(&state.runtime.images, |image| image.stop_time)
            }
            _ => Span::ZERO,
        };
        if let Some((grace, (_, meter))) =
            grace.zip(state.host).filter(|_| state.is_running_workload())
        {
            state.upheaval = if grace >= own { Upheaval::Dismissed } else { Upheaval::CutShort };
            self.meters[meter].disruptions.pods_evicted += 1;
        }
        let (is_drained, grace) = (grace.is_some(), grace.unwrap_or(own));
        if !is_drained && stop_time.min(grace) == Span::ZERO {
            return self.remove_pod(uid);
        }
        let is_newborn = state.pod.created == Some(now);
        let stop_time = if is_newborn { stop_time.max(SHORTEST_STAY) } else { stop_time };
        self.end_run(uid, false);
        self.update_pod(uid, |pod| (pod.terminating, pod.grace_ends) = (true, Some(now + grace)));
        self.after(stop_time.min(grace), WorldEvent::PodExits(uid.clone()));
    }

    /// The pod's machine has stopped.
    pub(super) fn kill_pod(&mut self, uid: &Uid) {
        if let Some(state) = self
            .pods
            .get_mut(uid)
            .filter(|s| s.is_running_workload() || s.upheaval != Upheaval::None)
        {
            state.upheaval = Upheaval::CutShort;
        }
        self.remove_pod(uid);
    }

    pub(super) fn update_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        if let Some(state) = self.pods.get_mut(uid) {
            change(Arc::make_mut(&mut state.pod));
            let pod = state.pod.clone();
            self.store(Object::Pod(pod));
        }
    }

    /// The pod's work is over, done or not. Its job and its keeper learn of that here, once.
    pub(super) fn end_run(&mut self, uid: &Uid, succeeded: bool) {
        let Some(state) = self.pods.get_mut(uid) else { return };
        if state.host.is_none() && state.stage != Stage::Stopping {
            self.service_waits.add(&state.pod, state.service_wait(self.scenario.start, self.now));
        }
        let (stage, job) = (std::mem::replace(&mut state.stage, Stage::Stopping), state.job.take());
        match stage {
            Stage::Stopping => return,
            Stage::Queued(ticket) => self.scheduler.withdraw(ticket),
            _ => {}
        }
        if let Keeper::Set(seat) = &state.keeper {
            self.sets.member_is_leaving(seat, uid);
        }
        let is_disrupted = state.upheaval != Upheaval::None;
        let mut job = job.map(|job| (job, stage));
        if let Some(gang) = state.gang.clone().filter(|_| !succeeded) {
            job = self.break_up_gang(&gang, uid, job);
        }
        if let Some((mut job, counted_stage)) = job {
            if let (Stage::Running { since, .. }, true) = (stage, is_disrupted) {
                self.meters[job.meter].disrupt(&job.requests(), self.now - since);
                job.disrupted = Some(self.now);
            }
            self.waiting.count(&job, counted_stage, -1);
            self.job_run_ended(job, stage, succeeded);
        }
    }

    /// The pod is gone, at once.
    pub(super) fn remove_pod(&mut self, uid: &Uid) {
        self.end_run(uid, false);
        self.follow_driver_pod(uid, false);
        let Some(state) = self.pods.remove(uid) else { return };
        self.erase(ObjectKey::Pod(uid.clone()));
        if let Some((id, meter)) = state.host {
            self.scheduler.pod_left(&self.cluster, id, &state.pod);
            self.meters[meter].count_pod(&state.pod, -i32::from(state.is_metered), self.now);
            let counts = &mut self.meters[meter].disruptions;
            counts.pods_with_full_grace += u64::from(state.upheaval == Upheaval::Dismissed);
            counts.pods_cut_short += u64::from(state.upheaval == Upheaval::CutShort);
        }
        self.release_nominees(uid);
        self.release_volumes(uid, state.volumes);
        self.delete_ephemeral_claims(&state.pod);
        match state.keeper {
            Keeper::Nobody => {}
            Keeper::Set(seat) => self.sets.member_is_gone(&seat, uid),
            Keeper::Unseen => {
                let copy = self.pod_from(&state.pod, state.pod.name.clone());
                self.create_pod(copy, state.runtime, None, None, Keeper::Unseen);
            }
        }
    }
}

impl PodState {
    /// How long it has existed in this run, if it is Pending, no job or daemon, and not gated.
    pub(super) fn service_wait(&self, start: WallTime, now: Instant) -> Option<Span> {
        let is_service = !self.is_of_a_job && !self.pod.is_daemon() && !self.pod.shape.rules.gated;
        let created = self.pod.created.map_or(Span::ZERO, |created| created.max(start) - start);
        (is_service && self.pod.phase == PodPhase::Pending).then(|| now - Instant::ZERO - created)
    }

    fn is_running_workload(&self) -> bool {
        matches!(self.stage, Stage::Running { .. }) && !self.pod.is_daemon()
    }

    /// Its kubelet runs it from a file, so the API server cannot end it.
    pub(super) fn is_static(&self) -> bool {
        self.pod.is_owned_by(OwnerKind::Node)
    }
}
