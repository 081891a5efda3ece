//! Resources set for a node, by a Setting or by an annotation.

use super::*;

fn setting(name: &str, daemon: &str, age: &str, selector: &str, resources: &str) -> String {
    format!(
        "{{kind: ExtendedDaemonsetSetting, metadata: {{name: {name}, creationTimestamp: {}}},
          spec: {{reference: {{kind: ExtendedDaemonset, name: '{daemon}'}}, nodeSelector: {{matchLabels: {{{selector}}}}},
                 containers: [{{name: main, resources: {{{resources}}}}}]}}}}",
        time(age)
    )
}

/// A pod as Datadog's controller builds it with Setting `big`.
fn overridden_pod(node: &str, annotations: &str, cpu: &str) -> String {
    let metadata = format!(
        "labels: {{{NAME}, extendeddaemonsetsetting.datadoghq.com/name: big}},
         annotations: {{extendeddaemonset.datadoghq.com/templatehash: v2, {annotations}}}"
    );
    pod(
        node,
        node,
        "v2",
        Extra {
            metadata: &metadata,
            spec: &format!("containers: [{{name: main, resources: {{requests: {{cpu: {cpu}}}}}}}]"),
            ..READY
        },
    )
}

#[test]
fn taking_over_restarts_no_pod_even_where_a_setting_and_an_annotation_disagree() {
    let annotation = format!(r#"annotations: {{{OVERRIDE}: '{{"requests":{{"cpu":"3"}}}}'}}"#);
    // The MD5 of `KEY=VALUE`, by md5sum.
    let hash = "extendeddaemonset.datadoghq.com/nodehash: 6f6932da70d1a4f6be5399d3b23d92ff";
    let cluster = Cluster::of(&[
        &daemon("", ""),
        &nodes_with(&[(3, "new")]),
        &setting("big", "agent", "1h", "size: big", "requests: {cpu: 2}"),
        &node("set", "labels: {size: big}", ""),
        &overridden_pod("set", "", "2000m"),
        &node("both", &format!("labels: {{size: big}}, {annotation}"), ""),
        &overridden_pod("both", hash, "3"),
    ]);
    assert_eq!(cluster.counts(), (0, 0));
    assert!(cluster.edits().all(|(_, edit)| edit.is_upkeep()));
    let status = cluster.status();
    assert_eq!(
        (status.up_to_date, status.active.as_deref(), &*status.state),
        (5, Some("agent-v2"), "Running")
    );
}

#[test]
fn an_annotation_beats_a_setting_which_beats_the_template() {
    let annotation = format!(r#"annotations: {{{OVERRIDE}: '{{"limits":{{"cpu":"3"}}}}'}}"#);
    let cluster = Cluster::of(&[
        &daemon("slowStartAdditiveIncrease: 9", ""),
        &setting("big", "agent", "1h", "size: big", "requests: {cpu: 2}"),
        &node("both", &format!("labels: {{size: big}}, {annotation}"), ""),
        &node("plain", "", ""),
        &node("set", "labels: {size: big}", ""),
    ]);
    let cpu = cluster.decisions.iter().filter_map(|decision| match &decision.action {
        Action::CreatePod(pod) => {
            Some(pod.overrides.get("main").map(|resources| resources.needs.cpu))
        }
        _ => None,
    });
    assert_eq!(Vec::from_iter(cpu), [Some(3000), None, Some(2000)]);
}

#[test]
fn a_removed_setting_is_undone_but_a_broken_one_disturbs_nothing() {
    let parts =
        [&*daemon("", ""), &node("n", "labels: {size: big}", ""), &overridden_pod("n", "", "2")];
    assert_eq!(Cluster::of(&parts).deleted(), ["n"]);
    let broken = setting("big", "agent", "1h", "size: big", "requests: {cpu: 2}, limits: {cpu: 1}");
    let cluster = Cluster::of(&[&parts[..], &[&*broken]].concat());
    assert_eq!(cluster.deleted(), NOTHING);
    let error = "`spec.containers[0].resources.limits.cpu` is 1; expected at least the request";
    assert_eq!(cluster.setting_errors(), [("big", error)]);
}

#[test]
fn settings_conflict_only_for_one_daemon_and_while_they_share_a_node() {
    let mut cluster = Cluster::of(&[
        &daemon("", ""),
        &node("n", "labels: {a: x}", ""),
        &setting("a", "agent", "2h", "a: x", ""),
        &setting("b", "agent", "1h", "b: x", ""),
        &setting("c", "other", "1m", "a: x", ""),
        &setting("d", "", "1m", "a: x", ""),
    ]);
    assert_eq!(
        cluster.setting_errors(),
        [("a", ""), ("b", ""), ("c", ""), ("d", "missing reference in spec")]
    );
    cluster.see(&node("n", "labels: {a: x, b: x}", ""));
    let conflict = "conflict with another ExtendedDaemonsetSetting: b";
    assert_eq!(cluster.wait("1s").setting_errors()[..3], [("a", conflict), ("b", ""), ("c", "")]);
}

#[test]
fn an_override_that_is_not_json_is_reported_and_the_pod_is_kept() {
    let cluster = Cluster::of(&[
        &daemon("", ""),
        &node("n", &format!("annotations: {{{OVERRIDE}: '{{cpu'}}"), ""),
        &pod("n", "n", "v2", READY),
    ]);
    assert_eq!(cluster.counts(), (0, 0));
    assert!(
        cluster
            .error()
            .starts_with(&format!("node n: an override is not applied: {OVERRIDE}: is not JSON"))
    );
}
