//! The writes to one cloud group, which go one at a time.
//!
//! Removals that wait together share a call where the cloud allows it. A launch passes the removals
//! ahead of it, if the group can hold their machines and the new ones at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ebbtide_cloud::{Cloud, Group, describe_one, launch_with, remove_all, resize_with};
use ebbtide_engine::model::Name;
use ebbtide_engine::{Action, Decision, Launch};
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::Api;
use ebbtide_remote::{Fault, lock, retry};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout_at};

use crate::inbox::Inbox;
use crate::launch_record::LaunchRecord;
use crate::task::{Task, in_time, too_slow};
use crate::terminating::release_node;

/// In a larger batch, the first node's final check would be out of date by the time of the call.
const MAX_REMOVED_AT_ONCE: usize = 100;

#[derive(Clone)]
pub(crate) struct CloudQueue {
    pub cloud_group: Name,
    pub api: Api,
    pub cloud: Arc<dyn Cloud>,
    pub launches: Arc<LaunchRecord>,
    pub settings: watch::Receiver<Settings>,
    pub inbox: Inbox,
    pub cluster_slots: Arc<Semaphore>,
}

/// The provider ID of the machine, if the task is a removal.
fn machine_to_terminate(task: &Task) -> Option<&str> {
    match &task.request.action {
        Action::RemoveNode { node, .. } => Some(&node.provider_id),
        Action::RemoveMachine { machine, .. } => Some(machine),
        _ => None,
    }
}

impl CloudQueue {
    pub(crate) async fn serve(self, mut arrivals: mpsc::UnboundedReceiver<Task>) {
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                let Some(task) = arrivals.recv().await else { return };
                waiting.push_back(task);
            }
            waiting.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            self.serve_next(&mut waiting).await;
        }
    }

    async fn serve_next(&self, waiting: &mut VecDeque<Task>) {
        // Deadlines are in the queue's order.
        if let Some(task) = waiting.pop_front_if(|task| task.deadline <= Instant::now()) {
            return task
                .end(&self.inbox, Err(Fault::refused("it waited too long for its turn")))
                .await;
        }
        let removals =
            waiting.iter().take_while(|task| machine_to_terminate(task).is_some()).count();
        if (removals == 0 || self.may_pass(waiting.get(removals), removals as u32).await)
            && let Some(task) = waiting.remove(removals)
        {
            let result = match &task.request.action {
                Action::RemoveUnattached { machines, .. } => {
                    in_time(task.deadline, self.remove_unattached(machines)).await
                }
                Action::Launch { launch, .. } => self.launch(launch, task.deadline).await,
                _ => self.scale(&task, removals as u32).await,
            };
            return task.end(&self.inbox, result).await;
        }
        let count = removals.min(self.cloud.max_terminated_at_once()).min(MAX_REMOVED_AT_ONCE);
        let batch = Vec::from_iter(waiting.drain(..count));
        let results = self.remove(&batch).await;
        for (task, result) in batch.into_iter().zip(results) {
            tokio::spawn(self.clone().finish_removal(task, result));
        }
    }

    /// Whether `task` is a launch that can go before the `removals` ahead of it.
    async fn may_pass(&self, task: Option<&Task>, removals: u32) -> bool {
        let Some(task) = task else {
            return false;
        };
        let (from, added) = match &task.request.action {
            Action::Scale { from, to, .. } if to > from => (Some(from + removals), to - from),
            Action::Launch { launch, .. } => (None, launch.count),
            _ => return false,
        };
        describe_one(&*self.cloud, &self.cloud_group).await.is_ok_and(|Group { report, .. }| {
            let peak = report.desired.saturating_add(added);
            from.is_none_or(|from| from == report.desired)
                && peak <= report.max
                && Some(peak) <= task.max_nodes
        })
    }

    async fn launch(&self, launch: &Launch, deadline: Instant) -> Result<(), Fault> {
        let name = &self.cloud_group;
        let _write = self.launches.begin_cloud_write(name);
        let size_before = Mutex::new(None);
        let claim = |group: Group| {
            let from = *lock(&size_before).insert(group.report.desired);
            self.launches.claim(group, from + launch.count)
        };
        let result = in_time(deadline, launch_with(&*self.cloud, name, launch, claim)).await;
        if let Some(from) = *lock(&size_before) {
            self.launches.note_resize(name, from, from + launch.count, &result);
        }
        result
    }

    /// The engine's sizes assume that the `passed` removals have been made.
    async fn scale(&self, task: &Task, passed: u32) -> Result<(), Fault> {
        let (cloud, name) = (&*self.cloud, &self.cloud_group);
        let Action::Scale { from, to, .. } = task.request.action else {
            return Err(Fault::refused(format_args!(
                "this process cannot {}",
                task.request.action.code()
            )));
        };
        let (from, to) = (from + passed, to + passed);
        let _write = self.launches.begin_cloud_write(name);
        let resize = resize_with(cloud, name, from, to, |group| self.launches.claim(group, to));
        let result = in_time(task.deadline, resize).await;
        self.launches.note_resize(name, from, to, &result);
        result
    }

    async fn remove_unattached(&self, machines: &[Name]) -> Result<(), Fault> {
        let joined = self.inbox.ask(|state| state.host.provider_ids()).await.flatten();
        let joined = joined.ok_or_else(|| Fault::refused("the view of the cluster is stale"))?;
        let machines = Vec::from_iter(machines.iter().filter(|id| !joined.contains(*id)).cloned());
        retry(|| self.cloud.terminate_unattached(&self.cloud_group, &machines)).await
    }

    async fn remove(&self, batch: &[Task]) -> Vec<Result<(), Fault>> {
        let Some(first) = batch.first() else { return Vec::new() };
        let machines = Vec::from_iter(batch.iter().filter_map(machine_to_terminate));
        let last_check = |position: usize| self.check_removal(&batch[position].request);
        let _write = self.launches.begin_cloud_write(&self.cloud_group);
        let removal = remove_all(&*self.cloud, &self.cloud_group, &machines, last_check);
        let results = timeout_at(first.deadline, removal).await;
        results.unwrap_or_else(|_| vec![Err(too_slow()); batch.len()])
    }

    async fn check_removal(&self, request: &Decision) -> Result<(), Fault> {
        let objection = match &request.action {
            Action::RemoveNode { node, .. } => {
                let (current, pods) = self.api.inspect(node).await?;
                let objection =
                    request.objection_to_removal(&self.settings.borrow().config, &current, &pods);
                // The Node may outlast its machine, and not every load balancer shows as a Service.
                if objection.is_none()
                    && let Err(fault) = self.api.exclude_from_load_balancers(node).await
                {
                    tracing::warn!(node = &*node.name, "it stays in load balancers: {fault}");
                }
                objection
            }
            Action::RemoveMachine { machine, .. } => {
                let has_node = self.api.has_node_for(machine).await?;
                let is_own = self.launches.contains(&self.cloud_group, machine);
                Decision::objection_to_removing_machine(
                    &self.settings.borrow().config,
                    has_node,
                    is_own,
                )
            }
            _ => Some("it is no removal"),
        };
        objection.map_or(Ok(()), |objection| {
            Err(Fault::refused(format_args!("it was called off, since {objection}")))
        })
    }

    /// Deletes the terminated machine's Node. The cloud group's next write does not wait for this.
    async fn finish_removal(self, task: Task, result: Result<(), Fault>) {
        if let (Action::RemoveNode { node, .. }, Ok(())) = (&task.request.action, &result) {
            let _slot = self.cluster_slots.acquire().await;
            let release = release_node(&self.api, &*self.cloud, node);
            // The machine has gone all the same, and the engine will ask again.
            if let Err(fault) = in_time(task.deadline, release).await {
                tracing::warn!(
                    node = &*node.name,
                    "its machine has ended, but the Node stays: {fault}"
                );
            }
        }
        task.end(&self.inbox, result).await;
    }
}
