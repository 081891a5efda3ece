//! What a journal stores of an engine.

/// The version of all that journals and recordings store. The journal crate says when to raise it.
pub const FORMAT_VERSION: u32 = 2;
