//! Turns some seeds' groups into groups with instance types.

use serde_json::{Value, json};

use super::rng::Rng;

const TYPES: [&str; 5] = ["c6a.xlarge", "c6a.2xlarge", "m6a.large", "m6a.2xlarge", "r6a.xlarge"];

/// Every config of the scenario gives the group at `position` the same types, under `packing`.
pub(super) fn add(rng: &mut Rng, scenario: &mut Value, position: usize) {
    let name =
        scenario["config"]["node_groups"][position]["name"].as_str().unwrap_or_default().to_owned();
    let mut types = Vec::from_iter(TYPES.into_iter().filter(|_| rng.one_in(2)));
    types.push("m6a.xlarge");
    let mut keys = json!({"policy": "packing", "instance_types": types});
    let rare = json!({"capacity_types": ["spot", "on-demand"], "max_resources": {"cpu": rng.within(24..=64)}});
    rng.add_some(&mut keys, 3, rare);

    let convert = |config: &mut Value| {
        let Some(group) = config["node_groups"][position].as_object_mut() else { return };
        group.retain(|key, _| SHARED_KEYS.contains(&key.as_str()));
        group.extend(
            keys.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())),
        );
    };
    convert(&mut scenario["config"]);
    for change in scenario["timeline"].as_array_mut().into_iter().flatten() {
        if let Some(config) = change.get_mut("config") {
            convert(config);
        } else if let Some(stock_out) =
            change.get_mut("stock_out").filter(|own| own["machines"] == name)
        {
            let filter = json!({"instance_type": rng.pick(&types)});
            rng.add_some(stock_out, 2, filter);
        }
    }
    let machines = &mut scenario["machines"][&name];
    if let Some(allocatable) = machines["allocatable"].as_object_mut() {
        allocatable.retain(|name, _| name.contains('/'));
    }
    machines["initial_type"] = "m6a.xlarge".into();
    rng.add_some(machines, 3, json!({"startup_taint": false}));
    if keys.get("capacity_types").is_some() {
        rng.add_some(
            machines,
            2,
            json!({"offerings": [{"capacity_type": "spot", "reclaim_rate": "0.5/h"}]}),
        );
    }
}

/// The generated keys that mean the same under `packing`.
const SHARED_KEYS: [&str; 13] = [
    "name",
    "label_key",
    "label_value",
    "cloud_provider_group_name",
    "min_nodes",
    "max_nodes",
    "drain_after",
    "max_node_age",
    "node_join_timeout",
    "remove_empty_after",
    "headroom",
    "priority",
    "replace_unready_after",
];
