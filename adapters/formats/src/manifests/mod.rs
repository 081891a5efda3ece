//! Turns Kubernetes objects and config files into the engine's types.
//!
//! This crate translates and validates; it holds no policy. Fields of an object that no decision
//! reads, such as environment values and arguments, are dropped here.

mod calendar;
mod config;
mod daemons;
mod disruption;
mod dump;
mod layout;
mod leaving;
mod metadata;
mod node;
mod notices;
mod packing;
mod peers;
mod pod;
mod requests;
mod rollouts;
mod rules;
mod settings;
mod slips;
mod storage;
mod stored;
mod template;
mod workload;

pub use calendar::Calendar;
pub use config::{parse_config, read_config, touches_safety_key};
pub use daemons::{
    Verb, cleared_switches, daemon_status_body, defaults_patch, mirror_body, pod_body,
    revision_body, revision_status_body, setting_status_body, trial_pod_body,
};
pub use disruption::BudgetManifest;
pub use dump::{Dump, Manifest, ManifestKey};
pub use ebbtide_engine::model::Allowance;
pub use metadata::read_labels;
pub use node::{read_allocatable, read_taint};
pub use notices::{NOTICES_ANNOTATION, read_notice_kind, write_notices};
pub use pod::{PodManifest, PriorityClass, Runtime, read_pod_template};
pub use rules::read_toleration;
pub use settings::{AwsSettings, Settings};
pub use stored::{Stored, read_stored};
pub use template::{MachineMarks, read_machine};
pub use workload::{Controls, Rollout, Workload};
