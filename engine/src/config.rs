//! Settings, already validated. `docs/reference/config.md` describes each.

use alloc::boxed::Box;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Span;
use crate::model::{
    NOTICE_TAINT, Name, Node, NodeTemplate, Operator, Pod, Price, Resources, Taint, TaintEffect,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    pub scan_interval: Span,
    /// Scanned in this order. Names are unique.
    pub groups: Vec<GroupConfig>,
    /// No node is removed, or closed in order to be removed.
    #[serde(default)]
    pub pause_removals: bool,
    /// Nothing is requested, and each scan starts from what another autoscaler has really done.
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub removal: RemovalConfig,
    #[serde(default)]
    pub notices: NoticeConfig,
    #[serde(default)]
    pub rollouts: RolloutConfig,
    #[serde(default)]
    pub packing: PackingConfig,
    /// Makes this engine a node's agent.
    #[serde(default)]
    pub agent: Option<AgentConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            scan_interval: Span::from_secs(60),
            groups: Vec::new(),
            pause_removals: false,
            dry_run: false,
            removal: RemovalConfig::default(),
            notices: NoticeConfig::default(),
            rollouts: RolloutConfig::default(),
            packing: PackingConfig::default(),
            agent: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RemovalConfig {
    /// Over all groups. `None` is no limit.
    pub max_parallel: Option<u32>,
    pub max_parallel_drains: Option<u32>,
    /// For a drain with no deadline. `None` gives each pod its whole grace period.
    pub max_grace: Option<Span>,
    pub eviction_timeout: Span,
    pub detach_timeout: Span,
    pub load_balancer_delay: Span,
    pub hard_drain_timeout: Span,
    pub retry_after: Span,
    pub eviction_lifetime: Span,
}

impl Default for RemovalConfig {
    fn default() -> Self {
        let minutes = |count: i64| Span::from_secs(60 * count);
        Self {
            max_parallel: None,
            max_parallel_drains: None,
            max_grace: None,
            eviction_timeout: minutes(2),
            detach_timeout: minutes(2),
            load_balancer_delay: minutes(1),
            hard_drain_timeout: minutes(5),
            retry_after: minutes(3),
            eviction_lifetime: minutes(2),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NoticeConfig {
    pub enabled: bool,
    /// Without it, the controller takes a doomed node for any other.
    pub early_replacement: bool,
    /// What a forced drain keeps back for system pods and daemons.
    pub system_grace: Span,
    pub lead_time: Span,
    pub advice_lifetime: Span,
    pub drain_on_advice: bool,
    pub drain_on_freeze: bool,
}

impl Default for NoticeConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            early_replacement: true,
            system_grace: Span::from_secs(30),
            lead_time: Span::from_secs(3600),
            advice_lifetime: Span::from_secs(30 * 60),
            drain_on_advice: false,
            drain_on_freeze: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RolloutConfig {
    pub enabled: bool,
    /// With none, all.
    pub namespaces: Vec<Name>,
    /// For a canary that names no `validationMode`.
    pub manual_validation: bool,
    /// Pods get a `nodeName` in place of an affinity.
    pub pins_by_name: bool,
}

impl Default for RolloutConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            namespaces: Vec::new(),
            manual_validation: false,
            pins_by_name: false,
        }
    }
}

impl RolloutConfig {
    pub fn covers(&self, namespace: &Name) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AgentConfig {
    pub node: Name,
    /// All that it will hear from.
    pub sources: Vec<Name>,
    pub mark: NodeMark,
    /// Pods that it leaves alone, as `namespace/name`.
    pub spared: Vec<Name>,
    pub reboots: bool,
}

/// How an agent shows the rest of the cluster that its node is doomed.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupConfig {
    pub name: Name,
    pub label_key: Name,
    pub label_value: Name,
    pub cloud_group: Name,
    /// `None` takes the cloud group's.
    pub limits: Option<Limits>,
    pub dry_mode: bool,
    pub taint_effect: TaintEffect,
    pub max_node_age: Option<Span>,
    pub health_check: Option<HealthCheck>,
    /// Stop buying after this many purchases in a row that launched nothing.
    pub max_unfilled_purchases: Option<u32>,
    /// How long a launched machine counts as on order.
    pub join_timeout: Span,
    pub policy: Policy,
    /// A node that has been closed for this long is drained, if none of its pods objects.
    #[serde(default)]
    pub drain_after: Option<Span>,
    /// How many nodes at a time may be closed for having no room for a daemon.
    #[serde(default)]
    pub rotate_full_nodes: u32,
}

impl GroupConfig {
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

    /// How long the group is left alone after a purchase.
    pub fn cool_down(&self) -> Span {
        self.thresholds().cool_down
    }

    /// A group that packs has thresholds of zero, and no periods.
    pub(crate) fn thresholds(&self) -> &Thresholds {
        static NONE: Thresholds = Thresholds {
            lower_percent: 0,
            upper_percent: 0,
            scale_up_percent: 0,
            slow_rate: 0,
            fast_rate: 0,
            soft_grace: Span::ZERO,
            hard_grace: Span::ZERO,
            cool_down: Span::ZERO,
            scale_on_starve: false,
            exclude_tainted_node_pods: false,
            extra_resources: Vec::new(),
        };
        if let Policy::Threshold(thresholds) = &self.policy { thresholds } else { &NONE }
    }

    /// A group that packs buys for any pod that fits its nodes.
    pub fn may_serve(&self, pod: &Pod) -> bool {
        self.packing().is_some() || self.has_pod(pod)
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HealthCheck {
    pub grace: Span,
    pub newest_percent: u32,
    pub max_unhealthy_percent: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Policy {
    /// Escalator's: keep requests between two percentages of capacity.
    Threshold(Thresholds),
    /// Buy for the pods, and close what they do not need.
    Packing(Box<Packing>),
}

impl Default for Policy {
    fn default() -> Self {
        Self::Threshold(Thresholds::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thresholds {
    pub lower_percent: u32,
    pub upper_percent: u32,
    pub scale_up_percent: u32,
    pub slow_rate: u32,
    pub fast_rate: u32,
    pub soft_grace: Span,
    pub hard_grace: Span,
    pub cool_down: Span,
    pub scale_on_starve: bool,
    pub exclude_tainted_node_pods: bool,
    /// Counted beside CPU and memory.
    pub extra_resources: Vec<Name>,
}

/// For all groups that pack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PackingConfig {
    pub batch_window: Span,
    pub max_batch_window: Span,
    /// The longest that a purchase is put off for room that ending pods will leave.
    pub patience: Span,
    /// Nothing is put off while pods have lately waited longer than this on average.
    pub mean_wait_target: Span,
    pub max_hourly_spend: Option<Price>,
    pub gang_label: Name,
}

impl Default for PackingConfig {
    fn default() -> Self {
        Self {
            batch_window: Span::from_secs(1),
            max_batch_window: Span::from_secs(5),
            patience: Span::from_secs(5 * 60),
            mean_wait_target: Span::from_secs(20),
            max_hourly_spend: None,
            gang_label: "ebbtide.io/gang".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Packing {
    pub empty_after: Span,
    /// The higher is bought from first.
    pub priority: i32,
    pub price: Option<Price>,
    pub template: Option<NodeTemplate>,
    pub zones: Vec<Name>,
    /// The keys of taints that others lift from a new node.
    pub startup_taints: Vec<Name>,
    pub admission_timeout: Span,
    pub unready_after: Span,
    pub max_unready_percent: u32,
    pub headroom: Headroom,
    pub schedules: Vec<Schedule>,
}

impl Default for Packing {
    fn default() -> Self {
        let minutes = |count: i64| Span::from_secs(60 * count);
        Self {
            empty_after: minutes(10),
            priority: 0,
            price: None,
            template: None,
            zones: Vec::new(),
            startup_taints: Vec::new(),
            admission_timeout: minutes(15),
            unready_after: minutes(10),
            max_unready_percent: 33,
            headroom: Headroom::default(),
            schedules: Vec::new(),
        }
    }
}

/// Room that is kept free: for so many pods of one size, and for a share of what pods request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Headroom {
    pub pods: u32,
    pub requests: Resources,
    pub volumes: u32,
    pub percent: u32,
}

/// The engine has no calendar. [`Event::Schedules`](crate::Event::Schedules) says when one is in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Schedule {
    pub name: Name,
    pub cron: Name,
    pub time_zone: Name,
    pub length: Span,
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub headroom: Option<Headroom>,
}
