//! A workload cut to a window, scaled and repeated, in that order.

use std::ops::Range;

use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Field};
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::formats::HORIZON;
use super::submission::{Submission, Submissions};
use crate::chance::Stream;

const DAY: i64 = 86_400_000;
/// A copy comes between its original and the next job, and no later than this.
const LATEST_COPY: Span = Span::from_secs(60);

#[derive(SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ReshapeKeys {
    /// Only the jobs submitted in this time are run, with `from` as the start of the run.
    window: Window,
    /// 2 is twice the jobs.
    #[default(1.0)]
    #[schemars(range(max = 10_000))]
    scale: f64,
    /// How often the jobs are submitted.
    #[default(Repeat::Times(Times(1)))]
    repeat: Repeat,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Window {
    from: Option<Moment>,
    to: Option<Moment>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(with = "String", extend("format" = "instant-or-duration"))]
enum Moment {
    Date(WallTime),
    Offset(Span),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Repeat {
    Times(Times),
    Every {
        times: Times,
        /// The default is the window's length, or the whole days that the submissions take.
        every: Option<Span>,
    },
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
struct Times(#[schemars(range(min = 1, max = 100_000))] u32);

#[derive(Clone, Debug)]
pub(super) struct Reshape {
    /// Of submission.
    pub window: Range<Span>,
    pub scale: f64,
    pub times: u32,
    every: Option<Span>,
}

impl Reshape {
    /// `origin` is the date of the workload's time 0.
    pub(super) fn new(
        keys: &ReshapeKeys,
        workload: Field<'_>,
        origin: WallTime,
    ) -> Result<Self, BadInput> {
        let offset = |moment| match moment {
            Moment::Date(date) => date - origin,
            Moment::Offset(offset) => offset,
        };
        let from = keys.window.from.map(offset);
        let to = keys.window.to.map(offset);
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err(workload.get("window").get("to").expected("a time after `from`"));
        }
        let (Times(times), every) = match keys.repeat {
            Repeat::Times(times) => (times, None),
            Repeat::Every { times, every } => (times, every),
        };
        let every =
            every.or(to.map(|to| to - from.unwrap_or_default())).map(|every| every.max(Span::ZERO));
        if every.map_or(DAY, Span::millis).saturating_mul(i64::from(times) - 1) > HORIZON.millis() {
            return Err(workload
                .get("repeat")
                .error(format_args!("goes past the limit of {HORIZON}")));
        }
        let [always, never] = [i64::MIN / 4, i64::MAX / 4].map(Span::from_millis);
        Ok(Self {
            window: from.unwrap_or(always)..to.unwrap_or(never),
            scale: keys.scale,
            times,
            every,
        })
    }

    /// The earliest that the last repeat can begin.
    pub(super) fn last_round(&self) -> Span {
        Span::from_millis(self.every.map_or(DAY, Span::millis) * (i64::from(self.times) - 1))
    }

    /// The workload's time at which the run begins.
    pub(super) fn shift(&self) -> Span {
        if self.window.start.millis() == i64::MIN / 4 { Span::ZERO } else { self.window.start }
    }

    /// `jobs` are in order of submission, and so are those returned. `last` is the time of the last.
    pub(super) fn apply<'a>(
        &'a self,
        jobs: Submissions<'a>,
        last: Option<Span>,
        seed: u64,
        name: &str,
    ) -> (Submissions<'a>, Option<Span>) {
        if self.scale == 1.0 && self.times == 1 {
            let inside = jobs.filter(|job| self.window.contains(&job.at));
            let shifted = inside.map(|job| Submission { at: job.at - self.shift(), ..job });
            return (Box::new(shifted), last.map(|last| last.min(self.window.end) - self.shift()));
        }
        let mut jobs = Vec::from_iter(jobs);
        self.copy(&mut jobs, seed, name);
        jobs.sort_unstable_by_key(|job| (job.at, job.number));
        let last = jobs.last().map(|job| job.at);
        (Box::new(jobs.into_iter()), last)
    }

    fn copy(&self, jobs: &mut Vec<Submission>, seed: u64, name: &str) {
        let mut numbers = jobs.iter().map(|job| job.number).max().unwrap_or(0);
        let mut copy = |job: &Submission, later: i64| {
            numbers = numbers.wrapping_add(1);
            Submission { at: job.at + Span::from_millis(later), number: numbers, ..*job }
        };
        jobs.retain(|job| self.window.contains(&job.at));
        jobs.iter_mut().for_each(|job| job.at = job.at - self.shift());
        let last = jobs.last().map_or(0, |job| job.at.millis());
        if self.scale != 1.0 {
            let (originals, mut stream) = (std::mem::take(jobs), Stream::new(seed, "scale", name));
            for (position, job) in originals.iter().enumerate() {
                let gap = originals.get(position + 1).map_or(Span::ZERO, |next| next.at - job.at);
                let count = (self.scale + stream.uniform()) as u32;
                jobs.extend((count > 0).then_some(*job));
                let spread = gap.min(LATEST_COPY).millis() as f64;
                jobs.extend((1..count).map(|_| copy(job, (stream.uniform() * spread) as i64)));
            }
        }
        let (every, count) = (self.every.map_or((last / DAY + 1) * DAY, Span::millis), jobs.len());
        jobs.reserve_exact(count * (self.times as usize - 1));
        for round in 1..i64::from(self.times) {
            for position in 0..count {
                jobs.push(copy(&jobs[position], round * every));
            }
        }
    }
}
