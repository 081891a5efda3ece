use super::Fault;
use std::sync::Arc;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Span};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::{Dump, ManifestKey, Verb};

use super::files::{Files, one_or_many};
use super::{Fate, Override, span};

const VERBS: [&str; 9] =
    ["apply", "delete", "config", "notice", "withdraw", "outage", "stock_out", "rollout", "fault"];

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Apply(Dump),
    Delete(Vec<ManifestKey>),
    Config(Arc<Config>),
    Notice(Target, Fate),
    Withdraw(Target),
    Fault(Fault),
    Outage {
        zone: Name,
        length: Span,
    },
    /// A cloud group can launch nothing, or nothing in one zone.
    StockOut {
        machines: Name,
        zone: Option<Name>,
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

impl Target {
    fn read(field: Field<'_>) -> Result<Self, BadInput> {
        match field.get("machines").optional(Field::name)? {
            Some(_) if field.get("node").is_present() => {
                Err(field.expected("`node` or `machines`, but not both"))
            }
            Some(machines) => Ok(Self::Machines(machines.into())),
            None => Ok(Self::Node(field.get("node").name()?.into())),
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

pub(super) fn read(
    field: Field<'_>,
    duration: Option<Span>,
    of_config: &[&Override],
    files: &mut Files<'_>,
) -> Result<Vec<(Span, Change)>, BadInput> {
    let lasting = Vec::from_iter(of_config.iter().copied().filter(|change| change.lasts));
    let mut timeline = field.each(|entry| {
        let at = span(entry.only(&[&["at"][..], &VERBS].concat())?.get("at"))?;
        if duration.is_some_and(|end| at > end) {
            files.warnings.push(entry.get("at").error("is after `duration`, so it never happens"));
        }
        let verbs: Vec<&str> =
            VERBS.into_iter().filter(|verb| entry.get(verb).is_present()).collect();
        let change = match verbs[..] {
            ["apply"] => Some(Change::Apply(files.objects(entry.get("apply"))?)),
            ["delete"] => Some(Change::Delete(read_deletions(entry.get("delete"), files)?)),
            ["config"] => files
                .config(entry.get("config"), &lasting)?
                .map(|(config, _)| Change::Config(config)),
            ["notice"] => {
                let notice = entry
                    .get("notice")
                    .only(&["node", "machines", "kind", "within", "downtime"])?;
                Some(Change::Notice(Target::read(notice)?, Fate::read(notice)?))
            }
            ["withdraw"] => Some(Change::Withdraw(Target::read(
                entry.get("withdraw").only(&["node", "machines"])?,
            )?)),
            ["fault"] => Some(Change::Fault(Fault::read(entry.get("fault"))?)),
            ["outage"] => {
                let outage = entry.get("outage").only(&["zone", "for"])?;
                Some(Change::Outage {
                    zone: outage.get("zone").name()?.into(),
                    length: span(outage.get("for"))?,
                })
            }
            ["stock_out"] => {
                let stock_out = entry.get("stock_out").only(&["machines", "zone", "for"])?;
                Some(Change::StockOut {
                    machines: stock_out.get("machines").name()?.into(),
                    zone: stock_out.get("zone").optional(Field::name)?.map(Name::from),
                    length: span(stock_out.get("for"))?,
                })
            }
            ["rollout"] => {
                let rollout = entry.get("rollout").only(&["daemon", "do"])?;
                let name = rollout.get("daemon").name()?;
                let key =
                    if name.contains('/') { name.into() } else { format!("default/{name}").into() };
                Some(Change::Rollout(key, rollout.get("do").choice(&Verb::ALL)?))
            }
            _ => None,
        };
        let wanted =
            || entry.expected(format_args!("`at` and exactly one of {}", VERBS.join(", ")));
        Ok((at, change.ok_or_else(wanted)?))
    })?;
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
