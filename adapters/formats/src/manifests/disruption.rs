//! Disruption budgets, and what a pod says about its own eviction.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Allowance, Budget, EvictionTerms, SafeToEvict};

use crate::input::{BadInput, Field, parse_go_duration};
use crate::manifests::metadata;
use crate::manifests::selectors::read_selector;

const FOR_EVER: Span = Span::from_millis(i64::MAX);

/// A PodDisruptionBudget, with the part that only its controller needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BudgetManifest {
    pub budget: Budget,
    pub min_available: Option<Allowance>,
    pub max_unavailable: Option<Allowance>,
}

pub(crate) fn read_budget(object: Field<'_>) -> Result<BudgetManifest, BadInput> {
    let (meta, spec) = (object.get("metadata").map()?, object.get("spec").map()?);
    let mut budget = Budget::default();
    (budget.namespace, budget.name) = (metadata::namespace(meta)?, meta.get("name").name()?.into());
    budget.selector = spec.get("selector").optional(read_selector)?;
    budget.allowed = object
        .get("status")
        .map()?
        .get("disruptionsAllowed")
        .or(0, |f| f.integer(0..=i32::MAX as u32))?;
    let policies = [("IfHealthyBudget", false), ("AlwaysAllow", true)];
    budget.frees_unready =
        spec.get("unhealthyPodEvictionPolicy").or(false, |f| f.choice(&policies))?;
    let min_available = spec.get("minAvailable").optional(read_allowance)?;
    let max_unavailable = spec.get("maxUnavailable").optional(read_allowance)?;
    if min_available.is_some() && max_unavailable.is_some() {
        return Err(spec.error("has both minAvailable and maxUnavailable; keep one"));
    }
    Ok(BudgetManifest { budget, min_available, max_unavailable })
}

/// Anyone can annotate a pod, so a value that means nothing is ignored, as its own tool does.
pub(crate) fn read_eviction_terms(
    meta: Field<'_>,
    spec: Field<'_>,
) -> Result<EvictionTerms, BadInput> {
    let annotations = meta.get("annotations").map()?;
    let text = |key| annotations.get(key).as_text().unwrap_or("");
    let mut terms = EvictionTerms::default();
    terms.grace = spec
        .get("terminationGracePeriodSeconds")
        .or(terms.grace, |field| Ok(Span::from_secs(field.integer(i64::MIN..=i64::MAX)?.max(0))))?;
    terms.safe_to_evict = match text("cluster-autoscaler.kubernetes.io/safe-to-evict") {
        "true" => Some(SafeToEvict::Yes),
        "false" => Some(SafeToEvict::No),
        "on-completion" => Some(SafeToEvict::OnCompletion),
        _ => None,
    };
    terms.undisturbed_for = match text("karpenter.sh/do-not-disrupt") {
        "true" => Some(FOR_EVER),
        period => parse_go_duration(period).map(Span::from_millis),
    };
    terms.acts_as_daemon = text("cluster-autoscaler.kubernetes.io/daemonset-pod") == "true";
    terms.stays_to_the_end = text("cluster-autoscaler.kubernetes.io/enable-ds-eviction") == "false";

    let expendable = text("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes");
    let is_on_disk = |volume: &Field<'_>| {
        let scratch = volume.get("emptyDir");
        volume.get("hostPath").is_present()
            || (scratch.is_present() && !scratch.get("medium").is("Memory"))
    };
    let mut local = spec
        .get("volumes")
        .items()?
        .filter(is_on_disk)
        .map(|v| v.get("name").as_text().unwrap_or(""));
    terms.local_volume = local
        .find(|name| expendable.split(',').all(|listed| listed.trim() != *name))
        .map(Into::into);
    Ok(terms)
}

pub fn read_allowance(field: Field<'_>) -> Result<Allowance, BadInput> {
    field.parse("a count or a percentage, such as 2 or 25%", |text| match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().map(Allowance::Percent),
        None => text.parse().ok().map(Allowance::Count),
    })
}
