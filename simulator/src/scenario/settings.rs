//! How the world's actors behave: the scheduler, kubelets, images and the link to the controller.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::Span;
use ebbtide_engine::model::Name;
use ebbtide_input::{BadInput, Field, did_you_mean};
use ebbtide_manifests::{Dump, Manifest};

use super::{JobSource, delay, span};

/// A Kubernetes Job's default `backoffLimit`.
const DEFAULT_RETRIES: u32 = 6;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub scheduler: SchedulerSettings,
    pub watch_lag: Span,
    pub action_lag: Span,
    pub retries: u32,
    pub retry_delay: Span,
    pub attach_time: Span,
    pub detach_time: Span,
    default_image: ImageBehaviour,
    images: BTreeMap<Name, ImageBehaviour>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SchedulerSettings {
    pub scoring: Scoring,
    pub ties: Ties,
    /// From choosing a node to the binding taking effect.
    pub lag: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scoring {
    LeastAllocated,
    MostAllocated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ties {
    Oldest,
    Random,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ImageBehaviour {
    pub pull_time: Span,
    pub start_time: Span,
    /// From SIGTERM to exit, if the grace period allows.
    pub stop_time: Span,
    pub run_time: Option<Span>,
}

impl Settings {
    pub(super) fn read(root: Field<'_>) -> Result<Self, BadInput> {
        let scheduler = root.get("scheduler").only(&["scoring", "ties", "lag"])?;
        let controller = root.get("controller").only(&["watch_lag", "action_lag"])?;
        let jobs = root.get("jobs").only(&["retries", "retry_delay"])?;
        let storage = root.get("storage").only(&["attach_time", "detach_time"])?;
        let kubelet = root.get("kubelet").only(&["pull_time", "start_time", "stop_time"])?;
        let default_image = ImageBehaviour::default().changed_by(kubelet)?;
        let images = root.get("images").distinct()?.entries()?.map(|(image, field)| {
            let field = field.only(&["pull_time", "start_time", "stop_time", "run_time"])?;
            Ok((image.into(), default_image.changed_by(field)?))
        });
        let scorings = [
            ("least_allocated", Scoring::LeastAllocated),
            ("most_allocated", Scoring::MostAllocated),
        ];
        let ties = [("oldest", Ties::Oldest), ("random", Ties::Random)];
        Ok(Self {
            scheduler: SchedulerSettings {
                scoring: scheduler
                    .get("scoring")
                    .or(Scoring::LeastAllocated, |f| f.choice(&scorings))?,
                ties: scheduler.get("ties").or(Ties::Oldest, |f| f.choice(&ties))?,
                lag: delay(scheduler.get("lag"))?,
            },
            watch_lag: delay(controller.get("watch_lag"))?,
            action_lag: delay(controller.get("action_lag"))?,
            retries: jobs.get("retries").or(DEFAULT_RETRIES, retries)?,
            retry_delay: delay(jobs.get("retry_delay"))?,
            attach_time: delay(storage.get("attach_time"))?,
            detach_time: delay(storage.get("detach_time"))?,
            images: images.collect::<Result<_, BadInput>>()?,
            default_image,
        })
    }

    pub(crate) fn image(&self, image: &Name) -> &ImageBehaviour {
        self.images.get(image).unwrap_or(&self.default_image)
    }

    /// The longest of some time over a pod's images.
    pub(crate) fn slowest(&self, images: &[Name], time: impl Fn(&ImageBehaviour) -> Span) -> Span {
        let times = images.iter().map(|image| time(self.image(image)));
        times.max().unwrap_or_else(|| time(&self.default_image))
    }
}

/// Warns of each entry of `images` that no pod uses.
pub(super) fn check_images<'a>(
    images: Field<'_>,
    sources: &'a [JobSource],
    dumps: impl Iterator<Item = &'a Dump>,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let in_dumps = dumps.flat_map(Dump::manifests).filter_map(|(_, manifest)| match manifest {
        Manifest::Pod(pod) => Some(pod),
        Manifest::Workload(workload) => Some(&workload.template),
        _ => None,
    });
    let pods = in_dumps.chain(sources.iter().map(|source| &*source.template));
    let used: BTreeSet<&str> =
        pods.flat_map(|pod| &pod.runtime.images).map(|image| &**image).collect();
    for (image, field) in images.entries()?.filter(|(image, _)| !used.contains(image)).take(100) {
        let hint = did_you_mean(image, used.iter().copied())
            .map(|near| format!("; did you mean `{near}`?"));
        warnings
            .push(field.error(format_args!("is the image of no pod{}", hint.unwrap_or_default())));
    }
    Ok(())
}

pub(super) fn retries(field: Field<'_>) -> Result<u32, BadInput> {
    field.integer(0..=1_000_000)
}

impl ImageBehaviour {
    fn changed_by(self, field: Field<'_>) -> Result<Self, BadInput> {
        Ok(Self {
            pull_time: field.get("pull_time").or(self.pull_time, span)?,
            start_time: field.get("start_time").or(self.start_time, span)?,
            stop_time: field.get("stop_time").or(self.stop_time, span)?,
            run_time: field.get("run_time").optional(span)?,
        })
    }
}
