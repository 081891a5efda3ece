use std::path::PathBuf;

use ebbtide_formats::input::BadInput;
use ebbtide_studies::import::{Request, import};

use crate::Verdict;
use crate::output::Output;
use crate::output_files::{Force, Kind, OutputFiles};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide import nodepool.yaml jobs.csv
  kubectl get nodes,pods,pdb,csinodes,sc,pvc,pv -A -o json | ebbtide import - jobs.csv --config groups.yaml
  ebbtide import jobs.jsonl --column submit=queued_at --unit memory=MiB
  ebbtide import github-jobs.json --where label=self-hosted --label 'self-hosted={cpu: 4, memory: 16Gi}'
  ebbtide import prometheus/*.json --group-label pool --config groups.yaml
  ebbtide import journal --from 2026-03-03T00:00:00Z --to 2026-03-04T00:00:00Z --into tuesday")]
pub(crate) struct Arguments {
    /// Dumps, NodePools, Cluster Autoscaler's Deployment, job files (CSV, JSON, GitHub, GitLab, sacct, SWF), Prometheus answers, or one journal or recording; `-` is standard input
    #[arg(value_name = "SOURCE", required_unless_present = "filename")]
    sources: Vec<PathBuf>,
    /// The same as a SOURCE; can be repeated
    #[arg(short, long, value_name = "SOURCE")]
    filename: Vec<PathBuf>,
    /// The folder for the scenario and its files
    #[arg(long, value_name = "DIR", default_value = "imported")]
    into: PathBuf,
    /// The config that was in use; a journal includes its own
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    force: Force,
}

/// How sources are read.
#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Reading sources")]
pub(crate) struct Reading {
    /// Start at this time: RFC 3339, or a duration from the start of the source
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// End at this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The instance types and their prices, as `ebbtide catalog` writes them [default: the built-in ones]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// The node label whose values are the groups
    #[arg(long, value_name = "KEY")]
    group_label: Option<String>,
    /// The group that the jobs of a job file run in
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The column for submit, start, end, duration, cpu, memory, gpu, pods, group, label or id; can be repeated
    #[arg(long, value_name = "KEY=NAME")]
    column: Vec<String>,
    /// The unit of a key's plain numbers, or a strftime pattern for its dates; can be repeated
    #[arg(long, value_name = "KEY=UNIT")]
    unit: Vec<String>,
    /// The decimal mark of a job file
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// The size and group of jobs with a runner label or partition, as in 'big={cpu: 8, memory: 32Gi, group: ci}'; can be repeated
    #[arg(long, value_name = "LABEL={..}")]
    label: Vec<String>,
    /// Read only the rows of a job file that have this value; COLUMN!=VALUE leaves them out; can be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    filter: Vec<String>,
    /// Whether a row's size is that of the whole job or of each of its pods
    #[arg(long, value_name = "WHOSE", value_parser = ["total", "per-pod"])]
    sizes: Option<String>,
    /// Split jobs that have no node count into pods of at most N CPUs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cpus_per_node: Option<u32>,
}

impl Reading {
    pub(crate) fn into_request(self, sources: Vec<PathBuf>, config: Option<PathBuf>) -> Request {
        let mut request = Request::default();
        request.sources = sources;
        request.config = config;
        request.catalog = self.catalog;
        request.from = self.from;
        request.to = self.to;
        request.group_label = self.group_label;
        request.group = self.group;
        request.columns = self.column;
        request.units = self.unit;
        request.decimal = self.decimal;
        request.labels = self.label;
        request.filters = self.filter;
        request.sizes = self.sizes;
        request.cpus_per_node = self.cpus_per_node;
        request
    }
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let Arguments { sources, filename, into, config, reading, force } = arguments;
    let request = reading.into_request([sources, filename].concat(), config);
    let imported = import(&request, &mut output.warnings)?;
    if force.force && into.is_dir() {
        let mut files = OutputFiles::new(
            force,
            request
                .sources
                .iter()
                .chain(&request.config)
                .chain(&request.catalog)
                .map(AsRef::as_ref),
        );
        imported
            .file_names()
            .try_for_each(|name| files.claim(Some(into.join(name)), Kind::Settings).map(drop))?;
    }
    let path = imported.write(&into, force.force)?;
    let path = path.display().to_string();
    let word = shlex::try_quote(&path).unwrap_or_default();
    let next = match imported.autoscaler {
        Some(_) => format!("compare {word} --vary autoscaler=karpenter,cluster-autoscaler,ebbtide"),
        None if imported.has_observed && imported.has_real_config => format!("backtest {word}"),
        None => format!("simulate {word}"),
    };
    output.print_either(
        &format_args!("{imported}\nWrote {path}. Check its guesses, then run: ebbtide {next}\n"),
        &imported,
    )?;
    Ok(Verdict::Fine)
}
