//! The cloud: groups that keep as many machines as their desired size, and bill each from launch to
//! termination.
//!
//! `group` decides where and what a group launches, `launches` takes a machine from its launch to
//! its Node, and `interruptions` takes machines away.

mod group;
mod interruptions;
mod launches;
mod listing;
mod offerings;

use ebbtide_engine::model::{Name, Node, Resources, ZONE_LABEL};
use ebbtide_engine::{Instant, Launch};
use foldhash::HashMap;

use super::context::Context;
use crate::Scenario;
use crate::autoscaler::Input;
use crate::report::Machine;
use crate::scenario::Fate;
pub(crate) use group::Group;
use interruptions::Interruptions;
pub(crate) use interruptions::MachineEnd;
pub(crate) use launches::Joining;

pub(crate) struct Cloud<'a> {
    groups: Vec<Group<'a>>,
    /// The machines that have a Node, by its name. This is never iterated where its order could show.
    instances: HashMap<Name, Instance>,
    interruptions: Interruptions,
    last_join: Instant,
}

struct Instance {
    group: usize,
    /// An index into its group's zones.
    zone: Option<usize>,
    machine: Machine,
    /// When the cloud will take it, and how.
    ends: Option<(Instant, Fate)>,
}

impl<'a> Cloud<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        let specs = scenario.machines.iter().enumerate();
        Self {
            groups: specs.map(|(index, spec)| Group::new(index, spec, scenario.seed)).collect(),
            instances: HashMap::default(),
            interruptions: Interruptions::default(),
            last_join: Instant::ZERO,
        }
    }

    pub(crate) fn groups(&self) -> &[Group<'a>] {
        &self.groups
    }

    /// When a machine last got its Node.
    pub(crate) fn last_join(&self) -> Instant {
        self.last_join
    }

    /// What a controller `process` gets when it lists a group's machines.
    pub(crate) fn list_machines(&mut self, group: usize, process: u32) -> Input {
        let group = &mut self.groups[group];
        group.listing.read(group.spec.name.clone(), process)
    }

    pub(crate) fn scale(
        &mut self,
        ctx: &mut Context<'_>,
        cloud_group: &Name,
        from: u32,
        to: u32,
    ) -> Result<(), &'static str> {
        self.group_named(ctx, cloud_group)?.scale(ctx, from, to)
    }

    pub(crate) fn launch(
        &mut self,
        ctx: &mut Context<'_>,
        cloud_group: &Name,
        launch: &Launch,
    ) -> Result<(), &'static str> {
        self.group_named(ctx, cloud_group)?.launch_offering(ctx, launch)
    }

    /// What the node has once its device plugins run.
    pub(crate) fn full_allocatable(&self, node: &Name) -> Option<Resources> {
        let Instance { group, machine, .. } = self.instances.get(node)?;
        Some(self.groups.get(*group)?.template_of(0, machine).allocatable.clone())
    }

    /// Lowers the group's desired size for the termination of a node's machine. The caller then
    /// deletes the node.
    pub(crate) fn accept_termination(
        &mut self,
        ctx: &mut Context<'_>,
        cloud_group: &Name,
        node: &Name,
    ) -> Result<(), &'static str> {
        let own = self.instances.get(node).map(|instance| instance.group);
        let group = self.group_named(ctx, cloud_group)?;
        if own != Some(group.index) {
            return Err("the machine is not in the cloud group");
        }
        group.lower_desired_size(ctx)
    }

    pub(crate) fn terminate_unjoined(
        &mut self,
        ctx: &mut Context<'_>,
        cloud_group: &Name,
        machine: &Name,
    ) -> Result<(), &'static str> {
        self.group_named(ctx, cloud_group)?.terminate_unjoined(ctx, machine)
    }

    fn group_named(
        &mut self,
        ctx: &Context<'_>,
        name: &Name,
    ) -> Result<&mut Group<'a>, &'static str> {
        let index = ctx.cloud_group_index(name).ok_or("no such cloud group")?;
        Ok(&mut self.groups[index])
    }

    /// Gives a Node from a manifest a machine, in the group that it names or whose labels it has.
    pub(crate) fn adopt(&mut self, ctx: &mut Context<'_>, node: &mut Node) {
        let zone_name = node.labels.get(ZONE_LABEL).cloned();
        let named = node.provider_id.strip_prefix("machines://");
        let named = named.and_then(|name| ctx.cloud_group_index(name));
        // Groups that have the same labels often differ in their zones.
        let labelled = self.groups.iter().filter(|group| group.spec.has_node(node));
        let labelled = labelled.min_by_key(|group| group.zone_index(zone_name.as_ref()).is_none());
        let index = named.or(labelled.map(|group| group.index)).unwrap_or(ctx.ungrouped());
        let priced = self.groups.get(index).and_then(|group| group.machine_like(node));
        let machine = priced.unwrap_or_else(|| Machine::of(&node.allocatable));
        let mut zone = None;
        if let Some(group) = self.groups.get_mut(index) {
            // The ID is made from the name, since hand-written dumps omit it or repeat it.
            node.provider_id = format!("applied/{}", node.name).into();
            zone = group.zone_index(zone_name.as_ref());
            group.desired += 1;
            group.add_machine(ctx, node.provider_id.clone(), zone, &machine);
        } else {
            ctx.recorder.count_machine(index, &machine, 1, ctx.now);
        }
        self.register(ctx, node, Instance { group: index, zone, machine, ends: None });
    }

    /// The machine is about to get this Node.
    fn register(&mut self, ctx: &mut Context<'_>, node: &Node, instance: Instance) {
        ctx.recorder.meters[instance.group].add_node(&node.name, &instance.machine, ctx.now);
        let group = instance.group;
        ctx.api.node_groups.insert(node.name.clone(), group);
        self.instances.insert(node.name.clone(), instance);
        self.draw_hazards(ctx, node, group);
    }

    /// Counts a version of a Node in (`sign` 1) or out (-1) of its group's totals.
    pub(crate) fn count_node(&mut self, node: &Node, sign: i32) {
        if let Some(instance) = self.instances.get(&node.name)
            && let Some(group) = self.groups.get_mut(instance.group)
        {
            group.count_node(node, &instance.machine, sign);
        }
    }

    /// Ends the node's machine. Its group launches another, unless its desired size was lowered.
    pub(crate) fn node_gone(&mut self, ctx: &mut Context<'_>, node: &Node) {
        self.count_node(node, -1);
        ctx.api.node_groups.remove(&node.name);
        let Some(Instance { group, zone, machine, .. }) = self.instances.remove(&node.name) else {
            return;
        };
        ctx.recorder.meters[group].remove_node(&node.name, ctx.now);
        match self.groups.get_mut(group) {
            Some(group) => group.end_machine(ctx, &node.name, &node.provider_id, zone, &machine),
            None => ctx.recorder.count_machine(group, &machine, -1, ctx.now),
        }
    }

    /// A node that is untainted can be the replacement of one that was interrupted.
    pub(crate) fn node_untainted(&mut self, ctx: &mut Context<'_>, node: &Name) {
        if let Some(group) = self.group_of(node)
            && let Some(since) = group.take_unreplaced(ctx.now)
        {
            ctx.recorder.meters[group.index].replacements.push(ctx.now - since);
        }
    }

    fn group_of(&mut self, node: &Name) -> Option<&mut Group<'a>> {
        self.groups.get_mut(self.instances.get(node)?.group)
    }

    /// Charges what is left of every machine's minimum billing time, at the end of a run.
    pub(crate) fn settle_bills(&mut self, ctx: &mut Context<'_>) {
        for group in &mut self.groups {
            group.settle_all_bills(ctx);
        }
    }
}
