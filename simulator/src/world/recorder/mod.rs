//! What is measured during a run, from which its report is made. No actor's behaviour depends on it.

mod backlog;
mod rollouts;

use ebbtide_engine::model::{Name, PodPhase};
use ebbtide_engine::{Decision, Instant, Reason, Span, WallTime};

use super::api_server::ApiServer;
use super::pod::{Disruption, PodRecord};
use crate::report::{Expected, Machine, Meter, Notes, ServiceWaits, Totals};
use crate::{Report, Scenario};
pub(crate) use backlog::{Backlog, Feasibility, Verdict};
pub(crate) use rollouts::{Rollouts, should_run_on};

/// A report names no more examples of one kind of unschedulable pod.
pub(crate) const MAX_EXAMPLES: usize = 5;
const LONG_SERVICE_WAIT: Span = Span::from_secs(30 * 60);

pub(crate) struct Recorder {
    /// These two have an entry for each cloud group, then one for what belongs to none.
    pub meters: Vec<Meter>,
    pub backlogs: Vec<Backlog>,
    pub rollouts: Rollouts,
    pub notes: Notes,
    /// The node groups that the controller's last scan reported as backed off.
    pub backed_off: Vec<Name>,
    /// Whether it has ever reported one.
    pub has_seen_back_off: bool,
    /// How many more of the controller's reasons for an unschedulable pod may become notes.
    unschedulable_examples_left: usize,
    service_waits: ServiceWaits,
    peak_nodes: u32,
    start: WallTime,
}

impl Recorder {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let tariffs =
            scenario.machines.iter().map(|group| group.tariff).chain([Default::default()]);
        let waits_from = Instant::ZERO + scenario.waits_from;
        Self {
            meters: tariffs.map(|tariff| Meter::new(tariff, waits_from)).collect(),
            backlogs: vec![Backlog::default(); scenario.machines.len() + 1],
            rollouts: Rollouts::default(),
            notes: Notes::default(),
            backed_off: Vec::new(),
            has_seen_back_off: false,
            unschedulable_examples_left: MAX_EXAMPLES,
            service_waits: ServiceWaits::default(),
            peak_nodes: 0,
            start: scenario.start,
        }
    }

    pub(crate) fn count_machine(
        &mut self,
        group: usize,
        machine: &Machine,
        sign: i32,
        now: Instant,
    ) {
        self.meters[group].count_machine(machine, sign, now);
        self.peak_nodes = self.peak_nodes.max(self.meters.iter().map(|meter| meter.machines).sum());
    }

    /// The pod has got a node, or never will. Only pods that are no job's or daemon's count.
    pub(crate) fn end_service_wait(&mut self, record: &PodRecord, now: Instant) {
        let pod = &record.pod;
        let is_service = !record.is_job_pod && !pod.is_daemon() && !pod.shape.rules.gated;
        if is_service && pod.phase == PodPhase::Pending {
            let created = pod.created.map_or(Span::ZERO, |at| at.max(self.start) - self.start);
            self.service_waits.add(pod, now - Instant::ZERO - created);
        }
    }

    pub(crate) fn count_missing_replicas(&mut self, change: i64, now: Instant) {
        self.service_waits.count_missing(change, now);
    }

    pub(crate) fn pod_gone(&mut self, record: &PodRecord, now: Instant) {
        let Some(host) = record.host else { return };
        let meter = &mut self.meters[host.group];
        meter.count_pod(&record.pod, -i32::from(record.is_bound), now);
        match record.disruption {
            Some(Disruption::WithFullGrace) => meter.disruptions.pods_with_full_grace += 1,
            Some(Disruption::CutShort) => meter.disruptions.pods_cut_short += 1,
            None => {}
        }
    }

    /// The controller has made this decision.
    pub(crate) fn decided(&mut self, decision: &Decision, now: Instant) {
        match &decision.reason {
            Reason::GroupBackedOff { .. } => self.has_seen_back_off = true,
            reason @ Reason::Unschedulable { .. } if self.unschedulable_examples_left > 0 => {
                self.unschedulable_examples_left -= 1;
                self.notes.add(format!("At {}, {reason}.", now - Instant::ZERO));
            }
            _ => self.rollouts.decided(decision, now),
        }
    }

    /// The controller has finished a periodic scan.
    pub(crate) fn scanned(&mut self, backed_off: Vec<Name>) {
        self.backed_off = backed_off;
        self.backlogs.iter_mut().for_each(Backlog::mark_scanned);
    }

    /// After a note on a job that fits no machine, the controller's reasons would only repeat it.
    pub(crate) fn note_infeasible(&mut self, note: String) {
        self.unschedulable_examples_left = 0;
        self.notes.add(note);
    }

    /// Counts the waits of the service pods that still have no node at the end.
    pub(crate) fn count_pending_services(&mut self, api: &ApiServer, end: Instant) {
        for record in api.pods.values().filter(|record| record.host.is_none()) {
            self.end_service_wait(record, end);
        }
        if let Some((wait, pod)) = self.service_waits.longest()
            && *wait > LONG_SERVICE_WAIT
        {
            self.notes.add(format!("Pod {pod} was Pending for {wait}."));
        }
    }

    /// `events` is how many the controller handled.
    pub(crate) fn into_report(mut self, scenario: &Scenario, end: Instant, events: u64) -> Report {
        for (meter, group) in self.meters.iter_mut().zip(&scenario.machines) {
            match &group.types {
                Some(types) => {
                    types.usual_offerings(&group.templates).for_each(|(size, offering, price)| {
                        meter.allow(&Machine::of_offering(size, offering, price));
                    })
                }
                None => meter.allow(&Machine::of(&group.templates[0].allocatable)),
            }
        }
        let totals = Totals {
            seed: scenario.seed,
            autoscaler: scenario.autoscaler.kind,
            titles: scenario.machines.iter().map(|group| group.title.clone()).collect(),
            end,
            peak_nodes: self.peak_nodes,
            service_waits: self.service_waits,
            events,
            rollouts: self.rollouts.into_reports(end),
        };
        let mut report = Report::new(self.meters, totals, self.notes);
        report.expectations =
            Expected::check_all(&scenario.expected, &report, scenario.duration.is_some());
        report
    }
}
