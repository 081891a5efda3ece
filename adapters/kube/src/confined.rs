//! An agent's evictions, in the forms that the chart's admission policies accept.
//!
//! An Eviction does not name its pod's node, so a policy must go through every pod of the namespace
//! to find it. To pay for that once, the agent lists its own pods in a Lease of their namespace. One
//! policy checks the Lease against all pods, and another checks each eviction against the Lease.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Eviction, NodeRef};
use ebbtide_remote::{Fault, random};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::api::{escaped, parse};
use crate::objects::Page;
use crate::{Api, Kind};

/// Has an eviction checked against every pod of its namespace.
const FROM_NODE_LABEL: &str = "ebbtide.io/from-node";
/// Has an eviction checked against the Lease that it names.
const LEASE_LABEL: &str = "ebbtide.io/lease";
const PODS_ANNOTATION: &str = "ebbtide.io/pods";
/// The end of the name of the policy that checks an eviction against a Lease.
const LEASE_POLICY: &str = ".listed-evictions'";
/// A policy finds an object only by a fixed name, so all agents share this many in each namespace.
/// The chart has the same number.
const LEASES: u64 = 32;
/// With fewer pods than this in a namespace, a Lease saves nothing.
const FEWEST_PODS: usize = 3;
/// Another agent may pick the same Lease, and overwrite it.
const LEASES_TO_TRY: u32 = 3;
/// How long an API server's policies may take to see a new Lease.
const CACHE_LAG: Duration = Duration::from_secs(1);
const CACHE_POLL: Duration = Duration::from_millis(50);
/// How long a list of pods, or a failure to write a Lease, stands.
const FRESH_FOR: Duration = Duration::from_secs(5);

pub struct ConfinedEvictions {
    api: Api,
    node: NodeRef,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The node's pods by namespace, each as `name/uid`.
    pods: BTreeMap<Name, BTreeSet<String>>,
    listed: Option<Instant>,
    /// By namespace.
    leases: BTreeMap<Name, (Lease, BTreeSet<String>)>,
    /// By namespace, when a Lease could last not be written.
    failures: BTreeMap<Name, Instant>,
}

#[derive(Clone, PartialEq, Eq)]
struct Lease {
    name: String,
    written: Instant,
}

#[derive(Deserialize)]
struct ListedPod {
    metadata: ListedMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedMetadata {
    namespace: String,
    name: String,
    uid: String,
    deletion_timestamp: Option<String>,
}

impl ConfinedEvictions {
    pub fn new(api: Api, node: NodeRef) -> Self {
        Self { api, node, state: Mutex::default() }
    }

    /// Whatever goes wrong with a Lease, the pod is still evicted, only more slowly.
    pub async fn evict(&self, pod: &Eviction) -> Result<(), Fault> {
        let mut denied = None;
        for _ in 0..LEASES_TO_TRY {
            let Some(lease) = self.lease_for(pod, denied.as_ref()).await else { break };
            loop {
                let may_be_unseen = lease.written.elapsed() < CACHE_LAG;
                match self.api.evict_with(pod, Some(json!({LEASE_LABEL: lease.name}))).await {
                    Err(fault) if fault.to_string().contains(LEASE_POLICY) => {}
                    result => return result,
                }
                if !may_be_unseen {
                    break;
                }
                sleep(CACHE_POLL).await;
            }
            denied = Some(lease);
        }
        self.api.evict_with(pod, Some(json!({FROM_NODE_LABEL: "true"}))).await
    }

    /// The lock makes the evictions of one drain wait for one Lease.
    async fn lease_for(&self, pod: &Eviction, denied: Option<&Lease>) -> Option<Lease> {
        let entry = format!("{}/{}", pod.name, pod.uid);
        let mut state = self.state.lock().await;
        if let Some((lease, pods)) = state.leases.get(&pod.namespace)
            && pods.contains(&entry)
            && Some(lease) != denied
        {
            return Some(lease.clone());
        }
        state.failures.retain(|_, failed| failed.elapsed() < FRESH_FOR);
        if state.failures.contains_key(&pod.namespace) {
            return None;
        }
        self.renew(&mut state, &pod.namespace, entry).await.unwrap_or_else(|fault| {
            tracing::warn!(
                namespace = &*pod.namespace,
                "evictions will be slow if the namespace is large, since no Lease lists its pods: {fault}"
            );
            state.failures.insert(pod.namespace.clone(), Instant::now());
            None
        })
    }

    async fn renew(
        &self,
        state: &mut State,
        namespace: &Name,
        entry: String,
    ) -> Result<Option<Lease>, Fault> {
        if state.listed.is_none_or(|listed| listed.elapsed() >= FRESH_FOR) {
            state.pods = self.list_pods().await?;
            state.listed = Some(Instant::now());
            state.leases.retain(|namespace, _| state.pods.contains_key(namespace));
        }
        let pods = state.pods.entry(namespace.clone()).or_default();
        pods.insert(entry);
        if pods.len() < FEWEST_PODS {
            return Ok(None);
        }
        let lease = self.write_lease(namespace, pods).await?;
        state.leases.insert(namespace.clone(), (lease.clone(), pods.clone()));
        Ok(Some(lease))
    }

    /// From the API server's cache, which has an index by node.
    async fn list_pods(&self) -> Result<BTreeMap<Name, BTreeSet<String>>, Fault> {
        let fields = escaped(&format!("spec.nodeName={}", self.node.name));
        let path = format!("{}?resourceVersion=0&fieldSelector={fields}", Kind::POD.path());
        let page: Page<ListedPod> = parse(&self.api.get_text(&path).await?)?;
        let mut pods = BTreeMap::<Name, BTreeSet<String>>::new();
        for ListedPod { metadata } in page.items {
            // A terminating pod's name may soon be on another node, which would void the list.
            if metadata.deletion_timestamp.is_none() {
                let entry = format!("{}/{}", metadata.name, metadata.uid);
                pods.entry(metadata.namespace.into()).or_default().insert(entry);
            }
        }
        Ok(pods)
    }

    async fn write_lease(&self, namespace: &str, pods: &BTreeSet<String>) -> Result<Lease, Fault> {
        let name = format!("ebbtide-evictions-{}", random() % LEASES);
        // The policies search this text, so each entry has a space on both sides.
        let list = format!(" {} ", Vec::from_iter(pods.iter().map(String::as_str)).join(" "));
        // The garbage collector deletes the Lease with the Node.
        let owner = json!({
            "apiVersion": "v1", "kind": "Node", "name": self.node.name, "uid": self.node.uid.to_string(),
        });
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "annotations": {PODS_ANNOTATION: list}, "ownerReferences": [owner]},
            "spec": {"holderIdentity": self.node.name},
        });
        let namespace = escaped(namespace);
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        self.api.apply(&path, &lease).await?;
        Ok(Lease { name, written: Instant::now() })
    }
}
