//! Rows of text, for a terminal or a spreadsheet.

use std::fmt;

/// `alignment` has `l` or `r` for each column.
pub(crate) fn write_table(
    f: &mut fmt::Formatter<'_>,
    alignment: &str,
    rows: &[Vec<String>],
) -> fmt::Result {
    const MAX_WIDTH: usize = 200;
    let width = |at: usize| {
        rows.iter().filter_map(|row| row.get(at)).map(|cell| cell.chars().count()).max()
    };
    let widths =
        Vec::from_iter((0..alignment.len()).map(|at| width(at).unwrap_or(0).min(MAX_WIDTH)));
    for row in rows {
        let cells = row.iter().zip(alignment.chars()).zip(&widths).filter(|(_, width)| **width > 0);
        let cells = cells.map(|((cell, side), &width)| match side {
            'l' => format!("{cell:<width$}"),
            _ => format!("{cell:>width$}"),
        });
        writeln!(f, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
    }
    Ok(())
}

/// Escapes user-supplied text, so that a spreadsheet does not evaluate it as a formula.
pub(crate) fn as_text_cell(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

pub(crate) fn to_csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    // Quoting also stops a semicolon from starting a cell in locales where it is the delimiter.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .flexible(true)
        .from_writer(Vec::new());
    // Writing to memory cannot fail.
    rows.into_iter().for_each(|row| _ = writer.write_record(row));
    String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default()
}

pub(crate) fn signed_percent(percent: f64) -> String {
    if percent.abs() < 9.95 { format!("{percent:+.1}%") } else { format!("{percent:+.0}%") }
}
