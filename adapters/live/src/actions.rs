//! Queues requests, and reports how each ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_engine::Decision;
use ebbtide_engine::model::Name;
use ebbtide_remote::{Effect, Fault};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::hands::{Hands, Origin};
use crate::inbox::{Inbox, Input};

/// Shorter than the engine's wait for an outcome, so that nothing lands after it has moved on.
const TIME_LIMIT: Duration = Duration::from_secs(4 * 60);
const PARALLEL_CLUSTER_WRITES: usize = 16;
/// This bounds every queue here.
const MAX_UNDER_WAY: usize = 10_000;

pub(crate) struct Actions {
    crew: Arc<Crew>,
    queues: BTreeMap<Name, mpsc::UnboundedSender<Task>>,
    under_way: usize,
}

struct Crew {
    hands: Hands,
    inbox: Inbox,
    cluster_slots: Semaphore,
    /// Apart, so that no drain queues behind a rollout.
    rollout_slots: Semaphore,
}

struct Task {
    request: Decision,
    origin: Origin,
    deadline: Instant,
}

impl Actions {
    pub(crate) fn new(hands: Hands, inbox: Inbox) -> Self {
        let crew = Arc::new(Crew {
            hands,
            inbox,
            cluster_slots: Semaphore::new(PARALLEL_CLUSTER_WRITES),
            rollout_slots: Semaphore::new(PARALLEL_CLUSTER_WRITES),
        });
        Self { crew, queues: BTreeMap::new(), under_way: 0 }
    }

    pub(crate) fn under_way(&self) -> usize {
        self.under_way
    }

    /// Its end comes back as [`Input::Ended`], unless it is turned down here.
    pub(crate) fn start(&mut self, request: &Decision, origin: Origin) -> Result<(), Fault> {
        if self.under_way >= MAX_UNDER_WAY {
            return Err(Fault::refused("too many actions are under way"));
        }
        let task = Task { request: request.clone(), origin, deadline: Instant::now() + TIME_LIMIT };
        let crew = self.crew.clone();
        match request.action.cloud_group() {
            Some(name) => {
                let queue =
                    self.queues.entry(name.clone()).or_insert_with(|| crew.serve_in_order());
                queue
                    .send(task)
                    .map_err(|_| Fault::refused("the cloud group's worker has stopped"))?;
            }
            None => drop(tokio::spawn(async move {
                let slots = if task.request.reason.is_a_rollouts() {
                    &crew.rollout_slots
                } else {
                    &crew.cluster_slots
                };
                let _slot = slots.acquire().await;
                crew.complete(task).await;
            })),
        }
        self.under_way += 1;
        Ok(())
    }

    pub(crate) fn note_end(&mut self) {
        self.under_way = self.under_way.saturating_sub(1);
    }
}

impl Crew {
    fn serve_in_order(self: Arc<Self>) -> mpsc::UnboundedSender<Task> {
        let (queue, mut tasks) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(task) = tasks.recv().await {
                self.complete(task).await;
            }
        });
        queue
    }

    async fn complete(&self, task: Task) {
        let result = match Instant::now() < task.deadline {
            true => timeout_at(task.deadline, self.hands.carry_out(&task.request, task.origin))
                .await
                .unwrap_or_else(|_| Err(Fault::new(Effect::Unknown, "it took too long"))),
            false => Err(Fault::refused("it waited too long for its turn")),
        };
        self.inbox.send(Input::Ended(Box::new(task.request), result)).await;
    }
}
