//! Seeded streams and the distributions drawn from them.
//!
//! The formulas are written out on `libm`, because the standard library's `exp` and `ln` differ
//! between platforms.

use ebbtide_formats::input::{BadInput, Field};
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
    curve: Curve,
    min: i64,
    max: i64,
}

#[derive(Clone, Debug)]
enum Curve {
    Fixed(i64),
    Uniform(f64, f64),
    Exponential(f64),
    Normal { mean: f64, deviation: f64 },
    LogNormal { median: f64, sigma: f64 },
    Choice(Vec<(f64, i64)>),
}

const CURVES: [&str; 5] = ["uniform", "exponential", "normal", "lognormal", "choice"];
/// How many standard deviations the 95th percentile lies above the median.
const Z_95: f64 = 1.644_853_626_951_472_2;

impl Distribution {
    pub(crate) fn fixed(value: i64) -> Self {
        Self { curve: Curve::Fixed(value), min: 0, max: i64::MAX }
    }

    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.curve, Curve::Fixed(_))
    }

    /// Reads a plain value or a curve, each of whose values is read by `value`.
    pub(crate) fn read<'a>(
        field: Field<'a>,
        value: impl Fn(Field<'a>) -> Result<i64, BadInput>,
    ) -> Result<Self, BadInput> {
        if !field.is_map() {
            return value(field).map(Self::fixed);
        }
        field.only(&[&CURVES[..], &["min", "max"]].concat())?;
        let named: Vec<&str> =
            CURVES.into_iter().filter(|name| field.get(name).is_present()).collect();
        let [name] = named[..] else {
            return Err(field.expected(format_args!("exactly one of {}", CURVES.join(", "))));
        };
        let (min, max) = (field.get("min").or(0, &value)?, field.get("max").or(i64::MAX, &value)?);
        if max < min {
            return Err(field.get("max").expected("at least `min`"));
        }
        Ok(Self { curve: read_curve(name, field.get(name), &value)?, min, max })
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

fn read_curve<'a>(
    name: &str,
    body: Field<'a>,
    value: &impl Fn(Field<'a>) -> Result<i64, BadInput>,
) -> Result<Curve, BadInput> {
    let real = |field| value(field).map(|value| value as f64);
    match name {
        "uniform" => match body.each(real)?[..] {
            [low, high] if low <= high => Ok(Curve::Uniform(low, high)),
            _ => Err(body.expected("[lowest, highest]")),
        },
        "exponential" => Ok(Curve::Exponential(real(body.only(&["mean"])?.get("mean"))?)),
        "normal" => Ok(Curve::Normal {
            mean: real(body.only(&["mean", "stddev"])?.get("mean"))?,
            deviation: real(body.get("stddev"))?,
        }),
        "lognormal" => {
            let median = real(body.only(&["median", "p95"])?.get("median"))?;
            match real(body.get("p95"))? {
                _ if median == 0.0 => Err(body.get("median").expected("more than 0")),
                p95 if p95 < median => Err(body.get("p95").expected("at least the median")),
                p95 => Ok(Curve::LogNormal { median, sigma: libm::log(p95 / median) / Z_95 }),
            }
        }
        _ => read_weighted(body, |item| match item.is_map() {
            true => value(item.only(&["value", "weight"])?.get("value")),
            false => value(item),
        })
        .map(Curve::Choice),
    }
}

/// A list whose items may each have a `weight`, for [`Stream::pick`].
pub(crate) fn read_weighted<'a, T>(
    list: Field<'a>,
    read: impl Fn(Field<'a>) -> Result<T, BadInput>,
) -> Result<Vec<(f64, T)>, BadInput> {
    let choices =
        list.each(|item| Ok((item.get("weight").or(1.0, |w| w.number(0.0..=1e9))?, read(item)?)))?;
    if choices.iter().all(|(weight, _)| *weight == 0.0) {
        return Err(list.expected("at least one item with a weight above 0"));
    }
    Ok(choices)
}

#[cfg(test)]
mod tests {
    use ebbtide_formats::input::{Document, parse_document};

    use super::*;

    fn sorted_draws(yaml: &str) -> Vec<i64> {
        let document = Document::new("f", parse_document("f", yaml).unwrap());
        let distribution = Distribution::read(document.root(), |f| f.quantity(1)).unwrap();
        let mut stream = Stream::new(1, "test", "");
        let mut draws: Vec<i64> = (0..100_000).map(|_| distribution.draw(&mut stream)).collect();
        draws.sort_unstable();
        draws
    }

    #[test]
    fn each_curve_has_its_median_and_95th_percentile() {
        for (yaml, median, p95) in [
            ("1000", 1000, 1000),
            ("uniform: [1000, 3000]", 2000, 2900),
            ("exponential: {mean: 1000}", 693, 2996),
            ("normal: {mean: 1000, stddev: 100}", 1000, 1164),
            ("lognormal: {median: 1000, p95: 8000}", 1000, 8000),
            ("{lognormal: {median: 1000, p95: 8000}, min: 2000, max: 5000}", 2000, 5000),
            ("choice: [{value: 100, weight: 9}, 700]", 100, 700),
        ] {
            let draws = sorted_draws(yaml);
            for (got, wanted) in [(draws[50_000], median), (draws[95_000], p95)] {
                assert!((got - wanted).abs() * 50 <= wanted, "{yaml}: {got} for {wanted}");
            }
        }
    }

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
