use ebbtide_engine::{Span, WallTime};
use ebbtide_input::{parse_duration, parse_rfc3339};

/// An RFC 3339 time, or a duration after `start`.
pub fn parse_time(text: &str, start: WallTime) -> Option<WallTime> {
    let after_start = || parse_duration(text).map(|millis| start + Span::from_millis(millis));
    parse_rfc3339(text).map(WallTime::from_millis).or_else(after_start)
}

pub(crate) fn rfc3339(time: WallTime) -> String {
    jiff::Timestamp::from_millisecond(time.millis())
        .map_or_else(|_| format!("{} ms", time.millis()), |time| time.to_string())
}
