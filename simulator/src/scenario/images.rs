//! How containers behave, by image.

use std::collections::BTreeSet;

use ebbtide_engine::Span;
use ebbtide_engine::model::Labels;
use ebbtide_formats::input::{BadInput, Field, did_you_mean};
use ebbtide_formats::manifests::{Dump, Manifest, read_labels};

use super::{JobSource, span};

pub(super) const TIMES: [&str; 3] = ["pull_time", "start_time", "stop_time"];
const FAULTS: [&str; 3] = ["crash_after", "pull_fails", "never_ready"];
const OTHER_KEYS: [&str; 5] = ["run_time", "healthy_for", "crashes", "on_nodes", "on_share"];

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
    pub(crate) const FOR_EVER: Span = Span::from_millis(i64::MAX);

    fn read(field: Field<'_>) -> Result<Option<Self>, BadInput> {
        let pull_fails = field.get("pull_fails").or(None, |field| match field.flag() {
            Ok(fails) => Ok(fails.then_some(Self::FOR_EVER)),
            Err(_) => {
                span(field).map(Some).map_err(|_| field.expected("true, or a duration such as 30s"))
            }
        })?;
        let flaw = Self {
            crash_after: field.get("crash_after").optional(span)?,
            healthy_for: field.get("healthy_for").optional(span)?,
            crashes: field.get("crashes").or(u32::MAX, |field| field.integer(1..=1_000_000))?,
            pull_fails,
            never_ready: field.get("never_ready").or(false, Field::flag)?,
            labels: read_labels(field.get("on_nodes"))?,
            share: field.get("on_share").or(1.0, |share| share.number(0.0..=1.0))?,
        };
        let needs = |keys: [&'static str; 2], others: &[&'static str]| {
            let stray = keys.map(|key| field.get(key)).into_iter().find(|field| field.is_present());
            let stray = stray.filter(|_| !others.iter().any(|key| field.get(key).is_present()));
            stray.map_or(Ok(()), |f| {
                Err(f.error(format_args!("needs `{}` beside it", others.join("` or `"))))
            })
        };
        needs(["healthy_for", "crashes"], &["crash_after"])?;
        needs(["on_nodes", "on_share"], &FAULTS)?;
        Ok((flaw.crash_after.is_some() || flaw.pull_fails.is_some() || flaw.never_ready)
            .then_some(flaw))
    }
}

impl ImageBehaviour {
    /// An entry of `images`, or with only [`TIMES`] the `kubelet`.
    pub(super) fn changed_by(&self, field: Field<'_>) -> Result<Self, BadInput> {
        field.only(&[&TIMES[..], &FAULTS, &OTHER_KEYS].concat())?;
        Ok(Self {
            pull_time: field.get("pull_time").or(self.pull_time, span)?,
            start_time: field.get("start_time").or(self.start_time, span)?,
            stop_time: field.get("stop_time").or(self.stop_time, span)?,
            run_time: field.get("run_time").optional(span)?,
            flaw: Flaw::read(field)?,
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
