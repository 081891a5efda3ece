//! How containers behave, by image.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::Span;
use ebbtide_engine::model::Labels;
use ebbtide_formats::input::{BadInput, Field, did_you_mean};
use ebbtide_formats::manifests::{Dump, Manifest, read_labels};
use ebbtide_formats::schema::Embedded;
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::Files;
use super::formats::FOR_EVER;
use super::workloads::JobSource;

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct KubeletTimes {
    /// How long the first pull of an image on a node takes.
    pull_time: Option<Span>,
    /// The time from having the images to running.
    start_time: Option<Span>,
    /// The time from SIGTERM to exit, if the pod's grace period allows.
    stop_time: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ImageKeys {
    #[serde(flatten)]
    times: KubeletTimes,
    /// How long the pods of a Job manifest run.
    run_time: Option<Span>,
    /// Each run of the container ends after this long.
    crash_after: Option<Span>,
    /// Replaces `crash_after` for a pod's first run.
    healthy_for: Option<Span>,
    /// After this many crashes, a pod stays up.
    #[schemars(range(min = 1, max = 1_000_000))]
    crashes: Option<u32>,
    /// `true`, or for how long each pod's pulls fail.
    #[schemars(with = "Option<bool>", extend("format" = "flag-or-duration"))]
    pull_fails: Option<Span>,
    /// The container runs, but is never Ready.
    #[serde(default)]
    never_ready: bool,
    /// The image fails only on nodes with these labels.
    on_nodes: Embedded<BTreeMap<String, String>>,
    /// The image fails only on this share of the nodes.
    #[schemars(range(max = 1))]
    on_share: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ImageBehaviour {
    pub pull_time: Span,
    pub start_time: Span,
    /// From SIGTERM to exit, if the grace period allows.
    pub stop_time: Span,
    pub run_time: Option<Span>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Debug)]
pub(crate) struct Flaw {
    /// The length of each run.
    pub crash_after: Option<Span>,
    /// In place of that, for a pod's first run.
    pub healthy_for: Option<Span>,
    /// After this many, a pod stays up.
    pub crashes: u32,
    /// For how long a pod's pulls fail.
    pub pull_fails: Option<Span>,
    pub never_ready: bool,
    /// It shows only on this share of the nodes that have these labels.
    pub labels: Labels,
    pub share: f64,
}

impl Flaw {
    pub(crate) const FOR_EVER: Span = FOR_EVER;
}

impl KubeletTimes {
    pub(super) fn applied_to(&self, usual: &ImageBehaviour) -> ImageBehaviour {
        ImageBehaviour {
            pull_time: self.pull_time.unwrap_or(usual.pull_time),
            start_time: self.start_time.unwrap_or(usual.start_time),
            stop_time: self.stop_time.unwrap_or(usual.stop_time),
            ..ImageBehaviour::default()
        }
    }
}

impl ImageKeys {
    pub(super) fn build(
        self,
        usual: &ImageBehaviour,
        field: Field<'_>,
        files: &Files<'_>,
    ) -> Result<ImageBehaviour, BadInput> {
        let needs = |keys: [&'static str; 2], others: &[&'static str]| {
            let stray = keys.map(|key| field.get(key)).into_iter().find(|field| field.is_present());
            let stray = stray.filter(|_| !others.iter().any(|key| field.get(key).is_present()));
            stray.map_or(Ok(()), |f| {
                Err(f.error(format_args!("needs `{}` beside it", others.join("` or `"))))
            })
        };
        needs(["healthy_for", "crashes"], &["crash_after"])?;
        needs(["on_nodes", "on_share"], &["crash_after", "pull_fails", "never_ready"])?;
        let flaw = Flaw {
            crash_after: self.crash_after,
            healthy_for: self.healthy_for,
            crashes: self.crashes.unwrap_or(u32::MAX),
            pull_fails: self.pull_fails,
            never_ready: self.never_ready,
            labels: read_labels(files.field(&self.on_nodes))?,
            share: self.on_share.unwrap_or(1.0),
        };
        let has_flaw = flaw.crash_after.is_some() || flaw.pull_fails.is_some() || flaw.never_ready;
        Ok(ImageBehaviour {
            run_time: self.run_time,
            flaw: has_flaw.then_some(flaw),
            ..self.times.applied_to(usual)
        })
    }
}

pub(super) fn images_in_use<'a>(
    sources: &'a [JobSource],
    dumps: impl Iterator<Item = &'a Dump>,
) -> BTreeSet<&'a str> {
    let in_dumps = dumps.flat_map(Dump::manifests).filter_map(|(_, manifest)| match manifest {
        Manifest::Pod(pod) => Some(&pod.runtime),
        Manifest::Workload(workload) => Some(&workload.template.runtime),
        Manifest::Versioned(_, runtime) => Some(runtime),
        _ => None,
    });
    let runtimes = in_dumps.chain(sources.iter().map(|source| &source.template.runtime));
    runtimes.flat_map(|runtime| &runtime.images).map(|image| &**image).collect()
}

/// Warns of each entry of `images` that no pod uses.
pub(super) fn check_images<'a>(
    images: Field<'_>,
    sources: &'a [JobSource],
    dumps: impl Iterator<Item = &'a Dump>,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let used = images_in_use(sources, dumps);
    for (image, field) in images.entries()?.filter(|(image, _)| !used.contains(image)).take(100) {
        let hint = did_you_mean(image, used.iter().copied())
            .map(|near| format!("; did you mean `{near}`?"));
        warnings
            .push(field.error(format_args!("is the image of no pod{}", hint.unwrap_or_default())));
    }
    Ok(())
}
