//! Assigns the nodes to pools, each of which becomes an entry of `machines`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{
    Amount, CAPACITY_TYPE_LABEL, CapacityType, GPU, InstanceType, NODE_POOL_LABEL, Name, Node,
    NodeTemplate, ZONE_LABEL,
};
use ebbtide_engine::{GroupConfig, Policy};
use ebbtide_formats::input::{BadInput, quoted};

use crate::import::Request;
use crate::import::evidence::{Evidence, Place, SeenNode};

/// The labels by which managed clusters name their node groups, followed by common custom ones.
pub(crate) const GROUP_LABELS: [&str; 10] = [
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    NODE_POOL_LABEL,
    "kops.k8s.io/instancegroup",
    "pool",
    "nodepool",
    "nodegroup",
    INSTANCE_TYPE,
];
pub(crate) const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// The node's CPU, memory and GPUs. Memory is rounded to GiB, because machines of one type differ
/// by a few pages.
pub(crate) fn size_of(node: &Node) -> (Amount, Amount, Amount) {
    (node.allocatable.cpu, (node.allocatable.memory + (1 << 29)) >> 30, node.allocatable.get(GPU))
}

#[derive(Default)]
pub(crate) struct Pool {
    /// The cloud group's name.
    pub name: Name,
    /// The node groups that use this cloud group, from every config. If there are none, the pool
    /// has a fixed size.
    pub groups: Vec<GroupConfig>,
    /// The label that a pod selects to run here.
    pub label: (Name, Name),
    /// Indexes into the evidence's nodes.
    pub nodes: Vec<usize>,
    /// The template of a new node. This and `zones` are chosen once the pods are known.
    pub machine: NodeTemplate,
    pub zones: Vec<Name>,
    /// With instance types, `machine` has the most of each resource that any of these has.
    pub types: Vec<InstanceType>,
}

impl Pool {
    fn of(group: &GroupConfig) -> Self {
        Self {
            name: group.cloud_group.clone(),
            groups: vec![group.clone()],
            label: (group.label_key.clone(), group.label_value.clone()),
            ..Self::default()
        }
    }

    fn synthetic(key: &str, value: &Name) -> Self {
        let mut group = GroupConfig::default();
        group.name = value.clone();
        group.cloud_group = value.clone();
        group.label_key = key.into();
        group.label_value = value.clone();
        group.policy = Policy::Packing(Box::default());
        Self::of(&group)
    }

    pub(crate) fn scales(&self) -> bool {
        !self.groups.is_empty()
    }

    pub(crate) fn has_instance_types(&self) -> bool {
        self.groups.iter().any(GroupConfig::has_instance_types)
    }

    pub(crate) fn is_called(&self, name: &Name) -> bool {
        self.name == *name || self.groups.iter().any(|group| group.name == *name)
    }

    pub(crate) fn has_label_of(&self, node: &Node) -> bool {
        self.groups.iter().any(|group| group.has_label_of(node))
    }

    pub(crate) fn stated_zones(&self) -> &[Name] {
        self.groups.iter().find_map(GroupConfig::packing).map_or(&[], |packing| &packing.zones)
    }

    /// A new node of each of the pool's types, in each of its zones.
    pub(crate) fn new_nodes(&self) -> Vec<Node> {
        let common = self.machine.node(Name::default());
        if self.types.is_empty() {
            return self.in_each_zone(common);
        }
        let kinds = self
            .types
            .iter()
            .flat_map(|own| CapacityType::ALL.map(|capacity_type| (own, capacity_type)));
        let nodes = kinds.flat_map(|(own, capacity_type)| {
            let mut node = common.clone();
            own.labels.iter().for_each(|(key, value)| node.labels.set(key.clone(), value.clone()));
            node.labels.set(CAPACITY_TYPE_LABEL, capacity_type.code());
            self.in_each_zone(node)
        });
        nodes.collect()
    }

    fn in_each_zone(&self, mut node: Node) -> Vec<Node> {
        node.labels.set(self.label.0.clone(), self.label.1.clone());
        for group in &self.groups {
            node.labels.set(group.label_key.clone(), group.label_value.clone());
        }
        let in_zone = |zone: &Name| {
            let mut zoned = node.clone();
            let keys = node.labels.iter().map(|(key, _)| &**key).filter(|key| is_zone_label(key));
            for key in keys.chain([ZONE_LABEL]) {
                zoned.labels.set(key, zone.clone());
            }
            zoned
        };
        if self.zones.is_empty() { vec![node] } else { self.zones.iter().map(in_zone).collect() }
    }
}

/// Whether this is the standard zone label, or a CSI driver's own.
pub(crate) fn is_zone_label(key: &str) -> bool {
    key.ends_with("/zone")
}

/// The node's pool, decided as the engine does: by the cloud group that lists the machine, or by
/// the label if no list is known. Zones break ties between groups with the same label.
fn position_of(seen: &SeenNode, pools: &[Pool], evidence: &Evidence) -> Option<usize> {
    let may_have = |pool: &Pool| match &seen.listed_in {
        Some(cloud_group) => *cloud_group == pool.name,
        None => {
            seen.node.provider_id.is_empty()
                || evidence.clouds.get(&pool.name).is_none_or(|cloud| !cloud.lists_its_machines)
        }
    };
    let is_elsewhere = |pool: &Pool| {
        let zones = pool.stated_zones();
        !zones.is_empty()
            && seen.node.labels.get(ZONE_LABEL).is_some_and(|zone| !zones.contains(zone))
    };
    let labelled = (0..pools.len()).filter(|&at| pools[at].has_label_of(&seen.node));
    labelled.filter(|&at| may_have(&pools[at])).min_by_key(|&at| is_elsewhere(&pools[at]))
}

fn of_configs(groups: &[&GroupConfig]) -> Vec<Pool> {
    let mut pools: Vec<Pool> = Vec::new();
    for &group in groups {
        match pools.iter_mut().find(|pool| pool.name == group.cloud_group) {
            Some(pool) => pool.groups.push(group.clone()),
            None => pools.push(Pool::of(group)),
        }
    }
    pools
}

fn inferred(evidence: &mut Evidence, request: &Request) -> Result<Vec<Pool>, BadInput> {
    let key = group_label(evidence, request)?;
    let of_nodes = evidence.nodes.iter().filter_map(|seen| seen.node.labels.get(key.as_ref()?));
    let of_jobs = evidence
        .jobs
        .iter()
        .filter_map(|job| if let Place::Group(name) = &job.place { Some(name) } else { None });
    let named = request.group.as_deref().map(Name::from);
    let of_flags = evidence.autoscaler.sizes.iter().map(|(name, _)| name);
    let of_jobs = of_jobs.chain(&named).chain(of_flags).filter(|_| evidence.nodes.is_empty());
    let values =
        BTreeSet::from_iter(of_nodes.chain(of_jobs).filter(|value| !value.is_empty()).cloned());
    let key = key.as_deref().unwrap_or("pool");
    if values.is_empty() {
        return single_pool(key, evidence, request).map(|pool| vec![pool]);
    }
    let mut pools = Vec::from_iter(values.iter().map(|value| Pool::synthetic(key, value)));
    // For example, Karpenter's nodes often run beside a cloud's own node groups.
    let other_keys = GROUP_LABELS.iter().filter(|key| **key != INSTANCE_TYPE);
    for seen in evidence.nodes.iter().filter(|_| request.group_label.is_none()) {
        let label = other_keys.clone().find_map(|key| Some((key, seen.node.labels.get(key)?)));
        let Some((key, value)) = label.filter(|(_, value)| !value.is_empty()) else { continue };
        if !pools.iter().any(|pool| pool.has_label_of(&seen.node)) {
            evidence.remarks.guess(format_args!("the label {} names groups too", quoted(key)));
            add_synthetic(&mut pools, key, value);
        }
    }
    Ok(pools)
}

/// Adds a synthetic group with this label and a unique name, and returns its index.
pub(crate) fn add_synthetic(pools: &mut Vec<Pool>, key: &str, value: &Name) -> usize {
    let mut pool = Pool::synthetic(key, value);
    while pools.iter().any(|other| other.name == pool.name) {
        pool.name = format!("{}-2", pool.name).into();
        pool.groups[0].name = pool.name.clone();
    }
    pools.push(pool);
    pools.len() - 1
}

/// A single pool for nodes that have no group label.
fn single_pool(key: &str, evidence: &mut Evidence, request: &Request) -> Result<Pool, BadInput> {
    let has_workers = evidence.nodes.iter().any(|seen| !seen.is_control_plane);
    let name = Name::from(request.group.as_deref().unwrap_or("main"));
    let mut kinds = BTreeSet::new();
    for seen in evidence.nodes.iter_mut().filter(|seen| !(has_workers && seen.is_control_plane)) {
        kinds.insert((size_of(&seen.node), seen.node.template().taints));
        Arc::make_mut(&mut seen.node).labels.set(key, name.clone());
    }
    let has_unplaced_jobs = evidence.jobs.iter().any(|job| job.place == Place::Unknown);
    if kinds.len() > 1 && has_unplaced_jobs && request.group.is_none() {
        return Err(BadInput::new(
            "the jobs",
            format_args!(
                "which of {} kinds of node do they run on? Answer with --group-label KEY and --group VALUE, or with --group main if the nodes are one group",
                kinds.len()
            ),
        ));
    }
    Ok(Pool::synthetic(key, &name))
}

/// `groups` are those of the configs in use. With no config, groups are inferred.
pub(crate) fn sort(
    evidence: &mut Evidence,
    groups: &[&GroupConfig],
    request: &Request,
) -> Result<Vec<Pool>, BadInput> {
    let mut pools =
        if evidence.configs.is_empty() { inferred(evidence, request)? } else { of_configs(groups) };
    let mut others = BTreeMap::<_, Vec<usize>>::new();
    for (at, seen) in evidence.nodes.iter().enumerate() {
        match position_of(seen, &pools, evidence) {
            Some(position) => pools[position].nodes.push(at),
            None => {
                let taints = Vec::from_iter(
                    seen.node.template().taints.into_iter().map(|taint| (taint.key, taint.value)),
                );
                let group = GROUP_LABELS.iter().find_map(|key| seen.node.labels.get(key));
                others.entry((size_of(&seen.node), taints, group)).or_default().push(at);
            }
        }
    }
    let mut names = (1..).map(|number| Name::from(format!("other-{number}")));
    for nodes in others.into_values() {
        let name =
            names.find(|name| !pools.iter().any(|pool| pool.is_called(name))).unwrap_or_default();
        evidence.remarks.guess("nodes of no group are fixed pools, one for each kind");
        let label = ("ebbtide.io/pool".into(), name.clone());
        pools.push(Pool { name, label, nodes, ..Pool::default() });
    }
    Ok(pools)
}

fn group_label(evidence: &mut Evidence, request: &Request) -> Result<Option<Name>, BadInput> {
    let is_on_nodes =
        |key: &str| evidence.nodes.iter().any(|seen| seen.node.labels.get(key).is_some());
    if let Some(key) = &request.group_label {
        if !evidence.nodes.is_empty() && !is_on_nodes(key) {
            return Err(BadInput::new(format!("--group-label {}", quoted(key)), "is on no node"));
        }
        return Ok(Some((**key).into()));
    }
    let mut selected = BTreeMap::<&str, usize>::new();
    for (key, _) in evidence.jobs.iter().flat_map(|job| job.pod.shape.rules.nodes.selector.iter()) {
        *selected.entry(key).or_default() += 1;
    }
    let mut selected =
        Vec::from_iter(selected.into_iter().filter(|(key, _)| !key.contains("kubernetes.io/")));
    selected.sort_by_key(|(_, count)| Reverse(*count));
    let usual = GROUP_LABELS.into_iter().filter(|key| *key != INSTANCE_TYPE);
    let mut keys = usual.chain(selected.into_iter().map(|(key, _)| key)).chain([INSTANCE_TYPE]);
    let key = keys.find(|key| is_on_nodes(key)).map(Name::from);
    match &key {
        Some(key) => evidence
            .remarks
            .guess(format_args!("the label {} names the groups (--group-label)", quoted(key))),
        None if evidence.nodes.is_empty() => {}
        None => evidence.remarks.guess("all nodes are one group (--group-label)"),
    }
    Ok(key)
}
