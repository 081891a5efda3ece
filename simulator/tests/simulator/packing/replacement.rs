use super::*;
use crate::kit::run;

#[test]
fn nothing_is_launched_for_a_fallback_group_whose_pods_would_not_all_fit() {
    let small = ("small", "priority: 1", "allocatable: {cpu: 4, memory: 100Gi}");
    let timeline = format!(
        "duration: 4h\ntimeline: [{{at: 0s, stock_out: {{machines: small, for: 20m}}}}, {}, {}]",
        deploy("10s", "light", 1, 1),
        deploy("4m", "heavy", 1, 5)
    );
    let run = run(&[&pools("", &[small, ("large", "", "")]), &timeline], "");
    assert_eq!(run.launches(), ["11 small 1", "11 small -1", "11 large 1"]);
}

#[test]
fn at_its_maximum_a_group_withholds_one_old_node_for_an_hour_at_most() {
    let groups = pool("max_nodes: 2, max_node_age: 1h", "initial: 2");
    let run = run(&[&groups, ANYWHERE], "0,36000,6 0,36000,6 4000,9000,4 4000,9000,4");
    let waits = run.report.total.wait_seconds;
    assert!(waits.mean < 900.0 && (3000.0..3600.0).contains(&waits.max), "{waits:?}");
    assert_eq!(run.report.total.jobs.killed, 0);
}

#[test]
fn a_node_that_cannot_be_terminated_is_untainted_and_says_why_once() {
    let timeline = format!("timeline: [{}]", deploy("0s", "web", 2, 6));
    let groups = pool("max_nodes: 2, max_node_age: 1h", "initial: 2");
    let run = run(&[&groups, &timeline, ANYWHERE], "9000,60,4 9000,60,4");
    assert!(run.longest_wait() < 2.0 && run.times("hold").len() < 10, "{:#?}", run.transcript);
}

#[test]
fn at_the_cap_on_spending_old_nodes_go_one_at_a_time() {
    let group = ("m", "max_node_age: 1h, price_per_hour: 1", "initial: 2");
    let jobs = String::from_iter((0..200).map(|number| format!("{},360,2 ", 60 * number)));
    let run = run(&[&pools("packing: {max_hourly_spend: 2}", &[group]), ANYWHERE], &jobs);
    let total = &run.report.total;
    assert!(total.nodes_removed >= 4 && total.peak_nodes == 2, "{total:?}");
    assert!(!run.whys("spend_capped").is_empty());
}

#[test]
fn a_launch_for_rotation_at_the_minimum_says_so() {
    let run = run(&[&pool("min_nodes: 2, max_node_age: 30m", "initial: 2"), "duration: 1h"], "");
    assert!(run.whys("below_floor").is_empty() && run.whys("replaces_old").len() == 2);
}

#[test]
fn headroom_that_fits_no_node_is_reported() {
    let run = run(&[&pool("headroom: {pods: 2, requests: {cpu: 16}}", ""), "duration: 1h"], "");
    assert!(run.launches().is_empty() && run.whys("headroom_fits_no_node").len() == 1);
}
