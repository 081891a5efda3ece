//! What a group's machines are like: as a config or a scenario says, or as a cloud group is
//! marked for cluster-autoscaler.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ebbtide_engine::Template;
use ebbtide_engine::model::{NodeTemplate, ZONE_LABEL};
use serde_json::{Value, json};

use crate::input::{BadInput, Document, Field, parse_document};
use crate::manifests::formats::{read_format, write_format};
use crate::schema::Schema;

static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::of::<Template>(read_format, write_format));

/// Refuses a node without CPU or memory. `field` has the keys of the [`Template`] that describes it.
pub fn check_machine(node: &NodeTemplate, field: Field<'_>) -> Result<(), BadInput> {
    let allocatable = field.get("allocatable");
    if node.allocatable.cpu == 0 {
        let example = "more than 0, as in allocatable: {cpu: 16, memory: 64Gi}";
        return Err(allocatable.get("cpu").expected(example));
    }
    if node.allocatable.memory < 1 << 20 {
        return Err(allocatable
            .get("memory")
            .expected("at least 1Mi, with its unit, such as 64Gi"));
    }
    Ok(())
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
        let document = Document::new(NAME, parse_document(NAME, &all.to_string())?);
        let keys: Template = SCHEMA.check(document.root(), &mut Vec::new())?.decode()?;
        let node = keys.applied_to(NodeTemplate::default());
        check_machine(&node, document.root())?;
        Ok(node)
    }
}
