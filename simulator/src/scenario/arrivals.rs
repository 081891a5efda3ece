//! The jobs of all workloads, made one at a time in order of submission.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_engine::model::{GPU, Shape, Shared};
use ebbtide_engine::{Span, WallTime};
use foldhash::HashMap;

use super::submission::{Size, Submission, Submissions};
use super::workloads::JobSource;

/// Sizes that are drawn from a curve make a new shape for nearly every job.
const MAX_SHAPES: usize = 100_000;

/// A job to be submitted.
pub(crate) struct Arrival {
    pub at: Span,
    pub duration: Span,
    /// The shape of each of its pods.
    pub shape: Shared<Shape>,
    pub pods: u32,
    /// The position of its [`JobSource`].
    pub source: usize,
    /// Its line in a trace, or its count in a generator.
    pub number: u32,
}

struct Workload<'a> {
    source: &'a JobSource,
    next: Option<Submission>,
    later: Submissions<'a>,
    unsized_shapes: Vec<Shared<Shape>>,
}

pub(crate) struct Arrivals<'a> {
    workloads: Vec<Workload<'a>>,
    /// The time of each workload's next job, with its position.
    due: BinaryHeap<Reverse<(Span, usize)>>,
    /// By workload, selector and size, so that pods with equal needs share one.
    shapes: HashMap<(usize, u32, Size), Shared<Shape>>,
    until: Option<Span>,
    /// An estimate.
    pub last_submission: Option<Span>,
}

impl<'a> Arrivals<'a> {
    /// Jobs after `until` are left out.
    pub(super) fn new(
        sources: &'a [JobSource],
        seed: u64,
        start: WallTime,
        until: Option<Span>,
    ) -> Self {
        let mut arrivals = Self {
            workloads: Vec::new(),
            due: BinaryHeap::new(),
            shapes: HashMap::default(),
            until,
            last_submission: None,
        };
        for (position, source) in sources.iter().enumerate() {
            let (later, last) = source.submissions(seed, start);
            let unsized_shapes = source.shapes();
            arrivals.workloads.push(Workload { source, next: None, later, unsized_shapes });
            arrivals.last_submission = arrivals.last_submission.max(last);
            arrivals.advance(position);
        }
        arrivals
    }

    /// Returns the job that was the workload's next.
    fn advance(&mut self, position: usize) -> Option<Submission> {
        let workload = &mut self.workloads[position];
        let next = workload.later.next().filter(|job| self.until.is_none_or(|end| job.at <= end));
        self.due.extend(next.map(|job| Reverse((job.at, position))));
        std::mem::replace(&mut workload.next, next)
    }

    pub(crate) fn exhausted_sources(&self) -> impl Iterator<Item = &JobSource> {
        self.workloads.iter().filter(|own| own.next.is_none()).map(|own| own.source)
    }

    pub(crate) fn next_time(&self) -> Option<Span> {
        self.due.peek().map(|Reverse((at, _))| *at)
    }

    pub(crate) fn take_due(&mut self, now: Span) -> Option<Arrival> {
        self.next_time().filter(|&at| at <= now)?;
        self.next()
    }
}

impl Iterator for Arrivals<'_> {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        let Reverse((_, source)) = self.due.pop()?;
        let Submission { at, duration, size, pods, selector, number } = self.advance(source)?;
        if self.shapes.len() >= MAX_SHAPES {
            self.shapes.clear();
        }
        let shape = self.shapes.entry((source, selector, size)).or_insert_with(|| {
            self.workloads[source].unsized_shapes[selector as usize].with(|shape| {
                shape.requests.cpu = size.cpu.into();
                shape.requests.memory = size.memory.into();
                shape.requests.set(GPU, size.gpus.into());
            })
        });
        Some(Arrival { at, duration, shape: shape.clone(), pods, source, number })
    }
}
