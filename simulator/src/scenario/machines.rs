//! What each cloud group launches.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Drivers, Name, Node, NodeTemplate, Object, ZONE_LABEL, zone_label_of};
use ebbtide_engine::{Config, GroupConfig, Span};
use ebbtide_formats::input::{BadInput, Field, did_you_mean, quoted};
use ebbtide_formats::manifests::{Dump, Manifest, read_machine};

use super::files::Files;
use super::hazards::{self, Hazard};
use super::{Tariff, delay, span_millis};
use crate::chance::Distribution;

const KEYS: &[&str] = &[
    "initial",
    "min_size",
    "max_size",
    "boot_time",
    "price_per_hour",
    "allocatable",
    "labels",
    "taints",
    "zones",
    "volume_limits",
    "driver_delay",
    "disruptions",
    "gpu_delay",
    "quota",
    "min_billed",
    "never_join",
    "foreign",
    "spot",
    "committed",
];

/// Twenty times what Kubernetes supports. It keeps a slip from exhausting memory.
const MAX_MACHINES: u32 = 100_000;

/// The report's name for nodes that belong to no cloud group.
pub(crate) const UNGROUPED: &str = "(other)";

#[derive(Clone, Debug)]
pub(crate) struct MachineGroup {
    /// The cloud's name for it.
    pub name: Name,
    /// The report's name for it: that of its node group, if it has one.
    pub title: Name,
    /// The labels by which its node groups know their nodes.
    pub group_labels: Vec<(Name, Name)>,
    /// One for each zone; never empty.
    pub templates: Vec<NodeTemplate>,
    /// From a node joining to its CSINode appearing.
    pub driver_delay: Span,
    /// From a node joining to its accelerators appearing.
    pub gpu_delay: Span,
    /// The most machines that the cloud runs, whatever is asked for.
    pub quota: u32,
    pub min_billed: Span,
    /// The share of machines that never get a Node.
    pub never_join: f64,
    pub initial: u32,
    /// Machines at the start that somebody else launched, and that never get a Node.
    pub foreign: u32,
    pub min_size: u32,
    pub max_size: u32,
    pub boot_time: Distribution,
    pub tariff: Tariff,
    pub hazards: Vec<Hazard>,
}

impl MachineGroup {
    pub(crate) fn has_node(&self, node: &Node) -> bool {
        self.group_labels.iter().any(|(key, value)| node.labels.get(key) == Some(value))
    }
}

pub(super) fn read(
    field: Field<'_>,
    configs: &[&Config],
    cluster: &Dump,
    files: &mut Files<'_>,
) -> Result<Vec<MachineGroup>, BadInput> {
    let node_groups = || configs.iter().flat_map(|config| &config.groups);
    let mut entries: Vec<(&str, Field<'_>)> = field.distinct()?.entries()?.collect();
    for group in node_groups() {
        if entries.iter().any(|(name, _)| group.cloud_group == *name) {
            continue;
        }
        let (name, cloud_group) = (quoted(&group.name), quoted(&group.cloud_group));
        let missing = format!("has no entry {cloud_group}, from which node group {name} buys");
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
        let buyers: Vec<&GroupConfig> = node_groups().filter(|g| g.cloud_group == name).collect();
        let mut group = read_group(name, entry.only(KEYS)?, &buyers, cluster)?;
        group.hazards = hazards::read(entry.get("disruptions"), files)?;
        while group.title == UNGROUPED || groups.iter().any(|other| other.title == group.title) {
            group.title = format!("{} ({name})", group.title).into();
        }
        groups.push(group);
    }
    Ok(groups)
}

fn read_group(
    name: &str,
    field: Field<'_>,
    buyers: &[&GroupConfig],
    cluster: &Dump,
) -> Result<MachineGroup, BadInput> {
    let max_size = field.get("max_size").optional(|f| f.integer(0..=MAX_MACHINES))?;
    if let Some(group) = buyers.iter().find(|group| group.limits.is_none() && max_size.is_none()) {
        let name = quoted(&group.name);
        return Err(field.get("max_size").expected(format_args!(
            "the cloud group's maximum, since node group {name} has no max_nodes"
        )));
    }
    let max_size = max_size.unwrap_or(MAX_MACHINES);
    let within_max = |field: Field<'_>| field.or(0, |field| field.integer(0..=max_size));
    let initial = within_max(field.get("initial"))?;
    let mut template = read_machine(field, example_template(cluster, buyers))?;
    let group_labels: Vec<_> =
        buyers.iter().map(|g| (g.label_key.clone(), g.label_value.clone())).collect();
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
    Ok(MachineGroup {
        name: name.into(),
        title: buyers.first().map_or(name.into(), |group| group.name.clone()),
        group_labels,
        templates: by_zone(template, field.get("zones"), cluster, buyers)?,
        driver_delay: delay(field.get("driver_delay"))?,
        gpu_delay: delay(field.get("gpu_delay"))?,
        quota: field.get("quota").or(MAX_MACHINES, |quota| quota.integer(0..=MAX_MACHINES))?,
        min_billed: delay(field.get("min_billed"))?,
        never_join: field.get("never_join").or(0.0, |share| share.number(0.0..=1.0))?,
        initial,
        foreign: field.get("foreign").or(0, |count| count.integer(0..=max_size - initial))?,
        min_size: within_max(field.get("min_size"))?,
        max_size,
        boot_time: field
            .get("boot_time")
            .or(Distribution::fixed(0), |f| Distribution::read(f, span_millis))?,
        hazards: Vec::new(),
        tariff: Tariff::read(field)?,
    })
}

/// What an entry leaves out comes from the group's newest node in `cluster`, if there is one.
fn example_template(cluster: &Dump, buyers: &[&GroupConfig]) -> NodeTemplate {
    let mut template = NodeTemplate::default();
    // Every kubelet sets these, and most manifests from charts select on the first.
    template.labels.set("kubernetes.io/os", "linux");
    template.labels.set("kubernetes.io/arch", "amd64");
    template = newest_node(cluster, buyers).map_or(template, Node::template);
    template.drivers = example_drivers(cluster, buyers);
    template
}

/// Those of the group's newest node in `cluster` that has a CSINode.
fn example_drivers(cluster: &Dump, buyers: &[&GroupConfig]) -> Drivers {
    let created: BTreeMap<_, _> =
        nodes_of(cluster, buyers).map(|node| (&node.name, node.created)).collect();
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
    field: Field<'_>,
    cluster: &Dump,
    buyers: &[&GroupConfig],
) -> Result<Vec<NodeTemplate>, BadInput> {
    let mut zones: Vec<Name> = field.each(|zone| zone.name().map(Name::from))?;
    if !field.is_present() {
        let seen: BTreeSet<&Name> =
            nodes_of(cluster, buyers).filter_map(|node| node.labels.get(ZONE_LABEL)).collect();
        zones = seen.into_iter().cloned().collect();
    }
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
    Ok(if zones.is_empty() { vec![template.clone()] } else { zones.iter().map(in_zone).collect() })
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
