use ebbtide_engine::{Instant, Now, Span};
use ebbtide_remote::{duration, span, wall_time};

/// The engine's two clocks.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: tokio::time::Instant,
    reading_at_start: Instant,
    last_event: Instant,
}

impl Clock {
    /// Goes on from where an earlier process stopped. Only the wall clock knows how long ago.
    pub(crate) fn after(last: Option<Now>) -> Self {
        let resume = |last: Now| last.instant + (wall_time() - last.wall).max(Span::ZERO);
        Self {
            started: tokio::time::Instant::now(),
            reading_at_start: last.map_or(Instant::ZERO, resume),
            last_event: last.map_or(Instant::ZERO, |last| last.instant),
        }
    }

    pub(crate) fn now(self) -> Now {
        Now { instant: self.instant(), wall: wall_time() }
    }

    pub(crate) fn instant(self) -> Instant {
        self.reading_at_start + span(self.started.elapsed())
    }

    /// A timer that is only a moment late counts as on time. Otherwise a period of two scans would
    /// miss the second by a millisecond as often as not, and last for three.
    pub(crate) fn read_for_event(&mut self, timer: Option<Instant>) -> Now {
        let now = on_the_beat(self.now(), timer.map(|due| due.max(self.last_event)));
        self.last_event = now.instant;
        now
    }

    pub(crate) fn moment_of(self, instant: Instant) -> tokio::time::Instant {
        // No wait is that long, and a longer one might not fit the system's clock.
        const A_YEAR: Span = Span::from_secs(365 * 86_400);
        let now = tokio::time::Instant::now();
        let due = self.started.checked_add(duration(instant - self.reading_at_start));
        due.unwrap_or(now + duration(A_YEAR))
    }
}

fn on_the_beat(now: Now, due: Option<Instant>) -> Now {
    const A_MOMENT: Span = Span::from_millis(100);
    match due.filter(|&due| (Span::ZERO..=A_MOMENT).contains(&(now.instant - due))) {
        Some(due) => Now { instant: due, wall: now.wall + (due - now.instant) },
        None => now,
    }
}

/// Sleeps for ever if there is no `moment`.
pub(crate) async fn sleep_until(moment: Option<tokio::time::Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_engine::WallTime;

    use super::*;

    #[test]
    fn only_a_timer_that_is_a_moment_late_is_put_back() {
        let at = |millis| Now {
            instant: Instant::from_millis(millis),
            wall: WallTime::from_millis(millis + 7),
        };
        let read = [4999, 5002, 5101].map(|millis| on_the_beat(at(millis), Some(at(5000).instant)));
        assert_eq!(read, [at(4999), at(5000), at(5101)]);
    }
}
