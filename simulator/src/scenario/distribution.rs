//! The keys of a value that is drawn at random, in the unit `U`.

use ebbtide_formats::input::{BadInput, Field};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::chance::{Curve, Distribution};

/// How many standard deviations the 95th percentile lies above the median.
const Z_95: f64 = 1.644_853_626_951_472_2;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum DistributionKeys<U> {
    Fixed(U),
    Drawn {
        #[serde(flatten)]
        curve: CurveKeys<U>,
        /// Lower draws are raised to this.
        min: Option<U>,
        /// Higher draws are lowered to this.
        max: Option<U>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum CurveKeys<U> {
    Uniform(Vec<U>),
    Exponential { mean: U },
    Normal { mean: U, stddev: U },
    LogNormal { median: U, p95: U },
    Choice(Vec<Choice<U>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Choice<U> {
    Plain(U),
    Weighted {
        value: U,
        #[serde(default)]
        weight: Weight,
    },
}

/// How often an item is picked, relative to the others. The default is 1.
#[derive(Clone, Copy, smart_default::SmartDefault, Deserialize, JsonSchema)]
pub(super) struct Weight(
    #[default(1.0)]
    #[schemars(range(max = 1e9))]
    pub f64,
);

impl<U: Copy> DistributionKeys<U> {
    /// `field` is where the keys stand, and `amount` gives a value as a whole number.
    pub(super) fn build(
        &self,
        field: Field<'_>,
        amount: fn(U) -> i64,
    ) -> Result<Distribution, BadInput> {
        match self {
            Self::Fixed(value) => Ok(Distribution::fixed(amount(*value))),
            Self::Drawn { curve, min, max } => {
                let min = min.map_or(0, amount);
                let max = max.map_or(i64::MAX, amount);
                if max < min {
                    return Err(field.get("max").expected("at least `min`"));
                }
                Ok(Distribution { curve: curve.build(field, amount)?, min, max })
            }
        }
    }
}

impl<U: Copy> CurveKeys<U> {
    fn build(&self, field: Field<'_>, amount: fn(U) -> i64) -> Result<Curve, BadInput> {
        let real = |value: &U| amount(*value) as f64;
        match self {
            Self::Uniform(bounds) => match &bounds[..] {
                [low, high] if real(low) <= real(high) => Ok(Curve::Uniform(real(low), real(high))),
                _ => Err(field.get("uniform").expected("[lowest, highest]")),
            },
            Self::Exponential { mean } => Ok(Curve::Exponential(real(mean))),
            Self::Normal { mean, stddev } => {
                Ok(Curve::Normal { mean: real(mean), deviation: real(stddev) })
            }
            Self::LogNormal { median, p95 } => {
                let field = field.get("lognormal");
                match (real(median), real(p95)) {
                    (0.0, _) => Err(field.get("median").expected("more than 0")),
                    (median, p95) if p95 < median => {
                        Err(field.get("p95").expected("at least the median"))
                    }
                    (median, p95) => {
                        Ok(Curve::LogNormal { median, sigma: libm::log(p95 / median) / Z_95 })
                    }
                }
            }
            Self::Choice(choices) => {
                let weighted = choices.iter().map(|choice| match *choice {
                    Choice::Plain(value) => (1.0, amount(value)),
                    Choice::Weighted { value, weight } => (weight.0, amount(value)),
                });
                check_weights(weighted.collect(), field.get("choice")).map(Curve::Choice)
            }
        }
    }
}

/// Refuses a list from which nothing could be picked.
pub(super) fn check_weights<T>(
    choices: Vec<(f64, T)>,
    list: Field<'_>,
) -> Result<Vec<(f64, T)>, BadInput> {
    if choices.iter().all(|(weight, _)| *weight == 0.0) {
        return Err(list.expected("at least one item with a weight above 0"));
    }
    Ok(choices)
}

#[cfg(test)]
mod tests {
    use ebbtide_formats::input::{Document, parse_document};
    use ebbtide_formats::manifests::{read_format, write_format};
    use ebbtide_formats::schema::Schema;

    use super::*;
    use crate::chance::Stream;

    fn sorted_draws(yaml: &str) -> Vec<i64> {
        let document = Document::new("f", parse_document("f", yaml).unwrap());
        let schema = Schema::of::<DistributionKeys<u32>>(read_format, write_format);
        let keys: DistributionKeys<u32> =
            schema.check(document.root(), &mut Vec::new()).unwrap().decode().unwrap();
        let distribution = keys.build(document.root(), i64::from).unwrap();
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
}
