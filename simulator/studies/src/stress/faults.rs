//! What goes wrong in a seed's run.

use serde_json::{Value, json};

use super::dice::Dice;
use super::draw::LENGTH;

/// Gives changes for the timeline, each with its seconds after the first.
type Trouble = fn(&mut Dice, &str) -> Vec<(u32, Value)>;

const TROUBLES: [Trouble; 15] = [
    |dice, _| {
        let late = json!({"kind": "late_events", "by": dice.seconds(1..=90)});
        of_a_feed(dice, late, 600)
    },
    |dice, _| lasting(dice, json!({"kind": "repeated_events"}), 900),
    |dice, _| of_a_feed(dice, json!({"kind": "missed_events"}), 200),
    |dice, _| of_a_feed(dice, json!({"kind": "relist"}), 60),
    |dice, _| of_a_share(dice, "failed_actions"),
    |dice, _| of_a_share(dice, "unanswered_actions"),
    |dice, _| {
        let slow = json!({"kind": "slow_cloud", "by": dice.seconds(5..=200)});
        lasting(dice, slow, 900)
    },
    |dice, _| lasting(dice, json!({"kind": "refusing_cloud"}), 600),
    |dice, group| {
        vec![(0, json!({"stock_out": {"machines": group, "for": dice.seconds(30..=900)}}))]
    },
    |dice, _| crash(dice, "controller_crash"),
    |dice, _| {
        let jump = json!({"kind": "clock_jump", "by": dice.seconds(5..=7200), "backwards": dice.one_in(2)});
        lasting(dice, jump, 1200)
    },
    node_edit,
    node_edit,
    notice,
    notice,
];

/// Each run has only some kinds, since one fault can keep another from mattering.
pub(super) fn timeline(dice: &mut Dice, groups: &[&str]) -> Vec<(u32, Value)> {
    let (rarity, mut timeline) = (dice.pick(&[2, 3, 6]), Vec::new());
    for trouble in TROUBLES {
        for _ in 0..if dice.one_in(rarity) { dice.within(1..=3) } else { 0 } {
            let (at, group) = (dice.within(1..=LENGTH), dice.pick(groups));
            let changes = trouble(dice, group).into_iter();
            timeline.extend(changes.map(|(later, change)| (LENGTH.min(at + later), change)));
        }
    }
    timeline
}

fn lasting(dice: &mut Dice, mut fault: Value, longest: u32) -> Vec<(u32, Value)> {
    fault["for"] = dice.seconds(1..=longest).into();
    vec![(0, json!({"fault": fault}))]
}

fn of_a_feed(dice: &mut Dice, mut fault: Value, longest: u32) -> Vec<(u32, Value)> {
    if !dice.one_in(4) {
        fault["of"] = dice.pick(&["nodes", "nodes", "pods", "pods", "daemons", "others"]).into();
    }
    lasting(dice, fault, longest)
}

fn of_a_share(dice: &mut Dice, kind: &str) -> Vec<(u32, Value)> {
    let fault = json!({"kind": kind, "share": dice.pick(&[0.3, 0.7, 1.0])});
    lasting(dice, fault, 600)
}

fn crash(dice: &mut Dice, kind: &str) -> Vec<(u32, Value)> {
    let (fault, longest) =
        (json!({"kind": kind, "journal": dice.one_in(2)}), dice.pick(&[5, 30, 400]));
    lasting(dice, fault, longest)
}

fn node_edit(dice: &mut Dice, _: &str) -> Vec<(u32, Value)> {
    let edit = dice.pick(&["taint", "untaint", "untaint", "close", "force", "cordon", "protect"]);
    lasting(dice, json!({"kind": "node_edit", "do": edit}), 900)
}

fn notice(dice: &mut Dice, group: &str) -> Vec<(u32, Value)> {
    // A long notice leaves jobs the time to finish.
    let within = if dice.one_in(6) { dice.within(900..=2400) } else { dice.pick(&[30, 120, 300]) };
    let mut notice = match dice.within(1..=6) {
        1 => json!({"kind": "loss"}),
        2 => json!({"kind": "rebalance"}),
        3 => {
            json!({"kind": "maintenance", "within": format!("{within}s"), "downtime": dice.seconds(10..=300)})
        }
        _ => json!({"within": format!("{within}s")}),
    };
    notice["machines"] = group.into();
    let mut changes = vec![(0, json!({"notice": notice}))];
    if dice.one_in(3) {
        changes.push((dice.within(1..=within), json!({"withdraw": {"machines": group}})));
    }
    // An agent works for only a few moments, which other faults would seldom meet.
    if dice.one_in(3) {
        let kind = dice.pick(&["failed_actions", "unanswered_actions"]);
        changes.splice(0..0, of_a_share(dice, kind));
    }
    if dice.one_in(2) {
        let later = dice.within(0..=within);
        changes.extend(crash(dice, "agent_crash").into_iter().map(|(_, crash)| (later, crash)));
    }
    changes
}
