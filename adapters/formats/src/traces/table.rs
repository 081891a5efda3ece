//! Delimited text as a header and records, with their true line numbers.

use std::collections::BTreeSet;
use std::fmt::Display;

use csv::{ReaderBuilder, StringRecord};

use crate::input::{BadInput, quoted};
use crate::traces::header;

/// Bounds the cost of trying a line as the header when a quote in it never closes.
const MAX_HEADER_BYTES: usize = 1 << 20;

pub struct Table<'a> {
    pub name: &'a str,
    pub(crate) delimiter: u8,
    pub header: Vec<String>,
    pub(crate) header_line: u64,
    /// What messages call a row's number: `line`, unless the file had no row on each line.
    pub(crate) row_word: &'static str,
    /// The lines of rows that a filter has hidden.
    pub left_out: BTreeSet<u64>,
    text: &'a str,
    header_start: usize,
    line_break: u8,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u64,
    record: &'a StringRecord,
}

impl<'a> Row<'a> {
    /// A cell without its padding; empty if the row ends before it.
    pub fn cell(self, index: usize) -> &'a str {
        bare(self.record.get(index).unwrap_or_default())
    }

    pub(crate) fn width(self) -> usize {
        self.record.len()
    }

    pub(crate) fn has_number(self, index: usize) -> bool {
        self.cell(index).starts_with(|c: char| c.is_ascii_digit())
    }

    pub fn cells(self) -> impl Iterator<Item = &'a str> {
        self.record.iter().map(bare)
    }
}

fn bare(cell: &str) -> &str {
    if let [first, .., last] | [first @ last] = cell.as_bytes()
        && first.is_ascii_alphanumeric()
        && last.is_ascii_alphanumeric()
    {
        return cell;
    }
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    let cell = cell.trim_matches(is_padding);
    // Quotes outlast parsing after a space, or in Excel's `="007"`.
    let opened = cell.strip_prefix("=\"").or(cell.strip_prefix('"'));
    opened.and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
}

fn reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes)
}

fn count(bytes: &[u8], wanted: u8) -> u64 {
    bytes.iter().filter(|&&byte| byte == wanted).count() as u64
}

impl<'a> Table<'a> {
    /// The table whose header is the line at the offset `header_start`.
    pub(crate) fn at(name: &'a str, text: &'a str, header_start: usize, delimiter: u8) -> Self {
        let rest = &text[header_start..];
        let rest = &rest[..rest.floor_char_boundary(MAX_HEADER_BYTES)];
        let record = reader(rest.as_bytes(), delimiter).records().next().and_then(Result::ok);
        let header = record.iter().flatten().map(|name| bare(name).to_owned()).collect();
        let first_break = rest.trim_start_matches(|c| c != '\r' && c != '\n');
        let old_mac =
            !first_break.is_empty() && !first_break.trim_start_matches('\r').starts_with('\n');
        let line_break = if old_mac { b'\r' } else { b'\n' };
        let header_line = 1 + count(&text.as_bytes()[..header_start], line_break);
        Self {
            name,
            delimiter,
            header,
            header_line,
            row_word: "line",
            left_out: BTreeSet::new(),
            text,
            header_start,
            line_break,
        }
    }

    /// CSV that was made from another format. Messages count the rows under its header from 1, and
    /// call each a `row_word`.
    pub fn converted(name: &'a str, csv: &'a str, row_word: &'static str) -> Self {
        Self { header_line: 0, row_word, ..Self::at(name, csv, 0, b',') }
    }

    /// Whether the row is neither blank, left out, nor the header, which joined files repeat.
    pub fn is_data(&self, row: Row<'_>) -> bool {
        let is_header = row.line == self.header_line || row.cells().eq(&self.header);
        !is_header && !row.cells().all(str::is_empty) && !self.left_out.contains(&row.line)
    }

    pub fn error(&self, line: u64, cause: impl Display) -> BadInput {
        BadInput::new(format!("{}: {} {line}", self.name, self.row_word), cause)
    }

    /// "column "cpu" is "lots"; expected ...".
    pub fn bad_cell(&self, row: Row<'_>, index: usize, advice: impl Display) -> BadInput {
        self.error(row.line, format!("{}; {advice}", self.describe(row, index)))
    }

    pub(crate) fn describe(&self, row: Row<'_>, index: usize) -> String {
        let cell = row.cell(index);
        let found = if cell.is_empty() { "empty".to_owned() } else { quoted(cell) };
        format!("column {} is {found}", quoted(&self.header[index]))
    }

    /// The index of the column called `wanted`, if there is one.
    pub fn column(&self, wanted: &str) -> Result<Option<usize>, BadInput> {
        match header::positions(&self.header, wanted)[..] {
            [one, other, ..] => {
                let (one, other, wanted) = (one + 1, other + 1, quoted(wanted));
                let cause = format!("columns {one} and {other} are both {wanted}; rename one");
                Err(self.error(self.header_line, cause))
            }
            ref found => Ok(found.first().copied()),
        }
    }

    /// The header and all that follows it.
    pub fn records(&self) -> Records<'_> {
        Records::new(self, &self.text[self.header_start..], self.header_line)
    }

    /// The header's width without the empty names at its end.
    pub(crate) fn named_width(&self) -> usize {
        self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// The first line above the header that has a number in each of `columns`, as a job would.
    pub(crate) fn row_above_header(&self, columns: &[usize]) -> Option<u64> {
        let mut records = Records::new(self, &self.text[..self.header_start], 1);
        while let Ok(true) = records.advance() {
            let row = records.row();
            if !columns.is_empty() && columns.iter().all(|&index| row.has_number(index)) {
                return Some(row.line);
            }
        }
        None
    }
}

/// Records and their lines. The csv crate's own count is off after blank lines and with CRLF.
pub struct Records<'a> {
    pub(crate) table: &'a Table<'a>,
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    record: StringRecord,
    line: u64,
    /// Where the unread text starts, as an offset and as a line.
    next: (usize, u64),
}

impl<'a> Records<'a> {
    fn new(table: &'a Table<'a>, text: &'a str, line: u64) -> Self {
        let reader = reader(text.as_bytes(), table.delimiter);
        Self { table, text, reader, record: StringRecord::new(), line, next: (0, line) }
    }

    pub fn row(&self) -> Row<'_> {
        Row { line: self.line, record: &self.record }
    }

    pub fn advance(&mut self) -> Result<bool, BadInput> {
        let (offset, line) = self.next;
        let more = self.reader.read_record(&mut self.record);
        if !more.map_err(|error| self.table.error(line, format!("is not valid CSV: {error}")))? {
            return Ok(false);
        }
        let end = usize::try_from(self.reader.position().byte()).unwrap_or(usize::MAX);
        let raw = self.text.get(offset..end).unwrap_or_default();
        let own = raw.trim_start_matches(['\r', '\n']);
        self.line = line + count(&raw.as_bytes()[..raw.len() - own.len()], self.table.line_break);
        self.next = (end, self.line + count(own.as_bytes(), self.table.line_break));
        if self.record.as_slice().as_bytes().contains(&self.table.line_break) {
            self.check_quotes(own)?;
        }
        Ok(true)
    }

    /// The csv crate lets a stray quote swallow the rows after it.
    fn check_quotes(&self, raw: &str) -> Result<(), BadInput> {
        let mut rest = raw;
        for cell in self.record.iter().filter(|cell| cell.contains(['\r', '\n'])) {
            let well_quoted = format!("\"{}\"", cell.replace('"', "\"\""));
            let Some((_, after)) = rest.split_once(&well_quoted) else {
                let cause = format!(
                    "has a quote that is not closed, before {}; expected a closing quote at the \
                     end of the cell, and any quote inside it doubled",
                    quoted(cell.split(['\r', '\n']).next().unwrap_or_default())
                );
                return Err(self.table.error(self.line, cause));
            };
            rest = after;
        }
        Ok(())
    }
}
