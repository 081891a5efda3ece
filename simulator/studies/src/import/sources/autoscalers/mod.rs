//! Reads the autoscaler that a cluster runs now, from the objects of a dump: NodePools and their
//! classes, Cluster Autoscaler's Deployment, and HorizontalPodAutoscalers.

mod cluster_autoscaler;
mod karpenter;
mod node_class;

use ebbtide_formats::input::{BadInput, Document, Field, Value};
use ebbtide_formats::traces::MAX_REPLICAS;

use crate::import::Request;
use crate::import::evidence::{Evidence, Place, WorkloadKey};

const PRIORITIES_MAP: &str = "cluster-autoscaler-priority-expander";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    NodePool,
    NodeClass,
    Karpenter,
    ClusterAutoscaler,
    Priorities,
    PodAutoscaler,
}

/// An object that this module reads.
pub(super) struct Found {
    kind: Kind,
    document: Document,
}

impl Found {
    pub(super) fn of(object: Value) -> Option<Self> {
        let text =
            |value: Option<&Value>| value.and_then(Value::as_text).unwrap_or_default().to_owned();
        let name = text(object.get("metadata").and_then(|meta| meta.get("name")));
        let stated_kind = text(object.get("kind"));
        if !["NodePool", "EC2NodeClass", "Deployment", "ConfigMap", "HorizontalPodAutoscaler"]
            .contains(&&*stated_kind)
        {
            return None;
        }
        let is_karpenters = text(object.get("apiVersion")).starts_with("karpenter.");
        let document = Document::new(format!("{stated_kind} {}", name.escape_debug()), object);
        let kind = match &*stated_kind {
            "NodePool" if is_karpenters => Kind::NodePool,
            "EC2NodeClass" => Kind::NodeClass,
            "HorizontalPodAutoscaler" => Kind::PodAutoscaler,
            "ConfigMap" if name == PRIORITIES_MAP => Kind::Priorities,
            "Deployment" if container_of(document.root(), cluster_autoscaler::IMAGE).is_some() => {
                Kind::ClusterAutoscaler
            }
            "Deployment" if container_of(document.root(), karpenter::IMAGE).is_some() => {
                Kind::Karpenter
            }
            _ => return None,
        };
        Some(Self { kind, document })
    }
}

/// The container of a Deployment whose image has this name, in any registry and version.
fn container_of<'a>(deployment: Field<'a>, name: &str) -> Option<Field<'a>> {
    let mut containers =
        deployment.get("spec").get("template").get("spec").get("containers").items().ok()?;
    containers.find(|container| {
        let image = container.get("image").text().unwrap_or_default();
        let image = image.split('@').next().unwrap_or_default();
        image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .map_or(image, |(path, _)| path)
            .ends_with(name)
    })
}

/// Whether [`read`] takes objects of this kind, as a dump names it.
pub(super) fn reads_kind(kind: &str) -> bool {
    ["NodePool.karpenter.sh", "EC2NodeClass.karpenter.k8s.aws", "HorizontalPodAutoscaler"]
        .contains(&kind)
}

pub(super) fn read(
    found: &[Found],
    request: &Request,
    evidence: &mut Evidence,
) -> Result<(), BadInput> {
    let all = |kind| {
        Vec::from_iter(found.iter().filter(|own| own.kind == kind).map(|own| own.document.root()))
    };
    for object in all(Kind::PodAutoscaler) {
        read_pod_autoscaler(object, evidence)?;
    }
    if let Some(deployment) = all(Kind::ClusterAutoscaler).pop() {
        cluster_autoscaler::read(deployment, all(Kind::Priorities).pop(), evidence)?;
    }
    let pools = all(Kind::NodePool);
    if !pools.is_empty() {
        karpenter::read(
            &pools,
            &all(Kind::NodeClass),
            all(Kind::Karpenter).pop(),
            request,
            evidence,
        )?;
    }
    if evidence.autoscaler.kind.is_none() {
        return Ok(());
    }
    // With no nodes, an autoscaler's Deployment is there for its settings, and is no workload.
    if evidence.nodes.is_empty() {
        for deployment in [all(Kind::ClusterAutoscaler), all(Kind::Karpenter)].concat() {
            let name = deployment.get("metadata").get("name");
            evidence.workloads.retain(|(_, workload)| !name.is(&workload.name));
        }
    }
    let groups = evidence
        .configs
        .last()
        .map_or(evidence.autoscaler.sizes.len(), |(_, config)| config.groups.len());
    if request.group.is_none() && (groups > 1 || (groups == 0 && !evidence.nodes.is_empty())) {
        for job in evidence.jobs.iter_mut().filter(|job| job.place == Place::Unknown) {
            job.place = Place::Stated;
            evidence.remarks.guess("jobs may run on any node without a taint (--group)");
        }
    }
    Ok(())
}

fn read_pod_autoscaler(object: Field<'_>, evidence: &mut Evidence) -> Result<(), BadInput> {
    let spec = object.get("spec").map()?;
    let key = WorkloadKey {
        is_daemon: false,
        namespace: object.get("metadata").get("namespace").or("default", Field::name)?.into(),
        name: spec.get("scaleTargetRef").get("name").name()?.into(),
    };
    let min = spec.get("minReplicas").or(1, |field| field.integer(0..=MAX_REPLICAS))?;
    let max = spec.get("maxReplicas").integer(min..=i32::MAX as u32)?.min(MAX_REPLICAS);
    evidence.replica_ranges.insert(key, min..=max);
    Ok(())
}
