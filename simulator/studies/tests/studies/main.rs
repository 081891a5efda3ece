#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod compare;
mod import;
mod plan;
mod replay;
mod schema;
mod snapshots;
mod stress;

use ebbtide_studies::Study;
use tempfile::TempDir;

/// A fixed pool of one-core machines, which cost 1 an hour. Its scheduler is deterministic.
const POOL: &str = "version: 1\nscheduler: {order: arrival, ties: oldest}\nmachines: {m: {initial: 4, price_per_hour: 1, allocatable: {cpu: 1, memory: 1Gi}}}";
const QUEUE: &str = "workloads: [{name: w, generate: {rate: 180/h, until: 8h, duration: {exponential: {mean: 1m}}, cpu: 1}}]";

fn open(parts: &[&str]) -> (Study<'static>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.yaml");
    std::fs::write(&path, parts.join("\n")).unwrap();
    (Study::open(&path, Vec::new(), &mut Vec::new()).unwrap(), folder)
}
