use std::io::Write;

use ebbtide_engine::Engine;
use ebbtide_journal::{Cause, Entry, History, Journal, Recording, Subject};

use crate::kit::*;

#[test]
fn what_is_committed_is_read_back_across_segments() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), SMALL, &sample());
    assert!(segments(folder.path()).len() > 2);
    assert_eq!(events_of(read_whole(folder.path())), sample());
}

#[test]
fn a_restart_at_any_point_resumes_the_same_engine() {
    let events = sample();
    let unbroken = write(tempfile::tempdir().unwrap().path(), SMALL, &events).checkpoint();
    for stop in (1..events.len()).step_by(9) {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), u64::MAX, &events[..stop]);
        assert_eq!(
            write(folder.path(), u64::MAX, &events[stop..]).checkpoint(),
            unbroken,
            "stopped after {stop}"
        );
        let entries = read_whole(folder.path());
        assert_eq!(
            entries
                .iter()
                .filter(|entry| matches!(entry, Entry::Checkpoint { cause: Cause::Start, .. }))
                .count(),
            2
        );
        assert_eq!(events_of(entries), events);
    }
}

#[test]
fn the_size_limit_drops_the_oldest_history_up_to_a_checkpoint() {
    let (folder, limit) = (tempfile::tempdir().unwrap(), 14_000);
    write(folder.path(), limit, &sample());
    assert!(
        segments(folder.path()).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>()
            <= limit
    );
    let entries = read_whole(folder.path());
    assert!(matches!(entries[0], Entry::Checkpoint { cause: Cause::Routine, .. }));
    let kept = events_of(entries);
    assert!(!kept.is_empty() && kept.len() < sample().len() && sample().ends_with(&kept));
}

#[test]
fn a_torn_tail_is_reported_and_cut_by_the_next_writer() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), u64::MAX, &sample());
    let last = segments(folder.path()).pop().unwrap();
    std::fs::File::options().append(true).open(last).unwrap().write_all(b"half a frame").unwrap();
    let (entries, complaints) = read(folder.path());
    assert_eq!(events_of(entries), sample());
    assert!(
        matches!(&complaints[..], [only] if only.contains("has a torn tail")),
        "{complaints:?}"
    );

    let mut warnings = Vec::new();
    Journal::open(folder.path(), u64::MAX, &mut warnings).unwrap();
    assert_eq!(warnings.len(), 1);
    read_whole(folder.path());
}

#[test]
fn a_second_writer_is_refused_and_a_reader_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, _) = Journal::open(folder.path(), SMALL, &mut Vec::new()).unwrap();
    journal.commit(sample()[0].0, &Engine::default()).unwrap();
    let refusal = Journal::open(folder.path(), SMALL, &mut Vec::new()).err().unwrap().to_string();
    assert!(
        refusal.ends_with("another process is writing; stop that one, or use another folder"),
        "{refusal}"
    );
    assert_eq!(read_whole(folder.path()).len(), 1);
}

#[test]
fn a_newer_version_says_which_release_to_use() {
    let mut bytes = std::fs::read(golden("v1.recording")).unwrap();
    bytes[8] = 99;
    let checksum = crc32fast::hash(&bytes[..60]);
    bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (entries, complaints) = read(file.path());
    assert!(
        entries.is_empty()
            && complaints[0].contains("has format version 99, written by Ebbtide 0.1.0"),
        "{complaints:?}"
    );
}

#[test]
fn an_unfinished_recording_does_not_pass_for_a_whole_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recording = Recording::begin(&file, sample()[0].0, &Engine::default()).unwrap();
    sample()
        .iter()
        .cycle()
        .take(20_000)
        .for_each(|(now, event)| recording.record(*now, event, &[]).unwrap());
    let (entries, complaints) = read(file.path());
    assert!(
        !entries.is_empty() && complaints[0].ends_with("it ends here, but more was written"),
        "{complaints:?}"
    );
    recording.finish().unwrap();
    assert_eq!(read_whole(file.path()).len(), 20_001);
}

#[test]
fn the_index_gives_the_same_answer_when_missing_stale_or_damaged() {
    let (folder, events) = (tempfile::tempdir().unwrap(), sample());
    let about = |name: &str| {
        History::open(folder.path(), &mut Vec::new())
            .unwrap()
            .segments_about(&Subject::Node(name.into()))
    };
    events.chunks(8).take(3).for_each(|part| drop(write(folder.path(), u64::MAX, part)));
    assert_eq!(about("m-3"), [0, 2]);

    events.chunks(8).skip(3).for_each(|part| drop(write(folder.path(), u64::MAX, part)));
    let (answer, index) = (about("m-3"), folder.path().join("index-1"));
    assert!((4..segments(folder.path()).len()).contains(&answer.len()), "{answer:?}");
    assert_eq!(about("m-3"), answer);

    let mut bytes = std::fs::read(index.join("db")).unwrap();
    bytes.iter_mut().step_by(97).for_each(|byte| *byte ^= 1);
    std::fs::write(index.join("db"), bytes).unwrap();
    assert_eq!(about("m-3"), answer);
    std::fs::remove_dir_all(index).unwrap();
    assert_eq!(about("m-3"), answer);
}
