//! Nominations that an autoscaler has written, as kube-scheduler 1.34 treats them.
//!
//! It holds a nominated pod's room against pods of equal or lower priority, tries that node first,
//! and clears the nomination when a try fails. Giving those pods the first turns comes to the same.

use ebbtide_engine::NodeId;
use ebbtide_engine::model::Uid;
use ebbtide_engine::placement::Probe;

use super::Scheduler;
use crate::world::api_server::ApiServer;
use crate::world::pod::Stage;

impl Scheduler {
    pub(crate) fn note_nomination(&mut self, pod: &Uid, is_nominated: bool) {
        match is_nominated {
            true => self.nominated.insert(pod.clone()),
            false => self.nominated.remove(pod),
        };
    }

    /// In the queue's order, if something has happened that gives waiting pods another try.
    pub(crate) fn take_nominated_pods(&mut self, api: &ApiServer) -> Vec<Uid> {
        if self.nominated.is_empty() || (self.freed.is_empty() && self.woken.is_empty()) {
            return Vec::new();
        }
        let waiting = std::mem::take(&mut self.nominated).into_iter().filter_map(|uid| {
            match api.pods.get(&uid)?.stage {
                Stage::Queued(ticket) => Some((ticket, uid)),
                _ => None,
            }
        });
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort();
        waiting.into_iter().map(|(_, uid)| uid).collect()
    }

    /// Takes the pod out of the queue if it gets its nominated node. Not to be called during a pass.
    pub(crate) fn try_nominated_node(&mut self, api: &ApiServer, uid: &Uid) -> Option<NodeId> {
        let record = api.pods.get(uid)?;
        let Stage::Queued(ticket) = record.stage else { return None };
        let view = api.cluster.node(record.pod.nominated.as_ref()?)?;
        let fits = |pod| Probe::new(&api.cluster, pod).fits(view);
        let mut higher = self.queue.first_pods_above(record.pod.shape.rules.priority);
        if !fits(&record.pod) || higher.any(fits) {
            return None;
        }
        drop(higher);
        self.withdraw(ticket);
        api.cluster.node_id(&view.node().name)
    }
}
