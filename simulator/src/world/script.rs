//! What the scenario has in store: the jobs still to be submitted, and the rest of its timeline.

use ebbtide_engine::{Instant, Span};

use crate::Scenario;
use crate::report::Notes;
use crate::scenario::{Arrival, Arrivals, Change};

pub(crate) struct Script<'a> {
    arrivals: Arrivals<'a>,
    changes: &'a [(Span, Change)],
    expected_length: Span,
    last_change: Instant,
    /// The last deadline of a notice that the timeline has given.
    last_deadline: Instant,
}

impl<'a> Script<'a> {
    pub(crate) fn new(scenario: &'a Scenario, notes: &mut Notes) -> Self {
        let arrivals = scenario.arrivals();
        for source in arrivals.exhausted_sources() {
            notes.add(format!("Workload {} submits no job.", source.name));
        }
        let timeline = &scenario.timeline;
        let last = arrivals.last_submission.max(timeline.last().map(|(at, _)| *at));
        let in_time =
            timeline.partition_point(|(at, _)| scenario.duration.is_none_or(|end| *at <= end));
        Self {
            arrivals,
            changes: &timeline[..in_time],
            expected_length: scenario.duration.or(last).unwrap_or_default(),
            last_change: Instant::ZERO,
            last_deadline: Instant::ZERO,
        }
    }

    /// The scenario's `duration`, or else about when its last job is submitted.
    pub(crate) fn expected_length(&self) -> Span {
        self.expected_length
    }

    pub(crate) fn last_change(&self) -> Instant {
        self.last_change
    }

    pub(crate) fn has_more_jobs(&self) -> bool {
        self.arrivals.next_time().is_some()
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        !self.has_more_jobs() && self.changes.is_empty() && now >= self.last_deadline
    }

    pub(crate) fn next_time(&self) -> Option<Instant> {
        let next_change = self.changes.first().map(|(at, _)| *at);
        self.arrivals.next_time().into_iter().chain(next_change).min().map(|at| Instant::ZERO + at)
    }

    pub(crate) fn take_due_job(&mut self, now: Instant) -> Option<Arrival> {
        self.arrivals.take_due(now - Instant::ZERO)
    }

    pub(crate) fn take_due_change(&mut self, now: Instant) -> Option<&'a Change> {
        let ((at, change), rest) = self.changes.split_first()?;
        if Instant::ZERO + *at > now {
            return None;
        }
        self.changes = rest;
        self.last_change = now;
        if let Change::Notice(_, fate) = change {
            self.last_deadline = self.last_deadline.max(now + fate.within);
        }
        Some(change)
    }
}
