//! What must hold after every step of a run, and once the cluster has settled.
//! `docs/internals/stress-testing.md` lists the checks. They only read the world.
//!
//! `permissions` keeps what may be done to each node, and `harm` judges each action by that as it
//! takes effect. `limits`, `rollouts`, `evictions`, `machines` and `twin` check what their names say.
//! In the end, `settling` waits for the controller to stop acting, and `final_state` judges what it
//! has left.

mod evictions;
mod final_state;
mod harm;
mod limits;
mod machines;
mod permissions;
mod rollouts;
mod settling;
mod twin;

use ebbtide_engine::host::WATCH_TIMEOUT;
use ebbtide_engine::{ActionId, Decision, Instant, Span};
use serde::Serialize;

use super::view::View;
use crate::Scenario;
use crate::scenario::FaultKind;
pub(crate) use twin::Twin;

/// An instant may have this many steps, and a few more for each object.
const MOST_STEPS: usize = 5000;
const STEPS_FOR_AN_OBJECT: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// A stable code, such as `job_ended_early`.
    pub check: &'static str,
    /// Whole seconds from the start.
    pub t: i64,
    pub detail: String,
}

impl Violation {
    pub fn new(check: &'static str, at: Span, detail: String) -> Self {
        Self { check, t: at.millis() / 1000, detail }
    }
}

/// A check's code, and what was found.
type Finding = (&'static str, String);

#[derive(Default)]
pub(crate) struct Auditor {
    violation: Option<Violation>,
    /// The longest from a change in the world to the effect of an action that knew nothing of it.
    staleness: Span,
    instant: Option<Instant>,
    steps_left: usize,
    permissions: permissions::Permissions,
    limits: limits::LimitCheck,
    rollouts: rollouts::RolloutCheck,
    evictions: evictions::EvictionCheck,
    machines: machines::FailedLaunches,
    settling: settling::SettlingCheck,
}

impl Auditor {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let mut watch_delay = Span::ZERO;
        let mut request_delay = Span::ZERO;
        for fault in scenario.timeline.iter().filter_map(|(_, change)| change.fault()) {
            match fault.kind {
                FaultKind::LateEvents(_, by) => watch_delay = watch_delay.max(by + WATCH_TIMEOUT),
                FaultKind::MissedEvents(_) => watch_delay = watch_delay.max(WATCH_TIMEOUT),
                FaultKind::SlowCloud(by) => request_delay = request_delay.max(by),
                _ => {}
            }
        }
        let lag = scenario.settings.watch_lag + scenario.settings.action_lag;
        Self { staleness: watch_delay + request_delay + lag, ..Self::default() }
    }

    pub(crate) fn has_violation(&self) -> bool {
        self.violation.is_some()
    }

    pub(crate) fn into_violation(self) -> Option<Violation> {
        self.violation
    }

    /// Only the first finding is kept.
    fn report(&mut self, world: &View<'_>, finding: Option<Finding>) {
        if let Some((check, detail)) = finding {
            self.violation.get_or_insert(Violation::new(check, world.ctx.elapsed(), detail));
        }
    }

    pub(crate) fn allow_steps_for_new_pods(&mut self, count: u32) {
        self.steps_left += STEPS_FOR_AN_OBJECT * count as usize;
    }

    /// What was permitted after the last step has been so until now.
    pub(crate) fn time_passed(&mut self, world: &View<'_>) {
        self.permissions.after_step(world, self.staleness);
    }

    /// Returns whether there is no violation so far.
    pub(crate) fn check_step(&mut self, world: &View<'_>) -> bool {
        if self.instant.replace(world.now) != Some(world.now) {
            self.steps_left = MOST_STEPS + STEPS_FOR_AN_OBJECT * world.ctx.api.pods_and_nodes();
        }
        self.steps_left = self.steps_left.saturating_sub(1);
        let finding = if self.steps_left == 0 {
            Some(("endless_instant", "actions and events follow each other for ever".into()))
        } else {
            self.permissions.after_step(world, self.staleness);
            self.limits.after_step(world, self.staleness);
            self.machines.after_step(world);
            self.rollouts.after_step(world)
        };
        self.report(world, finding);
        !self.has_violation()
    }

    /// The controller has made these decisions, perhaps on the outcome of the `answered` request.
    pub(crate) fn check_decisions(
        &mut self,
        world: &View<'_>,
        answered: Option<ActionId>,
        decisions: &[Decision],
    ) {
        for decision in decisions {
            self.rollouts.after_decision(decision, world);
            self.permissions.after_decision(decision, world);
            self.report(world, machines::misdirected_removal(world, decision));
        }
        let overspent = self.limits.after_decisions(world, answered, decisions);
        self.report(world, overspent);
    }

    /// What the request would do that it has no permission for.
    pub(crate) fn harm_of(&self, world: &View<'_>, request: &Decision) -> Option<Finding> {
        harm::HarmCheck { world, permissions: &self.permissions }.harm_of(request)
    }

    /// The request has taken effect. `harm` is what [`Self::harm_of`] said just before.
    pub(crate) fn check_effect(
        &mut self,
        world: &View<'_>,
        request: &Decision,
        harm: Option<Finding>,
    ) {
        self.permissions.after_effect(request);
        self.machines.after_effect(world, request);
        self.settling.after_effect(world, request);
        let unavailable = self.rollouts.after_effect(world, request, self.staleness);
        let repeated =
            self.evictions.after_effect(world, request, &self.permissions, &self.settling);
        let finding = harm.or(unavailable).or(repeated);
        self.report(world, finding.or_else(|| self.limits.after_effect(world, request)));
    }

    pub(crate) fn controller_crashed(&mut self, has_journal: bool) {
        self.rollouts.forget_the_clock();
        if !has_journal {
            self.permissions.forget_the_clock();
            self.limits.forget_requests();
        }
    }

    /// Returns whether the run is over: the cluster has settled, or should have by now.
    pub(crate) fn check_settling(&mut self, world: &View<'_>) -> bool {
        let Some(verdict) = self.settling.verdict(world, &self.machines) else { return false };
        self.report(world, verdict.err());
        true
    }
}
