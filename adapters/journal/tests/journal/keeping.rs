//! Whatever is done to the folder, a keeper has a journal again and says what happened.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use ebbtide_engine::{Engine, Event};
use ebbtide_journal::{Cause, Entry, Journal, Keeper};

use crate::kit::*;

/// Records one event, and returns whether it was written.
fn commit(keeper: &mut Keeper) -> bool {
    let now = sample()[0].0;
    keeper.record(now, &Event::Timer, &[]);
    keeper.commit_with(now, || Some(Engine::default().checkpoint())).is_ok()
}

fn files(folder: &Path) -> BTreeMap<OsString, Option<Vec<u8>>> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).ok())).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn any_damage_to_any_file_sets_the_whole_journal_aside() {
    let whole = tempfile::tempdir().unwrap();
    write(whole.path(), SMALL, &sample());
    let harms: [fn(&Path); 5] = [
        |path| edit(path, |bytes| bytes[9] ^= 1),
        |path| edit(path, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| fs::remove_file(path).and(fs::create_dir(path)).unwrap(),
        |path| fs::remove_file(path).and(std::os::unix::fs::symlink("nowhere", path)).unwrap(),
    ];
    let originals = files(whole.path());
    for (name, harm) in originals.keys().flat_map(|name| harms.map(|harm| (name, harm))) {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        for (name, bytes) in &originals {
            fs::write(folder.join(name), bytes.as_ref().unwrap()).unwrap();
        }
        harm(&folder.join(name));
        let damaged = files(folder);
        fs::write(folder.join("notes.txt"), "someone else's").unwrap();

        let (mut keeper, mut warnings) = (Keeper::new(folder, SMALL), Vec::new());
        assert!(keeper.check(&mut warnings).unwrap().is_none(), "{name:?}");
        assert!(warnings.iter().any(|warning| warning.cause().contains("set aside")));
        assert_eq!((keeper.journals_set_aside(), files(&folder.join("damaged-1"))), (1, damaged));
        assert!(commit(&mut keeper) && folder.join("notes.txt").exists());
        assert_eq!(read_whole(folder).len(), 1);
    }
}

#[test]
fn a_sound_journal_is_resumed_whatever_state_its_index_is_in() {
    let folder = tempfile::tempdir().unwrap();
    let engine = write(folder.path(), SMALL, &sample());
    fs::write(folder.path().join("index-1"), "no folder").unwrap();
    let index_lock = fs::File::create(folder.path().join("index-1.checksum")).unwrap();
    index_lock.lock().unwrap();
    let resumed = Keeper::new(folder.path(), SMALL).check(&mut Vec::new()).unwrap().unwrap();
    assert_eq!(resumed.engine.checkpoint(), engine.checkpoint());
}

#[test]
fn damaged_journals_do_not_fill_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..5 {
        write(folder.path(), SMALL, &sample());
        edit(&segments(folder.path())[0], |bytes| bytes[0] ^= 1);
        Keeper::new(folder.path(), 1).check(&mut Vec::new()).unwrap();
    }
    assert_eq!(Vec::from_iter(files(folder.path()).into_keys()), ["damaged-5", "head"]);
}

#[test]
fn files_that_go_while_in_use_are_noticed_and_the_gap_is_marked() {
    let harms: [fn(&Path); 4] = [
        |folder| fs::remove_dir_all(folder).unwrap(),
        |folder| fs::remove_dir_all(folder).and(fs::create_dir(folder)).unwrap(),
        |folder| fs::remove_file(&segments(folder)[0]).unwrap(),
        |folder| edit(&segments(folder)[0], Vec::clear),
    ];
    for harm in harms {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("journal");
        let mut keeper = Keeper::new(&folder, SMALL);
        keeper.check(&mut Vec::new()).unwrap();
        assert!(commit(&mut keeper));
        harm(&folder);
        assert!(!commit(&mut keeper) && keeper.losses() == 1);

        keeper.check(&mut Vec::new()).unwrap();
        assert!(commit(&mut keeper));
        let gap = Cause::Gap { lost_events: 2 };
        assert!(
            matches!(read_whole(&folder)[..], [Entry::Checkpoint { cause, .. }] if cause == gap)
        );
    }
}

#[test]
fn another_writers_journal_is_left_alone_until_it_is_free() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), SMALL, &sample());
    let other = Journal::open(folder.path(), SMALL, &mut Vec::new()).unwrap();
    let (before, mut keeper) = (files(folder.path()), Keeper::new(folder.path(), SMALL));
    assert!(keeper.check(&mut Vec::new()).is_err() && !commit(&mut keeper));
    assert_eq!(files(folder.path()), before);
    drop(other);
    assert!(keeper.check(&mut Vec::new()).is_ok() && commit(&mut keeper));
}

#[test]
fn a_full_segment_is_closed_by_a_commit_that_brings_only_the_state() {
    let (folder, engine, events) = (tempfile::tempdir().unwrap(), Engine::default(), sample());
    let (mut journal, _) = Journal::open(folder.path(), SMALL, &mut Vec::new()).unwrap();
    journal.commit(events[0].0, &engine).unwrap();
    for (now, event) in events.iter().cycle().take(500) {
        journal.record(*now, event, &[]);
        journal.commit_with(*now, || None).unwrap();
    }
    journal.commit(events[0].0, &engine).unwrap();
    assert!(!segments(folder.path()).last().unwrap().ends_with("00000000000000000000.segment"));
}
