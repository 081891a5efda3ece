//! `cargo bench`. `docs/performance.md` has the figures.

mod simulate;

criterion::criterion_group!(benches, simulate::pools);
criterion::criterion_main!(benches);
