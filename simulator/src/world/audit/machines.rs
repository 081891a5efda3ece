//! Whose each machine is: which cloud group has it, and who launched it.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, Node};
use ebbtide_engine::{Action, Decision, GroupConfig};

use super::{Finding, World};
use crate::world::cloud::CloudPool;

/// With more machines than this that have no Node, and those the majority, the fault is more
/// likely the controller's view than the machines.
const FEW_UNJOINED: usize = 3;

#[derive(Default)]
pub(super) struct Books {
    /// For each machine that will never join, whether the controller's request launched it. The
    /// cloud also launches by itself, to replace a lost machine.
    is_own_launch: BTreeMap<Name, bool>,
}

impl Books {
    pub(super) fn follow(&mut self, world: &World<'_>) {
        self.enter_new_machines(world, false);
    }

    /// The request has taken effect.
    pub(super) fn note(&mut self, world: &World<'_>, request: &Decision) {
        self.enter_new_machines(world, matches!(request.action, Action::Scale { .. }));
    }

    fn enter_new_machines(&mut self, world: &World<'_>, is_own_launch: bool) {
        for name in world.cloud.iter().flat_map(CloudPool::failed_launches) {
            self.is_own_launch.entry(name.clone()).or_insert(is_own_launch);
        }
    }

    /// How many of the group's machines will never join, and yet need not be terminated.
    pub(super) fn left_alone(
        &self,
        pool: &CloudPool<'_>,
        group: &GroupConfig,
        nodes: usize,
    ) -> u32 {
        let unjoined = pool.foreign.len() + pool.failed_launches().count();
        let is_own = |name: &&Name| self.is_own_launch.get(*name) == Some(&true);
        let of_others = unjoined - pool.failed_launches().filter(is_own).count();
        let is_view_in_doubt = unjoined > nodes.max(FEW_UNJOINED) || (of_others > 0 && nodes == 0);
        // Thresholds never terminate a machine that has no Node.
        let all_may_stay = is_view_in_doubt || group.packing().is_none();
        (if all_may_stay { unjoined } else { of_others }) as u32
    }
}

impl World<'_> {
    /// A node's label says which pods it serves, and several groups may share it.
    pub(super) fn is_in_group(&self, node: &Node, group: &GroupConfig) -> bool {
        self.cloud_group_of(&node.name) == Some(&group.cloud_group)
    }

    fn cloud_group_of(&self, node: &Name) -> Option<&Name> {
        Some(&self.cloud.get(self.nodes.get(node)?.meter)?.spec.name)
    }

    /// It is judged when it is asked for, since a cloud that refuses it is no credit to the engine.
    pub(super) fn misdirected_removal(&self, request: &Decision) -> Option<Finding> {
        request.id?;
        let (check, what) = match &request.action {
            Action::RemoveMachine { machine, .. }
                if self.cloud.iter().any(|pool| pool.foreign.contains(machine)) =>
            {
                let what = format!("machine {machine}, which somebody else launched, was to go");
                ("foreign_machine_terminated", what)
            }
            Action::RemoveNode { node, cloud_group }
                if self.nodes.contains_key(&node.name)
                    && self.cloud_group_of(&node.name) != Some(cloud_group) =>
            {
                let name = &node.name;
                let what = format!("cloud group {cloud_group} was to remove {name}, not its node");
                ("wrong_cloud_group", what)
            }
            _ => return None,
        };
        Some((check, format!("{what}: {}", request.reason)))
    }
}
