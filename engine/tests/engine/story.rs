//! The harness: one group, `ci`, of nodes with 10 cores, under thresholds 10/40/70.

use std::sync::Arc;

use ebbtide_engine::model::{CloudGroup, Node, Object, ObjectKey, Pod};
use ebbtide_engine::{
    Action, Config, Decision, Engine, Event, Instant, Now, Outcome, Span, WallTime,
};
use ebbtide_formats::input::parse_duration;
use ebbtide_formats::manifests::{Dump, parse_config, read_config};

/// 2026-03-02T00:00:00Z.
pub(crate) const START: WallTime = WallTime::from_millis(1_772_409_600_000);

pub(crate) fn span(text: &str) -> Span {
    Span::from_millis(parse_duration(text).unwrap())
}

pub(crate) fn ago(text: &str) -> WallTime {
    START + (Span::ZERO - span(text))
}

/// `settings` are YAML pairs that add to the usual ones, or replace them.
pub(crate) fn config(settings: &str) -> Config {
    let text = format!(
        "node_groups:
- {{<<: {{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: asg, max_nodes: 20,
        taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
        scale_up_threshold_percent: 70, slow_node_removal_rate: 1, fast_node_removal_rate: 3,
        soft_delete_grace_period: 1m, hard_delete_grace_period: 10m, scale_up_cool_down_period: 2m}},
   {settings}}}"
    );
    let mut warnings = Vec::new();
    let config =
        read_config(parse_config("config", &text).unwrap().root(), "".as_ref(), &mut warnings)
            .unwrap();
    assert_eq!(warnings, []);
    config
}

pub(crate) fn objects(yaml: &str) -> Vec<Object> {
    let mut dump = Dump::default();
    dump.add("objects", yaml).unwrap();
    dump.objects().collect()
}

/// A Ready node of the group, created `age` ago.
pub(crate) fn node(name: &str, age: &str) -> Node {
    let yaml = format!(
        "{{kind: Node, metadata: {{name: {name}, labels: {{pool: ci}}}},
          status: {{allocatable: {{cpu: 10, memory: 100Gi}}}}}}"
    );
    let Object::Node(node) = objects(&yaml).remove(0) else { panic!("not a node") };
    let mut node = Node::clone(&node);
    node.created = Some(ago(age));
    node
}

pub(crate) fn tainted(mut node: Node, key: &str, value: &str) -> Node {
    let effect = ebbtide_engine::model::TaintEffect::NoSchedule;
    node.taints.push(ebbtide_engine::model::Taint { key: key.into(), value: value.into(), effect });
    node
}

/// A node that got the scale-down taint `since` ago.
pub(crate) fn tainted_for(node: Node, since: &str) -> Node {
    tainted(node, "atlassian.com/escalator", &(ago(since).millis() / 1000).to_string())
}

pub(crate) fn forced(node: Node) -> Node {
    tainted(node, "atlassian.com/escalator-force", "")
}

pub(crate) fn unready(mut node: Node, since: &str) -> Node {
    (node.ready, node.ready_changed) = (false, Some(ago(since)));
    node
}

/// A pod of the group. `requests` are YAML pairs; `node` is empty for a pending pod.
pub(crate) fn pod(name: &str, requests: &str, node: &str) -> Pod {
    pod_with(
        name,
        "",
        &format!("nodeSelector: {{pool: ci}}, nodeName: '{node}', {}", container(requests)),
    )
}

pub(crate) fn container(requests: &str) -> String {
    format!("containers: [{{resources: {{requests: {{{requests}}}}}}}]")
}

pub(crate) fn pod_with(name: &str, metadata: &str, spec: &str) -> Pod {
    let yaml = format!("{{kind: Pod, metadata: {{name: {name}, {metadata}}}, spec: {{{spec}}}}}");
    let Object::Pod(pod) = objects(&yaml).remove(0) else { panic!("not a pod") };
    Pod::clone(&pod)
}

pub(crate) fn daemon(name: &str, requests: &str, node: &str) -> Pod {
    let owner = "ownerReferences: [{kind: DaemonSet, name: agent}]";
    pod_with(
        name,
        owner,
        &format!("nodeSelector: {{pool: ci}}, nodeName: {node}, {}", container(requests)),
    )
}

pub(crate) struct Story {
    pub engine: Engine,
    pub now: Now,
    pub cloud: CloudGroup,
    /// Of the last scan or outcome.
    pub decisions: Vec<Decision>,
}

impl Story {
    /// The cloud group has limits 0 to 100 and as many machines as `nodes`.
    pub(crate) fn new(settings: &str, nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut cloud = CloudGroup::default();
        (cloud.name, cloud.max) = ("asg".into(), 100);
        let now = Now { instant: Instant::ZERO, wall: START };
        let mut story = Self { engine: Engine::default(), now, cloud, decisions: Vec::new() };
        story.tell(Event::Config(Arc::new(config(settings))));
        let mut count = 0;
        for node in nodes {
            story.see_node(node);
            count += 1;
        }
        story.report_cloud(|cloud| (cloud.desired, cloud.launched) = (count, count));
        story.tell(Event::ViewComplete);
        story
    }

    /// With schedulable nodes `n1` (the oldest) to `nCOUNT`.
    pub(crate) fn with_nodes(settings: &str, count: u32) -> Self {
        Self::new(settings, (1..=count).map(|n| node(&format!("n{n}"), &format!("{}m", 600 - n))))
    }

    #[must_use]
    pub(crate) fn pods(mut self, pods: impl IntoIterator<Item = Pod>) -> Self {
        pods.into_iter().for_each(|pod| self.see_pod(pod));
        self
    }

    /// With pending pods of this many cores in all, each of which fits a node.
    #[must_use]
    pub(crate) fn demand(self, cores: &str) -> Self {
        let full_nodes = cores.parse::<u32>().map_or(0, |cores| (cores - 1) / 10);
        let rest = cores.parse::<u32>().map_or(cores.into(), |n| (n - 10 * full_nodes).to_string());
        let full = (0..full_nodes).map(|number| pod(&format!("work-{number}"), "cpu: 10", ""));
        self.pods(full).pods([pod("work", &format!("cpu: {rest}"), "")])
    }

    pub(crate) fn tell(&mut self, event: Event) -> Vec<Decision> {
        self.engine.handle(self.now, event)
    }

    pub(crate) fn see_node(&mut self, node: Node) {
        self.tell(Event::Seen(Object::Node(Arc::new(node))));
    }

    pub(crate) fn see_pod(&mut self, pod: Pod) {
        self.tell(Event::Seen(Object::Pod(Arc::new(pod))));
    }

    pub(crate) fn lose_node(&mut self, name: &str) {
        self.tell(Event::Gone(ObjectKey::Node(name.into())));
    }

    pub(crate) fn report_cloud(&mut self, change: impl FnOnce(&mut CloudGroup)) {
        change(&mut self.cloud);
        self.tell(Event::CloudGroup(Arc::new(self.cloud.clone())));
    }

    /// The requests of a scan, such as `taint n1` and `scale 2..5`.
    pub(crate) fn scan(&mut self) -> Vec<String> {
        self.decisions = self.tell(Event::Timer);
        self.requests()
    }

    pub(crate) fn scan_after(&mut self, wait: &str) -> Vec<String> {
        self.now = Now { instant: self.now.instant + span(wait), wall: self.now.wall + span(wait) };
        self.scan()
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.decisions.iter().filter(|decision| decision.id.is_some()).map(describe).collect()
    }

    pub(crate) fn dry_run_actions(&self) -> Vec<String> {
        self.decisions.iter().filter(|decision| decision.is_dry_run()).map(describe).collect()
    }

    /// The reason codes of the last decisions, the timer's aside.
    pub(crate) fn reasons(&self) -> Vec<&'static str> {
        self.decisions.iter().map(|d| d.reason.code()).filter(|code| *code != "next_scan").collect()
    }

    /// Answers the last decisions' requests as done. The cloud takes on the sizes that they ask
    /// for, but launches nothing.
    pub(crate) fn succeed(&mut self) {
        for decision in self.decisions.clone() {
            let Some(id) = decision.id else { continue };
            self.tell(Event::Outcome(id, Outcome::Done));
            self.report_cloud(|cloud| match decision.action {
                Action::Scale { to, .. } => cloud.desired = to,
                Action::RemoveNode { .. } => {
                    (cloud.desired, cloud.launched) = (cloud.desired - 1, cloud.launched - 1)
                }
                _ => {}
            });
        }
    }

    /// Fails one of the last decisions' requests, and returns the requests that follow.
    pub(crate) fn fail(&mut self, request: &str) -> Vec<String> {
        let id = self
            .decisions
            .iter()
            .find(|decision| describe(decision) == request)
            .unwrap()
            .id
            .unwrap();
        let more = self.tell(Event::Outcome(id, Outcome::Failed("refused".into())));
        self.decisions.extend(more.clone());
        more.iter().filter(|decision| decision.id.is_some()).map(describe).collect()
    }
}

fn describe(decision: &Decision) -> String {
    match &decision.action {
        Action::Scale { from, to, .. } => format!("scale {from}..{to}"),
        action => format!("{} {}", action.code(), action.node().map_or("", |name| name)),
    }
}

pub(crate) const NOTHING: [&str; 0] = [];
