//! A week of jobs under each model of another autoscaler, over 200 instance types.

use std::path::Path;

use criterion::{Criterion, SamplingMode, Throughput};
use ebbtide_formats::catalog::built_in;
use ebbtide_simulator::{Scenario, simulate};

use crate::simulate::JOBS;

const PROTECTION: &str =
    "karpenter.sh/do-not-disrupt: 'true', cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'";

fn week(autoscaler: &str, annotations: &str) -> Scenario {
    let catalog = built_in();
    let types = Vec::from_iter(
        catalog
            .types()
            .iter()
            .map(|own| &*own.name)
            .filter(|name| !name.starts_with(['g', 'p']))
            .take(200),
    );
    assert_eq!(types.len(), 200);
    let text = format!(
        "
version: 1
autoscaler: {autoscaler}
config:
  node_groups:
    - {{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 1000,
       policy: packing, instance_types: [{types}]}}
machines: {{ci: {{boot_time: 1m}}}}
jobs: {{retries: 1000}}
workloads:
  - template: {{metadata: {{annotations: {{{annotations}}}}}}}
    generate:
      rate: 1120/h
      count: {JOBS}
      daily: [0.2, 0.1, 0.3, 0.8, 1, 0.9, 0.7, 0.25]
      duration: {{lognormal: {{median: 6m, p95: 25m}}, max: 90m}}
      sizes: [{{weight: 6, cpu: 1, memory: 2Gi}}, {{weight: 3, cpu: 4, memory: 12Gi}}, {{cpu: 8, memory: 32Gi}}]
",
        types = types.join(", ")
    );
    Scenario::parse(Path::new("bench"), &text, &[], &mut Vec::new()).expect("the scenario is valid")
}

pub(crate) fn a_week(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("models");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(JOBS));
    for autoscaler in ["karpenter", "cluster-autoscaler"] {
        for (jobs, annotations) in [("protected", PROTECTION), ("evictable", "")] {
            let scenario = week(autoscaler, annotations);
            group.bench_function(format!("{autoscaler}/{jobs}"), |bencher| {
                bencher
                    .iter(|| assert_eq!(simulate(&scenario, &mut ()).total.jobs.completed, JOBS));
            });
        }
    }
}
