//! Benchmarks of the binary, most of them on a real control plane. `scripts/live-tests --bench NAME`
//! runs one, and `docs/reference/benchmarks.md` has the figures.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod fidelity;
mod large_cluster;
mod notice;
mod simulation;
mod usage;

/// The path of the `ebbtide` binary under test.
fn binary() -> std::ffi::OsString {
    std::env::var_os("EBBTIDE_BINARY").expect("run this through scripts/live-tests --bench")
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    match std::env::args().skip(1).find(|word| !word.starts_with('-')).as_deref() {
        Some("notice") => notice::run().await,
        Some("fidelity") => fidelity::run().await,
        Some("simulation") => simulation::at_scale().await,
        Some("throughput") => simulation::against_a_control_plane().await,
        Some("controller") => large_cluster::run().await,
        _ => panic!("name one of notice, fidelity, simulation, throughput and controller"),
    }
}
