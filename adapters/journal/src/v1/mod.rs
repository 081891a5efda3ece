//! Migrates format version 1 as it is read. Its frames and records are those of version 2, and
//! only the JSON within the records differs.

mod config;
mod events;
mod json;
mod memory;
mod packing;
mod rollouts;

use serde_json::Value;

use crate::wire::JsonKind;

/// The version 2 form of a piece of version 1 JSON.
pub(crate) fn upgrade(kind: JsonKind, text: &str) -> serde_json::Result<Value> {
    let mut value = serde_json::from_str(text)?;
    json::clamp_amounts(&mut value);
    match kind {
        JsonKind::Event => events::event(&mut value),
        JsonKind::Object => events::object(&mut value),
        JsonKind::Shape => events::shape(&mut value),
        JsonKind::Memory => memory::upgrade(&mut value),
        JsonKind::Labels => {}
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::path::Path;

    use ebbtide_engine::checkpoint::Memory;

    use super::*;
    use crate::frame::{Frame, Header, read_frame};
    use crate::wire::Record;

    fn memory_in(recording: &Path) -> String {
        let mut file = File::open(recording).unwrap();
        Header::read(&mut file).unwrap();
        let Ok(Frame::Whole(payload, _)) = read_frame(&mut file, 0) else { panic!("no frame") };
        match bincode::serde::borrow_decode_from_slice(&payload, bincode::config::standard()) {
            Ok((Record::Checkpoint { memory, .. }, _)) => memory.to_owned(),
            other => panic!("{other:?} is no checkpoint"),
        }
    }

    fn assert_keeps_keys(migrated: &Value, kept: &Value, path: &str) {
        for (key, field) in migrated.as_object().into_iter().flatten() {
            let path = format!("{path}.{key}");
            assert_keeps_keys(
                field,
                kept.get(key).unwrap_or_else(|| panic!("{path} is lost")),
                &path,
            );
        }
        for (position, item) in migrated.as_array().into_iter().flatten().enumerate() {
            assert_keeps_keys(item, &kept[position], path);
        }
    }

    /// A field that the migration forgot to rename would be dropped in silence if it is optional.
    #[test]
    fn version_2_has_a_place_for_every_migrated_field() {
        let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
        for folder in ["v1-fb0c5e0", "v1-d3ace3b"] {
            let paths = golden.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
            for path in paths.filter(|path| path.is_file()) {
                let mut migrated = upgrade(JsonKind::Memory, &memory_in(&path)).unwrap();
                let memory: Memory = serde_json::from_value(migrated.clone()).unwrap();
                // `config` has a test of its own.
                json::take(&mut migrated, "config");
                let kept = serde_json::to_value(memory).unwrap();
                assert_keeps_keys(&migrated, &kept, &path.display().to_string());
            }
        }
    }

    #[test]
    fn a_pod_that_requests_more_than_64_bits_still_fits_no_node() {
        let shape = r#"{"requests": {"cpu": 1, "memory": 27670116110564327421, "other": []}}"#;
        assert_eq!(upgrade(JsonKind::Shape, shape).unwrap()["requests"]["memory"], u64::MAX);
    }
}
