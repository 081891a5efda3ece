//! One series of a query result, and the summary of its samples.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Series {
    pub metric: BTreeMap<String, String>,
    /// In order of time.
    #[serde(rename = "values", deserialize_with = "read_samples")]
    pub samples: Vec<Sample>,
}

pub(super) struct Sample {
    pub time: i64,
    /// `None` if the value is not a plausible time or amount.
    pub value: Option<f64>,
}

fn read_samples<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Sample>, D::Error> {
    let pairs = Vec::<(f64, String)>::deserialize(from)?;
    if pairs.is_empty() {
        return Err(serde::de::Error::custom("a series has no samples"));
    }
    let mut samples = Vec::from_iter(pairs.iter().map(|(time, text)| Sample {
        time: millis(*time),
        value: text.parse().ok().filter(|number| (0.0..1e18).contains(number)),
    }));
    samples.sort_by_key(|sample| sample.time);
    Ok(samples)
}

pub(super) fn millis(seconds: f64) -> i64 {
    (seconds.clamp(0.0, 1e11) * 1000.0).round() as i64
}

impl Series {
    /// The object's own label. A scrape that adds a label of the same name prefixes the existing
    /// one with `exported_`.
    pub(super) fn label(&self, key: &str) -> &str {
        let alike =
            self.metric.iter().filter(|(name, _)| name.trim_start_matches("exported_") == key);
        alike.max_by_key(|(name, _)| name.len()).map_or("", |(_, value)| value)
    }
}

/// All that is kept of one object's samples in a series.
pub(super) struct Summary {
    pub seen: Range<i64>,
    pub step: Option<i64>,
    /// The first and the last value. `None` if no sample is a number.
    pub ends: Option<(f64, f64)>,
}

impl Summary {
    /// `None` if there are no samples.
    pub(super) fn of(samples: &[Sample]) -> Option<Self> {
        let numbers = || samples.iter().filter_map(|sample| sample.value);
        let gaps = samples.windows(2).map(|pair| pair[1].time - pair[0].time);
        Some(Self {
            seen: samples.first()?.time..samples.last()?.time,
            step: gaps.filter(|&gap| gap > 0).min(),
            ends: numbers().next().zip(numbers().next_back()),
        })
    }
}
