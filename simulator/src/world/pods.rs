//! A pod's life in the API server: created, bound, deleted, gone.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Object, ObjectKey, OwnerKind, Pod, PodPhase, Uid};
use ebbtide_engine::{Event, Instant, NodeId, Span};
use ebbtide_manifests::{PodManifest, Runtime};

use super::World;
use super::agenda::Happening;
use super::jobs::Job;
use super::sets::Seat;
use crate::scheduler::Ticket;

pub(super) struct PodState {
    pub pod: Arc<Pod>,
    pub runtime: Arc<Runtime>,
    pub stage: Stage,
    /// Its node, and that node's meter.
    pub host: Option<(NodeId, usize)>,
    /// Taken from it when its run ends.
    pub job: Option<Job>,
    pub keeper: Keeper,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Gated,
    Queued(Ticket),
    /// The scheduler has set room aside, but nobody else knows yet.
    Binding,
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
        let pod = Arc::new(pod);
        self.notes.count_unmodelled(&pod);
        self.publish_pod(&pod);
        let stage = match pod.shape.rules.gated {
            true => Stage::Gated,
            false => Stage::Queued(self.scheduler.enqueue(&self.cluster, pod.clone(), only_on)),
        };
        if let Some(job) = &job {
            self.waiting.count(job, stage, 1);
        }
        self.pods
            .insert(pod.uid.clone(), PodState { pod, runtime, stage, host: None, job, keeper });
    }

    /// Adds a pod that a manifest says is on a node already.
    pub(super) fn create_bound_pod(
        &mut self,
        manifest: &PodManifest,
        id: NodeId,
        job: Option<Job>,
        keeper: Keeper,
    ) {
        let (pod, runtime) = (Arc::new(manifest.pod.clone()), manifest.runtime.clone());
        let uid = pod.uid.clone();
        self.notes.count_unmodelled(&pod);
        if let Some(job) = &job {
            self.waiting.count(job, Stage::Binding, 1);
        }
        self.pods.insert(
            uid.clone(),
            PodState { pod, runtime, stage: Stage::Binding, host: None, job, keeper },
        );
        self.place(&uid, id);
        self.land_binding(&uid);
    }

    pub(super) fn schedule(&mut self) {
        self.scheduler.begin_pass(&self.cluster);
        let mut bound = Vec::new();
        while let Some((uid, id)) = self.scheduler.next_binding(&self.cluster) {
            self.place(&uid, id);
            bound.push(uid);
        }
        // Only now, since what follows a binding may change the queue.
        for uid in bound {
            match self.scenario.settings.scheduler.lag {
                Span::ZERO => self.land_binding(&uid),
                lag => self.after(lag, Happening::BindingLands(uid)),
            }
        }
    }

    /// Gives the pod its room on a node.
    fn place(&mut self, uid: &Uid, id: NodeId) {
        let (Some(view), Some(state)) = (self.cluster.node_at(id), self.pods.get_mut(uid)) else {
            return;
        };
        let name = view.node().name.clone();
        let meter = self.nodes[&name].meter;
        Arc::make_mut(&mut state.pod).node = Some(name);
        state.host = Some((id, meter));
        self.waiting.move_pod(state, Stage::Binding);
        self.cluster.put(Object::Pod(state.pod.clone()));
        self.scheduler.pod_placed(&self.cluster, id, &state.pod);
        self.meters[meter].count_pod(&state.pod, 1, self.now);
    }

    /// Stores the pod, and lets the controller know.
    pub(super) fn publish_pod(&mut self, pod: &Arc<Pod>) {
        self.cluster.put(Object::Pod(pod.clone()));
        self.tell(Event::Seen(Object::Pod(pod.clone())));
    }

    /// Deletes a pod gracefully: it keeps its room until it exits.
    pub(super) fn delete_pod(&mut self, uid: &Uid) {
        let Some(state) = self.pods.get(uid) else { return };
        let stop_time =
            self.scenario.settings.slowest(&state.runtime.images, |image| image.stop_time);
        let stop_time = stop_time.min(state.runtime.grace_period);
        match state.stage {
            Stage::Stopping => {}
            Stage::Running { .. } if stop_time > Span::ZERO => {
                self.end_run(uid, false);
                self.update_pod(uid, |pod| pod.terminating = true);
                self.after(stop_time, Happening::PodExits(uid.clone()));
            }
            _ => self.remove_pod(uid),
        }
    }

    pub(super) fn update_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        if let Some(state) = self.pods.get_mut(uid) {
            change(Arc::make_mut(&mut state.pod));
            let pod = state.pod.clone();
            self.publish_pod(&pod);
        }
    }

    /// The pod's work is over, done or not. Its job and its keeper learn of that here, once.
    pub(super) fn end_run(&mut self, uid: &Uid, succeeded: bool) {
        let Some(state) = self.pods.get_mut(uid) else { return };
        let (stage, job) = (std::mem::replace(&mut state.stage, Stage::Stopping), state.job.take());
        match stage {
            Stage::Stopping => return,
            Stage::Queued(ticket) => self.scheduler.withdraw(ticket),
            _ => {}
        }
        if let Keeper::Set(seat) = &state.keeper {
            self.sets.member_is_leaving(seat, uid);
        }
        if let Some(job) = job {
            self.waiting.count(&job, stage, -1);
            self.job_run_ended(job, stage, succeeded);
        }
    }

    /// The pod is gone, at once.
    pub(super) fn remove_pod(&mut self, uid: &Uid) {
        self.end_run(uid, false);
        let Some(state) = self.pods.remove(uid) else { return };
        let key = ObjectKey::Pod(uid.clone());
        self.cluster.remove(&key);
        if let Some((id, meter)) = state.host {
            self.scheduler.pod_left(&self.cluster, id, &state.pod);
            self.meters[meter].count_pod(&state.pod, -1, self.now);
        }
        self.tell(Event::Gone(key));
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
    /// Its kubelet runs it from a file, so the API server cannot end it.
    pub(super) fn is_static(&self) -> bool {
        self.pod.is_owned_by(OwnerKind::Node)
    }
}
