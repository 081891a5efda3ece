use std::sync::Arc;

use ebbtide_engine::Span;
use ebbtide_engine::model::{Name, NodeTerm, Owner, OwnerKind, Pod, PodPhase, Shared};

use crate::input::{BadInput, Field};
use crate::manifests::metadata::{self, optional_name};
use crate::manifests::peers::{Preferences, read_preferences};
use crate::manifests::rules::{never_preempts, read_needs};

/// Tells the simulator how long a pod runs before it succeeds.
const DURATION_ANNOTATION: &str = "ebbtide.io/duration";

const PHASES: [(&str, PodPhase); 5] = [
    ("Pending", PodPhase::Pending),
    ("Running", PodPhase::Running),
    ("Succeeded", PodPhase::Succeeded),
    ("Failed", PodPhase::Failed),
    ("Unknown", PodPhase::Unknown),
];

/// A pod, or a template for pods, with what only the simulated world needs to know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodManifest {
    pub pod: Pod,
    pub runtime: Arc<Runtime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Runtime {
    /// The images of the containers, then those of the init containers.
    pub images: Vec<Name>,
    /// From the annotation `ebbtide.io/duration`.
    pub duration: Option<Span>,
    /// A ReplicaSet that scales in deletes the pods with the lowest cost first.
    pub deletion_cost: i32,
    pub priority_class: Option<Name>,
    /// Whether the spec has a `priority`, which then needs no class.
    pub has_priority: bool,
    pub preferences: Shared<Preferences>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PriorityClass {
    pub value: i32,
    pub is_default: bool,
    pub never_preempts: bool,
}

pub(crate) fn read_priority_class(object: Field<'_>) -> Result<PriorityClass, BadInput> {
    Ok(PriorityClass {
        value: object.get("value").integer(i32::MIN..=i32::MAX)?,
        is_default: object.get("globalDefault").or(false, Field::flag)?,
        never_preempts: never_preempts(object)?,
    })
}

pub(crate) fn read_pod(object: Field<'_>) -> Result<PodManifest, BadInput> {
    Ok(PodManifest { pod: read_pod_alone(object)?, runtime: read_runtime(object)? })
}

pub(crate) fn read_pod_alone(object: Field<'_>) -> Result<Pod, BadInput> {
    let mut pod = read_pod_outline(object)?;
    read_needs(&mut pod, object, !metadata::is_stored(object.get("metadata")))?;
    pod.daemon = crate::manifests::daemons::read_daemon_pod(object)?.map(Arc::new);
    Ok(pod)
}

/// Reads a pod's identity, node and status, but not its requests or scheduling rules.
pub(crate) fn read_pod_outline(object: Field<'_>) -> Result<Pod, BadInput> {
    let (meta, status) = (object.get("metadata").map()?, object.get("status").map()?);
    let mut pod = Pod::default();
    pod.namespace = metadata::namespace(meta)?;
    pod.name = meta.get("name").name()?.into();
    pod.uid = metadata::uid(meta, &pod.full_name())?;
    pod.node = optional_name(object.get("spec").map()?.get("nodeName"))?;
    pod.created = metadata::time(meta.get("creationTimestamp"))?;
    pod.terminating = meta.get("deletionTimestamp").is_present();
    pod.grace_ends = metadata::time(meta.get("deletionTimestamp")).unwrap_or_default();
    pod.started = metadata::time(status.get("startTime"))?;
    pod.owner = metadata::owner(meta)?;
    let annotations = meta.get("annotations");
    let is_static = annotations.get("kubernetes.io/config.source").is("file")
        || annotations.get("kubernetes.io/config.mirror").is_present();
    if is_static && !pod.is_owned_by(OwnerKind::DaemonSet) {
        pod.owner =
            Some(Owner { kind: OwnerKind::Node, name: pod.node.clone().unwrap_or_default() });
    }
    let unstated = if pod.node.is_some() { PodPhase::Running } else { PodPhase::Pending };
    pod.phase = status.get("phase").or(unstated, |phase| phase.choice(&PHASES))?;
    let is_taken_as_ready = pod.phase == PodPhase::Running && !metadata::is_stored(meta);
    pod.ready = metadata::condition(status, "Ready")?.map_or(is_taken_as_ready, metadata::is_true);
    pod.nominated = optional_name(status.get("nominatedNodeName"))?.filter(|_| pod.node.is_none());
    Ok(pod)
}

/// A pod template: `metadata` and `spec`, with the API server's defaults applied.
pub fn read_pod_template(template: Field<'_>) -> Result<PodManifest, BadInput> {
    crate::manifests::typos::check(template)?;
    let mut pod = Pod::default();
    pod.namespace = metadata::namespace(template.map()?.get("metadata").map()?)?;
    read_needs(&mut pod, template, true)?;
    // A template with `nodeName` pins its pods to that node.
    if let Some(node) = optional_name(template.get("spec").get("nodeName"))? {
        let term = NodeTerm::naming(node);
        pod.shape = pod.shape.with_node_rules(|rules| rules.required = Some(vec![term]));
    }
    Ok(PodManifest { pod, runtime: read_runtime(template)? })
}

pub(crate) fn read_runtime(object: Field<'_>) -> Result<Arc<Runtime>, BadInput> {
    let (meta, spec) = (object.get("metadata"), object.get("spec"));
    let mut runtime = Runtime::default();
    for container in spec.get("containers").items()?.chain(spec.get("initContainers").items()?) {
        runtime.images.extend(optional_name(container.get("image"))?);
    }
    runtime.priority_class = optional_name(spec.get("priorityClassName"))?;
    runtime.has_priority = spec.get("priority").is_present();
    runtime.preferences =
        read_preferences(spec, &metadata::read_labels(meta.get("labels"))?)?.into();
    runtime.duration = read_duration_annotation(meta)?;
    let cost = meta.get("annotations").get("controller.kubernetes.io/pod-deletion-cost");
    // The ReplicaSet controller also treats a cost that is not a number as 0.
    runtime.deletion_cost = cost.integer(i32::MIN..=i32::MAX).unwrap_or(0);
    Ok(Arc::new(runtime))
}

pub(crate) fn read_duration_annotation(meta: Field<'_>) -> Result<Option<Span>, BadInput> {
    let annotation = meta.get("annotations").map()?.get(DURATION_ANNOTATION);
    Ok(annotation.optional(Field::duration)?.map(Span::from_millis))
}
