//! The simulated cluster and cloud, and the loop that moves them through time.
//!
//! [`World`] is one struct with a file for each actor. Within one instant the order is: what is on
//! the agenda, the timeline, the workload controllers, new jobs, the scheduler, the
//! controller's timer, so that a scan sees all that happened at its own time, and last the machines
//! whose time is up.

mod actions;
mod admission;
mod agents;
mod apply;
mod attachments;
mod audit;
mod back_off;
mod binding;
mod budgets;
mod claims;
mod cloud;
mod containers;
mod controller;
mod crashes;
mod daemon_sets;
mod daemons;
mod drivers;
mod ending;
mod events;
mod faults;
mod gangs;
mod hazards;
mod jobs;
mod kubelet;
mod listing;
mod lulls;
mod nodes;
mod people;
mod pods;
#[cfg(test)]
mod properties;
mod prospects;
mod rollouts;
mod scale_in;
mod sets;
mod store;
mod waiting;
mod watches;

use std::collections::BTreeMap;
use std::iter::Peekable;

use ebbtide_engine::model::{Name, Uid};
use ebbtide_engine::{Cluster, Decision, Engine, Event, Instant, Now, Span};
use foldhash::HashMap;

use crate::report::{Expectation, Meter, Notes, ServiceWaits};
use crate::scenario::{Arrivals, Change, HORIZON, MAX_PODS_AT_ONCE};
use crate::scheduler::Scheduler;
use crate::{ActionLine, Report, Scenario};
use events::{EventQueue, WorldEvent};

pub use audit::{Audit, Violation, audit};

/// Follows a run as it goes.
pub trait Observer {
    /// Whether [`Self::action`] is wanted. Writing the lines takes time.
    fn wants_actions(&self) -> bool {
        false
    }

    /// An action of the engine, or a reason for holding back that is new.
    fn action(&mut self, _line: ActionLine) {}

    /// Whether [`Self::event`] is wanted.
    fn wants_events(&self) -> bool {
        false
    }

    /// An event that `engine` has just handled, with all that it decided.
    fn event(&mut self, _now: Now, _event: &Event, _decisions: &[Decision], _engine: &Engine) {}

    /// The controller has crashed, and the events that follow are handled by `engine`.
    fn restart(&mut self, _now: Now, _engine: &Engine) {}

    fn progress(&mut self, _progress: Progress) {}
}

/// Watches nothing.
impl Observer for () {}

/// Collects the transcript.
impl Observer for Vec<ActionLine> {
    fn wants_actions(&self) -> bool {
        true
    }

    fn action(&mut self, line: ActionLine) {
        self.push(line);
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    pub simulated: Span,
    /// The run's `duration`, or else about when its last job is submitted.
    pub expected: Span,
}

/// Runs a scenario to its end.
pub fn simulate(scenario: &Scenario, observer: &mut dyn Observer) -> Report {
    World::new(scenario, observer).run()
}

struct World<'a> {
    scenario: &'a Scenario,
    observer: &'a mut dyn Observer,
    now: Instant,
    queue: EventQueue,
    arrivals: Arrivals<'a>,
    timeline: Peekable<std::slice::Iter<'a, (Span, Change)>>,
    expected_length: Span,
    /// Of the timeline.
    last_change: Instant,

    cluster: Cluster,
    /// These two are never iterated where order could show.
    pods: HashMap<Uid, Box<pods::PodState>>,
    nodes: HashMap<Name, nodes::NodeState>,
    uids_issued: u64,

    priorities: admission::Priorities,
    claims: claims::Claims,
    attachments: attachments::Attachments,
    scheduler: Scheduler,
    /// Stays empty under `scheduler.order: arrival`.
    back_off: back_off::BackOffQueue,
    /// Pods that have preempted others, with those that are still there.
    nominees: BTreeMap<Uid, Vec<Uid>>,
    cloud: Vec<cloud::CloudPool<'a>>,
    sets: sets::Sets,
    daemons: daemons::Daemons,
    rollouts: rollouts::Rollouts,
    controller: controller::Controller,
    agents: agents::Agents,
    watches: watches::Watches,
    faults: faults::Faults<'a>,
    auditor: Option<Box<audit::Auditor>>,
    budgets: budgets::Budgets,
    hazards: hazards::Hazards,
    waiting: waiting::Waiting,
    prospects: prospects::Prospects,

    /// One for each cloud group, then one for the rest.
    meters: Vec<Meter>,
    peak_nodes: u32,
    service_waits: ServiceWaits,
    notes: Notes,
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> Self {
        let arrivals = scenario.arrivals();
        let mut notes = Notes::default();
        for source in arrivals.exhausted_sources() {
            notes.add(format!("Workload {} submits no job.", source.name));
        }
        let last = arrivals.last_submission.max(scenario.timeline.last().map(|(at, _)| *at));
        let in_time = scenario
            .timeline
            .partition_point(|(at, _)| scenario.duration.is_none_or(|end| *at <= end));
        let groups = scenario.machines.len() + 1;
        let tariffs = scenario.machines.iter().map(|group| group.tariff);
        Self {
            scenario,
            observer,
            now: Instant::ZERO,
            queue: EventQueue::default(),
            arrivals,
            timeline: scenario.timeline[..in_time].iter().peekable(),
            expected_length: scenario.duration.or(last).unwrap_or_default(),
            cluster: Cluster::default(),
            pods: HashMap::default(),
            nodes: HashMap::default(),
            uids_issued: 0,
            priorities: Default::default(),
            claims: Default::default(),
            attachments: Default::default(),
            nominees: BTreeMap::new(),
            back_off: Default::default(),
            scheduler: Scheduler::new(scenario.settings.scheduler, scenario.seed),
            cloud: scenario
                .machines
                .iter()
                .map(|m| cloud::CloudPool::new(m, scenario.seed))
                .collect(),
            sets: sets::Sets::default(),
            daemons: Default::default(),
            rollouts: Default::default(),
            last_change: Instant::ZERO,
            controller: controller::Controller::default(),
            agents: Default::default(),
            watches: Default::default(),
            faults: faults::Faults::new(scenario),
            auditor: None,
            budgets: Default::default(),
            hazards: Default::default(),
            waiting: waiting::Waiting::new(groups),
            prospects: Default::default(),
            meters: tariffs
                .chain([Default::default()])
                .map(|tariff| Meter::new(tariff, Instant::ZERO + scenario.waits_from))
                .collect(),
            peak_nodes: 0,
            service_waits: ServiceWaits::default(),
            notes,
        }
    }

    fn begin(&mut self) {
        self.apply(&self.scenario.cluster, true);
        self.start_controller();
        self.start_hazards();
    }

    fn run(mut self) -> Report {
        const INSTANTS_PER_PROGRESS: u64 = 4096;
        self.begin();
        let end = Instant::ZERO + self.scenario.duration.unwrap_or(HORIZON);
        for instants in 1u64.. {
            self.finish_instant();
            if self.now == end
                || self.has_too_many_pods()
                || (self.scenario.duration.is_none() && self.is_over())
            {
                break;
            }
            self.leap_over_a_lull(end);
            match self.next_instant() {
                None if self.scenario.duration.is_none() => break,
                next => self.advance_to(next.map_or(end, |next| next.min(end))),
            }
            if instants % INSTANTS_PER_PROGRESS == 0 {
                let simulated = self.now - Instant::ZERO;
                self.observer.progress(Progress { simulated, expected: self.expected_length });
            }
        }
        if !self.has_too_many_pods() {
            return self.into_report();
        }
        self.notes.add(format!(
            "The run was stopped at {}, when over {MAX_PODS_AT_ONCE} pods existed at once, which is the \
             limit. Its figures go only that far.",
            self.now - Instant::ZERO
        ));
        // Or a search would take the shortened run for a cheap one.
        let broken = Expectation {
            key: "pods_at_once".into(),
            min: None,
            max: Some(MAX_PODS_AT_ONCE as f64),
            actual: self.pods.len() as f64,
            met: false,
            is_endless: false,
        };
        let mut report = self.into_report();
        report.expectations.push(broken);
        report
    }

    fn has_too_many_pods(&self) -> bool {
        self.pods.len() > MAX_PODS_AT_ONCE
    }

    fn next_instant(&mut self) -> Option<Instant> {
        self.next_instant_of_the_world().into_iter().chain(self.controller.timer).min()
    }

    /// The controller's timer aside.
    fn next_instant_of_the_world(&mut self) -> Option<Instant> {
        let scripted = [self.arrivals.next_time(), self.timeline.peek().map(|(at, _)| *at)];
        let scripted = scripted.into_iter().flatten().map(|at| Instant::ZERO + at);
        scripted
            .chain(self.queue.next_time())
            .chain(self.controller.calendar_due)
            .chain(self.hazards.ends.next_time())
            .min()
    }

    fn advance_to(&mut self, next: Instant) {
        self.charge_waiting(next - self.now);
        self.now = next;
    }

    /// Does all that is due now, and all that it causes at once.
    fn finish_instant(&mut self) {
        let (now, elapsed) = (self.now, self.now - Instant::ZERO);
        while !self.has_too_many_pods() {
            if let Some(happening) = self.queue.take_due(now) {
                self.happen(happening);
            } else if let Some((_, change)) = self.timeline.next_if(|(at, _)| *at <= elapsed) {
                self.change(change);
            } else if self.sets.has_work() {
                self.reconcile_sets();
            } else if let Some(arrival) = self.arrivals.take_due(elapsed) {
                self.submit(arrival);
            } else if self.scheduler.has_work() {
                self.schedule();
            } else if self.budgets.has_work() {
                self.reconcile_budgets();
            } else if self.controller.calendar_due.take_if(|at| *at <= now).is_some() {
                self.consult_calendar();
            } else if self.controller.timer.take_if(|at| *at <= now).is_some() {
                self.wake_controller();
            } else if let Some(end) = self.hazards.ends.take_due(now) {
                self.happen(end);
            } else {
                return self.measure_rollouts();
            }
            if self.auditor.is_some() && !self.audit_step() {
                return;
            }
        }
    }

    fn happen(&mut self, happening: WorldEvent) {
        match happening {
            WorldEvent::BindingLands(uid) => self.land_binding(&uid),
            WorldEvent::PodStarts(uid) => self.start_pod(&uid),
            WorldEvent::PodFinishes(uid) => self.finish_pod(&uid),
            WorldEvent::PodIsDeleted(uid) => self.delete_pod(&uid),
            WorldEvent::PodExits(uid) => self.remove_pod(&uid),
            WorldEvent::ContainerCrashes(uid) => self.crash(&uid),
            WorldEvent::ContainerRestarts(uid) => self.restart(&uid),
            WorldEvent::DriverReturns(pod) => self.register_driver_of(&pod),
            WorldEvent::TolerationEnds(uid) => self.enforce_taints(&uid),
            WorldEvent::JobRetries(job) => self.retry(*job),
            WorldEvent::MachineJoins { group, name, replaces } => self.join(group, name, replaces),
            WorldEvent::AcceleratorsAppear(group, name) => self.show_accelerators(group, &name),
            WorldEvent::BurstComes { group, hazard, round } => self.burst(group, hazard, round),
            WorldEvent::HazardStrikes { node, hazard, round } => {
                self.meet_hazard(*node, hazard, round)
            }
            WorldEvent::MachineEnds(name) => self.end_machine(&name),
            WorldEvent::MachineReturns(name) => self.return_machine(&name),
            WorldEvent::ZoneReturns => self.end_outages(),
            WorldEvent::AgentHears(node, event) => self.agent_hears(&node, *event),
            WorldEvent::AgentActs(node, decision) => self.agent_acts(&node, &decision),
            WorldEvent::DriverRegisters(csi_node) => self.register_drivers(csi_node),
            WorldEvent::VolumeAttaches(link) => self.finish_attaching(link),
            WorldEvent::VolumeDetaches(link) => self.finish_detaching(link),
            WorldEvent::WatchDelivers(feed, connection, event) => {
                self.deliver(feed, connection, *event)
            }
            WorldEvent::SilenceIsNoticed(feed, connection) => self.notice_silence(feed, connection),
            WorldEvent::ActionLands { request, life, way_back } => {
                self.controller_acts(*request, life, way_back)
            }
            WorldEvent::AnswerArrives(answer, life) => self.answer(&answer.0, answer.1, life),
            WorldEvent::FaultEnds(number) => self.end_fault(number),
        }
    }

    fn after(&mut self, delay: Span, happening: WorldEvent) {
        self.queue.add(self.now + delay, happening);
    }

    fn clock(&self) -> Now {
        Now { instant: self.now, wall: self.scenario.start + (self.now - Instant::ZERO) }
    }

    fn new_uid(&mut self) -> Uid {
        // Far from the small numbers that people put in hand-written UIDs.
        const FIRST: u64 = 0xebb7 << 48;
        self.uids_issued += 1;
        Uid::numbered(FIRST + self.uids_issued)
    }

    /// The position of the meter for what belongs to no cloud group.
    fn ungrouped(&self) -> usize {
        self.cloud.len()
    }
}
