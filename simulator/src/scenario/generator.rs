//! Seeded jobs: Poisson arrivals under daily and weekly cycles, and bursts.

use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Field, parse_duration};
use ebbtide_formats::traces::MAX_PODS;

use super::workloads::{Size, Submission};
use super::{HORIZON, delay, span, span_millis};
use crate::chance::{Distribution, Stream, read_weighted};

const KEYS: &[&str] = &[
    "rate", "from", "until", "count", "daily", "weekly", "bursts", "duration", "cpu", "memory",
    "gpu", "pods", "sizes",
];
pub(super) const MAX_JOBS: u32 = 20_000_000;
const DAY: i64 = 86_400_000;
/// Monday 1970-01-05.
const FIRST_MONDAY: i64 = 4 * DAY;

#[derive(Clone, Debug)]
pub(super) struct Generator {
    jobs_per_milli: f64,
    from: Span,
    until: Span,
    count: u32,
    daily: Cycle,
    weekly: Cycle,
    /// Each repeat is listed.
    bursts: Vec<Burst>,
    duration: Distribution,
    sizes: Vec<(f64, Sizes)>,
}

#[derive(Clone, Debug)]
struct Sizes {
    cpu: Distribution,
    memory: Distribution,
    gpus: Distribution,
    pods: Distribution,
}

/// Factors on the rate, each for an equal part of a period.
#[derive(Clone, Debug)]
struct Cycle(Vec<f64>, i64);

#[derive(Clone, Copy, Debug)]
struct Burst {
    at: Span,
    over: Span,
    jobs: u32,
}

impl Generator {
    /// `fallback` is the pod template's size, for what `field` leaves out.
    pub(super) fn read(
        field: Field<'_>,
        duration: Option<Span>,
        fallback: Size,
    ) -> Result<Self, BadInput> {
        let until =
            field.only(KEYS)?.get("until").optional(span)?.into_iter().chain(duration).min();
        let count = field.get("count").optional(|count| count.integer(0..=MAX_JOBS))?;
        let fallback = Sizes {
            cpu: Distribution::fixed(fallback.cpu),
            memory: Distribution::fixed(fallback.memory),
            gpus: Distribution::fixed(fallback.gpus),
            pods: Distribution::fixed(1),
        };
        let common = read_size(field, &fallback)?;
        let sizes = field.get("sizes").or(vec![(1.0, common.clone())], |list| {
            read_weighted(list, |item| {
                read_size(item.only(&["weight", "cpu", "memory", "gpu", "pods"])?, &common)
            })
        })?;
        let generator = Self {
            jobs_per_milli: field.get("rate").or(0.0, read_rate)?,
            from: delay(field.get("from"))?,
            until: until.unwrap_or(HORIZON),
            count: count.unwrap_or(MAX_JOBS),
            daily: Cycle::read(field.get("daily"), DAY)?,
            weekly: Cycle::read(field.get("weekly"), 7 * DAY)?,
            bursts: read_bursts(field.get("bursts"), until)?,
            duration: Distribution::read(field.get("duration"), span_millis)?,
            sizes,
        };
        if !field.get("rate").is_present() && !field.get("bursts").is_present() {
            return Err(field.get("rate").expected("a rate such as 120/h, or `bursts`"));
        }
        if count.is_none() && generator.jobs_per_milli > 0.0 {
            let Some(until) = until else {
                return Err(field.error(
                    "never ends; give it `until` or `count`, or the scenario a `duration`",
                ));
            };
            let most = generator.peak_rate() * (until - generator.from).millis() as f64;
            if most > f64::from(MAX_JOBS) {
                return Err(field
                    .error(format_args!("makes up to {most:.0} jobs; the limit is {MAX_JOBS}")));
            }
        }
        Ok(generator)
    }

    /// With `scale` times the rate, and as many more jobs in each burst.
    pub(super) fn scaled(mut self, scale: f64) -> Self {
        let times = |count: u32| libm::round(f64::from(count) * scale).min(MAX_JOBS.into()) as u32;
        self.jobs_per_milli *= scale;
        self.count = if self.count == MAX_JOBS { MAX_JOBS } else { times(self.count) };
        self.bursts.iter_mut().for_each(|burst| burst.jobs = times(burst.jobs));
        self
    }

    /// About; it errs on the high side.
    pub(super) fn most_jobs(&self) -> f64 {
        let steady = self.peak_rate() * (self.until - self.from).millis() as f64;
        steady.min(self.count.into()) + self.bursts.iter().map(|b| f64::from(b.jobs)).sum::<f64>()
    }

    /// Of submission, in order.
    pub(super) fn times(&self, seed: u64, name: &str, start: WallTime) -> Vec<Span> {
        let stream = |purpose| Stream::new(seed, purpose, name);
        let mut times = self.poisson_times(&mut stream("arrivals"), start);
        let mut spread = stream("bursts");
        for burst in &self.bursts {
            let offset = |_| (spread.uniform() * burst.over.millis() as f64) as i64;
            times.extend((0..burst.jobs).map(offset).map(|ms| burst.at + Span::from_millis(ms)));
        }
        times.sort_unstable();
        times
    }

    /// A job for each of `times`.
    pub(super) fn jobs(
        &self,
        times: Vec<Span>,
        seed: u64,
        name: &str,
    ) -> impl Iterator<Item = Submission> + use<'_> {
        let [mut durations, mut sizes, mut counts] =
            ["durations", "sizes", "pods"].map(|purpose| Stream::new(seed, purpose, name));
        times.into_iter().zip(1..).map(move |(at, number)| {
            let Sizes { cpu, memory, gpus, pods } = sizes.pick(&self.sizes);
            let [cpu, memory, gpus] = [cpu, memory, gpus].map(|size| size.draw(&mut sizes));
            Submission {
                at,
                duration: Span::from_millis(self.duration.draw(&mut durations)),
                size: Size { cpu, memory, gpus },
                pods: pods.draw(&mut counts).clamp(1, MAX_PODS.into()) as u32,
                selector: 0,
                number,
            }
        })
    }

    fn peak_rate(&self) -> f64 {
        self.jobs_per_milli * self.daily.peak() * self.weekly.peak()
    }

    /// The rate is constant between the cycles' steps, so each gap is walked step by step.
    fn poisson_times(&self, stream: &mut Stream, start: WallTime) -> Vec<Span> {
        let mut times = Vec::new();
        let (mut now, mut effort) = (self.from.millis() as f64, stream.exponential(1.0));
        while now < self.until.millis() as f64 && times.len() < self.count as usize {
            let wall = start.millis() + now as i64;
            let ((by_day, day_left), (by_week, week_left)) =
                (self.daily.at(wall), self.weekly.at(wall));
            let rate = self.jobs_per_milli * by_day * by_week;
            let step_end = (now as i64 + day_left.min(week_left)).min(self.until.millis()) as f64;
            if effort < rate * (step_end - now) {
                now += effort / rate;
                times.push(Span::from_millis(now as i64));
                effort = stream.exponential(1.0);
            } else {
                effort -= rate * (step_end - now);
                now = step_end;
            }
        }
        times
    }
}

impl Cycle {
    fn read(field: Field<'_>, period: i64) -> Result<Self, BadInput> {
        let factors = field.or(vec![1.0], |list| list.each(|factor| factor.number(0.0..=1e6)))?;
        if factors.is_empty() || factors.len() > 1440 || period % factors.len() as i64 != 0 {
            return Err(field.expected(
                "factors for equal parts of the period, such as 24 for a day or 7 for a week",
            ));
        }
        Ok(Self(factors, period))
    }

    fn peak(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f64::max)
    }

    /// The factor at a Unix time, and the milliseconds for which it still holds.
    fn at(&self, wall: i64) -> (f64, i64) {
        let (phase, step) =
            ((wall - FIRST_MONDAY).rem_euclid(self.1), self.1 / self.0.len() as i64);
        (self.0[(phase / step) as usize], step - phase % step)
    }
}

pub(super) fn read_rate(field: Field<'_>) -> Result<f64, BadInput> {
    field.parse("jobs for a length of time, such as 120/h, 2/s or 5/10m", |text| {
        let (jobs, per) = text.split_once('/')?;
        let jobs: f64 = jobs.trim().parse().ok().filter(|jobs| (0.0..=1e12).contains(jobs))?;
        let millis =
            parse_duration(per.trim()).or_else(|| parse_duration(&format!("1{}", per.trim())))?;
        (millis > 0).then(|| jobs / millis as f64)
    })
}

fn read_size(field: Field<'_>, fallback: &Sizes) -> Result<Sizes, BadInput> {
    let read = |key, factor, fallback: &Distribution| {
        field
            .get(key)
            .or(fallback.clone(), |field| Distribution::read(field, |f| f.quantity(factor)))
    };
    let count = |field: Field<'_>| field.integer(1..=MAX_PODS).map(i64::from);
    Ok(Sizes {
        cpu: read("cpu", 1000, &fallback.cpu)?,
        memory: read("memory", 1, &fallback.memory)?,
        gpus: read("gpu", 1, &fallback.gpus)?,
        pods: field
            .get("pods")
            .or(fallback.pods.clone(), |pods| Distribution::read(pods, count))?,
    })
}

fn read_bursts(list: Field<'_>, until: Option<Span>) -> Result<Vec<Burst>, BadInput> {
    let (mut bursts, mut total) = (Vec::new(), 0);
    for field in list.items()? {
        let mut burst = Burst {
            at: delay(field.only(&["at", "jobs", "over", "every"])?.get("at"))?,
            over: delay(field.get("over"))?,
            jobs: field.get("jobs").integer(1..=MAX_JOBS)?,
        };
        let every = field.get("every").optional(span)?;
        if every.is_some_and(|every| every == Span::ZERO || until.is_none()) {
            return Err(field
                .get("every")
                .expected("a time above 0, with `until` or the scenario's `duration`"));
        }
        loop {
            total += burst.jobs;
            if total > MAX_JOBS {
                return Err(list.error(format_args!("make more than the limit of {MAX_JOBS} jobs")));
            }
            bursts.push(burst);
            match every.map(|every| burst.at + every) {
                Some(next) if Some(next) < until => burst.at = next,
                _ => break,
            }
        }
    }
    Ok(bursts)
}
