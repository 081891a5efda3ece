//! Opens new nodes so that the scheduler follows the plan.
//!
//! The scheduler holds a nominated pod's room, but clears the nomination whenever it tries the pod in
//! vain. So pods are nominated only once their nodes are usable, and the start-up taints are lifted
//! right afterwards. Small nodes open first, since a large pod cannot take their room.

use alloc::vec::Vec;

use crate::executor::Intent;
use crate::model::{Name, Pod};
use crate::policy::packing::PackingGroup;
use crate::{Nomination, Span};

/// A nomination is only a hint, so nodes wait no longer than this for theirs to show.
const PATIENCE: Span = Span::from_secs(3);

impl PackingGroup<'_> {
    /// The pending pods that are planned for the node, and not nominated to it.
    fn to_nominate<'s>(&'s self, name: &'s Name) -> impl Iterator<Item = &'s Pod> {
        let planned = &self.own().types.planned;
        // With one new node, the scheduler has no choice to get wrong.
        let own =
            planned.iter().filter(move |own| planned.len() > 1 && own.node.as_ref() == Some(name));
        let pods = own.flat_map(|own| &own.pods).filter_map(|uid| self.view.cluster.pod(uid));
        pods.map(|pod| &**pod)
            .filter(move |pod| pod.wants_node() && pod.nominated.as_ref() != Some(name))
    }

    /// Whether the nominations for the nodes that are opening have all shown, or had their time.
    pub(in crate::policy::packing) fn are_nominations_in(&mut self) -> bool {
        let now = self.now.instant;
        let awaited = self.own().types.opening.iter().find_map(|(name, since)| {
            Some(*since.as_ref()? + PATIENCE)
                .filter(|&end| end > now && self.to_nominate(name).next().is_some())
        });
        awaited.inspect(|&end| self.check_at(end)).is_none()
    }

    /// For a usable node that has our start-up taint. The first call asks for a plan.
    pub(in crate::policy::packing) fn has_nominated_for(&mut self, name: &Name) -> bool {
        let has_nominated = self.own_mut().types.opening.entry(name.clone()).or_default().is_some();
        *self.needs_plan |= !has_nominated;
        has_nominated
    }

    pub(in crate::policy::packing) fn nominate(&mut self) -> Vec<Intent> {
        let now = self.now.instant;
        let cluster = &self.group.view.cluster;
        let opening = &mut self.own_mut().types.opening;
        opening.retain(|name, _| cluster.node(name).is_some());
        let due = opening.iter_mut().filter(|(_, since)| since.is_none());
        let due = Vec::from_iter(due.map(|(name, since)| {
            *since = Some(now);
            name.clone()
        }));
        if !due.is_empty() {
            self.check_at(now);
        }
        let intents = due.iter().flat_map(|node| {
            self.to_nominate(node).map(|pod| {
                let Pod { namespace, name, uid, .. } = pod.clone();
                Intent::Nominate(Nomination { namespace, name, uid, node: node.clone() })
            })
        });
        intents.collect()
    }
}
