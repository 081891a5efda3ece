//! The settings of the Karpenter model, under the names that Karpenter gives them.

use std::collections::BTreeMap;

use ebbtide_engine::Span;
use ebbtide_engine::model::{Allowance, CPU, Name};
use ebbtide_formats::input::{BadInput, Field};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// The key of a NodePool's `limits` that counts nodes.
pub(crate) const NODES: &str = "nodes";
const SPOT_TO_SPOT: &str = "SpotToSpotConsolidation";
const OTHER_GATES: [&str; 5] =
    ["NodeRepair", "NodeOverlay", "ReservedCapacity", "StaticCapacity", "CapacityBuffer"];

#[derive(Clone, Debug, SmartDefault, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct NodePool {
    pub consolidation_policy: ConsolidationPolicy,
    /// How long a node has had no pod come or go before it is consolidated, or `Never`.
    #[default(Some(Span::ZERO))]
    #[schemars(extend("x-off" = "Never"))]
    pub consolidate_after: Option<Span>,
    /// The default is one budget of 10%.
    #[default(vec![Budget::default()])]
    pub budgets: Vec<Budget>,
    /// Caps on the pool's capacity, and on its `nodes`. The default is the group's `max_resources`.
    #[schemars(extend("format" = "pool-limits"))]
    pub limits: Option<BTreeMap<Name, i64>>,
    /// The pool with the highest is tried first. The default is the group's `priority`.
    #[schemars(range(max = 100))]
    pub weight: Option<u32>,
    /// The age at which a node is drained and terminated, or `Never`.
    #[default(Some(Span::from_secs(720 * 3600)))]
    #[schemars(range(min = 60_000), extend("x-off" = "Never"))]
    pub expire_after: Option<Span>,
    /// The longest that a drain takes. The default is no limit.
    pub termination_grace_period: Option<Span>,
    /// By the key of a requirement, how many of its values a NodeClaim must still allow.
    pub min_values: BTreeMap<Name, u32>,
    /// The name of the pool's EC2NodeClass, for `plan --write`. No run depends on it.
    node_class: Option<Name>,
    /// The size of a static pool, which is not modelled.
    replicas: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ConsolidationPolicy {
    #[default]
    WhenEmptyOrUnderutilized,
    WhenEmpty,
    Balanced,
}

#[derive(Clone, Debug, SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Budget {
    /// How many nodes may be disrupted at once: a count, or a percentage that is rounded up.
    #[default(Allowance::Percent(10))]
    #[schemars(with = "String", extend("format" = "allowance"))]
    pub nodes: Allowance,
    /// The default is all reasons.
    pub reasons: Vec<DisruptionReason>,
    /// When the budget comes into force, as five cron fields in UTC. The default is always.
    #[schemars(extend("format" = "cron"))]
    pub schedule: Option<Name>,
    /// How long it then stays in force.
    pub duration: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DisruptionReason {
    Empty,
    Underutilized,
    Drifted,
}

#[derive(Clone, Debug, SmartDefault, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[schemars(deny_unknown_fields)]
pub(crate) struct Flags {
    /// A batch of pending pods ends when no pod has come for this long.
    #[default(Span::from_secs(1))]
    pub batch_idle_duration: Span,
    /// The longest that a batch lasts.
    #[default(Span::from_secs(10))]
    pub batch_max_duration: Span,
    /// Whether pods' preferences start as requirements.
    pub preference_policy: PreferencePolicy,
    pub min_values_policy: MinValuesPolicy,
    /// Such as `SpotToSpotConsolidation=true`, with commas between several.
    feature_gates: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum PreferencePolicy {
    #[default]
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum MinValuesPolicy {
    #[default]
    Strict,
    BestEffort,
}

impl NodePool {
    pub(super) fn check(&self, field: Field<'_>) -> Result<(), BadInput> {
        for (budget, field) in self.budgets.iter().zip(field.get("budgets").items()?) {
            if budget.schedule.is_some() != budget.duration.is_some() {
                return Err(field.expected("`schedule` and `duration` together, or neither"));
            }
        }
        Ok(())
    }

    pub(super) fn not_modelled(&self) -> Vec<Name> {
        let is_balanced = self.consolidation_policy == ConsolidationPolicy::Balanced;
        let balanced = is_balanced.then_some("Karpenter's consolidationPolicy Balanced");
        let replicas = self.replicas.map(|_| "Karpenter's static pools");
        balanced.into_iter().chain(replicas).map(Name::from).collect()
    }
}

impl Flags {
    /// Each gate's name, and its value unless that is no switch.
    fn gates(&self) -> impl Iterator<Item = (&str, Option<bool>)> {
        let gates = self.feature_gates.split(',').map(str::trim).filter(|gate| !gate.is_empty());
        gates.map(|gate| {
            let (name, value) = gate.split_once('=').unwrap_or((gate, ""));
            (name.trim(), value.trim().to_lowercase().parse().ok())
        })
    }

    pub(crate) fn consolidates_spot_to_spot(&self) -> bool {
        self.gates().any(|gate| gate == (SPOT_TO_SPOT, Some(true)))
    }

    pub(super) fn check(&self, field: Field<'_>) -> Result<(), BadInput> {
        let is_known = |name| name == SPOT_TO_SPOT || OTHER_GATES.contains(&name);
        if self.gates().all(|(name, value)| is_known(name) && value.is_some()) {
            return Ok(());
        }
        Err(field.get("feature-gates").expected(format_args!(
            "NAME=true or NAME=false for any of {SPOT_TO_SPOT}, {}",
            OTHER_GATES.join(", ")
        )))
    }

    pub(super) fn not_modelled(&self) -> impl Iterator<Item = Name> {
        let others =
            self.gates().filter(|&(name, is_on)| name != SPOT_TO_SPOT && is_on == Some(true));
        others.map(|(name, _)| format!("Karpenter's feature gate {name}").into())
    }
}

/// Gives CPU in millicores.
pub(super) fn read_limits(field: Field<'_>) -> Result<serde_json::Value, BadInput> {
    let limits = field.distinct()?.entries()?.map(|(name, amount)| {
        if ![CPU, "memory", "ephemeral-storage", "pods", NODES].contains(&name) && !name.contains('/') {
            return Err(amount.error(
                "is not a resource; expected cpu, memory, nodes, or a name with a domain, such as nvidia.com/gpu",
            ));
        }
        Ok((name, amount.quantity(if name == CPU { 1000 } else { 1 })?))
    });
    limits.collect()
}
