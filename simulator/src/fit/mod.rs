//! Where one pod of a dump, or a workload's next, fits, and why not elsewhere.

mod subject;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ebbtide_engine::Cluster;
use ebbtide_engine::model::{Name, Object, ObjectKey, Pod, Volume};
use ebbtide_engine::placement::{Copies, Objection, Probe, Survey};
use ebbtide_formats::input::BadInput;
use ebbtide_formats::manifests::Dump;
use serde::Serialize;

pub use subject::FittedWorkload;
use subject::Subject;

const EVERYTHING: &str = "kubectl get nodes,pods,namespaces,pvc,pv,storageclasses,csinodes,csidrivers,\
                          volumeattachments,csistoragecapacities -A -o json";

/// Each copy with spread or affinity costs a look at every node.
const MAX_COPIES: u32 = 100_000;
const MAX_COPIES_AMONG_PEERS: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// `namespace/name` of the pod, or of the workload.
    pub pod: Name,
    pub workload: Option<FittedWorkload>,
    /// The node that it is on, if the question was where else it could go.
    pub unbound_from: Option<Name>,
    /// As kube-scheduler sums it up.
    pub message: String,
    pub fits: Vec<Name>,
    /// Each node's reasons, in kube-scheduler's words.
    pub rejected: BTreeMap<Name, Vec<String>>,
    /// For each of those reasons, the numbers behind it.
    pub details: BTreeMap<Name, Vec<String>>,
    /// How many pods like it would fit, on top of what runs now.
    pub copies: Copies,
    /// Its constraints that were not checked. With any, it may fit fewer nodes than listed.
    pub not_modelled: Vec<Name>,
    #[serde(skip)]
    is_bound: bool,
}

/// Judges the pod `namespace/name`, or the next pod of the workload `kind/namespace/name`.
///
/// A pod that has a node is held to it, as the scheduler would
/// hold it, unless `unbind` is set; either way its own use of that node is not counted against it.
pub fn fit(
    dump: &Dump,
    name: &str,
    unbind: bool,
    warnings: &mut Vec<BadInput>,
) -> Result<Fit, BadInput> {
    let mut cluster = Cluster::default();
    dump.objects().for_each(|object| drop(cluster.put(object)));
    let Subject { mut pod, name, workload } = Subject::find(&mut cluster, dump, name)?;
    let is_daemon = workload.as_ref().is_some_and(|workload| workload.replicas.is_none());
    warnings.extend(missing_storage(dump, has_claims(&pod)));
    let rules = &pod.shape.rules;
    let limit = if rules.reads_other_pods() { MAX_COPIES_AMONG_PEERS } else { MAX_COPIES };
    place_nominees(&mut cluster, &pod);
    let is_refused = Probe::ignoring_other_pods(&cluster, &pod).is_refused();
    let mut copies = if is_refused || is_daemon {
        Copies::default()
    } else {
        Copies::count(&mut cluster, &pod, limit)
    };

    take_off_its_node(&mut cluster, dump, &pod);
    let unbound_from = pod.node.take_if(|_| unbind);
    let Survey { fits, rejected, summary, .. } = Survey::new(&cluster, &pod);
    if is_daemon {
        copies.by_node = fits.iter().map(|node| (node.clone(), 1)).collect();
        copies.count = fits.len() as u32;
    }
    let texts = |text: fn(&Objection) -> String| {
        rejected
            .iter()
            .map(|(node, objections)| (node.clone(), objections.iter().map(text).collect()))
            .collect()
    };
    let gate = pod.shape.rules.gated.then(|| "schedulingGates".into());
    Ok(Fit {
        pod: name,
        workload,
        unbound_from,
        message: summary,
        fits,
        rejected: texts(|objection| objection.reason.clone()),
        details: texts(|objection| objection.detail.clone()),
        copies,
        not_modelled: pod.shape.rules.unmodelled.iter().cloned().chain(gate).collect(),
        is_bound: pod.node.is_some(),
    })
}

/// A pod that has preempted others holds its capacity against pods of no higher priority.
fn place_nominees(cluster: &mut Cluster, pod: &Pod) {
    let outranks = |other: &&Arc<Pod>| {
        other.uid != pod.uid && other.shape.rules.priority >= pod.shape.rules.priority
    };
    for mut nominee in cluster
        .pods_where(|other| other.nominated.is_some())
        .filter(outranks)
        .cloned()
        .collect::<Vec<_>>()
    {
        let placed = Arc::make_mut(&mut nominee);
        placed.node = placed.nominated.take();
        cluster.put(Object::Pod(nominee));
    }
}

/// With the attachments of its volumes, which would otherwise count against it.
fn take_off_its_node(cluster: &mut Cluster, dump: &Dump, pod: &Pod) {
    let claims = pod
        .shape
        .rules
        .volumes
        .iter()
        .filter_map(|volume| cluster.storage().claim(&pod.claim_key(volume)?));
    let volumes: Vec<Option<Name>> = claims.map(|claim| claim.volume.clone()).collect();
    cluster.remove(&ObjectKey::Pod(pod.uid.clone()));
    for object in dump.objects() {
        if matches!(&object, Object::Attachment(own) if Some(&own.node) == pod.host() && volumes.contains(&own.volume))
        {
            cluster.remove(&object.key());
        }
    }
}

pub(crate) fn has_claims(pod: &Pod) -> bool {
    pod.shape.rules.volumes.iter().any(|volume| !matches!(volume, Volume::Inline { .. }))
}

/// A warning if the dump seems to have been taken without the objects that volumes depend on.
pub(crate) fn missing_storage(dump: &Dump, has_claims: bool) -> Option<BadInput> {
    let has = |kind: &str| dump.manifests().any(|(key, _)| key.kind.starts_with(kind));
    let effect = match ["PersistentVolume", "StorageClass", "VolumeAttachment", "CSI"]
        .into_iter()
        .any(has)
    {
        false if has_claims => "has no storage objects, so claims count as missing",
        false => "has no storage objects, so no volume is checked",
        true if has_claims && !has("CSINode") => "has no CSINodes, so no volume limit is checked",
        true => return None,
    };
    Some(BadInput::new("the dump", format!("{effect}; to include them, use: {EVERYTHING}")))
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(workload) = &self.workload {
            write!(f, "A new pod of {} ", workload.kind)?;
        }
        writeln!(f, "{}: {}", self.pod, self.message)?;
        if self.is_bound {
            writeln!(f, "It has a node already; --unbind shows where else it could go.")?;
        }
        if !self.not_modelled.is_empty() {
            let names: Vec<&str> = self.not_modelled.iter().map(|name| &**name).collect();
            writeln!(
                f,
                "Not modelled: {}. It may fit fewer nodes, and is never taken to be movable.",
                names.join(", ")
            )?;
        }
        let mut rows: BTreeMap<&Name, String> =
            self.details.iter().map(|(node, why)| (node, why.join("; "))).collect();
        for (node, copies) in &self.copies.by_node {
            rows.entry(node)
                .and_modify(|why| *why += &format!("; but free capacity for {copies} like it"));
        }
        for node in &self.fits {
            let copies = self.copies.by_node.get(node).copied().unwrap_or(0);
            rows.insert(node, format!("fits; free capacity for {copies} like it"));
        }
        let width = rows.keys().map(|node| node.chars().count()).max().unwrap_or(0).min(80);
        writeln!(f)?;
        for (node, verdict) in rows {
            writeln!(f, "  {node:<width$}  {verdict}")?;
        }
        let at_least = if self.copies.at_least { "at least " } else { "" };
        writeln!(f, "\nCopies that would fit now: {at_least}{}", self.copies.count)?;
        let Some(FittedWorkload { replicas: Some(replicas), scheduled, .. }) = self.workload else {
            return Ok(());
        };
        write!(f, "Pods wanted: {replicas}; with a node: {scheduled}")?;
        match replicas.saturating_sub(scheduled) {
            0 => writeln!(f, "."),
            rest if rest <= self.copies.count => writeln!(f, ". The rest would fit."),
            rest => {
                writeln!(f, ". Of the other {rest}, {at_least}{} would fit.", self.copies.count)
            }
        }
    }
}
