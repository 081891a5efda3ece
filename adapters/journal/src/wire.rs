//! The records of format versions 1 and 2, as bincode stores them.
//!
//! bincode has no field names. Appending a variant is safe; any other change here, or to [`Cause`]
//! or [`Recorded`], misreads old files and needs a new version.
//!
//! Pods and their deletions are most of a history, so they have compact records. All else is JSON.

use serde::{Deserialize, Serialize};

use crate::entry::{Cause, Recorded};

/// Milliseconds on the monotonic clock and on the wall clock.
pub(crate) type Time = (i64, i64);

/// What a piece of JSON in a record stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum JsonKind {
    Event,
    Object,
    Shape,
    Labels,
    Memory,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// Adds JSON to the segment's table of pod shapes, or of label sets.
    DefineShape(&'a str),
    DefineLabels(&'a str),
    /// Empties both tables.
    ForgetDefinitions,
    Checkpoint {
        time: Time,
        cause: Cause,
        engine_version: &'a str,
        memory: &'a str,
        objects: u64,
    },
    /// One of the objects of the checkpoint before it.
    CheckpointObject(Object<'a>),
    Event {
        time: Time,
        event: Event<'a>,
        decisions: Vec<Recorded>,
    },
    /// The last record of a recording.
    End,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event<'a> {
    Json(&'a str),
    Seen(Object<'a>),
    PodGone(Uid<'a>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Object<'a> {
    Json(&'a str),
    Pod(Pod<'a>),
    PodWithStatus(Pod<'a>, PodStatus),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Uid<'a> {
    Uuid([u8; 16]),
    Text(&'a str),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pod<'a> {
    pub uid: Uid<'a>,
    pub namespace: &'a str,
    pub name: &'a str,
    pub created: Option<i64>,
    /// Positions in the segment's tables.
    pub labels: u32,
    pub shape: u32,
    /// A position in `codec::OWNER_KINDS`, and a name.
    pub owner: Option<(u8, &'a str)>,
    pub node: Option<&'a str>,
    pub nominated: Option<&'a str>,
    /// A position in `codec::PHASES`.
    pub phase: u8,
    pub terminating: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodStatus {
    pub started: Option<i64>,
    pub grace_ends: Option<i64>,
    pub ready: bool,
}
