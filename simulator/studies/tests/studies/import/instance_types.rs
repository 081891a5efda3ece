use serde_json::{Value, json};

use super::kit::{config, import_dump, list, merged, node, packing, pod};
use super::outcome;

fn typed(name: &str, instance_type: &str, capacity_type: &str, [cpu, memory]: [&str; 2]) -> Value {
    let labels = json!({"node.kubernetes.io/instance-type": instance_type, "karpenter.sh/capacity-type": capacity_type});
    node(
        name,
        "ci",
        json!({"metadata": {"labels": labels}, "status": {"allocatable": {"cpu": cpu, "memory": memory}}}),
    )
}

fn mixed() -> Vec<Value> {
    vec![
        typed("a", "c6a.xlarge", "on-demand", ["3920m", "6584Mi"]),
        typed("b", "m5.large", "spot", ["1930m", "6903Mi"]),
        pod("one", "a", "", "3", json!({})),
        pod("two", "b", "", "1", json!({})),
    ]
}

#[test]
fn a_mix_of_types_is_kept_and_priced() {
    let outcome = import_dump(&mixed());
    assert!(
        outcome.file("groups.yaml").contains("c6a.xlarge")
            && !outcome.imported.file_names().any(|name| name == "catalog.csv")
    );
    let cost = |name: &str| outcome.report.total.instance_types[name].cost;
    assert!(
        (cost("c6a.xlarge") - 24.0 * 0.153).abs() < 1e-6
            && (cost("m5.large") - 24.0 * 0.096 * 0.4).abs() < 1e-6
    );
}

#[test]
fn an_unknown_type_gets_an_estimated_price_and_real_nodes_correct_the_catalogue() {
    let mut objects = mixed();
    objects[0] = typed("a", "c6a.xlarge", "on-demand", ["3800m", "6Gi"]);
    objects.push(typed("c", "n2-standard-8", "on-demand", ["8", "32Gi"]));
    let outcome = import_dump(&objects);
    let catalog = outcome.file("catalog.csv");
    assert!(
        catalog.contains("\nn2-standard-8,0.392,,110,8,32Gi")
            && catalog.contains("\nc6a.xlarge,0.153,,58,3800m,6Gi"),
        "{catalog}"
    );
    assert!(outcome.imported.to_string().contains("estimated from its size"));
}

#[test]
fn a_config_with_instance_types_needs_no_node_and_takes_its_catalogue_along() {
    let group = merged(packing("ci"), json!({"instance_types": ["*"]}));
    let groups = config(&[group]).replacen('{', r#"{"catalog": "../own.csv", "#, 1);
    let folder = tempfile::tempdir().unwrap();
    let own = folder.path().join("own.csv");
    std::fs::write(&own, "name,price_per_hour,cpu,memory\nsmall,1,4,16Gi\nlarge,3,16,64Gi\n")
        .unwrap();
    let groups = groups.replace("../own.csv", own.to_str().unwrap());
    let jobs = "submit,duration,cpu,memory\n0,600,2,1Gi\n7200,600,12,1Gi\n";
    let outcome = outcome(&[("groups.yaml", &groups), ("jobs.csv", jobs)], |_| ()).unwrap();
    assert_eq!(Vec::from_iter(outcome.report.total.instance_types.keys()), ["large", "small"]);
    assert!(outcome.file("groups.yaml").contains("catalog: catalog.csv"));
}

#[test]
fn a_group_of_one_listed_type_has_that_types_price() {
    let outcome =
        outcome(&[("dump.json", &list(&[mixed().remove(0), mixed().remove(2)]))], |_| ()).unwrap();
    assert!((outcome.report.total.cost - 24.0 * 0.153).abs() < 1e-6);
}
