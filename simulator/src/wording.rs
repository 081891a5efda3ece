//! Pieces of sentences that the models and the studies share.

/// Such as `1 pod` or `3 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
