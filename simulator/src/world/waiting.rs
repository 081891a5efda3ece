//! Jobs that are not running: whether they ever can, and what holds them up.

use ebbtide_engine::model::{Pod, Shape, Shared};
use ebbtide_engine::{Action, Decision, GroupConfig, Instant, NodeView, Span, placement};
use foldhash::HashMap;

use super::World;
use super::jobs::Job;
use super::pods::{PodState, Stage};
use crate::report::Cause;

/// What could come of a job, on the machines that exist or can be bought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prospect {
    Fits,
    /// It fits a scaled group's machines, but no group counts it as demand.
    FitsUnclaimed,
    FitsNowhere,
}

#[derive(Clone, Default)]
struct Queue {
    /// Jobs that have never started: those without a node by [`Prospect`], and those with one.
    unplaced: [i64; 3],
    starting: i64,
    /// Whether a scan has run since the queue was last empty.
    scanned: bool,
    cooling_until: Instant,
}

pub(super) struct Waiting {
    /// Jobs that have neither completed nor failed.
    pub alive: u64,
    /// Of those, the ones in the scheduler's queue, and the ones there that fit nowhere.
    pub queued: u64,
    pub hopeless: u64,
    pub last_progress: Instant,
    pub last_join: Instant,
    /// By meter.
    queues: Vec<Queue>,
    /// By meter: its nodes, emptied, and one that it could launch. Worked out when first needed.
    vacancies: Option<Vec<Vec<NodeView>>>,
    verdicts: HashMap<Shared<Shape>, (usize, Prospect)>,
}

impl Waiting {
    pub(super) fn new(meters: usize) -> Self {
        Self {
            alive: 0,
            queued: 0,
            hopeless: 0,
            last_progress: Instant::ZERO,
            last_join: Instant::ZERO,
            queues: vec![Queue::default(); meters],
            vacancies: None,
            verdicts: HashMap::default(),
        }
    }

    /// Counts a job whose pod is in `stage` in (`sign` 1) or out (-1).
    pub(super) fn count(&mut self, job: &Job, stage: Stage, sign: i64) {
        let queue = &mut self.queues[job.meter];
        let first_run = sign * i64::from(!job.has_started);
        match stage {
            Stage::Gated | Stage::Queued(_) => {
                self.queued = self.queued.saturating_add_signed(sign);
                if job.prospect == Prospect::FitsNowhere {
                    self.hopeless = self.hopeless.saturating_add_signed(sign);
                }
                queue.unplaced[job.prospect as usize] += first_run;
                queue.scanned &= queue.unplaced[Prospect::Fits as usize] > 0;
            }
            Stage::Binding | Stage::Starting { .. } => queue.starting += first_run,
            Stage::Running { .. } | Stage::Stopping => {}
        }
    }

    pub(super) fn move_pod(&mut self, state: &mut PodState, to: Stage) {
        if let Some(job) = &state.job {
            self.count(job, state.stage, -1);
            self.count(job, to, 1);
        }
        state.stage = to;
    }

    pub(super) fn note_scan(&mut self) {
        for queue in &mut self.queues {
            queue.scanned = queue.unplaced[Prospect::Fits as usize] > 0;
        }
    }
}

impl World<'_> {
    /// The node group that buys from a cloud group, unless it only pretends to.
    fn buyer(&self, meter: usize) -> Option<&GroupConfig> {
        let name = &self.cloud.get(meter)?.spec.name;
        self.controller
            .config
            .groups
            .iter()
            .find(|group| group.cloud_group == *name && !group.dry_mode)
    }

    /// The meter of the group where a pod of this shape is expected to run, and its prospect.
    pub(super) fn judge(&mut self, template: &Pod, shape: &Shared<Shape>) -> (usize, Prospect) {
        if let Some(verdict) = self.waiting.verdicts.get(shape) {
            return *verdict;
        }
        let vacancies = self.waiting.vacancies.take().unwrap_or_else(|| self.vacancies());
        let mut pod = template.clone();
        (pod.shape, pod.node) = (shape.clone(), None);
        let groups = self.controller.config.groups.iter().filter(|group| group.has_pod(&pod));
        let claiming: Vec<usize> =
            groups.filter_map(|group| self.cloud_position(&group.cloud_group)).collect();
        let has_room =
            |&meter: &usize| vacancies[meter].iter().any(|view| placement::fits(&pod, view));
        let fitting: Vec<usize> =
            (0..vacancies.len()).filter(|_| pod.wants_node()).filter(has_room).collect();
        let only_group = if self.cloud.len() == 1 { 0 } else { self.ungrouped() };
        let verdict = match (claiming.iter().find(|meter| fitting.contains(meter)), fitting.first())
        {
            (Some(&meter), _) => (meter, Prospect::Fits),
            (None, Some(&meter)) if self.buyer(meter).is_none() => (meter, Prospect::Fits),
            (None, Some(&meter)) => (meter, Prospect::FitsUnclaimed),
            (None, None) => {
                (claiming.first().copied().unwrap_or(only_group), Prospect::FitsNowhere)
            }
        };
        if verdict.1 == Prospect::FitsUnclaimed {
            self.notes.add(
                "Some jobs count as demand for no node group that they fit, so nothing is bought for \
                 them. Check their node_selector.",
            );
        }
        self.waiting.vacancies = Some(vacancies);
        self.waiting.verdicts.insert(shape.clone(), verdict);
        verdict
    }

    fn vacancies(&self) -> Vec<Vec<NodeView>> {
        let mut vacancies = vec![Vec::new(); self.meters.len()];
        for (meter, pool) in self.cloud.iter().enumerate() {
            if pool.spec.max_size > 0 && (pool.booting > 0 || self.buyer(meter).is_some()) {
                vacancies[meter]
                    .push(self.with_daemons(meter, NodeView::fresh(&pool.spec.template)));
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
        self.waiting.vacancies = None;
        self.waiting.verdicts.clear();
        let unplaced = self.cluster.pods().filter(|pod| pod.node.is_none());
        for uid in unplaced.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            let Some((stage, Some(mut job))) =
                self.pods.get_mut(&uid).map(|s| (s.stage, s.job.take()))
            else {
                continue;
            };
            self.waiting.count(&job, stage, -1);
            let (meter, prospect) = self.judge(&job.template.pod, &job.shape);
            job.prospect = prospect;
            if !job.has_started {
                job.move_to(meter, &mut self.meters);
            }
            self.waiting.count(&job, stage, 1);
            self.pods.entry(uid).and_modify(|state| state.job = Some(job));
        }
    }

    pub(super) fn note_purchase(&mut self, decision: &Decision) {
        if let Action::Scale { cloud_group, .. } = &decision.action
            && let Some(meter) = self.cloud_position(cloud_group)
            && let Some(group) = self.buyer(meter)
        {
            self.waiting.queues[meter].cooling_until = self.now + group.cool_down();
        }
    }

    /// Lays the next `span` of every job's first wait at the door of its cause.
    pub(super) fn charge_waiting(&mut self, span: Span) {
        for meter in 0..self.meters.len() {
            let Queue { unplaced: [fitting, unclaimed, hopeless], starting, .. } =
                self.waiting.queues[meter];
            if fitting > 0 {
                let cause = self.cause_of_queue(meter);
                self.meters[meter].charge(cause, fitting, span);
            }
            self.meters[meter].charge(Cause::NoGroup, unclaimed, span);
            self.meters[meter].charge(Cause::FitsNoMachine, hopeless, span);
            self.meters[meter].charge(Cause::Starting, starting, span);
        }
    }

    fn cause_of_queue(&self, meter: usize) -> Cause {
        let (Some(pool), queue) = (self.cloud.get(meter), &self.waiting.queues[meter]) else {
            return Cause::AtMaximum;
        };
        let max =
            self.buyer(meter).map_or(0, |group| group.limits.map_or(u32::MAX, |limits| limits.max));
        if pool.booting > 0 {
            Cause::Booting
        } else if max == 0 || (pool.desired >= max.min(pool.spec.max_size) && pool.closed == 0) {
            Cause::AtMaximum
        } else if self.now < queue.cooling_until {
            Cause::CoolDown
        } else if queue.scanned {
            Cause::WithinThresholds
        } else {
            Cause::NextScan
        }
    }
}
