//! How the world's actors behave: the scheduler, kubelets, images and the link to the controller.

use std::collections::BTreeMap;

use ebbtide_engine::Span;
use ebbtide_engine::model::Name;
use ebbtide_formats::input::{BadInput, Field};

use super::images::{ImageBehaviour, TIMES};
use super::{delay, span};

/// A Kubernetes Job's default `backoffLimit`.
const DEFAULT_RETRIES: u32 = 6;
/// The Job controller's first back-off.
const DEFAULT_RETRY_DELAY: Span = Span::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub scheduler: SchedulerSettings,
    pub watch_lag: Span,
    pub action_lag: Span,
    pub retries: u32,
    pub retry_delay: Span,
    pub attach_time: Span,
    pub detach_time: Span,
    pub has_flaws: bool,
    default_image: ImageBehaviour,
    images: BTreeMap<Name, ImageBehaviour>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SchedulerSettings {
    pub scoring: Scoring,
    pub balanced_allocation: bool,
    pub ties: Ties,
    /// Waiting pods are tried in the order of kube-scheduler's back-off, and not of arrival.
    pub backs_off: bool,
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

impl Settings {
    pub(super) fn read(root: Field<'_>) -> Result<Self, BadInput> {
        let scheduler = root.get("scheduler").only(&[
            "scoring",
            "balanced_allocation",
            "ties",
            "order",
            "lag",
        ])?;
        let controller = root.get("controller").only(&["watch_lag", "action_lag"])?;
        let jobs = root.get("jobs").only(&["retries", "retry_delay"])?;
        let storage = root.get("storage").only(&["attach_time", "detach_time"])?;
        let kubelet = root.get("kubelet").only(&TIMES)?;
        let default_image = ImageBehaviour::default().changed_by(kubelet)?;
        let images = root
            .get("images")
            .distinct()?
            .entries()?
            .map(|(image, field)| Ok((image.into(), default_image.changed_by(field)?)));
        let images: BTreeMap<Name, ImageBehaviour> = images.collect::<Result<_, BadInput>>()?;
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
                balanced_allocation: scheduler.get("balanced_allocation").or(true, Field::flag)?,
                ties: scheduler.get("ties").or(Ties::Random, |f| f.choice(&ties))?,
                backs_off: scheduler
                    .get("order")
                    .or(true, |f| f.choice(&[("arrival", false), ("back_off", true)]))?,
                lag: delay(scheduler.get("lag"))?,
            },
            watch_lag: delay(controller.get("watch_lag"))?,
            action_lag: delay(controller.get("action_lag"))?,
            retries: jobs.get("retries").or(DEFAULT_RETRIES, retries)?,
            retry_delay: jobs.get("retry_delay").or(DEFAULT_RETRY_DELAY, span)?,
            attach_time: delay(storage.get("attach_time"))?,
            detach_time: delay(storage.get("detach_time"))?,
            has_flaws: images.values().any(|image| image.flaw.is_some()),
            images,
            default_image,
        })
    }

    pub(super) fn has_flaws_by_chance(&self) -> bool {
        self.images.values().filter_map(|image| image.flaw.as_ref()).any(|flaw| flaw.share < 1.0)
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

pub(super) fn retries(field: Field<'_>) -> Result<u32, BadInput> {
    field.integer(0..=1_000_000)
}
