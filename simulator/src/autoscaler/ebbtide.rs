//! A process of Ebbtide, controller or agent: the host and the engine that run in a cluster.

use ebbtide_engine::host::{Handled, Host, Watch};
use ebbtide_engine::model::{Node, ObjectKey};
use ebbtide_engine::{Action, Decision, Engine, Event, Instant, Now, Reason, Span};

use super::{Autoscaler, Input, Reaction, Scan, Skipped};
use crate::Observer;
use crate::scenario::Feed;

/// What one scan only notes down shows in the next, so a copy is tried at this many in a row.
const SCANS_TRIED: i64 = 3;

pub(crate) struct Ebbtide {
    host: Host<Feed>,
}

impl Watch for Feed {
    fn covers(self, key: &ObjectKey) -> bool {
        Self::of(key) == self
    }

    fn is_for_rollouts(self) -> bool {
        self == Self::Daemons
    }
}

impl Ebbtide {
    pub(crate) fn watching(feeds: impl IntoIterator<Item = Feed>) -> Self {
        Self { host: Host::new(Engine::default(), feeds) }
    }

    pub(crate) fn is_timer_due(&self, now: Instant) -> bool {
        self.host.timer().is_some_and(|due| due <= now)
    }

    /// Whether it has no timer, awaits no outcome, and sees no node that is `marked`.
    pub(crate) fn is_idle(&self, now: Instant, marked: impl Fn(&Node) -> bool) -> bool {
        let engine = self.host.engine();
        engine.timer().is_none()
            && engine.unanswered(now).next().is_none()
            && !engine.cluster().nodes().any(|(_, view)| marked(view.node()))
    }
}

impl Autoscaler for Ebbtide {
    fn handle(&mut self, now: Now, input: Input, observer: &mut dyn Observer) -> Reaction {
        if let Input::Started = input {
            observer.restart(now, self.host.engine());
        }
        let mut reaction = Reaction::default();
        let mut next = self.host.first_event_of(now.instant, input);
        while let Some(event) = next {
            let copy = observer.wants_events().then(|| event.clone());
            let handled = self.host.handle(now, event);
            if let Some(event) = copy {
                observer.event(now, &event, &handled.decisions, self.host.engine());
            }
            reaction.add(handled);
            next = self.host.next_event();
        }
        if let Some(takeover) = self.host.take_over(now.instant) {
            reaction.inherited = takeover.requests;
            reaction.timer = takeover.timer;
        }
        reaction
    }

    fn crash(&mut self, has_journal: bool) {
        let engine = match has_journal {
            true => Engine::restore(self.host.engine().checkpoint()),
            false => Engine::default(),
        };
        self.host = self.host.successor(engine);
    }

    /// An idle engine has only deadlines left, and what is due stays due. So if a copy of it finds
    /// nothing to do at a later scan, it would have found nothing at those between.
    fn skip_idle_scans(&mut self, first: Now, until: Instant, fewest: i64) -> Option<Skipped> {
        if !self.host.engine().is_scan_due(first.instant) {
            return None;
        }
        let interval = self.host.engine().config().scan_interval;
        let time_of = |scan: i64| {
            let wait = Span::from_millis(scan * interval.millis());
            Now { instant: first.instant + wait, wall: first.wall + wait }
        };
        let until = self.host.engine().next_policy_timer().map_or(until, |at| at.min(until));
        let mut last = ((until - first.instant).millis() - 1) / interval.millis();
        while last >= fewest {
            let mut copy = self.host.clone();
            let is_idle = (last + 1 - SCANS_TRIED..=last).map(time_of).all(|now| {
                let mut reaction = Reaction::default();
                reaction.add(copy.handle(now, Event::Timer));
                reaction.decisions.is_empty() && reaction.timer == Some(now.instant + interval)
            });
            if is_idle {
                self.host = copy;
                let last_scan = time_of(last).instant;
                let next_scan = last_scan + interval;
                return Some(Skipped { scans: last as u64 + 1, last_scan, next_scan });
            }
            last /= 2;
        }
        None
    }
}

impl Reaction {
    fn add(&mut self, handled: Handled) {
        self.events += 1;
        if handled.is_scan {
            let holds = handled.decisions.iter().filter(|decision| is_back_off(decision));
            let backed_off = holds.filter_map(|hold| hold.group.clone()).collect();
            self.scan = Some(Scan { backed_off });
        }
        for (position, decision) in handled.decisions.into_iter().enumerate() {
            if let Action::SetTimer(at) = decision.action {
                self.timer = Some(at);
            } else if !handled.repeated_holds.contains(&position) {
                self.decisions.push(decision);
            }
        }
    }
}

fn is_back_off(decision: &Decision) -> bool {
    matches!(
        (&decision.action, &decision.reason),
        (Action::Hold(None), Reason::GroupBackedOff { .. })
    )
}
