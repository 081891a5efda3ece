//! The pod that `fit` judges: one of the dump, or the next one that a workload would create.

use std::sync::Arc;

use ebbtide_engine::Cluster;
use ebbtide_engine::model::{DAEMON_LABEL, Name, Object, OwnerKind, Pod, StorageClass, Volume};
use ebbtide_formats::input::{BadInput, did_you_mean, quoted};
use ebbtide_formats::manifests::{Controls, Dump, Manifest, ManifestKey, Workload};
use serde::Serialize;

/// The workload whose template was judged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FittedWorkload {
    pub kind: Name,
    /// How many pods it wants at once. `None` for a daemon, which wants one on each node.
    pub replicas: Option<u32>,
    /// How many of its pods have a node.
    pub scheduled: u32,
}

pub(super) struct Subject {
    pub pod: Pod,
    /// `namespace/name` of the pod, or of its workload.
    pub name: Name,
    pub workload: Option<FittedWorkload>,
}

impl Subject {
    /// `name` is a pod's, or else a workload's with or without its kind. A workload's new pod needs
    /// changes to `cluster`, such as its claims.
    pub(super) fn find(cluster: &mut Cluster, dump: &Dump, name: &str) -> Result<Self, BadInput> {
        let (namespace, own) = name.split_once('/').unwrap_or(("default", name));
        let keys = || dump.manifests().filter(|(_, own)| has_pod(own)).map(|(key, _)| key);
        let named =
            Vec::from_iter(keys().filter(|key| key.namespace == namespace && key.name == own));
        let pod = named.iter().copied().find(|key| key.kind == "Pod");
        let with_kind = parse_with_kind(name);
        let key = match (pod.or(with_kind.as_ref().filter(|key| dump.contains(key))), &named[..]) {
            (Some(key), _) | (None, &[key]) => key,
            (None, []) => return Err(not_found(name, with_kind.as_ref(), &Vec::from_iter(keys()))),
            (None, several) => {
                let choices = Vec::from_iter(several.iter().map(|key| as_argument(key)));
                let cause = format!("names several workloads; expected {}", choices.join(" or "));
                return Err(BadInput::new(quoted(name), cause));
            }
        };
        match dump.manifests().find(|(other, _)| *other == key).map(|(_, manifest)| manifest) {
            Some(Manifest::Pod(manifest)) => Ok(Self {
                pod: manifest.pod.clone(),
                name: manifest.pod.full_name(),
                workload: None,
            }),
            Some(Manifest::Workload(workload)) => Ok(Self::of_workload(cluster, key, workload)),
            Some(Manifest::Versioned(Object::Daemon(daemon), _)) => {
                Ok(Self::of_template(cluster, key, daemon.template.pod.clone(), None))
            }
            _ => Err(BadInput::new(key, "has no pod; expected a pod, or a workload such as a Job")),
        }
    }

    fn of_workload(cluster: &mut Cluster, key: &ManifestKey, workload: &Workload) -> Self {
        let mut pod = workload.template.pod.clone();
        let replicas = match workload.controls {
            Controls::Replicas { replicas, .. } | Controls::StatefulSet { replicas, .. } => {
                Some(replicas)
            }
            Controls::Job { parallelism, completions, .. } => Some(parallelism.min(completions)),
            _ => {
                pod.tolerate_as_daemon();
                None
            }
        };
        // For placement, a StatefulSet's new claim is like an ephemeral one.
        for (name, spec) in workload.claim_templates.iter().cloned() {
            let volume = Volume::Ephemeral { name, spec };
            pod.shape = pod.shape.with_rules(|rules| rules.volumes.push(volume));
        }
        Self::of_template(cluster, key, pod, replicas)
    }

    fn of_template(
        cluster: &mut Cluster,
        key: &ManifestKey,
        mut pod: Pod,
        replicas: Option<u32>,
    ) -> Self {
        pod.namespace = key.namespace.clone();
        // No real pod has such a name, so its claims are its own.
        pod.name = format!("{} (new)", key.name).into();
        pod.uid = (*pod.name).into();
        let scheduled = cluster.pods_where(|own| own.host().is_some() && is_owner(key, own));
        let scheduled = Vec::from_iter(scheduled.cloned());
        if replicas.is_none() {
            // A daemon's new pod takes the place of its old one.
            for old in &scheduled {
                cluster.remove(&Object::Pod(old.clone()).key());
            }
        }
        create_claims(cluster, &pod);
        let scheduled = scheduled.iter().filter(|own| !own.terminating).count() as u32;
        Self {
            pod,
            name: format!("{}/{}", key.namespace, key.name).into(),
            workload: Some(FittedWorkload { kind: key.kind.clone(), replicas, scheduled }),
        }
    }
}

/// Where an `Immediate` class would put a new volume is not known, so it may be anywhere allowed.
fn create_claims(cluster: &mut Cluster, pod: &Pod) {
    for claim in pod.shape.rules.volumes.iter().filter_map(|volume| pod.ephemeral_claim(volume)) {
        if let Some(class) = cluster.storage().class(claim.spec.class_name()) {
            let mut waiting = StorageClass::clone(class);
            waiting.waits_for_pod = true;
            cluster.put(Object::Class(Arc::new(waiting)));
        }
        cluster.put(Object::Claim(Arc::new(claim)));
    }
}

fn has_pod(manifest: &Manifest) -> bool {
    matches!(
        manifest,
        Manifest::Pod(_) | Manifest::Workload(_) | Manifest::Versioned(Object::Daemon(_), _)
    )
}

fn is_owner(workload: &ManifestKey, pod: &Pod) -> bool {
    let Some(owner) = pod.owner.as_ref().filter(|_| pod.namespace == workload.namespace) else {
        return false;
    };
    match (&*workload.kind, owner.kind) {
        // A Deployment names each of its ReplicaSets by its own name and a hash.
        ("Deployment", OwnerKind::ReplicaSet) => {
            owner.name.rsplit_once('-').is_some_and(|(name, _)| workload.name == name)
        }
        ("ExtendedDaemonSet", _) => pod.labels.get(DAEMON_LABEL) == Some(&workload.name),
        ("ReplicaSet", OwnerKind::ReplicaSet)
        | ("StatefulSet", OwnerKind::StatefulSet)
        | ("DaemonSet", OwnerKind::DaemonSet)
        | ("Job", OwnerKind::Job) => owner.name == workload.name,
        _ => false,
    }
}

/// The kind may be written as `kubectl` takes it: `deploy`, `deployments` or `deployment.apps`.
fn parse_with_kind(name: &str) -> Option<ManifestKey> {
    let (kind, rest) = name.split_once('/')?;
    let kind = match kind.split_once('.').map_or(kind, |(kind, _group)| kind) {
        "rs" => "replicaset",
        "po" => "pod",
        kind => kind,
    };
    let parse = |kind: &str| ManifestKey::parse(&format!("{kind}/{rest}"));
    parse(kind).or_else(|| parse(kind.strip_suffix('s')?))
}

fn as_argument(key: &ManifestKey) -> String {
    match &*key.kind {
        "Pod" => format!("{}/{}", key.namespace, key.name),
        kind => format!("{}/{}/{}", kind.to_lowercase(), key.namespace, key.name),
    }
}

fn not_found(name: &str, with_kind: Option<&ManifestKey>, known: &[&ManifestKey]) -> BadInput {
    if name.to_lowercase().starts_with("cronjob") && name.contains('/') {
        let cause = "CronJobs are not read; give the Job that `kubectl create job NAME \
                     --from=cronjob/NAME --dry-run=client -o yaml` prints";
        return BadInput::new(quoted(name), cause);
    }
    let own = name.rsplit('/').next().unwrap_or(name);
    let namesake = known.iter().find(|key| key.name == own).map(|key| as_argument(key));
    let all = Vec::from_iter(known.iter().map(|key| as_argument(key)));
    let hint =
        match namesake.as_deref().or_else(|| did_you_mean(name, all.iter().map(|own| &**own))) {
            Some(near) => format!("did you mean {near}?"),
            None => format!(
                "expected NAMESPACE/POD or KIND/NAMESPACE/NAME, one of its {} pods and workloads",
                all.len()
            ),
        };
    let place = with_kind.map_or(format!("pod {}", quoted(name)), ToString::to_string);
    BadInput::new(place, format!("is not in the dump; {hint}"))
}
