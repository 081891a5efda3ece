//! Pods for which launching more would not help: the scheduler or the cloud does not do as we expect.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::vec::Vec;

use super::batches::{Batch, Origin};
use super::launch_failures::AFTER_BAD_NODES;
use super::memory::{Depth, PodBackOff};
use super::node_entry::NodeEntry;
use super::planner::Planner;
use super::scope::Scope;
use crate::lifecycle::NodeState;
use crate::model::{CapacityType, Labelled, Name, Offering, Pod, ZONE_LABEL};
use crate::placement::Probe;
use crate::{NodeView, Span};

/// A pod that has fitted a node for this long is kept off it by something that we do not know of.
const TIME_TO_BE_SCHEDULED: Span = Span::from_secs(3 * 60);
const WASTED_NODES_TOLERATED: usize = 2;
/// The pauses after each round of launches in vain. After these, or after so many such nodes in
/// all, there is one try a day.
const PAUSES: [Span; 3] =
    [Span::from_secs(10 * 60), Span::from_secs(40 * 60), Span::from_secs(160 * 60)];
const MOST_WASTED_NODES: usize = 12;
const LAST_PAUSE: Span = Span::from_secs(24 * 3600);

impl Planner<'_> {
    /// Why nothing is done for the pod now.
    pub(super) fn back_off_cause(&self, pod: &Pod) -> Option<Name> {
        if let Some(what) = pod.shape.rules.unmodelled.first() {
            return Some(format!("its {what} is not modelled").into());
        }
        let (until, cause) = self.memory.pod_back_offs.get(&pod.uid)?.until.as_ref()?;
        (*until > self.now).then(|| cause.clone())
    }

    /// `first_fit` is the state of the first node that the pod fits. The error says why the pod is
    /// now backed off.
    pub(super) fn update_back_off(
        &mut self,
        pod: &Pod,
        origin: &Origin,
        first_fit: Option<NodeState>,
    ) -> Result<(), Name> {
        let mut state = self.memory.pod_back_offs.remove(&pod.uid).unwrap_or_default();
        let awaits_a_node = matches!(first_fit, None | Some(NodeState::Launching));
        let should_be_bound = *origin == Origin::Pending && !awaits_a_node;
        state.fits_since = should_be_bound.then(|| state.fits_since.unwrap_or(self.now));
        let mut back_off = None;
        if state.fits_since.is_some_and(|since| self.now >= since + TIME_TO_BE_SCHEDULED) {
            let cause = format!(
                "it has seemed to fit a node for {TIME_TO_BE_SCHEDULED}, yet is not scheduled; see its Events"
            );
            back_off = Some((AFTER_BAD_NODES.after(state.times_not_scheduled), Name::from(cause)));
            state.fits_since = None;
            state.times_not_scheduled += 1;
        } else if first_fit.is_none()
            && let Some(cause) = self.count_wasted_nodes(pod, &mut state)
        {
            state.wasted_earlier += core::mem::take(&mut state.wasted_nodes).len() as u32;
            let pause = PAUSES.get(state.wasted_rounds as usize).copied();
            let pause = pause.filter(|_| (state.wasted_earlier as usize) < MOST_WASTED_NODES);
            back_off = Some((pause.unwrap_or(LAST_PAUSE), cause));
            state.wasted_rounds += 1;
        }
        if let Some((pause, cause)) = &back_off {
            state.until = Some((self.now + *pause, cause.clone()));
        }
        if state.needs_a_zone && awaits_a_node && self.fits_a_new_node(pod) {
            self.keep_nodes(state.wasted_nodes.iter());
        }
        if state != PodBackOff::default() {
            state.is_running = *origin != Origin::Pending;
            self.memory.pod_back_offs.insert(pod.uid.clone(), state);
        }
        back_off.map_or(Ok(()), |(_, cause)| Err(cause))
    }

    /// Forgets the pods that are in no batch any more.
    pub(super) fn prune_back_offs(&mut self, batches: &[Batch], scope: &Scope<'_>) {
        if self.memory.pod_back_offs.is_empty() {
            return;
        }
        let firsts = BTreeSet::from_iter(batches.iter().map(|batch| &batch.pods[0].uid));
        self.memory.pod_back_offs.retain(|uid, state| {
            firsts.contains(uid)
                || self
                    .trial
                    .cluster()
                    .pod(uid)
                    .is_some_and(|pod| state.is_running || scope.leaves_out(pod))
        });
    }

    /// No event marks the start or the end of a back-off, so a plan is due then.
    pub(super) fn plan_again_for_back_offs(&mut self) {
        let times = self.memory.pod_back_offs.values().flat_map(|state| {
            let start = state.fits_since.map(|since| since + TIME_TO_BE_SCHEDULED);
            [start, state.until.as_ref().map(|(until, _)| *until)]
        });
        if let Some(next) = times.flatten().filter(|&time| time > self.now).min() {
            self.memory.timers.set_for_all(Depth::Plan, next);
        }
    }

    /// A gang scheduler binds no pod until all fit, so it is no fault that some fit and are Pending.
    pub(super) fn excuse_waiting_gang(&mut self, gang: &[Batch]) {
        for batch in gang {
            if let Some(state) = self.memory.pod_back_offs.get_mut(&batch.pods[0].uid) {
                state.fits_since = None;
            }
        }
    }

    fn fits_a_new_node(&self, pod: &Pod) -> bool {
        let probe = Probe::new(self.trial.cluster(), pod);
        self.inputs.iter().flat_map(|input| &*input.templates).any(|view| probe.fits(view))
    }

    /// A cloud launches in the zone where the group has fewest nodes, so it reaches the pod's zone only while the
    /// nodes in the other zones stay.
    fn keep_nodes<'n>(&mut self, names: impl Iterator<Item = &'n Name>) {
        for name in names {
            let node = self.trial.cluster().node_id(name).map(|id| &self.table.nodes[id.index()]);
            let Some(at) = node.and_then(|node| self.input_of(node)) else { continue };
            let input = &self.inputs[at];
            if self.limit(at).is_none() || input.launching + input.starting > 0 {
                self.plans[at].needed.insert(name.clone());
            }
        }
    }

    /// The nodes that were created after the pod, and have never had a pod.
    pub(super) fn idle_nodes_newer_than(&self, pod: &Pod) -> impl Iterator<Item = &NodeEntry> {
        let created = pod.created;
        let idle = self.inputs.iter().flat_map(|input| self.table.not_in_service(input.position));
        idle.filter(move |node| {
            let record = self.records.get(&node.name);
            node.is_usable()
                && node.is_empty()
                && record.is_some_and(|record| Some(record.created) > created)
                && !self.memory.node(&node.name).has_had_pods
        })
    }

    /// Counts the idle nodes of groups whose nodes the pod should fit, and that it does not fit.
    /// Returns why no more are launched for it, if there are too many.
    fn count_wasted_nodes(&self, pod: &Pod, state: &mut PodBackOff) -> Option<Name> {
        let cluster = self.trial.cluster();
        // The nodes of an earlier round have been counted.
        let since = state.until.as_ref().map(|(until, _)| *until);
        let idle = Vec::from_iter(self.idle_nodes_newer_than(pod).filter(|node| {
            let born = self.records.get(&node.name).map(|record| record.born);
            !state.wasted_nodes.contains(&node.name) && born >= since
        }));
        let probe = (!idle.is_empty()).then(|| Probe::new(cluster, pod).past_our_taints())?;
        let objections = idle.into_iter().filter_map(|node| {
            let at = self.input_of(node)?;
            let view = cluster.node_at(node.id?)?;
            let expected = self.inputs[at].types.iter().flat_map(|types| {
                // A spot node may lack the label that says so.
                CapacityType::ALL.map(|capacity_type| {
                    let offering = Offering {
                        capacity_type,
                        ..Offering::of(&view.node().labels).unwrap_or_default()
                    };
                    NodeView::fresh(cluster, &types.offerings.template(&offering))
                })
            });
            let expected = Vec::from_iter(expected);
            self.inputs[at].templates.iter().chain(&expected).find(|view| probe.fits(view))?;
            let objection = probe.objections(view).into_iter().next()?;
            Some((&node.name, (at, objection.detail)))
        });
        let objections = BTreeMap::from_iter(objections);
        let is_first_sign = state.wasted_nodes.is_empty() && state.wasted_rounds == 0;
        state.wasted_nodes.extend(objections.keys().copied().cloned());
        let (name, (at, objection)) = objections.last_key_value()?;
        let allowed = MOST_WASTED_NODES.saturating_sub(state.wasted_earlier as usize);
        let ahead = self.launches_in_other_zones(*at, &probe, state).filter(|&n| n < allowed);
        state.needs_a_zone = ahead.is_some();
        let by_luck = if state.wasted_rounds == 0 { WASTED_NODES_TOLERATED } else { 0 };
        let count = state.wasted_nodes.len();
        (count > ahead.unwrap_or(0).max(by_luck) && !is_first_sign)
            .then(|| format!("{count} new nodes took no pod; on {name}: {objection}").into())
    }

    /// How many nodes a cloud that evens out its zones may launch before one in a zone that the pod
    /// fits. `None` if it fits them all.
    fn launches_in_other_zones(
        &self,
        at: usize,
        probe: &Probe<'_>,
        state: &PodBackOff,
    ) -> Option<usize> {
        let (input, cluster) = (&self.inputs[at], self.trial.cluster());
        let nodes_in = |template: &NodeView| {
            let own = self.table.of_group(input.position).filter(|node| {
                !node.is(NodeState::Launching) && !state.wasted_nodes.contains(&node.name)
            });
            let views = own.filter_map(|node| cluster.node_at(node.id?));
            views.filter(|view| view.label(ZONE_LABEL) == template.label(ZONE_LABEL)).count()
        };
        let (fitting, others): (Vec<_>, Vec<_>) =
            input.templates.iter().partition(|template| probe.fits(template));
        let fewest = fitting.into_iter().map(nodes_in).min().filter(|_| !others.is_empty())?;
        Some(others.into_iter().map(|other| (fewest + 1).saturating_sub(nodes_in(other))).sum())
    }
}
