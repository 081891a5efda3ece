//! A scenario's `timeline`: changes during the run.

use std::sync::Arc;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Span};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::{ConfigFile, Dump, ManifestKey, Verb};
use ebbtide_formats::schema::Embedded;
use schemars::JsonSchema;
use serde::Deserialize;

use super::faults::{Fault, FaultKeys};
use super::files::{Files, Objects, PathOr, one_or_many};
use super::hazards::{Fate, FateKeys};
use super::offering_filter::OfferingFilter;
use super::overrides::Override;

#[derive(Deserialize, JsonSchema)]
pub(super) struct EntryKeys {
    /// The time from the start of the run.
    at: Span,
    #[serde(flatten)]
    change: ChangeKeys,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ChangeKeys {
    Apply(Embedded<Objects>),
    Delete(Embedded<Objects>),
    Config(Embedded<PathOr<ConfigFile>>),
    Notice {
        #[serde(flatten)]
        target: TargetKeys,
        #[serde(flatten)]
        fate: FateKeys,
    },
    Withdraw(TargetKeys),
    Outage {
        zone: Name,
        r#for: Span,
    },
    StockOut {
        machines: Name,
        #[serde(flatten)]
        filter: OfferingFilter,
        r#for: Span,
    },
    Rollout {
        daemon: Name,
        r#do: Verb,
    },
    Fault(FaultKeys),
}

#[derive(Deserialize, JsonSchema)]
struct TargetKeys {
    /// The name of a node.
    node: Option<Name>,
    /// A cloud group. A notice goes to any of its nodes, and a withdrawal to all.
    machines: Option<Name>,
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Apply(Dump),
    Delete(Vec<ManifestKey>),
    /// A service gets this many replicas.
    Scale(ManifestKey, u32),
    Config(Arc<Config>),
    Notice(Target, Fate),
    Withdraw(Target),
    Fault(Fault),
    Outage {
        zone: Name,
        length: Span,
    },
    /// A cloud group can launch nothing, or none of certain offerings.
    StockOut {
        machines: Name,
        filter: OfferingFilter,
        length: Span,
    },
    /// For a daemon, as `namespace/name`.
    Rollout(Name, Verb),
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Node(Name),
    /// For a notice, any node of this cloud group. For a withdrawal, all.
    Machines(Name),
}

impl TargetKeys {
    fn build(self, field: Field<'_>) -> Result<Target, BadInput> {
        match (self.node, self.machines) {
            (Some(node), None) => Ok(Target::Node(node)),
            (None, Some(machines)) => Ok(Target::Machines(machines)),
            (Some(_), Some(_)) => Err(field.expected("`node` or `machines`, but not both")),
            (None, None) => Err(field.get("node").expected("a name, or `machines` in its place")),
        }
    }
}

impl Change {
    pub(crate) fn fault(&self) -> Option<&Fault> {
        if let Self::Fault(fault) = self { Some(fault) } else { None }
    }

    pub(super) fn applied(&self) -> Option<&Dump> {
        if let Self::Apply(dump) = self { Some(dump) } else { None }
    }

    pub(super) fn config(&self) -> Option<&Config> {
        if let Self::Config(config) = self { Some(config) } else { None }
    }
}

pub(super) fn build(
    entries: Vec<EntryKeys>,
    list: Field<'_>,
    duration: Option<Span>,
    of_config: &[&Override],
    files: &mut Files<'_>,
) -> Result<Vec<(Span, Change)>, BadInput> {
    let lasting = Vec::from_iter(of_config.iter().copied().filter(|change| change.lasts));
    let mut timeline = Vec::new();
    for (EntryKeys { at, change }, field) in entries.into_iter().zip(list.items()?) {
        if duration.is_some_and(|end| at > end) {
            files.warnings.push(field.get("at").error("is after `duration`, so it never happens"));
        }
        let change = match change {
            ChangeKeys::Apply(key) => Change::Apply(files.objects(files.field(&key))?),
            ChangeKeys::Delete(key) => Change::Delete(read_deletions(files.field(&key), files)?),
            ChangeKeys::Config(key) => Change::Config(files.config(files.field(&key), &lasting)?.0),
            ChangeKeys::Notice { target, fate } => {
                let field = field.get("notice");
                Change::Notice(target.build(field)?, fate.build(field)?)
            }
            ChangeKeys::Withdraw(target) => Change::Withdraw(target.build(field.get("withdraw"))?),
            ChangeKeys::Fault(keys) => Change::Fault(keys.build(field.get("fault"))?),
            ChangeKeys::Outage { zone, r#for } => Change::Outage { zone, length: r#for },
            ChangeKeys::StockOut { machines, filter, r#for } => {
                Change::StockOut { machines, filter, length: r#for }
            }
            ChangeKeys::Rollout { daemon, r#do } if daemon.contains('/') => {
                Change::Rollout(daemon, r#do)
            }
            ChangeKeys::Rollout { daemon, r#do } => {
                Change::Rollout(format!("default/{daemon}").into(), r#do)
            }
        };
        timeline.push((at, change));
    }
    timeline.sort_by_key(|(at, _)| *at);
    Ok(timeline)
}

/// Each item is `kind/namespace/name`, or a file of objects.
fn read_deletions(field: Field<'_>, files: &mut Files<'_>) -> Result<Vec<ManifestKey>, BadInput> {
    let mut keys = Vec::new();
    for item in one_or_many(field)? {
        let is_file = |text: &str| [".yaml", ".yml", ".json"].iter().any(|end| text.ends_with(end));
        match item.text() {
            Ok(text) if !is_file(text) => keys.push(item.parse(
                "a .yaml or .json file, or an object such as deployment/shop/web or node/ci-1",
                ManifestKey::parse,
            )?),
            _ => keys.extend(files.objects(item)?.manifests().map(|(key, _)| key.clone())),
        }
    }
    Ok(keys)
}
