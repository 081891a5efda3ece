//! How the attempts to attach a fleet's instances to their group have gone.

use std::collections::BTreeMap;

use ebbtide_engine::Span;
use ebbtide_remote::{Effect, Fault, span};
use tokio::time::Instant;

use crate::aws::ec2::Instance;

/// AWS's listings lag behind a launch and an attachment, by no more than this.
pub(crate) const LISTED_WITHIN: Span = Span::from_secs(120);

/// By instance id, how attaching has gone for those that the group does not list yet.
pub(crate) type Attachments = BTreeMap<String, Attachment>;

#[derive(Clone, Copy)]
pub(crate) enum Attachment {
    Accepted(Instant),
    /// AWS also refuses an instance that is attached already, by an earlier leader or by a call
    /// whose reply was lost. So a refusal proves nothing until the listings have caught up.
    Refused {
        first: Instant,
        last: Instant,
    },
}

pub(crate) fn would_be_listed(moment: Instant) -> bool {
    span(moment.elapsed()) > LISTED_WITHIN
}

/// Whether an instance that its group does not list is neither attached nor about to be.
pub(crate) fn is_unattached(instance: &Instance, attachments: &Attachments) -> bool {
    match attachments.get(&instance.instance_id) {
        None => !instance.is_running(),
        Some(Attachment::Accepted(at)) => !instance.is_running() && would_be_listed(*at),
        Some(Attachment::Refused { first, last }) => {
            span(*last - *first) > LISTED_WITHIN
                || !instance.is_running() && would_be_listed(*first)
        }
    }
}

pub(crate) fn note_attempt(
    attachments: &mut Attachments,
    batch: &[&str],
    outcome: &Result<(), Fault>,
) {
    let now = Instant::now();
    for &id in batch {
        let first = match attachments.remove(id) {
            Some(Attachment::Refused { first, .. }) => first,
            _ => now,
        };
        let attachment = match outcome.as_ref().map_err(|fault| fault.effect) {
            Ok(()) => Attachment::Accepted(now),
            Err(Effect::Refused) => Attachment::Refused { first, last: now },
            // The instance is tried again as if it were new.
            Err(_) => continue,
        };
        attachments.insert(id.to_owned(), attachment);
    }
}
