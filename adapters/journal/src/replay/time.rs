use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, parse_duration, parse_rfc3339, quoted};

use crate::History;

/// An RFC 3339 time, or a duration after the history's start. `flag` is where the text came from.
pub fn read_time(
    flag: &str,
    text: Option<&str>,
    history: &History,
) -> Result<Option<WallTime>, BadInput> {
    let expected =
        "expected a time such as 2026-03-02T09:00:00Z, or a duration from the start such as 9h";
    let read = |text| {
        let after_start = || Some(history.start() + Span::from_millis(parse_duration(text)?));
        let time = parse_rfc3339(text).map(WallTime::from_millis).or_else(after_start);
        time.ok_or_else(|| BadInput::new(format!("{flag} {}", quoted(text)), expected))
    };
    text.map(read).transpose()
}

pub(crate) fn rfc3339(time: WallTime) -> String {
    ebbtide_formats::input::format_rfc3339(time.millis())
}
