//! Runs the four volume filters: first their checks of the pod's claims, then those of each node.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;

use super::binding::Binder;
use super::rejection::{Objection, Rejection};
use super::volume_limits::NewVolumes;
use super::zones::Zones;
use crate::cluster::check_owner;
use crate::model::{AccessMode, Claim, Name, Pod, Volume};
use crate::{Cluster, NodeView};

pub(super) struct Claims<'a> {
    pod: &'a Pod,
    /// The claims that are not ephemeral.
    named: Vec<&'a Claim>,
    /// A `ReadWriteOncePod` claim that another pod is using.
    taken: Option<&'a Name>,
    new_volumes: NewVolumes<'a>,
    pub binder: Binder<'a>,
    zones: Zones<'a>,
}

impl<'a> Claims<'a> {
    /// The error is the first that the scheduler's PreFilters would give.
    pub(super) fn new(cluster: &'a Cluster, pod: &'a Pod) -> Result<Self, Objection> {
        let storage = cluster.storage();
        let keyed = pod
            .shape
            .rules
            .volumes
            .iter()
            .filter_map(|volume| Some((volume, pod.claim_key(volume)?)));
        let found: Vec<_> = keyed.map(|(volume, key)| (volume, storage.claim(&key), key)).collect();
        let mut named = Vec::new();
        for (volume, claim, _) in &found {
            if let Volume::Claim(name) = volume {
                named.push(
                    &**claim
                        .ok_or_else(|| format!("persistentvolumeclaim \"{name}\" not found"))?,
                );
            }
        }
        let mut all = Vec::new();
        for (volume, claim, key) in found {
            let subject = || format!("persistentvolumeclaim \"{}\"", Claim::name_in(&key));
            let claim = claim.ok_or_else(|| {
                format!("waiting for ephemeral volume controller to create the {}", subject())
            })?;
            if claim.lost {
                let volume = claim.volume.as_deref().unwrap_or("");
                return Err(format!(
                    "{} bound to non-existent persistentvolume \"{volume}\"",
                    subject()
                )
                .into());
            }
            if claim.deleting {
                return Err(format!("{} is being deleted", subject()).into());
            }
            check_owner(pod, volume, claim).map_err(|fault| fault.to_string())?;
            all.push(claim);
        }
        let binder = Binder::new(storage, &all)?;
        let zones = Zones::new(storage, &named)?;
        Ok(Self {
            pod,
            named,
            taken: None,
            new_volumes: NewVolumes::new(cluster, pod),
            binder,
            zones,
        })
    }

    pub(super) fn check_exclusive_claims(&mut self, cluster: &Cluster) {
        let is_in_use = |claim: &Claim| {
            let name = Volume::Claim(Claim::name_in(&claim.key).into());
            let users =
                cluster.storage().users_of_claim.get(&claim.key).filter_map(|uid| cluster.pod(uid));
            let mut users = users.filter(|user| user.shape.rules.volumes.contains(&name));
            users.any(|user| user.node.as_ref().is_some_and(|node| cluster.node(node).is_some()))
        };
        let mut exclusive = self
            .named
            .iter()
            .filter(|claim| claim.spec.access_modes.contains(&AccessMode::ReadWriteOncePod));
        self.taken = exclusive.find(|claim| is_in_use(claim)).map(|claim| &claim.key);
    }

    pub(super) fn run_filter<'v>(&'v self, view: &'v NodeView) -> Result<(), Rejection<'v>> {
        for volume in &self.pod.shape.rules.volumes {
            if let Volume::Inline { name, source, read_only } = volume
                && view
                    .disks()
                    .iter()
                    .any(|(disk, only_read)| source.conflicts_with(disk, *read_only && *only_read))
            {
                return Err(Rejection::DiskInUse { volume: name });
            }
        }
        if let Some(claim) = self.taken {
            return Err(Rejection::ClaimInUse { claim });
        }
        self.new_volumes.run_filter(view)?;
        self.binder.run_filter(view)?;
        self.zones.run_filter(view)
    }
}
