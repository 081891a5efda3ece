//! The parts of Cluster API's objects that are read, from `v1beta1` and `v1beta2` alike.

use std::collections::BTreeMap;

use ebbtide_engine::WallTime;
use ebbtide_engine::model::GPU;
use ebbtide_formats::manifests::MachineMarks;
use serde::Deserialize;

pub(crate) const MARK: &str = "cluster.x-k8s.io/delete-machine";
/// Cluster API ignores a mark's value. Ours is this, and then the time in milliseconds.
const OUR_MARK: &str = "ebbtide:";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub kind: String,
    pub name: String,
    uid: String,
}

/// A MachineDeployment, MachineSet or MachinePool.
#[derive(Deserialize)]
pub(crate) struct Scalable {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: ScalableSpec,
    #[serde(default)]
    status: ScalableStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ScalableSpec {
    pub replicas: u32,
    paused: bool,
    #[serde(rename = "providerIDList")]
    pub provider_ids: Vec<String>,
    template: MachineTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MachineTemplate {
    spec: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScalableStatus {
    observed_generation: Option<i64>,
    replicas: u32,
    updated_replicas: Option<u32>,
    up_to_date_replicas: Option<u32>,
    conditions: Vec<Condition>,
    /// Where `v1beta1` keeps the newer conditions.
    v1beta2: NewerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NewerStatus {
    conditions: Vec<Condition>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    severity: String,
    reason: String,
    message: String,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Machine {
    pub metadata: Metadata,
    #[serde(default)]
    spec: MachineSpec,
    #[serde(default)]
    status: MachineStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct MachineSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "infrastructureRef")]
    infrastructure: InfrastructureRef,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct InfrastructureRef {
    kind: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineStatus {
    phase: String,
    node_ref: NodeRef,
    failure_message: Option<String>,
    conditions: Vec<Condition>,
    deprecated: Deprecated,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeRef {
    name: String,
}

/// Where `v1beta2` keeps the older status.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: Option<Box<MachineStatus>>,
}

pub(crate) fn our_mark(time: WallTime) -> String {
    format!("{OUR_MARK}{}", time.millis())
}

impl Metadata {
    pub(crate) fn is_owned_by(&self, owner: &Self) -> bool {
        self.owner_references.iter().any(|reference| reference.uid == owner.uid)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

impl Scalable {
    fn holds(&self, condition: &str) -> bool {
        let mut all = self.status.conditions.iter().chain(&self.status.v1beta2.conditions);
        all.any(|found| found.r#type == condition && found.status == "True")
    }

    /// What new machines look like, according to the annotations that Cluster Autoscaler reads.
    pub(crate) fn marks(&self) -> MachineMarks<'_> {
        let get = |key: &str| {
            let key = format!("capacity.cluster-autoscaler.kubernetes.io/{key}");
            self.metadata.annotations.get(&key).map(|value| value.trim())
        };
        let pairs = |key| {
            let items = get(key).into_iter().flat_map(|list| list.split(','));
            items.filter_map(|item| item.trim().split_once(['=', ':'])).collect()
        };
        let resources = [
            ("cpu", "cpu"),
            ("memory", "memory"),
            ("ephemeral-storage", "ephemeral-disk"),
            ("pods", "maxPods"),
            (get("gpu-type").unwrap_or(GPU), "gpu-count"),
        ];
        let mut marks = MachineMarks::default();
        marks.resources =
            resources.into_iter().filter_map(|(name, key)| Some((name, get(key)?))).collect();
        (marks.labels, marks.taints, marks.volume_limits) =
            (pairs("labels"), pairs("taints"), pairs("csi-driver"));
        marks
    }

    pub(crate) fn infrastructure_kind(&self) -> &str {
        &self.spec.template.spec.infrastructure.kind
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.spec.paused
            || self.metadata.annotations.contains_key("cluster.x-k8s.io/paused")
            || self.holds("Paused")
    }

    pub(crate) fn reports_a_rollout(&self) -> bool {
        let current = self.status.updated_replicas.or(self.status.up_to_date_replicas);
        self.holds("RollingOut") || current.is_some_and(|count| count < self.status.replicas)
    }

    /// Whether it has a change that its controller has not seen, which may start a rollout.
    pub(crate) fn has_unseen_change(&self) -> bool {
        self.status.observed_generation.is_some_and(|seen| seen < self.metadata.generation)
    }
}

impl Machine {
    pub(crate) fn provider_id(&self) -> &str {
        &self.spec.provider_id
    }

    /// A Machine that fails after it has joined still counts, since its Node has to be removed.
    pub(crate) fn is_launched(&self) -> bool {
        let has_joined = !self.status.node_ref.name.is_empty();
        !self.provider_id().is_empty() && (has_joined || self.failure().is_none())
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        let older = self.status.deprecated.v1beta1.as_deref();
        let cause = self.status.failure().or_else(|| older?.failure());
        cause.or((self.status.phase == "Failed").then_some("its phase is Failed"))
    }

    pub(crate) fn is_among(&self, machines: &[&Self]) -> bool {
        machines.iter().any(|machine| machine.metadata.uid == self.metadata.uid)
    }

    pub(crate) fn is_marked(&self) -> bool {
        self.metadata.annotations.contains_key(MARK)
    }

    /// `None` unless the mark is ours.
    pub(crate) fn marked_at(&self) -> Option<WallTime> {
        let millis = self.metadata.annotations.get(MARK)?.strip_prefix(OUR_MARK)?;
        millis.parse().ok().map(WallTime::from_millis)
    }
}

impl MachineStatus {
    /// `v1beta2` has no terminal failures, so a provider can only say so in a condition.
    fn failure(&self) -> Option<&str> {
        let condition = self.conditions.iter().find(|condition| {
            condition.r#type == "InfrastructureReady"
                && condition.status == "False"
                && (condition.severity == "Error" || condition.reason.ends_with("Failed"))
        });
        let words = condition.map(|c| if c.message.is_empty() { &*c.reason } else { &*c.message });
        self.failure_message.as_deref().or(words)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_failure_is_found_wherever_its_version_keeps_it() {
        let condition = |reason, severity| json!({"conditions": [{"type": "InfrastructureReady", "status": "False", "reason": reason, "severity": severity, "message": "no room"}]});
        let failure = |status: Value| {
            let machine: Machine = from_value(json!({"metadata": {}, "status": status})).unwrap();
            machine.failure().map(str::to_owned)
        };
        let terminal = json!({"failureMessage": "no room"});
        let moved = json!({"deprecated": {"v1beta1": terminal}});
        for status in
            [terminal, moved, condition("InstanceProvisionFailed", ""), condition("Odd", "Error")]
        {
            assert_eq!(failure(status).unwrap(), "no room");
        }
        assert_eq!(failure(condition("WaitingForBootstrapData", "Info")), None);
    }

    #[test]
    fn the_annotations_for_cluster_autoscaler_describe_the_machines() {
        let annotations = [
            ("cpu", "16"),
            ("memory", "64G"),
            ("gpu-count", "2"),
            ("labels", "a=b, c=d"),
            ("taints", "gpu=yes:NoSchedule,bare:NoExecute"),
            ("csi-driver", "disk=25"),
        ];
        let annotations = BTreeMap::from(annotations.map(|(key, value)| {
            (format!("capacity.cluster-autoscaler.kubernetes.io/{key}"), value)
        }));
        let object: Scalable =
            from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        let template = object.marks().templates(&mut Vec::new()).pop().unwrap();
        assert_eq!(
            (template.allocatable.cpu, template.allocatable.get("nvidia.com/gpu")),
            (16_000, 2)
        );
        assert_eq!((template.labels.iter().count(), template.drivers["disk"]), (2, Some(25)));
        let taints = Vec::from_iter(template.taints.iter().map(|t| (&*t.key, &*t.value)));
        assert_eq!(taints, [("bare", ""), ("gpu", "yes")]);
    }

    #[test]
    fn a_rollout_is_read_from_either_version() {
        let rolls = |status: Value| {
            from_value::<Scalable>(json!({"metadata": {}, "status": status}))
                .unwrap()
                .reports_a_rollout()
        };
        let condition = json!({"conditions": [{"type": "RollingOut", "status": "True"}]});
        assert!(rolls(json!({"v1beta2": condition})) && rolls(condition));
        assert!(rolls(json!({"replicas": 3, "updatedReplicas": 1})));
        assert!(rolls(json!({"replicas": 3, "upToDateReplicas": 0})));
        assert!(
            !rolls(json!({"replicas": 3, "upToDateReplicas": 3})) && !rolls(json!({"replicas": 3}))
        );
    }
}
