//! NodePools, as the settings of the Karpenter model and as a config under which Ebbtide serves
//! the same pools.

use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::model::{
    ARCH_LABEL, CAPACITY_TYPE_LABEL, Catalog, NODE_POOL_LABEL, NodeTemplate, OS_LABEL, ZONE_LABEL,
};
use ebbtide_formats::catalog::built_in;
use ebbtide_formats::input::{BadInput, Document, Field, Value, quoted};
use ebbtide_formats::manifests::{read_config, read_labels, read_taint};
use ebbtide_simulator::AutoscalerKind;

use super::{container_of, node_class};
use crate::import::Request;
use crate::import::evidence::{ALWAYS, AMPLE_NODES, Evidence};

pub(super) const IMAGE: &str = "karpenter/controller";
/// The flags that the model reads, which the chart sets as environment variables.
const FLAGS: [&str; 5] = [
    "batch-idle-duration",
    "batch-max-duration",
    "preference-policy",
    "min-values-policy",
    "feature-gates",
];

pub(super) fn read(
    pools: &[Field<'_>],
    classes: &[Field<'_>],
    controller: Option<Field<'_>>,
    request: &Request,
    evidence: &mut Evidence,
) -> Result<(), BadInput> {
    let catalog = evidence.catalog.clone().unwrap_or_else(built_in);
    let mut groups = Vec::new();
    let mut settings = Vec::new();
    let mut used_classes = Vec::new();
    let mut first_fault = None;
    for (at, &pool) in pools.iter().enumerate() {
        let name = pool.get("metadata").get("name").name()?;
        if pools[at + 1..].iter().any(|later| later.get("metadata").get("name").is(name)) {
            continue;
        }
        let spec = pool.get("spec").map()?.only(&[
            "template",
            "disruption",
            "limits",
            "weight",
            "replicas",
        ])?;
        if let Some((_, config)) = evidence.configs.last() {
            let own = config
                .groups
                .iter()
                .filter(|group| group.cloud_group == name || group.name == name);
            for group in own {
                settings.push((group.name.to_string(), settings_of(spec, &catalog)?));
            }
            continue;
        }
        let class_name =
            spec.get("template").get("spec").get("nodeClassRef").get("name").or("", Field::text)?;
        let class =
            classes.iter().rfind(|class| class.get("metadata").get("name").is(class_name)).copied();
        let mut machine = machine_of(spec.get("template"), class)?;
        let group = group_of(name, spec, class, &catalog, &mut machine, evidence)?;
        if let Err(fault) = config_of(vec![group.clone()], request) {
            let fault = BadInput::new(
                format_args!("NodePool {}", quoted(name)),
                format_args!(
                    "{}. `ebbtide catalog` writes a full catalogue, for --catalog",
                    fault.cause()
                ),
            );
            evidence.remarks.leave_out(&fault, 1);
            first_fault.get_or_insert(fault);
            continue;
        }
        groups.push(group);
        settings.push((name.to_owned(), settings_of(spec, &catalog)?));
        used_classes.push(class);
        evidence.autoscaler.machines.insert(name.into(), machine);
    }
    if settings.is_empty() {
        evidence
            .remarks
            .leave_out("NodePools that no group of the config is named after", pools.len());
        return first_fault.map_or(Ok(()), Err);
    }
    if !groups.is_empty() {
        let (config, document) = config_of(groups, request)?;
        evidence.configs.push((ALWAYS.start, Arc::new(config)));
        evidence.stated_config = Some(document);
        if let Some(adjusted) =
            node_class::adjusted_catalog(&catalog, &used_classes, &mut evidence.remarks)?
        {
            evidence.catalog = Some(Arc::new(adjusted));
        }
    }
    if evidence.autoscaler.kind.replace(AutoscalerKind::Karpenter).is_some() {
        evidence.remarks.guess("Karpenter is the baseline, and the nodes that Cluster Autoscaler scales stay as they are");
    }
    evidence.autoscaler.sections.push(("karpenter", Value::Map(settings)));
    evidence.autoscaler.sections.push(("karpenter_flags", flags_of(controller)?));
    Ok(())
}

fn config_of(
    groups: Vec<Value>,
    request: &Request,
) -> Result<(ebbtide_engine::Config, Value), BadInput> {
    let catalog = request.catalog.as_ref().map(|path| path.display().to_string());
    let value = Value::map([("catalog", catalog.into()), ("node_groups", Value::List(groups))]);
    let config =
        read_config(Document::new("", value.clone()).root(), Path::new(""), &mut Vec::new())?;
    Ok((config, value))
}

fn copy(field: Field<'_>) -> Value {
    field.value().cloned().unwrap_or_default()
}

fn texts<'a>(values: impl IntoIterator<Item = &'a str>) -> Value {
    Value::List(values.into_iter().map(Value::from).collect())
}

fn settings_of(spec: Field<'_>, catalog: &Catalog) -> Result<Value, BadInput> {
    let disruption = spec.get("disruption").only(&[
        "consolidationPolicy",
        "consolidateAfter",
        "budgets",
        "expireAfter",
    ])?;
    let node = spec.get("template").get("spec");
    let mut min_values = Vec::new();
    for requirement in node.get("requirements").items()? {
        let key = requirement.get("key").name()?;
        if requirement.get("minValues").is_present()
            && (catalog.label_keys().contains(key) || key == ZONE_LABEL)
        {
            min_values.push((key, copy(requirement.get("minValues"))));
        }
    }
    // v1beta1 has another name for this policy, and keeps `expireAfter` under `disruption`.
    let policy = match disruption.get("consolidationPolicy") {
        policy if policy.is("WhenUnderutilized") || !policy.is_present() => {
            "WhenEmptyOrUnderutilized".into()
        }
        policy => copy(policy),
    };
    let expire_after = [node, disruption]
        .map(|own| own.get("expireAfter"))
        .into_iter()
        .find(|own| own.is_present());
    Ok(Value::map([
        ("consolidationPolicy", policy),
        ("consolidateAfter", disruption.get("consolidateAfter").or("0s", Field::text)?.into()),
        ("budgets", copy(disruption.get("budgets"))),
        ("limits", copy(spec.get("limits"))),
        ("weight", copy(spec.get("weight"))),
        ("replicas", copy(spec.get("replicas"))),
        ("expireAfter", expire_after.map(copy).into()),
        ("terminationGracePeriod", copy(node.get("terminationGracePeriod"))),
        ("minValues", (!min_values.is_empty()).then(|| Value::map(min_values)).into()),
        (
            "nodeClass",
            Some(node.get("nodeClassRef").get("name"))
                .filter(|name| !name.is("default"))
                .map(copy)
                .into(),
        ),
    ]))
}

/// What the pool's nodes have whatever their type.
fn machine_of(template: Field<'_>, class: Option<Field<'_>>) -> Result<NodeTemplate, BadInput> {
    let known = [
        "requirements",
        "taints",
        "startupTaints",
        "nodeClassRef",
        "expireAfter",
        "terminationGracePeriod",
        "kubelet",
        "resources",
    ];
    let spec = template.map()?.get("spec").map()?.only(&known)?;
    let mut machine = NodeTemplate::default();
    machine.labels = read_labels(template.get("metadata").get("labels"))?;
    machine.taints = spec.get("taints").each(read_taint)?;
    if let Some(disk) = class.map(node_class::allocatable_disk).transpose()? {
        machine.allocatable.set("ephemeral-storage", disk);
    }
    Ok(machine)
}

/// A requirement on a label of the user's own becomes a label of `machine`.
fn group_of(
    name: &str,
    spec: Field<'_>,
    class: Option<Field<'_>>,
    catalog: &Catalog,
    machine: &mut NodeTemplate,
    evidence: &mut Evidence,
) -> Result<Value, BadInput> {
    let node = spec.get("template").get("spec");
    let requirement = |key: &str, operator: &str, values: Value| {
        Value::map([("key", key.into()), ("operator", operator.into()), ("values", values)])
    };
    let mut requirements = Vec::new();
    let mut keys = Vec::new();
    for own in node.get("requirements").items()? {
        own.only(&["key", "operator", "values", "minValues"])?;
        let (key, operator) = (own.get("key").name()?, own.get("operator").name()?);
        let values = own.get("values").each(Field::text)?;
        keys.push(key);
        if catalog.label_keys().contains(key) || [ZONE_LABEL, CAPACITY_TYPE_LABEL].contains(&key) {
            requirements.push(requirement(
                key,
                operator,
                (!values.is_empty()).then(|| texts(values)).into(),
            ));
        } else if key.starts_with("karpenter.") || key.contains("k8s.aws/") {
            evidence
                .remarks
                .leave_out(format_args!("requirements on {key}, which the catalogue lacks"), 1);
        } else if let ("In", [first, others @ ..]) = (operator, &values[..]) {
            machine.labels.set(key, *first);
            let is_narrowed = !others.is_empty() && key != OS_LABEL;
            evidence
                .remarks
                .leave_out(format_args!("values of {key} after the first"), is_narrowed.into());
        }
    }
    // A NodePool allows what it does not rule out, and a group only what it asks for.
    if !keys.contains(&ARCH_LABEL) {
        requirements.push(requirement(ARCH_LABEL, "In", texts(["amd64", "arm64"])));
        evidence.remarks.guess("a NodePool that names no architecture allows Arm, so its group does; remove arm64 if your images lack it");
    }
    if !keys.contains(&CAPACITY_TYPE_LABEL) {
        requirements.push(requirement(CAPACITY_TYPE_LABEL, "In", texts(["spot", "on-demand"])));
        evidence
            .remarks
            .guess("a NodePool that names no capacity type allows spot, so its group does");
    }
    let zones = class.filter(|_| !keys.contains(&ZONE_LABEL)).map(node_class::zones).transpose()?;
    let caps = spec.get("limits").entries()?.filter(|(resource, most)| {
        (["cpu", "memory"].contains(resource) || resource.contains('/')) && !most.is("0")
    });
    let caps = Vec::from_iter(caps.map(|(resource, most)| (resource, copy(most))));
    let startup_taints = node.get("startupTaints").each(|taint| taint.get("key").name())?;
    evidence.remarks.leave_out(
        "the time until startupTaints are lifted; add it to `boot_time`",
        startup_taints.len(),
    );
    let most_nodes =
        spec.get("limits").get("nodes").optional(|field| field.integer(0..=100_000u32))?;
    Ok(Value::map([
        ("name", name.into()),
        ("label_key", NODE_POOL_LABEL.into()),
        ("label_value", name.into()),
        ("cloud_provider_group_name", name.into()),
        ("max_nodes", most_nodes.filter(|most| *most > 0).unwrap_or(AMPLE_NODES).into()),
        ("policy", "packing".into()),
        ("requirements", Value::List(requirements)),
        ("zones", zones.filter(|zones| !zones.is_empty()).map(texts).into()),
        ("max_resources", (!caps.is_empty()).then(|| Value::map(caps)).into()),
        ("startup_taints", (!startup_taints.is_empty()).then(|| texts(startup_taints)).into()),
        ("priority", copy(spec.get("weight"))),
        (
            "max_node_age",
            Some(node.get("expireAfter")).filter(|own| !own.is("Never")).map(copy).into(),
        ),
    ]))
}

fn flags_of(controller: Option<Field<'_>>) -> Result<Value, BadInput> {
    let Some(container) = controller.and_then(|own| container_of(own, IMAGE)) else {
        return Ok(Value::Null);
    };
    let variables = container.get("env").each(Ok)?;
    let value_of = |flag: &str| {
        let name = flag.to_uppercase().replace('-', "_");
        variables.iter().rfind(|own| own.get("name").is(&name)).map(|own| copy(own.get("value")))
    };
    Ok(Value::map(FLAGS.map(|flag| (flag, value_of(flag).into()))))
}
