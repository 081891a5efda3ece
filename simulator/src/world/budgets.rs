//! PodDisruptionBudgets: their controller, and the Eviction API's check of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::Outcome;
use ebbtide_engine::model::{Name, Object, Pod, PodPhase, Uid};
use ebbtide_formats::manifests::{Allowance, BudgetManifest};

use super::api_server::ApiServer;
use super::workloads::Workloads;

#[derive(Default)]
pub(crate) struct Budgets {
    /// By `namespace/name`.
    all: BTreeMap<Name, Budget>,
    dirty: BTreeSet<Name>,
}

struct Budget {
    manifest: BudgetManifest,
    /// The pods that it covers.
    pods: BTreeSet<Uid>,
}

/// How many of a budget's pods are Ready, and how many must be.
struct Health {
    healthy: u32,
    desired: u32,
}

impl Health {
    fn disruptions_allowed(&self) -> u32 {
        self.healthy.saturating_sub(self.desired)
    }
}

impl Budget {
    fn health(&self, api: &ApiServer, workloads: &Workloads) -> Health {
        let mut healthy = 0;
        let mut unscaled_pods = 0;
        let mut scales = BTreeMap::new();
        for record in self.pods.iter().filter_map(|uid| api.pods.get(uid)) {
            healthy += u32::from(record.pod.ready && !record.pod.terminating);
            match record.slot().and_then(|slot| Some((slot.workload, workloads.replicas(slot)?))) {
                Some((workload, replicas)) => _ = scales.insert(workload, replicas),
                None => unscaled_pods += 1,
            }
        }
        let expected = scales.values().sum::<u32>() + unscaled_pods;
        let of_expected = |allowance: Allowance| allowance.rounded_up(expected);
        let desired = match self.manifest.max_unavailable {
            Some(unavailable) => expected.saturating_sub(of_expected(unavailable)),
            None => self.manifest.min_available.map_or(0, of_expected),
        };
        Health { healthy, desired }
    }
}

impl Budgets {
    pub(crate) fn apply(&mut self, api: &ApiServer, manifest: &BudgetManifest) {
        let covered = api.cluster.pods_where(|pod| manifest.budget.covers(pod));
        let pods = covered.map(|pod| pod.uid.clone()).collect();
        self.all.insert(manifest.budget.key(), Budget { manifest: manifest.clone(), pods });
        self.dirty.insert(manifest.budget.key());
    }

    pub(crate) fn budget_gone(&mut self, key: &Name) {
        self.all.remove(key);
    }

    pub(crate) fn pod_changed(&mut self, pod: &Pod, exists: bool) {
        for (key, budget) in &mut self.all {
            if budget.manifest.budget.covers(pod) {
                match exists {
                    true => budget.pods.insert(pod.uid.clone()),
                    false => budget.pods.remove(&pod.uid),
                };
                self.dirty.insert(key.clone());
            }
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// The next budget whose status has changed, for the caller to store.
    pub(crate) fn next_update(&mut self, api: &ApiServer, workloads: &Workloads) -> Option<Object> {
        loop {
            let Some(budget) = self.all.get(&self.dirty.pop_first()?) else { continue };
            let mut updated = budget.manifest.budget.clone();
            updated.allowed = budget.health(api, workloads).disruptions_allowed();
            let object = Object::Budget(Arc::new(updated));
            if api.cluster.get(&object.key()).as_ref() != Some(&object) {
                return Some(object);
            }
        }
    }

    /// A budget that could not spare these Ready pods.
    pub(crate) fn broken_by(
        &self,
        api: &ApiServer,
        workloads: &Workloads,
        pods: &[&Pod],
    ) -> Option<&Name> {
        let broken = self.all.iter().find(|(_, budget)| {
            let lost = pods.iter().filter(|pod| budget.pods.contains(&pod.uid)).count() as u32;
            lost > budget.health(api, workloads).disruptions_allowed()
        });
        broken.map(|(key, _)| key)
    }

    /// The Eviction API's answer, if it does not let the pod go.
    pub(crate) fn refusal(
        &self,
        api: &ApiServer,
        workloads: &Workloads,
        uid: &Uid,
    ) -> Option<Outcome> {
        let pod = &api.pods.get(uid)?.pod;
        if pod.phase == PodPhase::Pending || pod.terminating {
            return None;
        }
        let mut covering = self.all.iter().filter(|(_, budget)| budget.manifest.budget.covers(pod));
        let (key, budget) = covering.next()?;
        if covering.next().is_some() {
            return Some(Outcome::Failed("the pod has more than one disruption budget".into()));
        }
        let Health { healthy, desired } = budget.health(api, workloads);
        let frees_unready =
            budget.manifest.budget.frees_unready || (healthy >= desired && desired > 0);
        let may_go = healthy > desired || (!pod.ready && frees_unready);
        let refusal = || format!("disruption budget {key} allows no eviction");
        (!may_go).then(|| Outcome::Deferred(refusal().into()))
    }
}
