//! Which node group a node belongs to: the one whose cloud group has its provider ID. The label
//! says which pods a group serves, so a member has that too.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use crate::checkpoint::stored_as;
use crate::lifecycle::NodeRecord;
use crate::lookup::Lookup;
use crate::model::{Name, Node, Pod};
use crate::{Config, Event, GroupConfig};

/// The provider IDs of each cloud group that has listed its machines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machines(BTreeMap<Name, BTreeSet<Name>>);
stored_as!(struct Machines(BTreeMap<Name, BTreeSet<Name>>));

impl Machines {
    /// Whether the cloud group has listed its machines.
    pub fn knows(&self, cloud_group: &Name) -> bool {
        self.0.contains_key(cloud_group)
    }

    pub fn cloud_group_of(&self, provider_id: &Name) -> Option<&Name> {
        self.0.iter().find(|(_, listed)| listed.contains(provider_id)).map(|(name, _)| name)
    }

    /// For a reader of a history that has no engine: the first group that has the node's label,
    /// among those whose cloud group lists it, if any does.
    pub fn group_of<'a>(&self, config: &'a Config, node: &Node) -> Option<&'a GroupConfig> {
        let listed_in = self.cloud_group_of(&node.provider_id);
        config.groups.iter().find(|group| {
            group.has_label_of(node) && listed_in.is_none_or(|name| *name == group.cloud_group)
        })
    }

    pub fn update(&mut self, cloud_group: &Name, added: &[Name], removed: &[Name]) {
        // The list of a cloud group that has left the config is never brought up to date.
        for listed in self.0.values_mut() {
            for machine in added {
                listed.remove(machine);
            }
        }
        let listed = self.0.entry(cloud_group.clone()).or_default();
        for machine in removed {
            listed.remove(machine);
        }
        listed.extend(added.iter().cloned());
    }

    pub(crate) fn event(&self, cloud_group: &Name, machines: &BTreeSet<Name>) -> Event {
        let none = BTreeSet::new();
        let listed = self.0.get(cloud_group).unwrap_or(&none);
        Event::Machines {
            cloud_group: cloud_group.clone(),
            added: machines.difference(listed).cloned().collect(),
            removed: listed.difference(machines).cloned().collect(),
        }
    }
}

/// Groups are named by their position in the config.
#[derive(Clone, Debug, Default)]
pub(crate) struct Membership {
    config: Arc<Config>,
    /// Whether the group's cloud group has listed its machines. A dump has no such list.
    is_listed: Vec<bool>,
    /// The groups that have the group's label, itself included. A group in dry mode takes no node
    /// from a group that acts.
    with_same_label: Vec<Vec<usize>>,
    /// By label key and value. With these three, no event has to look at every group.
    by_label: Vec<(Name, Lookup<Name, Positions>)>,
    by_cloud_group: Lookup<Name, Positions>,
    default_group: Option<usize>,
}

/// In ascending order.
pub(crate) type Positions = SmallVec<[usize; 2]>;

fn in_order(mut positions: Positions) -> Positions {
    if positions.len() > 1 {
        positions.sort_unstable();
        positions.dedup();
    }
    positions
}

impl Membership {
    pub(crate) fn new(config: &Arc<Config>, machines: &Machines) -> Self {
        let groups = &config.groups;
        let with_same_label = |group: &GroupConfig| {
            let is_alike = |&other: &usize| {
                groups[other].shares_label_with(group) && groups[other].dry_mode == group.dry_mode
            };
            (0..groups.len()).filter(is_alike).collect()
        };
        let mut by_label = BTreeMap::<Name, Lookup<Name, Positions>>::new();
        let mut by_cloud_group = Lookup::default();
        for (position, group) in groups.iter().enumerate() {
            let values = by_label.entry(group.label_key.clone()).or_default();
            values.get_or_insert_with(group.label_value.clone(), Positions::new).push(position);
            by_cloud_group
                .get_or_insert_with(group.cloud_group.clone(), Positions::new)
                .push(position);
        }
        Self {
            by_label: by_label.into_iter().collect(),
            by_cloud_group,
            default_group: groups.iter().position(|group| group.name == "default"),
            config: config.clone(),
            is_listed: groups.iter().map(|group| machines.knows(&group.cloud_group)).collect(),
            with_same_label: groups.iter().map(with_same_label).collect(),
        }
    }

    pub(crate) fn with_same_label(&self, position: usize) -> &[usize] {
        &self.with_same_label[position]
    }

    pub(crate) fn in_cloud_group(&self, cloud_group: &Name) -> &[usize] {
        self.by_cloud_group.get(cloud_group).map_or(&[], |positions| positions)
    }

    pub(crate) fn with_label_of(&self, node: &Node) -> Positions {
        let each =
            self.by_label.iter().filter_map(|(key, values)| values.get(node.labels.get(key)?));
        in_order(each.flatten().copied().collect())
    }

    /// The groups for which [`GroupConfig::has_pod`] holds.
    pub(crate) fn asked_for_by(&self, pod: &Pod) -> Positions {
        let rules = &pod.shape.rules.nodes;
        let mut positions = Positions::from_iter(self.default_group);
        for (key, groups) in &self.by_label {
            let mut add =
                |value| positions.extend(groups.get(value).into_iter().flatten().copied());
            rules.selector.get(key).into_iter().for_each(&mut add);
            let required = rules.required.iter().flatten().flat_map(|term| &term.labels.0);
            required.filter(|own| own.key == *key).flat_map(|own| &own.values).for_each(add);
        }
        positions.retain(|position| self.config.groups[*position].has_pod(pod));
        in_order(positions)
    }

    pub(crate) fn has_node(&self, position: usize, node: &Node, record: &NodeRecord) -> bool {
        self.config.groups[position].has_label_of(node)
            && self.is_first_claimant(position, node, record)
    }

    /// Among the groups that have this one's label.
    fn is_first_claimant(&self, position: usize, node: &Node, record: &NodeRecord) -> bool {
        let peers = self.with_same_label(position);
        let may_have = |&&peer: &&usize| match &record.cloud_group {
            Some(cloud_group) => *cloud_group == self.config.groups[peer].cloud_group,
            // The cloud controller sets a Node's provider ID only after it has registered.
            None => !self.is_listed[peer] || (node.provider_id.is_empty() && peers.len() == 1),
        };
        peers.iter().find(may_have) == Some(&position)
    }

    pub(crate) fn positions_of<'a>(
        &'a self,
        node: &'a Node,
        record: &'a NodeRecord,
    ) -> impl Iterator<Item = usize> {
        self.with_label_of(node)
            .into_iter()
            .filter(|&position| self.is_first_claimant(position, node, record))
    }
}
