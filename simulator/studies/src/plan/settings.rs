//! The winner's settings as `plan --write` gives them: a config, NodePools, or flags.

use ebbtide_engine::model::{
    ARCH_LABEL, CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, NODE_POOL_LABEL, Name, ZONE_LABEL,
};
use ebbtide_engine::{Config, GroupConfig};
use ebbtide_formats::input::{
    BadInput, Value, format_duration, on_one_line, parse_duration, write_yaml,
};
use ebbtide_formats::manifests::write_quantity;
use ebbtide_simulator::AutoscalerKind;

use super::Plan;
use crate::Study;
use crate::choices::shown;

impl Plan {
    /// `None` if there is no winner, or nothing to write.
    pub fn settings(&self, study: &Study<'_>) -> Result<Option<String>, BadInput> {
        let Some(winner) = &self.winner else { return Ok(None) };
        let changes = &winner.variant.changes;
        let scenario = study.load(&winner.variant)?;
        let Some((config, written)) = scenario.config().zip(scenario.config_document()) else {
            return Ok(None);
        };
        let mut document = study.document.root().value().cloned().unwrap_or_default();
        for change in changes.iter().filter(|change| !change.is_for_config()) {
            change.apply(&mut document)?;
        }
        let (body, sections) = match scenario.autoscaler() {
            AutoscalerKind::Ebbtide => (write_yaml(written)?, &["config", "node_groups"][..]),
            AutoscalerKind::Karpenter => {
                (node_pools(config, &document)?, &["config", "node_groups", "karpenter"][..])
            }
            AutoscalerKind::ClusterAutoscaler => (flags(&document)?, &["cluster_autoscaler"][..]),
        };
        let is_written = |key: &str| {
            key == "autoscaler"
                || sections.iter().any(|own| key.split(['.', '[']).next() == Some(own))
        };
        let elsewhere = changes.iter().filter(|change| !is_written(change.key()));
        let mut text = String::from_iter(elsewhere.map(|change| {
            let line = format!("{}: {}", change.key(), shown(change.value()));
            format!("#   {}\n", on_one_line(&line))
        }));
        if !text.is_empty() {
            text.insert_str(0, "# The plan also counts on these, which are not set here:\n");
        }
        Ok(Some(text + &body))
    }
}

fn entries(map: Option<&Value>) -> &[(String, Value)] {
    if let Some(Value::Map(entries)) = map { entries } else { &[] }
}

/// Neither program reads days or weeks, as a scenario does.
fn in_go_units(value: &Value) -> Value {
    let with_unit = value.as_text().filter(|text| text.ends_with(['d', 'w', 'h', 'm', 's']));
    with_unit
        .and_then(parse_duration)
        .map_or(value.clone(), |millis| format_duration(millis).into())
}

fn flags(document: &Value) -> Result<String, BadInput> {
    let all = entries(document.get("cluster_autoscaler"));
    let flags = all.iter().filter_map(|(flag, value)| {
        Some(format!("--{flag}={}", in_go_units(value).as_text()?).into())
    });
    let mut text = "# Arguments for Cluster Autoscaler's container, beside those that name its cloud and groups.\n".to_owned();
    text += &write_yaml(&Value::List(flags.collect()))?;
    if let Some((_, priorities)) = all.iter().find(|(flag, _)| flag == "priorities") {
        text +=
            "# The priority expander's `priorities`, by the simulator's names for the groups:\n";
        text.extend(write_yaml(priorities)?.lines().map(|line| format!("#   {line}\n")));
    }
    Ok(text)
}

fn node_pools(config: &Config, document: &Value) -> Result<String, BadInput> {
    let pools = config.groups.iter().filter(|group| !group.dry_mode);
    let pools = pools.map(|group| write_yaml(&node_pool(config, group, document)));
    let head = "# These have only what the scenario knows, so no startupTaints or annotations. To keep those, run\n\
        # `kubectl diff` and then `kubectl apply` with --server-side --force-conflicts --field-manager=ebbtide.\n";
    Ok(head.to_owned() + &pools.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

fn node_pool(config: &Config, group: &GroupConfig, document: &Value) -> Value {
    let settings = document.get("karpenter").and_then(|pools| pools.get(&group.name));
    let stated = |key| settings.and_then(|own| own.get(key)).filter(|value| **value != Value::Null);
    let duration = |key| stated(key).map(in_go_units).unwrap_or_default();
    let machines = document.get("machines").and_then(|all| all.get(&group.cloud_group));
    let mut labels = entries(machines.and_then(|own| own.get("labels"))).to_vec();
    labels.retain(|(key, _)| !key.contains("kubernetes.io/") && !key.starts_with("karpenter."));
    labels.extend(
        (group.label_key != NODE_POOL_LABEL)
            .then(|| (group.label_key.to_string(), (*group.label_value).into())),
    );
    let class = Value::map([
        ("group", "karpenter.k8s.aws".into()),
        ("kind", "EC2NodeClass".into()),
        ("name", stated("nodeClass").cloned().unwrap_or("default".into())),
    ]);
    let template = Value::map([
        (
            "metadata",
            (!labels.is_empty()).then(|| Value::map([("labels", Value::Map(labels))])).into(),
        ),
        (
            "spec",
            Value::map([
                ("nodeClassRef", class),
                ("requirements", requirements(config, group, stated("minValues"))),
                ("taints", machines.and_then(|own| own.get("taints")).cloned().into()),
                ("expireAfter", duration("expireAfter")),
                ("terminationGracePeriod", duration("terminationGracePeriod")),
            ]),
        ),
    ]);
    let disruption = Value::map([
        (
            "consolidationPolicy",
            stated("consolidationPolicy").cloned().unwrap_or("WhenEmptyOrUnderutilized".into()),
        ),
        ("consolidateAfter", stated("consolidateAfter").map_or("0s".into(), in_go_units)),
        ("budgets", stated("budgets").map(budgets).into()),
    ]);
    let caps = group
        .packing()
        .into_iter()
        .flat_map(|own| own.max_resources.iter())
        .filter(|(_, most)| *most > 0);
    let caps = Vec::from_iter(caps.map(|(name, most)| (name, write_quantity(name, most))));
    let priority =
        group.packing().map(|own| own.priority.min(100)).filter(|priority| *priority > 0);
    let spec = Value::map([
        ("template", template),
        ("disruption", disruption),
        (
            "limits",
            stated("limits").cloned().or((!caps.is_empty()).then(|| Value::map(caps))).into(),
        ),
        ("weight", stated("weight").cloned().or(priority.map(Value::from)).into()),
    ]);
    Value::map([
        ("apiVersion", "karpenter.sh/v1".into()),
        ("kind", "NodePool".into()),
        ("metadata", Value::map([("name", (*group.name).into())])),
        ("spec", spec),
    ])
}

/// The API takes `nodes` only as a string.
fn budgets(stated: &Value) -> Value {
    let Value::List(budgets) = stated else { return stated.clone() };
    let written = budgets.iter().map(|budget| {
        Value::map(entries(Some(budget)).iter().map(|(key, value)| match &**key {
            "nodes" => (&**key, value.as_text().into()),
            "duration" => (&**key, in_go_units(value)),
            _ => (&**key, value.clone()),
        }))
    });
    Value::List(written.collect())
}

/// Says outright what a group leaves to its defaults, since a NodePool's defaults are wider.
fn requirements(config: &Config, group: &GroupConfig, min_values: Option<&Value>) -> Value {
    let Some(packing) = group.packing() else { return Value::List(Vec::new()) };
    let own = packing.requirements_with(&[]);
    let mut all = Vec::from_iter(
        own.iter()
            .filter(|own| own.key != CAPACITY_TYPE_LABEL)
            .map(|own| (own.key.clone(), format!("{:?}", own.operator), own.values.clone())),
    );
    let mut require = |key: &str, values: Vec<Name>| {
        if !values.is_empty() {
            all.push((key.into(), "In".into(), values));
        }
    };
    let allowed = config.catalog_types.allowed(&packing.instance_types, &own);
    let usual = allowed
        .iter()
        .filter(|own| own.caveats.is_empty())
        .map(|own| &config.catalog_types.types()[own.index]);
    if packing.instance_types.iter().any(|pattern| *pattern != "*") {
        require(INSTANCE_TYPE_LABEL, usual.map(|own| own.name.clone()).collect());
    } else if own.iter().all(|own| own.key != ARCH_LABEL) {
        let architectures = std::collections::BTreeSet::from_iter(
            usual.filter_map(|own| own.labels.get(ARCH_LABEL)),
        );
        require(ARCH_LABEL, architectures.into_iter().cloned().collect());
    }
    require(ZONE_LABEL, packing.zones.clone());
    require(
        CAPACITY_TYPE_LABEL,
        packing.capacity_types_under(&own).iter().map(|own| own.code().into()).collect(),
    );
    for (key, _) in entries(min_values) {
        if all.iter().all(|(own, ..)| *own != **key) {
            all.push(((**key).into(), "Exists".into(), Vec::new()));
        }
    }
    let written = all.into_iter().map(|(key, operator, values)| {
        Value::map([
            ("key", (*key).into()),
            ("operator", operator.into()),
            (
                "values",
                (!values.is_empty())
                    .then(|| Value::List(values.iter().map(|own| (**own).into()).collect()))
                    .into(),
            ),
            ("minValues", min_values.and_then(|own| own.get(&key)).cloned().into()),
        ])
    });
    Value::List(written.collect())
}
