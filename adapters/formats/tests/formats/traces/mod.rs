//! Traces read as a scenario reads them: a file, and a workload's keys.

mod cells;
mod mapping;
mod saved_files;

use ebbtide_formats::input::{BadInput, Document, parse_document};
use ebbtide_formats::traces::{Mapping, Trace, read_trace};

const HEADER: &str = "submit,duration,cpu,memory\n";
const GI: i64 = 1 << 30;
/// 2026-03-02T09:00:00Z.
const NINE_AM: i64 = 1_772_442_000_000;

fn try_read(workload: &str, file: impl AsRef<[u8]>) -> Result<Trace, BadInput> {
    let workload = Document::new("scenario.yaml", parse_document("scenario.yaml", workload)?);
    let mapping = Mapping::read(workload.root())?;
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("jobs.csv");
    std::fs::write(&path, file).expect("a writable folder");
    read_trace(&path, &mapping)
}

#[track_caller]
fn read(workload: &str, file: impl AsRef<[u8]>) -> Trace {
    try_read(workload, file).expect("a readable trace")
}

/// Each job's submit, duration, CPU, memory and GPUs.
fn numbers(trace: &Trace) -> Vec<[i64; 5]> {
    let jobs = trace.jobs.iter();
    jobs.map(|j| [j.submit_ms, j.duration_ms, j.cpu_millis, j.memory_bytes, j.gpus]).collect()
}

#[track_caller]
fn assert_says(message: &BadInput, parts: &[&str]) {
    for part in parts {
        assert!(message.to_string().contains(part), "no {part:?} in: {message}");
    }
}

#[track_caller]
fn assert_refused(workload: &str, file: &str, parts: &[&str]) {
    assert_says(&try_read(workload, file).expect_err(file), parts);
}

#[track_caller]
fn assert_one_warning(trace: &Trace, parts: &[&str]) {
    assert_eq!(trace.warnings.len(), 1, "{:?}", trace.warnings);
    assert_says(&trace.warnings[0], parts);
}
