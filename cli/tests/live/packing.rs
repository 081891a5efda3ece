//! A group under `policy: packing`.

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::{eventually, job};
use serde_json::{Value, json};

use crate::stage::*;

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const PACKING: &str = "
packing: {batch_window: 8s, max_batch_window: 30s}
node_groups:
  - name: ci
    label_key: pool
    label_value: ci
    cloud_provider_group_name: ci
    max_nodes: 20
    policy: packing
    remove_empty_after: 5s
    template: {allocatable: {cpu: 4, memory: 8Gi}, volume_limits: {disk.example.com: 3}}
";

/// Returns the volume for a pod's spec.
async fn add_disk(stage: &Stage, name: &str) -> Value {
    let modes = ["ReadWriteOnce"];
    let size = json!({"storage": "1Gi"});
    let csi = json!({"driver": "disk.example.com", "volumeHandle": name});
    let spec = json!({"accessModes": modes, "capacity": size, "csi": csi});
    stage
        .kube
        .create("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": spec}))
        .await;
    let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    stage.kube.create(CLAIMS, &json!({"metadata": {"name": name}, "spec": spec})).await;

    json!({"name": "disk", "persistentVolumeClaim": {"claimName": name}})
}

#[tokio::test]
async fn a_burst_of_mixed_jobs_with_volumes_gets_one_scale_up_and_the_pool_then_empties() {
    let stage = Stage::new(Aws::moto(), 0, &[]).await;
    stage.configure(PACKING);
    stage.kubelets.hold_booting(true);
    let mut controller = stage.controller("journal").await;
    // Their 12 cores would fit on 3 nodes, but their 12 volumes need 4.
    let mut jobs = vec![job("build", 3, "3", "4s"), job("huge", 1, "5", "4s")];
    for number in 0..12 {
        let mut test = job(&format!("test-{number}"), 1, "250m", "4s");
        test["spec"]["template"]["spec"]["volumes"] =
            json!([add_disk(&stage, &format!("disk-{number}")).await]);
        jobs.push(test);
    }
    // The binder may take a whole round of 15 s, so all claims wait for the same one.
    let is_bound = |claim: &Value| claim["status"]["phase"] == "Bound";
    eventually("the claims are bound", async || stage.kube.list(CLAIMS).await.iter().all(is_bound))
        .await;
    for job in &jobs {
        stage.kube.create(JOBS, job).await;
    }
    eventually("machines are launched", async || !stage.aws.machines().await.is_empty()).await;
    for machine in stage.aws.machines().await {
        let driver = json!({"name": "disk.example.com", "nodeID": machine.name, "allocatable": {"count": 3}});
        let csi_node = json!({"metadata": {"name": machine.name}, "spec": {"drivers": [driver]}});
        stage.kube.create("/apis/storage.k8s.io/v1/csinodes", &csi_node).await;
    }
    stage.kubelets.hold_booting(false);
    let succeeded = format!("{PODS}?fieldSelector=status.phase%3DSucceeded");
    eventually("the Jobs are complete", async || stage.kube.list(&succeeded).await.len() == 15)
        .await;
    stage.settles_at(0).await;

    let scale_ups = stage.aws.calls("SetDesiredCapacity");
    assert_eq!(Vec::from_iter(scale_ups.iter().map(|call| call.get("DesiredCapacity"))), ["4"]);
    assert_eq!(stage.kubelets.stopped(), []);
    let unserved = stage.kube.list("/api/v1/events?fieldSelector=reason%3DUnserved").await;
    assert!(unserved[0]["involvedObject"]["name"].as_str().unwrap().starts_with("huge-"));
    assert_eq!(controller.stop().await, Some(0));
    stage.assert_sound("journal").await;

    // A live journal, and not only a simulated one, makes a scenario.
    stage.ebbtide("import journal --into again").await.succeeded();
    let again =
        stage.ebbtide("simulate again/scenario.yaml --set duration=1h -o json").await.succeeded();
    let again: Value = serde_json::from_str(&again).unwrap();
    let figures =
        [&again["jobs"]["completed"], &again["jobs"]["unschedulable"], &again["peak_nodes"]];
    assert_eq!(figures, [15, 1, 4], "{again}");
}

#[tokio::test]
async fn a_machine_that_never_joins_is_terminated() {
    let stage = Stage::mocked(0).await;
    stage.configure(&format!("{}    node_join_timeout: 3s", PACKING.replace("8s", "1s")));
    stage.kubelets.hold_booting(true);
    let mut controller = stage.controller("journal").await;
    stage.add_pods("work", 1).await;
    eventually("it is terminated", async || stage.aws.calls(TERMINATE).len() == 1).await;
    stage.settles_at(0).await;
    assert_eq!((stage.launched(), controller.stop().await), (1, Some(0)));
    stage.assert_sound("journal").await;
}
