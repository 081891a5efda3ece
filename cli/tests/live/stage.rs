//! One cluster with the chart installed, and a cloud group `ci` of nodes with 4 cores.

use std::path::PathBuf;

use ebbtide_testkit::aws::Aws;
pub(crate) use ebbtide_testkit::{CONFIG, Controller, PODS};
use ebbtide_testkit::{
    Chart, ControlPlane, Finished, Kube, Kubelets, Process, eventually, pod, sealed,
};
use serde_json::Value;
use tokio::process::Command;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_ebbtide");
pub(crate) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
pub(crate) const IAM_POLICY: &str = include_str!("../../../deploy/iam-policy.json");
pub(crate) const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

pub(crate) struct Stage {
    pub plane: ControlPlane,
    pub kube: Kube,
    pub aws: Aws,
    pub kubelets: Kubelets,
    pub chart: Chart,
    /// The kubeconfig of the chart's ServiceAccount.
    pub kubeconfig: PathBuf,
}

impl Stage {
    pub(crate) async fn mocked(nodes: u32) -> Self {
        Self::new(Aws::mock(), nodes, &[]).await
    }

    pub(crate) async fn new(
        aws: impl Future<Output = Aws>,
        nodes: u32,
        chart_values: &[&str],
    ) -> Self {
        let (plane, aws) = tokio::join!(ControlPlane::start(), aws);
        let (chart, ()) =
            tokio::join!(Chart::install(&plane, chart_values), aws.add_group("ci", [0, nodes, 30]));
        let kube = plane.admin.clone();
        let cloud = aws.clone();
        let kubelets = Kubelets::start(kube.clone(), move || {
            let cloud = cloud.clone();
            async move { cloud.machines().await }
        });
        let kubeconfig = plane.kubeconfig(Chart::NAME, Chart::NAME, plane.url()).await;
        let stage = Self { plane, kube, aws, kubelets, chart, kubeconfig };
        stage.configure(CONFIG);
        stage.settles_at(nodes as usize).await;
        stage
    }

    pub(crate) fn configure(&self, config: &str) {
        std::fs::write(self.plane.path("config.yaml"), config).unwrap();
    }

    /// From now on, new controllers reach the API server through `url`.
    pub(crate) async fn route_through(&mut self, url: &str) {
        self.kubeconfig = self.plane.kubeconfig(Chart::NAME, Chart::NAME, url).await;
    }

    /// The chart's own command line, with local paths. `replica` also names its journal.
    pub(crate) fn command(&self, replica: &str) -> Command {
        self.command_through(sealed(BINARY), replica)
    }

    pub(crate) fn command_through(&self, mut command: Command, replica: &str) -> Command {
        command.current_dir(self.plane.path("")).args(self.chart.arguments());
        command.args([
            "--config=config.yaml",
            "--address=127.0.0.1:0",
            "--log-format=text",
            "--journal",
            replica,
        ]);
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command.env("AWS_ENDPOINT_URL", &self.aws.url).env("POD_NAME", replica);
        command
    }

    /// Starts a controller, and returns once it is the leader and has a complete view.
    pub(crate) async fn controller(&self, replica: &str) -> Controller {
        Controller::ready(&mut self.command(replica)).await
    }

    /// Another command of the binary. `arguments` are split at spaces.
    pub(crate) async fn ebbtide(&self, arguments: &str) -> Finished {
        Process::run(sealed(BINARY).current_dir(self.plane.path("")).args(arguments.split(' ')))
            .await
    }

    /// Adds pods that each need a node of their own.
    pub(crate) async fn add_pods(&self, prefix: &str, count: usize) {
        for number in 0..count {
            let mut pod = pod(&format!("{prefix}-{number}"), "3");
            pod["metadata"]["labels"] = serde_json::json!({"batch": prefix});
            self.kube.create(PODS, &pod).await;
        }
    }

    pub(crate) async fn delete_pods(&self, prefix: &str) {
        self.kube.delete(&format!("{PODS}?labelSelector=batch%3D{prefix}")).await;
    }

    pub(crate) async fn runs_pods(&self, count: usize) {
        let running = format!("{PODS}?fieldSelector=status.phase%3DRunning");
        eventually(&format!("{count} pods run"), async || {
            self.kube.list(&running).await.len() == count
        })
        .await;
    }

    pub(crate) async fn nodes(&self) -> Vec<Value> {
        self.kube.list("/api/v1/nodes").await
    }

    /// Waits until there are this many machines, and as many Nodes.
    pub(crate) async fn settles_at(&self, size: usize) {
        eventually(&format!("the group has {size} nodes"), async || {
            self.aws.machines().await.len() == size && self.nodes().await.len() == size
        })
        .await;
    }

    /// The machines that the mock has ever launched.
    pub(crate) fn launched(&self) -> usize {
        self.aws.with_mock(|mock| mock.instances.len())
    }

    /// Asserts that no pod was killed and that the journal replays to the same decisions. Returns
    /// the verification.
    pub(crate) async fn assert_sound(&self, replica: &str) -> Value {
        ebbtide_testkit::pause(500).await;
        assert_eq!(self.kubelets.killed(), [""; 0]);
        let replay = self.ebbtide(&format!("replay {replica} --verify -o json")).await.succeeded();
        let replay: Value = serde_json::from_str(&replay).unwrap();
        assert!(replay["diverged"] == 0 && replay["events"].as_u64() > Some(5), "{replay}");
        replay
    }
}

/// Taints a node as Escalator would have `seconds_ago`.
pub(crate) async fn taint(stage: &Stage, node: &str, seconds_ago: u64) {
    let stamp = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - seconds_ago;
    let taint = serde_json::json!({"key": "atlassian.com/escalator", "value": stamp.to_string(), "effect": "NoSchedule"});
    stage
        .kube
        .patch(&format!("/api/v1/nodes/{node}"), &serde_json::json!({"spec": {"taints": [taint]}}))
        .await;
}

/// A Deployment for the nodes of `ci`, whose pods have the label `app: NAME`.
pub(crate) async fn deploy(stage: &Stage, name: &str, replicas: u32, cpu: &str, grace: u32) {
    let labels = serde_json::json!({"app": name});
    let mut spec = pod("", cpu)["spec"].take();
    spec["restartPolicy"] = "Always".into();
    spec["terminationGracePeriodSeconds"] = grace.into();
    let template = serde_json::json!({"metadata": {"labels": labels}, "spec": spec});
    let spec = serde_json::json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let deployment = serde_json::json!({"metadata": {"name": name}, "spec": spec});
    stage.kube.create("/apis/apps/v1/namespaces/default/deployments", &deployment).await;
}

/// Adds a PodDisruptionBudget, and returns once its controller has counted the pods.
pub(crate) async fn protect(stage: &Stage, app: &str, min_available: u32) {
    const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    let spec = serde_json::json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    stage.kube.create(BUDGETS, &serde_json::json!({"metadata": {"name": app}, "spec": spec})).await;
    let is_counted = async || {
        stage.kube.get(&format!("{BUDGETS}/{app}")).await["status"]["currentHealthy"].as_u64()
            > Some(0)
    };
    eventually("the budget has a status", is_counted).await;
}

pub(crate) async fn taint_keys(stage: &Stage, node: &str) -> Vec<String> {
    let node = stage.kube.get(&format!("/api/v1/nodes/{node}")).await;
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.map(|taint| taint["key"].as_str().unwrap().to_owned()).collect()
}
