use std::sync::Arc;

use crate::Recorded;
use ebbtide_engine::model::{
    DRAINING_TAINT, FORCED_TAINT, Node, Object, ObjectKey, SCALE_DOWN_TAINT,
};
use ebbtide_engine::{Event, GroupConfig, NodeView, Outcome, Policy, Span, WallTime};

use super::stranded::{behind_hold, stranded_pod};
use super::{Narrator, Scene, Story};
use crate::replay::Leaving;

pub(super) struct NodeStory {
    name: String,
    node: Option<Arc<Node>>,
    has_come_up: bool,
    /// About the node as it last existed.
    last_decision: Option<(WallTime, Recorded)>,
}

impl NodeStory {
    pub(super) fn of(name: &str) -> Self {
        Self { name: name.to_owned(), node: None, has_come_up: false, last_decision: None }
    }

    /// What holds a node that is there.
    fn why_kept(&self, scene: &Scene<'_>, view: &NodeView) -> Vec<String> {
        let node = view.node();
        let leaving = Leaving::of(scene.engine, scene.now).lines_about(&node.name);
        let Some(group) = scene.engine.groups_of(&node.name).next() else {
            let role = match scene.engine.config().agent {
                Some(_) => "It is this agent's node.",
                None => "It is in no node group, so it is left alone.",
            };
            return [vec![role.to_owned(), holders(scene, view)], leaving].concat();
        };
        let state = match (node.cordoned, node.taint(FORCED_TAINT).or(node.taint(SCALE_DOWN_TAINT)))
        {
            _ if group.dry_mode => "left alone, since the group is in dry mode",
            (true, _) => "cordoned, so it is left alone",
            _ if node.taint(DRAINING_TAINT).is_some() => "being drained",
            _ if node.termination_notice().is_some() => {
                "interrupted, so it does not count as capacity"
            }
            (_, Some(_)) => "tainted, to be removed",
            (_, None) if group.packing().is_some() => {
                "untainted: it stays until the other nodes have capacity to spare, and then the least useful node is tainted first"
            }
            (_, None) => {
                "untainted: it stays until the group shrinks, which takes the oldest first"
            }
        };
        let mut lines =
            vec![format!("It is in group {}, and {state}.", group.name), holders(scene, view)];
        let protection =
            node.protection().map(|key| format!("Its annotation {key} forbids its removal."));
        lines.extend(protection.or_else(|| {
            deadline(scene, node, group).filter(|_| !group.dry_mode && !node.cordoned)
        }));
        lines.extend(leaving);
        let own = self.last_decision.as_ref().filter(|(_, decision)| decision.action != "untaint");
        lines.extend(own.map(|(time, decision)| format!("{} ago: {decision}", scene.time - *time)));
        let cluster = scene.engine.cluster();
        let mut stranded =
            own.map(|(_, hold)| behind_hold(cluster, &self.name, hold)).unwrap_or_default();
        // A group that has no capacity to spare never tries to empty a node, so it records no hold.
        if stranded.is_empty() && !group.dry_mode && !node.cordoned {
            stranded = stranded_pod(cluster, view, None).unwrap_or_default();
        }
        lines.extend(stranded);
        lines.extend(
            scene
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

fn deadline(scene: &Scene<'_>, node: &Node, group: &GroupConfig) -> Option<String> {
    let (Policy::Threshold(thresholds), None) = (&group.policy, node.taint(FORCED_TAINT)) else {
        return None;
    };
    let closed_for = scene.time
        - (WallTime::ZERO + Span::from_secs(node.taint(SCALE_DOWN_TAINT)?.value.parse().ok()?));
    let hard = match thresholds.hard_grace - closed_for {
        left if left > Span::ZERO => format!("ends in {left}"),
        _ => "is over".to_owned(),
    };
    Some(format!(
        "It has been tainted for {closed_for}. The soft grace period is {}; the hard one {hard}.",
        thresholds.soft_grace
    ))
}

fn holders(scene: &Scene<'_>, view: &NodeView) -> String {
    const MAX_NAMED: usize = 5;
    let residents = view.residents().filter_map(|uid| scene.engine.cluster().pod(uid));
    let mut names: Vec<String> =
        residents.filter(|pod| !pod.is_daemon()).map(|pod| pod.full_name().to_string()).collect();
    names.sort();
    match names.len() {
        0 => "It holds no workload pods.".to_owned(),
        1..=MAX_NAMED => format!("It holds {}.", names.join(", ")),
        count => {
            format!("It holds {} and {} more.", names[..MAX_NAMED].join(", "), count - MAX_NAMED)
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

impl Narrator for NodeStory {
    fn step(&mut self, scene: &Scene<'_>, event: Option<&Event>, story: &mut Story) {
        if matches!(
            event,
            None | Some(Event::Seen(Object::Node(_)) | Event::Gone(ObjectKey::Node(_)))
        ) {
            let node = scene.engine.cluster().node(&self.name).map(|view| view.node().clone());
            let told = match (&self.node, &node) {
                (Some(old), Some(new)) if old.uid == new.uid => changes(old, new),
                (_, Some(_)) => {
                    self.last_decision = None;
                    vec![if event.is_some() { "first seen" } else { "there already" }.to_owned()]
                }
                (Some(_), None) => vec!["gone".to_owned()],
                (None, None) => Vec::new(),
            };
            told.into_iter().for_each(|what| story.tell(scene.time, what));
            (self.has_come_up, self.node) = (self.has_come_up || node.is_some(), node);
        }
        if let Some(Event::Outcome(id, Outcome::Failed(_))) = event {
            self.last_decision.take_if(|(_, decision)| decision.id == Some(id.0));
        }
        let replaces_it = |decision: &Recorded| {
            let numbers =
                || serde_json::from_str::<serde_json::Value>(&decision.numbers).unwrap_or_default();
            decision.reason == "replaces_doomed" && numbers()["node"] == *self.name
        };
        let own = || {
            scene.decisions.iter().filter(|d| d.node.as_ref() == Some(&self.name) || replaces_it(d))
        };
        story.tell_decisions(scene.time, own(), false);
        for decision in own() {
            if let [pod, constraints @ ..] =
                &behind_hold(scene.engine.cluster(), &self.name, decision)[..]
            {
                let constraints = Vec::from_iter(constraints.iter().map(|line| line.trim()));
                story.tell(
                    scene.time,
                    format!("{pod} {}", constraints.join(", ")).trim_end().to_owned(),
                );
            }
        }
        self.last_decision = own()
            .rfind(|decision| decision.action != "note" && !replaces_it(decision))
            .map(|decision| (scene.time, decision.clone()))
            .or(self.last_decision.take());
    }

    fn summary(&self, scene: &Scene<'_>) -> Option<Vec<String>> {
        let removal = self
            .last_decision
            .as_ref()
            .map(|(_, decision)| decision)
            .filter(|decision| decision.action == "remove_node" && !decision.dry_run);
        self.has_come_up.then(|| match (scene.engine.cluster().node(&self.name), removal) {
            (Some(view), _) => self.why_kept(scene, view),
            (None, Some(removal)) => vec![format!("It was removed: {}.", removal.why)],
            (None, None) => vec!["It is gone, and not by a decision in this history.".to_owned()],
        })
    }
}
