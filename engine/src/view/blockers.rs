//! Which pods block a voluntary drain.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::Arc;

use super::group::Group;
use crate::model::{Budget, DRAINING_TAINT, Name, OwnerKind, Pod, PodPhase};
use crate::model::{SCALE_DOWN_TAINT, SafeToEvict, TaintEffect};
use crate::{Cluster, NodeView, Now, Reason, Span};

pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";
/// A system pod with no budget may be evicted once it is this old.
const SYSTEM_POD_SETTLED: Span = Span::from_secs(3600);
/// A pod that is still there this long after its grace period is not waited for.
pub(crate) const OVERDUE_AFTER: Span = Span::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) struct EvictionRules<'a> {
    pub cluster: &'a Cluster,
    pub interrupted: &'a BTreeSet<Name>,
    pub now: Now,
    /// No annotation allows the eviction of a pod whose work would be lost.
    pub spares_jobs: bool,
}

impl<'a> EvictionRules<'a> {
    pub(crate) fn pods_on(self, view: &'a NodeView) -> impl Iterator<Item = &'a Arc<Pod>> {
        view.pod_uids().filter_map(|uid| self.cluster.pod(uid))
    }

    /// The first pod of the node that blocks its drain.
    pub(crate) fn first_blocker(self, view: &'a NodeView) -> Option<Reason> {
        let blocked = |pod: &Arc<Pod>| Some((pod.full_name(), self.objection(pod, true)?));
        let (pod, cause) = self.pods_on(view).filter_map(blocked).min()?;
        Some(Reason::Blocked { pod, cause })
    }

    /// How many of the node's pods a finished drain should not have left.
    pub(crate) fn workloads_left(self, view: &'a NodeView) -> u32 {
        self.pods_on(view)
            .filter(|pod| !pod.is_drained_as_daemon() && !self.is_overdue(pod))
            .count() as u32
    }

    pub(crate) fn is_overdue(self, pod: &Pod) -> bool {
        pod.grace_ends.is_some_and(|end| self.now.wall - end >= OVERDUE_AFTER)
    }

    /// Why the pod may not be evicted. These are Cluster Autoscaler's rules, of which the first
    /// match wins, except that an explicit block beats every allowance.
    pub(crate) fn objection(self, pod: &Pod, with_budgets: bool) -> Option<Name> {
        let terms = &pod.shape.rules.eviction;
        let age = |since: Option<_>| since.map_or(Span::ZERO, |since| self.now.wall - since);
        if pod.terminating || pod.is_drained_as_daemon() {
            return None;
        }
        if self.spares_jobs && pod.is_owned_by(OwnerKind::Job) {
            return Some("it belongs to a Job".into());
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
        let controllers = [OwnerKind::ReplicaSet, OwnerKind::StatefulSet, OwnerKind::Job];
        if !controllers.into_iter().any(|kind| pod.is_owned_by(kind)) {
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
        let spent = budgets.find(|budget| budget.allowed <= self.interrupted_pods(budget))?;
        Some(match spent.allowed {
            0 => format!("disruption budget {} allows no eviction", spent.key()).into(),
            _ => spent_by_interruptions(spent),
        })
    }

    /// Whether evicting the pod early loses work, or goes against its annotations.
    pub(crate) fn should_be_left_to_finish(self, pod: &Pod) -> bool {
        let terms = &pod.shape.rules.eviction;
        let age = pod.started.map_or(Span::ZERO, |since| self.now.wall - since);
        let is_protected = terms.undisturbed_for.is_some_and(|period| age < period)
            || terms.safe_to_evict.is_some_and(|safe| safe != SafeToEvict::Yes);
        !pod.is_drained_as_daemon() && (is_protected || !pod.is_replica())
    }

    /// The API server would allow this eviction, but it does not know which of the budget's other
    /// pods are on interrupted nodes.
    pub(crate) fn budget_reserved_for_interruptions(self, pod: &'a Pod) -> Option<Name> {
        let mut budgets = self.budgets_binding(pod);
        budgets
            .find(|budget| (1..=self.interrupted_pods(budget)).contains(&budget.allowed))
            .map(spent_by_interruptions)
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

    /// How many pods on interrupted nodes the budget still counts as healthy.
    fn interrupted_pods(self, budget: &Budget) -> u32 {
        let views = self.interrupted.iter().filter_map(|name| self.cluster.node(name));
        let pods = views.flat_map(|view| self.pods_on(view));
        pods.filter(|pod| pod.ready && !pod.terminating && budget.covers(pod)).count() as u32
    }
}

fn spent_by_interruptions(budget: &Budget) -> Name {
    format!("disruption budget {} is spent by pods on interrupted nodes", budget.key()).into()
}

impl<'a> Group<'a> {
    pub(crate) fn eviction_rules(&self) -> EvictionRules<'a> {
        EvictionRules {
            cluster: &self.view.cluster,
            interrupted: &self.view.indexes.interrupted,
            now: self.now,
            spares_jobs: self.rules.spares_jobs,
        }
    }

    /// The first pod that blocks a voluntary drain of the node.
    pub(crate) fn blocker(&self, name: &Name) -> Option<Reason> {
        self.blocker_among(name, true, |_| true)
    }

    pub(crate) fn blocker_among(
        &self,
        name: &Name,
        with_budgets: bool,
        is_considered: impl Fn(&Pod) -> bool,
    ) -> Option<Reason> {
        let rules = self.eviction_rules();
        let objection = |pod: &Pod| {
            rules.objection(pod, with_budgets).or_else(|| self.why_pod_would_return(name, pod))
        };
        let pods = rules.pods_on(self.node(name)).filter(|pod| is_considered(pod));
        let blocked = pods.filter_map(|pod| objection(pod).map(|cause| (pod.full_name(), cause)));
        blocked.min().map(|(pod, cause)| Reason::Blocked { pod, cause })
    }

    /// Evicting a pod whose replacement is bound to the same node would only be repeated.
    fn why_pod_would_return(&self, node: &Name, pod: &Pod) -> Option<Name> {
        let tolerates = |key, effect| {
            let mut tolerations = pod.shape.rules.nodes.tolerations.iter();
            effect == TaintEffect::PreferNoSchedule
                || tolerations.any(|toleration| toleration.matches_parts(key, "", effect))
        };
        if pod.terminating || pod.is_drained_as_daemon() {
            None
        } else if tolerates(DRAINING_TAINT, TaintEffect::NoSchedule)
            && tolerates(SCALE_DOWN_TAINT, self.config.taint_effect)
        {
            Some("it tolerates the drain's taints, so its replacement could land here again".into())
        } else {
            let has_returned =
                self.record(node).attempts.pods_bound_during_drain.contains(&pod.uid);
            has_returned.then(|| "it landed here during an earlier drain, past its taint".into())
        }
    }
}
