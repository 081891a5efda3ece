//! What must be true of the cluster once it has settled.

use ebbtide_engine::model::Node;
use ebbtide_engine::model::{
    FORCED_TAINT, Pod, Resources, SCALE_DOWN_TAINT, STARTING_TAINT, Stage as RolloutStage,
};
use ebbtide_engine::placement::Probe;
use ebbtide_engine::{GroupConfig, Headroom, Limits, NodeView, Policy};
use ebbtide_engine::{Span, ValidationMode, WallTime};

use super::{Finding, machines};
use crate::world::feasibility::empty_nodes;
use crate::world::node_edits::is_ours;
use crate::world::pod::Stage;
use crate::world::recorder::should_run_on;
use crate::world::view::View;

/// A node group with its cloud group's index, its limits and its nodes.
struct Group<'w> {
    config: &'w GroupConfig,
    cloud_group: usize,
    limits: Limits,
    nodes: Vec<&'w NodeView>,
    /// Machines that have no Node and may stay. They count towards the maximum.
    unjoined_to_keep: u32,
}

pub(super) struct FinalState<'w> {
    pub world: &'w View<'w>,
}

impl FinalState<'_> {
    /// The first finding of each check, for each group.
    pub(super) fn findings(&self, machines: &machines::FailedLaunches) -> Vec<Finding> {
        let groups = self.world.config.groups.iter().filter(|group| !group.dry_mode);
        let groups = Vec::from_iter(groups.filter_map(|config| self.group(config, machines)));
        let mut findings = vec![self.waiting_pod(&groups)];
        for group in &groups {
            findings.push(self.missing_nodes(group));
            if !self.world.config.pause_removals {
                findings.extend([self.taint_left(group), self.idle_node(group)]);
            }
        }
        findings.into_iter().flatten().chain(self.unfinished_rollout()).collect()
    }

    fn group<'w>(
        &'w self,
        config: &'w GroupConfig,
        machines: &machines::FailedLaunches,
    ) -> Option<Group<'w>> {
        let cloud_group = self.world.ctx.cloud_group_index(&config.cloud_group)?;
        let spec = self.world.cloud.groups()[cloud_group].spec();
        let own = config.limits.unwrap_or(Limits { min: 0, max: u32::MAX });
        let limits = Limits {
            min: own.min.max(spec.min_size),
            max: own.max.min(spec.max_size).min(spec.quota),
        };
        let nodes = self.world.cluster.nodes().map(|(_, view)| view);
        let nodes =
            Vec::from_iter(nodes.filter(|view| self.world.is_in_group(view.node(), config)));
        let unjoined_to_keep =
            machines.unjoined_to_keep(&self.world.cloud.groups()[cloud_group], config, nodes.len());
        Some(Group { config, cloud_group, limits, nodes, unjoined_to_keep })
    }

    fn waiting_pod(&self, groups: &[Group<'_>]) -> Option<Finding> {
        let empty = std::cell::LazyCell::new(|| {
            empty_nodes(self.world.ctx, self.world.cloud, self.world.workloads)
        });
        let could_be_scheduled = |pod: &Pod, group: &Group<'_>| {
            // Thresholds look only at sums, unless they are told to look at pods.
            let looks = match &group.config.policy {
                // The pod is demand once, perhaps of another group with the same label.
                Policy::Threshold(_) => {
                    let claimants = || groups.iter().filter(|other| other.config.has_pod(pod));
                    let looks_at_pods = |other: &Group<'_>| match &other.config.policy {
                        Policy::Threshold(thresholds) => thresholds.scale_on_starve,
                        _ => true,
                    };
                    claimants().all(looks_at_pods)
                        || claimants().all(|other| other.nodes.is_empty())
                }
                _ => self.world.config.packing.max_hourly_spend.is_none(),
            };
            let probe = Probe::new(self.world.cluster, pod);
            // A gang gets all its nodes or none, and each of its pods may need one.
            let needed = self.world.ctx.api.pods[&pod.uid]
                .gang
                .as_ref()
                .map_or(1, |gang| gang.pods.len() as u32);
            let spec = self.world.cloud.groups()[group.cloud_group].spec();
            looks
                && group.config.may_serve(pod)
                && group.nodes.len() as u32 + group.unjoined_to_keep + needed <= group.limits.max
                && match &spec.types {
                    // The cloud picks the zone.
                    None => empty[group.cloud_group]
                        .iter()
                        .take(spec.templates.len())
                        .all(|view| probe.fits(view)),
                    Some(types) => {
                        let mut new = empty[group.cloud_group]
                            .iter()
                            .take(types.offerings(&spec.templates).count());
                        group
                            .config
                            .packing()
                            .is_some_and(|own| own.max_resources.iter().next().is_none())
                            && new.any(|view| probe.fits(view) && !spec.withholds(view, pod))
                    }
                }
        };
        self.world.cluster.pods_where(|pod| !pod.is_daemon()).find_map(|pod| {
            let record = &self.world.ctx.api.pods[&pod.uid];
            let what = match record.stage {
                Stage::Running { .. } | Stage::Unqueued => return None,
                Stage::Queued(_) => {
                    let group = groups.iter().find(|group| could_be_scheduled(pod, group))?;
                    format!(
                        "waits, though it fits a node that group {} could launch",
                        group.config.name
                    )
                }
                // A user's taint may keep its CSI driver off the node, as it would a DaemonSet's pod.
                Stage::Attaching { .. }
                    if self
                        .world
                        .cluster
                        .node(pod.node.as_ref()?)?
                        .node()
                        .taint(FORCED_TAINT)
                        .is_some() =>
                {
                    return None;
                }
                _ => "has a node, and does not run".into(),
            };
            Some(("pod_left_waiting", format!("pod {} {what}", pod.full_name())))
        })
    }

    fn missing_nodes(&self, group: &Group<'_>) -> Option<Finding> {
        let (name, cloud_group) =
            (&group.config.name, &self.world.cloud.groups()[group.cloud_group]);
        let nodes = group.nodes.len() as u32;
        let wanted = cloud_group.desired().min(cloud_group.spec().quota);
        let what = match () {
            () if nodes + group.unjoined_to_keep < wanted => {
                format!("has {nodes} nodes, and has asked for {wanted}")
            }
            () if nodes < group.limits.min && wanted < group.limits.max => {
                format!("has {nodes} nodes, under its minimum")
            }
            () => return None,
        };
        Some(("order_left_over", format!("group {name} {what}")))
    }

    fn taint_left(&self, group: &Group<'_>) -> Option<Finding> {
        let cloud_group = &self.world.cloud.groups()[group.cloud_group];
        group.nodes.iter().filter(|view| !is_kept(view)).find_map(|view| {
            let (node, is_busy) = (view.node(), view.workload_pods() > 0);
            let may_stay = |key: &str| match key {
                SCALE_DOWN_TAINT | FORCED_TAINT
                    if cloud_group.desired() <= cloud_group.spec().min_size =>
                {
                    true
                }
                SCALE_DOWN_TAINT
                    if group.config.max_node_age.is_some() && self.is_within_grace(group, node) =>
                {
                    true
                }
                SCALE_DOWN_TAINT => {
                    group.config.packing().is_some_and(|_| is_busy || keeps_a_reserve(group.config))
                        || (is_busy && node.taint(FORCED_TAINT).is_some())
                }
                FORCED_TAINT => is_busy,
                // It was tainted before it was admitted, and a pod that tolerates both taints holds it.
                STARTING_TAINT => {
                    is_busy && node.taint(SCALE_DOWN_TAINT).or(node.taint(FORCED_TAINT)).is_some()
                }
                other => !is_ours(other),
            };
            let taint = node.taints.iter().find(|taint| !may_stay(&taint.key))?;
            Some((
                "taint_left_over",
                format!("node {} still has the taint {}", node.name, taint.key),
            ))
        })
    }

    /// A group that rotates its nodes may never be without a tainted one.
    fn is_within_grace(&self, group: &Group<'_>, node: &Node) -> bool {
        let Policy::Threshold(thresholds) = &group.config.policy else { return false };
        let stamp = node.taint(SCALE_DOWN_TAINT).and_then(|taint| taint.value.parse().ok());
        stamp.is_some_and(|stamp| {
            self.world.ctx.wall_time()
                < WallTime::ZERO + Span::from_secs(stamp) + thresholds.hard_grace
        })
    }

    fn idle_node(&self, group: &Group<'_>) -> Option<Finding> {
        let schedulable = Vec::from_iter(group.nodes.iter().filter(|view| {
            !is_kept(view)
                && view.node().ready
                && view.node().taint(SCALE_DOWN_TAINT).or(view.node().taint(FORCED_TAINT)).is_none()
        }));
        let idle = schedulable.iter().find(|view| view.workload_pods() == 0).filter(|_| {
            schedulable.len() as u32
                > group.limits.min + u32::from(group.config.max_node_age.is_some())
        })?;
        let is_spare = match &group.config.policy {
            Policy::Threshold(thresholds) => {
                let (mut demand, mut capacity) = (Resources::default(), Resources::default());
                let pods = self.demand_of(group);
                pods.iter().for_each(|pod| demand += &pod.shape.requests);
                schedulable.iter().for_each(|view| capacity += &view.node().allocatable);
                let is_under = |capacity: &Resources, percent: u32| {
                    demand.iter().all(|(name, amount)| {
                        100 * amount < i128::from(percent) * capacity.get(name)
                    })
                };
                let shrinks =
                    thresholds.slow_rate > 0 && is_under(&capacity, thresholds.upper_percent);
                capacity -= &idle.node().allocatable;
                shrinks
                    && is_under(&capacity, thresholds.scale_up_percent)
                    && (schedulable.len() > 1 || pods.is_empty())
            }
            _ => !keeps_a_reserve(group.config),
        };
        is_spare.then(|| {
            ("node_left_idle", format!("node {} is empty, and is not needed", idle.node().name))
        })
    }

    /// The pods for which a threshold group may keep nodes.
    fn demand_of(&self, group: &Group<'_>) -> Vec<&Pod> {
        let empty = std::cell::LazyCell::new(|| {
            empty_nodes(self.world.ctx, self.world.cloud, self.world.workloads)
        });
        let groups = &self.world.config.groups;
        let counts =
            |pod: &Pod| match pod.node.as_ref().and_then(|name| self.world.cluster.node(name)) {
                // Of the groups that it selects, a pod is the demand of the one where it runs.
                Some(view) => {
                    let hosts = |other: &GroupConfig| self.world.is_in_group(view.node(), other);
                    hosts(group.config) || !groups.iter().any(|own| own.has_pod(pod) && hosts(own))
                }
                None => {
                    let probe = Probe::ignoring_other_pods(self.world.cluster, pod);
                    !pod.shape.rules.gated
                        && empty[group.cloud_group].iter().any(|view| probe.fits(view))
                }
            };
        let pods = self.world.cluster.pods().map(|pod| &**pod);
        pods.filter(|pod| group.config.has_pod(pod) && counts(pod)).collect()
    }

    fn unfinished_rollout(&self) -> Option<Finding> {
        let config = &self.world.config.rollouts;
        let mut daemons = self
            .world
            .cluster
            .daemons()
            .filter(|d| config.enabled && config.covers(&d.meta.namespace));
        daemons.find_map(|daemon| {
            let (switches, key) = (&daemon.switches, daemon.meta.key());
            let due = self.world.cluster.nodes().map(|(_, view)| view);
            let due = Vec::from_iter(due.filter(|view| {
                daemon.selector.matches(*view) && should_run_on(&daemon.template, view)
            }));
            let awaits_a_user = switches.paused
                || switches.frozen
                || daemon.fault.is_some()
                || daemon.status.canary.as_ref().and(daemon.strategy.canary.as_ref()).is_some_and(
                    |canary| {
                        canary.is_manual.unwrap_or(config.validation_mode == ValidationMode::Manual)
                            || daemon.status.state == "Canary Paused"
                    },
                );
            if due.is_empty() || awaits_a_user {
                return None;
            }
            let has_its_pod = |view: &NodeView| {
                let mut pods = view.pod_uids().filter_map(|uid| self.world.cluster.pod(uid));
                pods.any(|pod| {
                    daemon.has_member(pod)
                        && pod.ready
                        && pod.owner.as_ref().map(|owner| &owner.name)
                            == daemon.status.active.as_ref()
                })
            };
            let what = match (due.iter().find(|view| !has_its_pod(view)), daemon.status.stage()) {
                (Some(view), _) => {
                    format!("has no Ready pod of its active revision on {}", view.node().name)
                }
                (None, Some(RolloutStage::Complete | RolloutStage::RolledBack)) => return None,
                (None, _) => format!("is still in the state {}", daemon.status.state),
            };
            Some(("rollout_unfinished", format!("daemon {key} {what}")))
        })
    }
}

/// Whether a user has cordoned or protected the node.
fn is_kept(view: &NodeView) -> bool {
    view.node().cordoned || view.node().protection().is_some()
}

fn keeps_a_reserve(group: &GroupConfig) -> bool {
    group
        .packing()
        .is_some_and(|own| own.headroom != Headroom::default() || !own.schedules.is_empty())
}
