//! Claims and their volumes: created for pods, bound or provisioned, and deleted with ephemeral pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::model::{
    Claim, Labels, Name, Object, ObjectKey, Operator, PersistentVolume, Pod, Requirement, Selector,
    Uid, VolumeId, VolumeSource, ZONE_LABEL, csi_driver_of,
};
use ebbtide_engine::placement::Probe;
use ebbtide_engine::{Cluster, NodeId};

use super::Storage;
use crate::world::context::{Client, Context};

fn ephemeral_claims(pod: &Pod) -> impl Iterator<Item = Claim> {
    pod.shape.rules.volumes.iter().filter_map(|volume| pod.ephemeral_claim(volume))
}

impl Storage {
    /// A claim that exists already is left as it is.
    pub(crate) fn create_claim(&mut self, client: &mut Client<'_, '_>, mut claim: Claim) {
        let storage = client.ctx.api.cluster.storage();
        if storage.claim(&claim.key).is_some() {
            return;
        }
        if claim.spec.class.is_none()
            && claim.volume.is_none()
            && let Some(class) = storage.default_class()
        {
            claim.spec = claim.spec.with(|spec| spec.class = Some(class.name.clone()));
        }
        let key = claim.key.clone();
        client.store(Object::Claim(Arc::new(claim)));
        self.bind_immediately(client, key);
    }

    pub(crate) fn create_ephemeral_claims(&mut self, client: &mut Client<'_, '_>, pod: &Pod) {
        for claim in ephemeral_claims(pod) {
            self.create_claim(client, claim);
        }
    }

    pub(crate) fn delete_ephemeral_claims(&mut self, client: &mut Client<'_, '_>, pod: &Pod) {
        for own in ephemeral_claims(pod) {
            let stored = client.ctx.api.cluster.storage().claim(&own.key);
            if stored.is_some_and(|claim| claim.owner == own.owner) {
                self.delete_claim(client, own.key);
            }
        }
    }

    /// Its volume is deleted too, once it is detached. Returns whether there was such a claim.
    pub(crate) fn delete_claim(&mut self, client: &mut Client<'_, '_>, key: Name) -> bool {
        let Some(Object::Claim(claim)) = client.erase(ObjectKey::Claim(key)) else { return false };
        if let Some(volume) = claim.volume.clone().filter(|_| claim.bound) {
            self.delete_volume_when_detached(client, volume);
        }
        true
    }

    /// New volumes or classes may suit claims that had to wait. Returns the pods that own those.
    pub(crate) fn retry_unbound_claims(&mut self, client: &mut Client<'_, '_>) -> BTreeSet<Uid> {
        let mut owners = BTreeSet::new();
        for key in std::mem::take(&mut self.unbound_claims) {
            self.bind_immediately(client, key.clone());
            let claim = client.ctx.api.cluster.storage().claim(&key).filter(|claim| claim.bound);
            owners.extend(claim.and_then(|claim| claim.owner.clone()));
        }
        owners
    }

    /// Does nothing to a claim whose class waits for its first consumer.
    fn bind_immediately(&mut self, client: &mut Client<'_, '_>, key: Name) {
        let cluster = &client.ctx.api.cluster;
        let storage = cluster.storage();
        let Some(claim) = storage.claim(&key).filter(|claim| !claim.bound && !claim.lost).cloned()
        else {
            return;
        };
        let volume = match &claim.volume {
            Some(name) => storage.volume(name).cloned(),
            None if storage.waits_for_pod(&claim.spec) => return,
            None => {
                let existing = storage.candidates(&claim).next().cloned();
                existing
                    .or_else(|| self.provision(cluster, &claim, self.next_zone(client.ctx, &claim)))
            }
        };
        match volume {
            Some(volume) => bind(client, &claim, &volume),
            None => _ = self.unbound_claims.insert(key),
        }
    }

    /// With no pod to go by, a provisioner takes turns among the zones that its class allows.
    fn next_zone(&self, ctx: &Context<'_>, claim: &Claim) -> Option<Name> {
        let cluster = &ctx.api.cluster;
        let class = cluster.storage().class(claim.spec.class_name())?;
        let templates = ctx.scenario.machines.iter().flat_map(|group| &group.templates);
        let mut places: Vec<&Labels> = templates.map(|template| &template.labels).collect();
        if places.iter().all(|labels| labels.get(ZONE_LABEL).is_none()) {
            places = cluster.nodes().map(|(_, view)| &view.node().labels).collect();
        }
        let allowed = places.into_iter().filter(|labels| class.reaches(*labels));
        let zones: BTreeSet<&Name> = allowed.filter_map(|labels| labels.get(ZONE_LABEL)).collect();
        let turn = self.volumes_provisioned.checked_rem(zones.len())?;
        zones.into_iter().nth(turn).cloned()
    }

    /// The scheduler has chosen this node for the pod, so its claims get their volumes.
    pub(crate) fn bind_claims(&mut self, client: &mut Client<'_, '_>, pod: &Pod, node: NodeId) {
        let cluster = &client.ctx.api.cluster;
        let Some(view) = cluster.node_at(node) else { return };
        let zone = view.node().labels.get(ZONE_LABEL).cloned();
        let bindings = Probe::ignoring_other_pods(cluster, pod).bindings(view);
        for binding in bindings {
            let provision =
                || self.provision(&client.ctx.api.cluster, &binding.claim, zone.clone());
            if let Some(volume) = binding.volume.or_else(provision) {
                bind(client, &binding.claim, &volume);
            }
        }
    }

    /// A disk lives in one zone; a volume that many nodes can share lives in none.
    fn provision(
        &mut self,
        cluster: &Cluster,
        claim: &Claim,
        zone: Option<Name>,
    ) -> Option<Arc<PersistentVolume>> {
        let class = cluster.storage().class(claim.spec.class_name());
        let class = class.filter(|class| class.provisions())?;
        self.volumes_provisioned += 1;
        let mut volume = PersistentVolume::default();
        volume.name = format!("provisioned-{}", self.volumes_provisioned).into();
        volume.spec = claim.spec.clone();
        volume.source = VolumeSource::Csi(VolumeId {
            driver: csi_driver_of(&class.provisioner),
            handle: volume.name.clone(),
        });
        if let Some(zone) = zone.filter(|_| !claim.spec.spans_nodes()) {
            let in_zone =
                Requirement { key: ZONE_LABEL.into(), operator: Operator::In, values: vec![zone] };
            volume.node_affinity = Some(vec![Selector(vec![in_zone])]);
        }
        Some(Arc::new(volume))
    }
}

fn bind(client: &mut Client<'_, '_>, claim: &Claim, volume: &PersistentVolume) {
    let mut volume = volume.clone();
    volume.reserved_for = Some((claim.key.clone(), Some(claim.uid.clone())));
    volume.available = false;
    let mut claim = claim.clone();
    claim.volume = Some(volume.name.clone());
    claim.bound = true;
    client.store(Object::Volume(Arc::new(volume)));
    client.store(Object::Claim(Arc::new(claim)));
}
