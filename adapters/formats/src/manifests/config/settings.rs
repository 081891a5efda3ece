//! Reads a config file: what the engine decides by, and what only a cloud's adapter needs.

use std::collections::BTreeMap;
use std::path::Path;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Policy};
use serde::Deserialize;

use super::file::{AwsSettings, SCHEMA};
use super::layout::{check_layout, parse_config};
use super::{instance_types, rules};
use crate::catalog::built_in;
use crate::input::{BadInput, Field, MAX_SETTINGS_BYTES, read_text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub config: Config,
    /// By cloud group. Where node groups share one, the first group's settings apply.
    pub aws: BTreeMap<Name, AwsSettings>,
    /// Whether the file sets `rollouts.enabled: true`, which a live cluster requires.
    pub opts_into_rollouts: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CloudKeys {
    node_groups: Vec<GroupCloudKeys>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupCloudKeys {
    aws: AwsSettings,
}

impl Settings {
    /// Whether the config only rolls out daemons, and so needs no cloud.
    pub fn rolls_out_alone(&self) -> bool {
        self.opts_into_rollouts && self.config.groups.is_empty()
    }

    /// Lets every packing group that names no instance types choose among all of the catalogue's.
    pub fn allow_all_instance_types_by_default(&mut self) {
        for group in &mut self.config.groups {
            if let Policy::Packing(packing) = &mut group.policy
                && !packing.has_instance_types()
            {
                packing.instance_types.push("*".into());
            }
        }
        if self.config.catalog_types.types().is_empty() {
            self.config.catalog_types = built_in();
        }
    }

    pub fn load(path: &Path, warnings: &mut Vec<BadInput>) -> Result<Self, BadInput> {
        Self::parse(&path.display().to_string(), &read_text(path, MAX_SETTINGS_BYTES)?, warnings)
    }

    /// `name` is the text's path, or what messages call it.
    pub fn parse(name: &str, text: &str, warnings: &mut Vec<BadInput>) -> Result<Self, BadInput> {
        let folder = Path::new(name).parent().unwrap_or(Path::new(""));
        Self::read(parse_config(name, text)?.root(), folder, warnings)
    }

    fn read(
        root: Field<'_>,
        folder: &Path,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Self, BadInput> {
        check_layout(root)?;
        let checked = SCHEMA.check(root, warnings)?;
        let mut config: Config = checked.decode()?;
        rules::apply(&mut config, root)?;
        instance_types::apply(&mut config, root, folder, warnings)?;
        let mut aws = BTreeMap::new();
        for (group, keys) in config.groups.iter().zip(checked.decode::<CloudKeys>()?.node_groups) {
            aws.entry(group.cloud_group.clone()).or_insert(keys.aws);
        }
        let opts_into_rollouts =
            config.rollouts.enabled && root.get("rollouts").get("enabled").is_present();
        Ok(Self { config, aws, opts_into_rollouts })
    }
}

/// Validates a config. A known key in the wrong place is an error, and so is a near miss of a
/// safety key. Other unknown keys, which Escalator ignores, go to `warnings`. The
/// catalogue's path is relative to `folder`.
pub fn read_config(
    root: Field<'_>,
    folder: &Path,
    warnings: &mut Vec<BadInput>,
) -> Result<Config, BadInput> {
    Settings::read(root, folder, warnings).map(|settings| settings.config)
}
