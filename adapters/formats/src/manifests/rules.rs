//! A pod's scheduling rules.

use ebbtide_engine::model::{Labels, Name, NodeRules, Pod, Rules, Shape};

use crate::input::{BadInput, Field};
use crate::manifests::disruption::read_eviction_terms;
use crate::manifests::metadata::{read_labels, text_or_empty};
use crate::manifests::requests::read_requests;
use crate::manifests::selectors::{PREFERRED, REQUIRED, read_node_term, read_node_terms};
use crate::manifests::taints::read_toleration;
use crate::manifests::{peers, storage};

/// `is_stored` says that an API server has applied its defaults already.
fn read_rules(spec: Field<'_>, labels: &Labels, is_stored: bool) -> Result<Rules, BadInput> {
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

fn names_of<const N: usize>(found: [(&str, bool); N]) -> Vec<Name> {
    found.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.into()).collect()
}

/// Reads a pod's labels, requests and rules into `pod`.
pub(crate) fn read_needs(
    pod: &mut Pod,
    object: Field<'_>,
    apply_defaults: bool,
) -> Result<(), BadInput> {
    let (meta, spec) = (object.get("metadata").map()?, object.get("spec").map()?);
    pod.labels = read_labels(meta.get("labels"))?.into();
    let mut shape = Shape::default();
    let status = pod.node.is_some().then(|| object.get("status"));
    shape.requests = read_requests(spec, status, apply_defaults)?;
    let mut rules = read_rules(spec, &pod.labels, !apply_defaults)?;
    rules.eviction = read_eviction_terms(meta, spec)?;
    shape.rules = rules.into();
    pod.shape = shape.into();
    Ok(())
}
