//! The host stands between the engine and whatever does its I/O: the live loop, or the simulator.
//!
//! A driver passes each [`Input`] to [`Host::receive`], then gives every event from
//! [`Host::next_event`] to [`Host::handle`], and last calls [`Host::take_over`]. The events come out
//! one at a time so that the driver can stamp and record each.
//!
//! Invariants:
//! - The engine hears of every deletion, also of those that a broken watch missed.
//! - The engine gets no report of a cloud group that was read before an outcome it has heard.
//! - A new process fires no timer and repeats no request until it has seen the cluster and the cloud.

mod holds;
mod takeover;
mod unattached;
mod view;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

pub use crate::decision::REQUEST_TIMEOUT;
use crate::model::{FORCED_TAINT, Name, Node, ObjectKey};
use crate::{ActionId, Decision, Engine, Event, Instant, NodeRef, Now, Outcome, Span};
use holds::Holds;
use takeover::Inheritance;
pub use takeover::{InheritedRequest, Takeover};
use unattached::Terminations;
use view::View;
pub use view::Watch;

/// A driver abandons a request after this long, so that none lands after the engine has moved on.
pub const CALL_TIMEOUT: Span = Span::from_millis(REQUEST_TIMEOUT.millis() - 60_000);
/// A driver reports a watch as broken once it has been silent for this long.
pub const WATCH_TIMEOUT: Span = Span::from_secs(60);

/// The value of the forced taint on a Node whose machine the cloud is terminating. The engine never
/// removes that taint to place a pod, and any later leader can find it.
pub const TERMINATING: &str = "terminating";

/// What a driver has learned.
#[derive(Clone, Debug)]
pub enum Input<W> {
    /// This process has started, perhaps with the engine of an earlier one.
    Started,
    /// An event that the engine gets even if it repeats what the engine knows.
    Event(Event),
    /// An event that the engine gets only if it says something new.
    Refresh(Event),
    /// The watch misses changes until it is [`Input::Listed`] or [`Input::CaughtUp`].
    WatchBroke(W),
    /// These are all of the watch's objects, and each has been sent. Any other has been deleted.
    Listed(W, BTreeSet<ObjectKey>),
    /// The watch has sent every change, deletions included.
    CaughtUp(W),
    /// The reports of cloud groups that follow were read from now on.
    CloudReadBegan,
    /// The provider IDs of all machines in a cloud group.
    Machines { cloud_group: Name, machines: BTreeSet<Name> },
    /// Every cloud group that can be read has been reported.
    CloudReadEnded,
    /// Made by [`Input::ended`].
    Ended { id: Option<ActionId>, cloud_group: Option<Name>, outcome: Outcome },
}

impl<W> Input<W> {
    /// The call that carried out `request` has ended.
    pub fn ended(request: &Decision, outcome: Outcome) -> Self {
        Self::Ended { id: request.id, cloud_group: request.action.cloud_group().cloned(), outcome }
    }
}

/// What the engine made of one event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Handled {
    pub decisions: Vec<Decision>,
    /// Whether the event was the timer of a scan.
    pub is_scan: bool,
    /// The positions in `decisions` of the holds that the previous scan gave too.
    pub repeated_holds: Vec<usize>,
}

/// An engine, and what one process knows of its connections. `W` names a watch.
#[derive(Clone, Debug)]
pub struct Host<W> {
    engine: Engine,
    view: View<W>,
    queue: VecDeque<QueuedEvent>,
    holds: Holds,
    terminations: Terminations,
    /// `None` once this process has taken over.
    inheritance: Option<Inheritance>,
    has_read_cloud: bool,
    /// The cloud groups in which a write has ended since the last read began.
    written_during_read: BTreeSet<Name>,
}

#[derive(Clone, Debug)]
struct QueuedEvent {
    event: Event,
    only_if_new: bool,
}

impl<W: Watch> Host<W> {
    pub fn new(engine: Engine, watches: impl IntoIterator<Item = W>) -> Self {
        Self {
            engine,
            view: View::of(watches),
            queue: VecDeque::new(),
            holds: Holds::default(),
            terminations: Terminations::default(),
            inheritance: Some(Inheritance::default()),
            has_read_cloud: false,
            written_during_read: BTreeSet::new(),
        }
    }

    /// The host of the next process, which writes to the same log and so does not repeat its holds.
    #[must_use]
    pub fn successor(&self, engine: Engine) -> Self {
        Self { holds: self.holds.clone(), ..Self::new(engine, self.view.watches()) }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn receive(&mut self, now: Instant, input: Input<W>) {
        debug_assert!(self.queue.is_empty(), "the events of the last input were not handled");
        match input {
            Input::Started => {
                self.inheritance = Some(Inheritance::of(&self.engine, now));
                self.enqueue(Event::Restarted, true);
                if self.view.includes_rollouts() {
                    self.enqueue(Event::DaemonsInView(false), true);
                }
            }
            Input::Event(event) => self.admit(event, false, now),
            Input::Refresh(event) => self.admit(event, true, now),
            Input::WatchBroke(watch) => {
                let event = self.view.mark_stale(watch);
                self.enqueue(event, true);
            }
            Input::Listed(watch, listed) => {
                let is_gone = |key: &ObjectKey| watch.covers(key) && !listed.contains(key);
                for key in self.engine.cluster().keys_where(is_gone) {
                    self.queue
                        .push_back(QueuedEvent { event: Event::Gone(key), only_if_new: false });
                }
                self.mark_current(watch);
            }
            Input::CaughtUp(watch) => self.mark_current(watch),
            Input::CloudReadBegan => self.written_during_read.clear(),
            // A run of writes holds reports back, and new nodes need their group meanwhile.
            Input::Machines { cloud_group, machines } => {
                self.enqueue(self.engine.machines_event(&cloud_group, &machines), true);
            }
            Input::CloudReadEnded => self.has_read_cloud = true,
            Input::Ended { id, cloud_group, outcome } => {
                self.written_during_read.extend(cloud_group);
                if let Some(id) = id {
                    self.enqueue(Event::Outcome(id, outcome), false);
                }
            }
        }
    }

    /// [`Self::receive`] and then [`Self::next_event`]. Most inputs are changes of objects, which
    /// need not pass through the queue.
    #[inline]
    pub fn first_event_of(&mut self, now: Instant, input: Input<W>) -> Option<Event> {
        match input {
            Input::Event(event @ (Event::Seen(_) | Event::Gone(_))) => Some(event),
            other => {
                self.receive(now, other);
                self.next_event()
            }
        }
    }

    /// The next event for [`Self::handle`], which must get it before this is called again.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let QueuedEvent { event, only_if_new } = self.queue.pop_front()?;
            if !only_if_new || self.engine.is_news(&event) {
                return Some(event);
            }
        }
    }

    pub fn handle(&mut self, now: Now, event: Event) -> Handled {
        let is_scan = matches!(event, Event::Timer) && self.engine.is_scan_due(now.instant);
        let decisions = self.engine.handle(now, event);
        let repeated_holds = if is_scan { self.holds.replace(&decisions) } else { Vec::new() };
        Handled { decisions, is_scan, repeated_holds }
    }

    /// `Some` once in each process, as soon as it has seen the cluster and the cloud.
    pub fn take_over(&mut self, now: Instant) -> Option<Takeover> {
        if self.inheritance.is_none() || !self.view.has_been_complete() || self.awaits_cloud() {
            return None;
        }
        Some(self.inheritance.take()?.settle(&self.engine, now))
    }

    /// When [`Event::Timer`] is due.
    pub fn timer(&self) -> Option<Instant> {
        self.engine.timer().filter(|_| self.inheritance.is_none())
    }

    /// Whether every watch is current, apart from those that only rollouts need.
    pub fn is_view_complete(&self) -> bool {
        self.view.is_complete()
    }

    pub fn has_view_been_complete(&self) -> bool {
        self.view.has_been_complete()
    }

    /// Whether the watches that rollouts need are current.
    pub fn are_daemons_in_view(&self) -> bool {
        self.view.has_daemons()
    }

    /// The provider IDs of all Nodes; `None` while some Nodes may be unseen.
    pub fn provider_ids(&self) -> Option<BTreeSet<Name>> {
        let nodes = self.engine.cluster().nodes();
        let ids = nodes.map(|(_, view)| view.node().provider_id.clone());
        self.view.is_complete().then(|| ids.collect())
    }

    /// For a scale-up, the most nodes that its node group may have.
    pub fn max_nodes_for(&self, request: &Decision) -> Option<u32> {
        request.action.nodes_added().filter(|&added| added > 0)?;
        Some(self.engine.limits_of(request.group.as_ref()?)?.max)
    }

    /// The Nodes that a removal has left behind, to be deleted once their machines have shut down.
    pub fn terminating_nodes(&self) -> Vec<NodeRef> {
        let config = self.engine.config();
        if self.awaits_cloud() || !self.view.is_complete() || config.dry_run {
            return Vec::new();
        }
        let is_terminating = |node: &Node| {
            node.taint(FORCED_TAINT).is_some_and(|taint| taint.value == TERMINATING)
                && config.groups.iter().any(|group| !group.dry_mode && group.has_label_of(node))
        };
        let nodes = self.engine.cluster().nodes().map(|(_, view)| &**view.node());
        nodes.filter(|node| is_terminating(node)).map(NodeRef::from).collect()
    }

    /// An agent reads no cloud groups.
    fn awaits_cloud(&self) -> bool {
        !self.has_read_cloud && self.engine.config().agent.is_none()
    }

    fn admit(&mut self, event: Event, only_if_new: bool, now: Instant) {
        match (&event, &mut self.inheritance) {
            // A restored timer is overdue, and would be spent on a view that is still arriving.
            (Event::Timer, Some(_)) => return,
            (Event::CloudGroup(group), _) if self.written_during_read.contains(&group.name) => {
                return;
            }
            (Event::CloudGroup(group), Some(inheritance)) => inheritance.note_size(group),
            (Event::Unattached(report), _)
                if !self.terminations.admit(report, &self.engine, now) =>
            {
                return;
            }
            _ => {}
        }
        self.enqueue(event, only_if_new);
    }

    fn enqueue(&mut self, event: Event, only_if_new: bool) {
        self.queue.push_back(QueuedEvent { event, only_if_new });
    }

    fn mark_current(&mut self, watch: W) {
        if let Some(event) = self.view.mark_current(watch) {
            self.enqueue(event, true);
        }
    }
}
