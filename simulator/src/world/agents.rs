//! Node agents. Each is a process of its own that watches only its node, and is simulated only
//! while that node has a notice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Due, NOTICE_TAINT, Name, Node, Notice, NoticeKind, Object, ObjectKey};
use ebbtide_engine::{AgentConfig, Config, Decision, Event, Instant, Span};

use super::World;
use super::events::WorldEvent;
use super::faults::Injected;
use super::pods::Stage;
use crate::autoscaler::{Autoscaler, Ebbtide, Input};
use crate::scenario::Feed;

const SOURCE: &str = "the cloud";
const FEEDS: [Feed; 2] = [Feed::Nodes, Feed::Pods];

#[derive(Default)]
pub(super) struct Agents {
    all: BTreeMap<Name, Agent>,
    are_down: bool,
}

struct Agent {
    process: Ebbtide,
    /// What the node's metadata server says.
    notices: Vec<Notice>,
}

impl World<'_> {
    pub(super) fn send_notice(&mut self, node: &Name, kind: NoticeKind, end: Instant) {
        if !self.controller.config.notices.enabled {
            return;
        }
        if !self.agents.all.contains_key(node) {
            let agent = Agent { process: Ebbtide::watching(FEEDS), notices: Vec::new() };
            self.agents.all.insert(node.clone(), agent);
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
            self.queue_for_agent(node, Input::Refresh(event));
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
        let keys = BTreeSet::from_iter(objects.iter().map(Object::key));
        self.queue_for_agent(node, Input::Started);
        self.queue_for_agent(node, Input::Refresh(Event::Config(Arc::new(config))));
        for object in objects {
            self.queue_for_agent(node, Input::Refresh(Event::Seen(object)));
        }
        for feed in FEEDS {
            self.queue_for_agent(node, Input::Listed(feed, keys.clone()));
        }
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
            agent.process.crash(has_journal);
        }
    }

    pub(super) fn restart_agents(&mut self) {
        self.agents.are_down = false;
        for node in Vec::from_iter(self.agents.all.keys().cloned()) {
            self.start_agent(&node);
            self.change_notices(&node, |_| ());
        }
    }

    /// The world's Nodes lack this part of their status, which only agents read.
    fn as_agents_see(&self, node: &Node) -> Object {
        let mut node = node.clone();
        node.has_attachments = self.attachments.holds_any(&node.name);
        Object::Node(Arc::new(node))
    }

    fn queue_for_agent(&mut self, node: &Name, input: Input) {
        self.after(Span::ZERO, WorldEvent::AgentHears(node.clone(), Box::new(input)));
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
            self.queue_for_agent(&name, Input::Refresh(event));
        }
    }

    pub(super) fn agent_hears(&mut self, node: &Name, input: Input) {
        let now = self.clock();
        let Some(Agent { process, notices }) = self.agents.all.get_mut(node) else { return };
        let is_outdated_timer =
            matches!(input, Input::Event(Event::Timer)) && !process.is_timer_due(now.instant);
        if self.agents.are_down || is_outdated_timer {
            return;
        }
        let reaction = process.handle(now, input, &mut ());
        let is_marked =
            |node: &Node| !node.notices.is_empty() || node.taint(NOTICE_TAINT).is_some();
        if reaction.events > 0
            && notices.is_empty()
            && !self.cluster.node(node).is_some_and(|view| is_marked(view.node()))
            && process.is_idle(now.instant, is_marked)
        {
            self.agents.all.remove(node);
        }
        for decision in reaction.decisions {
            self.transcribe(&decision);
            if decision.id.is_some() {
                self.after(Span::ZERO, WorldEvent::AgentActs(node.clone(), Box::new(decision)));
            }
        }
        if let Some(due) = reaction.timer {
            let timer = Box::new(Input::Event(Event::Timer));
            self.queue.add(due.max(self.now), WorldEvent::AgentHears(node.clone(), timer));
        }
    }

    pub(super) fn agent_acts(&mut self, node: &Name, request: &Decision) {
        if let Some(outcome) = self.attempt(request) {
            self.agent_hears(node, Input::ended(request, outcome));
        }
    }
}
