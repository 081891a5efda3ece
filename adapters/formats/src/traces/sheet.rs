//! A file's rows and cells by name, for a caller that filters them or knows their format.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use crate::input::BadInput;

use crate::traces::cell::{self, Content, Reading};
use crate::traces::guess::{self, Guessed, Guesses, Hints};
use crate::traces::layout::Layout;
use crate::traces::mapping::{Column, Empty, Role};
use crate::traces::table::{Row, Table};
use crate::traces::units::Scale;
use crate::traces::{header, jobs, sniff};

/// Delimited text whose header has been found.
pub struct Sheet<'a> {
    table: Table<'a>,
    /// Comparing names loosely is too slow to repeat for each row.
    indexes: RefCell<BTreeMap<String, Option<usize>>>,
}

/// One row, as text.
#[derive(Clone, Copy)]
pub struct SheetRow<'a> {
    sheet: &'a Sheet<'a>,
    row: Row<'a>,
}

/// One row, whose mapped cells are read when they are asked for.
pub struct MappedRow<'a> {
    pub row: SheetRow<'a>,
    layout: &'a Layout<'a>,
    dated: &'a Cell<Option<bool>>,
}

/// What [`Sheet::read_mapped`] learned of the whole file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    pub guesses: Guesses,
    /// Whether the times are Unix milliseconds. `None` if no time was read.
    pub dated: Option<bool>,
    /// The latest time in any mapped column.
    pub last_time_ms: Option<i64>,
}

impl<'a> Sheet<'a> {
    /// Finds the delimiter and header of `text`, which messages call `name`.
    pub fn find(name: &'a str, text: &'a str, hints: &Hints) -> Result<Self, BadInput> {
        let score = |names: &[String]| {
            let known = names.iter().filter(|name| hints.knows(name)).count();
            // A row has such words too, as in `gpu|COMPLETED|cpu=4`, but it also has numbers.
            let has_numbers = names
                .iter()
                .any(|name| name.starts_with(|c: char| c.is_ascii_digit()) || name.contains('='));
            (known > 1 && !has_numbers, known)
        };
        let table = sniff::likeliest_table(name, text, score)?;
        Ok(Self { table, indexes: RefCell::default() })
    }

    /// CSV that was made from another format. Messages count the rows under its header from 1, and
    /// call each a `row_word`.
    pub fn converted(name: &'a str, csv: &'a str, row_word: &'static str) -> Self {
        let mut table = Table::at(name, csv, 0, b',');
        table.header_line = 0;
        table.row_word = row_word;
        Self { table, indexes: RefCell::default() }
    }

    pub fn name(&self) -> &str {
        self.table.name
    }

    pub fn header(&self) -> &[String] {
        &self.table.header
    }

    /// The header's names for a message, cut short.
    pub fn listed_header(&self) -> String {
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
    pub fn column(&self, name: &str) -> Option<&str> {
        self.index(name).map(|index| &*self.header()[index])
    }

    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    /// The first of `names` that the header has.
    pub fn first_of(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.column(name))
    }

    /// Visits each row that is not left out, whatever its width.
    pub fn each_row(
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
    pub fn leave_out(&mut self, lines: BTreeSet<u64>) {
        self.table.left_out = lines;
    }

    /// Reads each row as a job. Sizes that have no column are 0.
    pub fn guess_trace(&self, hints: &Hints) -> Result<Guessed, BadInput> {
        let (mapping, guesses) = guess::whole_mapping(&self.table, hints)?;
        Ok(Guessed { trace: jobs::read_jobs(&self.table, &mapping)?, guesses })
    }

    /// Visits each row with the columns that `hints` state, and with those of `guessable` that the
    /// header suggests. Any of them may be missing or empty.
    pub fn read_mapped(
        &self,
        hints: &Hints,
        guessable: &[Role],
        mut visit: impl FnMut(&MappedRow<'_>) -> Result<(), BadInput>,
    ) -> Result<Survey, BadInput> {
        let (mapping, guesses) = guess::partial_mapping(&self.table, hints, guessable)?;
        let layout = Layout::fit(&self.table, &mapping)?;
        let dated = Cell::new(None);
        let mut rows = layout.rows();
        while let Some(row) = rows.next()? {
            if layout.skipping_cell(row).is_none() {
                let row = SheetRow { sheet: self, row };
                visit(&MappedRow { row, layout: &layout, dated: &dated })?;
            }
        }
        let last_time_ms = layout.find_time_span()?.map(|(_, last)| last.value);
        Ok(Survey { guesses, dated: dated.get(), last_time_ms })
    }
}

impl<'a> SheetRow<'a> {
    pub fn line(self) -> u64 {
        self.row.line
    }

    /// The cell as it is written. `None` if the file has no such column.
    pub fn cell(self, column: &str) -> Option<&'a str> {
        self.sheet.index(column).map(|index| self.row.cell(index))
    }

    /// The cell, unless it is empty or says so with a word such as `null` or `Unknown`.
    pub fn text(self, column: &str) -> Option<&'a str> {
        self.cell(column).filter(|text| !cell::is_empty(text))
    }

    /// Whether the two names are spellings of one column.
    pub fn is_same_column(self, one: &str, other: &str) -> bool {
        self.sheet.index(one) == self.sheet.index(other)
    }

    pub fn cells(self) -> impl Iterator<Item = &'a str> {
        self.row.cells()
    }

    pub fn error(self, cause: impl Display) -> BadInput {
        self.sheet.table.error(self.row.line, cause)
    }

    /// An error that shows the cell, and then `advice` on what would be accepted.
    pub fn bad_cell(self, column: &str, advice: impl Display) -> BadInput {
        match self.sheet.index(column) {
            Some(index) => self.sheet.table.bad_cell(self.row, index, advice),
            None => self.error(advice),
        }
    }
}

impl MappedRow<'_> {
    /// Milliseconds, millicores, bytes, GPUs or pods.
    pub fn get(&self, role: Role) -> Result<Option<i64>, BadInput> {
        let constant = self.layout.constants.iter().find(|(own, _)| *own == role);
        match self.layout.find(role) {
            Some((column, index)) => self.read(column, index),
            None => Ok(constant.map(|(_, reading)| reading.value)),
        }
    }

    /// Reads another column in the unit or format of `role`'s.
    pub fn get_like(&self, role: Role, name: &str) -> Result<Option<i64>, BadInput> {
        match (self.layout.find(role), self.row.sheet.index(name)) {
            (Some((column, _)), Some(index)) => self.read(column, index),
            _ => Ok(None),
        }
    }

    /// Reads a column of seconds, into milliseconds.
    pub fn duration(&self, name: &str) -> Result<Option<i64>, BadInput> {
        let read = |text| Content::Duration(Scale::SECONDS).read(text, &self.layout.notation);
        let reading = self.row.text(name).map(read).transpose();
        Ok(reading.map_err(|advice| self.row.bad_cell(name, advice))?.map(|own| own.value))
    }

    fn read(&self, column: &Column, index: usize) -> Result<Option<i64>, BadInput> {
        let row = self.row.row;
        if cell::is_empty(row.cell(index)) && matches!(column.empty, Empty::Error | Empty::Skip) {
            return Ok(None);
        }
        let Reading { value, dated, .. } = self.layout.read(row, column, index)?;
        if column.content.is_time() && self.dated.replace(Some(dated)) == Some(!dated) {
            return Err(self.layout.table.bad_cell(
                row,
                index,
                "expected all dates or all offsets",
            ));
        }
        Ok(Some(value))
    }
}
