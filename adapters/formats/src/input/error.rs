use std::fmt::Display;
use std::io;
use std::path::Path;

/// A fault in a user's file or flag. Also used for warnings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct BadInput {
    place: String,
    cause: String,
}

impl BadInput {
    /// `place` is a file, with a line or object if known; `cause` says what would be accepted.
    pub fn new(place: impl Display, cause: impl Display) -> Self {
        Self { place: place.to_string(), cause: cause.to_string() }
    }

    /// The message without its place.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The same fault, with `outer` (such as the file) put before its place.
    #[must_use]
    pub fn within(self, outer: impl Display) -> Self {
        Self { place: format!("{outer}: {}", self.place), ..self }
    }
}

pub fn unwritable(path: &Path, error: &io::Error) -> BadInput {
    BadInput::new(path.display(), format_args!("cannot be written: {error}"))
}

/// A user's text, made safe for a one-line comment.
pub fn on_one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || (c.is_whitespace() && c != ' '), " ")
}

/// A user's text for a message: in quotes, escaped and cut short.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The known name that `found` is most likely a typo for, if any is close.
pub fn did_you_mean<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MIN_SIMILARITY: f64 = 0.75;
    let plain = |name: &str| -> String {
        name.chars()
            .take(200)
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect()
    };
    let found = plain(found);
    known
        .into_iter()
        .map(|name| (plain(name), name))
        .filter(|(plain, _)| strsim::jaro_winkler(&found, plain) >= MIN_SIMILARITY)
        .min_by_key(|(plain, _)| strsim::osa_distance(&found, plain))
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_close_names() {
        let known = ["min_nodes", "max_nodes", "max_node_age"];
        assert_eq!(did_you_mean("maxNodes", known), Some("max_nodes"));
        assert_eq!(did_you_mean("min_ndoes", known), Some("min_nodes"));
        assert_eq!(did_you_mean("colour", known), None);
    }

    #[test]
    fn quoting_escapes_and_shortens() {
        assert_eq!(quoted("a\u{1b}b"), r#""a\u{1b}b""#);
        assert_eq!(quoted(&"é".repeat(500)).chars().count(), 85);
    }
}
