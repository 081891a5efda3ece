//! The parts of a NodeClaim that are read.

use std::collections::BTreeMap;

use ebbtide_engine::model::{
    CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, Labels, NODE_POOL_LABEL, Name, Offering, Operator,
    ZONE_LABEL,
};
use ebbtide_engine::{NodeRequirement, Span, WallTime};
use ebbtide_formats::input::{parse_go_duration, parse_rfc3339};
use serde::Deserialize;

use super::LAUNCH_ANNOTATION;

/// Karpenter drains an expired claim at once, with no budget and no replacement. So a claim is
/// reported as outdated for the last tenth of its life.
const USABLE_TENTHS: i64 = 9;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    #[serde(rename = "providerID")]
    provider_id: String,
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    pub message: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeClaim {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    requirements: Vec<NodeRequirement>,
    expire_after: String,
}

impl Status {
    /// The condition of this kind, if it has this status.
    pub(super) fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.conditions.iter().find(|own| own.kind == kind && own.status == status)
    }
}

impl NodeClaim {
    pub(super) fn is_of(&self, pool: &str) -> bool {
        self.metadata.labels.get(NODE_POOL_LABEL).is_some_and(|own| own == pool)
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn is_launched(&self) -> bool {
        !self.status.provider_id.is_empty()
    }

    pub(super) fn is_registered(&self) -> bool {
        self.status.condition("Registered", "True").is_some()
    }

    /// Its provider ID, or a stand-in until it has one.
    pub(super) fn machine(&self) -> Name {
        match self.is_launched() {
            true => self.status.provider_id.as_str().into(),
            false => format!("nodeclaim://{}", self.metadata.name).into(),
        }
    }

    /// `None` for a claim that Ebbtide did not create.
    pub(super) fn launch_id(&self) -> Option<Name> {
        self.metadata.annotations.get(LAUNCH_ANNOTATION).map(|id| id.as_str().into())
    }

    /// `None` for one of Karpenter's own claims, until it has chosen a type.
    pub(super) fn offering(&self) -> Option<Offering> {
        let mut labels = Labels::default();
        for wanted in self.spec.requirements.iter().map(NodeRequirement::requirement) {
            if let (Operator::In, [value]) = (wanted.operator, &wanted.values[..]) {
                labels.set(wanted.key.clone(), value.clone());
            }
        }
        for key in [INSTANCE_TYPE_LABEL, ZONE_LABEL, CAPACITY_TYPE_LABEL] {
            if let Some(value) = self.metadata.labels.get(key) {
                labels.set(key, value.as_str());
            }
        }
        Offering::of(&labels)
    }

    /// Why Karpenter cannot launch one of Ebbtide's claims. It would try again for five minutes.
    pub(super) fn launch_error(&self) -> Option<String> {
        let launched = self
            .status
            .condition("Launched", "Unknown")
            .or(self.status.condition("Launched", "False"));
        let Condition { reason, message, .. } =
            launched.filter(|own| own.reason != "AwaitingReconciliation")?;
        let is_failing = !self.is_launched() && !self.is_deleting() && self.launch_id().is_some();
        is_failing.then(|| format!("NodeClaim {}: {reason}: {message}", self.metadata.name))
    }

    /// Why the claim should be replaced. Ebbtide's own claims go by the pool's `expireAfter`.
    pub(super) fn outdated(&self, expire_after_of_pool: &str, now: WallTime) -> Option<Name> {
        if let Some(drifted) = self.status.condition("Drifted", "True") {
            return Some(format!("its NodeClaim has drifted ({})", drifted.reason).into());
        }
        let expire_after =
            if self.launch_id().is_some() { expire_after_of_pool } else { &self.spec.expire_after };
        let usable = Span::from_millis(parse_go_duration(expire_after)? / 10 * USABLE_TENTHS);
        let created =
            WallTime::from_millis(parse_rfc3339(self.metadata.creation_timestamp.as_ref()?)?);
        (now - created >= usable)
            .then(|| format!("its NodeClaim nears its expireAfter of {expire_after}").into())
    }
}
