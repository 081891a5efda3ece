//! Opens and checks the journal off the event loop's thread, and reports its state in logs and metrics.
//! No fault of the journal is an error of the process.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_engine::{Checkpoint, Now};
use ebbtide_journal::{Keeper, Resumed};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use crate::metrics::Metrics;

/// How often the folder is checked, and a journal that is not open is tried again.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a start waits for the journal. An agent may have a notice to serve.
const CONTROLLER_OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const AGENT_OPEN_TIMEOUT: Duration = Duration::from_secs(2);

/// The journal and its state of health. Every method blocks on the disk.
pub(crate) struct JournalWriter {
    pub keeper: Keeper,
    /// Where an earlier process left off.
    pub resumed: Option<Resumed>,
    /// Whether the next commit needs the engine's checkpoint.
    pub wants_state: bool,
    next_check: Instant,
    is_failing: bool,
    metrics: Arc<Metrics>,
}

impl JournalWriter {
    pub(crate) fn commit(&mut self, now: Now, state: Option<Checkpoint>) {
        if self.next_check <= Instant::now() {
            self.check();
        }
        let mut wants_state = false;
        let result = self.keeper.commit_with(now, || {
            wants_state = state.is_none();
            state
        });
        self.wants_state = wants_state;
        self.report(result);
    }

    /// Returns whether the journal is open.
    fn check(&mut self) -> bool {
        let mut warnings = Vec::new();
        let result = self.keeper.check(&mut warnings);
        self.next_check = Instant::now() + CHECK_INTERVAL;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.metrics.set_journals_set_aside(self.keeper.journals_set_aside());
        match result {
            Ok(resumed) => {
                self.resumed = resumed.or(self.resumed.take());
                true
            }
            Err(error) => {
                self.report(Err(error));
                false
            }
        }
    }

    fn report(&mut self, result: Result<(), impl Display>) {
        match (&result, self.is_failing) {
            (Err(error), false) => tracing::error!(
                "the journal cannot be written, and will have a gap: {error}; all else goes on; check --journal, and that its disk has space for --journal-size"
            ),
            (Ok(()), true) => tracing::info!("the journal is being written again"),
            _ => {}
        }
        self.is_failing = result.is_err();
        let Metrics { journal_bytes, journal_losses, .. } = &*self.metrics;
        journal_bytes.set(i64::try_from(self.keeper.size_bytes()).unwrap_or(i64::MAX));
        journal_losses.inc_by(self.keeper.losses().saturating_sub(journal_losses.get()));
        self.metrics.set_journal_unwritable(self.is_failing);
    }
}

/// Holds and checks the journal until the engine runs, which for a standby may be weeks.
pub(crate) struct Opening {
    task: JoinHandle<JournalWriter>,
    stop: oneshot::Sender<()>,
    timeout: Duration,
}

impl Opening {
    pub(crate) fn start(keeper: Keeper, metrics: Arc<Metrics>, is_agent: bool) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let mut writer = JournalWriter {
            keeper,
            resumed: None,
            wants_state: true,
            next_check: Instant::now(),
            is_failing: false,
            metrics,
        };
        let task = tokio::spawn(async move {
            loop {
                let checking = spawn_blocking(move || {
                    if writer.check() {
                        writer.report(Ok::<(), &str>(()));
                    }
                    writer
                });
                writer = match checking.await.map_err(|error| error.try_into_panic()) {
                    Ok(writer) => writer,
                    Err(Ok(panic)) => std::panic::resume_unwind(panic),
                    // The runtime is shutting down.
                    Err(Err(_)) => std::future::pending().await,
                };
                if tokio::time::timeout(CHECK_INTERVAL, &mut stopped).await.is_ok() {
                    return writer;
                }
            }
        });
        Self {
            task,
            stop,
            timeout: if is_agent { AGENT_OPEN_TIMEOUT } else { CONTROLLER_OPEN_TIMEOUT },
        }
    }

    /// The task that ends with the journal, and how long it is worth waiting for.
    pub(crate) fn hand_over(self) -> (JoinHandle<JournalWriter>, Duration) {
        drop(self.stop);
        (self.task, self.timeout)
    }
}
