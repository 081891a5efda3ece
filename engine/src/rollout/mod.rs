//! The rollout concern: one pod of each daemon on each fit node, and the way from one template to
//! the next. `docs/reference/rollouts.md` describes it.
//!
//! `routing` brings events to the daemons that they touch, and calls for a `pass`. A pass settles
//! the daemon's `course`, tends its `canary`, and then works on its pods in `rolling`. `seat` says
//! where one node stands under a `plan`, and `fleet` keeps the seats sorted, so that a pass costs
//! only what has changed.

mod canary;
mod course;
mod fleet;
mod memory;
mod orders;
mod pass;
mod picks;
mod plan;
mod rolling;
mod routing;
mod seat;
mod settings;
mod status;
mod step;
mod sweep;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub(crate) use memory::Rollouts;
pub use orders::{Edit, NewPod, Write};
pub use step::Step;

use crate::model::{Daemon, Name, NodeTemplate, Owner, OwnerKind, Pod};
use crate::{Engine, NodeView};
use plan::{Fit, Version};

/// By daemon. Each is built when it is first needed.
pub(crate) type Fleets = BTreeMap<Name, fleet::Fleet>;

impl Engine {
    /// The daemons, as `namespace/name`, that have outdated pods and may delete none.
    pub fn stuck_rollouts(&self) -> impl Iterator<Item = &Name> {
        let daemons = self.memory.rollouts.daemons.iter();
        daemons.filter(|(_, memory)| memory.is_stuck).map(|(key, _)| key)
    }

    /// The daemons that are being run, each with its active revision.
    fn active_versions(&self) -> impl Iterator<Item = (&Daemon, Version)> {
        self.memory.rollouts.daemons.iter().filter(|_| self.may_roll_out()).filter_map(
            |(key, memory)| {
                let (daemon, active) =
                    (self.cluster.daemon(key)?, memory.course.as_ref()?.active.as_ref()?);
                let revision = self
                    .cluster
                    .revisions_of(daemon)
                    .find(|revision| revision.meta.name == *active)?;
                Some((&**daemon, Version::new(revision, &revision.selector)))
            },
        )
    }

    /// Gives `template` the pods that its node would get now, in place of those that it remembers.
    pub(crate) fn add_daemons(&self, template: &mut NodeTemplate) {
        let mut view = None;
        for (daemon, version) in self.active_versions() {
            let is_current = |pod: &Arc<Pod>| {
                daemon.has_member(pod)
                    && pod.daemon_details().is_some_and(|d| d.template_hash == version.hash)
            };
            // A pod that was seen has what admission added.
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

    /// As `namespace/name`. `pods` are the node's daemon pods.
    pub(crate) fn daemon_without_a_pod(&self, view: &NodeView, pods: &[Arc<Pod>]) -> Option<Name> {
        let mut due = self.active_versions().filter(|(daemon, version)| {
            !daemon.switches.frozen && version.fit(view, false) == Fit::Yes
        });
        due.find(|(daemon, _)| !pods.iter().any(|pod| daemon.has_member(pod)))
            .map(|(daemon, _)| daemon.meta.key())
    }
}

/// The first few, as Datadog's controller lists nodes.
fn listed<'a>(nodes: impl ExactSizeIterator<Item = &'a Name>) -> Name {
    const MOST: usize = 50;
    let more =
        nodes.len().checked_sub(MOST + 1).map(|more| alloc::format!(" and {} more", more + 1));
    let names: Vec<&str> = nodes.take(MOST).map(|name| &**name).collect();
    alloc::format!("nodes:{}{}", names.join(";"), more.unwrap_or_default()).into()
}
