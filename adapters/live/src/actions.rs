//! Queues requests, and reports how each ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::Decision;
use ebbtide_engine::host::CALL_TIMEOUT;
use ebbtide_engine::model::Name;
use ebbtide_remote::{Fault, duration};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use crate::clients::{Clients, Role};
use crate::cloud_queue::CloudQueue;
use crate::inbox::Inbox;
use crate::launch_record::LaunchRecord;
use crate::task::{Task, in_time};

const PARALLEL_CLUSTER_WRITES: usize = 16;
/// Further requests are refused, which bounds every queue of actions.
const MAX_UNDER_WAY: usize = 10_000;

pub(crate) struct Actions {
    workers: Arc<Workers>,
    queues: BTreeMap<Name, mpsc::UnboundedSender<Task>>,
    under_way: usize,
}

struct Workers {
    clients: Clients,
    inbox: Inbox,
    cluster_slots: Semaphore,
    /// Rollouts have slots of their own, so that no drain queues behind them.
    rollout_slots: Semaphore,
}

impl Actions {
    pub(crate) fn new(clients: Clients, inbox: Inbox) -> Self {
        let workers = Arc::new(Workers {
            clients,
            inbox,
            cluster_slots: Semaphore::new(PARALLEL_CLUSTER_WRITES),
            rollout_slots: Semaphore::new(PARALLEL_CLUSTER_WRITES),
        });
        Self { workers, queues: BTreeMap::new(), under_way: 0 }
    }

    pub(crate) fn under_way(&self) -> usize {
        self.under_way
    }

    /// The record of launches, which only a controller has.
    pub(crate) fn launches(&self) -> Option<&LaunchRecord> {
        match &self.workers.clients.role {
            Role::Controller { launches, .. } => Some(launches),
            Role::Agent { .. } => None,
        }
    }

    /// The request's result comes back as `Message::Ended`, unless this returns an error.
    pub(crate) fn start(
        &mut self,
        request: &Decision,
        max_nodes: Option<u32>,
    ) -> Result<(), Fault> {
        if self.under_way >= MAX_UNDER_WAY {
            return Err(Fault::refused("too many actions are under way"));
        }
        let deadline = Instant::now() + duration(CALL_TIMEOUT);
        let task = Task { request: request.clone(), deadline, max_nodes };
        let workers = self.workers.clone();
        match request.action.cloud_group() {
            Some(name) => {
                let queue =
                    self.queues.entry(name.clone()).or_insert_with(|| workers.open_queue(name));
                queue
                    .send(task)
                    .map_err(|_| Fault::refused("this process cannot write to the cloud group"))?;
            }
            None => drop(tokio::spawn(async move {
                let slots = if task.request.is_for_a_rollout() {
                    &workers.rollout_slots
                } else {
                    &workers.cluster_slots
                };
                let _slot = slots.acquire().await;
                workers.complete(task).await;
            })),
        }
        self.under_way += 1;
        Ok(())
    }

    pub(crate) fn note_end(&mut self) {
        self.under_way = self.under_way.saturating_sub(1);
    }
}

impl Workers {
    /// An agent cannot write to a cloud group, so its queues are closed from the start.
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
            true => in_time(task.deadline, self.clients.execute(&task.request)).await,
            false => Err(Fault::refused("it waited too long for its turn")),
        };
        task.end(&self.inbox, result).await;
    }
}
