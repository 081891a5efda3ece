//! The file that says which frames a journal must have. Without it, a journal that had lost whole
//! frames at either end would look complete.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use crate::folder;
use crate::frame::{at, sealed, unsealed};

const MAGIC_AND_VERSION: &[u8; 12] = b"EBBTIDEH\x01\0\0\0";

/// The head is written after the frames are durable, so it may lag but never runs ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub first_frame: u64,
    pub next_frame: u64,
}

impl Head {
    /// Returns `None` if the head is missing or damaged.
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        // A reader can catch the writer halfway through.
        const TRIES: usize = 3;
        (0..TRIES).find_map(|_| {
            let bytes = std::fs::read(folder.join(folder::HEAD)).ok()?;
            let numbers = unsealed(&bytes)?
                .strip_prefix(MAGIC_AND_VERSION)
                .filter(|numbers| numbers.len() == 16)?;
            Some(Self {
                first_frame: u64::from_le_bytes(at(numbers, 0)),
                next_frame: u64::from_le_bytes(at(numbers, 8)),
            })
        })
    }

    /// Overwrites the file in place, which works on a full disk.
    pub(crate) fn write(self, file: &mut File) -> io::Result<()> {
        let bytes = sealed(
            [
                &MAGIC_AND_VERSION[..],
                &self.first_frame.to_le_bytes(),
                &self.next_frame.to_le_bytes(),
            ]
            .concat(),
        );
        file.rewind()?;
        file.write_all(&bytes)
    }
}
