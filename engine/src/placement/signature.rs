//! Groups pods that are equivalent for scheduling.

use alloc::vec::Vec;

use crate::Cluster;
use crate::cluster::Identity;
use crate::model::{Claim, Labels, Name, Pod, Selector, Shape, Shared, Uid, VolumeSource};

/// Pods with equal signatures fit the same nodes, until the cluster changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature {
    shape: Shared<Shape>,
    identity: Identity,
    node: Option<Name>,
    own_claims: OwnClaims,
}

impl Signature {
    /// `pod` must be in `cluster`.
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        let shape = pod.shape.clone();
        let identity = cluster.peers().identity(pod);
        Self { shape, identity, node: pod.node.clone(), own_claims: OwnClaims::of(cluster, pod) }
    }
}

/// The state of a pod's ephemeral claims, as far as it distinguishes pods of the same shape.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnClaims(Vec<OwnClaim>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum OwnClaim {
    /// The claim is still as its template created it.
    Untouched,
    /// The claim is bound to a CSI volume that is not attached to any node.
    Bound {
        driver: Name,
        node_affinity: Option<Vec<Selector>>,
        labels: Labels,
    },
    Unique(Uid),
}

impl OwnClaims {
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        let made = pod.shape.rules.volumes.iter().filter_map(|volume| pod.ephemeral_claim(volume));
        Self(
            made.map(|made| {
                state_of(cluster, made).unwrap_or_else(|| OwnClaim::Unique(pod.uid.clone()))
            })
            .collect(),
        )
    }

    /// Whether no other pod's claims can be equal to these.
    pub fn are_unique(&self) -> bool {
        self.0.iter().any(|claim| matches!(claim, OwnClaim::Unique(_)))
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
        let driver = id.driver.clone();
        let node_affinity = volume.node_affinity.clone();
        let labels = volume.labels.clone();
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
