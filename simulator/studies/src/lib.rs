//! Studies that take many runs of a scenario: [`compare`], [`plan`], [`backtest`], [`test`] and
//! [`Stress`]. This crate also has [`import`], which writes scenarios, and the HTML [`page`].
//! `docs/guides/capacity-planning.md` describes them.
//!
//! Invariants:
//! - A result depends only on the files and the options, not on threads or shards.
//! - Variants run on the same seeds, so they get the same jobs and faults.

mod backtest;
mod choices;
mod compare;
mod effect;
pub mod import;
pub mod page;
mod parallel;
mod plan;
mod schema;
mod statistics;
mod stress;
mod study;
mod suite;
mod table;
mod validate;

pub use backtest::{Backtest, BacktestLine, backtest};
pub use choices::{Dimension, Variant};
pub use compare::{
    Answer, Compared, Comparison, ComparisonOptions, Difference, Figure, Saving, compare,
};
pub use parallel::Progress;
pub use plan::{Candidate, Check, Limit, Plan, PlanOptions, Search, Shard, ShardResult, Unmet};
pub use schema::{Subject, json_schema};
pub use stress::{Failure, Stress};
pub use study::Study;
pub use suite::{Case, Suite, files_under_test, find_scenarios, snapshot, test};
pub use validate::{Validated, validate};

/// A scenario that needs no other file.
pub const EXAMPLE: &str = include_str!("example.yaml");
