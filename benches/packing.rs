//! The `packing` policy: large plans, and whole runs beside those under thresholds.

use std::cell::LazyCell;
use std::ops::Deref;
use std::sync::Arc;

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode};
use ebbtide_engine::model::CloudGroup;
use ebbtide_engine::{Engine, Event, Instant, Now, Outcome, WallTime};
use ebbtide_formats::manifests::{Dump, Settings};
use ebbtide_simulator::simulate;

use crate::simulate::{FEW_SIZES, JOBS, pool_with};

const GROUPS: usize = 20;
const NODES: usize = 5000;
const PENDING: usize = 10_000;
const SHAPES: usize = 100;
pub(crate) const NOW: Now =
    Now { instant: Instant::ZERO, wall: WallTime::from_millis(1_800_000_000_000) };

fn cores(group: usize) -> usize {
    16 << (group % 3)
}

pub(crate) fn pod(name: &str, millicores: usize, mebibytes: usize, spec: &str) -> String {
    format!(
        r#"{{"kind": "Pod", "metadata": {{"name": "{name}", "ownerReferences": [{{"kind": "Job", "name": "job"}}]}},
        "spec": {{{spec} "containers": [{{"resources": {{"requests": {{"cpu": "{millicores}m", "memory": "{mebibytes}Mi"}}}}}}]}}}}"#
    )
}

/// Each is from `least_tenths` full to wholly full.
fn nodes(least_tenths: usize) -> String {
    let nodes = (0..NODES).map(|number| {
        let (group, cores) = (number % GROUPS, cores(number % GROUPS));
        let node = format!(
            r#"{{"kind": "Node", "metadata": {{"name": "n{number}", "labels": {{"pool": "g{group}"}}}},
            "status": {{"allocatable": {{"cpu": {cores}, "memory": "{}Gi"}}}}}}"#,
            4 * cores
        );
        let host = format!(r#""nodeName": "n{number}","#);
        let running_pods = (0..least_tenths + number / GROUPS % (11 - least_tenths)).map(|at| pod(&format!("r{number}-{at}"), 100 * cores, 300 * cores, &host));
        node + &String::from_iter(running_pods)
    });
    nodes.collect()
}

/// Half of the shapes select a group, and the rest may go to any.
fn burst() -> String {
    let pending = (0..PENDING).map(|number| {
        let shape = number % SHAPES;
        let selector = format!(r#""nodeSelector": {{"pool": "g{}"}},"#, shape / 2 % GROUPS);
        let spec = if shape.is_multiple_of(2) { &*selector } else { "" };
        pod(&format!("p{number}"), 500 + 100 * shape, 512 + 256 * (shape * 7 % SHAPES), spec)
    });
    pending.collect()
}

/// Most nodes have capacity for these pods, and none has the label that they select.
fn backlog() -> String {
    let selector = r#""nodeSelector": {"disk": "ssd"},"#;
    let pods = (0..PENDING).map(|at| pod(&format!("p{at}"), 100 + at % SHAPES, 512, selector));
    pods.collect()
}

fn engine(least_tenths: usize, pending: &str) -> (Engine, Now) {
    let groups = (0..GROUPS).map(|group| {
        format!(
            "{{name: g{group}, label_key: pool, label_value: g{group}, cloud_provider_group_name: g{group},
              max_nodes: 5000, policy: packing, price_per_hour: {}}},",
            cores(group) + group
        )
    });
    let text = format!("node_groups: [{}]", String::from_iter(groups));
    let settings = Settings::parse("bench", &text, &mut Vec::new()).expect("the config is valid");
    let mut engine = Engine::default();
    engine.handle(NOW, Event::Config(Arc::new(settings.config)));
    for group in 0..GROUPS {
        let (mut cloud, size) = (CloudGroup::default(), (NODES / GROUPS) as u32);
        (cloud.name, cloud.max) = (format!("g{group}").into(), 5000);
        (cloud.desired, cloud.launched) = (size, size);
        engine.handle(NOW, Event::CloudGroup(Arc::new(cloud)));
    }
    due_for_a_plan(engine, &(nodes(least_tenths) + pending), PENDING)
}

/// Admits the nodes, so that the next timer is the plan for the last `pending` objects.
pub(crate) fn due_for_a_plan(mut engine: Engine, objects: &str, pending: usize) -> (Engine, Now) {
    let mut dump = Dump::default();
    dump.add("bench", objects).expect("the objects are valid");
    let mut events = Vec::from_iter(dump.objects().map(Event::Seen));
    let pending = events.split_off(events.len() - pending);
    for event in events.into_iter().chain([Event::ViewComplete, Event::Timer]).chain(pending) {
        engine.handle(NOW, event);
    }
    when_due(engine)
}

fn when_due(engine: Engine) -> (Engine, Now) {
    let due = engine.timer().expect("a plan is due");
    (engine, Now { instant: due, wall: NOW.wall + (due - NOW.instant) })
}

/// The first plan is carried out, and a further pod makes the next one due.
fn with_a_further_pod((engine, now): &(Engine, Now)) -> (Engine, Now) {
    let mut engine = engine.clone();
    let decisions = engine.handle(*now, Event::Timer);
    for id in Vec::from_iter(decisions.iter().filter_map(|decision| decision.id)) {
        engine.handle(*now, Event::Outcome(id, Outcome::Done));
    }
    let mut dump = Dump::default();
    dump.add("bench", &pod("further", 64_000, 512, "")).expect("the pod is valid");
    for object in dump.objects() {
        engine.handle(*now, Event::Seen(object));
    }
    when_due(engine)
}

/// The first plan, and the next, which a further pod causes.
pub(crate) fn plans(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("packing");
    let cases: [(_, _, fn() -> String, _, _); 3] = [
        ("burst", 7, burst, 1001..5000, "pods_need_room"),
        ("queue", 10, burst, 1001..5000, "pods_need_room"),
        ("backlog", 7, backlog, 0..1, "unserved"),
    ];
    for (name, least_tenths, pending, launches, reason) in cases {
        let first = LazyCell::new(|| engine(least_tenths, &pending()));
        let next = LazyCell::new(|| with_a_further_pod(&first));
        let plans: [(_, &dyn Deref<Target = (Engine, Now)>, _, _); 2] =
            [("first", &first, launches, reason), ("next", &next, 1..2, "pods_need_room")];
        for (which, prepared, launches, reason) in plans {
            group.sample_size(10).bench_function(format!("{name}/{which}"), |bencher| {
                let (engine, now) = &**prepared;
                let plan = |engine: &mut Engine| {
                    let decisions = engine.handle(*now, Event::Timer);
                    let added = decisions.iter().filter_map(|own| own.action.nodes_added());
                    assert!(launches.contains(&added.sum::<i64>()));
                    assert!(decisions.iter().any(|own| own.reason.code() == reason));
                };
                bencher.iter_batched_ref(|| engine.clone(), plan, BatchSize::PerIteration);
            });
        }
    }
}

pub(crate) fn against_thresholds(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("packing");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for nodes in [100, 1000, 5000] {
        for policy in ["threshold", "packing"] {
            let overrides = [format!("policy={policy}"), "min_nodes=0".into()]
                .map(|pair| format!("config.node_groups.ci.{pair}").parse().expect("it is a pair"));
            let scenario = pool_with(&overrides, nodes, 0.6, "least_allocated", FEW_SIZES);
            group.bench_function(BenchmarkId::new(policy, nodes), |bencher| {
                bencher
                    .iter(|| assert_eq!(simulate(&scenario, &mut ()).total.jobs.completed, JOBS));
            });
        }
    }
}
