//! `cargo bench`. `docs/reference/benchmarks.md` has the figures.

mod instance_types;
mod journal;
mod models;
mod packing;
mod placement;
mod rollout;
mod scale;
mod simulate;

/// As in the `ebbtide` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion::criterion_group!(
    benches,
    scale::steady_scan,
    scale::one_event,
    simulate::pools,
    models::a_week,
    packing::plans,
    instance_types::one_plan,
    packing::against_thresholds,
    rollout::whole_rollouts,
    placement::one_pod_against_all_nodes,
    journal::write_and_replay
);
criterion::criterion_main!(benches);
