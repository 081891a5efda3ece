//! The termination concern, as a node's agent runs it: mark the Node, drain it, and tell the cloud.
//! `docs/reference/node-agent.md` describes it. The controller's side is in `scaling::replace`.

mod marks;
mod notices;

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{Name, Node, Notice, NoticeKind, Urgency};
use crate::removal::{self, Drain, Manner, Progress, Removal, Verdict};
use crate::{Action, AgentConfig, Decision, Engine, Instant, NodeMark, Now, Outcome, Reason, Span};
use marks::Marks;
use notices::{Held, LAST_MOMENTS, Notices};

/// Kept free for a reboot, if that is at most half of the time left.
const REBOOT_RESERVE: Span = Span::from_secs(60);
/// The longest that a reboot waits to be noted on the Node, and the pause between approvals.
const PATIENCE: Span = Span::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AgentMemory {
    notices: Notices,
    marks: Marks,
    /// Whether this process has read the Node's announcements. From then on, a stale view stops nothing.
    has_begun: bool,
    /// The notice's deadline that the drain under way was planned for.
    planned_for: Option<Instant>,
    /// The notice's deadline for which late pods have had a drain of their own.
    #[serde(default)]
    swept_for: Option<Instant>,
    last_approval: Option<Instant>,
    pub wake: Option<Instant>,
}

/// One look at the agent's node. It has the agent's memory meanwhile.
struct Agent<'a> {
    engine: &'a mut Engine,
    memory: AgentMemory,
    config: &'a AgentConfig,
    now: Now,
    decisions: &'a mut Vec<Decision>,
}

impl AgentMemory {
    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub(crate) fn await_a_view(&mut self) {
        (self.has_begun, self.wake) = (false, None);
    }

    pub(crate) fn is_news(&self, source: &Name, notices: &[Notice]) -> bool {
        self.notices.is_news(source, notices)
    }

    pub(crate) fn hear(&mut self, source: &Name, notices: Vec<Notice>, now: Now) {
        self.notices.hear(source, notices, now);
    }

    pub(crate) fn answered(&mut self, action: &Action, outcome: &Outcome) {
        match action {
            _ if *outcome != Outcome::Done => {}
            Action::Announce { flag: Some((_, value)), .. } => self.marks.flag = Some(*value),
            Action::Approve { source, id, .. } => {
                self.notices
                    .get_mut(source, id)
                    .into_iter()
                    .for_each(|held| held.is_approved = true);
            }
            _ => {}
        }
    }
}

/// Does what the notices call for now. It is cheap, and follows every event.
pub(crate) fn attend(engine: &mut Engine, now: Now, decisions: &mut Vec<Decision>) {
    let config = engine.memory.config.clone();
    let Some(own) = config
        .agent
        .as_ref()
        .filter(|_| engine.memory.agent.has_begun || engine.memory.view_complete)
    else {
        return;
    };
    let node = engine.cluster.node(&own.node).map(|view| view.node().clone());
    let mut memory = core::mem::take(&mut engine.memory.agent);
    if !core::mem::replace(&mut memory.has_begun, true) {
        memory.notices.recall(node.as_ref().map_or(&[], |node| &node.notices), now);
    }
    memory.wake = None;
    let mut agent = Agent { engine, memory, config: own, now, decisions };
    agent.weigh(node.as_deref());
    match &node {
        Some(node) => {
            agent.keep_marks(node);
            agent.drain(node);
            if agent.reopen_for_late_pods(node) {
                agent.drain(node);
            }
            agent.conclude(Some(node));
            agent.keep_marks(node);
        }
        // The controller has removed it, and a lifecycle hook may be all that keeps the machine.
        None => {
            agent.note_drained();
            agent.conclude(None);
        }
    }
    agent.engine.memory.agent = agent.memory;
}

impl Agent<'_> {
    fn wake_at(&mut self, moment: Option<Instant>) {
        self.memory.wake = self.memory.wake.into_iter().chain(moment).min();
    }

    fn note(&mut self, reason: Reason) {
        let action = Action::Note(Some(self.config.node.clone()));
        self.decisions.push(Decision { id: None, group: None, action, reason });
    }

    fn request(&mut self, action: Action, reason: Reason) {
        let mut decision = Decision { id: None, group: None, action, reason };
        self.engine.memory.requests.issue(&mut decision, self.now.instant);
        self.decisions.push(decision);
    }

    fn weigh(&mut self, node: Option<&Node>) {
        let (config, now) = (self.engine.memory.config.clone(), self.now);
        let boot_id = node.map(|node| node.boot_id.clone()).unwrap_or_default();
        let has_accelerators = node.is_some_and(Node::has_accelerators);
        let changes = self
            .memory
            .notices
            .all_mut()
            .filter_map(|held| held.weigh(&config.notices, &boot_id, has_accelerators, now));
        let next_change = changes.min();
        self.wake_at(next_change);
        let unreported = self.memory.notices.all_mut().filter(|held| !held.is_reported);
        let report = |held: &mut Held| {
            held.is_reported = true;
            held.reason(now.instant)
        };
        Vec::from_iter(unreported.map(report)).into_iter().for_each(|reason| self.note(reason));
    }

    fn reboots_for(&self, held: &Held) -> bool {
        let is_the_clouds_to_do = held.awaits_approval() || held.is_approved;
        self.config.reboots
            && held.shown.kind == NoticeKind::Maintenance
            && held.shown.urgency == Urgency::Imminent
            // Two sources may tell of the same maintenance.
&& !self.memory.notices.all().any(|other| other.shown.rebooted && other.shown.urgency == Urgency::Imminent)
            && !is_the_clouds_to_do
    }

    /// The notice that calls for a drain, with its deadline if it overrides protections.
    fn cause_to_drain(&self) -> Option<(&Held, Option<Instant>)> {
        let of =
            |urgency| self.memory.notices.all().filter(move |held| held.shown.urgency == urgency);
        // One that is past and that its source has not confirmed is most likely from before a reboot.
        let stands = |held: &&Held| held.told.is_some() || held.deadline > Some(self.now.instant);
        if of(Urgency::Imminent).next().is_some() {
            let first = of(Urgency::Imminent)
                .filter(stands)
                .filter(|held| !held.shown.drained)
                .min_by_key(|held| held.deadline)?;
            return Some((first, first.deadline.or(Some(self.now.instant))));
        }
        let on_advice = self.engine.memory.config.notices.drain_on_advice;
        of(Urgency::Advisory)
            .find(|held| on_advice || held.shown.kind != NoticeKind::Rebalance)
            .map(|held| (held, None))
    }

    fn manner(&self, held: &Held, deadline: Option<Instant>) -> Manner {
        let now = self.now.instant;
        match deadline {
            None => Manner::Lenient,
            Some(deadline) if deadline <= now => Manner::Forced(now + LAST_MOMENTS),
            Some(deadline)
                if self.reboots_for(held) && deadline - now >= REBOOT_RESERVE + REBOOT_RESERVE =>
            {
                Manner::Forced(deadline - REBOOT_RESERVE)
            }
            Some(deadline) => Manner::Forced(deadline),
        }
    }

    fn end_drain(&mut self, node: &Node, verdict: Verdict, cause: Option<Name>) {
        let engine = &mut *self.engine;
        if engine
            .memory
            .tracker
            .end(&node.uid, (verdict, cause.clone()), &engine.cluster, self.now)
            .is_some()
        {
            self.note(Reason::DrainEnded { verdict, cause });
        }
    }

    fn drain(&mut self, node: &Node) {
        let now = self.now;
        let has_time = self.cause_to_drain().is_some_and(|(held, _)| held.leaves_time_to_finish());
        let wanted = self
            .cause_to_drain()
            .map(|(held, end)| (held.reason(now.instant), self.manner(held, end), end));
        let Some((reason, manner, deadline)) = wanted else {
            return self.end_drain(
                node,
                Verdict::Abandoned,
                Some("the notice is withdrawn".into()),
            );
        };
        let is_new_plan = core::mem::replace(&mut self.memory.planned_for, deadline) != deadline;
        let tracker = &mut self.engine.memory.tracker;
        match (tracker.get_mut(&node.uid).and_then(|removal| removal.drain.as_mut()), manner) {
            (Some(_), _) if !is_new_plan => {}
            (Some(drain), Manner::Forced(end)) if drain.deadline().is_some() => {
                drain.force(reason, end)
            }
            _ => {
                self.end_drain(node, Verdict::Abandoned, Some("the notice has changed".into()));
                let taint = if let NodeMark::Taint(taint) = &self.config.mark {
                    Some(taint.key.clone())
                } else {
                    None
                };
                let drain = Some(Drain::new(reason.clone(), manner, taint, now.instant));
                self.engine.memory.tracker.begin(Removal {
                    node: node.into(),
                    group: None,
                    since: now.wall,
                    drain,
                });
                self.request(Action::Drain(node.into(), None), reason);
            }
        }
        let removal = self.engine.memory.tracker.get_mut(&node.uid);
        if let Some(drain) = removal.and_then(|removal| removal.drain.as_mut()) {
            drain.lets_pods_finish = has_time;
        }
        if let Some(Progress::Finished) = removal::step(self.engine, &node.uid, now, self.decisions)
        {
            self.end_drain(node, Verdict::Drained, None);
            self.note_drained();
        }
    }

    fn note_drained(&mut self) {
        let imminent =
            self.memory.notices.all_mut().filter(|held| held.shown.urgency == Urgency::Imminent);
        imminent.for_each(|held| held.shown.drained = true);
    }

    /// Pods that came too late for the drain get one more, as late as they can. Their replacements
    /// may land here too, so a third would gain nothing.
    fn reopen_for_late_pods(&mut self, node: &Node) -> bool {
        let (now, cluster) = (self.now.instant, &self.engine.cluster);
        let first = self
            .memory
            .notices
            .all()
            .filter(|held| held.shown.drained)
            .min_by_key(|held| held.deadline);
        let Some((held, deadline)) = first.and_then(|held| Some((held, held.deadline?))) else {
            return false;
        };
        let residents = cluster.node(&node.name).into_iter().flat_map(|view| view.residents());
        let late = residents.filter_map(|uid| cluster.pod(uid)).filter(|pod| {
            !(pod.terminating
                || removal::is_drained_as_daemon(pod)
                || self.config.spared.contains(&pod.full_name()))
        });
        let Some(grace) = late.map(|pod| pod.shape.rules.eviction.grace).max() else {
            return false;
        };
        let is_in_reserve = self.reboots_for(held) && deadline - now <= REBOOT_RESERVE;
        if self.memory.swept_for == Some(deadline)
            || now >= deadline
            || is_in_reserve
            || held.shown.rebooted
            || held.is_approved
        {
            return false;
        }
        let ends_with_the_drain = self.reboots_for(held) || held.awaits_approval();
        let due = deadline - grace - PATIENCE;
        if now < due && !ends_with_the_drain {
            self.wake_at(Some(due));
            return false;
        }
        self.memory.swept_for = Some(deadline);
        self.memory.notices.all_mut().for_each(|held| held.shown.drained = false);
        true
    }

    /// What follows a drain. It needs a notice that its source has confirmed and not withdrawn.
    fn conclude(&mut self, node: Option<&Node>) {
        let (now, name) = (self.now.instant, self.config.node.clone());
        let drained =
            self.memory.notices.all().filter(|held| held.shown.drained && held.told.is_some());
        for mut held in Vec::from_iter(drained.cloned()) {
            let (source, id) = (held.shown.source.clone(), held.shown.id.clone());
            if held.awaits_approval() && !held.is_approved {
                if self.memory.last_approval.is_none_or(|last| now >= last + PATIENCE) {
                    self.memory.last_approval = Some(now);
                    self.request(
                        Action::Approve {
                            node: name.clone(),
                            source: source.clone(),
                            id: id.clone(),
                        },
                        held.reason(now),
                    );
                }
                self.wake_at(self.memory.last_approval.map(|last| last + PATIENCE));
            }
            let Some(node) = node else { continue };
            if self.reboots_for(&held) {
                (held.shown.rebooted, held.reboot_by) = (true, Some(now + PATIENCE));
            }
            if held
                .reboot_by
                .take_if(|by| now >= *by || node.notices.contains(&held.shown))
                .is_some()
            {
                self.request(Action::Reboot(name.clone()), held.reason(now));
            }
            self.wake_at(held.reboot_by);
            self.memory
                .notices
                .get_mut(&source, &id)
                .into_iter()
                .for_each(|own| own.clone_from(&held));
        }
    }
}
