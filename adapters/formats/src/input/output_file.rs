//! A file that is replaced whole or not at all.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::input::{BadInput, unwritable};

/// Linux follows no more than this.
const MOST_LINKS: usize = 40;

/// What is written goes to a temporary file, which takes the output's place on [`Self::commit`]
/// and is deleted otherwise. A FIFO, a device or an open descriptor is written directly.
#[derive(Debug)]
#[must_use = "nothing is replaced before `commit`"]
pub struct OutputFile {
    /// As the user gave it.
    path: PathBuf,
    file: File,
    rename: Option<Rename>,
}

#[derive(Debug)]
struct Rename {
    from: TempPath,
    to: PathBuf,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self, BadInput> {
        Self::open(path).map_err(|error| unwritable(path, &error))
    }

    /// One that has all of `text` on disk, and only needs its commit.
    pub fn with(path: &Path, text: &str) -> Result<Self, BadInput> {
        let mut output = Self::create(path)?;
        let written = output.write_all(text.as_bytes()).and_then(|()| output.sync());
        written.map(|()| output).map_err(|error| unwritable(path, &error))
    }

    pub fn commit(self) -> Result<(), BadInput> {
        self.sync().map_err(|error| unwritable(&self.path, &error))?;
        let Some(Rename { from, to }) = self.rename else { return Ok(()) };
        from.persist(to).map_err(|failure| unwritable(&self.path, &failure.error))
    }

    /// Some file systems tell of a full disk only now.
    fn sync(&self) -> io::Result<()> {
        if self.rename.is_some() { self.file.sync_all() } else { Ok(()) }
    }

    fn open(path: &Path) -> io::Result<Self> {
        let old = path.metadata().ok();
        let direct = |file| Self { path: path.to_owned(), file, rename: None };
        // A descriptor of its own would have its own offset, and the report would overwrite it.
        if let Some(stream) = old.as_ref().and_then(standard_stream) {
            return Ok(direct(stream));
        }
        let Some(to) = link_target(path).filter(|_| old.as_ref().is_none_or(Metadata::is_file))
        else {
            return OpenOptions::new().append(true).open(path).map(direct);
        };
        if old.is_some() {
            // A rename would not respect that the file is read-only.
            OpenOptions::new().write(true).open(path)?;
        }
        let mode = old.as_ref().map_or(0o666, |old| old.mode() & 0o777);
        let (file, from) = tempfile::Builder::new()
            .prefix(".ebbtide-")
            .suffix(".tmp")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(&to))?
            .into_parts();
        if let Some(old) = old {
            // Only root may give a file away, and some file systems have no owners or modes. The
            // umask may have narrowed the mode.
            let _ = fchown(&file, None, Some(old.gid()));
            let _ = file.set_permissions(Permissions::from_mode(mode));
            let _ = fchown(&file, Some(old.uid()), None);
        }
        Ok(Self { path: path.to_owned(), file, rename: Some(Rename { from, to }) })
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Whether both paths lead to one file that exists, through any hard or symbolic links.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    matches!((one.metadata(), other.metadata()), (Ok(one), Ok(other)) if is_same(&one, &other))
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Where a path's symbolic links end, whether or not a file is there. `None` if they loop, or lead
/// to an open descriptor, as `/dev/stdout` does.
pub fn link_target(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MOST_LINKS {
        let folder = folder_of(&path);
        if folder.canonicalize().is_ok_and(|real| real.starts_with("/proc") || real == *"/dev/fd") {
            return None;
        }
        let Ok(target) = path.read_link() else { return Some(path) };
        path = folder.join(target);
    }
    None
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Standard output or standard error, if that is this file.
fn standard_stream(file: &Metadata) -> Option<File> {
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut streams = streams.into_iter().flatten().map(File::from);
    streams.find(|stream| stream.metadata().is_ok_and(|own| is_same(&own, file)))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_old_file_stays_until_the_commit_and_no_other_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("page");
        fs::write(&path, "old").unwrap();
        drop(OutputFile::with(&path, "abandoned").unwrap());
        let output = OutputFile::with(&path, "new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        output.commit().unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn links_and_permissions_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target, plain] = ["link", "target", "plain"].map(|own| folder.path().join(own));
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
        symlink("target", &link).unwrap();
        OutputFile::with(&link, "first").unwrap().commit().unwrap();
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&target), mode(&plain));
        fs::set_permissions(&target, Permissions::from_mode(0o660)).unwrap();
        OutputFile::with(&link, "second").unwrap().commit().unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), "second");
        assert_eq!(mode(&target), 0o660);
    }

    #[test]
    fn a_loop_of_links_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("link", &link).unwrap();
        assert!(OutputFile::create(&link).unwrap_err().cause().starts_with("cannot be written"));
    }
}
