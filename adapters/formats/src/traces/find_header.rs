//! Finds a file's delimiter and header: the first line that has the wanted columns.

use std::cmp::Reverse;

use crate::input::{BadInput, quoted};
use crate::traces::header;
use crate::traces::table::Table;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many lines that are not blank are tried as the header.
const MAX_HEADER_TRIES: usize = 100;

/// `required` holds each header that must be there, after its key under `columns`.
pub(crate) fn find_table<'a>(
    name: &'a str,
    text: &'a str,
    delimiter: Option<u8>,
    required: &[(&str, &str)],
) -> Result<Table<'a>, BadInput> {
    let delimiters = delimiters(text, delimiter);
    let found = |table: &Table<'_>| required.len() - missing(table, required).len();
    let mut closest: Option<Table<'a>> = None;
    for start in line_starts(text).take(MAX_HEADER_TRIES) {
        let tables = delimiters.iter().map(|&delimiter| Table::at(name, text, start, delimiter));
        let fit = |table: &Table<'_>| (found(table), table.header.len().min(required.len()));
        closest = closest.into_iter().chain(tables).min_by_key(|table| Reverse(fit(table)));
        if let Some(table) = closest.take_if(|table| found(table) == required.len()) {
            return Ok(table);
        }
    }
    Err(match closest {
        Some(table) => missing_columns(&table, required),
        None => {
            let names = header::listed(required.iter().map(|(_, wanted)| wanted));
            BadInput::new(name, format!("is empty; expected a header with the columns {names}"))
        }
    })
}

/// One table for each line and delimiter that might be the header's, in the order of the lines.
pub fn candidate_tables<'a>(name: &'a str, text: &'a str) -> impl Iterator<Item = Table<'a>> {
    line_starts(text).take(MAX_HEADER_TRIES).flat_map(move |start| {
        let delimiters = delimiters(text, None).into_iter();
        delimiters.map(move |delimiter| Table::at(name, text, start, delimiter))
    })
}

fn delimiters(text: &str, stated: Option<u8>) -> Vec<u8> {
    stated.or_else(|| declared_delimiter(text)).map_or(DELIMITERS.into(), |only| vec![only])
}

/// Excel's `sep=;`, on the first line.
fn declared_delimiter(text: &str) -> Option<u8> {
    let (key, rest) = text.trim_start_matches('"').split_at_checked(4)?;
    let delimiter =
        rest.bytes().next().filter(|byte| byte.is_ascii_punctuation() || *byte == b'\t');
    delimiter.filter(|&byte| key.eq_ignore_ascii_case("sep=") && byte != b'"')
}

/// The offset of each line that is not blank.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let lines = text
        .split_inclusive(['\n', '\r'])
        .scan(0, |offset, line| Some((std::mem::replace(offset, *offset + line.len()), line)));
    lines.filter(|(_, line)| !line.trim().is_empty()).map(|(start, _)| start)
}

fn missing<'a>(table: &Table<'_>, required: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let is_missing = |wanted| header::positions(&table.header, wanted).is_empty();
    required.iter().copied().filter(|(_, wanted)| is_missing(wanted)).collect()
}

fn missing_columns(table: &Table<'_>, required: &[(&str, &str)]) -> BadInput {
    let is_spare =
        |name: &&str| !required.iter().any(|(_, wanted)| header::same_name(name, wanted));
    let spare = Vec::from_iter(table.header.iter().map(String::as_str).filter(is_spare));
    let missing = missing(table, required);
    let wanted = missing.iter().map(|(_, wanted)| match header::likely_meant(wanted, &spare) {
        Some(near) => format!("{} (is it {}?)", quoted(wanted), quoted(near)),
        None => quoted(wanted),
    });
    let keys = Vec::from_iter(missing.iter().map(|(key, _)| format!("`columns.{key}`"))).join(", ");
    let mut fix = format!("expected a header row, with other names or constants given in {keys}");
    if missing.iter().any(|(key, _)| *key == "duration") {
        fix += "; `columns.end` can take the place of a duration";
    }
    if table.header.len() == 1 {
        fix += "; if the line holds several columns, set `delimiter`";
    }
    let wanted = Vec::from_iter(wanted).join(" or ");
    let cause = format!("has no column {wanted} among {}; {fix}", header::listed(&table.header));
    table.error(table.header_line, cause)
}
