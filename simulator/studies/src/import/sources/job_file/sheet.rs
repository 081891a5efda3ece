//! A file's rows and cells by name, for a caller that filters them or knows their format.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::{
    Layout, Role, Row, Table, candidate_tables, header, is_empty_cell, read_jobs,
};

use super::guess::{self, Guessed, Guesses, Hints};

/// Delimited text whose header has been found.
pub(crate) struct Sheet<'a> {
    table: Table<'a>,
    /// A cache, because fuzzy matching of names is too slow to repeat for each row.
    indexes: RefCell<BTreeMap<String, Option<usize>>>,
}

/// One row, as text.
#[derive(Clone, Copy)]
pub(crate) struct SheetRow<'a> {
    sheet: &'a Sheet<'a>,
    row: Row<'a>,
}

/// One row, whose mapped cells are parsed on demand.
pub(crate) struct MappedRow<'a> {
    pub row: SheetRow<'a>,
    layout: &'a Layout<'a>,
    dated: &'a Cell<Option<bool>>,
}

/// What [`Sheet::read_mapped`] learned of the whole file.
#[derive(Clone, Debug)]
pub(crate) struct FileSummary {
    pub guesses: Guesses,
    /// Whether the times are Unix milliseconds. `None` if no time was read.
    pub dated: Option<bool>,
    /// The latest time in any mapped column.
    pub last_time_ms: Option<i64>,
}

impl<'a> Sheet<'a> {
    /// Finds the delimiter and header of `text`, which messages call `name`.
    pub(crate) fn find(name: &'a str, text: &'a str, hints: &Hints) -> Result<Self, BadInput> {
        let score = |names: &[String]| {
            let known = names.iter().filter(|name| hints.knows(name)).count();
            // A row has such words too, as in `gpu|COMPLETED|cpu=4`, but it also has numbers.
            let has_numbers = names
                .iter()
                .any(|name| name.starts_with(|c: char| c.is_ascii_digit()) || name.contains('='));
            (names.len() > 1, known > 1 && !has_numbers, known)
        };
        let table = candidate_tables(name, text).min_by_key(|table| Reverse(score(&table.header)));
        let table = table.ok_or_else(|| {
            BadInput::new(name, "is empty; expected a header and a row for each job")
        })?;
        Ok(Self { table, indexes: RefCell::default() })
    }

    /// See [`Table::converted`].
    pub(crate) fn converted(name: &'a str, csv: &'a str, row_word: &'static str) -> Self {
        Self { table: Table::converted(name, csv, row_word), indexes: RefCell::default() }
    }

    pub(crate) fn name(&self) -> &str {
        self.table.name
    }

    pub(crate) fn header(&self) -> &[String] {
        &self.table.header
    }

    /// The header's names for a message, truncated.
    pub(crate) fn listed_header(&self) -> String {
        header::listed(self.header().iter().filter(|name| !name.is_empty()))
    }

    fn index(&self, name: &str) -> Option<usize> {
        if let Some(index) = self.indexes.borrow().get(name) {
            return *index;
        }
        let index = header::positions(self.header(), name).first().copied();
        self.indexes.borrow_mut().insert(name.to_owned(), index);
        index
    }

    /// The header's own spelling of `name`, whose case and spacing do not matter.
    pub(crate) fn column(&self, name: &str) -> Option<&str> {
        self.index(name).map(|index| &*self.header()[index])
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    /// The first of `names` that the header has.
    pub(crate) fn first_of(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.column(name))
    }

    /// Visits each row that is not left out, whatever its width.
    pub(crate) fn each_row(
        &self,
        mut visit: impl FnMut(SheetRow<'_>) -> Result<(), BadInput>,
    ) -> Result<(), BadInput> {
        let mut records = self.table.records();
        while records.advance()? {
            if self.table.is_data(records.row()) {
                visit(SheetRow { sheet: self, row: records.row() })?;
            }
        }
        Ok(())
    }

    /// Hides the rows on these lines. Their times still show how long the recording ran.
    pub(crate) fn leave_out(&mut self, lines: BTreeSet<u64>) {
        self.table.left_out = lines;
    }

    /// Reads each row as a job. Sizes that have no column are 0.
    pub(crate) fn guess_trace(&self, hints: &Hints) -> Result<Guessed, BadInput> {
        let (mapping, guesses) = guess::whole_mapping(&self.table, hints)?;
        Ok(Guessed { trace: read_jobs(&self.table, &mapping)?, guesses })
    }

    /// Visits each row with the columns that `hints` state, and with those of `guessable` that the
    /// header suggests. Any of them may be missing or empty.
    pub(crate) fn read_mapped(
        &self,
        hints: &Hints,
        guessable: &[Role],
        mut visit: impl FnMut(&MappedRow<'_>) -> Result<(), BadInput>,
    ) -> Result<FileSummary, BadInput> {
        let (mapping, guesses) = guess::partial_mapping(&self.table, hints, guessable)?;
        let layout = Layout::fit(&self.table, &mapping)?;
        let dated = Cell::new(None);
        let mut rows = layout.rows();
        while let Some(row) = rows.next_row()? {
            if layout.skipping_cell(row).is_none() {
                let row = SheetRow { sheet: self, row };
                visit(&MappedRow { row, layout: &layout, dated: &dated })?;
            }
        }
        let last_time_ms = layout.find_time_span()?.map(|(_, last)| last.value);
        Ok(FileSummary { guesses, dated: dated.get(), last_time_ms })
    }
}

impl<'a> SheetRow<'a> {
    pub(crate) fn line(self) -> u64 {
        self.row.line
    }

    /// The cell as it is written. `None` if the file has no such column.
    pub(crate) fn cell(self, column: &str) -> Option<&'a str> {
        self.sheet.index(column).map(|index| self.row.cell(index))
    }

    /// The cell, unless it is empty or a placeholder such as `null` or `Unknown`.
    pub(crate) fn text(self, column: &str) -> Option<&'a str> {
        self.cell(column).filter(|text| !is_empty_cell(text))
    }

    /// Whether the two names are spellings of one column.
    pub(crate) fn is_same_column(self, one: &str, other: &str) -> bool {
        self.sheet.index(one) == self.sheet.index(other)
    }

    pub(crate) fn cells(self) -> impl Iterator<Item = &'a str> {
        self.row.cells()
    }

    pub(crate) fn error(self, cause: impl Display) -> BadInput {
        self.sheet.table.error(self.row.line, cause)
    }

    /// An error that shows the cell, and then `advice` on what would be accepted.
    pub(crate) fn bad_cell(self, column: &str, advice: impl Display) -> BadInput {
        match self.sheet.index(column) {
            Some(index) => self.sheet.table.bad_cell(self.row, index, advice),
            None => self.error(advice),
        }
    }
}

impl MappedRow<'_> {
    /// Milliseconds, millicores, bytes, GPUs or pods.
    pub(crate) fn get(&self, role: Role) -> Result<Option<i64>, BadInput> {
        match self.layout.index(role) {
            Some(index) => self.read(role, index),
            None => Ok(self.layout.constant(role)),
        }
    }

    /// Reads another column in the unit or format of `role`'s.
    pub(crate) fn get_like(&self, role: Role, name: &str) -> Result<Option<i64>, BadInput> {
        self.row.sheet.index(name).map_or(Ok(None), |index| self.read(role, index))
    }

    /// Reads a column of seconds, into milliseconds.
    pub(crate) fn duration(&self, name: &str) -> Result<Option<i64>, BadInput> {
        let millis = self.row.text(name).map(|text| self.layout.duration_ms(text));
        millis.transpose().map_err(|advice| self.row.bad_cell(name, advice))
    }

    fn read(&self, role: Role, index: usize) -> Result<Option<i64>, BadInput> {
        let SheetRow { sheet, row } = self.row;
        let Some(reading) = self.layout.read_as(role, row, index)? else { return Ok(None) };
        if role.is_time() && self.dated.replace(Some(reading.dated)) == Some(!reading.dated) {
            return Err(sheet.table.bad_cell(row, index, "expected all dates or all offsets"));
        }
        Ok(Some(reading.value))
    }
}
