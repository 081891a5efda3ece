//! Unknown is not absent. A pod that fits no template may still fit the node that comes, so one is
//! launched to see, and teaches the template.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::planner::{Planner, Shortfall};
use super::rooms::Size;
use crate::Reason;
use crate::cluster::Unknown;
use crate::model::{Name, Pod};
use crate::placement::Probe;

impl Planner<'_> {
    /// `cause` says why the pod fits no template.
    pub(super) fn launch_one_and_look(&mut self, pod: &Pod, pods: u32, cause: Name) -> Shortfall {
        let awaits = |on_order| Reason::AwaitsNodes { pod: pod.full_name(), on_order };
        if let Some((at, node)) = self.node_that_may_gain_a_resource(pod) {
            self.orders[at].needed.insert(node);
            return Shortfall::Limited(at, awaits(1));
        }
        let possible = self.offers_that_may_fit(pod);
        for &at in &possible {
            let offer = &self.offers[at];
            let coming = offer.on_order + offer.unusable + self.orders[at].bought;
            if coming > 0 {
                return Shortfall::Limited(at, awaits(coming));
            }
        }
        if let Some(&at) = possible.iter().find(|&&at| self.limit(at).is_none()) {
            self.plan_purchase(at, || Reason::FromZero { pods, wanted: 1 });
            return Shortfall::Limited(at, awaits(1));
        }
        let limited = possible.first().and_then(|&at| Some((at, self.limit(at)?)));
        limited.map_or(Shortfall::Unserved(cause), |(at, limit)| Shortfall::Limited(at, limit))
    }

    /// The best first. A pod that names a group is not tried on others.
    fn offers_that_may_fit(&self, pod: &Pod) -> Vec<usize> {
        let groups = &self.config.groups;
        let names_a_group =
            !pod.shape.rules.nodes.selector.is_empty() && groups.iter().any(|g| g.has_pod(pod));
        let probe = Probe::ignoring_other_pods(self.trial.cluster(), pod);
        let mut possible = Vec::from_iter((0..self.offers.len()).filter(|&at| {
            let offer = &self.offers[at];
            (!names_a_group || groups[offer.position].has_pod(pod))
                && offer.possible.iter().any(|view| probe.fits(view))
        }));
        let wants_accelerators = Size::of(pod).accelerators() > 0;
        possible.sort_by_key(|&at| {
            let offer = &self.offers[at];
            ((offer.size.accelerators() > 0) != wants_accelerators, Reverse(offer.priority))
        });
        possible
    }

    /// A device plugin may advertise a resource minutes after its node is Ready. So an idle node
    /// that came after the pod is kept for it, until its admission would have timed out.
    fn node_that_may_gain_a_resource(&self, pod: &Pod) -> Option<(usize, Name)> {
        pod.shape.requests.others().next()?;
        let cluster = self.trial.cluster();
        let probe = Probe::ignoring_other_pods(cluster, pod).past_our_taints();
        let hopeful = self.idle_nodes_newer_than(pod).filter_map(|room| {
            let at = self.offer_of(room)?;
            let timeout = self.config.groups[room.group?].packing()?.admission_timeout;
            let view = cluster.node_at(room.id?)?;
            let later =
                || view.clone().with_unknown(Unknown { resources: true, ..Unknown::default() });
            let is_young = self.now < self.records.get(&room.name)?.born + timeout;
            (is_young && !probe.fits(view) && probe.fits(&later())).then(|| (at, room.name.clone()))
        });
        hopeful.min()
    }
}
