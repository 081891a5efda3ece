//! An index in sled of the segments that mention each node and pod.
//!
//! sled can lose records in silence when its files are damaged, and admits one process. So the
//! index belongs to readers, is opened only if its files have the checksum that they were left
//! with, and is otherwise built again. Where it cannot be had at all, every segment is read.

use std::collections::HashMap;
use std::error::Error;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::Path;

use ebbtide_engine::Event;
use ebbtide_engine::model::{Object, ObjectKey};

use crate::entry::{Cause, Entry};
use crate::folder;
use crate::history::History;

const CACHE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Subject {
    Node(String),
    /// `namespace/name`.
    Pod(String),
}

impl Subject {
    fn hash(&self) -> u32 {
        match self {
            Self::Node(name) => hash(b'n', name),
            Self::Pod(name) => hash(b'p', name),
        }
    }
}

/// The index holds hashes in place of names. A collision only makes a segment be read for nothing.
fn hash(kind: u8, name: &str) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(kind.into());
    hasher.update(name.as_bytes());
    hasher.finalize()
}

/// A segment can mention a million pods, and sled is slow with that many keys. So its hashes are
/// filed in lists, by their first byte.
fn list_key(segment: &[u8], hash: u32) -> Vec<u8> {
    [segment, &hash.to_be_bytes()[..1]].concat()
}

impl History {
    /// The segments in which something may have happened to `subject`. The first is always among
    /// them, for what came before it, and so is the last, which may still be growing.
    pub fn segments_about(&self, subject: &Subject) -> Vec<usize> {
        let folder = self.folder.as_deref().filter(|_| self.segments.len() > 2);
        let looked_up = folder.and_then(|folder| {
            std::panic::catch_unwind(|| self.look_up(folder, subject).ok()).ok()?
        });
        looked_up.unwrap_or_else(|| (0..self.segments.len()).collect())
    }

    fn look_up(&self, folder: &Path, subject: &Subject) -> Result<Vec<usize>, Box<dyn Error>> {
        let path = folder.join(folder::INDEX);
        let checksum_path = folder.join(folder::INDEX_CHECKSUM);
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
        let wanted = subject.hash();
        let mut found = Vec::new();
        for (position, id) in ids.iter().enumerate() {
            if !index.contains_key(id)? {
                let mut batch = sled::Batch::default();
                for list in self.hashes_in(position)?.chunk_by(|a, b| a >> 24 == b >> 24) {
                    batch.insert(
                        list_key(id, list[0]),
                        Vec::from_iter(list.iter().flat_map(|hash| hash.to_be_bytes())),
                    );
                }
                batch.insert(id.as_slice(), &[]);
                index.apply_batch(batch)?;
            }
            let list = index.get(list_key(id, wanted))?.unwrap_or_default();
            found.extend(
                (position == 0 || list.as_chunks().0.contains(&wanted.to_be_bytes()))
                    .then_some(position),
            );
        }
        index.flush()?;
        drop(index);
        fs::write(&checksum_path, checksum_of(&path)?.to_le_bytes())?;
        found.push(closed);
        Ok(found)
    }

    /// A segment's frame numbers and start time, which tell it from a segment of an earlier journal in this folder.
    fn segment_id(&self, position: usize) -> Vec<u8> {
        let [own, next] = [position, position + 1].map(|position| self.segments[position].header);
        [
            own.first_frame.to_be_bytes(),
            next.first_frame.to_be_bytes(),
            own.start.millis().to_be_bytes(),
        ]
        .concat()
    }

    /// The sorted hashes of the nodes and pods that a segment mentions.
    fn hashes_in(&self, position: usize) -> Result<Vec<u32>, Box<dyn Error>> {
        let mut subjects = Vec::new();
        let mut pods = HashMap::new();
        let mut subject_of = |object: Result<&Object, &ObjectKey>| match object {
            Ok(Object::Pod(pod)) => {
                Some(*pods.entry(pod.uid.clone()).or_insert_with(|| hash(b'p', &pod.full_name())))
            }
            Ok(Object::Node(node)) => Some(hash(b'n', &node.name)),
            Err(ObjectKey::Pod(uid)) => pods.remove(uid),
            Err(ObjectKey::Node(name)) => Some(hash(b'n', name)),
            _ => None,
        };
        self.read([position], &mut Vec::new(), |entry| {
            match entry {
                Entry::Checkpoint { state, cause, .. } => {
                    let present: Vec<_> =
                        state.objects.iter().filter_map(|object| subject_of(Ok(object))).collect();
                    // Anything in a checkpoint after a restart or a gap may be new.
                    if cause != Cause::Routine {
                        subjects.extend(present);
                    }
                }
                Entry::Event { event, decisions, .. } => {
                    subjects.extend(
                        decisions
                            .into_iter()
                            .filter_map(|decision| decision.node)
                            .map(|node| hash(b'n', &node)),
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
        subjects.sort_unstable();
        subjects.dedup();
        Ok(subjects)
    }
}

/// A checksum over the names and contents of all files below `path`.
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
