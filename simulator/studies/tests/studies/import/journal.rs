//! A recorded simulation stands in for a cluster, so that the truth is known.

use ebbtide_engine::{Decision, Engine, Event, Instant, Now};
use ebbtide_journal::Recording;
use ebbtide_simulator::Observer;

use crate::import::*;

const SCENARIO: &str = "
version: 1
duration: 6h
config: &config
  node_groups: [{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: m, max_nodes: 30, policy: packing,
    remove_empty_after: 10m}]
machines: {m: {initial: 2, boot_time: 100s, price_per_hour: 0.5, allocatable: {cpu: 8, memory: 32Gi}}}
kubelet: {start_time: 3s}
cluster: [{kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}]
workloads:
  - {node_selector: {pool: ci}, generate: {rate: 100/h, until: 5h, duration: {uniform: [2m, 20m]}, cpu: {choice: [1, 3]}, memory: 1Gi}}
";

struct Recorder(Recording<std::fs::File>);

impl Observer for Recorder {
    fn wants_events(&self) -> bool {
        true
    }

    fn event(&mut self, now: Now, event: &Event, decisions: &[Decision], _: &Engine) {
        self.0.record(now, event, decisions).unwrap();
    }
}

fn recorded(more: &str, change: impl FnOnce(&mut Request)) -> (Report, Outcome) {
    import_a_recording(&format!("{SCENARIO}{more}"), change)
}

fn import_a_recording(scenario: &str, change: impl FnOnce(&mut Request)) -> (Report, Outcome) {
    let scenario = Scenario::parse(Path::new("s"), scenario, &[], &mut Vec::new()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let start = Now { instant: Instant::ZERO, wall: scenario.start() };
    let mut recorder =
        Recorder(Recording::begin(file.reopen().unwrap(), start, &Engine::default()).unwrap());
    let truth = simulate(&scenario, &mut recorder);
    recorder.0.finish().unwrap();
    let found = outcome(&[], |request| {
        request.sources.push(file.path().into());
        change(request);
    });
    (truth, found.unwrap())
}

#[test]
fn a_recording_is_simulated_again_with_the_same_result() {
    // No recording has the scheduler's random choices.
    let (truth, found) = recorded("scheduler: {ties: oldest}", |_| ());
    let truth = truth.total;
    let again = &found.with(&["scheduler.ties=oldest"]).total;
    assert!(
        (found.observed("node_hours") - truth.node_hours).abs() < 0.001,
        "{}",
        found.all_text()
    );
    assert!((found.observed("wait_seconds.mean") - truth.wait_seconds.mean).abs() < 0.001);
    assert_eq!(
        (again.jobs, again.cost, again.wait_seconds),
        (truth.jobs, truth.cost, truth.wait_seconds),
        "{}",
        found.file("scenario.yaml") + &found.file("cluster.yaml")
    );
}

/// Five nodes with a small pod each. All but the last node are kept from scale-down, each in a
/// different way.
const HELD_NODES: &str = r#"
version: 1
duration: 4h
config:
  node_groups:
    - {name: spot, label_key: pool, label_value: web, cloud_provider_group_name: spot, max_nodes: 9, policy: packing}
    - {name: web, label_key: pool, label_value: web, cloud_provider_group_name: web, max_nodes: 9, policy: packing}
machines: {spot: &machine {allocatable: {cpu: 4, memory: 16Gi}}, web: *machine}
cluster:
  - &node {kind: Node, metadata: {name: a, labels: {pool: web}}, spec: {providerID: "machines://web"}, status: {allocatable: {cpu: 4, memory: 16Gi}}}
  - {<<: *node, metadata: {name: b, labels: {pool: web}}}
  - {<<: *node, metadata: {name: c, labels: {pool: web}}}
  - {<<: *node, metadata: {name: d, labels: {pool: web}}}
  - {<<: *node, metadata: {name: e, labels: {pool: web}}}
  - {<<: *node, metadata: {name: f, labels: {pool: web}, annotations: {atlassian.com/no-delete: hunter2}}}
  - {kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}}
  - kind: Pod
    metadata: {name: a, annotations: {karpenter.sh/do-not-disrupt: "true"}, ownerReferences: [{kind: ReplicaSet, name: a}]}
    spec: &pod {nodeName: a, containers: [{resources: {requests: {cpu: 100m}}}]}
  - {kind: Pod, metadata: {name: db-0, labels: {app: db, token: hunter2}, ownerReferences: [{kind: StatefulSet, name: db}]}, spec: {<<: *pod, nodeName: b}}
  - {kind: Pod, metadata: {name: bare}, spec: {<<: *pod, nodeName: c}}
  - {kind: Pod, metadata: {name: d, ownerReferences: [{kind: ReplicaSet, name: d}]}, spec: {<<: *pod, nodeName: d, volumes: [{name: t, emptyDir: {}}]}}
  - {kind: Pod, metadata: {name: e, ownerReferences: [{kind: ReplicaSet, name: e}]}, spec: {<<: *pod, nodeName: e}}
"#;

#[test]
fn a_node_that_could_not_be_removed_is_kept_again_in_its_cloud_group() {
    let (truth, found) = import_a_recording(HELD_NODES, |_| ());
    let text = found.all_text();
    assert_eq!(truth.groups["web"].nodes_removed, 1);
    assert_eq!(found.report.groups["web"].node_hours, truth.groups["web"].node_hours, "{text}");
    assert_eq!(found.report.groups["spot"].node_hours, 0.0);
    assert!(text.contains("kind: StatefulSet") && !text.contains("hunter2"), "{text}");
}

#[test]
fn notices_and_configs_are_imported_and_a_retry_is_not_a_new_job() {
    let timeline = "timeline:
  - {at: 10m, notice: {node: m-1, within: 2m}}
  - {at: 2h, config: {<<: *config, packing: {patience: 0s}}}";
    let (truth, found) = recorded(timeline, |_| ());
    assert!(truth.total.jobs.killed > 0);
    assert_eq!(
        (found.report.total.jobs.submitted, found.report.total.disruptions.notices),
        (truth.total.jobs.submitted, 1)
    );
    assert!(
        found.file("groups-2.yaml").contains("patience: 0s")
            && found.file("scenario.yaml").contains("within: 2m")
    );

    let (_, later) = recorded(timeline, |request| request.from = Some("3h".into()));
    assert!(
        later.file("groups.yaml").contains("patience: 0s")
            && !later.file("scenario.yaml").contains("timeline")
    );
    assert!((later.report.total.node_hours / later.observed("node_hours") - 1.0).abs() < 0.1);
}

#[test]
fn a_gang_is_imported_as_one_job_even_if_it_was_interrupted() {
    let scenario = SCENARIO.replace("rate: 100/h", "rate: 10/h, pods: {choice: [2, 4]}");
    let (truth, found) = import_a_recording(&scenario, |_| ());
    let again = &found.report.total;
    assert_eq!((again.jobs, again.wait_seconds), (truth.total.jobs, truth.total.wait_seconds));
    assert_eq!(found.file("jobs.csv").lines().count() as u64, truth.total.jobs.submitted + 1);

    let long = "  - {node_selector: {pool: ci}, generate: {bursts: [{at: 0s, jobs: 1}], duration: 1h, cpu: 5, pods: 4}}
timeline: [{at: 10m, notice: {node: m-1, within: 2m}}]";
    let (truth, found) = import_a_recording(&format!("{scenario}{long}"), |_| ());
    assert!(truth.total.jobs.killed > 0);
    assert_eq!(found.imported.jobs as u64, truth.total.jobs.submitted, "{}", found.all_text());
}
