//! A stand-in for Karpenter's NodeClaim controllers, on the real API server. It takes a claim through
//! the steps of `cli/tests/cases/nodeclaim-life.jsonl`, and neither provisions nor disrupts.

use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::model::{
    CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, Labels, Offering, ZONE_LABEL,
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::aws::{OTHER_ZONE, ZONE};
use crate::{ControlPlane, Kube, Machine, eventually, pause};

pub const NODE_POOLS: &str = "/apis/karpenter.sh/v1/nodepools";
pub const NODE_CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
const NODE_CLASSES: &str = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses";
const FINALIZER: &str = "karpenter.sh/termination";
const UNREGISTERED: &str = "karpenter.sh/unregistered";

/// It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Karpenter(Arc<Inner>);

struct Inner {
    kube: Kube,
    /// Locked for each round of reconciling.
    behaviour: Mutex<Behaviour>,
}

#[derive(Default)]
pub struct Behaviour {
    /// While this is set, every launch fails with this message, and its claim stays.
    pub launch_error: Option<&'static str>,
    /// A claim of one of these instance types is deleted.
    pub sold_out: Vec<String>,
    /// How many machines have ever been launched.
    pub launched: usize,
}

/// Whether anything was written. An error is a lost race, which the next round retries.
type Outcome = Result<bool, (u16, String)>;

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn is_true(claim: &Value, condition: &str) -> bool {
    items(&claim["status"]["conditions"])
        .any(|own| own["type"] == condition && own["status"] == "True")
}

fn offering(claim: &Value) -> Option<Offering> {
    let labels = claim["metadata"]["labels"].as_object()?.iter();
    Offering::of(&Labels::from_iter(
        labels.map(|(key, value)| (key.as_str(), value.as_str().unwrap())),
    ))
}

/// Serves Karpenter's real CRDs if `EBBTIDE_KARPENTER_CRDS` names their folder, and else ones
/// without a schema. The node class `default` has subnets in two zones.
pub async fn install(plane: &ControlPlane) {
    let kube = &plane.admin;
    let folder = std::env::var_os("EBBTIDE_KARPENTER_CRDS");
    eprintln!("Karpenter's CRDs: {folder:?}");
    for (kind, plural) in [("NodePool", "nodepools"), ("NodeClaim", "nodeclaims")] {
        if let Some(folder) = &folder {
            let file = Path::new(folder).join(format!("karpenter.sh_{plural}.yaml"));
            plane.kubectl(&["create", "-f", file.to_str().unwrap()]).await.succeeded();
        } else {
            kube.define(["karpenter.sh", "v1", kind, plural], "Cluster", json!({"status": {}}))
                .await;
        }
    }
    kube.define(
        ["karpenter.k8s.aws", "v1", "EC2NodeClass", "ec2nodeclasses"],
        "Cluster",
        json!({}),
    )
    .await;
    for path in [NODE_POOLS, NODE_CLAIMS, NODE_CLASSES] {
        eventually("Karpenter's API is served", async || {
            kube.call(Method::GET, path, None).await.is_ok()
        })
        .await;
    }
    let class = json!({
        "apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"},
        "status": {"subnets": [{"id": "subnet-a", "zone": ZONE}, {"id": "subnet-b", "zone": OTHER_ZONE}]},
    });
    kube.create(NODE_CLASSES, &class).await;
}

/// A NodePool that has been handed over, and whose nodes have the label `pool: GROUP`.
pub fn node_pool(name: &str, group: &str) -> Value {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let requirements = json!([
        {"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["c6a", "m6a", "r6a"], "minValues": 2},
        {"key": "kubernetes.io/arch", "operator": "Exists"},
    ]);
    json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodePool",
        "metadata": {"name": name, "annotations": {"karpenter.sh/nodepool-hash": "17", "karpenter.sh/nodepool-hash-version": "v3"}},
        "spec": {
            "template": {"metadata": {"labels": {"pool": group}}, "spec": {"nodeClassRef": class, "requirements": requirements, "expireAfter": "720h"}},
            "limits": {"cpu": 0},
            "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]},
        },
    })
}

impl Karpenter {
    pub fn start(kube: &Kube) -> Self {
        let inner = Arc::new(Inner { kube: kube.clone(), behaviour: Mutex::default() });
        let running = Arc::downgrade(&inner);
        tokio::spawn(async move {
            while let Some(inner) = running.upgrade() {
                let _ = inner.round().await;
                pause(150).await;
            }
        });
        Self(inner)
    }

    pub async fn behaviour<T>(&self, change: impl FnOnce(&mut Behaviour) -> T) -> T {
        change(&mut *self.0.behaviour.lock().await)
    }

    /// Adds a claim as Karpenter's provisioner would.
    pub async fn add_claim(&self, pool: &str, name: &str, expire_after: &str) {
        let pool = self.0.kube.get(&format!("{NODE_POOLS}/{pool}")).await;
        let mut labels = pool["spec"]["template"]["metadata"]["labels"].clone();
        labels["karpenter.sh/nodepool"] = pool["metadata"]["name"].clone();
        let types = json!({"key": INSTANCE_TYPE_LABEL, "operator": "In", "values": ["m6a.xlarge", "m6a.2xlarge"]});
        let class = &pool["spec"]["template"]["spec"]["nodeClassRef"];
        let claim = json!({
            "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name, "labels": labels},
            "spec": {"nodeClassRef": class, "requirements": [types], "expireAfter": expire_after},
        });
        self.0.kube.create(NODE_CLAIMS, &claim).await;
        self.settle().await;
    }

    pub async fn mark_drifted(&self, name: &str) {
        let _turn = self.0.behaviour.lock().await;
        let claim = self.0.kube.get(&format!("{NODE_CLAIMS}/{name}")).await;
        self.0.set_condition(&claim, ["Drifted", "True", "AMIDrift", ""], json!({})).await.unwrap();
    }

    /// Waits until the controllers have nothing left to do.
    pub async fn settle(&self) {
        eventually("Karpenter is at rest", async || self.0.round().await == Ok(false)).await;
    }

    /// The running machines, each named after its claim.
    pub async fn machines(&self) -> Vec<Machine> {
        let claims = self.0.kube.list(NODE_CLAIMS).await;
        let machines = claims.iter().filter_map(|claim| {
            Some(Machine {
                name: claim["metadata"]["name"].as_str()?.to_owned(),
                provider_id: claim["status"]["providerID"].as_str()?.to_owned(),
                group: claim["metadata"]["labels"]["pool"].as_str().unwrap_or_default().to_owned(),
                offering: offering(claim),
                taint: Some((UNREGISTERED, "NoExecute")),
            })
        });
        machines.collect()
    }
}

impl Inner {
    async fn round(&self) -> Outcome {
        let mut behaviour = self.behaviour.lock().await;
        let claims = self.kube.call(Method::GET, NODE_CLAIMS, None).await?;
        let nodes = self.kube.call(Method::GET, "/api/v1/nodes", None).await?;
        let mut has_written = false;
        for claim in items(&claims["items"]) {
            let node = items(&nodes["items"])
                .find(|own| own["spec"]["providerID"] == claim["status"]["providerID"]);
            has_written |= if is_deleting(claim) {
                self.terminate(claim, node).await?
            } else if !is_true(claim, "Launched") {
                self.launch(claim, &mut behaviour).await?
            } else if let Some(node) = node {
                self.register(claim, node).await?
            } else {
                false
            };
        }
        Ok(has_written)
    }

    fn path(object: &Value) -> String {
        let collection = if object["kind"] == "NodeClaim" { NODE_CLAIMS } else { "/api/v1/nodes" };
        format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap())
    }

    async fn patch(&self, object: &Value, subresource: &str, mut patch: Value) -> Outcome {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        self.kube
            .call(Method::PATCH, &(Self::path(object) + subresource), Some(&patch))
            .await
            .map(|_| true)
    }

    async fn delete(&self, object: &Value) -> Outcome {
        self.kube.call(Method::DELETE, &Self::path(object), None).await.map(|_| true)
    }

    async fn set_condition(
        &self,
        claim: &Value,
        [kind, value, reason, message]: [&str; 4],
        mut status: Value,
    ) -> Outcome {
        let new = json!({"type": kind, "status": value, "reason": reason, "message": message, "lastTransitionTime": claim["metadata"]["creationTimestamp"]});
        let conditions = items(&claim["status"]["conditions"]);
        if conditions.clone().any(|own| *own == new) {
            return Ok(false);
        }
        status["conditions"] =
            conditions.filter(|own| own["type"] != kind).cloned().chain([new]).collect();
        self.patch(claim, "/status", json!({"status": status})).await
    }

    async fn launch(&self, claim: &Value, behaviour: &mut Behaviour) -> Outcome {
        let first = |key| {
            let wanted = items(&claim["spec"]["requirements"]).find(|own| own["key"] == key);
            wanted.and_then(|own| own["values"][0].as_str())
        };
        let instance_type = first(INSTANCE_TYPE_LABEL).unwrap();
        if claim["metadata"]["finalizers"].is_null() {
            self.patch(claim, "", json!({"metadata": {"finalizers": [FINALIZER]}})).await
        } else if claim["status"]["conditions"].is_null() {
            self.set_condition(
                claim,
                ["Launched", "Unknown", "AwaitingReconciliation", ""],
                json!({}),
            )
            .await
        } else if let Some(message) = behaviour.launch_error {
            self.set_condition(claim, ["Launched", "Unknown", "LaunchFailed", message], json!({}))
                .await
        } else if behaviour.sold_out.iter().any(|own| own == instance_type) {
            self.delete(claim).await
        } else if let Some(offering) = offering(claim) {
            let status = json!({"providerID": format!("aws:///{}/i-{:04}", offering.zone.unwrap(), behaviour.launched + 1)});
            self.set_condition(claim, ["Launched", "True", "Launched", ""], status).await?;
            behaviour.launched += 1;
            Ok(true)
        } else {
            let labels = json!({
                INSTANCE_TYPE_LABEL: instance_type,
                ZONE_LABEL: first(ZONE_LABEL).unwrap_or(ZONE),
                CAPACITY_TYPE_LABEL: first(CAPACITY_TYPE_LABEL).unwrap_or("on-demand"),
            });
            self.patch(claim, "", json!({"metadata": {"labels": labels}})).await
        }
    }

    async fn register(&self, claim: &Value, node: &Value) -> Outcome {
        let taints = items(&node["spec"]["taints"]);
        let startup_taints = items(&claim["spec"]["startupTaints"]);
        if is_deleting(node) {
            self.delete(claim).await
        } else if taints.clone().any(|own| own["key"] == UNREGISTERED) {
            let kept = taints.filter(|own| own["key"] != UNREGISTERED);
            let taints = Value::from_iter(
                kept.chain(items(&claim["spec"]["taints"])).chain(startup_taints).cloned(),
            );
            let metadata =
                json!({"labels": claim["metadata"]["labels"], "finalizers": [FINALIZER]});
            self.patch(node, "", json!({"metadata": metadata, "spec": {"taints": taints}})).await
        } else if !is_true(claim, "Registered") {
            let status = json!({"nodeName": node["metadata"]["name"]});
            self.set_condition(claim, ["Registered", "True", "Registered", ""], status).await
        } else if startup_taints
            .clone()
            .any(|own| taints.clone().any(|taint| taint["key"] == own["key"]))
        {
            Ok(false)
        } else {
            self.set_condition(claim, ["Initialized", "True", "Initialized", ""], json!({})).await
        }
    }

    /// It evicts no pod, so one that is left on the node counts as killed.
    async fn terminate(&self, claim: &Value, node: Option<&Value>) -> Outcome {
        const DISRUPTED: &str = "karpenter.sh/disrupted";
        let without_finalizer = json!({"metadata": {"finalizers": null}});
        match node {
            None => self.patch(claim, "", without_finalizer).await,
            Some(node) if !is_deleting(node) => self.delete(node).await,
            Some(node) if items(&node["spec"]["taints"]).any(|own| own["key"] == DISRUPTED) => {
                self.patch(node, "", without_finalizer).await
            }
            Some(node) => {
                self.patch(
                    node,
                    "",
                    json!({"spec": {"taints": [{"key": DISRUPTED, "effect": "NoSchedule"}]}}),
                )
                .await
            }
        }
    }
}
