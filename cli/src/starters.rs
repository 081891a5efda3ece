//! `example`, `schema` and `completions`: the commands that print files built into the binary.

use std::path::PathBuf;

use clap::CommandFactory;
use ebbtide_formats::input::BadInput;
use ebbtide_studies::{EXAMPLE, Subject, json_schema};

use crate::Verdict;
use crate::output::{Output, print_as_it_is};
use crate::output_files::{Force, Kind, OutputFiles, write_if_claimed};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide example && ebbtide simulate scenario.yaml")]
pub(crate) struct ExampleArguments {
    #[arg(default_value = "scenario.yaml")]
    file: PathBuf,
    #[command(flatten)]
    force: Force,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide schema scenario > scenario.schema.json")]
pub(crate) struct SchemaArguments {
    #[arg(value_parser = ["scenario", "config"])]
    of: String,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(ebbtide completions bash)")]
pub(crate) struct CompletionsArguments {
    shell: clap_complete::Shell,
}

pub(crate) fn example(
    arguments: ExampleArguments,
    output: &mut Output,
) -> Result<Verdict, BadInput> {
    let name = arguments.file.display().to_string();
    let claim =
        OutputFiles::new(arguments.force, []).claim(Some(arguments.file), Kind::Settings)?;
    write_if_claimed(claim, || Ok(EXAMPLE.into()))?;
    let word = shlex::try_quote(&name).unwrap_or_default();
    output.print_either(
        &format_args!("Wrote {name}. Now run: ebbtide simulate {word}\n"),
        &serde_json::json!({"file": name}),
    )?;
    Ok(Verdict::Fine)
}

pub(crate) fn schema(arguments: &SchemaArguments) -> Result<Verdict, BadInput> {
    let schema =
        json_schema(if arguments.of == "config" { Subject::Config } else { Subject::Scenario });
    let text = serde_json::to_string_pretty(&schema)
        .map_err(|error| BadInput::new("the schema", error))?;
    print_as_it_is(format!("{text}\n").as_bytes()).map(|()| Verdict::Fine)
}

pub(crate) fn completions(arguments: &CompletionsArguments) -> Result<Verdict, BadInput> {
    // Buffer the script, because clap_complete panics when it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        arguments.shell,
        &mut crate::Arguments::command(),
        "ebbtide",
        &mut script,
    );
    print_as_it_is(&script).map(|()| Verdict::Fine)
}
