//! Keeps each cloud group's [`Launches`] in a ConfigMap. A new leader reads them there, and a
//! controller that is pointed at another cluster finds none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_cloud::{Cloud, Group, Launches};
use ebbtide_engine::model::Name;
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_kube::{Api, ConfigMap};
use ebbtide_remote::{Fault, Permit, lock, wall_time};
use tokio::time::Instant;

use crate::ControllerOptions;
use crate::metrics::Metrics;
use crate::task::in_time;

const DEFAULT_NAME: &str = "ebbtide-launches";
/// The longest that a launch or a poll waits for the ConfigMap.
const CONFIG_MAP_TIMEOUT: Duration = Duration::from_secs(10);
/// A limit of its own, so that no launch waits behind a drain's evictions.
const WRITES_PER_SECOND: u32 = 20;

pub(crate) struct LaunchRecord {
    /// `None` in a dry run, which records nothing.
    config_map: Option<ConfigMap>,
    state: Mutex<State>,
    /// Held while the ConfigMap is written, so that older contents never replace newer ones.
    saving: tokio::sync::Mutex<()>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    groups: BTreeMap<Name, Entry>,
    /// The provider IDs of deleted Nodes, since one can come and go between two polls.
    deleted_nodes: BTreeSet<Name>,
}

#[derive(Default)]
struct Entry {
    launches: Launches,
    /// Until the stored launches are read, a write would lose them.
    is_loaded: bool,
    /// What the ConfigMap holds, if that is known.
    stored: Option<Launches>,
    is_being_written_to: bool,
    last_write: Option<Instant>,
}

/// A write to a cloud group, which is under way until this is dropped.
pub(crate) struct CloudWrite<'a> {
    record: &'a LaunchRecord,
    cloud_group: &'a Name,
}

/// A ConfigMap's keys have only letters, digits, `-`, `.` and `_`.
fn key(cloud_group: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || byte == b'-' {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    let key: String = cloud_group.bytes().map(escape).collect();
    // Keys have at most 253 characters, and long names differ at their ends.
    key[key.len().saturating_sub(253)..].to_owned()
}

impl LaunchRecord {
    /// Makes no call to the cluster yet.
    pub(crate) fn new(
        options: &ControllerOptions,
        api: &Api,
        permit: &Permit,
        metrics: &Arc<Metrics>,
    ) -> Result<Self, BadInput> {
        let place = options.launch_record.as_deref().unwrap_or(DEFAULT_NAME);
        let (namespace, name) = place.split_once('/').unwrap_or((api.namespace(), place));
        if namespace.is_empty() || name.is_empty() || name.contains('/') {
            let cause = format!("is {}; expected NAME or NAMESPACE/NAME", quoted(place));
            return Err(BadInput::new("--launch-record", cause));
        }
        let api = api.at_rate(permit.clone(), WRITES_PER_SECOND);
        Ok(Self {
            config_map: (!options.dry_run).then(|| ConfigMap::new(api, namespace, name)),
            state: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
            metrics: metrics.clone(),
        })
    }

    fn with_entry<T>(&self, cloud_group: &Name, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(lock(&self.state).groups.entry(cloud_group.clone()).or_default())
    }

    /// Whether Ebbtide launched the machine for this cluster, and it has never had a Node.
    pub(crate) fn contains(&self, cloud_group: &Name, machine: &Name) -> bool {
        let state = lock(&self.state);
        let entry = state.groups.get(cloud_group);
        entry.is_some_and(|entry| entry.launches.machines().contains(machine))
            && !state.deleted_nodes.contains(machine)
    }

    pub(crate) fn note_deleted_node(&self, provider_id: &Name) {
        let mut state = lock(&self.state);
        if state.groups.values().any(|entry| !entry.launches.is_empty()) {
            state.deleted_nodes.insert(provider_id.clone());
        }
    }

    pub(crate) fn begin_cloud_write<'a>(&'a self, cloud_group: &'a Name) -> CloudWrite<'a> {
        self.with_entry(cloud_group, |entry| entry.is_being_written_to = true);
        CloudWrite { record: self, cloud_group }
    }

    /// Records that the group is about to be raised to `to`. The launch goes ahead in any case.
    pub(crate) async fn claim(&self, group: Group, to: u32) {
        let name = &group.report.name;
        self.with_entry(name, |entry| entry.launches.claim(&group, to, wall_time()));
        if let Err(fault) = in_time(Instant::now() + CONFIG_MAP_TIMEOUT, self.save()).await {
            self.raise_alarm(&fault);
        }
    }

    pub(crate) fn note_resize(&self, name: &Name, from: u32, to: u32, result: &Result<(), Fault>) {
        self.with_entry(name, |entry| entry.launches.note_resize(from, to, result, wall_time()));
    }

    /// Takes in a poll that `began` then. `joined` has the provider IDs of all Nodes, if known.
    pub(crate) async fn update(
        &self,
        cloud: &dyn Cloud,
        groups: &[Group],
        began: Instant,
        joined: Option<&BTreeSet<Name>>,
    ) {
        let loaded = in_time(Instant::now() + CONFIG_MAP_TIMEOUT, self.load(cloud, groups)).await;
        lock(&self.state).observe(groups, began, joined);
        match loaded.and(in_time(Instant::now() + CONFIG_MAP_TIMEOUT, self.save()).await) {
            Err(fault) => self.raise_alarm(&fault),
            Ok(()) if self.metrics.launch_record_failing.get() == 0 => {}
            Ok(()) => {
                tracing::info!("the record of launches is up to date again");
                self.metrics.launch_record_failing.set(0);
            }
        }
    }

    async fn load(&self, cloud: &dyn Cloud, groups: &[Group]) -> Result<(), Fault> {
        let Some(config_map) = &self.config_map else { return Ok(()) };
        let mut unloaded = Vec::from_iter(groups);
        unloaded.retain(|group| !self.with_entry(&group.report.name, |entry| entry.is_loaded));
        if unloaded.is_empty() {
            return Ok(());
        }
        let data = config_map.read().await?;
        for group in unloaded {
            let name = &group.report.name;
            let text = data.get(&key(name)).map_or("{}", String::as_str);
            let stored = serde_json::from_str::<Launches>(text).inspect_err(|error| {
                tracing::warn!(
                    "{config_map}: the launches of cloud group {} cannot be read, so its machines count as foreign: {error}",
                    quoted(name)
                );
            });
            let stored = stored.ok();
            let mut launches = stored.clone().unwrap_or_default();
            launches.drop_stale_claim(cloud, group, wall_time()).await?;
            self.with_entry(name, |entry| {
                entry.launches.inherit(launches);
                (entry.is_loaded, entry.stored) = (true, stored);
            });
        }
        Ok(())
    }

    async fn save(&self) -> Result<(), Fault> {
        let Some(config_map) = &self.config_map else { return Ok(()) };
        let _turn = self.saving.lock().await;
        let changes = lock(&self.state).take_changes();
        if changes.is_empty() {
            return Ok(());
        }
        let mut data = BTreeMap::new();
        for (name, launches) in &changes {
            let text = serde_json::to_string(launches).map_err(Fault::refused)?;
            data.insert(key(name), (!launches.is_empty()).then_some(text));
        }
        config_map.write(&data).await?;
        for (name, launches) in changes {
            self.with_entry(&name, |entry| entry.stored = Some(launches));
        }
        Ok(())
    }

    fn raise_alarm(&self, fault: &Fault) {
        if let (Some(config_map), 0) = (&self.config_map, self.metrics.launch_record_failing.get())
        {
            tracing::warn!(
                "launches go on, but cannot be recorded in {config_map}, so a restart could leave a failed one running: {fault}"
            );
        }
        self.metrics.launch_record_failing.set(1);
    }
}

impl State {
    fn observe(&mut self, groups: &[Group], began: Instant, joined: Option<&BTreeSet<Name>>) {
        for group in groups {
            let entry = self.groups.entry(group.report.name.clone()).or_default();
            // A read that overlaps a write may show half of it.
            if !entry.is_being_written_to && entry.last_write.is_none_or(|ended| ended < began) {
                entry.launches.observe(group, wall_time());
            }
        }
        for entry in self.groups.values_mut() {
            entry.launches.forget_joined(&self.deleted_nodes);
            if let Some(joined) = joined {
                entry.launches.forget_joined(joined);
            }
        }
        // A machine that this poll could not attribute may still turn out to be Ebbtide's.
        let is_listed = |machine: &Name| groups.iter().any(|g| g.machines.contains(machine));
        self.deleted_nodes.retain(is_listed);
    }

    /// The entries to write. What is stored for them is unknown meanwhile, since a write may be cut short.
    fn take_changes(&mut self) -> Vec<(Name, Launches)> {
        let mut changes = Vec::new();
        for (name, entry) in &mut self.groups {
            if entry.is_loaded && entry.stored.as_ref() != Some(&entry.launches) {
                entry.stored = None;
                changes.push((name.clone(), entry.launches.clone()));
            }
        }
        changes
    }
}

impl Drop for CloudWrite<'_> {
    fn drop(&mut self) {
        self.record.with_entry(self.cloud_group, |entry| {
            (entry.is_being_written_to, entry.last_write) = (false, Some(Instant::now()));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cloud_group_has_a_valid_key_of_its_own() {
        assert_eq!(
            [key("ci-1"), key("fleet/ci"), key("fleet_2fci")],
            ["ci-1", "fleet_2fci", "fleet_5f2fci"]
        );
        assert_eq!(key(&"é".repeat(255)).len(), 253);
    }
}
