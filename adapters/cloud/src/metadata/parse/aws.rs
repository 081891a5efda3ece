//! The values of EC2's keys.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Due, Notice, NoticeKind};
use serde_json::Value;

use super::{Parsed, each_entry, field, json, notice, time, unexpected, word};
use crate::metadata::Identity;

pub struct Instance {
    pub identity: Identity,
    pub region: String,
}

/// The pods must leave whether the instance is to terminate, stop or hibernate.
pub fn spot(text: &str) -> Parsed<Vec<Notice>> {
    let object = json(text)?;
    let (action, due) = (field(&object, "action")?, time(field(&object, "time")?)?);
    Ok(vec![notice(action, NoticeKind::Preemption, Due::At(due))])
}

pub fn rebalance(text: &str) -> Parsed<Vec<Notice>> {
    // This is when the recommendation was issued, and not a deadline.
    time(field(&json(text)?, "noticeTime")?)?;
    Ok(vec![notice("rebalance", NoticeKind::Rebalance, Due::Unknown)])
}

pub fn scheduled_events(text: &str) -> Parsed<Vec<Notice>> {
    each_entry(&json(text)?, scheduled_event)
}

fn scheduled_event(event: &Value) -> Parsed<Option<Notice>> {
    match field(event, "State")? {
        "active" => {}
        "completed" | "canceled" => return Ok(None),
        other => return Err(unexpected(other, "active, completed or canceled")),
    }
    let due = Due::At(time(field(event, "NotBefore")?)?);
    let mut notice = notice(field(event, "EventId")?, NoticeKind::Maintenance, due);
    notice.lingers = true;
    Ok(Some(notice))
}

/// An instance that is bound for the warm pool must lose its pods too, whether it was in service
/// or has registered while warming. On scale-in, the terminating hook holds it.
pub fn lifecycle(text: &str, within: Span) -> Parsed<Vec<Notice>> {
    let id = match text.trim() {
        "Terminated" | "Warmed:Terminated" => "terminated",
        "Warmed:Running" | "Warmed:Stopped" | "Warmed:Hibernated" => "warmed",
        "InService" | "Detached" | "Standby" => return Ok(Vec::new()),
        _ => return Err(unexpected(text, "a lifecycle state such as InService or Terminated")),
    };
    let mut notice = notice(id, NoticeKind::Termination, Due::Within(within));
    notice.awaits_approval = true;
    Ok(vec![notice])
}

/// The error does not quote the text, which may be a real token.
pub fn token(text: &str) -> Parsed<String> {
    let token = text.trim();
    match !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(token.to_owned()),
        false => Err("expected a session token".to_owned()),
    }
}

pub fn instance(text: &str) -> Parsed<Instance> {
    let document = json(text)?;
    let name = |key| word(field(&document, key)?);
    let identity = Identity {
        instance: name("instanceId")?,
        machine_type: name("instanceType")?,
        zone: name("availabilityZone")?,
        project: name("accountId")?,
    };
    // The region becomes part of a host name.
    let region = name("region")?;
    match region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        true => Ok(Instance { identity, region }),
        false => Err(unexpected(&region, "a region")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str =
        r#"{"EventId": "a", "State": "active", "NotBefore": "1 Jan 2030 00:00:00 GMT"}"#;
    const BAD: &str = r#"{"EventId": "b", "State": "active", "NotBefore": "soon"}"#;
    const OVER: &str = r#"{"EventId": "c", "State": "completed"}"#;

    fn ids(events: &[&str]) -> Parsed<String> {
        let notices = scheduled_events(&format!("[{}]", events.join(",")))?;
        Ok(notices.iter().map(|notice| &*notice.id).collect())
    }

    #[test]
    fn defect_missing_not_after_lost_the_event() {
        assert_eq!(ids(&[GOOD]).unwrap(), "a");
    }

    #[test]
    fn a_bad_entry_neither_loses_a_good_one_nor_passes_for_none() {
        assert_eq!(ids(&[BAD, GOOD, OVER, GOOD]).unwrap(), "a");
        assert_eq!(ids(&[OVER]).unwrap(), "");
        let error = ids(&[OVER, BAD]).unwrap_err();
        assert_eq!(error, r#"event 2: found "soon", expected a date and time"#);
    }

    #[test]
    fn a_termination_and_the_warm_pool_end_an_instances_service() {
        for state in ["InService", "Standby", "Detached"] {
            assert_eq!(lifecycle(state, Span::ZERO), Ok(Vec::new()), "{state}");
        }
        for pool in ["Running", "Stopped", "Hibernated", "Terminated"] {
            let notice = lifecycle(&format!("Warmed:{pool}"), Span::ZERO).unwrap().remove(0);
            assert!(notice.kind == NoticeKind::Termination && notice.awaits_approval, "{pool}");
        }
    }
}
