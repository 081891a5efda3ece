//! Chooses the canary nodes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::daemon_node::{PodState, Role, removal_role};
use super::plan::{Fit, Version};
use super::reconcile::Reconcile;
use crate::model::{CanaryRules, Labelled, Name};
use crate::{Action, Step};

/// A possible canary node. The fields are in order of importance, and the least candidate is best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    lacks_new_pod: bool,
    lacks_capacity: bool,
    is_untypical: bool,
    restarts: u32,
    name: &'a Name,
}

impl Reconcile<'_> {
    /// A percentage refers to the node count when the canary began. Otherwise each canary node
    /// added by a scale-up would restart the canary's duration.
    pub(super) fn canaries_wanted(&self) -> u32 {
        let (Some(canary), Some(rules)) = (&self.progress.canary, &self.daemon.strategy.canary)
        else {
            return 0;
        };
        rules.replicas.rounded_up(canary.base).max(1)
    }

    /// Drops the canary nodes that are no longer eligible, and adds others up to the wanted number.
    pub(super) fn update_canary_nodes(&mut self, rules: &CanaryRules) {
        let Some(plan) = self.refresh() else { return };
        let mut kept = BTreeSet::new();
        for node in
            Vec::from_iter(self.progress.canary.iter().flat_map(|c| c.nodes.keys()).cloned())
        {
            match self.why_not_canary(&node, plan.newest(), rules) {
                Some(cause) => {
                    self.set_canary(&node, false, Step::CanaryLost { cause: cause.into() })
                }
                None => {
                    kept.insert(node);
                }
            }
        }
        let wanted = self.canaries_wanted();
        if (kept.len() as u32) < wanted {
            self.refresh();
            let added = self.choose(&kept, wanted, plan.newest(), rules);
            let nodes = (kept.len() + added.len()) as u32;
            for (node, restarts) in added {
                self.set_canary(&node, true, Step::CanaryChosen { restarts });
            }
            if nodes < wanted {
                self.report_once("", Action::Note(None), Step::TooFewCanaries { nodes, wanted });
            }
        }
        self.refresh();
    }

    fn set_canary(&mut self, node: &Name, is_canary: bool, step: Step) {
        let Some(canary) = &mut self.progress.canary else { return };
        match is_canary {
            true => canary.nodes.insert(node.clone(), None),
            false => canary.nodes.remove(node),
        };
        self.index.stale.insert(node.clone());
        self.note(Some(node), step);
    }

    /// Why a node cannot be a canary. A canary node that becomes NotReady is kept, because the new
    /// revision may be the cause and must not get another node to break.
    fn why_not_canary(
        &self,
        name: &Name,
        version: &Version,
        rules: &CanaryRules,
    ) -> Option<&'static str> {
        let Some((view, record)) = self.cluster.node(name).zip(self.records.get(name)) else {
            return Some("it is gone");
        };
        let has_new_pod =
            self.index.states.get(name).is_some_and(|s| s.role == Role::Canary && s.is_up_to_date);
        let is_eligible = match version.fit(view, false) {
            Fit::Yes => true,
            Fit::ExistingPodOnly => has_new_pod || !view.node().ready,
            Fit::No => false,
        };
        let ineligible =
            (!is_eligible || !rules.selector.matches(view)).then_some("it is no longer eligible");
        removal_role(view, record).map(|(_, cause)| cause).or(ineligible)
    }

    /// Chooses further canary nodes, and returns each with its pod's restart count.
    fn choose(
        &self,
        kept: &BTreeSet<Name>,
        wanted: u32,
        version: &Version,
        rules: &CanaryRules,
    ) -> Vec<(Name, u32)> {
        let group_of = |name: &Name| -> Vec<Option<&Name>> {
            let view = self.cluster.node(name);
            rules.spread_keys.iter().map(|key| view?.label(key)).collect()
        };
        let mut candidates = Vec::new();
        for (name, state) in self.index.states.iter().filter(|(name, _)| !kept.contains(*name)) {
            let Some(view) = self.cluster.node(name).filter(|view| view.node().ready) else {
                continue;
            };
            if self.why_not_canary(name, version, rules).is_some()
                || state.pod_state == PodState::Stuck
            {
                continue;
            }
            let details = state.pod.as_ref().and_then(|pod| pod.daemon_details());
            let has_new_pod = details.is_some_and(|details| details.template_hash == version.hash);
            let restarts = details.map_or(0, |details| details.restarts);
            let is_untypical = view.node().cordoned || state.role == Role::New;
            candidates.push(Candidate {
                lacks_new_pod: !has_new_pod,
                lacks_capacity: state.lacks.is_some(),
                is_untypical,
                restarts,
                name,
            });
        }
        candidates.sort_unstable();

        let mut taken: BTreeMap<_, u32> =
            candidates.iter().map(|candidate| (group_of(candidate.name), 0)).collect();
        for name in kept {
            *taken.entry(group_of(name)).or_default() += 1;
        }
        let quota = wanted.div_ceil(taken.len().max(1) as u32);
        let within_quota = candidates.into_iter().filter(|candidate| {
            let taken = taken.entry(group_of(candidate.name)).or_default();
            *taken += 1;
            *taken <= quota
        });
        let chosen = within_quota.take(wanted as usize - kept.len());
        chosen.map(|candidate| (candidate.name.clone(), candidate.restarts)).collect()
    }
}
