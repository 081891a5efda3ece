//! The controller's watches, which can be late, silent or broken, and recover by a relist.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::host::WATCH_TIME_OUT;
use ebbtide_engine::model::Object;
use ebbtide_engine::{Event, Instant, Span};

use super::World;
use super::events::WorldEvent;
use super::faults::Injected;
use super::pods::Stage;
use crate::autoscaler::Input;
use crate::scenario::{FaultKind, Feed};

/// By [`Feed`].
pub(super) type Watches = [Watch; Feed::ALL.len()];

#[derive(Default)]
pub(super) struct Watch {
    state: State,
    /// What was sent over an earlier connection never arrives.
    connection: u32,
    on_the_way: u32,
    last_arrival: Instant,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// It is dead, and the controller does not know yet.
    Silent,
    Broken,
}

impl Watch {
    pub(super) fn cut(&mut self) {
        *self = Self { state: State::Broken, connection: self.connection + 1, ..Self::default() };
    }
}

impl World<'_> {
    /// Sends an event down the watch.
    pub(super) fn tell(&mut self, event: Event) {
        self.tell_agents(&event);
        let mut lag = self.scenario.settings.watch_lag;
        let feed = match &event {
            _ if !self.controller.watching => return self.send_input(Input::Event(event)),
            _ if lag == Span::ZERO && !self.faults.are_scripted => {
                return self.send_input(Input::Event(event));
            }
            Event::Seen(object) => Feed::of(&object.key()),
            Event::Gone(key) => Feed::of(key),
            _ => return self.send_input(Input::Event(event)),
        };
        if self.watches[feed as usize].state != State::Open {
            if !self.controller.is_down {
                self.faults.count(Injected::MissedEvents);
            }
            return;
        }
        let lateness = self.faults.standing().filter_map(|kind| match kind {
            FaultKind::LateEvents(of, by) if of.is_none_or(|of| of == feed) => Some(*by),
            _ => None,
        });
        if let Some(most) = lateness.max() {
            self.faults.count(Injected::LateEvents);
            lag = lag + self.faults.draw_delay(most);
        }
        let watch = &mut self.watches[feed as usize];
        if lag == Span::ZERO && watch.on_the_way == 0 {
            return self.send_perhaps_twice(Input::Event(event));
        }
        watch.on_the_way += 1;
        watch.last_arrival = watch.last_arrival.max(self.now + lag);
        let arrival = WorldEvent::WatchDelivers(feed, watch.connection, Box::new(event));
        self.queue.add(watch.last_arrival, arrival);
    }

    pub(super) fn deliver(&mut self, feed: Feed, connection: u32, event: Event) {
        let watch = &mut self.watches[feed as usize];
        if watch.connection == connection {
            watch.on_the_way -= 1;
            self.send_perhaps_twice(Input::Event(event));
        }
    }

    pub(super) fn send_perhaps_twice(&mut self, input: Input) {
        if self.faults.standing().any(|kind| matches!(kind, FaultKind::RepeatedEvents)) {
            self.faults.count(Injected::RepeatedEvents);
            self.send_input(input.clone());
        }
        self.send_input(input);
    }

    pub(super) fn silence_watch(&mut self, feed: Feed) {
        let watch = &mut self.watches[feed as usize];
        if watch.state == State::Open {
            watch.state = State::Silent;
            self.queue.add(
                self.now + WATCH_TIME_OUT,
                WorldEvent::SilenceIsNoticed(feed, watch.connection),
            );
        }
    }

    pub(super) fn notice_silence(&mut self, feed: Feed, connection: u32) {
        if self.watches[feed as usize].connection == connection {
            self.break_watch(feed);
        }
    }

    pub(super) fn break_watch(&mut self, feed: Feed) {
        self.watches[feed as usize].cut();
        self.send_input(Input::WatchBroke(feed));
    }

    /// Lists each feed that is not open, unless a fault still stands in the way.
    pub(super) fn mend_watches(&mut self) {
        for feed in Feed::each(None) {
            let is_held = self.faults.standing().any(|kind| match kind {
                FaultKind::MissedEvents(of) | FaultKind::Relist(of) => {
                    of.is_none_or(|of| of == feed)
                }
                other => matches!(other, FaultKind::ControllerCrash { .. }),
            });
            if !is_held && self.watches[feed as usize].state != State::Open {
                self.break_watch(feed);
                self.list(feed);
            }
        }
    }

    fn list(&mut self, feed: Feed) {
        self.faults.count(Injected::Relist);
        self.watches[feed as usize].state = State::Open;
        let is_of_the_feed = |object: &Object| Feed::of(&object.key()) == feed;
        let listed =
            self.cluster.objects().filter(is_of_the_feed).map(|object| self.as_stored(object));
        let listed = Vec::from_iter(listed);
        let keys = BTreeSet::from_iter(listed.iter().map(Object::key));
        for object in listed {
            self.send_input(Input::Refresh(Event::Seen(object)));
        }
        self.send_input(Input::Listed(feed, keys));
    }

    /// Without a binding that only the scheduler knows of.
    fn as_stored(&self, mut object: Object) -> Object {
        if let Object::Pod(pod) = &mut object
            && self.pods.get(&pod.uid).is_some_and(|state| state.stage == Stage::Binding)
        {
            let pod = Arc::make_mut(pod);
            pod.nominated = pod.node.take().filter(|_| self.nominees.contains_key(&pod.uid));
        }
        object
    }
}
