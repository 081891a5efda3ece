//! Rollouts: one pod on a node, `maxUnavailable`, and what a canary has shown before it is promoted.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::host::REQUEST_TIMEOUT;
use ebbtide_engine::model::{Daemon, FORCED_TAINT, Name, Pod, Uid};
use ebbtide_engine::{Action, Decision, Edit, Instant, Reason, Span, Step};

use super::Finding;
use crate::world::recorder::should_run_on;
use crate::world::view::View;

#[derive(Default)]
pub(super) struct RolloutCheck {
    /// By daemon.
    all: BTreeMap<Name, Watched>,
    /// A new process has had only timestamps and a wrong clock to time a canary by.
    was_misled: bool,
    has_restarted: bool,
}

#[derive(Default)]
struct Watched {
    active: Option<Name>,
    /// Pods that are Ready, and since when.
    ready: BTreeMap<Uid, Instant>,
    /// By revision, the longest that any of its pods has been Ready.
    longest_ready: BTreeMap<Name, Span>,
    /// Nodes that stay, whose Ready pod the rolling update has deleted and not yet replaced.
    taken_down: BTreeSet<Name>,
    exempt: BTreeMap<Name, Exemption>,
    most_nodes: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Exemption {
    /// The controller has requested the node's taint, and may assume that it is there.
    Until(Instant),
    /// The node is a canary, though the daemon's status may not name it yet.
    Canary,
}

fn members<'w>(world: &'w View<'_>, daemon: &'w Daemon) -> impl Iterator<Item = &'w Pod> {
    let pods = world.daemons.pods().filter_map(|uid| world.cluster.pod(uid));
    pods.map(|pod| &**pod)
        .filter(|pod| daemon.has_member(pod) && !pod.terminating && !pod.is_finished())
}

impl RolloutCheck {
    pub(super) fn forget_the_clock(&mut self) {
        self.has_restarted = true;
    }

    pub(super) fn after_step(&mut self, world: &View<'_>) -> Option<Finding> {
        self.was_misled |= self.has_restarted && world.ctx.faults.clock_skew() != Span::ZERO;
        for daemon in world.cluster.daemons() {
            let watched = self.all.entry(daemon.meta.key()).or_default();
            let (mut hosts, was_ready) = (BTreeMap::new(), std::mem::take(&mut watched.ready));
            for pod in members(world, daemon) {
                let Some(node) =
                    pod.destination().filter(|node| world.ctx.api.node_groups.contains_key(*node))
                else {
                    continue;
                };
                if let Some(other) = hosts.insert(node, &pod.name) {
                    return Some((
                        "two_daemon_pods",
                        format!("node {node} has both {other} and {}", pod.name),
                    ));
                }
                if pod.ready
                    && let Some(owner) = &pod.owner
                {
                    let since = was_ready.get(&pod.uid).copied().unwrap_or(world.now);
                    let longest = watched.longest_ready.entry(owner.name.clone()).or_default();
                    *longest = (world.now - since).max(*longest);
                    watched.ready.insert(pod.uid.clone(), since);
                    watched.taken_down.remove(node);
                }
            }
            watched.most_nodes = watched.most_nodes.max(world.ctx.api.node_groups.len() as u32);
            watched.taken_down.retain(|node| stays(world, daemon, node));
        }
        None
    }

    /// A node that the controller picks as a canary, or taints, is outside the budget from then on.
    pub(super) fn after_decision(&mut self, decision: &Decision, world: &View<'_>) {
        let (now, scan_interval) = (world.now, world.config.scan_interval);
        let Some(node) = decision.action.node() else { return };
        for (key, watched) in &mut self.all {
            let exemption = match (&decision.reason, &decision.action) {
                (Reason::Rollout { daemon, step }, _) if daemon == key => match step {
                    Step::CanaryChosen { .. } | Step::CanaryNode { .. } => Exemption::Canary,
                    Step::Outdated { .. }
                        if watched.exempt.get(node) == Some(&Exemption::Canary) =>
                    {
                        Exemption::Until(Instant::ZERO)
                    }
                    _ => continue,
                },
                (Reason::Rollout { .. }, _) => continue,
                (_, Action::Taint(..) | Action::Drain(..) | Action::RemoveNode { .. }) => {
                    Exemption::Until(now + REQUEST_TIMEOUT + scan_interval)
                }
                _ => continue,
            };
            watched.exempt.insert(node.clone(), exemption);
            watched.taken_down.remove(node);
        }
    }

    /// The request has taken effect.
    pub(super) fn after_effect(
        &mut self,
        world: &View<'_>,
        request: &Decision,
        staleness: Span,
    ) -> Option<Finding> {
        let Reason::Rollout { daemon: key, step } = &request.reason else { return None };
        let (daemon, watched) = world.cluster.daemon(key).zip(self.all.get_mut(key))?;
        match &request.action {
            Action::DeletePod(pod)
                if watched.ready.contains_key(&pod.uid)
                    && stays(world, daemon, &pod.node)
                    && watched.exempt.get(&pod.node) < Some(&Exemption::Until(world.now))
                    && !daemon.status.canary_nodes.contains(&pod.node) =>
            {
                watched.taken_down.insert(pod.node.clone());
                let limit = daemon.strategy.max_unavailable.rounded_up(watched.most_nodes);
                (watched.taken_down.len() as u32 > limit).then(|| {
                    let nodes = &watched.taken_down;
                    (
                        "max_unavailable_exceeded",
                        format!("{key} is down on {nodes:?}, and {limit} may be: {step}"),
                    )
                })
            }
            Action::Write(write) if matches!(write.edit, Edit::DaemonStatus(_)) => {
                let earlier = std::mem::replace(&mut watched.active, daemon.status.active.clone());
                let (new, rules) =
                    daemon.status.active.as_ref().zip(daemon.strategy.canary.as_ref())?;
                let is_promotion = earlier.is_some_and(|earlier| earlier != *new)
                    && daemon.switches.valid.as_ref() != Some(new);
                let (ready_for, needed) = (watched.longest_ready.get(new), rules.duration());
                // A pod's change may wait for the daemon's next reconcile.
                let needed = if self.was_misled {
                    Span::ZERO
                } else {
                    needed - daemon.strategy.frequency - world.ctx.scenario.settings.action_lag
                };
                let is_enough = |ready_for: &Span| *ready_for + staleness >= needed;
                (is_promotion && !ready_for.is_some_and(is_enough)).then(|| {
                    let shown = ready_for
                        .map_or("none of its pods was ever Ready".into(), |ready_for| {
                            format!("its pods were Ready for at most {ready_for}")
                        });
                    ("canary_promoted_unready", format!("{new} was promoted, though {shown}"))
                })
            }
            _ => None,
        }
    }
}

fn stays(world: &View<'_>, daemon: &Daemon, node: &Name) -> bool {
    world.cluster.node(node).is_some_and(|view| {
        should_run_on(&daemon.template, view)
            && view.node().ready
            && view.node().taint(FORCED_TAINT).is_none()
    })
}
