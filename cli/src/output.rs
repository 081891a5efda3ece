//! Results to standard output, everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use ebbtide_formats::input::{BadInput, unwritable};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

pub(crate) struct Output {
    pub format: Format,
    pub warnings: Vec<BadInput>,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, warnings: Vec::new() }
    }

    pub(crate) fn print_warnings(&mut self) {
        for warning in self.warnings.drain(..) {
            complain("warning", &warning);
        }
    }

    pub(crate) fn print(&mut self, result: &(impl Display + Serialize)) -> Result<(), BadInput> {
        self.print_either(result, result)
    }

    pub(crate) fn print_either(
        &mut self,
        text: &impl Display,
        json: &impl Serialize,
    ) -> Result<(), BadInput> {
        self.print_warnings();
        let failed = |cause: &dyn Display| BadInput::new("standard output", cause);
        let text = match self.format {
            Format::Text => printable(&text.to_string()),
            Format::Json => {
                serde_json::to_string_pretty(json).map_err(|error| failed(&error))? + "\n"
            }
        };
        print_as_it_is(text.as_bytes())
    }
}

pub(crate) fn print_as_it_is(bytes: &[u8]) -> Result<(), BadInput> {
    written_to_stdout(io::stdout().write_all(bytes))
}

pub(crate) fn written_to_stdout(result: io::Result<()>) -> Result<(), BadInput> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(unwritable(Path::new("standard output"), &error))
        }
        // A broken pipe means that the reader, such as `head`, has read all that it wants.
        _ => Ok(()),
    }
}

pub(crate) fn complain(level: &str, message: &dyn Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{level}: {}", printable(&message.to_string()));
}

/// A progress bar, which is drawn only if standard error is a terminal.
pub(crate) fn progress_bar(template: &str) -> ProgressBar {
    ProgressBar::new(1).with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

/// Escapes control characters, so that names from input files cannot inject terminal sequences.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe.extend(character.escape_debug());
        } else {
            safe.push(character);
        }
    }
    safe
}
