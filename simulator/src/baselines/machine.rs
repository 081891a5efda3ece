//! A machine of a pool, from its launch until it is gone.

use ebbtide_engine::model::{CapacityType, Name, Price, Resources};
use ebbtide_engine::{Instant, NodeId};

pub(super) struct Machine {
    /// Its Node, or until it has one, the stand-in that holds its capacity.
    pub node: NodeId,
    pub pool: usize,
    /// The indexes of its type and offering, unless the pool does not launch such a machine.
    pub offering: Option<(usize, usize)>,
    pub capacity_type: CapacityType,
    pub price: Price,
    pub capacity: Resources,
    pub provider_id: Name,
    pub launch: Option<Name>,
    pub launched: Instant,
    /// A random number, which stands for the random names that real nodes have.
    pub order: u64,
    pub has_node: bool,
    /// Since when its Node has been Ready with all its resources.
    pub initialized: Option<Instant>,
    /// It is being removed, so no pod is planned for it and no limit counts it.
    pub is_deleting: bool,

    /// Karpenter's `status.lastPodEventTime`.
    pub last_pod_event: Option<Instant>,
    /// Karpenter has planned a pod for it, and leaves it alone until then.
    pub nominated_until: Instant,

    /// These two are Cluster Autoscaler's.
    pub unneeded_since: Option<Instant>,
    pub unremovable_until: Instant,
}
