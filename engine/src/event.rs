use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{CloudGroup, Name, Notice, Object, ObjectKey};
use crate::{ActionId, Config, Outcome, Span};

/// An input of the engine. Journals store events by name, so variants may only be added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    Config(Arc<Config>),
    /// An object is new or has changed.
    Seen(Object),
    Gone(ObjectKey),
    /// Every object has been sent, and every deletion. Nothing is decided before this.
    ViewComplete,
    /// Changes may be going unseen. Decisions wait for the next [`Event::ViewComplete`].
    ViewStale,
    /// A cloud group's state, read after every outcome sent so far.
    CloudGroup(Arc<CloudGroup>),
    /// The time of the last [`Action::SetTimer`](crate::Action::SetTimer) has come.
    Timer,
    Outcome(ActionId, Outcome),
    /// All the termination notices that one source has now. A source that cannot be read sends none.
    Notices {
        source: Name,
        notices: Vec<Notice>,
    },
    /// A new process has restored the engine from a journal, which may have ended early. Decisions
    /// wait as after [`Event::ViewStale`], and an agent's do too.
    Restarted,
    /// Whether daemons, revisions and Settings are all in view, as they are until this says
    /// otherwise. A cluster may not have these kinds, so only rollouts wait for them.
    DaemonsInView(bool),
    /// Whether the cluster has load balancers that send to its nodes. It has none until this says so.
    LoadBalancers(bool),
    /// All the schedules that are in force, as `group/name`.
    Schedules(Vec<Name>),
    /// The provider IDs that a cloud group has gained and lost. Until the first of these events,
    /// the group's machines are not known and its nodes are recognised by their label alone.
    Machines {
        cloud_group: Name,
        added: Vec<Name>,
        removed: Vec<Name>,
    },
    Unattached(UnattachedMachines),
}

/// The machines that were launched for a cloud group, and that the cloud cannot attach to it so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnattachedMachines {
    pub cloud_group: Name,
    /// By provider ID, the time since each machine was launched.
    pub ages: BTreeMap<Name, Span>,
    /// The group's `fleet_instance_ready_timeout`.
    pub timeout: Span,
}
