//! The controller's reads of the cloud groups, which no watch delays: after a change, at its timer,
//! and when it restarts.

use std::sync::Arc;

use ebbtide_engine::Event;

use super::Controller;
use crate::autoscaler::Input;
use crate::scenario::FaultKind;
use crate::world::cloud::Cloud;
use crate::world::context::Context;

impl Controller<'_> {
    /// For a group that has just changed, or been written to.
    pub(crate) fn read_cloud_group(
        &mut self,
        ctx: &mut Context<'_>,
        cloud: &mut Cloud<'_>,
        group: usize,
    ) {
        if self.can_read_cloud(ctx) {
            self.read_group(ctx, cloud, group, Input::Event);
        }
    }

    pub(crate) fn read_cloud(&mut self, ctx: &mut Context<'_>, cloud: &mut Cloud<'_>) {
        self.read_all_groups(ctx, cloud, Input::Event);
    }

    pub(crate) fn fire_timer(&mut self, ctx: &mut Context<'_>, cloud: &mut Cloud<'_>) {
        // Without faults, every change is read as it happens and polling would add nothing.
        if ctx.faults.are_scripted() {
            self.read_all_groups(ctx, cloud, Input::Refresh);
        }
        self.timer = None;
        self.send(ctx, Input::Event(Event::Timer));
    }

    /// A new process starts after a crash.
    pub(crate) fn restart(&mut self, ctx: &mut Context<'_>, cloud: &mut Cloud<'_>) {
        self.is_down = false;
        self.send(ctx, Input::Started);
        self.send(ctx, Input::Refresh(Event::Config(ctx.config.clone())));
        self.consult_calendar(ctx);
        self.read_cloud(ctx, cloud);
        self.relist(ctx);
    }

    fn can_read_cloud(&self, ctx: &Context<'_>) -> bool {
        !self.is_down && !ctx.faults.is_active(&FaultKind::RefusingCloud)
    }

    fn read_all_groups(
        &mut self,
        ctx: &mut Context<'_>,
        cloud: &mut Cloud<'_>,
        as_input: fn(Event) -> Input,
    ) {
        if self.can_read_cloud(ctx) {
            for group in 0..cloud.groups().len() {
                self.read_group(ctx, cloud, group, as_input);
            }
            self.send(ctx, Input::CloudReadEnded);
        }
    }

    fn read_group(
        &mut self,
        ctx: &mut Context<'_>,
        cloud: &mut Cloud<'_>,
        group: usize,
        as_input: fn(Event) -> Input,
    ) {
        let description = cloud.groups()[group].describe(ctx);
        let machines = cloud.list_machines(group, self.process);
        self.send(ctx, Input::CloudReadBegan);
        self.send(ctx, machines);
        self.send(ctx, as_input(Event::CloudGroup(Arc::new(description))));
    }
}
