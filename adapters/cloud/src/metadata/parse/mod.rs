//! From the text of a reply to notices. These are pure functions that accept any text.

pub mod aws;
pub mod azure;
pub mod gce;

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Due, Notice, NoticeKind};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;

/// The error says what was found and what was expected. The caller adds where.
pub type Parsed<T> = Result<T, String>;

/// Ids end up in an annotation, and names in messages.
const MAX_NAME_BYTES: usize = 255;

/// A name or a path, as opposed to some other server's page.
pub fn word(text: &str) -> Parsed<String> {
    let word = text.trim();
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    match is_plain && (1..=MAX_NAME_BYTES).contains(&word.len()) {
        true => Ok(word.to_owned()),
        false => Err(unexpected(text, "a name")),
    }
}

fn unexpected(found: &str, expected: &str) -> String {
    let start: String = found.chars().take(60).collect();
    format!("found {start:?}, expected {expected}")
}

fn notice(id: &str, kind: NoticeKind, due: Due) -> Notice {
    let mut notice = Notice::default();
    (notice.id, notice.kind, notice.due) = (id.into(), kind, due);
    notice
}

fn json(text: &str) -> Parsed<Value> {
    serde_json::from_str(text).map_err(|error| unexpected(text, &format!("JSON ({error})")))
}

fn field<'a>(object: &'a Value, key: &str) -> Parsed<&'a str> {
    let text = object[key].as_str().filter(|text| (1..=MAX_NAME_BYTES).contains(&text.len()));
    text.ok_or_else(|| unexpected(&object[key].to_string(), &format!("a short text in `{key}`")))
}

/// The clouds use both RFC 3339 and RFC 2822.
fn time(text: &str) -> Parsed<WallTime> {
    let as_in_mail = |_| DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text);
    let time = text.parse::<Timestamp>().or_else(as_in_mail);
    let time = time.map_err(|_| unexpected(text, "a date and time"))?;
    Ok(WallTime::from_millis(time.as_millisecond()))
}

/// A bad entry spoils no other. But it may hide a notice, so it rules out the answer "none".
fn each_entry(
    list: &Value,
    parse: impl Fn(&Value) -> Parsed<Option<Notice>>,
) -> Parsed<Vec<Notice>> {
    let entries =
        list.as_array().ok_or_else(|| unexpected(&list.to_string(), "a list of events"))?;
    let (mut notices, mut first_error) = (Vec::<Notice>::new(), None);
    for (number, entry) in (1..).zip(entries) {
        match parse(entry) {
            Ok(notice) => {
                let new = notice.filter(|new| notices.iter().all(|known| known.id != new.id));
                notices.extend(new);
            }
            Err(cause) => first_error = first_error.or(Some(format!("event {number}: {cause}"))),
        }
    }
    match first_error {
        Some(error) if notices.is_empty() => Err(error),
        _ => Ok(notices),
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_engine::Span;

    use super::*;

    #[test]
    fn every_clouds_dates_are_read() {
        for text in [
            "2019-01-02T09:00:43Z",
            "2019-01-02T10:00:43+01:00",
            "2 Jan 2019 09:00:43 GMT",
            "02 Jan 2019 09:00:43 GMT",
            "Wed, 02 Jan 2019 09:00:43 GMT",
        ] {
            assert_eq!(time(text), Ok(WallTime::from_millis(1_546_419_643_000)), "{text}");
        }
        assert!(time("2019-01-02T09:00:43").is_err());
    }

    #[test]
    fn no_parser_takes_garbage_for_no_notice() {
        let nested = "[".repeat(100_000);
        for text in ["", " ", "null", "{}", "0", "[7]", "\"\"", "<html>", "é\0", &nested] {
            let results = [
                gce::preempted(text, Span::ZERO),
                gce::maintenance_event(text, Span::ZERO),
                gce::upcoming_maintenance(text),
                aws::spot(text),
                aws::rebalance(text),
                aws::scheduled_events(text),
                aws::lifecycle(text, Span::ZERO),
                azure::scheduled_events(text, "vm"),
            ];
            assert!(results.iter().all(Result::is_err), "{text:.20}: {results:?}");
        }
    }
}
