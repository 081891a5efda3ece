//! Queues requests, and reports how each ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::Decision;
use ebbtide_engine::host::CALL_TIME_OUT;
use ebbtide_engine::model::Name;
use ebbtide_remote::{Effect, Fault, duration};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::clients::{Clients, Role};
use crate::cloud_queue::CloudQueue;
use crate::inbox::{Inbox, Message};
use crate::launch_record::LaunchRecord;

const PARALLEL_CLUSTER_WRITES: usize = 16;
/// This bounds every queue here.
const MAX_UNDER_WAY: usize = 10_000;

pub(crate) struct Actions {
    crew: Arc<Crew>,
    queues: BTreeMap<Name, mpsc::UnboundedSender<Task>>,
    under_way: usize,
}

struct Crew {
    clients: Clients,
    inbox: Inbox,
    cluster_slots: Semaphore,
    /// Apart, so that no drain queues behind a rollout.
    rollout_slots: Semaphore,
}

pub(crate) struct Task {
    pub request: Decision,
    pub deadline: Instant,
    /// For a launch, its node group's limit.
    pub max_nodes: Option<u32>,
}

impl Actions {
    pub(crate) fn new(clients: Clients, inbox: Inbox) -> Self {
        let crew = Arc::new(Crew {
            clients,
            inbox,
            cluster_slots: Semaphore::new(PARALLEL_CLUSTER_WRITES),
            rollout_slots: Semaphore::new(PARALLEL_CLUSTER_WRITES),
        });
        Self { crew, queues: BTreeMap::new(), under_way: 0 }
    }

    pub(crate) fn under_way(&self) -> usize {
        self.under_way
    }

    /// An agent has none.
    pub(crate) fn launches(&self) -> Option<&LaunchRecord> {
        match &self.crew.clients.role {
            Role::Controller { launches, .. } => Some(launches),
            Role::Agent { .. } => None,
        }
    }

    /// Its end comes back as [`Message::Ended`], unless it is turned down here.
    pub(crate) fn start(
        &mut self,
        request: &Decision,
        max_nodes: Option<u32>,
    ) -> Result<(), Fault> {
        if self.under_way >= MAX_UNDER_WAY {
            return Err(Fault::refused("too many actions are under way"));
        }
        let deadline = Instant::now() + duration(CALL_TIME_OUT);
        let task = Task { request: request.clone(), deadline, max_nodes };
        let crew = self.crew.clone();
        match request.action.cloud_group() {
            Some(name) => {
                let queue =
                    self.queues.entry(name.clone()).or_insert_with(|| crew.open_queue(name));
                queue
                    .send(task)
                    .map_err(|_| Fault::refused("this process cannot write to the cloud group"))?;
            }
            None => drop(tokio::spawn(async move {
                let slots = if task.request.reason.is_for_a_rollout() {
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
    /// An agent's is closed from the start.
    fn open_queue(&self, cloud_group: &Name) -> mpsc::UnboundedSender<Task> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        if let Role::Controller { cloud, settings, launches, .. } = &self.clients.role {
            let queue = CloudQueue {
                cloud_group: cloud_group.clone(),
                api: self.clients.api.clone(),
                cloud: cloud.clone(),
                launches: launches.clone(),
                settings: settings.clone(),
                inbox: self.inbox.clone(),
                cluster_slots: Arc::new(Semaphore::new(PARALLEL_CLUSTER_WRITES)),
            };
            tokio::spawn(queue.serve(arrivals));
        }
        sender
    }

    async fn complete(&self, task: Task) {
        let result = match Instant::now() < task.deadline {
            true => in_time(task.deadline, self.clients.carry_out(&task.request)).await,
            false => Err(Fault::refused("it waited too long for its turn")),
        };
        task.end(&self.inbox, result).await;
    }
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
