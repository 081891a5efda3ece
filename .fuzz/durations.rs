//! A duration or a time that is read can be written, and is then read as the same.
#![no_main]

use ebbtide_formats::input::{
    format_duration, format_rfc3339, parse_duration, parse_go_duration, parse_rfc3339,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for millis in [parse_duration(text), parse_go_duration(text)].into_iter().flatten() {
        assert_eq!(parse_go_duration(&format_duration(millis.abs())), Some(millis.abs()));
    }
    if let Some(millis) = parse_rfc3339(text) {
        assert_eq!(parse_rfc3339(&format_rfc3339(millis)), Some(millis));
    }
});
