//! The actions that have been requested, each kept until its effect must have been seen.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::decision::REQUEST_TIMEOUT;
use crate::{ActionId, Decision, Instant};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Requests {
    issued: u64,
    /// Ids rise with time, so the first is the oldest.
    open: BTreeMap<ActionId, Request>,
}
stored_as!(struct Requests => checkpoint::executor::Requests { issued, open });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub decision: Decision,
    pub answered: bool,
    sent: Instant,
}
stored_as!(struct Request => checkpoint::executor::Request { decision, answered, sent });

impl Requests {
    pub(super) fn next_id(&self) -> ActionId {
        ActionId(self.issued + 1)
    }

    /// Makes `decision` a request, by giving it an id.
    pub(super) fn issue(&mut self, decision: &mut Decision, now: Instant) -> ActionId {
        debug_assert!(decision.action.is_change() && decision.id.is_none());
        self.issued += 1;
        let id = ActionId(self.issued);
        decision.id = Some(id);
        self.open.insert(id, Request { decision: decision.clone(), answered: false, sent: now });
        id
    }

    /// The decision that an outcome answers; `None` for a repeated or late one.
    pub(crate) fn answer(&mut self, id: ActionId) -> Option<Decision> {
        let request = self.open.get_mut(&id).filter(|request| !request.answered)?;
        request.answered = true;
        Some(request.decision.clone())
    }

    pub(crate) fn unanswered(&self, now: Instant) -> impl Iterator<Item = &Decision> {
        let waiting =
            self.open.values().filter(move |r| !r.answered && now - r.sent < REQUEST_TIMEOUT);
        waiting.map(|request| &request.decision)
    }

    pub(super) fn take_timed_out(&mut self, now: Instant) -> Vec<Request> {
        let mut timed_out = Vec::new();
        while let Some(oldest) = self.open.first_entry()
            && now - oldest.get().sent >= REQUEST_TIMEOUT
        {
            timed_out.push(oldest.remove());
        }
        timed_out
    }
}
