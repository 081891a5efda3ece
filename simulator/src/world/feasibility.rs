//! Works out whether a job can ever run, and in which cloud group, for the report and for knowing
//! when a run is over.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ebbtide_engine::NodeView;
use ebbtide_engine::model::{Name, Pod, STARTING_TAINT, Shape, Shared};
use ebbtide_engine::placement::{OwnClaims, Probe};
use foldhash::HashMap;

use super::cloud::Cloud;
use super::context::Context;
use super::daemons;
use super::recorder::{Feasibility, MAX_EXAMPLES, Verdict};
use super::workloads::{JobSpec, Workloads};

/// Sizes that are drawn from a curve make a new shape for nearly every job.
const MAX_VERDICTS: usize = 100_000;

#[derive(Default)]
pub(crate) struct FeasibilityCache {
    /// What [`empty_nodes`] gave when it was first needed.
    empty_nodes: Option<Vec<Vec<NodeView>>>,
    /// By shape, namespace and claims.
    verdicts: HashMap<(Shared<Shape>, Name, OwnClaims), Verdict>,
    /// The workloads for which a note gives an example.
    explained: BTreeSet<Name>,
}

impl FeasibilityCache {
    /// The machines, daemons or groups have changed.
    pub(crate) fn invalidate(&mut self) {
        self.empty_nodes = None;
        self.verdicts.clear();
    }

    /// The verdict on a job's pod; `None` if that has a node already.
    pub(crate) fn verdict(
        &mut self,
        ctx: &mut Context<'_>,
        cloud: &Cloud<'_>,
        workloads: &Workloads,
        job: &JobSpec,
        pod: &Pod,
    ) -> Option<Verdict> {
        if pod.node.is_some() {
            return None;
        }
        let claims = OwnClaims::of(&ctx.api.cluster, pod);
        let is_typical = !claims.are_unique();
        let key = (pod.shape.clone(), pod.namespace.clone(), claims);
        if let Some(verdict) = self.verdicts.get(&key) {
            return Some(*verdict);
        }
        let nodes = self.empty_nodes.get_or_insert_with(|| empty_nodes(ctx, cloud, workloads));
        let verdict = judge(ctx, nodes, pod);
        let workload = job.template.pod.owner.as_ref().map_or(&pod.name, |owner| &owner.name);
        match verdict.feasibility {
            Feasibility::FitsUnclaimed => ctx.recorder.notes.add(
                "Some jobs count as demand for no node group that they fit, so no node is launched \
                 for them. Check their node_selector.",
            ),
            Feasibility::FitsNowhere
                if pod.wants_node()
                    && self.explained.len() < MAX_EXAMPLES
                    && self.explained.insert(workload.clone()) =>
            {
                let example = nodes[verdict.group].first().or(nodes.iter().flatten().next());
                let note = explain(ctx, pod, example);
                ctx.recorder.note_infeasible(note);
            }
            _ => {}
        }
        if self.verdicts.len() >= MAX_VERDICTS {
            self.verdicts.clear();
        }
        self.verdicts.extend(is_typical.then_some((key, verdict)));
        Some(verdict)
    }
}

fn judge(ctx: &Context<'_>, empty_nodes: &[Vec<NodeView>], pod: &Pod) -> Verdict {
    let probe = Probe::ignoring_other_pods(&ctx.api.cluster, pod);
    let fits = |&group: &usize| {
        let is_withheld =
            |view| ctx.scenario.machines.get(group).is_some_and(|own| own.withholds(view, pod));
        pod.wants_node()
            && empty_nodes[group].iter().any(|view| probe.fits(view) && !is_withheld(view))
    };
    let is_model = ctx.scenario.autoscaler.kind.is_model();
    let serving = ctx.config.groups.iter().filter(|group| is_model || group.may_serve(pod));
    let mut serving = Vec::from_iter(serving);
    serving.sort_by_key(|group| {
        (!group.has_pod(pod), Reverse(group.packing().map(|packing| packing.priority)))
    });
    let mut serving = serving.iter().filter_map(|group| ctx.cloud_group_index(&group.cloud_group));
    if let Some(group) = serving.clone().find(fits) {
        return Verdict { group, feasibility: Feasibility::Fits };
    }
    match (0..empty_nodes.len()).find(fits) {
        Some(group) if ctx.node_group(group).is_none() => {
            Verdict { group, feasibility: Feasibility::Fits }
        }
        Some(group) => Verdict { group, feasibility: Feasibility::FitsUnclaimed },
        None => {
            let fallback = if ctx.scenario.machines.len() == 1 { 0 } else { ctx.ungrouped() };
            Verdict {
                group: serving.next().unwrap_or(fallback),
                feasibility: Feasibility::FitsNowhere,
            }
        }
    }
}

fn explain(ctx: &Context<'_>, pod: &Pod, example: Option<&NodeView>) -> String {
    let why = example.map_or("there are none, and none can be launched".into(), |view| {
        let objections = Probe::ignoring_other_pods(&ctx.api.cluster, pod).objections(view);
        Vec::from_iter(objections.into_iter().map(|objection| objection.detail)).join("; ")
    });
    format!("Job {}, for one, fitted no empty machine when it came: {why}.", pod.name)
}

/// By cloud group: a node for each template that it could launch, then its own nodes, each with
/// only its daemon pods.
pub(crate) fn empty_nodes(
    ctx: &Context<'_>,
    cloud: &Cloud<'_>,
    workloads: &Workloads,
) -> Vec<Vec<NodeView>> {
    let cluster = &ctx.api.cluster;
    let with_daemons = |group: usize, mut view: NodeView| {
        let native = workloads.daemon_templates(&view, group).cloned();
        for pod in Vec::from_iter(native.chain(daemons::pods_for(ctx, &view))) {
            let probe = Probe::ignoring_other_pods(cluster, &pod);
            // A template has no claims yet, which is no reason to leave its pod out.
            if probe.is_refused() || probe.fits(&view) {
                view.reserve_for_daemon(cluster.storage(), pod.clone().into());
            }
        }
        view
    };
    let mut nodes = vec![Vec::new(); ctx.ungrouped() + 1];
    for (index, group) in cloud.groups().iter().enumerate() {
        let will_launch = group.has_launching_machines() || group.is_below_desired_size();
        if group.spec().max_size > 0 && (will_launch || ctx.node_group(index).is_some()) {
            for mut template in group.spec().launchable() {
                template
                    .taints
                    .retain(|taint| taint.key != STARTING_TAINT || !ctx.is_packed(index));
                nodes[index].push(with_daemons(index, NodeView::fresh(cluster, &template)));
            }
        }
    }
    for (_, view) in cluster.nodes() {
        let group = ctx.api.node_groups[&view.node().name];
        nodes[group].push(with_daemons(group, view.emptied()));
    }
    nodes
}
