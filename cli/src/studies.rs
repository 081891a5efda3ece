//! `compare`, `backtest` and `plan`: the commands that run a scenario many times.

use std::num::NonZero;
use std::path::PathBuf;

use ebbtide_formats::input::{BadInput, unwritable};
use ebbtide_studies::import::{Imported, import, is_scenario};
use ebbtide_studies::page::Page;
use ebbtide_studies::{ComparisonOptions, PlanOptions, Search, Shard, Study, Variant};
use indicatif::ProgressBar;
use tempfile::TempDir;

use crate::Verdict;
use crate::import::Reading;
use crate::output::{Output, complain, progress_bar};
use crate::output_files::{Force, Kind, OutputFiles, write_if_claimed};

#[derive(clap::Args)]
struct Common {
    /// Override a value of the scenario in every run, or of its config under `config.`; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The first seed, instead of the scenario's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many runs go at once; it changes no result [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
}

#[derive(clap::Args)]
struct Files {
    /// Write an HTML page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the figures as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide compare scenario.yaml
  ebbtide compare scenario.yaml --vary autoscaler=karpenter,cluster-autoscaler,ebbtide
  ebbtide compare scenario.yaml --vary machines.ci-nodes.boot_time=30s,1m,2m
  ebbtide compare journal --config new-groups.yaml --from 2026-03-03T00:00:00Z --to 2026-03-04T00:00:00Z")]
pub(crate) struct CompareArguments {
    /// A scenario; or a journal, a recording or other sources of `import`
    #[arg(value_name = "SCENARIO_OR_SOURCE", required = true)]
    sources: Vec<PathBuf>,
    /// Add a variant with this config; can be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Add a variant for each of A,B,C or FROM..TO:STEP; repeat the flag for a grid
    #[arg(long, value_name = "KEY=VALUES")]
    vary: Vec<String>,
    /// How many seeds each variant is run on
    #[arg(long, value_name = "N", default_value_t = ComparisonOptions::default().seeds, value_parser = clap::value_parser!(u32).range(1..=1000))]
    seeds: u32,
    /// Show these keys of the report instead of the default ones
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    show: Vec<String>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide backtest journal
  ebbtide backtest prometheus/*.json --config groups.yaml --tolerance 10
  ebbtide backtest imported/scenario.yaml")]
pub(crate) struct BacktestArguments {
    /// A scenario with `observed`; or a journal, a recording or other sources of `import`
    #[arg(value_name = "SCENARIO_OR_SOURCE", required = true)]
    sources: Vec<PathBuf>,
    /// The config that was in use; a journal includes its own
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Exit 1 if a figure is off by more than this; a wait may always be off by 1 s
    #[arg(long, value_name = "PERCENT", value_parser = |text: &str| number_in(text, 0.0..1e6))]
    tolerance: Option<f64>,
    /// How many seeds the scenario is run on
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    seeds: u32,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide plan scenario.yaml --write best-groups.yaml
  ebbtide plan scenario.yaml --vary config.node_groups.ci.policy=threshold,packing --vary config.node_groups.ci.min_nodes=0..8:2
  ebbtide plan scenario.yaml --shard 1/2 > 1.json; ebbtide plan scenario.yaml --shard 2/2 > 2.json
  ebbtide plan scenario.yaml --merge 1.json 2.json")]
pub(crate) struct PlanArguments {
    /// A scenario with `expect`
    scenario: PathBuf,
    /// Search A,B,C or FROM..TO:STEP, instead of the scenario's `search`; can be repeated
    #[arg(long, value_name = "KEY=VALUES")]
    vary: Vec<String>,
    /// Write the winner's config; under a model, its NodePools or flags
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// If the grid is larger, try this many candidates and then the best one's neighbours
    #[arg(long, value_name = "N", default_value_t = PlanOptions::default().candidates, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    candidates: u32,
    /// How many seeds the search uses; the check uses as many others
    #[arg(long, value_name = "N", default_value_t = PlanOptions::default().seeds, value_parser = clap::value_parser!(u32).range(1..=1000))]
    seeds: u32,
    /// The share of the jobs, at the end, that only the check sees
    #[arg(long, value_name = "SHARE", default_value_t = PlanOptions::default().held_back, value_parser = |text: &str| number_in(text, 0.0..1.0))]
    hold_back: f64,
    /// Run only this part of the search, and print it as one line
    #[arg(long, value_name = "I/N", conflicts_with_all = ["merge", "write", "html", "csv"])]
    shard: Option<String>,
    /// Finish the search from files with all of its shards
    #[arg(long, value_name = "FILE", num_args = 1..)]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    files: Files,
}

fn number_in(text: &str, range: std::ops::Range<f64>) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("expected a number from {} to under {}", range.start, range.end))
}

fn parse_all<T: std::str::FromStr<Err = BadInput>>(texts: &[String]) -> Result<Vec<T>, BadInput> {
    texts.iter().map(|text| text.parse()).collect()
}

/// A progress bar that is cleared when dropped.
pub(crate) struct Bar(ProgressBar);

impl Bar {
    pub(crate) fn new() -> Self {
        let bar = progress_bar("{wide_bar} {pos}/{len}, about {eta} left");
        bar.set_length(0);
        Self(bar)
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl ebbtide_studies::Progress for Bar {
    fn expect(&self, runs: usize) {
        self.0.inc_length(runs as u64);
        self.0.tick();
    }

    fn finish_one(&self) {
        self.0.inc(1);
    }
}

/// A scenario file. If it was imported from other sources, it is deleted when this is dropped.
struct Subject {
    path: PathBuf,
    imported: Option<(Imported, TempDir)>,
}

impl Subject {
    fn of(
        sources: &[PathBuf],
        config: Option<PathBuf>,
        reading: Reading,
        output: &mut Output,
    ) -> Result<Self, BadInput> {
        if let [path] = sources
            && is_scenario(path)
        {
            if reading != Reading::default() || config.is_some() {
                return Err(BadInput::new(
                    path.display(),
                    "is a scenario, and those flags are for other sources; use --set, or a workload's `window`",
                ));
            }
            return Ok(Self { path: path.clone(), imported: None });
        }
        let imported =
            import(&reading.into_request(sources.to_vec(), config), &mut output.warnings)?;
        let folder =
            tempfile::tempdir().map_err(|error| unwritable(&std::env::temp_dir(), &error))?;
        let remarks = imported.remarks.to_string();
        if !remarks.is_empty() {
            complain("import", &remarks.trim_end());
        }
        Ok(Self { path: imported.write(folder.path(), false)?, imported: Some((imported, folder)) })
    }
}

impl Common {
    fn open<'a>(
        &self,
        path: &std::path::Path,
        bar: &'a Bar,
        output: &mut Output,
    ) -> Result<Study<'a>, BadInput> {
        let settings = Vec::from_iter(
            self.set.iter().cloned().chain(self.seed.map(|seed| format!("seed={seed}"))),
        );
        let mut study = Study::open(path, parse_all(&settings)?, &mut output.warnings)?;
        output.print_warnings();
        if let Some(threads) = self.threads {
            study = study.with_threads(threads);
        }
        Ok(study.with_progress(bar))
    }
}

pub(crate) fn compare(
    arguments: CompareArguments,
    output: &mut Output,
) -> Result<Verdict, BadInput> {
    let CompareArguments { sources, config, vary, seeds, show, common, files, reading } = arguments;
    let mut options = ComparisonOptions::default();
    options.seeds = seeds;
    options.grid = parse_all(&vary)?;
    options.keys = show;
    options.variants =
        config.iter().map(|path| Variant::of_config(path)).collect::<Result<_, _>>()?;
    let subject = Subject::of(&sources, None, reading, output)?;
    let bar = Bar::new();
    let study = common.open(&subject.path, &bar, output)?;
    let inputs = options.inputs(&study)?;
    let mut outputs =
        OutputFiles::new(files.force, inputs.iter().chain(&sources).map(AsRef::as_ref));
    let html = outputs.claim(files.html, Kind::Page)?;
    let csv = outputs.claim(files.csv, Kind::Table)?;
    let comparison = ebbtide_studies::compare(&study, &options)?;
    bar.0.finish_and_clear();
    output.warnings.extend(study.take_warnings());
    output.print(&comparison)?;
    write_if_claimed(csv, || Ok(comparison.to_csv()))?;
    write_if_claimed(html, || {
        Ok(Page::of_comparison(&sources[0].display().to_string(), &comparison, &study)?.to_html())
    })?;
    Ok(Verdict::Fine)
}

pub(crate) fn backtest(
    arguments: BacktestArguments,
    output: &mut Output,
) -> Result<Verdict, BadInput> {
    let BacktestArguments { sources, config, tolerance, seeds, common, reading } = arguments;
    let subject = Subject::of(&sources, config, reading, output)?;
    let bar = Bar::new();
    match &subject.imported {
        Some((imported, _)) if !imported.has_observed => {
            return Err(BadInput::new(
                sources[0].display(),
                "does not record what happened; expected a journal, Prometheus query results, or jobs with start times",
            ));
        }
        Some((imported, _)) if !imported.has_real_config => {
            return Err(BadInput::new(
                sources[0].display(),
                "has no config; give the one that was in use with --config FILE",
            ));
        }
        _ => {}
    }
    let backtest = ebbtide_studies::backtest(&common.open(&subject.path, &bar, output)?, seeds)?;
    drop(bar);
    output.print(&backtest)?;
    let beyond = Vec::from_iter(tolerance.into_iter().flat_map(|percent| backtest.beyond(percent)));
    beyond.iter().for_each(|line| {
        complain("failed", &format_args!("{} is off by more than the tolerance", line.key))
    });
    Ok(if beyond.is_empty() { Verdict::Fine } else { Verdict::Failed })
}

pub(crate) fn plan(arguments: PlanArguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let PlanArguments {
        scenario,
        vary,
        write,
        candidates,
        seeds,
        hold_back,
        shard,
        merge,
        common,
        files,
    } = arguments;
    let mut options = PlanOptions::default();
    let bar = Bar::new();
    options.seeds = seeds;
    options.candidates = candidates;
    options.held_back = hold_back;
    options.ranges = parse_all(&vary)?;
    let shard: Option<Shard> = shard.map(|text| text.parse()).transpose()?;
    let study = common.open(&scenario, &bar, output)?;
    if write.is_some() && study.baseline().config_document().is_none() {
        return Err(BadInput::new("--write", "the scenario has no `config` to write"));
    }
    let search = Search::new(&study, options)?;
    let mut outputs =
        OutputFiles::new(files.force, search.inputs().iter().chain(&merge).map(AsRef::as_ref));
    let html = outputs.claim(files.html, Kind::Page)?;
    let csv = outputs.claim(files.csv, Kind::Table)?;
    let write = outputs.claim(write, Kind::Settings)?;
    if let Some(shard) = shard {
        let line = search.run_shard(shard)?.to_line();
        bar.0.finish_and_clear();
        return crate::output::print_as_it_is(line.as_bytes()).map(|()| Verdict::Fine);
    }
    let plan = if merge.is_empty() { search.run()? } else { search.merge(&merge)? };
    bar.0.finish_and_clear();
    output.warnings.extend(study.take_warnings());
    output.print(&plan)?;
    if let Some((claim, config)) = write.zip(plan.settings(&study)?) {
        claim.write(&config)?;
    }
    write_if_claimed(csv, || Ok(plan.to_csv()))?;
    write_if_claimed(html, || {
        Ok(Page::of_plan(&scenario.display().to_string(), &plan, &study)?.to_html())
    })?;
    Ok(if plan.winner.is_some() { Verdict::Fine } else { Verdict::Failed })
}
