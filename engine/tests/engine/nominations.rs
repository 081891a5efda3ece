//! Nominating pods to new nodes, while the scheduler keeps trying them.

use ebbtide_engine::Action;
use ebbtide_engine::model::{Pod, STARTING_TAINT};

use crate::stage::*;
use crate::story::*;

/// Pods `a` and `b` have each been nominated to a node that is about to open. Neither nomination shows yet.
fn with_two_nominations() -> Stage {
    let settings = "policy: packing, instance_types: [c6a.xlarge]";
    let pods = ["a", "b"].map(|name| pod(name, "cpu: 3", ""));
    let mut stage = Stage::new(Story::with_nodes(settings, 0).pods(pods));
    stage.pass("5s");
    for name in ["n1", "n2"] {
        let mut node = tainted(node(name, "0s"), STARTING_TAINT, "");
        node.labels.set("node.kubernetes.io/instance-type", "c6a.xlarge");
        stage.join(node);
    }
    stage.pass("1s");
    assert_eq!(nominations(&stage), ["a n1", "b n2"]);
    stage
}

fn nominations(stage: &Stage) -> Vec<String> {
    let each = stage.decisions.iter().filter_map(|decision| match &decision.action {
        Action::Nominate(own) => Some(format!("{} {}", own.name, own.node)),
        _ => None,
    });
    each.collect()
}

fn show(stage: &mut Stage, name: &str, node: Option<&str>) {
    let mut pod: Pod = pod(name, "cpu: 3", "");
    pod.nominated = node.map(Into::into);
    stage.add(pod);
}

#[test]
fn a_nomination_that_the_scheduler_clears_is_set_again_before_the_nodes_open() {
    let mut stage = with_two_nominations();
    show(&mut stage, "a", Some("n1"));
    show(&mut stage, "a", None);
    show(&mut stage, "b", Some("n2"));
    assert_eq!(stage.pass("100ms"), ["6 nominate n1"]);
    assert_eq!(nominations(&stage)[2..], ["a n1"]);
    show(&mut stage, "a", Some("n1"));
    assert_eq!(stage.pass("100ms"), ["6 untaint n1", "6 untaint n2"]);
}

#[test]
fn nodes_open_after_three_seconds_however_often_nominations_are_cleared() {
    let mut stage = with_two_nominations();
    let mut requests = Vec::new();
    for _ in 0..6 {
        show(&mut stage, "a", Some("n1"));
        show(&mut stage, "a", None);
        requests.extend(stage.pass("900ms"));
    }
    assert_eq!(
        requests,
        ["6 nominate n1", "6 nominate n1", "7 nominate n1", "8 untaint n1", "8 untaint n2"]
    );
}
