//! The rollout concern: one pod of each daemon on each fit node, and the way from one template to
//! the next. `docs/rollouts.md` describes it.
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

use crate::model::{Name, NodeTemplate, Owner, OwnerKind, Pod};
use crate::{Engine, NodeView};

/// By daemon. Each is built when it is first needed.
pub(crate) type Fleets = BTreeMap<Name, fleet::Fleet>;

impl Engine {
    /// The daemons, as `namespace/name`, that have outdated pods and may delete none.
    pub fn stuck_rollouts(&self) -> impl Iterator<Item = &Name> {
        let daemons = self.memory.rollouts.daemons.iter();
        daemons.filter(|(_, memory)| memory.is_stuck).map(|(key, _)| key)
    }

    /// Gives `template` the pods that its node would get now, in place of those that it remembers.
    pub(crate) fn add_daemons(&self, template: &mut NodeTemplate) {
        let mut view = None;
        for (key, memory) in &self.memory.rollouts.daemons {
            let Some(daemon) = self.cluster.daemon(key) else { continue };
            let active = memory.course.as_ref().and_then(|course| course.active.as_ref());
            let mut revisions = self.cluster.revisions_of(daemon);
            let Some(revision) = revisions.find(|revision| Some(&revision.meta.name) == active)
            else {
                continue;
            };
            let is_current = |pod: &Arc<Pod>| {
                daemon.has_member(pod)
                    && pod.daemon_details().is_some_and(|d| d.template_hash == revision.hash)
            };
            // A pod that was seen has what admission added.
            if template.daemons.iter().any(is_current) {
                continue;
            }
            template.daemons.retain(|pod| !daemon.has_member(pod));
            let view = view.get_or_insert_with(|| NodeView::fresh(&self.cluster, template));
            if revision.selector.matches(view)
                && revision.template.pod.shape.rules.nodes.admit(view)
            {
                let mut pod = revision.template.pod.clone();
                pod.owner =
                    Some(Owner { kind: OwnerKind::Revision, name: revision.meta.name.clone() });
                template.daemons.push(pod.into());
            }
        }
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
