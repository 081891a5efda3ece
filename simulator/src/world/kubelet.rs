//! What happens to a pod on its node: the image pull, the start, the end, and `NoExecute` taints.

use ebbtide_engine::model::{Object, PodPhase, TaintEffect, Uid};
use ebbtide_engine::{Event, Span};

use super::World;
use super::containers::edit_details;
use super::events::WorldEvent;
use super::pods::Stage;

/// With none, a pod and its replacements could come and go for ever within one instant.
pub(super) const SHORTEST_STAY: Span = Span::from_secs(1);

impl World<'_> {
    /// The binding becomes known, and the node's kubelet takes the pod.
    pub(super) fn land_binding(&mut self, uid: &Uid) {
        let Some(state) = self.pods.get_mut(uid).filter(|state| state.stage == Stage::Binding)
        else {
            return;
        };
        let (pod, Some((id, meter))) = (state.pod.clone(), state.host) else { return };
        self.waiting.move_pod(state, Stage::Attaching { bound: self.now });
        state.is_metered = true;
        self.service_waits.add(&pod, state.service_wait(self.scenario.start, self.now));
        self.meters[meter].count_pod(&pod, 1, self.now);
        if !pod.shape.rules.volumes.is_empty() {
            let links = self.want_volumes(&pod, pod.phase == PodPhase::Running);
            self.pods.entry(uid.clone()).and_modify(|state| state.volumes = links);
        }
        if !self.start_if_attached(uid) {
            let pod = self.pods.get(uid).map_or(pod, |state| state.pod.clone());
            self.tell(Event::Seen(Object::Pod(pod)));
        }
        if self.cluster.node_at(id).is_some_and(|view| !view.node().taints.is_empty()) {
            self.enforce_taints(uid);
        }
    }

    /// Images are pulled only once the volumes are there. Returns whether the pod is known to run at once.
    pub(super) fn start_if_attached(&mut self, uid: &Uid) -> bool {
        if self.awaits_volumes_of_its_gang(uid) {
            return false;
        }
        let Some(state) =
            self.pods.get_mut(uid).filter(|state| self.attachments.are_ready(&state.volumes))
        else {
            return false;
        };
        let (Stage::Attaching { bound }, Some(name)) = (state.stage, state.pod.node.clone()) else {
            return false;
        };
        self.waiting.move_pod(state, Stage::Starting { bound });
        let settings = &self.scenario.settings;
        let runtime = state.runtime.clone();
        // A pod that was running before the scenario began has its images, and goes on.
        let runs_already = state.pod.phase == PodPhase::Running;
        let gang = state.gang.clone();
        if let Some(gang) = &gang {
            self.gang_pod_is_attached(gang, uid);
        }
        let Some(tried) = (if runs_already { Some(self.now) } else { self.try_pulling(uid) })
        else {
            return false;
        };
        let mut pulled = tried;
        for image in &runtime.images {
            let pull_time = settings.image(image).pull_time;
            if pull_time > Span::ZERO
                && let Some(node) = self.nodes.get_mut(&name)
            {
                let done = if runs_already { self.now } else { tried + pull_time };
                pulled = pulled.max(*node.images.entry(image.clone()).or_insert(done));
            }
        }
        let start = pulled + settings.slowest(&runtime.images, |image| image.start_time);
        let at_once = runs_already || start == self.now;
        if at_once {
            self.start_pod(uid);
        } else {
            self.queue.add(start, WorldEvent::PodStarts(uid.clone()));
            if tried == self.now {
                self.show_waiting(uid, "ContainerCreating");
            }
        }
        at_once && gang.is_none()
    }

    pub(super) fn start_pod(&mut self, uid: &Uid) {
        match self.pods.get(uid).and_then(|state| state.gang.clone()) {
            Some(gang) => self.gang_pod_could_start(&gang),
            None => self.run_pod(uid),
        }
    }

    pub(super) fn run_pod(&mut self, uid: &Uid) {
        let Some(state) = self.pods.get_mut(uid) else { return };
        let (Stage::Starting { bound }, Some((_, meter))) = (state.stage, state.host) else {
            return;
        };
        self.waiting.move_pod(state, Stage::Running { bound, since: self.now });

        if let Some(job) = &mut state.job {
            job.start(meter, &mut self.meters, self.now);
            self.waiting.last_progress = self.now;
            self.queue.add(self.now + job.duration, WorldEvent::PodFinishes(uid.clone()));
        }
        let (is_ready, now) = (self.begin_run(uid), self.clock().wall);
        self.update_pod(uid, |pod| {
            (pod.phase, pod.ready, pod.started) =
                (PodPhase::Running, is_ready, pod.started.or(Some(now)));
            edit_details(pod, |details| {
                details.ready_since = details.ready_since.or(Some(now)).filter(|_| is_ready);
                details.waiting.clear();
            });
        });
        self.follow_driver_pod(uid, true);
    }

    pub(super) fn finish_pod(&mut self, uid: &Uid) {
        let Some(state) = self.pods.get(uid).filter(|state| state.job.is_some()) else { return };
        let gang = state.gang.clone();
        for pod in gang.as_ref().map_or(std::slice::from_ref(uid), |gang| &gang.pods) {
            self.end_run(pod, true);
            self.remove_pod(pod);
        }
    }

    /// Deletes the pod if its node has a `NoExecute` taint that it does not tolerate, or no longer.
    pub(super) fn enforce_taints(&mut self, uid: &Uid) {
        let Some(state) = self.pods.get(uid).filter(|state| !state.is_static()) else { return };
        let (Stage::Attaching { bound } | Stage::Starting { bound } | Stage::Running { bound, .. }) =
            state.stage
        else {
            return;
        };
        let Some(view) = state.host.and_then(|(id, _)| self.cluster.node_at(id)) else { return };
        let tainted_since = &self.nodes[&view.node().name].no_execute_since;
        let tolerations = &state.pod.shape.rules.nodes.tolerations;
        let evicting =
            view.node().taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        let deadlines =
            evicting.filter_map(|taint| match tolerations.iter().find(|t| t.matches(taint)) {
                Some(toleration) => Some(
                    bound.max(*tainted_since.get(&taint.key)?)
                        + toleration.stay_for?.max(SHORTEST_STAY),
                ),
                None => Some(self.now),
            });
        match deadlines.min() {
            Some(deadline) if deadline <= self.now => self.delete_pod(uid),
            Some(deadline) => self.queue.add(deadline, WorldEvent::TolerationEnds(uid.clone())),
            None => {}
        }
    }
}
