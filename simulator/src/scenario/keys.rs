//! The top level of a scenario file. Each field here, and in the types that it names, is the one
//! declaration of a key. `ebbtide_formats::schema` says how a file is read by them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::Value;
use ebbtide_formats::manifests::{ConfigFile, write_format};
use ebbtide_formats::schema::{Embedded, Schema};
use schemars::JsonSchema;
use serde::Deserialize;

use super::autoscaler::AutoscalerKeys;
use super::files::{Object, Objects, PathOr};
use super::formats::read_format;
use super::machines::MachineKeys;
use super::settings::SettingKeys;
use super::timeline::EntryKeys;
use super::workloads::WorkloadKeys;

pub(super) static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::of::<ScenarioKeys>(read_format, write_format));

/// The JSON Schema of a scenario, for editors.
pub fn scenario_schema() -> Value {
    SCHEMA.publish("An Ebbtide scenario")
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct ScenarioKeys {
    /// The version of this format.
    #[schemars(range(min = 1, max = 1))]
    #[expect(dead_code, reason = "there is only one version")]
    version: u32,
    /// Free text.
    #[expect(dead_code, reason = "only people read it")]
    description: Option<String>,
    /// Fixes every random draw. The default is 1.
    pub seed: Option<u64>,
    /// The wall time at the start. The default is the latest time in `cluster`, or else a Monday.
    pub start: Option<WallTime>,
    /// The default is until the last job ends.
    pub duration: Option<Span>,
    /// A config file, or the config itself. Without it, no group scales.
    pub config: Embedded<PathOr<ConfigFile>>,
    #[serde(flatten)]
    pub autoscaler: AutoscalerKeys,
    /// What each cloud group launches, by `cloud_provider_group_name`.
    #[serde(default)]
    pub machines: BTreeMap<Name, MachineKeys>,
    /// The Kubernetes objects that exist at the start.
    pub cluster: Embedded<Objects>,
    /// Traces and generators of jobs, and services.
    #[serde(default)]
    pub workloads: Vec<WorkloadKeys>,
    /// Changes during the run.
    #[serde(default)]
    pub timeline: Vec<EntryKeys>,
    #[serde(flatten)]
    pub settings: SettingKeys,
    /// Bounds on the report's numbers.
    pub expect: Embedded<Object>,
    /// What really happened, for `backtest`.
    pub observed: Embedded<Object>,
    /// For `compare`: names, each with the settings that it changes.
    #[expect(dead_code, reason = "a study reads it")]
    variants: Embedded<BTreeMap<String, Object>>,
    /// For `plan`: settings, each with the values that it may take.
    #[expect(dead_code, reason = "a study reads it")]
    search: Embedded<Object>,
}
