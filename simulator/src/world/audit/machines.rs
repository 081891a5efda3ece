//! Which cloud group has each machine, and who launched it.

use std::collections::BTreeMap;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Action, Decision, GroupConfig};

use super::Finding;
use crate::world::cloud::Group;
use crate::world::view::View;

/// With more machines than this that have no Node, and those the majority, the fault is more
/// likely the controller's view than the machines.
const FEW_UNJOINED: usize = 3;

#[derive(Default)]
pub(super) struct FailedLaunches {
    /// For each machine that will never join, whether the controller's request launched it. The
    /// cloud also launches by itself, to replace a lost machine.
    is_own_launch: BTreeMap<Name, bool>,
}

impl FailedLaunches {
    pub(super) fn after_step(&mut self, world: &View<'_>) {
        self.enter_new_machines(world, false);
    }

    /// The request has taken effect.
    pub(super) fn after_effect(&mut self, world: &View<'_>, request: &Decision) {
        self.enter_new_machines(world, request.action.nodes_added().is_some());
    }

    fn enter_new_machines(&mut self, world: &View<'_>, is_own_launch: bool) {
        for name in world.cloud.groups().iter().flat_map(Group::failed_launches) {
            self.is_own_launch.entry(name.clone()).or_insert(is_own_launch);
        }
    }

    /// How many of the group's machines will never join, and yet need not be terminated.
    pub(super) fn unjoined_to_keep(
        &self,
        cloud_group: &Group<'_>,
        group: &GroupConfig,
        nodes: usize,
    ) -> u32 {
        let unjoined = cloud_group.foreign_machines().len() + cloud_group.failed_launches().count();
        let is_own = |name: &&Name| self.is_own_launch.get(*name) == Some(&true);
        let of_others = unjoined - cloud_group.failed_launches().filter(is_own).count();
        let is_view_suspect = unjoined > nodes.max(FEW_UNJOINED) || (of_others > 0 && nodes == 0);
        // Thresholds never terminate a machine that has no Node.
        let all_may_stay = is_view_suspect || group.packing().is_none();
        (if all_may_stay { unjoined } else { of_others }) as u32
    }
}

/// A removal is judged when it is requested, since a cloud that refuses it is no credit to the engine.
pub(super) fn misdirected_removal(world: &View<'_>, request: &Decision) -> Option<Finding> {
    request.id?;
    let (check, what) = match &request.action {
        Action::RemoveMachine { machine, .. }
            if world
                .cloud
                .groups()
                .iter()
                .any(|cloud_group| cloud_group.foreign_machines().contains(machine)) =>
        {
            let what = format!("machine {machine}, which somebody else launched, was to go");
            ("foreign_machine_terminated", what)
        }
        Action::RemoveNode { node, cloud_group }
            if world.ctx.api.node_groups.contains_key(&node.name)
                && world.cloud_group_of(&node.name) != Some(cloud_group) =>
        {
            let name = &node.name;
            let what = format!("cloud group {cloud_group} was to remove {name}, not its node");
            ("wrong_cloud_group", what)
        }
        _ => return None,
    };
    Some((check, format!("{what}: {}", request.reason)))
}
