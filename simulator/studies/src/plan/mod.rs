//! The cheapest settings that meet a scenario's `expect`.
//!
//! The candidates are fixed before any is run, so that shards can share them out. They are tried
//! on the earlier jobs; then the best are checked, cheapest first, with other seeds: on all jobs,
//! and on the waits of the later ones alone.

mod candidate;
mod shards;
mod text;
mod verdict;

use std::collections::BTreeSet;
use std::path::PathBuf;

use ebbtide_engine::Span;
use ebbtide_input::BadInput;
use ebbtide_simulator::{Scenario, simulate};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

pub use candidate::{Candidate, Limit};
pub use shards::{Shard, ShardResult};
pub use verdict::{Check, Plan, Unmet};

use crate::{Dimension, Study, Variant};

/// Past this many failed checks, the search's part of the workload is no guide to the rest.
const MOST_CHECKS: usize = 20;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanOptions {
    /// For the search, and as many others for the check.
    pub seeds: u32,
    /// Of a larger grid, this many are drawn.
    pub candidates: u32,
    /// The share of the jobs, at the end, that the search does not see.
    pub held_back: f64,
    /// In place of the scenario's `search`.
    pub ranges: Vec<Dimension>,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self { seeds: 3, candidates: 200, held_back: 0.25, ranges: Vec::new() }
    }
}

pub struct Search<'a> {
    study: &'a Study<'a>,
    options: PlanOptions,
    /// Where the jobs that are held back begin.
    cut: Option<Span>,
    points: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Earlier,
    Later,
    Whole,
}

impl<'a> Search<'a> {
    pub fn new(study: &'a Study<'a>, mut options: PlanOptions) -> Result<Self, BadInput> {
        let root = study.document.root();
        if options.ranges.is_empty() {
            options.ranges = Dimension::read_all(root.get("search"))?;
        }
        if options.ranges.is_empty() {
            return Err(root.get("search").expected("the ranges to search, here or with --vary"));
        }
        Dimension::check_distinct(&options.ranges)?;
        if study.baseline.expected_keys().next().is_none() {
            return Err(root
                .get("expect")
                .expected("the targets to meet, such as {wait_seconds.p95: {max: 60s}}"));
        }
        let cut = (options.held_back > 0.0)
            .then(|| study.baseline.time_by_which(1.0 - options.held_back))
            .flatten();
        let points = draw_points(&options.ranges, options.candidates.into(), study.baseline.seed());
        Ok(Self { study, options, cut, points })
    }

    /// The files that the baseline and the candidates read.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.study.inputs(self.options.ranges.iter().flat_map(|range| &range.choices))
    }

    pub fn run(&self) -> Result<Plan, BadInput> {
        self.conclude(self.try_all(&self.points))
    }

    fn try_all(&self, points: &[Vec<usize>]) -> Vec<Candidate> {
        self.study.run_all(points, |point| self.judge(point, Part::Earlier))
    }

    fn variant_at(&self, point: &[usize]) -> Variant {
        if point.is_empty() {
            Variant::baseline()
        } else {
            Dimension::variant_at(&self.options.ranges, point)
        }
    }

    /// An empty point is the baseline.
    fn judge(&self, point: &[usize], part: Part) -> Candidate {
        let variant = self.variant_at(point);
        let reports = self.study.load(&variant).map(|scenario| {
            let scenario: Scenario = match (part, self.cut) {
                (Part::Earlier, Some(cut)) => scenario.before(cut),
                (Part::Later, Some(cut)) => scenario.with_waits_from(cut),
                _ => scenario,
            };
            let skipped = if part == Part::Earlier { 0 } else { self.options.seeds };
            let seeds = Study::seeds(&scenario, skipped, self.options.seeds).into_iter();
            Vec::from_iter(seeds.map(|seed| simulate(&scenario.clone().with_seed(seed), &mut ())))
        });
        Candidate::new(point, &variant, reports, part != Part::Earlier || self.cut.is_none())
    }

    /// A sample leaves gaps, so the best candidate's neighbours are tried, and then theirs.
    fn refine(&self, tried: &mut Vec<Candidate>) {
        let (ranges, most) = (&self.options.ranges, tried.len() + tried.len().div_ceil(4).max(8));
        while let Some(best) =
            tried.iter().filter(|own| own.invalid.is_none()).min_by(|a, b| a.rank(b))
        {
            let steps = (0..ranges.len()).flat_map(|at| [(at, -1), (at, 1)]);
            let neighbours = steps.filter_map(|(at, step)| {
                let mut point = best.point.clone();
                point[at] = point[at]
                    .checked_add_signed(step)
                    .filter(|&to| to < ranges[at].choices.len())?;
                tried.iter().all(|own| own.point != point).then_some(point)
            });
            let neighbours = Vec::from_iter(neighbours.take(most - tried.len()));
            if neighbours.is_empty() {
                return;
            }
            tried.extend(self.try_all(&neighbours));
        }
    }

    fn conclude(&self, mut tried: Vec<Candidate>) -> Result<Plan, BadInput> {
        self.refine(&mut tried);
        tried.sort_by(Candidate::rank);
        if let Some(error) = tried.first().and_then(|best| best.invalid.as_ref()) {
            return Err(BadInput::new("no candidate is valid", error));
        }
        let mut checks: Vec<Check> = Vec::new();
        for finalist in tried.iter().filter(|own| own.meets_targets()).take(MOST_CHECKS) {
            let parts =
                if self.cut.is_some() { &[Part::Whole, Part::Later][..] } else { &[Part::Whole] };
            let mut results = self.study.run_all(parts, |&part| self.judge(&finalist.point, part));
            let check =
                Check::new(self.variant_at(&finalist.point), results.remove(0), results.pop());
            checks.push(check);
            if checks.last().is_some_and(Check::is_passed) {
                break;
            }
        }
        let baseline = self.study.run_all(&[()], |()| self.judge(&[], Part::Whole)).remove(0);
        Ok(Plan::new(self, tried, checks, baseline))
    }
}

/// The whole grid if it is small enough, and else a seeded sample of it.
fn draw_points(ranges: &[Dimension], most: u64, seed: u64) -> Vec<Vec<usize>> {
    if let Some(size) = Dimension::size_of_grid(ranges).filter(|&size| size <= most) {
        return (0..size).map(|number| Dimension::point(ranges, number)).collect();
    }
    let (mut chance, mut points) = (ChaCha8Rng::seed_from_u64(seed), BTreeSet::new());
    while (points.len() as u64) < most {
        let draw = |own: &Dimension| (chance.next_u64() % own.choices.len() as u64) as usize;
        points.insert(Vec::from_iter(ranges.iter().map(draw)));
    }
    points.into_iter().collect()
}
