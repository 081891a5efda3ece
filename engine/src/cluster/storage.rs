//! The storage objects, the references between them, and which volume a claim resolves to.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;

use super::links::Links;
use crate::model::{
    Amount, Attachment, Claim, ClaimSpec, CsiDriver, Labelled, Labels, Name, PersistentVolume,
    Plugin, Pod, StorageCapacity, StorageClass, UNCOUNTED_PLUGINS, Uid, Volume, VolumeId,
    VolumeSource, csi_driver_of,
};

#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub(crate) claims: BTreeMap<Name, Arc<Claim>>,
    pub(crate) volumes: BTreeMap<Name, Arc<PersistentVolume>>,
    pub(crate) classes: BTreeMap<Name, Arc<StorageClass>>,
    pub(crate) drivers: BTreeMap<Name, Arc<CsiDriver>>,
    pub(crate) attachments: BTreeMap<Name, Arc<Attachment>>,
    pub(crate) capacities: BTreeMap<Name, Arc<StorageCapacity>>,

    /// The bound pods that refer to each claim, whether or not the claim exists.
    pub(crate) users_of_claim: Links<Name, Uid>,
    pub(super) claims_of_volume: Links<Name, Name>,
    pub(super) attachments_of_volume: Links<Name, Name>,
    /// Volumes by the claim in their `claimRef`.
    reserved: Links<Name, Name>,
    /// Available volumes by class, smallest first.
    free: Links<Name, (Amount, Name)>,
}

/// A volume that counts against a limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Counted {
    pub id: VolumeId,
    /// The in-tree plugin that it was translated from.
    pub plugin: Option<&'static Plugin>,
}

impl Storage {
    /// Whether any CSIStorageCapacity of the class, however small, covers the node.
    pub(crate) fn has_capacity_for(&self, class: &Name, node: &impl Labelled) -> bool {
        let mut of_class = self.capacities.values().filter(|capacity| capacity.class == *class);
        of_class.any(|capacity| capacity.nodes.as_ref().is_some_and(|nodes| nodes.matches(node)))
    }

    /// By `namespace/name`.
    pub fn claim(&self, key: &str) -> Option<&Arc<Claim>> {
        self.claims.get(key)
    }

    pub fn volume(&self, name: &str) -> Option<&Arc<PersistentVolume>> {
        self.volumes.get(name)
    }

    pub(crate) fn is_attached(&self, volume: &Name, node: &Name) -> bool {
        let mut attachments =
            self.attachments_of_volume.get(volume).filter_map(|name| self.attachments.get(name));
        attachments.any(|attachment| attachment.node == *node)
    }

    pub fn class(&self, name: &str) -> Option<&Arc<StorageClass>> {
        self.classes.get(name)
    }

    pub fn default_class(&self) -> Option<&Arc<StorageClass>> {
        self.classes.values().find(|class| class.is_default)
    }

    pub fn driver(&self, name: &str) -> Option<&Arc<CsiDriver>> {
        self.drivers.get(name)
    }

    /// Whether a CSIDriver or a StorageClass names the driver.
    pub(crate) fn has_driver(&self, name: &Name) -> bool {
        self.drivers.contains_key(name) || self.classes.values().any(|own| own.provisioner == *name)
    }

    /// Whether a claim like this is bound only once its pod has a node.
    pub fn waits_for_pod(&self, spec: &ClaimSpec) -> bool {
        self.class(spec.class_name()).is_some_and(|class| class.waits_for_pod)
    }

    /// The volumes that the claim may be bound to, best first: one reserved for it, or else the
    /// available ones that match it, smallest first.
    pub fn candidates<'a>(
        &'a self,
        claim: &'a Claim,
    ) -> impl Iterator<Item = &'a Arc<PersistentVolume>> {
        let wanted = &*claim.spec;
        let suits = move |volume: &&Arc<PersistentVolume>| {
            let offered = &*volume.spec;
            !volume.deleting
                && offered.bytes >= wanted.bytes
                && offered.class_name() == wanted.class_name()
                && (offered.block, &offered.attributes_class)
                    == (wanted.block, &wanted.attributes_class)
        };
        let mut reserved =
            self.reserved.get(&claim.key).filter_map(|name| self.volume(name)).filter(suits);
        let reserved_volume = reserved.find(|volume| {
            volume
                .reserved_for
                .as_ref()
                .is_some_and(|(_, uid)| uid.as_ref().is_none_or(|uid| *uid == claim.uid))
        });
        let free =
            self.free.get(wanted.class_name()).take_while(move |_| reserved_volume.is_none());
        let free = free.filter_map(|(_, name)| self.volume(name)).filter(suits).filter(|volume| {
            // A manually created volume may be bound without having a `claimRef`.
            let mut naming =
                self.claims_of_volume.get(&volume.name).filter_map(|key| self.claim(key));
            !naming.any(|claim| claim.bound)
                && wanted.selector.matches(&volume.labels)
                && wanted.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
        });
        reserved_volume.into_iter().chain(free)
    }

    pub(super) fn set_claim(&mut self, key: &Name, new: Option<Arc<Claim>>) -> Option<Arc<Claim>> {
        let old = set(&mut self.claims, key, new.clone());
        for (claim, sign) in [(&old, -1), (&new, 1)] {
            if let Some(volume) = claim.as_ref().and_then(|claim| claim.volume.clone()) {
                self.claims_of_volume.count(volume, key.clone(), sign);
            }
        }
        old
    }

    pub(super) fn set_volume(
        &mut self,
        name: &Name,
        new: Option<Arc<PersistentVolume>>,
    ) -> Option<Arc<PersistentVolume>> {
        let old = set(&mut self.volumes, name, new.clone());
        for (volume, sign) in [(&old, -1), (&new, 1)] {
            match volume.as_deref() {
                Some(PersistentVolume { reserved_for: Some((claim, _)), .. }) => {
                    self.reserved.count(claim.clone(), name.clone(), sign);
                }
                Some(PersistentVolume { available: true, spec, .. }) => {
                    self.free.count(spec.class_name().into(), (spec.bytes, name.clone()), sign);
                }
                _ => {}
            }
        }
        old
    }

    /// What one of a pod's volumes counts as against a limit. The error is in the scheduler's
    /// words.
    pub(crate) fn counted(&self, pod: &Pod, volume: &Volume) -> Result<Option<Counted>, Name> {
        if let Volume::Inline { name, source, .. } = volume {
            let translated = translate(source, &Labels::default());
            return translated.map_err(|cause| {
                format!("converting volume({name}) from inline to csi: {cause}").into()
            });
        }
        let Some(claim) = pod.claim_key(volume).and_then(|key| self.claim(&key)) else {
            return Ok(None);
        };
        check_owner(pod, volume, claim)?;
        Ok(self.counted_claim(claim))
    }

    pub(crate) fn counted_claim(&self, claim: &Claim) -> Option<Counted> {
        if let Some(volume) = claim.volume.as_ref().and_then(|name| self.volume(name)) {
            return translate(&volume.source, &volume.labels).ok().flatten();
        }
        let provisioner = &self.class(claim.spec.class_name())?.provisioner;
        // A placeholder for an unprovisioned volume. No real handle starts with a line break.
        let id = VolumeId {
            driver: csi_driver_of(provisioner),
            handle: format!("\n{}", claim.key).into(),
        };
        (!UNCOUNTED_PLUGINS.contains(&&**provisioner))
            .then(|| Counted { id, plugin: Plugin::named(provisioner) })
    }

    /// The driver whose limit this volume would count against, for a copy of the pod.
    pub(crate) fn driver_for_copy(&self, pod: &Pod, volume: &Volume) -> Option<Name> {
        let Volume::Ephemeral { spec, .. } = volume else {
            return Some(self.counted(pod, volume).ok()??.id.driver);
        };
        let class = spec.class.as_ref().map_or(self.default_class(), |name| self.class(name))?;
        Some(csi_driver_of(&class.provisioner))
    }

    pub(super) fn attached(&self, attachment: &Attachment) -> Option<VolumeId> {
        let VolumeSource::Csi(id) = &self.volume(attachment.volume.as_ref()?)?.source else {
            return None;
        };
        Some(VolumeId { driver: attachment.attacher.clone(), handle: id.handle.clone() })
    }
}

fn translate(source: &VolumeSource, labels: &Labels) -> Result<Option<Counted>, &'static str> {
    let id = source.csi_id(labels)?.filter(|id| !id.driver.is_empty() && !id.handle.is_empty());
    Ok(id.map(|id| Counted { id, plugin: source.plugin() }))
}

/// An ephemeral volume may use only a claim that was made for its pod.
pub(crate) fn check_owner(pod: &Pod, volume: &Volume, claim: &Claim) -> Result<(), Name> {
    if matches!(volume, Volume::Ephemeral { .. }) && claim.owner.as_ref() != Some(&pod.uid) {
        return Err(format!(
            "PVC {} was not created for pod {} (pod is not owner)",
            claim.key,
            pod.full_name()
        )
        .into());
    }
    Ok(())
}

/// Inserts or removes, and returns what was there.
pub(super) fn set<T>(map: &mut BTreeMap<Name, T>, key: &Name, new: Option<T>) -> Option<T> {
    match new {
        Some(new) => map.insert(key.clone(), new),
        None => map.remove(key),
    }
}
