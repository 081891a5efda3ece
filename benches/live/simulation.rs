//! What `ebbtide simulate` costs on large pools, and beside a real control plane.

use std::process::Stdio;

use ebbtide_testkit::{ControlPlane, PODS, pause, pod, sealed};
use serde_json::{Value, json};

use crate::binary;
use crate::large_cluster::{NODES, create_all, node};
use crate::usage::{cpu_seconds, peak_megabytes};

const WEEK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/large-week.yaml");

struct Cost {
    report: Value,
    cpu_seconds: f64,
    megabytes: f64,
}

impl Cost {
    fn jobs(&self) -> f64 {
        self.report["jobs"]["completed"].as_f64().unwrap()
    }
}

/// The pool of `WEEK` with `size` times its nodes and jobs.
async fn simulate(policy: &str, size: f64, until: &str) -> Cost {
    let settings = [
        format!("config.node_groups.ci.policy={policy}"),
        format!("config.node_groups.ci.max_nodes={}", 1000.0 * size),
        format!("machines.ci.initial={}", 400.0 * size),
        format!("workloads.build.scale={size}"),
        format!("workloads.build.generate.until={until}"),
    ];
    let (mut command, before) = (sealed(binary()), cpu_seconds(std::process::id()).1);
    command
        .args(["simulate", WEEK, "-o", "json"])
        .args(settings.map(|setting| format!("--set={setting}")));
    let (mut child, mut megabytes) = (command.stdout(Stdio::piped()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        megabytes = child.id().and_then(peak_megabytes).unwrap_or(megabytes);
        pause(10).await;
    }
    let report = serde_json::from_slice(&child.wait_with_output().await.unwrap().stdout).unwrap();
    Cost { report, cpu_seconds: cpu_seconds(std::process::id()).1 - before, megabytes }
}

pub(crate) async fn at_scale() {
    println!("policy | length | peak nodes | jobs | CPU-seconds | microseconds a job | peak MB");
    for policy in ["threshold", "packing"] {
        for (size, until) in [(0.1, "1d"), (1.0, "1d"), (0.5, "1d"), (5.0, "1d"), (1.0, "7d")] {
            let cost = simulate(policy, size, until).await;
            let (nodes, each) = (&cost.report["peak_nodes"], cost.cpu_seconds * 1e6 / cost.jobs());
            println!(
                "{policy} | {until} | {nodes} | {} | {:.2} | {each:.1} | {:.0}",
                cost.jobs(),
                cost.cpu_seconds,
                cost.megabytes
            );
        }
    }
}

/// On both sides a pod is created, bound, run and ended. The kubelets' own work is not counted.
pub(crate) async fn against_a_control_plane() {
    const COUNT: usize = 3000;
    // First, since the control plane's processes would count among this one's children.
    let mut rates = Vec::new();
    for policy in ["threshold", "packing"] {
        let cost = simulate(policy, 1.0, "1d").await;
        rates.push((policy, cost.jobs() / cost.cpu_seconds));
    }
    let plane = ControlPlane::start().await;
    create_all(&plane.admin, "/api/v1/nodes", NODES, |number| node(&format!("n{number}"))).await;
    pause(10_000).await;
    let used = || plane.process_ids().into_iter().map(|id| cpu_seconds(id).0).sum::<f64>();
    let before = used();
    create_all(&plane.admin, PODS, COUNT, |number| pod(&format!("p{number}"), "1")).await;
    let unbound = format!("{PODS}?fieldSelector=spec.nodeName%3D&resourceVersion=0");
    while plane.admin.get(&unbound).await["items"] != json!([]) {
        pause(3000).await;
    }
    println!(
        "a real control plane, up to the binding: {:.0} pods a CPU-second",
        COUNT as f64 / (used() - before)
    );
    for phase in ["Running", "Succeeded"] {
        for number in 0..COUNT {
            plane
                .admin
                .patch(&format!("{PODS}/p{number}/status"), &json!({"status": {"phase": phase}}))
                .await;
        }
    }
    let real = COUNT as f64 / (used() - before);
    println!("a real control plane, up to the end: {real:.0} pods a CPU-second");
    for (policy, rate) in rates {
        println!(
            "simulated, {policy}: {rate:.0} pods a CPU-second, {:.0} times as many",
            rate / real
        );
    }
}
