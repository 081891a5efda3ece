//! Which pods stand in the way of a drain that is our own choice.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::Arc;

use super::is_drained_as_daemon;
use super::waves::SYSTEM_NAMESPACE;
use crate::model::{Budget, Name, OwnerKind, Pod, PodPhase, SafeToEvict};
use crate::{Cluster, NodeView, Now, Reason, Span};

/// A system pod with no budget may be evicted once it is this old.
const SYSTEM_POD_SETTLED: Span = Span::from_secs(3600);
/// A pod that is still there this long after its grace period is not waited for.
pub(super) const OVERDUE_AFTER: Span = Span::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub doomed: &'a BTreeSet<Name>,
    pub now: Now,
    /// No annotation allows the eviction of a pod whose work would be lost.
    pub spares_jobs: bool,
}

impl<'a> Judge<'a> {
    pub(crate) fn residents(self, view: &'a NodeView) -> impl Iterator<Item = &'a Arc<Pod>> {
        view.residents().filter_map(|uid| self.cluster.pod(uid))
    }

    /// The first pod of the node that blocks its drain.
    pub(super) fn first_blocker(self, view: &'a NodeView) -> Option<Reason> {
        let blocked = |pod: &Arc<Pod>| Some((pod.full_name(), self.objection(pod, true)?));
        let (pod, cause) = self.residents(view).filter_map(blocked).min()?;
        Some(Reason::Blocked { pod, cause })
    }

    /// Those that a finished drain should not have left.
    pub(crate) fn workloads_left(self, view: &'a NodeView) -> u32 {
        self.residents(view)
            .filter(|pod| !is_drained_as_daemon(pod) && !self.is_overdue(pod))
            .count() as u32
    }

    pub(crate) fn is_overdue(self, pod: &Pod) -> bool {
        pod.grace_ends.is_some_and(|end| self.now.wall - end >= OVERDUE_AFTER)
    }

    /// cluster-autoscaler's rules, the first match winning, except that an explicit block beats
    /// every allowance.
    pub(crate) fn objection(self, pod: &Pod, with_budgets: bool) -> Option<Name> {
        let terms = &pod.shape.rules.eviction;
        let age = |since: Option<_>| since.map_or(Span::ZERO, |since| self.now.wall - since);
        if pod.terminating || is_drained_as_daemon(pod) {
            return None;
        }
        if self.spares_jobs && pod.is_owned_by(OwnerKind::Job) {
            return Some("it is a Job's".into());
        }
        if terms.undisturbed_for.is_some_and(|period| age(pod.started) < period) {
            return Some("it has the annotation karpenter.sh/do-not-disrupt".into());
        }
        match terms.safe_to_evict {
            Some(SafeToEvict::Yes) => return None,
            Some(SafeToEvict::No) => return Some("it is annotated safe-to-evict=false".into()),
            Some(SafeToEvict::OnCompletion) => {
                return Some("it is to be left until it completes".into());
            }
            None => {}
        }
        let makers = [OwnerKind::ReplicaSet, OwnerKind::StatefulSet, OwnerKind::Job];
        if !makers.into_iter().any(|kind| pod.is_owned_by(kind)) {
            return Some("no known controller would replace it".into());
        }
        if pod.namespace == SYSTEM_NAMESPACE && self.cluster.budgets_of(pod).next().is_none() {
            let is_new = age(pod.created) < SYSTEM_POD_SETTLED;
            return is_new
                .then(|| "it is a system pod with no disruption budget, under an hour old".into());
        }
        if let Some(volume) = &terms.local_volume {
            return Some(format!("its volume {volume} is on the node's own disk").into());
        }
        let mut budgets = self.budgets_binding(pod).filter(|_| with_budgets);
        let spent = budgets.find(|budget| budget.allowed <= self.doomed_pods(budget))?;
        Some(match spent.allowed {
            0 => format!("disruption budget {} allows no eviction", spent.key()).into(),
            _ => spent_by_doom(spent),
        })
    }

    /// Whether evicting it early loses work, or goes against its owner's wish.
    pub(super) fn should_run_on(self, pod: &Pod) -> bool {
        let terms = &pod.shape.rules.eviction;
        let age = pod.started.map_or(Span::ZERO, |since| self.now.wall - since);
        let is_protected = terms.undisturbed_for.is_some_and(|period| age < period)
            || terms.safe_to_evict.is_some_and(|safe| safe != SafeToEvict::Yes);
        !is_drained_as_daemon(pod) && (is_protected || !pod.is_replica())
    }

    /// The API server would allow this eviction, but it does not know what else is about to go.
    pub(super) fn kept_for_doomed_pods(self, pod: &'a Pod) -> Option<Name> {
        let mut budgets = self.budgets_binding(pod);
        budgets
            .find(|budget| (1..=self.doomed_pods(budget)).contains(&budget.allowed))
            .map(spent_by_doom)
    }

    fn budgets_binding<'b>(self, pod: &'b Pod) -> impl Iterator<Item = &'b Budget>
    where
        'a: 'b,
    {
        let binds = |budget: &&Budget| {
            pod.phase != PodPhase::Pending && (pod.ready || !budget.frees_unready)
        };
        self.cluster.budgets_of(pod).filter(binds)
    }

    /// Those that the budget still counts as healthy.
    fn doomed_pods(self, budget: &Budget) -> u32 {
        let views = self.doomed.iter().filter_map(|name| self.cluster.node(name));
        let pods = views.flat_map(|view| self.residents(view));
        pods.filter(|pod| pod.ready && !pod.terminating && budget.covers(pod)).count() as u32
    }
}

fn spent_by_doom(budget: &Budget) -> Name {
    format!("disruption budget {} is spent by pods on doomed nodes", budget.key()).into()
}
