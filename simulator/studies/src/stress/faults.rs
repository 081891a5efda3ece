//! Generates the faults of a seed's run.

use serde_json::{Value, json};

use super::LENGTH;
use super::rng::Rng;

/// Generates the timeline entries of one fault, each with its offset in seconds.
type FaultGenerator = fn(&mut Rng, &str) -> Vec<(u32, Value)>;

const GENERATORS: [FaultGenerator; 15] = [
    |rng, _| {
        let late = json!({"kind": "late_events", "by": rng.seconds(1..=90)});
        watch_fault(rng, late, 600)
    },
    |rng, _| lasting(rng, json!({"kind": "repeated_events"}), 900),
    |rng, _| watch_fault(rng, json!({"kind": "missed_events"}), 200),
    |rng, _| watch_fault(rng, json!({"kind": "relist"}), 60),
    |rng, _| action_fault(rng, "failed_actions"),
    |rng, _| action_fault(rng, "unanswered_actions"),
    |rng, _| {
        let slow = json!({"kind": "slow_cloud", "by": rng.seconds(5..=200)});
        lasting(rng, slow, 900)
    },
    |rng, _| lasting(rng, json!({"kind": "refusing_cloud"}), 600),
    |rng, group| vec![(0, json!({"stock_out": {"machines": group, "for": rng.seconds(30..=900)}}))],
    |rng, _| crash(rng, "controller_crash"),
    |rng, _| {
        let jump =
            json!({"kind": "clock_jump", "by": rng.seconds(5..=7200), "backwards": rng.one_in(2)});
        lasting(rng, jump, 1200)
    },
    node_edit,
    node_edit,
    notice,
    notice,
];

/// Each run has only some kinds of fault, because one fault can mask another.
pub(super) fn timeline(rng: &mut Rng, groups: &[&str]) -> Vec<(u32, Value)> {
    let rarity = rng.pick(&[2, 3, 6]);
    let mut timeline = Vec::new();
    for generate in GENERATORS {
        for _ in 0..if rng.one_in(rarity) { rng.within(1..=3) } else { 0 } {
            let at = rng.within(1..=LENGTH);
            let group = rng.pick(groups);
            let changes = generate(rng, group).into_iter();
            timeline.extend(changes.map(|(offset, change)| (LENGTH.min(at + offset), change)));
        }
    }
    timeline
}

fn lasting(rng: &mut Rng, mut fault: Value, longest: u32) -> Vec<(u32, Value)> {
    fault["for"] = rng.seconds(1..=longest).into();
    vec![(0, json!({"fault": fault}))]
}

fn watch_fault(rng: &mut Rng, mut fault: Value, longest: u32) -> Vec<(u32, Value)> {
    if !rng.one_in(4) {
        fault["of"] = rng.pick(&["nodes", "nodes", "pods", "pods", "daemons", "others"]).into();
    }
    lasting(rng, fault, longest)
}

fn action_fault(rng: &mut Rng, kind: &str) -> Vec<(u32, Value)> {
    let fault = json!({"kind": kind, "share": rng.pick(&[0.3, 0.7, 1.0])});
    lasting(rng, fault, 600)
}

fn crash(rng: &mut Rng, kind: &str) -> Vec<(u32, Value)> {
    let fault = json!({"kind": kind, "journal": rng.one_in(2)});
    let longest = rng.pick(&[5, 30, 400]);
    lasting(rng, fault, longest)
}

fn node_edit(rng: &mut Rng, _: &str) -> Vec<(u32, Value)> {
    let edit = rng.pick(&["taint", "untaint", "untaint", "close", "force", "cordon", "protect"]);
    lasting(rng, json!({"kind": "node_edit", "do": edit}), 900)
}

fn notice(rng: &mut Rng, group: &str) -> Vec<(u32, Value)> {
    // A long notice gives jobs time to finish.
    let within = if rng.one_in(6) { rng.within(900..=2400) } else { rng.pick(&[30, 120, 300]) };
    let mut notice = match rng.within(1..=6) {
        1 => json!({"kind": "loss"}),
        2 => json!({"kind": "rebalance"}),
        3 => {
            json!({"kind": "maintenance", "within": format!("{within}s"), "downtime": rng.seconds(10..=300)})
        }
        _ => json!({"within": format!("{within}s")}),
    };
    notice["machines"] = group.into();
    let mut changes = vec![(0, json!({"notice": notice}))];
    if rng.one_in(3) {
        changes.push((rng.within(1..=within), json!({"withdraw": {"machines": group}})));
    }
    // An agent is active only briefly, so faults at random times would seldom hit it.
    if rng.one_in(3) {
        let kind = rng.pick(&["failed_actions", "unanswered_actions"]);
        changes.splice(0..0, action_fault(rng, kind));
    }
    if rng.one_in(2) {
        let offset = rng.within(0..=within);
        changes.extend(crash(rng, "agent_crash").into_iter().map(|(_, crash)| (offset, crash)));
    }
    changes
}
