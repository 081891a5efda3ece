//! The config file: Escalator's node group file, with more keys. The engine's
//! [`Config`](ebbtide_engine::Config) declares them.

mod file;
mod instance_types;
mod layout;
mod rules;
mod settings;

pub use file::{AwsSettings, ConfigFile, Lifecycle, config_schema, write_config};
pub use layout::{parse_config, touches_safety_key};
pub use settings::{Settings, read_config};
