//! The scaling concern: how many nodes each group should have, and which.
//!
//! `threshold` makes the decision, `grow` and `shrink` carry it out on particular nodes, and
//! `index` and `cloud` keep the numbers that it reads. `packing` is the other policy.

mod cloud;
mod demand;
mod drains;
mod figures;
mod grow;
mod health;
mod index;
mod load;
mod load_balancers;
mod machine_kinds;
mod packing;
mod pending;
mod relocation;
mod replace;
mod rotate;
mod scan;
mod shadow;
mod shrink;
mod starve;
mod status;
mod stuck;
mod template;
mod threshold;
mod unjoined;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub(crate) use cloud::CloudAccount;
pub(crate) use drains::{advance_drain, end_removal};
pub(crate) use figures::figures;
pub use figures::{GroupFigures, Largest};
pub(crate) use index::Groups;
pub(crate) use load_balancers::{LoadBalancers, undo_stray_exclusions};
pub(crate) use packing::{NodeUse, PackingMemory, pack};
use pending::Excluded;
pub(crate) use replace::{Tidings, serve_doomed};
use scan::{Mode, Scan};
pub use shadow::Comparison;
pub(crate) use shadow::compare;
pub use status::GroupStatus;
pub(crate) use status::statuses;
pub use unjoined::UnjoinedMachines;

use crate::model::{Name, NodeTemplate, SCALE_DOWN_TAINT, Uid};
use crate::{Action, Decision, Engine, Instant, Now, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupMemory {
    /// The cool-down runs from here.
    last_purchase: Option<Instant>,
    /// From the newest node seen. It outlives the node, to size growth from zero.
    template: Option<NodeTemplate>,
    /// See [`GroupFigures::delta`].
    #[serde(default)]
    delta: i64,
    /// Whether the last scan found the group unhealthy.
    #[serde(default)]
    sick: bool,
    #[serde(default)]
    shadow: shadow::Shadow,
    #[serde(default)]
    supply: packing::Supply,
    /// From the last node seen that had been up for long enough to have all that it gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settled_template: Option<NodeTemplate>,
    /// Whether the last scan found a pod that fits no untainted node, but would fit a new one.
    #[serde(default)]
    is_starved: bool,
    /// The pending pods that were its demand at the last scan, if other groups have its label.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    assigned_pods: BTreeSet<Uid>,
    /// Starved workloads that growing to the maximum did not help, and until when they are passed over.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    launched_in_vain: BTreeMap<Name, Instant>,
    /// The keys of the taints that several of its nodes have kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lasting_taints: Vec<Name>,
    /// The daemons that two of its nodes have had, by [`template::daemon_key`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    usual_daemons: BTreeSet<Name>,
    /// How many were last reported.
    #[serde(default)]
    foreign_machines: u32,
}

/// Scans every group that has thresholds, in the config's order.
pub(crate) fn scan(engine: &mut Engine, now: Now, decisions: &mut Vec<Decision>) {
    let config = engine.memory.config.clone();
    // Of all groups first, since the budgets are shared.
    for (position, group) in config.groups.iter().enumerate() {
        if !engine.groups.indexes[position].draining.is_empty()
            && let Ok(mut scan) = Scan::begin(engine, position, group, now, decisions)
        {
            scan.resume_or_undo_drains();
        }
    }
    let with_thresholds = config.groups.iter().enumerate().filter(|(_, g)| g.packing().is_none());
    // Before any group acts, so that groups with one label agree on whose demand each pod is.
    let excluded = with_thresholds.clone().map(|(at, _)| Excluded::of(engine, at, now.instant));
    for (excluded, (position, group)) in Vec::from_iter(excluded).into_iter().zip(with_thresholds) {
        match Scan::begin(engine, position, group, now, decisions) {
            Ok(mut scan) => {
                scan.take_pending_pods(excluded);
                scan.run();
                if scan.mode == Mode::Shadow {
                    scan.report_unmet_wishes();
                }
            }
            Err(reason) => decisions.push(scan::decision(group, Action::Hold(None), reason)),
        }
    }
}

/// A request was answered or timed out. If it `failed`, what was assumed of the cloud is undone.
pub(crate) fn write_ended(engine: &mut Engine, decision: &Decision, failed: bool) {
    let (cloud_group, change) = match &decision.action {
        Action::Scale { cloud_group, from, to } => (cloud_group, i64::from(*to) - i64::from(*from)),
        Action::RemoveNode { cloud_group, .. } | Action::RemoveMachine { cloud_group, .. } => {
            (cloud_group, -1)
        }
        _ => return,
    };
    if let Some(account) = engine.memory.clouds.get_mut(cloud_group) {
        account.end_write(failed.then_some(change));
    }
    // Only a purchase that went through starts a cool-down.
    if failed
        && change > 0
        && !matches!(decision.reason, Reason::ReplacesDoomed { .. })
        && let Some(memory) = decision.group.as_ref().and_then(|g| engine.memory.groups.get_mut(g))
    {
        memory.last_purchase = None;
    }
}

/// A node refused its taint or untaint, so the next candidate takes its place.
pub(crate) fn try_another_node(
    engine: &mut Engine,
    failed: &Decision,
    now: Now,
    decisions: &mut Vec<Decision>,
) {
    let config = engine.memory.config.clone();
    let mut groups = config.groups.iter().enumerate();
    let Some((position, group)) = groups.find(|(_, g)| Some(&g.name) == failed.group.as_ref())
    else {
        return;
    };
    if group.packing().is_some() {
        return engine.call_for_plan(now.instant);
    }
    let Ok(mut scan) = Scan::begin(engine, position, group, now, decisions) else { return };
    match (&failed.action, &failed.reason) {
        (Action::Taint(..), Reason::BelowThreshold { .. } | Reason::AboveMaximum { .. }) => {
            scan.close_oldest(1, &failed.reason);
        }
        (Action::Untaint(_, key), reason) if key == SCALE_DOWN_TAINT => scan.add_one(reason),
        _ => {}
    }
}
