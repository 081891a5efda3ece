//! Whether this process may write, and how fast.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::{Fault, lock};

/// The right to change the cluster and the cloud. Its clones change with it. It starts withheld.
#[derive(Clone, Debug, Default)]
pub struct Permit(Arc<Mutex<Term>>);

#[derive(Clone, Copy, Debug, Default)]
enum Term {
    #[default]
    Withheld,
    Until(Instant),
    Open,
}

impl Permit {
    pub fn grant(&self) {
        *lock(&self.0) = Term::Open;
    }

    pub fn grant_until(&self, end: Instant) {
        *lock(&self.0) = Term::Until(end);
    }

    pub fn withdraw(&self) {
        *lock(&self.0) = Term::Withheld;
    }

    pub fn is_valid(&self) -> bool {
        match *lock(&self.0) {
            Term::Withheld => false,
            Term::Until(end) => Instant::now() < end,
            Term::Open => true,
        }
    }
}

/// Checks the permit and the rate limit for each write to one system, just before it is sent.
#[derive(Debug)]
pub struct Gate {
    permit: Permit,
    spacing: Duration,
    /// How far `next` may run ahead of now before a write must wait.
    burst: Duration,
    next: Mutex<Instant>,
}

impl Gate {
    /// Lets `per_second` writes through, after a burst of twice as many.
    pub fn new(permit: Permit, per_second: u32) -> Self {
        let spacing = Duration::from_secs(1) / per_second.max(1);
        let burst = Duration::from_secs(2) - spacing;
        Self { permit, spacing, burst, next: Mutex::new(Instant::now()) }
    }

    pub async fn pass(&self) -> Result<(), Fault> {
        let now = Instant::now();
        let wait = {
            let mut next = lock(&self.next);
            let turn = now.max(*next);
            *next = turn + self.spacing;
            (turn - now).saturating_sub(self.burst)
        };
        if !wait.is_zero() {
            sleep_until(now + wait).await;
        }
        match self.permit.is_valid() {
            true => Ok(()),
            false => Err(Fault::refused("this process is not the leader, or is a dry run")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn writes_are_spaced_after_a_burst_and_stop_with_the_permit() {
        let (permit, start) = (Permit::default(), Instant::now());
        permit.grant_until(start + Duration::from_millis(1200));
        let gate = Gate::new(permit, 2);
        let mut passed = Vec::new();
        while gate.pass().await.is_ok() {
            passed.push(start.elapsed().as_millis());
        }
        assert_eq!(passed, [0, 0, 0, 0, 500, 1000]);
    }
}
