//! Time, which reaches the engine only on events.

use core::fmt;
use core::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

macro_rules! milliseconds {
    ($(#[$doc:meta] $name:ident),*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(i64);

        impl $name {
            pub const ZERO: Self = Self(0);

            pub const fn from_millis(millis: i64) -> Self {
                Self(millis)
            }

            pub const fn millis(self) -> i64 {
                self.0
            }
        }

        impl Add<Span> for $name {
            type Output = Self;
            fn add(self, span: Span) -> Self {
                Self(self.0.saturating_add(span.0))
            }
        }

        impl Sub for $name {
            type Output = Span;
            fn sub(self, earlier: Self) -> Span {
                Span(self.0.saturating_sub(earlier.0))
            }
        }
    )*};
}

milliseconds! {
    /// A length of time.
    Span,
    /// A reading of the monotonic clock, on which every wait is measured.
    Instant,
    /// Unix time, for timestamps that other processes read. It may jump.
    WallTime
}

impl Sub<Span> for Instant {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Span {
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Multiplies by a fraction. A denominator below 1 counts as 1.
    pub fn times(self, numerator: i64, denominator: i64) -> Self {
        let denominator = denominator.max(1);
        Self(self.0.checked_mul(numerator).map(|product| product / denominator).unwrap_or_else(
            || {
                let exact = i128::from(self.0) * i128::from(numerator) / i128::from(denominator);
                exact.clamp(i64::MIN.into(), i64::MAX.into()) as i64
            },
        ))
    }
}

/// The two largest units, such as `1h30m` or `2.5s`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(u64, &str); 4] =
            [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let millis = self.0.unsigned_abs();
        let sign = if self.0 < 0 { "-" } else { "" };
        for ((large, unit), (small, next)) in UNITS.into_iter().zip(&UNITS[1..]) {
            match (millis / large, millis % large / small) {
                (0, _) => {}
                (whole, 0) => return write!(f, "{sign}{whole}{unit}"),
                (whole, rest) => return write!(f, "{sign}{whole}{unit}{rest}{next}"),
            }
        }
        match (millis / 1000, millis % 1000) {
            (0, 1..) => write!(f, "{sign}{millis}ms"),
            (seconds, 0..100) => write!(f, "{sign}{seconds}s"),
            (seconds, rest) => write!(f, "{sign}{seconds}.{}s", rest / 100),
        }
    }
}

impl Instant {
    /// It runs for every event, and `flatten().min()` takes several times as long.
    #[inline]
    pub fn earliest<const N: usize>(times: [Option<Self>; N]) -> Option<Self> {
        const NEVER: Instant = Instant::from_millis(i64::MAX);
        let earliest =
            times.iter().fold(NEVER, |earliest, time| earliest.min(time.unwrap_or(NEVER)));
        (earliest != NEVER || times.contains(&Some(NEVER))).then_some(earliest)
    }
}

/// Sets `time` to `other`, unless it is already earlier.
pub(crate) fn earlier(time: &mut Option<Instant>, other: Instant) {
    *time = Some(time.map_or(other, |time| time.min(other)));
}

/// When an event happened, by both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub instant: Instant,
    pub wall: WallTime,
}

impl Now {
    /// Like [`Self::instant_of`], but for a time that may be in the future.
    pub(crate) fn instant_at(self, time: WallTime) -> Instant {
        self.instant + (time - self.wall)
    }

    /// Converts a timestamp to the monotonic clock. Callers do this once, so that later clock jumps
    /// cannot shorten a wait. A timestamp in the future counts as now.
    pub(crate) fn instant_of(self, stamp: WallTime) -> Instant {
        Instant(self.instant.0.saturating_sub((self.wall - stamp).0.max(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::ToString;

    #[test]
    fn spans_print_their_two_largest_units() {
        for (millis, text) in [
            (0, "0s"),
            (40, "40ms"),
            (2500, "2.5s"),
            (120_000, "2m"),
            (5_430_000, "1h30m"),
            (90_000_000, "1d1h"),
        ] {
            assert_eq!(Span::from_millis(millis).to_string(), text);
        }
    }
}
