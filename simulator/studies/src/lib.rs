//! Questions that take many runs of a scenario: [`compare`], [`plan`] and [`backtest`]; and
//! [`test`], which keeps their answers true. `docs/guides/capacity-planning.md` describes them.
//!
//! Invariants:
//! - A result depends on the files and the options alone, not on threads or shards.
//! - Variants are run on the same seeds, so they meet the same jobs and faults.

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
pub use compare::{Compared, Comparison, ComparisonOptions, Difference, Figure, compare};
pub use plan::{Candidate, Check, Limit, Plan, PlanOptions, Search, Shard, ShardResult, Unmet};
pub use schema::{Subject, json_schema};
pub use stress::{Failure, Stress};
pub use study::{Progress, Study};
pub use suite::{Case, Suite, files_under_test, find_scenarios, snapshot, test};
pub use validate::{Validated, validate};

/// A scenario that needs no other file.
pub const EXAMPLE: &str = include_str!("example.yaml");
