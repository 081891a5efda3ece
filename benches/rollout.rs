//! A daemon's first install, a canary, and a rolling update, on a fixed pool.

use std::path::Path;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use ebbtide_simulator::{RolloutVerdict, Scenario, simulate};

fn upgrade(nodes: u32, max_unavailable: &str) -> Scenario {
    let daemon = |image, cpu| {
        format!(
            "{{kind: ExtendedDaemonSet, metadata: {{name: agent}}, spec: {{
    strategy: {{canary: {{replicas: 1%}}, rollingUpdate: {{maxUnavailable: {max_unavailable}, slowStartAdditiveIncrease: 5%}}}},
    template: {{spec: {{containers: [{{name: agent, image: {image}, resources: {{requests: {{cpu: {cpu}}}}}}}]}}}}}}}}"
        )
    };
    let text = format!(
        "
version: 1
machines:
  pool: {{initial: {nodes}, allocatable: {{cpu: 16, memory: 64Gi}}}}
kubelet: {{pull_time: 8s, start_time: 4s, stop_time: 2s}}
cluster: [{}]
timeline: [{{at: 30m, apply: {}}}]
",
        daemon("v1", "100m"),
        daemon("v2", "200m")
    );
    Scenario::parse(Path::new("bench"), &text, &[], &mut Vec::new()).expect("the scenario is valid")
}

pub(crate) fn whole_rollouts(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rollout");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (name, max_unavailable) in [("one_at_a_time", "1"), ("a_twentieth_at_a_time", "5%")] {
        for nodes in [500, 5000] {
            let scenario = upgrade(nodes, max_unavailable);
            group.bench_function(BenchmarkId::new(name, nodes), |bencher| {
                bencher.iter(|| {
                    let rollout = simulate(&scenario, &mut ()).rollouts.remove(0);
                    assert_eq!(
                        (rollout.verdict, rollout.nodes_reached),
                        (RolloutVerdict::Completed, nodes)
                    );
                });
            });
        }
    }
}
