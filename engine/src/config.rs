//! The config. Each field here is the one declaration of a key: reading and checking a file,
//! `--set`, the JSON Schema, the files that `import` writes and the journal all follow from it.
//!
//! A field's doc comment is its description in the schema. Ranges of durations are in
//! milliseconds. `ebbtide_formats::schema` explains `format` and the `x-` keywords. Rules that
//! involve several keys are in `ebbtide_formats::manifests`.

#![allow(clippy::disallowed_types, reason = "`serde(flatten)` derives visitors of floats")]

mod conversions;
mod requirement;
mod template;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::Span;
use crate::model::{
    CapacityType, Catalog, NOTICE_TAINT, Name, Node, NodeTemplate, Operator, Pod, Price, Resources,
    Taint, TaintEffect,
};
use conversions::off_unless_positive;
pub use requirement::NodeRequirement;
pub use template::Template;

const fn minutes(count: i64) -> Span {
    Span::from_secs(60 * count)
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// The time between scans of the node groups.
    #[default(minutes(1))]
    #[schemars(range(min = 1000))]
    pub scan_interval: Span,
    /// No node is terminated, or tainted in order to be terminated.
    pub pause_removals: bool,
    /// The CSV file of instance types, relative to this file. The default is the built-in catalogue.
    pub catalog: Option<Name>,
    /// What that catalogue holds, if it is named or any group has instance types.
    #[schemars(skip)]
    pub catalog_types: Arc<Catalog>,
    pub packing: PackingConfig,
    pub removal: RemovalConfig,
    pub notices: NoticeConfig,
    pub rollouts: RolloutConfig,
    /// The node groups, which are scanned in this order.
    #[serde(rename = "node_groups")]
    pub groups: Vec<GroupConfig>,
    /// Nothing is requested, and each scan starts from what another autoscaler has really done.
    /// A flag sets this, and no key does.
    #[schemars(skip)]
    pub dry_run: bool,
    /// Makes this engine a node's agent. Flags set this, and no key does.
    #[schemars(skip)]
    pub agent: Option<AgentConfig>,
}

/// How nodes are drained and terminated, for all groups together.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RemovalConfig {
    /// The most nodes that are being removed at once. The default is no limit.
    #[schemars(range(min = 1))]
    pub max_parallel: Option<u32>,
    /// The most nodes that are draining at once. The default is no limit.
    #[schemars(range(min = 1))]
    pub max_parallel_drains: Option<u32>,
    /// The most that a pod gets in a drain with no deadline. The default is its own grace period.
    #[serde(rename = "max_grace_period")]
    #[schemars(range(min = 1))]
    pub max_grace: Option<Span>,
    /// How long a voluntary drain retries a refused eviction while no other pod is terminating.
    #[default(minutes(2))]
    #[schemars(range(min = 1))]
    pub eviction_timeout: Span,
    /// How long a drained node's volumes get to detach.
    #[default(minutes(2))]
    pub detach_timeout: Span,
    /// How long a node is out of load balancers before it is terminated.
    #[default(minutes(1))]
    pub load_balancer_delay: Span,
    /// The time from the start of a drain at the hard deadline to the node's termination.
    #[default(minutes(5))]
    #[schemars(range(min = 10_000))]
    pub hard_drain_timeout: Span,
    /// The first back-off after a removal fails.
    #[default(minutes(3))]
    #[schemars(range(min = 1))]
    pub retry_after: Span,
    /// How long an evicted pod counts as demand, unless it is replaced.
    #[default(minutes(2))]
    pub eviction_lifetime: Span,
}

/// What is done about termination notices.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NoticeConfig {
    /// If false, the controller ignores notices, and the simulator runs no agents.
    #[default(true)]
    pub enabled: bool,
    /// If false, the controller treats an interrupted node like any other.
    #[default(true)]
    pub early_replacement: bool,
    /// The time that a drain with a deadline keeps back for system pods and daemons.
    #[default(Span::from_secs(30))]
    #[serde(rename = "system_pod_grace_period")]
    pub system_grace: Span,
    /// How long before scheduled maintenance an agent acts on it.
    #[default(minutes(60))]
    #[schemars(range(min = 1))]
    pub lead_time: Span,
    /// How long a rebalance recommendation stays in force.
    #[default(minutes(30))]
    pub advice_lifetime: Span,
    /// Whether an agent drains its node on a rebalance recommendation.
    pub drain_on_advice: bool,
    /// Whether an agent drains its node before a freeze.
    pub drain_on_freeze: bool,
}

/// How ExtendedDaemonSets are rolled out.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RolloutConfig {
    /// `ebbtide run` rolls daemons out only if the file sets this.
    #[default(true)]
    pub enabled: bool,
    /// The namespaces whose daemons are run. The default is all.
    pub namespaces: Vec<Name>,
    /// Applies to a canary that names no `validationMode`.
    pub validation_mode: ValidationMode,
    /// How a daemon's pod is tied to its node. `node_name` bypasses the scheduler.
    pub pin_by: PinBy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ValidationMode {
    #[default]
    Auto,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PinBy {
    #[default]
    Affinity,
    NodeName,
}

impl RolloutConfig {
    pub fn covers(&self, namespace: &Name) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentConfig {
    pub node: Name,
    /// The sources of notices that the agent polls.
    pub sources: Vec<Name>,
    pub mark: NodeMark,
    /// The pods that the agent never evicts, as `namespace/name`.
    pub spared: Vec<Name>,
    pub reboots: bool,
}

/// How an agent shows the rest of the cluster that its node is interrupted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NodeMark {
    Taint(Taint),
    /// The key of an annotation that is `true` or `false`.
    Annotation(Name),
}

impl Default for NodeMark {
    fn default() -> Self {
        Self::Taint(Taint {
            key: NOTICE_TAINT.into(),
            value: Name::default(),
            effect: TaintEffect::NoSchedule,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupConfig {
    /// Must be unique. The group named `default` takes the pods that select no node.
    pub name: Name,
    /// The key of the label that the group's nodes have and its pods select.
    pub label_key: Name,
    /// The value of that label.
    pub label_value: Name,
    /// The cloud group that launches the group's nodes.
    #[serde(rename = "cloud_provider_group_name")]
    pub cloud_group: Name,
    // `None` takes the cloud group's limits.
    #[serde(flatten, with = "conversions::limits")]
    #[schemars(with = "conversions::limits::Keys")]
    pub limits: Option<Limits>,
    /// Decide, but change nothing.
    #[serde(default)]
    pub dry_mode: bool,
    /// Older nodes are replaced. 0 or less is off.
    #[serde(default, deserialize_with = "off_unless_positive")]
    #[schemars(range(min = i64::MIN), extend("x-may-be-empty" = true))]
    pub max_node_age: Option<Span>,
    /// How long a machine counts as launching. The default is 30m, or 15m with `policy: packing`.
    #[serde(rename = "node_join_timeout", default)]
    #[schemars(range(min = 1))]
    #[schemars(extend("x-default-with" = {"threshold": minutes(30), "packing": minutes(15)}))]
    pub join_timeout: Span,
    /// A node that has been tainted for this long is drained, if none of its pods objects. The
    /// default is `never`, or learned with `policy: packing`.
    // Zero, which no file can state, stands for learned.
    #[serde(default)]
    #[schemars(range(min = 1))]
    #[schemars(extend("x-off" = "never", "x-default-with" = {"packing": 0}))]
    pub drain_after: Option<Span>,
    /// How many nodes at a time may be tainted because a daemon's pod does not fit on them.
    #[serde(default)]
    pub rotate_full_nodes: u32,
    #[serde(flatten)]
    pub policy: Policy,
    /// The effect of the taint on a node that is being scaled down.
    #[serde(default)]
    #[schemars(extend("x-only-with" = "threshold", "x-may-be-empty" = true))]
    pub taint_effect: TaintEffect,
    /// Stop scaling up after this many requests in a row that launched nothing. 0 is off.
    #[serde(rename = "scale_up_failure_threshold")]
    #[serde(default, deserialize_with = "off_unless_positive")]
    #[schemars(extend("x-only-with" = "threshold"))]
    pub max_unfilled_scale_ups: Option<u32>,
    #[serde(flatten)]
    pub health_check: Option<HealthCheck>,
}

impl Config {
    /// `None` if the config states none.
    pub(crate) fn mean_wait_target_of(&self, group: &Packing) -> Option<Span> {
        group.mean_wait_target.or(self.packing.mean_wait_target)
    }
}

impl GroupConfig {
    /// `None` if it is `never`, or is learned.
    pub fn stated_drain_after(&self) -> Option<Span> {
        self.drain_after.filter(|after| *after > Span::ZERO)
    }

    /// That alone does not make it a member: see [`Engine::groups_of`](crate::Engine::groups_of).
    pub fn has_label_of(&self, node: &Node) -> bool {
        node.labels.get(&self.label_key) == Some(&self.label_value)
    }

    pub fn shares_label_with(&self, other: &Self) -> bool {
        (&self.label_key, &self.label_value) == (&other.label_key, &other.label_value)
    }

    /// Whether the pod asks for this group's nodes. It may ask for those of other groups too.
    pub fn has_pod(&self, pod: &Pod) -> bool {
        if pod.is_finished() || pod.is_of_a_daemon_set() {
            return false;
        }
        let rules = &pod.shape.rules;
        if self.name == "default" {
            return rules.nodes.selector.is_empty() && !rules.declares_affinity && !pod.is_daemon();
        }
        rules.nodes.selector.get(&self.label_key) == Some(&self.label_value)
            || rules.nodes.required.iter().flatten().flat_map(|term| &term.labels.0).any(|wanted| {
                wanted.operator == Operator::In
                    && wanted.key == self.label_key
                    && wanted.values.contains(&self.label_value)
            })
    }

    /// How long the group is left alone after a scale-up.
    pub fn cool_down(&self) -> Span {
        self.thresholds().map_or(Span::ZERO, |thresholds| thresholds.cool_down)
    }

    pub fn thresholds(&self) -> Option<&Thresholds> {
        if let Policy::Threshold(thresholds) = &self.policy { Some(thresholds) } else { None }
    }

    /// A packing group launches nodes for any pod that fits its nodes.
    pub fn may_serve(&self, pod: &Pod) -> bool {
        self.packing().is_some() || self.has_pod(pod)
    }

    pub fn has_instance_types(&self) -> bool {
        self.packing().is_some_and(Packing::has_instance_types)
    }

    pub fn packing(&self) -> Option<&Packing> {
        if let Policy::Packing(packing) = &self.policy { Some(packing) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HealthCheck {
    /// Nodes that are not Ready for this long are tainted. This key turns the health check on.
    #[serde(rename = "unhealthy_node_grace_period")]
    #[schemars(range(min = 1), extend("x-only-with" = "threshold", "x-may-be-empty" = true))]
    pub grace: Span,
    /// The share of the newest nodes that shows the group's health.
    #[serde(rename = "health_check_newest_nodes_percent")]
    #[schemars(range(min = 1, max = 100), extend("x-only-with" = "unhealthy_node_grace_period"))]
    pub newest_percent: u32,
    /// With more of the newest nodes unhealthy, the group scales neither up nor down.
    #[serde(rename = "max_unhealthy_nodes_percent", default)]
    #[schemars(range(max = 99), extend("x-only-with" = "unhealthy_node_grace_period"))]
    pub max_unhealthy_percent: u32,
}

// The other policy's keys are ignored, so that one word switches a group and back.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "policy", rename_all = "snake_case")]
#[schemars(extend("x-default-variant" = "threshold"))]
#[non_exhaustive]
pub enum Policy {
    /// Escalator's policy: keep requests between two percentages of capacity.
    #[default]
    Threshold(Thresholds),
    /// Launch nodes for pending pods, and remove the nodes that pods do not need.
    Packing(Box<Packing>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Thresholds {
    /// Under this utilisation, scale down at the fast rate.
    #[serde(rename = "taint_lower_capacity_threshold_percent")]
    #[schemars(range(min = 1))]
    pub lower_percent: u32,
    /// Under this utilisation, scale down at the slow rate.
    #[serde(rename = "taint_upper_capacity_threshold_percent")]
    #[schemars(range(min = 1))]
    pub upper_percent: u32,
    /// Over this utilisation, scale up.
    #[serde(rename = "scale_up_threshold_percent")]
    #[schemars(range(min = 1))]
    pub scale_up_percent: u32,
    /// How many nodes one scan taints at the slow rate.
    #[serde(rename = "slow_node_removal_rate", default)]
    pub slow_rate: u32,
    /// How many nodes one scan taints at the fast rate.
    #[serde(rename = "fast_node_removal_rate", default)]
    pub fast_rate: u32,
    /// A node that has been tainted for this long is terminated if it is empty.
    #[serde(rename = "soft_delete_grace_period")]
    #[schemars(range(min = 1))]
    pub soft_grace: Span,
    /// A node that has been tainted for this long is terminated, and the jobs on it are killed.
    #[serde(rename = "hard_delete_grace_period")]
    #[schemars(range(min = 1))]
    pub hard_grace: Span,
    /// How long the group is left alone after it scales up.
    #[serde(rename = "scale_up_cool_down_period")]
    #[schemars(range(min = 1))]
    pub cool_down: Span,
    /// Add a node for a pending pod that fits no untainted node.
    #[serde(default)]
    pub scale_on_starve: bool,
    /// Leave the pods on tainted and cordoned nodes out of demand.
    #[serde(default)]
    pub exclude_tainted_node_pods: bool,
    /// The resources that the thresholds count beside CPU and memory.
    #[serde(default)]
    #[schemars(extend("items" = {"format": "extra-resource"}))]
    pub extra_resources: Vec<Name>,
}

/// Applies to all groups with `policy: packing`.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PackingConfig {
    /// The time from a pending pod to a plan.
    #[default(Span::from_secs(1))]
    #[schemars(range(min = 10))]
    pub batch_window: Span,
    /// The longest that a launch waits while more pods keep coming. It is at least `batch_window`.
    #[default(Span::from_secs(5))]
    #[schemars(range(min = 1))]
    pub max_batch_window: Span,
    /// The longest that a launch waits for the capacity that ending pods will free. The default is
    /// learned.
    pub patience: Option<Span>,
    /// The mean time from a pod's creation to its start that groups hold, at the least cost. The
    /// default is 14s, as far as that takes little idle time.
    pub mean_wait_target: Option<Span>,
    /// Nothing is launched that would take the nodes' hourly price over this.
    pub max_hourly_spend: Option<Price>,
    /// The key of the label that the pods of one gang share.
    #[default("ebbtide.io/gang")]
    pub gang_label: Name,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Packing {
    /// This group's own, in place of `packing.mean_wait_target`.
    pub mean_wait_target: Option<Span>,
    /// How long a node stays empty before it is removed. The default is learned.
    #[serde(rename = "remove_empty_after")]
    pub empty_after: Option<Span>,
    /// The group with the higher priority is scaled up first.
    pub priority: i32,
    /// The instance types that the group chooses among, as names or globs such as `c6a.*`.
    pub instance_types: Vec<Name>,
    /// What the group's instance types and zones must satisfy, as in a NodePool.
    pub requirements: Vec<NodeRequirement>,
    /// The default is `on-demand`.
    pub capacity_types: Vec<CapacityType>,
    /// The most CPU, memory or GPUs that the machines of a group with instance types have in all.
    #[serde(with = "template::requests")]
    #[schemars(with = "template::Amounts")]
    pub max_resources: Resources,
    /// The share of the group's nodes that consolidation and rotation drain at once, rounded up.
    #[default(10)]
    #[schemars(range(min = 1, max = 100))]
    pub max_draining_percent: u32,
    /// The price of one node, in a group without instance types.
    #[serde(rename = "price_per_hour")]
    pub price: Option<Price>,
    /// What the group's new nodes are like.
    #[serde(with = "template::optional")]
    #[schemars(with = "Option<Template>")]
    pub template: Option<NodeTemplate>,
    /// The zones that the group launches in. The default is the cloud's, or those seen.
    pub zones: Vec<Name>,
    /// The keys of the taints that others remove from a new node.
    #[schemars(extend("items" = {"format": "taint-key"}))]
    pub startup_taints: Vec<Name>,
    /// The time from a node's joining until it must be schedulable.
    #[default(minutes(15))]
    #[schemars(range(min = 1))]
    pub admission_timeout: Span,
    /// A node that is not Ready for this long is replaced.
    #[default(minutes(10))]
    #[serde(rename = "replace_unready_after")]
    #[schemars(range(min = 1))]
    pub unready_after: Span,
    /// With more of the group's nodes not Ready, none of them is replaced.
    #[default(33)]
    #[schemars(range(max = 100))]
    pub max_unready_percent: u32,
    pub headroom: Headroom,
    /// Other limits or headroom for certain times.
    pub schedules: Vec<Schedule>,
}

impl Packing {
    /// Whether each launch names an offering. Otherwise the cloud group has one machine shape.
    pub fn has_instance_types(&self) -> bool {
        !(self.instance_types.is_empty()
            && self.requirements.is_empty()
            && self.capacity_types.is_empty())
    }
}

/// Capacity that is kept free: for a number of pods of one size, and for a share of requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Headroom {
    /// Keep capacity free for this many pods of the size in `requests`.
    #[schemars(range(max = 1_000_000), extend("x-written-with" = "requests"))]
    pub pods: u32,
    /// What each of those pods requests.
    #[serde(with = "template::requests")]
    #[schemars(with = "template::Amounts", extend("x-written-with" = "pods"))]
    pub requests: Resources,
    /// How many volumes each of those pods attaches.
    pub volumes: u32,
    /// Keep this share of what pods request free.
    #[schemars(range(max = 1000))]
    pub percent: u32,
}

// The engine has no calendar. `Event::Schedules` tells it which schedules are in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Schedule {
    /// Must be unique in the group.
    pub name: Name,
    /// When the schedule comes into force, as five cron fields.
    #[schemars(extend("format" = "cron"))]
    pub cron: Name,
    /// The time zone of `cron`, such as Europe/Berlin.
    #[serde(default = "utc")]
    #[schemars(extend("format" = "time-zone"))]
    pub time_zone: Name,
    /// How long the schedule stays in force.
    #[serde(rename = "for")]
    #[schemars(range(min = 1))]
    pub length: Span,
    /// Replaces the group's `min_nodes`.
    #[serde(rename = "min_nodes")]
    pub min: Option<u32>,
    /// Replaces the group's `max_nodes`.
    #[serde(rename = "max_nodes")]
    pub max: Option<u32>,
    /// Replaces the group's `headroom`.
    pub headroom: Option<Headroom>,
}

fn utc() -> Name {
    "UTC".into()
}
