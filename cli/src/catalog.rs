use std::path::PathBuf;

use ebbtide_formats::catalog::{BUILT_IN_PRICES, built_in, write_catalog};
use ebbtide_formats::input::BadInput;

use crate::Verdict;
use crate::output::Output;
use crate::output_files::{Force, Kind, OutputFiles, write_if_claimed};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ebbtide catalog --region eu-west-1 types.csv\n  ebbtide catalog --built-in"
)]
pub(crate) struct Arguments {
    #[arg(default_value = "catalog.csv")]
    file: PathBuf,
    /// Ask AWS for this region's types, with on-demand and spot prices
    #[arg(long, value_name = "REGION", required_unless_present = "built_in")]
    region: Option<String>,
    /// Write the built-in catalogue, and call nothing
    #[arg(long, conflicts_with = "region")]
    built_in: bool,
    #[command(flatten)]
    force: Force,
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let name = arguments.file.display().to_string();
    let claim =
        OutputFiles::new(arguments.force, []).claim(Some(arguments.file), Kind::Settings)?;
    let (catalog, prices) = match &arguments.region {
        Some(region) => {
            (ebbtide_live::aws_catalog(region)?.into(), format!("today's prices in {region}"))
        }
        None => (built_in(), BUILT_IN_PRICES.to_owned()),
    };
    write_if_claimed(claim, || Ok(write_catalog(&catalog)))?;
    let types = catalog.types().len();
    let with_spot = catalog.types().iter().filter(|own| own.spot_price.is_some()).count();
    output.print_either(
        &format_args!(
            "Wrote {name}: {types} instance types, {with_spot} with a spot price, at {prices}.\n"
        ),
        &serde_json::json!({"file": name, "instance_types": types, "with_spot_price": with_spot}),
    )?;
    Ok(Verdict::Fine)
}
