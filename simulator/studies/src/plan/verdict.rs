//! The result of a search.

use serde::Serialize;

use super::{Candidate, Limit, Search};
use crate::choices::shown;
use crate::table::{as_text_cell, to_csv};
use crate::{Dimension, Variant};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    pub winner: Option<Check>,
    /// The candidates that were cheaper than the winner in the search, but failed their check.
    pub rejected: Vec<Check>,
    /// If there is no winner, the targets that could not be met.
    pub binding: Vec<Unmet>,
    /// The unchanged scenario, on the check's seeds.
    pub baseline: Candidate,
    /// The Pareto front: the candidates that no other beats in both cost and wait, cheapest first.
    pub front: Vec<Candidate>,
    /// All candidates, best first.
    pub candidates: Vec<Candidate>,
    /// The size of the whole grid, or `None` on overflow.
    pub combinations: Option<u64>,
    /// The search saw only the jobs before this time.
    pub held_back_from_seconds: Option<f64>,
    /// The ranges in which the best candidate has the lowest or highest of several numbers.
    pub at_an_edge: Vec<String>,
    /// The ranges in which every other value that was tried did exactly as well as the best one.
    pub tied: Vec<String>,
}

/// A candidate's results on seeds that the search did not use.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Check {
    #[serde(flatten)]
    pub variant: Variant,
    pub whole: Candidate,
    /// The same runs, with the waits of only the jobs that were held back.
    pub held_back: Option<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Unmet {
    /// The limit, with the nearest candidate's value.
    #[serde(flatten)]
    pub limit: Limit,
    /// How many candidates meet this limit, whatever else they miss.
    pub met_by: usize,
}

impl Check {
    pub(super) fn new(variant: Variant, whole: Candidate, held_back: Option<Candidate>) -> Self {
        Self { variant, whole, held_back }
    }

    pub(super) fn is_passed(&self) -> bool {
        self.whole.meets_targets() && self.held_back.iter().all(Candidate::meets_targets)
    }

    pub(super) fn missed(&self) -> impl Iterator<Item = &Limit> {
        self.whole.missed().chain(self.held_back.iter().flat_map(Candidate::missed))
    }
}

impl Plan {
    /// `tried` must be ranked and not empty.
    pub(super) fn new(
        search: &Search<'_>,
        tried: Vec<Candidate>,
        mut checks: Vec<Check>,
        baseline: Candidate,
    ) -> Self {
        let winner = checks.pop_if(|check| check.is_passed());
        let ranges = &search.options.ranges;
        let best = winner.as_ref().map_or(&tried[0], |winner| &winner.whole);
        let unmet = |limit: &Limit| {
            let meets = |candidate: &&Candidate| {
                candidate.limits.iter().any(|l| l.key == limit.key && l.is_met())
            };
            Unmet { limit: limit.clone(), met_by: tried.iter().filter(meets).count() }
        };
        let mut binding = Vec::from_iter(best.missed().map(unmet));
        for limit in checks.iter().flat_map(Check::missed).filter(|_| winner.is_none()) {
            if binding.iter().all(|known| known.limit.key != limit.key) {
                binding.push(unmet(limit));
            }
        }
        let is_at_an_edge = |(range, at): &(&Dimension, &usize)| {
            let value = range.choices[**at]
                .changes
                .first()
                .map(|change| shown(change.value()))
                .unwrap_or_default();
            let size = value.trim_end_matches(char::is_alphabetic).parse::<f64>();
            let is_last = **at + 1 == range.choices.len();
            range.choices.len() > 2 && size.is_ok_and(|size| size != 0.0) && (**at == 0 || is_last)
        };
        // A setting that makes no difference has no better value beyond its range.
        let searched = tried.iter().find(|candidate| candidate.point == best.point).unwrap_or(best);
        let differing_only_at = |index: usize| {
            let differs_there_alone = |candidate: &&Candidate| {
                candidate
                    .point
                    .iter()
                    .zip(&best.point)
                    .enumerate()
                    .all(|(at, (a, b))| (a == b) != (at == index))
            };
            let valid = tried.iter().filter(|candidate| candidate.invalid.is_none());
            Vec::from_iter(valid.filter(differs_there_alone))
        };
        let costs_the_same = |candidate: &&Candidate| {
            (candidate.cost, candidate.node_hours) == (searched.cost, searched.node_hours)
        };
        let makes_no_difference =
            |index: usize| differing_only_at(index).iter().any(costs_the_same);
        let is_tied = |index: usize| {
            let others = differing_only_at(index);
            !others.is_empty()
                && others.iter().all(|candidate| {
                    costs_the_same(candidate) && candidate.limits == searched.limits
                })
        };
        let tied = ranges.iter().enumerate().filter(|(index, _)| is_tied(*index));
        let tied = tied.map(|(_, range)| range.key.clone()).collect();
        let edges = ranges
            .iter()
            .zip(&best.point)
            .enumerate()
            .filter(|(index, _)| !makes_no_difference(*index));
        let edges = edges.map(|(_, pair)| pair).filter(is_at_an_edge);
        let at_an_edge = edges.map(|(range, _)| range.key.clone()).collect();
        Self {
            front: front_of(&tried),
            combinations: Dimension::size_of_grid(ranges),
            held_back_from_seconds: search.cut.map(|cut| cut.millis() as f64 / 1000.0),
            candidates: tried,
            rejected: checks,
            winner,
            binding,
            baseline,
            at_an_edge,
            tied,
        }
    }

    pub fn to_csv(&self) -> String {
        let header = [
            "candidate",
            "cost",
            "node_hours",
            "wait_seconds",
            "missed",
            "on_front",
            "jobs_killed",
        ]
        .map(str::to_owned);
        let rows = self.candidates.iter().filter(|candidate| candidate.invalid.is_none()).map(
            |candidate| {
                let missed = Vec::from_iter(candidate.missed().map(|limit| &*limit.key)).join(" ");
                let [cost, hours, wait] =
                    [candidate.cost, candidate.node_hours, candidate.wait_seconds]
                        .map(|n| n.to_string());
                let on_front =
                    self.front.iter().any(|other| other.point == candidate.point).to_string();
                let killed = candidate.jobs_killed.to_string();
                vec![
                    as_text_cell(&candidate.name),
                    cost,
                    hours,
                    wait,
                    as_text_cell(&missed),
                    on_front,
                    killed,
                ]
            },
        );
        to_csv([header.to_vec()].into_iter().chain(rows))
    }
}

fn front_of(tried: &[Candidate]) -> Vec<Candidate> {
    let mut sound = Vec::from_iter(tried.iter().filter(|candidate| candidate.is_sound()).cloned());
    sound.sort_by(|a, b| {
        a.expense().total_cmp(&b.expense()).then(a.wait_seconds.total_cmp(&b.wait_seconds))
    });
    let mut shortest = f64::INFINITY;
    sound.retain(|candidate| {
        let is_shorter = candidate.wait_seconds < shortest;
        shortest = shortest.min(candidate.wait_seconds);
        is_shorter
    });
    sound
}
