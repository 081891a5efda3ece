//! A journal for a process that must run whatever happens to the folder.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use ebbtide_engine::{Checkpoint, Decision, Event, Now};
use ebbtide_formats::input::BadInput;

use crate::aside;
use crate::folder::{self, failed};
use crate::journal::{Journal, Resumed};

/// Holds the [`Journal`] while there is one, and counts the events that are lost while there is none.
pub struct Keeper {
    folder: PathBuf,
    size_limit: u64,
    journal: Option<Journal>,
    lost_events: u64,
    losses: u64,
    set_aside: usize,
}

fn not_open() -> io::Error {
    io::Error::other("the journal is not open")
}

impl Keeper {
    /// Touches nothing yet: [`Self::check`] opens the journal.
    pub fn new(folder: &Path, size_limit: u64) -> Self {
        let folder = folder.to_owned();
        Self { folder, size_limit, journal: None, lost_events: 0, losses: 0, set_aside: 0 }
    }

    /// Call this now and then. It notices files that have gone, and opens the journal if it is not
    /// open, setting a damaged one aside. After an error there is no journal until the next call.
    pub fn check(&mut self, warnings: &mut Vec<BadInput>) -> Result<Option<Resumed>, BadInput> {
        let result = match self.journal {
            Some(_) => self.require_in_place().map(|()| None),
            None => self.open(warnings),
        };
        let set_aside = aside::list(&self.folder);
        self.set_aside = set_aside.len();
        if let Some(journal) = &mut self.journal {
            // The journals that were set aside are on the same volume.
            let taken: u64 = set_aside.iter().map(|aside| aside.bytes).sum();
            journal.size_limit = self.size_limit - taken.min(self.size_limit / 2);
        }
        result
    }

    fn open(&mut self, warnings: &mut Vec<BadInput>) -> Result<Option<Resumed>, BadInput> {
        // Opening a pipe in a file's place would never end.
        let is_odd = |path: &PathBuf| !path.is_file() && !path.ends_with(folder::INDEX);
        let odd_file = || aside::own_files(&self.folder).into_iter().find(is_odd);
        let not_a_file = |path: &Path| BadInput::new(path.display(), "is not a file");
        let head = self.folder.join(folder::HEAD);
        if head.symlink_metadata().is_ok() && is_odd(&head) {
            self.set_aside(&not_a_file(&head), warnings)?;
        }
        let mut journal = Journal::lock(&self.folder, self.size_limit, warnings)?;
        let resumed =
            match odd_file() {
                Some(path) => Err(not_a_file(&path)),
                // A state that this engine cannot restore would otherwise end every start.
                None => catch_unwind(AssertUnwindSafe(|| journal.resume(warnings))).unwrap_or_else(
                    |_| Err(BadInput::new(self.folder.display(), "cannot be replayed")),
                ),
            };
        let resumed = match resumed {
            Ok(resumed) => resumed,
            Err(damage) => {
                self.set_aside(&damage, warnings)?;
                journal = Journal::lock(&self.folder, self.size_limit, warnings)?;
                None
            }
        };
        journal.lose(std::mem::take(&mut self.lost_events));
        self.journal = Some(journal);
        Ok(resumed)
    }

    fn set_aside(&self, damage: &BadInput, warnings: &mut Vec<BadInput>) -> Result<(), BadInput> {
        let target = aside::set_aside(&self.folder, self.size_limit).map_err(|error| {
            let failure = failed(&self.folder, "set aside", &error);
            BadInput::new(damage, format_args!("and the journal {}", failure.cause()))
        })?;
        let cause = format!("holds the damaged journal, which was set aside: {damage}");
        warnings.push(BadInput::new(target.display(), cause));
        Ok(())
    }

    fn require_in_place(&mut self) -> Result<(), BadInput> {
        let Some(gone) = self.journal.take_if(|journal| !journal.is_in_place()) else {
            return Ok(());
        };
        self.lost_events += gone.unwritten_events;
        self.losses += 1;
        Err(BadInput::new(self.folder.display(), "was deleted, moved or cut while in use"))
    }

    /// See [`Journal::record`].
    pub fn record(&mut self, now: Now, event: &Event, decisions: &[Decision]) {
        match &mut self.journal {
            Some(journal) => journal.record(now, event, decisions),
            None => self.lost_events += 1,
        }
    }

    /// See [`Journal::lose`].
    pub fn lose(&mut self, events: u64) {
        match &mut self.journal {
            Some(journal) => journal.lose(events),
            None => self.lost_events += events,
        }
    }

    /// See [`Journal::commit_with`].
    pub fn commit_with(
        &mut self,
        now: Now,
        state: impl FnOnce() -> Option<Checkpoint>,
    ) -> io::Result<()> {
        self.require_in_place().map_err(io::Error::other)?;
        self.journal.as_mut().ok_or_else(not_open)?.commit_with(now, state)
    }

    /// See [`Journal::close`].
    pub fn close(mut self) -> io::Result<()> {
        self.require_in_place().map_err(io::Error::other)?;
        self.journal.ok_or_else(not_open)?.close()
    }

    pub fn size_bytes(&self) -> u64 {
        self.journal.as_ref().map_or(0, Journal::size_bytes)
    }

    /// How many damaged journals lay in the folder at the last check.
    pub fn journals_set_aside(&self) -> usize {
        self.set_aside
    }

    /// How often files have gone while the journal was open.
    pub fn losses(&self) -> u64 {
        self.losses
    }
}
