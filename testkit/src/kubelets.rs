//! Plays the kubelets: machines become Nodes, and pods on them run and end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ebbtide_input::parse_duration;
use ebbtide_remote::lock;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant};

use crate::kube::DURATION_ANNOTATION;
use crate::{Kube, pause};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// Also its Node's name.
    pub name: String,
    pub provider_id: String,
    /// Its Node's label `pool`.
    pub group: String,
}

/// Each Node has 4 cores and no address. Nothing but the controller under test deletes one.
#[derive(Clone, Default)]
pub struct Kubelets(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_booting_held: bool,
    registered: Vec<String>,
    /// By pod UID.
    started: BTreeMap<String, Instant>,
    killed: BTreeMap<String, String>,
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
                let _ = own.round(&kube, machines()).await;
                pause(200).await;
            }
        });
        kubelets
    }

    /// While held, no new machine becomes a Node.
    pub fn hold_booting(&self, is_held: bool) {
        lock(&self.0).is_booting_held = is_held;
    }

    /// The pods whose machine ended under them.
    pub fn killed(&self) -> Vec<String> {
        lock(&self.0).killed.values().cloned().collect()
    }

    async fn round(&self, kube: &Kube, machines: impl Future<Output = Vec<Machine>>) -> Outcome {
        // In this order, a pod that is seen running on no machine may still have ended first.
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
                let _ =
                    self.tend(kube, pod, machines.iter().any(|machine| machine.name == host)).await;
            }
        }
        Ok(())
    }

    async fn tend(&self, kube: &Kube, pod: &Value, has_machine: bool) -> Outcome {
        let text = |key| pod["metadata"][key].as_str().unwrap_or_default().to_owned();
        let (uid, phase) = (text("uid"), pod["status"]["phase"].as_str().unwrap_or_default());
        let path = format!("/api/v1/namespaces/{}/pods/{}", text("namespace"), text("name"));
        if !has_machine {
            let is_daemon = pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
            if matches!(phase, "Pending" | "Running") && !is_daemon {
                lock(&self.0).killed.insert(uid, text("name"));
            }
            return Ok(());
        }
        if pod["metadata"]["deletionTimestamp"].is_string() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            return kube.call(Method::DELETE, &path, Some(&options)).await.map(drop);
        }
        let age = lock(&self.0).started.entry(uid).or_insert_with(Instant::now).elapsed();
        let duration =
            pod["metadata"]["annotations"][DURATION_ANNOTATION].as_str().and_then(parse_duration);
        let is_over =
            duration.is_some_and(|millis| age >= Duration::from_millis(millis.unsigned_abs()));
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

fn node(machine: &Machine) -> Value {
    let resources = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
    let labels = json!({"pool": machine.group, "kubernetes.io/hostname": machine.name});
    json!({
        "metadata": {"name": machine.name, "labels": labels},
        "spec": {"providerID": machine.provider_id},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}
