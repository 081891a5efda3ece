//! Whole runs on one thread: drawing the jobs, the world, the engine and the report.

use std::path::Path;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use ebbtide_simulator::{Override, Scenario, simulate};

pub(crate) const JOBS: u64 = 100_000;
pub(crate) const FEW_SIZES: &str = "{choice: [1Gi, 4Gi, 8Gi]}";

/// A pool under thresholds that starts at `nodes`, and whose jobs would fill `load` of it.
fn pool(nodes: u32, load: f64, scoring: &str, memory: &str) -> Scenario {
    pool_with(&[], nodes, load, scoring, memory)
}

pub(crate) fn pool_with(
    overrides: &[Override],
    nodes: u32,
    load: f64,
    scoring: &str,
    memory: &str,
) -> Scenario {
    let (cores, mean_job_cores, mean_job_seconds) = (16.0, 2.0, 300.0);
    let rate = load * f64::from(nodes) * cores / (mean_job_cores * mean_job_seconds);
    let text = format!(
        "
version: 1
config:
  node_groups:
    - {{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci,
       min_nodes: {min}, max_nodes: {nodes}, scale_on_starve: true,
       taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
       scale_up_threshold_percent: 70, slow_node_removal_rate: 2, fast_node_removal_rate: 5,
       soft_delete_grace_period: 1m, hard_delete_grace_period: 6h, scale_up_cool_down_period: 2m}}
machines:
  ci: {{initial: {nodes}, boot_time: 2m, allocatable: {{cpu: 16, memory: 64Gi}}}}
scheduler: {{scoring: {scoring}}}
kubelet: {{start_time: 2s, pull_time: 20s}}
workloads:
  - node_selector: {{pool: ci}}
    generate:
      rate: {rate}/s
      count: {JOBS}
      duration: {{exponential: {{mean: {mean_job_seconds}s}}}}
      cpu: {{choice: [500m, 1, 2500m, 4]}}
      memory: {memory}
",
        min = nodes * 9 / 10
    );
    Scenario::parse(Path::new("bench"), &text, overrides, &mut Vec::new())
        .expect("the scenario is valid")
}

pub(crate) fn steady(nodes: u32) -> Scenario {
    pool(nodes, 0.6, "least_allocated", FEW_SIZES)
}

pub(crate) fn pools(criterion: &mut Criterion) {
    let cases = [
        ("steady", 100, steady(100)),
        ("steady", 1000, steady(1000)),
        ("steady", 5000, steady(5000)),
        ("most_allocated", 1000, pool(1000, 0.6, "most_allocated", FEW_SIZES)),
        ("overloaded", 1000, pool(1000, 1.5, "least_allocated", FEW_SIZES)),
        (
            "overloaded_all_sizes_differ",
            1000,
            pool(1000, 1.5, "least_allocated", "{uniform: [1Gi, 8Gi]}"),
        ),
    ];
    let mut group = criterion.benchmark_group("simulate");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(JOBS));
    for (name, nodes, scenario) in cases {
        group.bench_function(BenchmarkId::new(name, nodes), |bencher| {
            bencher.iter(|| {
                let total = simulate(&scenario, &mut ()).total;
                assert_eq!((total.jobs.completed, total.peak_nodes), (JOBS, nodes));
            });
        });
    }
}
