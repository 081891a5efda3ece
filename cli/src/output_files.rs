//! Output files named by flags. Without `--force`, one may only replace an earlier output of the
//! same kind.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ebbtide_formats::input::{BadInput, OutputFile, is_same_file, link_target, unwritable};
use ebbtide_studies::page::Page;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Transcript,
    Recording,
    Page,
    Junit,
    Table,
    /// A file that users edit, or that cannot be regenerated.
    Settings,
}

impl Kind {
    fn matches_prefix(self, start: &[u8]) -> bool {
        let start = String::from_utf8_lossy(start);
        match self {
            _ if start.is_empty() => true,
            Self::Transcript => start.starts_with(r#"{"t":"#) && start.contains(r#","action":"#),
            Self::Recording => start.as_bytes().starts_with(ebbtide_journal::MAGIC),
            Self::Page => start.starts_with(Page::START),
            Self::Junit => {
                start.starts_with("<?xml") && start.contains(r#"<testsuites name="ebbtide""#)
            }
            Self::Table => {
                start.starts_with(r#""variant","key","mean""#)
                    || start.starts_with(r#""candidate","cost","#)
            }
            Self::Settings => false,
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Force {
    /// Overwrite existing files, but never an input
    #[arg(long)]
    pub force: bool,
}

pub(crate) struct OutputFiles {
    force: bool,
    taken: Vec<PathBuf>,
}

/// A path that may be written. It is checked before the command does its work, and written only
/// afterwards.
pub(crate) struct Claim(pub PathBuf);

/// The canonical path, even of a file that does not exist yet.
fn canonical(path: &Path) -> Option<PathBuf> {
    let path = link_target(path).unwrap_or(path.to_owned());
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    path.canonicalize().ok().or_else(|| Some(folder.canonicalize().ok()?.join(path.file_name()?)))
}

impl OutputFiles {
    pub(crate) fn new<'a>(
        Force { force }: Force,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Self {
        let mut taken = Vec::new();
        for input in inputs {
            if input == Path::new("-") {
                // The shell may have opened a file as standard input.
                taken.extend(canonical(Path::new("/dev/stdin")).filter(|path| path.is_file()));
            }
            taken.extend(canonical(input));
            // A journal is a folder, and each of its files may have a hard link elsewhere.
            taken.extend(input.read_dir().into_iter().flatten().flatten().map(|file| file.path()));
        }
        Self { force, taken }
    }

    fn is_taken(&self, place: &Path) -> bool {
        self.taken.iter().any(|other| place.starts_with(other) || is_same_file(other, place))
    }

    pub(crate) fn claim(
        &mut self,
        path: Option<PathBuf>,
        kind: Kind,
    ) -> Result<Option<Claim>, BadInput> {
        let Some(path) = path else { return Ok(None) };
        let refuse = |cause: &str| Err(BadInput::new(path.display(), cause));
        // The file's folder may be a journal, even one that does not exist yet.
        let place = canonical(&path);
        let folder = path.parent().and_then(canonical);
        if place.iter().chain(&folder).any(|path| self.is_taken(path)) {
            return refuse(
                "is an input of this scenario, or another output; write to a file of its own",
            );
        }
        let Some(place) = place.filter(|place| !place.is_dir()) else {
            return refuse("cannot be written: expected a file in a folder that exists");
        };
        // A file behind /dev/stdout is appended to, not replaced.
        if link_target(&path).is_some_and(|target| target.is_file()) && !self.force {
            let mut start = Vec::new();
            File::open(&path)
                .and_then(|file| file.take(200).read_to_end(&mut start))
                .map_err(|error| unwritable(&path, &error))?;
            if !kind.matches_prefix(&start) {
                return refuse("exists already; name another file, or add --force");
            }
        }
        self.taken.push(place);
        Ok(Some(Claim(path)))
    }
}

impl Claim {
    pub(crate) fn write(&self, text: &str) -> Result<(), BadInput> {
        OutputFile::with(&self.0, text)?.commit()
    }
}

/// Generates the text only if a file has been claimed for it.
pub(crate) fn write_if_claimed(
    claim: Option<Claim>,
    text: impl FnOnce() -> Result<String, BadInput>,
) -> Result<(), BadInput> {
    claim.map_or(Ok(()), |claim| claim.write(&text()?))
}
