use ebbtide_engine::{Instant, Now, Span};
use ebbtide_remote::{duration, span, wall_time};

/// The engine's two clocks.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: tokio::time::Instant,
    reading_at_start: Instant,
}

impl Clock {
    /// Goes on from where an earlier process stopped. Only the wall clock knows how long ago.
    pub(crate) fn after(last: Option<Now>) -> Self {
        let resume = |last: Now| last.instant + (wall_time() - last.wall).max(Span::ZERO);
        Self {
            started: tokio::time::Instant::now(),
            reading_at_start: last.map_or(Instant::ZERO, resume),
        }
    }

    pub(crate) fn now(self) -> Now {
        Now { instant: self.reading_at_start + span(self.started.elapsed()), wall: wall_time() }
    }

    pub(crate) fn moment_of(self, instant: Instant) -> tokio::time::Instant {
        // No wait is that long, and a longer one might not fit the system's clock.
        const A_YEAR: Span = Span::from_secs(365 * 86_400);
        let now = tokio::time::Instant::now();
        let due = self.started.checked_add(duration(instant - self.reading_at_start));
        due.unwrap_or(now + duration(A_YEAR))
    }
}

/// Never ends, for `None`.
pub(crate) async fn sleep_until(moment: Option<tokio::time::Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
