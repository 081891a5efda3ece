//! Manifests in the world. Pods are seen here through the capacity that they hold.

use crate::kit::*;

fn workload(kind: &str, spec: &str, image: &str, cores: u32) -> String {
    format!(
        "{{kind: {kind}, metadata: {{name: w}}, spec: {{{spec} template: {{spec: {{containers: [{{image: {image},
  resources: {{requests: {{cpu: {cores}}}}}}}]}}}}}}}}"
    )
}

fn pod(name: &str, owner: &str, node: &str, cores: u32) -> String {
    format!(
        "{{kind: Pod, metadata: {{name: {name}, ownerReferences: [{owner}]}},
  spec: {{nodeName: {node}, containers: [{{resources: {{requests: {{cpu: {cores}}}}}}}]}}}}"
    )
}

fn held(parts: &[&str]) -> f64 {
    run(&[&["duration: 100s", &machines("initial: 2")], parts].concat(), "").core_seconds_held()
}

#[test]
fn a_deployment_keeps_its_replicas_until_it_is_scaled_or_deleted() {
    let cluster = format!("cluster: {}", workload("Deployment", "replicas: 3,", "v1", 1));
    assert_eq!(held(&[&cluster, "timeline: [{at: 50s, delete: node/m-1}]"]), 300.0);
    let scaled = workload("Deployment", "replicas: 1,", "v1", 1);
    let timeline =
        format!("timeline: [{{at: 50s, apply: {scaled}}}, {{at: 80s, delete: deployment/w}}]");
    assert_eq!(held(&[&cluster, &timeline]), 180.0);
}

#[test]
fn a_deployment_rolls_within_its_surge_or_recreates() {
    // Each new pod takes 10 s, during which a surge holds one core more.
    for (strategy, extra) in [
        ("rollingUpdate: {maxSurge: 1, maxUnavailable: 0}", 30.0),
        ("rollingUpdate: {maxSurge: 0, maxUnavailable: 1}", 0.0),
        ("type: Recreate", 0.0),
    ] {
        let version = |image| {
            workload("Deployment", &format!("replicas: 3, strategy: {{{strategy}}},"), image, 1)
        };
        let story = format!(
            "cluster: {}\ntimeline: [{{at: 10s, apply: {}}}]",
            version("v1"),
            version("v2")
        );
        assert_eq!(held(&[&story, "images: {v2: {start_time: 10s}}"]), 300.0 + extra, "{strategy}");
    }
}

#[test]
fn a_stateful_set_starts_in_order_and_rolls_one_pod_at_a_time() {
    let slow = "kubelet: {start_time: 10s}";
    let set = |spec, cores| workload("StatefulSet", spec, "v1", cores);
    assert_eq!(held(&[&format!("cluster: {}", set("replicas: 3,", 1)), slow]), 100.0 + 90.0 + 80.0);
    let parallel = format!("cluster: {}", set("replicas: 3, podManagementPolicy: Parallel,", 1));
    assert_eq!(held(&[&parallel, slow]), 300.0);
    let grown = format!(
        "timeline: [{{at: 50s, apply: {}}}]",
        set("replicas: 3, podManagementPolicy: Parallel,", 2)
    );
    assert_eq!(held(&[&parallel, slow, &grown]), 300.0 + 50.0 + 40.0 + 30.0);
}

#[test]
fn daemon_pods_take_capacity_on_new_nodes_first_and_are_no_demand() {
    let agent = format!("cluster: {}", workload("DaemonSet", "", "agent", 3));
    let run = run(
        &[&config("max_nodes: 1"), &machines("boot_time: 1m"), &agent, TRACE],
        "0,100,4 0,100,4 0,100,8",
    );
    assert_eq!((run.end(), run.report.total.jobs.unschedulable), (260.0, 1));
}

#[test]
fn a_daemon_set_rolls_one_node_at_a_time() {
    let story = format!(
        "cluster: {}\ntimeline: [{{at: 10s, apply: {}}}]\nimages: {{v2: {{start_time: 30s}}}}",
        workload("DaemonSet", "", "v1", 5),
        workload("DaemonSet", "", "v2", 1)
    );
    let run = run(&[&machines("initial: 3"), &story, TRACE], "0,500,9 0,500,9 0,500,9");
    let waits = run.report.total.wait_seconds;
    assert_eq!((waits.mean, waits.max), (40.0, 70.0));
}

#[test]
fn pods_in_a_dump_stay_with_their_owners_or_are_copied() {
    let replica = pod("w-5d9-x", "{kind: ReplicaSet, name: w-5d9}", "m-1", 1);
    let deployment = workload("Deployment", "replicas: 2,", "v1", 1);
    let lose_node = "timeline: [{at: 50s, delete: node/m-1}]";
    assert_eq!(held(&[&format!("cluster: [{deployment}, {replica}]")]), 200.0);
    assert_eq!(held(&[&format!("cluster: {replica}"), lose_node]), 100.0);
    assert_eq!(held(&[&format!("cluster: {}", pod("bare", "", "m-1", 1)), lose_node]), 50.0);
}

#[test]
fn a_daemon_pod_in_a_dump_shows_what_new_nodes_get() {
    let agent = format!("cluster: {}", pod("agent-x", "{kind: DaemonSet, name: agent}", "m-1", 3));
    let run = run(&[&config(""), &machines("initial: 1"), &agent, TRACE], "0,100,8");
    assert_eq!(run.report.total.jobs.unschedulable, 1);
}

#[test]
fn a_job_manifest_runs_its_completions_in_parallel_and_shares_its_retries() {
    let job = |spec| {
        format!(
            "cluster: {}\nimages: {{task: {{run_time: 10s}}}}",
            workload("Job", spec, "task", 1)
        )
    };
    let whole = run(&[&machines("initial: 1"), &job("completions: 5, parallelism: 2,")], "");
    assert_eq!((whole.report.total.jobs.completed, whole.end()), (5, 30.0));

    let fragile = job("completions: 5, parallelism: 2, backoffLimit: 1,");
    let jobs =
        run(&[&machines("initial: 1"), &fragile, "timeline: [{at: 5s, delete: node/m-1}]"], "")
            .report
            .total
            .jobs;
    assert_eq!((jobs.submitted, jobs.completed, jobs.failed), (2, 0, 2));
}

#[test]
fn a_job_with_no_known_duration_is_noted() {
    let report = run(
        &[&machines("initial: 1"), &format!("cluster: {}", workload("Job", "", "task", 1))],
        "",
    )
    .report;
    assert!(report.notes[0].contains("ebbtide.io/duration"));
}

#[test]
fn starting_objects_get_their_capacity_before_the_first_jobs() {
    let cluster = format!("cluster: {}", workload("Deployment", "", "v1", 10));
    assert_eq!(
        run(&[&machines("initial: 1"), &cluster, TRACE], "0,10,1").report.total.jobs.completed,
        0
    );
}

#[test]
fn workload_settings_that_are_ignored_are_listed() {
    let cluster = format!(
        "cluster: {}",
        workload("Deployment", "paused: true, minReadySeconds: 9,", "v1", 1)
    );
    let report = run(&[&cluster], "").report;
    assert_eq!(report.not_modelled.keys().collect::<Vec<_>>(), [&"minReadySeconds", &"paused"]);
}

#[test]
fn a_replica_set_scales_down_by_node_then_cost_then_crowding_then_age() {
    let deployment = |replicas: u32| {
        format!("{{kind: Deployment, metadata: {{name: w}}, spec: {{replicas: {replicas}, selector: {{matchLabels: {{app: w}}}},
          template: {{metadata: {{labels: {{app: w}}}}, spec: {{nodeSelector: {{is: none}}}}}}}}}}")
    };
    // Each pod is a node, a deletion cost and a day of starting. It holds 1, 2 or 4 cores.
    let cores_left = |pods: [(&str, i32, u32); 3], missing: u32| {
        let pods = (0..).zip(pods).map(|(at, (node, cost, day))| {
            format!(
                "{{kind: Pod, metadata: {{name: p{at}, labels: {{app: w}}, ownerReferences: [{{kind: ReplicaSet, name: w, controller: true}}],
                  annotations: {{controller.kubernetes.io/pod-deletion-cost: '{cost}'}}}}, status: {{startTime: '2026-02-{day:02}T00:00:00Z'}},
                  spec: {{nodeName: {node}, containers: [{{resources: {{requests: {{cpu: {}}}}}}}]}}}},",
                1 << at
            )
        });
        let cluster = format!("cluster: [{} {}]", String::from_iter(pods), deployment(3 + missing));
        let timeline = format!("timeline: [{{at: 1ms, apply: {}}}]", deployment(2 + missing));
        (held(&["start: 2026-03-01T00:00:00Z", &cluster, &timeline]) / 100.0).round()
    };
    assert_eq!(cores_left([("m-1", 0, 1), ("m-1", 0, 1), ("m-2", -1, 1)], 1), 7.0);
    assert_eq!(cores_left([("m-1", 0, 1), ("m-1", 0, 1), ("m-2", -1, 1)], 0), 3.0);
    assert_eq!(cores_left([("m-1", 0, 1), ("m-1", 0, 26), ("m-2", 0, 28)], 0), 5.0);
    assert_eq!(cores_left([("m-1", 0, 26), ("m-1", 0, 1), ("m-2", 0, 28)], 0), 6.0);
}
