//! Label selectors and node selector terms.

use ebbtide_engine::model::{NodeTerm, Operator, Requirement, Selector};

use crate::input::{BadInput, Field};
use crate::manifests::metadata::{names, read_labels};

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

pub(crate) fn read_node_terms(selector: Field<'_>) -> Result<Vec<NodeTerm>, BadInput> {
    selector.map()?.get("nodeSelectorTerms").each(read_node_term)
}

pub(crate) fn read_node_term(term: Field<'_>) -> Result<NodeTerm, BadInput> {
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

/// Also validates the selector, since ExtendedDaemonSet's CRD accepts some that Kubernetes would not.
pub(crate) fn read_node_selector(field: Field<'_>) -> Result<Selector, BadInput> {
    for wanted in field.map()?.get("matchExpressions").items()? {
        let operators = [("In", true), ("NotIn", true), ("Exists", false), ("DoesNotExist", false)];
        let (needs_values, values) =
            (wanted.get("operator").choice(&operators)?, wanted.get("values"));
        if values.items()?.next().is_some() != needs_values {
            return Err(values.expected(if needs_values { "at least one value" } else { "none" }));
        }
    }
    read_selector(field)
}
