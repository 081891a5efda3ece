//! What each cloud group launches.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{
    DRIVER_TAINT_PREFIX, Drivers, INSTANCE_TYPE_LABEL, Name, Node, NodeTemplate, Object, Offering,
    Operator, Pod, STARTING_TAINT, Taint, TaintEffect, ZONE_LABEL, zone_label_of,
};
use ebbtide_engine::{Config, GroupConfig, NodeView, Span, Template};
use ebbtide_formats::input::{BadInput, Field, did_you_mean, quoted};
use ebbtide_formats::manifests::{Dump, Manifest, check_machine};
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::distribution::DistributionKeys;
use super::files::Files;
use super::hazards::{DisruptionKeys, Hazard};
use super::instance_types::{InstanceTypeKeys, InstanceTypes};
use crate::chance::Distribution;
use crate::report::UNGROUPED;
use crate::tariff::{Tariff, TariffKeys};

#[derive(SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct MachineKeys {
    #[serde(flatten)]
    template: Template,
    #[serde(flatten)]
    tariff: TariffKeys,
    #[serde(flatten)]
    types: InstanceTypeKeys,
    /// The nodes that run at the start, beside those in `cluster`.
    #[schemars(range(max = MAX_MACHINES))]
    initial: u32,
    /// The machines at the start that somebody else launched, and that never get a Node.
    #[schemars(range(max = MAX_MACHINES))]
    foreign: u32,
    /// The cloud group's own minimum.
    #[schemars(range(max = MAX_MACHINES))]
    min_size: u32,
    /// The cloud group's own maximum. It is required if the node group has no `max_nodes`.
    #[schemars(range(max = MAX_MACHINES))]
    max_size: Option<u32>,
    /// The most machines that the cloud runs, whatever the desired size.
    #[default(MAX_MACHINES)]
    #[schemars(range(max = MAX_MACHINES))]
    quota: u32,
    /// The time from a launch to a Ready node.
    #[default(DistributionKeys::Fixed(Span::ZERO))]
    boot_time: DistributionKeys<Span>,
    /// Each machine is launched in the zone that has the fewest.
    zones: Option<Vec<Name>>,
    /// The time from a Ready node to its CSINode.
    driver_delay: Span,
    /// The time from a Ready node until its accelerators appear.
    gpu_delay: Span,
    /// A machine that ends sooner is billed for this long.
    min_billed: Span,
    /// The share of machines that are billed and never get a Node.
    #[schemars(range(max = 1))]
    never_join: f64,
    /// How the cloud takes machines away.
    disruptions: Vec<DisruptionKeys>,
}

/// Twenty times what Kubernetes supports. It keeps a typing mistake from exhausting memory.
const MAX_MACHINES: u32 = 100_000;

/// A cloud group. [`MachineKeys`] describes the fields that come straight from the file.
#[derive(Clone, Debug)]
pub(crate) struct MachineGroup {
    /// The cloud's name for it.
    pub name: Name,
    /// The report's name for it: that of its node group, if it has one.
    pub title: Name,
    /// The labels by which its node groups know their nodes.
    pub group_labels: Vec<(Name, Name)>,
    /// One for each zone; never empty. With instance types, they may have no CPU or memory.
    pub templates: Vec<NodeTemplate>,
    pub types: Option<InstanceTypes>,
    pub driver_delay: Span,
    pub gpu_delay: Span,
    pub quota: u32,
    pub min_billed: Span,
    pub never_join: f64,
    pub initial: u32,
    pub foreign: u32,
    pub min_size: u32,
    pub max_size: u32,
    pub boot_time: Distribution,
    pub tariff: Tariff,
    pub hazards: Vec<Hazard>,
}

impl MachineGroup {
    /// Every node that the group could launch.
    pub(crate) fn launchable(&self) -> Vec<NodeTemplate> {
        self.offerings().iter().map(|own| self.template_of(own)).collect()
    }

    /// Type by type, each with the same zones and capacity types in the same order.
    pub(crate) fn offerings(&self) -> Vec<Offering> {
        match &self.types {
            Some(types) => types.offerings(&self.templates).collect(),
            None => self.templates.iter().map(|own| self.offering_in(own)).collect(),
        }
    }

    /// What a group with one shape launches from this one of its templates.
    pub(crate) fn offering_in(&self, template: &NodeTemplate) -> Offering {
        Offering {
            instance_type: template.labels.get(INSTANCE_TYPE_LABEL).unwrap_or(&self.name).clone(),
            zone: template.labels.get(ZONE_LABEL).cloned(),
            ..Offering::default()
        }
    }

    /// Under another autoscaler nobody would lift these taints, and nobody would ask for them.
    pub(super) fn drop_startup_taints(&mut self) {
        for template in &mut self.templates {
            template.taints.retain(|own| {
                own.key != STARTING_TAINT && !own.key.starts_with(DRIVER_TAINT_PREFIX)
            });
        }
    }

    pub(crate) fn template_of(&self, offering: &Offering) -> NodeTemplate {
        let in_zone =
            self.templates.iter().find(|own| own.labels.get(ZONE_LABEL) == offering.zone.as_ref());
        let base = in_zone.unwrap_or(&self.templates[0]);
        self.types.as_ref().map_or_else(|| base.clone(), |types| types.template(base, offering))
    }

    /// Whether the group would never launch such a node for the pod, although the pod may fit it.
    pub(crate) fn withholds(&self, node: &NodeView, pod: &Pod) -> bool {
        self.types.as_ref().is_some_and(|types| types.is_withheld_from(node, pod))
    }

    pub(crate) fn has_node(&self, node: &Node) -> bool {
        self.group_labels.iter().any(|(key, value)| node.labels.get(key) == Some(value))
    }
}

pub(super) fn build(
    mut keys: BTreeMap<Name, MachineKeys>,
    field: Field<'_>,
    configs: &[&Config],
    cluster: &Dump,
    files: &mut Files<'_>,
) -> Result<Vec<MachineGroup>, BadInput> {
    let all_groups = || configs.iter().flat_map(|config| &config.groups);
    let mut entries: Vec<(&str, Field<'_>)> = field.entries()?.collect();
    for group in all_groups() {
        if entries.iter().any(|(name, _)| group.cloud_group == *name) {
            continue;
        }
        let (name, cloud_group) = (quoted(&group.name), quoted(&group.cloud_group));
        let missing = format!("has no entry {cloud_group}, which node group {name} launches from");
        if group.has_instance_types() {
            files.warnings.push(field.error(format_args!("{missing}; new nodes boot at once")));
            entries.push((&group.cloud_group, field.get(&group.cloud_group)));
            continue;
        }
        if newest_node(cluster, &[group]).is_none() {
            let near = did_you_mean(&group.cloud_group, entries.iter().map(|entry| entry.0));
            let hint = near.map_or("add one with its `allocatable`".into(), |n| {
                format!("is {} meant?", quoted(n))
            });
            return Err(field.error(format_args!("{missing}; {hint}")));
        }
        files.warnings.push(field.error(format_args!(
            "{missing}; new nodes copy its newest, boot at once and cost nothing"
        )));
        entries.push((&group.cloud_group, field.get(&group.cloud_group)));
    }
    let mut groups: Vec<MachineGroup> = Vec::new();
    for (name, entry) in entries {
        let versions =
            configs.iter().flat_map(|&config| config.groups.iter().map(move |own| (config, own)));
        let node_groups = Vec::from_iter(versions.filter(|(_, own)| own.cloud_group == name));
        let keys = keys.remove(name).unwrap_or_default();
        let mut group = build_group(name, keys, entry, &node_groups, cluster, files)?;
        while group.title == UNGROUPED || groups.iter().any(|other| other.title == group.title) {
            group.title = format!("{} ({name})", group.title).into();
        }
        groups.push(group);
    }
    Ok(groups)
}

fn build_group(
    name: &str,
    keys: MachineKeys,
    field: Field<'_>,
    with_configs: &[(&Config, &GroupConfig)],
    cluster: &Dump,
    files: &mut Files<'_>,
) -> Result<MachineGroup, BadInput> {
    let node_groups = &Vec::from_iter(with_configs.iter().map(|(_, group)| *group))[..];
    let has_types = node_groups.iter().any(|group| group.has_instance_types());
    let max_size = keys.max_size;
    if let Some(group) =
        node_groups.iter().find(|group| group.limits.is_none() && max_size.is_none())
    {
        let name = quoted(&group.name);
        return Err(field.get("max_size").expected(format_args!(
            "the cloud group's maximum, since node group {name} has no max_nodes"
        )));
    }
    let max_size = max_size.unwrap_or(MAX_MACHINES);
    for (key, count, max) in [
        ("initial", keys.initial, max_size),
        ("foreign", keys.foreign, max_size.saturating_sub(keys.initial)),
        ("min_size", keys.min_size, max_size),
    ] {
        if count > max {
            return Err(field.get(key).expected(format_args!("a whole number from 0 to {max}")));
        }
    }
    let mut template = keys.template.applied_to(example_template(cluster, node_groups));
    let has_one_shape =
        !has_types || node_groups.iter().any(|own| !own.has_instance_types() && !own.dry_mode);
    if has_one_shape {
        check_machine(&template, field)?;
    }
    if has_types
        && !has_one_shape
        && keys.types.startup_taint
        && template.taints.iter().all(|own| own.key != STARTING_TAINT)
    {
        let effect = TaintEffect::NoSchedule;
        template.taints.push(Taint { key: STARTING_TAINT.into(), value: Name::default(), effect });
    }
    let group_labels: Vec<_> =
        node_groups.iter().map(|g| (g.label_key.clone(), g.label_value.clone())).collect();
    for (key, value) in &group_labels {
        if let Some((_, other)) =
            group_labels.iter().find(|label| label.0 == *key && label.1 != *value)
        {
            let [key, value, other] = [key, value, other].map(|text| quoted(text));
            return Err(field.error(format_args!(
                "cannot have both {value} and {other} as its label {key}; give each of those node groups a cloud_provider_group_name of its own"
            )));
        }
        template.labels.set(key.clone(), value.clone());
    }
    let zones = keys.zones.or_else(|| node_groups.iter().find_map(|own| configured_zones(own)));
    let templates = by_zone(template, zones, cluster, node_groups);
    let types = keys.types.build(field, with_configs, &templates)?;
    let has_no_shape = types
        .as_ref()
        .is_some_and(|own| own.initial.is_none() && templates[0].allocatable.cpu == 0);
    if has_no_shape && keys.initial + keys.foreign + keys.min_size > 0 {
        return Err(field
            .get("initial_type")
            .expected("the instance type of the machines that run at the start"));
    }
    let disruptions = keys.disruptions.iter().zip(field.get("disruptions").items()?);
    let mut hazards =
        disruptions.map(|(keys, field)| keys.build(field, files)).collect::<Result<Vec<_>, _>>()?;
    hazards.extend(keys.types.reclaims());
    Ok(MachineGroup {
        name: name.into(),
        title: node_groups.first().map_or(name.into(), |group| group.name.clone()),
        group_labels,
        templates,
        types,
        driver_delay: keys.driver_delay,
        gpu_delay: keys.gpu_delay,
        quota: keys.quota,
        min_billed: keys.min_billed,
        never_join: keys.never_join,
        initial: keys.initial,
        foreign: keys.foreign,
        min_size: keys.min_size,
        max_size,
        boot_time: keys.boot_time.build(field.get("boot_time"), Span::millis)?,
        hazards,
        tariff: Tariff::new(&keys.tariff),
    })
}

/// The zones that a group with instance types names.
fn configured_zones(group: &GroupConfig) -> Option<Vec<Name>> {
    let packing = group.packing().filter(|own| own.has_instance_types())?;
    let mut required = packing.requirements_with(&[]).into_iter();
    let required = required.find(|own| own.key == ZONE_LABEL && own.operator == Operator::In);
    Some(packing.zones.clone()).filter(|zones| !zones.is_empty()).or(required.map(|own| own.values))
}

/// What an entry leaves out comes from the group's newest node in `cluster`, if there is one.
fn example_template(cluster: &Dump, node_groups: &[&GroupConfig]) -> NodeTemplate {
    let mut template = NodeTemplate::default();
    // Every kubelet sets these, and most manifests from charts select on the first.
    template.labels.set("kubernetes.io/os", "linux");
    template.labels.set("kubernetes.io/arch", "amd64");
    template = newest_node(cluster, node_groups).map_or(template, Node::template);
    template.drivers = example_drivers(cluster, node_groups);
    template
}

/// Those of the group's newest node in `cluster` that has a CSINode.
fn example_drivers(cluster: &Dump, node_groups: &[&GroupConfig]) -> Drivers {
    let created: BTreeMap<_, _> =
        nodes_of(cluster, node_groups).map(|node| (&node.name, node.created)).collect();
    let csi_nodes = cluster.manifests().filter_map(|(_, manifest)| match manifest {
        Manifest::Object(Object::CsiNode(csi)) if !csi.drivers.is_empty() => {
            Some((created.get(&csi.name)?, csi))
        }
        _ => None,
    });
    csi_nodes
        .max_by_key(|(created, _)| **created)
        .map(|(_, csi)| csi.drivers.clone())
        .unwrap_or_default()
}

/// With no `zones`, those of the group's nodes in `cluster`.
fn by_zone(
    template: NodeTemplate,
    zones: Option<Vec<Name>>,
    cluster: &Dump,
    node_groups: &[&GroupConfig],
) -> Vec<NodeTemplate> {
    let zones = zones.unwrap_or_else(|| {
        let seen: BTreeSet<&Name> =
            nodes_of(cluster, node_groups).filter_map(|node| node.labels.get(ZONE_LABEL)).collect();
        seen.into_iter().cloned().collect()
    });
    // CSI drivers keep the zone under labels of their own.
    let copied = template.labels.iter().map(|(key, _)| &**key).filter(|key| key.ends_with("/zone"));
    let of_drivers = template.drivers.keys().filter_map(|driver| zone_label_of(driver));
    let keys: Vec<&str> =
        copied.chain(of_drivers.map(|key| -> &str { key })).chain([ZONE_LABEL]).collect();
    let in_zone = |zone: &Name| {
        let mut template = template.clone();
        keys.iter().for_each(|&key| template.labels.set(key, zone.clone()));
        template
    };
    if zones.is_empty() { vec![template.clone()] } else { zones.iter().map(in_zone).collect() }
}

fn nodes_of<'a>(cluster: &'a Dump, groups: &[&GroupConfig]) -> impl Iterator<Item = &'a Node> {
    let nodes = cluster.manifests().filter_map(|(_, manifest)| match manifest {
        Manifest::Object(Object::Node(node)) => Some(&**node),
        _ => None,
    });
    nodes.filter(|node| groups.iter().any(|group| group.has_label_of(node)))
}

fn newest_node<'a>(cluster: &'a Dump, groups: &[&GroupConfig]) -> Option<&'a Node> {
    nodes_of(cluster, groups).max_by_key(|node| node.created)
}
