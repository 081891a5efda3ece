//! A config file as a whole: what the engine decides by, and what only a cloud's adapter needs.

use std::collections::BTreeMap;
use std::path::Path;

use crate::input::{BadInput, Field, MAX_SETTINGS_BYTES, read_text};
use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Span};

use crate::manifests::config::{if_set, parse_config, period, read_config};

pub(crate) const AWS_KEYS: &[&str] = &[
    "fleet_instance_ready_timeout",
    "launch_template_id",
    "launch_template_version",
    "lifecycle",
    "instance_type_overrides",
    "resource_tagging",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub config: Config,
    /// By cloud group. Of node groups that share one, the first has its way.
    pub aws: BTreeMap<Name, AwsSettings>,
    /// Whether the file turns rollouts on in so many words, as it must for a live cluster.
    pub opts_into_rollouts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AwsSettings {
    /// If set, machines are bought as fleets.
    pub launch_template_id: Option<String>,
    pub launch_template_version: Option<String>,
    pub spot: bool,
    pub instance_types: Vec<String>,
    pub fleet_ready_timeout: Span,
    pub tagging: bool,
}

impl Settings {
    /// Whether it needs no cloud.
    pub fn rolls_out_alone(&self) -> bool {
        self.opts_into_rollouts && self.config.groups.is_empty()
    }

    pub fn load(path: &Path, warnings: &mut Vec<BadInput>) -> Result<Self, BadInput> {
        Self::parse(&path.display().to_string(), &read_text(path, MAX_SETTINGS_BYTES)?, warnings)
    }

    /// `name` is what messages call the text.
    pub fn parse(name: &str, text: &str, warnings: &mut Vec<BadInput>) -> Result<Self, BadInput> {
        let document = parse_config(name, text)?;
        let (config, mut aws) = (read_config(document.root(), warnings)?, BTreeMap::new());
        for (group, field) in config.groups.iter().zip(document.root().get("node_groups").items()?)
        {
            let settings = read_aws(field.get("aws"), &mut Vec::new())?;
            aws.entry(group.cloud_group.clone()).or_insert(settings);
        }
        let opts_into_rollouts =
            document.root().get("rollouts").get("enabled").or(false, Field::flag)?;
        Ok(Self { config, aws, opts_into_rollouts })
    }
}

pub(crate) fn read_aws(
    aws: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<AwsSettings, BadInput> {
    warnings.extend(aws.stray_keys(AWS_KEYS)?);
    let text = |key| if_set(aws.get(key), |field| field.text().map(str::to_owned));
    let lifecycles = [("on-demand", false), ("spot", true)];
    Ok(AwsSettings {
        fleet_ready_timeout: if_set(aws.get("fleet_instance_ready_timeout"), period)?
            .unwrap_or(Span::from_secs(60)),
        spot: if_set(aws.get("lifecycle"), |field| field.choice(&lifecycles))?.unwrap_or(false),
        launch_template_id: text("launch_template_id")?,
        launch_template_version: text("launch_template_version")?,
        instance_types: aws
            .get("instance_type_overrides")
            .each(|item| item.name().map(str::to_owned))?,
        tagging: aws.get("resource_tagging").or(false, Field::flag)?,
    })
}
