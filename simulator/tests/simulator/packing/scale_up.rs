use super::*;
use crate::kit::run;

const GPUS: &str = "allocatable: {cpu: 10, memory: 100Gi, nvidia.com/gpu: 8}";

#[test]
fn a_burst_of_mixed_sizes_gets_one_launch_of_the_fewest_nodes() {
    let run = run(&[&pool("", ""), ANYWHERE], &"10,100,7 10,100,3 10,100,5 10,100,5 ".repeat(3));
    assert_eq!(run.launches()[0], "11 m 6");
    assert_eq!(run.report.total.jobs.completed, 12);
}

#[test]
fn free_capacity_on_a_launching_node_is_used_before_another_is_launched() {
    let run = run(&[&pool("", ""), ANYWHERE], "10,100,4 30,100,4 50,100,4");
    assert_eq!(run.launches(), ["11 m 1", "51 m 1"]);
}

#[test]
fn the_price_of_what_a_node_would_hold_decides_unless_a_priority_does() {
    let large = "allocatable: {cpu: 40, memory: 100Gi}, price_per_hour: 3";
    let choose = |priority, jobs: usize| {
        let groups = pools("", &[("small", "", "price_per_hour: 1"), ("large", priority, large)]);
        run(&[&groups, ANYWHERE], &"10,100,10 ".repeat(jobs)).launches()
    };
    assert_eq!(choose("", 1), ["11 small 1"]);
    assert_eq!(choose("", 5), ["11 small 1", "11 large 1"]);
    assert_eq!(choose("priority: 1", 1), ["11 large 1"]);
}

#[test]
fn a_pod_with_no_gpu_launches_no_gpu_node_while_another_group_would_do() {
    let launch = |cpu| {
        let groups = pools("", &[("gpu", "priority: 9", GPUS), ("cpu", "max_nodes: 1", cpu)]);
        run(&[&groups, ANYWHERE], "10,100,9 10,100,9").launches()
    };
    assert_eq!(launch(""), ["11 cpu 1"]);
    assert_eq!(launch("allocatable: {cpu: 4, memory: 9Gi}"), ["11 gpu 2"]);
}

fn spot_and_on_demand(spot: &str) -> String {
    pools("", &[("spot", "priority: 1, node_join_timeout: 5m", spot), ("od", "", "")])
}

#[test]
fn a_stock_out_is_cancelled_and_falls_back_at_once_and_later_work_returns() {
    let timeline = "timeline: [{at: 0s, stock_out: {machines: spot, for: 20m}}]";
    let run = run(&[&spot_and_on_demand(""), timeline, ANYWHERE], "10,300,10 3610,100,10");
    assert_eq!(run.launches()[..3], ["11 spot 1", "11 spot -1", "11 od 1"]);
    assert_eq!(run.launches().last().unwrap(), "3611 spot 1");
    assert!(run.whys("launch_failed")[0].ends_with("it is out of stock"));
    assert_eq!(run.longest_wait(), 61.0);
}

#[test]
fn steady_work_moves_back_from_a_fallback_group_with_no_job_killed() {
    let timeline = "timeline: [{at: 0s, stock_out: {machines: spot, for: 20m}}]";
    let jobs = String::from_iter((0..100).map(|number| format!("{},200,1 ", 10 + 60 * number)));
    let run = run(&[&spot_and_on_demand(""), timeline, ANYWHERE], &jobs);
    let [spot, od] = ["spot", "od"].map(|group| run.report.groups[group].node_hours);
    assert!(od < 0.7 && spot > 1.0 && run.report.total.jobs.killed == 0, "{od} {spot}");
}

#[test]
fn what_a_quota_refuses_is_launched_elsewhere() {
    let run = run(&[&spot_and_on_demand("quota: 2"), ANYWHERE], &"10,30,10 ".repeat(5));
    assert_eq!(run.launches(), ["11 spot 5", "11 spot -3", "11 od 3"]);
}

#[test]
fn a_machine_that_never_joins_is_terminated_and_another_group_is_tried() {
    let run = run(&[&spot_and_on_demand("never_join: 1"), ANYWHERE], "10,30,10");
    assert_eq!(
        (run.launches(), run.times("remove_machine")),
        (vec!["11 spot 1".into(), "311 od 1".into()], vec![311.0])
    );
    assert_eq!(run.report.total.held_up_seconds.not_delivered, 300.0);
}

#[test]
fn the_cap_on_spending_holds_and_says_so() {
    let groups = pools("packing: {max_hourly_spend: 2.5}", &[("m", "price_per_hour: 1", "")]);
    let run = run(&[&groups, ANYWHERE], &"10,100,10 ".repeat(4));
    assert_eq!((run.launches(), run.report.total.jobs.completed), (vec!["11 m 2".into()], 4));
    assert_eq!(
        run.whys("spend_capped")[0],
        "spending is 2 an hour, another node costs 1, and the cap is 2.5"
    );
}

#[test]
fn a_gang_gets_all_its_nodes_or_none() {
    let gang =
        "workloads: [{trace: jobs.csv, template: {metadata: {labels: {ebbtide.io/gang: g}}}}]";
    let launch = |max| run(&[&pool(max, ""), gang], &"10,100,10 ".repeat(4));
    assert_eq!(launch("max_nodes: 4").launches(), ["11 m 4"]);
    let short = launch("max_nodes: 3");
    assert!(
        short.launches().is_empty()
            && short.whys("unserved")[0].contains("not all of gang default/g")
    );
}

#[test]
fn headroom_is_launched_ahead_and_launched_again_once_it_is_used() {
    let group = pool("headroom: {pods: 3, requests: {cpu: 4}}", "");
    let run = run(&[&group, ANYWHERE], "3600,600,10 3600,600,4");
    assert_eq!(
        (run.launches(), run.longest_wait()),
        (vec!["0 m 2".into(), "3600 m 1".into()], 0.0)
    );
}

#[test]
fn headroom_in_percent_follows_the_load() {
    let run = run(&[&pool("headroom: {percent: 50}", ""), ANYWHERE], &"10,3000,10 ".repeat(4));
    assert_eq!((run.report.total.peak_nodes, run.report.total.nodes_removed), (6, 0));
}

#[test]
fn a_schedule_raises_the_minimum_in_its_own_time_zone() {
    let office = "schedules: [{name: office, cron: '0 8 * * *', time_zone: Asia/Tokyo, for: 2h, min_nodes: 3}]";
    let run = run(&[&pool(office, ""), "start: 2026-03-02T22:00:00Z\nduration: 5h"], "");
    assert_eq!(run.launches(), ["3600 m 3"]);
    let removals = run.times("remove_node");
    assert!(
        removals.len() == 3 && removals.iter().all(|t| (10_800.0..=11_400.0).contains(t)),
        "{removals:?}"
    );
}

#[test]
fn no_node_is_launched_for_a_queue_that_ending_jobs_clear_sooner() {
    let jobs =
        String::from_iter((0..200).map(|number| format!("{},95,1 ", 10 * number))) + "1501,5,1";
    let launched = |config: &str| {
        run(&[&pools(config, &[("m", "remove_empty_after: 10m", "initial: 1")]), ANYWHERE], &jobs)
            .launches()
            .len()
    };
    let settings = [
        "patience: 5m",
        "mean_wait_target: 5m",
        "patience: 0s",
        "patience: 5m, mean_wait_target: 0s",
    ];
    let [stated, learned, none, no_target] =
        settings.map(|own| launched(&format!("packing: {{{own}}}")));
    assert!(
        stated + learned == 0 && none > 0 && no_target > 0,
        "{stated} {learned} {none} {no_target}"
    );
}

#[test]
fn a_machine_costs_at_least_its_minimum_billing_time() {
    let machines = "price_per_hour: 2, min_billed: 1h";
    let total = run(&[&pool("", machines), ANYWHERE, "duration: 3h"], "0,60,1").report.total;
    assert!(total.cost == 2.0 && total.node_hours < 0.25, "{total:?}");
}

#[test]
fn a_wait_beside_tainted_nodes_that_the_job_does_not_fit_is_attributed_to_the_maximum() {
    let run = run(&[&pool("max_nodes: 2", "initial: 2"), ANYWHERE], "0,3000,2 0,3000,2 1000,10,9");
    assert!(run.times("taint")[0] < 1000.0);
    assert_eq!(run.report.total.held_up_seconds.at_maximum, run.longest_wait());
    assert!(run.longest_wait() >= 2000.0);
}

#[test]
fn another_jobs_pod_does_not_pass_for_the_retry_of_an_evicted_one() {
    // The second job takes the free node, and the third is pending, before the first is retried.
    let notice = "timeline: [{at: 100s, notice: {node: m-1, within: 30s}}]";
    let parts = [
        &pool("remove_empty_after: 10m", "initial: 2"),
        ANYWHERE,
        notice,
        crate::kit::OLDEST_FIRST,
    ];
    let run = run(&parts, "0,1000,10 102,1000,10 104,1000,10");
    assert_eq!(run.launches(), ["105 m 2"]);
}

#[test]
fn a_pod_that_no_group_can_serve_is_reported_once_while_other_groups_make_plans() {
    let groups = pools("", &[("a", "", ""), ("b", "", "")]);
    let jobs = "workloads: [{name: large, node_selector: {pool: a}, generate: {bursts: [{at: 0s, jobs: 1}], duration: 1m, cpu: 99}},
        {name: small, node_selector: {pool: b}, generate: {rate: 2/m, until: 30m, duration: 2m, cpu: 5}}]";
    let run = run(&[&groups, jobs], "");
    assert_eq!(run.whys("unserved").len(), 1, "{:?}", run.whys("unserved"));
    assert!(run.report.groups["b"].wait_seconds.max < 130.0, "{:?}", run.report.groups["b"]);
}

#[test]
fn thousands_of_unschedulable_pods_do_not_hold_up_the_launch_for_another() {
    let jobs = "0,60,99 ".repeat(5000) + "0,600,10 121,60,1";
    let run = run(&[&pool("", "initial: 1"), ANYWHERE, "duration: 5m"], &jobs);
    assert!(matches!(run.times("scale")[..], [launch] if launch < 123.0), "{:?}", run.launches());
}

#[test]
fn a_queue_at_one_groups_maximum_delays_no_launch_in_another() {
    let config = pools("", &[("a", "max_nodes: 1", "initial: 1"), ("b", "", "")]);
    let jobs = "workloads: [
        {node_selector: {pool: a}, generate: {bursts: [{at: 0s, jobs: 300}], duration: 1h, cpu: 10}},
        {generate: {bursts: [{at: 125s, jobs: 1}], duration: 1h, cpu: 10}}]";
    assert_eq!(run(&[&config, jobs, "duration: 10m"], "").launches(), ["126 b 1"]);
}

#[test]
fn waiting_pods_give_way_to_later_ones_that_only_their_full_group_can_serve() {
    let groups = pools("", &[("a", "max_nodes: 40, priority: 5", "boot_time: 90s"), ("b", "", "")]);
    let jobs = "workloads: [{generate: {bursts: [{at: 2s, jobs: 40}], duration: 20m, cpu: 9}},
        {node_selector: {pool: a}, generate: {bursts: [{at: 10s, jobs: 10}], duration: 20m, cpu: 10}}]";
    let run = run(&[&groups, jobs], "");
    assert_eq!(run.launches(), ["3 a 40", "11 b 10"]);
    assert!(run.longest_wait() < 100.0, "{}", run.report);
}
