//! What an engine heard and decided, on disk. `docs/internals/journal-format.md` describes the format.
//!
//! A *journal* is a folder of segment files, each of which begins with a checkpoint. A *recording*
//! is one such file that is closed by an end mark.
//!
//! Invariants:
//! - What was committed is either read back whole, or the reader says where it is damaged.
//! - A [`Keeper`] has a writer again as soon as the folder allows, whatever was done to it.
//! - Readers take no lock and change no segment, so they can run beside the writer.
//! - Every released format version stays readable: `tests/golden/` holds a file of each.

mod aside;
mod codec;
mod entry;
mod frame;
mod head;
mod history;
mod index;
mod journal;
mod keeper;
mod recording;
pub mod replay;
mod wire;

pub use entry::{Cause, Entry, Recorded};
pub use frame::MAGIC;
pub use history::History;
pub use index::Subject;
pub use journal::{Journal, Resumed};
pub use keeper::Keeper;
pub use recording::Recording;

/// The release, and after a `+` a checksum of the sources that a replay's result depends on. It is
/// written into every segment and checkpoint, to tell a changed decision from a fault.
pub const ENGINE_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_CHECKSUM"));
