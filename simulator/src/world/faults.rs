//! The timeline's faults as they begin and end, and what they do to actions on their way.

use std::collections::BTreeMap;

use ebbtide_engine::host::REQUEST_TIME_OUT;
use ebbtide_engine::model::Name;
use ebbtide_engine::{Decision, Instant, Outcome, Span};

use super::World;
use super::events::WorldEvent;
use crate::Scenario;
use crate::chance::Stream;
use crate::scenario::{Fault, FaultKind, Feed};

/// What an audit counts.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Injected {
    LateEvents,
    RepeatedEvents,
    MissedEvents,
    Relist,
    FailedActions,
    UnansweredActions,
    SlowCloud,
    RefusingCloud,
    StockOut,
    Notice,
    NoticeWithdrawal,
    MachineLoss,
    ControllerCrash,
    ControllerCrashWithoutJournal,
    AgentCrash,
    AgentCrashWithoutJournal,
    ClockJump,
    ConfigChange,
    NodeEdit,
}

pub(super) struct Faults<'a> {
    /// Without any, events and actions take the short way.
    pub are_scripted: bool,
    pub injected: BTreeMap<Injected, u64>,
    pub chance: Stream,
    /// Each with its place in the timeline, and the node that it has edited.
    standing: Vec<(usize, &'a FaultKind, Option<Name>)>,
    begun: usize,
    /// By cloud group, when the last write has been answered. The next waits for that.
    cloud_busy_until: BTreeMap<Name, Instant>,
}

impl<'a> Faults<'a> {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self {
            are_scripted: scenario.timeline.iter().any(|(_, change)| change.fault().is_some()),
            injected: BTreeMap::new(),
            chance: Stream::new(scenario.seed, "faults", ""),
            standing: Vec::new(),
            begun: 0,
            cloud_busy_until: BTreeMap::new(),
        }
    }

    pub(super) fn count(&mut self, injected: Injected) {
        *self.injected.entry(injected).or_default() += 1;
    }

    pub(super) fn standing(&self) -> impl Iterator<Item = &'a FaultKind> {
        self.standing.iter().map(|(_, kind, _)| *kind)
    }

    pub(super) fn refuses_cloud_calls(&self) -> bool {
        self.standing().any(|kind| matches!(kind, FaultKind::RefusingCloud))
    }

    /// How far the controller's wall clock is ahead.
    pub(super) fn skew(&self) -> Span {
        let jumps = self.standing().filter_map(|kind| match kind {
            FaultKind::ClockJump(by) => Some(*by),
            _ => None,
        });
        jumps.fold(Span::ZERO, |sum, by| sum + by)
    }

    fn strikes(&mut self, injected: Injected, share_of: fn(&FaultKind) -> Option<f64>) -> bool {
        let share = self.standing().filter_map(share_of).reduce(f64::max);
        let strikes = share.is_some_and(|share| self.chance.uniform() < share);
        if strikes {
            self.count(injected);
        }
        strikes
    }

    /// Up to `most`.
    pub(super) fn draw_delay(&mut self, most: Span) -> Span {
        Span::from_millis((most.millis() as f64 * self.chance.uniform()) as i64)
    }

    /// When a request that is made `now` takes effect, and how much later its answer comes.
    pub(super) fn timetable(
        &mut self,
        request: &Decision,
        now: Instant,
        lag: Span,
    ) -> (Instant, Span) {
        let Some(group) = request.action.cloud_group().filter(|_| self.are_scripted) else {
            return (now + lag, Span::ZERO);
        };
        let slowness = self.standing().filter_map(|kind| match kind {
            FaultKind::SlowCloud(by) => Some(*by),
            _ => None,
        });
        let turn = self.cloud_busy_until.get(group).map_or(now + lag, |&busy| busy.max(now + lag));
        // Time in the queue counts towards the call's limit.
        let length = slowness.max().map_or(Span::ZERO, |by| (by - (turn - now)).max(Span::ZERO));
        if length > Span::ZERO {
            self.count(Injected::SlowCloud);
        }
        let there = self.draw_delay(length);
        self.cloud_busy_until.insert(group.clone(), turn + length);
        (turn + there, length - there)
    }
}

impl<'a> World<'a> {
    pub(super) fn begin_fault(&mut self, Fault { kind, length }: &'a Fault) {
        let (end, number) = (self.now + *length, self.faults.begun);
        self.hazards.unsettled_until = self.hazards.unsettled_until.max(end + REQUEST_TIME_OUT);
        let mut edited = None;
        self.notes.add(
            "The timeline has faults. What they add to the waits is put down to other causes.",
        );
        match kind {
            FaultKind::MissedEvents(of) => {
                Feed::each(*of).for_each(|feed| self.silence_watch(feed))
            }
            FaultKind::Relist(of) => Feed::each(*of).for_each(|feed| self.break_watch(feed)),
            FaultKind::ControllerCrash { has_journal } => self.crash_controller(*has_journal),
            FaultKind::AgentCrash { has_journal } => self.crash_agents(*has_journal),
            FaultKind::NodeEdit(node, edit) => edited = self.edit_node(node.as_ref(), *edit),
            _ => {}
        }
        self.faults.begun += 1;
        self.faults.standing.push((number, kind, edited));
        self.queue.add(end, WorldEvent::FaultEnds(number));
        if let FaultKind::ClockJump(_) = kind {
            self.faults.count(Injected::ClockJump);
            self.consult_calendar();
        }
    }

    pub(super) fn end_fault(&mut self, number: usize) {
        let ended = self.faults.standing.extract_if(.., |(own, ..)| *own == number).next();
        let Some((_, kind, edited)) = ended else { return };
        let has_twin = self
            .faults
            .standing()
            .any(|other| std::mem::discriminant(other) == std::mem::discriminant(kind));
        match kind {
            FaultKind::MissedEvents(_) | FaultKind::Relist(_) => self.mend_watches(),
            FaultKind::ControllerCrash { .. } if !has_twin => self.restart_controller(),
            FaultKind::AgentCrash { .. } if !has_twin => self.restart_agents(),
            FaultKind::RefusingCloud => self.report_cloud_groups(),
            FaultKind::ClockJump(_) => self.consult_calendar(),
            FaultKind::NodeEdit(_, edit) => {
                edited.iter().for_each(|node| self.take_back_edit(node, *edit))
            }
            _ => {}
        }
    }

    /// `None` if the caller never learns what became of it.
    pub(super) fn attempt(&mut self, request: &Decision) -> Option<Outcome> {
        if !self.faults.are_scripted {
            return Some(self.carry_out(request));
        }
        if request.action.cloud_group().is_some() && self.faults.refuses_cloud_calls() {
            self.faults.count(Injected::RefusingCloud);
            return Some(Outcome::Failed("the cloud refuses every call".into()));
        }
        let failing =
            |kind: &_| if let FaultKind::FailedActions(share) = kind { Some(*share) } else { None };
        let unanswered = |kind: &_| {
            if let FaultKind::UnansweredActions(share) = kind { Some(*share) } else { None }
        };
        if self.faults.strikes(Injected::FailedActions, failing) {
            Some(Outcome::Failed("the call failed".into()))
        } else if self.faults.strikes(Injected::UnansweredActions, unanswered) {
            self.perhaps_carry_out(request);
            None
        } else {
            Some(self.carry_out(request))
        }
    }

    /// For a call that was lost, or whose answer was.
    pub(super) fn perhaps_carry_out(&mut self, request: &Decision) {
        const SHARE_THAT_ARRIVES: f64 = 0.7;
        if self.faults.chance.uniform() < SHARE_THAT_ARRIVES {
            self.carry_out(request);
        }
    }
}
