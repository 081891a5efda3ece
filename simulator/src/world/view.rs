//! The world, read-only, for the audit and for deciding when a run is over.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Node};
use ebbtide_engine::{Cluster, Config, GroupConfig, Instant};

use super::agents::Agents;
use super::budgets::Budgets;
use super::cloud::Cloud;
use super::context::Context;
use super::daemons::Daemons;
use super::jobs::Jobs;
use super::script::Script;
use super::workloads::Workloads;

pub(crate) struct View<'w> {
    pub ctx: &'w Context<'w>,
    /// These three are the parts of `ctx` that are read most.
    pub now: Instant,
    pub cluster: &'w Cluster,
    pub config: &'w Arc<Config>,
    pub script: &'w Script<'w>,
    pub cloud: &'w Cloud<'w>,
    pub workloads: &'w Workloads,
    pub jobs: &'w Jobs,
    pub budgets: &'w Budgets,
    pub daemons: &'w Daemons,
    pub agents: &'w Agents,
}

impl View<'_> {
    /// The last moment at which an interruption or a fault may still have an effect.
    pub(crate) fn unsettled_until(&self) -> Instant {
        self.cloud.unsettled_until().max(self.ctx.faults.unsettled_until())
    }

    /// When a job was last submitted, started or ended, or the timeline last changed something.
    pub(crate) fn last_progress(&self) -> Instant {
        self.jobs.last_progress().max(self.script.last_change())
    }

    pub(crate) fn cloud_group_of(&self, node: &Name) -> Option<&Name> {
        Some(&self.ctx.scenario.machines.get(*self.ctx.api.node_groups.get(node)?)?.name)
    }

    /// This goes by the node's cloud group, since several node groups may share its label.
    pub(crate) fn is_in_group(&self, node: &Node, group: &GroupConfig) -> bool {
        self.cloud_group_of(&node.name) == Some(&group.cloud_group)
    }
}
