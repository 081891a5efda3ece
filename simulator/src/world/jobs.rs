//! Jobs: each needs one whole run of its duration, and starts over when it is cut short.

use std::sync::Arc;

use ebbtide_engine::model::{Amount, Name, Owner, OwnerKind, Pod, Uid};
use ebbtide_engine::{Instant, Span};
use slab::Slab;

use super::context::Context;
use super::events::WorldEvent;
use super::pod::{Gang, JobId, ManagedBy, PodRecord, Stage};
use super::recorder::{Feasibility, Recorder, Verdict};
use super::workloads::{JobSpec, Workloads};

/// The Job controller's cap on its back-off.
const MAX_RETRY_DELAY: Span = Span::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct Jobs {
    /// Those that have neither completed nor failed.
    active: Slab<Job>,
    /// How many of them wait for a node or for volumes, and how many of those fit no machine.
    pending: usize,
    infeasible: usize,
    last_progress: Instant,
}

struct Job {
    spec: JobSpec,
    /// The stage of its first pod, and `Terminating` between its runs.
    stage: Stage,
    /// The cloud group that counts it: where it first ran, or where it is expected to.
    group: usize,
    feasibility: Feasibility,
    submitted: Instant,
    has_started: bool,
    failures: u32,
    /// When a drain or a lost machine last cut it short, until it runs again.
    disrupted: Option<Instant>,
    /// Of a gang, the pods other than the first that wait for a node or for volumes.
    unattached_pods: u32,
    /// Of a gang, the pods that cannot start yet.
    unready_pods: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunEnd {
    Succeeded,
    Failed,
    /// By a drain or a lost machine.
    Disrupted,
}

impl Job {
    /// Of all its pods.
    fn cpu(&self) -> Amount {
        self.spec.shape.requests.cpu * Amount::from(self.spec.pods)
    }

    fn move_to(&mut self, group: usize, recorder: &mut Recorder) {
        recorder.meters[self.group].jobs.submitted -= 1;
        self.group = group;
        recorder.meters[group].jobs.submitted += 1;
    }

    /// Counts its wait so far, if it never started. The job or the run is over.
    fn count_unfinished_wait(&self, ctx: &mut Context<'_>) {
        let meter = &mut ctx.recorder.meters[self.group];
        if !self.has_started && self.submitted >= meter.waits_from {
            meter.unfinished_waits.push(ctx.now - self.submitted);
        }
    }
}

impl Jobs {
    pub(crate) fn active(&self) -> usize {
        self.active.len()
    }

    pub(crate) fn pending(&self) -> usize {
        self.pending
    }

    pub(crate) fn infeasible(&self) -> usize {
        self.infeasible
    }

    /// When a job was last submitted, started or ended.
    pub(crate) fn last_progress(&self) -> Instant {
        self.last_progress
    }

    pub(crate) fn spec(&self, id: JobId) -> &JobSpec {
        &self.active[id.0].spec
    }

    pub(crate) fn submit(&mut self, ctx: &mut Context<'_>, spec: JobSpec) -> JobId {
        // It counts there until its pod has a verdict.
        let group = ctx.ungrouped();
        ctx.recorder.meters[group].jobs.submitted += 1;
        self.last_progress = ctx.now;
        JobId(self.active.insert(Job {
            spec,
            stage: Stage::Terminating,
            group,
            feasibility: Feasibility::Fits,
            submitted: ctx.now,
            has_started: false,
            failures: 0,
            disrupted: None,
            unattached_pods: 0,
            unready_pods: 0,
        }))
    }

    fn first_pod(&self, ctx: &mut Context<'_>, id: JobId) -> Pod {
        let Job { spec, failures, .. } = &self.active[id.0];
        let name = match failures {
            0 => spec.name.clone(),
            _ => format!("{}-retry-{failures}", spec.name).into(),
        };
        let mut pod = ctx.pod_from(&spec.template.pod, name);
        pod.shape = spec.shape.clone();
        if spec.is_its_own_owner {
            pod.owner = Some(Owner { kind: OwnerKind::Job, name: spec.name.clone() });
        }
        pod
    }

    /// The pod for the next run of a job that has only one.
    pub(crate) fn new_pod(
        &self,
        ctx: &mut Context<'_>,
        owners: &mut Workloads,
        id: JobId,
    ) -> Box<PodRecord> {
        let pod = self.first_pod(ctx, id);
        let spec = self.spec(id);
        if let Some(slot) = &spec.slot {
            owners.add_member(slot, &pod.uid);
        }
        let managed_by = spec.slot.clone().map_or(ManagedBy::Nothing, ManagedBy::Workload);
        PodRecord::new(pod, spec.template.runtime.clone(), Some(id), managed_by)
    }

    /// The pods for the next run of a gang. They carry the label by which the controller knows one.
    pub(crate) fn new_gang(
        &mut self,
        ctx: &mut Context<'_>,
        id: JobId,
    ) -> impl Iterator<Item = Box<PodRecord>> + use<> {
        let mut first = self.first_pod(ctx, id);
        let job = &mut self.active[id.0];
        job.unattached_pods = job.spec.pods - 1;
        job.unready_pods = job.spec.pods;
        let name = first.name.clone();
        let labels = first.labels.clone();
        let key = ctx.config.packing.gang_label.clone();
        first.labels = labels.with(|labels| labels.set(key, name.clone()));
        first.name = format!("{name}-0").into();
        let mut pods = vec![first];
        for index in 1..job.spec.pods {
            pods.push(ctx.pod_from(&pods[0], Name::from(format!("{name}-{index}"))));
        }
        let gang =
            Arc::new(Gang { pods: pods.iter().map(|pod| pod.uid.clone()).collect(), labels });
        let runtime = job.spec.template.runtime.clone();
        let mut job = Some(id);
        pods.into_iter().map(move |pod| {
            let mut record = PodRecord::new(pod, runtime.clone(), job.take(), ManagedBy::Nothing);
            record.gang = Some(gang.clone());
            record.is_job_pod = true;
            record
        })
    }

    /// A gang's first pod moves on last, so that its stage says what holds the job up.
    pub(crate) fn awaits_volumes_of_gang(&self, id: JobId) -> bool {
        self.active[id.0].unattached_pods > 0
    }

    /// A pod of the gang other than the first has its volumes.
    pub(crate) fn gang_pod_attached(&mut self, id: JobId) {
        self.active[id.0].unattached_pods -= 1;
    }

    /// One more pod of the gang can start. Returns whether all can.
    pub(crate) fn gang_pod_ready(&mut self, id: JobId) -> bool {
        let job = &mut self.active[id.0];
        job.unready_pods -= 1;
        job.unready_pods == 0
    }

    /// Moves a pod to a stage, and its job with it.
    pub(crate) fn move_pod(
        &mut self,
        recorder: &mut Recorder,
        record: &mut PodRecord,
        stage: Stage,
    ) {
        record.stage = stage;
        if let Some(id) = record.job {
            self.set_stage(recorder, id, stage);
        }
    }

    fn set_stage(&mut self, recorder: &mut Recorder, id: JobId, stage: Stage) {
        self.count(recorder, id, -1);
        self.active[id.0].stage = stage;
        self.count(recorder, id, 1);
    }

    /// With no `verdict`, the job's pod has a node already.
    pub(crate) fn set_verdict(
        &mut self,
        recorder: &mut Recorder,
        id: JobId,
        verdict: Option<Verdict>,
    ) {
        self.count(recorder, id, -1);
        let job = &mut self.active[id.0];
        job.feasibility = verdict.map_or(Feasibility::Fits, |verdict| verdict.feasibility);
        if let Some(verdict) = verdict.filter(|_| !job.has_started) {
            job.move_to(verdict.group, recorder);
        }
        self.count(recorder, id, 1);
    }

    /// Counts the job in (`sign` 1) or out (-1) of the totals for its stage.
    #[inline(always)]
    fn count(&mut self, recorder: &mut Recorder, id: JobId, sign: isize) {
        let job = &self.active[id.0];
        let has_no_node = matches!(job.stage, Stage::Unqueued | Stage::Queued(_));
        if has_no_node || matches!(job.stage, Stage::Attaching { .. }) {
            self.pending = self.pending.saturating_add_signed(sign);
        }
        if has_no_node && job.feasibility == Feasibility::FitsNowhere {
            self.infeasible = self.infeasible.saturating_add_signed(sign);
        }
        if !job.has_started {
            recorder.backlogs[job.group].count(job.stage, job.feasibility, sign as i64);
        }
    }

    /// The job's `pod` has begun to run on a node of `group`.
    pub(crate) fn start_run(&mut self, ctx: &mut Context<'_>, id: JobId, pod: &Uid, group: usize) {
        let now = ctx.now;
        let job = &mut self.active[id.0];
        if let Some(since) = job.disrupted.take() {
            ctx.recorder.meters[job.group].restarts.push(now - since);
        }
        if !std::mem::replace(&mut job.has_started, true) {
            job.move_to(group, &mut ctx.recorder);
            let meter = &mut ctx.recorder.meters[group];
            if job.submitted >= meter.waits_from {
                meter.waits.push(now - job.submitted);
            }
        }
        self.last_progress = now;
        ctx.schedule_in(job.spec.duration, WorldEvent::PodFinishes(pod.clone()));
    }

    /// `stage` is that of the pod whose end has ended the run.
    pub(crate) fn end_run(
        &mut self,
        ctx: &mut Context<'_>,
        owners: &mut Workloads,
        id: JobId,
        stage: Stage,
        end: RunEnd,
    ) {
        self.set_stage(&mut ctx.recorder, id, Stage::Terminating);
        self.last_progress = ctx.now;
        let job = &mut self.active[id.0];
        let meter = &mut ctx.recorder.meters[job.group];
        if let (Stage::Running { since, .. }, RunEnd::Disrupted) = (stage, end) {
            meter.disrupt(job.cpu(), ctx.now - since);
            job.disrupted = Some(ctx.now);
        }
        match stage {
            _ if end == RunEnd::Succeeded => {
                meter.complete(job.cpu(), job.spec.duration);
                return self.remove(owners, id);
            }
            Stage::Running { since, .. } => meter.kill(job.cpu(), ctx.now - since),
            // The scheduler tries again when a binding fails, and the Job never knows.
            Stage::Binding => return ctx.schedule_in(Span::ZERO, WorldEvent::JobRetries(id)),
            _ => {}
        }
        job.failures += 1;
        let settings = &ctx.scenario.settings;
        let retries = job.spec.retries.unwrap_or(settings.retries);
        let failures = match &job.spec.slot {
            Some(slot) => owners.count_failure(slot, retries),
            None => Some(job.failures).filter(|&failures| failures <= retries),
        };
        let Some(failures) = failures else { return self.fail(ctx, owners, id) };
        let first = settings.retry_delay;
        let delay = Span::from_millis(first.millis().saturating_mul(1 << (failures - 1).min(30)));
        ctx.schedule_in(delay.min(MAX_RETRY_DELAY.max(first)), WorldEvent::JobRetries(id));
    }

    /// Returns whether the job is to run again. It fails if its Job was abandoned meanwhile.
    pub(crate) fn retry(
        &mut self,
        ctx: &mut Context<'_>,
        owners: &mut Workloads,
        id: JobId,
    ) -> bool {
        let is_abandoned =
            self.spec(id).slot.as_ref().is_some_and(|slot| owners.is_abandoned(slot));
        if is_abandoned {
            self.fail(ctx, owners, id);
        }
        !is_abandoned
    }

    fn fail(&mut self, ctx: &mut Context<'_>, owners: &mut Workloads, id: JobId) {
        let job = &self.active[id.0];
        ctx.recorder.meters[job.group].jobs.failed += 1;
        job.count_unfinished_wait(ctx);
        self.remove(owners, id);
    }

    fn remove(&mut self, owners: &mut Workloads, id: JobId) {
        if let Some(slot) = &self.active.remove(id.0).spec.slot {
            owners.completion_ended(slot);
        }
    }

    /// Counts the jobs that are left at the end. If the run `is_cut_off`, they might still have run.
    pub(crate) fn count_unfinished(&self, ctx: &mut Context<'_>, is_cut_off: bool) {
        for (_, job) in &self.active {
            job.count_unfinished_wait(ctx);
            let meter = &mut ctx.recorder.meters[job.group];
            let is_pending =
                matches!(job.stage, Stage::Unqueued | Stage::Queued(_) | Stage::Attaching { .. });
            if is_pending && (job.feasibility == Feasibility::FitsNowhere || !is_cut_off) {
                meter.jobs.unschedulable += 1;
            } else if !job.has_started {
                meter.jobs.never_started += 1;
                meter.longest_unfinished_wait =
                    meter.longest_unfinished_wait.max(ctx.now - job.submitted);
            }
        }
        let stuck = self.active() - self.infeasible;
        if !is_cut_off && stuck > 0 {
            ctx.recorder.notes.add(format!(
                "Jobs that would fit an empty machine, but that got no node or whose volumes never \
                 attached, count as unschedulable: {stuck}."
            ));
        }
    }
}
