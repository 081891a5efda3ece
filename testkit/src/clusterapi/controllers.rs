//! Fakes Cluster API's controllers and an infrastructure provider, in one namespace.
//!
//! A MachineSet counts its deleting Machines. It deletes those first, then the marked ones, and
//! then the oldest. A rollout surges by one Machine and then stalls, and a scale-down comes out of
//! the new set.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{API_GROUP, MARK, MAX_SIZE, MIN_SIZE, plural};
use crate::{Kube, Machine, eventually, pause};

/// The controllers, which stop when the last clone of this is dropped.
#[derive(Clone)]
pub struct Controllers(Arc<Inner>);

struct Inner {
    kube: Kube,
    version: &'static str,
    namespace: String,
    /// Locked for each round of reconciling.
    behaviour: Mutex<Behaviour>,
}

#[derive(Default)]
pub struct Behaviour {
    /// While this is set, every launch fails with this message.
    pub shortage: Option<&'static str>,
    /// The controllers are down.
    pub is_halted: bool,
    /// Deleted Machines keep their finalizer.
    pub holds_deletions: bool,
    pub finishes_rollouts: bool,
    names_given: usize,
}

/// Whether anything was written. An error is a lost race, which the next round retries.
type Outcome = Result<bool, (u16, String)>;

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn replicas(object: &Value) -> usize {
    object["spec"]["replicas"].as_u64().unwrap() as usize
}

fn owned<'a>(objects: &'a [Value], owner: &Value) -> Vec<&'a Value> {
    let uid = &owner["metadata"]["uid"];
    objects
        .iter()
        .filter(|object| object["metadata"]["ownerReferences"][0]["uid"] == *uid)
        .collect()
}

fn is_deleting(machine: &Value) -> bool {
    machine["metadata"]["deletionTimestamp"].is_string()
}

impl Controllers {
    /// Creates the namespace.
    pub async fn start(kube: &Kube, version: &'static str, namespace: &str) -> Self {
        kube.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await;
        let kube = kube.clone();
        let namespace = namespace.to_owned();
        let inner = Arc::new(Inner { kube, version, namespace, behaviour: Mutex::default() });
        let running = Arc::downgrade(&inner);
        tokio::spawn(async move {
            while let Some(inner) = running.upgrade() {
                let _ = inner.round().await;
                pause(150).await;
            }
        });
        Self(inner)
    }

    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The path of one object, or of the collection if `name` is empty.
    pub fn path(&self, kind: &str, name: &str) -> String {
        self.0.path(kind, name)
    }

    pub async fn behaviour(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut *self.0.behaviour.lock().await);
    }

    /// A MachinePool gets Machines unless it has a `spec.providerIDList`.
    pub async fn add_group(&self, kind: &str, name: &str, [min, replicas, max]: [u32; 3]) {
        let annotations = json!({MIN_SIZE: min.to_string(), MAX_SIZE: max.to_string()});
        let infrastructure =
            if kind == "MachinePool" { "DockerMachinePool" } else { "DockerMachineTemplate" };
        let machine = json!({"version": "v1", "infrastructureRef": {"kind": infrastructure}});
        let group = json!({
            "metadata": {"name": name, "annotations": annotations, "labels": {"pool": name}},
            "spec": {"replicas": replicas, "template": {"spec": machine}},
        });
        self.0.create(kind, group, None).await.unwrap();
        self.settle().await;
    }

    /// Waits until the controllers have nothing left to do.
    pub async fn settle(&self) {
        eventually("Cluster API is at rest", async || self.0.round().await == Ok(false)).await;
    }

    /// The running machines, each named after its Machine.
    pub async fn machines(&self) -> Vec<Machine> {
        let machine = |object: &Value| {
            let provider_id =
                object["spec"]["providerID"].as_str().filter(|_| !is_deleting(object))?;
            let group = object["metadata"]["labels"]["pool"].as_str()?.to_owned();
            Some(Machine {
                name: name(object).to_owned(),
                provider_id: provider_id.to_owned(),
                group,
                ..Machine::default()
            })
        };
        self.0.list("Machine").await.unwrap().iter().filter_map(machine).collect()
    }

    /// The names of the Machines that are marked, and not being deleted.
    pub async fn marked(&self) -> Vec<String> {
        let machines = self.0.list("Machine").await.unwrap();
        let marked = machines
            .iter()
            .filter(|m| m["metadata"]["annotations"][MARK].is_string() && !is_deleting(m));
        marked.map(|machine| name(machine).to_owned()).collect()
    }
}

impl Inner {
    fn path(&self, kind: &str, name: &str) -> String {
        let Self { version, namespace, .. } = self;
        let path =
            format!("/apis/{API_GROUP}/{version}/namespaces/{namespace}/{}/{name}", plural(kind));
        path.trim_end_matches('/').to_owned()
    }

    async fn list(&self, kind: &str) -> Result<Vec<Value>, (u16, String)> {
        let list = self.kube.call(Method::GET, &self.path(kind, ""), None).await?;
        Ok(list["items"].as_array().unwrap().clone())
    }

    async fn create(&self, kind: &str, mut object: Value, owner: Option<&Value>) -> Outcome {
        let api_version = format!("{API_GROUP}/{}", self.version);
        object["apiVersion"] = json!(api_version);
        object["kind"] = json!(kind);
        if let Some(owner) = owner {
            let uid = &owner["metadata"]["uid"];
            object["metadata"]["ownerReferences"] = json!([{"apiVersion": api_version, "kind": owner["kind"], "name": name(owner), "uid": uid, "controller": true}]);
            object["metadata"]["labels"] = owner["metadata"]["labels"].clone();
        }
        self.kube.call(Method::POST, &self.path(kind, ""), Some(&object)).await.map(|_| true)
    }

    async fn patch(&self, object: &Value, subresource: &str, patch: Value) -> Outcome {
        let path = self.path(object["kind"].as_str().unwrap(), name(object)) + subresource;
        self.kube.call(Method::PATCH, &path, Some(&patch)).await.map(|_| true)
    }

    async fn round(&self) -> Outcome {
        let mut behaviour = self.behaviour.lock().await;
        let mut wrote = false;
        if behaviour.is_halted {
            return Ok(false);
        }
        let deployments = self.list("MachineDeployment").await?;
        let sets = self.list("MachineSet").await?;
        for deployment in &deployments {
            wrote |= self.roll(deployment, &owned(&sets, deployment), &behaviour).await?;
        }
        let owners = [self.list("MachineSet").await?, self.list("MachinePool").await?].concat();
        let machines = self.list("Machine").await?;
        for owner in owners.iter().filter(|owner| owner["spec"]["providerIDList"].is_null()) {
            wrote |= self.replicate(owner, owned(&machines, owner), &mut behaviour).await?;
        }
        for machine in &self.list("Machine").await? {
            wrote |= self.provide(machine, &behaviour).await?;
        }
        for group in deployments.iter().chain(&owners) {
            let generation = &group["metadata"]["generation"];
            if group["status"]["observedGeneration"] != *generation {
                wrote |= self
                    .patch(group, "/status", json!({"status": {"observedGeneration": generation}}))
                    .await?;
            }
        }
        Ok(wrote)
    }

    async fn roll(&self, deployment: &Value, sets: &[&Value], behaviour: &Behaviour) -> Outcome {
        let template = &deployment["spec"]["template"];
        let (new, old): (Vec<&Value>, _) =
            sets.iter().partition(|set| set["spec"]["template"] == *template);
        let Some(new) = new.first() else {
            let name =
                format!("{}-{}", name(deployment), template["spec"]["version"].as_str().unwrap());
            let set =
                json!({"metadata": {"name": name}, "spec": {"replicas": 0, "template": template}});
            return self.create("MachineSet", set, Some(deployment)).await;
        };
        if let Some(set) = old.iter().find(|set| behaviour.finishes_rollouts && replicas(set) > 0) {
            return self.patch(set, "", json!({"spec": {"replicas": 0}})).await;
        }
        let stuck: usize = old.iter().map(|set| replicas(set)).sum();
        let wanted = (replicas(deployment) + usize::from(stuck > 0)).saturating_sub(stuck);
        if replicas(new) == wanted {
            return Ok(false);
        }
        self.patch(new, "", json!({"spec": {"replicas": wanted}})).await
    }

    async fn replicate(
        &self,
        owner: &Value,
        mut machines: Vec<&Value>,
        behaviour: &mut Behaviour,
    ) -> Outcome {
        let mut wrote = false;
        for _ in machines.len()..replicas(owner) {
            behaviour.names_given += 1;
            let name = format!("{}-{:04}", name(owner), behaviour.names_given);
            let machine =
                json!({"metadata": {"name": name, "finalizers": ["cluster.x-k8s.io/machine"]}});
            wrote |= self.create("Machine", machine, Some(owner)).await?;
        }
        machines.sort_by_key(|m| (!is_deleting(m), m["metadata"]["annotations"][MARK].is_null()));
        let surplus = machines.len().saturating_sub(replicas(owner));
        for victim in machines.into_iter().take(surplus).filter(|machine| !is_deleting(machine)) {
            self.kube
                .call(Method::DELETE, &self.path("Machine", name(victim)), Some(&json!({})))
                .await?;
            wrote = true;
        }
        Ok(wrote)
    }

    async fn provide(&self, machine: &Value, behaviour: &Behaviour) -> Outcome {
        let failure = |message: Option<&str>| match self.version {
            "v1beta1" => json!({"failureMessage": message}),
            _ => json!({"deprecated": {"v1beta1": {"failureMessage": message}}}),
        };
        let patch = match behaviour.shortage {
            _ if is_deleting(machine) && behaviour.holds_deletions => return Ok(false),
            _ if is_deleting(machine) => json!({"metadata": {"finalizers": null}}),
            _ if machine["spec"]["providerID"].is_string() => return Ok(false),
            Some(_) if machine["status"].is_object() => return Ok(false),
            Some(message) => json!({"status": failure(Some(message))}),
            None => {
                let provider_id = format!("fake://{}/{}", self.namespace, name(machine));
                json!({"spec": {"providerID": provider_id}, "status": failure(None)})
            }
        };
        self.patch(machine, "", patch).await
    }
}
