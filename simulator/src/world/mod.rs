//! The simulated cluster and cloud, and the loop that moves them through time.
//!
//! Each actor keeps its own state, and gets the clock, the event queue and the API server's objects
//! as a `Context`. [`World`] owns the actors, runs the loop, and in `routing` takes what one actor
//! did to the others. What judges or measures a run only reads it.
//!
//! Within one instant the order is: queued events, the timeline, the workload controllers, new jobs,
//! the scheduler, disruption budgets, the controller's timer, so that a scan sees all that happened
//! at its own time, and last the machines whose time is up.

// What the actors share.
mod api_server;
mod context;
mod events;
mod faults;
mod pod;
mod recorder;

// The actors.
mod admission;
mod agents;
mod budgets;
mod cloud;
mod controller;
mod daemons;
mod jobs;
mod kubelets;
mod node_edits;
mod scheduler;
mod script;
mod storage;
mod workloads;

// What reads the world.
mod audit;
mod ending;
mod feasibility;
mod view;
mod wait_causes;

// The wiring.
mod audited_run;
#[cfg(test)]
mod properties;
mod routing;
mod watchers;

use ebbtide_engine::Instant;

use crate::report::Expectation;
use crate::scenario::{HORIZON, MAX_PODS_AT_ONCE};
use crate::{Observer, Progress, Report, Scenario};
use admission::Admission;
use agents::Agents;
use audit::Auditor;
use budgets::Budgets;
use cloud::Cloud;
use context::Context;
use controller::Controller;
use daemons::Daemons;
use feasibility::FeasibilityCache;
use jobs::Jobs;
use kubelets::Kubelets;
use scheduler::Scheduler;
use script::Script;
use storage::Storage;
use view::View;
use watchers::Watchers;
use workloads::Workloads;

pub use audit::Violation;
pub use audited_run::{Audit, audit};

/// Runs a scenario to its end.
pub fn simulate(scenario: &Scenario, observer: &mut dyn Observer) -> Report {
    World::new(scenario, observer).run()
}

struct World<'a> {
    ctx: Context<'a>,
    script: Script<'a>,
    cloud: Cloud<'a>,
    admission: Admission,
    kubelets: Kubelets,
    storage: Storage,
    workloads: Workloads,
    jobs: Jobs,
    daemons: Daemons,
    /// The scheduler, the disruption budgets' controller, the node agents and the autoscaler.
    watchers: Watchers<'a>,
    feasibility: FeasibilityCache,
    auditor: Option<Box<Auditor>>,
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> Self {
        let mut ctx = Context::new(scenario);
        Self {
            script: Script::new(scenario, &mut ctx.recorder.notes),
            ctx,
            cloud: Cloud::new(scenario),
            admission: Admission::default(),
            kubelets: Kubelets::default(),
            storage: Storage::default(),
            workloads: Workloads::default(),
            jobs: Jobs::default(),
            daemons: Daemons::default(),
            watchers: Watchers {
                scheduler: Scheduler::new(scenario.settings.scheduler, scenario.seed),
                budgets: Budgets::default(),
                agents: Agents::default(),
                controller: Controller::new(scenario, observer),
            },
            feasibility: FeasibilityCache::default(),
            auditor: None,
        }
    }

    fn run(mut self) -> Report {
        const INSTANTS_PER_PROGRESS: u64 = 4096;
        self.begin();
        let duration = self.ctx.scenario.duration;
        let end = Instant::ZERO + duration.unwrap_or(HORIZON);
        for instants in 1u64.. {
            self.finish_instant();
            if self.ctx.now == end
                || self.ctx.has_too_many_pods()
                || (duration.is_none() && ending::is_over(&self.view()))
            {
                break;
            }
            if ending::is_idle_period(&self.view(), self.watchers.controller.quiet_since()) {
                let until = self.next_event_time().map_or(end, |next| next.min(end));
                if let Some(last_scan) = self.watchers.controller.skip_idle_scans(&self.ctx, until)
                {
                    self.advance_to(last_scan);
                }
            }
            match self.next_instant() {
                None if duration.is_none() => break,
                next => self.advance_to(next.map_or(end, |next| next.min(end))),
            }
            if instants % INSTANTS_PER_PROGRESS == 0 {
                let expected = self.script.expected_length();
                let progress = Progress { simulated: self.ctx.elapsed(), expected };
                self.watchers.controller.observer().progress(progress);
            }
        }
        self.into_report(end)
    }

    /// Does all that is due now, and all that it causes at once.
    fn finish_instant(&mut self) {
        let now = self.ctx.now;
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        while !self.ctx.has_too_many_pods() {
            if let Some(event) = self.ctx.queue.take_due(now) {
                self.dispatch(event);
            } else if let Some(change) = self.script.take_due_change(now) {
                self.make_change(change);
            } else if self.workloads.has_work() {
                self.reconcile_workloads();
            } else if let Some(arrival) = self.script.take_due_job(now) {
                self.submit_job(arrival);
            } else if self.watchers.scheduler.has_work() {
                self.schedule();
            } else if self.watchers.budgets.has_work() {
                self.reconcile_budgets();
            } else if is_due(self.watchers.controller.calendar_due()) {
                self.watchers.controller.consult_calendar(&mut self.ctx);
            } else if is_due(self.watchers.controller.timer()) {
                self.watchers.controller.fire_timer(&mut self.ctx, &mut self.cloud);
            } else if let Some(node) = self.cloud.take_due_end(now) {
                self.end_machine(&node);
            } else {
                return self.ctx.recorder.rollouts.measure(&self.ctx.api, now);
            }
            if self.audit(|auditor, world| auditor.check_step(world)) == Some(false) {
                return;
            }
        }
    }

    fn next_instant(&self) -> Option<Instant> {
        Instant::earliest([self.next_event_time(), self.watchers.controller.timer()])
    }

    /// When anything but the controller's timer is next due.
    fn next_event_time(&self) -> Option<Instant> {
        let times = [
            self.script.next_time(),
            self.ctx.queue.next_time(),
            self.watchers.controller.calendar_due(),
            self.cloud.next_end(),
        ];
        Instant::earliest(times)
    }

    fn advance_to(&mut self, next: Instant) {
        let span = next - self.ctx.now;
        wait_causes::charge(&mut self.ctx, &self.cloud, span);
        self.ctx.now = next;
    }

    fn view(&self) -> View<'_> {
        View {
            ctx: &self.ctx,
            now: self.ctx.now,
            cluster: &self.ctx.api.cluster,
            config: &self.ctx.config,
            script: &self.script,
            cloud: &self.cloud,
            workloads: &self.workloads,
            jobs: &self.jobs,
            budgets: &self.watchers.budgets,
            daemons: &self.daemons,
            agents: &self.watchers.agents,
        }
    }

    /// Runs a check if the run is audited. The auditor first sees what the controller has decided.
    fn audit<T>(&mut self, check: impl FnOnce(&mut Auditor, &View<'_>) -> T) -> Option<T> {
        let mut auditor = self.auditor.take()?;
        for exchange in self.watchers.controller.take_log() {
            auditor.check_decisions(&self.view(), exchange.answered, &exchange.decisions);
        }
        let result = check(&mut auditor, &self.view());
        self.auditor = Some(auditor);
        Some(result)
    }

    /// `end` is when the run's time would have been up.
    fn into_report(self, end: Instant) -> Report {
        let Self { mut ctx, mut cloud, jobs, watchers, .. } = self;
        let has_too_many_pods = ctx.has_too_many_pods();
        if has_too_many_pods {
            let at = ctx.elapsed();
            ctx.recorder.notes.add(format!(
                "The run was stopped at {at}, when over {MAX_PODS_AT_ONCE} pods existed at once, which is the \
                 limit. Its figures go only that far."
            ));
        }
        let is_time_up = ctx.now == end;
        if is_time_up && ctx.scenario.duration.is_none() {
            ctx.recorder.notes.add(format!("The run was stopped at the limit of {HORIZON}."));
        }
        jobs.count_unfinished(&mut ctx, is_time_up || has_too_many_pods);
        ctx.recorder.count_pending_services(&ctx.api, ctx.now);
        wait_causes::note_join_timeouts(&mut ctx, &cloud);
        cloud.settle_bills(&mut ctx);
        let mut report =
            ctx.recorder.into_report(ctx.scenario, ctx.now, watchers.controller.events());
        if has_too_many_pods {
            // Otherwise a search would take the shortened run for a cheap one.
            report.expectations.push(Expectation {
                key: "pods_at_once".into(),
                min: None,
                max: Some(MAX_PODS_AT_ONCE as f64),
                actual: ctx.api.pods.len() as f64,
                met: false,
                is_endless: false,
            });
        }
        report
    }
}
