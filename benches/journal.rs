//! Taking events into the engine and a journal on disk, and replaying them.

use std::path::Path;

use criterion::{Criterion, SamplingMode, Throughput};
use ebbtide_engine::{Decision, Engine, Event, Now};
use ebbtide_journal::replay::{Range, verify};
use ebbtide_journal::{History, Journal};
use ebbtide_simulator::{Observer, simulate};

/// Each batch is synced.
const BATCH: usize = 1000;

#[derive(Default)]
struct Events(Vec<(Now, Event)>);

impl Observer for Events {
    fn wants_events(&self) -> bool {
        true
    }

    fn event(&mut self, now: Now, event: &Event, _: &[Decision], _: &Engine) {
        self.0.push((now, event.clone()));
    }
}

fn take_in(events: &[(Now, Event)], folder: &Path) {
    let (mut journal, _) =
        Journal::open(folder, 1 << 30, &mut Vec::new()).expect("the folder is new");
    let mut engine = Engine::default();
    journal.commit(events[0].0, &engine).expect("the disk has room");
    for batch in events.chunks(BATCH) {
        for (now, event) in batch {
            let decisions = engine.handle(*now, event.clone());
            journal.record(*now, event, &decisions);
        }
        journal.commit(batch[batch.len() - 1].0, &engine).expect("the disk has room");
    }
}

pub(crate) fn write_and_replay(criterion: &mut Criterion) {
    let mut events = Events::default();
    simulate(&crate::simulate::steady(1000), &mut events);
    let events = events.0;
    let folder = || {
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("the target folder is writable")
    };
    let mut group = criterion.benchmark_group("journal");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .throughput(Throughput::Elements(events.len() as u64));
    group.bench_function("take_in", |bencher| bencher.iter(|| take_in(&events, folder().path())));
    group.bench_function("replay", |bencher| {
        let folder = folder();
        take_in(&events, folder.path());
        bencher.iter(|| {
            let history =
                History::open(folder.path(), &mut Vec::new()).expect("it was just written");
            let result =
                verify(&history, Range::default(), &mut Vec::new()).expect("it was just written");
            assert_eq!((result.events, result.diverged), (events.len() as u64, 0));
        });
    });
}
