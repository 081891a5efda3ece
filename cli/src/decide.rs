use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use ebbtide_engine::WallTime;
use ebbtide_formats::input::{BadInput, parse_rfc3339};
use ebbtide_formats::manifests::Settings;

use crate::Verdict;
use crate::dump::{DumpArguments, unused_kinds};
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl get nodes,pods -A -o json | ebbtide decide --config groups.yaml -f -"
)]
pub(crate) struct Arguments {
    /// The config with the node groups; an Escalator file works unchanged
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    dump: DumpArguments,
    /// The time at which to decide [default: now]
    #[arg(long, value_name = "RFC3339", value_parser = parse_now)]
    now: Option<i64>,
}

fn parse_now(text: &str) -> Result<i64, &'static str> {
    parse_rfc3339(text).ok_or("expected a time such as 2026-03-02T09:00:00Z")
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let name = arguments.config.display().to_string();
    let config = Settings::load(&arguments.config, &mut output.warnings)?.config;
    for group in config.groups.iter().filter(|group| group.limits.is_none()) {
        let cause =
            "takes its limits from the cloud, which a dump does not show; deciding without limits";
        output.warnings.push(BadInput::new(&name, format_args!("group {:?} {cause}", group.name)));
    }
    let dump = arguments.dump.read()?;
    output.warnings.extend(unused_kinds(&dump, None));
    let present =
        || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
    let now = WallTime::from_millis(arguments.now.unwrap_or_else(present));
    let decisions = ebbtide_simulator::decide(config, &dump, now, &mut output.warnings);
    output.print(&decisions)?;
    Ok(Verdict::Fine)
}
