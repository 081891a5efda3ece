//! A group with instance types keeps its nodes at sizes that suit its pods.

use crate::kit::{Run, run};

fn group(keys: &str) -> String {
    format!(
        "config: {{node_groups: [{{<<: {{name: m, label_key: pool, label_value: m, cloud_provider_group_name: m, max_nodes: 200,
           policy: packing, instance_types: ['*']}}, {keys}}}]}}\nmachines: {{m: {{boot_time: 1m, zones: [a, b, c]}}}}"
    )
}

fn workloads(generators: &[&str]) -> String {
    format!(
        "workloads: [{}]",
        String::from_iter(generators.iter().map(|own| format!("{{generate: {{{own}}}}},")))
    )
}

impl Run {
    fn hours_of(&self, is_wanted: impl Fn(&str) -> bool) -> f64 {
        let types = self.report.total.instance_types.iter();
        types.filter(|(name, _)| is_wanted(name)).map(|(_, share)| share.node_hours).sum()
    }
}

#[test]
fn steady_jobs_cost_about_as_much_as_on_their_best_single_type() {
    let jobs = workloads(&["rate: 300/h, until: 5h, duration: 30m, cpu: 1, memory: 2Gi"]);
    let cost = |types: &str| {
        run(&[&group(&format!("instance_types: [{types}]")), &jobs], "").report.total.cost
    };
    let best = ["c6a.2xlarge", "c6a.4xlarge", "c6a.8xlarge", "m6a.4xlarge"]
        .map(cost)
        .into_iter()
        .fold(f64::MAX, f64::min);
    let chosen = cost("c6a.*, m6a.*, r6a.*");
    assert!(chosen <= 1.04 * best, "{chosen} against {best}");
}

#[test]
fn small_jobs_do_not_keep_a_large_node_running() {
    let jobs = workloads(&[
        "bursts: [{at: 30m, jobs: 1}], duration: 10m, cpu: 8, memory: 32Gi, gpu: 8",
        "rate: 60/h, duration: 10m, cpu: 1, memory: 2Gi",
    ]);
    let run = run(&[&group(""), &jobs, "duration: 4h"], "");
    assert!(
        run.hours_of(|name| name.starts_with(['g', 'p'])) < 0.4
            && !run.whys("oversized").is_empty()
    );
}

#[test]
fn a_minimum_is_kept_by_a_cheap_node() {
    let jobs = workloads(&["bursts: [{at: 0s, jobs: 100}], duration: 10m, cpu: 1, memory: 2Gi"]);
    let run = run(&[&group("min_nodes: 1"), &jobs, "duration: 6h"], "");
    assert!(run.hours_of(|name| name.ends_with(".large")) > 5.5, "{}", run.report);
    assert_eq!(run.report.total.nodes_bought - run.report.total.nodes_removed, 1);
}

#[test]
fn steady_arrivals_do_not_use_up_the_maximum_on_small_nodes() {
    let jobs = workloads(&["rate: 300/h, until: 2h, duration: 30m, cpu: 1, memory: 2Gi"]);
    let total = run(&[&group("max_nodes: 20"), &jobs], "").report.total;
    assert!(total.wait_seconds.mean < 15.0, "{:?}", total.wait_seconds);
}

#[test]
fn a_group_at_its_maximum_swaps_a_small_node_for_a_larger_one() {
    let jobs = workloads(&[
        "bursts: [{at: 0s, jobs: 1}], duration: 20m, cpu: 1",
        "bursts: [{at: 5m, jobs: 40}], duration: 20m, cpu: 1",
    ]);
    let run = run(&[&group("max_nodes: 1"), &jobs], "");
    assert!(run.end() < 3600.0 && run.whys("undersized").len() == 1, "{:?}", run.actions());
}

#[test]
fn a_shortage_of_whole_families_is_soon_left_behind() {
    let jobs = workloads(&["bursts: [{at: 0s, jobs: 20}], duration: 30m, cpu: 2, memory: 4Gi"]);
    let shortage = "timeline: [{at: 0s, stock_out: {machines: m, instance_type: 'c*', for: 2h}},
        {at: 0s, stock_out: {machines: m, instance_type: 'm*', for: 2h}}]";
    let run = run(&[&group(""), &jobs, shortage, "duration: 1h"], "");
    assert!(run.report.total.jobs.completed == 20 && run.longest_wait() < 180.0, "{}", run.report);
}

#[test]
fn a_generation_that_has_only_arm_types_does_not_ask_for_arm() {
    let jobs = workloads(&["bursts: [{at: 0s, jobs: 5}], duration: 30m, cpu: 1, memory: 1Gi"]);
    let generations = "requirements: [{key: karpenter.k8s.aws/instance-generation, operator: In, values: ['6', '8']}]";
    for (keys, has_arm) in [
        (generations, false),
        ("instance_types: [c6*, c8*]", false),
        ("instance_types: [c6*, c8g*]", true),
    ] {
        let hours = run(&[&group(keys), &jobs], "").hours_of(|name| name[2..].starts_with('g'));
        assert_eq!(hours > 0.0, has_arm, "{keys}");
    }
}

#[test]
fn small_jobs_do_not_take_over_a_dear_type_that_only_large_jobs_need() {
    let long = "until: 4d, duration: {lognormal: {median: 30m, p95: 8h}}";
    let small = format!("rate: 20/h, {long}, cpu: 6, memory: 40Gi, gpu: 1");
    let large = format!("rate: 3/h, {long}, cpu: 48, memory: 320Gi, gpu: 8");
    let types = group("instance_types: [g6.*]");
    let [small, large, both] = [&[&*small][..], &[&large], &[&small, &large]]
        .map(|own| run(&[&types, &workloads(own)], ""));
    let apart = small.report.total.cost + large.report.total.cost;
    assert!(both.report.total.cost < 1.1 * apart, "{} against {apart}", both.report.total.cost);
    let why = both.whys("overpriced").pop().unwrap();
    assert!(why.ends_with("cost 21% less on g6.4xlarge"), "{why}");
}

#[test]
fn jobs_that_select_a_dear_type_still_reuse_its_nodes() {
    let jobs = "workloads: [{node_selector: {node.kubernetes.io/instance-type: g6.48xlarge},
        generate: {rate: 10/h, until: 2d, duration: 3h, cpu: 6, memory: 40Gi, gpu: 1}}]";
    let total = run(&[&group("instance_types: [g6.*]"), jobs], "").report.total;
    assert!(total.nodes_bought < 30 && total.wait_seconds.mean < 14.0, "{total:?}");
}

#[test]
fn no_overpriced_type_is_launched_as_spare_capacity() {
    let jobs = workloads(&[
        "rate: 10/h, until: 18h, duration: {lognormal: {median: 15m, p95: 1h}}, cpu: 2, memory: 3Gi",
        "rate: 0.3/h, until: 18h, duration: 20m, cpu: 8, memory: 400Gi",
    ]);
    let run = run(&[&group("instance_types: [c6a.*, r6a.*], min_nodes: 1"), &jobs], "");
    let types = run.report.total.instance_types.iter();
    let for_the_average_job =
        types.filter(|(name, _)| name.starts_with("r6a") && **name != "r6a.16xlarge");
    assert!(for_the_average_job.map(|(_, own)| own.nodes).sum::<u64>() <= 2, "{}", run.report);
}

#[test]
fn a_launch_that_is_larger_than_the_quota_is_made_in_parts() {
    let jobs = workloads(&["bursts: [{at: 0s, jobs: 11}], duration: 10m, cpu: 12"]);
    let config = group("instance_types: [c6a.4xlarge]").replace("zones: [a, b, c]", "quota: 5");
    assert_eq!(run(&[&config, &jobs, "duration: 2h"], "").report.total.jobs.completed, 11);
}
