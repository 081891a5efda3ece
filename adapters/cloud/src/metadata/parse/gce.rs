//! The values of GCE's keys.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Due, Notice, NoticeKind};

use super::{Parsed, field, json, notice, time, unexpected, word};

pub fn preempted(text: &str, within: Span) -> Parsed<Vec<Notice>> {
    match text.trim() {
        "FALSE" => Ok(Vec::new()),
        "TRUE" => Ok(vec![notice("preempted", NoticeKind::Preemption, Due::Within(within))]),
        _ => Err(unexpected(text, "TRUE or FALSE")),
    }
}

pub fn maintenance_event(text: &str, within: Span) -> Parsed<Vec<Notice>> {
    match text.trim() {
        "NONE" | "MIGRATE_ON_HOST_MAINTENANCE" => Ok(Vec::new()),
        "TERMINATE_ON_HOST_MAINTENANCE" => {
            Ok(vec![notice("host-maintenance", NoticeKind::Maintenance, Due::Within(within))])
        }
        _ => Err(unexpected(text, "NONE, or MIGRATE_ or TERMINATE_ON_HOST_MAINTENANCE")),
    }
}

pub fn upcoming_maintenance(text: &str) -> Parsed<Vec<Notice>> {
    if matches!(text.trim(), "NONE" | "\"NONE\"") {
        return Ok(Vec::new());
    }
    let object = json(text)?;
    let start = match field(&object, "windowStartTime").or(field(&object, "window_start_time")) {
        Err(_) if !object["error"].is_null() => return Ok(Vec::new()),
        start => time(start?)?,
    };
    let id = format!("window-{}", start.millis() / 1000);
    Ok(vec![notice(&id, NoticeKind::Maintenance, Due::At(start))])
}

/// Tells the 503 of a VM that has had no upcoming maintenance from that of an outage.
pub fn says_nothing_yet(text: &str) -> bool {
    json(text).is_ok_and(|body| field(&body, "error").is_ok_and(|e| e.contains("no notifications")))
}

pub fn migrates(text: &str) -> Parsed<bool> {
    match text.trim() {
        "MIGRATE" => Ok(true),
        "TERMINATE" => Ok(false),
        _ => Err(unexpected(text, "MIGRATE or TERMINATE")),
    }
}

pub fn zone(path: &str) -> Parsed<String> {
    word(word(path)?.rsplit('/').next().unwrap_or_default())
}

pub fn node_name(hostname: &str) -> Parsed<String> {
    word(word(hostname)?.split('.').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use ebbtide_engine::WallTime;

    use super::*;

    #[test]
    fn a_window_has_two_spellings() {
        let due = Due::At(WallTime::from_millis(60_000));
        for key in ["window_start_time", "windowStartTime"] {
            let notices = upcoming_maintenance(&format!(r#"{{"{key}": "1970-01-01T00:01:00Z"}}"#));
            assert_eq!(notices, Ok(vec![notice("window-60", NoticeKind::Maintenance, due)]));
        }
    }

    #[test]
    fn no_window_has_three() {
        for text in ["NONE\n", "\"NONE\"", r#"{"error": "nothing"}"#] {
            assert_eq!(upcoming_maintenance(text), Ok(Vec::new()), "{text}");
        }
    }

    #[test]
    fn an_outage_is_not_nothing_yet() {
        assert!(says_nothing_yet(r#"{ "error": "no notifications have been received yet" }"#));
        assert!(!says_nothing_yet(r#"{ "error": "overloaded" }"#));
    }
}
