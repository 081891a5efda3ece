//! A daemon's `spec.strategy`, and the defaults that the controller writes into it.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Allowance, CanaryRules, Strategy};
use serde_json::{Value, json};

use crate::input::{BadInput, Field};
use crate::manifests::disruption::read_allowance;
use crate::manifests::formats::read_duration;
use crate::manifests::metadata::names;
use crate::manifests::selectors::read_node_selector;

fn count(field: Field<'_>) -> Result<u32, BadInput> {
    field.integer(0..=i32::MAX as u32)
}

pub(super) fn read_strategy(field: Field<'_>) -> Result<Strategy, BadInput> {
    let (rolling, mut read) = (field.map()?.get("rollingUpdate").map()?, Strategy::default());
    read.frequency = field.get("reconcileFrequency").or(read.frequency, zero_or_more)?;
    read.max_unavailable =
        rolling.get("maxUnavailable").or(read.max_unavailable, read_allowance)?;
    read.max_stuck = rolling.get("maxPodSchedulerFailure").or(read.max_stuck, read_allowance)?;
    // With 0 in either, pods would be deleted and never made again.
    read.max_creations = rolling
        .get("maxParallelPodCreation")
        .or(read.max_creations, |f| f.integer(1..=i32::MAX as u32))?;
    read.slow_start_increase =
        rolling.get("slowStartAdditiveIncrease").or(read.slow_start_increase, |f| {
            match read_allowance(f)? {
                Allowance::Count(0) | Allowance::Percent(0) => Err(f.expected("more than 0")),
                increase => Ok(increase),
            }
        })?;
    read.slow_start_interval =
        rolling.get("slowStartIntervalDuration").or(read.slow_start_interval, period)?;
    read.canary = field.get("canary").optional(read_canary)?;
    Ok(read)
}

fn read_canary(field: Field<'_>) -> Result<CanaryRules, BadInput> {
    let (pause, fail) = (field.map()?.get("autoPause").map()?, field.get("autoFail").map()?);
    let mut read = CanaryRules::default();
    read.replicas = field.get("replicas").or(read.replicas, read_allowance)?;
    read.selector = read_node_selector(field.get("nodeSelector"))?;
    read.spread_keys = names(field.get("nodeAntiAffinityKeys"))?;
    read.is_manual =
        field.get("validationMode").optional(|f| f.choice(&[("auto", false), ("manual", true)]))?;
    read.duration = field.get("duration").optional(zero_or_more)?;
    read.quiet_duration = field.get("noRestartsDuration").optional(zero_or_more)?;
    read.auto_pause = pause.get("enabled").or(read.auto_pause, Field::flag)?;
    read.pause_restarts = pause.get("maxRestarts").or(read.pause_restarts, count)?;
    read.max_slow_start = pause.get("maxSlowStartDuration").optional(zero_or_more)?;
    read.auto_fail = fail.get("enabled").or(read.auto_fail, Field::flag)?;
    read.fail_restarts = fail.get("maxRestarts").or(read.fail_restarts, count)?;
    read.max_restarts_duration = fail.get("maxRestartsDuration").optional(zero_or_more)?;
    read.timeout = fail.get("canaryTimeout").optional(zero_or_more)?;
    Ok(read)
}

/// A merge patch for `spec`, which is empty if that has every default. `is_manual` is the mode of
/// a canary that names none.
pub fn defaults_patch(spec: Field<'_>, is_manual: bool) -> Value {
    let (strategy, rules) = (Strategy::default(), CanaryRules::default());
    let number = |allowance: Allowance| allowance.rounded_up(0);
    let mut defaults = json!({
        "reconcileFrequency": strategy.frequency.to_string(),
        "rollingUpdate": {
            "maxUnavailable": number(strategy.max_unavailable),
            "maxPodSchedulerFailure": number(strategy.max_stuck),
            "maxParallelPodCreation": strategy.max_creations,
            "slowStartIntervalDuration": strategy.slow_start_interval.to_string(),
            "slowStartAdditiveIncrease": number(strategy.slow_start_increase),
        },
    });
    let canary = spec.get("strategy").get("canary");
    if canary.is_present() {
        let mode = canary.get("validationMode").as_text().unwrap_or(if is_manual {
            "manual"
        } else {
            "auto"
        });
        defaults["canary"] = json!({
            "replicas": number(rules.replicas),
            "nodeSelector": {},
            "validationMode": mode,
            "autoPause": {"enabled": rules.auto_pause, "maxRestarts": rules.pause_restarts},
            "autoFail": {"enabled": rules.auto_fail, "maxRestarts": rules.fail_restarts},
        });
        if mode == "auto" {
            defaults["canary"]["duration"] = rules.duration().to_string().into();
            defaults["canary"]["noRestartsDuration"] = rules.quiet_duration().to_string().into();
        }
    }
    let mut patch = missing(spec, json!({"strategy": defaults})).unwrap_or_else(|| json!({}));
    if spec.get("template").get("metadata").get("name").is_present() {
        patch["template"] = json!({"metadata": {"name": null}});
    }
    patch
}

pub(super) fn lacks_defaults(spec: Field<'_>) -> bool {
    defaults_patch(spec, false) != json!({})
}

/// The part of `defaults` that `field` does not have.
fn missing(field: Field<'_>, defaults: Value) -> Option<Value> {
    let (true, Value::Object(entries)) = (field.is_present(), &defaults) else {
        return (!field.is_present()).then_some(defaults);
    };
    let lacking = entries
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), missing(field.get(key), value.clone())?)));
    let lacking = serde_json::Map::from_iter(lacking);
    (!lacking.is_empty()).then_some(Value::Object(lacking))
}

fn period(field: Field<'_>) -> Result<Span, BadInput> {
    read_duration(field, 1..=i64::MAX).map(Span::from_millis)
}

fn zero_or_more(field: Field<'_>) -> Result<Span, BadInput> {
    read_duration(field, 0..=i64::MAX).map(Span::from_millis)
}
