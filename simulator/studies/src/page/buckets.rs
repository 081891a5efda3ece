//! Gauges over time, in buckets that widen so that their number stays small.

const MAX_BUCKETS: usize = 3000;
const FIRST_WIDTH_MS: i64 = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Buckets<const N: usize> {
    pub values: [f64; N],
    /// Milliseconds from the start.
    pub now: i64,
    pub width: i64,
    buckets: Vec<[Sample; N]>,
}

/// One gauge within one bucket.
#[derive(Clone, Copy, Debug, Default)]
struct Sample {
    integral: f64,
    peak: f64,
}

impl<const N: usize> Default for Buckets<N> {
    fn default() -> Self {
        Self { values: [0.0; N], now: 0, width: FIRST_WIDTH_MS, buckets: Vec::new() }
    }
}

impl<const N: usize> Buckets<N> {
    /// Advances time to `to`, with the gauges at their current values since the last call.
    pub(crate) fn advance(&mut self, to: i64) {
        while to / self.width >= MAX_BUCKETS as i64 {
            let join = |pair: &[[Sample; N]]| {
                std::array::from_fn(|at| {
                    pair.iter().fold(Sample::default(), |sum, bucket| Sample {
                        integral: sum.integral + bucket[at].integral,
                        peak: bucket[at].peak.max(sum.peak),
                    })
                })
            };
            self.buckets = self.buckets.chunks(2).map(join).collect();
            self.width *= 2;
        }
        while self.now < to {
            let position = self.now / self.width;
            let end = to.min((position + 1) * self.width);
            self.buckets.resize(position as usize + 1, [Sample::default(); N]);
            for (sample, value) in self.buckets[position as usize].iter_mut().zip(self.values) {
                sample.integral += value * (end - self.now) as f64;
                sample.peak = sample.peak.max(value);
            }
            self.now = end;
        }
    }

    /// A gauge's mean in each bucket, in `unit`s and to two decimal places.
    pub(crate) fn means(&self, gauge: usize, unit: f64) -> Vec<f64> {
        let length = |position: i64| (self.now - position * self.width).min(self.width) as f64;
        (0..)
            .zip(&self.buckets)
            .map(|(position, bucket)| {
                (bucket[gauge].integral / length(position) / unit * 100.0).round().abs() / 100.0
            })
            .collect()
    }

    pub(crate) fn peaks(&self, gauge: usize) -> Vec<f64> {
        self.buckets.iter().map(|bucket| bucket[gauge].peak).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wider_buckets_keep_the_means_and_the_peaks() {
        let mut gauges = Buckets::<1> { values: [8.0], ..Buckets::default() };
        gauges.advance(1000);
        gauges.values = [2.0];
        gauges.advance(7_001_000);
        let means = gauges.means(0, 1.0);
        assert_eq!((gauges.width, means.len(), means[0], means[1750]), (4000, 1751, 3.5, 2.0));
        assert_eq!(gauges.peaks(0)[..2], [8.0, 2.0]);
    }
}
