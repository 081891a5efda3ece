//! A run in which what must hold is checked after every step, and which must then settle.
//! `docs/internals/stress-testing.md` lists the checks.
//!
//! `licences` keeps what may be done to each node, and `harm` judges each action by that as it takes
//! effect. `budgets`, `daemons`, `evictions`, `machines` and `twin` follow what their names say. In the
//! end, `settling` waits for the controller to stop acting, and `rest` judges what it has left.

mod budgets;
mod daemons;
mod evictions;
mod harm;
mod licences;
mod machines;
mod rest;
mod settling;
#[cfg(test)]
mod tests;
mod twin;

use std::collections::BTreeMap;

use ebbtide_engine::host::WATCH_TIME_OUT;
use ebbtide_engine::{ActionId, Decision, Instant, Span};
use serde::Serialize;
use strum::VariantArray;

use super::World;
use super::faults::Injected;
use crate::scenario::FaultKind;
use crate::{Observer, Scenario};

const LOOK_EVERY: Span = Span::from_secs(2 * 60);
/// For one instant, beside a few for each object.
const MOST_STEPS: usize = 5000;
const STEPS_FOR_AN_OBJECT: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// The run stops at the first.
    pub violation: Option<Violation>,
    /// By kind, how often a fault struck.
    pub faults: BTreeMap<&'static str, u64>,
}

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
pub(super) struct Auditor {
    violation: Option<Violation>,
    /// The longest from a change in the world to the landing of an action that knew nothing of it.
    ignorance: Span,
    instant: Option<Instant>,
    steps_left: usize,
    licences: licences::Licences,
    budgets: budgets::Books,
    daemons: daemons::Books,
    evictions: evictions::Books,
    machines: machines::Books,
    settling: settling::Books,
    twin: twin::Twin,
}

impl Auditor {
    /// An audit has no observer but its own.
    pub(super) fn observer(&mut self) -> &mut dyn Observer {
        &mut self.twin
    }

    /// The controller has just decided this.
    fn take_in(&mut self, world: &World<'_>, decision: &Decision) -> Option<Finding> {
        self.daemons.take_in(decision, world);
        self.licences.take_in(decision, world);
        world.misdirected_removal(decision)
    }
}

/// Runs the scenario under the checks, past its `duration` until the cluster is at rest.
pub fn audit(scenario: &Scenario) -> Audit {
    let mut nobody = ();
    let mut world = World::new(scenario, &mut nobody);
    world.begin_audit();
    world.run_until_rest();
    let count = |kind| world.faults.injected.get(kind).copied().unwrap_or(0);
    Audit {
        faults: Injected::VARIANTS.iter().map(|kind| (kind.into(), count(kind))).collect(),
        violation: world.auditor.and_then(|auditor| auditor.violation),
    }
}

fn ignorance(scenario: &Scenario) -> Span {
    let (mut hearing, mut acting) = (Span::ZERO, Span::ZERO);
    for fault in scenario.timeline.iter().filter_map(|(_, change)| change.fault()) {
        match fault.kind {
            FaultKind::LateEvents(_, by) => hearing = hearing.max(by + WATCH_TIME_OUT),
            FaultKind::MissedEvents(_) => hearing = hearing.max(WATCH_TIME_OUT),
            FaultKind::SlowCloud(by) => acting = acting.max(by),
            _ => {}
        }
    }
    hearing + acting + scenario.settings.watch_lag + scenario.settings.action_lag
}

impl World<'_> {
    fn begin_audit(&mut self) {
        let ignorance = ignorance(self.scenario);
        self.auditor = Some(Box::new(Auditor { ignorance, ..Auditor::default() }));
        self.begin();
    }

    fn run_until_rest(&mut self) {
        let mut look = Instant::ZERO + self.expected_length;
        loop {
            self.finish_instant();
            if self.auditor.as_ref().is_none_or(|auditor| auditor.violation.is_some()) {
                return;
            }
            if self.now >= look {
                self.hazards.have_stopped = true;
                let mut is_over = false;
                self.with_auditor(|world, auditor| {
                    let verdict = auditor.settling.verdict(world, &auditor.machines)?;
                    is_over = true;
                    verdict.err()
                });
                if is_over {
                    return;
                }
                look = self.now + LOOK_EVERY;
            }
            let next = self.next_instant().map_or(look, |next| next.min(look));
            self.advance_to(next);
            // What was licensed after the last step has been so until now.
            self.with_auditor(|world, auditor| {
                auditor.licences.follow(world, auditor.ignorance);
                None
            });
        }
    }

    fn report_violation(&mut self, finding: Option<Finding>) {
        if let Some((auditor, (check, detail))) = self.auditor.as_mut().zip(finding) {
            auditor.violation.get_or_insert(Violation::new(
                check,
                self.now - Instant::ZERO,
                detail,
            ));
        }
    }

    /// Lends the auditor to a check that also reads the world.
    fn with_auditor(&mut self, check: impl FnOnce(&Self, &mut Auditor) -> Option<Finding>) {
        if let Some(mut auditor) = self.auditor.take() {
            let finding = check(self, &mut auditor);
            self.auditor = Some(auditor);
            self.report_violation(finding);
        }
    }

    pub(super) fn allow_steps_for_new_pods(&mut self, count: u32) {
        if let Some(auditor) = &mut self.auditor {
            auditor.steps_left += STEPS_FOR_AN_OBJECT * count as usize;
        }
    }

    /// Returns whether all is well.
    pub(super) fn audit_step(&mut self) -> bool {
        self.with_auditor(|world, auditor| {
            if auditor.instant != Some(world.now) {
                let objects = world.pods.len() + world.nodes.len();
                (auditor.instant, auditor.steps_left) =
                    (Some(world.now), MOST_STEPS + STEPS_FOR_AN_OBJECT * objects);
            }
            auditor.steps_left = auditor.steps_left.saturating_sub(1);
            if auditor.steps_left == 0 {
                return Some((
                    "endless_instant",
                    "actions and events follow each other for ever".into(),
                ));
            }
            auditor.licences.follow(world, auditor.ignorance);
            auditor.budgets.follow(world, auditor.ignorance);
            auditor.machines.follow(world);
            auditor.daemons.follow(world)
        });
        self.auditor.as_ref().is_some_and(|auditor| auditor.violation.is_none())
    }

    /// The controller has just decided these.
    pub(super) fn audit_decisions(&mut self, answered: Option<ActionId>, decisions: &[Decision]) {
        self.with_auditor(|world, auditor| {
            let misdirected = decisions.iter().find_map(|own| auditor.take_in(world, own));
            let overspent = auditor.budgets.take_in(world, answered, decisions);
            auditor.twin.finding.take().or(misdirected).or(overspent)
        });
    }

    /// `harm` is what [`Self::harm_of`] said just before.
    pub(super) fn audit_effect(&mut self, request: &Decision, harm: Option<Finding>) {
        self.with_auditor(|world, auditor| {
            auditor.licences.note(request);
            auditor.machines.note(world, request);
            auditor.settling.note(world, request);
            let overspent = auditor.daemons.note(world, request, auditor.ignorance);
            let repeated =
                auditor.evictions.note(world, request, &auditor.licences, &auditor.settling);
            harm.or(overspent).or(repeated).or_else(|| auditor.budgets.limit_passed(world, request))
        });
    }

    pub(super) fn audit_crash(&mut self, has_journal: bool) {
        self.with_auditor(|_, auditor| {
            auditor.daemons.forget_the_clock();
            if !has_journal {
                auditor.licences.forget_the_clock();
                auditor.budgets.forget_requests();
            }
            None
        });
    }
}
