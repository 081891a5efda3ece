//! Writing a journal: durable batches, checkpoints, a size limit, and gaps.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ebbtide_engine::{Checkpoint, Decision, Engine, Event, Instant, Now, Span};
use ebbtide_formats::input::BadInput;

use crate::codec::Encoder;
use crate::entry::{Cause, Entry, Recorded};
use crate::folder::{self, failed, segment_name, segment_paths};
use crate::frame::{Header, encode_frame};
use crate::head::Head;
use crate::history::History;
use crate::{ENGINE_VERSION, aside};

/// With this many segments, trimming keeps at least seven eighths of the size limit.
const SEGMENTS_WITHIN_LIMIT: u64 = 8;
/// Explaining a moment replays one segment, so none may grow long.
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// How much of the newest history is checked on opening. All of it would delay a start too long.
const MAX_CHECKED_BYTES: u64 = 64 << 20;
/// Ending a gap takes a whole checkpoint, which is too much to try at every batch.
const GAP_RETRY: Span = Span::from_secs(10);

/// The one writer of a journal's folder.
pub struct Journal {
    folder: PathBuf,
    pub(crate) size_limit: u64,
    /// The writer holds a lock on this file.
    head_file: File,
    next_frame: u64,
    /// The oldest first; the last is being written.
    segments: VecDeque<SegmentFile>,
    /// `None` before the first commit, and in a gap.
    open: Option<OpenSegment>,
    /// The events that were recorded since the last commit that succeeded.
    pub(crate) unwritten_events: u64,
    last_try: Option<Instant>,
}

struct SegmentFile {
    path: PathBuf,
    first_frame: u64,
    bytes: u64,
}

struct OpenSegment {
    file: File,
    encoder: Encoder,
    checkpoint_bytes: u64,
}

/// Where an earlier writer left off.
#[derive(Debug)]
#[non_exhaustive]
pub struct Resumed {
    pub engine: Engine,
    /// The monotonic clock must go on from here.
    pub last: Now,
}

fn in_a_gap() -> io::Error {
    io::Error::other("the journal is in a gap, after an earlier failure")
}

impl Journal {
    /// Opens or creates a journal of about `size_limit` bytes at most. A torn tail is cut off, with
    /// a warning. Call [`Self::commit`] before the first event, to write the starting checkpoint.
    pub fn open(
        folder: &Path,
        size_limit: u64,
        warnings: &mut Vec<BadInput>,
    ) -> Result<(Self, Option<Resumed>), BadInput> {
        let mut journal = Self::lock(folder, size_limit, warnings)?;
        let resumed = journal.resume(warnings)?;
        Ok((journal, resumed))
    }

    /// Takes the folder for this writer, and reads nothing in it yet.
    pub(crate) fn lock(
        folder: &Path,
        size_limit: u64,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Self, BadInput> {
        let unusable = |error| failed(folder, "used as a journal", &error);
        fs::create_dir_all(folder).map_err(unusable)?;
        let is_foreign = |path: &Path| !path.ends_with("lost+found") && !aside::is_aside(path);
        let mut entries = folder.read_dir().map_err(unusable)?.flatten();
        if !folder.join(folder::HEAD).exists()
            && entries.any(|entry| is_foreign(&entry.path()))
            && segment_paths(folder).map_err(unusable)?.is_empty()
        {
            warnings.push(BadInput::new(
                folder.display(),
                "holds other files, and now a journal beside them",
            ));
        }
        let mut options = OpenOptions::new();
        let head_file =
            options.write(true).create(true).open(folder.join(folder::HEAD)).map_err(unusable)?;
        head_file.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(error),
            TryLockError::WouldBlock => {
                BadInput::new(folder.display(), "is a journal that another process is writing; stop that one, or use another folder")
            }
        })?;
        Ok(Self {
            folder: folder.to_owned(),
            size_limit,
            head_file,
            next_frame: 0,
            segments: VecDeque::new(),
            open: None,
            unwritten_events: 0,
            last_try: None,
        })
    }

    /// Reads the folder that [`Self::lock`] took. An error means that the journal is damaged.
    pub(crate) fn resume(
        &mut self,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Option<Resumed>, BadInput> {
        let head_path = self.folder.join(folder::HEAD);
        if Head::read(&self.folder).is_none() {
            // An empty head was made just now, or by a writer that crashed before it was written.
            if fs::metadata(&head_path).is_ok_and(|head| head.len() > 0) {
                return Err(BadInput::new(head_path.display(), "is damaged"));
            }
            if segment_paths(&self.folder).is_ok_and(|paths| paths.is_empty()) {
                return Ok(None);
            }
        }
        let history = History::open(&self.folder, warnings)?;
        let mut resumed = Resumed { engine: Engine::default(), last: Now::default() };
        let extent = history.read_segment(history.segment_count() - 1, warnings, &mut |entry| {
            resumed.last = entry.now();
            match entry {
                Entry::Checkpoint { state, .. } => resumed.engine = Engine::restore(*state),
                Entry::Event { now, event, .. } => drop(resumed.engine.handle(now, event)),
            }
            ControlFlow::Continue(())
        })?;
        for segment in &history.segments {
            let bytes = fs::metadata(&segment.path)
                .map_err(|error| failed(&segment.path, "read", &error))?
                .len();
            self.segments.push_back(SegmentFile {
                path: segment.path.clone(),
                first_frame: segment.header.first_frame,
                bytes,
            });
        }
        let mut checked_bytes = 0;
        for (position, segment) in self.segments.iter().enumerate().rev().skip(1) {
            checked_bytes += segment.bytes;
            if checked_bytes <= MAX_CHECKED_BYTES {
                history.check_closed_segment(position)?;
            }
        }
        let (Some(extent), Some(last)) = (extent, self.segments.back_mut()) else {
            return Ok(None);
        };
        // The last frames may never have been synced, and the next segment's header will count them.
        let cut = OpenOptions::new()
            .write(true)
            .open(&last.path)
            .and_then(|file| file.set_len(extent.bytes).and(file.sync_all()));
        cut.map_err(|error| failed(&last.path, "written", &error))?;
        last.bytes = extent.bytes;
        self.next_frame = extent.next_frame;
        Ok(Some(resumed))
    }

    /// Adds an event and the engine's decisions on it to the batch.
    pub fn record(&mut self, now: Now, event: &Event, decisions: &[Decision]) {
        self.unwritten_events += 1;
        if let Some(open) = &mut self.open {
            open.encoder.event(now, event, decisions.iter().map(Recorded::from).collect());
        }
    }

    /// Makes the batch durable. `engine` has handled every recorded event, and no other.
    ///
    /// After an error, such as a full disk, carry on: events are lost until a commit succeeds
    /// again, and that one marks the gap.
    pub fn commit(&mut self, now: Now, engine: &Engine) -> io::Result<()> {
        self.commit_with(now, || Some(engine.checkpoint()))
    }

    /// Begins a gap, for events that the caller had to drop.
    pub fn lose(&mut self, events: u64) {
        self.open = None;
        self.unwritten_events += events;
    }

    /// [`Self::commit`], for a writer that is not beside its engine. If `state` is called and has
    /// nothing to give, it will be asked again at the next commit.
    pub fn commit_with(
        &mut self,
        now: Now,
        state: impl FnOnce() -> Option<Checkpoint>,
    ) -> io::Result<()> {
        let Some(mut open) = self.open.take() else {
            let cause = match self.last_try {
                None if self.unwritten_events == 0 => Cause::Start,
                Some(tried) if now.instant - tried < GAP_RETRY => return Err(in_a_gap()),
                _ => Cause::Gap { lost_events: self.unwritten_events },
            };
            let state = state().ok_or_else(in_a_gap)?;
            self.last_try = Some(now.instant);
            return self.begin_segment(now, cause, &state);
        };
        self.last_try = Some(now.instant);
        let bytes = self.append(&mut open)?;
        let full_at = (self.size_limit / SEGMENTS_WITHIN_LIMIT)
            .min(MAX_SEGMENT_BYTES)
            .max(3 * open.checkpoint_bytes);
        // If no new segment can be made, nothing is lost yet: the old one goes on.
        self.open = Some(open);
        match (bytes >= full_at).then(state).flatten() {
            Some(state) => self.begin_segment(now, Cause::Routine, &state),
            None => self.trim(),
        }
    }

    /// Goes on with another engine, which has not had the events so far.
    pub fn start_over(&mut self, now: Now, engine: &Engine) -> io::Result<()> {
        self.commit_with(now, || None)?;
        self.begin_segment(now, Cause::Start, &engine.checkpoint())
    }

    /// Makes the last batch durable, and releases the folder.
    pub fn close(mut self) -> io::Result<()> {
        let mut open = self.open.take().ok_or_else(in_a_gap)?;
        self.append(&mut open)?;
        self.trim()
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Whether the folder still holds what was written. Writes to a deleted file succeed, so
    /// nothing else would tell.
    pub(crate) fn is_in_place(&self) -> bool {
        let is_at = |file: &File, path: &Path| {
            let identity = |file: fs::Metadata| (file.dev(), file.ino());
            let found = fs::metadata(path).map(identity);
            file.metadata().map(identity).is_ok_and(|own| found.is_ok_and(|found| found == own))
        };
        let has_its_bytes = |segment: &SegmentFile| {
            fs::metadata(&segment.path).is_ok_and(|file| file.len() >= segment.bytes)
        };
        let open = self.open.as_ref().zip(self.segments.back());
        is_at(&self.head_file, &self.folder.join(folder::HEAD))
            && open.is_none_or(|(open, segment)| is_at(&open.file, &segment.path))
            && self.segments.iter().all(has_its_bytes)
    }

    /// Returns the segment's size.
    fn append(&mut self, open: &mut OpenSegment) -> io::Result<u64> {
        let Some(segment) = self.segments.back_mut() else { return Ok(0) };
        if open.encoder.bytes.is_empty() {
            return Ok(segment.bytes);
        }
        let frame = encode_frame(self.next_frame, &open.encoder.bytes)?;
        if let Err(error) = open.file.write_all(&frame).and_then(|()| open.file.sync_data()) {
            // Readers skip a torn tail, so a failure to cut it off is harmless.
            let _ = open.file.set_len(segment.bytes);
            return Err(error);
        }
        open.encoder.bytes.clear();
        segment.bytes += frame.len() as u64;
        self.next_frame += 1;
        self.unwritten_events = 0;
        Ok(segment.bytes)
    }

    /// The segment gets its name only once its checkpoint is durable.
    fn begin_segment(&mut self, now: Now, cause: Cause, state: &Checkpoint) -> io::Result<()> {
        let mut encoder = Encoder::default();
        encoder.checkpoint(now, cause, ENGINE_VERSION, state);
        let first_frame = self.next_frame;
        let mut start = Header::new(first_frame, now.wall).encode();
        start.extend(encode_frame(first_frame, &std::mem::take(&mut encoder.bytes))?);

        let draft = self.folder.join(folder::DRAFT);
        let path = self.folder.join(segment_name(first_frame));
        let written = File::create(&draft).and_then(|mut file| {
            file.write_all(&start)?;
            file.sync_data()?;
            fs::rename(&draft, &path).map(|()| file)
        });
        let file = written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let bytes = start.len() as u64;
        self.segments.push_back(SegmentFile { path, first_frame, bytes });
        self.open = Some(OpenSegment { file, encoder, checkpoint_bytes: bytes });
        self.next_frame = first_frame + 1;
        self.unwritten_events = 0;
        File::open(&self.folder)?.sync_all()?;
        self.trim()
    }

    /// Drops the oldest segments past the size limit, and brings the head up to date.
    fn trim(&mut self) -> io::Result<()> {
        let mut dropped = Vec::new();
        while self.segments.len() > 1 && self.size_bytes() > self.size_limit {
            dropped.extend(self.segments.pop_front());
        }
        let first_frame = self.segments.front().map_or(0, |segment| segment.first_frame);
        Head { first_frame, next_frame: self.next_frame }.write(&mut self.head_file)?;
        if !dropped.is_empty() {
            self.head_file.sync_data()?;
        }
        dropped.into_iter().try_for_each(|segment| fs::remove_file(segment.path))
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_engine::WallTime;

    use super::*;

    #[test]
    fn events_that_could_not_be_written_are_marked_as_a_gap() {
        let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let at = |seconds| Now {
            instant: Instant::ZERO + Span::from_secs(seconds),
            wall: WallTime::ZERO,
        };
        let (mut journal, _) = Journal::open(folder.path(), 1 << 20, &mut Vec::new()).unwrap();
        journal.commit(at(0), &engine).unwrap();
        let mut outcomes = Vec::new();
        for seconds in [1, 2, 3, 20, 21] {
            if seconds == 2 {
                // A handle that refuses writes, as a full disk does.
                journal.open.as_mut().unwrap().file =
                    File::open(&journal.segments[0].path).unwrap();
            }
            journal.record(at(seconds), &Event::Timer, &[]);
            outcomes.push(journal.commit(at(seconds), &engine).is_ok());
        }
        assert_eq!(outcomes, [true, false, false, true, true]);

        let (mut warnings, mut read) = (Vec::new(), Vec::new());
        let history = History::open(folder.path(), &mut warnings).unwrap();
        let result = history.read(0..history.segment_count(), &mut warnings, |entry| {
            let cause =
                if let Entry::Checkpoint { cause, .. } = entry { Some(cause) } else { None };
            read.push((entry.now().instant.millis() / 1000, cause));
            ControlFlow::Continue(())
        });
        assert_eq!((result, warnings), (Ok(()), Vec::new()));
        assert_eq!(
            read,
            [
                (0, Some(Cause::Start)),
                (1, None),
                (20, Some(Cause::Gap { lost_events: 3 })),
                (21, None)
            ]
        );
    }
}
