//! One plan of a group that chooses among many instance types.

use std::path::Path;
use std::sync::Arc;

use criterion::{BatchSize, Criterion};
use ebbtide_engine::model::{Catalog, CloudGroup};
use ebbtide_engine::{Engine, Event};
use ebbtide_formats::catalog::{built_in, read_catalog};
use ebbtide_formats::manifests::Settings;

use crate::packing::{NOW, due_for_a_plan, pod};

/// Nodes are 70% to 100% full.
fn objects(catalog: &Catalog, nodes: usize, pending: usize, shapes: usize) -> String {
    let types = ["m6a.xlarge", "m6a.2xlarge", "m6a.4xlarge", "r6a.2xlarge"];
    let nodes = (0..nodes).map(|number| {
        let own = catalog.get(types[number % types.len()]).expect("it is a common type");
        let (name, millicores, bytes) = (&own.name, own.allocatable.cpu as usize, own.allocatable.memory);
        let node = format!(
            r#"{{"kind": "Node", "metadata": {{"name": "n{number}", "labels": {{"pool": "g", "node.kubernetes.io/instance-type": "{name}"}}}},
            "spec": {{"providerID": "n{number}"}}, "status": {{"allocatable": {{"cpu": "{millicores}m", "memory": "{bytes}"}}}}}}"#
        );
        let host = format!(r#""nodeName": "n{number}","#);
        let running = (0..7 + number / 4 % 4).map(|at| pod(&format!("r{number}-{at}"), millicores / 10, 300, &host));
        node + &String::from_iter(running)
    });
    let pending = (0..pending).map(|number| {
        let shape = number % shapes * (100 / shapes);
        pod(&format!("p{number}"), 250 + 50 * shape, 512 + 128 * (shape * 7 % 100), "")
    });
    nodes.chain(pending).collect()
}

fn bench(
    criterion: &mut Criterion,
    name: &str,
    catalog: Arc<Catalog>,
    [nodes, pending, shapes]: [usize; 3],
) {
    let mut prepared = None;
    criterion.benchmark_group("instance_types").sample_size(10).bench_function(name, |bencher| {
        let (engine, now) = prepared.get_or_insert_with(|| {
            let text = "node_groups: [{name: g, label_key: pool, label_value: g, cloud_provider_group_name: g, max_nodes: 20000,
                policy: packing, requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}],
                zones: [a, b, c], template: {taints: [{key: ebbtide.io/starting, effect: NoSchedule}]}}]";
            let mut config = Settings::parse("bench", text, &mut Vec::new()).expect("the config is valid").config;
            config.catalog_types = catalog.clone();
            let mut engine = Engine::default();
            engine.handle(NOW, Event::Config(Arc::new(config)));
            let mut cloud = CloudGroup::default();
            (cloud.name, cloud.max) = ("g".into(), 20_000);
            (cloud.desired, cloud.launched) = (nodes as u32, nodes as u32);
            cloud.offerings = Some(Default::default());
            engine.handle(NOW, Event::CloudGroup(Arc::new(cloud)));
            due_for_a_plan(engine, &objects(&catalog, nodes, pending, shapes), pending)
        });
        let plan = |engine: &mut Engine| {
            let decisions = engine.handle(*now, Event::Timer);
            assert!(decisions.iter().filter_map(|own| own.action.nodes_added()).sum::<i64>() > 5);
        };
        bencher.iter_batched_ref(|| engine.clone(), plan, BatchSize::PerIteration);
    });
}

pub(crate) fn one_plan(criterion: &mut Criterion) {
    let all = built_in();
    let some = Vec::from_iter(all.types().iter().take(212).cloned());
    assert_eq!(some.len(), 212);
    bench(criterion, "400 pods, 212 types", Arc::new(Catalog::from(some)), [0, 400, 20]);
    let whole = std::env::var_os("EBBTIDE_FULL_CATALOG").map(|path| read_catalog(Path::new(&path)));
    let whole = whole.map_or(all, |read| Arc::new(read.expect("the catalogue is valid")));
    let name = format!("10,000 pods, {} types, 5,000 nodes", whole.types().len());
    bench(criterion, &name, whole, [5000, 10_000, 100]);
}
