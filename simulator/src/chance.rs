//! Seeded streams and the distributions drawn from them.
//!
//! The formulas are written out on `libm`, because the standard library's `exp` and `ln` differ
//! between platforms.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) struct Stream(ChaCha8Rng);

impl Stream {
    /// The stream for one `purpose` of one `owner`, such as a group's boot times.
    pub(crate) fn new(seed: u64, purpose: &str, owner: &str) -> Self {
        let name = purpose.bytes().chain([0]).chain(owner.bytes());
        let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        generator.set_stream(name.fold(0xcbf2_9ce4_8422_2325, fnv));
        Self(generator)
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Between 0 and 1, and never either.
    pub(crate) fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    pub(crate) fn exponential(&mut self, mean: f64) -> f64 {
        -mean * libm::log(self.uniform())
    }

    fn normal(&mut self) -> f64 {
        let radius = libm::sqrt(self.exponential(2.0));
        radius * libm::cos(std::f64::consts::TAU * self.uniform())
    }

    /// One of `choices`, which are not empty, by weight.
    pub(crate) fn pick<'a, T>(&mut self, choices: &'a [(f64, T)]) -> &'a T {
        let mut left = self.uniform() * choices.iter().map(|(weight, _)| weight).sum::<f64>();
        let position = choices.iter().position(|(weight, _)| {
            left -= weight;
            left < 0.0
        });
        &choices[position.unwrap_or(choices.len() - 1)].1
    }
}

/// Whole numbers, such as milliseconds or bytes, between two bounds.
#[derive(Clone, Debug)]
pub(crate) struct Distribution {
    pub curve: Curve,
    pub min: i64,
    pub max: i64,
}

#[derive(Clone, Debug)]
pub(crate) enum Curve {
    Fixed(i64),
    Uniform(f64, f64),
    Exponential(f64),
    Normal { mean: f64, deviation: f64 },
    LogNormal { median: f64, sigma: f64 },
    Choice(Vec<(f64, i64)>),
}

impl Distribution {
    pub(crate) fn fixed(value: i64) -> Self {
        Self { curve: Curve::Fixed(value), min: 0, max: i64::MAX }
    }

    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.curve, Curve::Fixed(_))
    }

    pub(crate) fn draw(&self, stream: &mut Stream) -> i64 {
        let drawn = match &self.curve {
            Curve::Fixed(value) => return *value,
            Curve::Choice(choices) => return (*stream.pick(choices)).clamp(self.min, self.max),
            // Widened by a half on each side, so that rounding favours neither end.
            Curve::Uniform(low, high) => low - 0.5 + (high - low + 1.0) * stream.uniform(),
            Curve::Exponential(mean) => stream.exponential(*mean),
            Curve::Normal { mean, deviation } => mean + deviation * stream.normal(),
            Curve::LogNormal { median, sigma } => median * libm::exp(sigma * stream.normal()),
        };
        (libm::round(drawn) as i64).clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, every stored snapshot of a seeded scenario changes too.
    #[test]
    fn streams_are_the_same_in_every_release() {
        let mut stream = Stream::new(1, "boot", "shared");
        assert_eq!(
            (stream.bits(), stream.normal().to_bits()),
            (13_227_099_594_249_529_055, 13_833_871_951_423_947_865)
        );
        assert_ne!(Stream::new(1, "boot", "a").bits(), Stream::new(1, "boot", "b").bits());
    }
}
