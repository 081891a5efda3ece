//! An engine's events and decisions on disk. `docs/internals/journal-format.md` describes the format.
//!
//! A *journal* is a folder of segment files, each of which begins with a checkpoint. A *recording*
//! is one such file that ends with an end mark.
//!
//! Invariants:
//! - What was committed is either read back whole, or the reader says where it is damaged.
//! - A [`Keeper`] has a writer again as soon as the folder allows, whatever was done to it.
//! - Readers take no lock and change no segment, so they can run beside the writer.
//! - Every released format version stays readable: `tests/golden/` holds files of each.
//!
//! # Changing what is stored
//!
//! Records are the bincode of the types in `wire.rs`. Within them, events, objects, actions, reasons
//! and [`ebbtide_engine::checkpoint`]'s types are JSON, so their field and variant names are part of
//! the format. `tests/golden/v2-names.jsonl` holds every name, and a test fails if one changes.
//!
//! - **To rename something in Rust**, keep its stored name with `#[serde(rename)]`. The engine's
//!   private types are not stored, and can change freely.
//! - **To add a variant, or a field that is an `Option`**, add it and append a line that has it to
//!   `v2-names.jsonl`. Older files read the field as `None`, so that must mean what they meant.
//! - **A new config key** needs neither, if its default means what older configs meant.
//! - **Any other change needs a new version.** Raise [`ebbtide_engine::checkpoint::FORMAT_VERSION`], add a
//!   module like `v1` that edits the old JSON into the new, and call it from `Decoder::parse` for
//!   every older version. Then add golden files, as `tests/golden/README.md` says.

mod aside;
mod codec;
mod entry;
mod folder;
mod frame;
mod head;
mod history;
mod index;
mod journal;
mod keeper;
mod recording;
pub mod replay;
mod v1;
mod wire;

pub use entry::{Cause, Entry, Recorded};
pub use frame::MAGIC;
pub use history::History;
pub use index::Subject;
pub use journal::{Journal, Resumed};
pub use keeper::Keeper;
pub use recording::Recording;

/// The release, and after a `+` a checksum of the sources that a replay's result depends on. It is
/// written into every segment and checkpoint, so that a replay can tell a changed engine from a bug.
pub const ENGINE_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_CHECKSUM"));
