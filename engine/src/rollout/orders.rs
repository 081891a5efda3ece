//! What the rollout concern asks of the cluster.

use alloc::format;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{CANARY_LABEL, DAEMON_LABEL, REVISION_LABEL, SETTING_LABEL};
use crate::model::{DaemonPod, DaemonStatus, DaemonTemplate, Meta, Name, Overrides, Owner};
use crate::model::{OwnerKind, Pod, RevisionStatus, TaintEffect, Toleration, Uid};

/// A pod to be made from a revision's template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NewPod {
    pub namespace: Name,
    /// The same on every try, so that the API server refuses a second one.
    pub name: Name,
    pub node: Name,
    pub daemon: Name,
    pub revision: Name,
    pub revision_uid: Uid,
    pub template_hash: Name,
    pub image: Name,
    pub is_canary: bool,
    /// It gets a `nodeName`, and so passes the scheduler by.
    pub is_bound: bool,
    pub overrides: Overrides,
    pub node_hash: Option<Name>,
    pub setting: Option<Name>,
    /// The keys of our own `NoSchedule` taints that it must get past.
    pub tolerated: Vec<Name>,
}

impl NewPod {
    /// `namespace/name`.
    pub fn pod(&self) -> Name {
        format!("{}/{}", self.namespace, self.name).into()
    }

    /// What it has beside its template's.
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

    /// The pod as the engine would see it, but for its UID and its tie to its node.
    pub fn model(&self, template: &DaemonTemplate) -> Pod {
        let mut pod = template.pod.clone();
        (pod.namespace, pod.name) = (self.namespace.clone(), self.name.clone());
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

/// A change to one object. One with the same name and another UID is not it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Write {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    /// The `resourceVersion` that it was decided on.
    pub version: Name,
    pub edit: Edit,
}

impl Write {
    pub(super) fn new(meta: &Meta, edit: Edit) -> Self {
        let Meta { namespace, name, uid, version, .. } = meta.clone();
        Self { namespace, name, uid, version, edit }
    }

    /// `namespace/name`.
    pub fn key(&self) -> Name {
        format!("{}/{}", self.namespace, self.name).into()
    }
}

/// Each says what kind of object it is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Edit {
    /// For a daemon, if its template still has this hash and the cluster would accept its pods.
    CreateRevision {
        name: Name,
        hash: Name,
    },
    /// Give a daemon a revision's template and selector, if its own still has this hash.
    RollBack {
        from_hash: Name,
        to: Name,
    },
    /// Into a daemon's spec.
    WriteDefaults {
        is_manual: bool,
    },
    /// Remove a daemon's annotations that pause and unpause a canary.
    ClearSwitches,
    /// Copy a daemon's template into the PodTemplate of its name.
    Mirror,
    #[strum(serialize = "write_status")]
    DaemonStatus(DaemonStatus),
    /// Only over the version that was seen, since people fail a canary by writing there.
    #[strum(serialize = "write_status")]
    RevisionStatus(RevisionStatus),
    /// The error, which is empty for a valid Setting.
    #[strum(serialize = "write_status")]
    SettingStatus(Name),
    /// Give a revision its daemon's selector.
    CopySelector {
        daemon: Name,
    },
    DeleteRevision,
    /// From a pod.
    DropCanaryLabel,
}

impl Edit {
    /// Whether it only keeps the books, and so is no news to a person.
    pub fn is_upkeep(&self) -> bool {
        !matches!(self, Self::CreateRevision { .. } | Self::RollBack { .. } | Self::DeleteRevision)
    }
}

/// A name as Kubernetes would generate it, but drawn from `seed`.
pub(super) fn derived_name(base: &str, seed: &str, length: usize) -> Name {
    const LETTERS: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    const LONGEST_LABEL: usize = 63;
    let mut hash = crate::model::fingerprint(seed.as_bytes());
    let base: alloc::string::String = base.chars().take(LONGEST_LABEL - 1 - length).collect();
    let mut name = format!("{}-", base.trim_end_matches('.'));
    for _ in 0..length {
        name.push(char::from(LETTERS[(hash % 27) as usize]));
        hash /= 27;
    }
    name.into()
}
