//! The file's schema: the engine's keys, and those that only a cloud's adapter reads.

use std::borrow::Cow;
use std::sync::LazyLock;

use ebbtide_engine::{Config, Span};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::input::Value;
use crate::manifests::formats::{read_format, write_format};
use crate::schema::Schema;

pub(super) static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::of::<ConfigFile>(read_format, write_format));

/// How the group's machines are launched on AWS. No decision depends on these keys.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct AwsSettings {
    /// If set, machines are launched as EC2 fleets from this launch template.
    #[schemars(extend("x-may-be-empty" = true))]
    pub launch_template_id: Option<String>,
    /// The default is the launch template's default version.
    #[schemars(extend("x-may-be-empty" = true))]
    pub launch_template_version: Option<String>,
    /// The capacity type of a fleet's instances.
    #[schemars(extend("x-may-be-empty" = true))]
    pub lifecycle: Lifecycle,
    /// The instance types that a fleet may launch.
    #[serde(rename = "instance_type_overrides")]
    #[schemars(inner(length(min = 1)))]
    pub instance_types: Vec<String>,
    /// How long a fleet's instances get to start running.
    #[default(Span::from_secs(60))]
    #[serde(rename = "fleet_instance_ready_timeout")]
    #[schemars(range(min = 1), extend("x-may-be-empty" = true))]
    pub fleet_ready_timeout: Span,
    /// Whether the Auto Scaling group and its fleets are tagged as Escalator tags them.
    #[serde(rename = "resource_tagging")]
    pub tagging: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lifecycle {
    #[default]
    OnDemand,
    Spot,
}

/// Has the schema of a [`Config`] whose groups each have an `aws`.
pub struct ConfigFile;

impl JsonSchema for ConfigFile {
    fn schema_name() -> Cow<'static, str> {
        "ConfigFile".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        let mut schema = Config::json_schema(generator);
        let group_keys = schema.pointer_mut("/properties/node_groups/items/properties");
        group_keys.expect("a config has groups")["aws"] =
            AwsSettings::json_schema(generator).into();
        schema
    }
}

/// The config's JSON Schema, for editors.
pub fn config_schema() -> Value {
    SCHEMA.publish("An Ebbtide config")
}

/// The config as a file, without the keys that are at their defaults.
pub fn write_config(config: &Config) -> Value {
    let mut file = SCHEMA.write(config);
    if let (Value::Map(entries), []) = (&mut file, &config.groups[..]) {
        entries.push(("node_groups".into(), Value::List(Vec::new())));
    }
    file
}
