//! The pods that want a node, by their node rules, with the groups that could serve each.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::model::{Labelled, Name, NodeRules, Pod, Shared, Uid};
use crate::{Config, GroupConfig};

/// Rules that no pod has any more are forgotten beyond this many.
const RULES_REMEMBERED: usize = 256;

/// A node of which only its group's label is known.
struct AnyNodeOf<'a>(&'a GroupConfig);

impl Labelled for AnyNodeOf<'_> {
    fn label(&self, key: &str) -> Option<&Name> {
        (self.0.label_key == key).then_some(&self.0.label_value)
    }

    fn may_gain(&self, key: &str) -> bool {
        self.0.label_key != key
    }
}

fn may_serve(group: &GroupConfig, rules: &NodeRules) -> bool {
    rules.names_nodes() || rules.selects_labels(&AnyNodeOf(group))
}

/// The positions of the packing groups that could serve a pod. Where none could, the first stands in,
/// so that a plan says why. Groups in dry mode have plans, and so a first, of their own.
pub(super) fn groups_for(config: &Config, rules: &NodeRules) -> Vec<usize> {
    let mut positions = Vec::new();
    for dry_mode in [false, true] {
        let groups = config.groups.iter().enumerate();
        let mut own = groups.filter(|(_, own)| own.dry_mode == dry_mode && own.packing().is_some());
        let before = positions.len();
        positions.extend(own.clone().filter(|(_, group)| may_serve(group, rules)).map(|own| own.0));
        positions.extend(own.next().filter(|_| positions.len() == before).map(|own| own.0));
    }
    positions
}

#[derive(Clone, Debug)]
pub(super) struct AlikePods {
    pub pods: BTreeSet<Uid>,
    /// As [`groups_for`] gives them.
    pub groups: Vec<usize>,
}

/// Daemons' pods are not among them.
#[derive(Clone, Debug, Default)]
pub(super) struct PendingPods {
    by_rules: BTreeMap<Shared<NodeRules>, AlikePods>,
    count: usize,
}

impl PendingPods {
    pub(super) fn count(&mut self, config: &Config, pod: &Pod, is_there: bool) {
        let rules = &pod.shape.rules.nodes;
        let new = || AlikePods { pods: BTreeSet::new(), groups: groups_for(config, rules) };
        let pods = &mut self.by_rules.entry(rules.clone()).or_insert_with(new).pods;
        if is_there {
            self.count += usize::from(pods.insert(pod.uid.clone()));
        } else {
            self.count -= usize::from(pods.remove(&pod.uid));
            if pods.is_empty() && self.by_rules.len() > RULES_REMEMBERED {
                self.by_rules.remove(rules);
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn with_rules(&self, rules: &Shared<NodeRules>) -> Option<&AlikePods> {
        self.by_rules.get(rules)
    }

    pub(super) fn by_rules(&self) -> impl Iterator<Item = (&Shared<NodeRules>, &AlikePods)> {
        self.by_rules.iter().filter(|(_, own)| !own.pods.is_empty())
    }

    /// Those that the group could serve.
    pub(super) fn for_group(&self, position: usize) -> impl Iterator<Item = &Uid> {
        let own = self.by_rules().filter(move |(_, own)| own.groups.contains(&position));
        own.flat_map(|(_, own)| &own.pods)
    }
}
