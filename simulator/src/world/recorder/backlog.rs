//! The jobs of one cloud group that wait for their first start.

use ebbtide_engine::{Instant, Span};

use crate::report::{Cause, Meter};
use crate::world::pod::Stage;

/// Whether a job can ever run, on the machines that exist or can be launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feasibility {
    Fits,
    /// It fits a scaled group's machines, but no group counts it as demand.
    FitsUnclaimed,
    FitsNowhere,
}

#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    /// The cloud group where the pod is expected to run.
    pub group: usize,
    pub feasibility: Feasibility,
}

#[derive(Clone, Default)]
pub(crate) struct Backlog {
    /// These three count the jobs that have no node, by their [`Feasibility`].
    fitting: i64,
    unclaimed: i64,
    infeasible: i64,
    attaching: i64,
    starting: i64,
    /// Whether a scan has run since `fitting` was last zero.
    is_scanned: bool,
    /// The end of the cool-down after the group's last scale-up.
    pub cool_down_ends: Instant,
}

impl Backlog {
    /// Counts a job in (`sign` 1) or out (-1).
    pub(crate) fn count(&mut self, stage: Stage, feasibility: Feasibility, sign: i64) {
        match stage {
            Stage::Unqueued | Stage::Queued(_) => match feasibility {
                Feasibility::Fits => {
                    self.fitting += sign;
                    self.is_scanned &= self.fitting > 0;
                }
                Feasibility::FitsUnclaimed => self.unclaimed += sign,
                Feasibility::FitsNowhere => self.infeasible += sign,
            },
            Stage::Attaching { .. } => self.attaching += sign,
            Stage::Binding | Stage::Starting { .. } => self.starting += sign,
            Stage::Running { .. } | Stage::Terminating => {}
        }
    }

    /// Whether a job waits that a new node would run.
    pub(crate) fn needs_capacity(&self) -> bool {
        self.fitting > 0
    }

    pub(crate) fn mark_scanned(&mut self) {
        self.is_scanned = self.needs_capacity();
    }

    pub(crate) fn is_scanned(&self) -> bool {
        self.is_scanned
    }

    /// Charges `span` of each job's wait to its cause. `shortage` is why the group lacks capacity.
    pub(crate) fn charge(&self, meter: &mut Meter, shortage: Option<Cause>, span: Span) {
        if let Some(cause) = shortage {
            meter.charge(cause, self.fitting, span);
        }
        meter.charge(Cause::NoGroup, self.unclaimed, span);
        meter.charge(Cause::FitsNoMachine, self.infeasible, span);
        meter.charge(Cause::Attaching, self.attaching, span);
        meter.charge(Cause::Starting, self.starting, span);
    }
}
