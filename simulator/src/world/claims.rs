//! Claims and their volumes: made for pods, bound or provisioned, and deleted with ephemeral pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::NodeId;
use ebbtide_engine::model::{
    Claim, Labels, Name, Object, ObjectKey, Operator, PersistentVolume, Pod, Requirement, Selector,
    Uid, VolumeId, VolumeSource, ZONE_LABEL, csi_driver_of,
};
use ebbtide_engine::placement::Probe;

use super::World;
use super::pods::Stage;

#[derive(Default)]
pub(super) struct Claims {
    /// Those that do not wait for a pod, but have found no volume yet.
    unserved: BTreeSet<Name>,
    provisioned: usize,
}

impl World<'_> {
    /// A claim that exists already is left as it is.
    pub(super) fn create_claim(&mut self, mut claim: Claim) {
        let storage = self.cluster.storage();
        if storage.claim(&claim.key).is_some() {
            return;
        }
        if let Some(class) =
            storage.default_class().filter(|_| claim.spec.class.is_none() && claim.volume.is_none())
        {
            claim.spec = claim.spec.with(|spec| spec.class = Some(class.name.clone()));
        }
        let key = claim.key.clone();
        self.store(Object::Claim(Arc::new(claim)));
        self.serve_claim(key);
    }

    pub(super) fn create_ephemeral_claims(&mut self, pod: &Pod) {
        for claim in pod.shape.rules.volumes.iter().filter_map(|volume| pod.ephemeral_claim(volume))
        {
            self.create_claim(claim);
        }
    }

    pub(super) fn delete_ephemeral_claims(&mut self, pod: &Pod) {
        for made in pod.shape.rules.volumes.iter().filter_map(|volume| pod.ephemeral_claim(volume))
        {
            if self
                .cluster
                .storage()
                .claim(&made.key)
                .is_some_and(|claim| claim.owner == made.owner)
            {
                self.delete_claim(made.key);
            }
        }
    }

    /// Its volume goes too, once it is detached.
    pub(super) fn delete_claim(&mut self, key: Name) -> bool {
        let Some(Object::Claim(claim)) = self.erase(ObjectKey::Claim(key)) else { return false };
        if let Some(volume) = claim.volume.clone().filter(|_| claim.bound) {
            self.delete_volume_when_detached(volume);
        }
        true
    }

    /// New volumes or classes may serve claims that had to wait.
    pub(super) fn serve_waiting_claims(&mut self) {
        let mut owners = BTreeSet::new();
        for key in std::mem::take(&mut self.claims.unserved) {
            self.serve_claim(key.clone());
            let claim = self.cluster.storage().claim(&key).filter(|claim| claim.bound);
            owners.extend(claim.and_then(|claim| claim.owner.clone()));
        }
        // A pod whose own claim has been bound no longer shares its line's verdict.
        owners.iter().for_each(|owner| self.queue_again(owner));
    }

    /// At the back, and in the line that it now belongs to.
    fn queue_again(&mut self, uid: &Uid) {
        let gang = self.pods.get(uid).and_then(|state| state.gang.clone());
        let uid = gang.as_ref().map_or(uid, |gang| &gang.pods[0]);
        if let Some(state) = self.pods.get_mut(uid).filter(|state| !state.pod.is_daemon())
            && let Stage::Queued(ticket) = state.stage
        {
            self.scheduler.withdraw(ticket);
            let pod = state.pod.clone();
            state.stage =
                Stage::Queued(self.scheduler.enqueue(&self.cluster, pod, None, gang.as_deref()));
        }
    }

    fn serve_claim(&mut self, key: Name) {
        let storage = self.cluster.storage();
        let Some(claim) = storage.claim(&key).filter(|claim| !claim.bound && !claim.lost).cloned()
        else {
            return;
        };
        let volume = match &claim.volume {
            Some(name) => storage.volume(name).cloned(),
            None if storage.waits_for_pod(&claim.spec) => return,
            None => {
                let existing = storage.candidates(&claim).next().cloned();
                existing.or_else(|| self.provision(&claim, self.next_zone(&claim)))
            }
        };
        match volume {
            Some(volume) => self.bind(&claim, &volume),
            None => drop(self.claims.unserved.insert(key)),
        }
    }

    /// With no pod to go by, a provisioner takes turns among the zones that its class allows.
    fn next_zone(&self, claim: &Claim) -> Option<Name> {
        let class = self.cluster.storage().class(claim.spec.class_name())?;
        let of_templates = self
            .cloud
            .iter()
            .flat_map(|pool| &pool.spec.templates)
            .map(|template| &template.labels);
        let mut places: Vec<&Labels> = of_templates.collect();
        if places.iter().all(|labels| labels.get(ZONE_LABEL).is_none()) {
            places = self.cluster.nodes().map(|(_, view)| &view.node().labels).collect();
        }
        let allowed = places.into_iter().filter(|labels| class.reaches(*labels));
        let zones: BTreeSet<&Name> = allowed.filter_map(|labels| labels.get(ZONE_LABEL)).collect();
        zones
            .iter()
            .nth(self.claims.provisioned.checked_rem(zones.len())?)
            .map(|&zone| zone.clone())
    }

    /// The pod has been given this node, so its claims get their volumes.
    pub(super) fn bind_claims(&mut self, pod: &Pod, node: NodeId) {
        let Some(view) = self.cluster.node_at(node) else { return };
        let zone = view.node().labels.get(ZONE_LABEL).cloned();
        let bindings = Probe::ignoring_other_pods(&self.cluster, pod).bindings(view);
        for binding in bindings {
            if let Some(volume) =
                binding.volume.or_else(|| self.provision(&binding.claim, zone.clone()))
            {
                self.bind(&binding.claim, &volume);
            }
        }
    }

    /// A disk lives in one zone; a volume that many nodes can share lives in none.
    fn provision(&mut self, claim: &Claim, zone: Option<Name>) -> Option<Arc<PersistentVolume>> {
        let class = self
            .cluster
            .storage()
            .class(claim.spec.class_name())
            .filter(|class| class.provisions())?;
        self.claims.provisioned += 1;
        let mut volume = PersistentVolume::default();
        volume.name = format!("provisioned-{}", self.claims.provisioned).into();
        volume.spec = claim.spec.clone();
        volume.source = VolumeSource::Csi(VolumeId {
            driver: csi_driver_of(&class.provisioner),
            handle: volume.name.clone(),
        });
        let zone = zone.filter(|_| !claim.spec.spans_nodes());
        let in_zone = |zone| Requirement {
            key: ZONE_LABEL.into(),
            operator: Operator::In,
            values: vec![zone],
        };
        volume.node_affinity = zone.map(|zone| vec![Selector(vec![in_zone(zone)])]);
        Some(Arc::new(volume))
    }

    fn bind(&mut self, claim: &Claim, volume: &PersistentVolume) {
        let (mut claim, mut volume) = (claim.clone(), volume.clone());
        (volume.reserved_for, volume.available) =
            (Some((claim.key.clone(), Some(claim.uid.clone()))), false);
        (claim.volume, claim.bound) = (Some(volume.name.clone()), true);
        self.store(Object::Volume(Arc::new(volume)));
        self.store(Object::Claim(Arc::new(claim)));
    }
}
