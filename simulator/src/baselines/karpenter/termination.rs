//! The end of a NodeClaim: expiry, the time-out for registration, the drain, and the termination.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Name, OwnerKind, Pod, Taint, TaintEffect};
use ebbtide_engine::{Action, ForeignReason, Instant, Span};

use super::disruption::protected_until;
use super::{DISRUPTED_TAINT, Karpenter};
use crate::baselines::Alarm;
use crate::baselines::machine::Machine;
use crate::baselines::requests::reason;
use crate::baselines::state::State;

const REGISTRATION_TIMEOUT: Span = Span::from_secs(15 * 60);
const SHORTEST_DRAIN: Span = Span::from_secs(5);
const POLL: Span = Span::from_secs(1);
/// Karpenter retries a refused eviction sooner at first, and then this often.
const RETRY: Span = Span::from_secs(10);
/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;

#[derive(Default)]
pub(super) struct Terminations {
    drains: BTreeMap<Name, Drain>,
    /// When a machine may next expire, or fail to register.
    next_end_of_life: Option<Instant>,
}

struct Drain {
    reason: ForeignReason,
    began: Instant,
    /// From `terminationGracePeriod`.
    deadline: Option<Instant>,
    next_step: Option<Instant>,
}

impl Terminations {
    pub(super) fn has(&self, node: &Name) -> bool {
        self.drains.contains_key(node)
    }

    pub(super) fn next_step(&self) -> Option<Instant> {
        self.drains.values().filter_map(|drain| drain.next_step).chain(self.next_end_of_life).min()
    }

    pub(super) fn check_lifetimes_at(&mut self, time: Instant) {
        self.next_end_of_life = Instant::earliest([self.next_end_of_life, Some(time)]);
    }

    pub(super) fn pod_gone(&mut self, node: &Name, now: Instant) {
        if let Some(drain) = self.drains.get_mut(node) {
            drain.next_step = Instant::earliest([drain.next_step, Some(now + POLL)]);
        }
    }
}

impl Karpenter<'_> {
    pub(super) fn end_of_life(&self, machine: &Machine) -> Option<Instant> {
        let lifetime = match machine.has_node {
            true => self.node_pools[machine.pool].expire_after?,
            false => REGISTRATION_TIMEOUT,
        };
        Some(machine.launched + lifetime)
    }

    /// Expiry knows no budget, and launches no replacement first.
    pub(super) fn check_lifetimes(&mut self, state: &mut State<'_>) {
        if self.terminations.next_end_of_life.is_none_or(|at| at > state.now) {
            return;
        }
        let mut alarm = Alarm::new(state.now);
        let ended = state
            .managed()
            .filter(|(_, own)| self.end_of_life(own).is_some_and(|end| !alarm.awaits(end)));
        for (name, has_node, age) in Vec::from_iter(
            ended.map(|(name, own)| (name.clone(), own.has_node, state.now - own.launched)),
        ) {
            if has_node {
                self.delete_claim(
                    state,
                    &name,
                    reason("expired", format!("the node is {age} old")),
                );
            } else {
                state.abandon(
                    &name,
                    reason("not_registered", format!("the machine has had no Node for {age}")),
                );
            }
        }
        self.terminations.next_end_of_life = alarm.earliest;
    }

    pub(super) fn delete_claim(&mut self, state: &mut State<'_>, node: &Name, why: ForeignReason) {
        self.mark_for_deletion(state, node, why.clone());
        let Some(machine) = state.machines.get(node) else { return };
        let deadline =
            self.node_pools[machine.pool].termination_grace_period.map(|grace| state.now + grace);
        let drain = Drain { reason: why, began: state.now, deadline, next_step: Some(state.now) };
        self.terminations.drains.entry(node.clone()).or_insert(drain);
    }

    pub(super) fn advance_terminations(&mut self, state: &mut State<'_>) {
        self.terminations.drains.retain(|node, drain| {
            if drain.next_step.is_some_and(|at| at <= state.now) {
                drain.next_step = drain.advance(state, node);
            }
            state.machines.contains_key(node)
        });
    }
}

impl Drain {
    /// Returns when to look again, unless only a pod's end can help.
    fn advance(&self, state: &mut State<'_>, node: &Name) -> Option<Instant> {
        let id = state.machines.get(node)?.node;
        let mut alarm = Alarm::new(state.now);
        let taint = Taint {
            key: DISRUPTED_TAINT.into(),
            value: Name::default(),
            effect: TaintEffect::NoSchedule,
        };
        let stays =
            |pod: &Pod| pod.is_owned_by(OwnerKind::Node) || pod.shape.rules.nodes.tolerates(&taint);
        let pods: Vec<Arc<Pod>> = state.pods_on(id).filter(|pod| !stays(pod)).cloned().collect();
        let wave_of = |pod: &Pod| (pod.shape.rules.priority >= CRITICAL, pod.is_daemon());
        let wave = pods.iter().map(|pod| wave_of(pod)).min();
        for pod in pods.iter().filter(|pod| !pod.terminating) {
            let grace = pod.shape.rules.eviction.grace;
            if let Some(deadline) =
                self.deadline.filter(|deadline| !alarm.awaits(*deadline - grace))
            {
                state.remove_pod(pod, Action::DeletePod, deadline - state.now, self.reason.clone());
            } else if Some(wave_of(pod)) == wave
                && protected_until(state, pod).is_none_or(|until| !alarm.awaits(until))
            {
                state.remove_pod(pod, Action::Evict, grace, self.reason.clone());
            } else {
                continue;
            }
            alarm.awaits(state.now + RETRY);
        }
        let is_overdue = self.deadline.is_some_and(|deadline| !alarm.awaits(deadline));
        if (wave.is_some() && !is_overdue) || alarm.awaits(self.began + SHORTEST_DRAIN) {
            return alarm.earliest;
        }
        if !is_overdue && !state.cluster.volumes_left_on(state.cluster.node_at(id)?).is_empty() {
            return Some(state.now + POLL);
        }
        state.terminate(node, self.reason.clone());
        Some(state.now + RETRY)
    }
}
