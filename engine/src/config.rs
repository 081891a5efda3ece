//! Settings, already validated. `docs/config.md` describes each.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Span;
use crate::model::{Name, Node, Operator, OwnerKind, Pod, TaintEffect};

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
}

impl Default for Config {
    fn default() -> Self {
        Self {
            scan_interval: Span::from_secs(60),
            groups: Vec::new(),
            pause_removals: false,
            dry_run: false,
        }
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
}

impl GroupConfig {
    pub fn has_node(&self, node: &Node) -> bool {
        node.labels.get(&self.label_key) == Some(&self.label_value)
    }

    /// Whether the pod is this group's demand. Where it runs does not matter, and it may be the
    /// demand of other groups too.
    pub fn has_pod(&self, pod: &Pod) -> bool {
        if pod.is_finished() || pod.is_owned_by(OwnerKind::DaemonSet) {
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

    pub(crate) fn thresholds(&self) -> &Thresholds {
        let Policy::Threshold(thresholds) = &self.policy;
        thresholds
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
