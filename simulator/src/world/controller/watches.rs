//! The controller's watches, which can be late, silent or broken, and recover by a relist.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::host::WATCH_TIMEOUT;
use ebbtide_engine::model::Object;
use ebbtide_engine::{Event, Instant, Span};

use super::Controller;
use crate::autoscaler::Input;
use crate::scenario::Feed;
use crate::world::api_server::ApiServer;
use crate::world::context::Context;
use crate::world::events::WorldEvent;
use crate::world::faults::Injected;
use crate::world::pod::Stage;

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

impl Controller<'_> {
    /// The first list is over.
    pub(crate) fn start_watching(&mut self, ctx: &mut Context<'_>) {
        for feed in Feed::each(None) {
            self.send(ctx, Input::CaughtUp(feed));
        }
        self.is_watching = true;
    }

    /// Sends a change of an object down its watch.
    pub(crate) fn watch(&mut self, ctx: &mut Context<'_>, event: Event) {
        let lag = ctx.scenario.settings.watch_lag;
        let is_direct = !self.is_watching || (lag == Span::ZERO && !ctx.faults.are_scripted());
        let feed = match &event {
            Event::Seen(object) if !is_direct => Feed::of(&object.key()),
            Event::Gone(key) if !is_direct => Feed::of(key),
            _ => return self.send(ctx, Input::Event(event)),
        };
        let watch = &mut self.watches[feed as usize];
        if watch.state != State::Open {
            if !self.is_down {
                ctx.faults.count(Injected::MissedEvents);
            }
            return;
        }
        let lag = lag + ctx.faults.draw_lateness(feed);
        if lag == Span::ZERO && watch.on_the_way == 0 {
            return self.send_perhaps_twice(ctx, Input::Event(event));
        }
        watch.on_the_way += 1;
        watch.last_arrival = watch.last_arrival.max(ctx.now + lag);
        let arrival = WorldEvent::WatchDelivers(feed, watch.connection, Box::new(event));
        ctx.queue.add(watch.last_arrival, arrival);
    }

    pub(crate) fn deliver(
        &mut self,
        ctx: &mut Context<'_>,
        feed: Feed,
        connection: u32,
        event: Event,
    ) {
        let watch = &mut self.watches[feed as usize];
        if watch.connection == connection {
            watch.on_the_way -= 1;
            self.send_perhaps_twice(ctx, Input::Event(event));
        }
    }

    pub(crate) fn silence_watch(&mut self, ctx: &mut Context<'_>, feed: Feed) {
        let watch = &mut self.watches[feed as usize];
        if watch.state == State::Open {
            watch.state = State::Silent;
            ctx.schedule_in(WATCH_TIMEOUT, WorldEvent::WatchTimesOut(feed, watch.connection));
        }
    }

    pub(crate) fn time_out_watch(&mut self, ctx: &mut Context<'_>, feed: Feed, connection: u32) {
        if self.watches[feed as usize].connection == connection {
            self.break_watch(ctx, feed);
        }
    }

    pub(crate) fn break_watch(&mut self, ctx: &mut Context<'_>, feed: Feed) {
        self.watches[feed as usize].cut();
        self.send(ctx, Input::WatchBroke(feed));
    }

    /// Lists each feed whose watch is not open, unless a fault still prevents that.
    pub(crate) fn relist(&mut self, ctx: &mut Context<'_>) {
        for feed in Feed::each(None) {
            if self.watches[feed as usize].state != State::Open && !ctx.faults.prevents_relist(feed)
            {
                self.break_watch(ctx, feed);
                self.list(ctx, feed);
            }
        }
    }

    fn list(&mut self, ctx: &mut Context<'_>, feed: Feed) {
        ctx.faults.count(Injected::Relist);
        self.watches[feed as usize].state = State::Open;
        let listed = ctx.api.cluster.objects().filter(|object| Feed::of(&object.key()) == feed);
        let listed = Vec::from_iter(listed.map(|object| as_published(&ctx.api, object)));
        let keys = BTreeSet::from_iter(listed.iter().map(Object::key));
        for object in listed {
            self.send(ctx, Input::Refresh(Event::Seen(object)));
        }
        self.send(ctx, Input::Listed(feed, keys));
    }
}

/// The object without a binding that only the scheduler knows of.
fn as_published(api: &ApiServer, mut object: Object) -> Object {
    if let Object::Pod(pod) = &mut object
        && let Some(record) = api.pods.get(&pod.uid).filter(|record| record.stage == Stage::Binding)
    {
        let pod = Arc::make_mut(pod);
        pod.nominated = pod.node.take().filter(|_| record.is_nominated);
    }
    object
}
