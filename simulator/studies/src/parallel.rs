//! Independent runs on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Receives progress reports, from any thread.
pub trait Progress: Sync {
    fn expect(&self, runs: usize);
    fn finish_one(&self);
}

/// Shows nothing.
impl Progress for () {
    fn expect(&self, _: usize) {}
    fn finish_one(&self) {}
}

/// The results are in the order of the tasks.
pub(crate) fn run_all<T: Sync, R: Send>(
    tasks: &[T],
    threads: usize,
    progress: &dyn Progress,
    run: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let results = positions.map_while(|at| Some((at, run(tasks.get(at)?))));
        Vec::from_iter(results.inspect(|_| progress.finish_one()))
    };
    let mut results = std::thread::scope(|scope| {
        // If no more threads can be spawned, the existing ones do the work.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let workers = Vec::from_iter((1..threads.min(tasks.len())).map_while(spawn));
        let mut results = work();
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}
