use std::path::{Path, PathBuf};

use ebbtide_formats::input::{BadInput, MAX_DATA_BYTES, read_text, read_text_from};
use ebbtide_formats::manifests::Dump;

#[derive(clap::Args)]
pub(crate) struct DumpArguments {
    /// Objects as `kubectl get -o yaml` or `-o json` prints them; `-` is standard input; can be
    /// repeated
    #[arg(short = 'f', long = "filename", value_name = "DUMP", required = true)]
    files: Vec<PathBuf>,
}

impl DumpArguments {
    pub(crate) fn read(&self) -> Result<Dump, BadInput> {
        let mut dump = Dump::default();
        for path in &self.files {
            let (name, text) = if path == Path::new("-") {
                let name = "standard input";
                (name.to_owned(), read_text_from(name, std::io::stdin(), MAX_DATA_BYTES)?)
            } else {
                (path.display().to_string(), read_text(path, MAX_DATA_BYTES)?)
            };
            // A failed `kubectl` prints nothing, which must not be mistaken for an empty cluster.
            if text.trim().is_empty() {
                return Err(BadInput::new(
                    name,
                    "is empty; expected what `kubectl get -o yaml` prints",
                ));
            }
            dump.add(&name, &text)?;
        }
        Ok(dump)
    }
}

/// A warning that lists the kinds in `dump` that the command ignores. It does read the kind `used`.
pub(crate) fn unused_kinds(dump: &Dump, used: Option<&str>) -> Option<BadInput> {
    let kinds = dump.other_kinds().into_iter().filter(|(kind, _)| Some(&***kind) != used);
    let kinds = Vec::from_iter(kinds.map(|(kind, count)| format!("{kind} ({count})")));
    let cause = format!("these kinds are ignored: {}", kinds.join(", "));
    (!kinds.is_empty()).then(|| BadInput::new("-f", cause))
}
