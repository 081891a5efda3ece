//! Levels over time, in buckets that widen so that their number stays small.

const MOST_BUCKETS: usize = 3000;
const FIRST_WIDTH_MS: i64 = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Series<const N: usize> {
    pub levels: [f64; N],
    /// Milliseconds from the start.
    pub now: i64,
    pub width: i64,
    /// For each level, its integral and its peak.
    buckets: Vec<[(f64, f64); N]>,
}

impl<const N: usize> Default for Series<N> {
    fn default() -> Self {
        Self { levels: [0.0; N], now: 0, width: FIRST_WIDTH_MS, buckets: Vec::new() }
    }
}

impl<const N: usize> Series<N> {
    /// The levels have held since the last call.
    pub(crate) fn advance(&mut self, to: i64) {
        while to / self.width >= MOST_BUCKETS as i64 {
            let join = |pair: &[[(f64, f64); N]]| {
                std::array::from_fn(|at| {
                    pair.iter()
                        .fold((0.0, 0.0), |(sum, peak), own| (sum + own[at].0, own[at].1.max(peak)))
                })
            };
            (self.buckets, self.width) =
                (self.buckets.chunks(2).map(join).collect(), 2 * self.width);
        }
        while self.now < to {
            let position = self.now / self.width;
            let end = to.min((position + 1) * self.width);
            self.buckets.resize(position as usize + 1, [(0.0, 0.0); N]);
            for ((sum, peak), level) in self.buckets[position as usize].iter_mut().zip(self.levels)
            {
                (*sum, *peak) = (*sum + level * (end - self.now) as f64, peak.max(level));
            }
            self.now = end;
        }
    }

    /// In `unit`s, to two places.
    pub(crate) fn means(&self, level: usize, unit: f64) -> Vec<f64> {
        let length = |position: i64| (self.now - position * self.width).min(self.width) as f64;
        (0..)
            .zip(&self.buckets)
            .map(|(position, own)| {
                (own[level].0 / length(position) / unit * 100.0).round().abs() / 100.0
            })
            .collect()
    }

    pub(crate) fn peaks(&self, level: usize) -> Vec<f64> {
        self.buckets.iter().map(|own| own[level].1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wider_buckets_keep_the_means_and_the_peaks() {
        let mut series = Series::<1> { levels: [8.0], ..Series::default() };
        series.advance(1000);
        series.levels = [2.0];
        series.advance(7_001_000);
        let means = series.means(0, 1.0);
        assert_eq!((series.width, means.len(), means[0], means[1750]), (4000, 1751, 3.5, 2.0));
        assert_eq!(series.peaks(0)[..2], [8.0, 2.0]);
    }
}
