//! The timeline's faults that are active, and what they do to events and requests on their way.

use std::collections::BTreeMap;
use std::mem::discriminant;

use ebbtide_engine::host::REQUEST_TIMEOUT;
use ebbtide_engine::model::Name;
use ebbtide_engine::{Decision, Instant, Span};
use strum::VariantArray;

use crate::Scenario;
use crate::chance::Stream;
use crate::scenario::{FaultKind, Feed};

/// Of the requests that get no answer, this share takes effect.
const SHARE_THAT_ARRIVES: f64 = 0.7;

/// What an audit counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Injected {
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

pub(crate) struct Faults<'a> {
    are_scripted: bool,
    injected: BTreeMap<Injected, u64>,
    chance: Stream,
    active: Vec<ActiveFault<'a>>,
    begun: usize,
    unsettled_until: Instant,
    /// By cloud group, when its last write will have been answered. The next waits for that.
    cloud_busy_until: BTreeMap<Name, Instant>,
}

pub(crate) struct ActiveFault<'a> {
    number: usize,
    pub kind: &'a FaultKind,
    pub edited_node: Option<Name>,
}

/// What becomes of a request on its way.
pub(crate) enum Delivery {
    Answered,
    Failed(&'static str),
    Unanswered,
}

impl<'a> Faults<'a> {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            are_scripted: scenario.timeline.iter().any(|(_, change)| change.fault().is_some()),
            injected: BTreeMap::new(),
            chance: Stream::new(scenario.seed, "faults", ""),
            active: Vec::new(),
            begun: 0,
            unsettled_until: Instant::ZERO,
            cloud_busy_until: BTreeMap::new(),
        }
    }

    /// Whether the timeline has any faults. Without any, events and requests take a faster path.
    pub(crate) fn are_scripted(&self) -> bool {
        self.are_scripted
    }

    /// Until then, a request that a fault has hit may be unanswered.
    pub(crate) fn unsettled_until(&self) -> Instant {
        self.unsettled_until
    }

    pub(crate) fn chance(&mut self) -> &mut Stream {
        &mut self.chance
    }

    pub(crate) fn count(&mut self, injected: Injected) {
        *self.injected.entry(injected).or_default() += 1;
    }

    /// By kind, how often a fault has had an effect.
    pub(crate) fn counts(&self) -> BTreeMap<&'static str, u64> {
        let count = |kind| self.injected.get(kind).copied().unwrap_or(0);
        Injected::VARIANTS.iter().map(|kind| (kind.into(), count(kind))).collect()
    }

    /// Returns the number by which to end it.
    pub(crate) fn begin(
        &mut self,
        kind: &'a FaultKind,
        edited_node: Option<Name>,
        end: Instant,
    ) -> usize {
        self.unsettled_until = self.unsettled_until.max(end + REQUEST_TIMEOUT);
        self.begun += 1;
        self.active.push(ActiveFault { number: self.begun, kind, edited_node });
        self.begun
    }

    pub(crate) fn end(&mut self, number: usize) -> Option<ActiveFault<'a>> {
        self.active.extract_if(.., |fault| fault.number == number).next()
    }

    fn kinds(&self) -> impl Iterator<Item = &'a FaultKind> {
        self.active.iter().map(|fault| fault.kind)
    }

    /// Whether a fault of this kind is active, whatever its settings.
    pub(crate) fn is_active(&self, kind: &FaultKind) -> bool {
        self.kinds().any(|own| discriminant(own) == discriminant(kind))
    }

    /// Whether a fault keeps the controller from listing this feed.
    pub(crate) fn prevents_relist(&self, feed: Feed) -> bool {
        self.kinds().any(|kind| match kind {
            FaultKind::MissedEvents(of) | FaultKind::Relist(of) => of.is_none_or(|of| of == feed),
            other => matches!(other, FaultKind::ControllerCrash { .. }),
        })
    }

    /// How far the controller's wall clock is ahead.
    pub(crate) fn clock_skew(&self) -> Span {
        self.kinds().fold(Span::ZERO, |sum, kind| match kind {
            FaultKind::ClockJump(by) => sum + *by,
            _ => sum,
        })
    }

    /// Draws how late an event of this feed is.
    pub(crate) fn draw_lateness(&mut self, feed: Feed) -> Span {
        let limits = self.kinds().filter_map(|kind| match kind {
            FaultKind::LateEvents(of, by) if of.is_none_or(|of| of == feed) => Some(*by),
            _ => None,
        });
        let Some(most) = limits.max() else { return Span::ZERO };
        self.count(Injected::LateEvents);
        self.draw_delay(most)
    }

    fn draw_delay(&mut self, most: Span) -> Span {
        Span::from_millis((most.millis() as f64 * self.chance.uniform()) as i64)
    }

    /// Draws when a request that is made `now` takes effect, and how much later its answer comes.
    pub(crate) fn draw_timing(
        &mut self,
        request: &Decision,
        now: Instant,
        lag: Span,
    ) -> (Instant, Span) {
        let Some(group) = request.action.cloud_group().filter(|_| self.are_scripted) else {
            return (now + lag, Span::ZERO);
        };
        let slowness = self.kinds().filter_map(|kind| match kind {
            FaultKind::SlowCloud(by) => Some(*by),
            _ => None,
        });
        let turn = self.cloud_busy_until.get(group).map_or(now + lag, |&busy| busy.max(now + lag));
        // Time in the queue counts towards the call's limit.
        let length = slowness.max().map_or(Span::ZERO, |by| (by - (turn - now)).max(Span::ZERO));
        if length > Span::ZERO {
            self.count(Injected::SlowCloud);
        }
        let way_there = self.draw_delay(length);
        self.cloud_busy_until.insert(group.clone(), turn + length);
        (turn + way_there, length - way_there)
    }

    pub(crate) fn draw_delivery(&mut self, request: &Decision) -> Delivery {
        if request.action.cloud_group().is_some() && self.is_active(&FaultKind::RefusingCloud) {
            self.count(Injected::RefusingCloud);
            return Delivery::Failed("the cloud refuses every call");
        }
        let failing = |kind: &FaultKind| match kind {
            FaultKind::FailedActions(share) => Some(*share),
            _ => None,
        };
        let unanswered = |kind: &FaultKind| match kind {
            FaultKind::UnansweredActions(share) => Some(*share),
            _ => None,
        };
        if self.draw_hit(Injected::FailedActions, failing) {
            Delivery::Failed("the call failed")
        } else if self.draw_hit(Injected::UnansweredActions, unanswered) {
            Delivery::Unanswered
        } else {
            Delivery::Answered
        }
    }

    fn draw_hit(&mut self, injected: Injected, share_of: fn(&FaultKind) -> Option<f64>) -> bool {
        let share = self.kinds().filter_map(share_of).reduce(f64::max);
        let is_hit = share.is_some_and(|share| self.chance.uniform() < share);
        if is_hit {
            self.count(injected);
        }
        is_hit
    }

    /// Draws whether a request that gets no answer takes effect: either it or its answer was lost.
    pub(crate) fn draw_arrival(&mut self) -> bool {
        self.chance.uniform() < SHARE_THAT_ARRIVES
    }
}
