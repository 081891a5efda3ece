//! The `daily` and `weekly` factors of a generator or a service.

use ebbtide_formats::input::{BadInput, Field};

const DAY: i64 = 86_400_000;
/// Monday 1970-01-05.
const FIRST_MONDAY: i64 = 4 * DAY;

/// Factors for equal parts of a period.
#[derive(Clone, Debug)]
pub(super) struct Cycle {
    factors: Vec<f64>,
    period: i64,
}

impl Cycle {
    pub(super) fn daily(factors: Option<Vec<f64>>, parent: Field<'_>) -> Result<Self, BadInput> {
        Self::new(factors, parent.get("daily"), DAY)
    }

    pub(super) fn weekly(factors: Option<Vec<f64>>, parent: Field<'_>) -> Result<Self, BadInput> {
        Self::new(factors, parent.get("weekly"), 7 * DAY)
    }

    fn new(factors: Option<Vec<f64>>, field: Field<'_>, period: i64) -> Result<Self, BadInput> {
        let factors = factors.unwrap_or(vec![1.0]);
        if factors.is_empty() || factors.len() > 1440 || period % factors.len() as i64 != 0 {
            return Err(field.expected(
                "factors for equal parts of the period, such as 24 for a day or 7 for a week",
            ));
        }
        Ok(Self { factors, period })
    }

    pub(super) fn peak(&self) -> f64 {
        self.factors.iter().copied().fold(0.0, f64::max)
    }

    fn step(&self) -> i64 {
        self.period / self.factors.len() as i64
    }

    /// The factor at a Unix time, and the milliseconds for which it still holds.
    pub(super) fn at(&self, wall: i64) -> (f64, i64) {
        let phase = (wall - FIRST_MONDAY).rem_euclid(self.period);
        (self.factors[(phase / self.step()) as usize], self.step() - phase % self.step())
    }

    /// The same with a straight line from the middle of each part to that of the next.
    pub(super) fn smoothly_at(&self, wall: i64) -> f64 {
        let (earlier, left) = self.at(wall - self.step() / 2);
        let (later, _) = self.at(wall - self.step() / 2 + self.step());
        later + (earlier - later) * left as f64 / self.step() as f64
    }
}
