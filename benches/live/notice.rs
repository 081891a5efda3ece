//! From a preemption notice to a full node's pods all terminating, on a real control plane and under
//! the chart's admission policy.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use ebbtide_testkit::metadata::Gce;
use ebbtide_testkit::{
    Chart, ControlPlane, Kubelets, Machine, PODS, Process, STOP_TIME_ANNOTATION,
};
use ebbtide_testkit::{eventually, pause, pod, sealed};
use serde_json::{Value, json};

use crate::binary;
use crate::usage::{cpu_seconds, peak_megabytes};

const ON_THE_NODE: usize = 110;

async fn fill(plane: &ControlPlane, prefix: &str, numbers: Range<usize>, node: Option<&str>) {
    for number in numbers {
        let mut pod = pod(&format!("{prefix}-{number}"), "10m");
        pod["metadata"]["labels"] = json!({"batch": prefix});
        pod["metadata"]["annotations"] = json!({STOP_TIME_ANNOTATION: "1h"});
        (pod["spec"]["nodeName"], pod["spec"]["schedulerName"]) = (json!(node), json!("none"));
        plane.admin.create(PODS, &pod).await;
    }
}

pub(crate) async fn run() {
    let (plane, gce) = tokio::join!(ControlPlane::start(), Gce::start());
    Chart::install(&plane, &["agent.enabled=true", "agent.cloudProvider=gce"]).await;
    let machine = Machine { name: "node-1".into(), group: "ci".into(), ..Machine::default() };
    let kubelets =
        Kubelets::start(plane.admin.clone(), move || std::future::ready(vec![machine.clone()]));
    let (arguments, kubeconfig) = Chart::agent(&plane, "node-1").await;
    let mut command = sealed(binary());
    command.current_dir(plane.path("")).args(arguments).arg("--kubeconfig").arg(kubeconfig);
    let agent = Process::start(command.args([
        "--journal=journal",
        "--address=127.0.0.1:0",
        "--metadata-url",
        &gce.url,
    ]));
    agent.says("the view of the cluster is complete").await;

    println!(
        "other pods in the namespace | seconds until all {ON_THE_NODE} are terminating | evicted | API server's CPU seconds | agent's peak MB resident"
    );
    let mut others = 0;
    for wanted in [0, 0, 0, 500, 5000, 5000, 5000] {
        fill(&plane, "other", others..wanted, None).await;
        others = wanted;
        fill(&plane, "own", 0..ON_THE_NODE, Some("node-1")).await;
        kubelets.set_paused(false);
        let running = format!("{PODS}?fieldSelector=status.phase%3DRunning");
        eventually("all run", async || plane.admin.list(&running).await.len() == ON_THE_NODE).await;
        // Real kubelets do not poll the API server, nor share its cores.
        kubelets.set_paused(true);
        pause(2000).await;

        let (mut next_change, mut terminating) = (plane.admin.watch(PODS).await, BTreeSet::new());
        let (cpu_before, _) = cpu_seconds(plane.api_server_id());
        let start = Instant::now();
        gce.preempt();
        while terminating.len() < ON_THE_NODE {
            let pod = next_change().await;
            if pod["metadata"]["deletionTimestamp"].is_string() {
                terminating.insert(pod["metadata"]["name"].to_string());
            }
        }
        let seconds = start.elapsed().as_secs_f64();
        let cpu = cpu_seconds(plane.api_server_id()).0 - cpu_before;
        let own = format!("{PODS}?labelSelector=batch%3Down");
        // A pod whose eviction is too slow is deleted, which sets no such condition.
        let is_evicted = |pod: &&Value| pod["status"].to_string().contains("DisruptionTarget");
        let evicted = plane.admin.list(&own).await.iter().filter(is_evicted).count();
        plane.admin.delete(&own).await;
        gce.withdraw_preemption();
        let is_clear =
            async || plane.admin.get("/api/v1/nodes/node-1").await["spec"]["taints"].is_null();
        eventually("the taint is gone", is_clear).await;
        println!(
            "{others:>27} | {seconds:>37.2} | {evicted:>7} | {cpu:>24.2} | {:.1}",
            peak_megabytes(agent.id()).unwrap()
        );
    }
}
