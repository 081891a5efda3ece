//! The keys that describe a new node, in a config's `template` and in a scenario's `machines`.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{Name, NodeTemplate, Resources, Taint};

const PODS: &str = "pods";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Template {
    /// A node's `cpu`, `memory`, `pods` (110), and others such as `nvidia.com/gpu`.
    allocatable: Option<Amounts>,
    /// The labels that a node joins with.
    labels: BTreeMap<Name, String>,
    /// The taints that a node joins with.
    taints: Option<Vec<Taint>>,
    /// How many volumes a node can attach, by CSI driver.
    volume_limits: Option<BTreeMap<Name, u32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("format" = "resources"))]
pub(super) struct Amounts(BTreeMap<Name, i64>);

impl Template {
    /// What the keys leave out stays as `node` has it.
    pub fn applied_to(self, mut node: NodeTemplate) -> NodeTemplate {
        if let Some(amounts) = self.allocatable {
            let pods = amounts.0.get(PODS).and_then(|&pods| u32::try_from(pods).ok());
            node.max_pods = pods.unwrap_or(node.max_pods);
            node.allocatable = amounts.resources();
        }
        for (key, value) in self.labels {
            node.labels.set(key, value);
        }
        node.taints = self.taints.unwrap_or(node.taints);
        if let Some(limits) = self.volume_limits {
            node.drivers = limits.into_iter().map(|(name, limit)| (name, Some(limit))).collect();
        }
        node
    }

    fn of(node: &NodeTemplate) -> Self {
        let mut allocatable = Amounts::of(&node.allocatable);
        allocatable.0.insert(PODS.into(), node.max_pods.into());
        let labels = node.labels.iter().map(|(key, value)| (key.clone(), value.to_string()));
        let limits =
            node.drivers.iter().filter_map(|(name, limit)| Some((name.clone(), (*limit)?)));
        Self {
            allocatable: Some(allocatable),
            labels: labels.collect(),
            taints: (!node.taints.is_empty()).then(|| node.taints.clone()),
            volume_limits: (!node.drivers.is_empty()).then(|| limits.collect()),
        }
    }
}

impl Amounts {
    fn of(resources: &Resources) -> Self {
        let narrow = |amount| i64::try_from(amount).unwrap_or(i64::MAX);
        Self(resources.iter().map(|(name, amount)| (name.into(), narrow(amount))).collect())
    }

    fn resources(&self) -> Resources {
        let mut resources = Resources::default();
        for (name, &amount) in self.0.iter().filter(|(name, _)| **name != PODS) {
            resources.set(name, amount.into());
        }
        resources
    }
}

/// A [`NodeTemplate`], if there is one, as the keys of a [`Template`].
pub(super) mod optional {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(
        node: &Option<NodeTemplate>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        node.as_ref().map(Template::of).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<NodeTemplate>, D::Error> {
        let keys = Option::<Template>::deserialize(from)?;
        Ok(keys.map(|keys| keys.applied_to(NodeTemplate::default())))
    }
}

/// [`Resources`] as a map from their names.
pub(super) mod requests {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(own: &Resources, to: S) -> Result<S::Ok, S::Error> {
        Amounts::of(own).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Resources, D::Error> {
        Amounts::deserialize(from).map(|amounts| amounts.resources())
    }
}
