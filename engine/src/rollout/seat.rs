//! Where one node stands for one daemon. A seat depends only on the plan, the node, its pods and
//! what is remembered of it, so it comes out the same whenever it is worked out.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Step;
use super::memory::{BackOff, NodeMemory};
use super::plan::{Fit, Needs, Plan, Version};
use crate::model::{CANARY_LABEL, Name, OwnerKind, Pod, PodPhase, Urgency};
use crate::record::{NodeRecord, Phase};
use crate::{Instant, NodeView, Now, Span};

const TIME_TO_BIND: Span = Span::from_secs(10 * 60);
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// Stands for a refusal, when a deletion is undone by the DaemonSet that is being replaced.
const RETURNED: &str = "the old pod has returned";

/// What the node is to the rolling update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Canary,
    /// It counts in the budget and in the verdict.
    Counted,
    Newcomer,
    /// It is updated after all others.
    Closed,
    /// Unfit, barred or dead: its pod cannot be replaced.
    #[default]
    Aside,
    /// A drain or a notice has it.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    /// It has no pod, and can get none.
    #[default]
    Vacant,
    Empty,
    /// A pod is on its way in or out, or the last try has failed.
    Between,
    /// Its pod has long been unbound, or terminating.
    Stuck,
    Starting,
    Ready,
    OldUnready,
    Old,
    /// The new version would have no room.
    OldAndCramped,
    /// Its CSI driver's taint is there or on its way, and so is the old pod.
    Guarded,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seat {
    pub role: Role,
    pub state: State,
    /// The one that it keeps.
    pub pod: Option<Arc<Pod>>,
    pub is_up_to_date: bool,
    pub surplus: Vec<(Arc<Pod>, Step)>,
    /// The owner of each of its pods, whatever their state.
    pub owners: Vec<Name>,
    pub has_taint: bool,
    /// Its pod is Ready, and its CSINode lists the driver.
    pub has_driver: bool,
    pub may_lift_taint: bool,
    pub has_stale_label: bool,
    /// What it lacks for the newest version.
    pub lacks: Option<Name>,
    pub watches_room: bool,
    pub fault: Option<Step>,
    /// When time alone changes it.
    pub review: Option<Instant>,
}

impl State {
    pub(super) const OLD: [Self; 3] = [Self::OldUnready, Self::Old, Self::OldAndCramped];
}

impl Seat {
    pub(super) fn has_chores(&self) -> bool {
        !self.surplus.is_empty() || self.may_lift_taint || self.has_stale_label
    }

    pub(super) fn is_ready(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ready)
    }
}

/// Why the node is on its way out, if it is.
pub(super) fn eviction(view: &NodeView, record: &NodeRecord) -> Option<(Role, &'static str)> {
    let node = view.node();
    match record.phase(node, false) {
        Phase::Draining | Phase::Removing => Some((Role::Leaving, "it is being removed")),
        _ if node.termination_notice().is_some() => Some((Role::Leaving, "it is under notice")),
        _ if node.taints.iter().any(|taint| taint.tells_of_an_end()) => {
            Some((Role::Leaving, "it is tainted for removal"))
        }
        Phase::Closed | Phase::Forced => Some((Role::Closed, "it is closed")),
        Phase::Cordoned if record.mark.is_some() => Some((Role::Closed, "it is closed")),
        _ => None,
    }
}

pub(super) struct Survey<'a> {
    pub plan: &'a Plan,
    pub is_canary: bool,
    pub node: Option<(&'a NodeView, &'a NodeRecord)>,
    pub pods: Vec<&'a Arc<Pod>>,
    pub memory: &'a mut NodeMemory,
    pub now: Now,
}

impl<'a> Survey<'a> {
    pub(super) fn seat(mut self) -> Seat {
        let owners = self.pods.iter().filter_map(|pod| Some(pod.owner.as_ref()?.name.clone()));
        let mut seat = Seat { owners: owners.collect(), ..Seat::default() };
        self.expire();
        // Nothing is known of such a pod, not even that it is there.
        self.pods.retain(|pod| pod.phase != PodPhase::Unknown);
        self.memory.is_crowded = false;
        // A driver's replacement that has begun is seen through, by a new process too.
        let is_owed_a_pod = self.memory.is_owed_a_pod
            || (self.has_taint() && self.pods.iter().all(|pod| !pod.ready));
        let fit = |(view, _): &(&NodeView, _)| self.version().fit(view, is_owed_a_pod);
        match self.node.map(|node| (node, fit(&node))) {
            Some(((view, record), fit)) if fit != Fit::No => {
                self.fill_in(&mut seat, view, record, fit)
            }
            _ => {
                seat.surplus = self.staying().map(|pod| (pod.clone(), Step::NodeUnfit)).collect();
                seat.may_lift_taint = self.pods.is_empty() && self.has_settled_taint();
                self.memory.is_owed_a_pod = false;
            }
        }
        Seat { review: self.next_review(), ..seat }
    }

    fn version(&self) -> &'a Version {
        if self.is_canary { self.plan.newest() } else { &self.plan.active }
    }

    fn expire(&mut self) {
        let (memory, now) = (&mut *self.memory, self.now.instant);
        memory.awaited_pod.take_if(|(_, until)| *until <= now);
        memory.awaited_taint.take_if(|(_, until)| *until <= now);
        memory.back_off.take_if(|back_off| back_off.forgotten_at() <= now);
        for asked in [&mut memory.deleted, &mut memory.relabelled] {
            asked.retain(|_, until| *until > now);
        }
        let known = core::mem::take(&mut memory.overdue);
        memory.overdue = BTreeMap::from_iter(self.pods.iter().filter_map(|pod| {
            let wall = self.now.wall;
            let overdue = match (pod.terminating, &pod.node) {
                // The kubelet is given the grace period again, to clean up.
                (true, _) => {
                    self.now.instant_at(pod.grace_ends.unwrap_or(wall))
                        + pod.shape.rules.eviction.grace
                }
                (false, None) => self.now.instant_of(pod.created.unwrap_or(wall)) + TIME_TO_BIND,
                (false, Some(_)) => return None,
            };
            Some((pod.uid.clone(), known.get(&pod.uid).copied().unwrap_or(overdue)))
        }));
    }

    fn next_review(&self) -> Option<Instant> {
        let memory = &*self.memory;
        let times = [&memory.deleted, &memory.relabelled, &memory.overdue]
            .into_iter()
            .flat_map(BTreeMap::values);
        let others = [
            memory.awaited_pod.as_ref().map(|(_, until)| *until),
            memory.awaited_taint.map(|(_, until)| until),
            memory.back_off.as_ref().map(|back_off| back_off.until),
            memory.back_off.as_ref().map(BackOff::forgotten_at),
        ];
        times
            .copied()
            .chain(others.into_iter().flatten())
            .filter(|&time| time > self.now.instant)
            .min()
    }

    fn is_going(&self, pod: &Pod) -> bool {
        pod.terminating || self.memory.deleted.contains_key(&pod.uid)
    }

    fn staying(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods.iter().copied().filter(|pod| !self.is_going(pod))
    }

    fn is_overdue(&self, pod: &Pod) -> bool {
        self.memory.overdue.get(&pod.uid).is_some_and(|&at| at <= self.now.instant)
    }

    fn is_backing_off(&self) -> bool {
        let back_off = self.memory.back_off.as_ref();
        back_off.is_some_and(|b| b.revision == self.version().name && b.until > self.now.instant)
    }

    fn refusal(&self) -> Option<&Name> {
        let back_off = self.memory.back_off.as_ref().filter(|b| b.revision == self.version().name);
        back_off?.refusal.as_ref()
    }

    /// Whether the last write was refused too lately for another try.
    fn is_refused(&self) -> bool {
        self.is_backing_off() && self.refusal().is_some()
    }

    fn has_taint(&self) -> bool {
        let key = self.plan.driver_taint();
        self.node.zip(key).is_some_and(|((view, _), key)| view.node().taint(&key).is_some())
    }

    fn has_settled_taint(&self) -> bool {
        self.has_taint() && self.memory.awaited_taint.is_none()
    }

    fn fill_in(&mut self, seat: &mut Seat, view: &NodeView, record: &NodeRecord, fit: Fit) {
        self.choose_pod(seat, view);
        let version = self.version();
        seat.is_up_to_date =
            seat.pod.as_ref().is_some_and(|pod| self.plan.is_up_to_date(pod, version, view));
        seat.has_taint = self.has_taint();
        self.memory.awaited_taint.take_if(|(is_wanted, _)| *is_wanted == seat.has_taint);
        if seat.pod.as_ref().is_some_and(|pod| pod.node.is_some()) && seat.is_up_to_date {
            self.memory.is_owed_a_pod = false;
            self.memory.back_off.take_if(|back_off| back_off.refusal.is_some());
        }
        let has_native_pod =
            seat.pod.as_ref().is_some_and(|pod| pod.is_owned_by(OwnerKind::DaemonSet));
        if has_native_pod && core::mem::take(&mut self.memory.is_owed_a_pod) {
            self.memory.back_off(&version.name, Some(RETURNED.into()), self.now.instant);
        }
        self.memory.is_newcomer &= !seat.is_ready();
        seat.role = self.role(seat, view, record, fit);
        if matches!(seat.role, Role::Canary | Role::Counted | Role::Newcomer) {
            self.measure_room(seat, view);
        }
        seat.state = self.state(seat, view, fit);
        if seat.role != Role::Leaving {
            self.give_up_on_pod(seat, view);
        }

        let is_listed =
            |driver| view.csi_node().is_some_and(|csi| csi.drivers.contains_key(driver));
        seat.has_driver = seat.is_ready() && self.plan.driver.as_ref().is_some_and(is_listed);
        let stays = seat.is_up_to_date || matches!(seat.role, Role::Aside | Role::Leaving);
        seat.may_lift_taint = seat.has_driver && stays && self.has_settled_taint();
        seat.has_stale_label = !self.is_canary
            && seat.is_up_to_date
            && seat.pod.as_ref().is_some_and(|pod| {
                pod.labels.get(CANARY_LABEL).is_some()
                    && !self.memory.relabelled.contains_key(&pod.uid)
            });
        let annotations = view.node().overrides.get(&self.plan.daemon);
        let invalid =
            annotations.and_then(|a| a.fault.clone()).map(|cause| Step::InvalidOverride { cause });
        seat.fault = invalid.or(self.refusal().map(|cause| match &**cause {
            RETURNED => Step::OldPodReturned,
            _ => Step::WriteRefused { cause: cause.clone() },
        }));
    }

    /// Keeps a live pod before an ended one, then a bound one, the oldest, and the first by name.
    fn choose_pod(&self, seat: &mut Seat, view: &NodeView) {
        let mut candidates = Vec::new();
        for pod in self.staying() {
            let is_kept_off =
                pod.node.is_none() && pod.shape.rules.nodes.blocking_taint(view).is_some();
            if pod.is_finished() && !self.is_backing_off() {
                seat.surplus.push((pod.clone(), Step::PodEnded { back_off_ms: Span::ZERO }));
            } else if is_kept_off {
                seat.surplus.push((pod.clone(), Step::CannotBind));
            } else {
                candidates.push(pod);
            }
        }
        candidates
            .sort_by_key(|pod| (pod.is_finished(), pod.node.is_none(), pod.created, &pod.name));
        let Some((&kept, others)) = candidates.split_first() else { return };
        let duplicate =
            |&pod: &&Arc<Pod>| (pod.clone(), Step::DuplicatePod { kept: kept.name.clone() });
        let is_due =
            |pod: &&&Arc<Pod>| !(pod.is_owned_by(OwnerKind::DaemonSet) && self.is_backing_off());
        seat.surplus.extend(others.iter().filter(is_due).map(duplicate));
        seat.pod = Some(kept.clone());
    }

    fn role(&self, seat: &Seat, view: &NodeView, record: &NodeRecord, fit: Fit) -> Role {
        let has_old_pod = seat.pod.is_some() && !seat.is_up_to_date;
        // A node that fails during a rollout may be failing because of it, so it goes on counting.
        let failed_since = record.unready_since.is_some_and(|since| since > self.plan.began);
        let is_dead = view.node().taint(UNREACHABLE_TAINT).is_some();
        let is_out_of_reach = (is_dead && (has_old_pod || !failed_since))
            || (fit == Fit::Barred && (has_old_pod || (self.pods.is_empty() && !failed_since)));
        match eviction(view, record) {
            _ if self.is_canary => Role::Canary,
            Some((Role::Leaving, _)) => Role::Leaving,
            _ if is_out_of_reach => Role::Aside,
            Some((role, _)) => role,
            None if self.memory.is_newcomer => Role::Newcomer,
            None => Role::Counted,
        }
    }

    fn state(&self, seat: &Seat, view: &NodeView, fit: Fit) -> State {
        let Some(pod) = &seat.pod else {
            let mut holding =
                self.pods.iter().filter(|pod| !(pod.is_finished() && self.is_going(pod)));
            let notice = view.node().termination_notice();
            let is_only_advised =
                notice.is_some_and(|n| n.urgency == Urgency::Advisory && !n.drained);
            return match holding.next() {
                Some(pod) if pod.terminating && self.is_overdue(pod) => State::Stuck,
                Some(_) => State::Between,
                None if self.memory.awaited_pod.is_some() || self.is_refused() => State::Between,
                None if fit == Fit::Barred || (seat.role == Role::Leaving && !is_only_advised) => {
                    State::Vacant
                }
                None => State::Empty,
            };
        };
        if pod.is_finished() {
            State::Between
        } else if self.is_overdue(pod) {
            State::Stuck
        } else if seat.is_up_to_date || self.is_refused() {
            if pod.ready && !seat.has_taint && seat.is_up_to_date {
                State::Ready
            } else {
                State::Starting
            }
        } else if seat.has_taint || self.memory.awaited_taint.is_some() {
            State::Guarded
        } else if !pod.ready {
            State::OldUnready
        } else if seat.lacks.is_some() && (self.is_canary || self.plan.canary.is_none()) {
            State::OldAndCramped
        } else {
            State::Old
        }
    }

    fn residents(&self) -> Vec<&'a Pod> {
        self.pods.iter().filter(|pod| pod.host().is_some()).map(|pod| &***pod).collect()
    }

    fn measure_room(&mut self, seat: &mut Seat, view: &NodeView) {
        let newest = self.plan.newest();
        let has_it = seat.pod.as_ref().filter(|pod| self.plan.is_up_to_date(pod, newest, view));
        if has_it.is_some_and(|pod| pod.host().is_some()) || newest.fit(view, false) != Fit::Yes {
            return;
        }
        let needs = has_it.map_or_else(
            || {
                let overrides = self.plan.tailoring(newest, view).containers;
                Needs { requests: newest.template.requests(&overrides), like: &newest.template.pod }
            },
            |pod| Needs::of(pod),
        );
        let residents = self.residents();
        if residents.iter().any(|pod| needs.are_within(pod)) {
            return;
        }
        (seat.watches_room, seat.lacks) = (true, needs.shortfall(view, &residents));
        // During a canary, a new node would get the active version and fill up as this one has.
        self.memory.is_crowded = seat.lacks.is_some()
            && self.plan.canary.is_none()
            && has_it.is_some_and(|pod| self.is_overdue(pod))
            && needs.shortfall(&view.emptied(), &[]).is_none();
    }

    /// Some outdated pods are beyond the rolling update's reach, and must not stay for ever.
    fn give_up_on_pod(&self, seat: &mut Seat, view: &NodeView) {
        let is_beyond_reach = seat.state == State::Stuck || seat.role == Role::Aside;
        let Some(pod) = seat.pod.as_ref().filter(|_| is_beyond_reach && !seat.is_up_to_date) else {
            return;
        };
        let failed = pod.owner.as_ref().filter(|owner| self.plan.failed.contains(&owner.name));
        if let Some(owner) = failed {
            seat.surplus.push((pod.clone(), Step::FailedVersion { revision: owner.name.clone() }));
        } else if seat.state == State::Stuck
            && seat.watches_room
            && seat.lacks.is_none()
            && (self.is_canary || self.plan.canary.is_none())
            && Needs::of(pod).shortfall(view, &[]).is_some()
        {
            seat.surplus.push((pod.clone(), Step::CannotBind));
        }
    }
}
