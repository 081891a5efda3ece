//! The names of the files in a journal's folder.

use std::io;
use std::path::{Path, PathBuf};

use ebbtide_formats::input::BadInput;

pub(crate) const HEAD: &str = "head";
/// A new segment has this name until its checkpoint is durable.
pub(crate) const DRAFT: &str = "next.draft";
/// The name carries the version of the index.
pub(crate) const INDEX: &str = "index-1";
pub(crate) const INDEX_CHECKSUM: &str = "index-1.checksum";
const SEGMENT_EXTENSION: &str = "segment";

pub(crate) fn segment_name(first_frame: u64) -> String {
    format!("{first_frame:020}.{SEGMENT_EXTENSION}")
}

/// The oldest segment comes first.
pub(crate) fn segment_paths(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == SEGMENT_EXTENSION));
    paths.sort();
    Ok(paths)
}

pub(crate) fn failed(path: &Path, verb: &str, error: &io::Error) -> BadInput {
    BadInput::new(path.display(), format_args!("cannot be {verb}: {error}"))
}
