//! The requests that an earlier process left unanswered, and may or may not have carried out.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::model::{CloudGroup, Name};
use crate::{Action, ActionId, Decision, Engine, Instant, Outcome};

/// What a new process does first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Takeover {
    /// The oldest first.
    pub requests: Vec<InheritedRequest>,
    /// When [`Event::Timer`](crate::Event::Timer) is due. No action announces a restored timer.
    pub timer: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct InheritedRequest {
    pub request: Decision,
    /// The driver reports this outcome without making a call. For `None` it makes the call again.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Inheritance {
    /// The newest request that the earlier process left unanswered.
    last_request: Option<ActionId>,
    /// The desired size of each cloud group that this process has read.
    sizes: BTreeMap<Name, u32>,
}

impl Inheritance {
    pub(super) fn of(engine: &Engine, now: Instant) -> Self {
        let last_request = engine.unanswered(now).last().and_then(|request| request.id);
        Self { last_request, sizes: BTreeMap::new() }
    }

    pub(super) fn note_size(&mut self, group: &CloudGroup) {
        self.sizes.insert(group.name.clone(), group.desired);
    }

    /// A request that has timed out while the process waited for its view is left out.
    pub(super) fn settle(mut self, engine: &Engine, now: Instant) -> Takeover {
        let mut requests = Vec::new();
        for request in engine.unanswered(now) {
            if request.id <= self.last_request {
                let outcome = self.outcome_of(request, engine);
                requests.push(InheritedRequest { request: request.clone(), outcome });
            }
        }
        Takeover { requests, timer: engine.timer().map(|due| due.max(now)) }
    }

    fn outcome_of(&mut self, request: &Decision, engine: &Engine) -> Option<Outcome> {
        let (cloud_group, machine) = match &request.action {
            // A resize is never repeated, since later writes may have brought the size back to
            // where it starts from. If it was not made, the next scan decides afresh.
            Action::Scale { cloud_group, to, .. } => {
                return Some(match self.sizes.get(cloud_group) == Some(to) {
                    true => Outcome::Done,
                    false => Outcome::Failed("an earlier process stopped first".into()),
                });
            }
            Action::RemoveNode { cloud_group, node, .. } => (cloud_group, &node.provider_id),
            Action::RemoveMachine { cloud_group, machine } => (cloud_group, machine),
            _ => return request.outcome_if_inherited(),
        };
        // The sizes in a later resize assume that this removal has been made.
        if engine.machines().cloud_group_of(machine) == Some(cloud_group)
            && let Some(size) = self.sizes.get_mut(cloud_group)
        {
            *size = size.saturating_sub(1);
        }
        None
    }
}
