//! Unknown is not absent. A pod that fits no template may still fit the node that comes, so one
//! node is launched, and the template is learned from it.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::plan::{Limit, Need};
use super::planner::Planner;
use super::size::Size;
use super::unplaced::Shortfall;
use crate::cluster::Unknown;
use crate::model::{Name, Pod};
use crate::placement::Probe;

impl Planner<'_> {
    /// `cause` says why the pod fits no template.
    pub(super) fn launch_first_node(&mut self, pod: &Pod, pods: u32, cause: Name) -> Shortfall {
        let awaits = |nodes| Limit::AwaitsFirstNode { pod: pod.full_name(), nodes };
        if let Some((at, node)) = self.node_that_may_gain_a_resource(pod) {
            self.plans[at].needed.insert(node);
            return Shortfall::Limited(at, awaits(1));
        }
        let possible = self.groups_that_may_fit(pod);
        for &at in &possible {
            let input = &self.inputs[at];
            let coming = input.launching + input.starting + self.plans[at].launch;
            if coming > 0 {
                return Shortfall::Limited(at, awaits(coming));
            }
        }
        if let Some(&at) = possible.iter().find(|&&at| self.limit(at).is_none()) {
            match self.first_offering(at, pod) {
                Some(offering) => self.launch_to_learn(at, offering, Need::FirstNode { pods }),
                None => self.plan_launch(at, || Need::FirstNode { pods }),
            }
            return Shortfall::Limited(at, awaits(1));
        }
        let limited = possible.first().and_then(|&at| Some((at, self.limit(at)?)));
        limited.map_or(Shortfall::Unschedulable(cause), |(at, limit)| Shortfall::Limited(at, limit))
    }

    /// The best first. A pod that names a group is not tried on others.
    fn groups_that_may_fit(&self, pod: &Pod) -> Vec<usize> {
        let groups = &self.config.groups;
        let names_a_group =
            !pod.shape.rules.nodes.selector.is_empty() && groups.iter().any(|g| g.has_pod(pod));
        let probe = Probe::ignoring_other_pods(self.trial.cluster(), pod);
        let mut possible = Vec::from_iter((0..self.inputs.len()).filter(|&at| {
            let input = &self.inputs[at];
            (!names_a_group || groups[input.position].has_pod(pod))
                && (input.possible.iter().any(|view| probe.fits(view))
                    || self.first_offering(at, pod).is_some())
        }));
        let wants_accelerators = Size::of(pod).accelerators() > 0;
        possible.sort_by_key(|&at| {
            let input = &self.inputs[at];
            ((input.size.accelerators() > 0) != wants_accelerators, Reverse(input.priority))
        });
        possible
    }

    /// A device plugin may advertise a resource minutes after its node is Ready. So an idle node
    /// that came after the pod is kept for it, until its admission would have timed out.
    fn node_that_may_gain_a_resource(&self, pod: &Pod) -> Option<(usize, Name)> {
        pod.shape.requests.others().next()?;
        let cluster = self.trial.cluster();
        let probe = Probe::ignoring_other_pods(cluster, pod).past_our_taints();
        let hopeful = self.idle_nodes_newer_than(pod).filter_map(|node| {
            let at = self.input_of(node)?;
            let timeout = self.config.groups[node.group?].packing()?.admission_timeout;
            let view = cluster.node_at(node.id?)?;
            let later =
                || view.clone().with_unknown(Unknown { resources: true, ..Unknown::default() });
            let is_young = self.now < self.records.get(&node.name)?.born + timeout;
            (is_young && !probe.fits(view) && probe.fits(&later())).then(|| (at, node.name.clone()))
        });
        hopeful.min()
    }
}
