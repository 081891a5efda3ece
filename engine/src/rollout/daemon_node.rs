//! The state of one node for one daemon. It depends only on the plan, the node, its pods and its
//! [`NodeMemory`], so evaluating it again gives the same result.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::memory::{BackOff, NodeMemory};
use super::plan::{Fit, Needs, Plan, Version};
use crate::lifecycle::{GroupRules, NodeRecord, NodeState};
use crate::model::{CANARY_LABEL, Name, OwnerKind, Pod, PodPhase, Urgency};
use crate::{Instant, NodeView, Now, Span, Step};

const BIND_TIMEOUT: Span = Span::from_secs(10 * 60);
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// Recorded as the refusal when the DaemonSet that is being replaced recreates a deleted pod.
const OLD_POD_RETURNED: &str = "the old pod has returned";

/// How the rolling update treats a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Canary,
    /// The node counts towards `maxUnavailable` and towards the rollout's completion.
    Regular,
    /// The node joined during the rollout, and has not had a Ready pod yet.
    New,
    /// The node is tainted for scale-down, and is updated after all others.
    Tainted,
    /// The node is ineligible, has an untolerated taint or is unreachable, so its pod cannot be
    /// replaced.
    #[default]
    Excluded,
    /// The node is draining, interrupted or terminating.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PodState {
    /// The node has no pod, and should get none.
    #[default]
    NotWanted,
    /// The node has no pod, and needs one.
    Missing,
    /// A pod is being created or deleted, or the last attempt failed.
    Changing,
    /// The pod has been unbound or terminating for too long.
    Stuck,
    Starting,
    Ready,
    OutdatedUnready,
    Outdated,
    /// The pod is outdated, and the new revision would not fit in its place.
    OutdatedWithoutCapacity,
    /// The pod is an outdated CSI driver, and the driver's taint is set or requested.
    DriverTainted,
}

#[derive(Clone, Debug, Default)]
pub(super) struct DaemonNode {
    pub role: Role,
    pub pod_state: PodState,
    /// The pod that the node keeps.
    pub pod: Option<Arc<Pod>>,
    pub is_up_to_date: bool,
    /// The pods to delete, each with the reason.
    pub surplus: Vec<(Arc<Pod>, Step)>,
    /// The owner of each of the daemon's pods on the node, whatever their state.
    pub owners: Vec<Name>,
    /// The node has the CSI driver's taint.
    pub has_taint: bool,
    /// The pod is Ready, and the CSINode lists the driver.
    pub has_driver: bool,
    pub may_untaint: bool,
    pub has_stale_label: bool,
    /// What the node lacks for the newest revision, such as `cpu`.
    pub lacks: Option<Name>,
    /// Whether the node's other pods decide if the newest revision fits.
    pub depends_on_capacity: bool,
    pub fault: Option<Step>,
    /// When the state next changes without any event.
    pub review: Option<Instant>,
}

impl PodState {
    pub(super) const OUTDATED: [Self; 3] =
        [Self::OutdatedUnready, Self::Outdated, Self::OutdatedWithoutCapacity];
}

impl DaemonNode {
    pub(super) fn needs_cleanup(&self) -> bool {
        !self.surplus.is_empty() || self.may_untaint || self.has_stale_label
    }

    pub(super) fn is_ready(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ready)
    }
}

/// The role of a node that is being removed or is tainted for it, with the cause in words.
pub(super) fn removal_role(view: &NodeView, record: &NodeRecord) -> Option<(Role, &'static str)> {
    let node = view.node();
    match record.state(node, &GroupRules::default()) {
        NodeState::Draining | NodeState::Terminating => {
            Some((Role::Leaving, "it is draining or terminating"))
        }
        _ if node.termination_notice().is_some() => Some((Role::Leaving, "it is interrupted")),
        _ if node.taints.iter().any(|taint| taint.marks_a_drain()) => {
            Some((Role::Leaving, "it is tainted for removal"))
        }
        NodeState::Tainted | NodeState::BeingReplaced | NodeState::ForceTainted => {
            Some((Role::Tainted, "it is tainted"))
        }
        NodeState::Cordoned if record.taint().is_some() => Some((Role::Tainted, "it is tainted")),
        _ => None,
    }
}

/// The inputs from which a [`DaemonNode`] is evaluated.
pub(super) struct NodeInputs<'a> {
    pub plan: &'a Plan,
    pub is_canary: bool,
    pub node: Option<(&'a NodeView, &'a NodeRecord)>,
    pub pods: Vec<&'a Arc<Pod>>,
    pub memory: &'a mut NodeMemory,
    pub now: Now,
}

impl<'a> NodeInputs<'a> {
    pub(super) fn evaluate(mut self) -> DaemonNode {
        let owners = self.pods.iter().filter_map(|pod| Some(pod.owner.as_ref()?.name.clone()));
        let mut state = DaemonNode { owners: owners.collect(), ..DaemonNode::default() };
        self.expire();
        // A pod in phase Unknown may no longer exist.
        self.pods.retain(|pod| pod.phase != PodPhase::Unknown);
        self.memory.is_full = false;
        // Finish a driver replacement that has started, even if an earlier process started it.
        let needs_replacement = self.memory.needs_replacement
            || (self.has_taint() && self.pods.iter().all(|pod| !pod.ready));
        let fit = |(view, _): &(&NodeView, _)| self.version().fit(view, needs_replacement);
        match self.node.map(|node| (node, fit(&node))) {
            Some(((view, record), fit)) if fit != Fit::No => {
                self.fill_in(&mut state, view, record, fit)
            }
            _ => {
                state.surplus =
                    self.live_pods().map(|pod| (pod.clone(), Step::NodeUnfit)).collect();
                state.may_untaint = self.pods.is_empty() && self.has_confirmed_taint();
                self.memory.needs_replacement = false;
            }
        }
        DaemonNode { review: self.next_review(), ..state }
    }

    fn version(&self) -> &'a Version {
        if self.is_canary { self.plan.newest() } else { &self.plan.active }
    }

    fn expire(&mut self) {
        let memory = &mut *self.memory;
        let now = self.now.instant;
        memory.expected_pod.take_if(|(_, until)| *until <= now);
        memory.expected_taint.take_if(|(_, until)| *until <= now);
        memory.back_off.take_if(|back_off| back_off.forgotten_at() <= now);
        for requests in [&mut memory.deleted, &mut memory.relabelled] {
            requests.retain(|_, until| *until > now);
        }
        let known = core::mem::take(&mut memory.stuck_at);
        memory.stuck_at = BTreeMap::from_iter(self.pods.iter().filter_map(|pod| {
            let wall = self.now.wall;
            let stuck_at = match (pod.terminating, &pod.node) {
                // Allow the kubelet a second grace period to clean up.
                (true, _) => {
                    self.now.instant_at(pod.grace_ends.unwrap_or(wall))
                        + pod.shape.rules.eviction.grace
                }
                (false, None) => self.now.instant_of(pod.created.unwrap_or(wall)) + BIND_TIMEOUT,
                (false, Some(_)) => return None,
            };
            Some((pod.uid.clone(), known.get(&pod.uid).copied().unwrap_or(stuck_at)))
        }));
    }

    fn next_review(&self) -> Option<Instant> {
        let memory = &*self.memory;
        let times = [&memory.deleted, &memory.relabelled, &memory.stuck_at]
            .into_iter()
            .flat_map(BTreeMap::values);
        let others = [
            memory.expected_pod.as_ref().map(|(_, until)| *until),
            memory.expected_taint.map(|(_, until)| until),
            memory.back_off.as_ref().map(|back_off| back_off.until),
            memory.back_off.as_ref().map(BackOff::forgotten_at),
        ];
        times
            .copied()
            .chain(others.into_iter().flatten())
            .filter(|&time| time > self.now.instant)
            .min()
    }

    fn is_being_deleted(&self, pod: &Pod) -> bool {
        pod.terminating || self.memory.deleted.contains_key(&pod.uid)
    }

    fn live_pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods.iter().copied().filter(|pod| !self.is_being_deleted(pod))
    }

    fn is_stuck(&self, pod: &Pod) -> bool {
        self.memory.stuck_at.get(&pod.uid).is_some_and(|&at| at <= self.now.instant)
    }

    fn is_backing_off(&self) -> bool {
        let back_off = self.memory.back_off.as_ref();
        back_off.is_some_and(|b| b.revision == self.version().name && b.until > self.now.instant)
    }

    fn refusal(&self) -> Option<&Name> {
        let back_off = self.memory.back_off.as_ref().filter(|b| b.revision == self.version().name);
        back_off?.refusal.as_ref()
    }

    /// Whether the last write was refused too recently to be retried.
    fn is_refused(&self) -> bool {
        self.is_backing_off() && self.refusal().is_some()
    }

    fn has_taint(&self) -> bool {
        let key = self.plan.driver_taint();
        self.node.zip(key).is_some_and(|((view, _), key)| view.node().taint(&key).is_some())
    }

    fn has_confirmed_taint(&self) -> bool {
        self.has_taint() && self.memory.expected_taint.is_none()
    }

    fn fill_in(&mut self, state: &mut DaemonNode, view: &NodeView, record: &NodeRecord, fit: Fit) {
        self.choose_pod(state, view);
        let version = self.version();
        state.is_up_to_date =
            state.pod.as_ref().is_some_and(|pod| self.plan.is_up_to_date(pod, version, view));
        state.has_taint = self.has_taint();
        self.memory.expected_taint.take_if(|(is_wanted, _)| *is_wanted == state.has_taint);
        if state.pod.as_ref().is_some_and(|pod| pod.node.is_some()) && state.is_up_to_date {
            self.memory.needs_replacement = false;
            self.memory.back_off.take_if(|back_off| back_off.refusal.is_some());
        }
        let has_daemon_set_pod =
            state.pod.as_ref().is_some_and(|pod| pod.is_owned_by(OwnerKind::DaemonSet));
        if has_daemon_set_pod && core::mem::take(&mut self.memory.needs_replacement) {
            self.memory.back_off(&version.name, Some(OLD_POD_RETURNED.into()), self.now.instant);
        }
        self.memory.is_new &= !state.is_ready();
        state.role = self.role(state, view, record, fit);
        if matches!(state.role, Role::Canary | Role::Regular | Role::New) {
            self.check_capacity(state, view);
        }
        state.pod_state = self.pod_state(state, view, fit);
        if state.role != Role::Leaving {
            self.delete_irreplaceable_pod(state, view);
        }

        let is_listed =
            |driver| view.csi_node().is_some_and(|csi| csi.drivers.contains_key(driver));
        state.has_driver = state.is_ready() && self.plan.driver.as_ref().is_some_and(is_listed);
        let keeps_pod = state.is_up_to_date || matches!(state.role, Role::Excluded | Role::Leaving);
        state.may_untaint = state.has_driver && keeps_pod && self.has_confirmed_taint();
        state.has_stale_label = !self.is_canary
            && state.is_up_to_date
            && state.pod.as_ref().is_some_and(|pod| {
                pod.labels.get(CANARY_LABEL).is_some()
                    && !self.memory.relabelled.contains_key(&pod.uid)
            });
        let annotations = view.node().overrides.get(&self.plan.daemon);
        let invalid =
            annotations.and_then(|a| a.fault.clone()).map(|cause| Step::InvalidOverride { cause });
        state.fault = invalid.or(self.refusal().map(|cause| match &**cause {
            OLD_POD_RETURNED => Step::OldPodReturned,
            _ => Step::WriteRefused { cause: cause.clone() },
        }));
    }

    /// Chooses the pod to keep. It prefers a running pod to a terminated one, then a bound one,
    /// then the oldest, then the first by name.
    fn choose_pod(&self, state: &mut DaemonNode, view: &NodeView) {
        let mut candidates = Vec::new();
        for pod in self.live_pods() {
            let is_blocked_by_taint =
                pod.node.is_none() && pod.shape.rules.nodes.blocking_taint(view).is_some();
            if pod.is_finished() && !self.is_backing_off() {
                state.surplus.push((pod.clone(), Step::PodEnded { back_off_ms: Span::ZERO }));
            } else if is_blocked_by_taint {
                state.surplus.push((pod.clone(), Step::CannotBind));
            } else {
                candidates.push(pod);
            }
        }
        candidates
            .sort_by_key(|pod| (pod.is_finished(), pod.node.is_none(), pod.created, &pod.name));
        let Some((&kept, others)) = candidates.split_first() else { return };
        let duplicate =
            |&pod: &&Arc<Pod>| (pod.clone(), Step::DuplicatePod { kept: kept.name.clone() });
        let may_delete =
            |pod: &&&Arc<Pod>| !(pod.is_owned_by(OwnerKind::DaemonSet) && self.is_backing_off());
        state.surplus.extend(others.iter().filter(may_delete).map(duplicate));
        state.pod = Some(kept.clone());
    }

    fn role(&self, state: &DaemonNode, view: &NodeView, record: &NodeRecord, fit: Fit) -> Role {
        let has_old_pod = state.pod.is_some() && !state.is_up_to_date;
        // The rollout may be why a node became NotReady during it, so such a node still counts.
        let failed_since = record.health.unready_since.is_some_and(|since| since > self.plan.began);
        let is_unreachable = view.node().taint(UNREACHABLE_TAINT).is_some();
        let is_excluded = (is_unreachable && (has_old_pod || !failed_since))
            || (fit == Fit::ExistingPodOnly
                && (has_old_pod || (self.pods.is_empty() && !failed_since)));
        match removal_role(view, record) {
            _ if self.is_canary => Role::Canary,
            Some((Role::Leaving, _)) => Role::Leaving,
            _ if is_excluded => Role::Excluded,
            Some((role, _)) => role,
            None if self.memory.is_new => Role::New,
            None => Role::Regular,
        }
    }

    fn pod_state(&self, state: &DaemonNode, view: &NodeView, fit: Fit) -> PodState {
        let Some(pod) = &state.pod else {
            let mut blocking =
                self.pods.iter().filter(|pod| !(pod.is_finished() && self.is_being_deleted(pod)));
            let notice = view.node().termination_notice();
            let is_only_advisory =
                notice.is_some_and(|n| n.urgency == Urgency::Advisory && !n.drained);
            return match blocking.next() {
                Some(pod) if pod.terminating && self.is_stuck(pod) => PodState::Stuck,
                Some(_) => PodState::Changing,
                None if self.memory.expected_pod.is_some() || self.is_refused() => {
                    PodState::Changing
                }
                None if fit == Fit::ExistingPodOnly
                    || (state.role == Role::Leaving && !is_only_advisory) =>
                {
                    PodState::NotWanted
                }
                None => PodState::Missing,
            };
        };
        if pod.is_finished() {
            PodState::Changing
        } else if self.is_stuck(pod) {
            PodState::Stuck
        } else if state.is_up_to_date || self.is_refused() {
            if pod.ready && !state.has_taint && state.is_up_to_date {
                PodState::Ready
            } else {
                PodState::Starting
            }
        } else if state.has_taint || self.memory.expected_taint.is_some() {
            PodState::DriverTainted
        } else if !pod.ready {
            PodState::OutdatedUnready
        } else if state.lacks.is_some() && (self.is_canary || self.plan.canary.is_none()) {
            PodState::OutdatedWithoutCapacity
        } else {
            PodState::Outdated
        }
    }

    fn bound_pods(&self) -> Vec<&'a Pod> {
        self.pods.iter().filter(|pod| pod.host().is_some()).map(|pod| &***pod).collect()
    }

    fn check_capacity(&mut self, state: &mut DaemonNode, view: &NodeView) {
        let newest = self.plan.newest();
        let newest_pod =
            state.pod.as_ref().filter(|pod| self.plan.is_up_to_date(pod, newest, view));
        if newest_pod.is_some_and(|pod| pod.host().is_some()) || newest.fit(view, false) != Fit::Yes
        {
            return;
        }
        let needs = newest_pod.map_or_else(
            || {
                let overrides = self.plan.overrides_on(newest, view).containers;
                Needs { requests: newest.template.requests(&overrides), like: &newest.template.pod }
            },
            |pod| Needs::of(pod),
        );
        let bound_pods = self.bound_pods();
        if bound_pods.iter().any(|pod| needs.are_within(pod)) {
            return;
        }
        state.depends_on_capacity = true;
        state.lacks = needs.shortfall(view, &bound_pods);
        // During a canary, a new node would get the active revision and fill up in the same way.
        self.memory.is_full = state.lacks.is_some()
            && self.plan.canary.is_none()
            && newest_pod.is_some_and(|pod| self.is_stuck(pod))
            && needs.shortfall(&view.emptied(), &[]).is_none();
    }

    /// Deletes an outdated pod that the rolling update cannot replace and that would otherwise stay
    /// forever.
    fn delete_irreplaceable_pod(&self, state: &mut DaemonNode, view: &NodeView) {
        let is_irreplaceable = state.pod_state == PodState::Stuck || state.role == Role::Excluded;
        let Some(pod) = state.pod.as_ref().filter(|_| is_irreplaceable && !state.is_up_to_date)
        else {
            return;
        };
        let failed = pod.owner.as_ref().filter(|owner| self.plan.failed.contains(&owner.name));
        if let Some(owner) = failed {
            state.surplus.push((pod.clone(), Step::FailedVersion { revision: owner.name.clone() }));
        } else if state.pod_state == PodState::Stuck
            && state.depends_on_capacity
            && state.lacks.is_none()
            && (self.is_canary || self.plan.canary.is_none())
            && Needs::of(pod).shortfall(view, &[]).is_some()
        {
            state.surplus.push((pod.clone(), Step::CannotBind));
        }
    }
}
