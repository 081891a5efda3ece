//! Sorts the nodes into pools, each of which becomes an entry of `machines`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::GroupConfig;
use ebbtide_engine::model::{Amount, Name, Node};
use ebbtide_input::{BadInput, quoted};

use crate::Request;
use crate::evidence::{Evidence, GPU, Place};

/// The labels by which managed clusters name their node groups, and then some that people use.
pub(crate) const USUAL_LABELS: [&str; 10] = [
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "pool",
    "nodepool",
    "nodegroup",
    INSTANCE_TYPE,
];
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const SPOT_LABELS: [(&str, &str); 4] = [
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("karpenter.sh/capacity-type", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

/// With memory in GiB, since machines of one type differ by a few pages.
pub(crate) fn size_of(node: &Node) -> (Amount, Amount, Amount) {
    (node.allocatable.cpu, (node.allocatable.memory + (1 << 29)) >> 30, node.allocatable.get(GPU))
}

pub(crate) struct Pool {
    /// The cloud group's.
    pub name: Name,
    /// The names of the node groups that buy from it. With none, it is a fixed pool.
    pub groups: Vec<Name>,
    pub label: (Name, Name),
    pub packs: bool,
    /// Positions in the evidence.
    pub nodes: Vec<usize>,
}

impl Pool {
    fn made_up(key: &str, value: &Name) -> Self {
        Self {
            name: value.clone(),
            groups: vec![value.clone()],
            label: (key.into(), value.clone()),
            packs: true,
            nodes: Vec::new(),
        }
    }

    pub(crate) fn is_called(&self, name: &Name) -> bool {
        self.name == *name || self.label.1 == *name || self.groups.contains(name)
    }

    pub(crate) fn has(&self, node: &Node) -> bool {
        node.labels.get(&self.label.0) == Some(&self.label.1)
    }
}

/// `groups` are those of the configs in force. With none, they are inferred.
pub(crate) fn sort(
    evidence: &mut Evidence,
    groups: &[&GroupConfig],
    request: &Request,
) -> Result<Vec<Pool>, BadInput> {
    let before = evidence.nodes.len();
    evidence.nodes.retain(|seen| {
        seen.node.labels.get(CONTROL_PLANE).is_none() || seen.node.template().taints.is_empty()
    });
    evidence.remarks.leave_out("nodes of the control plane", before - evidence.nodes.len());
    let mut pools: Vec<Pool> = Vec::new();
    for group in groups {
        match pools.iter_mut().find(|pool| pool.name == group.cloud_group) {
            Some(pool) => pool.groups.push(group.name.clone()),
            None => pools.push(Pool {
                name: group.cloud_group.clone(),
                groups: vec![group.name.clone()],
                packs: group.packing().is_some(),
                ..Pool::made_up(&group.label_key, &group.label_value)
            }),
        }
    }
    let mut takes_all = false;
    if evidence.configs.is_empty() {
        let key = group_label(evidence, request)?;
        let of_nodes = evidence.nodes.iter().filter_map(|seen| seen.node.labels.get(key.as_ref()?));
        let of_jobs = evidence
            .jobs
            .iter()
            .filter_map(|job| if let Place::Group(name) = &job.place { Some(name) } else { None });
        let named = request.group.as_deref().map(Name::from);
        let of_jobs = of_jobs.chain(&named).filter(|_| evidence.nodes.is_empty());
        let mut values =
            BTreeSet::from_iter(of_nodes.chain(of_jobs).filter(|value| !value.is_empty()).cloned());
        takes_all = values.is_empty();
        values.extend(takes_all.then(|| Name::from("main")));
        pools.extend(
            values.iter().map(|value| Pool::made_up(key.as_deref().unwrap_or("pool"), value)),
        );
    }
    let mut others = BTreeMap::<_, Vec<usize>>::new();
    for (at, seen) in evidence.nodes.iter().enumerate() {
        match pools.iter_mut().find(|pool| takes_all || pool.has(&seen.node)) {
            Some(pool) => pool.nodes.push(at),
            None => {
                let taints = Vec::from_iter(
                    seen.node.template().taints.into_iter().map(|taint| (taint.key, taint.value)),
                );
                let group = USUAL_LABELS.iter().find_map(|key| seen.node.labels.get(key));
                others.entry((size_of(&seen.node), taints, group)).or_default().push(at);
            }
        }
    }
    let mut names = (1..).map(|number| Name::from(format!("other-{number}")));
    for nodes in others.into_values() {
        let name =
            names.find(|name| !pools.iter().any(|pool| pool.is_called(name))).unwrap_or_default();
        evidence.remarks.guess("nodes of no group are fixed pools, one for each kind");
        pools.push(Pool { groups: Vec::new(), nodes, ..Pool::made_up("ebbtide.io/pool", &name) });
    }
    let is_spot = |node: &Node| {
        SPOT_LABELS.iter().any(|(key, value)| node.labels.get(key).is_some_and(|own| own == value))
    };
    let spot = evidence.nodes.iter().filter(|seen| is_spot(&seen.node)).count();
    evidence
        .remarks
        .leave_out("the price and risk of spot nodes; see `spot` and `disruptions`", spot);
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
    let usual = USUAL_LABELS.into_iter().filter(|key| *key != INSTANCE_TYPE);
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
