//! Attaching volumes to machines and detaching them.
//!
//! A machine has only so many slots, whatever the scheduler believed. A volume waits for a free
//! one, for the node's driver, and, unless nodes can share it, to be detached from its last node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Attachment, Name, Object, ObjectKey, Pod, Uid};

use super::World;
use super::events::WorldEvent;

/// A PersistentVolume and a node, by name.
pub(super) type Link = (Name, Name);

#[derive(Default)]
pub(super) struct Attachments {
    links: BTreeMap<Link, LinkState>,
    /// By node, the volumes that wait to be attached, in order of asking.
    wanted: BTreeMap<Name, Vec<Name>>,
    /// By node and driver.
    slots_taken: BTreeMap<(Name, Name), u32>,
    /// Volumes whose claims are gone.
    to_delete: BTreeSet<Name>,
}

struct LinkState {
    phase: Phase,
    driver: Name,
    /// The VolumeAttachment's name.
    object: Name,
    users: BTreeSet<Uid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Wanted,
    Attaching,
    Attached,
    Detaching,
}

impl Attachments {
    fn of_volume<'a>(
        &'a self,
        volume: &'a Name,
    ) -> impl Iterator<Item = (&'a Name, &'a LinkState)> {
        let from_first = self.links.range((volume.clone(), Name::default())..);
        from_first
            .take_while(move |(link, _)| link.0 == *volume)
            .map(|(link, state)| (&link.1, state))
    }

    pub(super) fn holds_any(&self, node: &Name) -> bool {
        let from_first = self.slots_taken.range((node.clone(), Name::default())..);
        from_first.take_while(|((own, _), _)| own == node).any(|(_, taken)| *taken > 0)
    }

    pub(super) fn are_ready(&self, links: &[Link]) -> bool {
        links
            .iter()
            .all(|link| self.links.get(link).is_some_and(|state| state.phase == Phase::Attached))
    }
}

impl World<'_> {
    /// Asks for a bound pod's volumes on its node. A pod that `runs_already` has them.
    pub(super) fn want_volumes(&mut self, pod: &Pod, runs_already: bool) -> Vec<Link> {
        let (storage, Some(node)) = (self.cluster.storage(), &pod.node) else { return Vec::new() };
        let claims = pod
            .shape
            .rules
            .volumes
            .iter()
            .filter_map(|volume| storage.claim(&pod.claim_key(volume)?));
        let volumes = claims.filter_map(|claim| storage.volume(claim.volume.as_ref()?));
        let drivers = volumes.filter_map(|volume| {
            Some((volume.name.clone(), volume.source.csi_id(&volume.labels).ok()??.driver))
        });
        let to_attach: Vec<_> = drivers
            .filter(|(_, driver)| storage.driver(driver).is_none_or(|d| !d.skips_attach))
            .collect();
        let mut links = Vec::new();
        for (volume, driver) in to_attach {
            let link = (volume.clone(), node.clone());
            if !self.attachments.links.contains_key(&link) {
                let object = format!("{volume} on {node}").into();
                self.attachments.links.insert(
                    link.clone(),
                    LinkState { phase: Phase::Wanted, driver, object, users: BTreeSet::new() },
                );
                match runs_already {
                    true => self.take_slot(&link, Phase::Attached),
                    false => self.attachments.wanted.entry(node.clone()).or_default().push(volume),
                }
            }
            self.attachments
                .links
                .entry(link.clone())
                .and_modify(|state| _ = state.users.insert(pod.uid.clone()));
            links.push(link);
        }
        self.attach_wanted(node);
        links
    }

    /// Takes over a VolumeAttachment from a manifest.
    pub(super) fn adopt_attachment(&mut self, attachment: &Arc<Attachment>) {
        let link = attachment.volume.clone().map(|volume| (volume, attachment.node.clone()));
        let Some(link) = link.filter(|link| !self.attachments.links.contains_key(link)) else {
            return;
        };
        let (driver, object) = (attachment.attacher.clone(), attachment.name.clone());
        self.attachments.links.insert(
            link.clone(),
            LinkState { phase: Phase::Wanted, driver, object, users: BTreeSet::new() },
        );
        self.take_slot(&link, Phase::Attached);
    }

    pub(super) fn detach_unused(&mut self) {
        for link in self.attachments.links.keys().cloned().collect::<Vec<_>>() {
            self.detach_if_unused(link);
        }
    }

    pub(super) fn release_volumes(&mut self, uid: &Uid, links: Vec<Link>) {
        for link in links {
            self.attachments
                .links
                .entry(link.clone())
                .and_modify(|state| _ = state.users.remove(uid));
            self.detach_if_unused(link);
        }
    }

    pub(super) fn delete_volume_when_detached(&mut self, volume: Name) {
        if self.attachments.of_volume(&volume).next().is_some() {
            self.attachments.to_delete.insert(volume);
        } else {
            self.erase(ObjectKey::Volume(volume));
        }
    }

    /// Begins to attach what can be, of the volumes that wait for this node.
    pub(super) fn attach_wanted(&mut self, node: &Name) {
        let Some(wanted) = self.attachments.wanted.remove(node) else { return };
        for volume in wanted {
            let link = (volume, node.clone());
            if self.can_attach(&link) {
                self.take_slot(&link, Phase::Attaching);
                self.after(self.scenario.settings.attach_time, WorldEvent::VolumeAttaches(link));
            } else {
                self.attachments.wanted.entry(link.1).or_default().push(link.0);
            }
        }
    }

    fn can_attach(&self, link @ (volume, node): &Link) -> bool {
        let (Some(state), Some(view)) = (self.attachments.links.get(link), self.cluster.node(node))
        else {
            return false;
        };
        let taken = self
            .attachments
            .slots_taken
            .get(&(node.clone(), state.driver.clone()))
            .copied()
            .unwrap_or(0);
        let is_shared =
            self.cluster.storage().volume(volume).is_some_and(|volume| volume.spec.spans_nodes());
        !self.nodes[node].awaits_driver
            && view
                .driver(&state.driver)
                .and_then(|slots| slots.limit)
                .is_none_or(|limit| taken < limit)
            && (is_shared
                || self
                    .attachments
                    .of_volume(volume)
                    .all(|(_, other)| other.phase == Phase::Wanted))
    }

    fn take_slot(&mut self, link: &Link, phase: Phase) {
        let Some(state) = self.attachments.links.get_mut(link) else { return };
        state.phase = phase;
        *self.attachments.slots_taken.entry((link.1.clone(), state.driver.clone())).or_default() +=
            1;
        let mut attachment = Attachment::default();
        (attachment.name, attachment.attacher) = (state.object.clone(), state.driver.clone());
        (attachment.volume, attachment.node) = (Some(link.0.clone()), link.1.clone());
        self.store(Object::Attachment(Arc::new(attachment)));
    }

    pub(super) fn finish_attaching(&mut self, link: Link) {
        let Some(state) = self.attachments.links.get_mut(&link) else { return };
        state.phase = Phase::Attached;
        for uid in state.users.clone() {
            self.start_if_attached(&uid);
        }
        self.detach_if_unused(link);
    }

    fn detach_if_unused(&mut self, link: Link) {
        let Some(state) =
            self.attachments.links.get_mut(&link).filter(|state| state.users.is_empty())
        else {
            return;
        };
        match state.phase {
            Phase::Attached => {
                state.phase = Phase::Detaching;
                self.after(self.scenario.settings.detach_time, WorldEvent::VolumeDetaches(link));
            }
            Phase::Wanted => {
                self.attachments
                    .wanted
                    .entry(link.1.clone())
                    .and_modify(|wanted| wanted.retain(|volume| *volume != link.0));
                self.forget_link(&link);
            }
            Phase::Attaching | Phase::Detaching => {}
        }
    }

    pub(super) fn finish_detaching(&mut self, link: Link) {
        let Some(state) = self.attachments.links.get_mut(&link) else { return };
        state.phase = Phase::Wanted;
        let (object, is_wanted_again) = (state.object.clone(), !state.users.is_empty());
        self.attachments
            .slots_taken
            .entry((link.1.clone(), state.driver.clone()))
            .and_modify(|taken| *taken -= 1);
        self.erase(ObjectKey::Attachment(object));
        let nodes: Vec<Name> =
            self.attachments.of_volume(&link.0).map(|(node, _)| node.clone()).collect();
        if is_wanted_again {
            self.attachments.wanted.entry(link.1).or_default().push(link.0);
        } else {
            self.forget_link(&link);
        }
        nodes.iter().for_each(|node| self.attach_wanted(node));
    }

    fn forget_link(&mut self, link: &Link) {
        self.attachments.links.remove(link);
        if self.attachments.to_delete.remove(&link.0) {
            self.delete_volume_when_detached(link.0.clone());
        }
    }
}
