//! Durations and instants, in milliseconds.

use crate::input::Decimal;

/// Units as (name, factor, power of ten), giving milliseconds.
type Unit = (&'static str, u64, i32);

const GO_UNITS: [Unit; 8] = [
    ("ns", 1, -6),
    ("us", 1, -3),
    ("µs", 1, -3),
    ("μs", 1, -3),
    ("ms", 1, 0),
    ("s", 1000, 0),
    ("m", 60_000, 0),
    ("h", 3_600_000, 0),
];
const LONG_UNITS: [Unit; 2] = [("d", 86_400_000, 0), ("w", 604_800_000, 0)];

/// Go's own limit, about 292 years. It also keeps sums of times far from overflow.
const MAX_MILLIS: i64 = i64::MAX / 1_000_000;

/// Reads a duration as Go does (`1h30m`, `-0.5h`, `0`), in milliseconds rounded up.
pub fn parse_go_duration(text: &str) -> Option<i64> {
    match text.strip_prefix('-') {
        Some(rest) => sum_parts(rest, &[]).map(|millis| -millis),
        None => sum_parts(text.strip_prefix('+').unwrap_or(text), &[]),
    }
}

/// Like [`parse_go_duration`], with days (`d`) and weeks (`w`) and without a sign.
pub fn parse_duration(text: &str) -> Option<i64> {
    sum_parts(text, &LONG_UNITS)
}

fn sum_parts(mut rest: &str, more_units: &[Unit]) -> Option<i64> {
    if rest == "0" {
        return Some(0);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: i64 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let (_, factor, power) = GO_UNITS.iter().chain(more_units).find(|known| known.0 == unit)?;
        total = total.checked_add(Decimal::parse(number)?.shifted(*power).ceil_times(*factor)?)?;
        if tail.is_empty() {
            return (total <= MAX_MILLIS).then_some(total);
        }
        rest = tail;
    }
}

/// Reads an instant with an offset, such as `2026-03-02T09:00:00Z`, as Unix milliseconds.
pub fn parse_rfc3339(text: &str) -> Option<i64> {
    text.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_millisecond)
}

/// The inverse of [`parse_rfc3339`], in UTC.
pub fn format_rfc3339(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| format!("{millis} ms"), |time| time.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations() {
        for (text, millis) in
            [("0", 0), ("1h30m", 5_400_000), ("0.5h", 1_800_000), ("-1s", -1000), ("1ns", 1)]
        {
            assert_eq!(parse_go_duration(text), Some(millis), "{text}");
        }
        for text in ["", "10", "1d", "1M", "h", "1h30", "1 h", "--1s", "9999999h"] {
            assert_eq!(parse_go_duration(text), None, "{text}");
        }
    }

    #[test]
    fn scenario_durations_have_days_and_no_sign() {
        assert_eq!(parse_duration("1w1d"), Some(8 * 86_400_000));
        assert_eq!(parse_duration("-1s"), None);
    }

    #[test]
    fn instants_need_an_offset() {
        assert_eq!(parse_rfc3339("1970-01-01T01:00:01+01:00"), Some(1000));
        assert_eq!(parse_rfc3339("1970-01-01T00:00:00"), None);
    }
}
