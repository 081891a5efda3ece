//! Attaching volumes to machines and detaching them.
//!
//! A machine has only so many slots, whatever the scheduler believed. A volume waits for a free
//! one, for the node's driver, and, unless nodes can share it, to be detached from its last node.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::Cluster;
use ebbtide_engine::model::{Attachment, Name, Object, ObjectKey, Pod, PodPhase, Uid};

use super::{AttachmentState, Phase, Storage};
use crate::world::context::Client;
use crate::world::events::{VolumeOnNode, WorldEvent};

/// The pod's volumes that have to be attached, each with its driver.
fn attachable_volumes(cluster: &Cluster, pod: &Pod) -> Vec<(Name, Name)> {
    let storage = cluster.storage();
    let attachable = pod.shape.rules.volumes.iter().filter_map(|volume| {
        let claim = storage.claim(&pod.claim_key(volume)?)?;
        let volume = storage.volume(claim.volume.as_ref()?)?;
        let driver = volume.source.csi_id(&volume.labels).ok()??.driver;
        let skips_attach = storage.driver(&driver).is_some_and(|driver| driver.skips_attach);
        (!skips_attach).then(|| (volume.name.clone(), driver))
    });
    attachable.collect()
}

impl Storage {
    /// Whether a bound pod has all its volumes.
    pub(crate) fn are_attached(&self, pod: &Uid) -> bool {
        self.by_pod.get(pod).into_iter().flatten().all(|key| {
            self.attachments.get(key).is_some_and(|state| state.phase == Phase::Attached)
        })
    }

    /// Asks for a bound pod's volumes on its node. A pod that is running already has them.
    pub(crate) fn request_volumes(&mut self, client: &mut Client<'_, '_>, pod: &Pod) {
        let Some(node) = &pod.node else { return };
        for (volume, driver) in attachable_volumes(&client.ctx.api.cluster, pod) {
            let key = VolumeOnNode { volume: volume.clone(), node: node.clone() };
            if !self.attachments.contains_key(&key) {
                self.add_attachment(&key, driver, format!("{volume} on {node}").into());
                if pod.phase == PodPhase::Running {
                    self.take_slot(client, &key, Phase::Attached);
                } else {
                    self.waiting.entry(node.clone()).or_default().push(volume);
                }
            }
            if let Some(state) = self.attachments.get_mut(&key) {
                state.pods.insert(pod.uid.clone());
            }
            self.by_pod.entry(pod.uid.clone()).or_default().push(key);
        }
        self.attach_waiting(client, node);
    }

    pub(crate) fn release_volumes(&mut self, client: &mut Client<'_, '_>, pod: &Uid) {
        for key in self.by_pod.remove(pod).unwrap_or_default() {
            if let Some(state) = self.attachments.get_mut(&key) {
                state.pods.remove(pod);
            }
            self.detach_if_unused(client, key);
        }
    }

    /// Takes over a VolumeAttachment from a manifest.
    pub(crate) fn adopt_attachment(
        &mut self,
        client: &mut Client<'_, '_>,
        attachment: &Attachment,
    ) {
        let Some(volume) = attachment.volume.clone() else { return };
        let key = VolumeOnNode { volume, node: attachment.node.clone() };
        if !self.attachments.contains_key(&key) {
            self.add_attachment(&key, attachment.attacher.clone(), attachment.name.clone());
            self.take_slot(client, &key, Phase::Attached);
        }
    }

    fn add_attachment(&mut self, key: &VolumeOnNode, driver: Name, object: Name) {
        let state =
            AttachmentState { phase: Phase::Waiting, driver, object, pods: BTreeSet::new() };
        self.attachments.insert(key.clone(), state);
    }

    fn attachments_of<'s>(
        &'s self,
        volume: &'s Name,
    ) -> impl Iterator<Item = (&'s VolumeOnNode, &'s AttachmentState)> {
        let first = VolumeOnNode { volume: volume.clone(), node: Name::default() };
        self.attachments.range(first..).take_while(move |(key, _)| key.volume == *volume)
    }

    pub(super) fn delete_volume_when_detached(
        &mut self,
        client: &mut Client<'_, '_>,
        volume: Name,
    ) {
        if self.attachments_of(&volume).next().is_some() {
            self.volumes_to_delete.insert(volume);
        } else {
            client.erase(ObjectKey::Volume(volume));
        }
    }

    /// Begins to attach those of the node's waiting volumes that can be.
    pub(super) fn attach_waiting(&mut self, client: &mut Client<'_, '_>, node: &Name) {
        for volume in self.waiting.remove(node).unwrap_or_default() {
            let key = VolumeOnNode { volume, node: node.clone() };
            if self.can_attach(&client.ctx.api.cluster, &key) {
                self.take_slot(client, &key, Phase::Attaching);
                let attach_time = client.ctx.scenario.settings.attach_time;
                client.ctx.schedule_in(attach_time, WorldEvent::VolumeAttaches(key));
            } else {
                self.waiting.entry(key.node).or_default().push(key.volume);
            }
        }
    }

    fn can_attach(&self, cluster: &Cluster, key: &VolumeOnNode) -> bool {
        let Some((state, view)) = self.attachments.get(key).zip(cluster.node(&key.node)) else {
            return false;
        };
        let taken = self.slots_taken.get(&key.node).and_then(|slots| slots.get(&state.driver));
        let limit = view.driver(&state.driver).and_then(|driver| driver.limit);
        let volume = cluster.storage().volume(&key.volume);
        let is_shared = volume.is_some_and(|volume| volume.spec.spans_nodes());
        let is_detached =
            || self.attachments_of(&key.volume).all(|(_, other)| other.phase == Phase::Waiting);
        !self.drivers.get(&key.node).is_some_and(|drivers| drivers.is_registration_pending)
            && limit.is_none_or(|limit| taken.copied().unwrap_or(0) < limit)
            && (is_shared || is_detached())
    }

    fn take_slot(&mut self, client: &mut Client<'_, '_>, key: &VolumeOnNode, phase: Phase) {
        let Some(state) = self.attachments.get_mut(key) else { return };
        state.phase = phase;
        let slots = self.slots_taken.entry(key.node.clone()).or_default();
        *slots.entry(state.driver.clone()).or_default() += 1;
        client.ctx.api.nodes_with_attachments.insert(key.node.clone());
        let mut attachment = Attachment::default();
        attachment.name = state.object.clone();
        attachment.attacher = state.driver.clone();
        attachment.volume = Some(key.volume.clone());
        attachment.node = key.node.clone();
        client.store(Object::Attachment(Arc::new(attachment)));
    }

    /// Returns the pods that were waiting for the volume.
    pub(crate) fn finish_attaching(&mut self, key: &VolumeOnNode) -> BTreeSet<Uid> {
        let Some(state) = self.attachments.get_mut(key) else { return BTreeSet::new() };
        state.phase = Phase::Attached;
        state.pods.clone()
    }

    pub(crate) fn detach_all_unused(&mut self, client: &mut Client<'_, '_>) {
        for key in Vec::from_iter(self.attachments.keys().cloned()) {
            self.detach_if_unused(client, key);
        }
    }

    pub(crate) fn detach_if_unused(&mut self, client: &mut Client<'_, '_>, key: VolumeOnNode) {
        let Some(state) = self.attachments.get_mut(&key).filter(|state| state.pods.is_empty())
        else {
            return;
        };
        match state.phase {
            Phase::Attached => {
                state.phase = Phase::Detaching;
                let detach_time = client.ctx.scenario.settings.detach_time;
                client.ctx.schedule_in(detach_time, WorldEvent::VolumeDetaches(key));
            }
            Phase::Waiting => {
                if let Some(waiting) = self.waiting.get_mut(&key.node) {
                    waiting.retain(|volume| *volume != key.volume);
                }
                self.remove_attachment(client, key);
            }
            Phase::Attaching | Phase::Detaching => {}
        }
    }

    pub(crate) fn finish_detaching(&mut self, client: &mut Client<'_, '_>, key: VolumeOnNode) {
        let Some(state) = self.attachments.get_mut(&key) else { return };
        state.phase = Phase::Waiting;
        let is_needed_again = !state.pods.is_empty();
        if let Some(slots) = self.slots_taken.get_mut(&key.node) {
            slots.entry(state.driver.clone()).and_modify(|taken| *taken -= 1);
            if slots.values().all(|taken| *taken == 0) {
                client.ctx.api.nodes_with_attachments.remove(&key.node);
            }
        }
        client.erase(ObjectKey::Attachment(state.object.clone()));
        let nodes = self.attachments_of(&key.volume).map(|(other, _)| other.node.clone());
        let nodes = Vec::from_iter(nodes);
        if is_needed_again {
            self.waiting.entry(key.node).or_default().push(key.volume);
        } else {
            self.remove_attachment(client, key);
        }
        for node in &nodes {
            self.attach_waiting(client, node);
        }
    }

    fn remove_attachment(&mut self, client: &mut Client<'_, '_>, key: VolumeOnNode) {
        self.attachments.remove(&key);
        if self.volumes_to_delete.remove(&key.volume) {
            self.delete_volume_when_detached(client, key.volume);
        }
    }
}
