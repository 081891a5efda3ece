//! Runs the engine offline: over a [`Scenario`] in virtual time, or once over a dump.
//!
//! Invariants:
//! - The world is the truth. The engine only hears of it, through the events it would get live,
//!   and the report is measured on the world.
//! - One scenario and seed give the same bytes on every machine. Each source of chance has its own
//!   stream, so changing one setting leaves the others' draws as they were.

mod autoscaler;
mod autoscaler_kind;
mod baselines;
mod chance;
mod decide;
mod fit;
mod observer;
mod report;
mod scenario;
mod tariff;
mod transcript;
mod wording;
mod world;

pub use autoscaler_kind::{AutoscalerKind, ModelError};
pub use decide::{FirstDecisions, decide};
pub use fit::{Fit, FittedWorkload, fit};
pub use observer::{Observer, Progress};
pub use report::{
    CostSplit, Disruptions, Expectation, HeldUp, JobCounts, Measures, Report, RolloutReport,
    RolloutTotals, RolloutVerdict, Share, Utilisation, Waits, figure,
};
pub use scenario::cluster_autoscaler::{FlagEffect, cluster_autoscaler_flag};
pub use scenario::{Override, Scenario, scenario_schema};
pub use transcript::ActionLine;
pub use wording::counted;
pub use world::{Audit, Violation, audit, simulate};
