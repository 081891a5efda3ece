//! Keys that are read and checked, but that nothing in a scenario's run looks at.

use ebbtide_engine::model::{Name, Object};
use ebbtide_engine::{Config, GroupConfig, Span};
use ebbtide_formats::manifests::{Dump, Manifest};

use super::cluster_autoscaler::{FlagEffect, cluster_autoscaler_flag};
use super::images::images_in_use;
use super::{AutoscalerKind, Change, MachineGroup, Scenario};

/// These keys decide which nodes a group has, and whether it is in dry mode at all.
const KEYS_OF_A_DRY_GROUP: [&str; 6] =
    ["", "name", "label_key", "label_value", "cloud_provider_group_name", "dry_mode"];

/// What else a model of another autoscaler takes from a node group.
const KEYS_OF_MODELS: [&str; 9] = [
    "policy",
    "min_nodes",
    "max_nodes",
    "max_resources",
    "priority",
    "instance_types",
    "requirements",
    "capacity_types",
    "zones",
];
const SECTIONS_OF_EBBTIDE: [&str; 4] =
    ["config.packing", "config.removal", "config.rollouts", "config.scan_interval"];

impl Scenario {
    /// Why no value of `key`, a path as `--set` takes it, could change a run of this scenario.
    /// `None` if one might.
    pub fn why_unused(&self, key: &str) -> Option<String> {
        let key = dotted(key);
        let is_under = |section: &str| below(&key, section).is_some();
        if let Some(cause) = self.why_unused_by_autoscaler(&key) {
            return Some(cause);
        }
        if let Some((group, own_key)) = self.node_group_of(&key) {
            let mut versions = self.node_groups().filter(|other| other.name == group.name);
            let is_dry = versions.all(|version| version.dry_mode);
            return if below(own_key, "aws").is_some() {
                Some("no decision depends on `aws`".into())
            } else if own_key == "rotate_full_nodes" && !self.has_extended_daemon_sets() {
                Some("there is no ExtendedDaemonSet".into())
            } else {
                (is_dry && !KEYS_OF_A_DRY_GROUP.contains(&own_key))
                    .then(|| format!("group {} is in dry mode", group.name))
            };
        }
        let cause = match self.machines_of(&key) {
            Some((machines, "spot.price_per_hour")) if machines.tariff.spot_share == Some(0.0) => {
                "the spot share is 0"
            }
            Some((machines, "committed.price_per_hour")) if machines.tariff.committed == 0 => {
                "no node is committed"
            }
            Some((machines, "price_per_hour" | "allocatable.cpu" | "allocatable.memory"))
                if machines.types.is_some()
                    && self.node_groups().all(|own| {
                        own.cloud_group != machines.name || own.has_instance_types()
                    }) =>
            {
                "the catalogue gives the sizes and prices of instance types"
            }
            Some((machines, "gpu_delay"))
                if machines
                    .launchable()
                    .iter()
                    .all(|own| own.allocatable.others().next().is_none()) =>
            {
                "those machines have only CPU and memory"
            }
            Some((machines, "driver_delay"))
                if machines.launchable().iter().all(|own| own.drivers.is_empty()) =>
            {
                "those machines have no `volume_limits`"
            }
            // A late driver can hold a new node back, even where no pod needs it.
            Some((machines, own_key))
                if below(own_key, "volume_limits").is_some()
                    && machines.driver_delay == Span::ZERO
                    && !self.has_volumes() =>
            {
                "no pod has a volume"
            }
            _ if is_under("config.notices") && !self.has_notices() => "no node gets a notice",
            _ if is_under("description") || is_under("observed") => "no run depends on it",
            _ if is_under("seed") => "all runs share their seeds, which --seed and --seeds set",
            _ if key.strip_prefix("images.").is_some_and(|rest| !self.has_image_at(rest)) => {
                "no pod has that image"
            }
            _ if is_under("config.packing") && !self.has_packing() => {
                "no group has `policy: packing`"
            }
            _ if is_under("config.rollouts") && !self.has_extended_daemon_sets() => {
                "there is no ExtendedDaemonSet"
            }
            _ if is_under("storage") && !self.has_volumes() => "no pod has a volume",
            _ => return None,
        };
        Some(cause.into())
    }

    fn why_unused_by_autoscaler(&self, key: &str) -> Option<String> {
        let kind = self.autoscaler.kind;
        let is_under = |section: &str| below(key, section).is_some();
        let reader = match self.node_group_of(key) {
            Some((_, own_key)) => {
                let is_shared = |shared: &&str| below(own_key, shared).is_some();
                let is_shared =
                    KEYS_OF_A_DRY_GROUP.contains(&own_key) || KEYS_OF_MODELS.iter().any(is_shared);
                (!is_shared).then_some(AutoscalerKind::Ebbtide)?
            }
            None if is_under("karpenter") || is_under("karpenter_flags") => {
                AutoscalerKind::Karpenter
            }
            None if is_under("cluster_autoscaler") => AutoscalerKind::ClusterAutoscaler,
            None if SECTIONS_OF_EBBTIDE.into_iter().any(is_under) => AutoscalerKind::Ebbtide,
            None => return None,
        };
        if reader != kind {
            return Some(format!("only {reader} reads it, and the `autoscaler` is {kind}"));
        }
        let flag = below(key, "cluster_autoscaler")?;
        let effect = cluster_autoscaler_flag(flag)?;
        (effect != FlagEffect::Modelled).then(|| "the model ignores that flag".into())
    }

    /// The settings in use that the scenario's model of another autoscaler ignores.
    pub(crate) fn settings_not_modelled(&self) -> Vec<Name> {
        let kind = self.autoscaler.kind;
        let mut ignored = self.autoscaler.not_modelled();
        if !kind.is_model() {
            return ignored;
        }
        let has_minimum = |group: &GroupConfig| group.limits.is_some_and(|own| own.min > 0);
        let packings = || self.node_groups().filter_map(GroupConfig::packing);
        let of_the_config = [
            ("min_nodes", kind == AutoscalerKind::Karpenter && self.node_groups().any(has_minimum)),
            ("headroom", packings().any(|own| own.headroom != Default::default())),
            ("schedules", packings().any(|own| !own.schedules.is_empty())),
            ("ExtendedDaemonSet", self.has_extended_daemon_sets()),
        ];
        let in_use = of_the_config.into_iter().filter(|(_, is_in_use)| *is_in_use);
        ignored.extend(in_use.map(|(name, _)| Name::from(format!("{name} under {kind}"))));
        ignored
    }

    /// Why reading the scenario ignored `key`, given that it did.
    pub fn why_not_read(&self, key: &str) -> String {
        let key = dotted(key);
        let Some((group, _)) = self.node_group_of(&key) else { return "nothing reads it".into() };
        let policy = if group.packing().is_some() { "packing" } else { "threshold" };
        format!("group {} does not read it with `policy: {policy}` and its other keys", group.name)
    }

    /// The report's name for the group whose machines or config `key` sets.
    pub fn group_of_key(&self, key: &str) -> Option<&Name> {
        let key = dotted(key);
        let machines = match self.node_group_of(&key) {
            Some((group, _)) => self.machines.iter().find(|own| own.name == group.cloud_group),
            None => self.machines_of(&key).map(|(machines, _)| machines),
        };
        machines.map(|machines| &machines.title)
    }

    /// The node group that `key` names or numbers, and the rest of the key.
    fn node_group_of<'k>(&self, key: &'k str) -> Option<(&GroupConfig, &'k str)> {
        let rest = below(key.strip_prefix("config.").unwrap_or(key), "node_groups")?;
        let groups = &self.config.as_ref()?.groups;
        let named = groups.iter().filter_map(|group| Some((group, below(rest, &group.name)?)));
        named.max_by_key(|(group, _)| group.name.len()).or_else(|| {
            let (position, own_key) = rest.split_once('.').unwrap_or((rest, ""));
            Some((groups.get(position.parse::<usize>().ok()?)?, own_key))
        })
    }

    /// The cloud group that `key` names, and the rest of the key.
    fn machines_of<'k>(&self, key: &'k str) -> Option<(&MachineGroup, &'k str)> {
        let rest = below(key, "machines")?;
        let named = self.machines.iter().filter_map(|own| Some((own, below(rest, &own.name)?)));
        named.max_by_key(|(machines, _)| machines.name.len())
    }

    /// The groups of the first config and of the timeline's configs.
    fn node_groups(&self) -> impl Iterator<Item = &GroupConfig> {
        let later = self.timeline.iter().filter_map(|(_, change)| change.config());
        self.config.as_deref().into_iter().chain(later).flat_map(|config: &Config| &config.groups)
    }

    fn dumps(&self) -> impl Iterator<Item = &Dump> {
        self.timeline.iter().filter_map(|(_, change)| change.applied()).chain([&self.cluster])
    }

    fn has_packing(&self) -> bool {
        self.node_groups().any(|group| group.packing().is_some())
    }

    fn has_notices(&self) -> bool {
        let mut manifests = self.dumps().flat_map(Dump::manifests);
        self.machines.iter().any(|machines| !machines.hazards.is_empty())
            || self.timeline.iter().any(|(_, change)| matches!(change, Change::Notice(..)))
            || manifests.any(|(_, manifest)| {
                matches!(manifest, Manifest::Object(Object::Node(node)) if !node.notices.is_empty())
            })
    }

    /// Whether `path` begins with the image of some pod.
    fn has_image_at(&self, path: &str) -> bool {
        images_in_use(&self.sources, self.dumps()).iter().any(|image| below(path, image).is_some())
    }

    fn has_extended_daemon_sets(&self) -> bool {
        let mut manifests = self.dumps().flat_map(Dump::manifests);
        manifests.any(|(_, manifest)| matches!(manifest, Manifest::Versioned(..)))
    }

    fn has_volumes(&self) -> bool {
        let in_dumps = self.dumps().flat_map(Dump::manifests).any(|(_, manifest)| match manifest {
            Manifest::Pod(manifest) => !manifest.pod.shape.rules.volumes.is_empty(),
            Manifest::Workload(workload) => {
                !workload.template.pod.shape.rules.volumes.is_empty()
                    || !workload.claim_templates.is_empty()
            }
            _ => false,
        });
        let mut templates = self.sources.iter().map(|source| &source.template.pod);
        in_dumps
            || self.has_extended_daemon_sets()
            || templates.any(|pod| !pod.shape.rules.volumes.is_empty())
    }
}

/// `a[0].b` is `a.0.b`.
fn dotted(key: &str) -> String {
    key.replace('[', ".").replace(']', "")
}

/// What follows `start` in `path`, if that is a whole number of its parts.
fn below<'p>(path: &'p str, start: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(start)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}
