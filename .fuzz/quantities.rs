//! A quantity means the same to the scheduler's reader as in the API server's canonical form.
#![no_main]

use ebbtide_formats::input::{Decimal, Document, parse_document};
use serde_json::json;

fn millis(text: &str) -> Option<i64> {
    Decimal::parse_quantity(text)?.ceil_times(1000)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Decimal::parse(text)
        .map(|number| (number.round_times(7), number.shifted(-9).ceil_times(u64::MAX)));
    let template =
        json!({"spec": {"containers": [{"name": "a", "resources": {"requests": {"cpu": text}}}]}});
    let template =
        parse_document("pod", &template.to_string()).map(|value| Document::new("pod", value));
    let stored = template
        .and_then(|template| ebbtide_formats::crds::canonical_template(template.root()))
        .ok();
    let stored = stored.and_then(|stored| serde_json::from_str::<serde_json::Value>(&stored).ok());
    let stored = stored
        .as_ref()
        .and_then(|own| own["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str());
    if let Some((written, stored)) = millis(text).zip(stored) {
        assert_eq!(millis(stored), Some(written), "{text:?} is stored as {stored:?}");
    }
});
