//! Rollouts alone: no node group, and no cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ebbtide_remote::lock;
use ebbtide_testkit::{
    CRASHING_IMAGE, Chart, ControlPlane, Finished, Kube, Kubelets, Machine, Process, eventually,
    pause, sealed,
};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::stage::{BINARY, CONFIG, Controller, LEASES, PODS, Stage};

const GROUP: &str = "/apis/datadoghq.com/v1alpha1/namespaces/default";
const AGENT: &str = "/apis/datadoghq.com/v1alpha1/namespaces/default/extendeddaemonsets/agent";
const HASH: &str = "extendeddaemonset.datadoghq.com/templatehash";

struct Cluster {
    plane: ControlPlane,
    kube: Kube,
    chart: Chart,
    kubeconfig: PathBuf,
    size: usize,
    record: Arc<Mutex<Record>>,
}

/// What the test's own watch has seen of the pods.
#[derive(Default)]
struct Record {
    /// Each pod's node and whether it is Ready, by UID. Terminating pods are left out.
    pods: BTreeMap<String, (String, bool)>,
    nodes_by_image: BTreeMap<String, BTreeSet<String>>,
    ever: BTreeSet<String>,
    duplicates: Vec<String>,
    fewest_ready: usize,
}

impl Record {
    fn take(&mut self, pod: &Value) {
        let terms = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let pinned = &terms["nodeSelectorTerms"][0]["matchFields"][0]["values"][0];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let uid = text(&pod["metadata"]["uid"]);
        let node = text(if pinned.is_null() { &pod["spec"]["nodeName"] } else { pinned });
        self.nodes_by_image
            .entry(text(&pod["spec"]["containers"][0]["image"]))
            .or_default()
            .insert(node.clone());
        self.ever.insert(uid.clone());
        self.pods.remove(&uid);
        if pod["metadata"]["deletionTimestamp"].is_null() {
            self.duplicates
                .extend(self.pods.values().any(|(other, _)| *other == node).then(|| node.clone()));
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            self.pods.insert(
                uid,
                (node, conditions.any(|c| c["type"] == "Ready" && c["status"] == "True")),
            );
        }
        self.fewest_ready = self.fewest_ready.min(self.ready());
    }

    fn ready(&self) -> usize {
        self.pods.values().filter(|(_, is_ready)| *is_ready).count()
    }
}

fn daemon(name: &str, image: &str, canary: Value) -> Value {
    let rolling = json!({"maxUnavailable": 5, "slowStartAdditiveIncrease": 50});
    let container = json!({"name": "main", "image": image, "env": [{"name": "KEY", "value": "hush-hush"}], "ports": [{"containerPort": 80}]});
    json!({
        "apiVersion": "datadoghq.com/v1alpha1", "kind": "ExtendedDaemonSet",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": name}},
        "spec": {
            "strategy": {"reconcileFrequency": "500ms", "rollingUpdate": rolling, "canary": canary},
            "template": {"spec": {"containers": [container], "nodeSelector": {"pool": "ci"}}},
        },
    })
}

/// `kubectl wait` fails on a CRD that has no conditions yet.
async fn await_crds(plane: &ControlPlane) {
    let is_established = |crd: &Value| {
        let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|own| own["type"] == "Established" && own["status"] == "True")
    };
    eventually("the CRDs are established", async || {
        let crds =
            plane.admin.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await;
        !crds.is_empty() && crds.iter().all(is_established)
    })
    .await;
}

impl Cluster {
    async fn start(size: usize, config: &str) -> Self {
        let plane = ControlPlane::start().await;
        let chart = Chart::install(&plane, &[Chart::ROLLOUTS]).await;
        let kube = plane.admin.clone();
        await_crds(&plane).await;
        let machine = |number| Machine {
            name: format!("n{number:02}"),
            provider_id: String::new(),
            group: "ci".into(),
            ..Machine::default()
        };
        Kubelets::start(kube.clone(), move || async move { (0..size).map(machine).collect() });
        eventually("the nodes are there", async || kube.list("/api/v1/nodes").await.len() == size)
            .await;
        std::fs::write(plane.path("config.yaml"), format!("rollouts: {{enabled: true, {config}}}"))
            .unwrap();
        let record = Arc::<Mutex<Record>>::default();
        let mut next = kube.watch(PODS).await;
        let own = record.clone();
        tokio::task::spawn_local(async move {
            loop {
                let pod = next().await;
                lock(&own).take(&pod);
            }
        });
        let kubeconfig = plane.kubeconfig(Chart::NAME, Chart::NAME, plane.url()).await;
        Self { plane, kube, chart, kubeconfig, size, record }
    }

    /// `replica` also names its journal. One process at a time needs no Lease, and so no wait for one.
    async fn controller(&self, replica: &str) -> Controller {
        let mut command = sealed(BINARY);
        command.current_dir(self.plane.path("")).args(self.chart.arguments());
        command.args([
            "--config=config.yaml",
            "--log-format=text",
            "--no-leader-elect",
            "--journal",
            replica,
        ]);
        Controller::ready(command.arg("--kubeconfig").arg(&self.kubeconfig)).await
    }

    async fn ebbtide(&self, arguments: &str) -> Finished {
        let mut command = sealed(BINARY);
        command.current_dir(self.plane.path("")).env("KUBECONFIG", &self.kubeconfig);
        Process::run(command.args(arguments.split(' '))).await
    }

    async fn rollout(&self, arguments: &str) -> String {
        self.ebbtide(&format!("rollout {arguments} -n default")).await.succeeded()
    }

    async fn install(&self, canary: Value) {
        self.kube
            .create(&format!("{GROUP}/extendeddaemonsets"), &daemon("agent", "v1", canary))
            .await;
        self.settles_on("v1").await;
    }

    async fn set_image(&self, image: &str) {
        let template = daemon("agent", image, Value::Null)["spec"]["template"].take();
        self.kube.patch(AGENT, &json!({"spec": {"template": template}})).await;
    }

    async fn status_has(&self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("status.{key} is {value}"), async || {
            self.kube.get(AGENT).await["status"][key] == value
        })
        .await;
    }

    /// Waits until every node has exactly one pod, which has this image and is Ready. Returns the
    /// lowest number of Ready pods since the last call.
    async fn settles_on(&self, image: &str) -> usize {
        eventually(&format!("every node runs {image}"), async || {
            let pods = self.kube.list(PODS).await;
            let is_it = |pod: &Value| pod["spec"]["containers"][0]["image"] == image;
            pods.len() == self.size
                && pods.iter().all(is_it)
                && lock(&self.record).ready() == self.size
        })
        .await;
        self.status_has("upToDate", self.size).await;
        let mut record = lock(&self.record);
        assert_eq!(record.duplicates, [""; 0]);
        std::mem::replace(&mut record.fewest_ready, self.size)
    }

    async fn has_event(&self, reason: &str, words: &str) {
        eventually(&format!("there is a {reason} Event with {words:?}"), async || {
            let events = self.kube.list("/api/v1/events").await;
            events.iter().any(|event| {
                event["reason"] == reason && event["message"].as_str().unwrap().contains(words)
            })
        })
        .await;
    }

    fn pods_ever(&self) -> usize {
        lock(&self.record).ever.len()
    }
}

fn locally(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, test);
}

#[test]
fn on_fifty_nodes_a_good_version_rolls_within_its_budget_and_a_crashing_one_is_rolled_back() {
    locally(async {
        let cluster = Cluster::start(50, "").await;
        let controller = cluster.controller("a").await;
        cluster.install(json!({"replicas": 3, "duration": "4s", "noRestartsDuration": "1s"})).await;
        let stored = cluster.kube.get(AGENT).await;
        assert_eq!(
            stored["spec"]["strategy"]["canary"]["autoFail"],
            json!({"enabled": true, "maxRestarts": 5})
        );
        let mirror = cluster.kube.get("/api/v1/namespaces/default/podtemplates/agent").await;
        assert_eq!(
            mirror["metadata"]["labels"]["cluster-autoscaler.kubernetes.io/daemonset-pod"],
            "true"
        );

        cluster.set_image("v2").await;
        cluster.status_has("state", "Canary").await;

        assert_eq!(
            cluster.rollout("wait agent --completion-percent 100").await,
            "50 of 50 nodes: the rollout is complete.\n"
        );
        assert_eq!(cluster.settles_on("v2").await, 45);
        cluster.has_event("CanaryPassed", "3 canary pods stayed Ready").await;

        cluster.set_image(CRASHING_IMAGE).await;
        let failed = cluster.ebbtide("rollout wait agent -n default").await;
        assert!(
            failed.status == Some(1) && failed.stdout.contains("rolled back: pod agent-"),
            "{failed:?}"
        );
        assert_eq!(cluster.settles_on("v2").await, 47);
        assert_eq!(lock(&cluster.record).nodes_by_image[CRASHING_IMAGE].len(), 3);
        let stored = cluster.kube.get(AGENT).await;
        assert_eq!(stored["spec"]["template"]["spec"]["containers"][0]["image"], "v2");
        assert_eq!(
            [&stored["status"]["state"], &stored["status"]["reason"]],
            ["Running", "CanaryFailed: OOMKilled"]
        );
        cluster.has_event("CanaryFailed", "OOMKilled").await;
        assert_eq!(cluster.pods_ever(), 50 + 50 + 3 + 3);

        let table = cluster.plane.kubectl(&["get", "eds,ers", "--no-headers"]).await.succeeded();
        let columns = Vec::from_iter(table.split_whitespace().skip(1).take(7));
        assert_eq!(columns, ["50", "50", "50", "50", "50", "0", "Running"], "{table}");
        let metrics = controller.get("ksmetrics").await.1;
        for line in [
            "eds_status_uptodate{name=\"agent\",namespace=\"default\"} 50",
            "eds_labels{app_kubernetes_io_name=\"agent\",name=\"agent\",namespace=\"default\"} 1",
            "eds_controller_leader{leader=\"true\"} 1",
            "status=\"canary-failed\"} 0",
        ] {
            assert!(metrics.contains(line), "no {line} in\n{metrics}");
        }
        controller.answers("metrics", 200, "ers_rolling_update_stuck{name=\"agent-").await;
        let story = cluster
            .ebbtide(&format!("explain rollout agent --controller {}", controller.address))
            .await
            .succeeded();
        assert!(
            story.contains("is promoted") && story.contains("roll_back: canary agent-"),
            "{story}"
        );
        assert!(
            cluster
                .ebbtide("replay a --verify -o json")
                .await
                .succeeded()
                .contains("\"diverged\": 0")
        );
        assert!(!cluster.ebbtide("replay a --jsonl").await.succeeded().contains("hush-hush"));
    });
}

#[test]
fn kills_in_mid_rollout_leave_no_duplicate_and_no_gap() {
    locally(async {
        let cluster = Cluster::start(50, "").await;
        let mut controller = cluster.controller("a").await;
        cluster.install(json!({"replicas": 2, "duration": "1s", "noRestartsDuration": "1s"})).await;
        cluster.set_image("v2").await;
        let mut chance = rand_chacha::ChaCha8Rng::seed_from_u64(6);
        let mut kills = 0;
        while lock(&cluster.record).nodes_by_image.get("v2").is_none_or(|nodes| nodes.len() < 50) {
            pause(100 + chance.next_u64() % 1400).await;
            controller.kill().await;
            kills += 1;
            // Restart with the journal and without it.
            controller = cluster.controller(if kills % 3 == 0 { "b" } else { "a" }).await;
        }
        assert!(cluster.settles_on("v2").await >= 45 && kills >= 5, "{kills} kills");
        assert_eq!(cluster.pods_ever(), 100);
    });
}

#[test]
fn the_commands_control_a_rollout_of_pods_that_are_pinned_by_name() {
    locally(async {
        let cluster = Cluster::start(4, "pin_by: node_name, validation_mode: manual").await;
        let _controller = cluster.controller("a").await;
        cluster.install(json!({})).await;
        assert!(cluster.kube.list(PODS).await.iter().all(|pod| pod["spec"]["affinity"].is_null()));
        let refused = cluster.ebbtide("rollout canary validate agent -n default").await;
        assert!(
            refused.status == Some(2) && refused.stderr.contains("no canary running"),
            "{refused:?}"
        );

        cluster.set_image("v2").await;
        eventually("the canary is Ready", async || {
            cluster
                .ebbtide("rollout canary pods agent -n default")
                .await
                .stdout
                .contains("true   Running")
        })
        .await;
        let diff = cluster.rollout("diff agent").await;
        assert!(
            diff.contains("-        \"image\": \"v1\",\n+        \"image\": \"v2\","),
            "{diff}"
        );
        assert_eq!(
            cluster.ebbtide("rollout freeze-rollout agent -n default").await.status,
            Some(2)
        );
        for (verb, state) in [("pause", "Canary Paused"), ("unpause", "Canary")] {
            cluster.rollout(&format!("canary {verb} agent")).await;
            cluster.status_has("state", state).await;
        }
        let timed_out = cluster.ebbtide("rollout wait agent -n default --timeout 1s").await;
        assert!(
            timed_out.status == Some(1)
                && timed_out.stdout.contains("waiting for manual validation"),
            "{timed_out:?}"
        );
        // The chart's account may patch a revision's status, which failing a canary requires.
        cluster.rollout("canary fail agent").await;
        cluster.status_has("reason", "CanaryFailed: Manually failed").await;
        cluster.settles_on("v1").await;
        eventually("the switches are erased", async || {
            !cluster.kube.get(AGENT).await.to_string().contains("canary-unpaused")
        })
        .await;

        cluster.rollout("pause-rolling-update agent").await;
        cluster.set_image("v3").await;
        cluster.status_has("state", "Canary").await;
        cluster.rollout("canary validate agent").await;
        cluster.status_has("state", "RollingUpdate Paused").await;
        for verb in ["freeze-rollout", "unpause-rolling-update"] {
            cluster.rollout(&format!("{verb} agent")).await;
        }
        pause(1500).await;
        assert!(
            lock(&cluster.record).nodes_by_image.get("v3").is_none_or(|nodes| nodes.len() == 1)
        );
        assert!(cluster.rollout("get").await.contains("Rollout frozen"));
        cluster.rollout("unfreeze-rollout agent").await;
        cluster.settles_on("v3").await;
        assert_eq!(cluster.rollout("pods agent --select not-ready").await, "There are none.\n");
        let revisions: Value =
            serde_json::from_str(&cluster.rollout("get-ers agent -o json").await).unwrap();
        assert!(
            revisions
                .as_array()
                .unwrap()
                .iter()
                .any(|row| row["status"] == "active" && row["image"] == "v3")
        );
    });
}

#[test]
fn what_is_invalid_is_reported_and_disturbs_no_pod() {
    locally(async {
        let cluster = Cluster::start(3, "").await;
        let _controller = cluster.controller("a").await;
        cluster.install(Value::Null).await;
        let setting = |name: &str, resources: Value| {
            let spec = json!({
                "reference": {"kind": "ExtendedDaemonset", "name": "agent"}, "containers": [{"name": "main", "resources": resources}],
                "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": name}},
            });
            json!({"apiVersion": "datadoghq.com/v1alpha1", "kind": "ExtendedDaemonsetSetting", "metadata": {"name": name}, "spec": spec})
        };
        let settings = format!("{GROUP}/extendeddaemonsetsettings");
        cluster
            .kube
            .create(
                &settings,
                &setting("n00", json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}})),
            )
            .await;
        cluster.has_event("InvalidSetting", "expected at least the request").await;
        // Only the API server knows that a GPU needs a limit.
        cluster
            .kube
            .create(&settings, &setting("n01", json!({"requests": {"nvidia.com/gpu": 1}})))
            .await;
        cluster.has_event("WriteRefused", "Limit must be set").await;
        let key = "resources.extendeddaemonset.datadoghq.com/default.agent.main";
        cluster
            .kube
            .patch("/api/v1/nodes/n02", &json!({"metadata": {"annotations": {key: "{cpu"}}}))
            .await;
        cluster.has_event("InvalidOverride", "is not JSON").await;
        assert_eq!(cluster.kube.get(&format!("{settings}/n00")).await["status"]["status"], "error");

        let template = json!({"spec": {"containers": [{"name": "Not A Name", "image": "v2"}]}});
        cluster.kube.patch(AGENT, &json!({"spec": {"template": template}})).await;
        cluster.has_event("WriteRefused", "Not A Name").await;
        cluster.kube.patch(AGENT, &json!({"spec": {"strategy": {"rollingUpdate": {"slowStartIntervalDuration": "0s"}}}})).await;
        cluster.has_event("InvalidSpec", "slowStartIntervalDuration").await;
        eventually("the status says so", async || {
            cluster.rollout("get agent").await.contains("the daemon's spec is invalid")
        })
        .await;
        assert_eq!(
            (
                cluster.pods_ever(),
                cluster.kube.list(&format!("{GROUP}/extendeddaemonsetreplicasets")).await.len()
            ),
            (3, 1)
        );

        let mut mended = daemon("agent", "v1", Value::Null);
        mended["spec"]["strategy"]["rollingUpdate"]["slowStartIntervalDuration"] = "1m".into();
        cluster.kube.patch(AGENT, &json!({"spec": mended["spec"]})).await;
        cluster
            .kube
            .patch(
                "/api/v1/nodes/n02",
                &json!({"metadata": {"annotations": {key: r#"{"requests": {"cpu": "0.3"}}"#}}}),
            )
            .await;
        cluster
            .kube
            .patch(&format!("{settings}/n00"), &setting("n00", json!({"limits": {"cpu": 3}})))
            .await;
        eventually("the two overrides are applied", async || {
            let pods = cluster.kube.list(PODS).await;
            ["300m", "3"].iter().all(|cpu| {
                pods.iter()
                    .any(|pod| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == *cpu)
            })
        })
        .await;
        pause(2000).await;
        assert_eq!(cluster.pods_ever(), 5);
    });
}

#[test]
fn taking_over_waits_for_the_other_controller_and_restarts_no_pod() {
    locally(async {
        let cluster = Cluster::start(3, "").await;
        let stored = cluster
            .kube
            .create(&format!("{GROUP}/extendeddaemonsets"), &daemon("agent", "v1", json!({})))
            .await;
        let owner = |of: &Value| {
            let meta = &of["metadata"];
            json!([{"apiVersion": of["apiVersion"], "kind": of["kind"], "name": meta["name"], "uid": meta["uid"], "controller": true}])
        };
        let metadata = |name: &str, of| json!({"name": name, "ownerReferences": owner(of), "annotations": {HASH: "theirs"}, "labels": {"extendeddaemonset.datadoghq.com/name": "agent"}});
        let revision = json!({
            "apiVersion": stored["apiVersion"], "kind": "ExtendedDaemonSetReplicaSet", "metadata": metadata("agent-x", &stored),
            "spec": {"template": stored["spec"]["template"], "templateGeneration": "theirs"},
        });
        let revision =
            cluster.kube.create(&format!("{GROUP}/extendeddaemonsetreplicasets"), &revision).await;
        for node in ["n00", "n01"] {
            let mut pod = json!({"metadata": metadata(node, &revision), "spec": stored["spec"]["template"]["spec"]});
            pod["spec"]["nodeName"] = node.into();
            cluster.kube.create(PODS, &pod).await;
        }
        let spec = json!({"holderIdentity": "datadog", "leaseDurationSeconds": 15, "renewTime": "2999-01-01T00:00:00.000000Z"});
        cluster
            .kube
            .create(LEASES, &json!({"metadata": {"name": "extendeddaemonset-lock"}, "spec": spec}))
            .await;

        let controller = cluster.controller("a").await;
        controller.says("stop Datadog's controller").await;
        pause(1000).await;
        assert_eq!(cluster.pods_ever(), 2);
        cluster.kube.delete(&format!("{LEASES}/extendeddaemonset-lock")).await;
        cluster.settles_on("v1").await;
        cluster.status_has("activeReplicaSet", "agent-x").await;
        assert_eq!(cluster.pods_ever(), 3);
        assert!(
            cluster
                .kube
                .list(PODS)
                .await
                .iter()
                .all(|pod| pod["metadata"]["annotations"][HASH] == "theirs")
        );
    });
}

/// `EBBTIDE_MANIFESTS` can name a folder of further manifests.
#[tokio::test]
async fn the_crds_accept_real_manifests_and_reject_a_typo() {
    let plane = ControlPlane::start().await;
    std::fs::write(
        plane.path("crds.yaml"),
        Process::run(sealed(BINARY).args(["rollout", "crds"])).await.succeeded(),
    )
    .unwrap();
    plane.kubectl(&["apply", "-f", "crds.yaml"]).await.succeeded();
    await_crds(&plane).await;
    plane.kubectl(&["create", "namespace", "monitoring"]).await.succeeded();
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios/data/agent-v1.yaml");
    let apply = async |path: &Path| {
        plane.kubectl(&["apply", "--validate=strict", "-f", path.to_str().unwrap()]).await
    };
    for path in std::env::var_os("EBBTIDE_MANIFESTS").map(PathBuf::from).iter().chain([&own]) {
        println!("{}", apply(path).await.succeeded());
    }
    std::fs::write(
        plane.path("typo.yaml"),
        std::fs::read_to_string(own).unwrap().replace("replicas", "replica"),
    )
    .unwrap();
    assert!(
        apply(&plane.path("typo.yaml"))
            .await
            .stderr
            .contains("unknown field \"spec.strategy.canary.replica\"")
    );
}

#[tokio::test]
async fn a_cluster_without_the_crds_is_still_scaled() {
    let stage = Stage::mocked(1).await;
    let binding = [
        "create",
        "clusterrolebinding",
        "all",
        "--clusterrole=cluster-admin",
        "--serviceaccount=ebbtide:ebbtide",
    ];
    stage.plane.kubectl(&binding).await.succeeded();
    stage.configure(&format!("{CONFIG}rollouts: {{enabled: true}}"));
    let controller = stage.controller("a").await;
    controller.says("the cluster has no such CRD").await;
    stage.add_pods("work", 2).await;
    stage.runs_pods(2).await;

    let crds = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart/crds");
    stage.plane.kubectl(&["create", "-f", crds]).await.succeeded();
    await_crds(&stage.plane).await;
    stage
        .kube
        .create(&format!("{GROUP}/extendeddaemonsets"), &daemon("agent", "v1", Value::Null))
        .await;
    stage.runs_pods(4).await;
    stage.assert_sound("a").await;
}
