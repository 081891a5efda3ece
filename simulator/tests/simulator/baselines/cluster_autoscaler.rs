use super::*;

fn flags(flags: &str) -> String {
    format!("autoscaler: cluster-autoscaler\ncluster_autoscaler: {{{flags}}}")
}

#[test]
fn a_lone_new_pod_waits_for_the_next_loop_and_a_later_one_ends_that_wait() {
    let launched = |settings, jobs| {
        run(
            &[
                &flags(settings),
                &group("instance_types: [c6a.xlarge]", ""),
                PROTECTED,
                "duration: 2m",
            ],
            jobs,
        )
        .machines_launched()
    };
    assert_eq!(launched("", "1,600,1"), ["11 c6a.xlarge"]);
    assert_eq!(launched("", "1,600,1 4,600,1"), ["4 c6a.xlarge"]);
    assert_eq!(launched("frequent-loops-enabled: false", "1,600,1 4,600,1"), ["10 c6a.xlarge"]);
    assert_eq!(launched("new-pod-scale-up-delay: 30s", "1,600,1"), ["31 c6a.xlarge"]);
}

#[test]
fn each_expander_has_its_own_idea_of_the_best_group_and_none_looks_at_price() {
    let types = group("instance_types: [c6a.xlarge, m6a.2xlarge, r6a.8xlarge]", "");
    let first = |settings| {
        run(&[&flags(settings), &types, PROTECTED, "duration: 30s"], "0,600,3.5 0,600,3.5 0,600,20")
            .machines_launched()
            .remove(0)
    };
    assert_eq!(first(""), "10 c6a.xlarge");
    assert_eq!(first("expander: most-pods"), "10 r6a.8xlarge");
    assert_eq!(first("expander: 'least-nodes,least-waste'"), "10 m6a.2xlarge");
    assert_eq!(first("expander: priority, priorities: {1: ['.*'], 5: [r6a]}"), "10 r6a.8xlarge");
}

#[test]
fn balancing_deals_the_nodes_out_over_the_zones() {
    let zones = |settings| {
        let parts = [
            &*flags(settings),
            &group("instance_types: [c6a.large]", "zones: [a, b, c]"),
            PROTECTED,
            "duration: 30s",
        ];
        let mut launched = run(&parts, &"0,600,1.5 ".repeat(6)).machines_launched();
        assert_eq!(launched.len(), 6);
        launched.dedup();
        launched.len()
    };
    assert_eq!((zones(""), zones("balance-similar-node-groups: true")), (1, 3));
}

#[test]
fn a_failed_group_is_backed_off_for_twice_as_long_each_time() {
    let stock_out = "timeline: [{at: 0s, stock_out: {machines: m, for: 20m}}]";
    let run = run(
        &[&flags(""), &group("instance_types: [c6a.large]", ""), PROTECTED, stock_out],
        "0,60,1",
    );
    assert_eq!(run.times_of("scale", "scale_up"), [10.0, 310.0, 910.0, 2110.0]);
}

#[test]
fn an_empty_node_is_soft_tainted_and_goes_after_its_time_and_the_cool_down() {
    let story = |settings| {
        run(
            &[
                &flags(settings),
                &group("instance_types: [c6a.large]", ""),
                PROTECTED,
                "duration: 1h",
            ],
            "0,125,1.5",
        )
    };
    // The job ends at 195 s.
    let run = story("");
    assert_eq!(run.times_of("taint", "deletion_candidate"), [200.0]);
    assert_eq!(run.times_of("remove_node", "unneeded"), [815.0]);
    assert_eq!(story("scale-down-unneeded-time: 1m").times_of("remove_node", "unneeded"), [615.0]);
    assert_eq!(story("scale-down-enabled: false").report.total.nodes_removed, 0);
}

#[test]
fn only_nodes_under_the_threshold_are_drained_one_at_a_time_and_none_is_replaced() {
    let story = |settings| {
        run(
            &[
                &flags(settings),
                &group("instance_types: [c6a.xlarge]", ""),
                &shrinking(9, 3, "1"),
                "duration: 2h",
                "scheduler: {ties: oldest}",
            ],
            "",
        )
    };
    let total = story("").report.total;
    assert_eq!((total.nodes_bought, total.nodes_removed), (3, 2));
    assert!(total.disruptions.pods_evicted > 0);
    let total = story("scale-down-utilization-threshold: 0.1").report.total;
    assert_eq!(total.disruptions.pods_evicted, 0);
}

#[test]
fn a_job_is_evicted_unless_it_is_marked_as_unsafe_to_evict() {
    let killed = |workload| {
        run(
            &[&flags(""), &group("instance_types: [c6a.xlarge]", ""), workload],
            "0,600,2.5 0,9000,1 200,600,2.5 200,9000,1",
        )
        .report
        .total
        .jobs
        .killed
    };
    assert_eq!((killed(UNPROTECTED), killed(PROTECTED)), (1, 0));
}

#[test]
fn the_limits_of_the_group_and_of_the_cluster_hold() {
    let peak = |settings, keys: &str| {
        let types = group(&format!("instance_types: [c6a.large], {keys}"), "");
        let total =
            run(&[&flags(settings), &types, PROTECTED, "duration: 3h"], &"0,300,1.5 ".repeat(6))
                .report
                .total;
        (total.peak_nodes, total.nodes_bought - total.nodes_removed)
    };
    assert_eq!(peak("", "min_nodes: 2, max_nodes: 4"), (4, 2));
    assert_eq!(peak("max-nodes-total: 3", ""), (3, 0));
    assert_eq!(peak("cores-total: '2:5'", ""), (2, 1));
}
