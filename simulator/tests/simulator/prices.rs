//! Committed and spot machines in one cloud group.

use crate::kit::*;

#[test]
fn a_commitment_is_paid_in_full_and_covers_the_first_machines() {
    let cost = |nodes: u32| {
        let terms = format!(
            "initial: 3, price_per_hour: 10, committed: {{nodes: {nodes}, price_per_hour: 6}}"
        );
        run(&[&machines(&terms), "duration: 1h"], "").report.total.cost
    };
    assert_eq!([0, 2, 3, 5].map(cost), [30.0, 22.0, 18.0, 30.0]);
}

#[test]
fn only_the_spot_share_is_cheap_and_only_it_is_reclaimed() {
    let terms = |share: &str| {
        machines(&format!(
            "initial: 10, price_per_hour: 10, spot: {{share: {share}, price_per_hour: 3}}, disruptions: [{{rate: 1/h, within: 0s}}]"
        ))
    };
    let [none, most] =
        ["0", "0.7"].map(|share| run(&[&terms(share), "duration: 100h"], "").report.total);
    assert_eq!((none.cost, none.disruptions.notices), (10_000.0, 0));
    assert_eq!((most.cost, most.spot_node_hours), (5100.0, 700.0));
    assert!((620..780).contains(&most.disruptions.notices), "{most:?}");
}

#[test]
fn a_notice_may_name_a_group_and_interrupts_a_new_node_each_time() {
    let notice = "{at: 1m, notice: {machines: m, within: 1m}}";
    let timeline = format!("duration: 1h\ntimeline: [{notice}, {notice}]");
    let total = run(&[&machines("initial: 3, boot_time: 30m"), &timeline], "").report.total;
    assert_eq!(
        (total.disruptions.nodes_lost, total.node_hours, total.joined_node_hours),
        (2, 3.0, 2.0)
    );
}
