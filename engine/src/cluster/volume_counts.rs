//! Keeps each node's count of volumes up to date.
//!
//! What a pod's volume counts as depends on its claim, that claim's volume and class, and the
//! node's CSINode. When one of them changes, the pods and attachments that depend on it are
//! subtracted, the change is made, and they are added again.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::storage::set;
use super::{Cluster, NodeId, StoredPod};
use crate::model::{
    Attachment, Claim, CsiNode, Name, PersistentVolume, StorageClass, Uid, VolumeId,
};

/// How many pods and VolumeAttachments keep a volume attached to one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holders {
    pub pods: u32,
    attachments: u32,
}

pub(crate) type HoldersByNode = BTreeMap<NodeId, Holders>;

impl Cluster {
    pub(crate) fn holders(&self, volume: &VolumeId) -> Option<&HoldersByNode> {
        self.volume_holders.get(volume)
    }

    pub(super) fn count_volumes(&mut self, stored: &StoredPod, sign: i32) {
        let Some(host) = stored.host else { return };
        let pod = &stored.pod;
        for volume in &pod.shape.rules.volumes {
            if let Some(claim) = pod.claim_key(volume) {
                self.storage.users_of_claim.count(claim, pod.uid.clone(), sign);
            }
            let view = self.nodes.view_mut(host);
            match self.storage.counted(pod, volume) {
                Ok(Some(counted)) if view.counts_in_tree(counted.plugin) => {
                    self.count_holder(counted.id, host, |holders| &mut holders.pods, sign);
                }
                Ok(_) => {}
                Err(fault) => view.count_fault(&fault, sign),
            }
        }
    }

    fn count_attachment(&mut self, attachment: &Attachment, sign: i32) {
        if let Some(volume) = self.storage.attached(attachment)
            && let Some(node) = self.nodes.held_id(&attachment.node)
        {
            self.count_holder(volume, node, |holders| &mut holders.attachments, sign);
        }
    }

    fn count_holder(
        &mut self,
        volume: VolumeId,
        node: NodeId,
        kind: fn(&mut Holders) -> &mut u32,
        sign: i32,
    ) {
        let mut by_node = self.volume_holders.remove(&volume).unwrap_or_default();
        let holders = by_node.entry(node).or_default();
        let was_unheld = *holders == Holders::default();
        *kind(holders) = kind(holders).saturating_add_signed(sign);
        let is_unheld = *holders == Holders::default();
        if is_unheld {
            by_node.remove(&node);
        }
        if was_unheld != is_unheld {
            let driver = self.shared_driver_name(&volume.driver);
            self.nodes.view_mut(node).count_volume(&driver, sign);
        }
        if !by_node.is_empty() {
            self.volume_holders.insert(volume, by_node);
        }
    }

    /// Interns a driver's name, so that looking up a node's limit only compares pointers.
    fn shared_driver_name(&mut self, name: &Name) -> Name {
        self.driver_names.get(name).cloned().unwrap_or_else(|| {
            self.driver_names.insert(name.clone());
            name.clone()
        })
    }

    fn recounting<T>(
        &mut self,
        pods: &BTreeSet<Uid>,
        attachments: &[Arc<Attachment>],
        change: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let pods: Vec<StoredPod> =
            pods.iter().filter_map(|uid| self.pods.get(uid)).cloned().collect();
        let count = |cluster: &mut Self, sign| {
            pods.iter().for_each(|pod| cluster.count_volumes(pod, sign));
            attachments.iter().for_each(|attachment| cluster.count_attachment(attachment, sign));
        };
        count(self, -1);
        let result = change(self);
        count(self, 1);
        result
    }

    fn users<'a>(&self, claims: impl IntoIterator<Item = &'a Name>) -> BTreeSet<Uid> {
        claims
            .into_iter()
            .flat_map(|claim| self.storage.users_of_claim.get(claim))
            .cloned()
            .collect()
    }

    pub(super) fn set_claim(&mut self, key: &Name, new: Option<Arc<Claim>>) -> Option<Arc<Claim>> {
        self.recounting(&self.users([key]), &[], |cluster| cluster.storage.set_claim(key, new))
    }

    pub(super) fn set_volume(
        &mut self,
        name: &Name,
        new: Option<Arc<PersistentVolume>>,
    ) -> Option<Arc<PersistentVolume>> {
        let storage = &self.storage;
        let attachments = storage
            .attachments_of_volume
            .get(name)
            .filter_map(|name| storage.attachments.get(name));
        let attachments: Vec<_> = attachments.cloned().collect();
        let users = self.users(storage.claims_of_volume.get(name));
        self.recounting(&users, &attachments, |cluster| cluster.storage.set_volume(name, new))
    }

    /// Classes seldom change, so their claims have no index.
    pub(super) fn set_class(
        &mut self,
        name: &Name,
        new: Option<Arc<StorageClass>>,
    ) -> Option<Arc<StorageClass>> {
        let storage = &self.storage;
        let changed = storage.class(name).map(|old| &old.provisioner)
            != new.as_ref().map(|new| &new.provisioner);
        let in_use = storage.users_of_claim.keys().take_while(|_| changed);
        let users = self.users(
            in_use.filter(|key| storage.claim(key).is_some_and(|c| *name == c.spec.class_name())),
        );
        self.recounting(&users, &[], |cluster| set(&mut cluster.storage.classes, name, new))
    }

    pub(super) fn set_attachment(
        &mut self,
        name: &Name,
        new: Option<Arc<Attachment>>,
    ) -> Option<Arc<Attachment>> {
        if let Some(new) = &new {
            self.nodes.hold(&new.node);
        }
        let old = set(&mut self.storage.attachments, name, new.clone());
        for (attachment, sign) in [(&old, -1), (&new, 1)] {
            let Some(attachment) = attachment else { continue };
            self.count_attachment(attachment, sign);
            if let Some(volume) = &attachment.volume {
                self.storage.attachments_of_volume.count(volume.clone(), name.clone(), sign);
            }
        }
        if let Some(node) = old.as_ref().and_then(|old| self.nodes.held_id(&old.node)) {
            self.nodes.release(node);
        }
        old
    }

    pub(super) fn set_csi_node(
        &mut self,
        name: &Name,
        mut new: Option<Arc<CsiNode>>,
    ) -> Option<Arc<CsiNode>> {
        if let Some(CsiNode { drivers, .. }) = new.as_mut().map(Arc::make_mut) {
            *drivers = drivers
                .iter()
                .map(|(driver, limit)| (self.shared_driver_name(driver), *limit))
                .collect();
        }
        let node = self.nodes.hold(name);
        let stays = new.is_some();
        // Only a CSINode's migrated plugins affect how the volumes of its pods are counted.
        let view = self.nodes.view_mut(node);
        let [before, after] = [view.csi_node(), new.as_ref()]
            .map(|csi| csi.map_or(&[][..], |csi| &csi.migrated_plugins));
        let bound_pods =
            if before == after { BTreeSet::new() } else { view.pod_uids().cloned().collect() };
        let old = self
            .recounting(&bound_pods, &[], |cluster| cluster.nodes.view_mut(node).set_csi_node(new));
        for _ in 0..usize::from(old.is_some()) + usize::from(!stays) {
            self.nodes.release(node);
        }
        old
    }
}
