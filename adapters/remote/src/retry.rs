use std::time::Duration;

use crate::{Effect, Fault, random};

/// How long reads may lag behind a write that did go through.
const TIME_TO_SHOW: Duration = Duration::from_secs(2);
/// A server's `Retry-After` is capped at this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Pauses that double, with jitter so that callers that failed together do not retry together.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: Duration::from_millis(400), longest }
    }

    pub async fn pause(&mut self) {
        self.pause_at_least(Duration::ZERO).await;
    }

    /// Also waits for as long as the server asked, and up to half as long again.
    pub async fn pause_after(&mut self, fault: &Fault) {
        self.pause_at_least(fault.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER)).await;
    }

    async fn pause_at_least(&mut self, least: Duration) {
        let percent = (random() % 51) as u32;
        let own = self.next * (50 + percent) / 100;
        tokio::time::sleep(own.max(least * (100 + percent) / 100)).await;
        self.next = (self.next * 2).min(self.longest);
    }
}

/// Tries up to six times, over some ten seconds unless the server asks for longer pauses. An attempt
/// that writes must first look whether an earlier one went through. If one may have, the
/// fault's effect is [`Effect::Unknown`].
pub async fn retry<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Fault>
where
    F: Future<Output = Result<T, Fault>>,
{
    let (mut backoff, mut may_have_taken_effect) = (Backoff::up_to(Duration::from_secs(8)), false);
    let mut tries_left = 6;
    loop {
        let mut fault = match attempt().await {
            Ok(value) => return Ok(value),
            Err(fault) => fault,
        };
        may_have_taken_effect |= fault.effect == Effect::Unknown;
        tries_left -= 1;
        if fault.effect == Effect::Refused || tries_left == 0 {
            if may_have_taken_effect {
                fault.effect = Effect::Unknown;
            }
            return Err(fault);
        }
        tracing::debug!("will try again: {fault}");
        backoff.pause_after(&fault).await;
        if fault.effect == Effect::Unknown {
            tokio::time::sleep(TIME_TO_SHOW).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn outcome(effects: &[Effect]) -> (Result<(), Effect>, usize) {
        let mut tries = 0;
        let result = retry(|| {
            tries += 1;
            std::future::ready(effects.get(tries - 1).map_or(Ok(()), |&e| Err(Fault::new(e, ""))))
        });
        (result.await.map_err(|fault| fault.effect), tries)
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_ends_the_retries_but_keeps_an_earlier_unknown_effect() {
        use Effect::{Deferred, Refused, Unknown};
        assert_eq!(outcome(&[Deferred, Unknown]).await, (Ok(()), 3));
        assert_eq!(outcome(&[Deferred, Refused]).await, (Err(Refused), 2));
        assert_eq!(outcome(&[Unknown, Refused]).await, (Err(Unknown), 2));
        assert_eq!(outcome(&[Deferred; 9]).await, (Err(Deferred), 6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_is_as_long_as_the_server_asks_with_jitter_and_within_a_limit() {
        let pause = async |seconds| {
            let mut fault = Fault::from_status(429, "");
            fault.retry_after = Some(Duration::from_secs(seconds));
            let start = tokio::time::Instant::now();
            Backoff::up_to(Duration::from_secs(1)).pause_after(&fault).await;
            start.elapsed().as_millis()
        };
        let mut pauses = std::collections::BTreeSet::new();
        for _ in 0..20 {
            pauses.insert(pause(10).await);
        }
        assert!(pauses.len() > 1 && pauses.iter().all(|millis| (10_000..=15_001).contains(millis)));
        assert!((60_000..=90_001).contains(&pause(u64::MAX).await));
    }
}
