use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ebbtide_engine::{Engine, Event, Now};
use ebbtide_journal::{Entry, History, Journal};

pub(crate) fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

/// The entries that could be read, and every warning or error on the way.
pub(crate) fn read(path: &Path) -> (Vec<Entry>, Vec<String>) {
    let (mut entries, mut complaints) = (Vec::new(), Vec::new());
    let result = History::open(path, &mut complaints).and_then(|history| {
        history.read(0..history.segment_count(), &mut complaints, |entry| {
            entries.push(entry);
            ControlFlow::Continue(())
        })
    });
    (entries, complaints.iter().chain(&result.err()).map(ToString::to_string).collect())
}

pub(crate) fn read_whole(path: &Path) -> Vec<Entry> {
    let (entries, complaints) = read(path);
    assert_eq!(complaints, [""; 0]);
    entries
}

pub(crate) fn events_of(entries: Vec<Entry>) -> Vec<(Now, Event)> {
    entries
        .into_iter()
        .filter_map(|entry| {
            if let Entry::Event { now, event, .. } = entry { Some((now, event)) } else { None }
        })
        .collect()
}

/// A realistic run of events.
pub(crate) fn sample() -> Vec<(Now, Event)> {
    events_of(read_whole(&golden("v1.recording")))
}

/// Does what a controller does: resumes if it can, and commits every few events.
pub(crate) fn write(folder: &Path, size_limit: u64, events: &[(Now, Event)]) -> Engine {
    let (mut journal, resumed) = Journal::open(folder, size_limit, &mut Vec::new()).unwrap();
    let mut engine = resumed.map(|resumed| resumed.engine).unwrap_or_default();
    journal.commit(events[0].0, &engine).unwrap();
    for batch in events.chunks(1) {
        for (now, event) in batch {
            let decisions = engine.handle(*now, event.clone());
            journal.record(*now, event, &decisions);
        }
        journal.commit(batch[batch.len() - 1].0, &engine).unwrap();
    }
    engine
}

pub(crate) fn segments(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "segment"));
    paths.sort();
    paths
}

/// Large enough to keep all of the sample, and small enough to cut it into several segments.
pub(crate) const SMALL: u64 = 60_000;
