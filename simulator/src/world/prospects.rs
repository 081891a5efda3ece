//! Whether a job can ever run, on the machines that exist or can be bought.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ebbtide_engine::model::{Name, Pod, STARTING_TAINT, Shape, Shared};
use ebbtide_engine::placement::{OwnClaims, Probe};
use ebbtide_engine::{NodeView, Reason};
use foldhash::HashMap;

use super::World;
use super::jobs::Job;

/// A report names no more examples of jobs that fit nowhere.
const MAX_EXAMPLES: usize = 5;
/// Sizes that are drawn from a curve make a new shape for nearly every job.
const MAX_VERDICTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prospect {
    Fits,
    /// It fits a scaled group's machines, but no group counts it as demand.
    FitsUnclaimed,
    FitsNowhere,
}

/// The meter of the group where a pod is expected to run, and its prospect.
type Verdict = (usize, Prospect);

#[derive(Default)]
pub(super) struct Prospects {
    /// By meter: what it could launch, and its nodes, emptied. Worked out when first needed.
    vacancies: Option<Vec<Vec<NodeView>>>,
    /// By shape, namespace and claims.
    verdicts: HashMap<(Shared<Shape>, Name, OwnClaims), Verdict>,
    /// The workloads for which a note gives an example.
    explained: BTreeSet<Name>,
    unserved_examples: usize,
}

impl World<'_> {
    /// Sets a job's prospect from its pod's. The job must not be counted as waiting meanwhile.
    pub(super) fn judge(&mut self, job: &mut Job, pod: &Pod) {
        let key = (pod.shape.clone(), pod.namespace.clone(), OwnClaims::of(&self.cluster, pod));
        let is_typical = pod.node.is_none() && !key.2.are_unique();
        let (meter, prospect) = match self.prospects.verdicts.get(&key).filter(|_| is_typical) {
            Some(verdict) => *verdict,
            None if pod.node.is_some() => (job.meter, Prospect::Fits),
            None => {
                let workload =
                    job.template.pod.owner.as_ref().map_or(&pod.name, |owner| &owner.name);
                let verdict = self.verdict(pod, workload);
                if self.prospects.verdicts.len() >= MAX_VERDICTS {
                    self.prospects.verdicts.clear();
                }
                self.prospects.verdicts.extend(is_typical.then_some((key, verdict)));
                verdict
            }
        };
        job.prospect = prospect;
        if !job.has_started {
            job.move_to(meter, &mut self.meters);
        }
    }

    fn verdict(&mut self, pod: &Pod, workload: &Name) -> Verdict {
        let vacancies = self.prospects.vacancies.take().unwrap_or_else(|| self.vacancies());
        let probe = Probe::ignoring_other_pods(&self.cluster, pod);
        let mut groups = Vec::from_iter(
            self.controller.config.groups.iter().filter(|group| group.may_serve(pod)),
        );
        groups.sort_by_key(|group| {
            (!group.has_pod(pod), Reverse(group.packing().map(|packing| packing.priority)))
        });
        let claiming: Vec<usize> = groups
            .into_iter()
            .filter_map(|group| self.cloud_position(&group.cloud_group))
            .collect();
        let has_room = |&meter: &usize| {
            pod.wants_node() && vacancies[meter].iter().any(|view| probe.fits(view))
        };
        let only_group = if self.cloud.len() == 1 { 0 } else { self.ungrouped() };
        let verdict = match claiming.iter().copied().find(has_room) {
            Some(meter) => (meter, Prospect::Fits),
            None => match (0..vacancies.len()).find(has_room) {
                Some(meter) if self.buyer(meter).is_none() => (meter, Prospect::Fits),
                Some(meter) => (meter, Prospect::FitsUnclaimed),
                None => (claiming.first().copied().unwrap_or(only_group), Prospect::FitsNowhere),
            },
        };
        let explained = &mut self.prospects.explained;
        match verdict.1 {
            Prospect::FitsUnclaimed => self.notes.add(
                "Some jobs count as demand for no node group that they fit, so nothing is bought for \
                 them. Check their node_selector.",
            ),
            Prospect::FitsNowhere if pod.wants_node() && explained.len() < MAX_EXAMPLES && explained.insert(workload.clone()) => {
                let example = vacancies[verdict.0].first().or(vacancies.iter().flatten().next());
                let details = example.map(|view| probe.objections(view).into_iter().map(|objection| objection.detail));
                let why = details.map_or("there are none, and none can be bought".into(), |d| d.collect::<Vec<_>>().join("; "));
                self.notes.add(format!("Job {}, for one, fitted no empty machine when it came: {why}.", pod.name));
            }
            _ => {}
        }
        self.prospects.vacancies = Some(vacancies);
        verdict
    }

    pub(super) fn note_unserved(&mut self, reason: &Reason) {
        // A pod that fits nowhere has its note already.
        if self.prospects.explained.is_empty() && self.prospects.unserved_examples < MAX_EXAMPLES {
            self.prospects.unserved_examples += 1;
            self.notes.add(format!("At {}, {reason}.", self.now - ebbtide_engine::Instant::ZERO));
        }
    }

    pub(super) fn vacancies(&self) -> Vec<Vec<NodeView>> {
        let mut vacancies = vec![Vec::new(); self.meters.len()];
        for (meter, pool) in self.cloud.iter().enumerate() {
            let will_launch = pool.booting > 0 || pool.desired > self.meters[meter].machines;
            if pool.spec.max_size > 0 && (will_launch || self.buyer(meter).is_some()) {
                let fresh = pool.spec.templates.iter().map(|template| {
                    let mut template = template.clone();
                    template
                        .taints
                        .retain(|taint| taint.key != STARTING_TAINT || !self.packs(meter));
                    NodeView::fresh(&self.cluster, &template)
                });
                vacancies[meter].extend(fresh.map(|view| self.with_daemons(meter, view)));
            }
        }
        for (_, view) in self.cluster.nodes() {
            let meter = self.nodes[&view.node().name].meter;
            vacancies[meter].push(self.with_daemons(meter, view.emptied()));
        }
        vacancies
    }

    /// The machines, daemons or groups have changed, and so may each waiting job's prospect.
    pub(super) fn rejudge_waiting_jobs(&mut self) {
        self.prospects.vacancies = None;
        self.prospects.verdicts.clear();
        for pod in self.cluster.pods().filter(|pod| pod.node.is_none()).cloned().collect::<Vec<_>>()
        {
            let Some((stage, Some(mut job))) =
                self.pods.get_mut(&pod.uid).map(|s| (s.stage, s.job.take()))
            else {
                continue;
            };
            self.waiting.count(&job, stage, -1);
            self.judge(&mut job, &pod);
            self.waiting.count(&job, stage, 1);
            self.pods.entry(pod.uid.clone()).and_modify(|state| state.job = Some(job));
        }
    }
}
