//! How the world's actors behave: the scheduler, kubelets, images and the link to the controller.

use std::collections::BTreeMap;

use ebbtide_engine::Span;
use ebbtide_engine::model::Name;
use ebbtide_formats::input::{BadInput, Field};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::files::Files;
use super::images::{ImageBehaviour, ImageKeys, KubeletTimes};
use super::workloads::MAX_RETRIES;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct SettingKeys {
    scheduler: SchedulerSettings,
    /// How long containers take to start and stop, unless their image says otherwise.
    kubelet: KubeletTimes,
    /// How containers behave, by image.
    images: BTreeMap<Name, ImageKeys>,
    storage: StorageKeys,
    jobs: JobKeys,
    controller: ControllerKeys,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct StorageKeys {
    /// How long each volume takes to attach.
    attach_time: Span,
    /// How long each volume takes to detach.
    detach_time: Span,
}

// The defaults are those of Kubernetes' Job controller.
#[derive(SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
struct JobKeys {
    /// A job fails when it is cut short more often than this.
    #[default(6)]
    #[schemars(range(max = MAX_RETRIES))]
    retries: u32,
    /// The back-off before the first retry. It doubles, up to 10m.
    #[default(Span::from_secs(10))]
    retry_delay: Span,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ControllerKeys {
    /// How late the controller's watches deliver changes.
    watch_lag: Span,
    /// How late the controller's actions take effect.
    action_lag: Span,
}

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

#[derive(Clone, Copy, Debug, SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SchedulerSettings {
    /// The scoring strategy of NodeResourcesFit.
    pub scoring: Scoring,
    /// If false, nodes are scored by allocation alone.
    #[default(true)]
    pub balanced_allocation: bool,
    /// If false, only pods with a constraint of their own are spread over nodes and zones.
    #[default(true)]
    pub default_spreading: bool,
    /// Which of the nodes with the best score is chosen.
    pub ties: Ties,
    /// The order in which pending pods are tried.
    pub order: QueueOrder,
    /// The time from choosing a node to the binding taking effect.
    pub lag: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scoring {
    #[default]
    LeastAllocated,
    MostAllocated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ties {
    Oldest,
    #[default]
    Random,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum QueueOrder {
    Arrival,
    /// As in kube-scheduler, a pod waits longer after each failed attempt.
    #[default]
    BackOff,
}

impl SettingKeys {
    pub(super) fn build(self, root: Field<'_>, files: &Files<'_>) -> Result<Settings, BadInput> {
        let default_image = self.kubelet.applied_to(&ImageBehaviour::default());
        let mut images = BTreeMap::new();
        for (name, keys) in self.images {
            let image = keys.build(&default_image, root.get("images").get(&name), files)?;
            images.insert(name, image);
        }
        Ok(Settings {
            scheduler: self.scheduler,
            watch_lag: self.controller.watch_lag,
            action_lag: self.controller.action_lag,
            retries: self.jobs.retries,
            retry_delay: self.jobs.retry_delay,
            attach_time: self.storage.attach_time,
            detach_time: self.storage.detach_time,
            has_flaws: images.values().any(|image| image.flaw.is_some()),
            images,
            default_image,
        })
    }
}

impl SchedulerSettings {
    pub(crate) fn backs_off(&self) -> bool {
        self.order == QueueOrder::BackOff
    }
}

impl Settings {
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
