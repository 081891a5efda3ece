//! Writing a history as one portable file.

use std::io::{self, Write};

use ebbtide_engine::{Decision, Engine, Event, Now};

use crate::ENGINE_VERSION;
use crate::codec::Encoder;
use crate::entry::{Cause, Entry, Recorded};
use crate::frame::{Header, encode_frame};

/// A frame is large enough to compress well, and small enough to stay in the cache while it is read.
const FRAME_BYTES: usize = 256 << 10;

/// A recording that is dropped without [`Self::finish`] reads as cut short.
pub struct Recording<W> {
    file: W,
    encoder: Encoder,
    frames: u64,
}

impl<W: Write> Recording<W> {
    /// Begins with `engine` as it is now.
    pub fn begin(file: W, now: Now, engine: &Engine) -> io::Result<Self> {
        Self::begin_as(file, now, engine, ENGINE_VERSION)
    }

    /// Begins a copy of what another version of the engine decided.
    pub fn begin_as(
        mut file: W,
        now: Now,
        engine: &Engine,
        engine_version: &str,
    ) -> io::Result<Self> {
        file.write_all(&Header::new(0, now.wall).encode())?;
        let mut encoder = Encoder::default();
        encoder.checkpoint(now, Cause::Start, engine_version, &engine.checkpoint());
        Ok(Self { file, encoder, frames: 0 })
    }

    pub fn record(&mut self, now: Now, event: &Event, decisions: &[Decision]) -> io::Result<()> {
        self.encoder.event(now, event, decisions.iter().map(Recorded::from).collect());
        self.write_from(FRAME_BYTES)
    }

    /// Goes on with another engine, which has not had the events so far.
    pub fn start_over(&mut self, now: Now, engine: &Engine) -> io::Result<()> {
        self.encoder.checkpoint(now, Cause::Start, ENGINE_VERSION, &engine.checkpoint());
        self.write_from(FRAME_BYTES)
    }

    /// Copies an entry of another history.
    pub fn copy(&mut self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Checkpoint { now, cause, engine_version, state } => {
                self.encoder.checkpoint(*now, *cause, engine_version, state)
            }
            Entry::Event { now, event, decisions } => {
                self.encoder.event(*now, event, decisions.clone())
            }
        }
        self.write_from(FRAME_BYTES)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.encoder.end();
        self.write_from(0)?;
        self.file.flush()?;
        Ok(self.file)
    }

    fn write_from(&mut self, least_bytes: usize) -> io::Result<()> {
        if self.encoder.bytes.len() >= least_bytes {
            self.file.write_all(&encode_frame(self.frames, &self.encoder.bytes)?)?;
            self.encoder.bytes.clear();
            self.frames += 1;
        }
        Ok(())
    }
}
