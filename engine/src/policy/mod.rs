//! Policies decide how many nodes a group should have, and which.
//!
//! A policy reads the [`View`] and its own memory, and proposes [`Intent`](crate::executor::Intent)s.
//! It works in steps: each step returns intents, and the executor carries them out before the next
//! step reads the view. A policy cannot change the view, issue a request or reach another policy.
//!
//! This file is the only shared code that knows which policies there are.

mod common;
mod interruption;
mod packing;
mod threshold;

use alloc::vec::Vec;

pub(crate) use packing::PackingPolicy;
pub use packing::{LONGEST_KEEP, Learned, OfferingFigures, common_part};
pub use threshold::Comparison;
pub(crate) use threshold::ThresholdPolicy;

use crate::cluster::StoredPod;
use crate::executor::{Executor, GroupExecutor};
use crate::lifecycle::GroupRules;
use crate::model::{Name, Node, Object, Offering, Resources};
use crate::view::{Group, View};
use crate::{Config, Decision, Event, GroupConfig, Instant, Now, Span};

/// One instance of a policy serves all the groups that have that policy.
pub(crate) trait Policy {
    /// Drops what the policy remembers of groups that `old` had and the view's config has not.
    fn configure(&mut self, old: &Config, view: &View);

    /// Works out again whatever the policy derives from the view.
    fn rebuild(&mut self, _view: &View) {}

    /// The view has the change already.
    fn observe(&mut self, change: Change<'_>, view: &View, now: Now);

    /// In a dry run, this is called before the view takes an event in.
    fn compare(&mut self, _event: &Event, _executor: &mut Executor<'_>) {}

    /// Called every `scan_interval`, before drains and rollouts advance.
    fn scan(&mut self, _executor: &mut Executor<'_>) {}

    /// When the policy wants [`Self::on_timer`] between scans.
    fn timer(&self) -> Option<Instant> {
        None
    }

    /// Called at every timer, after drains and rollouts have advanced.
    fn on_timer(&mut self, _executor: &mut Executor<'_>, _is_scan: bool) {}

    /// An event has touched a node of the group that has a termination notice. With `seen`, the
    /// node may need a replacement.
    fn on_interruption(
        &mut self,
        executor: &mut GroupExecutor<'_>,
        node: &Name,
        seen: Option<NoticeSeen>,
    );

    /// The cloud has refused a launch for the group at `position`, perhaps because of its offering.
    fn on_refused_launch(
        &mut self,
        _executor: &mut Executor<'_>,
        _position: usize,
        _offering: Option<&Offering>,
        _cause: &Name,
    ) {
    }

    /// A change to one of the nodes of the group at `position` was refused.
    fn on_refused_change(
        &mut self,
        executor: &mut Executor<'_>,
        position: usize,
        request: &Decision,
    );

    fn summary(&self, _group: Group<'_>) -> Summary {
        Summary::default()
    }

    /// The offerings of which the group has nodes, or that are backed off.
    fn offerings(&self, _group: Group<'_>) -> Vec<OfferingFigures> {
        Vec::new()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Pod {
        old: Option<&'a StoredPod>,
        new: Option<&'a StoredPod>,
    },
    Node {
        old: Option<&'a Node>,
        new: Option<&'a Node>,
    },
    /// The node's record has been dropped, because the Node is deleted or its name is reused.
    NodeForgotten(&'a Name),
    /// A cloud group has listed the node's machine, so the node may be in another group now.
    NodeListed(&'a Name),
    /// Any object but a Node or a Pod.
    Object {
        old: Option<&'a Object>,
        new: Option<&'a Object>,
    },
    CloudGroup(&'a Name),
    Schedules,
    /// The event is over, and `View::changed_nodes` is about to be cleared.
    NodeStates,
}

/// When the engine learned of a node's termination notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoticeSeen {
    /// The node was schedulable until this very event, so nobody has replaced it.
    JustNow,
    /// The node may have been replaced already, by this process or another.
    Earlier,
}

/// A policy's part of a group's status and metrics.
#[derive(Default)]
pub(crate) struct Summary {
    /// The requests of pending pods that ask for the group, but are not its demand.
    pub excluded_requests: Resources,
    /// The resources that count toward the group's utilisation, beside CPU and memory.
    pub extra_resources: Vec<Name>,
    /// Its pods are those on its nodes, whichever group they ask for.
    pub serves_any_pod: bool,
    pub is_unhealthy: bool,
    pub cool_down: Span,
    pub comparison: Option<Comparison>,
    pub learned: Option<Learned>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Policies {
    pub threshold: ThresholdPolicy,
    pub packing: PackingPolicy,
}

impl Policies {
    pub(crate) fn all(&mut self) -> [&mut dyn Policy; 2] {
        [&mut self.threshold, &mut self.packing]
    }

    pub(crate) fn timer(&self) -> Option<Instant> {
        Instant::earliest([self.threshold.timer(), self.packing.timer()])
    }

    pub(crate) fn of(&self, group: &GroupConfig) -> &dyn Policy {
        match group.policy {
            crate::Policy::Threshold(_) => &self.threshold,
            crate::Policy::Packing(_) => &self.packing,
        }
    }

    pub(crate) fn of_mut(&mut self, group: &GroupConfig) -> &mut dyn Policy {
        match group.policy {
            crate::Policy::Threshold(_) => &mut self.threshold,
            crate::Policy::Packing(_) => &mut self.packing,
        }
    }
}

/// The rules of each of the config's groups.
pub(crate) fn rules(config: &Config) -> Vec<GroupRules> {
    let rules = config.groups.iter().map(|group| {
        let own = match &group.policy {
            crate::Policy::Threshold(thresholds) => threshold::rules(thresholds),
            crate::Policy::Packing(packing) => packing::rules(packing),
        };
        GroupRules { dry_mode: group.dry_mode, ..own }
    });
    rules.collect()
}
