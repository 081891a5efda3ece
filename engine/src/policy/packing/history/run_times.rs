//! How much longer a job is likely to run, by its kind and its age.
//!
//! For each range of ages, the share of the jobs that reached it and ended in it gives the time that
//! is left. Running jobs count as having reached their age, or the longest jobs would never show.

use alloc::vec;
use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::model::{Name, Pod};
use crate::policy::packing::size::Size;
use crate::{Instant, Now, Span, WallTime};

/// The first range of ages. Each further one is as long as all before it.
const FIRST_RANGE: Span = Span::from_secs(15);
const RANGES: usize = 20;
const JOBS_IN_A_SAMPLE: usize = 48;
const MOST_KINDS: usize = 32;
/// The counts are halved beyond this many jobs, so that old ones fade.
const MOST_JOBS: u32 = 8192;
const BETWEEN_ESTIMATES: Span = Span::from_secs(10 * 60);
/// While fewer jobs have ended, each few give a new estimate.
const FEW_JOBS: u32 = 64;
const ASSUMED_RUN_TIME: Span = Span::from_secs(5 * 60);
/// Shares are in these parts.
const WHOLE: i64 = 1 << 20;
/// Of the jobs that reach an age about which nothing is known, this share ends before it doubles.
const ASSUMED_SHARE: i64 = WHOLE * 6 / 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RunTimes {
    all: Kind,
    /// The one whose job has last ended comes last.
    kinds: Vec<Kind>,
    /// The sizes of some of the jobs that were running at the last estimate.
    running: Vec<Size>,
    /// How much longer those were likely to run, on average.
    left_of_running: Span,
    next_estimate: Instant,
}
stored_as!(struct RunTimes => checkpoint::history::RunTimes { all, kinds, running, left_of_running, next_estimate });

/// The jobs of one namespace that have the same size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Kind {
    namespace: Name,
    weight: i64,
    /// By range of ages.
    ended: Vec<u32>,
    /// By range of ages, from its start. Empty until the next estimate.
    time_left: Vec<Span>,
}
stored_as!(struct Kind => checkpoint::history::JobKind { namespace, weight, ended, time_left });

fn range_of(pod: &Pod, now: WallTime) -> usize {
    let age = pod.started.or(pod.created).map_or(0, |began| (now - began).millis());
    let doublings = (age / FIRST_RANGE.millis()).checked_ilog2().map_or(0, |log| log + 1);
    (doublings as usize).min(RANGES - 1)
}

impl Kind {
    fn count(&mut self, range: usize) {
        self.ended.resize(RANGES, 0);
        self.ended[range] += 1;
        if self.jobs() > MOST_JOBS {
            self.ended.iter_mut().for_each(|count| *count /= 2);
        }
    }

    fn jobs(&self) -> u32 {
        self.ended.iter().sum()
    }

    /// Sets `time_left`, and returns the shares that end. `assumed` counts as much as two jobs.
    fn estimate(&mut self, running: &[i64; RANGES], assumed: &[i64; RANGES]) -> [i64; RANGES] {
        self.ended.resize(RANGES, 0);
        self.time_left = vec![Span::ZERO; RANGES];
        let mut shares = [0; RANGES];
        let mut older = 0;
        let mut left = Span::ZERO;
        for range in (0..RANGES).rev() {
            let ended = i64::from(self.ended[range]);
            // A job that is within the range has passed half of it.
            let halves = 2 * (older + ended) + running[range];
            let share = (2 * ended * WHOLE + 4 * assumed[range]) / (halves + 4);
            let length = FIRST_RANGE.times(1 << range.saturating_sub(1), 1);
            left = length.times(2 * WHOLE - share, 2 * WHOLE) + left.times(WHOLE - share, WHOLE);
            self.time_left[range] = left;
            shares[range] = share;
            older += ended + running[range];
        }
        shares
    }
}

impl RunTimes {
    fn position_of(&self, pod: &Pod) -> Option<usize> {
        let weight = Size::of(pod).weight();
        self.kinds.iter().rposition(|own| own.weight == weight && own.namespace == pod.namespace)
    }

    pub(super) fn count_end(&mut self, pod: &Pod, now: WallTime) {
        let mut kind = match self.position_of(pod) {
            Some(position) => self.kinds.remove(position),
            None => Kind {
                namespace: pod.namespace.clone(),
                weight: Size::of(pod).weight(),
                ..Kind::default()
            },
        };
        let range = range_of(pod, now);
        kind.count(range);
        self.all.count(range);
        if self.kinds.len() >= MOST_KINDS {
            self.kinds.remove(0);
        }
        self.kinds.push(kind);
        if self.all.jobs() <= FEW_JOBS && self.all.jobs().is_power_of_two() {
            self.next_estimate = Instant::ZERO;
        }
    }

    pub(in crate::policy::packing) fn is_estimate_due(&self, now: Instant) -> bool {
        self.next_estimate <= now
    }

    pub(in crate::policy::packing) fn estimate<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a Pod>,
        now: Now,
    ) {
        self.next_estimate = now.instant + BETWEEN_ESTIMATES;
        let mut all = [0; RANGES];
        let mut by_kind = vec![[0; RANGES]; self.kinds.len()];
        let mut sizes = Vec::new();
        for pod in jobs {
            sizes.push(Size::of(pod));
            let range = range_of(pod, now.wall);
            all[range] += 1;
            if let Some(position) = self.position_of(pod) {
                by_kind[position][range] += 1;
            }
        }
        // Stepping by a prime mixes the nodes' jobs, as arrivals would be.
        let count = sizes.len();
        self.running =
            (0..count.min(JOBS_IN_A_SAMPLE)).map(|at| sizes[at * 104_729 % count]).collect();
        // With nothing known, jobs are taken to run for some minutes.
        let assumed = core::array::from_fn(|range| {
            ASSUMED_SHARE.min(
                ASSUMED_SHARE * (FIRST_RANGE.millis() << range)
                    / ASSUMED_RUN_TIME.times(2, 1).millis(),
            )
        });
        let shares = self.all.estimate(&all, &assumed);
        let left =
            self.all.time_left.iter().zip(all).map(|(left, jobs)| left.times(jobs, count as i64));
        self.left_of_running = left.fold(Span::ZERO, |sum, part| sum + part);
        for (kind, running) in self.kinds.iter_mut().zip(&by_kind) {
            kind.estimate(running, &shares);
        }
    }

    fn left_at(&self, pod: &Pod, range: usize) -> Span {
        let of_kind = self.position_of(pod).and_then(|at| self.kinds[at].time_left.get(range));
        of_kind.or(self.all.time_left.get(range)).copied().unwrap_or(ASSUMED_RUN_TIME)
    }

    /// Of a job that has yet to start.
    pub(in crate::policy::packing) fn of_new(&self, pod: &Pod) -> Span {
        self.left_at(pod, 0)
    }

    pub(in crate::policy::packing) fn mean(&self) -> Span {
        self.all.time_left.first().copied().unwrap_or(ASSUMED_RUN_TIME)
    }

    /// A running job's time left, in percent of a new job's. It is far over 100 if a few jobs run
    /// much longer than the rest.
    pub(in crate::policy::packing) fn tail_percent(&self) -> i64 {
        self.left_of_running.times(100, self.mean().millis()).millis()
    }

    pub(in crate::policy::packing) fn running_sizes(&self) -> &[Size] {
        &self.running
    }

    pub(super) fn has_seen_an_end(&self) -> bool {
        self.all.jobs() > 0
    }

    /// [`Self::time_until_all_end`] after a job has come (`sign` 1) or gone (-1), without a look at
    /// the `others`. `None` unless they outlast it so far that it changes little.
    pub(in crate::policy::packing) fn time_until_all_end_after(
        &self,
        before: Span,
        (job, sign): (&Pod, i64),
        others: u32,
        now: WallTime,
    ) -> Option<Span> {
        let left = self.left_at(job, range_of(job, now));
        (left.times(3, 2) <= before && others > 1)
            .then(|| before + left.times(sign, i64::from(others) + 1))
    }

    /// When the last of a node's jobs is likely to end. The more there are, the later that is.
    pub(in crate::policy::packing) fn time_until_all_end<'a>(
        &self,
        jobs: impl Iterator<Item = &'a Pod>,
        now: WallTime,
    ) -> Span {
        let mut times = Vec::from_iter(jobs.map(|pod| self.left_at(pod, range_of(pod, now))));
        times.sort_unstable_by(|a, b| b.cmp(a));
        // This is the mean of the longest of several exponential times, if they are alike.
        let parts = times.iter().zip(1..).map(|(time, place)| time.times(1, place));
        parts.fold(Span::ZERO, |sum, part| sum + part)
    }
}
