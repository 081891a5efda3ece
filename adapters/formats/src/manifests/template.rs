//! What a group's machines are like: as a config or a scenario says, or as a cloud group is
//! marked for cluster-autoscaler.

use std::collections::BTreeMap;

use crate::input::{BadInput, Document, Field, parse_document};
use ebbtide_engine::model::{Drivers, NodeTemplate, Resources, Taint, ZONE_LABEL};
use serde_json::{Value, json};

use crate::manifests::{read_allocatable, read_labels, read_taint};

pub(crate) const KEYS: &[&str] = &["allocatable", "labels", "taints", "volume_limits"];

/// Those of a person's own list, where a slip in a name would otherwise pass. With the limit on pods.
pub(crate) fn read_resources(field: Field<'_>) -> Result<(Resources, u32), BadInput> {
    for (name, amount) in field.distinct()?.entries()? {
        let standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name);
        if !(standard || name.contains('/') || name.starts_with("hugepages-")) {
            return Err(amount.error(
                "is not a resource; expected cpu, memory, pods, ephemeral-storage, hugepages-* or a \
                 name with a domain, such as nvidia.com/gpu",
            ));
        }
    }
    read_allocatable(field)
}

/// Lays the keys `allocatable`, `labels`, `taints` and `volume_limits` over a template.
pub fn read_machine(
    field: Field<'_>,
    mut template: NodeTemplate,
) -> Result<NodeTemplate, BadInput> {
    let allocatable = field.get("allocatable");
    if allocatable.is_present() {
        (template.allocatable, template.max_pods) = read_resources(allocatable)?;
    }
    if template.allocatable.cpu == 0 {
        let example = "more than 0, as in allocatable: {cpu: 16, memory: 64Gi}";
        return Err(allocatable.get("cpu").expected(example));
    }
    if template.allocatable.memory < 1 << 20 {
        return Err(allocatable
            .get("memory")
            .expected("at least 1Mi, with its unit, such as 64Gi"));
    }
    for (key, value) in read_labels(field.get("labels").distinct()?)?.iter() {
        template.labels.set(key.clone(), value.clone());
    }
    template.taints = field.get("taints").or(template.taints, read_taints)?;
    template.drivers = field.get("volume_limits").or(template.drivers, read_limits)?;
    Ok(template)
}

fn read_taints(list: Field<'_>) -> Result<Vec<Taint>, BadInput> {
    list.each(|taint| read_taint(taint.only(&["key", "value", "effect"])?))
}

fn read_limits(field: Field<'_>) -> Result<Drivers, BadInput> {
    let limits = field.distinct()?.entries()?;
    limits
        .map(|(driver, limit)| Ok((driver.into(), Some(crate::manifests::config::count(limit)?))))
        .collect()
}

pub(crate) fn read_template(field: Field<'_>) -> Result<NodeTemplate, BadInput> {
    let field = field.only(KEYS)?;
    read_machine(field, NodeTemplate::default())
}

/// A cloud group's marks, as text.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct MachineMarks<'a> {
    pub resources: BTreeMap<&'a str, &'a str>,
    pub labels: BTreeMap<&'a str, &'a str>,
    /// Each key with `value:effect`, or `effect`.
    pub taints: BTreeMap<&'a str, &'a str>,
    pub volume_limits: BTreeMap<&'a str, &'a str>,
    pub zones: Vec<&'a str>,
}

impl MachineMarks<'_> {
    /// One for each zone. Marks that cannot be read go to `warnings`, and only the zones are kept.
    pub fn templates(&self, warnings: &mut Vec<String>) -> Vec<NodeTemplate> {
        let is_described = self.resources.contains_key("cpu");
        let described = is_described.then(|| self.template()).transpose().unwrap_or_else(|fault| {
            warnings.push(format!("its description is not used: {fault}"));
            None
        });
        let in_zone = |zone: &&str| {
            let mut template = described.clone().unwrap_or_default();
            template.labels.set(ZONE_LABEL, *zone);
            template
        };
        match self.zones[..] {
            [] => Vec::from_iter(described),
            _ => self.zones.iter().map(in_zone).collect(),
        }
    }

    fn template(&self) -> Result<NodeTemplate, BadInput> {
        let taints = self.taints.iter().map(|(key, rest)| {
            let (value, effect) = rest.rsplit_once(':').unwrap_or(("", rest));
            json!({"key": key, "value": value, "effect": effect})
        });
        let all = json!({
            "allocatable": self.resources,
            "labels": self.labels,
            "taints": Value::from_iter(taints),
            "volume_limits": self.volume_limits,
        });
        const NAME: &str = "node template";
        read_template(Document::new(NAME, parse_document(NAME, &all.to_string())?).root())
    }
}
