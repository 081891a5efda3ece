//! Searches for the cheapest settings that meet a scenario's `expect`.
//!
//! The candidates are fixed before any is run, so that they can be divided among shards. The search
//! runs them on the earlier jobs. The best are then checked on other seeds, cheapest first: on all
//! jobs, and on the waits of the later jobs alone.

mod candidate;
mod kills;
mod settings;
mod shards;
mod text;
mod verdict;

use std::collections::BTreeSet;
use std::path::PathBuf;

use ebbtide_engine::Span;
use ebbtide_formats::input::BadInput;
use ebbtide_simulator::{Report, Scenario, simulate};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

pub use candidate::{Candidate, Limit};
pub use shards::{Shard, ShardResult};
pub use verdict::{Check, Plan, Unmet};

use crate::{Dimension, Study, Variant, effect};

/// After this many failed checks, the jobs that the search saw are taken not to represent the rest.
const MAX_CHECKS: usize = 20;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The number of seeds for the search. The check uses as many others.
    pub seeds: u32,
    /// If the grid is larger than this, this many candidates are sampled.
    pub candidates: u32,
    /// The fraction of the jobs, at the end, that the search does not see.
    pub held_back: f64,
    /// Replaces the scenario's `search`.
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
    /// The time from which jobs are held back.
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
        let points =
            sample_points(&options.ranges, options.candidates.into(), study.baseline.seed());
        effect::check_keys(study, &options.ranges, &points)?;
        Ok(Self { study, options, cut, points })
    }

    /// The files that the baseline and the candidates read.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.study.inputs(self.options.ranges.iter().flat_map(|range| &range.choices))
    }

    pub fn run(&self) -> Result<Plan, BadInput> {
        let allowed_kills = self.kills_allowed_in_search()?;
        self.conclude(self.try_all(&self.points, allowed_kills), allowed_kills)
    }

    /// How many jobs the baseline kills, on the search's jobs and seeds.
    fn kills_allowed_in_search(&self) -> Result<f64, BadInput> {
        Ok(kills::unbounded(&self.simulate_baseline(Part::Earlier)?))
    }

    fn try_all(&self, points: &[Vec<usize>], allowed_kills: f64) -> Vec<Candidate> {
        self.study.run_all(points, |point| self.evaluate(point, Part::Earlier, allowed_kills))
    }

    fn variant_at(&self, point: &[usize]) -> Variant {
        Dimension::variant_at(&self.options.ranges, point)
    }

    /// The variant's scenario for this part, and the seeds that it is run on.
    fn load(&self, variant: &Variant, part: Part) -> Result<(Scenario, Vec<u64>), BadInput> {
        let scenario = self.study.load(variant)?;
        let scenario = match (part, self.cut) {
            (Part::Earlier, Some(cut)) => scenario.before(cut),
            (Part::Later, Some(cut)) => scenario.with_waits_from(cut),
            _ => scenario,
        };
        let skipped = if part == Part::Earlier { 0 } else { self.options.seeds };
        let seeds = Study::seeds(&scenario, skipped, self.options.seeds);
        Ok((scenario, seeds))
    }

    fn simulate_baseline(&self, part: Part) -> Result<Vec<Report>, BadInput> {
        let (scenario, seeds) = self.load(&Variant::baseline(), part)?;
        Ok(self.study.run_all(&seeds, |&seed| simulate(&scenario.clone().with_seed(seed), &mut ())))
    }

    fn evaluate(&self, point: &[usize], part: Part, allowed_kills: f64) -> Candidate {
        let variant = self.variant_at(point);
        let reports = self.load(&variant, part).map(|(scenario, seeds)| {
            let run = |seed| simulate(&scenario.clone().with_seed(seed), &mut ());
            seeds.into_iter().map(run).collect()
        });
        let is_whole = part != Part::Earlier || self.cut.is_none();
        Candidate::new(point, &variant, reports, is_whole, allowed_kills)
    }

    /// A sample leaves gaps, so the best candidate's neighbours are tried, and then theirs.
    fn refine(&self, tried: &mut Vec<Candidate>, allowed_kills: f64) {
        let ranges = &self.options.ranges;
        let most = tried.len() + tried.len().div_ceil(4).max(8);
        while let Some(best) =
            tried.iter().filter(|candidate| candidate.invalid.is_none()).min_by(|a, b| a.rank(b))
        {
            let steps = (0..ranges.len()).flat_map(|at| [(at, -1), (at, 1)]);
            let neighbours = steps.filter_map(|(at, step)| {
                let mut point = best.point.clone();
                point[at] = point[at]
                    .checked_add_signed(step)
                    .filter(|&to| to < ranges[at].choices.len())?;
                tried.iter().all(|candidate| candidate.point != point).then_some(point)
            });
            let neighbours = Vec::from_iter(neighbours.take(most - tried.len()));
            if neighbours.is_empty() {
                return;
            }
            tried.extend(self.try_all(&neighbours, allowed_kills));
        }
    }

    fn conclude(&self, mut tried: Vec<Candidate>, kills_in_search: f64) -> Result<Plan, BadInput> {
        self.refine(&mut tried, kills_in_search);
        tried.sort_by(Candidate::rank);
        if let Some(error) = tried.first().and_then(|best| best.invalid.as_ref()) {
            return Err(BadInput::new("no candidate is valid", error));
        }
        let reports = self.simulate_baseline(Part::Whole)?;
        let allowed_kills = kills::unbounded(&reports);
        let baseline = Candidate::new(&[], &Variant::baseline(), Ok(reports), true, allowed_kills);
        let mut checks: Vec<Check> = Vec::new();
        for finalist in tried.iter().filter(|candidate| candidate.meets_targets()).take(MAX_CHECKS)
        {
            let parts =
                if self.cut.is_some() { &[Part::Whole, Part::Later][..] } else { &[Part::Whole] };
            let mut results = self
                .study
                .run_all(parts, |&part| self.evaluate(&finalist.point, part, allowed_kills));
            let variant = effect::without_idle_keys(self.study, &self.variant_at(&finalist.point));
            checks.push(Check::new(variant, results.remove(0), results.pop()));
            if checks.last().is_some_and(Check::is_passed) {
                break;
            }
        }
        let mut unused = baseline.unused_groups.clone();
        let runs = tried.iter().chain(checks.iter().map(|check| &check.whole));
        for candidate in runs.filter(|candidate| candidate.invalid.is_none()) {
            unused.retain(|group| candidate.unused_groups.contains(group));
        }
        effect::check_groups(self.study, &self.options.ranges, &unused)?;
        Ok(Plan::new(self, tried, checks, baseline))
    }
}

/// The whole grid if it is small enough, and otherwise a seeded sample of it.
fn sample_points(ranges: &[Dimension], most: u64, seed: u64) -> Vec<Vec<usize>> {
    if let Some(size) = Dimension::size_of_grid(ranges).filter(|&size| size <= most) {
        return (0..size).map(|number| Dimension::point(ranges, number)).collect();
    }
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut points = BTreeSet::new();
    while (points.len() as u64) < most {
        let draw =
            |dimension: &Dimension| (rng.next_u64() % dimension.choices.len() as u64) as usize;
        points.insert(Vec::from_iter(ranges.iter().map(draw)));
    }
    points.into_iter().collect()
}
