//! Jobs: each needs one whole run of its duration, and starts over when cut short.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Owner, OwnerKind, Resources, Shape, Shared};
use ebbtide_engine::{Instant, Span};
use ebbtide_formats::manifests::PodManifest;

use super::World;
use super::events::WorldEvent;
use super::gangs::Countdown;
use super::pods::{Keeper, Stage};
use super::prospects::Prospect;
use super::sets::Seat;
use crate::report::Meter;
use crate::scenario::Arrival;

/// The Job controller's cap on its back-off.
const MAX_RETRY_DELAY: Span = Span::from_secs(10 * 60);

pub(super) struct Job {
    pub name: Name,
    pub template: Arc<PodManifest>,
    /// Of each of its pods.
    pub shape: Shared<Shape>,
    pub pods: u32,
    pub countdown: Countdown,
    pub duration: Span,
    /// The meter that counts it: where it first ran, or where it is expected to.
    pub meter: usize,
    pub prospect: Prospect,
    pub has_started: bool,
    pub retries: u32,
    /// Its place in a Job manifest with several completions, which share their retries.
    pub seat: Option<Seat>,
    /// When a drain or a lost machine last cut it short, until it runs again.
    pub disrupted: Option<Instant>,
    /// Each job of a workload is a Job, so that no other's pod passes for its retry.
    is_its_own_owner: bool,
    submitted: Instant,
    failures: u32,
}

impl Job {
    pub(super) fn start(&mut self, meter: usize, meters: &mut [Meter], now: Instant) {
        meters[self.meter].restarts.extend(self.disrupted.take().map(|since| now - since));
        if !std::mem::replace(&mut self.has_started, true) {
            self.move_to(meter, meters);
            if self.submitted >= meters[meter].waits_from {
                meters[meter].waits.push(now - self.submitted);
            }
        }
    }

    /// Counts its wait so far, if it never started. The job or the run is over.
    pub(super) fn count_open_wait(&self, meter: &mut Meter, now: Instant) {
        if !self.has_started && self.submitted >= meter.waits_from {
            meter.open_waits.push(self.age(now));
        }
    }

    pub(super) fn move_to(&mut self, meter: usize, meters: &mut [Meter]) {
        meters[self.meter].jobs.submitted -= 1;
        self.meter = meter;
        meters[meter].jobs.submitted += 1;
    }

    /// The CPU of all its pods.
    pub(super) fn requests(&self) -> Resources {
        let mut requests = Resources::default();
        requests.cpu = self.shape.requests.cpu * i128::from(self.pods);
        requests
    }

    pub(super) fn age(&self, now: Instant) -> Span {
        now - self.submitted
    }
}

impl World<'_> {
    pub(super) fn submit(&mut self, arrival: Arrival) {
        let source = &self.scenario.sources[arrival.source];
        let name = format!("{}-{}", source.name, arrival.number).into();
        let mut job = self.new_job(name, source.template.clone(), arrival.shape, arrival.duration);
        job.retries = source.retries.unwrap_or(job.retries);
        job.pods = arrival.pods;
        job.is_its_own_owner = true;
        self.allow_steps_for_new_pods(job.pods);
        self.run_job(job);
    }

    /// Counts a job as submitted now.
    pub(super) fn new_job(
        &mut self,
        name: Name,
        template: Arc<PodManifest>,
        shape: Shared<Shape>,
        duration: Span,
    ) -> Job {
        // Until its pod is made and judged.
        let (meter, prospect) = (self.ungrouped(), Prospect::Fits);
        self.meters[meter].jobs.submitted += 1;
        self.waiting.alive += 1;
        self.waiting.last_progress = self.now;
        Job {
            name,
            template,
            shape,
            pods: 1,
            countdown: Countdown::default(),
            duration,
            meter,
            prospect,
            has_started: false,
            retries: self.scenario.settings.retries,
            seat: None,
            disrupted: None,
            is_its_own_owner: false,
            submitted: self.now,
            failures: 0,
        }
    }

    /// Creates the pods for the job's next run.
    pub(super) fn run_job(&mut self, job: Job) {
        let name = match job.failures {
            0 => job.name.clone(),
            failures => format!("{}-retry-{failures}", job.name).into(),
        };
        let mut pod = self.pod_from(&job.template.pod, name);
        pod.shape = job.shape.clone();
        if job.is_its_own_owner {
            pod.owner = Some(Owner { kind: OwnerKind::Job, name: job.name.clone() });
        }
        if job.pods > 1 {
            return self.create_gang(pod, job);
        }
        let keeper = job.seat.clone().map_or(Keeper::Nobody, Keeper::Set);
        if let Some(seat) = &job.seat {
            self.sets.seat_member(seat, &pod.uid);
        }
        self.create_pod(pod, job.template.runtime.clone(), None, Some(job), keeper);
    }

    /// `stage` is the one that its pod was in.
    pub(super) fn job_run_ended(&mut self, mut job: Job, stage: Stage, succeeded: bool) {
        self.waiting.last_progress = self.now;
        let meter = &mut self.meters[job.meter];
        if succeeded {
            meter.complete(&job.requests(), job.duration);
            return self.job_is_over(&job);
        }
        match stage {
            Stage::Running { since, .. } => meter.kill(&job.requests(), self.now - since),
            // The scheduler tries again when a binding fails; the Job never knows.
            Stage::Binding => return self.after(Span::ZERO, WorldEvent::JobRetries(Box::new(job))),
            _ => {}
        }
        job.failures += 1;
        let failures = job
            .seat
            .as_ref()
            .map_or(job.failures, |seat| self.sets.count_failure(seat, job.retries));
        if failures > job.retries {
            return self.fail(&job);
        }
        let first_delay = self.scenario.settings.retry_delay;
        let delay =
            Span::from_millis(first_delay.millis().saturating_mul(1 << (failures - 1).min(30)));
        self.after(
            delay.min(MAX_RETRY_DELAY.max(first_delay)),
            WorldEvent::JobRetries(Box::new(job)),
        );
    }

    pub(super) fn retry(&mut self, job: Job) {
        if job.seat.as_ref().is_some_and(|seat| self.sets.is_abandoned(seat)) {
            return self.fail(&job);
        }
        self.run_job(job);
    }

    fn fail(&mut self, job: &Job) {
        self.meters[job.meter].jobs.failed += 1;
        job.count_open_wait(&mut self.meters[job.meter], self.now);
        self.job_is_over(job);
    }

    fn job_is_over(&mut self, job: &Job) {
        self.waiting.alive -= 1;
        if let Some(seat) = &job.seat {
            self.sets.completion_ended(seat);
        }
    }
}
