//! The loop that owns the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::Group;
use ebbtide_engine::model::{Name, ObjectKey};
use ebbtide_engine::{Action, Decision, Engine, Event, Outcome, Span};
use ebbtide_formats::manifests::{Calendar, Settings};
use ebbtide_remote::{Effect, Fault};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use crate::actions::Actions;
use crate::announce::Announcer;
use crate::clock::{Clock, sleep_until};
use crate::hands::Origin;
use crate::inbox::Input;
use crate::metrics::Metrics;
use crate::recorder::Recorder;
use crate::view::View;

/// Timers and released requests get their turn after this many inputs.
const INPUTS_AT_ONCE: usize = 256;
/// How long actions under way may take, once the process is asked to stop.
const TIME_TO_FINISH: Duration = Duration::from_secs(5);

pub(crate) struct Host {
    pub engine: Engine,
    pub clock: Clock,
    pub view: View,
    pub announcer: Announcer,
    pub recorder: Recorder,
    pub actions: Actions,
    pub metrics: Arc<Metrics>,
    pub settings: watch::Receiver<Settings>,
    pub prompt_poller: Arc<Notify>,
    /// By cloud group, when the last write ended.
    pub last_writes: BTreeMap<Name, Instant>,
    /// Until the cloud groups have been read once.
    pub awaits_cloud: bool,
}

impl Host {
    pub(crate) async fn run(
        mut self,
        config: Event,
        mut inbox: mpsc::Receiver<Input>,
        stop: impl Future<Output = ()>,
    ) {
        self.recorder.flush(self.clock.now(), &self.engine);
        let mut inherited: Vec<Decision> =
            self.engine.unanswered(self.clock.now().instant).cloned().collect();
        self.tell(Event::Restarted);
        self.tell(config);
        if self.engine.config().agent.is_none() {
            self.tell(Event::DaemonsInView(false));
        }

        let (mut stop, mut calendar_due) = (std::pin::pin!(stop), self.consult_calendar());
        let mut changes = self.settings.clone();
        loop {
            // A restored timer is overdue, and would be spent on a view that is still arriving.
            let is_informed = self.view.has_been_complete() && !self.awaits_cloud;
            if is_informed {
                inherited.drain(..).for_each(|request| self.start(&request, Origin::Journal));
            }
            let timer =
                self.engine.timer().filter(|_| is_informed).map(|due| self.clock.moment_of(due));
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = sleep_until(timer) => self.tell(Event::Timer),
                () = sleep_until(calendar_due) => calendar_due = self.consult_calendar(),
                Ok(()) = changes.changed() => calendar_due = self.consult_calendar(),
                () = self.step(&mut inbox) => {}
            }
        }

        let deadline = Instant::now() + TIME_TO_FINISH;
        while (self.actions.under_way() > 0 || self.recorder.holds_requests())
            && tokio::time::timeout_at(deadline, self.step(&mut inbox)).await.is_ok()
        {}
        let _ = tokio::time::timeout(TIME_TO_FINISH, self.recorder.close()).await;
    }

    /// Returns when to do so again. That is soon, since the wall clock may jump.
    fn consult_calendar(&mut self) -> Option<Instant> {
        let (calendar, now) = (Calendar::of(&self.settings.borrow().config), self.clock.now());
        self.tell(calendar.event(now.wall));
        let wait = calendar.next_change(now.wall)?.min(Span::from_secs(60));
        Some(self.clock.moment_of(now.instant + wait))
    }

    /// It may be cancelled: nothing is awaited after something has been taken in.
    async fn step(&mut self, inbox: &mut mpsc::Receiver<Input>) {
        self.recorder.flush(self.clock.now(), &self.engine);
        let mut inputs = Vec::new();
        tokio::select! {
            biased;
            requests = self.recorder.released() => {
                requests.iter().for_each(|request| self.start(request, Origin::ThisProcess));
            }
            Ok(()) = self.settings.changed() => {
                let config = self.settings.borrow().config.clone();
                self.tell(Event::Config(Arc::new(config)));
                self.prompt_poller.notify_one();
            }
            _ = inbox.recv_many(&mut inputs, INPUTS_AT_ONCE) => {
                inputs.into_iter().for_each(|input| self.take(input));
            }
        }
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Change(change, arrived) => {
                self.view
                    .events(change, &self.engine)
                    .into_iter()
                    .for_each(|event| self.tell(event));
                self.metrics.event_lag.observe(arrived.elapsed().as_secs_f64());
            }
            Input::CloudGroups(groups, began) => {
                self.awaits_cloud = false;
                for Group { report, machines, .. } in groups {
                    // A run of writes holds reports back, and new nodes need their group meanwhile.
                    self.tell(self.engine.machines_event(&report.name, &machines));
                    if self.last_writes.get(&report.name).is_none_or(|ended| *ended < began) {
                        self.tell(Event::CloudGroup(Arc::new(report)));
                    }
                }
            }
            Input::Notices(source, notices) => {
                self.tell(Event::Notices { source: source.into(), notices })
            }
            Input::LoadBalancers(are_in_use) => self.tell(Event::LoadBalancers(are_in_use)),
            Input::Ended(request, result) => {
                self.actions.note_end();
                self.end(&request, result);
            }
            Input::Question(question) => question(self),
        }
    }

    fn tell(&mut self, event: Event) {
        if !self.engine.is_news(&event) {
            return;
        }
        if self.view.has_been_complete() {
            self.announcer.before(&event, &self.engine);
        }
        self.update_cloud_view(&event);
        let due = self.engine.timer().filter(|_| event == Event::Timer);
        let now = self.clock.read_for_event(due);
        let is_scan = event == Event::Timer && self.engine.is_scan_due(now.instant);
        let decisions = self.engine.handle(now, event.clone());
        self.metrics.events.inc();
        if decisions.iter().any(|decision| !matches!(decision.action, Action::SetTimer(_))) {
            self.announcer.decided(&decisions, is_scan, &self.engine);
        }
        self.recorder.record(now, event, decisions);
    }

    /// Passes on what changes which machines have Nodes. The engine has not taken `event` in yet.
    fn update_cloud_view(&self, event: &Event) {
        match event {
            Event::ViewComplete => self.prompt_poller.notify_one(),
            Event::Gone(ObjectKey::Node(name)) => {
                let view = self.engine.cluster().node(name);
                if let Some((launches, view)) = self.actions.launches().zip(view) {
                    launches.note_deleted_node(&view.node().provider_id);
                }
            }
            _ => {}
        }
    }

    fn start(&mut self, request: &Decision, origin: Origin) {
        if let Err(fault) = self.actions.start(request, origin, self.max_nodes_for(request)) {
            self.end(request, Err(fault));
        }
    }

    /// For a launch, the limit that is in force for its node group.
    fn max_nodes_for(&self, request: &Decision) -> Option<u32> {
        request.action.nodes_added().filter(|&added| added > 0)?;
        let mut groups = self.engine.groups().into_iter();
        Some(groups.find(|group| Some(&group.name) == request.group.as_ref())?.limits?.max)
    }

    fn end(&mut self, request: &Decision, result: Result<(), Fault>) {
        if let Some(name) = request.action.cloud_group() {
            self.last_writes.insert(name.clone(), Instant::now());
            self.prompt_poller.notify_one();
        }
        self.announcer.ended(request, &result);
        let is_a_rollouts = request.reason.is_for_a_rollout();
        let is_a_drains = request.action.eviction().is_some() && !is_a_rollouts;
        let outcome = match result {
            Ok(()) => Outcome::Done,
            Err(fault) if is_a_drains && fault.effect != Effect::Refused => {
                Outcome::Deferred(fault.to_string().into())
            }
            Err(fault) if fault.effect == Effect::Unknown => return,
            Err(fault) if is_a_rollouts && fault.effect == Effect::Deferred => {
                Outcome::Deferred(fault.to_string().into())
            }
            Err(fault) => Outcome::Failed(fault.to_string().into()),
        };
        request.id.into_iter().for_each(|id| self.tell(Event::Outcome(id, outcome.clone())));
    }

    /// Of all Nodes; `None` while some may be unseen.
    pub(crate) fn provider_ids(&self) -> Option<BTreeSet<Name>> {
        let nodes = self.engine.cluster().nodes();
        self.view
            .is_complete()
            .then(|| nodes.map(|(_, view)| view.node().provider_id.clone()).collect())
    }
}
