//! What should run where: the active and canary revisions, the nodes that each is eligible for, and
//! each node's resource overrides.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use crate::model::{DRIVER_TAINT_PREFIX, DaemonSetting, DaemonTemplate, Name, SCALE_DOWN_TAINT};
use crate::model::{FORCED_TAINT, STARTING_TAINT, Taint, TaintEffect, Uid};
use crate::model::{NodeOverrides, Overrides, Pod, Resources, Revision, SETTING_LABEL, Selector};
use crate::{Instant, NodeView};

/// Everything that a node's state depends on, other than the node and its pods. When the plan
/// changes, every node is evaluated again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// `namespace/name`.
    pub daemon: Name,
    pub active: Version,
    pub canary: Option<Version>,
    /// The revisions that failed as canaries.
    pub failed: BTreeSet<Name>,
    /// Newest first.
    pub settings: Vec<Arc<DaemonSetting>>,
    pub invalid_settings: BTreeSet<Name>,
    pub driver: Option<Name>,
    /// When the latest rollout began.
    pub began: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub name: Name,
    pub uid: Uid,
    pub hash: Name,
    pub template: Arc<DaemonTemplate>,
    pub selector: Selector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Yes,
    /// The node has an untolerated `NoSchedule` taint: an existing pod may stay, but no new one can
    /// be scheduled.
    ExistingPodOnly,
    No,
}

/// The resource overrides that apply on one node.
pub(super) struct AppliedOverrides<'a> {
    pub containers: Overrides,
    pub annotations: Option<&'a NodeOverrides>,
    pub setting: Option<&'a DaemonSetting>,
}

/// Whether this is one of Ebbtide's own taints that a daemon's pod is given a toleration for.
pub(super) fn is_auto_tolerated(taint: &Taint, needs_replacement: bool) -> bool {
    taint.effect == TaintEffect::NoSchedule
        && (taint.key.starts_with(DRIVER_TAINT_PREFIX)
            || taint.key == STARTING_TAINT
            || (needs_replacement && (taint.key == SCALE_DOWN_TAINT || taint.key == FORCED_TAINT)))
}

impl Version {
    pub(super) fn new(revision: &Revision, selector: &Selector) -> Self {
        Self {
            name: revision.meta.name.clone(),
            uid: revision.meta.uid.clone(),
            hash: revision.hash.clone(),
            template: revision.template.clone(),
            selector: selector.clone(),
        }
    }

    pub(super) fn fit(&self, view: &NodeView, needs_replacement: bool) -> Fit {
        let rules = &self.template.pod.shape.rules.nodes;
        let is_blocked_by = |effect| {
            let mut taints = view.node().taints.iter().filter(|taint| taint.effect == effect);
            taints.any(|taint| {
                !rules.tolerates(taint) && !is_auto_tolerated(taint, needs_replacement)
            })
        };
        if !self.selector.matches(view)
            || !rules.selects(view)
            || is_blocked_by(TaintEffect::NoExecute)
        {
            Fit::No
        } else if is_blocked_by(TaintEffect::NoSchedule) {
            Fit::ExistingPodOnly
        } else {
            Fit::Yes
        }
    }
}

impl Plan {
    /// The revision that every node gets if the rollout succeeds.
    pub(super) fn newest(&self) -> &Version {
        self.canary.as_ref().unwrap_or(&self.active)
    }

    pub(super) fn driver_taint(&self) -> Option<Name> {
        self.driver.as_ref().map(|driver| format!("{DRIVER_TAINT_PREFIX}{driver}").into())
    }

    /// A node's annotation takes precedence over a Setting.
    pub(super) fn overrides_on<'a>(
        &'a self,
        version: &Version,
        view: &'a NodeView,
    ) -> AppliedOverrides<'a> {
        let annotations = view.node().overrides.get(&self.daemon);
        let setting = self.settings.iter().find(|s| s.selector.matches(view)).map(Arc::as_ref);
        let of_setting = setting.into_iter().flat_map(|setting| &setting.containers);
        let all = of_setting.chain(annotations.into_iter().flat_map(|a| &a.containers));
        let known = all.filter(|(name, _)| version.template.containers.contains_key(*name));
        let containers = known.map(|(name, wanted)| (name.clone(), wanted.clone())).collect();
        AppliedOverrides { containers, annotations, setting }
    }

    pub(super) fn is_up_to_date(&self, pod: &Pod, version: &Version, view: &NodeView) -> bool {
        let Some(details) = pod.daemon_details().filter(|details| {
            details.template_hash == version.hash
                && pod.is_owned_by(crate::model::OwnerKind::Revision)
        }) else {
            return false;
        };
        let AppliedOverrides { containers: wanted, annotations, setting } =
            self.overrides_on(version, view);
        let has_same_annotations = details.node_hash.as_ref() == annotations.map(|a| &a.hash);
        let own_setting = pod.labels.get(SETTING_LABEL);
        let has_lost_setting = own_setting.filter(|_| setting.is_none());
        // An invalid override must not restart the pods that it was meant for.
        if annotations.is_some_and(|annotations| annotations.fault.is_some())
            || (has_same_annotations
                && has_lost_setting.is_some_and(|name| self.invalid_settings.contains(name)))
        {
            return true;
        }
        match &details.overrides {
            Some(built) => version.template.containers.iter().all(|(name, default)| {
                built.get(name).unwrap_or(default).equals(wanted.get(name).unwrap_or(default))
            }),
            None => {
                let is_annotated =
                    |name| annotations.is_some_and(|a| a.containers.contains_key(name));
                let has_overrides = wanted.iter().all(|(name, wanted)| {
                    is_annotated(name)
                        || details
                            .containers
                            .get(name)
                            .is_some_and(|actual| actual.includes(wanted))
                });
                has_same_annotations && has_overrides && has_lost_setting.is_none()
            }
        }
    }
}

/// The resources and host ports that a pod competes for with the other pods on its node.
pub(super) struct Needs<'a> {
    pub requests: Resources,
    /// A pod with the same host ports.
    pub like: &'a Pod,
}

impl Needs<'_> {
    pub(super) fn of(pod: &Pod) -> Needs<'_> {
        Needs { requests: pod.shape.requests.clone(), like: pod }
    }

    /// Whether deleting `pod` frees enough, whatever else is on the node.
    pub(super) fn are_within(&self, pod: &Pod) -> bool {
        self.requests.iter().all(|(name, amount)| amount <= pod.shape.requests.get(name))
            && self.like.shape.rules.ports.iter().all(|port| pod.shape.rules.ports.contains(port))
    }

    /// What the node would still lack once the pods in `leaving` are gone.
    pub(super) fn shortfall(&self, view: &NodeView, leaving: &[&Pod]) -> Option<Name> {
        let mut free = view.node().allocatable.clone();
        free -= view.requested();
        let mut ports: Vec<_> = view.ports().iter().collect();
        for pod in leaving {
            free += &pod.shape.requests;
            ports.retain(|port| !pod.shape.rules.ports.contains(port));
        }
        let short = self.requests.iter().find(|(name, amount)| *amount > free.get(name));
        let wanted_ports = &self.like.shape.rules.ports;
        let taken =
            wanted_ports.iter().find(|port| ports.iter().any(|used| used.conflicts_with(port)));
        let is_full = view.pods().saturating_sub(leaving.len() as u32) >= view.node().max_pods;
        short
            .map(|(name, _)| name.into())
            .or(taken.map(|port| format!("port {port}").into()))
            .or(is_full.then(|| "a free pod slot".into()))
    }
}

pub(super) fn sort_newest_first(settings: &mut [Arc<DaemonSetting>]) {
    settings.sort_by_key(|setting| Reverse((setting.meta.created, setting.meta.name.clone())));
}
