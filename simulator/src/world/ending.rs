//! When a run with no `duration` is over, and the report at its end.

use ebbtide_engine::{Instant, Span};

use super::World;
use super::pods::Stage;
use super::prospects::Prospect;
use crate::Report;
use crate::report::Totals;
use crate::scenario::HORIZON;

/// However busy the controller is, jobs that have been stuck for this long are given up on.
const MAX_STALL: Span = Span::from_secs(86_400);
const LONG_SERVICE_WAIT: Span = Span::from_secs(30 * 60);

impl World<'_> {
    /// Whether every job has ended, or can never run.
    pub(super) fn is_over(&mut self) -> bool {
        let waiting = &self.waiting;
        waiting.alive == waiting.queued
            && self.arrivals.next_time().is_none()
            && self.timeline.peek().is_none()
            && self.now >= self.hazards.scripted_until
            && !self.awaits_a_rollout()
            && (waiting.alive == waiting.hopeless || self.is_stalled())
    }

    /// Whether the controller has had its chance to help the jobs that are left, and has not.
    fn is_stalled(&self) -> bool {
        let (config, settings) = (&self.controller.config, &self.scenario.settings);
        let cool_down =
            config.groups.iter().map(|group| group.cool_down()).max().unwrap_or_default();
        let round = config.scan_interval + settings.watch_lag + settings.action_lag;
        let stopping = || self.pods.values().any(|state| state.stage == Stage::Stopping);
        let drivers = self
            .cloud
            .iter()
            .map(|pool| pool.spec.driver_delay.max(pool.spec.gpu_delay))
            .max()
            .unwrap_or_default();
        let patience = cool_down.max(self.packing_patience())
            + round
            + round
            + drivers
            + settings.detach_time
            + settings.attach_time;
        let idle_for = self.now - self.waiting.last_progress;
        let last_stir = self.waiting.last_join.max(self.hazards.unsettled_until);
        let quiet_for = idle_for.min(self.now - last_stir);
        let booting = self.cloud.iter().any(|pool| pool.booting > 0);
        let never_settles =
            last_stir.min(self.now) > self.waiting.last_progress + MAX_STALL + patience;
        never_settles || (!booting && quiet_for >= patience && !stopping())
    }

    /// A group that packs may be waiting for a machine, and then backing off.
    pub(super) fn packing_patience(&self) -> Span {
        const LONGEST_BACK_OFF: Span = Span::from_secs(3 * 3600);
        let config = &self.controller.config;
        let each = config.groups.iter().filter_map(|group| {
            let (packing, pool) =
                (group.packing()?, &self.cloud[self.cloud_position(&group.cloud_group)?]);
            let is_troubled = pool.has_duds() || pool.warming > 0 || self.waiting.has_seen_back_off;
            let trouble = group.join_timeout + packing.admission_timeout + LONGEST_BACK_OFF;
            Some(if is_troubled {
                trouble
            } else {
                config.packing.max_batch_window + packing.empty_after
            })
        });
        each.max().unwrap_or_default()
    }

    pub(super) fn into_report(mut self) -> Report {
        let cut_off = self.now == Instant::ZERO + self.scenario.duration.unwrap_or(HORIZON);
        if cut_off && self.scenario.duration.is_none() {
            self.notes.add(format!("The run was stopped at the limit of {HORIZON}."));
        }
        let cut_off = cut_off || self.has_too_many_pods();
        self.count_jobs_left(cut_off);
        if !cut_off && self.waiting.alive > self.waiting.hopeless {
            self.notes.add(format!(
                "Jobs that would fit an empty machine, but for which no room was made or whose volumes \
                 never attached, count as unschedulable: {}.",
                self.waiting.alive - self.waiting.hopeless
            ));
        }
        self.count_pending_services();
        self.note_join_timeouts();
        self.settle_all_bills();
        let totals = Totals {
            end: self.now,
            peak_nodes: self.peak_nodes,
            service_waits: self.service_waits,
            events: self.controller.events,
            rollouts: self.rollouts.into_reports(self.now),
        };
        Report::new(self.scenario, self.meters, totals, self.notes)
    }

    /// `cut_off` says that the run's time is up, so that waiting jobs might still have run.
    fn count_jobs_left(&mut self, cut_off: bool) {
        let with_pods =
            self.pods.values().filter_map(|state| Some((state.job.as_ref()?, state.stage)));
        let retrying = self.queue.retrying_jobs().map(|job| (job, Stage::Stopping));
        for (job, stage) in with_pods.chain(retrying) {
            let meter = &mut self.meters[job.meter];
            job.count_open_wait(meter, self.now);
            let unplaced =
                matches!(stage, Stage::Unqueued | Stage::Queued(_) | Stage::Attaching { .. });
            if unplaced && (job.prospect == Prospect::FitsNowhere || !cut_off) {
                meter.jobs.unschedulable += 1;
            } else if !job.has_started {
                meter.jobs.never_started += 1;
                meter.longest_open_wait = meter.longest_open_wait.max(job.age(self.now));
            }
        }
    }

    fn count_pending_services(&mut self) {
        for state in self.pods.values().filter(|state| state.host.is_none()) {
            self.service_waits.add(&state.pod, state.service_wait(self.scenario.start, self.now));
        }
        if let Some((wait, pod)) = self.service_waits.longest()
            && *wait > LONG_SERVICE_WAIT
        {
            self.notes.add(format!("Pod {pod} had no node for {wait}."));
        }
    }

    fn note_join_timeouts(&mut self) {
        for position in 0..self.cloud.len() {
            let Some(group) = self.buyer(position) else { continue };
            let timeout = group.join_timeout;
            let machines = match self.cloud[position].machines_timed_out(timeout, self.now) {
                0 => continue,
                1 => "1 machine".to_owned(),
                count => format!("{count} machines"),
            };
            self.notes.add(format!(
                "Group {} gave up on {machines} that had no Node within its node_join_timeout of \
                 {timeout}. Keep that above the boot time.",
                group.name
            ));
        }
    }
}
