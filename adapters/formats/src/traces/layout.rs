//! A mapping fitted to one table: where each column is, and what only the whole file can tell.

use crate::input::BadInput;
use crate::traces::cell::{Content, is_empty_cell};
use crate::traces::mapping::{Column, Empty, Mapping, Role, Source};
use crate::traces::number::{Mark, Notation, Reading};
use crate::traces::rows::Rows;
use crate::traces::selector::SelectorColumn;
use crate::traces::table::{Row, Table};
use crate::traces::units::Scale;

pub struct Layout<'a> {
    pub(crate) table: &'a Table<'a>,
    /// The columns that the file has, with their indexes.
    pub(crate) cells: Vec<(&'a Column, usize)>,
    pub(crate) constants: Vec<(Role, Reading)>,
    pub(crate) selector: Option<(&'a SelectorColumn, usize)>,
    pub(crate) notation: Notation,
    /// The earliest and latest time in the file, if a rule needs them.
    time_span: Option<(Reading, Reading)>,
}

impl<'a> Layout<'a> {
    /// `table` must have the columns that `mapping` requires.
    pub fn fit(table: &'a Table<'a>, mapping: &'a Mapping) -> Result<Self, BadInput> {
        let (mut cells, mut constants) = (Vec::new(), Vec::new());
        for column in &mapping.columns {
            let header = match &column.source {
                Source::Header(header) => header,
                Source::OptionalHeader => column.role.key(),
                Source::Constant(value) => {
                    constants.push((column.role, *value));
                    continue;
                }
            };
            cells.extend(table.column(header)?.map(|index| (column, index)));
        }
        let selector = match &mapping.selector {
            Some(column) => table.column(&column.header)?.map(|index| (column, index)),
            None => None,
        };
        let notation = Notation::Unknown;
        let mut layout = Self { table, cells, constants, selector, notation, time_span: None };
        layout.notation = match mapping.decimal {
            Some(mark) => Notation::Stated(mark),
            None => layout.detect_notation()?,
        };
        if mapping.columns.iter().any(|column| matches!(column.empty, Empty::First | Empty::Last)) {
            layout.time_span = layout.find_time_span()?;
        }
        Ok(layout)
    }

    pub(crate) fn indexes(&self) -> impl Iterator<Item = usize> {
        self.cells.iter().map(|(_, index)| *index).chain(self.selector.map(|(_, index)| index))
    }

    pub(crate) fn find(&self, role: Role) -> Option<(&'a Column, usize)> {
        self.cells.iter().copied().find(|(column, _)| column.role == role)
    }

    pub fn rows(&self) -> Rows<'a> {
        Rows::new(self.table, self.indexes().max().map_or(0, |last| last + 1))
    }

    /// The index of a cell whose rule leaves `row` out.
    pub fn skipping_cell(&self, row: Row<'_>) -> Option<usize> {
        let number = self.cells.iter().find(|(column, index)| {
            matches!(column.empty, Empty::Skip) && is_empty_cell(row.cell(*index))
        });
        let selector = self.selector.filter(|(column, index)| column.skips(row.cell(*index)));
        number.map(|(_, index)| *index).or(selector.map(|(_, index)| index))
    }

    /// The value that the mapping states for every row.
    pub fn constant(&self, role: Role) -> Option<i64> {
        self.constants.iter().find(|(own, _)| *own == role).map(|(_, reading)| reading.value)
    }

    /// The index of the column that is mapped to `role`.
    pub fn index(&self, role: Role) -> Option<usize> {
        self.find(role).map(|(_, index)| index)
    }

    /// Reads any cell in the unit or format of `role`. Returns `None` if `role` has no column, or if
    /// the cell is empty and no rule fills it.
    pub fn read_as(
        &self,
        role: Role,
        row: Row<'_>,
        index: usize,
    ) -> Result<Option<Reading>, BadInput> {
        let Some((column, _)) = self.find(role) else { return Ok(None) };
        if is_empty_cell(row.cell(index)) && matches!(column.empty, Empty::Error | Empty::Skip) {
            return Ok(None);
        }
        self.read(row, column, index).map(Some)
    }

    /// Reads a duration whose plain numbers are seconds. The error says what would be accepted.
    pub fn duration_ms(&self, text: &str) -> Result<i64, String> {
        Ok(Content::Duration(Scale::SECONDS).read(text, &self.notation)?.value)
    }

    /// Reads a cell, or follows the column's rule if it is empty.
    pub(crate) fn read(
        &self,
        row: Row<'_>,
        column: &Column,
        index: usize,
    ) -> Result<Reading, BadInput> {
        let text = row.cell(index);
        let reading = match (column.empty, self.time_span) {
            _ if !is_empty_cell(text) => column.content.read(text, &self.notation),
            (Empty::Use(value), _)
            | (Empty::First, Some((value, _)))
            | (Empty::Last, Some((_, value))) => Ok(value),
            (Empty::First | Empty::Last, None) => {
                Err("`first` and `last` need at least one time in the file".into())
            }
            (Empty::Error | Empty::Skip, _) => Err(format!(
                "expected a value, or a rule in `columns.{}.empty`: `skip`{} or a value to use",
                column.role.key(),
                if column.content.is_time() { ", `first`, `last`" } else { "" }
            )),
        };
        reading.map_err(|advice| self.table.bad_cell(row, index, advice))
    }

    /// Only mapped columns count: another may hold versions such as `1.2` or lists such as `1,2`.
    fn detect_notation(&self) -> Result<Notation, BadInput> {
        let mut rows = self.rows();
        while let Some(row) = rows.next_row()? {
            for (_, index) in self.cells.iter().filter(|(c, _)| c.content.may_be_number()) {
                let cell = row.cell(*index);
                if let Some(mark) = Mark::shown_by(cell) {
                    return Ok(Notation::Shown { mark, line: row.line, cell: cell.to_owned() });
                }
            }
        }
        Ok(if self.table.delimiter == b',' { Notation::LikelyPoint } else { Notation::Unknown })
    }

    /// The earliest and latest time in the file. Rows that are skipped or left out count too, since
    /// they show how long the recording ran.
    pub fn find_time_span(&self) -> Result<Option<(Reading, Reading)>, BadInput> {
        let mut span = None;
        let mut records = self.table.records();
        while records.advance()? {
            let row = records.row();
            for &(column, index) in &self.cells {
                if column.content.is_time() && !is_empty_cell(row.cell(index)) {
                    let time = match self.read(row, column, index) {
                        Ok(time) => time,
                        Err(_) if !self.table.is_data(row) => continue,
                        Err(error) => return Err(error),
                    };
                    let (first, last) = span.get_or_insert((time, time));
                    *first = std::cmp::min_by_key(*first, time, |time| time.value);
                    *last = std::cmp::max_by_key(*last, time, |time| time.value);
                }
            }
        }
        Ok(span)
    }
}

/// The current row's readings, with the constants.
#[derive(Default)]
pub(crate) struct Values([Option<Reading>; Role::ALL.len()]);

impl Values {
    pub(crate) fn get(&self, role: Role) -> Option<Reading> {
        self.0[role as usize]
    }

    pub(crate) fn set(&mut self, role: Role, reading: Reading) {
        self.0[role as usize] = Some(reading);
    }

    pub(crate) fn or_zero(&self, role: Role) -> i64 {
        self.get(role).map_or(0, |reading| reading.value)
    }
}
