//! A node's agent: on a cloud's termination notice it marks its Node, drains it, and tells the
//! cloud. `docs/reference/node-agent.md` describes it.

mod marks;
mod notices;

use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::executor::Executor;
use crate::executor::drain::{Drain, DrainMode, Progress};
use crate::model::{Name, Node, Notice, NoticeKind, Urgency};
use crate::{Action, AgentConfig, Instant, NodeMark, Now, Outcome, Purpose, Reason, Span, Verdict};
use marks::Marks;
use notices::{ASSUMED_TIME_LEFT, KnownNotice, Notices};

/// This much time is kept for a reboot, if that is at most half of the time left.
const REBOOT_RESERVE: Span = Span::from_secs(60);
/// The longest that a reboot waits to be noted on the Node, and the pause between approvals.
const CONFIRMATION_TIMEOUT: Span = Span::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AgentMemory {
    notices: Notices,
    marks: Marks,
    /// Whether this process has read the Node's announcements. From then on, a stale view stops nothing.
    has_begun: bool,
    /// The notice's deadline that the drain under way was planned for.
    planned_for: Option<Instant>,
    /// The notice's deadline for which late pods have had a drain of their own.
    late_drain_for: Option<Instant>,
    last_approval: Option<Instant>,
    /// When the agent next has something to do, if no event comes sooner.
    pub wake: Option<Instant>,
}
stored_as!(struct AgentMemory => checkpoint::agent::AgentMemory {
    notices, marks, has_begun, planned_for, late_drain_for, last_approval, wake,
});

/// The agent during one event.
struct Agent<'a, 'e> {
    executor: &'a mut Executor<'e>,
    memory: &'a mut AgentMemory,
    config: &'a AgentConfig,
    now: Now,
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

    pub(crate) fn receive(&mut self, source: &Name, notices: Vec<Notice>, now: Now) {
        self.notices.receive(source, notices, now);
    }

    pub(crate) fn answered(&mut self, action: &Action, outcome: &Outcome) {
        match action {
            _ if *outcome != Outcome::Done => {}
            Action::Announce { flag: Some((_, value)), .. } => self.marks.flag = Some(*value),
            Action::Approve { source, id, .. } => {
                if let Some(known) = self.notices.get_mut(source, id) {
                    known.is_approved = true;
                }
            }
            _ => {}
        }
    }
}

impl AgentMemory {
    /// Does what the notices require now. It is cheap, and runs after every event.
    pub(crate) fn reconcile(&mut self, executor: &mut Executor<'_>) {
        let config = executor.view().config.clone();
        let may_act = self.has_begun || executor.view().is_complete;
        let Some(config) = config.agent.as_ref().filter(|_| may_act) else { return };
        let now = executor.now();
        let node = executor.view().cluster.node(&config.node).map(|view| view.node().clone());
        if !core::mem::replace(&mut self.has_begun, true) {
            self.notices.read_from_node(node.as_ref().map_or(&[], |node| &node.notices), now);
        }
        self.wake = None;
        let mut agent = Agent { executor, memory: self, config, now };
        agent.update_urgency(node.as_deref());
        let Some(node) = &node else {
            // The controller has deleted the Node, and a lifecycle hook may still keep the machine.
            agent.note_drained();
            return agent.approve_or_reboot(None);
        };
        agent.update_marks(node);
        agent.drain(node);
        if agent.needs_drain_for_late_pods(node) {
            agent.drain(node);
        }
        agent.approve_or_reboot(Some(node));
        agent.update_marks(node);
    }
}

impl Agent<'_, '_> {
    fn wake_at(&mut self, moment: Option<Instant>) {
        self.memory.wake = self.memory.wake.into_iter().chain(moment).min();
    }

    fn request(&mut self, action: Action, reason: Reason) {
        self.executor.execute_for_agent(action, reason, Purpose::Urgent);
    }

    fn update_urgency(&mut self, node: Option<&Node>) {
        let (config, now) = (self.executor.view().config.clone(), self.now);
        let boot_id = node.map(|node| node.boot_id.clone()).unwrap_or_default();
        let has_accelerators = node.is_some_and(Node::has_accelerators);
        let changes = self.memory.notices.all_mut().filter_map(|known| {
            known.update_urgency(&config.notices, &boot_id, has_accelerators, now)
        });
        let next_change = changes.min();
        self.wake_at(next_change);
        for notice in self.memory.notices.all_mut().filter(|notice| !notice.is_noted) {
            notice.is_noted = true;
            let note = Action::Note(Some(self.config.node.clone()));
            self.executor.report(None, note, notice.reason(now.instant));
        }
    }

    fn reboots_for(&self, known: &KnownNotice) -> bool {
        let is_left_to_the_cloud = known.awaits_approval() || known.is_approved;
        // Two sources may tell of the same maintenance.
        let mut all = self.memory.notices.all();
        let has_rebooted = all
            .any(|other| other.announced.rebooted && other.announced.urgency == Urgency::Imminent);
        self.config.reboots
            && known.announced.kind == NoticeKind::Maintenance
            && known.announced.urgency == Urgency::Imminent
            && !has_rebooted
            && !is_left_to_the_cloud
    }

    /// The notice that requires a drain, with its deadline if it overrides protections.
    fn cause_to_drain(&self) -> Option<(&KnownNotice, Option<Instant>)> {
        let of = |urgency| {
            self.memory.notices.all().filter(move |known| known.announced.urgency == urgency)
        };
        // A notice whose deadline is past and that its source has not confirmed is most likely from before a reboot.
        let stands = |known: &&KnownNotice| {
            known.reported.is_some() || known.deadline > Some(self.now.instant)
        };
        if of(Urgency::Imminent).next().is_some() {
            let first = of(Urgency::Imminent)
                .filter(stands)
                .filter(|known| !known.announced.drained)
                .min_by_key(|known| known.deadline)?;
            return Some((first, first.deadline.or(Some(self.now.instant))));
        }
        let on_advice = self.executor.view().config.notices.drain_on_advice;
        of(Urgency::Advisory)
            .find(|known| on_advice || known.announced.kind != NoticeKind::Rebalance)
            .map(|known| (known, None))
    }

    fn drain_mode(&self, known: &KnownNotice, deadline: Option<Instant>) -> DrainMode {
        let now = self.now.instant;
        match deadline {
            None => DrainMode::Lenient,
            Some(deadline) if deadline <= now => DrainMode::Forced(now + ASSUMED_TIME_LEFT),
            Some(deadline)
                if self.reboots_for(known) && deadline - now >= REBOOT_RESERVE + REBOOT_RESERVE =>
            {
                DrainMode::Forced(deadline - REBOOT_RESERVE)
            }
            Some(deadline) => DrainMode::Forced(deadline),
        }
    }

    fn drain(&mut self, node: &Node) {
        let now = self.now.instant;
        let Some((known, deadline)) = self.cause_to_drain() else {
            let cause = Some("the notice is withdrawn".into());
            return self.executor.end_agent_drain(node, Verdict::Abandoned, cause);
        };
        let lets_pods_finish = known.leaves_time_to_finish();
        let reason = known.reason(now);
        let mode = self.drain_mode(known, deadline);
        let is_new_plan = core::mem::replace(&mut self.memory.planned_for, deadline) != deadline;
        match (self.executor.agent_drain(node), mode) {
            (Some(_), _) if !is_new_plan => {}
            (Some(drain), DrainMode::Forced(end)) if drain.deadline().is_some() => {
                drain.force(reason, end);
            }
            _ => {
                let cause = Some("the notice has changed".into());
                self.executor.end_agent_drain(node, Verdict::Abandoned, cause);
                let taint = match &self.config.mark {
                    NodeMark::Taint(taint) => Some(taint.key.clone()),
                    NodeMark::Annotation(_) => None,
                };
                self.executor.begin_agent_drain(node, Drain::new(reason, mode, taint, now));
            }
        }
        if let Some(drain) = self.executor.agent_drain(node) {
            drain.lets_pods_finish = lets_pods_finish;
        }
        if let Progress::Finished = self.executor.step_drain(&node.uid) {
            self.executor.end_agent_drain(node, Verdict::Drained, None);
            self.note_drained();
        }
    }

    fn note_drained(&mut self) {
        let imminent = self
            .memory
            .notices
            .all_mut()
            .filter(|known| known.announced.urgency == Urgency::Imminent);
        imminent.for_each(|known| known.announced.drained = true);
    }

    /// Pods that came too late for the drain get one more drain, as late as possible. Their replacements
    /// may land here too, so a third would gain nothing.
    fn needs_drain_for_late_pods(&mut self, node: &Node) -> bool {
        let (now, cluster) = (self.now.instant, &self.executor.view().cluster);
        let first = self
            .memory
            .notices
            .all()
            .filter(|known| known.announced.drained)
            .min_by_key(|known| known.deadline);
        let Some((known, deadline)) = first.and_then(|known| Some((known, known.deadline?))) else {
            return false;
        };
        let bound_pods = cluster.node(&node.name).into_iter().flat_map(|view| view.pod_uids());
        let late = bound_pods.filter_map(|uid| cluster.pod(uid)).filter(|pod| {
            !(pod.terminating
                || pod.is_drained_as_daemon()
                || self.config.spared.contains(&pod.full_name()))
        });
        let Some(grace) = late.map(|pod| pod.shape.rules.eviction.grace).max() else {
            return false;
        };
        let is_in_reserve = self.reboots_for(known) && deadline - now <= REBOOT_RESERVE;
        if self.memory.late_drain_for == Some(deadline)
            || now >= deadline
            || is_in_reserve
            || known.announced.rebooted
            || known.is_approved
        {
            return false;
        }
        let ends_with_the_drain = self.reboots_for(known) || known.awaits_approval();
        let due = deadline - grace - CONFIRMATION_TIMEOUT;
        if now < due && !ends_with_the_drain {
            self.wake_at(Some(due));
            return false;
        }
        self.memory.late_drain_for = Some(deadline);
        self.memory.notices.all_mut().for_each(|known| known.announced.drained = false);
        true
    }

    /// After a drain, lets the cloud go ahead, or reboots. Either needs a notice that its source has
    /// confirmed and not withdrawn.
    fn approve_or_reboot(&mut self, node: Option<&Node>) {
        let (now, name) = (self.now.instant, self.config.node.clone());
        let drained = self
            .memory
            .notices
            .all()
            .filter(|known| known.announced.drained && known.reported.is_some());
        for mut known in Vec::from_iter(drained.cloned()) {
            let (source, id) = (known.announced.source.clone(), known.announced.id.clone());
            if known.awaits_approval() && !known.is_approved {
                if self.memory.last_approval.is_none_or(|last| now >= last + CONFIRMATION_TIMEOUT) {
                    self.memory.last_approval = Some(now);
                    self.request(
                        Action::Approve {
                            node: name.clone(),
                            source: source.clone(),
                            id: id.clone(),
                        },
                        known.reason(now),
                    );
                }
                self.wake_at(self.memory.last_approval.map(|last| last + CONFIRMATION_TIMEOUT));
            }
            let Some(node) = node else { continue };
            if self.reboots_for(&known) {
                (known.announced.rebooted, known.reboot_by) =
                    (true, Some(now + CONFIRMATION_TIMEOUT));
            }
            if known
                .reboot_by
                .take_if(|by| now >= *by || node.notices.contains(&known.announced))
                .is_some()
            {
                self.request(Action::Reboot(name.clone()), known.reason(now));
            }
            self.wake_at(known.reboot_by);
            if let Some(own) = self.memory.notices.get_mut(&source, &id) {
                *own = known;
            }
        }
    }
}
