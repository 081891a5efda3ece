//! Cluster Autoscaler 1.36. Each offering of a pool is one of its node groups.
//!
//! This module has the loop. `scale_up` picks one group by `estimator` and `expanders`,
//! `scale_down` finds the unneeded nodes, and `deletion` drains and terminates them.

mod back_off;
mod deletion;
mod estimator;
mod expanders;
mod scale_down;
mod scale_up;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Name, Pod, Uid, is_accelerator};
use ebbtide_engine::{ActionId, Instant, NodeId, Outcome, Span, WallTime};
use foldhash::HashSet;

use super::machine::Machine;
use super::requests::reason;
use super::snapshot::{Snapshot, must_move};
use super::state::{Change, State};
use super::{Alarm, Program, Rhythm};
use crate::Scenario;
use crate::chance::Stream;
use crate::scenario::cluster_autoscaler::{Flags, Settings};
use back_off::BackOffs;
use deletion::{DELETION_TAINT, Deletion};

/// A loop does nothing for pending pods until the oldest is this old, in case more are coming.
const POD_AGE: Span = Span::from_secs(2);
const GPU_POD_AGE: Span = Span::from_secs(30);

/// A node group: the indexes of a pool, of one of its types, and of one of that type's offerings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    pool: usize,
    instance_type: usize,
    offering: usize,
}

impl Group {
    fn of(machine: &Machine) -> Option<Self> {
        let (instance_type, offering) = machine.offering?;
        Some(Self { pool: machine.pool, instance_type, offering })
    }

    /// Such as `ci/m6a.large/on-demand/us-east-1a`.
    fn name(self, state: &State<'_>) -> String {
        let pool = &state.pools[self.pool];
        let offering = &pool.types[self.instance_type].offerings[self.offering];
        let parts = [pool.name(), &offering.instance_type, offering.capacity_type.code()];
        Vec::from_iter(parts.into_iter().chain(offering.zone.as_deref())).join("/")
    }
}

/// When something last happened that delays scale-down.
#[derive(Clone, Copy, Default)]
struct CoolDown {
    scale_up: Option<Instant>,
    deletion: Option<Instant>,
    failure: Option<Instant>,
}

pub(super) struct ClusterAutoscaler<'a> {
    settings: &'a Settings,
    flags: &'a Flags,
    rhythm: Rhythm,
    /// New pods, each of which ends the pause if it is still pending at its time.
    new_pods: Vec<(Instant, Uid)>,
    /// How many more loops start without a pause.
    hurried_loops: u32,
    /// The position after that of the last node that a pod was planned for.
    next_node: usize,
    launches: BTreeMap<ActionId, Group>,
    back_offs: BackOffs,
    /// `None` stands for the whole cluster.
    cool_downs: BTreeMap<Option<Group>, CoolDown>,
    /// Where each pod of an unneeded node was last planned to go.
    destinations: BTreeMap<Uid, Name>,
    deletions: BTreeMap<Name, Deletion>,
    chance: Stream,
}

impl<'a> Program<'a> for ClusterAutoscaler<'a> {
    const DELETION_TAINT: &'static str = DELETION_TAINT;

    fn new(scenario: &'a Scenario) -> Self {
        let settings = &scenario.autoscaler.cluster_autoscaler;
        Self {
            settings,
            flags: &settings.flags,
            rhythm: Rhythm::every(settings.flags.scan_interval),
            new_pods: Vec::new(),
            hurried_loops: 0,
            next_node: 0,
            launches: BTreeMap::new(),
            back_offs: BackOffs::default(),
            cool_downs: BTreeMap::new(),
            destinations: BTreeMap::new(),
            deletions: BTreeMap::new(),
            chance: Stream::new(scenario.seed, "expander", ""),
        }
    }

    fn observe(&mut self, state: &mut State<'a>, change: Change) {
        if let Change::PodPending(pod) = change
            && self.flags.frequent_loops_enabled
        {
            self.new_pods.push((state.now + state.scheduling_time, pod));
        }
    }

    fn answered(&mut self, state: &mut State<'a>, request: ActionId, outcome: Outcome) {
        if let Some(group) = self.launches.remove(&request)
            && outcome != Outcome::Done
        {
            self.back_offs.add(group, state.now, self.flags);
        }
        self.deletion_answered(state, request, &outcome);
    }

    fn run(&mut self, state: &mut State<'a>) {
        self.advance_deletions(state);
        if state.requests.awaits_a_launch() {
            return;
        }
        let due = self.new_pods.partition_point(|(at, _)| *at <= state.now);
        let is_woken = self.new_pods.drain(..due).any(|(_, pod)| state.pending.contains_key(&pod));
        if !is_woken && !self.rhythm.is_due(state) {
            return;
        }
        let mut alarm = Alarm::new(state.now);
        self.hurried_loops = self.hurried_loops.saturating_sub(1);
        if self.run_loop(state, &mut alarm) && self.flags.frequent_loops_enabled {
            self.hurried_loops = 2;
        }
        match self.hurried_loops {
            0 => self.rhythm.sleep(state, alarm.earliest),
            _ => self.rhythm.run_at(state.now),
        }
    }

    fn next_run(&self, state: &State<'a>) -> Option<Instant> {
        let next_loop =
            Instant::earliest([self.rhythm.next(state), self.new_pods.first().map(|own| own.0)]);
        let steps = self.deletions.values().filter_map(|own| own.next_step);
        steps.chain(next_loop.filter(|_| !state.requests.awaits_a_launch())).min()
    }
}

impl ClusterAutoscaler<'_> {
    /// Returns whether it has scaled up or begun to delete a node.
    fn run_loop(&mut self, state: &mut State<'_>, alarm: &mut Alarm) -> bool {
        self.remove_unregistered(state, alarm);
        if !self.is_cluster_healthy(state) {
            return false;
        }
        if self.grow_to_minimum(state, alarm) {
            return true;
        }
        let eligible = self.eligible_nodes(state, alarm);
        let waiting = self.waiting_pods(state);
        let (nodes, registered) = self.nodes_for_pods(state, alarm);
        let has_topology_rules = state.has_topology_rules();
        // The snapshot borrows the cluster, while the rest of the state is read.
        let mut cluster = std::mem::take(&mut state.cluster);
        let mut snapshot = Snapshot::new(&mut cluster, has_topology_rules);
        let mut pods = self.unschedulable(&mut snapshot, waiting, &nodes);
        pods.retain(|pod| !alarm.awaits(created(state, pod) + self.flags.new_pod_scale_up_delay));
        let are_too_new = !pods.is_empty() && are_too_new(state, &pods, alarm);
        let launches = match are_too_new {
            true => Vec::new(),
            false => self.plan_scale_up(state, &mut snapshot, &pods, alarm),
        };
        let unneeded = (launches.is_empty() && self.flags.scale_down_enabled).then(|| {
            self.find_unneeded(state, &mut snapshot, eligible, &nodes[..registered], alarm)
        });
        drop(snapshot);
        state.cluster = cluster;
        match unneeded {
            Some(unneeded) => self.scale_down(state, &unneeded, are_too_new, alarm),
            None => self.scale_up(state, launches),
        }
    }

    fn remove_unregistered(&mut self, state: &mut State<'_>, alarm: &mut Alarm) {
        let timeout = self.flags.max_node_provision_time;
        let late = state
            .managed()
            .filter(|(_, own)| !own.has_node && !alarm.awaits(own.launched + timeout));
        for (name, group) in Vec::from_iter(late.map(|(name, own)| (name.clone(), Group::of(own))))
        {
            if let Some(group) = group {
                self.back_offs.add(group, state.now, self.flags);
            }
            state.abandon(
                &name,
                reason("not_registered", format!("the machine has had no Node for {timeout}")),
            );
        }
    }

    fn is_cluster_healthy(&self, state: &State<'_>) -> bool {
        let nodes = state.cluster.nodes().count() as f64;
        let unready = state.cluster.nodes().filter(|(_, view)| !view.node().ready).count() as f64;
        unready <= f64::from(self.flags.ok_total_unready_count)
            || 100.0 * unready <= nodes * self.flags.max_total_unready_percentage
    }

    fn is_expendable(&self, pod: &Pod) -> bool {
        pod.shape.rules.priority < self.flags.expendable_pods_priority_cutoff
    }

    /// The pending pods, and those that are still on nodes that are being drained. Among equal
    /// priorities their order is arbitrary, so a new pod can take an older one's upcoming node.
    fn waiting_pods(&mut self, state: &State<'_>) -> Vec<Arc<Pod>> {
        let draining = self.deletions.keys().filter_map(|name| state.machines.get(name));
        let leaving = draining.flat_map(|own| state.pods_on(own.node)).filter(|pod| must_move(pod));
        let pods = state.pending.values().chain(leaving).filter(|pod| !self.is_expendable(pod));
        let mut pods = Vec::from_iter(pods.cloned());
        pods.sort_by_cached_key(|pod| (Reverse(pod.shape.rules.priority), self.chance.bits()));
        pods
    }

    /// The nodes that pods may be planned for, and how many at the front exist. The rest are
    /// upcoming.
    fn nodes_for_pods(&self, state: &State<'_>, alarm: &mut Alarm) -> (Vec<NodeId>, usize) {
        let mut nodes = Vec::new();
        for (id, view) in state.cluster.nodes() {
            let Some(machine) = state.machines.get(&view.node().name) else {
                nodes.push(((false, 0), id));
                continue;
            };
            let is_upcoming = machine.initialized.is_none();
            let is_backed_off = is_upcoming
                && Group::of(machine).is_some_and(|own| self.back_offs.holds(own, alarm));
            if !machine.is_deleting && !is_backed_off {
                nodes.push(((is_upcoming, machine.order), id));
            }
        }
        nodes.sort_by_key(|(order, _)| *order);
        let registered = nodes.partition_point(|((is_upcoming, _), _)| !is_upcoming);
        (nodes.into_iter().map(|(_, id)| id).collect(), registered)
    }

    /// Places the pods that fit somewhere, and returns the others.
    fn unschedulable(
        &mut self,
        snapshot: &mut Snapshot<'_>,
        pods: Vec<Arc<Pod>>,
        nodes: &[NodeId],
    ) -> Vec<Arc<Pod>> {
        if !pods.is_empty() {
            let running = nodes
                .iter()
                .flat_map(|id| snapshot.pods_on(*id))
                .filter(|pod| self.is_expendable(pod));
            for pod in Vec::from_iter(running.map(|pod| pod.uid.clone())) {
                snapshot.trial.evict(&pod);
            }
        }
        let mut left = Vec::new();
        let mut refused = HashSet::default();
        for pod in pods {
            let pod = if pod.node.is_some() { snapshot.evict(&pod) } else { pod };
            if refused.contains(&pod.shape) || self.place(snapshot, &pod, nodes, |_| true).is_none()
            {
                refused.extend(snapshot.is_plain(&pod).then(|| pod.shape.clone()));
                left.push(pod);
            }
        }
        left
    }

    /// Each search starts after the node that the last one found.
    fn place(
        &mut self,
        snapshot: &mut Snapshot<'_>,
        pod: &Arc<Pod>,
        nodes: &[NodeId],
        is_allowed: impl Fn(&NodeId) -> bool,
    ) -> Option<NodeId> {
        let (before, after) = nodes.split_at(self.next_node.min(nodes.len()));
        let (_, node) =
            snapshot.place_on_first(pod, after.iter().chain(before).copied().filter(is_allowed))?;
        self.next_node = nodes.iter().position(|own| *own == node)? + 1;
        Some(node)
    }

    /// The key of the cool-downs that apply to a group.
    fn scope(&self, group: Option<Group>) -> Option<Group> {
        group.filter(|_| self.flags.scale_down_delay_type_local)
    }

    fn cool_down_mut(&mut self, group: Option<Group>) -> &mut CoolDown {
        self.cool_downs.entry(self.scope(group)).or_default()
    }

    fn is_cooling_down(&self, group: Option<Group>, alarm: &mut Alarm) -> bool {
        let Some(last) = self.cool_downs.get(&self.scope(group)) else { return false };
        let delays = [
            (last.scale_up, self.flags.scale_down_delay_after_add),
            (last.deletion, self.flags.scale_down_delay_after_delete),
            (last.failure, self.flags.scale_down_delay_after_failure),
        ];
        delays.into_iter().any(|(at, delay)| at.is_some_and(|at| alarm.awaits(at + delay)))
    }
}

/// A `creationTimestamp` has whole seconds.
fn created(state: &State<'_>, pod: &Pod) -> Instant {
    let to_second =
        |at: WallTime| WallTime::from_millis(at.millis() - at.millis().rem_euclid(1000));
    pod.created.map_or(Instant::ZERO, |at| state.instant_of(to_second(at)))
}

fn are_too_new(state: &State<'_>, pods: &[Arc<Pod>], alarm: &mut Alarm) -> bool {
    let has_gpu =
        |pod: &&Arc<Pod>| pod.shape.requests.others().any(|(name, _)| is_accelerator(name));
    let oldest = pods.iter().map(|pod| created(state, pod)).min();
    let oldest_with_gpu = pods.iter().filter(has_gpu).map(|pod| created(state, pod)).min();
    oldest.is_some_and(|at| alarm.awaits(at + POD_AGE))
        || oldest_with_gpu.is_some_and(|at| alarm.awaits(at + GPU_POD_AGE))
}
