//! The groups' limits, and the budgets for removals and drains.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::host::REQUEST_TIMEOUT;
use ebbtide_engine::model::{DRAINING_TAINT, Name, SCALE_DOWN_TAINT};
use ebbtide_engine::{
    Action, ActionId, Config, Decision, GroupConfig, Instant, Limits, Reason, Span,
};

use super::Finding;
use crate::world::view::View;

#[derive(Default)]
pub(super) struct LimitCheck {
    /// The configs that an action which takes effect now may have been decided under, each until when.
    configs: Vec<(Arc<Config>, Instant)>,
    /// By node, the removals and drains that are under way.
    underway: BTreeMap<Name, Underway>,
    /// Until then the controller may have counted on a node that an interruption or a fault took away.
    misled_until: Instant,
}

#[derive(Default)]
struct Underway {
    /// Present during a drain: whether its taint has been applied.
    drain: Option<bool>,
    removal: Option<(ActionId, Instant)>,
}

/// The widest limits that any of the group's schedules allows.
fn widest_limits(group: &GroupConfig) -> Option<Limits> {
    let schedules = group.packing().into_iter().flat_map(|packing| &packing.schedules);
    Some(schedules.fold(group.limits?, |limits, schedule| Limits {
        min: limits.min.min(schedule.min.unwrap_or(u32::MAX)).min(schedule.max.unwrap_or(u32::MAX)),
        max: limits.max.max(schedule.max.unwrap_or(0)),
    }))
}

impl LimitCheck {
    pub(super) fn after_step(&mut self, world: &View<'_>, staleness: Span) {
        let (config, until) = (world.config, world.now + staleness);
        self.configs.retain(|(own, until)| *until >= world.now && !Arc::ptr_eq(own, config));
        self.configs.push((config.clone(), until));
        self.misled_until = world.unsettled_until() + staleness;
        self.underway.retain(|name, underway| {
            let Some(view) = world.cluster.node(name) else { return false };
            let is_tainted = view.node().taint(DRAINING_TAINT).is_some();
            underway.drain =
                underway.drain.filter(|&is_applied| is_tainted || !is_applied).map(|_| is_tainted);
            underway.removal.take_if(|(_, asked)| world.now >= *asked + REQUEST_TIMEOUT);
            underway.drain.is_some() || underway.removal.is_some()
        });
    }

    /// After a crash without a journal, no removal is under way until a new process resumes it.
    pub(super) fn forget_requests(&mut self) {
        self.underway.clear();
    }

    pub(super) fn after_decisions(
        &mut self,
        world: &View<'_>,
        answered: Option<ActionId>,
        decisions: &[Decision],
    ) -> Option<Finding> {
        if let Some(id) = answered {
            self.underway.retain(|_, underway| underway.removal.is_none_or(|(own, _)| own != id));
        }
        self.underway.retain(|_, underway| {
            underway.removal.is_none_or(|(_, asked)| world.now < asked + REQUEST_TIMEOUT)
        });
        decisions.iter().find_map(|decision| {
            let name = decision.action.node()?;
            let is_new = !self.underway.contains_key(name);
            match (&decision.action, &decision.reason) {
                (_, Reason::DrainEnded { .. } | Reason::StrayDrain) => {
                    return self.underway.remove(name).and(None);
                }
                (_, Reason::DrainResumed) => {
                    self.underway.entry(name.clone()).or_default().drain = Some(true)
                }
                _ if decision.id.is_none() || world.cluster.node(name).is_none() => return None,
                (Action::Drain(..), _) => {
                    self.underway.entry(name.clone()).or_default().drain = Some(false)
                }
                // Terminating an interrupted node spends no budget.
                (Action::RemoveNode { .. }, Reason::Interrupted { .. }) => return None,
                (Action::RemoveNode { .. }, _) => {
                    self.underway.entry(name.clone()).or_default().removal =
                        decision.id.zip(Some(world.now));
                }
                _ => return None,
            }
            let budgets = &world.config.removal;
            let drains = self.underway.values().filter(|underway| underway.drain.is_some()).count();
            let drain_limit = budgets
                .max_parallel_drains
                .filter(|_| matches!(decision.action, Action::Drain(..)));
            let counts = [
                ("max_parallel", self.underway.len(), budgets.max_parallel),
                ("max_parallel_drains", drains, drain_limit),
            ];
            let (key, count, _) = counts.into_iter().find(|(_, count, limit)| {
                is_new && limit.is_some_and(|limit| *count > limit as usize)
            })?;
            Some((
                "removal_budget_exceeded",
                format!("with node {name}, {count} are under way, which is over {key}"),
            ))
        })
    }

    /// The request has taken effect.
    pub(super) fn after_effect(&self, world: &View<'_>, request: &Decision) -> Option<Finding> {
        let name = request.group.as_ref()?;
        let configs = self.configs.iter().map(|(config, _)| config).chain([world.config]);
        let groups = Vec::from_iter(
            configs.flat_map(|config| &config.groups).filter(|group| group.name == *name),
        );
        let limits = groups.iter().map(|group| widest_limits(group)).collect::<Option<Vec<_>>>()?;
        let (min, max) =
            (limits.iter().map(|own| own.min).min()?, limits.iter().map(|own| own.max).max()?);
        let what = match (&request.action, &request.reason) {
            (Action::Scale { from, to, .. }, _) if to > from && *to > max => {
                format!("was scaled up to {to}, over its maximum of {max}")
            }
            (Action::Launch { cloud_group, .. }, _) => {
                let size =
                    world.cloud.groups()[world.ctx.cloud_group_index(cloud_group)?].desired();
                // A removal that was requested first may reach the cloud later.
                (size > max && world.now > self.misled_until)
                    .then(|| format!("was scaled up to {size}, over its maximum of {max}"))?
            }
            (
                Action::Taint(..),
                Reason::BelowThreshold { .. } | Reason::NotNeeded { .. } | Reason::Idle { .. },
            ) if world.now > self.misled_until => {
                let nodes = world.cluster.nodes().map(|(_, view)| view.node());
                let schedulable = nodes.filter(|node| {
                    world.is_in_group(node, groups[0]) && node.taint(SCALE_DOWN_TAINT).is_none()
                });
                let schedulable =
                    Some(schedulable.count()).filter(|&schedulable| schedulable < min as usize)?;
                format!("was left with {schedulable} schedulable nodes, under its minimum of {min}")
            }
            _ => return None,
        };
        Some(("group_limit_passed", format!("group {name} {what}: {}", request.reason)))
    }
}
