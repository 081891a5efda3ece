//! From a machine that has booted to its Node.

use ebbtide_engine::model::{Drivers, Name, Node, STARTING_TAINT, is_accelerator};
use ebbtide_engine::{Instant, Span};

use super::group::Unreplaced;
use super::{Cloud, Instance};
use crate::world::context::Context;
use crate::world::events::WorldEvent;

/// The caller is to create this Node, whose CSI drivers register after `driver_delay`.
pub(crate) struct Joining {
    pub node: Node,
    pub drivers: Drivers,
    pub driver_delay: Span,
}

impl Cloud<'_> {
    /// Launches one of a group's `initial` machines, which have been up since before the start.
    pub(crate) fn launch_initial(
        &mut self,
        ctx: &mut Context<'_>,
        group: usize,
    ) -> Option<Joining> {
        let name = self.groups[group].launch(ctx, true)?;
        self.boot(ctx, group, name, None, false)
    }

    /// Lets a group keep its size, once its `initial` machines have their Nodes.
    pub(crate) fn start_group(&mut self, ctx: &mut Context<'_>, group: usize) {
        self.groups[group].start(ctx);
    }

    /// `None` if the machine is lost, because its zone has gone down meanwhile.
    pub(crate) fn finish_boot(
        &mut self,
        ctx: &mut Context<'_>,
        group: usize,
        name: Name,
        replaces: Option<Instant>,
    ) -> Option<Joining> {
        self.boot(ctx, group, name, replaces, true)
    }

    fn boot(
        &mut self,
        ctx: &mut Context<'_>,
        index: usize,
        provider_id: Name,
        replaces: Option<Instant>,
        is_new: bool,
    ) -> Option<Joining> {
        let now = ctx.now;
        let group = &mut self.groups[index];
        let unjoined = group.take_unjoined(ctx, &provider_id)?;
        if ctx.node_group(index).is_some_and(|own| now - unjoined.launched > own.join_timeout) {
            group.timed_out += 1;
        }
        let zone = Some(unjoined.zone);
        if group.zones[unjoined.zone].is_down {
            group.unreplaced.extend(replaces.map(|since| Unreplaced { since, until: now }));
            group.end_machine(ctx, &provider_id, &provider_id, zone, &unjoined.machine);
            return None;
        }
        // The timeline may have created a Node of that name meanwhile.
        let is_taken = ctx.api.node(&provider_id).is_some();
        let name = if is_taken { group.unused_name(ctx) } else { provider_id.clone() };
        ctx.recorder.meters[index].replacements.extend(replaces.map(|since| now - since));

        let spec = group.spec;
        let template = group.template_of(unjoined.zone, &unjoined.machine);
        let mut node = template.node(name.clone());
        node.uid = ctx.api.new_uid();
        node.created = Some(ctx.wall_time());
        node.provider_id = provider_id;
        node.taints.retain(|taint| is_new || taint.key != STARTING_TAINT);
        if is_new && spec.gpu_delay > Span::ZERO {
            for (resource, _) in template.allocatable.others() {
                if is_accelerator(resource) {
                    node.allocatable.set(resource, 0);
                }
            }
            ctx.schedule_in(spec.gpu_delay, WorldEvent::AcceleratorsAppear(name));
        }
        self.last_join = now;
        let instance = Instance { group: index, zone, machine: unjoined.machine, ends: None };
        self.register(ctx, &node, instance);
        let driver_delay = if is_new { spec.driver_delay } else { Span::ZERO };
        Some(Joining { node, drivers: template.drivers.clone(), driver_delay })
    }
}
