//! Where jobs come from: traces and generators, each with a pod template.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Owner, OwnerKind, Shape, Shared};
use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::{PodManifest, read_labels, read_toleration};
use ebbtide_formats::traces::{Mapping, Trace, TraceJob, read_trace};

use super::files::Files;
use super::generator::{Generator, MAX_JOBS};
use super::reshape::Reshape;
use super::{HORIZON, settings};

/// The resource that a job's `gpu` asks for.
pub(crate) const GPU: &str = "nvidia.com/gpu";

const KEYS: &[&str] =
    &["name", "trace", "generate", "template", "node_selector", "tolerations", "image", "retries"];

#[derive(Clone, Debug)]
pub(crate) struct JobSource {
    pub name: Name,
    pub template: Arc<PodManifest>,
    pub retries: Option<u32>,
    jobs: Jobs,
    reshape: Reshape,
}

#[derive(Clone, Debug)]
enum Jobs {
    /// With the time in the trace that is the start of the run.
    Trace(Arc<Trace>, i64),
    Generated(Generator),
}

/// A job as a trace or a generator gives it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Submission {
    pub at: Span,
    pub duration: Span,
    /// Of each pod.
    pub size: Size,
    pub pods: u32,
    /// Which of a trace's node selectors it has.
    pub selector: u32,
    /// Its line in a trace, or its count in a generator.
    pub number: u32,
}

pub(super) type Submissions<'a> = Box<dyn Iterator<Item = Submission> + 'a>;

/// Millicores, bytes and GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Size {
    pub cpu: i64,
    pub memory: i64,
    pub gpus: i64,
}

pub(super) fn read(
    list: Field<'_>,
    (stated_start, start): (Option<WallTime>, WallTime),
    duration: Option<Span>,
    files: &mut Files<'_>,
) -> Result<Vec<JobSource>, BadInput> {
    let mut sources: Vec<JobSource> = Vec::new();
    let mut copied_jobs = 0.0;
    for field in list.items()? {
        let (source, count) = read_source(field, sources.len(), start, duration, files)?;
        // Jobs that are scaled or repeated are all held in memory.
        if ["scale", "repeat"].iter().any(|key| field.get(key).is_present()) {
            copied_jobs += count;
        }
        if copied_jobs > f64::from(MAX_JOBS) {
            return Err(field.error(format_args!(
                "makes up to {copied_jobs:.0} jobs, with the scaled or repeated workloads before it; the limit is {MAX_JOBS}"
            )));
        }
        if sources.iter().any(|earlier| earlier.name == source.name) {
            return Err(field.get("name").expected("a name that no other workload has"));
        }
        sources.push(source);
    }
    // Dated traces keep their places against each other.
    let first_dates = sources.iter().filter_map(|source| match &source.jobs {
        Jobs::Trace(trace, _) if trace.dated => trace.jobs.first().map(|job| job.submit_ms),
        _ => None,
    });
    let first_date = stated_start.map(WallTime::millis).or(first_dates.min()).unwrap_or(0);
    for (source, field) in sources.iter_mut().zip(list.items()?) {
        if let Jobs::Trace(trace, origin) = &mut source.jobs {
            *origin = if trace.dated { first_date } else { 0 };
            if trace.dated {
                source.reshape = Reshape::read(field, WallTime::from_millis(first_date))?;
            }
            check_times(
                trace,
                (*origin, &source.reshape),
                duration,
                field.get("trace"),
                files.warnings,
            )?;
        }
    }
    Ok(sources)
}

/// Also returns about how many jobs it makes.
fn read_source(
    field: Field<'_>,
    position: usize,
    start: WallTime,
    duration: Option<Span>,
    files: &mut Files<'_>,
) -> Result<(JobSource, f64), BadInput> {
    field.only(&[KEYS, Reshape::KEYS, Mapping::KEYS].concat())?;
    // A dated trace's window is read again once the first date is known.
    let is_trace = field.get("trace").is_present();
    let mut reshape = Reshape::read(field, start)?;
    let name = field.get("name").optional(Field::name)?;
    let name = name.map_or_else(|| format!("workload-{}", position + 1).into(), Name::from);
    let template = read_template(field, &name, files)?;
    let (count, jobs) = match (is_trace, field.get("generate").is_present()) {
        (true, false) => {
            let mut trace = read_trace(&files.path(field.get("trace"))?, &Mapping::read(field)?)?;
            files.warnings.append(&mut trace.warnings);
            (trace.jobs.len() as f64 * reshape.scale, Jobs::Trace(Arc::new(trace), 0))
        }
        (false, true) => {
            let generate = field.only(&[KEYS, Reshape::KEYS].concat())?.get("generate");
            let (end, size) = (duration.map(|d| d + reshape.shift()), size_of(&template.pod.shape));
            let generator = Generator::read(generate, end, size)?
                .scaled(std::mem::replace(&mut reshape.scale, 1.0));
            (generator.most_jobs(), Jobs::Generated(generator))
        }
        _ => return Err(field.expected("exactly one of `trace` and `generate`")),
    };
    if duration.is_some_and(|duration| reshape.last_round() >= duration) && reshape.times > 1 {
        files.warnings.push(
            field.get("repeat").error("goes past `duration`, which cuts it off; make that longer"),
        );
    }
    let count = count * f64::from(reshape.times);
    let retries = field.get("retries").optional(settings::retries)?;
    Ok((JobSource { name, template: Arc::new(template), retries, jobs, reshape }, count))
}

fn read_template(
    field: Field<'_>,
    name: &Name,
    files: &mut Files<'_>,
) -> Result<PodManifest, BadInput> {
    let mut template = PodManifest::default();
    template.pod.namespace = "default".into();
    let mut template = field.get("template").or(template, |field| files.pod_template(field))?;
    template.pod.owner = Some(Owner { kind: OwnerKind::Job, name: name.clone() });
    let images = &mut Arc::make_mut(&mut template.runtime).images;
    match field.get("image").optional(Field::name)? {
        Some(image) => *images = vec![image.into()],
        None if images.is_empty() => images.push(name.clone()),
        None => {}
    }
    let selector = read_labels(field.get("node_selector").distinct()?)?;
    let tolerations = field.get("tolerations").each(|item| {
        read_toleration(item.only(&["key", "operator", "value", "effect", "tolerationSeconds"])?)
    })?;
    template.pod.shape = template.pod.shape.with_node_rules(|rules| {
        selector.iter().for_each(|(key, value)| rules.selector.set(key.clone(), value.clone()));
        rules.tolerations.extend(tolerations);
    });
    Ok(template)
}

fn size_of(shape: &Shape) -> Size {
    let amount = |name| i64::try_from(shape.requests.get(name)).unwrap_or(i64::MAX);
    Size { cpu: amount("cpu"), memory: amount("memory"), gpus: amount(GPU) }
}

fn check_times(
    trace: &Trace,
    (origin, reshape): (i64, &Reshape),
    duration: Option<Span>,
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let mut late = 0;
    for job in &trace.jobs {
        let (line, at) = (job.line, Span::from_millis(job.submit_ms - origin));
        if !reshape.window.contains(&at) {
            continue;
        }
        let at = at - reshape.shift();
        if at < Span::ZERO {
            let early = Span::ZERO - at;
            return Err(field.error(format_args!(
                "has a job on line {line} that is submitted {early} before `start`; move `start` back, or leave it out"
            )));
        }
        let end = at + Span::from_millis(job.duration_ms);
        if duration.is_none() && end > HORIZON {
            return Err(field.error(format_args!(
                "has a job on line {line} that ends {end} into the run; expected at most {HORIZON}, so check the units"
            )));
        }
        late += u64::from(duration.is_some_and(|duration| at > duration));
    }
    if late > 0 {
        warnings.push(
            field.error(format_args!(
                "has jobs after `duration`, which are never submitted: {late}"
            )),
        );
    }
    Ok(())
}

impl JobSource {
    pub(super) fn has_chance(&self) -> bool {
        matches!(self.jobs, Jobs::Generated(_)) || self.reshape.scale != 1.0
    }

    /// The shapes that its jobs have, sizes aside, by [`Submission::selector`].
    pub(super) fn shapes(&self) -> Vec<Shared<Shape>> {
        let base = &self.template.pod.shape;
        let selecting = |pairs: &Vec<(String, String)>| {
            base.with_node_rules(|rules| {
                pairs.iter().for_each(|(key, value)| rules.selector.set(&**key, &**value));
            })
        };
        match &self.jobs {
            Jobs::Generated(_) => vec![base.clone()],
            Jobs::Trace(trace, _) => trace.node_selectors.iter().map(selecting).collect(),
        }
    }

    /// Its jobs in order of submission, and about when the last one comes.
    pub(super) fn submissions(
        &self,
        seed: u64,
        start: WallTime,
    ) -> (Submissions<'_>, Option<Span>) {
        let (jobs, last): (Submissions<'_>, _) = match &self.jobs {
            Jobs::Generated(generator) => {
                let times = generator.times(seed, &self.name, start);
                let last = times.last().copied();
                (Box::new(generator.jobs(times, seed, &self.name)), last)
            }
            Jobs::Trace(trace, origin) => {
                // A trace with no GPUs leaves the template's alone.
                let has_gpus = trace.jobs.iter().any(|job| job.gpus > 0);
                let least_gpus = if has_gpus { 0 } else { size_of(&self.template.pod.shape).gpus };
                let submission = move |job: &TraceJob| Submission {
                    at: Span::from_millis(job.submit_ms - origin),
                    duration: Span::from_millis(job.duration_ms),
                    size: Size {
                        cpu: job.cpu_millis,
                        memory: job.memory_bytes,
                        gpus: job.gpus.max(least_gpus),
                    },
                    pods: job.pods,
                    selector: job.node_selector as u32,
                    number: job.line as u32,
                };
                let last = trace.jobs.last().map(|job| submission(job).at);
                (Box::new(trace.jobs.iter().map(submission)), last)
            }
        };
        self.reshape.apply(jobs, last, seed, &self.name)
    }
}
