//! From the workload controllers' requests, and from the scenario's jobs, to pods.

use ebbtide_engine::model::{Object, ObjectKey, Owner, OwnerKind, Pod};

use crate::scenario::Arrival;
use crate::world::World;
use crate::world::pod::JobId;
use crate::world::workloads::{JobSpec, Request};

impl World<'_> {
    pub(in crate::world) fn reconcile_workloads(&mut self) {
        while !self.ctx.has_too_many_pods() && self.workloads.reconcile_next(&mut self.ctx) {
            self.serve_workload_requests();
        }
        let Some((nodes, daemon_sets)) = self.workloads.take_dirty_nodes() else { return };
        for daemon_set in daemon_sets {
            self.workloads.reconcile_daemon_set(&self.ctx, daemon_set, &nodes);
            self.serve_workload_requests();
            self.workloads.roll_daemon_set(&self.ctx, daemon_set);
            self.serve_workload_requests();
        }
    }

    fn serve_workload_requests(&mut self) {
        while let Some(request) = self.workloads.next_request() {
            match request {
                Request::CreatePod { slot, only_on } => {
                    let (record, claims) = self.workloads.new_pod(&mut self.ctx, slot);
                    for claim in claims {
                        self.storage.create_claim(&mut self.ctx.client(&mut self.watchers), claim);
                    }
                    self.create_pod(record, only_on);
                }
                Request::DeletePod(uid) => self.delete_pod(&uid, None),
                Request::SubmitJob(spec) => {
                    let job = self.jobs.submit(&mut self.ctx, spec);
                    self.run_job(job);
                }
            }
        }
    }

    pub(in crate::world) fn submit_job(&mut self, arrival: Arrival) {
        let source = &self.ctx.scenario.sources[arrival.source];
        let spec = JobSpec {
            name: [&*source.name, "-", &arrival.number.to_string()].concat().into(),
            template: source.template.clone(),
            shape: arrival.shape,
            pods: arrival.pods,
            duration: arrival.duration,
            retries: source.retries,
            slot: None,
            is_its_own_owner: true,
        };
        if let Some(auditor) = &mut self.auditor {
            auditor.allow_steps_for_new_pods(spec.pods);
        }
        let job = self.jobs.submit(&mut self.ctx, spec);
        self.run_job(job);
    }

    /// Creates the pods for the job's next run.
    pub(super) fn run_job(&mut self, job: JobId) {
        if self.jobs.spec(job).pods > 1 {
            for record in self.jobs.new_gang(&mut self.ctx, job) {
                self.create_pod(record, None);
            }
        } else {
            let record = self.jobs.new_pod(&mut self.ctx, &mut self.workloads, job);
            self.create_pod(record, None);
        }
    }

    pub(super) fn judge_job(&mut self, job: JobId, pod: &Pod) {
        let spec = self.jobs.spec(job);
        let verdict =
            self.feasibility.verdict(&mut self.ctx, &self.cloud, &self.workloads, spec, pod);
        self.jobs.set_verdict(&mut self.ctx.recorder, job, verdict);
    }

    /// The machines, daemons or groups have changed, and so may the verdict on each pending job.
    pub(super) fn judge_pending_jobs(&mut self) {
        self.feasibility.invalidate();
        let api = &self.ctx.api;
        let pending = api.cluster.pods_where(|pod| pod.node.is_none());
        let jobs = pending.filter_map(|pod| Some((api.pods.get(&pod.uid)?.job?, pod.clone())));
        for (job, pod) in Vec::from_iter(jobs) {
            self.judge_job(job, &pod);
        }
    }

    /// Deletes an ExtendedDaemonSet or one of its revisions, and what it owns, as the garbage
    /// collector does. Returns whether there was such an object.
    pub(super) fn delete_with_dependents(&mut self, key: ObjectKey) -> bool {
        let Some(deleted) = self.client().erase(key) else { return false };
        let cluster = &self.ctx.api.cluster;
        match deleted {
            Object::Daemon(daemon) => {
                self.ctx.recorder.rollouts.supersede(&daemon, self.ctx.now);
                for key in Vec::from_iter(cluster.revisions_of(&daemon).map(|own| own.meta.key())) {
                    self.delete_with_dependents(ObjectKey::Revision(key));
                }
            }
            Object::Revision(revision) => {
                let meta = &revision.meta;
                let owner = Some(Owner { kind: OwnerKind::Revision, name: meta.name.clone() });
                let owned =
                    cluster.pods_where(|pod| pod.owner == owner && pod.namespace == meta.namespace);
                for uid in Vec::from_iter(owned.map(|pod| pod.uid.clone())) {
                    self.delete_pod(&uid, None);
                }
            }
            _ => {}
        }
        true
    }
}
