//! The scheduler's side of a pod's life: its place in the queue, its reserved capacity, and its
//! nomination while the victims of its preemption terminate.

use std::sync::Arc;

use ebbtide_engine::model::{Object, Pod, Uid};
use ebbtide_engine::placement::Change;
use ebbtide_engine::{Cluster, NodeId};

use super::Scheduler;
use crate::world::api_server::ApiServer;
use crate::world::context::Context;
use crate::world::events::WorldEvent;
use crate::world::pod::{PodRecord, Stage, Ticket};

impl Scheduler {
    /// For every new pod, even one that names its node.
    pub(crate) fn learn_preferences(&mut self, record: &PodRecord) {
        self.peers.pod_created(&record.pod.uid, &record.runtime.preferences);
    }

    /// Queues a new pod, unless it is gated or finished, or another pod of its gang stands for it.
    pub(crate) fn pod_created(
        &mut self,
        ctx: &Context<'_>,
        record: &PodRecord,
        only_on: Option<NodeId>,
    ) -> Option<Ticket> {
        let pod = &record.pod;
        let gang = record.gang.as_deref();
        let is_first = gang.is_none_or(|gang| gang.pods[0] == pod.uid);
        if !is_first || pod.shape.rules.gated || pod.is_finished() {
            return None;
        }
        if let Some(back_off) = &mut self.back_off {
            back_off.push(pod.uid.clone(), ctx.now);
        }
        Some(self.enqueue(&ctx.api.cluster, pod.clone(), only_on, gang))
    }

    /// Moves a queued pod, or its gang, to the back of the line that it now belongs to.
    pub(crate) fn requeue(&mut self, api: &mut ApiServer, uid: &Uid) {
        let gang = api.pods.get(uid).and_then(|record| record.gang.clone());
        let uid = gang.as_ref().map_or(uid, |gang| &gang.pods[0]);
        if let Some(record) = api.pods.get_mut(uid).filter(|record| !record.pod.is_daemon())
            && let Stage::Queued(ticket) = &mut record.stage
        {
            self.withdraw(*ticket);
            *ticket = self.enqueue(&api.cluster, record.pod.clone(), None, gang.as_deref());
        }
    }

    /// Takes a pod out of the queue. Not to be called during a pass.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) {
        self.queue.remove(ticket);
    }

    /// Counts the pod on its node before the binding takes effect. No watcher hears of that.
    pub(crate) fn assume(&mut self, cluster: &mut Cluster, pod: &Arc<Pod>, node: NodeId) {
        let old = cluster.put(Object::Pod(pod.clone()));
        if !self.queue.parked.is_empty() {
            let new = Object::Pod(pod.clone());
            self.object_changed(cluster, Change { old: old.as_ref(), new: Some(&new) });
        }
        self.nodes.count_pod(cluster, node, pod, 1);
        self.peers.count_pod(node, pod, 1);
        *self.residents_by_priority.entry(pod.shape.rules.priority).or_default() += 1;
    }

    /// The pod will be bound once its `victims` are gone. Returns it as watchers see it until then.
    pub(crate) fn nominate(
        &mut self,
        api: &mut ApiServer,
        uid: Uid,
        victims: Vec<Uid>,
    ) -> Option<Arc<Pod>> {
        self.nominees.insert(uid.clone(), victims);
        let record = api.pods.get_mut(&uid)?;
        record.is_nominated = true;
        let mut pod = Pod::clone(&record.pod);
        pod.nominated = pod.node.take();
        Some(pod.into())
    }

    /// Frees the pod's capacity, and binds the nominees whose last victim it was.
    pub(crate) fn pod_gone(&mut self, ctx: &mut Context<'_>, record: &PodRecord) {
        let pod = &record.pod;
        if let Some(host) = record.host {
            self.nodes.count_pod(&ctx.api.cluster, host.node, pod, -1);
            self.peers.count_pod(host.node, pod, -1);
            *self.residents_by_priority.entry(pod.shape.rules.priority).or_insert(1) -= 1;
            self.capacity_freed(host.node);
        }
        self.peers.pod_gone(&pod.uid);
        self.nominees.remove(&pod.uid);
        let released = self.nominees.extract_if(.., |_, victims| {
            victims.retain(|victim| *victim != pod.uid);
            victims.is_empty()
        });
        for (nominee, _) in released {
            if let Some(record) = ctx.api.pods.get_mut(&nominee) {
                record.is_nominated = false;
            }
            ctx.schedule_in(ctx.scenario.settings.scheduler.lag, WorldEvent::PodIsBound(nominee));
        }
    }
}
