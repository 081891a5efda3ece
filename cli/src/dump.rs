use std::path::{Path, PathBuf};

use ebbtide_input::{BadInput, MAX_DATA_BYTES, read_text, read_text_from};
use ebbtide_manifests::Dump;

#[derive(clap::Args)]
pub(crate) struct DumpArguments {
    /// Objects as `kubectl get -o yaml` or `-o json` prints them; repeats, and `-` is standard input
    #[arg(short = 'f', long = "filename", value_name = "DUMP", required = true)]
    files: Vec<PathBuf>,
}

impl DumpArguments {
    pub(crate) fn read(&self, warnings: &mut Vec<BadInput>) -> Result<Dump, BadInput> {
        let mut dump = Dump::default();
        for path in &self.files {
            let (name, text) = if path == Path::new("-") {
                let name = "standard input";
                (name.to_owned(), read_text_from(name, std::io::stdin(), MAX_DATA_BYTES)?)
            } else {
                (path.display().to_string(), read_text(path, MAX_DATA_BYTES)?)
            };
            // A failed `kubectl` leaves this, and it must not pass for an empty cluster.
            if text.trim().is_empty() {
                return Err(BadInput::new(
                    name,
                    "is empty; expected what `kubectl get -o yaml` prints",
                ));
            }
            dump.add(&name, &text)?;
        }
        let unread: Vec<_> =
            dump.other_kinds().iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
        if !unread.is_empty() {
            warnings.push(BadInput::new(
                "-f",
                format_args!("these kinds play no part: {}", unread.join(", ")),
            ));
        }
        Ok(dump)
    }
}
