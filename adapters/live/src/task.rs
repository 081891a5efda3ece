//! A request on its way to being executed, and the deadline that its calls must meet.

use ebbtide_engine::Decision;
use ebbtide_remote::{Effect, Fault};
use tokio::time::{Instant, timeout_at};

use crate::inbox::{Inbox, Message};

pub(crate) struct Task {
    pub request: Decision,
    pub deadline: Instant,
    /// For a scale-up, the most nodes that its node group may have.
    pub max_nodes: Option<u32>,
}

impl Task {
    pub(crate) async fn end(self, inbox: &Inbox, result: Result<(), Fault>) {
        inbox.send(Message::Ended(Box::new(self.request), result)).await;
    }
}

pub(crate) fn too_slow() -> Fault {
    Fault::new(Effect::Unknown, "it took too long")
}

pub(crate) async fn in_time<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(too_slow()))
}
