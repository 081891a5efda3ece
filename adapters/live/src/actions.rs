//! Carries requests out, and reports how each ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::{Cloud, describe_one};
use ebbtide_cluster::Api;
use ebbtide_engine::model::Name;
use ebbtide_engine::{Action, Decision, NodeRef};
use ebbtide_manifests::Settings;
use ebbtide_remote::{Effect, Fault, retry};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout_at};

use crate::inbox::{Inbox, Input};

/// Shorter than the engine's wait for an outcome, so that nothing lands after it has moved on.
const TIME_LIMIT: Duration = Duration::from_secs(4 * 60);
const PARALLEL_CLUSTER_WRITES: usize = 16;
/// This bounds every queue here.
const MAX_UNDER_WAY: usize = 10_000;

pub(crate) struct Actions {
    hands: Arc<Hands>,
    queues: BTreeMap<Name, mpsc::UnboundedSender<Task>>,
    under_way: usize,
}

struct Hands {
    api: Api,
    cloud: Arc<dyn Cloud>,
    settings: watch::Receiver<Settings>,
    inbox: Inbox,
    cluster_slots: Semaphore,
}

struct Task {
    request: Decision,
    origin: Origin,
    deadline: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    ThisProcess,
    /// An earlier process asked for it, and may have carried it out.
    Journal,
}

pub(crate) fn cloud_group_of(action: &Action) -> Option<&Name> {
    match action {
        Action::Scale { cloud_group, .. } | Action::RemoveNode { cloud_group, .. } => {
            Some(cloud_group)
        }
        _ => None,
    }
}

impl Actions {
    pub(crate) fn new(
        api: Api,
        cloud: Arc<dyn Cloud>,
        settings: watch::Receiver<Settings>,
        inbox: Inbox,
    ) -> Self {
        let cluster_slots = Semaphore::new(PARALLEL_CLUSTER_WRITES);
        let hands = Arc::new(Hands { api, cloud, settings, inbox, cluster_slots });
        Self { hands, queues: BTreeMap::new(), under_way: 0 }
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
        let hands = self.hands.clone();
        match cloud_group_of(&request.action) {
            Some(name) => {
                let queue =
                    self.queues.entry(name.clone()).or_insert_with(|| hands.serve_in_order());
                queue
                    .send(task)
                    .map_err(|_| Fault::refused("the cloud group's worker has stopped"))?;
            }
            None => drop(tokio::spawn(async move {
                let _slot = hands.cluster_slots.acquire().await;
                hands.complete(task).await;
            })),
        }
        self.under_way += 1;
        Ok(())
    }

    pub(crate) fn note_end(&mut self) {
        self.under_way = self.under_way.saturating_sub(1);
    }
}

impl Hands {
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
            true => timeout_at(task.deadline, self.carry_out(&task))
                .await
                .unwrap_or_else(|_| Err(Fault::new(Effect::Unknown, "it took too long"))),
            false => Err(Fault::refused("it waited too long for its turn")),
        };
        self.inbox.send(Input::Ended(Box::new(task.request), result)).await;
    }

    async fn carry_out(&self, Task { request, origin, .. }: &Task) -> Result<(), Fault> {
        match &request.action {
            Action::Taint(node, taint) => {
                self.api.replace_taint(node, &taint.key, Some(taint)).await
            }
            Action::Untaint(node, key) => self.api.replace_taint(node, key, None).await,
            // Later writes may have brought the size back to `from`. If it was not made, the next
            // scan decides afresh.
            Action::Scale { cloud_group, to, .. } if *origin == Origin::Journal => {
                let group = retry(|| describe_one(&*self.cloud, cloud_group)).await?;
                let was_made = group.report.desired == *to;
                was_made.then_some(()).ok_or_else(|| Fault::refused("the controller stopped first"))
            }
            Action::Scale { cloud_group, from, to } => {
                ebbtide_cloud::resize(&*self.cloud, cloud_group, *from, *to).await
            }
            Action::RemoveNode { node, cloud_group } => {
                let last_check = || self.check_removal(request, node);
                ebbtide_cloud::remove(&*self.cloud, cloud_group, &node.provider_id, last_check)
                    .await?;
                // The machine has gone all the same, and the engine will ask again.
                if let Err(fault) = self.api.delete_node(node).await {
                    tracing::warn!(
                        node = &*node.name,
                        "its machine has ended, but the Node stays: {fault}"
                    );
                }
                Ok(())
            }
            other => Err(Fault::refused(format_args!("the controller cannot {}", other.code()))),
        }
    }

    async fn check_removal(&self, request: &Decision, node: &NodeRef) -> Result<(), Fault> {
        let (node, pods) = self.api.inspect(node).await?;
        let objection = request.objection_to_removal(&self.settings.borrow().config, &node, &pods);
        objection.map_or(Ok(()), |objection| Err(Fault::refused(objection)))
    }
}
