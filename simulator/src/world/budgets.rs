//! Disruption budgets: their controller, and the Eviction API that obeys them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Budget, Name, Object, Pod, PodPhase, Uid};
use ebbtide_engine::{Eviction, Outcome, Span};
use ebbtide_formats::manifests::{Allowance, BudgetManifest, Controls};

use super::World;
use super::pods::Keeper;

#[derive(Default)]
pub(super) struct Budgets {
    /// By `namespace/name`, each with the pods that it covers.
    all: BTreeMap<Name, (BudgetManifest, BTreeSet<Uid>)>,
    stale: BTreeSet<Name>,
}

/// A budget's pods that are Ready, and how many must be.
struct Health {
    healthy: u32,
    desired: u32,
}

impl Budgets {
    pub(super) fn has_work(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(super) fn follow_pod(&mut self, pod: &Pod, exists: bool) {
        for (key, (_, members)) in
            self.all.iter_mut().filter(|(_, (manifest, _))| manifest.budget.covers(pod))
        {
            match exists {
                true => members.insert(pod.uid.clone()),
                false => members.remove(&pod.uid),
            };
            self.stale.insert(key.clone());
        }
    }

    pub(super) fn forget(&mut self, key: &Name) {
        self.all.remove(key);
    }
}

impl World<'_> {
    pub(super) fn apply_budget(&mut self, manifest: &BudgetManifest) {
        let members = self
            .cluster
            .pods()
            .filter(|pod| manifest.budget.covers(pod))
            .map(|pod| pod.uid.clone());
        self.budgets.all.insert(manifest.budget.key(), (manifest.clone(), members.collect()));
        self.budgets.stale.insert(manifest.budget.key());
    }

    pub(super) fn reconcile_budgets(&mut self) {
        while let Some(key) = self.budgets.stale.pop_first() {
            let Some((manifest, members)) = self.budgets.all.get(&key) else { continue };
            let (Health { healthy, desired }, mut budget) =
                (self.health(manifest, members), manifest.budget.clone());
            budget.allowed = healthy.saturating_sub(desired);
            let object = Object::Budget(Arc::new(budget));
            if self.cluster.get(&object.key()).as_ref() != Some(&object) {
                self.store(object);
            }
        }
    }

    fn health(&self, manifest: &BudgetManifest, members: &BTreeSet<Uid>) -> Health {
        let (mut healthy, mut unscaled, mut scales) = (0, 0, BTreeMap::new());
        for state in members.iter().filter_map(|uid| self.pods.get(uid)) {
            healthy += u32::from(state.pod.ready && !state.pod.terminating);
            let set = if let Keeper::Set(seat) = &state.keeper { Some(seat.set) } else { None };
            match set.map(|set| (set, self.sets.all[set].spec.controls)) {
                Some((
                    set,
                    Controls::Replicas { replicas, .. } | Controls::StatefulSet { replicas, .. },
                )) => _ = scales.insert(set, replicas),
                _ => unscaled += 1,
            }
        }
        let expected = scales.values().sum::<u32>() + unscaled;
        let of_expected = |allowance: Allowance| allowance.rounded_up(expected);
        let desired = match manifest.max_unavailable {
            Some(unavailable) => expected.saturating_sub(of_expected(unavailable)),
            None => manifest.min_available.map_or(0, of_expected),
        };
        Health { healthy, desired }
    }

    /// A budget that could not spare these Ready pods.
    pub(super) fn budget_broken_by(&self, pods: &[&Pod]) -> Option<&Name> {
        let broken = self.budgets.all.iter().find(|(_, (manifest, members))| {
            let lost = pods.iter().filter(|pod| members.contains(&pod.uid)).count() as u32;
            let Health { healthy, desired } = self.health(manifest, members);
            lost > healthy.saturating_sub(desired)
        });
        broken.map(|(key, _)| key)
    }

    pub(super) fn evict(&mut self, eviction: &Eviction) -> Outcome {
        let Some(pod) = self.pods.get(&eviction.uid).map(|state| state.pod.clone()) else {
            return Outcome::Done;
        };
        let is_exempt = pod.phase == PodPhase::Pending || pod.terminating;
        let covering = self
            .budgets
            .all
            .values()
            .filter(|(manifest, _)| !is_exempt && manifest.budget.covers(&pod));
        match Vec::from_iter(covering)[..] {
            [] => {}
            [(manifest, members)] => {
                let Health { healthy, desired } = self.health(manifest, members);
                if healthy <= desired && !goes_unready(&pod, &manifest.budget, healthy, desired) {
                    return Outcome::Deferred(
                        format!("disruption budget {} allows no eviction", manifest.budget.key())
                            .into(),
                    );
                }
            }
            _ => return Outcome::Failed("the pod has more than one disruption budget".into()),
        }
        self.dismiss(eviction);
        Outcome::Done
    }

    /// Deletes a pod for a drain.
    pub(super) fn dismiss(&mut self, eviction: &Eviction) {
        self.delete_pod_within(&eviction.uid, Some(Span::from_secs(eviction.grace_seconds.into())));
    }
}

fn goes_unready(pod: &Pod, budget: &Budget, healthy: u32, desired: u32) -> bool {
    !pod.ready && (budget.frees_unready || (healthy >= desired && desired > 0))
}
