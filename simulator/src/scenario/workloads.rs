//! A scenario's `workloads`: traces and generators of jobs, and services, each with a pod template.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{GPU, Name, Owner, OwnerKind, Shape, Shared};
use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::{Dump, PodManifest, read_toleration};
use ebbtide_formats::schema::Embedded;
use ebbtide_formats::traces::{Mapping, Trace, TraceJob, read_trace};
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{Files, Object, PathOr};
use super::formats::HORIZON;
use super::generator::{Generator, GeneratorKeys, MAX_JOBS};
use super::reshape::{Reshape, ReshapeKeys};
use super::services::{ServiceKeys, Setting, reject_keys};
use super::submission::{Size, Submission, Submissions};
use super::timeline::Change;

pub(super) const MAX_RETRIES: u32 = 1_000_000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct WorkloadKeys {
    /// Names its pods and its random streams. The default is `workload-N`.
    name: Option<Name>,
    /// A CSV file of jobs.
    trace: Embedded<String>,
    /// Which of the trace's columns holds what, and in which unit.
    columns: Embedded<Object>,
    /// The mark between the trace's cells.
    delimiter: Embedded<String>,
    /// The trace's decimal mark.
    decimal: Embedded<String>,
    /// A generator of jobs, in place of a trace.
    generate: Option<GeneratorKeys>,
    /// A Deployment whose replicas change over time, in place of jobs.
    service: Option<ServiceKeys>,
    /// A pod template, or a Job or Deployment that has one.
    template: Embedded<PathOr<Object>>,
    /// As in a pod.
    #[serde(default)]
    node_selector: BTreeMap<Name, String>,
    /// As in a pod.
    tolerations: Embedded<Vec<Object>>,
    /// The default is the template's image, or else the workload's name.
    image: Option<Name>,
    /// The default is `jobs.retries`.
    #[schemars(range(max = MAX_RETRIES))]
    retries: Option<u32>,
    #[serde(flatten)]
    reshape: ReshapeKeys,
}

#[derive(Clone, Copy)]
pub(super) struct RunTimes {
    /// The scenario's `start`, if it has that key.
    pub stated_start: Option<WallTime>,
    pub start: WallTime,
    pub duration: Option<Span>,
}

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

type Timeline = Vec<(Span, Change)>;

/// Adds the services to `cluster`. Returns the sources of jobs, and the services' later changes.
pub(super) fn build(
    all: &[WorkloadKeys],
    list: Field<'_>,
    run: RunTimes,
    cluster: &mut Dump,
    files: &mut Files<'_>,
) -> Result<(Vec<JobSource>, Timeline), BadInput> {
    let named = all.iter().zip(list.items()?).zip(1..).map(|((keys, field), number)| {
        (keys, field, keys.name.clone().unwrap_or_else(|| format!("workload-{number}").into()))
    });
    let (services, of_jobs): (Vec<_>, Vec<_>) =
        named.partition(|(keys, ..)| keys.service.is_some());
    let mut sources: Vec<JobSource> = Vec::new();
    let mut copied_jobs = 0.0;
    for &(keys, field, ref name) in &of_jobs {
        let (source, count) = build_source(keys, field, name.clone(), run, files)?;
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
    let first_date = run.stated_start.map(WallTime::millis).or(first_dates.min());
    let mut changes = Vec::new();
    for (keys, field, name) in services {
        let of_jobs =
            ["trace", "generate", "columns", "delimiter", "decimal", "retries", "window", "repeat"];
        reject_keys(field, &of_jobs, "is for jobs, and this workload is a `service`")?;
        let setting = Setting {
            template: build_template(keys, &name, files)?,
            scale: Reshape::new(&keys.reshape, field, run.start)?.scale,
            start: run.start,
            duration: run.duration,
            first_date,
            name,
        };
        if let Some(service) = &keys.service {
            changes.extend(service.build(field, setting, cluster, files)?);
        }
    }
    let first_date = first_date.unwrap_or(0);
    for (source, (keys, field, _)) in sources.iter_mut().zip(of_jobs) {
        if let Jobs::Trace(trace, origin) = &mut source.jobs {
            *origin = if trace.dated { first_date } else { 0 };
            if trace.dated {
                source.reshape =
                    Reshape::new(&keys.reshape, field, WallTime::from_millis(first_date))?;
            }
            check_times(
                trace,
                (*origin, &source.reshape),
                run.duration,
                field.get("trace"),
                files.warnings,
            )?;
        }
    }
    Ok((sources, changes))
}

/// Also returns about how many jobs it makes.
fn build_source(
    keys: &WorkloadKeys,
    field: Field<'_>,
    name: Name,
    RunTimes { start, duration, .. }: RunTimes,
    files: &mut Files<'_>,
) -> Result<(JobSource, f64), BadInput> {
    // A dated trace's window is worked out again once the first date is known.
    let mut reshape = Reshape::new(&keys.reshape, field, start)?;
    let template = build_template(keys, &name, files)?;
    let trace = files.field(&keys.trace);
    let (count, jobs) = match (trace.is_present(), &keys.generate) {
        (true, None) => {
            let mut trace = read_trace(&files.path(trace)?, &Mapping::read(field)?)?;
            files.warnings.append(&mut trace.warnings);
            (trace.jobs.len() as f64 * reshape.scale, Jobs::Trace(Arc::new(trace), 0))
        }
        (false, Some(generate)) => {
            let of_traces = [
                files.field(&keys.columns),
                files.field(&keys.delimiter),
                files.field(&keys.decimal),
            ];
            if let Some(stray) = of_traces.into_iter().find(|key| key.is_present()) {
                return Err(stray.error("has a meaning only with `trace`"));
            }
            let end = duration.map(|duration| duration + reshape.shift());
            let size = size_of(&template.pod.shape);
            let generator = Generator::new(generate, field.get("generate"), end, size)?
                .scaled(std::mem::replace(&mut reshape.scale, 1.0));
            (generator.most_jobs(), Jobs::Generated(generator))
        }
        _ => return Err(field.expected("exactly one of `trace`, `generate` and `service`")),
    };
    if duration.is_some_and(|duration| reshape.last_round() >= duration) && reshape.times > 1 {
        files.warnings.push(
            field.get("repeat").error("goes past `duration`, which cuts it off; make that longer"),
        );
    }
    let count = count * f64::from(reshape.times);
    let retries = keys.retries;
    Ok((JobSource { name, template: Arc::new(template), retries, jobs, reshape }, count))
}

fn build_template(
    keys: &WorkloadKeys,
    name: &Name,
    files: &mut Files<'_>,
) -> Result<PodManifest, BadInput> {
    let mut template = PodManifest::default();
    template.pod.namespace = "default".into();
    let mut template =
        files.field(&keys.template).or(template, |field| files.pod_template(field))?;
    template.pod.owner = Some(Owner { kind: OwnerKind::Job, name: name.clone() });
    let images = &mut Arc::make_mut(&mut template.runtime).images;
    match &keys.image {
        Some(image) => *images = vec![image.clone()],
        None if images.is_empty() => images.push(name.clone()),
        None => {}
    }
    let tolerations = files.field(&keys.tolerations).each(|item| {
        read_toleration(item.only(&["key", "operator", "value", "effect", "tolerationSeconds"])?)
    })?;
    template.pod.shape = template.pod.shape.with_node_rules(|rules| {
        for (key, value) in &keys.node_selector {
            rules.selector.set(key.clone(), &**value);
        }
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
