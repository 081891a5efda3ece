//! Everything that the sources say about a cluster. Times are in milliseconds: Unix time, unless a
//! job file has offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use ebbtide_engine::model::{
    Catalog, Claim, CloudGroup, CsiDriver, CsiNode, DAEMON_LABEL, GPU, Name, Namespace, Node,
    NodeTemplate, NoticeKind, Object, OwnerKind, PersistentVolume, Pod, PodPhase, Resources,
    StorageCapacity, StorageClass, Uid,
};
use ebbtide_engine::{Config, Limits};
use ebbtide_formats::input::Value;
use ebbtide_formats::manifests::{BudgetManifest, Controls, PodManifest, PriorityClass, Workload};
use ebbtide_simulator::AutoscalerKind;

use crate::import::Remarks;

/// The largest cluster that Kubernetes supports.
pub(crate) const AMPLE_NODES: u32 = 5000;
pub(crate) const DAY_MS: i64 = 86_400_000;
pub(crate) const ALWAYS: Range<i64> = i64::MIN / 2..i64::MAX / 2;

#[derive(Default)]
pub(crate) struct Evidence {
    pub nodes: Vec<SeenNode>,
    /// A dump's pods that have not finished.
    pub pods: Vec<PodManifest>,
    /// The `pods` that ran on a node which the scenario does not have.
    pub moved: BTreeSet<Uid>,
    /// A dump's workload controllers, each with its kind.
    pub workloads: Vec<(Name, Workload)>,
    pub jobs: Vec<Job>,
    /// Whether all jobs come from a dump, so that no source gives a time range.
    pub has_only_dumps: bool,
    /// Whether `jobs` has only the entries of `pods` and `workloads` that have a duration.
    pub jobs_are_in_the_dump: bool,
    /// The services and daemons that were observed over time.
    pub long_running: BTreeMap<WorkloadKey, LongRunning>,
    /// The pod templates of the DaemonSets in a journal.
    pub daemon_templates: BTreeMap<WorkloadKey, Arc<Pod>>,
    pub storage: Storage,
    /// By `namespace/name`.
    pub budgets: BTreeMap<Name, BudgetManifest>,
    pub namespaces: BTreeMap<Name, Arc<Namespace>>,
    pub priority_classes: BTreeMap<Name, PriorityClass>,
    pub is_undated: bool,
    /// When a dump was taken.
    pub taken: Option<i64>,
    /// The time range over which nodes and pods were observed.
    pub watched: Option<Range<i64>>,
    /// How long each pod took from being bound to running.
    pub start_times: Vec<i64>,
    /// Each config, with the time from which it was in use.
    pub configs: Vec<(i64, Arc<Config>)>,
    /// The user's config, as it was written.
    pub stated_config: Option<Value>,
    pub clouds: BTreeMap<Name, Cloud>,
    pub notices: Vec<SeenNotice>,
    /// The catalogue to use, if it is not the config's or the built-in one.
    pub catalog: Option<Arc<Catalog>>,
    pub autoscaler: OtherAutoscaler,
    /// When each replica of a service existed, once its entry of `long_running` has been used.
    pub replica_lifetimes: BTreeMap<WorkloadKey, Vec<Range<i64>>>,
    /// From HorizontalPodAutoscalers.
    pub replica_ranges: BTreeMap<WorkloadKey, RangeInclusive<u32>>,
    pub remarks: Remarks,
}

/// What is known of the Karpenter or Cluster Autoscaler that scales the cluster.
#[derive(Default)]
pub(crate) struct OtherAutoscaler {
    pub kind: Option<AutoscalerKind>,
    /// The scenario's keys for it.
    pub sections: Vec<(&'static str, Value)>,
    /// By NodePool, what its nodes have whatever their type.
    pub machines: BTreeMap<Name, NodeTemplate>,
    /// Cluster Autoscaler's `--nodes`.
    pub sizes: Vec<(Name, Limits)>,
}

/// The storage objects, by name or by `namespace/name`.
#[derive(Default)]
pub(crate) struct Storage {
    pub classes: BTreeMap<Name, Arc<StorageClass>>,
    pub claims: BTreeMap<Name, Arc<Claim>>,
    pub volumes: BTreeMap<Name, Arc<PersistentVolume>>,
    pub csi_nodes: BTreeMap<Name, Arc<CsiNode>>,
    pub csi_drivers: BTreeMap<Name, Arc<CsiDriver>>,
    pub capacities: BTreeMap<Name, Arc<StorageCapacity>>,
}

#[derive(Default)]
pub(crate) struct SeenNode {
    /// The Node as it was last seen.
    pub node: Arc<Node>,
    /// When the node existed. `None` in a dump.
    pub lifetime: Option<Range<i64>>,
    /// From a journal: the node at each change of its taints, cordon or annotations.
    pub states: Vec<(i64, Arc<Node>)>,
    /// From a journal: the cloud group that had its provider ID.
    pub listed_in: Option<Name>,
    /// The node is kept only for the ordinary pods that it runs.
    pub is_control_plane: bool,
}

#[derive(Default)]
pub(crate) struct Cloud {
    pub described: Arc<CloudGroup>,
    /// For each machine, the time from its launch until it joined or its launch failed.
    pub launches: Vec<Range<i64>>,
    pub boot_times: Vec<i64>,
    pub lists_its_machines: bool,
}

pub(crate) struct SeenNotice {
    pub at: i64,
    pub node: Arc<Node>,
    pub kind: NoticeKind,
    pub within: i64,
}

pub(crate) struct Job {
    pub submit: i64,
    /// The time until the job's first start, if known.
    pub wait: Option<i64>,
    /// `None` if the job had not started by the end of the source.
    pub duration: Option<i64>,
    /// How many pods start together and end together.
    pub pods: u32,
    /// Millicores, bytes and GPUs of each pod.
    pub size: [i64; 3],
    pub pod: Arc<Pod>,
    pub place: Place,
}

/// What is known of where a pod may run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// The pod's own selector, affinity and tolerations are known.
    Stated,
    /// Only the node that the pod ran on is known.
    Host,
    Group(Name),
    Unknown,
}

/// Identifies the daemon or service that a pod belongs to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WorkloadKey {
    pub is_daemon: bool,
    pub namespace: Name,
    pub name: Name,
}

/// A long-running workload: a daemon, the replicas of a service, or one pod that never finishes.
pub(crate) struct LongRunning {
    /// [`Place::Stated`] or [`Place::Host`].
    pub place: Place,
    pub lifetimes: Vec<Lifetime>,
}

pub(crate) struct Lifetime {
    pub pod: Arc<Pod>,
    pub time: Range<i64>,
}

impl WorkloadKey {
    pub(crate) fn of(pod: &Pod) -> Self {
        /// A ReplicaSet's name ends in a hash of at least this many characters, if a Deployment
        /// owns it.
        const SHORTEST_HASH: usize = 8;
        let name: &str = match &pod.owner {
            Some(owner) if owner.kind == OwnerKind::Node => {
                pod.name.strip_suffix(&format!("-{}", owner.name)).unwrap_or(&pod.name)
            }
            Some(owner) if owner.kind == OwnerKind::ReplicaSet => {
                let parts = owner.name.rsplit_once('-');
                let parts = parts.filter(|(_, hash)| hash.len() >= SHORTEST_HASH);
                parts.map_or(&owner.name, |(deployment, _)| deployment)
            }
            Some(owner) if owner.kind == OwnerKind::Revision => {
                pod.labels.get(DAEMON_LABEL).unwrap_or(&owner.name)
            }
            Some(owner) if is_long_running(pod) => &owner.name,
            _ => &pod.name,
        };
        Self { is_daemon: pod.is_daemon(), namespace: pod.namespace.clone(), name: name.into() }
    }

    pub(crate) fn of_workload(workload: &Workload) -> Self {
        Self {
            is_daemon: workload.object().is_some(),
            namespace: workload.namespace.clone(),
            name: workload.name.clone(),
        }
    }
}

impl LongRunning {
    /// The most recent pod, which represents them all.
    pub(crate) fn latest(&self) -> Option<&Arc<Pod>> {
        self.lifetimes
            .iter()
            .max_by_key(|lifetime| (lifetime.time.end, lifetime.time.start))
            .map(|lifetime| &lifetime.pod)
    }
}

pub(crate) fn overlap(a: &Range<i64>, b: &Range<i64>) -> i64 {
    (a.end.min(b.end) - a.start.max(b.start)).max(0)
}

/// A percentile by the nearest-rank method.
pub(crate) fn percentile(values: &[i64], percent: usize) -> Option<i64> {
    let mut values = values.to_vec();
    let rank = (values.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(*values.select_nth_unstable(rank).1)
}

impl Job {
    pub(crate) fn of(pod: Arc<Pod>, place: Place, submit: i64, run: Option<Range<i64>>) -> Self {
        let amount = |name| i64::try_from(pod.shape.requests.get(name)).unwrap_or(i64::MAX);
        Self {
            submit,
            wait: run.as_ref().map(|run| (run.start - submit).max(0)),
            duration: run.map(|run| (run.end - run.start).max(0)),
            pods: 1,
            size: ["cpu", "memory", GPU].map(amount),
            pod,
            place,
        }
    }

    /// The requests of one of the job's pods.
    pub(crate) fn requests(&self) -> Resources {
        let mut requests = self.pod.shape.requests.clone();
        for (name, amount) in ["cpu", "memory", GPU].into_iter().zip(self.size) {
            requests.set(name, amount.into());
        }
        requests
    }
}

/// Whether a controller keeps the pod running, rather than running it to completion.
pub(crate) fn is_long_running(pod: &Pod) -> bool {
    pod.is_daemon()
        || pod.is_owned_by(OwnerKind::ReplicaSet)
        || pod.is_owned_by(OwnerKind::StatefulSet)
}

/// Whether the DaemonSet controller has replaced the pod's required affinity with its node's name.
pub(crate) fn is_pinned(pod: &Pod) -> bool {
    let mut terms = pod.shape.rules.nodes.required.iter().flatten();
    pod.is_of_a_daemon_set()
        && terms.any(|term| !term.name.0.is_empty() && term.labels.0.is_empty())
}

impl Evidence {
    /// Keeps an object other than a node or a pod, if scheduling depends on it.
    pub(crate) fn add_object(&mut self, object: &Object) {
        fn keep<T>(objects: &mut BTreeMap<Name, Arc<T>>, key: &Name, object: &Arc<T>) {
            objects.insert(key.clone(), object.clone());
        }
        let storage = &mut self.storage;
        match object {
            Object::Class(object) => keep(&mut storage.classes, &object.name, object),
            Object::Claim(object) => keep(&mut storage.claims, &object.key, object),
            Object::Volume(object) => keep(&mut storage.volumes, &object.name, object),
            Object::CsiNode(object) if !object.drivers.is_empty() => {
                keep(&mut storage.csi_nodes, &object.name, object)
            }
            Object::CsiDriver(object) => keep(&mut storage.csi_drivers, &object.name, object),
            Object::Capacity(object) => keep(&mut storage.capacities, &object.key, object),
            Object::Namespace(object) => keep(&mut self.namespaces, &object.name, object),
            _ => {}
        }
    }

    pub(crate) fn add_long_running(&mut self, pod: Arc<Pod>, place: Place, time: Range<i64>) {
        let entry = self.long_running.entry(WorkloadKey::of(&pod));
        entry
            .or_insert(LongRunning { place, lifetimes: Vec::new() })
            .lifetimes
            .push(Lifetime { pod, time });
    }

    /// Removes the dump's `unwanted` pods, and lowers their controllers' replicas so that they are
    /// not recreated.
    pub(crate) fn remove_pods(&mut self, unwanted: impl Fn(&Pod) -> bool) -> usize {
        let removed = Vec::from_iter(self.pods.extract_if(.., |manifest| unwanted(&manifest.pod)));
        let mut counts = BTreeMap::<WorkloadKey, u32>::new();
        for manifest in removed.iter().filter(|manifest| !manifest.pod.terminating) {
            *counts.entry(WorkloadKey::of(&manifest.pod)).or_default() += 1;
        }
        for (_, workload) in &mut self.workloads {
            let count = counts.get(&WorkloadKey::of_workload(workload)).copied().unwrap_or(0);
            if let Controls::Replicas { replicas, .. } | Controls::StatefulSet { replicas, .. } =
                &mut workload.controls
            {
                *replicas = replicas.saturating_sub(count);
            }
        }
        removed.len()
    }

    /// Makes the dump's pods Pending if the scenario will not have their node.
    pub(crate) fn move_pods(&mut self, is_on_a_lost_node: impl Fn(&Pod) -> bool) {
        let pods = self.pods.iter_mut().map(|manifest| &mut manifest.pod);
        for pod in pods.filter(|pod| pod.node.is_some() && is_on_a_lost_node(pod)) {
            pod.node = None;
            pod.phase = PodPhase::Pending;
            pod.ready = false;
            self.moved.insert(pod.uid.clone());
        }
    }
}
