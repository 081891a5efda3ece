//! Damaged journals, kept as evidence in `damaged-N` within the journal's folder. The folder itself
//! is not renamed, since it may be a mount point or hold other files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::folder::{self, segment_paths};

const PREFIX: &str = "damaged-";

pub(crate) struct Aside {
    number: u32,
    path: PathBuf,
    pub bytes: u64,
}

fn number_of(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix(PREFIX)?.parse().ok()
}

pub(crate) fn is_aside(path: &Path) -> bool {
    number_of(path).is_some()
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// Lists the journals that were set aside, the newest first.
pub(crate) fn list(folder: &Path) -> Vec<Aside> {
    let read = |path: PathBuf| {
        let number = number_of(&path)?;
        let bytes = entries(&path).flat_map(|file| file.metadata()).map(|file| file.len()).sum();
        Some(Aside { number, path, bytes })
    };
    let mut all = Vec::from_iter(entries(folder).filter_map(|entry| read(entry.path())));
    all.sort_by_key(|aside| std::cmp::Reverse(aside.number));
    all
}

/// The journal's own files that exist. The head comes last, so that it stays locked in its place
/// while the others are moved.
pub(crate) fn own_files(folder: &Path) -> Vec<PathBuf> {
    let mut paths = segment_paths(folder).unwrap_or_default();
    let names = [folder::DRAFT, folder::INDEX, folder::INDEX_CHECKSUM, folder::HEAD];
    paths.extend(names.map(|name| folder.join(name)));
    paths.retain(|path| path.symlink_metadata().is_ok());
    paths
}

/// Moves the whole journal, and returns where to. Earlier ones are deleted, the oldest first, while
/// all together are larger than `size_limit`.
pub(crate) fn set_aside(folder: &Path, size_limit: u64) -> io::Result<PathBuf> {
    let number = list(folder).first().map_or(1, |newest| newest.number.saturating_add(1));
    let target = folder.join(format!("{PREFIX}{number}"));
    fs::create_dir(&target)?;
    let moved = own_files(folder)
        .iter()
        .try_for_each(|path| fs::rename(path, target.join(path.file_name().unwrap_or_default())));
    // Otherwise each later try would leave another empty folder.
    moved.inspect_err(|_| drop(fs::remove_dir(&target)))?;

    let mut total = 0;
    for aside in list(folder) {
        total += aside.bytes;
        if total > size_limit && aside.number != number {
            // A journal that cannot be deleted only takes up space, and the metric keeps reporting it.
            let _ = fs::remove_dir_all(aside.path);
        }
    }
    Ok(target)
}
