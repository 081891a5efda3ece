//! From the scheduler's choice to a binding: preemption, and the scheduler's lag.

use std::sync::Arc;

use ebbtide_engine::model::{Object, Pod, Uid};
use ebbtide_engine::{Event, NodeId, Span};

use super::World;
use super::events::WorldEvent;
use super::pods::Stage;
use crate::scheduler::Placement;

impl World<'_> {
    pub(super) fn schedule(&mut self) {
        if self.scenario.settings.scheduler.backs_off() && self.scheduler.has_new_room() {
            self.reorder_the_queue();
        }
        self.scheduler.begin_pass(&self.cluster);
        let mut placements = Vec::new();
        while let Some(placement) = self.next_placement() {
            self.place(&placement.pod, placement.node);
            // Victims must be known to be leaving before the next pod is judged.
            let ends_pass = !placement.victims.is_empty();
            placements.push(placement);
            if ends_pass || self.scheduler.has_woken_pods() {
                self.scheduler.break_off_pass();
                break;
            }
        }
        self.end_first_tries();
        // Only now, since what follows a binding may change the queue.
        for Placement { pod, victims, .. } in placements {
            self.await_victims(&pod, victims);
        }
    }

    fn next_placement(&mut self) -> Option<Placement> {
        let started = |uid: &Uid| match self.pods.get(uid).map(|state| state.stage) {
            Some(Stage::Running { since, .. }) => since,
            _ => self.now,
        };
        self.scheduler.next_placement(&mut self.cluster, &started)
    }

    /// Gives the pod its room on a node.
    pub(super) fn place(&mut self, uid: &Uid, id: NodeId) {
        let (Some(view), Some(state)) = (self.cluster.node_at(id), self.pods.get_mut(uid)) else {
            return;
        };
        let name = view.node().name.clone();
        state.host = Some((id, self.nodes[&name].meter));
        Arc::make_mut(&mut state.pod).node = Some(name);
        self.waiting.move_pod(state, Stage::Binding);
        let pod = state.pod.clone();
        if !pod.shape.rules.volumes.is_empty() {
            self.bind_claims(&pod, id);
        }
        self.store_untold(Object::Pod(pod.clone()));
        self.scheduler.pod_placed(&self.cluster, id, &pod);
    }

    /// The pod holds its room while its victims terminate, and is bound once they are gone.
    fn await_victims(&mut self, uid: &Uid, mut victims: Vec<Uid>) {
        for victim in &victims {
            if let Some(state) =
                self.pods.get(victim).filter(|state| state.stage != Stage::Stopping)
            {
                self.meters[state.host.map_or(self.cloud.len(), |(_, meter)| meter)].preempted += 1;
                self.delete_pod(victim);
            }
        }
        victims.retain(|victim| self.pods.contains_key(victim));
        if !victims.is_empty() {
            self.nominees.insert(uid.clone(), victims);
            if let Some(mut pod) = self.pods.get(uid).map(|state| Pod::clone(&state.pod)) {
                pod.nominated = pod.node.take();
                self.tell(Event::Seen(Object::Pod(pod.into())));
            }
            return;
        }
        match self.scenario.settings.scheduler.lag {
            Span::ZERO => self.land_binding(uid),
            lag => self.after(lag, WorldEvent::BindingLands(uid.clone())),
        }
    }

    pub(super) fn release_nominees(&mut self, gone: &Uid) {
        self.nominees.remove(gone);
        let freed = self.nominees.extract_if(.., |_, victims| {
            victims.retain(|victim| victim != gone);
            victims.is_empty()
        });
        for (nominee, _) in freed {
            self.queue.add(
                self.now + self.scenario.settings.scheduler.lag,
                WorldEvent::BindingLands(nominee),
            );
        }
    }
}
