//! The disruption loop. It tries emptiness, then multi-node and then single-node consolidation,
//! checks a command again after a delay, and launches its replacement before it deletes a node.

use ebbtide_engine::model::{Name, Pod, TaintEffect};
use ebbtide_engine::{ForeignReason, Instant, Span};

use super::consolidation::{Candidate, Command};
use super::{DISRUPTED_TAINT, Karpenter};
use crate::baselines::machine::Machine;
use crate::baselines::requests::reason;
use crate::baselines::snapshot::must_move;
use crate::baselines::state::State;
use crate::baselines::{Alarm, Rhythm};
use crate::scenario::karpenter::{ConsolidationPolicy, DisruptionReason};
use crate::wording::counted;

const POLLING_PERIOD: Span = Span::from_secs(10);
const VALIDATION_DELAY: Span = Span::from_secs(15);
/// A method that has found nothing is not tried again for this long, unless the cluster changes.
const REST: Span = Span::from_secs(5 * 60);
const REPLACEMENT_TIMEOUT: Span = Span::from_secs(10 * 60);
const HOUR_MS: i64 = 3_600_000;
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Method {
    Emptiness,
    MultiNode,
    SingleNode,
}

impl Method {
    const ALL: [Self; 3] = [Self::Emptiness, Self::MultiNode, Self::SingleNode];

    fn reason(self) -> DisruptionReason {
        if self == Self::Emptiness {
            DisruptionReason::Empty
        } else {
            DisruptionReason::Underutilized
        }
    }
}

pub(super) struct Disruption {
    rhythm: Rhythm,
    validating: Option<(Method, Command)>,
    /// By method, the version of the state in which it found nothing, and the end of its rest.
    rests: [Option<(u64, Instant)>; 3],
    replacements: Vec<Replacement>,
    /// The version of the state in which the replacements were last looked at.
    replacements_seen: u64,
}

/// Tainted nodes that wait for a new one.
struct Replacement {
    nodes: Vec<Name>,
    launch: Name,
    deadline: Instant,
    reason: ForeignReason,
}

impl Disruption {
    pub(super) fn new() -> Self {
        Self {
            rhythm: Rhythm::every(POLLING_PERIOD),
            validating: None,
            rests: [None; 3],
            replacements: Vec::new(),
            replacements_seen: 0,
        }
    }

    pub(super) fn next_round(&self, state: &State<'_>) -> Option<Instant> {
        self.rhythm.next(state)
    }

    pub(super) fn next_replacement_step(&self, state: &State<'_>) -> Option<Instant> {
        let deadline = self.replacements.iter().map(|own| own.deadline).min()?;
        Some(if self.replacements_seen == state.version { deadline } else { state.now })
    }
}

/// Until when the pod's `do-not-disrupt` annotation protects it, if it has one.
pub(super) fn protected_until(state: &State<'_>, pod: &Pod) -> Option<Instant> {
    let length = pod.shape.rules.eviction.undisturbed_for.filter(|_| !pod.terminating)?;
    Some(pod.started.map_or(state.now, |at| state.instant_of(at)) + length)
}

impl Karpenter<'_> {
    pub(super) fn disrupt(&mut self, state: &mut State<'_>) {
        if !self.disruption.rhythm.is_due(state) {
            return;
        }
        let mut alarm = Alarm::new(state.now);
        let candidates = self.candidates(state, &mut alarm);
        let mut failed = None;
        if let Some((method, command)) = self.disruption.validating.take() {
            if let Some(command) = self.validate(state, method, command, &candidates, &mut alarm) {
                self.execute(state, method, command);
                return self.disruption.rhythm.run_at(state.now);
            }
            failed = Some(method);
        }
        for method in Method::ALL.into_iter().filter(|own| Some(*own) > failed) {
            if let Some(command) = self.propose(state, method, &candidates, &mut alarm) {
                self.disruption.validating = Some((method, command));
                return self.disruption.rhythm.run_at(state.now + VALIDATION_DELAY);
            }
        }
        match failed {
            Some(_) => self.disruption.rhythm.run_at(state.now + POLLING_PERIOD),
            None => self.disruption.rhythm.sleep(state, alarm.earliest),
        }
    }

    /// The nodes that are `Consolidatable` and that nothing protects, the easiest to disrupt first.
    fn candidates(&self, state: &State<'_>, alarm: &mut Alarm) -> Vec<Candidate> {
        let candidates =
            state.managed().filter_map(|(name, own)| self.as_candidate(state, name, own, alarm));
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by(|a, b| {
            a.disruption_cost.total_cmp(&b.disruption_cost).then(a.order.cmp(&b.order))
        });
        candidates
    }

    fn as_candidate(
        &self,
        state: &State<'_>,
        name: &Name,
        machine: &Machine,
        alarm: &mut Alarm,
    ) -> Option<Candidate> {
        let settings = &self.node_pools[machine.pool];
        let quiet_since = machine.last_pod_event.unwrap_or(machine.initialized?);
        let node = state.cluster.node_at(machine.node)?.node();
        if machine.is_deleting
            || machine.initialized.is_none()
            || node.annotations.get(DO_NOT_DISRUPT).is_some_and(|value| value == "true")
        {
            return None;
        }
        let mut is_empty = true;
        let mut cost = 0.0;
        for pod in state.pods_on(machine.node) {
            let is_at_its_budget =
                must_move(pod) && state.cluster.budgets_of(pod).any(|own| own.allowed == 0);
            if is_at_its_budget
                || protected_until(state, pod).is_some_and(|until| alarm.awaits(until))
            {
                return None;
            }
            is_empty &= !must_move(pod);
            cost +=
                (1.0 + f64::from(pod.shape.rules.priority) / f64::from(1 << 25)).clamp(-10.0, 10.0);
        }
        if (!is_empty && settings.consolidation_policy == ConsolidationPolicy::WhenEmpty)
            || alarm.awaits(quiet_since + settings.consolidate_after?)
            || alarm.awaits(machine.nominated_until)
        {
            return None;
        }
        // The recordings show no order by age among nodes that are minutes apart.
        let age = ((state.now - machine.launched).millis() / HOUR_MS * HOUR_MS) as f64;
        let life_left =
            settings.expire_after.map_or(1.0, |all| (1.0 - age / all.millis() as f64).max(0.0));
        Some(Candidate {
            name: name.clone(),
            node: machine.node,
            pool: machine.pool,
            instance_type: machine.offering.map(|own| own.0),
            capacity_type: machine.capacity_type,
            price: machine.price,
            is_empty,
            disruption_cost: cost * life_left,
            order: machine.order,
        })
    }

    /// Those of the `candidates` that the budgets allow: together, or for `SingleNode` each alone.
    fn within_budgets(
        &mut self,
        state: &State<'_>,
        method: Method,
        mut candidates: Vec<Candidate>,
        alarm: &mut Alarm,
    ) -> Vec<Candidate> {
        let mut allowed = self.budgets.allowed(state, method.reason(), alarm);
        candidates.retain(|own| {
            let left = allowed[own.pool];
            allowed[own.pool] = left.saturating_sub(u32::from(method != Method::SingleNode));
            left > 0
        });
        candidates
    }

    fn propose(
        &mut self,
        state: &mut State<'_>,
        method: Method,
        all: &[Candidate],
        alarm: &mut Alarm,
    ) -> Option<Command> {
        let own = Vec::from_iter(
            all.iter().filter(|own| own.is_empty == (method == Method::Emptiness)).cloned(),
        );
        let rest =
            self.disruption.rests[method as usize].filter(|(version, _)| *version == state.version);
        if own.is_empty() || rest.is_some_and(|(_, until)| alarm.awaits(until)) {
            return None;
        }
        let count = own.len();
        let candidates = self.within_budgets(state, method, own, alarm);
        let command = match method {
            _ if candidates.is_empty() => return None,
            Method::Emptiness => {
                return Some(Command { candidates, replacement: None, nominated: Vec::new() });
            }
            Method::MultiNode => self.consolidate_many(state, &candidates),
            Method::SingleNode => self.consolidate_one(state, &candidates),
        };
        if command.is_none() && candidates.len() == count {
            self.disruption.rests[method as usize] = Some((state.version, state.now + REST));
        }
        command
    }

    /// Emptiness keeps the candidates that are still fit to go, and consolidation needs them all.
    fn validate(
        &mut self,
        state: &mut State<'_>,
        method: Method,
        command: Command,
        all: &[Candidate],
        alarm: &mut Alarm,
    ) -> Option<Command> {
        let is_chosen = |own: &&Candidate| {
            (own.is_empty || method != Method::Emptiness)
                && command.candidates.iter().any(|chosen| chosen.name == own.name)
        };
        let candidates = self.within_budgets(
            state,
            method,
            all.iter().filter(is_chosen).cloned().collect(),
            alarm,
        );
        let is_whole = candidates.len() == command.candidates.len();
        let command = Command { candidates, ..command };
        let holds = match method {
            Method::Emptiness => !command.candidates.is_empty(),
            _ => is_whole && self.is_still_sound(state, &command),
        };
        holds.then_some(command)
    }

    fn execute(&mut self, state: &mut State<'_>, method: Method, command: Command) {
        self.nominate(state, &command.nominated);
        let nodes = Vec::from_iter(command.candidates.iter().map(|own| own.name.clone()));
        let of_nodes =
            format!("the pods of {} at {} an hour", counted(nodes.len(), "node"), command.price());
        let why = match (method, &command.replacement) {
            (Method::Emptiness, _) => reason("empty", "the node has only daemons"),
            (_, None) => reason("underutilized", format!("{of_nodes} fit on the other nodes")),
            (_, Some(_)) => {
                reason("underutilized", format!("{of_nodes} need only one cheaper node"))
            }
        };
        let Some(claim) = &command.replacement else {
            return nodes.iter().for_each(|node| self.delete_claim(state, node, why.clone()));
        };
        for node in &nodes {
            self.mark_for_deletion(state, node, why.clone());
        }
        let launch = self.launch(state, claim, why.clone());
        let deadline = state.now + REPLACEMENT_TIMEOUT;
        self.disruption.replacements.push(Replacement { nodes, launch, deadline, reason: why });
    }

    pub(super) fn mark_for_deletion(
        &mut self,
        state: &mut State<'_>,
        node: &Name,
        why: ForeignReason,
    ) {
        if let Some(machine) = state.machines.get_mut(node).filter(|own| !own.is_deleting) {
            machine.is_deleting = true;
            state.version += 1;
            state.taint(node, DISRUPTED_TAINT, TaintEffect::NoSchedule, why);
            self.batcher.watch_node(node.clone(), state.now);
        }
    }

    pub(super) fn advance_replacements(&mut self, state: &mut State<'_>) {
        for replacement in std::mem::take(&mut self.disruption.replacements) {
            let machine = state
                .machines
                .values()
                .find(|own| own.launch.as_ref() == Some(&replacement.launch));
            let is_coming = machine.is_some() || self.launches.is_unanswered(&replacement.launch);
            if machine.is_some_and(|own| own.initialized.is_some()) {
                replacement
                    .nodes
                    .iter()
                    .for_each(|node| self.delete_claim(state, node, replacement.reason.clone()));
            } else if is_coming && state.now < replacement.deadline {
                self.disruption.replacements.push(replacement);
            } else {
                for node in replacement.nodes.iter().filter(|node| !self.terminations.has(node)) {
                    state.machines.entry(node.clone()).and_modify(|own| own.is_deleting = false);
                    state.version += 1;
                    state.untaint(
                        node,
                        DISRUPTED_TAINT,
                        reason("replacement_failed", "the node's replacement did not come"),
                    );
                }
            }
        }
        self.disruption.replacements_seen = state.version;
    }
}
