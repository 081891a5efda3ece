//! Which nodes are unneeded, and which of them go. A node is only ever removed, never swapped for a
//! cheaper one.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{
    Amount, Name, OwnerKind, Pod, Resources, SafeToEvict, TaintEffect, is_accelerator,
};
use ebbtide_engine::{NodeId, Span};

use super::{ClusterAutoscaler, Group, created};
use crate::baselines::Alarm;
use crate::baselines::requests::reason;
use crate::baselines::snapshot::{Snapshot, must_move};
use crate::baselines::state::State;

const SOFT_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// A node that is used little enough to be tried.
pub(super) struct Eligible {
    name: Name,
    node: NodeId,
    is_empty: bool,
    is_ready: bool,
    utilization: f64,
}

/// The result of the simulation.
#[derive(Default)]
pub(super) struct Findings {
    /// The empty ones come first.
    unneeded: Vec<Eligible>,
    unremovable: Vec<Name>,
}

impl ClusterAutoscaler<'_> {
    /// The empty ones come first, then those that were unneeded in the last loop.
    pub(super) fn eligible_nodes(&self, state: &State<'_>, alarm: &mut Alarm) -> Vec<Eligible> {
        let sizes = state.pool_sizes();
        let mut eligible = Vec::new();
        for (name, machine) in state.managed() {
            let Some(view) = state.cluster.node_at(machine.node) else { continue };
            let node = view.node();
            let is_local = self.flags.scale_down_delay_type_local;
            if machine.initialized.is_none()
                || machine.is_deleting
                || sizes[machine.pool] <= state.pools[machine.pool].size_limits().0
                || node.annotations.get(SCALE_DOWN_DISABLED).is_some_and(|value| value == "true")
                || !(node.ready || self.flags.scale_down_unready_enabled)
                || (is_local && self.is_cooling_down(Group::of(machine), alarm))
                || alarm.awaits(machine.unremovable_until)
            {
                continue;
            }
            let (utilization, threshold) = self.utilization(state, machine.node, &node.allocatable);
            if utilization <= threshold {
                let is_empty = !state.pods_on(machine.node).any(|pod| self.needs_a_node(pod));
                let own = Eligible {
                    name: name.clone(),
                    node: machine.node,
                    is_empty,
                    is_ready: node.ready,
                    utilization,
                };
                eligible.push(((!is_empty, machine.unneeded_since.is_none()), own));
            }
        }
        eligible.sort_by_key(|(order, _)| *order);
        eligible.into_iter().map(|(_, own)| own).collect()
    }

    pub(super) fn needs_a_node(&self, pod: &Pod) -> bool {
        must_move(pod) && !self.is_expendable(pod)
    }

    /// With the threshold that applies. A node with GPUs is judged by them alone.
    fn utilization(&self, state: &State<'_>, node: NodeId, allocatable: &Resources) -> (f64, f64) {
        let mut requested = Resources::default();
        let mut capacity = allocatable.clone();
        for pod in state.pods_on(node).filter(|pod| !self.is_expendable(pod)) {
            let is_ignored = (self.flags.ignore_daemonsets_utilization && pod.is_of_a_daemon_set())
                || (self.flags.ignore_mirror_pods_utilization && pod.is_owned_by(OwnerKind::Node));
            match is_ignored {
                true => capacity -= &pod.shape.requests,
                false => requested += &pod.shape.requests,
            }
        }
        let ratio = |part: Amount, whole: Amount| part as f64 / whole.max(1) as f64;
        match capacity.others().find(|(name, amount)| is_accelerator(name) && *amount > 0) {
            Some((name, gpus)) => {
                (ratio(requested.get(name), gpus), self.flags.scale_down_gpu_utilization_threshold)
            }
            None => (
                ratio(requested.cpu, capacity.cpu).max(ratio(requested.memory, capacity.memory)),
                self.flags.scale_down_utilization_threshold,
            ),
        }
    }

    /// Each node that can go stays gone for the rest of the simulation, with its pods moved.
    pub(super) fn find_unneeded(
        &mut self,
        state: &State<'_>,
        snapshot: &mut Snapshot<'_>,
        eligible: Vec<Eligible>,
        nodes: &[NodeId],
        alarm: &mut Alarm,
    ) -> Findings {
        let before = state.machines.values().filter(|own| own.unneeded_since.is_some()).count();
        let most = before + 2 * self.flags.max_scale_down_parallelism as usize;
        let last_destinations = std::mem::take(&mut self.destinations);
        let mut findings = Findings::default();
        let mut gone = BTreeSet::new();
        let mut disruptions: BTreeMap<Name, u32> = BTreeMap::new();
        for candidate in eligible {
            if findings.unneeded.len() >= most {
                alarm.awaits(state.now + self.flags.scan_interval);
                break;
            }
            let pods = Vec::from_iter(
                snapshot.pods_on(candidate.node).filter(|pod| self.needs_a_node(pod)).cloned(),
            );
            let mut with_these = disruptions.clone();
            let may_evict = pods.iter().all(|pod| {
                let mut budgets = snapshot.trial.cluster().budgets_of(pod).peekable();
                !self.blocks_drain(state, pod, budgets.peek().is_some())
                    && budgets.all(|budget| {
                        let used = with_these.entry(budget.key()).or_default();
                        *used += 1;
                        // One eviction is enough to begin with: the rest wait their turn.
                        disruptions.get(&budget.key()).copied().unwrap_or(0) < budget.allowed
                    })
            });
            let start = snapshot.mark();
            gone.insert(candidate.node);
            let is_unneeded = may_evict && {
                snapshot.hide(candidate.node);
                let pods = Vec::from_iter(pods.iter().map(|pod| snapshot.evict(pod)));
                pods.iter().all(|pod| {
                    let last = last_destinations
                        .get(&pod.uid)
                        .and_then(|name| snapshot.trial.cluster().node_id(name));
                    let last = last.filter(|id| !gone.contains(id) && nodes.contains(id));
                    let found = snapshot.place_on_first(pod, last).map(|(_, id)| id);
                    let found =
                        found.or_else(|| self.place(snapshot, pod, nodes, |id| !gone.contains(id)));
                    let view = found.and_then(|id| snapshot.trial.cluster().node_at(id));
                    self.destinations
                        .extend(view.map(|view| (pod.uid.clone(), view.node().name.clone())));
                    found.is_some()
                })
            };
            if is_unneeded {
                disruptions = with_these;
                findings.unneeded.push(candidate);
            } else {
                snapshot.undo_to(start);
                gone.remove(&candidate.node);
                findings.unremovable.push(candidate.name);
            }
        }
        findings
    }

    fn blocks_drain(&self, state: &State<'_>, pod: &Pod, has_budget: bool) -> bool {
        let flags = self.flags;
        let terms = &pod.shape.rules.eviction;
        let is_protected_system_pod = flags.skip_nodes_with_system_pods
            && pod.namespace == "kube-system"
            && !has_budget
            && state.now < created(state, pod) + flags.blocking_system_pod_distruption_timeout;
        match terms.safe_to_evict {
            Some(stated) => stated != SafeToEvict::Yes,
            None => {
                pod.owner.is_none()
                    || (flags.skip_nodes_with_custom_controller_pods
                        && pod.is_owned_by(OwnerKind::Other))
                    || (flags.skip_nodes_with_local_storage && terms.local_volume.is_some())
                    || is_protected_system_pod
            }
        }
    }

    /// Returns whether it has begun to delete a node.
    pub(super) fn scale_down(
        &mut self,
        state: &mut State<'_>,
        findings: &Findings,
        is_paused: bool,
        alarm: &mut Alarm,
    ) -> bool {
        let unneeded = BTreeSet::from_iter(findings.unneeded.iter().map(|own| own.node));
        for machine in state.machines.values_mut() {
            machine.unneeded_since = unneeded
                .contains(&machine.node)
                .then(|| machine.unneeded_since.unwrap_or(state.now));
        }
        for name in &findings.unremovable {
            let until = state.now + self.flags.unremovable_node_recheck_timeout;
            state.machines.entry(name.clone()).and_modify(|own| own.unremovable_until = until);
            alarm.awaits(until);
        }
        let may_delete =
            !is_paused && !findings.unneeded.is_empty() && !self.is_cooling_down(None, alarm);
        if may_delete && self.delete_due(state, &findings.unneeded, alarm) {
            return true;
        }
        self.update_soft_taints(state);
        false
    }

    fn delete_due(
        &mut self,
        state: &mut State<'_>,
        unneeded: &[Eligible],
        alarm: &mut Alarm,
    ) -> bool {
        let mut sizes = state.pool_sizes();
        let mut total = Resources::default();
        state
            .machines
            .values()
            .filter(|own| !own.is_deleting)
            .for_each(|own| total += &own.capacity);
        let before = self.deletions.len();
        for Eligible { name, is_empty, is_ready, utilization, .. } in unneeded {
            let machine = &state.machines[name];
            let since = machine.unneeded_since.unwrap_or(state.now);
            let wait = if *is_ready {
                self.flags.scale_down_unneeded_time
            } else {
                self.flags.scale_down_unready_time
            };
            let drains = self.deletions.values().filter(|own| own.is_drain).count();
            // It must have been unneeded for longer than that.
            if alarm.awaits(since + wait + Span::from_millis(1))
                || self.deletions.len() >= self.flags.max_scale_down_parallelism as usize
                || (!is_empty && drains >= self.flags.max_drain_parallelism as usize)
                || sizes[machine.pool] <= state.pools[machine.pool].size_limits().0
                || total.cpu - machine.capacity.cpu < self.settings.cpu_total[0]
                || total.memory - machine.capacity.memory < self.settings.memory_total[0]
            {
                continue;
            }
            sizes[machine.pool] -= 1;
            total -= &machine.capacity;
            self.cool_down_mut(Group::of(machine)).deletion = Some(state.now);
            let message = format!(
                "the node is {:.0}% utilized, and has been unneeded for {}",
                100.0 * utilization,
                state.now - since
            );
            self.begin_deletion(state, name, !is_empty, reason("unneeded", message));
        }
        self.deletions.len() > before
    }

    /// The scheduler avoids a node with this taint while any other fits, so that it empties.
    fn update_soft_taints(&self, state: &mut State<'_>) {
        let changes =
            state.managed().filter(|(_, own)| !own.is_deleting).filter_map(|(name, machine)| {
                let is_tainted =
                    state.cluster.node_at(machine.node)?.node().taint(SOFT_TAINT).is_some();
                (is_tainted != machine.unneeded_since.is_some())
                    .then(|| (!is_tainted, name.clone()))
            });
        let mut changes = Vec::from_iter(changes);
        changes.sort();
        for (is_unneeded, name) in
            changes.into_iter().take(self.flags.max_bulk_soft_taint_count as usize)
        {
            if is_unneeded {
                let why = reason("deletion_candidate", "the node's pods would fit on other nodes");
                state.taint(&name, SOFT_TAINT, TaintEffect::PreferNoSchedule, why);
            } else {
                state.untaint(&name, SOFT_TAINT, reason("needed", "the node is needed again"));
            }
        }
    }
}
