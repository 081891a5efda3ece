//! Jobs of several pods, which are bound together, start together and end together.
//!
//! The first pod holds the job, and stands for all in the scheduler's queue.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Pod, Uid};

use super::World;
use super::events::WorldEvent;
use super::jobs::Job;
use super::pods::{Keeper, Stage};
use crate::scheduler::Gang;

/// How far the pods of a job's present run are.
#[derive(Default)]
pub(super) struct Countdown {
    /// Pods other than the first that wait for a node or for volumes.
    unattached: u32,
    /// Pods that could not start yet.
    unready: u32,
}

impl World<'_> {
    /// `first` is the model for all. They carry the label by which the controller knows a gang.
    pub(super) fn create_gang(&mut self, mut first: Pod, mut job: Job) {
        let name = first.name.clone();
        let labels = first.labels.clone();
        let key = self.controller.config.packing.gang_label.clone();
        first.labels = labels.with(|labels| labels.set(key, name.clone()));
        first.name = format!("{name}-0").into();
        let others =
            (1..job.pods).map(|at| self.pod_from(&first, Name::from(format!("{name}-{at}"))));
        let others = Vec::from_iter(others);
        let uids = [&first].into_iter().chain(&others).map(|pod| pod.uid.clone());
        let gang = Arc::new(Gang { pods: uids.collect(), labels });
        job.countdown = Countdown { unattached: job.pods - 1, unready: job.pods };
        let runtime = job.template.runtime.clone();
        let mut job = Some(job);
        for pod in [first].into_iter().chain(others) {
            let mut state = self.new_pod(pod, runtime.clone(), job.take(), Keeper::Nobody);
            state.gang = Some(gang.clone());
            state.is_of_a_job = true;
            self.store_pending_pod(state, None);
        }
    }

    fn countdown_of(&mut self, gang: &Gang) -> Option<&mut Countdown> {
        Some(&mut self.pods.get_mut(&gang.pods[0])?.job.as_mut()?.countdown)
    }

    /// The first pod moves on last, so that its stage says what holds the job up.
    pub(super) fn awaits_volumes_of_its_gang(&self, uid: &Uid) -> bool {
        let job = self.pods.get(uid).and_then(|state| state.job.as_ref());
        job.is_some_and(|job| job.countdown.unattached > 0)
    }

    pub(super) fn gang_pod_is_attached(&mut self, gang: &Gang, uid: &Uid) {
        if *uid != gang.pods[0]
            && let Some(countdown) = self.countdown_of(gang)
        {
            countdown.unattached -= 1;
            self.start_if_attached(&gang.pods[0]);
        }
    }

    /// Starts all of its pods once each of them could start.
    pub(super) fn gang_pod_could_start(&mut self, gang: &Gang) {
        let Some(countdown) = self.countdown_of(gang) else { return };
        countdown.unready -= 1;
        if countdown.unready == 0 {
            gang.pods.iter().for_each(|pod| self.run_pod(pod));
        }
    }

    /// A pod of the gang is cut short, so all are deleted. `own` is the job if that pod held it.
    /// Returns the job with the stage that it is counted in, unless its run has ended before.
    pub(super) fn break_up_gang(
        &mut self,
        gang: &Gang,
        ended: &Uid,
        own: Option<(Job, Stage)>,
    ) -> Option<(Job, Stage)> {
        let job = own.or_else(|| {
            let first = self.pods.get_mut(&gang.pods[0])?;
            Some((first.job.take()?, first.stage))
        })?;
        for pod in gang.pods.iter().filter(|pod| *pod != ended) {
            self.queue.add(self.now, WorldEvent::PodIsDeleted(pod.clone()));
        }
        Some(job)
    }
}
