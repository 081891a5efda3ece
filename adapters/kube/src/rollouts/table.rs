//! Rows of daemons, revisions or pods.

use std::fmt;

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Condition, Daemon, Meta, Pod, PodCounts, Revision};
use ebbtide_remote::wall_time;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

type Row = Vec<(&'static str, Value)>;

/// As text it is aligned under headings; as JSON it is a list of maps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table(pub(crate) Vec<Row>);

fn age(created: Option<WallTime>) -> (&'static str, Value) {
    (
        "age",
        json!(created.map(|created| {
            ebbtide_engine::Span::from_secs((wall_time() - created).millis().max(0) / 1000)
                .to_string()
        })),
    )
}

fn lead(meta: &Meta, counts: PodCounts) -> Row {
    vec![
        ("namespace", json!(meta.namespace)),
        ("name", json!(meta.name)),
        ("desired", counts.desired.into()),
        ("current", counts.current.into()),
        ("ready", counts.ready.into()),
        ("unresponsive", counts.stuck.into()),
    ]
}

pub(crate) fn daemon_row(daemon: &Daemon) -> Row {
    let status = &daemon.status;
    let verdict =
        status.conditions.holding(Condition::ERROR).or(status.conditions.get(Condition::COMPLETE));
    let rest = [
        ("up_to_date", status.up_to_date.into()),
        ("status", json!(status.state)),
        ("reason", json!(status.reason)),
        ("active", json!(status.active)),
        ("canary", json!(status.canary)),
        age(daemon.meta.created),
        ("message", json!(verdict.map(|verdict| &verdict.message))),
    ];
    lead(&daemon.meta, status.counts).into_iter().chain(rest).collect()
}

pub(crate) fn revision_row(revision: &Revision) -> Row {
    let rest = [
        ("status", json!(revision.status.role)),
        ("image", json!(revision.template.image)),
        age(revision.meta.created),
    ];
    lead(&revision.meta, revision.status.counts).into_iter().chain(rest).collect()
}

pub(crate) fn pod_row(pod: &Pod) -> Row {
    let details = pod.daemon.clone().unwrap_or_default();
    let phase = if pod.terminating { json!("Terminating") } else { json!(pod.phase) };
    vec![
        ("pod", json!(pod.name)),
        ("node", json!(pod.destination())),
        ("revision", json!(pod.owner.as_ref().map(|owner| &owner.name))),
        ("ready", pod.ready.into()),
        ("phase", phase),
        ("restarts", details.restarts.into()),
        ("reason", json!(details.waiting.first().or(details.last_exit.as_ref()))),
        age(pod.created),
    ]
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let maps = self.0.iter().map(|row| {
            Map::from_iter(row.iter().map(|(key, value)| ((*key).to_owned(), value.clone())))
        });
        serializer.collect_seq(maps)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.0.first() else { return writeln!(f, "There are none.") };
        let cell = |(_, value): &(_, Value)| match value {
            Value::String(text) if !text.is_empty() => text.replace('\n', " "),
            Value::String(_) | Value::Null => "-".to_owned(),
            other => other.to_string(),
        };
        let mut lines =
            vec![Vec::from_iter(first.iter().map(|(key, _)| key.to_uppercase().replace('_', "-")))];
        lines.extend(self.0.iter().map(|row| row.iter().map(cell).collect()));
        let width = |column: usize| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(100)
        };
        let widths = Vec::from_iter((0..first.len()).map(width));
        for line in &lines {
            let padded = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:<width$}  "));
            writeln!(f, "{}", String::from_iter(padded).trim_end())?;
        }
        Ok(())
    }
}
