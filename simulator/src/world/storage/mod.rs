//! Storage: the controllers that bind claims, provision volumes and attach them, and the CSI
//! drivers on the nodes.

mod attachments;
mod claims;
mod drivers;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Drivers, Name, Uid};
use foldhash::HashMap;

use super::events::VolumeOnNode;

#[derive(Default)]
pub(crate) struct Storage {
    /// The claims that do not wait for a pod, and have found no volume yet.
    unbound_claims: BTreeSet<Name>,
    volumes_provisioned: usize,
    /// The volumes whose claims are gone, and that are still attached.
    volumes_to_delete: BTreeSet<Name>,
    attachments: BTreeMap<VolumeOnNode, AttachmentState>,
    /// The attachments that each bound pod needs. Pods that need none are left out.
    by_pod: HashMap<Uid, Vec<VolumeOnNode>>,
    /// By node, the volumes that wait to be attached, in order of asking.
    waiting: BTreeMap<Name, Vec<Name>>,
    /// By node, then by driver, how many volumes are attached, attaching or detaching.
    slots_taken: BTreeMap<Name, BTreeMap<Name, u32>>,
    drivers: HashMap<Name, NodeDrivers>,
}

struct AttachmentState {
    phase: Phase,
    driver: Name,
    /// The name of the VolumeAttachment.
    object: Name,
    pods: BTreeSet<Uid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    Attaching,
    Attached,
    Detaching,
}

#[derive(Default)]
struct NodeDrivers {
    /// Nothing attaches to the node while a driver has yet to register.
    is_registration_pending: bool,
    /// The drivers whose pods are gone, with their limits.
    absent: Drivers,
}
