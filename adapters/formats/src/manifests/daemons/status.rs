//! Statuses, in both directions. Each body is a merge patch that sets or removes every field.

use ebbtide_engine::model::{Condition, Conditions, DaemonStatus, PodCounts, RevisionStatus};
use serde_json::{Value, json};

use crate::input::{BadInput, Field, format_rfc3339};
use crate::manifests::metadata::{self, names, optional_name, text_or_empty};

/// Datadog's controller can write a negative count.
fn count(field: Field<'_>) -> Result<u32, BadInput> {
    field.or(0, |field| Ok(field.integer(i32::MIN..=i32::MAX)?.max(0).unsigned_abs()))
}

fn read_counts(status: Field<'_>) -> Result<PodCounts, BadInput> {
    let mut counts = PodCounts::default();
    (counts.desired, counts.current) =
        (count(status.map()?.get("desired"))?, count(status.get("current"))?);
    (counts.ready, counts.stuck) =
        (count(status.get("ready"))?, count(status.get("ignoredUnresponsiveNodes"))?);
    Ok(counts)
}

fn read_conditions(status: Field<'_>) -> Result<Conditions, BadInput> {
    let conditions = status.get("conditions").each(|field| {
        let mut condition = Condition::default();
        (condition.kind, condition.is_true) =
            (text_or_empty(field.map()?.get("type"))?.into(), metadata::is_true(field));
        condition.reason = text_or_empty(field.get("reason"))?.into();
        condition.message = text_or_empty(field.get("message"))?.into();
        let (changed, updated) = (
            metadata::time(field.get("lastTransitionTime"))?,
            metadata::time(field.get("lastUpdateTime"))?,
        );
        condition.changed = changed.or(updated).unwrap_or_default();
        condition.updated = updated.unwrap_or(condition.changed);
        Ok(condition)
    });
    conditions.map(Conditions)
}

pub(super) fn read_daemon_status(field: Field<'_>) -> Result<DaemonStatus, BadInput> {
    let mut status = DaemonStatus::default();
    (status.counts, status.up_to_date) = (read_counts(field)?, count(field.get("upToDate"))?);
    status.state = text_or_empty(field.get("state"))?.into();
    status.reason = text_or_empty(field.get("reason"))?.into();
    status.active = optional_name(field.get("activeReplicaSet"))?;
    status.canary = optional_name(field.get("canary").map()?.get("replicaSet"))?;
    status.canary_nodes = names(field.get("canary").get("nodes"))?;
    status.conditions = read_conditions(field)?;
    Ok(status)
}

pub(super) fn read_revision_status(field: Field<'_>) -> Result<RevisionStatus, BadInput> {
    let mut status = RevisionStatus::default();
    (status.counts, status.conditions) = (read_counts(field)?, read_conditions(field)?);
    status.role = text_or_empty(field.get("status"))?.into();
    Ok(status)
}

fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn common_body(counts: PodCounts, conditions: &Conditions) -> Value {
    let conditions = conditions.0.iter().map(|condition| {
        let mut body = json!({
            "type": condition.kind,
            "status": if condition.is_true { "True" } else { "False" },
            "lastTransitionTime": format_rfc3339(condition.changed.millis()),
            "lastUpdateTime": format_rfc3339(condition.updated.millis()),
        });
        for (key, text) in [("reason", &condition.reason), ("message", &condition.message)] {
            unless_empty(text).into_iter().for_each(|text| body[key] = text.into());
        }
        body
    });
    json!({
        "desired": counts.desired,
        "current": counts.current,
        "ready": counts.ready,
        "available": counts.ready,
        "ignoredUnresponsiveNodes": counts.stuck,
        "conditions": Vec::from_iter(conditions),
    })
}

pub fn daemon_status_body(status: &DaemonStatus) -> Value {
    let mut body = common_body(status.counts, &status.conditions);
    body["upToDate"] = status.up_to_date.into();
    (body["state"], body["reason"]) = (json!(status.state), json!(unless_empty(&status.reason)));
    body["activeReplicaSet"] = status.active.as_deref().unwrap_or("").into();
    body["canary"] = json!(
        status
            .canary
            .as_ref()
            .map(|name| json!({"replicaSet": name, "nodes": status.canary_nodes}))
    );
    body
}

pub fn revision_status_body(status: &RevisionStatus) -> Value {
    let mut body = common_body(status.counts, &status.conditions);
    body["status"] = json!(status.role);
    body
}

/// `error` is empty for a valid Setting.
pub fn setting_status_body(error: &str) -> Value {
    json!({"status": if error.is_empty() { "valid" } else { "error" }, "error": unless_empty(error)})
}
