//! What is read from one job file. Times are milliseconds.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::rc::Rc;

use ebbtide_engine::model::Name;
use ebbtide_formats::traces::Role;

use super::headings::Share;

/// The order of the amounts in a size.
pub(super) const SIZES: [Role; 3] = [Role::Cpu, Role::Memory, Role::Gpu];

/// A job that started.
#[derive(Default)]
pub(super) struct Record {
    /// When the job could first have started.
    pub submit: i64,
    /// `None` if the file does not record it.
    pub wait: Option<i64>,
    /// `None` if the job was still running.
    pub duration: Option<i64>,
    pub pods: Option<u32>,
    /// Millicores, bytes and GPUs.
    pub size: [Option<i64>; 3],
    /// The cell with the job's runner labels or partition.
    pub labels: Rc<str>,
    pub group: Option<Name>,
    pub identity: Identity,
    pub attempt: Option<Attempt>,
}

/// How a job is recognised in another page or file.
#[derive(Default)]
pub(super) enum Identity {
    /// A hash that only one job has.
    Unique(u64),
    /// A hash of an id that several rows of one file may share, such as a job's tasks.
    Named(u64),
    /// A hash of the whole row, for a job with no id.
    Row(u64),
    #[default]
    Unknown,
}

/// A CI system lists one execution of a job again in each later attempt of its run.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    /// A hash that the listings share.
    pub execution: u64,
    /// The first listing has the lowest rank.
    pub rank: (bool, u32),
}

#[derive(Default)]
pub(super) struct File {
    pub name: String,
    pub records: Vec<Record>,
    /// The number of rows, including those that were left out.
    pub rows: usize,
    pub is_dated: bool,
    pub last_time: Option<i64>,
    /// Whether it holds several pages of an API, which may overlap.
    pub has_pages: bool,
    /// Whether each amount of a size is per pod or a total, if the format or the column's name
    /// says.
    pub shares: [Option<Share>; 3],
    /// The column that counts each job's pods.
    pub pods_column: Option<String>,
    pub label_column: Option<String>,
    /// Used to split jobs that have no count of pods.
    pub cpus_per_node: Option<u32>,
    /// The columns' names, for error messages.
    pub listed_header: String,
    /// A few of the cells for which `--where` left a row out.
    pub filtered_values: BTreeSet<String>,
}

impl Record {
    pub(super) fn start(&self) -> i64 {
        self.submit + self.wait.unwrap_or(0)
    }
}

/// A compact substitute for an id, so that millions take little memory. It is only compared for
/// equality.
pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
