//! The ExtendedDaemonSet controller: runs one pod of each daemon on each eligible node, and rolls
//! out new templates. `docs/reference/rollouts.md` describes its behaviour.
//!
//! `routing` maps each event to the daemons that it affects, and queues a `reconcile` of each. A
//! reconcile updates the daemon's `revisions`, checks the `canary`, and then creates and deletes
//! pods in `rolling_update`. `node_state` evaluates one node against the `plan`, and `index` keeps
//! the results sorted, so that a reconcile only costs as much as what has changed.
//!
//! A *daemon* is an ExtendedDaemonSet, a *revision* is an ExtendedDaemonSetReplicaSet, and a
//! *Setting* is an ExtendedDaemonsetSetting.

mod actions;
mod canary;
mod canary_nodes;
mod index;
mod memory;
mod node_state;
mod plan;
mod progress;
mod reconcile;
mod revisions;
mod rolling_update;
mod routing;
mod settings;
mod stale_taints;
mod status;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use actions::{Edit, NewPod, Write};
pub(crate) use memory::Rollouts;

use crate::model::{Daemon, Name, NodeTemplate, Owner, OwnerKind, Pod};
use crate::{Engine, NodeView};
use plan::{Fit, Version};

/// Each daemon's index of nodes, by `namespace/name`. An index is built on first use.
pub(crate) type RolloutIndexes = BTreeMap<Name, index::NodeIndex>;

impl Engine {
    /// The daemons, as `namespace/name`, that have outdated pods and may delete none.
    pub fn stuck_rollouts(&self) -> impl Iterator<Item = &Name> {
        let daemons = self.memory.rollouts.daemons.iter();
        daemons.filter(|(_, memory)| memory.is_stuck).map(|(key, _)| key)
    }

    /// The daemons that Ebbtide manages, each with its active revision.
    fn active_versions(&self) -> impl Iterator<Item = (&Daemon, Version)> {
        self.memory.rollouts.daemons.iter().filter(|_| self.may_roll_out()).filter_map(
            |(key, memory)| {
                let daemon = self.cluster.daemon(key)?;
                let active = memory.progress.as_ref()?.active.as_ref()?;
                let revision = self
                    .cluster
                    .revisions_of(daemon)
                    .find(|revision| revision.meta.name == *active)?;
                Some((&**daemon, Version::new(revision, &revision.selector)))
            },
        )
    }

    /// Updates the daemon pods in `template` to those that a new node would get now.
    pub(crate) fn add_daemons(&self, template: &mut NodeTemplate) {
        let mut view = None;
        for (daemon, version) in self.active_versions() {
            let is_current = |pod: &Arc<Pod>| {
                daemon.has_member(pod)
                    && pod.daemon_details().is_some_and(|d| d.template_hash == version.hash)
            };
            // Prefer a pod that was observed, because it includes what admission webhooks added.
            if template.daemons.iter().any(is_current) {
                continue;
            }
            template.daemons.retain(|pod| !daemon.has_member(pod));
            let view = view.get_or_insert_with(|| NodeView::of(template.node(Name::default())));
            if version.fit(view, false) == Fit::Yes {
                let owner = Some(Owner { kind: OwnerKind::Revision, name: version.name });
                template.daemons.push(Pod { owner, ..version.template.pod.clone() }.into());
            }
        }
    }

    /// A daemon, as `namespace/name`, that should run on the node but has no pod among `pods`.
    pub(crate) fn daemon_without_a_pod(&self, view: &NodeView, pods: &[Arc<Pod>]) -> Option<Name> {
        let mut eligible = self.active_versions().filter(|(daemon, version)| {
            !daemon.switches.frozen && version.fit(view, false) == Fit::Yes
        });
        eligible
            .find(|(daemon, _)| !pods.iter().any(|pod| daemon.has_member(pod)))
            .map(|(daemon, _)| daemon.meta.key())
    }
}

/// Lists the first few nodes, in the format of Datadog's controller.
fn node_list<'a>(nodes: impl ExactSizeIterator<Item = &'a Name>) -> Name {
    const MAX_LISTED: usize = 50;
    let more = nodes
        .len()
        .checked_sub(MAX_LISTED + 1)
        .map(|more| alloc::format!(" and {} more", more + 1));
    let names: Vec<&str> = nodes.take(MAX_LISTED).map(|name| &**name).collect();
    alloc::format!("nodes:{}{}", names.join(";"), more.unwrap_or_default()).into()
}
