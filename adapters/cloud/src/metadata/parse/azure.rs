//! Azure's documents.

use ebbtide_engine::model::{Due, Notice, NoticeKind};
use serde_json::Value;

use super::{Parsed, each_entry, field, json, notice, time, unexpected};
use crate::metadata::Identity;

#[derive(Debug, PartialEq, Eq)]
pub enum Approval {
    Awaited,
    /// The event has started, or is gone.
    Needless,
    NotOursAlone,
}

#[derive(PartialEq)]
enum Concerns {
    Others,
    UsAndOthers,
    UsAlone,
}

/// The events of the VM with this name. The document lists its neighbours' events too.
pub fn scheduled_events(text: &str, vm: &str) -> Parsed<Vec<Notice>> {
    each_entry(&json(text)?["Events"], |event| scheduled_event(event, vm))
}

fn scheduled_event(event: &Value, vm: &str) -> Parsed<Option<Notice>> {
    let concerns = concerns(event, vm)?;
    if concerns == Concerns::Others {
        return Ok(None);
    }
    let kind = match field(event, "EventType")? {
        "Preempt" => NoticeKind::Preemption,
        "Terminate" => NoticeKind::Termination,
        "Reboot" | "Redeploy" => NoticeKind::Maintenance,
        "Freeze" => NoticeKind::Freeze,
        other => return Err(unexpected(other, "Preempt, Terminate, Reboot, Redeploy or Freeze")),
    };
    let has_started = has_started(event)?;
    let due = match field(event, "NotBefore") {
        Err(_) if has_started => Due::Unknown,
        not_before => Due::At(time(not_before?)?),
    };
    let mut notice = notice(field(event, "EventId")?, kind, due);
    notice.awaits_approval = !has_started && concerns == Concerns::UsAlone;
    Ok(Some(notice))
}

pub fn approval(text: &str, vm: &str, id: &str) -> Parsed<Approval> {
    let document = json(text)?;
    let events = document["Events"].as_array().ok_or_else(|| unexpected(text, "`Events`"))?;
    Ok(match events.iter().find(|event| event["EventId"] == id) {
        None => Approval::Needless,
        Some(event) if has_started(event)? => Approval::Needless,
        Some(event) if concerns(event, vm)? == Concerns::UsAlone => Approval::Awaited,
        Some(_) => Approval::NotOursAlone,
    })
}

fn has_started(event: &Value) -> Parsed<bool> {
    match field(event, "EventStatus")? {
        "Scheduled" => Ok(false),
        "Started" => Ok(true),
        other => Err(unexpected(other, "Scheduled or Started")),
    }
}

fn concerns(event: &Value, vm: &str) -> Parsed<Concerns> {
    let resources = &event["Resources"];
    let names: Option<Vec<&str>> =
        resources.as_array().and_then(|names| names.iter().map(Value::as_str).collect());
    let names = names.ok_or_else(|| unexpected(&resources.to_string(), "names in `Resources`"))?;
    // Azure's names ignore case.
    Ok(match names.iter().filter(|name| name.eq_ignore_ascii_case(vm)).count() {
        0 => Concerns::Others,
        ours if ours == names.len() => Concerns::UsAlone,
        _ => Concerns::UsAndOthers,
    })
}

pub fn identity(text: &str) -> Parsed<Identity> {
    let compute = json(text)?;
    let location = field(&compute, "location")?;
    Ok(Identity {
        instance: field(&compute, "name")?.to_owned(),
        machine_type: field(&compute, "vmSize")?.to_owned(),
        // A zone is only a number, and a VM need not have one.
        zone: field(&compute, "zone").map_or(location.into(), |zone| format!("{location}-{zone}")),
        project: field(&compute, "subscriptionId")?.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ids(events: &[(&str, &str)]) -> Parsed<String> {
        let event = |(kind, vm): &(&str, &str)| json!({"EventId": kind, "EventType": kind, "EventStatus": "Started", "Resources": [vm]});
        let document = json!({"Events": Vec::from_iter(events.iter().map(event))});
        let notices = scheduled_events(&document.to_string(), "set_1")?;
        Ok(notices.iter().map(|notice| &*notice.id).collect())
    }

    #[test]
    fn a_name_matches_whole_and_in_any_case() {
        assert_eq!(ids(&[("Preempt", "set_10"), ("Reboot", "SET_1")]).unwrap(), "Reboot");
    }

    #[test]
    fn an_odd_event_is_an_error_only_if_it_is_all_that_we_have() {
        assert_eq!(ids(&[("Melt", "set_1"), ("Reboot", "set_1")]).unwrap(), "Reboot");
        assert_eq!(ids(&[("Melt", "set_2")]).unwrap(), "");
        assert!(ids(&[("Melt", "set_1"), ("Reboot", "set_2")]).is_err());
    }
}
