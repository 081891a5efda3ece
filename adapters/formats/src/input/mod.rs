//! Reads what users write: text in any common encoding, YAML and JSON, quantities, durations and
//! times. It also writes files for users, each whole or not at all.
//!
//! Nothing here knows Kubernetes objects or the engine. Nothing panics on input: every failure is
//! a [`BadInput`] that names the place, the value and what would be accepted.

mod cluster_info;
mod document;
mod error;
mod field;
mod near_miss;
mod number;
mod output_file;
mod text;
mod time;
mod value;
mod write;

pub use cluster_info::is_cluster_info_dump;
pub use document::{parse_document, parse_objects};
pub use error::{BadInput, did_you_mean, on_one_line, quoted, unwritable};
pub use field::{Document, Field};
pub use near_miss::is_near_miss;
pub use number::Decimal;
pub use output_file::{OutputFile, is_same_file, link_target};
pub use text::{MAX_DATA_BYTES, MAX_SETTINGS_BYTES, read_text, read_text_from};
pub use time::{format_rfc3339, parse_duration, parse_go_duration, parse_rfc3339};
pub use value::Value;
pub use write::{format_duration, format_quantity, write_yaml};
