//! A job before it has a pod.

use ebbtide_engine::Span;

/// A job as a trace or a generator gives it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Submission {
    pub at: Span,
    pub duration: Span,
    /// The size of each of its pods.
    pub size: Size,
    pub pods: u32,
    /// Which of a trace's node selectors it has.
    pub selector: u32,
    /// Its line in a trace, or its count in a generator.
    pub number: u32,
}

pub(super) type Submissions<'a> = Box<dyn Iterator<Item = Submission> + 'a>;

/// Millicores, bytes and GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Size {
    pub cpu: i64,
    pub memory: i64,
    pub gpus: i64,
}
