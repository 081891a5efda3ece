//! `scale_on_starve` with the whole placement routine.

use ebbtide_engine::model::ObjectKey;
use ebbtide_engine::{Engine, Event};

use crate::placement::{CLASS, claim, csi_node, uses};
use crate::story::*;

impl Story {
    fn see(&mut self, yaml: &str) {
        objects(yaml).into_iter().for_each(|object| drop(self.tell(Event::Seen(object))));
    }

    fn see_pod_using(&mut self, name: &str, node: &str, claims: &[&str]) {
        claims.iter().for_each(|name| self.see(&claim(name)));
        self.see_pod(pod_with(
            name,
            "",
            &format!("nodeSelector: {{pool: ci}}, nodeName: '{node}', {}", uses(claims)),
        ));
    }
}

/// Idle nodes with two volume slots, of which `n1` has none free.
fn story(nodes: u32) -> Story {
    let mut story = Story::with_nodes(&format!("scale_on_starve: true, min_nodes: {nodes}"), nodes);
    story.see(CLASS);
    story.see(&csi_node("n1", 2));
    story.see_pod_using("resident", "n1", &["a", "b"]);
    story
}

#[test]
fn a_group_that_is_short_of_volume_slots_grows() {
    let mut story = story(1);
    story.see_pod_using("waiting", "", &["c"]);
    assert_eq!(story.scan(), ["scale 1..2"]);
}

#[test]
fn a_pod_that_shares_an_attached_claim_is_not_starved() {
    let mut story = story(1);
    story.see_pod_using("waiting", "", &["a"]);
    assert_eq!(story.scan(), NOTHING);
}

#[test]
fn a_pod_over_any_limit_launches_nothing_and_is_reported() {
    let mut story = story(1);
    story.see_pod_using("greedy", "", &["c", "d", "e"]);
    assert_eq!(story.scan(), NOTHING);
    assert!(
        story.decisions[0]
            .reason
            .to_string()
            .ends_with("0 of 2 ebs.csi.aws.com volumes, and the pod adds 3")
    );
}

#[test]
fn a_pod_with_a_missing_claim_launches_nothing() {
    let mut story = story(1);
    story.see_pod_using("waiting", "", &["c"]);
    story.tell(Event::Gone(ObjectKey::Claim("default/c".into())));
    assert_eq!(story.scan(), NOTHING);
}

#[test]
fn a_limit_outlives_a_restart_of_the_driver_and_of_the_engine() {
    let mut story = story(1);
    story.see("{kind: CSINode, metadata: {name: n1}, spec: {drivers: []}}");
    story.engine = Engine::restore(story.engine.checkpoint());
    story.see_pod_using("waiting", "", &["c"]);
    assert_eq!(story.scan(), ["scale 1..2"]);
}

#[test]
fn a_node_whose_driver_has_not_registered_is_planned_with_the_groups_limit() {
    let mut story = story(2);
    story.see_pod_using("early", "n2", &["c", "d"]);
    story.see_pod_using("waiting", "", &["e"]);
    assert_eq!(story.scan(), ["scale 2..3"]);
}

#[test]
fn a_new_node_may_come_in_any_of_the_groups_zones() {
    let scan = |wanted: &str| {
        let nodes = [("a", "2h", "x"), ("b", "1h", "y")].map(|(name, age, zone)| {
            let mut node = node(name, age);
            node.labels.set("topology.kubernetes.io/zone", zone);
            node
        });
        let spec = format!(
            "nodeSelector: {{pool: ci, topology.kubernetes.io/zone: {wanted}}}, {}",
            container("cpu: 5")
        );
        let pods = [pod("resident", "cpu: 6", "a"), pod_with("waiting", "", &spec)];
        Story::new("scale_on_starve: true", nodes).pods(pods).scan()
    };
    assert_eq!(scan("x"), ["scale 2..3"]);
    assert_eq!(scan("z"), NOTHING);
}

#[test]
fn a_daemons_host_port_is_taken_on_a_new_node_too() {
    let port = "nodeSelector: {pool: ci}, containers: [{ports: [{hostPort: 80}]}]";
    let scan = |owner| {
        let pods = [
            pod_with("resident", owner, &format!("nodeName: n1, {port}")),
            pod_with("waiting", "", port),
        ];
        Story::with_nodes("scale_on_starve: true, min_nodes: 1", 1).pods(pods).scan()
    };
    assert_eq!(scan(""), ["scale 1..2"]);
    assert_eq!(scan("ownerReferences: [{kind: DaemonSet}]"), NOTHING);
}

const DAEMON: &str = "labels: {app: agent}, ownerReferences: [{kind: DaemonSet}]";

#[test]
fn a_daemons_volumes_take_slots_on_a_new_node_too() {
    let mut story = story(1);
    story.see(&csi_node("n1", 3));
    story.see(&claim("cache"));
    story.see_pod(pod_with("agent", DAEMON, &format!("nodeName: n1, {}", uses(&["cache"]))));
    story.see_pod_using("waiting", "", &["c", "d", "e"]);
    assert_eq!(story.scan(), NOTHING);
}

#[test]
fn affinity_counts_the_daemons_that_a_new_node_will_have() {
    let scan = |kind: &str| {
        let mut host = node("n1", "1h");
        host.labels.set("kubernetes.io/hostname", "n1");
        let term =
            "[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: agent}}}]";
        let affinity = format!(
            "affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: {term}}}}}"
        );
        let waiting = pod_with(
            "waiting",
            "",
            &format!("nodeSelector: {{pool: ci}}, {affinity}, {}", container("cpu: 6")),
        );
        let pods =
            [pod_with("agent", DAEMON, "nodeName: n1"), pod("resident", "cpu: 6", "n1"), waiting];
        Story::new("scale_on_starve: true, scale_up_threshold_percent: 200", [host])
            .pods(pods)
            .scan()
    };
    assert_eq!(scan("podAffinity"), ["scale 1..2"]);
    assert_eq!(scan("podAntiAffinity"), NOTHING);
}

#[test]
fn a_node_whose_slots_are_needed_is_not_closed() {
    let mut story = story(2);
    story.tell(Event::Config(config("scale_on_starve: true").into()));
    story.see(&csi_node("n2", 2));
    story.see_pod_using("other", "n2", &["c"]);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.reasons(), ["volume_slots_needed"]);
}

#[test]
fn a_nominated_pod_is_not_starved() {
    let mut nominee = pod("nominee", "cpu: 6", "");
    nominee.nominated = Some("n1".into());
    let story = Story::with_nodes("scale_on_starve: true, scale_up_threshold_percent: 200", 1);
    assert_eq!(story.pods([pod("victim", "cpu: 6", "n1"), nominee]).scan(), NOTHING);
}
