//! Writes claims, volumes and classes as manifests.

use std::collections::BTreeSet;

use ebbtide_engine::model::{
    Claim, ClaimSpec, Labels, Name, PersistentVolume, StorageClass, Volume, VolumeSource,
};
use ebbtide_formats::input::Value;
use ebbtide_formats::manifests::format_quantity;

use super::manifest::{Entries, expressions, labels, object, requirements};
use super::{list, map, text};
use crate::import::evidence::Storage;

/// The disk is identified only by `id`, because a real disk's address is of no use in a simulation.
fn source(source: &VolumeSource, id: &str, read_only: bool) -> Option<(&'static str, Value)> {
    let (kind, mut entries) = match source {
        VolumeSource::Csi(csi) => {
            ("csi", vec![("driver", text(&csi.driver)), ("volumeHandle", id.into())])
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
        Volume::Inline { name, source: inline, read_only } => map([("name", text(name))]
            .into_iter()
            .chain(source(inline, disk_name(inline), *read_only))),
        _ => Value::Map(Vec::new()),
    }
}

fn storage_amount(spec: &ClaimSpec) -> Value {
    map([("storage", format_quantity("memory", spec.bytes).into())])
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

fn claim(claim: &Claim) -> Value {
    let mut metadata = name_and_namespace(&claim.key);
    let owner = claim.owner.as_ref().map(|uid| {
        map([("kind", "Pod".into()), ("uid", uid.to_string().into()), ("controller", true.into())])
    });
    metadata.push(("ownerReferences", list(owner)));
    let mut spec = claim_spec(&claim.spec);
    spec.push(("volumeName", claim.volume.as_deref().into()));
    object("v1", "PersistentVolumeClaim", metadata, [("spec", map(spec))])
}

fn volume(volume: &PersistentVolume, selected: &BTreeSet<&Name>) -> Value {
    let is_read =
        |key: &Name| selected.contains(key) || key.ends_with("/zone") || key.ends_with("/region");
    let kept = volume.labels.iter().filter(|(key, _)| is_read(key));
    let kept = Labels::from_iter(kept.map(|(key, value)| (key.clone(), value.clone())));
    let mut spec = shared_spec(&volume.spec);
    spec.push(("capacity", storage_amount(&volume.spec)));
    spec.extend(source(&volume.source, &volume.name, false));
    let required = volume.node_affinity.as_ref().map(|terms| {
        map([("nodeSelectorTerms", Value::List(terms.iter().map(expressions).collect()))])
    });
    spec.push(("nodeAffinity", map([("required", required.into())])));
    let claim = volume.reserved_for.as_ref().map(|(key, _)| map(name_and_namespace(key)));
    spec.push(("claimRef", claim.into()));
    let status = map([("phase", (!volume.available).then_some("Bound").into())]);
    let metadata = vec![("name", text(&volume.name)), ("labels", labels(&kept))];
    object("v1", "PersistentVolume", metadata, [("spec", map(spec)), ("status", status)])
}

fn class(class: &StorageClass) -> Value {
    let default =
        ("storageclass.kubernetes.io/is-default-class", class.is_default.then_some("true").into());
    let topologies = class.allowed_topologies.iter().flatten();
    let topologies = topologies.map(|term| map([("matchLabelExpressions", requirements(term))]));
    let body = [
        ("provisioner", text(&class.provisioner)),
        ("volumeBindingMode", class.waits_for_pod.then_some("WaitForFirstConsumer").into()),
        ("allowedTopologies", list(topologies)),
    ];
    let metadata = vec![("name", text(&class.name)), ("annotations", map([default]))];
    object("storage.k8s.io/v1", "StorageClass", metadata, body)
}

impl Storage {
    /// The objects behind these claims, and all that new claims may need.
    pub(super) fn objects(&self, claims: &BTreeSet<Name>) -> Vec<Value> {
        let claims = Vec::from_iter(claims.iter().filter_map(|key| self.claims.get(key)));
        let bound = BTreeSet::from_iter(claims.iter().filter_map(|claim| claim.volume.as_ref()));
        let selected = claims
            .iter()
            .flat_map(|claim| &claim.spec.selector.0)
            .map(|requirement| &requirement.key)
            .collect();
        let volumes =
            self.volumes.values().filter(|volume| volume.available || bound.contains(&volume.name));
        let mut objects =
            Vec::from_iter(self.classes.values().map(|storage_class| class(storage_class)));
        for driver in self.csi_drivers.values() {
            let spec = map([
                ("attachRequired", (!driver.skips_attach).into()),
                ("storageCapacity", driver.reports_capacity.into()),
                ("preventPodSchedulingIfMissing", driver.must_be_installed.then_some(true).into()),
            ]);
            let metadata = vec![("name", text(&driver.name))];
            objects.push(object("storage.k8s.io/v1", "CSIDriver", metadata, [("spec", spec)]));
        }
        for capacity in self.capacities.values() {
            let body = [
                ("storageClassName", text(&capacity.class)),
                ("nodeTopology", capacity.nodes.as_ref().map(expressions).into()),
                (
                    "capacity",
                    capacity.largest_volume.map(|bytes| format_quantity("memory", bytes)).into(),
                ),
            ];
            let metadata = name_and_namespace(&capacity.key);
            objects.push(object("storage.k8s.io/v1", "CSIStorageCapacity", metadata, body));
        }
        objects.extend(volumes.map(|persistent| volume(persistent, &selected)));
        objects.extend(claims.iter().map(|bound_claim| claim(bound_claim)));
        objects
    }
}
