//! Seeded jobs: Poisson arrivals under daily and weekly cycles, and bursts.

use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::traces::MAX_PODS;
use schemars::JsonSchema;
use serde::Deserialize;

use super::cycle::Cycle;
use super::distribution::{DistributionKeys, Weight, check_weights};
use super::formats::HORIZON;
use super::submission::{Size, Submission};
use crate::chance::{Distribution, Stream};

pub(super) const MAX_JOBS: u32 = 20_000_000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct GeneratorKeys {
    /// Poisson arrivals, such as 120/h or 5/10m.
    #[schemars(extend("format" = "job-rate"))]
    rate: Option<f64>,
    /// When those arrivals begin.
    #[serde(default)]
    from: Span,
    /// When those arrivals end. The default is the scenario's `duration`.
    until: Option<Span>,
    /// The most jobs that arrive at that rate.
    #[schemars(range(max = MAX_JOBS))]
    count: Option<u32>,
    /// Factors on the rate, for equal parts of the day from 00:00 UTC.
    #[schemars(inner(range(max = 1e6)))]
    daily: Option<Vec<f64>>,
    /// Factors on the rate, for equal parts of the week from Monday.
    #[schemars(inner(range(max = 1e6)))]
    weekly: Option<Vec<f64>>,
    /// More jobs, at stated times.
    bursts: Option<Vec<BurstKeys>>,
    /// How long each job runs.
    duration: DistributionKeys<Span>,
    #[serde(flatten)]
    size: SizeKeys,
    /// Sizes that go together, of which each job gets one.
    sizes: Option<Vec<WeightedSize>>,
}

#[derive(Deserialize, JsonSchema)]
struct SizeKeys {
    /// Each pod's request. The default is the template's, or else 0.
    cpu: Option<DistributionKeys<Millicores>>,
    /// Each pod's request. The default is the template's, or else 0.
    memory: Option<DistributionKeys<Quantity>>,
    /// Each pod's request. The default is the template's, or else 0.
    gpu: Option<DistributionKeys<Quantity>>,
    /// How many pods of that size a job has, which start and end together. The default is 1.
    pods: Option<DistributionKeys<PodCount>>,
}

#[derive(Deserialize, JsonSchema)]
struct WeightedSize {
    #[serde(default)]
    weight: Weight,
    #[serde(flatten)]
    size: SizeKeys,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(extend("format" = "cores", "examples" = ["500m", 2]))]
struct Millicores(i64);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(extend("format" = "quantity", "examples" = ["4Gi", 1]))]
struct Quantity(i64);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
struct PodCount(#[schemars(range(min = 1, max = MAX_PODS))] u32);

#[derive(Deserialize, JsonSchema)]
struct BurstKeys {
    /// When the first burst begins.
    #[serde(default)]
    at: Span,
    /// How many jobs each burst has.
    #[schemars(range(min = 1, max = MAX_JOBS))]
    jobs: u32,
    /// The jobs are spread at random over this time.
    #[serde(default)]
    over: Span,
    /// The burst comes again after this period.
    every: Option<Span>,
}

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

#[derive(Clone, Copy, Debug)]
struct Burst {
    at: Span,
    over: Span,
    jobs: u32,
}

impl Generator {
    /// `fallback` is the pod template's size, for what the keys leave out.
    pub(super) fn new(
        keys: &GeneratorKeys,
        field: Field<'_>,
        duration: Option<Span>,
        fallback: Size,
    ) -> Result<Self, BadInput> {
        let until = keys.until.into_iter().chain(duration).min();
        let fallback = Sizes {
            cpu: Distribution::fixed(fallback.cpu),
            memory: Distribution::fixed(fallback.memory),
            gpus: Distribution::fixed(fallback.gpus),
            pods: Distribution::fixed(1),
        };
        let common = keys.size.build(field, &fallback)?;
        let sizes = match &keys.sizes {
            None => vec![(1.0, common)],
            Some(sizes) => {
                let list = field.get("sizes");
                let sizes = sizes
                    .iter()
                    .zip(list.items()?)
                    .map(|(keys, field)| Ok((keys.weight.0, keys.size.build(field, &common)?)));
                check_weights(sizes.collect::<Result<_, BadInput>>()?, list)?
            }
        };
        let bursts = keys.bursts.as_deref().unwrap_or_default();
        let generator = Self {
            jobs_per_milli: keys.rate.unwrap_or(0.0),
            from: keys.from,
            until: until.unwrap_or(HORIZON),
            count: keys.count.unwrap_or(MAX_JOBS),
            daily: Cycle::daily(keys.daily.clone(), field)?,
            weekly: Cycle::weekly(keys.weekly.clone(), field)?,
            bursts: list_bursts(bursts, field.get("bursts"), until)?,
            duration: keys.duration.build(field.get("duration"), Span::millis)?,
            sizes,
        };
        if keys.rate.is_none() && keys.bursts.is_none() {
            return Err(field.get("rate").expected("a rate such as 120/h, or `bursts`"));
        }
        if keys.count.is_none() && generator.jobs_per_milli > 0.0 {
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

    /// An estimate that errs on the high side.
    pub(super) fn most_jobs(&self) -> f64 {
        let steady = self.peak_rate() * (self.until - self.from).millis() as f64;
        steady.min(self.count.into()) + self.bursts.iter().map(|b| f64::from(b.jobs)).sum::<f64>()
    }

    /// The times at which jobs are submitted, in order.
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

impl SizeKeys {
    fn build(&self, field: Field<'_>, fallback: &Sizes) -> Result<Sizes, BadInput> {
        let mut sizes = fallback.clone();
        if let Some(cpu) = &self.cpu {
            sizes.cpu = cpu.build(field.get("cpu"), |millicores| millicores.0)?;
        }
        if let Some(memory) = &self.memory {
            sizes.memory = memory.build(field.get("memory"), |bytes| bytes.0)?;
        }
        if let Some(gpu) = &self.gpu {
            sizes.gpus = gpu.build(field.get("gpu"), |count| count.0)?;
        }
        if let Some(pods) = &self.pods {
            sizes.pods = pods.build(field.get("pods"), |count| count.0.into())?;
        }
        Ok(sizes)
    }
}

fn list_bursts(
    all: &[BurstKeys],
    list: Field<'_>,
    until: Option<Span>,
) -> Result<Vec<Burst>, BadInput> {
    let mut bursts = Vec::new();
    let mut total = 0;
    for (&BurstKeys { at, jobs, over, every }, field) in all.iter().zip(list.items()?) {
        let mut burst = Burst { at, over, jobs };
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
