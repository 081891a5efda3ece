use super::*;

fn karpenter(settings: &str) -> String {
    format!("autoscaler: karpenter\nkarpenter: {{m: {{{settings}}}}}")
}

#[test]
fn a_batch_ends_a_second_after_its_last_pod_or_ten_after_its_first_and_gets_one_large_node() {
    let launched = |jobs| {
        run(&[&karpenter(""), &group(GENERAL, ""), PROTECTED, "duration: 50s"], jobs)
            .machines_launched()
    };
    assert_eq!(launched("0,600,1 0.5,600,1 1.2,600,7"), ["2.2 c6a.4xlarge"]);
    let steady = String::from_iter((0..14).map(|at| format!("{},600,1 ", f64::from(at) * 0.9)));
    assert_eq!(launched(&steady), ["10 c6a.4xlarge"]);
}

#[test]
fn empty_nodes_go_after_the_delay_and_the_validation_one_budget_at_a_time() {
    let jobs = "0,100,1 20,80,1.5 40,60,1.9";
    let removed = |settings| {
        run(
            &[
                &karpenter(settings),
                &group("instance_types: [c6a.large]", ""),
                PROTECTED,
                "duration: 3h",
            ],
            jobs,
        )
        .times_of("remove_node", "empty")
    };
    // The jobs end at 161 s, and the loop then looks every 10 s.
    assert_eq!(removed("consolidateAfter: 1m"), [250.0, 275.0, 300.0]);
    assert_eq!(removed("consolidateAfter: 1m, budgets: [{nodes: 100%}]"), [250.0; 3]);
    assert_eq!(removed("consolidateAfter: Never"), [0.0; 0]);
    assert_eq!(removed("budgets: [{nodes: 0, reasons: [Empty]}]"), [0.0; 0]);
    assert_eq!(
        removed("budgets: [{nodes: 3}, {nodes: 0, schedule: '0 0 * * *', duration: 2h}]"),
        [7220.0; 3]
    );
}

#[test]
fn an_underused_node_is_replaced_by_a_cheaper_one_which_comes_first() {
    let story = |settings| {
        run(
            &[&karpenter(settings), &group(GENERAL, ""), &shrinking(15, 3, "1"), "duration: 1h"],
            "",
        )
    };
    let run = story("");
    assert_eq!(run.machines_launched(), ["1 c6a.4xlarge", "615 c6a.xlarge"]);
    assert_eq!(run.times_of("evict", "underutilized"), [675.0; 3]);
    assert_eq!(story("consolidationPolicy: WhenEmpty").report.total.nodes_bought, 1);
}

#[test]
fn several_nodes_become_one_only_if_the_budget_allows_several() {
    let launched = |settings| {
        let parts = [
            &*karpenter(settings),
            &group("instance_types: [m6a.large, c6a.xlarge]", ""),
            UNPROTECTED,
            "duration: 20m",
        ];
        let report = run(&parts, "0,7200,1.5 90,7200,1.5").report;
        (report.total.nodes_bought, report.total.jobs.killed)
    };
    assert_eq!(launched("budgets: [{nodes: 2}]"), (3, 2));
    assert_eq!(launched(""), (2, 0));
}

#[test]
fn do_not_disrupt_stops_consolidation_and_stalls_expiry_until_the_grace_period_ends() {
    let killed = |settings, workload| {
        run(
            &[&karpenter(settings), &group(GENERAL, ""), workload, "duration: 3h"],
            "0,600,14 0,7200,1",
        )
        .report
        .total
        .jobs
        .killed
    };
    assert_eq!(killed("", UNPROTECTED), 1);
    assert_eq!(killed("expireAfter: 1h", PROTECTED), 0);
    assert_eq!(killed("expireAfter: 100m, terminationGracePeriod: 10m", PROTECTED), 1);
}

#[test]
fn limits_cap_the_capacity_and_weights_order_the_pools() {
    let jobs = "0,600,3 ".repeat(8);
    let capped = run(
        &[&karpenter("limits: {cpu: 16}"), &group(GENERAL, ""), PROTECTED, "duration: 5m"],
        &jobs,
    );
    assert_eq!(capped.machines_launched(), ["1 c6a.4xlarge"]);
    let pools = "autoscaler: karpenter\nkarpenter: {dear: {weight: 10, limits: {cpu: 4}}}\nmachines: {cheap: {}, dear: {}}\nconfig: {node_groups: [
        {name: cheap, label_key: pool, label_value: cheap, cloud_provider_group_name: cheap, max_nodes: 9, policy: packing, instance_types: [c6a.xlarge]},
        {name: dear, label_key: pool, label_value: dear, cloud_provider_group_name: dear, max_nodes: 9, policy: packing, instance_types: [r6a.xlarge]}]}";
    assert_eq!(
        run(&[pools, PROTECTED], "0,600,3 0,600,3").machines_launched(),
        ["1 r6a.xlarge", "1 c6a.xlarge"]
    );
}

#[test]
fn min_values_keep_a_claim_from_growing_into_too_few_families() {
    let types = group("instance_types: [c6a.xlarge, c6a.4xlarge, m6a.xlarge]", "");
    let launched = |settings| {
        run(&[&karpenter(settings), &types, PROTECTED, "duration: 1m"], "0,600,3 0,600,3")
            .machines_launched()
    };
    assert_eq!(launched(""), ["1 c6a.4xlarge"]);
    assert_eq!(
        launched("minValues: {karpenter.k8s.aws/instance-family: 2}"),
        ["1 c6a.xlarge", "1 c6a.xlarge"]
    );
}

#[test]
fn a_fleet_takes_the_next_spot_offering_and_a_new_claim_falls_back_to_on_demand() {
    let types =
        group("instance_types: [c6a.large, m6a.large], capacity_types: [spot, on-demand]", "");
    let launched = |filter| {
        let stock_out =
            format!("timeline: [{{at: 0s, stock_out: {{machines: m, for: 1h, {filter}}}}}]");
        run(&[&karpenter("consolidateAfter: Never"), &types, PROTECTED, &stock_out], "0,60,1")
            .machines_launched()
    };
    assert_eq!(launched("instance_type: c6a.large"), ["1 c6a.large spot", "1 m6a.large spot"]);
    assert_eq!(
        launched("capacity_type: spot"),
        ["1 c6a.large spot", "1 m6a.large spot", "11 c6a.large"]
    );
}

#[test]
fn an_interruption_drains_the_node_and_launches_another_offering_at_once() {
    let types = group("instance_types: [c6a.large, m6a.large], capacity_types: [spot]", "");
    let notice =
        "timeline: [{at: 5m, notice: {node: m-1, kind: preemption, within: 2m}}]\nduration: 7m";
    let run = run(
        &[&karpenter(""), &types, &format!("cluster: [{}]", deployment(1, "1", "")), notice],
        "",
    );
    assert_eq!(run.times_of("evict", "interrupted"), [300.0]);
    assert_eq!(run.machines_launched(), ["1 c6a.large spot", "301 m6a.large spot"]);
}

#[test]
fn spot_is_replaced_by_cheaper_spot_only_behind_its_gate() {
    let types = group("instance_types: ['*'], capacity_types: [spot]", "");
    let launched = |flags| {
        run(&[&karpenter(""), flags, &types, &shrinking(60, 1, "1"), "duration: 30m"], "")
            .report
            .total
            .nodes_bought
    };
    assert_eq!(launched(""), 1);
    assert_eq!(launched("karpenter_flags: {feature-gates: SpotToSpotConsolidation=true}"), 2);
}

#[test]
fn a_preference_is_a_requirement_unless_the_policy_ignores_it() {
    let apart = "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
        [{weight: 1, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}}]}}";
    let cluster = format!("cluster: [{}]\nduration: 30s", deployment(3, "100m", apart));
    let launched = |flags| {
        run(&[&karpenter(""), flags, &group(GENERAL, ""), &cluster], "").report.total.nodes_bought
    };
    assert_eq!(launched(""), 3);
    assert_eq!(launched("karpenter_flags: {preference-policy: Ignore}"), 1);
}
