//! Fakes the kubelets: machines register as Nodes, and the pods on them run and finish.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ebbtide_engine::model::{Offering, ZONE_LABEL};
use ebbtide_formats::catalog::built_in;
use ebbtide_formats::input::{format_quantity, parse_duration};
use ebbtide_remote::lock;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant};

use crate::kube::DURATION_ANNOTATION;
use crate::{Kube, pause};

/// How long a pod takes to stop, within its grace period.
pub const STOP_TIME_ANNOTATION: &str = "test.ebbtide.io/stop-time";

/// A pod with this image is never Ready, and restarts twice a second.
pub const CRASHING_IMAGE: &str = "crashing";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// The name of both the machine and its Node.
    pub name: String,
    pub provider_id: String,
    /// The value of the Node's `pool` label.
    pub group: String,
    /// One of the built-in catalogue. Without it, the Node has 4 cores.
    pub offering: Option<Offering>,
    /// The key and effect of a taint that its kubelet registers with.
    pub taint: Option<(&'static str, &'static str)>,
}

/// No Node has an address. Only the controller under test deletes one.
#[derive(Clone, Default)]
pub struct Kubelets(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_booting_held: bool,
    is_paused: bool,
    registered: Vec<String>,
    /// By pod UID.
    started: BTreeMap<String, Instant>,
    killed: BTreeMap<String, String>,
    /// The pods that were asked to stop, in that order: UID, name, grace period, and when.
    stopping: Vec<(String, String, u64, Instant)>,
}

type Outcome = Result<(), (u16, String)>;

impl Kubelets {
    pub fn start<F>(kube: Kube, machines: impl Fn() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Vec<Machine>> + Send,
    {
        let kubelets = Self::default();
        let own = kubelets.clone();
        tokio::spawn(async move {
            loop {
                // The API server may be down, or an object may have changed: the next round tries again.
                if !lock(&own.0).is_paused {
                    let _ = own.round(&kube, machines()).await;
                }
                pause(200).await;
            }
        });
        kubelets
    }

    /// While held, no new machine becomes a Node.
    pub fn hold_booting(&self, is_held: bool) {
        lock(&self.0).is_booting_held = is_held;
    }

    /// While paused, the kubelets send nothing.
    pub fn set_paused(&self, is_paused: bool) {
        lock(&self.0).is_paused = is_paused;
    }

    /// The pods whose machine was terminated while they ran.
    pub fn killed(&self) -> Vec<String> {
        lock(&self.0).killed.values().cloned().collect()
    }

    /// The pods that were asked to stop, in that order, each with its grace period in seconds.
    pub fn stopped(&self) -> Vec<(String, u64)> {
        lock(&self.0).stopping.iter().map(|(_, name, grace, _)| (name.clone(), *grace)).collect()
    }

    async fn round(&self, kube: &Kube, machines: impl Future<Output = Vec<Machine>>) -> Outcome {
        // Read the machines first, so that a pod which finished before its machine was terminated
        // is not counted as killed.
        let machines = machines.await;
        let pods = kube.call(Method::GET, "/api/v1/pods", None).await?;
        for machine in &machines {
            let is_due = {
                let state = lock(&self.0);
                !state.is_booting_held && !state.registered.contains(&machine.name)
            };
            if is_due {
                match kube.call(Method::POST, "/api/v1/nodes", Some(&node(machine))).await {
                    Ok(_) | Err((409, _)) => lock(&self.0).registered.push(machine.name.clone()),
                    Err(error) => return Err(error),
                }
            }
        }
        for pod in pods["items"].as_array().into_iter().flatten() {
            if let Some(host) = pod["spec"]["nodeName"].as_str() {
                let _ = self
                    .sync_pod(kube, pod, machines.iter().any(|machine| machine.name == host))
                    .await;
            }
        }
        Ok(())
    }

    fn stopping_since(&self, uid: &str, name: String, grace: u64) -> Instant {
        let stopping = &mut lock(&self.0).stopping;
        if stopping.iter().all(|(known, ..)| known != uid) {
            stopping.push((uid.to_owned(), name, grace, Instant::now()));
        }
        stopping.iter().find(|(known, ..)| known == uid).unwrap().3
    }

    async fn sync_pod(&self, kube: &Kube, pod: &Value, has_machine: bool) -> Outcome {
        let text = |key| pod["metadata"][key].as_str().unwrap_or_default().to_owned();
        let uid = text("uid");
        let phase = pod["status"]["phase"].as_str().unwrap_or_default();
        let path = format!("/api/v1/namespaces/{}/pods/{}", text("namespace"), text("name"));
        if !has_machine {
            let is_daemon = pod["metadata"]["ownerReferences"][0]["kind"]
                .as_str()
                .is_some_and(|kind| kind.contains("DaemonSet"));
            if matches!(phase, "Pending" | "Running") && !is_daemon {
                lock(&self.0).killed.insert(uid, text("name"));
            }
            return Ok(());
        }
        if pod["metadata"]["deletionTimestamp"].is_string() {
            let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0);
            let stop_time = annotated(pod, STOP_TIME_ANNOTATION)
                .unwrap_or_default()
                .min(Duration::from_secs(grace));
            if self.stopping_since(&uid, text("name"), grace).elapsed() < stop_time {
                return Ok(());
            }
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            return kube.call(Method::DELETE, &path, Some(&options)).await.map(drop);
        }
        let age = lock(&self.0).started.entry(uid).or_insert_with(Instant::now).elapsed();
        if pod["spec"]["containers"][0]["image"] == CRASHING_IMAGE {
            let container = json!({
                "name": pod["spec"]["containers"][0]["name"], "image": CRASHING_IMAGE, "imageID": "", "ready": false,
                "restartCount": age.as_millis() / 500, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
            });
            let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
            return kube
                .call(Method::PATCH, &format!("{path}/status"), Some(&status))
                .await
                .map(drop);
        }
        let is_over = annotated(pod, DURATION_ANNOTATION).is_some_and(|duration| age >= duration);
        let (phase, ready) = match phase {
            "Pending" => ("Running", "True"),
            "Running" if is_over => ("Succeeded", "False"),
            _ => return Ok(()),
        };
        let status =
            json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}});
        kube.call(Method::PATCH, &format!("{path}/status"), Some(&status)).await.map(drop)
    }
}

fn annotated(pod: &Value, key: &str) -> Option<Duration> {
    let millis = parse_duration(pod["metadata"]["annotations"][key].as_str()?)?;
    Some(Duration::from_millis(millis.unsigned_abs()))
}

fn node(machine: &Machine) -> Value {
    let mut resources = json!({"cpu": "4", "memory": "16Gi", "pods": "120"});
    let mut labels = json!({"pool": machine.group, "kubernetes.io/hostname": machine.name, "kubernetes.io/os": "linux"});
    if let Some(offering) = &machine.offering {
        let listed = built_in().get(&offering.instance_type).unwrap().clone();
        for (name, amount) in listed.allocatable.iter() {
            resources[name] = format_quantity(name, amount).into();
        }
        resources["pods"] = listed.max_pods.to_string().into();
        for (key, value) in listed.labels.iter() {
            labels[&**key] = json!(value);
        }
        labels[ZONE_LABEL] = json!(offering.zone);
    }
    let taints = machine.taint.iter().map(|(key, effect)| json!({"key": key, "effect": effect}));
    json!({
        "metadata": {"name": machine.name, "labels": labels},
        "spec": {"providerID": machine.provider_id, "taints": Value::from_iter(taints)},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}
