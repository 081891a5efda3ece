//! Helpers for predicting a group's next node from the nodes that it has.

use alloc::format;
use alloc::vec::Vec;

use super::View;
use crate::model::{
    ARCH_LABEL, NEW_NODE, Name, NodeTemplate, OS_LABEL, OwnerKind, Pod, Selector, ZONE_LABEL,
    is_zone_label, zone_label_of,
};
use crate::{GroupConfig, NodeView};

pub(crate) fn has_same_owner(a: &Pod, b: &Pod) -> bool {
    (&a.namespace, &a.owner) == (&b.namespace, &b.owner)
}

/// A key that is the same for a daemon's pods on all nodes. A static pod's name ends with that of its node.
pub(crate) fn daemon_key(pod: &Pod) -> Name {
    let owner = pod.owner.as_ref().filter(|owner| owner.kind != OwnerKind::Node);
    let of_static_pod = || pod.name.strip_suffix(pod.node.as_deref()?);
    let name = owner.map(|owner| &*owner.name).or_else(of_static_pod).unwrap_or(&pod.name);
    format!("{}/{name}", pod.namespace).into()
}

/// Whether `seen` is a machine of the described kind, less what its kubelet reserves.
pub(crate) fn is_like(seen: &NodeTemplate, described: &NodeTemplate) -> bool {
    described.allocatable.iter().all(|(name, amount)| {
        ((amount * 3 / 4).max(1)..=amount).contains(&seen.allocatable.get(name))
    })
}

pub fn in_zone(mut template: NodeTemplate, zone: &Name) -> NodeTemplate {
    let own = template.labels.iter().map(|(key, _)| key).filter(|key| is_zone_label(key)).cloned();
    let of_drivers =
        template.drivers.keys().filter_map(|driver| zone_label_of(driver)).chain([ZONE_LABEL]);
    for key in Vec::from_iter(own.chain(of_drivers.map(Name::from))) {
        template.labels.set(key, zone.clone());
    }
    template
}

impl View {
    /// The DaemonSet controller replaces a pod's affinity by the name of its node, so only the
    /// DaemonSet tells which nodes get one.
    pub(crate) fn spec_of_daemon<'a>(&'a self, pod: &'a Pod) -> &'a Pod {
        let mut sets = self.cluster.daemon_sets();
        sets.find(|set| has_same_owner(&set.pod, pod)).map_or(pod, |set| &set.pod)
    }

    /// True for a static pod, and for a daemon that selects a label which somebody may have put on
    /// one node, unless two of the group's nodes have had it.
    pub(crate) fn may_be_specific_to_one_node(&self, group: &GroupConfig, pod: &Pod) -> bool {
        let rules = &self.spec_of_daemon(pod).shape.rules.nodes;
        let mut keys = rules.label_keys();
        let is_selective = pod.is_owned_by(OwnerKind::Node)
            || keys.any(|key| ![&*group.label_key, OS_LABEL, ARCH_LABEL].contains(&&**key));
        let record = self.group_records.get(&group.name);
        is_selective && record.is_none_or(|record| !record.usual_daemons.contains(&daemon_key(pod)))
    }

    /// Gives `template` the pods that ExtendedDaemonSets would create on its node now.
    pub(crate) fn add_extended_daemons(&self, template: &mut NodeTemplate) {
        self.rollouts.add_daemons(&self.rollout_inputs(), template);
    }

    /// Drops the daemons that the template's node had for its name, its zone or a label of its own.
    pub(crate) fn drop_daemons_of_other_nodes(&self, template: &mut NodeTemplate) {
        if template.daemons.is_empty() {
            return;
        }
        let view = NodeView::of(template.node(NEW_NODE.into()));
        template.daemons.retain(|pod| {
            let spec = self.spec_of_daemon(pod);
            let mut rules = Clone::clone(&*spec.shape.rules.nodes);
            if core::ptr::eq(spec, &**pod) {
                rules.required = rules
                    .required
                    .filter(|terms| terms.iter().all(|term| term.labels != Selector::default()));
                for term in rules.required.iter_mut().flatten() {
                    term.name = Selector::default();
                }
            }
            // A static pod's selector is not what put it there.
            pod.is_owned_by(OwnerKind::Node) || rules.selects(&view)
        });
    }
}
