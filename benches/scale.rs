//! The engine at Kubernetes' own limit of 5,000 nodes and 150,000 pods, and at a tenth of that.

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput};
use ebbtide_engine::model::{CloudGroup, Object, ObjectKey, Pod, Uid};
use ebbtide_engine::{Action, Engine, Event, Instant, Now, WallTime};
use ebbtide_formats::manifests::{Dump, Settings};

const GROUPS: usize = 20;
const PODS_PER_NODE: usize = 30;
/// Each has a size and labels of its own.
const APPS: usize = 1000;
const THRESHOLDS: &str = "taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
    scale_up_threshold_percent: 70, soft_delete_grace_period: 1m, hard_delete_grace_period: 1h, scale_up_cool_down_period: 2m, scale_on_starve: true";

fn at(instant: Instant) -> Now {
    Now { instant, wall: WallTime::from_millis(1_800_000_000_000) + (instant - Instant::ZERO) }
}

/// A node that is about half full, and then its pods.
fn objects(number: usize) -> Vec<Object> {
    let (group, name) = (
        number % GROUPS,
        format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number / 250, number % 250),
    );
    let mut json = format!(
        r#"{{"kind": "Node", "metadata": {{"name": "{name}", "labels": {{"pool": "g{group}", "kubernetes.io/hostname": "{name}",
            "topology.kubernetes.io/zone": "zone-{}", "kubernetes.io/os": "linux", "node.kubernetes.io/instance-type": "m6i.8xlarge"}}}},
            "spec": {{"providerID": "aws:///eu-west-1a/i-{number:017}"}}, "status": {{"allocatable": {{"cpu": 32, "memory": "128Gi"}}}}}}"#,
        number % 3
    );
    for pod in number * PODS_PER_NODE..(number + 1) * PODS_PER_NODE {
        let app = pod / GROUPS % (APPS / GROUPS) * GROUPS + group;
        json += &format!(
            r#"{{"kind": "Pod", "metadata": {{"name": "service-{app}-7d9c6b5f4d-{pod:06}", "namespace": "team-{group}", "uid": "{}",
                "labels": {{"app": "service-{app}", "pod-template-hash": "7d9c6b5f4d"}}, "ownerReferences": [{{"kind": "ReplicaSet", "name": "service-{app}-7d9c6b5f4d"}}]}},
                "spec": {{"nodeName": "{name}", "nodeSelector": {{"pool": "g{group}"}},
                "containers": [{{"resources": {{"requests": {{"cpu": "{}m", "memory": "1Gi"}}}}}}]}}, "status": {{"phase": "Running"}}}}"#,
            Uid::numbered(pod as u64),
            500 + app / 8
        );
    }
    let mut dump = Dump::default();
    dump.add("bench", &json).expect("the objects are valid");
    dump.objects().collect()
}

fn engine(nodes: usize, policy: &str) -> Engine {
    let size = (nodes / GROUPS) as u32;
    let groups = (0..GROUPS).map(|group| {
        format!("{{name: g{group}, label_key: pool, label_value: g{group}, cloud_provider_group_name: g{group}, min_nodes: {size}, max_nodes: 5000, {policy}}},")
    });
    let settings = Settings::parse(
        "bench",
        &format!("node_groups: [{}]", String::from_iter(groups)),
        &mut Vec::new(),
    );
    let config = Event::Config(Arc::new(settings.expect("the config is valid").config));
    let clouds = (0..GROUPS).map(|group| {
        let mut cloud = CloudGroup::default();
        (cloud.name, cloud.max, cloud.desired, cloud.launched) =
            (format!("g{group}").into(), 5000, size, size);
        Event::CloudGroup(Arc::new(cloud))
    });
    let seen = (0..nodes).flat_map(objects).map(Event::Seen);
    let mut engine = Engine::default();
    for event in
        [config].into_iter().chain(clouds).chain(seen).chain([Event::ViewComplete, Event::Timer])
    {
        engine.handle(at(Instant::ZERO), event);
    }
    engine
}

fn resident_megabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim().trim_end_matches(" kB").parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// It must come first, while the allocator has no freed memory to use again.
pub(crate) fn steady_scan(criterion: &mut Criterion) {
    let mut prepared = None;
    criterion.benchmark_group("scale").bench_function("scan", |bencher| {
        let engine = prepared.get_or_insert_with(|| {
            let (before, engine, after) =
                (resident_megabytes(), engine(5000, THRESHOLDS), resident_megabytes());
            println!(
                "\nthe engine takes {:.1} MB",
                after.zip(before).map_or(f64::NAN, |(after, before)| after - before)
            );
            engine
        });
        bencher.iter(|| {
            let decisions = engine.handle(at(engine.timer().expect("a scan is due")), Event::Timer);
            assert_eq!(decisions.iter().filter(|d| d.action == Action::Hold(None)).count(), GROUPS);
        });
    });
}

/// A pod ends, and another comes and is bound in its place. They are spread over the whole cluster.
pub(crate) fn one_event(criterion: &mut Criterion) {
    const LARGE_PRIME: usize = 7919;
    let mut group = criterion.benchmark_group("scale");
    group.throughput(Throughput::Elements(3));
    for (name, policy) in
        [("event_under_threshold", THRESHOLDS), ("event_under_packing", "policy: packing")]
    {
        for nodes in [500, 5000] {
            let (mut prepared, mut turn) = (None, 0);
            group.bench_function(BenchmarkId::new(name, nodes), |bencher| {
                let engine = prepared.get_or_insert_with(|| engine(nodes, policy));
                // As a watch gives them: read from their text, and sharing nothing with the engine's.
                let next = || {
                    turn = (turn + LARGE_PRIME) % (nodes * PODS_PER_NODE);
                    let Object::Pod(bound) =
                        objects(turn / PODS_PER_NODE).swap_remove(1 + turn % PODS_PER_NODE)
                    else {
                        unreachable!()
                    };
                    let mut pending = Pod::clone(&bound);
                    pending.node = None;
                    [
                        Event::Gone(ObjectKey::Pod(bound.uid.clone())),
                        Event::Seen(Object::Pod(pending.into())),
                        Event::Seen(Object::Pod(bound)),
                    ]
                };
                let take = |events: [Event; 3]| {
                    events.map(|event| engine.handle(at(Instant::ZERO), event))
                };
                bencher.iter_batched(next, take, criterion::BatchSize::NumIterations(64));
            });
        }
    }
}
