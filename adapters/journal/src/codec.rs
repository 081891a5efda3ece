//! Converts between entries and the bytes of records. Both ends keep the same tables, for one segment.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use bincode::config::Config;
use ebbtide_engine::model::{
    Labels, Name, Object, ObjectKey, Owner, OwnerKind, Pod, PodPhase, Shape, Shared, Uid,
};
use ebbtide_engine::{Checkpoint, Event, Instant, Now, WallTime};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entry::{Cause, Entry, Recorded};
use crate::frame::MAX_PAYLOAD;
use crate::v1;
use crate::wire::{self, JsonKind, Record};

/// Positions in these two lists are stored, so the lists are only ever appended to.
const OWNER_KINDS: [OwnerKind; 6] = [
    OwnerKind::Other,
    OwnerKind::Job,
    OwnerKind::ReplicaSet,
    OwnerKind::StatefulSet,
    OwnerKind::DaemonSet,
    OwnerKind::Node,
];
const PHASES: [PodPhase; 5] = [
    PodPhase::Pending,
    PodPhase::Running,
    PodPhase::Succeeded,
    PodPhase::Failed,
    PodPhase::Unknown,
];

/// Bounds the memory of a long recording in which every pod differs.
const MAX_DEFINITIONS: usize = 200_000;

/// Without a limit, a false length would abort the process.
fn settings() -> impl Config {
    bincode::config::standard().with_limit::<MAX_PAYLOAD>()
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the engine's types have only text and numbers as keys")
}

fn wire_time(now: Now) -> wire::Time {
    (now.instant.millis(), now.wall.millis())
}

fn wire_uid(uid: &Uid) -> wire::Uid<'_> {
    uid.as_uuid().map_or_else(wire::Uid::Text, |uuid| wire::Uid::Uuid(uuid.to_be_bytes()))
}

fn uid(uid: &wire::Uid<'_>) -> Uid {
    match uid {
        wire::Uid::Uuid(bytes) => Uid::from_uuid(u128::from_be_bytes(*bytes)),
        wire::Uid::Text(text) => (*text).into(),
    }
}

/// Collects records until they are taken for a frame.
#[derive(Default)]
pub(crate) struct Encoder {
    pub bytes: Vec<u8>,
    shapes: HashMap<Shared<Shape>, u32>,
    labels: HashMap<Shared<Labels>, u32>,
    blank: Pod,
}

fn push(bytes: &mut Vec<u8>, record: &Record<'_>) {
    bincode::serde::encode_into_std_write(record, bytes, settings())
        .expect("a Vec takes any record");
}

fn define<T: Eq + Hash + Serialize>(
    table: &mut HashMap<Shared<T>, u32>,
    value: &Shared<T>,
    bytes: &mut Vec<u8>,
    record: fn(&str) -> Record<'_>,
) -> u32 {
    let next = table.len() as u32;
    *table.entry(value.clone()).or_insert_with(|| {
        push(bytes, &record(&json(value)));
        next
    })
}

impl Encoder {
    pub(crate) fn event(&mut self, now: Now, event: &Event, decisions: Vec<Recorded>) {
        let text;
        let compact = match event {
            Event::Seen(object) => self.compact(object).map(wire::Event::Seen),
            Event::Gone(ObjectKey::Pod(uid)) => Some(wire::Event::PodGone(wire_uid(uid))),
            _ => None,
        };
        let event = match compact {
            Some(compact) => compact,
            None => {
                text = json(event);
                wire::Event::Json(&text)
            }
        };
        push(&mut self.bytes, &Record::Event { time: wire_time(now), event, decisions });
    }

    pub(crate) fn checkpoint(
        &mut self,
        now: Now,
        cause: Cause,
        engine_version: &str,
        state: &Checkpoint,
    ) {
        let time = wire_time(now);
        let memory = &json(&state.memory);
        let objects = state.objects.len() as u64;
        push(&mut self.bytes, &Record::Checkpoint { time, cause, engine_version, memory, objects });
        for object in &state.objects {
            match self.compact(object) {
                Some(compact) => push(&mut self.bytes, &Record::CheckpointObject(compact)),
                None => push(
                    &mut self.bytes,
                    &Record::CheckpointObject(wire::Object::Json(&json(object))),
                ),
            }
        }
    }

    pub(crate) fn end(&mut self) {
        push(&mut self.bytes, &Record::End);
    }

    /// `None` unless the compact record holds all of the object. A field that `Pod` gains later
    /// then costs space until a record has it, and is never lost.
    fn compact<'a>(&mut self, object: &'a Object) -> Option<wire::Object<'a>> {
        let Object::Pod(pod) = object else { return None };
        if self.shapes.len() + self.labels.len() >= MAX_DEFINITIONS {
            self.shapes.clear();
            self.labels.clear();
            push(&mut self.bytes, &Record::ForgetDefinitions);
        }
        let owner = match &pod.owner {
            Some(owner) => {
                Some((OWNER_KINDS.iter().position(|kind| *kind == owner.kind)? as u8, &*owner.name))
            }
            None => None,
        };
        let compact = wire::Pod {
            uid: wire_uid(&pod.uid),
            namespace: &pod.namespace,
            name: &pod.name,
            created: pod.created.map(WallTime::millis),
            labels: define(&mut self.labels, &pod.labels, &mut self.bytes, |text| {
                Record::DefineLabels(text)
            }),
            shape: define(&mut self.shapes, &pod.shape, &mut self.bytes, |text| {
                Record::DefineShape(text)
            }),
            owner,
            node: pod.node.as_deref(),
            nominated: pod.nominated.as_deref(),
            phase: PHASES.iter().position(|phase| *phase == pod.phase)? as u8,
            terminating: pod.terminating,
        };
        let status = wire::PodStatus {
            started: pod.started.map(WallTime::millis),
            grace_ends: pod.grace_ends.map(WallTime::millis),
            ready: pod.ready,
        };
        let expanded = expand((&compact, &status), &self.blank, &pod.shape, &pod.labels)?;
        (expanded == **pod).then(|| match status == wire::PodStatus::default() {
            true => wire::Object::Pod(compact),
            false => wire::Object::PodWithStatus(compact, status),
        })
    }
}

/// `like` gives the fields that the record lacks, and names that can be shared.
fn expand(
    (record, status): (&wire::Pod<'_>, &wire::PodStatus),
    like: &Pod,
    shape: &Shared<Shape>,
    labels: &Shared<Labels>,
) -> Option<Pod> {
    let name = |text: &str, earlier: Option<&Name>| {
        earlier.filter(|name| *name == text).cloned().unwrap_or_else(|| text.into())
    };
    let mut pod = like.clone();
    pod.uid = uid(&record.uid);
    pod.shape = shape.clone();
    pod.labels = labels.clone();
    pod.namespace = name(record.namespace, Some(&like.namespace));
    pod.name = name(record.name, Some(&like.name));
    pod.node = record.node.map(|node| name(node, like.node.as_ref()));
    pod.nominated = record.nominated.map(Name::from);
    pod.created = record.created.map(WallTime::from_millis);
    pod.started = status.started.map(WallTime::from_millis);
    pod.grace_ends = status.grace_ends.map(WallTime::from_millis);
    pod.ready = status.ready;
    pod.owner = match record.owner {
        Some((kind, owner)) => Some(Owner {
            kind: *OWNER_KINDS.get(usize::from(kind))?,
            name: name(owner, like.owner.as_ref().map(|owner| &owner.name)),
        }),
        None => None,
    };
    pod.phase = *PHASES.get(usize::from(record.phase))?;
    pod.terminating = record.terminating;
    Some(pod)
}

#[derive(Default)]
pub(crate) struct Decoder {
    version: u32,
    pub has_ended: bool,
    shapes: Vec<Shared<Shape>>,
    labels: Vec<Shared<Labels>>,
    last_pod: Arc<Pod>,
}

type Fault = Box<dyn std::error::Error>;

impl Decoder {
    pub(crate) fn new(version: u32) -> Self {
        Self { version, ..Self::default() }
    }

    /// All JSON in the records is read here, so that older versions are migrated.
    fn parse<T: DeserializeOwned>(&self, kind: JsonKind, text: &str) -> serde_json::Result<T> {
        match self.version {
            1 => serde_json::from_value(v1::upgrade(kind, text)?),
            _ => serde_json::from_str(text),
        }
    }

    /// Takes the next entry off the front of a frame's payload.
    pub(crate) fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Entry>, Fault> {
        let now = |(instant, wall)| Now {
            instant: Instant::from_millis(instant),
            wall: WallTime::from_millis(wall),
        };
        match self.next_record(bytes)? {
            None => Ok(None),
            Some(Record::Event { time, event, decisions }) => {
                let event = match event {
                    wire::Event::Json(text) => self.parse(JsonKind::Event, text)?,
                    wire::Event::Seen(object) => Event::Seen(self.object(&object)?),
                    wire::Event::PodGone(gone) => Event::Gone(ObjectKey::Pod(uid(&gone))),
                };
                Ok(Some(Entry::Event { now: now(time), event, decisions }))
            }
            Some(Record::Checkpoint { time, cause, engine_version, memory, objects }) => {
                let mut state = Checkpoint {
                    objects: Vec::new(),
                    memory: self.parse(JsonKind::Memory, memory)?,
                };
                for _ in 0..objects {
                    let Some(Record::CheckpointObject(object)) = self.next_record(bytes)? else {
                        return Err("a checkpoint lacks some of its objects".into());
                    };
                    state.objects.push(self.object(&object)?);
                }
                Ok(Some(Entry::Checkpoint {
                    now: now(time),
                    cause,
                    engine_version: engine_version.into(),
                    state: state.into(),
                }))
            }
            Some(_) => Err("an object stands outside any checkpoint".into()),
        }
    }

    /// The next record that is not bookkeeping.
    fn next_record<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Record<'a>>, Fault> {
        while !bytes.is_empty() {
            let (record, length) = bincode::serde::borrow_decode_from_slice(bytes, settings())?;
            *bytes = &bytes[length..];
            match record {
                _ if self.has_ended => return Err("a record follows the end mark".into()),
                Record::DefineShape(text) => self.shapes.push(self.parse(JsonKind::Shape, text)?),
                Record::DefineLabels(text) => self.labels.push(self.parse(JsonKind::Labels, text)?),
                Record::ForgetDefinitions => (self.shapes, self.labels) = Default::default(),
                Record::End => self.has_ended = true,
                record => return Ok(Some(record)),
            }
        }
        Ok(None)
    }

    fn object(&mut self, object: &wire::Object<'_>) -> Result<Object, Fault> {
        let (record, status) = match object {
            wire::Object::Json(text) => return Ok(self.parse(JsonKind::Object, text)?),
            wire::Object::Pod(record) => (record, &wire::PodStatus::default()),
            wire::Object::PodWithStatus(record, status) => (record, status),
        };
        let tables =
            self.shapes.get(record.shape as usize).zip(self.labels.get(record.labels as usize));
        let pod = tables
            .and_then(|(shape, labels)| expand((record, status), &self.last_pod, shape, labels));
        self.last_pod = Arc::new(pod.ok_or("a pod refers to something that was not defined")?);
        Ok(Object::Pod(self.last_pod.clone()))
    }
}
