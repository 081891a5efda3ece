//! The project's Helm chart, installed for real. Its pods never run: tests start the binary.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::process::tool;
use crate::{ControlPlane, Process, eventually};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");

pub struct Chart {
    /// The controller's pod.
    pub pod: Value,
}

impl Chart {
    /// The release's name, its namespace and its ServiceAccount's name.
    pub const NAME: &str = "ebbtide";
    /// With this value the chart installs the CRDs, and has no node group.
    pub const ROLLOUTS: &str = "config.rollouts.enabled=true";

    /// `values` are as for `helm --set`.
    pub async fn install(plane: &ControlPlane, values: &[&str]) -> Self {
        let mut helm = tool("kubernetes/bin/helm");
        helm.args([
            "template",
            Self::NAME,
            SOURCE,
            "--namespace",
            Self::NAME,
            "--kube-version",
            "1.34.3",
        ]);
        match values.contains(&Self::ROLLOUTS) {
            true => helm.arg("--include-crds"),
            false => helm.args(["--set", "config.node_groups[0].name=unread"]),
        };
        helm.args(values.iter().flat_map(|value| ["--set", value]));
        std::fs::write(plane.path("chart.yaml"), Process::run(&mut helm).await.succeeded())
            .unwrap();

        // The API server then warns of any pod that the strictest standard would refuse. The agent
        // needs the host's network.
        let standard =
            if values.contains(&"agent.enabled=true") { "privileged" } else { "restricted" };
        let labels = json!({"pod-security.kubernetes.io/warn": standard});
        let namespace = json!({"metadata": {"name": Self::NAME, "labels": labels}});
        plane.admin.create("/api/v1/namespaces", &namespace).await;
        plane.kubectl(&["create", "--warnings-as-errors", "-f", "chart.yaml"]).await.succeeded();
        let path = format!("/apis/apps/v1/namespaces/{0}/statefulsets/{0}", Self::NAME);
        Self { pod: plane.admin.get(&path).await["spec"]["template"]["spec"].clone() }
    }

    /// Installs or upgrades a release as a user does, and returns its StatefulSet's spec.
    pub async fn release(plane: &ControlPlane, name: &str, values: &[&str]) -> Value {
        let mut helm = tool("kubernetes/bin/helm");
        helm.current_dir(plane.path("")).env("HOME", plane.path("home"));
        helm.args(["upgrade", "--install", name, SOURCE, "--kubeconfig=admin.kubeconfig"]);
        helm.args(["--namespace", name, "--create-namespace", "--reset-values"]);
        helm.args(["--set", "config.node_groups[0].name=unread"]);
        helm.args(values.iter().flat_map(|value| ["--set", value]));
        Process::run(&mut helm).await.succeeded();
        let path = format!("/apis/apps/v1/namespaces/{name}/statefulsets");
        plane.admin.list(&path).await.remove(0)["spec"].take()
    }

    /// The arguments of the agent on this node, and a kubeconfig with its pod's own token.
    pub async fn agent(plane: &ControlPlane, node: &str) -> (Vec<String>, PathBuf) {
        let path =
            format!("/api/v1/namespaces/{}/pods?fieldSelector=spec.nodeName%3D{node}", Self::NAME);
        eventually("the node has its agent's pod", async || {
            !plane.admin.list(&path).await.is_empty()
        })
        .await;
        let pod = plane.admin.list(&path).await.remove(0);
        let arguments: Vec<String> =
            serde_json::from_value(pod["spec"]["containers"][0]["args"].clone()).unwrap();
        let arguments = arguments.iter().map(|word| word.replace("$(NODE_NAME)", node)).collect();
        (arguments, plane.kubeconfig_of_pod(&pod).await)
    }

    /// The controller's arguments.
    pub fn arguments(&self) -> Vec<String> {
        serde_json::from_value(self.pod["containers"][0]["args"].clone()).unwrap()
    }
}
