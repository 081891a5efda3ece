//! Claims, volumes and classes, and what stands in for those that a source lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::model::{
    AccessMode, Claim, ClaimSpec, Labels, Name, Operator, PersistentVolume, Pod, Requirement,
    Selector, StorageClass, Volume, VolumeId, VolumeSource, ZONE_LABEL, csi_driver_of,
};
use ebbtide_input::Value;

use super::objects::object;
use super::pods::{Entries, amount, expressions, labels, requirements};
use super::start::Start;
use super::{Writer, list, map, text};
use crate::evidence::Storage;

const MISSING: &str = "volumes that are shared, or whose claim or class is not in the source";

/// A disk is known by `id` alone, since the real one's address is of no use in a simulation.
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
    fn class_of(&self, spec: &ClaimSpec) -> Option<&Arc<StorageClass>> {
        match &spec.class {
            Some(name) => self.classes.get(name),
            None => self.classes.values().find(|class| class.is_default),
        }
    }

    /// A class that provisions where the pod is, for a disk like that of the claim.
    fn class_for_a_new_disk(&mut self, spec: &ClaimSpec, volume: Option<&Name>) -> Option<Name> {
        let stated = self.class_of(spec).filter(|class| class.provisions());
        if let Some(class) =
            stated.filter(|own| own.waits_for_pod && own.allowed_topologies.is_none())
        {
            return Some(class.name.clone());
        }
        let of_volume = || {
            let volume = self.volumes.get(volume?)?;
            Some(volume.source.csi_id(&volume.labels).ok()??.driver)
        };
        let mut class = StorageClass::default();
        class.provisioner = stated.map(|own| own.provisioner.clone()).or_else(of_volume)?;
        class.name = format!("any-zone.{}", csi_driver_of(&class.provisioner)).into();
        class.waits_for_pod = true;
        Some(self.classes.entry(class.name.clone()).or_insert(class.into()).name.clone())
    }

    /// For a claim whose volume the source lacks: one in the zone where its pod is.
    fn add_volume_for(&mut self, claim: &Claim, name: &Name, zone: Option<&Name>) {
        let mut volume = PersistentVolume::default();
        volume.name = name.clone();
        volume.spec = claim.spec.clone();
        volume.reserved_for = Some((claim.key.clone(), None));
        if let Some(class) = self.class_of(&claim.spec).filter(|class| class.provisions()) {
            let driver = csi_driver_of(&class.provisioner);
            volume.source = VolumeSource::Csi(VolumeId { driver, handle: name.clone() });
        }
        volume.node_affinity = zone.filter(|_| !claim.spec.spans_nodes()).map(|zone| {
            let values = vec![zone.clone()];
            vec![Selector(vec![Requirement {
                key: ZONE_LABEL.into(),
                operator: Operator::In,
                values,
            }])]
        });
        self.volumes.insert(name.clone(), volume.into());
    }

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

impl Writer<'_> {
    /// Each claim becomes a disk of the pod's own, which takes a slot as the claim did.
    pub(super) fn own_disks(&mut self, pod: &Pod) -> Vec<Volume> {
        let storage = &mut self.evidence.storage;
        let mut disks = Vec::new();
        for volume in &pod.shape.rules.volumes {
            let claim = pod.claim_key(volume).and_then(|key| storage.claims.get(&key)).cloned();
            let spec = match volume {
                Volume::Ephemeral { spec, .. } => Some(spec),
                _ => claim.as_ref().map(|claim| &claim.spec),
            };
            let spec = spec.filter(|spec| !spec.spans_nodes());
            let bound = claim.as_ref().and_then(|claim| claim.volume.as_ref());
            let class = spec.and_then(|spec| storage.class_for_a_new_disk(spec, bound));
            let Some((spec, class)) = spec.zip(class) else {
                self.evidence.remarks.leave_out(MISSING, 1);
                continue;
            };
            let mut own = ClaimSpec::default();
            own.class = Some(class);
            own.bytes = spec.bytes;
            own.access_modes = vec![AccessMode::ReadWriteOnce];
            let name = format!("disk-{}", disks.len() + 1).into();
            disks.push(Volume::Ephemeral { name, spec: own.into() });
        }
        disks
    }

    /// Takes from the starting pods the volumes that they could never get again, since the source
    /// lacks what is behind them. Returns the keys of the claims that are left.
    pub(super) fn settle_volumes(&mut self, start: &mut Start) -> BTreeSet<Name> {
        let storage = &mut self.evidence.storage;
        let remarks = &mut self.evidence.remarks;
        let zones = start.nodes.iter().map(|own| (&own.node.name, own.node.labels.get(ZONE_LABEL)));
        let zones = std::collections::BTreeMap::from_iter(zones);
        let mut used = BTreeSet::new();
        for (_, set) in &mut start.workloads {
            let prefix = |name: &Name| format!("{}/{name}-{}-", set.namespace, set.name);
            let mut kept = set.claim_templates.clone();
            kept.retain(|(name, spec)| {
                let prefix = prefix(name);
                let from_prefix = storage.claims.range(Name::from(&*prefix)..).map(|(key, _)| key);
                let own =
                    Vec::from_iter(from_prefix.take_while(|key| key.starts_with(&prefix)).cloned());
                let is_known = !own.is_empty() || storage.class_of(spec).is_some();
                used.extend(own);
                is_known
            });
            remarks.leave_out(MISSING, set.claim_templates.len() - kept.len());
            set.claim_templates = kept;
        }
        let templates = start.workloads.iter_mut().map(|(_, workload)| &mut workload.template);
        for pod in start.pods.iter_mut().chain(templates).map(|manifest| &mut manifest.pod) {
            let mut kept = pod.shape.rules.volumes.clone();
            kept.retain(|volume| {
                let claim = pod.claim_key(volume).and_then(|key| storage.claims.get(&key)).cloned();
                let Some(claim) = claim else {
                    return match volume {
                        Volume::Ephemeral { spec, .. } => storage.class_of(spec).is_some(),
                        Volume::Claim(_) => false,
                        _ => true,
                    };
                };
                if let Some(name) =
                    claim.volume.as_ref().filter(|own| !storage.volumes.contains_key(*own))
                {
                    let zone = pod.node.as_ref().and_then(|name| *zones.get(name)?);
                    storage.add_volume_for(&claim, name, zone);
                }
                if matches!(volume, Volume::Ephemeral { .. }) {
                    let mut owned = Claim::clone(&claim);
                    owned.owner = Some(pod.uid.clone());
                    storage.claims.insert(claim.key.clone(), owned.into());
                }
                let is_known = claim.volume.is_some()
                    || storage.class_of(&claim.spec).is_some()
                    || storage.volumes.values().any(|own| own.available);
                used.extend(is_known.then(|| claim.key.clone()));
                is_known
            });
            if kept.len() < pod.shape.rules.volumes.len() {
                remarks.leave_out(MISSING, pod.shape.rules.volumes.len() - kept.len());
                pod.shape = pod.shape.with_rules(|rules| rules.volumes = kept);
            }
        }
        used
    }
}
