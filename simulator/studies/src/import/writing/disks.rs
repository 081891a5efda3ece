//! Gives pods volumes that can be bound in the simulation, whatever the source lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{
    AccessMode, Claim, ClaimSpec, Name, Operator, PersistentVolume, Pod, Requirement, Selector,
    StorageClass, Volume, VolumeId, VolumeSource, ZONE_LABEL, csi_driver_of,
};

use super::Writer;
use super::start::Start;
use crate::import::evidence::Storage;

const MISSING: &str = "volumes that are shared, or whose claim or class is not in the source";

impl Storage {
    fn class_of(&self, spec: &ClaimSpec) -> Option<&Arc<StorageClass>> {
        match &spec.class {
            Some(name) => self.classes.get(name),
            None => self.classes.values().find(|class| class.is_default),
        }
    }

    /// A `WaitForFirstConsumer` class for a new disk like that of the claim.
    fn class_for_a_new_disk(&mut self, spec: &ClaimSpec, volume: Option<&Name>) -> Option<Name> {
        let stated = self.class_of(spec).filter(|class| class.provisions());
        if let Some(class) =
            stated.filter(|class| class.waits_for_pod && class.allowed_topologies.is_none())
        {
            return Some(class.name.clone());
        }
        let of_volume = || {
            let volume = self.volumes.get(volume?)?;
            Some(volume.source.csi_id(&volume.labels).ok()??.driver)
        };
        let mut class = StorageClass::default();
        class.provisioner = stated.map(|class| class.provisioner.clone()).or_else(of_volume)?;
        class.name = format!("any-zone.{}", csi_driver_of(&class.provisioner)).into();
        class.waits_for_pod = true;
        Some(self.classes.entry(class.name.clone()).or_insert(class.into()).name.clone())
    }

    /// Adds a volume in the pod's zone, for a claim whose volume the source lacks.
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
}

impl Writer<'_> {
    /// Turns each claim into an ephemeral volume, which uses an attachment slot as the claim did.
    pub(super) fn ephemeral_disks(&mut self, pod: &Pod) -> Vec<Volume> {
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
            let mut disk_spec = ClaimSpec::default();
            disk_spec.class = Some(class);
            disk_spec.bytes = spec.bytes;
            disk_spec.access_modes = vec![AccessMode::ReadWriteOnce];
            let name = format!("disk-{}", disks.len() + 1).into();
            disks.push(Volume::Ephemeral { name, spec: disk_spec.into() });
        }
        disks
    }

    /// Removes from the initial pods the volumes that could never be bound, because the source
    /// lacks their claim or class. Returns the keys of the remaining claims.
    pub(super) fn settle_volumes(&mut self, start: &mut Start) -> BTreeSet<Name> {
        let storage = &mut self.evidence.storage;
        let remarks = &mut self.evidence.remarks;
        let zones = start
            .nodes
            .iter()
            .map(|starting| (&starting.node.name, starting.node.labels.get(ZONE_LABEL)));
        let zones = BTreeMap::from_iter(zones);
        let mut used = BTreeSet::new();
        for (_, set) in &mut start.workloads {
            let prefix = |name: &Name| format!("{}/{name}-{}-", set.namespace, set.name);
            let mut kept = set.claim_templates.clone();
            kept.retain(|(name, spec)| {
                let prefix = prefix(name);
                let from_prefix = storage.claims.range(Name::from(&*prefix)..).map(|(key, _)| key);
                let claims =
                    Vec::from_iter(from_prefix.take_while(|key| key.starts_with(&prefix)).cloned());
                let is_known = !claims.is_empty() || storage.class_of(spec).is_some();
                used.extend(claims);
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
                    claim.volume.as_ref().filter(|name| !storage.volumes.contains_key(*name))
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
                    || storage.volumes.values().any(|volume| volume.available);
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
