//! A pod's scheduling rules.

use crate::input::{BadInput, Field};
use ebbtide_engine::Span;
use ebbtide_engine::model::{
    Labels, Name, NodeRules, NodeTerm, Operator, Requirement, Rules, Selector, Toleration,
};

use crate::manifests::metadata::{names, optional_name, read_labels, text_or_empty};
use crate::manifests::node::EFFECTS;
use crate::manifests::{peers, storage};

pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(crate) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const OPERATORS: [(&str, Operator); 6] = [
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", Operator::Exists),
    ("DoesNotExist", Operator::DoesNotExist),
    ("Gt", Operator::Gt),
    ("Lt", Operator::Lt),
];

/// `is_stored` says that an API server has applied its defaults already.
pub(crate) fn read_rules(
    spec: Field<'_>,
    labels: &Labels,
    is_stored: bool,
) -> Result<Rules, BadInput> {
    let affinity = spec.get("affinity").map()?;
    let mut rules = Rules::default();
    rules.nodes = read_node_rules(spec, affinity.get("nodeAffinity").map()?)?.into();
    rules.declares_affinity = ["nodeAffinity", "podAffinity", "podAntiAffinity"]
        .into_iter()
        .any(|section| affinity.get(section).is_present());
    rules.ports = peers::read_ports(spec)?;
    rules.volumes = storage::read_volumes(spec)?;
    rules.spread = peers::read_spread(spec, labels)?;
    let unmerged = if is_stored { &Labels::default() } else { labels };
    rules.affinity = peers::read_terms(affinity.get("podAffinity"), unmerged)?;
    rules.anti_affinity = peers::read_terms(affinity.get("podAntiAffinity"), unmerged)?;
    rules.priority =
        spec.get("priority").or(0, |priority| priority.integer(i32::MIN..=i32::MAX))?;
    rules.never_preempts = never_preempts(spec)?;
    rules.gated = has_items(spec.get("schedulingGates"))?;
    rules.unmodelled = unmodelled(spec)?;
    Ok(rules)
}

fn read_node_rules(spec: Field<'_>, affinity: Field<'_>) -> Result<NodeRules, BadInput> {
    let mut rules = NodeRules::default();
    rules.selector = read_labels(spec.get("nodeSelector"))?;
    rules.required = affinity.get(REQUIRED).optional(read_node_terms)?;
    rules.preferred = affinity.get(PREFERRED).each(|item| {
        Ok((item.map()?.get("weight").integer(1..=100)?, read_node_term(item.get("preference"))?))
    })?;
    rules.tolerations = spec.get("tolerations").each(read_toleration)?;
    Ok(rules)
}

pub(crate) fn read_node_terms(selector: Field<'_>) -> Result<Vec<NodeTerm>, BadInput> {
    selector.map()?.get("nodeSelectorTerms").each(read_node_term)
}

fn read_node_term(term: Field<'_>) -> Result<NodeTerm, BadInput> {
    let name = term.map()?.get("matchFields").each(|requirement| {
        requirement.get("key").choice(&[("metadata.name", ())])?;
        read_requirement(requirement)
    })?;
    let labels = term.get("matchExpressions").each(read_requirement)?;
    Ok(NodeTerm { labels: Selector(labels), name: Selector(name) })
}

fn read_requirement(field: Field<'_>) -> Result<Requirement, BadInput> {
    Ok(Requirement {
        key: field.map()?.get("key").name()?.into(),
        operator: field.get("operator").choice(&OPERATORS)?,
        values: names(field.get("values"))?,
    })
}

/// `matchLabels` and `matchExpressions`.
pub(crate) fn read_selector(field: Field<'_>) -> Result<Selector, BadInput> {
    let mut requirements = field.map()?.get("matchExpressions").each(read_requirement)?;
    requirements.extend(read_labels(field.get("matchLabels"))?.iter().map(|(key, value)| {
        Requirement { key: key.clone(), operator: Operator::In, values: vec![value.clone()] }
    }));
    Ok(Selector(requirements))
}

pub fn read_toleration(field: Field<'_>) -> Result<Toleration, BadInput> {
    let mut toleration = Toleration::default();
    toleration.key = optional_name(field.map()?.get("key"))?;
    let (operator, effect) = (field.get("operator"), field.get("effect"));
    if text_or_empty(operator)?.is_empty()
        || operator.choice(&[("Equal", true), ("Exists", false)])?
    {
        toleration.value = Some(text_or_empty(field.get("value"))?.into());
    }
    if !text_or_empty(effect)?.is_empty() {
        toleration.effect = Some(effect.choice(&EFFECTS)?);
    }
    let seconds = field.get("tolerationSeconds").optional(|f| f.integer(i64::MIN..=i64::MAX))?;
    toleration.stay_for = seconds.map(|seconds| Span::from_secs(seconds.max(0)));
    Ok(toleration)
}

fn has_items(list: Field<'_>) -> Result<bool, BadInput> {
    Ok(list.items()?.next().is_some())
}

pub(crate) fn never_preempts(holder: Field<'_>) -> Result<bool, BadInput> {
    let policies = [("PreemptLowerPriority", false), ("Never", true)];
    holder.get("preemptionPolicy").or(false, |policy| policy.choice(&policies))
}

fn unmodelled(spec: Field<'_>) -> Result<Vec<Name>, BadInput> {
    let scheduler = text_or_empty(spec.get("schedulerName"))?;
    Ok(names_of([
        ("resourceClaims", has_items(spec.get("resourceClaims"))?),
        ("schedulerName", !matches!(scheduler, "" | "default-scheduler")),
    ]))
}

/// Preferences that rule out no node, and that the simulated scheduler does not score.
pub(crate) fn unscored_preferences(spec: Field<'_>) -> Result<Vec<Name>, BadInput> {
    let prefers = |section| has_items(spec.get("affinity").get(section).get(PREFERRED));
    Ok(names_of([
        ("preferred podAffinity", prefers("podAffinity")?),
        ("preferred podAntiAffinity", prefers("podAntiAffinity")?),
        (
            "ScheduleAnyway spread",
            spec.get("topologySpreadConstraints").each(peers::is_hard)?.contains(&false),
        ),
    ]))
}

fn names_of<const N: usize>(found: [(&str, bool); N]) -> Vec<Name> {
    found.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.into()).collect()
}
