//! Compares variants with the baseline, seed by seed.

mod answer;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ebbtide_formats::input::{BadInput, did_you_mean, quoted};
use ebbtide_simulator::{AutoscalerKind, ModelError, Report, simulate};
use serde::Serialize;

use crate::statistics::{margin, mean, rounded};
use crate::{Dimension, Study, Variant, effect};
pub use answer::{Answer, Saving};

const MAX_VARIANTS: u64 = 1000;
const DEFAULT_KEYS: [&str; 4] = ["cost", "node_hours", "wait_seconds.mean", "wait_seconds.p95"];
/// Shown whenever they are non-zero in any run, because a variant that drops work looks cheap and
/// fast.
const LOSSES: [&str; 4] =
    ["jobs.killed", "jobs.failed", "jobs.unschedulable", "jobs.never_started"];

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ComparisonOptions {
    pub seeds: u32,
    /// If these or a grid are given, the scenario's own `variants` are ignored.
    pub variants: Vec<Variant>,
    pub grid: Vec<Dimension>,
    /// The report keys to show instead of the default ones.
    pub keys: Vec<String>,
}

impl Default for ComparisonOptions {
    fn default() -> Self {
        Self { seeds: 10, variants: Vec::new(), grid: Vec::new(), keys: Vec::new() }
    }
}

impl ComparisonOptions {
    /// The files that the baseline and the variants read.
    pub fn inputs(&self, study: &Study<'_>) -> Result<Vec<PathBuf>, BadInput> {
        Ok(study
            .inputs(list_dimensions(study, self)?.iter().flat_map(|dimension| &dimension.choices)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    pub seeds: Vec<u64>,
    /// False if the scenario has no randomness, so that one run is exact.
    pub has_chance: bool,
    pub keys: Vec<String>,
    /// The baseline comes first.
    pub variants: Vec<Compared>,
    /// Present if variants differ in nothing but their autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Compared {
    #[serde(flatten)]
    pub variant: Variant,
    pub autoscaler: AutoscalerKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_error: Option<ModelError>,
    pub figures: BTreeMap<String, Figure>,
    /// The keys of `expect` that failed, each with the number of seeds on which it did.
    pub missed: BTreeMap<String, usize>,
    pub held_up_most_by: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figure {
    pub mean: f64,
    /// The difference from the baseline.
    pub difference: Option<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    pub mean: f64,
    /// Half the width of the 95% confidence interval. `None` if there is only one seed.
    pub margin: Option<f64>,
    pub percent: Option<f64>,
    /// The confidence interval includes 0.
    pub within_noise: bool,
}

pub fn compare(study: &Study<'_>, options: &ComparisonOptions) -> Result<Comparison, BadInput> {
    let dimensions = list_dimensions(study, options)?;
    let size = Dimension::size_of_grid(&dimensions).unwrap_or_default();
    let points = Vec::from_iter((0..size).map(|number| Dimension::point(&dimensions, number)));
    let others = points.iter().map(|point| Dimension::variant_at(&dimensions, point));
    let variants = Vec::from_iter([Variant::baseline()].into_iter().chain(others));
    // Validate every variant before running any. Do not keep them, because a trace can be large.
    let mut seeds = Study::seeds(&study.baseline, 0, options.seeds);
    let mut has_chance = study.baseline.has_chance();
    let mut repeats_the_baseline = vec![false];
    for variant in &variants[1..] {
        let scenario = study.load(variant)?.with_seed(study.baseline.seed());
        repeats_the_baseline.push(
            variant.changes_only("autoscaler")
                && scenario.autoscaler() == study.baseline.autoscaler(),
        );
        if scenario.has_chance() {
            seeds = Study::seeds(&scenario, 0, options.seeds);
            has_chance = true;
        }
    }
    effect::check_keys(study, &dimensions, &points)?;
    let to_run = variants.iter().zip(&repeats_the_baseline).filter(|(_, repeats)| !**repeats);
    let tasks = Vec::from_iter(
        to_run.flat_map(|(variant, _)| seeds.iter().map(move |&seed| (variant, seed))),
    );
    let run = |&(variant, seed): &(&Variant, u64)| {
        Ok(simulate(&study.load(variant)?.with_seed(seed), &mut ()))
    };
    let mut reports: Vec<Report> =
        study.run_all(&tasks, run).into_iter().collect::<Result<_, BadInput>>()?;
    for at in (0..variants.len()).filter(|at| repeats_the_baseline[*at]) {
        let place = at * seeds.len();
        reports.splice(place..place, reports[..seeds.len()].to_vec());
    }
    effect::check_groups(study, &dimensions, &effect::unused_groups(&reports))?;
    let numbers = Vec::from_iter(reports.iter().map(Report::numbers));
    let has_several_autoscalers = reports.iter().any(|own| own.autoscaler != reports[0].autoscaler);
    let keys = keys_to_show(study, options, &numbers, has_several_autoscalers)?;
    let values = |at: usize, key: &str| {
        let runs = &numbers[at * seeds.len()..][..seeds.len()];
        Vec::from_iter(runs.iter().map(|numbers| numbers.get(key).copied().unwrap_or(0.0)))
    };
    let compared = variants.iter().zip(reports.chunks(seeds.len())).enumerate().map(
        |(at, (variant, runs))| {
            let figure = |key: &String| {
                let of_variant = values(at, key);
                let base = values(0, key);
                let difference = (at > 0).then(|| Difference::of(&of_variant, &base, has_chance));
                (key.clone(), Figure { mean: mean(&of_variant), difference })
            };
            let failed = runs.iter().flat_map(|run| &run.expectations).filter(|line| !line.met);
            let causes = tally(runs.iter().filter_map(|run| run.total.held_up_most_by()));
            Compared {
                variant: variant.clone(),
                autoscaler: runs[0].autoscaler,
                model_error: runs[0].autoscaler.model_error(),
                figures: keys.iter().map(figure).collect(),
                missed: tally(failed.map(|line| line.key.clone())),
                held_up_most_by: causes
                    .into_iter()
                    .max_by_key(|(_, count)| *count)
                    .map(|(cause, _)| cause),
            }
        },
    );
    let variants = compared.collect();
    let notes = reports.iter().step_by(seeds.len()).flat_map(caveats).collect();
    let mut comparison =
        Comparison { seeds: seeds.clone(), has_chance, keys, variants, answer: None, notes };
    let costs = |own: &Compared| {
        values(
            comparison.variants.iter().position(|other| std::ptr::eq(other, own)).unwrap_or(0),
            "cost",
        )
    };
    let difference =
        |own: &Compared, other: &Compared| Difference::of(&costs(own), &costs(other), has_chance);
    comparison.answer = Answer::of(&comparison.autoscalers(), difference);
    Ok(comparison)
}

impl Compared {
    fn changes_only_the_autoscaler(&self) -> bool {
        self.variant.changes_only("autoscaler")
    }

    /// 0 for a key that the comparison does not show.
    pub(crate) fn mean_of(&self, key: &str) -> f64 {
        self.figures.get(key).map_or(0.0, |figure| figure.mean)
    }
}

impl Comparison {
    /// Of the variants that change nothing else, one for each autoscaler, in the order asked for.
    pub(crate) fn autoscalers(&self) -> Vec<&Compared> {
        let mut rows: Vec<&Compared> = Vec::new();
        for own in self.variants.iter().filter(|own| own.changes_only_the_autoscaler()) {
            rows.retain(|earlier| earlier.autoscaler != own.autoscaler);
            rows.push(own);
        }
        rows
    }

    pub(crate) fn table_of_autoscalers(&self) -> Vec<Vec<String>> {
        answer::table(&self.autoscalers(), &self.keys)
    }
}

/// The notes that a user should read before trusting a run.
pub(crate) fn caveats(report: &Report) -> impl Iterator<Item = String> {
    let ignored =
        report.not_modelled.keys().map(|name| format!("Not modelled, so ignored: {name}."));
    report.notes.iter().cloned().chain(ignored)
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

/// The dimensions whose combinations are the variants. Named variants form the first.
fn list_dimensions(
    study: &Study<'_>,
    options: &ComparisonOptions,
) -> Result<Vec<Dimension>, BadInput> {
    Dimension::check_distinct(&options.grid)?;
    if Dimension::size_of_grid(&options.grid).is_none_or(|size| size > MAX_VARIANTS) {
        return Err(BadInput::new(
            "--vary",
            format_args!("makes over {MAX_VARIANTS} variants; `plan` searches large ranges"),
        ));
    }
    let field = study.document.root().get("variants");
    let choices = match (&options.variants[..], &options.grid[..]) {
        ([], []) => Variant::read_all(field)?,
        (named, _) => named.to_vec(),
    };
    let named = Dimension::of_variants(choices);
    let dimensions = Vec::from_iter(named.into_iter().chain(options.grid.iter().cloned()));
    if dimensions.is_empty() {
        return Err(field.expected("something to compare, here or with --vary or --config"));
    }
    Ok(dimensions)
}

fn keys_to_show(
    study: &Study<'_>,
    options: &ComparisonOptions,
    runs: &[BTreeMap<String, f64>],
    has_several_autoscalers: bool,
) -> Result<Vec<String>, BadInput> {
    if let Some(key) =
        options.keys.iter().find(|key| !runs.iter().any(|run| run.contains_key(*key)))
    {
        let near =
            did_you_mean(key, runs.iter().take(1).flat_map(|run| run.keys().map(String::as_str)));
        let hint = near.map_or(String::new(), |near| format!("; did you mean `{near}`?"));
        return Err(BadInput::new(
            format!("--show {}", quoted(key)),
            format_args!("is not a number in the report{hint}"),
        ));
    }
    let occurs =
        |key: &&str| runs.iter().any(|run| run.get(*key).is_some_and(|&value| value != 0.0));
    let defaults = match has_several_autoscalers {
        true => answer::COLUMNS.map(|(key, _)| key).to_vec(),
        false => DEFAULT_KEYS.to_vec(),
    };
    let defaults = defaults
        .into_iter()
        .filter(|key| !["cost", "missing_replica_seconds"].contains(key) || occurs(key))
        .chain((!occurs(&"cost")).then_some("node_hours"))
        .chain(study.baseline.expected_keys().filter(occurs))
        .filter(|_| options.keys.is_empty());
    let all = defaults
        .chain(options.keys.iter().map(String::as_str))
        .chain(LOSSES.into_iter().filter(occurs));
    let mut seen = BTreeSet::new();
    Ok(all.filter(|key| seen.insert(*key)).map(str::to_owned).collect())
}

impl Difference {
    /// The difference is paired by seed, so that the effect of a seed's jobs cancels out.
    fn of(values: &[f64], base: &[f64], has_chance: bool) -> Self {
        let gaps = Vec::from_iter(values.iter().zip(base).map(|(value, base)| value - base));
        let gap = mean(&gaps);
        let base = mean(base);
        let margin = if has_chance { margin(&gaps) } else { Some(0.0) };
        let percent = (base != 0.0).then(|| rounded(100.0 * gap / base));
        Self {
            mean: gap,
            margin,
            percent,
            within_noise: margin.is_none_or(|margin| gap.abs() <= margin),
        }
    }
}
