use ebbtide_formats::input::BadInput;

use crate::Verdict;
use crate::dump::{DumpArguments, unused_kinds};
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl get nodes,pods,ns,pvc,pv,sc,csinodes,csidrivers,volumeattachments -A -o json \\\n    \
                        | ebbtide fit shop/web-0 -f -\n  ebbtide fit deployment/shop/web -f dump.json -f web.yaml"
)]
pub(crate) struct Arguments {
    /// A pod of the dump as NAMESPACE/POD, or a workload such as deployment/NAMESPACE/NAME or job/NAME
    #[arg(value_name = "POD_OR_WORKLOAD")]
    pod: String,
    #[command(flatten)]
    dump: DumpArguments,
    /// For a pod that is bound to a node: show where else it could run
    #[arg(long)]
    unbind: bool,
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let dump = arguments.dump.read()?;
    let fit =
        ebbtide_simulator::fit(&dump, &arguments.pod, arguments.unbind, &mut output.warnings)?;
    output
        .warnings
        .extend(unused_kinds(&dump, fit.workload.as_ref().map(|workload| &*workload.kind)));
    output.print(&fit)?;
    Ok(Verdict::Fine)
}
