//! A NodePool: whether it has been handed over, what its nodes are like, and the claims made from it.

use std::collections::BTreeMap;

use ebbtide_engine::model::{
    CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, Labels, NODE_POOL_LABEL, Name, NodeTemplate,
    Operator, Requirement, STARTING_TAINT, Taint, TaintEffect, ZONE_LABEL,
};
use ebbtide_engine::{Launch, NodeRequirement};
use ebbtide_formats::input::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node_claim::{Metadata, Status};
use super::{API_GROUP, LAUNCH_ANNOTATION};

/// Karpenter compares these on a claim and its pool, to see whether the template has changed.
const HASH_ANNOTATIONS: [&str; 2] =
    ["karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version"];
const DISRUPTION_REASONS: [&str; 3] = ["Empty", "Underutilized", "Drifted"];
/// A claim's name becomes a label value, which has 63 characters.
const MOST_OF_THE_POOLS_NAME: usize = 32;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodePool {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Template,
    /// Each is a number or a quantity.
    limits: BTreeMap<String, Value>,
    disruption: Disruption,
    replicas: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Metadata,
    spec: ClaimSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    node_class_ref: NodeClassRef,
    requirements: Vec<NodeRequirement>,
    taints: Vec<Taint>,
    startup_taints: Vec<Taint>,
    expire_after: String,
    termination_grace_period: Option<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct NodeClassRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Disruption {
    budgets: Vec<Budget>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Budget {
    nodes: String,
    schedule: Option<String>,
    reasons: Option<Vec<String>>,
}

fn starting_taint() -> Taint {
    Taint { key: STARTING_TAINT.into(), value: Name::default(), effect: TaintEffect::NoSchedule }
}

/// The CRD refuses an empty value.
fn taints_json(taints: impl Iterator<Item = Taint>) -> Value {
    let each = taints.map(|Taint { key, value, effect }| match value.is_empty() {
        true => json!({"key": key, "effect": effect}),
        false => json!({"key": key, "value": value, "effect": effect}),
    });
    each.collect()
}

impl NodePool {
    pub(super) fn name(&self) -> &str {
        &self.metadata.name
    }

    pub(super) fn node_class(&self) -> &NodeClassRef {
        &self.spec.template.spec.node_class_ref
    }

    pub(super) fn expire_after(&self) -> &str {
        &self.spec.template.spec.expire_after
    }

    pub(super) fn requirements(&self) -> Vec<Requirement> {
        self.spec.template.spec.requirements.iter().map(NodeRequirement::requirement).collect()
    }

    /// Whether Karpenter itself launches nodes of this pool for pending pods.
    pub(super) fn launches(&self) -> bool {
        let limit = self
            .spec
            .limits
            .get("cpu")
            .map(|own| own.as_str().map_or(own.to_string(), str::to_owned));
        let millicores = limit.and_then(|own| Decimal::parse_quantity(&own)?.ceil_times(1000));
        millicores != Some(0) && self.spec.replicas.is_none()
    }

    /// Whether Karpenter may ever consolidate the pool's nodes, or replace drifted ones.
    fn disrupts(&self) -> bool {
        let budgets = self.spec.disruption.budgets.iter();
        let stops = budgets.filter(|own| {
            own.schedule.is_none() && own.nodes.trim_end_matches('%').parse() == Ok(0)
        });
        !DISRUPTION_REASONS.iter().all(|reason| {
            stops.clone().any(|own| {
                own.reasons.as_ref().is_none_or(|listed| listed.iter().any(|it| it == reason))
            })
        })
    }

    /// What is left to do before Ebbtide may act.
    pub(super) fn standby(&self) -> Option<Name> {
        let limit = self.launches().then_some("spec.limits.cpu to 0");
        let budget = self.disrupts().then_some(r#"spec.disruption.budgets to [{nodes: "0"}]"#);
        let steps = Vec::from_iter(limit.into_iter().chain(budget));
        let advice = || {
            format!(
                "Karpenter has charge of NodePool {}; to hand it over, set {}",
                self.name(),
                steps.join(" and ")
            )
        };
        (!steps.is_empty()).then(|| advice().into())
    }

    pub(super) fn unusable(&self) -> Option<&'static str> {
        if self.spec.replicas.is_some() {
            return Some(
                "the NodePool has spec.replicas, so Karpenter would undo every change of its size",
            );
        }
        self.metadata.deletion_timestamp.as_ref().map(|_| "the NodePool is being deleted")
    }

    /// A pool that has no status yet is taken to be Ready.
    pub(super) fn why_not_ready(&self) -> Option<&str> {
        self.status.condition("Ready", "False").map(|own| &*own.message)
    }

    /// Whether a pod that tolerates this pool's taints tolerates those of `other` too.
    pub(super) fn shares_pods_with(&self, other: &Self) -> bool {
        let mut taints = other.spec.template.spec.taints.iter();
        taints.all(|own| {
            own.effect == TaintEffect::PreferNoSchedule
                || self.spec.template.spec.taints.contains(own)
        })
    }

    /// A requirement on a label of the user's own gives every claim its first value.
    pub(super) fn labels(&self) -> Labels {
        let class = self.node_class();
        let is_custom = |key: &str| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            !["kubernetes.io", "k8s.io", "k8s.aws", API_GROUP, &class.group]
                .iter()
                .any(|own| domain.ends_with(own))
        };
        let mut labels = Labels::default();
        for wanted in self
            .requirements()
            .into_iter()
            .filter(|own| own.operator == Operator::In && is_custom(&own.key))
        {
            if let Some(value) = wanted.values.first() {
                labels.set(wanted.key.clone(), value.clone());
            }
        }
        for (key, value) in &self.spec.template.metadata.labels {
            labels.set(key.as_str(), value.as_str());
        }
        labels.set(NODE_POOL_LABEL, self.name());
        labels.set(format!("{}/{}", class.group, class.kind.to_lowercase()), class.name.as_str());
        labels
    }

    /// What the pool's nodes have in common: one template for each of `zones`, or one for all.
    pub(super) fn templates(&self, zones: &[Name]) -> Vec<NodeTemplate> {
        let taints = self.spec.template.spec.taints.iter().cloned().chain([starting_taint()]);
        let mut common = NodeTemplate::default();
        common.labels = self.labels();
        common.taints = taints.collect();
        let in_zone = |zone: &Name| {
            let mut template = common.clone();
            template.labels.set(ZONE_LABEL, zone.clone());
            template
        };
        if zones.is_empty() { vec![common] } else { zones.iter().map(in_zone).collect() }
    }

    pub(super) fn claim_name(&self, launch: &Launch, number: u32) -> String {
        let short = String::from_iter(self.name().chars().take(MOST_OF_THE_POOLS_NAME));
        format!("{}-{}-{number}", short.trim_end_matches(['.', '-']), launch.id)
    }

    /// The claim never expires, since Karpenter would then drain it with no replacement.
    pub(super) fn claim(&self, launch: &Launch, number: u32) -> Value {
        let Template { metadata, spec } = &self.spec.template;
        let offering = &launch.offering;
        let mut pinned = BTreeMap::from([
            (INSTANCE_TYPE_LABEL, &*offering.instance_type),
            (CAPACITY_TYPE_LABEL, offering.capacity_type.code()),
        ]);
        pinned.extend(offering.zone.as_deref().map(|zone| (ZONE_LABEL, zone)));
        // These lack the pool's `minValues`, which one type cannot meet.
        let inherited = spec
            .requirements
            .iter()
            .filter(|own| !pinned.contains_key(&*own.key))
            .map(|own| json!(own));
        let pins = pinned
            .iter()
            .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));

        let mut annotations = metadata.annotations.clone();
        let hashes = self
            .metadata
            .annotations
            .iter()
            .filter(|(key, _)| HASH_ANNOTATIONS.contains(&key.as_str()));
        annotations.extend(hashes.map(|(key, value)| (key.clone(), value.clone())));
        annotations.insert(LAUNCH_ANNOTATION.into(), launch.id.to_string());
        let labels = self.labels();
        let startup_taints =
            spec.startup_taints.iter().filter(|own| own.key != STARTING_TAINT).cloned();
        let api_version = format!("{API_GROUP}/v1");
        let mut claim = json!({
            "apiVersion": api_version,
            "kind": "NodeClaim",
            "metadata": {
                "name": self.claim_name(launch, number),
                "labels": BTreeMap::from_iter(labels.iter()),
                "annotations": annotations,
                "ownerReferences": [{"apiVersion": api_version, "kind": "NodePool", "name": self.name(), "uid": self.metadata.uid}],
            },
            "spec": {
                "nodeClassRef": spec.node_class_ref,
                "requirements": Vec::from_iter(pins.chain(inherited)),
                "taints": taints_json(spec.taints.iter().cloned()),
                "startupTaints": taints_json(startup_taints.chain([starting_taint()])),
                "expireAfter": "Never",
            },
        });
        if let Some(period) = &spec.termination_grace_period {
            claim["spec"]["terminationGracePeriod"] = json!(period);
        }
        claim
    }
}
