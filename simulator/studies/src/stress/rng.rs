//! The random number generator of one seed.

use std::ops::RangeInclusive;

use ebbtide_formats::input::format_duration;
use rand::{Rng as _, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

pub(super) struct Rng(ChaCha8Rng);

impl Rng {
    pub(super) fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub(super) fn within(&mut self, range: RangeInclusive<u32>) -> u32 {
        range.start() + self.0.next_u32() % (range.end() - range.start() + 1)
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.within(1..=count) == 1
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.next_u32() as usize % choices.len()].clone()
    }

    pub(super) fn seconds(&mut self, range: RangeInclusive<u32>) -> String {
        duration(self.within(range))
    }

    /// Adds each entry of `options` to `map`, with a probability of one in `count`.
    pub(super) fn add_some(&mut self, map: &mut Value, count: u32, options: Value) {
        let Value::Object(options) = options else { return };
        for (key, value) in options {
            if self.one_in(count) {
                map[key] = value;
            }
        }
    }
}

pub(super) fn duration(seconds: u32) -> String {
    format_duration(i64::from(seconds) * 1000)
}
