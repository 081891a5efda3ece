//! Writes claims, volumes and classes as manifests.

use std::collections::BTreeSet;

use ebbtide_engine::model::{
    Claim, ClaimSpec, Labels, Name, PersistentVolume, StorageClass, Volume, VolumeSource,
};
use ebbtide_formats::input::Value;

use super::objects::object;
use super::pods::{Entries, amount, expressions, labels, requirements};
use super::{list, map, text};
use crate::import::evidence::Storage;

/// The disk is identified only by `id`, because a real disk's address is of no use in a simulation.
fn source(source: &VolumeSource, id: &str, read_only: bool) -> Option<(&'static str, Value)> {
    let (kind, mut entries) = match source {
        VolumeSource::Csi(own) => {
            ("csi", vec![("driver", text(&own.driver)), ("volumeHandle", id.into())])
        }
        VolumeSource::AwsEbs { .. } => ("awsElasticBlockStore", vec![("volumeID", id.into())]),
        VolumeSource::GcePd { .. } => ("gcePersistentDisk", vec![("pdName", id.into())]),
        VolumeSource::AzureDisk { managed, .. } => (
            "azureDisk",
            vec![("diskURI", id.into()), ("kind", managed.then_some("Managed").into())],
        ),
        VolumeSource::Cinder { .. } => ("cinder", vec![("volumeID", id.into())]),
        VolumeSource::Portworx { .. } => ("portworxVolume", vec![("volumeID", id.into())]),
        VolumeSource::Iscsi { .. } => ("iscsi", vec![("iqn", id.into())]),
        VolumeSource::Rbd { .. } => {
            ("rbd", vec![("monitors", list(["monitor".into()])), ("image", id.into())])
        }
        _ => return None,
    };
    entries.push(("readOnly", read_only.then_some(true).into()));
    Some((kind, map(entries)))
}

fn disk_name(source: &VolumeSource) -> &str {
    match source {
        VolumeSource::AwsEbs { id: name }
        | VolumeSource::GcePd { name }
        | VolumeSource::AzureDisk { uri: name, .. }
        | VolumeSource::Cinder { id: name }
        | VolumeSource::Portworx { id: name }
        | VolumeSource::Iscsi { iqn: name }
        | VolumeSource::Rbd { image: name, .. } => name.rsplit('/').next().unwrap_or(name),
        _ => "disk",
    }
}

pub(super) fn pod_volume(volume: &Volume) -> Value {
    match volume {
        Volume::Claim(name) => {
            map([("name", text(name)), ("persistentVolumeClaim", map([("claimName", text(name))]))])
        }
        Volume::Ephemeral { name, spec } => {
            let template = map([("spec", map(claim_spec(spec)))]);
            map([("name", text(name)), ("ephemeral", map([("volumeClaimTemplate", template)]))])
        }
        Volume::Inline { name, source: own, read_only } => {
            map([("name", text(name))].into_iter().chain(source(own, disk_name(own), *read_only)))
        }
        _ => Value::Map(Vec::new()),
    }
}

fn storage_amount(spec: &ClaimSpec) -> Value {
    map([("storage", amount("memory", spec.bytes).into())])
}

/// The keys that a claim and a volume share.
fn shared_spec(spec: &ClaimSpec) -> Entries {
    vec![
        ("storageClassName", spec.class.as_deref().into()),
        ("accessModes", list(spec.access_modes.iter().map(|mode| format!("{mode:?}").into()))),
        ("volumeMode", spec.block.then_some("Block").into()),
        ("volumeAttributesClassName", spec.attributes_class.as_deref().into()),
    ]
}

pub(super) fn claim_spec(spec: &ClaimSpec) -> Entries {
    let mut entries = shared_spec(spec);
    entries.push(("resources", map([("requests", storage_amount(spec))])));
    entries.push((
        "selector",
        (!spec.selector.0.is_empty()).then(|| expressions(&spec.selector)).into(),
    ));
    entries
}

fn name_and_namespace(key: &str) -> Entries {
    let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
    vec![("name", name.into()), ("namespace", namespace.into())]
}

fn claim(own: &Claim) -> Value {
    let mut metadata = name_and_namespace(&own.key);
    let owner = own.owner.as_ref().map(|uid| {
        map([("kind", "Pod".into()), ("uid", uid.to_string().into()), ("controller", true.into())])
    });
    metadata.push(("ownerReferences", list(owner)));
    let mut spec = claim_spec(&own.spec);
    spec.push(("volumeName", own.volume.as_deref().into()));
    object("v1", "PersistentVolumeClaim", metadata, [("spec", map(spec))])
}

fn volume(own: &PersistentVolume, selected: &BTreeSet<&Name>) -> Value {
    let is_read =
        |key: &Name| selected.contains(key) || key.ends_with("/zone") || key.ends_with("/region");
    let kept = own.labels.iter().filter(|(key, _)| is_read(key));
    let kept = Labels::from_iter(kept.map(|(key, value)| (key.clone(), value.clone())));
    let mut spec = shared_spec(&own.spec);
    spec.push(("capacity", storage_amount(&own.spec)));
    spec.extend(source(&own.source, &own.name, false));
    let required = own.node_affinity.as_ref().map(|terms| {
        map([("nodeSelectorTerms", Value::List(terms.iter().map(expressions).collect()))])
    });
    spec.push(("nodeAffinity", map([("required", required.into())])));
    let claim = own.reserved_for.as_ref().map(|(key, _)| map(name_and_namespace(key)));
    spec.push(("claimRef", claim.into()));
    let status = map([("phase", (!own.available).then_some("Bound").into())]);
    let metadata = vec![("name", text(&own.name)), ("labels", labels(&kept))];
    object("v1", "PersistentVolume", metadata, [("spec", map(spec)), ("status", status)])
}

fn class(own: &StorageClass) -> Value {
    let default =
        ("storageclass.kubernetes.io/is-default-class", own.is_default.then_some("true").into());
    let topologies = own.allowed_topologies.iter().flatten();
    let topologies = topologies.map(|term| map([("matchLabelExpressions", requirements(term))]));
    let body = [
        ("provisioner", text(&own.provisioner)),
        ("volumeBindingMode", own.waits_for_pod.then_some("WaitForFirstConsumer").into()),
        ("allowedTopologies", list(topologies)),
    ];
    let metadata = vec![("name", text(&own.name)), ("annotations", map([default]))];
    object("storage.k8s.io/v1", "StorageClass", metadata, body)
}

impl Storage {
    /// The objects behind these claims, and all that new claims may need.
    pub(super) fn objects(&self, claims: &BTreeSet<Name>) -> Vec<Value> {
        let claims = Vec::from_iter(claims.iter().filter_map(|key| self.claims.get(key)));
        let bound = BTreeSet::from_iter(claims.iter().filter_map(|claim| claim.volume.as_ref()));
        let selected =
            claims.iter().flat_map(|claim| &claim.spec.selector.0).map(|own| &own.key).collect();
        let volumes =
            self.volumes.values().filter(|own| own.available || bound.contains(&own.name));
        let mut objects = Vec::from_iter(self.classes.values().map(|own| class(own)));
        for own in self.csi_drivers.values() {
            let spec = map([
                ("attachRequired", (!own.skips_attach).into()),
                ("storageCapacity", own.reports_capacity.into()),
                ("preventPodSchedulingIfMissing", own.must_be_installed.then_some(true).into()),
            ]);
            let metadata = vec![("name", text(&own.name))];
            objects.push(object("storage.k8s.io/v1", "CSIDriver", metadata, [("spec", spec)]));
        }
        for own in self.capacities.values() {
            let body = [
                ("storageClassName", text(&own.class)),
                ("nodeTopology", own.nodes.as_ref().map(expressions).into()),
                ("capacity", own.largest_volume.map(|bytes| amount("memory", bytes)).into()),
            ];
            let metadata = name_and_namespace(&own.key);
            objects.push(object("storage.k8s.io/v1", "CSIStorageCapacity", metadata, body));
        }
        objects.extend(volumes.map(|own| volume(own, &selected)));
        objects.extend(claims.iter().map(|own| claim(own)));
        objects
    }
}
