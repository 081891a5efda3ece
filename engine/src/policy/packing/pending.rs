//! The pods that want a node, by their node rules and their shape, with the groups that could serve each.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::shortlist::Shortlist;
use crate::model::{Labelled, Name, NodeRules, Pod, Shape, Shared};
use crate::{Config, GroupConfig};

/// Rules that no pod has any more are forgotten beyond this many.
const RULES_REMEMBERED: usize = 256;
/// The same for the shapes that have the same rules.
const SHAPES_REMEMBERED: usize = 32;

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

/// Pods of the same age are ordered by name.
pub(super) fn age_order(pod: &Pod) -> impl Ord {
    (pod.created, &pod.name, &pod.uid)
}

#[derive(Clone, Debug, Default)]
pub(super) struct PodsOfAShape {
    /// The oldest first.
    pub pods: VecDeque<Arc<Pod>>,
    /// From the last plan for this shape.
    pub shortlist: Option<Shortlist>,
}

impl PodsOfAShape {
    /// Most pods are the newest when they come, and still when they are bound.
    fn position_of(&self, pod: &Pod) -> Result<usize, usize> {
        match self.pods.back() {
            None => Err(0),
            Some(last) if last.uid == pod.uid => Ok(self.pods.len() - 1),
            Some(last) if last.created < pod.created => Err(self.pods.len()),
            Some(_) => self.pods.binary_search_by(|own| age_order(own).cmp(&age_order(pod))),
        }
    }
}

/// The pods that have the same node rules.
#[derive(Clone, Debug)]
pub(super) struct AlikePods {
    by_shape: BTreeMap<Shared<Shape>, PodsOfAShape>,
    pub count: usize,
    pub with_volumes: usize,
    /// Those with spread or affinity.
    pub with_peer_rules: usize,
    /// As [`groups_for`] gives them.
    pub groups: Vec<usize>,
}

impl AlikePods {
    /// Each has a pod. Their order must not show in a decision.
    pub(super) fn shapes(&self) -> impl Iterator<Item = &VecDeque<Arc<Pod>>> {
        self.by_shape.values().map(|own| &own.pods).filter(|pods| !pods.is_empty())
    }

    pub(super) fn shapes_except(
        &self,
        left_out: &BTreeSet<Shared<Shape>>,
    ) -> impl Iterator<Item = &VecDeque<Arc<Pod>>> {
        let shapes = self.by_shape.iter().filter(|(shape, _)| !left_out.contains(shape));
        shapes.map(|(_, own)| &own.pods)
    }
}

/// Daemons' pods are not among them.
#[derive(Clone, Debug, Default)]
pub(super) struct PendingPods {
    by_rules: BTreeMap<Shared<NodeRules>, AlikePods>,
    count: usize,
}

impl PendingPods {
    pub(super) fn add(&mut self, config: &Config, pod: &Arc<Pod>) {
        let rules = &pod.shape.rules.nodes;
        let alike = self.by_rules.entry(rules.clone()).or_insert_with(|| AlikePods {
            by_shape: BTreeMap::new(),
            count: 0,
            with_volumes: 0,
            with_peer_rules: 0,
            groups: groups_for(config, rules),
        });
        let own = alike.by_shape.entry(pod.shape.clone()).or_default();
        if let Err(position) = own.position_of(pod) {
            own.pods.insert(position, pod.clone());
            alike.count += 1;
            alike.with_volumes += usize::from(!pod.shape.rules.volumes.is_empty());
            alike.with_peer_rules += usize::from(pod.shape.rules.reads_other_pods());
            self.count += 1;
        }
    }

    pub(super) fn remove(&mut self, pod: &Pod) {
        let rules = &pod.shape.rules.nodes;
        let Some(alike) = self.by_rules.get_mut(rules) else { return };
        let Some(own) = alike.by_shape.get_mut(&pod.shape) else { return };
        let Ok(position) = own.position_of(pod) else { return };
        own.pods.remove(position);
        alike.count -= 1;
        alike.with_volumes -= usize::from(!pod.shape.rules.volumes.is_empty());
        alike.with_peer_rules -= usize::from(pod.shape.rules.reads_other_pods());
        self.count -= 1;
        if alike.by_shape.len() > 2 * alike.count + SHAPES_REMEMBERED {
            alike.by_shape.retain(|_, own| !own.pods.is_empty());
        }
        if alike.count == 0 && self.by_rules.len() > RULES_REMEMBERED {
            self.by_rules.remove(rules);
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

    /// The oldest first.
    pub(super) fn with_shape(&self, shape: &Shared<Shape>) -> Option<&VecDeque<Arc<Pod>>> {
        Some(&self.with_rules(&shape.rules.nodes)?.by_shape.get(shape)?.pods)
    }

    pub(super) fn with_shape_mut(&mut self, shape: &Shared<Shape>) -> Option<&mut PodsOfAShape> {
        self.by_rules.get_mut(&shape.rules.nodes)?.by_shape.get_mut(shape)
    }

    pub(super) fn by_rules(&self) -> impl Iterator<Item = (&Shared<NodeRules>, &AlikePods)> {
        self.by_rules.iter().filter(|(_, own)| own.count > 0)
    }

    /// Those that the group could serve.
    pub(super) fn alike_for_group(&self, position: usize) -> impl Iterator<Item = &AlikePods> {
        self.by_rules().map(|(_, own)| own).filter(move |own| own.groups.contains(&position))
    }

    pub(super) fn has_pods_for(&self, position: usize) -> bool {
        self.alike_for_group(position).next().is_some()
    }

    pub(super) fn for_group(&self, position: usize) -> impl Iterator<Item = &Arc<Pod>> {
        self.alike_for_group(position).flat_map(AlikePods::shapes).flatten()
    }
}
