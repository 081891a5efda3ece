//! Which groups have to do with a pending pod, and what their decisions mean for its wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{CloudGroup, Name, NodeTemplate, Pod, STARTING_TAINT};
use ebbtide_engine::placement::Probe;
use ebbtide_engine::{Engine, Event, GroupConfig, NodeView};

use super::timeline::ReplayState;
use crate::Recorded;

/// A group's nodes are alike but for their zones, so a few stand for all.
const MOST_NODES_TRIED: usize = 12;

/// The holds by which a packing group says that it cannot launch, whichever pod waits.
pub(super) const LIMITS: [&str; 6] = [
    "at_maximum",
    "group_backed_off",
    "spend_capped",
    "launch_failing",
    "resources_capped",
    "offerings_unavailable",
];

/// The reasons of a packing group that name a pending pod.
const FOR_PENDING_PODS: [&str; 4] =
    ["pods_need_room", "awaits_nodes", "room_is_coming", "batching"];

#[derive(Default)]
pub(super) struct PodGroups {
    /// The last report of each cloud group, which has its node templates.
    clouds: BTreeMap<Name, Arc<CloudGroup>>,
    /// The groups that have decided something for the pod, or for one like it.
    acting: BTreeSet<String>,
}

impl PodGroups {
    pub(super) fn note_event(&mut self, event: Option<&Event>) {
        if let Some(Event::CloudGroup(report)) = event {
            self.clouds.insert(report.name.clone(), report.clone());
        }
    }

    /// Another pod has taken the name.
    pub(super) fn forget_pod(&mut self) {
        self.acting.clear();
    }

    /// The groups that the pod selects, and those that have acted for it. A packing group may serve a pod
    /// that selects none, so then any that the pod could run in counts, until one acts for it.
    pub(super) fn of<'a>(&mut self, replay: &ReplayState<'a>, pod: &Pod) -> Vec<&'a GroupConfig> {
        let engine = replay.engine;
        let all = &engine.config().groups;
        for decision in replay.decisions {
            let Some(named) = pending_pod_named(engine, decision) else { continue };
            let group = all.iter().find(|group| decision.group.as_deref() == Some(&group.name));
            // A decision for a batch of pods names only the first.
            let is_for_the_pod = |group: &&GroupConfig| {
                named.uid == pod.uid
                    || (named.shape.rules == pod.shape.rules && self.could_pack(engine, group, pod))
            };
            if let Some(group) = group.filter(is_for_the_pod) {
                self.acting.insert(group.name.to_string());
            }
        }
        let is_own = |group: &GroupConfig| group.has_pod(pod) || self.acting.contains(&*group.name);
        let has_own = all.iter().any(is_own);
        let is_at_a_limit = |group: &GroupConfig| {
            let mut own =
                replay.decisions.iter().filter(|own| own.group.as_deref() == Some(&group.name));
            own.any(|decision| LIMITS.contains(&&*decision.reason))
        };
        let counts = |group: &&GroupConfig| {
            is_own(group)
                || ((!has_own || is_at_a_limit(group)) && self.could_pack(engine, group, pod))
        };
        all.iter().filter(counts).collect()
    }

    fn could_pack(&self, engine: &Engine, group: &GroupConfig, pod: &Pod) -> bool {
        let Some(packing) = group.packing() else { return false };
        let cluster = engine.cluster();
        let nodes = cluster.nodes().map(|(_, view)| view);
        let nodes = nodes.filter(|view| group.has_label_of(view.node())).take(MOST_NODES_TRIED);
        let reported =
            self.clouds.get(&group.cloud_group).into_iter().flat_map(|own| &own.templates);
        let stated = reported.chain(&packing.template).filter(|own| own.allocatable.cpu > 0);
        let templates =
            Vec::from_iter(nodes.map(|view| view.template(cluster)).chain(stated.cloned()));
        // The nodes of a group with instance types say little of its next one.
        if templates.is_empty() || packing.has_instance_types() {
            let selected = pod.shape.rules.nodes.selector.get(&group.label_key);
            return selected.is_none_or(|value| *value == group.label_value);
        }
        let probe = Probe::ignoring_other_pods(cluster, pod);
        templates.into_iter().any(|mut template: NodeTemplate| {
            template.labels.set(group.label_key.clone(), group.label_value.clone());
            template.taints.retain(|taint| {
                taint.key != STARTING_TAINT && !packing.startup_taints.contains(&taint.key)
            });
            probe.fits(&NodeView::fresh(cluster, &template))
        })
    }
}

pub(super) fn has_name(pod: &Pod, name: &str) -> bool {
    name.split_once('/') == Some((&pod.namespace, &pod.name))
}

pub(super) fn find_pod<'a>(engine: &'a Engine, name: &str) -> Option<&'a Arc<Pod>> {
    engine.cluster().pods_where(|pod| has_name(pod, name)).next()
}

fn pending_pod_named<'a>(engine: &'a Engine, decision: &Recorded) -> Option<&'a Arc<Pod>> {
    if !FOR_PENDING_PODS.contains(&&*decision.reason) {
        return None;
    }
    find_pod(engine, &decision.named("pod")?)
}

/// The decisions in which one of `groups` did, or failed to do, something for the pod.
pub(super) fn decisions_of<'a>(
    replay: &ReplayState<'a>,
    groups: &[&GroupConfig],
) -> Vec<&'a Recorded> {
    let is_shown = |decision: &&Recorded| {
        let group = groups.iter().find(|group| decision.group.as_deref() == Some(&group.name));
        let is_idle = decision.reason == "room_enough" && groups.len() > 1;
        // A packing group scales down only what no pending pod can use.
        let is_scale_down = group.is_some_and(|group| group.packing().is_some())
            && decision.is_change()
            && !may_help(decision);
        let is_failure = decision.reason == "offering_backed_off";
        group.is_some() && (decision.is_scan_result() || is_failure) && !is_idle && !is_scale_down
    };
    replay.decisions.iter().filter(is_shown).collect()
}

pub(super) fn may_help(decision: &Recorded) -> bool {
    matches!(&*decision.action, "scale" | "untaint")
}

/// What the part of a wait that followed this decision is put down to.
pub(super) fn cause_after(decision: &Recorded) -> String {
    let group = decision.group.as_deref().unwrap_or_default();
    if decision.is_change() {
        let action = match &*decision.action {
            "scale" if decision.by < Some(0) => "cancelled a launch",
            "scale" => "scaled up",
            "untaint" => "untainted a node",
            "taint" => "tainted a node",
            "drain" => "begun a drain",
            "remove_node" | "remove_machine" => "terminated a machine",
            "remove_unattached" => "terminated machines that could not be attached",
            _ => "changed a node",
        };
        return match decision.dry_run {
            true => format!("while group {group}, in a dry run, only would have {action}"),
            false => format!("after group {group} had {action}"),
        };
    }
    let state = match &*decision.reason {
        "at_maximum" => "was at its maximum size",
        "cooling_down" => "was cooling down after a scale-up",
        "within_thresholds" => "was within its thresholds",
        "on_order" | "awaits_nodes" => "waited for the nodes that it was launching",
        "batching" => "was batching pending pods",
        "room_is_coming" => "waited for running pods to end",
        "room_enough" | "no_demand" | "no_nodes_or_pods" => "saw no need for another node",
        "group_backed_off" => "was in back-off after a failed launch",
        "launch_failing" | "purchases_unfilled" => "could not launch machines",
        "spend_capped" => "was at the limit on hourly spending",
        "resources_capped" => "was at its max_resources",
        "offering_backed_off" | "offerings_unavailable" => {
            "could not launch an instance type that the pod fits"
        }
        "not_handed_over" => "was still Karpenter's",
        "group_unhealthy" => "had too many unhealthy nodes",
        "fits_no_new_node" => "had no machine that a pending pod would fit",
        "no_capacity" => "had nodes that lack a resource which its pods request",
        "view_incomplete" => "had no complete view of the cluster",
        "cloud_group_unknown" => "had not heard from its cloud group",
        // The others say why it did not scale down.
        _ => "did not scale up",
    };
    format!("while group {group} {state}")
}
