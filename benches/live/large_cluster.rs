//! The controller on 1,000 nodes and 30,000 pods of a real size, of which 5,000 are unschedulable: its
//! memory, its longest event, and how soon it scales up.

use std::time::Instant;

use ebbtide_testkit::aws::{Aws, ZONE};
use ebbtide_testkit::{
    CONFIG, ControlPlane, Controller, Kube, PODS, Relay, eventually, pod, sealed,
};
use serde_json::{Value, json};

use crate::binary;
use crate::usage::peak_megabytes;

pub(crate) const NODES: usize = 1000;
const RUNNING_PODS: usize = 25_000;
const UNSCHEDULABLE_PODS: usize = 5000;
const APPS: usize = 600;
const RELISTS: usize = 3;
const SCALE_UPS: usize = 20;

/// The measured pods select this group, whose machines never join.
const BURST_GROUP: &str = "  - {name: burst, label_key: pool, label_value: burst, cloud_provider_group_name: burst, max_nodes: 500,
     policy: packing, template: {allocatable: {cpu: 4, memory: 8Gi}}}
";

pub(crate) async fn create_all(
    kube: &Kube,
    path: &str,
    count: usize,
    object: impl Fn(usize) -> Value,
) {
    const AT_ONCE: usize = 16;
    let mut calls = tokio::task::JoinSet::new();
    for object in (0..count).map(object) {
        if calls.len() == AT_ONCE {
            calls.join_next().await.unwrap().unwrap();
        }
        let (kube, path) = (kube.clone(), path.to_owned());
        calls.spawn(async move { drop(kube.create(&path, &object).await) });
    }
    calls.join_all().await;
}

pub(crate) fn node(name: &str) -> Value {
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let image = |number| json!({"names": [format!("images.example.com/team/service-{number}@sha256:{number:064}")], "sizeBytes": 250_000_000});
    json!({
        "metadata": {"name": name, "labels": {"pool": "ci", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": ZONE}},
        "spec": {"providerID": format!("aws:///{ZONE}/{name}")},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}], "images": Vec::from_iter((0..30).map(image))},
    })
}

/// With a sidecar, probes, volumes and an environment, as a service's pod has them.
fn running_pod(number: usize, node: &str) -> Value {
    let app = format!("service-{}", number % APPS);
    let variable = |at| json!({"name": format!("SETTING_NUMBER_{at}"), "value": format!("https://{app}.example.com/some/long/path/{at}")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10});
    let container = |name: &str| {
        json!({
            "name": name, "image": format!("images.example.com/team/{app}:1.2.3"), "env": Vec::from_iter((0..15).map(variable)),
            "resources": {"requests": {"cpu": format!("{}m", 100 + number % APPS / 4), "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
            "livenessProbe": probe, "readinessProbe": probe, "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings"}],
        })
    };
    json!({
        "metadata": {
            "name": format!("{app}-7d9c6b5f4d-{number:05}"), "annotations": {"checksum/config": format!("{number:064}")},
            "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d9c6b5f4d", "team": "platform"},
        },
        "spec": {"nodeName": node, "nodeSelector": {"pool": "ci"}, "containers": [container("main"), container("sidecar")], "volumes": [{"name": "settings", "configMap": {"name": app}}]},
    })
}

/// It is too large for any node, so every plan for the measured pods has to deal with it too.
fn unschedulable_pod(number: usize) -> Value {
    let mut pod = running_pod(RUNNING_PODS + number, "");
    pod["spec"]["nodeSelector"]["pool"] = "burst".into();
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "20".into();
    pod
}

pub(crate) async fn run() {
    let (plane, aws) = tokio::join!(ControlPlane::start(), Aws::mock());
    aws.add_group("ci", [NODES as u32; 3]).await;
    aws.add_group("burst", [0, 0, 500]).await;
    let (kube, machines) = (&plane.admin, aws.machines().await);
    create_all(kube, "/api/v1/nodes", NODES, |number| node(&machines[number].name)).await;
    create_all(kube, PODS, RUNNING_PODS, |number| {
        running_pod(number, &machines[number % NODES].name)
    })
    .await;
    create_all(kube, PODS, UNSCHEDULABLE_PODS, unschedulable_pod).await;
    println!(
        "a pod is {} bytes of JSON",
        kube.list(&format!("{PODS}?limit=1")).await[0].to_string().len()
    );

    let relay = Relay::start(kube).await;
    let limits = format!("min_nodes: {NODES}\n    max_nodes: {}", NODES + 1);
    let config =
        CONFIG.replace("1s\nnode", "10s\nnode").replace("min_nodes: 1\n    max_nodes: 20", &limits);
    std::fs::write(plane.path("config.yaml"), config + BURST_GROUP).unwrap();
    let mut command = sealed(binary());
    command.current_dir(plane.path("")).env("AWS_ENDPOINT_URL", &aws.url);
    command.args(["run", "--config=config.yaml", "--cloud-provider=aws", "--journal=journal"]);
    let controller =
        Controller::start(command.arg("--kubeconfig").arg(plane.admin_kubeconfig(&relay.url)));
    for lists in 1..=1 + RELISTS {
        eventually("it has listed", async || {
            controller.log().matches("the view of the cluster is complete").count() >= lists
        })
        .await;
        controller.scans(1).await;
        println!(
            "after list {lists}: peak {:.1} MB resident, longest event {:.0} ms",
            peak_megabytes(controller.id()).unwrap(),
            1000.0 * controller.metric("ebbtide_longest_event_seconds").await
        );
        if lists <= RELISTS {
            relay.refuse_pod_watch(410, 0);
        }
    }

    let mut seconds = Vec::new();
    for number in 0..SCALE_UPS {
        let (mut pod, start) = (pod(&format!("burst-{number}"), "3"), Instant::now());
        pod["spec"]["nodeSelector"]["pool"] = "burst".into();
        kube.create(PODS, &pod).await;
        eventually("a machine is launched", async || {
            aws.calls("SetDesiredCapacity").len() > number
        })
        .await;
        seconds.push((aws.calls("SetDesiredCapacity")[number].arrived() - start).as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    let [median, most] = [50, 100].map(|percent| seconds[SCALE_UPS * percent / 100 - 1]);
    println!("from creating a pod to the cloud's call: median {median:.2} s, at most {most:.2} s");
    println!(
        "the longest event: {:.0} ms",
        1000.0 * controller.metric("ebbtide_longest_event_seconds").await
    );
    println!("in the end: peak {:.1} MB resident", peak_megabytes(controller.id()).unwrap());
}
