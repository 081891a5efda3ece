//! Node agents. Each is an engine of its own that hears only of its node, and exists only while
//! that node has a notice.

use ebbtide_engine::model::NOTICE_TAINT;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Due, Name, Node, Notice, NoticeKind, Object, ObjectKey};
use ebbtide_engine::{Action, AgentConfig, Config, Engine, Event, Instant, Span};

use super::World;
use super::crashes::remains_of;
use super::events::WorldEvent;
use super::faults::Injected;
use super::pods::Stage;

const SOURCE: &str = "the cloud";

#[derive(Default)]
pub(super) struct Agents {
    all: BTreeMap<Name, Agent>,
    are_down: bool,
}

#[derive(Default)]
struct Agent {
    engine: Engine,
    /// What its metadata server says.
    notices: Vec<Notice>,
}

impl World<'_> {
    pub(super) fn send_notice(&mut self, node: &Name, kind: NoticeKind, end: Instant) {
        if !self.controller.config.notices.enabled {
            return;
        }
        if !self.agents.all.contains_key(node) {
            self.agents.all.insert(node.clone(), Agent::default());
            self.start_agent(node);
        }
        let mut notice = Notice::default();
        (notice.id, notice.kind) = (format!("{} {}", kind.code(), self.now.millis()).into(), kind);
        if kind != NoticeKind::Rebalance {
            notice.due = Due::At(self.clock().wall + (end - self.now));
        }
        self.change_notices(node, |notices| {
            notices.retain(|earlier| earlier.kind != kind);
            notices.push(notice);
        });
    }

    pub(super) fn withdraw_notices(
        &mut self,
        node: &Name,
        is_withdrawn: impl Fn(NoticeKind) -> bool,
    ) {
        self.change_notices(node, |notices| notices.retain(|notice| !is_withdrawn(notice.kind)));
    }

    fn change_notices(&mut self, node: &Name, change: impl FnOnce(&mut Vec<Notice>)) {
        if let Some(agent) = self.agents.all.get_mut(node) {
            change(&mut agent.notices);
            let event = Event::Notices { source: SOURCE.into(), notices: agent.notices.clone() };
            self.queue_for_agent(node, event);
        }
    }

    fn start_agent(&mut self, node: &Name) {
        let Some(view) = self.cluster.node(node) else { return };
        let (mut config, mut own) = (Config::default(), AgentConfig::default());
        (own.node, own.sources) = (node.clone(), vec![SOURCE.into()]);
        (config.notices, config.agent) = (self.controller.config.notices.clone(), Some(own));
        let bound = view
            .residents()
            .filter_map(|uid| self.pods.get(uid))
            .filter(|state| state.stage != Stage::Binding);
        let objects = [self.as_agents_see(view.node())]
            .into_iter()
            .chain(bound.map(|state| Object::Pod(state.pod.clone())));
        let objects = Vec::from_iter(objects);
        let known = self.agents.all[node].engine.cluster().objects().map(|object| object.key());
        let gone =
            Vec::from_iter(known.filter(|key| objects.iter().all(|object| object.key() != *key)));
        let events = [Event::Restarted, Event::Config(Arc::new(config))]
            .into_iter()
            .chain(objects.into_iter().map(Event::Seen))
            .chain(gone.into_iter().map(Event::Gone))
            .chain([Event::ViewComplete]);
        events.for_each(|event| self.queue_for_agent(node, event));
    }

    pub(super) fn notices_of(&self, node: &Name) -> &[Notice] {
        self.agents.all.get(node).map_or(&[], |agent| &agent.notices)
    }

    pub(super) fn crash_agents(&mut self, has_journal: bool) {
        self.agents.are_down = true;
        for agent in self.agents.all.values_mut() {
            self.faults.count(if has_journal {
                Injected::AgentCrash
            } else {
                Injected::AgentCrashWithoutJournal
            });
            agent.engine = remains_of(&agent.engine, has_journal);
        }
    }

    pub(super) fn restart_agents(&mut self) {
        self.agents.are_down = false;
        for node in Vec::from_iter(self.agents.all.keys().cloned()) {
            self.start_agent(&node);
            self.change_notices(&node, |_| ());
            if let Some(due) = self.agents.all[&node].engine.timer() {
                self.queue
                    .add(due.max(self.now), WorldEvent::AgentHears(node, Box::new(Event::Timer)));
            }
        }
    }

    /// The world's Nodes lack this part of their status, which only agents read.
    fn as_agents_see(&self, node: &Node) -> Object {
        let mut node = node.clone();
        node.has_attachments = self.attachments.holds_any(&node.name);
        Object::Node(Arc::new(node))
    }

    fn queue_for_agent(&mut self, node: &Name, event: Event) {
        self.after(Span::ZERO, WorldEvent::AgentHears(node.clone(), Box::new(event)));
    }

    /// Passes a change on to the agents whose watch it would be in.
    pub(super) fn tell_agents(&mut self, event: &Event) {
        if self.agents.all.is_empty() {
            return;
        }
        let nodes: Vec<Name> = match event {
            Event::Seen(Object::Pod(pod)) => pod.node.iter().cloned().collect(),
            Event::Seen(Object::Node(node)) => vec![node.name.clone()],
            Event::Gone(ObjectKey::Node(name)) => return drop(self.agents.all.remove(name)),
            Event::Gone(ObjectKey::Pod(_)) => self.agents.all.keys().cloned().collect(),
            Event::Seen(Object::Attachment(_)) | Event::Gone(ObjectKey::Attachment(_)) => {
                self.agents.all.keys().cloned().collect()
            }
            _ => return,
        };
        for name in nodes {
            let Some(view) =
                self.cluster.node(&name).filter(|_| self.agents.all.contains_key(&name))
            else {
                continue;
            };
            let event = match event {
                Event::Seen(Object::Pod(_)) | Event::Gone(ObjectKey::Pod(_)) => event.clone(),
                _ => Event::Seen(self.as_agents_see(view.node())),
            };
            self.queue_for_agent(&name, event);
        }
    }

    pub(super) fn agent_hears(&mut self, node: &Name, event: Event) {
        let now = self.clock();
        let Some(Agent { engine, notices }) = self.agents.all.get_mut(node) else { return };
        let is_overtaken =
            event == Event::Timer && engine.timer().is_none_or(|due| due > now.instant);
        if self.agents.are_down || is_overtaken || !engine.is_news(&event) {
            return;
        }
        let decisions = engine.handle(now, event);
        let is_marked =
            |node: &Node| !node.notices.is_empty() || node.taint(NOTICE_TAINT).is_some();
        let has_marks = [&self.cluster, engine.cluster()]
            .iter()
            .any(|cluster| cluster.node(node).is_some_and(|view| is_marked(view.node())));
        let is_busy = engine.timer().is_some() || engine.unanswered(now.instant).next().is_some();
        if notices.is_empty() && !has_marks && !is_busy {
            self.agents.all.remove(node);
        }
        for decision in decisions {
            if let Action::SetTimer(at) = decision.action {
                self.queue.add(
                    at.max(self.now),
                    WorldEvent::AgentHears(node.clone(), Box::new(Event::Timer)),
                );
                continue;
            }
            self.transcribe(&decision);
            if decision.id.is_some() {
                self.after(Span::ZERO, WorldEvent::AgentActs(node.clone(), Box::new(decision)));
            }
        }
    }

    pub(super) fn agent_acts(&mut self, node: &Name, decision: &ebbtide_engine::Decision) {
        if let Some((outcome, id)) = self.attempt(decision).zip(decision.id) {
            self.agent_hears(node, Event::Outcome(id, outcome));
        }
    }
}
