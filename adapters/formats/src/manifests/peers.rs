//! A pod's rules about other pods: host ports, spread and affinity.

use std::cmp::Reverse;

use ebbtide_engine::model::{HostPort, Labels, Operator, PodTerm, Requirement, Selector, Spread};

use crate::input::{BadInput, Field};
use crate::manifests::metadata::{names, optional_name};
use crate::manifests::requests::is_sidecar;
use crate::manifests::selectors::{PREFERRED, REQUIRED, read_selector};

pub(crate) fn read_ports(spec: Field<'_>) -> Result<Vec<HostPort>, BadInput> {
    let on_host_network = spec.get("hostNetwork").or(false, Field::flag)?;
    let sidecars = spec.get("initContainers").items()?.filter(|container| is_sidecar(*container));
    let mut ports = Vec::new();
    for container in spec.get("containers").items()?.chain(sidecars) {
        for field in container.get("ports").items()? {
            let number = |key| field.map()?.get(key).or(0, |port| port.integer(0..=u16::MAX));
            let port = match number("hostPort")? {
                0 if on_host_network => number("containerPort")?,
                port => port,
            };
            if port > 0 {
                let protocol =
                    optional_name(field.get("protocol"))?.unwrap_or_else(|| "TCP".into());
                let address =
                    optional_name(field.get("hostIP"))?.filter(|address| *address != "0.0.0.0");
                ports.push(HostPort { port, protocol, address });
            }
        }
    }
    Ok(ports)
}

/// A pod's rules about other pods that rule out no node, and that the scheduler only scores.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Preferences {
    /// The `ScheduleAnyway` constraints.
    pub spread: Vec<Spread>,
    /// Each term has its weight, and the heaviest comes first.
    pub affinity: Vec<(u32, PodTerm)>,
    pub anti_affinity: Vec<(u32, PodTerm)>,
}

impl Preferences {
    pub fn is_empty(&self) -> bool {
        self.spread.is_empty() && self.affinity.is_empty() && self.anti_affinity.is_empty()
    }
}

pub(crate) fn read_preferences(spec: Field<'_>, labels: &Labels) -> Result<Preferences, BadInput> {
    let weighted_terms = |section| -> Result<_, BadInput> {
        let mut terms = spec.get("affinity").get(section).get(PREFERRED).each(|field| {
            let weight = field.map()?.get("weight").integer(1..=100)?;
            Ok((weight, read_term(field.get("podAffinityTerm"), labels)?))
        })?;
        terms.sort_by_key(|(weight, _)| Reverse(*weight));
        Ok(terms)
    };
    Ok(Preferences {
        spread: read_constraints(spec, labels, false)?,
        affinity: weighted_terms("podAffinity")?,
        anti_affinity: weighted_terms("podAntiAffinity")?,
    })
}

/// The `DoNotSchedule` constraints.
pub(crate) fn read_spread(spec: Field<'_>, labels: &Labels) -> Result<Vec<Spread>, BadInput> {
    read_constraints(spec, labels, true)
}

fn read_constraints(spec: Field<'_>, labels: &Labels, hard: bool) -> Result<Vec<Spread>, BadInput> {
    let mut all = Vec::new();
    for field in spec.get("topologySpreadConstraints").items()? {
        let choices = [("DoNotSchedule", true), ("ScheduleAnyway", false)];
        if field.map()?.get("whenUnsatisfiable").or(true, |own| own.choice(&choices))? != hard {
            continue;
        }
        let count = |field: Field<'_>| field.integer(1..=i32::MAX as u32);
        let honours = |key, default| {
            field.get(key).or(default, |f| f.choice(&[("Honor", true), ("Ignore", false)]))
        };
        let mut spread = Spread::default();
        spread.topology_key = field.get("topologyKey").name()?.into();
        spread.max_skew = count(field.get("maxSkew"))?;
        spread.min_domains = field.get("minDomains").or(1, count)?;
        spread.selector = read_pod_selector(field, labels)?;
        spread.ignores_node_affinity = !honours("nodeAffinityPolicy", true)?;
        spread.honours_taints = honours("nodeTaintsPolicy", false)?;
        all.push(spread);
    }
    Ok(all)
}

/// `labels` are the pod's, or none if the API server has merged the label keys already.
pub(crate) fn read_terms(section: Field<'_>, labels: &Labels) -> Result<Vec<PodTerm>, BadInput> {
    section.map()?.get(REQUIRED).each(|field| read_term(field, labels))
}

fn read_term(field: Field<'_>, labels: &Labels) -> Result<PodTerm, BadInput> {
    let mut term = PodTerm::default();
    term.topology_key = field.map()?.get("topologyKey").name()?.into();
    term.selector = read_pod_selector(field, labels)?;
    term.namespaces = names(field.get("namespaces"))?;
    term.namespace_selector = field.get("namespaceSelector").optional(read_selector)?;
    Ok(term)
}

/// `labelSelector`, narrowed by the pod's own values for `matchLabelKeys` and `mismatchLabelKeys`.
fn read_pod_selector(holder: Field<'_>, labels: &Labels) -> Result<Option<Selector>, BadInput> {
    let Some(mut selector) = holder.get("labelSelector").optional(read_selector)? else {
        return Ok(None);
    };
    for (list, operator) in
        [("matchLabelKeys", Operator::In), ("mismatchLabelKeys", Operator::NotIn)]
    {
        selector.0.extend(names(holder.get(list))?.into_iter().filter_map(|key| {
            Some(Requirement { values: vec![labels.get(&key)?.clone()], key, operator })
        }));
    }
    Ok(Some(selector))
}
