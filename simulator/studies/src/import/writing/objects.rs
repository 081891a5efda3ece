//! Writes nodes, pods, their controllers and budgets as manifests.

use ebbtide_engine::model::{
    Allowance, CsiNode, DRAINING_TAINT, Labels, Name, Node, Owner, OwnerKind, SCALE_DOWN_TAINT,
    Taint, stamp_time,
};
use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{Value, format_rfc3339};
use ebbtide_formats::manifests::{
    BudgetManifest, Controls, NOTICES_ANNOTATION, PodManifest, PriorityClass, Workload,
    write_notices,
};

use super::labels::WantedLabels;
use super::manifest::{expressions, labels, object};
use super::pods::{self, amounts, taint};
use super::storage::claim_spec;
use super::{list, map, text};

fn allowance(allowance: Allowance) -> Value {
    match allowance {
        Allowance::Count(count) => count.into(),
        Allowance::Percent(percent) => format!("{percent}%").into(),
    }
}

pub(super) fn budget(manifest: &BudgetManifest) -> Value {
    let metadata = vec![
        ("name", text(&manifest.budget.name)),
        ("namespace", text(&manifest.budget.namespace)),
    ];
    let spec = map([
        ("selector", manifest.budget.selector.as_ref().map(expressions).into()),
        ("minAvailable", manifest.min_available.map(allowance).into()),
        ("maxUnavailable", manifest.max_unavailable.map(allowance).into()),
        (
            "unhealthyPodEvictionPolicy",
            manifest.budget.frees_unready.then_some("AlwaysAllow").into(),
        ),
    ]);
    object("policy/v1", "PodDisruptionBudget", metadata, [("spec", spec)])
}

pub(super) fn priority_class(name: &Name, class: &PriorityClass) -> Value {
    let body = [
        ("value", class.value.into()),
        ("globalDefault", class.is_default.then_some(true).into()),
        ("preemptionPolicy", class.never_preempts.then_some("Never").into()),
    ];
    object("scheduling.k8s.io/v1", "PriorityClass", vec![("name", text(name))], body)
}

pub(super) fn csi_node(csi_node: &CsiNode) -> Value {
    let drivers = csi_node.drivers.iter().map(|(name, limit)| {
        map([("name", text(name)), ("allocatable", map([("count", (*limit).into())]))])
    });
    let migrated = Vec::from_iter(csi_node.migrated_plugins.iter().map(|name| &**name)).join(",");
    let migrated = Some(migrated).filter(|plugins| !plugins.is_empty());
    let annotations = map([("storage.alpha.kubernetes.io/migrated-plugins", migrated.into())]);
    let metadata = vec![("name", text(&csi_node.name)), ("annotations", annotations)];
    object("storage.k8s.io/v1", "CSINode", metadata, [("spec", map([("drivers", list(drivers))]))])
}

fn owner_reference(owner: &Owner) -> Value {
    let kind = match owner.kind {
        OwnerKind::Revision => "ExtendedDaemonSetReplicaSet".to_owned(),
        kind => format!("{kind:?}"),
    };
    map([("kind", kind.into()), ("name", text(&owner.name)), ("controller", true.into())])
}

fn ready_condition(is_ready: bool, since: Value) -> Value {
    let status = if is_ready { "True" } else { "False" };
    list([map([
        ("type", "Ready".into()),
        ("status", status.into()),
        ("lastTransitionTime", since),
    ])])
}

pub(super) struct Objects<'a> {
    pub wanted: &'a WantedLabels,
    /// The time from the dump to the start of the run. Timestamps are shifted by it, so that each
    /// object keeps its age.
    pub shift: Span,
}

impl Objects<'_> {
    fn time(&self, time: Option<WallTime>) -> Value {
        time.map(|time| format_rfc3339((time + self.shift).millis().max(0))).into()
    }

    /// Shifts the timestamp in the value of one of Ebbtide's own taints.
    fn taint(&self, stamped: &Taint) -> Value {
        let is_stamped = [SCALE_DOWN_TAINT, DRAINING_TAINT].contains(&&*stamped.key);
        let Some(stamp) = stamp_time(&stamped.value).filter(|_| is_stamped) else {
            return taint(stamped);
        };
        let prefix = stamped.value.trim_end_matches(|c: char| c.is_ascii_digit());
        let value = format!("{prefix}{}", (stamp + self.shift).millis().max(0) / 1000).into();
        taint(&Taint { value, ..stamped.clone() })
    }

    /// Replaces the values with `true`: users write free text into these, and the engine reads only
    /// whether they are set.
    fn node_annotations(&self, node: &Node) -> Value {
        let holding = node.annotations.iter().filter(|(key, value)| {
            let mut alone = Node::default();
            alone.annotations.set((*key).clone(), (*value).clone());
            alone.protection().is_some() || key.starts_with("delay-deletion.")
        });
        let mut annotations = Labels::from_iter(holding.map(|(key, _)| (key.clone(), "true")));
        let mut notices = node.notices.clone();
        for notice in &mut notices {
            notice.since = notice.since + self.shift;
            notice.deadline = notice.deadline.map(|deadline| deadline + self.shift);
        }
        if let Some(notices) = write_notices(&notices) {
            annotations.set(NOTICES_ANNOTATION, notices);
        }
        labels(&annotations)
    }

    /// `pool` is the node's entry in `machines`.
    pub(super) fn node(&self, node: &Node, pool: &Name) -> Value {
        let metadata = vec![
            ("name", text(&node.name)),
            ("uid", node.uid.to_string().into()),
            ("creationTimestamp", self.time(node.created)),
            ("labels", labels(&self.wanted.of_nodes.among(&node.labels))),
            ("annotations", self.node_annotations(node)),
        ];
        let spec = map([
            ("providerID", format!("machines://{pool}").into()),
            ("unschedulable", node.cordoned.then_some(true).into()),
            ("taints", list(node.taints.iter().map(|taint| self.taint(taint)))),
        ]);
        let boot_id = Some(&*node.boot_id).filter(|_| !node.notices.is_empty());
        let status = map([
            (
                "allocatable",
                map(amounts(&node.allocatable).chain([("pods", node.max_pods.into())])),
            ),
            ("conditions", ready_condition(node.ready, self.time(node.ready_changed))),
            ("nodeInfo", map([("bootID", boot_id.into())])),
        ]);
        object("v1", "Node", metadata, [("spec", spec), ("status", status)])
    }

    pub(super) fn pod(&self, manifest: &PodManifest) -> Value {
        let PodManifest { pod, runtime, .. } = manifest;
        let deleted = pod.terminating.then(|| pod.grace_ends.unwrap_or(WallTime::ZERO));
        let mut metadata = vec![
            ("name", text(&pod.name)),
            ("namespace", text(&pod.namespace)),
            ("uid", pod.uid.to_string().into()),
            ("creationTimestamp", self.time(pod.created)),
            ("deletionTimestamp", self.time(deleted)),
            ("ownerReferences", list(pod.owner.as_ref().map(owner_reference))),
        ];
        metadata.extend(pods::metadata(pod, runtime, &self.wanted.of_pods));
        let mut spec = pods::spec(pod, runtime);
        spec.insert(0, ("nodeName", pod.node.as_deref().into()));
        let status = map([
            ("phase", format!("{:?}", pod.phase).into()),
            ("startTime", self.time(pod.started)),
            ("conditions", pod.ready.then(|| ready_condition(true, Value::Null)).into()),
        ]);
        object("v1", "Pod", metadata, [("spec", map(spec)), ("status", status)])
    }

    pub(super) fn workload(&self, kind: &str, workload: &Workload) -> Value {
        let PodManifest { pod, runtime, .. } = &workload.template;
        let template = Value::map([
            ("metadata", map(pods::metadata(pod, runtime, &self.wanted.of_pods))),
            ("spec", map(pods::spec(pod, runtime))),
        ]);
        let mut spec = match workload.controls {
            Controls::Replicas { replicas, .. } => vec![("replicas", replicas.into())],
            Controls::StatefulSet { replicas, in_order, .. } => vec![
                ("replicas", replicas.into()),
                ("podManagementPolicy", (!in_order).then_some("Parallel").into()),
            ],
            Controls::Job { parallelism, completions, retries, .. } => vec![
                ("parallelism", parallelism.into()),
                ("completions", completions.into()),
                ("backoffLimit", retries.into()),
            ],
            _ => Vec::new(),
        };
        let claims = workload.claim_templates.iter().map(|(name, spec)| {
            map([("metadata", map([("name", text(name))])), ("spec", map(claim_spec(spec)))])
        });
        spec.extend([("template", template), ("volumeClaimTemplates", list(claims))]);
        let metadata =
            vec![("name", text(&workload.name)), ("namespace", text(&workload.namespace))];
        let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
        object(version, kind, metadata, [("spec", map(spec))])
    }
}
