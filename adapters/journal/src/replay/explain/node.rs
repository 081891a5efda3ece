use std::sync::Arc;

use ebbtide_engine::model::{FORCED_TAINT, Node, Object, ObjectKey, SCALE_DOWN_TAINT};
use ebbtide_engine::{Event, GroupConfig, NodeState, NodeView, Outcome, Policy, Span, WallTime};

use super::stranded::{explain_hold, stranded_pod};
use super::timeline::{Explainer, ReplayState, Timeline};
use crate::Recorded;
use crate::replay::removals::RemovalStatus;

pub(super) struct NodeExplainer {
    name: String,
    node: Option<Arc<Node>>,
    has_appeared: bool,
    /// The last decision about the latest node of this name.
    last_decision: Option<(WallTime, Recorded)>,
}

impl NodeExplainer {
    pub(super) fn of(name: &str) -> Self {
        Self { name: name.to_owned(), node: None, has_appeared: false, last_decision: None }
    }

    /// Why a node that exists has not been removed.
    fn why_kept(&self, replay: &ReplayState<'_>, view: &NodeView) -> Vec<String> {
        let node = view.node();
        let removal = RemovalStatus::of(replay.engine, replay.now).lines_about(&node.name);
        let Some(group) = replay.engine.groups_of(&node.name).next() else {
            let role = match replay.engine.config().agent {
                Some(_) => "It is this agent's node.",
                None => "It is in no node group, so it is left alone.",
            };
            return [vec![role.to_owned(), workload_pods(replay, view)], removal].concat();
        };
        let state = replay.engine.state_of(&node.name).unwrap_or(NodeState::Schedulable);
        let state = match state {
            _ if group.dry_mode => "left alone, since the group is in dry mode".to_owned(),
            NodeState::Cordoned => format!("{state}, so it is left alone"),
            NodeState::Draining | NodeState::Terminating => state.to_string(),
            _ if node.termination_notice().is_some() => {
                "interrupted, so it does not count as capacity".to_owned()
            }
            NodeState::Tainted | NodeState::ForceTainted => format!("{state}, to be terminated"),
            _ if !node.ready => "NotReady".to_owned(),
            NodeState::Schedulable if group.packing().is_some() => format!(
                "{state}: it stays until the other nodes have capacity to spare, and then the least useful node is tainted first"
            ),
            NodeState::Schedulable => format!(
                "{state}: it stays until the group scales down, which taints the oldest node first"
            ),
            _ => state.to_string(),
        };
        let mut lines = vec![
            format!("It is in group {}, and {state}.", group.name),
            workload_pods(replay, view),
        ];
        let protection =
            node.protection().map(|key| format!("Its annotation {key} forbids its removal."));
        lines.extend(protection.or_else(|| {
            deadline(replay, node, group).filter(|_| !group.dry_mode && !node.cordoned)
        }));
        lines.extend(removal);
        let own = self.last_decision.as_ref().filter(|(_, decision)| decision.action != "untaint");
        lines
            .extend(own.map(|(time, decision)| format!("{} ago: {decision}", replay.time - *time)));
        let cluster = replay.engine.cluster();
        let mut stranded =
            own.map(|(_, hold)| explain_hold(cluster, &self.name, hold)).unwrap_or_default();
        // A group that has no capacity to spare never tries to empty a node, so it records no hold.
        if stranded.is_empty() && !group.dry_mode && !node.cordoned {
            stranded = stranded_pod(cluster, view, None).unwrap_or_default();
        }
        lines.extend(stranded);
        lines.extend(
            replay
                .last
                .lines_where(&group.name, |decision| {
                    decision.node.is_none() || decision.action == "taint"
                })
                .into_iter()
                .map(|line| format!("The group's last scan: {line}")),
        );
        lines
    }
}

fn deadline(replay: &ReplayState<'_>, node: &Node, group: &GroupConfig) -> Option<String> {
    let (Policy::Threshold(thresholds), None) = (&group.policy, node.taint(FORCED_TAINT)) else {
        return None;
    };
    let tainted_for = replay.time
        - (WallTime::ZERO + Span::from_secs(node.taint(SCALE_DOWN_TAINT)?.value.parse().ok()?));
    let hard = match thresholds.hard_grace - tainted_for {
        left if left > Span::ZERO => format!("ends in {left}"),
        _ => "is over".to_owned(),
    };
    Some(format!(
        "It has been tainted for {tainted_for}. The soft grace period is {}; the hard one {hard}.",
        thresholds.soft_grace
    ))
}

fn workload_pods(replay: &ReplayState<'_>, view: &NodeView) -> String {
    const MAX_NAMED: usize = 5;
    let bound_pods = view.pod_uids().filter_map(|uid| replay.engine.cluster().pod(uid));
    let mut names: Vec<String> =
        bound_pods.filter(|pod| !pod.is_daemon()).map(|pod| pod.full_name().to_string()).collect();
    names.sort();
    match names.len() {
        0 => "It runs no workload pods.".to_owned(),
        1..=MAX_NAMED => format!("It runs {}.", names.join(", ")),
        count => {
            format!("It runs {} and {} more.", names[..MAX_NAMED].join(", "), count - MAX_NAMED)
        }
    }
}

fn changes(old: &Node, new: &Node) -> Vec<String> {
    let taints = |these: &Node, those: &Node, verb: &str| -> Vec<String> {
        let only = these.taints.iter().filter(|taint| !those.taints.contains(taint));
        only.map(|taint| format!("{verb} taint {}:{:?}", taint.key, taint.effect)).collect()
    };
    let others = [
        (old.ready != new.ready, if new.ready { "became Ready" } else { "stopped being Ready" }),
        (
            old.cordoned != new.cordoned,
            if new.cordoned { "was cordoned" } else { "was uncordoned" },
        ),
        (
            old.notices != new.notices,
            if new.notices.is_empty() { "its notices were cleared" } else { "its notices changed" },
        ),
        (old.labels != new.labels, "its labels changed"),
        (old.annotations != new.annotations, "its annotations changed"),
        (old.allocatable != new.allocatable, "its resources changed"),
    ];
    let others =
        others.into_iter().filter(|(changed, _)| *changed).map(|(_, what)| what.to_owned());
    [taints(old, new, "lost"), taints(new, old, "got"), others.collect()].concat()
}

impl Explainer for NodeExplainer {
    fn step(&mut self, replay: &ReplayState<'_>, event: Option<&Event>, timeline: &mut Timeline) {
        if matches!(
            event,
            None | Some(Event::Seen(Object::Node(_)) | Event::Gone(ObjectKey::Node(_)))
        ) {
            let node = replay.engine.cluster().node(&self.name).map(|view| view.node().clone());
            let lines = match (&self.node, &node) {
                (Some(old), Some(new)) if old.uid == new.uid => changes(old, new),
                (_, Some(_)) => {
                    self.last_decision = None;
                    vec![if event.is_some() { "first seen" } else { "already exists" }.to_owned()]
                }
                (Some(_), None) => vec!["gone".to_owned()],
                (None, None) => Vec::new(),
            };
            for what in lines {
                timeline.add(replay.time, what);
            }
            self.has_appeared |= node.is_some();
            self.node = node;
        }
        if let Some(Event::Outcome(id, outcome @ (Outcome::Failed(_) | Outcome::Deferred(_)))) =
            event
        {
            // A drain repeats an eviction that was deferred.
            self.last_decision.take_if(|(_, decision)| {
                decision.id == Some(id.0)
                    && (matches!(outcome, Outcome::Failed(_)) || decision.eviction().is_none())
            });
        }
        let replaces_it = |decision: &Recorded| {
            decision.reason == "replaces_doomed"
                && decision.named("node").as_ref() == Some(&self.name)
        };
        let own = || {
            replay
                .decisions
                .iter()
                .filter(|d| d.node.as_ref() == Some(&self.name) || replaces_it(d))
        };
        timeline.add_decisions(replay.time, own(), false);
        for decision in own() {
            if let [pod, constraints @ ..] =
                &explain_hold(replay.engine.cluster(), &self.name, decision)[..]
            {
                let constraints = Vec::from_iter(constraints.iter().map(|line| line.trim()));
                timeline.add(
                    replay.time,
                    format!("{pod} {}", constraints.join(", ")).trim_end().to_owned(),
                );
            }
        }
        self.last_decision = own()
            .rfind(|decision| decision.action != "note" && !replaces_it(decision))
            .map(|decision| (replay.time, decision.clone()))
            .or(self.last_decision.take());
    }

    fn summary(&self, replay: &ReplayState<'_>) -> Option<Vec<String>> {
        let removal = self
            .last_decision
            .as_ref()
            .map(|(_, decision)| decision)
            .filter(|decision| decision.action == "remove_node" && !decision.dry_run);
        self.has_appeared.then(|| match (replay.engine.cluster().node(&self.name), removal) {
            (Some(view), _) => self.why_kept(replay, view),
            (None, Some(removal)) => vec![format!("It was terminated: {}.", removal.why)],
            (None, None) => vec!["It is gone, and not by a decision in this history.".to_owned()],
        })
    }
}
