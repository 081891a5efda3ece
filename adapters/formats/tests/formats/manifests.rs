use ebbtide_engine::model::{Object, Resources};
use ebbtide_engine::{Config, Policy, Span};
use ebbtide_formats::manifests::{Dump, parse_config, read_config};

const GROUP: &str = "{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: asg,
    min_nodes: 1, max_nodes: 9, taint_lower_capacity_threshold_percent: 10,
    taint_upper_capacity_threshold_percent: 40, scale_up_threshold_percent: 70,
    soft_delete_grace_period: 1m, hard_delete_grace_period: 10m, scale_up_cool_down_period: 2m}";

fn read(text: &str) -> (Result<Config, String>, Vec<String>) {
    let mut warnings = Vec::new();
    let config = parse_config("g.yaml", text)
        .and_then(|file| read_config(file.root(), "".as_ref(), &mut warnings));
    (config.map_err(|error| error.to_string()), warnings.iter().map(ToString::to_string).collect())
}

fn with(settings: &str) -> String {
    format!("node_groups: [{{<<: {GROUP}, {settings}}}]")
}

fn refusal(settings: &str) -> String {
    read(&with(settings)).0.unwrap_err()
}

#[test]
fn duplicate_group_names_are_rejected() {
    assert_eq!(
        read(&format!("node_groups: [{GROUP}, {GROUP}]")).0.unwrap_err(),
        "g.yaml: `node_groups[1].name` is \"ci\"; expected a name that no other group has"
    );
}

#[test]
fn negative_rates_are_rejected() {
    assert!(
        refusal("slow_node_removal_rate: -1").contains("is -1; expected a whole number from 0")
    );
    assert!(refusal("fast_node_removal_rate: -1").contains("fast_node_removal_rate` is -1"));
}

#[test]
fn a_malformed_fleet_timeout_is_rejected() {
    assert!(
        refusal("aws: {fleet_instance_ready_timeout: soon}")
            .contains("is \"soon\"; expected a duration")
    );
}

#[test]
fn each_rule_names_its_key_and_what_is_accepted() {
    for (setting, expected) in [
        ("name: ''", "a name"),
        ("max_nodes: 1", "more than min_nodes (1)"),
        ("taint_lower_capacity_threshold_percent: 0", "a whole number from 1"),
        (
            "taint_upper_capacity_threshold_percent: 10",
            "more than taint_lower_capacity_threshold_percent (10)",
        ),
        ("scale_up_threshold_percent: 40", "more than taint_upper_capacity_threshold_percent (40)"),
        ("scale_up_threshold_percent: 70.5", "a whole number"),
        (
            "fast_node_removal_rate: 1, slow_node_removal_rate: 2",
            "at least slow_node_removal_rate (2)",
        ),
        (
            "hard_delete_grace_period: 60s",
            "a duration that is longer than soft_delete_grace_period (1m)",
        ),
        ("scale_up_cool_down_period: 0", "a duration that is longer than 0"),
        ("max_node_age: 1d", "a duration in ms, s, m or h"),
        ("taint_effect: noschedule", "`NoSchedule`, `PreferNoSchedule` or `NoExecute`"),
        (
            "health_check_newest_nodes_percent: 0, unhealthy_node_grace_period: 1m",
            "a whole number from 1 to 100",
        ),
        ("dry_mode: maybe", "true or false"),
    ] {
        let (message, key) = (refusal(setting), setting.split(':').next().unwrap());
        assert!(message.contains(&format!("`node_groups[0].{key}` is ")), "{message}");
        assert!(message.contains(&format!("; expected {expected}")), "{message}");
    }
}

#[test]
fn an_unknown_key_warns_with_the_nearest_even_beside_an_error() {
    let (config, warnings) = read(&with("scale_up_cool_down_timeout: 10m"));
    assert!(config.is_ok());
    assert!(warnings[0].ends_with("did you mean `scale_up_cool_down_period`?"), "{warnings:?}");

    let (config, warnings) = read(&with("").replace("label_key", "labelKey"));
    assert!(config.unwrap_err().contains("label_key` is missing"));
    assert!(warnings[0].ends_with("did you mean `label_key`?"));
}

#[test]
fn escalators_looser_forms_are_accepted() {
    let settings = "label_value: 7, max_node_age: -1h, taint_effect: '', scale_on_starve: yes, \
                    soft_delete_grace_period: 0.5m, aws: {launch_template_version: 1, lifecycle: ''}";
    let group = read(&with(settings)).0.unwrap().groups.remove(0);
    let Policy::Threshold(thresholds) = &group.policy else { panic!("another policy") };
    assert_eq!((&*group.label_value, group.max_node_age), ("7", None));
    assert_eq!((thresholds.scale_on_starve, thresholds.soft_grace), (true, Span::from_secs(30)));
}

#[test]
fn a_config_map_gives_the_config_inside_it() {
    let plain = with("").replace('\n', " ");
    assert_eq!(
        read(&format!("kind: ConfigMap\ndata:\n  groups.yaml: |\n    {plain}\n")),
        read(&plain)
    );
}

fn objects(text: &str) -> Result<Vec<Object>, String> {
    let mut dump = Dump::default();
    dump.add("d.yaml", text).map_err(|error| error.to_string())?;
    Ok(dump.objects().collect())
}

fn requests(rest: &str) -> Resources {
    match &objects(&format!("{{kind: Pod, {rest}}}")).unwrap()[0] {
        Object::Pod(pod) => pod.shape.requests.clone(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn requests_are_counted_as_the_scheduler_counts_them() {
    let asks = |cpu: u32| format!("resources: {{requests: {{cpu: {cpu}}}}}");
    let [one, two, four] = [1, 2, 4].map(asks);
    let sidecar = format!("{{restartPolicy: Always, {two}}}");
    for (spec, cores) in [
        (format!("containers: [{{{one}}}, {{{two}}}]"), 3),
        (format!("containers: [{{{one}}}], initContainers: [{{{four}}}], overhead: {{cpu: 1}}"), 5),
        (format!("containers: [{{{one}}}], initContainers: [{sidecar}, {{{four}}}]"), 6),
        (format!("containers: [{{{one}}}], initContainers: [{{{four}}}, {sidecar}]"), 4),
        (format!("containers: [{{{one}}}], {four}"), 4),
    ] {
        assert_eq!(
            requests(&format!("metadata: {{name: p}}, spec: {{{spec}}}")).cpu,
            cores * 1000,
            "{spec}"
        );
    }
}

#[test]
fn a_limit_stands_in_for_a_request_only_in_a_hand_written_pod() {
    let spec = "spec: {containers: [{resources: {limits: {cpu: 2, nvidia.com/gpu: 1}, requests: {cpu: 1}}}]}";
    let hand_written = requests(&format!("metadata: {{name: p}}, {spec}"));
    assert_eq!((hand_written.cpu, hand_written.get("nvidia.com/gpu")), (1000, 1));
    assert_eq!(
        requests(&format!("metadata: {{name: p, uid: u}}, {spec}")).get("nvidia.com/gpu"),
        0
    );
}

#[test]
fn a_bad_object_is_named_with_its_key_and_value() {
    let text = "kind: Node\nmetadata: {name: a}\n---\nkind: Pod\nmetadata: {name: web, namespace: shop}\n\
                spec: {containers: [{resources: {requests: {memory: 4GB}}}]}";
    assert_eq!(
        objects(text).unwrap_err(),
        "d.yaml: object 2: Pod shop/web: `spec.containers[0].resources.requests.memory` is \"4GB\"; \
         expected a quantity that is 0 or more, such as 500m, 2 or 4Gi"
    );
    assert!(objects("NAME STATUS\nn1 Ready").unwrap_err().contains("kubectl get -o yaml"));
    assert!(objects("metadata: {name: a}").unwrap_err().contains("`kind` is missing"));
}

#[test]
fn the_later_of_two_namesakes_counts_and_custom_kinds_are_passed_over() {
    let text = "{kind: Node, metadata: {name: a}}\n---\n{kind: Node, metadata: {name: a}, spec: {unschedulable: true}}\n\
                ---\n{apiVersion: longhorn.io/v1beta2, kind: Node, metadata: {name: a}}";
    assert!(matches!(&objects(text).unwrap()[..], [Object::Node(node)] if node.cordoned));
}

#[test]
fn typos_in_hand_written_objects_are_errors() {
    for (spec, meant) in [
        ("node_selector: {}", "nodeSelector"),
        ("containers: [{resources: {request: {}}}]", "requests"),
        ("containers: [{resources: {limits: {CPU: 1}}}]", "cpu"),
        ("containers: [{resources: {limits: {gpu: 1}}}]", "nvidia.com/gpu"),
    ] {
        let message = objects(&format!("{{kind: Pod, metadata: {{name: p}}, spec: {{{spec}}}}}"))
            .unwrap_err();
        assert!(message.trim_end_matches("`?").ends_with(meant), "{message}");
    }
    assert!(objects("kind: ' Node'").unwrap_err().contains("expected a Kubernetes kind"));
}
