use crate::kit::*;

const TWO_POOLS: &str = "machines:
  a: {initial: 1, allocatable: {cpu: 10, memory: 100Gi}, labels: {disk: ssd, cores: '10'}}
  b: {initial: 1, allocatable: {cpu: 10, memory: 100Gi}, labels: {cores: '64'}}";

fn with_spec(spec: &str) -> String {
    format!("workloads: [{{trace: jobs.csv, template: {{spec: {{{spec}}}}}}}]")
}

#[test]
fn a_job_that_does_not_fit_lets_later_ones_by() {
    let run = run(&[&machines("initial: 1"), TRACE], "0,100,6 1,100,6 2,10,4");
    let waits = run.report.total.wait_seconds;
    assert_eq!((waits.p50, waits.max, run.end()), (0.0, 99.0, 200.0));
}

#[test]
fn freed_capacity_goes_to_the_earliest_job_that_fits() {
    let run = run(&[&machines("initial: 1"), TRACE], "0,100,10 1,50,7 2,1000,6 3,50,3");
    assert_eq!((run.longest_wait(), run.end()), (148.0, 1150.0));
}

#[test]
fn least_allocated_spreads_and_most_allocated_packs() {
    let jobs = "0,100,2 1,100,2 2,100,10";
    assert_eq!(run(&[&machines("initial: 2"), TRACE], jobs).longest_wait(), 98.0);
    let packing = "scheduler: {scoring: most_allocated}";
    assert_eq!(run(&[&machines("initial: 2"), TRACE, packing], jobs).longest_wait(), 0.0);
}

#[test]
fn scores_compare_across_machine_sizes() {
    let pools = "machines:
  small: {initial: 1, allocatable: {cpu: 4, memory: 100Gi}}
  large: {initial: 1, allocatable: {cpu: 18, memory: 100Gi}}";
    let run = run(&[pools, &with_spec("")], &"0,100,2 ".repeat(5));
    assert_eq!((run.jobs_of("small"), run.jobs_of("large")), (1, 4));
}

#[test]
fn the_pod_count_and_extended_resources_limit_a_node() {
    let two_pods = "machines: {m: {initial: 1, allocatable: {cpu: 10, memory: 10Gi, pods: 2, nvidia.com/gpu: 1}}}";
    assert_eq!(run(&[two_pods, &with_spec("")], "0,10,1 0,10,1 0,10,1").end(), 20.0);
    let gpu = with_spec("containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]");
    assert_eq!(run(&[two_pods, &gpu], "0,10,1 0,10,1 0,10,1").end(), 30.0);
}

#[test]
fn selectors_and_affinity_choose_the_node() {
    let term = "{matchExpressions: [{key: cores, operator: Gt, values: ['32']}]}";
    let required =
        format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{term}]}}");
    let preferred = format!(
        "preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 1, preference: {term}}}]"
    );
    for (spec, on_a_and_b) in [
        (String::new(), (2, 1)),
        ("nodeSelector: {disk: ssd}".to_owned(), (3, 0)),
        ("nodeName: b-1".to_owned(), (0, 3)),
        (format!("affinity: {{nodeAffinity: {{{required}}}}}"), (0, 3)),
        (format!("affinity: {{nodeAffinity: {{{preferred}}}}}"), (1, 2)),
    ] {
        let run = run(&[TWO_POOLS, &with_spec(&spec)], "0,10,4 0,10,4 0,10,4");
        assert_eq!((run.jobs_of("a"), run.jobs_of("b")), on_a_and_b, "{spec}");
    }
}

#[test]
fn taints_repel_unless_tolerated() {
    for (effect, spec, on_a) in [
        ("NoSchedule", "", 0),
        ("NoSchedule", "tolerations: [{key: k, value: v}]", 2),
        ("NoSchedule", "tolerations: [{key: k, value: other}]", 0),
        ("PreferNoSchedule", "", 1),
    ] {
        let pools = TWO_POOLS
            .replace("a: {", &format!("a: {{taints: [{{key: k, value: v, effect: {effect}}}], "));
        assert_eq!(
            run(&[&pools, &with_spec(spec)], "0,10,4 0,10,4 0,10,4").jobs_of("a"),
            on_a,
            "{effect} {spec}"
        );
    }
}

#[test]
fn a_lagging_scheduler_binds_to_a_node_that_was_just_tainted() {
    let settings = config("min_nodes: 1, slow_node_removal_rate: 0");
    let run = run(
        &[&settings, &machines("initial: 2"), TRACE, "scheduler: {lag: 2s, ties: oldest}"],
        "0,700,1",
    );
    assert_eq!(
        run.actions(),
        ["0 taint m-1", "600 drain m-1", "605 evict m-1", "605 remove_node m-1"]
    );
    assert_eq!((run.longest_wait(), run.report.total.jobs.killed), (2.0, 1));
}

#[test]
fn a_constraint_that_is_not_modelled_is_listed() {
    let spec = with_spec("resourceClaims: [{name: gpu}]");
    let quota = "cluster: {kind: ResourceQuota, metadata: {name: q}}";
    let report = run(&[TWO_POOLS, &spec, quota], "0,1,1 0,1,1").report;
    assert!(
        report
            .to_string()
            .contains("Not modelled, so ignored: ResourceQuota (1), resourceClaims (2)."),
        "{report}"
    );
}

/// The mean wait of an M/M/c queue.
fn erlang_c(servers: u32, arrivals_per_second: f64, mean_service: f64) -> f64 {
    let (load, count) = (arrivals_per_second * mean_service, f64::from(servers));
    let blocked =
        (1..=servers).fold(1.0, |blocked, n| load * blocked / (f64::from(n) + load * blocked));
    let waits = count * blocked / (count - load * (1.0 - blocked));
    waits * mean_service / (count - load)
}

#[test]
fn the_mean_wait_on_a_fixed_pool_is_within_3_percent_of_erlang_c() {
    for (nodes, cores, rate) in [(2, 10, 0.02), (3, 5, 0.07)] {
        let jobs = format!(
            "workloads: [{{generate: {{rate: {rate}/s, count: 600000, cpu: {cores}, duration: {{exponential: {{mean: 60s}}}}}}}}]"
        );
        let simulated = run(&[&machines(&format!("initial: {nodes}")), &jobs], "")
            .report
            .total
            .wait_seconds
            .mean;
        let formula = erlang_c(nodes * 10 / cores, rate, 60.0);
        println!("{nodes} nodes: simulated {simulated}, formula {formula}");
        assert!((simulated / formula - 1.0).abs() < 0.03, "{simulated} against {formula}");
    }
}

#[test]
fn under_back_off_a_new_pod_overtakes_one_that_has_been_tried_often() {
    // Small jobs end at 2, 3, 4 and 5 s, and the first large one at 6 s.
    let jobs = "0,6,6 0,2,1 0,3,1 0,4,1 0,5,1 1,10,6 5.5,10,6";
    let longest =
        |scheduler| run(&[&machines("initial: 1"), TRACE, scheduler], jobs).longest_wait();
    assert_eq!(["scheduler: {order: arrival}", ""].map(longest), [10.5, 15.0]);
}

#[test]
fn balanced_allocation_sends_a_pod_where_it_evens_out_cpu_and_memory() {
    let resident = |node, requests| {
        format!(
            "{{kind: Pod, metadata: {{name: {node}}}, spec: {{nodeName: {node}, containers: [{{resources: {{requests: {{{requests}}}}}}}]}}}}"
        )
    };
    // With the job, a-1 would be at 70% and 11%, and b-1 at 50% and 51%.
    let (on_a, on_b) =
        (resident("a-1", "cpu: 3, memory: 10Gi"), resident("b-1", "cpu: 1, memory: 50Gi"));
    let cluster = format!("cluster: [{on_a}, {on_b}]");
    let on_b =
        |scheduler| run(&[TWO_POOLS, &cluster, &with_spec(""), scheduler], "0,10,4").jobs_of("b");
    assert_eq!(["", "scheduler: {balanced_allocation: false}"].map(on_b), [1, 0]);
}

#[test]
fn equal_nodes_have_equal_chances_however_long_they_have_been_empty() {
    let pool = |name| format!("{name}: {{initial: 1, allocatable: {{cpu: 4, memory: 4Gi}}}}");
    let pools = format!("machines: {{{}}}", ["a", "b", "c", "d"].map(pool).join(", "));
    let jobs = String::from_iter((0..2000).map(|at| format!("{at},0.5,1 ")));
    let run = run(&[&pools, &with_spec("")], &jobs);
    let counts = ["a", "b", "c", "d"].map(|group| run.jobs_of(group));
    assert!(counts.iter().all(|count| (420..580).contains(count)), "{counts:?}");
}
