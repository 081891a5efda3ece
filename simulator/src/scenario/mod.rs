//! Scenario files, read and checked in full before anything runs. See `docs/reference/scenarios.md`.

mod arrivals;
mod autoscaler;
pub(crate) mod cluster_autoscaler;
mod cycle;
mod distribution;
mod faults;
mod files;
mod formats;
mod generator;
mod hazards;
mod images;
mod instance_types;
pub(crate) mod karpenter;
mod keys;
mod machines;
mod offering_filter;
mod overrides;
mod parts;
mod reshape;
mod services;
mod settings;
mod submission;
mod timeline;
mod unused;
mod workloads;

use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::{Config, Span, WallTime};
use ebbtide_formats::input::{
    BadInput, Document, Field, MAX_SETTINGS_BYTES, Value, parse_document, read_text,
};
use ebbtide_formats::manifests::Dump;

pub(crate) use arrivals::{Arrival, Arrivals};
use autoscaler::AutoscalerSettings;
pub(crate) use faults::{Fault, FaultKind, Feed, NodeEdit};
use files::Files;
pub(crate) use formats::HORIZON;
pub(crate) use hazards::{Fate, Hazard, Timing};
pub(crate) use images::Flaw;
pub use keys::scenario_schema;
use keys::{SCHEMA, ScenarioKeys};
pub(crate) use machines::MachineGroup;
pub(crate) use offering_filter::OfferingFilter;
pub use overrides::Override;
pub(crate) use settings::{SchedulerSettings, Scoring, Settings, Ties};
pub(crate) use timeline::{Change, Target};
pub(crate) use workloads::JobSource;

pub(crate) use crate::autoscaler_kind::AutoscalerKind;
use crate::report::Expected;

/// Monday 2026-03-02, 00:00 UTC.
const DEFAULT_START: WallTime = WallTime::from_millis(1_772_409_600_000);
/// A run stops, and fails, when more pods than this exist at once. Each takes over a kilobyte.
pub(crate) const MAX_PODS_AT_ONCE: usize = 1_000_000;

/// A checked scenario, with every file that it names already read.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) seed: u64,
    pub(crate) start: WallTime,
    pub(crate) duration: Option<Span>,
    pub(crate) config: Option<Arc<Config>>,
    pub(crate) autoscaler: AutoscalerSettings,
    pub(crate) machines: Vec<MachineGroup>,
    pub(crate) cluster: Dump,
    pub(crate) sources: Vec<JobSource>,
    /// The changes, in order of time.
    pub(crate) timeline: Vec<(Span, Change)>,
    pub(crate) settings: Settings,
    pub(crate) expected: Vec<Expected>,
    inputs: Vec<std::path::PathBuf>,
    observed: Vec<(String, f64)>,
    config_document: Option<Arc<Value>>,
    pub(crate) waits_from: Span,
    /// Jobs that are submitted from this time on are left out.
    closes_at: Option<Span>,
}

impl Scenario {
    /// Reads a scenario file. `warnings` is added to even if the result is an error.
    pub fn load(
        path: &Path,
        overrides: &[Override],
        warnings: &mut Vec<BadInput>,
    ) -> Result<Self, BadInput> {
        let text = read_text(path, MAX_SETTINGS_BYTES)?;
        Self::parse(path, &text, overrides, warnings)
    }

    /// [`Self::load`] for `text` as if it stood at `path`.
    pub fn parse(
        path: &Path,
        text: &str,
        overrides: &[Override],
        warnings: &mut Vec<BadInput>,
    ) -> Result<Self, BadInput> {
        let name = path.display().to_string();
        let mut value = parse_document(&name, text)?;
        let (of_config, of_scenario): (Vec<_>, Vec<_>) =
            overrides.iter().partition(|o| o.is_for_config());
        for change in &of_scenario {
            change.apply(&mut value)?;
        }
        let name = if of_scenario.is_empty() { name } else { format!("{name} with --set") };
        let document = Document::new(name, value);
        Self::read(path, document.root(), &of_config, warnings)
    }

    /// The same scenario with other draws.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The wall time at which the run begins.
    pub fn start(&self) -> WallTime {
        self.start
    }

    /// The scenario's file and those that it names.
    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(AsRef::as_ref)
    }

    fn read(
        path: &Path,
        root: Field<'_>,
        of_config: &[&Override],
        warnings: &mut Vec<BadInput>,
    ) -> Result<Self, BadInput> {
        // Another version would have other keys, so this comes before they are checked.
        root.map()?
            .get("version")
            .parse("1, the only scenario version so far", |v| (v == "1").then_some(()))?;
        let checked = SCHEMA.check(root, warnings)?;
        let keys: ScenarioKeys = checked.decode()?;
        let mut files = Files::beside(path, &checked, warnings);
        let mut cluster = files.objects(files.field(&keys.cluster))?;
        let start = keys.start.or(cluster.latest_time()).unwrap_or(DEFAULT_START);
        let duration = keys.duration;
        let config = files.field(&keys.config).optional(|field| files.config(field, of_config))?;
        if let (None, Some(change)) = (&config, of_config.first()) {
            return Err(change.error("the scenario has no `config`"));
        }
        let (config, config_document) = config.unzip();
        let mut timeline =
            timeline::build(keys.timeline, root.get("timeline"), duration, of_config, &mut files)?;

        let later_configs = timeline.iter().filter_map(|(_, change)| change.config());
        let configs: Vec<&Config> = config.as_deref().into_iter().chain(later_configs).collect();
        let autoscaler = keys.autoscaler.build(root, &configs, &files)?;
        let mut machines =
            machines::build(keys.machines, root.get("machines"), &configs, &cluster, &mut files)?;
        if autoscaler.kind.is_model() {
            machines.iter_mut().for_each(MachineGroup::drop_startup_taints);
        }
        let times = workloads::RunTimes { stated_start: keys.start, start, duration };
        let (sources, scalings) = workloads::build(
            &keys.workloads,
            root.get("workloads"),
            times,
            &mut cluster,
            &mut files,
        )?;
        timeline.extend(scalings);
        timeline.sort_by_key(|(at, _)| *at);
        let applied = timeline.iter().filter_map(|(_, change)| change.applied());
        images::check_images(
            root.get("images"),
            &sources,
            applied.chain([&cluster]),
            files.warnings,
        )?;
        let groups = machines.iter().map(|group| &*group.title);
        Ok(Self {
            seed: keys.seed.unwrap_or(1),
            settings: keys.settings.build(root, &files)?,
            expected: Expected::read_all(files.field(&keys.expect), groups.clone())?,
            observed: Expected::read_exact(files.field(&keys.observed), groups)?,
            config_document: config_document.map(Arc::new),
            waits_from: Span::ZERO,
            closes_at: None,
            inputs: files.into_paths(),
            start,
            duration,
            config,
            autoscaler,
            machines,
            cluster,
            sources,
            timeline,
        })
    }

    /// Every job of the workloads, in order of submission.
    pub(crate) fn arrivals(&self) -> Arrivals<'_> {
        let last_before_closing = self.closes_at.map(|end| end - Span::from_millis(1));
        let until = self.duration.into_iter().chain(last_before_closing).min();
        Arrivals::new(&self.sources, self.seed, self.start, until)
    }
}
