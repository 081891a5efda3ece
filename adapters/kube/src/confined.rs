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
use k8s_openapi::api::coordination::v1::{self as coordination, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::api::parse;
use crate::pages::Pages;
use crate::{Api, Kind};

/// With this label, an eviction is checked against every pod of its namespace.
const FROM_NODE_LABEL: &str = "ebbtide.io/from-node";
/// With this label, an eviction is checked against the Lease that it names.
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
/// How long a list of pods, or a failure to write a Lease, is remembered.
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
                match self.api.evict_with(pod, Some((LEASE_LABEL, &lease.name))).await {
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
        self.api.evict_with(pod, Some((FROM_NODE_LABEL, "true"))).await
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

    /// Lists the node's pods from the API server's cache, which has an index by node.
    async fn list_pods(&self) -> Result<BTreeMap<Name, BTreeSet<String>>, Fault> {
        let params =
            ListParams::default().fields(&format!("spec.nodeName={}", self.node.name)).at("0");
        let pages = Pages::new(&self.api, Kind::POD.requests(None), params, |item| parse(item));
        let mut pods = BTreeMap::<Name, BTreeSet<String>>::new();
        for ListedPod { metadata } in pages.all().await? {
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
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: Kind::NODE.name.into(),
            name: self.node.name.to_string(),
            uid: self.node.uid.to_string(),
            ..OwnerReference::default()
        };
        let lease = Patch::Apply(coordination::Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                annotations: Some([(PODS_ANNOTATION.into(), list)].into()),
                owner_references: Some(vec![owner]),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(self.node.name.to_string()),
                ..LeaseSpec::default()
            }),
        });
        let leases = self.api.namespaced::<coordination::Lease>(namespace);
        self.api.write(leases.patch(&name, &PatchParams::apply("ebbtide").force(), &lease)).await?;
        Ok(Lease { name, written: Instant::now() })
    }
}
