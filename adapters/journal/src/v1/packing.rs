//! The packing policy's memory, which version 1 spread over the records of nodes and groups.

use serde_json::{Value, json};

use super::events;
use super::json::{at, collect, extract, fill, rename, take};

pub(super) fn split_off(memory: &mut Value) {
    let mut packing = json!({
        "groups": collect(memory, "groups", |group| take(group, "supply")),
        "nodes": collect(memory, "records", take_node),
    });
    fill(&mut packing, take(memory, "packing"));
    let defaults = json!({
        "rests_until": 0, "last_review": 0, "waiting": {}, "doubts": {},
        "told": [], "stuck": [], "schedules": [], "left_to_thresholds": [],
    });
    fill(&mut packing, defaults);
    // It was for all groups together, and each group now learns its own.
    take(&mut packing, "wait_budget");
    at(&mut packing, "groups.*", group);
    at(&mut packing, "doubts.*", pod_back_off);
    const NAMES: &[(&str, &str)] = &[
        ("arrivals_due", "next_plan_for_pods"),
        ("rests_until", "plan_stands_until"),
        ("doubts", "pod_back_offs"),
        ("told", "reported_unschedulable"),
        ("stuck", "failing_attachments"),
        ("left_to_thresholds", "released_pods"),
    ];
    rename(&mut packing, NAMES);
    let of_all = extract(
        &mut packing,
        &[
            "next_check",
            "next_plan_for_pods",
            "next_plan",
            "next_review",
            "last_review",
            "plan_stands_until",
        ],
    );
    fill(&mut packing, json!({"timers": {"of_all": of_all, "by_group": {}}}));
    fill(memory, extract(&mut packing, &["schedules", "released_pods"]));
    fill(memory, json!({"packing": packing}));
}

/// Two of the fields stay in the node's record, since they are now part of its state.
fn take_node(record: &mut Value) -> Value {
    let mut node = take(record, "usage");
    const NAMES: &[(&str, &str)] = &[
        ("has_served", "has_had_pods"),
        ("stays_open_until", "no_taint_before"),
        ("is_retired", "is_being_replaced"),
        ("is_sound", "is_replaced_while_healthy"),
        ("reprieved_until", "no_rotation_before"),
        ("stands_in_for", "fallback_for"),
    ];
    rename(&mut node, NAMES);
    let defaults = json!({
        "native_taints": [], "has_had_pods": false, "is_replaced_while_healthy": false,
        "no_rotation_before": 0, "next_move": 0, "move_attempts": 0,
    });
    fill(&mut node, defaults);
    fill(record, extract(&mut node, &["admitted", "is_being_replaced"]));
    fill(record, json!({"is_being_replaced": false}));
    node
}

fn group(group: &mut Value) {
    const NAMES: &[(&str, &str)] = &[
        ("has_doubtful_taints", "has_unconfirmed_taints"),
        ("strikes", "back_offs"),
        ("unjoined", "failed_launches"),
        ("stands_in_for", "fallback_for"),
        ("put_off_since", "delayed_since"),
    ];
    rename(group, NAMES);
    fill(group, json!({"keeps_failed_launches": false, "has_unconfirmed_taints": false}));
    at(group, "learned.0", events::node_template);
    at(group, "described.0", events::node_template);
    at(group, "turnover", |turnover| {
        let periods = take(turnover, "periods");
        // Of a size, only its weight is read, and the weight of millicores is their number.
        let freed = |period: &Value| json!([period[1], 0, 0, period[0], 0]);
        fill(turnover, json!({"latest": freed(&periods[0]), "previous": freed(&periods[1])}));
    });
}

fn pod_back_off(back_off: &mut Value) {
    rename(back_off, &[("has_room_since", "fits_since"), ("shuns", "times_not_scheduled")]);
    rename(back_off, &[("wasted", "wasted_nodes"), ("shunned", "until")]);
    let defaults = json!({"is_running": false, "needs_a_zone": false, "wasted_earlier": 0, "wasted_rounds": 0});
    fill(back_off, defaults);
}
