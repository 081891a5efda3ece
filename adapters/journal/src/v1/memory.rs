//! A checkpoint's memory. Version 1 stored the engine's private types of that time, in which each
//! node and each group had one record for all policies. It left out many fields that were empty.

use serde_json::{Value, json};

use super::json::{at, collect, extract, fill, rename, take};
use super::{config, events, packing, rollouts};

pub(super) fn upgrade(memory: &mut Value) {
    let parts = json!({
        "machines": {},
        "tracker": {"underway": {}, "results": [], "totals": {}, "evictions": {}},
        "load_balancers": {"are_in_use": false, "excluded": {}},
        "agent": {"notices": {"held": {}}, "marks": {"has_had_a_notice": false}, "has_begun": false},
        "rollouts": {"is_blind": false, "daemons": {}, "setting_errors": {}},
    });
    fill(memory, parts);
    split_off_executor(memory);
    split_off_threshold(memory);
    packing::split_off(memory);
    at(memory, "config", config::upgrade);
    at(memory, "records.*", node_record);
    at(memory, "groups.*", group_record);
    at(memory, "clouds.*", cloud_group_state);
    at(memory, "agent", agent);
    at(memory, "rollouts", rollouts::upgrade);
    rename(memory, &[("view_complete", "is_view_complete"), ("groups", "group_records")]);
}

fn node_record(record: &mut Value) {
    let defaults = json!({
        "is_draining": false, "is_full": false, "is_down": false, "awaits_device": false,
        "pods_past_the_taint": [],
    });
    fill(record, defaults);
    at(record, "mark", scale_down_taint);
    at(record, "expected.1", node_change);
    at(record, "pretended", node_change);
    at(record, "setback", |back_off| rename(back_off, &[("count", "failures")]));
    at(record, "doom", |interruption| {
        fill(interruption, json!({"is_being_rebalanced": false}));
        rename(interruption, &[("stamp", "wall_deadline"), ("drained", "is_drained")]);
    });
    const NAMES: &[(&str, &str)] = &[
        ("doom", "interruption"),
        ("last_failure", "last_refusal"),
        ("setback", "back_off"),
        ("pods_past_the_taint", "pods_bound_during_drain"),
        ("mark", "taint"),
        ("is_full", "lacks_capacity_for_daemon"),
        ("expected", "requested"),
        ("pretended", "dry_mode_change"),
    ];
    rename(record, NAMES);
    let parts = json!({
        "health": extract(record, &["unready_since", "is_down"]),
        "attempts": extract(record, &[
            "last_refusal", "last_hold", "back_off", "delayed_since", "pods_bound_during_drain",
        ]),
        "progress": extract(record, &[
            "awaits_device", "admitted", "taint", "is_being_replaced", "lacks_capacity_for_daemon",
            "is_draining", "requested", "dry_mode_change",
        ]),
    });
    fill(record, parts);
}

fn scale_down_taint(taint: &mut Value) {
    rename(taint, &[("is_packings", "has_no_deadline")]);
    fill(taint, json!({"has_no_deadline": false}));
}

fn node_change(change: &mut Value) {
    at(change, "Close", scale_down_taint);
    rename(change, &[("Close", "Taint"), ("Reopen", "Untaint")]);
    rename(change, &[("Undrain", "RemoveDrainTaint"), ("Remove", "Terminate")]);
}

fn group_record(group: &mut Value) {
    rename(group, &[("last_purchase", "last_scale_up")]);
    fill(group, json!({"delta": 0, "usual_daemons": [], "foreign_machines": 0}));
}

fn cloud_group_state(cloud: &mut Value) {
    at(cloud, "reported", events::cloud_group);
    rename(cloud, &[("unfilled_purchases", "unfilled_scale_ups"), ("lost", "given_up")]);
    fill(cloud, json!({"unjoined_since": {}, "next_termination": 0}));
}

fn agent(agent: &mut Value) {
    rename(agent, &[("swept_for", "late_drain_for")]);
    at(agent, "notices", |notices| {
        rename(notices, &[("held", "known"), ("last_news", "last_change")]);
        fill(notices, json!({"last_change": {}}));
    });
    at(agent, "notices.known.*", |notice| {
        rename(
            notice,
            &[("shown", "announced"), ("told", "reported"), ("is_reported", "is_noted")],
        );
    });
}

fn split_off_threshold(memory: &mut Value) {
    let threshold = json!({
        "groups": collect(memory, "groups", take_threshold_group),
        "passed_over": collect(memory, "records", |record| take(record, "passed_over")),
    });
    fill(memory, json!({"threshold": threshold}));
}

fn take_threshold_group(group: &mut Value) -> Value {
    let mut own = extract(group, &["template", "settled_template", "lasting_taints", "sick"]);
    fill(&mut own, extract(group, &["is_starved", "launched_in_vain", "assigned_pods"]));
    fill(&mut own, take(group, "shadow"));
    let defaults = json!({
        "lasting_taints": [], "sick": false, "is_starved": false, "launched_in_vain": {},
        "assigned_pods": [], "wishes": [], "tally": {"agreed": 0, "disagreed": 0},
    });
    fill(&mut own, defaults);
    at(&mut own, "template", events::node_template);
    at(&mut own, "settled_template", events::node_template);
    at(&mut own, "wishes.*", |intended| {
        at(intended, "deed", |deed| rename(deed, &[("Remove", "Terminate"), ("Buy", "Launch")]));
        rename(intended, &[("deed", "action"), ("reported", "is_reported")]);
        fill(intended, json!({"why": ""}));
    });
    rename(&mut own, &[("sick", "is_unhealthy"), ("wishes", "intended"), ("tally", "comparison")]);
    own
}

fn split_off_executor(memory: &mut Value) {
    let mut tracker = take(memory, "tracker");
    let mut evictions = take(&mut tracker, "evictions");
    at(&mut evictions, "*.*.pod", events::pod);
    let mut executor = extract(memory, &["requests", "load_balancers"]);
    let drains = collect(&mut tracker, "underway", |removal| take(removal, "drain"));
    fill(&mut executor, json!({"removals": tracker, "drains": drains}));
    at(&mut executor, "drains.*", |drain| {
        rename(drain, &[("manner", "mode"), ("opened", "evicting_since"), ("wake", "next_step")]);
        fill(drain, json!({"lets_pods_finish": false, "gone": 0, "expects_pods_back": false}));
    });
    at(&mut executor, "requests.open.*.decision", |decision| {
        fill(decision, json!({"purpose": purpose(decision)}));
    });
    fill(memory, json!({"executor": executor, "evictions": evictions}));
}

/// Version 1 had no purpose, and went by the decision's reason instead.
fn purpose(decision: &Value) -> Value {
    let (action, _) = variant(&decision["action"]);
    let (reason, numbers) = variant(&decision["reason"]);
    match (action, reason) {
        (_, "Rollout") => json!({"Rollout": numbers["daemon"]}),
        ("RemoveNode", "Doomed") if numbers["pods"] == 0 => {
            json!({"TerminateInterrupted": "Daemons"})
        }
        ("RemoveNode", "Doomed") => json!({"TerminateInterrupted": "Any"}),
        ("RemoveNode", "DrainTimedOut") => json!({"Terminate": "Any"}),
        ("RemoveNode", "Drained") => json!({"Terminate": "Terminating"}),
        ("RemoveNode", "RetiredAndEmpty") if numbers["stuck_pods"] != 0 => {
            json!({"Terminate": "Terminating"})
        }
        ("RemoveNode", _) => json!({"Terminate": "Daemons"}),
        (_, "ReplacesDoomed") => json!("ReplaceInterrupted"),
        (_, "Notice" | "EvictionRefused" | "PodsDisplaced") => json!("Urgent"),
        (
            "Taint",
            "BelowThreshold" | "AboveMaximum" | "NotNeeded" | "Idle" | "StandInNotNeeded",
        ) => json!("ScaleDown"),
        _ => json!("Routine"),
    }
}

/// The name of an enum's variant, and its fields.
fn variant(value: &Value) -> (&str, &Value) {
    match value.as_object().and_then(|variants| variants.iter().next()) {
        Some((name, fields)) => (name, fields),
        None => (value.as_str().unwrap_or_default(), &Value::Null),
    }
}
