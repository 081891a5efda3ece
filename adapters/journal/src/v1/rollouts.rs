//! The memory of rollouts, which has kept its layout and changed only its names.

use serde_json::{Value, json};

use super::json::{at, fill, rename};

pub(super) fn upgrade(rollouts: &mut Value) {
    rename(rollouts, &[("is_blind", "is_view_stale"), ("next_sweep", "next_taint_cleanup")]);
    at(rollouts, "daemons.*", daemon);
}

fn daemon(daemon: &mut Value) {
    const NAMES: &[(&str, &str)] = &[
        ("next_pass", "next_reconcile"),
        ("rests_until", "throttled_until"),
        ("course", "progress"),
        ("mirrored", "pod_template_hash"),
        ("watches_room", "depends_on_capacity"),
        ("told", "reported"),
    ];
    rename(daemon, NAMES);
    fill(daemon, json!({"depends_on_capacity": false, "is_stuck": false, "reported": []}));
    at(daemon, "progress.failure", |failure| rename(failure, &[("is_undone", "is_reverted")]));
    at(daemon, "progress.canary", |canary| {
        rename(canary, &[("is_followed", "has_observed_pods")]);
        fill(canary, json!({"has_observed_pods": false}));
        at(canary, "nodes.*", |pod| rename(pod, &[("spell", "readiness")]));
    });
    at(daemon, "nodes.*", node);
}

fn node(node: &mut Value) {
    const NAMES: &[(&str, &str)] = &[
        ("awaited_pod", "expected_pod"),
        ("awaited_taint", "expected_taint"),
        ("overdue", "stuck_at"),
        ("is_newcomer", "is_new"),
        ("is_owed_a_pod", "needs_replacement"),
        ("told_no_room", "reported_no_capacity"),
        ("is_crowded", "is_full"),
    ];
    rename(node, NAMES);
    let defaults = json!({
        "relabelled": {}, "stuck_at": {}, "is_new": false, "needs_replacement": false,
        "is_full": false,
    });
    fill(node, defaults);
}
