//! Which nodes are canaries.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::Step;
use super::pass::Pass;
use super::plan::{Fit, Version};
use super::seat::{Role, State, eviction};
use crate::Action;
use crate::model::{CanaryRules, Labelled, Name};

impl Pass<'_> {
    /// The base does not follow the cluster's growth, or each new canary would start the clock again.
    pub(super) fn canaries_wanted(&self) -> u32 {
        let (canary, rules) = (self.course.canary.as_ref(), self.daemon.strategy.canary.as_ref());
        canary.zip(rules).map_or(0, |(canary, rules)| rules.replicas.rounded_up(canary.base).max(1))
    }

    /// Drops the nodes that can no longer serve, and adds what others it can.
    pub(super) fn pick_canaries(&mut self, rules: &CanaryRules) {
        let Some(plan) = self.refresh() else { return };
        let mut kept = BTreeSet::new();
        for node in Vec::from_iter(self.course.canary.iter().flat_map(|c| c.nodes.keys()).cloned())
        {
            match self.objection_to_canary(&node, plan.newest(), rules) {
                Some(cause) => {
                    self.set_canary(&node, false, Step::CanaryLost { cause: cause.into() })
                }
                None => drop(kept.insert(node)),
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
                self.tell_once("", Action::Note(None), Step::TooFewCanaries { nodes, wanted });
            }
        }
        self.refresh();
    }

    fn set_canary(&mut self, node: &Name, is_canary: bool, step: Step) {
        let Some(canary) = &mut self.course.canary else { return };
        match is_canary {
            true => canary.nodes.insert(node.clone(), None),
            false => canary.nodes.remove(node),
        };
        self.fleet.stale.insert(node.clone());
        self.note(Some(node), step);
    }

    /// A canary node that stops being Ready is kept: the new version may be why, and must not be
    /// given another node to try.
    fn objection_to_canary(
        &self,
        name: &Name,
        version: &Version,
        rules: &CanaryRules,
    ) -> Option<&'static str> {
        let Some((view, record)) = self.cluster.node(name).zip(self.records.get(name)) else {
            return Some("it is gone");
        };
        let has_new_pod =
            self.fleet.seats.get(name).is_some_and(|s| s.role == Role::Canary && s.is_up_to_date);
        let is_fit = match version.fit(view, false) {
            Fit::Yes => true,
            Fit::Barred => has_new_pod || !view.node().ready,
            Fit::No => false,
        };
        let unfit = (!is_fit || !rules.selector.matches(view)).then_some("it is no longer fit");
        eviction(view, record).map(|(_, cause)| cause).or(unfit)
    }

    /// Each with the restarts of its pod.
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
        for (name, seat) in self.fleet.seats.iter().filter(|(name, _)| !kept.contains(*name)) {
            let Some(view) = self.cluster.node(name).filter(|view| view.node().ready) else {
                continue;
            };
            if self.objection_to_canary(name, version, rules).is_some()
                || seat.state == State::Stuck
            {
                continue;
            }
            let details = seat.pod.as_ref().and_then(|pod| pod.daemon_details());
            let has_new_pod = details.is_some_and(|details| details.template_hash == version.hash);
            let restarts = details.map_or(0, |details| details.restarts);
            let is_untypical = view.node().cordoned || seat.role == Role::Newcomer;
            candidates.push((!has_new_pod, seat.lacks.is_some(), is_untypical, restarts, name));
        }
        candidates.sort_unstable();

        let mut taken: BTreeMap<_, u32> =
            candidates.iter().map(|(.., name)| (group_of(name), 0)).collect();
        kept.iter().for_each(|name| *taken.entry(group_of(name)).or_default() += 1);
        let quota = wanted.div_ceil(taken.len().max(1) as u32);
        let within_quota = candidates.into_iter().filter(|(.., name)| {
            let taken = taken.entry(group_of(name)).or_default();
            *taken += 1;
            *taken <= quota
        });
        let chosen = within_quota.take(wanted as usize - kept.len());
        chosen.map(|(.., restarts, name)| (name.clone(), restarts)).collect()
    }
}
