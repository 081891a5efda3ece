//! Whatever is done to the files, a reader gets a true beginning of the history and a complaint.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::kit::*;

fn damage_each_way(history: &Path, files: &[PathBuf]) {
    let whole = read_whole(history);
    let seeded = Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(seeded).run(
        &(any::<Index>(), any::<Index>(), 0..12u8),
        |(file, place, harm)| {
            let path = file.get(files);
            let original = std::fs::read(path).unwrap();
            let (mut bytes, place) = (original.clone(), place.index(original.len()));
            match harm {
                bit @ 0..8 => bytes[place] ^= 1 << bit,
                _ => bytes.truncate(place),
            }
            std::fs::write(path, bytes).unwrap();
            let (entries, complaints) = read(history);
            std::fs::write(path, original).unwrap();
            prop_assert!(whole.starts_with(&entries));
            prop_assert!(
                complaints.iter().any(|complaint| complaint.contains(path.to_str().unwrap())),
                "{complaints:?}"
            );
            prop_assert!(
                !complaints.iter().any(|complaint| complaint.contains("torn tail")),
                "{complaints:?}"
            );
            Ok(())
        },
    );
    result.unwrap();
}

#[test]
fn no_flip_or_truncation_of_a_journal_goes_unreported() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), SMALL, &sample());
    damage_each_way(
        folder.path(),
        &[segments(folder.path()), vec![folder.path().join("head")]].concat(),
    );
}

#[test]
fn no_flip_or_truncation_of_a_recording_goes_unreported() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(golden("v1.recording"), &file).unwrap();
    damage_each_way(file.path(), &[file.path().to_owned()]);
}

#[test]
fn the_loss_of_whole_frames_or_segments_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), SMALL, &sample());
    for path in segments(folder.path()) {
        let original = std::fs::read(&path).unwrap();
        // A frame is a header of 24 bytes, whose ninth begins the length of what follows.
        let next = |&start: &usize| {
            Some(
                start
                    + 24
                    + u32::from_le_bytes(original.get(start + 8..start + 12)?.try_into().ok()?)
                        as usize,
            )
        };
        for boundary in
            std::iter::successors(Some(64), next).filter(|&boundary| boundary < original.len())
        {
            std::fs::write(&path, &original[..boundary]).unwrap();
            assert!(read(folder.path()).1[0].contains(&format!("byte {boundary}: is damaged")));
        }
        std::fs::remove_file(&path).unwrap();
        assert!(read(folder.path()).1[0].contains("is damaged"), "{path:?}");
        std::fs::write(&path, original).unwrap();
    }
}
