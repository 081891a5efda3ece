//! Turns Kubernetes objects and config files into the engine's types.
//!
//! This crate translates and validates; it holds no policy. Fields of an object that no decision
//! reads, such as environment values and arguments, are dropped here.

mod calendar;
mod config;
mod daemons;
mod disruption;
mod dump;
mod formats;
mod metadata;
mod node;
mod notices;
mod peers;
mod pod;
mod requests;
mod rules;
mod selectors;
mod storage;
mod stored;
mod taints;
mod template;
mod typos;
mod workload;

pub use crate::input::format_quantity;
pub use calendar::Calendar;
pub use config::{
    AwsSettings, ConfigFile, Lifecycle, Settings, config_schema, parse_config, read_config,
    touches_safety_key, write_config,
};
pub use daemons::{
    Verb, cleared_switches, daemon_status_body, defaults_patch, mirror_body, pod_body,
    revision_body, revision_status_body, setting_status_body, trial_pod_body,
};
pub use disruption::{BudgetManifest, read_allowance};
pub use dump::{Dump, Manifest, ManifestKey};
pub use ebbtide_engine::model::Allowance;
pub use formats::{read_format, write_format, write_quantity};
pub use metadata::read_labels;
pub use notices::{NOTICES_ANNOTATION, write_notices};
pub use peers::Preferences;
pub use pod::{PodManifest, PriorityClass, Runtime, read_pod_template};
pub use stored::{Stored, read_stored};
pub use taints::{read_taint, read_toleration};
pub use template::{MachineMarks, check_machine};
pub use workload::{Controls, Rollout, Workload};
