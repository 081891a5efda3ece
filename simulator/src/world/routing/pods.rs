//! A pod's life, from actor to actor: created, scheduled, bound, started, deleted, gone.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Object, ObjectKey, Uid};
use ebbtide_engine::{Event, NodeId, Span};

use crate::world::World;
use crate::world::events::WorldEvent;
use crate::world::jobs::RunEnd;
use crate::world::kubelets::Kubelets;
use crate::world::pod::{Disruption, Host, ManagedBy, PodRecord, Stage};
use crate::world::scheduler::Placement;
use crate::world::storage::Storage;

impl World<'_> {
    /// Creates a pending pod, and queues it for any node or for `only_on`.
    pub(super) fn create_pod(&mut self, mut record: Box<PodRecord>, only_on: Option<NodeId>) {
        self.admit(&mut record);
        self.client().store(Object::Pod(record.pod.clone()));
        if let Some(ticket) = self.watchers.scheduler.pod_created(&self.ctx, &record, only_on) {
            self.jobs.move_pod(&mut self.ctx.recorder, &mut record, Stage::Queued(ticket));
        }
        self.ctx.api.pods.insert(record.pod.uid.clone(), record);
    }

    /// Creates a pod that names its node, and so does not pass the scheduler.
    pub(super) fn create_bound_pod(&mut self, mut record: Box<PodRecord>, node: NodeId) {
        self.admit(&mut record);
        let uid = record.pod.uid.clone();
        self.ctx.api.pods.insert(uid.clone(), record);
        self.reserve(&uid, node);
        self.bind(&uid);
    }

    fn admit(&mut self, record: &mut PodRecord) {
        let notes = &mut self.ctx.recorder.notes;
        self.admission.admit(Arc::make_mut(&mut record.pod), &record.runtime, notes);
        notes.count_unmodelled(&record.pod);
        self.watchers.scheduler.learn_preferences(record);
        self.watchers.controller.show_preferences(record);
        self.storage.create_ephemeral_claims(&mut self.ctx.client(&mut self.watchers), &record.pod);
        if let Some(job) = record.job {
            self.judge_job(job, &record.pod);
            self.jobs.move_pod(&mut self.ctx.recorder, record, Stage::Unqueued);
        }
    }

    /// One pass of the scheduler.
    pub(in crate::world) fn schedule(&mut self) {
        let mut placements = self.place_nominated_pods();
        self.watchers.scheduler.begin_pass(&mut self.ctx);
        while let Some(placement) = self.watchers.scheduler.next_placement(&mut self.ctx) {
            self.reserve(&placement.pod, placement.node);
            let goes_on = self.watchers.scheduler.continue_pass_after(&placement);
            placements.push(placement);
            if !goes_on {
                break;
            }
        }
        self.watchers.scheduler.end_pass(&self.ctx);
        // Bindings come after the pass, since what follows one may change the queue.
        for placement in placements {
            self.preempt_and_bind(placement);
        }
    }

    /// Writes a waiting pod's `status.nominatedNodeName`.
    pub(super) fn set_nominated_node(&mut self, uid: &Uid, node: Option<Name>) {
        if self.ctx.api.pods.get(uid).is_some_and(|own| own.is_queued() && own.gang.is_none()) {
            self.watchers.scheduler.note_nomination(uid, node.is_some());
            self.client().update_pod(uid, |pod| pod.nominated = node);
        }
    }

    /// A pod whose try on its nominated node fails loses the nomination, and takes its usual turn.
    fn place_nominated_pods(&mut self) -> Vec<Placement> {
        let mut placements = Vec::new();
        for uid in self.watchers.scheduler.take_nominated_pods(&self.ctx.api) {
            match self.watchers.scheduler.try_nominated_node(&self.ctx.api, &uid) {
                Some(node) => {
                    self.reserve(&uid, node);
                    placements.push(Placement { pod: uid, node, victims: Vec::new() });
                }
                None => self.set_nominated_node(&uid, None),
            }
        }
        placements
    }

    /// Gives the pod its capacity on a node. Only the scheduler knows of that so far.
    fn reserve(&mut self, uid: &Uid, node: NodeId) {
        let api = &mut self.ctx.api;
        let Some((view, record)) = api.cluster.node_at(node).zip(api.pods.get_mut(uid)) else {
            return;
        };
        let name = view.node().name.clone();
        record.host = Some(Host { node, group: api.node_groups[&name] });
        let pod = Arc::make_mut(&mut record.pod);
        pod.node = Some(name);
        pod.nominated = None;
        self.jobs.move_pod(&mut self.ctx.recorder, record, Stage::Binding);
        let pod = record.pod.clone();
        if !pod.shape.rules.volumes.is_empty() {
            self.storage.bind_claims(&mut self.ctx.client(&mut self.watchers), &pod, node);
        }
        self.watchers.scheduler.assume(&mut self.ctx.api.cluster, &pod, node);
    }

    /// The pod keeps its capacity while its victims terminate, and is bound once they are gone.
    fn preempt_and_bind(&mut self, Placement { pod: uid, mut victims, .. }: Placement) {
        for victim in &victims {
            let record = self.ctx.api.pods.get(victim);
            if let Some(record) = record.filter(|record| record.stage != Stage::Terminating) {
                let group = record.host.map_or(self.ctx.ungrouped(), |host| host.group);
                self.ctx.recorder.meters[group].preempted += 1;
                self.delete_pod(victim, None);
            }
        }
        victims.retain(|victim| self.ctx.api.pods.contains_key(victim));
        let lag = self.ctx.scenario.settings.scheduler.lag;
        if !victims.is_empty() {
            if let Some(pod) = self.watchers.scheduler.nominate(&mut self.ctx.api, uid, victims) {
                self.watchers.publish(&mut self.ctx, Event::Seen(Object::Pod(pod)));
            }
        } else if lag == Span::ZERO {
            self.bind(&uid);
        } else {
            self.ctx.schedule_in(lag, WorldEvent::PodIsBound(uid));
        }
    }

    /// The binding takes effect, and the node's kubelet takes the pod.
    pub(super) fn bind(&mut self, uid: &Uid) {
        let now = self.ctx.now;
        let Some(record) = self.ctx.api.pods.get_mut(uid) else { return };
        let (Stage::Binding, Some(host)) = (record.stage, record.host) else { return };
        let recorder = &mut self.ctx.recorder;
        self.jobs.move_pod(recorder, record, Stage::Attaching { bound: now });
        record.is_bound = true;
        recorder.end_service_wait(record, now);
        recorder.meters[host.group].count_pod(&record.pod, 1, now);
        if !record.pod.shape.rules.volumes.is_empty() {
            let pod = record.pod.clone();
            self.storage.request_volumes(&mut self.ctx.client(&mut self.watchers), &pod);
        }
        // A pod that runs at once is published only as running.
        if !self.start_if_attached(uid)
            && let Some(pod) = self.ctx.api.pods.get(uid).map(|record| record.pod.clone())
        {
            self.watchers.publish(&mut self.ctx, Event::Seen(Object::Pod(pod)));
        }
        let view = self.ctx.api.cluster.node_at(host.node);
        if view.is_some_and(|view| !view.node().taints.is_empty()) {
            self.enforce_taints(uid);
        }
    }

    /// Images are pulled only once the volumes are attached. Returns whether the pod runs at once.
    pub(super) fn start_if_attached(&mut self, uid: &Uid) -> bool {
        let Some(record) = self.ctx.api.pods.get_mut(uid) else { return false };
        let Stage::Attaching { bound } = record.stage else { return false };
        let awaits_gang = record.job.is_some_and(|job| self.jobs.awaits_volumes_of_gang(job));
        if awaits_gang || !self.storage.are_attached(uid) {
            return false;
        }
        self.jobs.move_pod(&mut self.ctx.recorder, record, Stage::Starting { bound });
        let gang = record.gang.clone();
        if let Some(gang) = gang.as_ref().filter(|gang| gang.pods[0] != *uid)
            && let Some(job) = self.ctx.api.job_of(gang)
        {
            self.jobs.gang_pod_attached(job);
            self.start_if_attached(&gang.pods[0]);
        }
        let can_start = self.kubelets.pull_images(&mut self.ctx.client(&mut self.watchers), uid);
        if can_start {
            self.start_pod(uid);
        }
        can_start && gang.is_none()
    }

    /// The pods of a gang start together, once each of them can.
    pub(super) fn start_pod(&mut self, uid: &Uid) {
        let Some(gang) = self.ctx.api.pods.get(uid).and_then(|record| record.gang.clone()) else {
            return self.run_pod(uid);
        };
        if self.ctx.api.job_of(&gang).is_some_and(|job| self.jobs.gang_pod_ready(job)) {
            for pod in gang.pods.iter() {
                self.run_pod(pod);
            }
        }
    }

    fn run_pod(&mut self, uid: &Uid) {
        let Some(record) = self.ctx.api.pods.get_mut(uid) else { return };
        let (Stage::Starting { bound }, Some(host)) = (record.stage, record.host) else { return };
        let running = Stage::Running { bound, since: self.ctx.now };
        self.jobs.move_pod(&mut self.ctx.recorder, record, running);
        let has_workload = record.slot().is_some();
        let is_daemon = record.pod.is_daemon();
        if let Some(job) = record.job {
            self.jobs.start_run(&mut self.ctx, job, uid, host.group);
        }
        self.kubelets.start_containers(&mut self.ctx.client(&mut self.watchers), uid);
        if has_workload {
            self.workloads.set_ready(&self.ctx.api.pods[uid]);
        }
        if is_daemon {
            Storage::pod_started(&mut self.ctx, uid);
        }
    }

    /// A crash ends a job's run. Any other pod's container restarts.
    pub(super) fn crash_container(&mut self, uid: &Uid) {
        let Some(record) = self.ctx.api.pods.get(uid) else { return };
        if record.job.is_some() || (record.gang.is_some() && record.stage != Stage::Terminating) {
            self.remove_pod(uid);
        } else if record.is_running() {
            self.kubelets.crash_container(&mut self.ctx.client(&mut self.watchers), uid);
            self.workloads.set_ready(&self.ctx.api.pods[uid]);
        }
    }

    pub(super) fn restart_container(&mut self, uid: &Uid) {
        if self.ctx.api.pods.get(uid).is_some_and(|record| record.is_running()) {
            self.kubelets.restart_container(&mut self.ctx.client(&mut self.watchers), uid);
            self.workloads.set_ready(&self.ctx.api.pods[uid]);
        }
    }

    /// The pod's job has run for its whole duration.
    pub(super) fn finish_pod(&mut self, uid: &Uid) {
        let Some(record) = self.ctx.api.pods.get(uid).filter(|record| record.job.is_some()) else {
            return;
        };
        let gang = record.gang.clone();
        for pod in gang.as_ref().map_or(std::slice::from_ref(uid), |gang| &gang.pods) {
            self.end_run(pod, true);
            self.remove_pod(pod);
        }
    }

    /// Deletes the pod if its node has a `NoExecute` taint that it does not tolerate, or no longer.
    pub(super) fn enforce_taints(&mut self, uid: &Uid) {
        match self.kubelets.taint_deadline(&self.ctx, uid) {
            Some(deadline) if deadline <= self.ctx.now => self.delete_pod(uid, None),
            Some(deadline) => self.ctx.queue.add(deadline, WorldEvent::TolerationEnds(uid.clone())),
            None => {}
        }
    }

    /// Deletes a pod gracefully, so that it keeps its capacity until it exits. A drain gives a grace
    /// period in place of the pod's own.
    pub(super) fn delete_pod(&mut self, uid: &Uid, drain_grace: Option<Span>) {
        let Some(record) = self.ctx.api.pods.get_mut(uid) else { return };
        if record.stage == Stage::Terminating {
            return;
        }
        let own_grace = record.pod.shape.rules.eviction.grace;
        let grace = drain_grace.unwrap_or(own_grace);
        if let Some(host) = record.host.filter(|_| drain_grace.is_some())
            && record.is_running_workload()
        {
            let is_short = grace < own_grace;
            record.disruption =
                Some(if is_short { Disruption::CutShort } else { Disruption::WithFullGrace });
            self.ctx.recorder.meters[host.group].disruptions.pods_evicted += 1;
        }
        let stop_time = Kubelets::stop_time(&self.ctx, &self.ctx.api.pods[uid]);
        if drain_grace.is_none() && stop_time.min(grace) == Span::ZERO {
            return self.remove_pod(uid);
        }
        self.end_run(uid, false);
        Kubelets::stop_containers(&mut self.client(), uid, stop_time, grace);
    }

    /// The pod's work is over, done or not. Its job and its workload learn of that here, once.
    fn end_run(&mut self, uid: &Uid, has_succeeded: bool) {
        let Some(record) = self.ctx.api.pods.get_mut(uid) else { return };
        let stage = std::mem::replace(&mut record.stage, Stage::Terminating);
        match stage {
            Stage::Terminating => return,
            Stage::Queued(ticket) => self.watchers.scheduler.withdraw(ticket),
            _ => {}
        }
        if record.host.is_none() {
            self.ctx.recorder.end_service_wait(record, self.ctx.now);
        }
        self.workloads.pod_terminating(record);
        let end = match record.disruption {
            _ if has_succeeded => RunEnd::Succeeded,
            Some(_) => RunEnd::Disrupted,
            None => RunEnd::Failed,
        };
        let mut job = record.job.take();
        // The first pod of a gang to fail ends the run, and takes the others with it.
        if let Some(gang) = record.gang.clone().filter(|_| !has_succeeded) {
            job = job.or_else(|| self.ctx.api.pods.get_mut(&gang.pods[0])?.job.take());
            for other in gang.pods.iter().filter(|pod| job.is_some() && *pod != uid) {
                self.ctx.schedule_in(Span::ZERO, WorldEvent::PodIsDeleted(other.clone()));
            }
        }
        if let Some(job) = job {
            self.jobs.end_run(&mut self.ctx, &mut self.workloads, job, stage, end);
        }
    }

    /// The pod is gone, at once.
    pub(super) fn remove_pod(&mut self, uid: &Uid) {
        self.end_run(uid, false);
        let Some(record) = self.ctx.api.pods.remove(uid) else { return };
        let client = &mut self.ctx.client(&mut self.watchers);
        self.storage.unregister_driver_pod(client, &record.pod);
        client.erase(ObjectKey::Pod(uid.clone()));
        self.watchers.scheduler.pod_gone(&mut self.ctx, &record);
        if !record.pod.shape.rules.volumes.is_empty() {
            let client = &mut self.ctx.client(&mut self.watchers);
            self.storage.release_volumes(client, uid);
            self.storage.delete_ephemeral_claims(client, &record.pod);
        }
        self.ctx.recorder.pod_gone(&record, self.ctx.now);
        self.kubelets.pod_gone(uid);
        self.daemons.pod_gone(&record.pod);
        self.workloads.pod_gone(&record);
        if let ManagedBy::Unknown = record.managed_by {
            let copy = self.ctx.pod_from(&record.pod, record.pod.name.clone());
            self.create_pod(PodRecord::new(copy, record.runtime, None, ManagedBy::Unknown), None);
        }
    }
}
