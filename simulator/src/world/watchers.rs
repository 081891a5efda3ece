//! The actors that watch the API server, and so hear of each write while it happens.

use ebbtide_engine::Event;
use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_engine::placement::Change;

use super::agents::Agents;
use super::budgets::Budgets;
use super::context::{Context, Watcher};
use super::controller::Controller;
use super::scheduler::Scheduler;

pub(crate) struct Watchers<'a> {
    pub scheduler: Scheduler,
    pub budgets: Budgets,
    pub agents: Agents,
    pub controller: Controller<'a>,
}

impl Watchers<'_> {
    /// Sends an event to Ebbtide's processes only.
    pub(crate) fn publish(&mut self, ctx: &mut Context<'_>, event: Event) {
        self.agents.watch(ctx, &event);
        self.controller.watch(ctx, event);
    }
}

impl Watcher for Watchers<'_> {
    fn stored(&mut self, ctx: &mut Context<'_>, old: Option<Object>, new: Object) {
        if let Object::Pod(pod) = &new {
            self.budgets.pod_changed(pod, true);
        }
        ctx.recorder.rollouts.object_changed(&new);
        self.scheduler
            .object_changed(&ctx.api.cluster, Change { old: old.as_ref(), new: Some(&new) });
        self.publish(ctx, Event::Seen(new));
    }

    fn erased(&mut self, ctx: &mut Context<'_>, key: ObjectKey, old: &Object) {
        match old {
            Object::Pod(pod) => self.budgets.pod_changed(pod, false),
            Object::Budget(budget) => self.budgets.budget_gone(&budget.key()),
            _ => {}
        }
        ctx.recorder.rollouts.object_changed(old);
        self.scheduler.object_changed(&ctx.api.cluster, Change { old: Some(old), new: None });
        self.publish(ctx, Event::Gone(key));
    }
}
