//! Jobs that are not running, and what holds them up.

use ebbtide_engine::{Action, Decision, GroupConfig, Instant, Reason, Span};

use super::World;
use super::jobs::Job;
use super::pods::{PodState, Stage};
use super::prospects::Prospect;
use crate::report::Cause;

#[derive(Clone, Default)]
struct Queue {
    /// Jobs that have never started: those without a node by [`Prospect`], and those with one.
    unplaced: [i64; 3],
    attaching: i64,
    starting: i64,
    /// Whether a scan has run since the queue was last empty.
    scanned: bool,
    cooling_until: Instant,
}

pub(super) struct Waiting {
    /// Jobs that have neither completed nor failed.
    pub alive: u64,
    /// Of those, the ones that wait for a node or for volumes, and the ones that fit nowhere.
    pub queued: u64,
    pub hopeless: u64,
    pub last_progress: Instant,
    pub last_join: Instant,
    pub has_seen_back_off: bool,
    /// By meter.
    queues: Vec<Queue>,
}

impl Waiting {
    pub(super) fn new(meters: usize) -> Self {
        Self {
            alive: 0,
            queued: 0,
            hopeless: 0,
            last_progress: Instant::ZERO,
            last_join: Instant::ZERO,
            has_seen_back_off: false,
            queues: vec![Queue::default(); meters],
        }
    }

    /// Counts a job whose pod is in `stage` in (`sign` 1) or out (-1).
    pub(super) fn count(&mut self, job: &Job, stage: Stage, sign: i64) {
        let queue = &mut self.queues[job.meter];
        let first_run = sign * i64::from(!job.has_started);
        match stage {
            Stage::Unqueued | Stage::Queued(_) => {
                self.queued = self.queued.saturating_add_signed(sign);
                if job.prospect == Prospect::FitsNowhere {
                    self.hopeless = self.hopeless.saturating_add_signed(sign);
                }
                queue.unplaced[job.prospect as usize] += first_run;
                queue.scanned &= queue.unplaced[Prospect::Fits as usize] > 0;
            }
            Stage::Attaching { .. } => {
                self.queued = self.queued.saturating_add_signed(sign);
                queue.attaching += first_run;
            }
            Stage::Binding | Stage::Starting { .. } => queue.starting += first_run,
            Stage::Running { .. } | Stage::Stopping => {}
        }
    }

    pub(super) fn move_pod(&mut self, state: &mut PodState, to: Stage) {
        if let Some(job) = &state.job {
            self.count(job, state.stage, -1);
            self.count(job, to, 1);
        }
        state.stage = to;
    }

    pub(super) fn note_scan(&mut self) {
        for queue in &mut self.queues {
            queue.scanned = queue.unplaced[Prospect::Fits as usize] > 0;
        }
    }
}

impl World<'_> {
    /// The node group that buys from a cloud group, unless it only pretends to.
    pub(super) fn buyer(&self, meter: usize) -> Option<&GroupConfig> {
        let name = &self.cloud.get(meter)?.spec.name;
        self.controller
            .config
            .groups
            .iter()
            .find(|group| group.cloud_group == *name && !group.dry_mode)
    }

    pub(super) fn note_purchase(&mut self, decision: &Decision) {
        if let Action::Scale { cloud_group, from, to } = &decision.action
            && to > from
            && !matches!(decision.reason, Reason::ReplacesDoomed { .. })
            && let Some(meter) = self.cloud_position(cloud_group)
            && let Some(group) = self.buyer(meter)
        {
            self.waiting.queues[meter].cooling_until = self.now + group.cool_down();
        }
    }

    /// Lays the next `span` of every job's first wait at the door of its cause.
    pub(super) fn charge_waiting(&mut self, span: Span) {
        for meter in 0..self.meters.len() {
            let Queue { unplaced: [fitting, unclaimed, hopeless], attaching, starting, .. } =
                self.waiting.queues[meter];
            if fitting > 0 {
                let cause = self.cause_of_queue(meter);
                self.meters[meter].charge(cause, fitting, span);
            }
            self.meters[meter].charge(Cause::NoGroup, unclaimed, span);
            self.meters[meter].charge(Cause::FitsNoMachine, hopeless, span);
            self.meters[meter].charge(Cause::Attaching, attaching, span);
            self.meters[meter].charge(Cause::Starting, starting, span);
        }
    }

    fn cause_of_queue(&self, meter: usize) -> Cause {
        let (Some(pool), queue) = (self.cloud.get(meter), &self.waiting.queues[meter]) else {
            return Cause::AtMaximum;
        };
        let max =
            self.buyer(meter).map_or(0, |group| group.limits.map_or(u32::MAX, |limits| limits.max));
        let is_refused = pool.desired > self.meters[meter].machines || self.packs(meter);
        let is_backed_off = |group: &GroupConfig| self.controller.backed_off.contains(&group.name);
        // Packing untaints a node as soon as a pending pod fits it.
        let could_untaint = pool.closed > 0 && !self.packs(meter);
        if pool.booting + pool.warming > 0 {
            Cause::Booting
        } else if pool.has_duds()
            || self.buyer(meter).is_some_and(is_backed_off)
            || (is_refused && self.launch_failure(meter).is_some())
        {
            Cause::NotDelivered
        } else if max == 0 || (pool.desired >= max.min(pool.spec.max_size) && !could_untaint) {
            Cause::AtMaximum
        } else if self.packs(meter) {
            Cause::Planning
        } else if self.now < queue.cooling_until {
            Cause::CoolDown
        } else if queue.scanned {
            Cause::WithinThresholds
        } else {
            Cause::NextScan
        }
    }
}
