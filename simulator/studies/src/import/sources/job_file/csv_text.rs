//! Converts another format's rows to CSV, keeping each on the line that error messages should name.

pub(super) struct Csv {
    writer: csv::Writer<Vec<u8>>,
    /// Shorter rows are filled with empty cells.
    width: usize,
    /// The number of the next row. The header is row 0.
    next_line: usize,
}

impl Csv {
    pub(super) fn new(delimiter: u8) -> Self {
        let writer =
            csv::WriterBuilder::new().delimiter(delimiter).flexible(true).from_writer(Vec::new());
        Self { writer, width: 0, next_line: 0 }
    }

    pub(super) fn with_header(header: &[&str]) -> Self {
        let mut csv = Self { width: header.len(), ..Self::new(b',') };
        csv.add(0, header);
        csv
    }

    /// No cell may hold a line break.
    pub(super) fn add(&mut self, line: usize, cells: &[impl AsRef<str>]) {
        while self.next_line <= line {
            let cells = if self.next_line == line { cells } else { &[] };
            let filling = std::iter::repeat_n("", self.width.saturating_sub(cells.len()));
            let written = self.writer.write_record(cells.iter().map(AsRef::as_ref).chain(filling));
            written.expect("a flexible writer to memory cannot fail");
            self.next_line += 1;
        }
    }

    pub(super) fn into_text(self) -> String {
        String::from_utf8(self.writer.into_inner().unwrap_or_default()).unwrap_or_default()
    }
}

/// The lines of a text, with any kind of line ending.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}
