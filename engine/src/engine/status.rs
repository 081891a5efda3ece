//! Each group at a glance, for `status` and for metrics.

use alloc::vec::Vec;
use core::fmt;

use serde::Serialize;

use super::Engine;
use crate::model::{Amount, Name, Resources};
use crate::policy::Summary;
use crate::view::{Group, Load, count, names, workloads_on};
use crate::{
    Comparison, Instant, Learned, Limits, Now, OfferingFigures, UnjoinedMachines, Usage, WallTime,
};

/// Field names are part of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    pub name: Name,
    pub dry_mode: bool,
    /// `None` while they must come from a cloud group that has not been read.
    pub limits: Option<Limits>,
    pub untainted: u32,
    /// Those of `untainted` that have been NotReady for so long that they are no capacity.
    #[serde(skip)]
    pub not_ready: u32,
    pub tainted: u32,
    pub forced: u32,
    pub cordoned: u32,
    pub draining: u32,
    #[serde(rename = "doomed")]
    pub interrupted: u32,
    #[serde(rename = "on_order")]
    pub launching: u32,
    /// Whether a write to the cloud group is still unanswered, so that `launching` is assumed.
    pub awaits_cloud: bool,
    pub pods: u32,
    pub pending_pods: u32,
    /// Of the busiest resource.
    pub usage: Usage,
    /// In a dry run, how Ebbtide compares with the autoscaler beside it.
    pub comparison: Option<Comparison>,
    /// Under packing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned: Option<Learned>,
}

/// The numbers that Escalator's dashboards show. Working them out walks a group's schedulable
/// nodes and pending pods, so they are for a scrape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupFigures {
    pub name: Name,
    pub demand: Resources,
    /// Of the schedulable nodes.
    pub capacity: Resources,
    /// The requests of pending pods.
    pub largest_pending: Largest,
    /// The free capacity of schedulable nodes.
    pub largest_available: Largest,
    pub healthy: bool,
    /// While a cool-down lasts, when it began.
    pub cooling_since: Option<Instant>,
    /// The change in nodes that the last scan wanted, before limits. In a cool-down, it is the
    /// number that was launched.
    pub delta: i64,
    pub offerings: Vec<OfferingFigures>,
}

/// The entry with the most CPU, and the one with the most memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Largest {
    pub by_cpu: Resources,
    pub by_memory: Resources,
}

impl Largest {
    fn of(all: impl Iterator<Item = Resources> + Clone) -> Self {
        let most = |key: fn(&Resources) -> Amount| all.clone().max_by_key(key).unwrap_or_default();
        Self { by_cpu: most(|each| each.cpu), by_memory: most(|each| each.memory) }
    }
}

fn known_limits(group: Group<'_>) -> Option<Limits> {
    group.known_cloud().map(|_| group.limits()).or(group.config.limits)
}

fn pods_and_demand(group: Group<'_>, summary: &Summary) -> (u32, Resources) {
    if !summary.serves_any_pod {
        return (group.index.pods, group.demand(&summary.excluded_requests));
    }
    let cluster = &group.view.cluster;
    let running = names(&group.index.all).flat_map(|name| workloads_on(cluster, name));
    let pending = group.index.pending.iter().filter_map(|uid| cluster.pod(uid));
    let (mut pods, mut demand) = (0, Resources::default());
    for pod in running.chain(pending) {
        pods += 1;
        demand.add_times(&pod.shape.requests, 1);
    }
    (pods, demand)
}

/// All of these are in the config's order.
impl Engine {
    /// Each group as the engine saw it at the last scan, with the changes since.
    pub fn groups(&self) -> Vec<GroupStatus> {
        let groups = self.groups_at(self.view.last_scan.unwrap_or_default());
        groups.map(|group| self.status_of(group)).collect()
    }

    pub(crate) fn limits_of(&self, name: &Name) -> Option<Limits> {
        let mut groups = self.groups_at(self.view.last_scan.unwrap_or_default());
        known_limits(groups.find(|group| group.config.name == *name)?)
    }

    /// When a policy next has something to do, whatever scans come before.
    pub fn next_policy_timer(&self) -> Option<Instant> {
        self.policies.timer()
    }

    pub fn figures(&self, now: Instant) -> Vec<GroupFigures> {
        self.groups_at(now).map(|group| self.figures_of(group)).collect()
    }

    pub fn unjoined_machines(&self, now: Instant) -> Vec<UnjoinedMachines> {
        self.groups_at(now).map(|group| group.unjoined_machines()).collect()
    }

    /// Nothing in this file reads the wall clock.
    fn groups_at(&self, instant: Instant) -> impl Iterator<Item = Group<'_>> {
        self.view.groups(Now { instant, wall: WallTime::ZERO })
    }

    fn status_of(&self, group: Group<'_>) -> GroupStatus {
        let Group { config, index, .. } = group;
        let summary = self.policies.of(config).summary(group);
        let (pods, demand) = pods_and_demand(group, &summary);
        let cloud = group.known_cloud();
        GroupStatus {
            name: config.name.clone(),
            dry_mode: config.dry_mode,
            limits: known_limits(group),
            untainted: count(&index.schedulable) + count(&index.down),
            not_ready: count(&index.down),
            tainted: count(&index.tainted),
            forced: count(&index.force_tainted),
            cordoned: count(&index.cordoned),
            draining: count(&index.draining),
            interrupted: count(&index.interrupted),
            launching: cloud.map_or(0, |_| group.launching()),
            awaits_cloud: cloud.is_some_and(|cloud| cloud.unanswered_writes > 0),
            pods,
            pending_pods: count(&index.pending),
            usage: Load::highest(&summary.extra_resources, &demand, &index.capacity).usage(),
            comparison: summary.comparison,
            learned: summary.learned,
        }
    }

    fn figures_of(&self, group: Group<'_>) -> GroupFigures {
        let summary = self.policies.of(group.config).summary(group);
        let pending = group.index.pending.iter().filter_map(|uid| group.view.cluster.pod(uid));
        let free = names(&group.index.schedulable).map(|name| {
            let mut free = group.node(name).node().allocatable.clone();
            free -= group.node(name).requested();
            free.raise_to(&Resources::default());
            free
        });
        let last_scale_up = group.group_record().and_then(|record| record.last_scale_up);
        GroupFigures {
            name: group.config.name.clone(),
            demand: pods_and_demand(group, &summary).1,
            capacity: group.index.capacity.clone(),
            largest_pending: Largest::of(pending.map(|pod| pod.shape.requests.clone())),
            largest_available: Largest::of(Vec::from_iter(free).into_iter()),
            offerings: self.policies.of(group.config).offerings(group),
            healthy: !summary.is_unhealthy,
            cooling_since: last_scale_up.filter(|&at| group.now.instant - at < summary.cool_down),
            delta: group.group_record().map_or(0, |record| record.delta),
        }
    }
}

/// Such as `ci: 4 schedulable, 1 tainted; pods: 9, 2 pending`.
impl fmt::Display for GroupStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dry = if self.dry_mode { " (dry mode)" } else { "" };
        write!(f, "{}{dry}: {} schedulable", self.name, self.untainted - self.not_ready)?;
        let others = [
            (self.not_ready, "NotReady"),
            (self.tainted, "tainted"),
            (self.forced, "force-tainted"),
            (self.cordoned, "cordoned"),
            (self.draining, "draining"),
            (self.interrupted, "interrupted"),
            (
                self.launching,
                if self.awaits_cloud { "launching, unconfirmed" } else { "launching" },
            ),
        ];
        for (count, state) in others.into_iter().filter(|(count, _)| *count > 0) {
            write!(f, ", {count} {state}")?;
        }
        write!(f, "; pods: {}, {} pending", self.pods, self.pending_pods)?;
        self.comparison.map_or(Ok(()), |Comparison { agreed, disagreed }| {
            write!(f, "; dry run: {agreed} agreed, {disagreed} disagreed")
        })
    }
}
