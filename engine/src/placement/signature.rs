//! When pods can share a verdict.

use alloc::vec::Vec;

use crate::Cluster;
use crate::cluster::Identity;
use crate::model::{Claim, Labels, Name, Pod, Selector, Shape, Shared, Uid, VolumeSource};

/// Pods with equal signatures get the same verdict on every node, until the cluster changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature {
    shape: Shared<Shape>,
    identity: Identity,
    node: Option<Name>,
    own_claims: OwnClaims,
}

impl Signature {
    /// `pod` is in `cluster`.
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        let (shape, identity) = (pod.shape.clone(), cluster.peers().identity(pod));
        Self { shape, identity, node: pod.node.clone(), own_claims: OwnClaims::of(cluster, pod) }
    }
}

/// The claims of a pod's ephemeral volumes, as far as they set it apart from others of its shape.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnClaims(Vec<OwnClaim>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum OwnClaim {
    /// As its template made it.
    Untouched,
    /// To a CSI volume that no node holds.
    Bound {
        driver: Name,
        node_affinity: Option<Vec<Selector>>,
        labels: Labels,
    },
    Unlike(Uid),
}

impl OwnClaims {
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        let made = pod.shape.rules.volumes.iter().filter_map(|volume| pod.ephemeral_claim(volume));
        Self(
            made.map(|made| {
                state_of(cluster, made).unwrap_or_else(|| OwnClaim::Unlike(pod.uid.clone()))
            })
            .collect(),
        )
    }

    /// Whether no other pod's can equal them.
    pub fn are_unique(&self) -> bool {
        self.0.iter().any(|claim| matches!(claim, OwnClaim::Unlike(_)))
    }
}

fn state_of(cluster: &Cluster, mut made: Claim) -> Option<OwnClaim> {
    let storage = cluster.storage();
    let claim = storage
        .claim(&made.key)
        .filter(|claim| claim.owner == made.owner && !claim.lost && !claim.deleting)?;
    if claim.bound {
        let volume = storage.volume(claim.volume.as_ref()?)?;
        let VolumeSource::Csi(id) = &volume.source else { return None };
        let (driver, node_affinity, labels) =
            (id.driver.clone(), volume.node_affinity.clone(), volume.labels.clone());
        return cluster.holders(id).is_none().then_some(OwnClaim::Bound {
            driver,
            node_affinity,
            labels,
        });
    }
    made.uid = claim.uid.clone();
    // The API server fills in the default class.
    if made.spec.class.is_none()
        && storage.default_class().map(|class| &class.name) == claim.spec.class.as_ref()
    {
        made.spec = made.spec.with(|spec| spec.class = claim.spec.class.clone());
    }
    let has_reservation =
        storage.candidates(claim).next().is_some_and(|volume| volume.reserved_for.is_some());
    (made == **claim && !has_reservation).then_some(OwnClaim::Untouched)
}
