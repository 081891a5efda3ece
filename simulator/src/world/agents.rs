//! Node agents. Each is a process of its own that watches only its node, and is simulated only
//! while that node has a notice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::host::InheritedRequest;
use ebbtide_engine::model::{Due, NOTICE_TAINT, Name, Node, Notice, NoticeKind, Object, ObjectKey};
use ebbtide_engine::{AgentConfig, Config, Event, Now, Span};

use super::api_server::ApiServer;
use super::context::Context;
use super::events::WorldEvent;
use super::faults::Injected;
use super::pod::Stage;
use crate::Observer;
use crate::autoscaler::{Autoscaler, Ebbtide, Input};
use crate::observer::transcribe;
use crate::scenario::Feed;

const SOURCE: &str = "the cloud";
const FEEDS: [Feed; 2] = [Feed::Nodes, Feed::Pods];

#[derive(Default)]
pub(crate) struct Agents {
    by_node: BTreeMap<Name, Agent>,
    are_down: bool,
    crashes: u32,
}

struct Agent {
    process: Ebbtide,
    /// What the node's metadata server says.
    notices: Vec<Notice>,
}

impl Agents {
    pub(crate) fn notices_of(&self, node: &Name) -> &[Notice] {
        self.by_node.get(node).map_or(&[], |agent| &agent.notices)
    }

    pub(crate) fn crashes(&self) -> u32 {
        self.crashes
    }

    /// The node's metadata server announces an interruption that is due `within` that time.
    pub(crate) fn give_notice(
        &mut self,
        ctx: &mut Context<'_>,
        node: &Name,
        kind: NoticeKind,
        within: Span,
    ) {
        if !ctx.config.notices.enabled {
            return;
        }
        let agent = self.by_node.entry(node.clone()).or_insert_with(|| {
            start(ctx, node);
            Agent { process: Ebbtide::watching(FEEDS), notices: Vec::new() }
        });
        let mut notice = Notice::default();
        notice.id = format!("{} {}", kind.code(), ctx.now.millis()).into();
        notice.kind = kind;
        if kind != NoticeKind::Rebalance {
            notice.due = Due::At(ctx.wall_time() + within);
        }
        agent.notices.retain(|earlier| earlier.kind != kind);
        agent.notices.push(notice);
        agent.send_notices(ctx, node);
    }

    pub(crate) fn withdraw_notices(
        &mut self,
        ctx: &mut Context<'_>,
        node: &Name,
        is_withdrawn: impl Fn(NoticeKind) -> bool,
    ) {
        if let Some(agent) = self.by_node.get_mut(node) {
            agent.notices.retain(|notice| !is_withdrawn(notice.kind));
            agent.send_notices(ctx, node);
        }
    }

    pub(crate) fn crash(&mut self, ctx: &mut Context<'_>, has_journal: bool) {
        self.are_down = true;
        self.crashes += 1;
        for agent in self.by_node.values_mut() {
            ctx.faults.count(match has_journal {
                true => Injected::AgentCrash,
                false => Injected::AgentCrashWithoutJournal,
            });
            agent.process.crash(has_journal);
        }
    }

    pub(crate) fn restart(&mut self, ctx: &mut Context<'_>) {
        self.are_down = false;
        for (node, agent) in &self.by_node {
            start(ctx, node);
            agent.send_notices(ctx, node);
        }
    }

    /// Passes a change of an object on to the agents whose watch it would be in.
    pub(crate) fn watch(&mut self, ctx: &mut Context<'_>, event: &Event) {
        if self.by_node.is_empty() {
            return;
        }
        let only_node = match event {
            Event::Seen(Object::Pod(pod)) if pod.node.is_some() => pod.node.as_ref(),
            Event::Seen(Object::Node(node)) => Some(&node.name),
            Event::Gone(ObjectKey::Node(name)) => return drop(self.by_node.remove(name)),
            Event::Seen(Object::Attachment(_))
            | Event::Gone(ObjectKey::Pod(_) | ObjectKey::Attachment(_)) => None,
            _ => return,
        };
        let agents = match only_node {
            Some(node) => self.by_node.range::<Name, _>(node..=node),
            None => self.by_node.range::<Name, _>(..),
        };
        for (name, _) in agents {
            let Some(node) = ctx.api.node(name) else { continue };
            let event = match event {
                Event::Seen(Object::Pod(_)) | Event::Gone(ObjectKey::Pod(_)) => event.clone(),
                _ => Event::Seen(with_attachment_status(&ctx.api, node)),
            };
            send(ctx, name, Input::Refresh(event));
        }
    }

    pub(crate) fn receive(
        &mut self,
        ctx: &mut Context<'_>,
        observer: &mut dyn Observer,
        node: &Name,
        input: Input,
    ) {
        let Some(Agent { process, notices }) = self.by_node.get_mut(node) else { return };
        let is_outdated_timer =
            matches!(input, Input::Event(Event::Timer)) && !process.is_timer_due(ctx.now);
        if self.are_down || is_outdated_timer {
            return;
        }
        let reaction =
            process.handle(Now { instant: ctx.now, wall: ctx.wall_time() }, input, &mut ());
        let is_marked =
            |node: &Node| !node.notices.is_empty() || node.taint(NOTICE_TAINT).is_some();
        if reaction.events > 0
            && notices.is_empty()
            && !ctx.api.node(node).is_some_and(|node| is_marked(node))
            && process.is_idle(ctx.now, is_marked)
        {
            self.by_node.remove(node);
        }
        for decision in reaction.decisions {
            transcribe(observer, ctx.elapsed(), &decision);
            if decision.id.is_some() {
                ctx.schedule_in(
                    Span::ZERO,
                    WorldEvent::AgentRequestArrives(node.clone(), Box::new(decision)),
                );
            }
        }
        for InheritedRequest { request, outcome } in reaction.inherited {
            match outcome {
                Some(outcome) => send(ctx, node, Input::ended(&request, outcome)),
                None => ctx.schedule_in(
                    Span::ZERO,
                    WorldEvent::AgentRequestArrives(node.clone(), Box::new(request)),
                ),
            }
        }
        if let Some(due) = reaction.timer {
            let timer = Box::new(Input::Event(Event::Timer));
            ctx.queue.add(due.max(ctx.now), WorldEvent::AgentReceives(node.clone(), timer));
        }
    }
}

impl Agent {
    fn send_notices(&self, ctx: &mut Context<'_>, node: &Name) {
        let event = Event::Notices { source: SOURCE.into(), notices: self.notices.clone() };
        send(ctx, node, Input::Refresh(event));
    }
}

fn send(ctx: &mut Context<'_>, node: &Name, input: Input) {
    ctx.schedule_in(Span::ZERO, WorldEvent::AgentReceives(node.clone(), Box::new(input)));
}

/// Sends a new process its config and its first list.
fn start(ctx: &mut Context<'_>, node: &Name) {
    let Some(view) = ctx.api.cluster.node(node) else { return };
    let mut agent = AgentConfig::default();
    agent.node = node.clone();
    agent.sources = vec![SOURCE.into()];
    let mut config = Config::default();
    config.notices = ctx.config.notices.clone();
    config.agent = Some(agent);
    let pods = view.pod_uids().filter_map(|uid| ctx.api.pods.get(uid));
    let bound = pods.filter(|record| record.stage != Stage::Binding);
    let mut objects = vec![with_attachment_status(&ctx.api, view.node())];
    objects.extend(bound.map(|record| Object::Pod(record.pod.clone())));
    let keys = BTreeSet::from_iter(objects.iter().map(Object::key));
    send(ctx, node, Input::Started);
    send(ctx, node, Input::Refresh(Event::Config(Arc::new(config))));
    for object in objects {
        send(ctx, node, Input::Refresh(Event::Seen(object)));
    }
    for feed in FEEDS {
        send(ctx, node, Input::Listed(feed, keys.clone()));
    }
}

fn with_attachment_status(api: &ApiServer, node: &Node) -> Object {
    let mut node = node.clone();
    node.has_attachments = api.nodes_with_attachments.contains(&node.name);
    Object::Node(Arc::new(node))
}
