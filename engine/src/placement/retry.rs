//! Decides which changes could make an unschedulable pod fit, like kube-scheduler's queueing hints.
//!
//! Such a pod can fit a node only after a change that affects the filter that rejected it there, so
//! it is enough to consider those filters.

use super::Filter;
use super::affinity::own_term_matches;
use crate::Cluster;
use crate::model::{CsiNode, HOSTNAME_LABEL, Name, Node, Object, Pod, PodTerm, Volume};

/// The filters that rejected a pod, over all nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filters(u32);

impl Filters {
    pub const ALL: Self = Self(u32::MAX);

    pub fn add(&mut self, filter: Filter) {
        self.0 |= 1 << filter as u32;
    }

    fn any(self, filters: &[Filter]) -> bool {
        filters.iter().any(|&filter| self.0 & (1 << filter as u32) != 0)
    }
}

/// The nodes on which a pod should be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry<'a> {
    Nowhere,
    OnNode(&'a Name),
    Everywhere,
}

/// One object before and after a change. `old` is `None` for a creation, `new` for a deletion.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub old: Option<&'a Object>,
    pub new: Option<&'a Object>,
}

const INTER_POD_FILTERS: &[Filter] = &[Filter::PodTopologySpread, Filter::InterPodAffinity];
const STORAGE_FILTERS: &[Filter] = &[
    Filter::PreFilter,
    Filter::VolumeRestrictions,
    Filter::NodeVolumeLimits,
    Filter::VolumeBinding,
    Filter::VolumeZone,
];

macro_rules! both {
    ($change:expr, $kind:path) => {
        [$change.old, $change.new]
            .map(|object| if let Some($kind(inner)) = object { Some(&**inner) } else { None })
    };
}

impl<'a> Change<'a> {
    /// Where this change could make `pod` fit, after the filters `rejected_by` rejected it.
    /// `cluster` already includes the change.
    pub fn retry(self, cluster: &Cluster, pod: &Pod, rejected_by: Filters) -> Retry<'a> {
        let everywhere_if = |helps| if helps { Retry::Everywhere } else { Retry::Nowhere };
        let has_volumes = !pod.shape.rules.volumes.is_empty();
        match self.new.or(self.old) {
            _ if self.old == self.new => Retry::Nowhere,
            Some(Object::Node(_)) => node_changed(both!(self, Object::Node), rejected_by),
            Some(Object::Pod(_)) => {
                pod_changed(both!(self, Object::Pod), cluster, pod, rejected_by)
            }
            Some(Object::Namespace(_)) => {
                everywhere_if(rejected_by.any(&[Filter::InterPodAffinity]))
            }
            Some(Object::Budget(_)) => Retry::Nowhere,
            _ if !has_volumes || !rejected_by.any(STORAGE_FILTERS) => Retry::Nowhere,
            Some(Object::CsiNode(_)) => csi_node_changed(both!(self, Object::CsiNode)),
            Some(Object::Attachment(_)) => match both!(self, Object::Attachment) {
                [Some(old), _] if rejected_by.any(&[Filter::NodeVolumeLimits]) => {
                    Retry::OnNode(&old.node)
                }
                _ => Retry::Nowhere,
            },
            Some(Object::Claim(claim)) => everywhere_if(has_claim(pod, &claim.key)),
            Some(Object::Volume(volume)) => {
                let mut claims = pod
                    .shape
                    .rules
                    .volumes
                    .iter()
                    .filter_map(|v| cluster.storage().claim(&pod.claim_key(v)?));
                let may_be_for =
                    |key| volume.reserved_for.as_ref().is_none_or(|(claim, _)| claim == key);
                let was_kept_for = |key: &Name| {
                    both!(self, Object::Volume)[0]
                        .and_then(|old| old.reserved_for.as_ref())
                        .is_some_and(|r| r.0 == *key)
                };
                everywhere_if(claims.any(|claim| match &claim.volume {
                    Some(name) => *name == volume.name,
                    None => may_be_for(&claim.key) || was_kept_for(&claim.key),
                }))
            }
            _ => Retry::Everywhere,
        }
    }

    /// Whether this change could make a pod without volumes, spread or affinity fit on a node other
    /// than the one that changed.
    pub fn may_help_plain_pods_elsewhere(self, cluster: &Cluster) -> bool {
        match self.old {
            Some(Object::Pod(old)) => {
                old.host().is_some() && !old.shape.rules.anti_affinity.is_empty()
            }
            _ => {
                matches!(self.new.or(self.old), Some(Object::Node(_) | Object::Namespace(_)))
                    && !cluster.peers().anti_affinity_terms.is_empty()
            }
        }
    }
}

fn has_claim(pod: &Pod, key: &Name) -> bool {
    pod.shape.rules.volumes.iter().any(|volume| pod.claim_key(volume).as_ref() == Some(key))
}

fn node_changed(nodes: [Option<&Node>; 2], rejected_by: Filters) -> Retry<'_> {
    let [old_topology, new_topology] =
        nodes.map(|node| node.map(|node| (&node.labels, &node.taints)));
    let [old_capacity, new_capacity] =
        nodes.map(|node| node.map(|node| (&node.allocatable, node.max_pods, node.cordoned)));
    match nodes[1] {
        // The node's pods, and its membership of a domain, affect other nodes.
        _ if old_topology != new_topology && rejected_by.any(INTER_POD_FILTERS) => {
            Retry::Everywhere
        }
        None if rejected_by.any(&[Filter::VolumeRestrictions]) => Retry::Everywhere,
        Some(node) if old_topology != new_topology || old_capacity != new_capacity => {
            Retry::OnNode(&node.name)
        }
        _ => Retry::Nowhere,
    }
}

fn csi_node_changed(csi_nodes: [Option<&CsiNode>; 2]) -> Retry<'_> {
    let relaxes_limits = |old: &CsiNode, new: &CsiNode| {
        let limit =
            |csi: &CsiNode, driver| csi.drivers.get(driver).copied().flatten().unwrap_or(u32::MAX);
        old.migrated_plugins != new.migrated_plugins
            || old.drivers.keys().any(|driver| limit(new, driver) > limit(old, driver))
            || new.drivers.keys().any(|driver| !old.drivers.contains_key(driver))
    };
    match csi_nodes {
        [Some(old), Some(new)] if !relaxes_limits(old, new) => Retry::Nowhere,
        [Some(either), _] | [_, Some(either)] => Retry::OnNode(&either.name),
        [None, None] => Retry::Nowhere,
    }
}

fn pod_changed<'a>(
    pods: [Option<&'a Pod>; 2],
    cluster: &Cluster,
    waiting: &Pod,
    rejected_by: Filters,
) -> Retry<'a> {
    let [old, new] =
        pods.map(|pod| pod.filter(|pod| pod.host().is_some() && pod.uid != waiting.uid));
    let rules = &*waiting.shape.rules;
    let placement =
        |pod: Option<&'a Pod>| pod.map(|pod| (&pod.node, &pod.labels, &pod.shape, pod.terminating));
    if placement(old) == placement(new) {
        return Retry::Nowhere;
    }
    // Use the more permissive way to match a term, because a needless retry is harmless.
    let any_matches = |terms: &[PodTerm], holder: &Pod, pod: &Pod| {
        terms.iter().any(|term| {
            own_term_matches(cluster, term, &holder.namespace, &pod.namespace, &pod.labels)
        })
    };
    // A deleted pod lowers its domain's count, and a new pod may raise the global minimum.
    let is_spread = |pod: &Pod| {
        pod.namespace == waiting.namespace && rules.spread.iter().any(|s| s.counts(&pod.labels))
    };
    // Once the last matching pod is gone, the waiting pod may count as the first of its kind.
    let is_wanted = |pod: &Pod| any_matches(&rules.affinity, waiting, pod);
    let had_anti_affinity = |old: &Pod| {
        any_matches(&rules.anti_affinity, waiting, old)
            || any_matches(&old.shape.rules.anti_affinity, old, waiting)
    };
    let shared_a_claim = |old: &Pod| {
        let mut named =
            old.shape.rules.volumes.iter().filter(|volume| matches!(volume, Volume::Claim(_)));
        old.namespace == waiting.namespace && named.any(|volume| rules.volumes.contains(volume))
    };
    let either = |test: &dyn Fn(&Pod) -> bool| old.into_iter().chain(new).any(test);
    let unblocked =
        old.filter(|old| rejected_by.any(&[Filter::InterPodAffinity]) && had_anti_affinity(old));
    let reaches_beyond_its_node = |old: &Pod| {
        let mut terms = rules.anti_affinity.iter().chain(&old.shape.rules.anti_affinity);
        !cluster.hostnames().are_unique() || terms.any(|term| term.topology_key != HOSTNAME_LABEL)
    };
    if (rejected_by.any(&[Filter::PodTopologySpread]) && either(&is_spread))
        || (rejected_by.any(&[Filter::InterPodAffinity]) && either(&is_wanted))
        || unblocked.is_some_and(reaches_beyond_its_node)
        || (rejected_by.any(&[Filter::VolumeRestrictions]) && old.is_some_and(shared_a_claim))
    {
        return Retry::Everywhere;
    }
    let has_volumes = |pod: &&Pod| !pod.shape.rules.volumes.is_empty();
    let left =
        old.filter(|old| new.is_none_or(|new| (&new.node, &new.shape) != (&old.node, &old.shape)));
    let freed = left.filter(|old| {
        rejected_by.any(&[Filter::NodeResourcesFit])
            || (rejected_by.any(&[Filter::NodePorts]) && !old.shape.rules.ports.is_empty())
            || (rejected_by.any(&[Filter::VolumeRestrictions, Filter::NodeVolumeLimits])
                && has_volumes(old))
    });
    // A volume that a new pod attaches needs no further slot for the waiting pod.
    let attached = new.filter(|new| {
        rejected_by.any(&[Filter::NodeVolumeLimits]) && has_volumes(new) && shared_a_claim(new)
    });
    match (freed.or(unblocked).and_then(Pod::host), attached.and_then(Pod::host)) {
        (Some(one), Some(other)) if one != other => Retry::Everywhere,
        (Some(node), _) | (_, Some(node)) => Retry::OnNode(node),
        (None, None) => Retry::Nowhere,
    }
}
