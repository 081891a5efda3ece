//! The payloads of the actions that a rollout requests.

use alloc::format;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{CANARY_LABEL, DAEMON_LABEL, REVISION_LABEL, SETTING_LABEL};
use crate::model::{DaemonPod, DaemonStatus, DaemonTemplate, Meta, Name, Overrides, Owner};
use crate::model::{OwnerKind, Pod, RevisionStatus, TaintEffect, Toleration, Uid};

/// A pod to create from a revision's template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NewPod {
    pub namespace: Name,
    /// The same on every retry, so that the API server rejects a duplicate.
    pub name: Name,
    pub node: Name,
    pub daemon: Name,
    pub revision: Name,
    pub revision_uid: Uid,
    pub template_hash: Name,
    pub image: Name,
    pub is_canary: bool,
    /// The pod is created with `nodeName` set, and so bypasses the scheduler.
    pub is_bound: bool,
    pub overrides: Overrides,
    pub node_hash: Option<Name>,
    pub setting: Option<Name>,
    /// The keys of Ebbtide's own `NoSchedule` taints that the pod must tolerate.
    pub tolerated: Vec<Name>,
}

impl NewPod {
    /// `namespace/name`.
    pub fn pod(&self) -> Name {
        format!("{}/{}", self.namespace, self.name).into()
    }

    /// The labels that the pod has in addition to its template's.
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, Name)> {
        let labels = [
            (DAEMON_LABEL, Some(self.daemon.clone())),
            (REVISION_LABEL, Some(self.revision.clone())),
            (CANARY_LABEL, self.is_canary.then(|| "true".into())),
            (SETTING_LABEL, self.setting.clone()),
            (
                "extendeddaemonsetsetting.datadoghq.com/namespace",
                self.setting.as_ref().map(|_| self.namespace.clone()),
            ),
        ];
        labels.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    /// The pod as the engine will see it, except for its UID and its node affinity.
    pub fn model(&self, template: &DaemonTemplate) -> Pod {
        let mut pod = template.pod.clone();
        pod.namespace = self.namespace.clone();
        pod.name = self.name.clone();
        pod.owner = Some(Owner { kind: OwnerKind::Revision, name: self.revision.clone() });
        pod.labels =
            pod.labels.with(|labels| self.labels().for_each(|(key, value)| labels.set(key, value)));
        if !self.overrides.is_empty() {
            pod.shape = pod.shape.with(|shape| shape.requests = template.requests(&self.overrides));
        }
        for key in &self.tolerated {
            let toleration = Toleration::of(key, TaintEffect::NoSchedule);
            pod.shape = pod.shape.with_node_rules(|rules| rules.tolerations.push(toleration));
        }
        let details = DaemonPod {
            template_hash: self.template_hash.clone(),
            node_hash: self.node_hash.clone(),
            overrides: Some(self.overrides.clone()),
            ..DaemonPod::default()
        };
        pod.daemon = Some(details.into());
        pod
    }
}

/// A change to one object. It does not apply to an object with the same name and another UID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Write {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    /// The `resourceVersion` that the decision was based on.
    pub version: Name,
    pub edit: Edit,
}

impl Write {
    pub(crate) fn new(meta: &Meta, edit: Edit) -> Self {
        let Meta { namespace, name, uid, version, .. } = meta.clone();
        Self { namespace, name, uid, version, edit }
    }

    /// `namespace/name`.
    pub fn key(&self) -> Name {
        format!("{}/{}", self.namespace, self.name).into()
    }
}

/// What a [`Write`] changes. Variant names are the documented action codes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Edit {
    /// Create a revision of a daemon, if its template still has this hash and the API server would
    /// accept its pods.
    CreateRevision {
        name: Name,
        hash: Name,
    },
    /// Give a daemon a revision's template and selector, if its template still has this hash.
    RollBack {
        from_hash: Name,
        to: Name,
    },
    /// Write the defaults into a daemon's spec.
    WriteDefaults {
        is_manual: bool,
    },
    /// Remove a daemon's annotations that pause and unpause a canary.
    ClearSwitches,
    /// Copy a daemon's template into the PodTemplate of the same name.
    Mirror,
    #[strum(serialize = "write_status")]
    DaemonStatus(DaemonStatus),
    /// Written only if the `resourceVersion` is unchanged, because users fail a canary by editing
    /// this status.
    #[strum(serialize = "write_status")]
    RevisionStatus(RevisionStatus),
    /// A Setting's error, which is empty if it is valid.
    #[strum(serialize = "write_status")]
    SettingStatus(Name),
    /// Give a revision its daemon's selector.
    CopySelector {
        daemon: Name,
    },
    DeleteRevision,
    /// Remove the canary label from a pod.
    DropCanaryLabel,
}

impl Edit {
    /// Whether the edit is only bookkeeping, and so is not reported to users.
    pub fn is_upkeep(&self) -> bool {
        !matches!(self, Self::CreateRevision { .. } | Self::RollBack { .. } | Self::DeleteRevision)
    }
}
