//! Machines that have no Node after `node_join_timeout`. They may be at work in another cluster, if
//! the kubeconfig or the group's name is wrong, so only Ebbtide's own launches are ever terminated.

use alloc::vec::Vec;

use super::group::Group;
use super::index::names;
use crate::model::Name;
use crate::{Instant, Reason};

/// Up to this many machines without a Node are taken for bad luck, not for one common cause.
pub(crate) const FEW_MACHINES: usize = 3;

/// A group's machines that have no Node after `node_join_timeout`, and are left running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnjoinedMachines {
    /// The node group's name.
    pub name: Name,
    /// The machines that Ebbtide is not known to have launched.
    pub foreign: u32,
    pub failed_and_kept: u32,
}

/// Each machine comes with the time at which it became late, and they are sorted by that.
#[derive(Default)]
pub(crate) struct LateMachines {
    /// Ebbtide launched these for this cluster.
    pub failed: Vec<(Instant, Name)>,
    pub foreign: Vec<(Instant, Name)>,
}

impl Group<'_> {
    pub(crate) fn late_machines(&self) -> LateMachines {
        let Some(cloud) = self.known_cloud() else { return LateMachines::default() };
        let timeout = self.config.join_timeout;
        let due = cloud.unjoined_since.iter().map(|(id, since)| (*since + timeout, id));
        let late = due.filter(|(due, id)| {
            *due <= self.now.instant && self.view.indexes.node_of(id).is_none()
        });
        let mut late = Vec::from_iter(late.map(|(due, id)| (due, id.clone())));
        late.sort();
        let (failed, foreign) =
            late.into_iter().partition(|(_, id)| cloud.reported.own_launches.contains(id));
        LateMachines { failed, foreign }
    }

    pub(crate) fn unjoined_machines(&self) -> UnjoinedMachines {
        let late = self.late_machines();
        let are_kept =
            !self.rules.terminates_failed_launches || late.reason_to_keep(self).is_some();
        UnjoinedMachines {
            name: self.config.name.clone(),
            foreign: late.foreign.len() as u32,
            failed_and_kept: if are_kept { late.failed.len() as u32 } else { 0 },
        }
    }
}

impl LateMachines {
    pub(crate) fn count(&self) -> u32 {
        (self.failed.len() + self.foreign.len()) as u32
    }

    /// Whether some launch has failed, and no node has joined since.
    pub(crate) fn are_the_latest(&self, group: &Group<'_>) -> bool {
        let newest = names(&group.index.all).next_back().map(|name| group.record(name).born);
        self.failed.first().is_some_and(|(due, _)| newest <= Some(*due))
    }

    /// Why the failed launches are left running: the fault does not seem to be in the machines.
    pub(crate) fn reason_to_keep(&self, group: &Group<'_>) -> Option<Reason> {
        self.failed.first()?;
        let nodes = group.view.indexes.joined(&group.config.cloud_group);
        let unjoined = self.count();
        let is_wrong_cluster = nodes == 0 && !self.foreign.is_empty();
        let most_failed = unjoined > nodes.max(FEW_MACHINES as u32) && self.are_the_latest(group);
        let kept = self.failed.len() as u32;
        (is_wrong_cluster || most_failed).then_some(Reason::MostLaunchesFailed {
            kept,
            unjoined,
            nodes,
        })
    }
}
