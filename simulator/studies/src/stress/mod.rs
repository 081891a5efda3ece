//! `ebbtide stress`: runs random scenarios with faults, checks invariants, and shrinks the
//! scenarios that fail.

mod faults;
mod generate;
mod groups;
mod instance_types;
mod rng;
mod shrink;
mod workloads;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use ebbtide_engine::Span;
use ebbtide_formats::input::{BadInput, parse_document, write_yaml};
use ebbtide_simulator::{Scenario, Violation, audit};
use serde::Serialize;
use serde_json::Value;

use crate::Progress;
use crate::parallel::run_all;

/// For how many seconds jobs arrive and faults occur.
const LENGTH: u32 = 2400;
/// Seeds are run in batches of this size, to bound memory.
const BATCH: usize = 1024;
/// Failures beyond this many are counted but not listed.
const MAX_LISTED: usize = 100;

/// Field names are part of the JSON output.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stress {
    pub runs: u64,
    pub violations: u64,
    /// How often each kind of fault was injected.
    pub faults: BTreeMap<&'static str, u64>,
    /// The first failures, in order of seed.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The seed that generated the scenario, or the `seed` of a scenario that was given.
    pub seed: u64,
    #[serde(flatten)]
    pub violation: Violation,
    /// Where the caller wrote the shrunk scenario.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

type Outcome = (Option<Violation>, BTreeMap<&'static str, u64>);

impl Stress {
    /// The result does not depend on `threads`.
    pub fn of_seeds(
        seeds: RangeInclusive<u64>,
        threads: NonZero<usize>,
        progress: &dyn Progress,
    ) -> Result<Self, BadInput> {
        progress.expect(seeds.size_hint().0);
        let mut stress = Self::default();
        let mut seeds = seeds.peekable();
        while seeds.peek().is_some() {
            let batch = Vec::from_iter(seeds.by_ref().take(BATCH));
            let run =
                |&seed: &u64| load(&generate::scenario(seed)).map(|scenario| outcome_of(&scenario));
            for (seed, outcome) in batch.iter().zip(run_all(&batch, threads.get(), progress, run)) {
                stress.add(*seed, outcome?);
            }
        }
        Ok(stress)
    }

    pub fn of_scenario(scenario: &Scenario) -> Self {
        let mut stress = Self::default();
        stress.add(scenario.seed(), outcome_of(scenario));
        stress
    }

    /// The scenario that a seed generates, as YAML.
    pub fn generated_scenario(seed: u64) -> Result<String, BadInput> {
        as_yaml(&generate::scenario(seed))
    }

    fn add(&mut self, seed: u64, (violation, faults): Outcome) {
        self.runs += 1;
        self.violations += u64::from(violation.is_some());
        for (kind, count) in faults {
            *self.faults.entry(kind).or_default() += count;
        }
        let violation = violation.filter(|_| self.failures.len() < MAX_LISTED);
        self.failures.extend(violation.map(|violation| Failure { seed, violation, file: None }));
    }
}

impl Failure {
    /// For a failure of [`Stress::of_seeds`]: a small scenario that fails the same check, as YAML.
    pub fn shrunk_scenario(&self) -> Result<String, BadInput> {
        let violation_of = |scenario: &Value| {
            let violation = outcome_of(&load(scenario).ok()?).0;
            violation.filter(|violation| violation.check == self.violation.check)
        };
        let mut small = shrink::shrunk(generate::scenario(self.seed), |smaller| {
            violation_of(smaller).is_some()
        });
        let Violation { check, t, detail, .. } =
            violation_of(&small).unwrap_or(self.violation.clone());
        small["description"] = format!("{check} at {}: {detail}", Span::from_secs(t)).into();
        as_yaml(&small)
    }
}

fn load(scenario: &Value) -> Result<Scenario, BadInput> {
    Scenario::parse(
        Path::new("the generated scenario"),
        &scenario.to_string(),
        &[],
        &mut Vec::new(),
    )
}

fn as_yaml(scenario: &Value) -> Result<String, BadInput> {
    write_yaml(&parse_document("the generated scenario", &scenario.to_string())?)
}

fn outcome_of(scenario: &Scenario) -> Outcome {
    match catch_unwind(AssertUnwindSafe(|| audit(scenario))) {
        Ok(audit) => (audit.violation, audit.faults),
        Err(panic) => {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            let detail = message.unwrap_or_default().to_owned();
            (Some(Violation::new("panic", Span::ZERO, detail)), BTreeMap::new())
        }
    }
}

impl fmt::Display for Stress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "runs        {}\nviolations  {}\n\nfaults injected",
            self.runs, self.violations
        )?;
        self.faults.iter().try_for_each(|(kind, count)| writeln!(f, "  {kind:<34}{count:>12}"))?;
        for Failure { seed, violation: Violation { check, t, detail, .. }, file } in &self.failures
        {
            writeln!(f, "\nseed {seed}: {check} at {}\n  {detail}", Span::from_secs(*t))?;
            if let Some(file) = file {
                writeln!(f, "  shrunk to {file}")?;
            }
        }
        match self.violations - self.failures.len() as u64 {
            0 => Ok(()),
            more => writeln!(f, "\nand {more} more"),
        }
    }
}
