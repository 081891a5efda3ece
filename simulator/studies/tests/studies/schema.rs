//! The published schema has the keys that are read, and the manual has them too.

use std::collections::BTreeSet;
use std::path::Path;

use ebbtide_formats::input::{Value, parse_document};
use ebbtide_simulator::Scenario;
use ebbtide_studies::{Subject, json_schema};

const EVERY_MAP: &str = "
version: 1
duration: 1h
config:
  packing: {}
  removal: {}
  notices: {}
  rollouts: {}
  node_groups:
    - {name: a, label_key: a, label_value: a, cloud_provider_group_name: m, max_nodes: 1, policy: packing, aws: {}, headroom: {},
       template: {allocatable: {cpu: 1, memory: 1Gi}}, schedules: [{name: a, cron: '0 0 * * *', for: 1h, min_nodes: 1}]}
machines:
  m: {allocatable: {cpu: 1, memory: 1Gi}, boot_time: {normal: {mean: 1m, stddev: 1s}}, taints: [{key: a, effect: NoSchedule}],
      spot: {share: 1, price_per_hour: 1}, committed: {nodes: 1, price_per_hour: 1}, disruptions: [{rate: 1/h, within: 1m}]}
workloads:
  - {window: {}, repeat: {times: 1}, generate: {duration: {lognormal: {median: 1m, p95: 2m}}, bursts: [{jobs: 1}], sizes: [{cpu: 1}]}}
timeline:
  - {at: 0s, notice: {node: a, within: 1m}}
  - {at: 0s, withdraw: {node: a}}
  - {at: 0s, outage: {zone: a, for: 1m}}
  - {at: 0s, stock_out: {machines: m, for: 1m}}
  - {at: 0s, rollout: {daemon: a, do: pause}}
images: {a: {}}
scheduler: {}
kubelet: {}
controller: {}
jobs: {}
storage: {}
";

/// The alternatives that `schema` stands for.
fn resolve(schema: &Value) -> Vec<&Value> {
    match schema.get("anyOf") {
        Some(Value::List(all)) => all.iter().flat_map(resolve).collect(),
        _ => vec![schema],
    }
}

/// Each map with fixed keys, by its path, with those keys.
fn closed_maps(
    schema: &Value,
    value: &Value,
    path: &str,
    found: &mut Vec<(String, BTreeSet<String>)>,
) {
    for schema in resolve(schema) {
        match (
            value,
            schema.get("properties"),
            schema.get("items"),
            schema.get("additionalProperties"),
        ) {
            (Value::List(all), _, Some(items), _) => {
                all.iter().enumerate().for_each(|(at, item)| {
                    closed_maps(items, item, &format!("{path}{at}."), found)
                });
            }
            (Value::Map(entries), properties, _, Some(others)) => {
                if let Some(Value::Map(keys)) = properties {
                    found.push((path.into(), keys.iter().map(|(key, _)| key.clone()).collect()));
                }
                for (key, child) in entries {
                    closed_maps(
                        properties.map_or(others, |all| all.get(key).unwrap()),
                        child,
                        &format!("{path}{key}."),
                        found,
                    );
                }
            }
            _ => {}
        }
    }
}

#[test]
fn the_schema_has_the_keys_that_the_readers_have() {
    let (schema, mut maps) = (json_schema(Subject::Scenario), Vec::new());
    closed_maps(&schema, &parse_document("", EVERY_MAP).unwrap(), "", &mut maps);
    assert!(maps.len() >= 40, "{}", maps.len());
    for (path, keys) in maps {
        let stray = format!("{path}999=1").parse().unwrap();
        let error = Scenario::parse(Path::new("s"), EVERY_MAP, &[stray], &mut Vec::new())
            .unwrap_err()
            .to_string();
        let (_, listed) = error.split_once("is not a known key; expected ").expect(&error);
        assert_eq!(
            BTreeSet::from_iter(listed.split('`').skip(1).step_by(2).map(str::to_owned)),
            keys,
            "{path}"
        );
    }
}

#[test]
fn the_manual_has_every_key_of_the_config() {
    fn check(schema: &Value, manual: &str) {
        let schema = schema.get("items").unwrap_or(schema);
        let Some(Value::Map(keys)) = schema.get("properties") else { return };
        for (key, own) in keys {
            let mut words = manual.split(|c: char| !c.is_alphanumeric() && c != '_');
            assert!(words.any(|word| word == key), "docs/reference/ does not mention `{key}`");
            check(own, manual);
        }
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference");
    let pages = std::fs::read_dir(folder).unwrap();
    let manual = pages.map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap());
    let schema = json_schema(Subject::Config);
    assert!(schema.get("properties").is_some());
    check(&schema, &manual.collect::<String>());
}
