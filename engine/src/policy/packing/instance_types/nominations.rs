//! Opens new nodes so that the scheduler follows the plan.
//!
//! The scheduler holds a nominated pod's room, but clears the nomination whenever it tries the pod in
//! vain. So pods are nominated only once their nodes are usable, and the start-up taints are lifted
//! right afterwards. Small nodes open first, since a large pod cannot take their room.

use alloc::vec::Vec;

use crate::executor::Intent;
use crate::model::{Name, Pod};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::memory::Depth;
use crate::policy::packing::triggers::Triggers;
use crate::{Instant, Nomination, Span};

/// A nomination is only a hint, so nodes wait no longer than this for theirs to show.
const PATIENCE: Span = Span::from_secs(3);
/// Nominations that show within this time are looked at in one round.
const NOMINATIONS_TOGETHER: Span = Span::from_millis(20);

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

    /// Each with the time until which it waits.
    fn nodes_that_await_nominations(&self) -> impl Iterator<Item = (&Name, Instant)> {
        let opening = self.own().types.opening.iter();
        let ends = opening.filter_map(|(name, since)| Some((name, *since.as_ref()? + PATIENCE)));
        ends.filter(|&(name, end)| {
            end > self.now.instant && self.to_nominate(name).next().is_some()
        })
    }

    /// Whether the nominations for the nodes that are opening have all shown, or had their time.
    pub(in crate::policy::packing) fn are_nominations_in(&mut self) -> bool {
        let awaited = self.nodes_that_await_nominations().next().map(|(_, end)| end);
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
        let pods = due.iter().flat_map(|node| self.to_nominate(node).map(move |pod| (pod, node)));
        pods.map(nomination).collect()
    }

    /// The scheduler may try a pod between its nomination and the opening of its node.
    pub(in crate::policy::packing) fn repeat_cleared_nominations(&mut self) -> Vec<Intent> {
        let cleared = core::mem::take(&mut self.own_mut().types.cleared_nominations);
        if cleared.is_empty() {
            return Vec::new();
        }
        let nodes = self.nodes_that_await_nominations().map(|(node, _)| node);
        let pods = nodes.flat_map(|node| self.to_nominate(node).map(move |pod| (pod, node)));
        pods.filter(|(pod, _)| cleared.contains(&pod.uid)).map(nomination).collect()
    }
}

fn nomination((pod, node): (&Pod, &Name)) -> Intent {
    let Pod { namespace, name, uid, .. } = pod.clone();
    Intent::Nominate(Nomination { namespace, name, uid, node: node.clone() })
}

impl Triggers<'_> {
    /// For a pod that is pending. A node that is opening waits for its nominations to show.
    pub(in crate::policy::packing) fn observe_nomination(&mut self, old: Option<&Pod>, pod: &Pod) {
        let node = pod.nominated.as_ref().or(old.and_then(|old| old.nominated.as_ref()));
        let Some(position) = node.and_then(|node| self.group_of(node)) else { return };
        let name = &self.view.config.groups[position].name;
        let own = self.memory.groups.get_mut(name).filter(|own| !own.types.opening.is_empty());
        let Some(own) = own else { return };
        if pod.nominated.is_none() {
            own.types.cleared_nominations.insert(pod.uid.clone());
        }
        self.memory.timers.set(name, Depth::Check, self.now.instant + NOMINATIONS_TOGETHER);
    }
}
