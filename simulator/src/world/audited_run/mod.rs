//! A run under the audit's checks, which goes on until the cluster has settled.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use ebbtide_engine::{Instant, Span};

use super::World;
use super::audit::{Auditor, Twin, Violation};
use crate::{Observer, Scenario};

/// How often the cluster is checked for having settled.
const CHECK_INTERVAL: Span = Span::from_secs(2 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// The first one.
    pub violation: Option<Violation>,
    /// By kind, how often a fault had an effect.
    pub faults: BTreeMap<&'static str, u64>,
}

/// Runs the scenario under the checks, past its `duration` until the cluster has settled.
pub fn audit(scenario: &Scenario) -> Audit {
    let mut twin = Twin::default();
    let mut audit = {
        let mut world = begin(scenario, &mut twin);
        run_until_settled(&mut world);
        let violation = world.auditor.and_then(|auditor| auditor.into_violation());
        Audit { violation, faults: world.ctx.faults.counts() }
    };
    let violations = twin.into_violation().into_iter().chain(audit.violation);
    audit.violation = violations.min_by_key(|violation| violation.t);
    audit
}

fn begin<'a>(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> World<'a> {
    let mut world = World::new(scenario, observer);
    world.auditor = Some(Box::new(Auditor::new(scenario)));
    world.watchers.controller.start_log();
    world.begin();
    world
}

/// Stops early at a violation.
fn run_until_settled(world: &mut World<'_>) {
    let mut next_check = Instant::ZERO + world.script.expected_length();
    loop {
        world.finish_instant();
        if world.audit(|auditor, _| auditor.has_violation()) == Some(true) {
            return;
        }
        if world.ctx.now >= next_check {
            world.cloud.stop_hazards();
            if world.audit(Auditor::check_settling) == Some(true) {
                return;
            }
            next_check = world.ctx.now + CHECK_INTERVAL;
        }
        world.advance_to(world.next_instant().map_or(next_check, |next| next.min(next_check)));
        world.audit(Auditor::time_passed);
    }
}
