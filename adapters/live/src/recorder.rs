//! Writes the journal on another thread, so that a slow disk holds up nothing for long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_engine::{Decision, Engine, Event, Now};
use ebbtide_journal::Resumed;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use crate::clock::sleep_until;
use crate::journal_writer::{CHECK_INTERVAL, JournalWriter, Opening};
use crate::metrics::Metrics;

/// The longest that a request waits for the disk.
const SYNC_TIMEOUT: Duration = Duration::from_secs(1);
/// Events that cause no request are gathered for this long, to share one sync.
const BATCH_WINDOW: Duration = Duration::from_millis(200);
/// A backlog of more unwritten events than this is dropped, to bound the memory that it takes.
const MAX_BACKLOG: usize = 200_000;

pub(crate) struct Recorder {
    /// `None` while `writing` has the journal, and in a process without one.
    journal: Option<JournalWriter>,
    writing: Option<JoinHandle<JournalWriter>>,
    batch: Batch,
    /// When `batch` should go to the disk, even if it is empty: the folder is checked then too.
    due: Instant,
    /// Requests, with the time at which they stop waiting for the disk. The first `held_for_writing` wait for `writing`.
    held: VecDeque<(Instant, Decision)>,
    held_for_writing: usize,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Batch {
    entries: Vec<(Now, Event, Vec<Decision>)>,
    lost: u64,
}

impl Recorder {
    /// Waits a limited time for the journal to open. The engine starts empty if it opens later.
    ///
    /// Call [`Self::flush`] before the first event, for the starting checkpoint.
    pub(crate) async fn take_over(
        opening: Option<Opening>,
        metrics: Arc<Metrics>,
    ) -> (Self, Option<Resumed>) {
        let mut recorder = Self {
            journal: None,
            writing: None,
            batch: Batch::default(),
            due: Instant::now(),
            held: VecDeque::new(),
            held_for_writing: 0,
            metrics,
        };
        let Some(opening) = opening else { return (recorder, None) };
        let (mut task, timeout) = opening.hand_over();
        let Ok(mut opened) = tokio::time::timeout(timeout, &mut task).await else {
            tracing::error!("the journal is slow to open, so this process starts without it");
            recorder.metrics.set_journal_unwritable(true);
            recorder.writing = Some(task);
            return (recorder, None);
        };
        let resumed = opened.as_mut().ok().and_then(|journal| journal.resumed.take());
        recorder.take_back(opened.ok());
        (recorder, resumed)
    }

    /// The requests among `decisions` come back from [`Self::released`].
    pub(crate) fn record(&mut self, now: Now, event: Event, decisions: Vec<Decision>) {
        let (moment, is_recording) =
            (Instant::now(), self.journal.is_some() || self.writing.is_some());
        let timeout = if is_recording { SYNC_TIMEOUT } else { Duration::ZERO };
        let requests = decisions.iter().filter(|decision| decision.id.is_some());
        self.held.extend(requests.map(|request| (moment + timeout, request.clone())));
        // A request for a notice does not wait. Nor do earlier ones, so that cloud writes keep their order.
        if decisions.iter().any(|decision| decision.id.is_some() && decision.is_urgent()) {
            self.held.iter_mut().for_each(|(end, _)| *end = moment.min(*end));
        }
        if !is_recording {
            return;
        }
        let due =
            if self.held.len() > self.held_for_writing { moment } else { moment + BATCH_WINDOW };
        self.due = self.due.min(due);
        if self.batch.lost > 0 || self.batch.entries.len() >= MAX_BACKLOG {
            self.batch.lost += 1 + std::mem::take(&mut self.batch.entries).len() as u64;
            self.metrics.set_journal_unwritable(true);
        } else {
            self.batch.entries.push((now, event, decisions));
        }
    }

    pub(crate) fn holds_requests(&self) -> bool {
        !self.held.is_empty()
    }

    /// Starts a write, if one is due. `engine` has handled every recorded event.
    pub(crate) fn flush(&mut self, now: Now, engine: &Engine) {
        let is_due = self.due <= Instant::now();
        let Some(mut journal) = self.journal.take_if(|_| is_due) else { return };
        let batch = std::mem::take(&mut self.batch);
        let state = journal.wants_state.then(|| engine.checkpoint());
        self.due = Instant::now() + CHECK_INTERVAL;
        self.held_for_writing = self.held.len();
        self.writing = Some(spawn_blocking(move || {
            batch.add_to(&mut journal);
            journal.commit(now, state);
            journal
        }));
    }

    /// Waits for the requests that may now be carried out. It ends with none when a write is due.
    pub(crate) async fn released(&mut self) -> Vec<Decision> {
        let next_timeout = self.held.front().map(|(end, _)| *end);
        let due = self.journal.is_some().then_some(self.due);
        let written = async {
            match &mut self.writing {
                Some(writing) => writing.await,
                None => std::future::pending().await,
            }
        };
        let count = tokio::select! {
            written = written => {
                self.take_back(written.ok());
                self.held_for_writing
            }
            () = sleep_until(next_timeout) => {
                self.held.partition_point(|(end, _)| *end <= Instant::now())
            }
            () = sleep_until(due) => 0,
        };
        self.held_for_writing = self.held_for_writing.saturating_sub(count);
        self.held.drain(..count).map(|(_, request)| request).collect()
    }

    fn take_back(&mut self, journal: Option<JournalWriter>) {
        self.writing = None;
        self.journal = journal;
        let Some(journal) = &mut self.journal else {
            tracing::error!("the journal's writer has crashed; nothing more is recorded");
            return self.metrics.set_journal_unwritable(true);
        };
        // The engine runs by now, so an earlier one's state only takes up memory.
        journal.resumed = None;
        if journal.wants_state {
            self.due = self.due.min(Instant::now());
        }
    }

    pub(crate) async fn close(mut self) {
        if let Some(writing) = self.writing.take() {
            self.take_back(writing.await.ok());
        }
        let Some(mut journal) = self.journal else { return };
        let closing = spawn_blocking(move || {
            self.batch.add_to(&mut journal);
            journal.keeper.close()
        });
        if let Ok(Err(error)) = closing.await {
            tracing::error!("the journal's last events were not written: {error}");
        }
    }
}

impl Batch {
    fn add_to(self, journal: &mut JournalWriter) {
        if self.lost > 0 {
            journal.keeper.lose(self.lost);
        }
        for (now, event, decisions) in &self.entries {
            journal.keeper.record(*now, event, decisions);
        }
    }
}
