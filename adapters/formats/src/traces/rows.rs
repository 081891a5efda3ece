//! The records that stand for jobs, checked for cells that are lost or out of place.

use crate::input::BadInput;
use crate::traces::header;
use crate::traces::table::{Records, Row, Table};

pub struct Rows<'a> {
    records: Records<'a>,
    /// How many cells it takes to reach the last mapped column.
    needed_width: usize,
    /// Its line and width.
    first_row: Option<(u64, usize)>,
    /// The fault of the first short row, should `number_follows` turn out true.
    short_row: Option<BadInput>,
    /// Whether the column after the last mapped one holds numbers. If so, a short row may have
    /// lost an earlier cell and still read without fault.
    number_follows: bool,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(table: &'a Table<'a>, needed_width: usize) -> Self {
        let records = table.records();
        Self { records, needed_width, first_row: None, short_row: None, number_follows: false }
    }

    /// The next row that stands for a job.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, BadInput> {
        let table = self.records.table;
        while self.records.advance()? {
            if table.is_data(self.records.row()) {
                self.check_width()?;
                return Ok(Some(self.records.row()));
            }
        }
        Ok(None)
    }

    fn check_width(&mut self) -> Result<(), BadInput> {
        let (table, row) = (self.records.table, self.records.row());
        let (width, header_width) = (row.width(), table.header.len());
        let overflows = (header_width..width).any(|index| !row.cell(index).is_empty());
        if width < self.needed_width || overflows {
            return Err(ragged(table, row, "the header", header_width));
        }
        // Empty cells past the header are harmless only if every row has them. In one row alone
        // they may have been pushed there.
        let (first_line, first_width) = *self.first_row.get_or_insert((row.line, width));
        if width != first_width && width.max(first_width) > header_width {
            return Err(ragged(table, row, &format!("line {first_line}"), first_width));
        }
        if width < table.named_width() {
            self.short_row.get_or_insert_with(|| ragged(table, row, "the header", header_width));
        }
        self.number_follows |= row.has_number(self.needed_width);
        self.short_row.take_if(|_| self.number_follows).map_or(Ok(()), Err)
    }
}

fn ragged(table: &Table<'_>, row: Row<'_>, other: &str, other_width: usize) -> BadInput {
    let cells = if row.width() == 1 { "cell" } else { "cells" };
    let cause = format!(
        "has {} {cells} ({}) but {other} has {other_width}; expected one cell for each column, \
         with quotes around any that holds {:?}",
        row.width(),
        header::listed(row.cells()),
        char::from(table.delimiter)
    );
    table.error(row.line, cause)
}
