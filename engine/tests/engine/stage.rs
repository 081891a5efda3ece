//! For stories in which time passes by the engine's own timer, and the cluster does as it is asked.

use ebbtide_engine::model::{Node, Object, ObjectKey, Pod, Uid};
use ebbtide_engine::{Action, Decision, Event, Instant, Outcome, Span};

use crate::story::*;

pub(crate) struct Stage {
    pub story: Story,
    /// Every request, such as `5 evict web 30`: the second, the action, its object and any grace.
    pub log: Vec<String>,
    /// Every decision.
    pub decisions: Vec<Decision>,
    /// Requests whose line, after its time, begins so get this outcome and have no effect.
    pub refusals: Vec<(&'static str, Option<Outcome>)>,
    /// How long evicted pods take to go, at most their grace period.
    pub stop_time: Span,
    exits: Vec<(Instant, Uid)>,
}

/// A running pod of a ReplicaSet, on `node`. `metadata` and `spec` are YAML pairs that add to or
/// replace the usual ones.
pub(crate) fn replica(name: &str, node: &str, metadata: &str, spec: &str) -> Pod {
    let owner = "ownerReferences: [{kind: ReplicaSet, name: web, controller: true}]";
    let usual = format!("nodeSelector: {{pool: ci}}, nodeName: '{node}', {}", container("cpu: 1"));
    pod_with(name, &format!("<<: {{{owner}}}, {metadata}"), &format!("<<: {{{usual}}}, {spec}"))
}

pub(crate) fn deferred() -> Option<Outcome> {
    Some(Outcome::Deferred("its budget is spent".into()))
}

impl Stage {
    pub(crate) fn new(story: Story) -> Self {
        let (log, decisions, refusals, exits) = Default::default();
        Self { story, log, decisions, refusals, stop_time: Span::ZERO, exits }
    }

    pub(crate) fn node(&self, name: &str) -> Node {
        Node::clone(self.story.engine.cluster().node(name).unwrap().node())
    }

    pub(crate) fn edit(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let mut node = self.node(name);
        change(&mut node);
        self.tell(Event::Seen(Object::Node(node.into())));
    }

    /// A machine that was launched has just become this Node.
    pub(crate) fn join(&mut self, mut node: Node) {
        node.created = Some(self.story.now.wall);
        self.story.report_cloud(|cloud| cloud.launched += 1);
        self.tell(Event::Seen(Object::Node(node.into())));
    }

    pub(crate) fn add(&mut self, pod: Pod) {
        self.tell(Event::Seen(Object::Pod(pod.into())));
    }

    pub(crate) fn apply(&mut self, yaml: &str) {
        objects(yaml).into_iter().for_each(|object| self.tell(Event::Seen(object)));
    }

    pub(crate) fn tell(&mut self, event: Event) {
        let decisions = self.story.tell(event);
        self.decisions.extend(decisions.clone());
        let requests: Vec<_> =
            decisions.into_iter().filter_map(|d| Some((d.id?, d.action))).collect();
        let lines: Vec<String> = requests.iter().map(|(_, action)| line(action)).collect();
        let second = self.story.now.instant.millis() / 1000;
        self.log.extend(
            lines
                .iter()
                .filter(|line| !line.starts_with("announce"))
                .map(|line| format!("{second} {line}")),
        );
        for ((id, action), line) in requests.into_iter().zip(lines) {
            match self.refusals.iter().find(|(start, _)| line.starts_with(start)).cloned() {
                Some((_, outcome)) => {
                    outcome.into_iter().for_each(|o| self.tell(Event::Outcome(id, o)))
                }
                None => {
                    self.tell(Event::Outcome(id, Outcome::Done));
                    self.carry_out(action);
                }
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Taint(node, taint) | Action::Drain(node, Some(taint)) => {
                self.edit(&node.name, |node| {
                    node.taints.retain(|own| own.key != taint.key);
                    node.taints.push(taint);
                })
            }
            Action::Untaint(node, key) => {
                self.edit(&node.name, |node| node.taints.retain(|taint| taint.key != key))
            }
            Action::Announce { node, notices, .. } => {
                self.edit(&node.name, |node| node.notices = notices)
            }
            Action::Evict(eviction) | Action::DeletePod(eviction) => {
                let Some(mut pod) =
                    self.story.engine.cluster().pod(&eviction.uid).map(|pod| Pod::clone(pod))
                else {
                    return;
                };
                let (now, grace) = (self.story.now, Span::from_secs(eviction.grace_seconds.into()));
                (pod.terminating, pod.grace_ends) = (true, Some(now.wall + grace));
                self.exits.push((now.instant + self.stop_time.min(grace), eviction.uid));
                self.add(pod);
            }
            Action::Scale { to, .. } => self.story.report_cloud(|cloud| cloud.desired = to),
            Action::RemoveNode { node, .. } => {
                self.story.report_cloud(|cloud| {
                    (cloud.desired, cloud.launched) = (cloud.desired - 1, cloud.launched - 1)
                });
                self.tell(Event::Gone(ObjectKey::Node(node.name)));
            }
            _ => {}
        }
    }

    /// Lets the time pass, and returns the requests since the last call.
    pub(crate) fn pass(&mut self, time: &str) -> Vec<String> {
        let end = self.story.now.instant + span(time);
        loop {
            self.exits.sort();
            let next = self
                .exits
                .first()
                .map(|(at, _)| *at)
                .into_iter()
                .chain(self.story.engine.timer())
                .min();
            let at = next.map_or(end, |next| next.clamp(self.story.now.instant, end));
            self.story.now.wall = self.story.now.wall + (at - self.story.now.instant);
            self.story.now.instant = at;
            if self.exits.first().is_some_and(|(exit, _)| *exit <= at) {
                let (_, uid) = self.exits.remove(0);
                self.tell(Event::Gone(ObjectKey::Pod(uid)));
            } else if next.is_some_and(|next| next <= at) {
                self.tell(Event::Timer);
            } else {
                return std::mem::take(&mut self.log);
            }
        }
    }

    /// The sentence of the last decision with this reason.
    pub(crate) fn why(&self, reason: &str) -> String {
        let found = self.decisions.iter().rfind(|decision| decision.reason.code() == reason);
        found.map_or(format!("no decision has the reason {reason}"), |decision| {
            decision.reason.to_string()
        })
    }
}

fn line(action: &Action) -> String {
    match (action, action.eviction()) {
        (_, Some(pod)) => format!("{} {} {}", action.code(), pod.name, pod.grace_seconds),
        (Action::Scale { from, to, .. }, _) => format!("scale {from}..{to}"),
        _ => format!("{} {}", action.code(), action.node().map_or("", |name| name)),
    }
}
