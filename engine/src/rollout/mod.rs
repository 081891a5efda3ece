//! The ExtendedDaemonSet controller: runs one pod of each daemon on each eligible node, and rolls
//! out new templates. `docs/reference/rollouts.md` describes its behaviour.
//!
//! `routing` maps each event to the daemons that it affects, and queues a `reconcile` of each. A
//! reconcile updates the daemon's `revisions`, checks the `canary`, and then creates and deletes
//! pods in `rolling_update`. `daemon_node` evaluates one node against the `plan`, and `index` keeps
//! the results sorted, so that a reconcile only costs as much as what has changed.
//!
//! A *daemon* is an ExtendedDaemonSet, a *revision* is an ExtendedDaemonSetReplicaSet, and a
//! *Setting* is an ExtendedDaemonsetSetting.

mod canary;
mod canary_nodes;
mod daemon_node;
mod index;
mod memory;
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

use index::NodeIndex;
pub(crate) use memory::RolloutMemory;
use plan::{Fit, Version};

use crate::lifecycle::NodeRecord;
use crate::lookup::Lookup;
use crate::model::{Daemon, Name, NodeTemplate, Owner, OwnerKind, Pod};
use crate::{Action, Cluster, Config, Instant, NodeView, Step};

#[derive(Clone, Debug, Default)]
pub(crate) struct Rollouts {
    pub memory: RolloutMemory,
    /// Each daemon's index of nodes, by `namespace/name`. An index is built on first use.
    indexes: BTreeMap<Name, NodeIndex>,
}

/// What rollouts read of the view.
#[derive(Clone, Copy)]
pub(crate) struct RolloutInputs<'a> {
    pub cluster: &'a Cluster,
    pub records: &'a Lookup<Name, NodeRecord>,
    pub config: &'a Config,
    pub is_view_complete: bool,
}

/// The rollouts while they handle one event.
pub(crate) struct RolloutController<'a> {
    inputs: RolloutInputs<'a>,
    rollouts: &'a mut Rollouts,
    intents: Vec<RolloutIntent>,
}

/// An action that a rollout proposes to the executor.
pub(crate) struct RolloutIntent {
    /// As `namespace/name`.
    pub daemon: Name,
    pub action: Action,
    pub step: Step,
}

impl Rollouts {
    pub(crate) fn restore(memory: RolloutMemory) -> Self {
        Self { memory, indexes: BTreeMap::new() }
    }

    pub(crate) fn controller<'a>(&'a mut self, inputs: RolloutInputs<'a>) -> RolloutController<'a> {
        RolloutController { inputs, rollouts: self, intents: Vec::new() }
    }

    /// Discards all progress in memory, because another leader may have acted since it was recorded.
    pub(crate) fn forget_progress(&mut self) {
        self.memory.daemons.values_mut().for_each(|memory| *memory = Default::default());
        self.indexes.clear();
    }

    /// The next reconcile of each daemon evaluates the node again.
    pub(crate) fn invalidate_node(&mut self, name: &Name) {
        self.indexes.values_mut().for_each(|index| index.touch(name));
    }

    /// The same, and that reconcile is queued.
    pub(crate) fn recheck_node(&mut self, name: &Name, now: Instant) {
        self.invalidate_node(name);
        self.memory.daemons.values_mut().for_each(|memory| memory.enqueue(now));
        self.memory.update_wake();
    }

    fn may_act(&self, inputs: &RolloutInputs<'_>) -> bool {
        inputs.is_view_complete
            && !self.memory.is_view_stale
            && inputs.config.rollouts.enabled
            && inputs.config.agent.is_none()
    }

    pub(crate) fn is_canary(&self, node: &str) -> bool {
        let mut canaries =
            self.memory.daemons.values().filter_map(|m| m.progress.as_ref()?.canary.as_ref());
        canaries.any(|canary| canary.nodes.contains_key(node))
    }

    /// The nodes that have long lacked the free capacity for a daemon, each with that daemon.
    pub(crate) fn full_nodes(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.memory.daemons.iter().flat_map(|(daemon, memory)| {
            let nodes = memory.nodes.iter().filter(|(_, node)| node.is_full);
            nodes.map(move |(node, _)| (node, daemon))
        })
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.memory.daemons.values().any(|memory| memory.progress.is_some())
    }

    /// The daemons, as `namespace/name`, that have outdated pods and may delete none.
    pub(crate) fn stuck(&self) -> impl Iterator<Item = &Name> {
        self.memory.daemons.iter().filter(|(_, memory)| memory.is_stuck).map(|(key, _)| key)
    }

    /// The daemons that Ebbtide manages, each with its active revision.
    fn active_versions<'a>(
        &'a self,
        inputs: &RolloutInputs<'a>,
    ) -> impl Iterator<Item = (&'a Daemon, Version)> + use<'a> {
        let cluster = inputs.cluster;
        let may_act = self.may_act(inputs);
        self.memory.daemons.iter().filter(move |_| may_act).filter_map(move |(key, memory)| {
            let daemon = cluster.daemon(key)?;
            let active = memory.progress.as_ref()?.active.as_ref()?;
            let revision = cluster.revisions_of(daemon).find(|own| own.meta.name == *active)?;
            Some((&**daemon, Version::new(revision, &revision.selector)))
        })
    }

    /// Updates the daemon pods in `template` to those that a new node would get now.
    pub(crate) fn add_daemons(&self, inputs: &RolloutInputs<'_>, template: &mut NodeTemplate) {
        let mut view = None;
        for (daemon, version) in self.active_versions(inputs) {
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
    pub(crate) fn daemon_without_a_pod(
        &self,
        inputs: &RolloutInputs<'_>,
        view: &NodeView,
        pods: &[Arc<Pod>],
    ) -> Option<Name> {
        let mut eligible = self.active_versions(inputs).filter(|(daemon, version)| {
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

/// A name in the style of `generateName`, but derived from `seed`.
fn derived_name(base: &str, seed: &str, length: usize) -> Name {
    const LETTERS: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    const MAX_LABEL_LENGTH: usize = 63;
    let mut hash = crate::model::fingerprint(seed.as_bytes());
    let base: alloc::string::String = base.chars().take(MAX_LABEL_LENGTH - 1 - length).collect();
    let mut name = alloc::format!("{}-", base.trim_end_matches('.'));
    for _ in 0..length {
        name.push(char::from(LETTERS[(hash % 27) as usize]));
        hash /= 27;
    }
    name.into()
}
