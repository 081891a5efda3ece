//! `--where`, which filters a file's rows.

use ebbtide_formats::input::{BadInput, quoted};

use super::labels::{self, Pattern};

/// `COLUMN=A,B` or `COLUMN!=A,B`.
pub(super) struct Condition {
    pub column: String,
    values: Vec<Pattern>,
    is_negated: bool,
}

impl Condition {
    pub(super) fn read(text: &str) -> Result<Self, BadInput> {
        let Some((column, values)) = text.split_once('=') else {
            let expected =
                "expected COLUMN=VALUE or COLUMN!=VALUE, with commas between several values";
            return Err(BadInput::new(format!("--where {}", quoted(text)), expected));
        };
        Ok(Self {
            column: column.trim_end_matches('!').trim().to_owned(),
            // kubectl's selectors also take `==`.
            values: values.trim_start_matches('=').split(',').map(Pattern::new).collect(),
            is_negated: column.ends_with('!'),
        })
    }

    /// A cell that holds a list matches if any of its items does.
    pub(super) fn keeps(&self, cell: &str) -> bool {
        let is_empty = labels::items(cell).next().is_none();
        let matches = |value: &Pattern| match is_empty {
            true => value.matches(""),
            false => value.matches(cell) || labels::items(cell).any(|item| value.matches(item)),
        };
        self.values.iter().any(matches) != self.is_negated
    }
}
