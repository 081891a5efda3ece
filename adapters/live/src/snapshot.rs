//! What the event loop shows to a question from another task.

use ebbtide_engine::Now;
use ebbtide_engine::host::Host;
use ebbtide_journal::replay::LastDecisions;

use crate::watches::KindWatch;

pub(crate) struct Snapshot<'a> {
    pub host: &'a Host<KindWatch>,
    pub now: Now,
    pub last_decisions: &'a LastDecisions,
    pub actions_under_way: usize,
}
