//! Polling at a steady pace.

use std::time::Duration;

use ebbtide_engine::model::Notice;
use ebbtide_remote::Fault;
use tokio::time::{Instant, sleep_until};

use crate::metadata::Reading;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Never returns. A slow poll is followed by the next at once, but never by a burst.
pub(crate) async fn every<F>(
    interval: Duration,
    source: &'static str,
    report: &(dyn Fn(Reading) + Send + Sync),
    poll: impl Fn() -> F,
) where
    F: Future<Output = Result<Vec<Notice>, Fault>>,
{
    loop {
        let start = Instant::now();
        report(Reading { source, result: poll().await });
        sleep_until(start + interval).await;
    }
}

pub(crate) fn no_such_source(source: &str, sources: &[&str]) -> Fault {
    Fault::refused(format_args!("{source:?} is no source of notices; expected one of {sources:?}"))
}
