use ebbtide_input::BadInput;

use crate::Verdict;
use crate::dump::DumpArguments;
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl get nodes,pods,ns,pvc,pv,sc,csinodes,csidrivers,volumeattachments -A -o json \\\n    \
                        | ebbtide fit shop/web-0 -f -"
)]
pub(crate) struct Arguments {
    /// A pod of the dump
    #[arg(value_name = "NAMESPACE/POD")]
    pod: String,
    #[command(flatten)]
    dump: DumpArguments,
    /// For a pod that has a node: ask where else it could go
    #[arg(long)]
    unbind: bool,
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let dump = arguments.dump.read(&mut output.warnings)?;
    let fit =
        ebbtide_simulator::fit(&dump, &arguments.pod, arguments.unbind, &mut output.warnings)?;
    output.print(&fit)?;
    Ok(Verdict::Fine)
}
