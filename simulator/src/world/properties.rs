//! What must hold in the world after every instant, checked by brute force on mixed scenarios.

use std::path::Path;

use ebbtide_engine::placement::Probe;
use ebbtide_engine::{Instant, Span};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use super::World;
use crate::Scenario;

const CLUSTER: &str = "
config:
  node_groups:
    - {name: default, label_key: pool, label_value: p, cloud_provider_group_name: m, max_nodes: 5, scale_on_starve: true,
       taint_lower_capacity_threshold_percent: 20, taint_upper_capacity_threshold_percent: 50, scale_up_threshold_percent: 90,
       slow_node_removal_rate: 1, fast_node_removal_rate: 2, soft_delete_grace_period: 1m, hard_delete_grace_period: 4m,
       scale_up_cool_down_period: 2m}
machines:
  m: {initial: 3, boot_time: 1m, driver_delay: 20s, zones: [x, y], allocatable: {cpu: 8, memory: 32Gi}, volume_limits: {disk: 3}}
cluster:
  - {kind: StorageClass, metadata: {name: late}, provisioner: disk, volumeBindingMode: WaitForFirstConsumer}
  - {kind: StorageClass, metadata: {name: early}, provisioner: disk}
  - {kind: PersistentVolumeClaim, metadata: {name: shared}, spec: {storageClassName: late, accessModes: [ReadWriteMany]}}
  - {kind: PersistentVolumeClaim, metadata: {name: sole}, spec: {storageClassName: late, accessModes: [ReadWriteOncePod]}}
  - {kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {priority: 9, containers: [{resources: {requests: {cpu: 1}}}]}}}}
timeline: [{at: 9m, delete: node/m-2}]
";

const NEAR_A: &str =
    "topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: a}}";

fn any_workload() -> impl Strategy<Value = String> {
    let scratch = |class| {
        format!(
            "volumes: [{{name: v, ephemeral: {{volumeClaimTemplate: {{spec: {{storageClassName: {class}}}}}}}}}]"
        )
    };
    let claim = |name| format!("volumes: [{{persistentVolumeClaim: {{claimName: {name}}}}}]");
    let affinity = |kind| {
        format!(
            "affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{NEAR_A}}}]}}}}"
        )
    };
    let volumes = select(vec![
        String::new(),
        scratch("late"),
        scratch("early"),
        claim("shared"),
        claim("sole"),
    ]);
    let peers = select(vec![String::new(), affinity("podAffinity"), affinity("podAntiAffinity")]);
    let spread = format!("topologySpreadConstraints: [{{maxSkew: 1, {NEAR_A}}}]");
    let others = subsequence(
        vec![spread, "priority: 1".into(), "containers: [{ports: [{hostPort: 80}]}]".into()],
        0..=2,
    );
    (select(vec!["a", "b"]), volumes, peers, others).prop_map(|(app, volumes, peers, mut spec)| {
        spec.extend([volumes, peers].into_iter().filter(|part| !part.is_empty()));
        format!(
            "{{template: {{metadata: {{labels: {{app: {app}}}}}, spec: {{{}}}}},
              generate: {{rate: 1/m, until: 20m, duration: {{uniform: [30s, 6m]}}, cpu: {{choice: [1, 2, 5]}}}}}}",
            spec.join(", ")
        )
    })
}

fn check(world: &World<'_>) -> Result<(), TestCaseError> {
    for record in
        world.ctx.api.pods.values().filter(|record| record.is_queued() && !record.pod.is_daemon())
    {
        let probe = Probe::new(&world.ctx.api.cluster, &record.pod);
        let fitting = world
            .ctx
            .api
            .cluster
            .nodes()
            .find(|(_, view)| probe.fits(view))
            .map(|(_, view)| &view.node().name);
        prop_assert_eq!(
            fitting,
            None,
            "{} was left waiting at {:?}",
            record.pod.name,
            world.ctx.now
        );
    }
    for (_, view) in world.ctx.api.cluster.nodes() {
        let bound =
            view.pod_uids().map(|uid| &world.ctx.api.pods[uid]).filter(|record| record.is_bound);
        let cpu: i128 = bound.map(|record| record.pod.shape.requests.cpu).sum();
        prop_assert!(
            cpu <= view.node().allocatable.cpu,
            "{} is overfull at {:?}",
            view.node().name,
            world.ctx.now
        );
    }
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_pod_waits_that_could_run_and_no_node_is_overfull(
        workloads in prop::collection::vec(any_workload(), 1..5),
        delays in subsequence(vec!["scheduler: {lag: 2s}", "kubelet: {stop_time: 9s}", "storage: {attach_time: 4s, detach_time: 7s}"], 0..=3),
        seed in 0..1000,
    ) {
        let text = format!("version: 1\nseed: {seed}{CLUSTER}{}\nworkloads: [{}]", delays.join("\n"), workloads.join(", "));
        let (scenario, mut nobody) = (Scenario::parse(Path::new("s"), &text, &[], &mut Vec::new()).unwrap(), ());
        let mut world = World::new(&scenario, &mut nobody);
        world.begin();
        while world.ctx.now < Instant::ZERO + Span::from_secs(3600) {
            world.finish_instant();
            check(&world)?;
            let next = world.next_instant().unwrap();
            world.advance_to(next);
        }
    }
}
