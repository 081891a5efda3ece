//! Which segments speak of which node or pod, kept in sled.
//!
//! sled can lose records in silence when its files are damaged, and admits one process. So the
//! index belongs to readers, is opened only if its files have the checksum that they were left
//! with, and is otherwise built again. Where it cannot be had at all, every segment is read.

use std::collections::{BTreeSet, HashMap};
use std::error::Error;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::Path;

use ebbtide_engine::Event;
use ebbtide_engine::model::{Object, ObjectKey};

use crate::{Entry, History};

/// The folder's name carries the index's version.
const FOLDER: &str = "index-1";
const CHECKSUM_FILE: &str = "index-1.checksum";
const CACHE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Subject {
    Node(String),
    /// `namespace/name`.
    Pod(String),
}

impl Subject {
    fn key(&self, segment: &[u8]) -> Vec<u8> {
        let (kind, name) = match self {
            Self::Node(name) => (b'n', name),
            Self::Pod(name) => (b'p', name),
        };
        [segment, &[kind], name.as_bytes()].concat()
    }
}

impl History {
    /// The segments in which something may have happened to `subject`. The first is always among
    /// them, for what came before it, and so is the last, which may still be growing.
    pub fn segments_about(&self, subject: &Subject) -> Vec<usize> {
        let folder = self.folder.as_deref().filter(|_| self.segments.len() > 1);
        let looked_up = folder.and_then(|folder| {
            std::panic::catch_unwind(|| self.look_up(folder, subject).ok()).ok()?
        });
        looked_up.unwrap_or_else(|| (0..self.segments.len()).collect())
    }

    fn look_up(&self, folder: &Path, subject: &Subject) -> Result<Vec<usize>, Box<dyn Error>> {
        let (path, checksum_path) = (folder.join(FOLDER), folder.join(CHECKSUM_FILE));
        let lock = File::options().append(true).create(true).open(&checksum_path)?;
        lock.try_lock()?;
        if path.exists() && fs::read(&checksum_path)? != checksum_of(&path)?.to_le_bytes() {
            fs::remove_dir_all(&path)?;
        }
        let index = sled::Config::new()
            .path(&path)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None)
            .open()?;
        let closed = self.segments.len() - 1;
        let ids: Vec<Vec<u8>> = (0..closed).map(|position| self.segment_id(position)).collect();
        // Segments that have been trimmed away sort first.
        for key in index.range(..ids[0].as_slice()).keys() {
            index.remove(key?)?;
        }
        let mut found = Vec::new();
        for (position, id) in ids.iter().enumerate() {
            if !index.contains_key(id)? {
                let mut batch = sled::Batch::default();
                self.subjects_in(position)?
                    .iter()
                    .for_each(|subject| batch.insert(subject.key(id), &[]));
                batch.insert(id.as_slice(), &[]);
                index.apply_batch(batch)?;
            }
            found.extend(
                (position == 0 || index.contains_key(subject.key(id))?).then_some(position),
            );
        }
        index.flush()?;
        drop(index);
        fs::write(&checksum_path, checksum_of(&path)?.to_le_bytes())?;
        found.push(closed);
        Ok(found)
    }

    /// Its frames and its time, which also tell it from a segment of an earlier journal here.
    fn segment_id(&self, position: usize) -> Vec<u8> {
        let [own, next] = [position, position + 1].map(|position| self.segments[position].header);
        [
            own.first_frame.to_be_bytes(),
            next.first_frame.to_be_bytes(),
            own.start.millis().to_be_bytes(),
        ]
        .concat()
    }

    fn subjects_in(&self, position: usize) -> Result<BTreeSet<Subject>, Box<dyn Error>> {
        let (mut subjects, mut pod_names) = (BTreeSet::new(), HashMap::new());
        let mut subject_of = |object: Result<&Object, &ObjectKey>| match object {
            Ok(Object::Pod(pod)) => Some(Subject::Pod(
                pod_names.entry(pod.uid.clone()).or_insert_with(|| pod.full_name()).to_string(),
            )),
            Ok(Object::Node(node)) => Some(Subject::Node(node.name.to_string())),
            Err(ObjectKey::Pod(uid)) => {
                pod_names.remove(uid).map(|name| Subject::Pod(name.to_string()))
            }
            Err(ObjectKey::Node(name)) => Some(Subject::Node(name.to_string())),
            _ => None,
        };
        self.read([position], &mut Vec::new(), |entry| {
            match entry {
                Entry::Checkpoint { state, cause, .. } => {
                    let present: Vec<_> =
                        state.objects.iter().filter_map(|object| subject_of(Ok(object))).collect();
                    // Anything in a checkpoint after a break may be new.
                    if cause != crate::Cause::Routine {
                        subjects.extend(present);
                    }
                }
                Entry::Event { event, decisions, .. } => {
                    subjects.extend(
                        decisions
                            .into_iter()
                            .filter_map(|decision| decision.node)
                            .map(Subject::Node),
                    );
                    subjects.extend(match &event {
                        Event::Seen(object) => subject_of(Ok(object)),
                        Event::Gone(key) => subject_of(Err(key)),
                        _ => None,
                    });
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(subjects)
    }
}

/// Over the names and contents of all files below `path`.
fn checksum_of(path: &Path) -> std::io::Result<u32> {
    if !path.is_dir() {
        return Ok(crc32fast::hash(&fs::read(path)?));
    }
    let mut children = path
        .read_dir()?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<std::io::Result<Vec<_>>>()?;
    children.sort();
    let mut hasher = crc32fast::Hasher::new();
    for name in children {
        hasher.update(name.as_encoded_bytes());
        hasher.update(&checksum_of(&path.join(name))?.to_le_bytes());
    }
    Ok(hasher.finalize())
}
