//! The loop that drives the engine's host with the clock, the inbox and the journal.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::Group;
use ebbtide_engine::host::{Host, InheritedRequest, Input};
use ebbtide_engine::model::ObjectKey;
use ebbtide_engine::{Action, Decision, Event, Outcome, Span};
use ebbtide_formats::manifests::{Calendar, Settings};
use ebbtide_remote::Fault;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use crate::actions::Actions;
use crate::announce::Announcer;
use crate::clock::{Clock, sleep_until};
use crate::inbox::Message;
use crate::metrics::Metrics;
use crate::recorder::Recorder;
use crate::snapshot::Snapshot;
use crate::watches::{KindWatch, Watches};

/// Timers and released requests get their turn after this many messages.
const MESSAGES_AT_ONCE: usize = 256;
/// How long actions under way may take, once the process is asked to stop.
const TIME_TO_FINISH: Duration = Duration::from_secs(5);

pub(crate) struct EventLoop {
    pub host: Host<KindWatch>,
    pub clock: Clock,
    pub watches: Watches,
    pub announcer: Announcer,
    pub recorder: Recorder,
    pub actions: Actions,
    pub metrics: Arc<Metrics>,
    pub settings: watch::Receiver<Settings>,
    pub wake_poller: Arc<Notify>,
}

impl EventLoop {
    pub(crate) async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Message>,
        stop: impl Future<Output = ()>,
    ) {
        self.recorder.flush(self.clock.now(), self.host.engine());
        self.send(Input::Started);
        self.send_config();

        let mut stop = std::pin::pin!(stop);
        let mut calendar_due = self.send_schedules();
        let mut changes = self.settings.clone();
        loop {
            let timer = self.host.timer().map(|due| self.clock.moment_of(due));
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = sleep_until(timer) => self.send(Input::Event(Event::Timer)),
                () = sleep_until(calendar_due) => calendar_due = self.send_schedules(),
                Ok(()) = changes.changed() => calendar_due = self.send_schedules(),
                () = self.step(&mut inbox) => {}
            }
        }

        let deadline = Instant::now() + TIME_TO_FINISH;
        while (self.actions.under_way() > 0 || self.recorder.holds_requests())
            && tokio::time::timeout_at(deadline, self.step(&mut inbox)).await.is_ok()
        {}
        let _ = tokio::time::timeout(TIME_TO_FINISH, self.recorder.close()).await;
    }

    fn send_config(&mut self) {
        let config = Arc::new(self.settings.borrow().config.clone());
        self.send(Input::Refresh(Event::Config(config)));
    }

    /// Returns when to send them again. That is soon, since the wall clock may jump.
    fn send_schedules(&mut self) -> Option<Instant> {
        let calendar = Calendar::of(&self.settings.borrow().config);
        let now = self.clock.now();
        self.send(Input::Refresh(calendar.event(now.wall)));
        let wait = calendar.next_change(now.wall)?.min(Span::from_secs(60));
        Some(self.clock.moment_of(now.instant + wait))
    }

    /// A step is safe to cancel, since it awaits nothing after it has received something.
    async fn step(&mut self, inbox: &mut mpsc::Receiver<Message>) {
        let began = Instant::now();
        self.recorder.flush(self.clock.now(), self.host.engine());
        self.time_event(began);
        let mut messages = Vec::new();
        tokio::select! {
            biased;
            requests = self.recorder.released() => {
                requests.iter().for_each(|request| self.start(request));
            }
            Ok(()) = self.settings.changed() => {
                self.send_config();
                self.wake_poller.notify_one();
            }
            _ = inbox.recv_many(&mut messages, MESSAGES_AT_ONCE) => {
                messages.into_iter().for_each(|message| self.receive(message));
            }
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Change(change, arrived) => {
                let input = self.watches.input(change);
                self.send(input);
                self.metrics.event_lag.observe(arrived.elapsed().as_secs_f64());
            }
            Message::CloudReadBegan => self.send(Input::CloudReadBegan),
            Message::CloudGroups(groups) => {
                for Group { report, machines, .. } in groups {
                    self.send(Input::Machines { cloud_group: report.name.clone(), machines });
                    self.send(Input::Refresh(Event::CloudGroup(Arc::new(report))));
                }
                self.send(Input::CloudReadEnded);
            }
            Message::Event(event) => self.send(Input::Refresh(event)),
            Message::Ended(request, result) => {
                self.actions.note_end();
                self.end(&request, result.map_or_else(Fault::into_outcome, |()| Outcome::Done));
            }
            Message::Question(question) => question(&Snapshot {
                host: &self.host,
                now: self.clock.now(),
                last_decisions: &self.announcer.last,
                actions_under_way: self.actions.under_way(),
            }),
        }
    }

    fn send(&mut self, input: Input<KindWatch>) {
        let began = Instant::now();
        let now = self.clock.instant();
        self.host.receive(now, input);
        self.time_event(began);
        while let Some(event) = self.host.next_event() {
            self.handle(event);
        }
        let Some(takeover) = self.host.take_over(now) else { return };
        for InheritedRequest { request, outcome } in takeover.requests {
            match outcome {
                Some(outcome) => self.end(&request, outcome),
                None => self.start(&request),
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let began = Instant::now();
        self.before_handling(&event);
        let due = self.host.timer().filter(|_| event == Event::Timer);
        let now = self.clock.read_for_event(due);
        let handled = self.host.handle(now, event.clone());
        self.metrics.events.inc();
        if handled.decisions.iter().any(|decision| !matches!(decision.action, Action::SetTimer(_)))
        {
            self.announcer.decided(&handled, self.host.engine());
        }
        self.recorder.record(now, event, handled.decisions);
        self.time_event(began);
    }

    fn time_event(&self, began: Instant) {
        let longest = &self.metrics.longest_event;
        longest.set(longest.get().max(began.elapsed().as_secs_f64()));
    }

    /// Does what needs the view as it was before `event`.
    fn before_handling(&self, event: &Event) {
        let engine = self.host.engine();
        match event {
            Event::Seen(object) if self.host.has_view_been_complete() => {
                self.announcer.time_registration(object, engine);
            }
            Event::Gone(ObjectKey::Node(name)) => {
                let view = engine.cluster().node(name);
                if let Some((launches, view)) = self.actions.launches().zip(view) {
                    launches.note_deleted_node(&view.node().provider_id);
                }
            }
            Event::ViewComplete => {
                tracing::info!("the view of the cluster is complete");
                // Only now can the poller tell which machines have no Node.
                self.wake_poller.notify_one();
            }
            Event::DaemonsInView(true) => tracing::info!("the view of the daemons is complete"),
            _ => {}
        }
    }

    fn start(&mut self, request: &Decision) {
        if let Err(fault) = self.actions.start(request, self.host.max_nodes_for(request)) {
            self.end(request, fault.into_outcome());
        }
    }

    fn end(&mut self, request: &Decision, outcome: Outcome) {
        if request.action.cloud_group().is_some() {
            self.wake_poller.notify_one();
        }
        self.announcer.ended(request, &outcome);
        self.send(Input::ended(request, outcome));
    }
}
