//! An input is a mapping on one line, and then a trace. Every job that is read is a possible one.
#![no_main]

use ebbtide_formats::input::{Document, parse_document};
use ebbtide_formats::traces::{Mapping, Trace, read_trace};
use ebbtide_studies::import::guess_trace;

fn check(trace: &Trace) {
    assert!(trace.jobs.is_sorted_by_key(|job| job.submit_ms));
    for job in &trace.jobs {
        let numbers = [job.submit_ms, job.duration_ms, job.cpu_millis, job.memory_bytes, job.gpus];
        assert!(numbers.iter().all(|&number| number >= 0), "{job:?}");
        assert!(job.node_selector < trace.node_selectors.len());
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (mapping, rows) = text.split_once('\n').unwrap_or(("{}", text));
    if let Ok(trace) = guess_trace("trace", rows) {
        check(&trace);
    }
    let mapping = parse_document("mapping", mapping).map(|value| Document::new("mapping", value));
    if let Ok(mapping) = mapping.and_then(|document| Mapping::read(document.root())) {
        let file = tempfile::NamedTempFile::new().expect("the temporary folder is writable");
        std::fs::write(&file, rows).expect("the temporary folder is writable");
        read_trace(file.path(), &mapping).iter().for_each(check);
    }
});
