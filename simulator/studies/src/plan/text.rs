//! The text output of `plan`.

use std::fmt::{self, Display, Formatter};

use ebbtide_simulator::{counted, figure};

use super::{Candidate, Check, Limit, Plan, kills};
use crate::choices::shown;
use crate::table::{signed_percent, write_table};

const MAX_REJECTED_SHOWN: usize = 3;

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shown = |value| figure(&self.key, value);
        write!(f, "{} is {}, and must be ", self.key, shown(self.worst))?;
        match (self.min, self.max) {
            (Some(min), _) if self.worst < min => write!(f, "at least {}", shown(min))?,
            (_, max) => write!(f, "at most {}", shown(max.unwrap_or_default()))?,
        }
        if self.is_implied && self.key == kills::KEY {
            f.write_str(", as in the baseline,")?;
        }
        f.write_str(if self.is_implied { " unless `expect` says otherwise" } else { "" })
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_search(f)?;
        for check in self.rejected.iter().take(MAX_REJECTED_SHOWN) {
            let missed = check.missed().next().map(ToString::to_string).unwrap_or_default();
            let jobs = if check.whole.meets_targets() { "the jobs held back" } else { "all jobs" };
            writeln!(f, "Failed its check on {jobs}: {}; {missed}.", check.variant.name)?;
        }
        if let Some(more @ 1..) = self.rejected.len().checked_sub(MAX_REJECTED_SHOWN) {
            writeln!(f, "So did {more} more.")?;
        }
        match &self.winner {
            Some(winner) => self.write_winner(f, winner)?,
            None => self.write_binding(f)?,
        }
        if !self.at_an_edge.is_empty() {
            writeln!(
                f,
                "The best candidate is at an end of its range in {}, so a wider one may do better.",
                self.at_an_edge.join(", ")
            )?;
        }
        if !self.tied.is_empty() {
            let ranges = self.tied.join(", ");
            writeln!(f, "The values of {ranges} tied, so the search is no reason to prefer one.")?;
        }
        let best = self.winner.as_ref().map(|winner| &winner.whole).or(self.candidates.first());
        best.iter().flat_map(|best| &best.notes).try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}

impl Plan {
    /// The report key that [`Candidate::expense`] stands for.
    pub fn expense_key(&self) -> &'static str {
        if self.candidates.iter().any(|candidate| candidate.cost > 0.0) {
            "cost"
        } else {
            "node_hours"
        }
    }

    fn write_search(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = &self.candidates;
        let count = self.candidates.len();
        write!(f, "Tried {}", counted(count, "candidate"))?;
        if let Some(combinations) = self.combinations.filter(|&size| size > count as u64) {
            write!(f, " of {combinations}")?;
        }
        write!(
            f,
            " on {}",
            counted(all.iter().map(|candidate| candidate.seeds.len()).max().unwrap_or(0), "seed")
        )?;
        if let Some(seconds) = self.held_back_from_seconds {
            write!(f, " and the jobs of the first {}", figure("_seconds", seconds))?;
        }
        writeln!(
            f,
            "; {} met the targets.",
            all.iter().filter(|candidate| candidate.meets_targets()).count()
        )?;
        let invalid = Vec::from_iter(all.iter().filter_map(|candidate| candidate.invalid.as_ref()));
        if let Some(first) = invalid.first() {
            writeln!(f, "Not valid: {}, such as {first}.", invalid.len())?;
        }
        self.write_kills(f)?;
        let Some(first) = self.front.first() else { return writeln!(f) };
        let header = [self.expense_key(), &first.wait_key, kills::KEY, "targets", "on the front"];
        let mut rows = vec![vec![], header.map(str::to_owned).to_vec()];
        // The winner may be off the Pareto front, if a better candidate missed another target.
        let winner = all.iter().find(|candidate| {
            self.winner.as_ref().is_some_and(|w| w.whole.point == candidate.point)
        });
        let mut shown = Vec::from_iter(
            self.front.iter().chain(winner.filter(|candidate| !self.front.contains(candidate))),
        );
        shown.sort_by(|a, b| a.expense().total_cmp(&b.expense()));
        rows.extend(shown.into_iter().map(|candidate| {
            let aside =
                if self.front.contains(candidate) { "" } else { " (the winner, off the front)" };
            let verdict = if candidate.meets_targets() { "met" } else { "missed" };
            let expense = figure(self.expense_key(), candidate.expense());
            vec![
                expense,
                figure(&candidate.wait_key, candidate.wait_seconds),
                figure(kills::KEY, candidate.jobs_killed),
                verdict.into(),
                candidate.name.clone() + aside,
            ]
        }));
        rows.push(vec![]);
        write_table(f, "rrrll", &rows)
    }

    fn write_kills(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let killing =
            self.candidates.iter().filter(|candidate| candidate.kills_more_than_the_baseline());
        let cheapest = killing.clone().min_by(|a, b| a.expense().total_cmp(&b.expense()));
        let Some(cheapest) = cheapest else { return Ok(()) };
        writeln!(
            f,
            "Rejected for killing more jobs than the baseline: {}, such as {}, which kills {}. \
             A bound on {} in `expect` allows that.",
            killing.count(),
            cheapest.name,
            figure(kills::KEY, cheapest.jobs_killed),
            kills::KEY
        )
    }

    fn write_winner(&self, f: &mut Formatter<'_>, winner: &Check) -> fmt::Result {
        writeln!(f, "The cheapest that passed its check:")?;
        for change in &winner.variant.changes {
            writeln!(f, "  {}: {}", change.key(), shown(change.value()))?;
        }
        let key = self.expense_key();
        let row = |title: &str, candidate: &Candidate| {
            let verdict = if candidate.meets_targets() { "met" } else { "missed" };
            vec![
                title.into(),
                figure(key, candidate.expense()),
                figure(&candidate.wait_key, candidate.wait_seconds),
                figure(kills::KEY, candidate.jobs_killed),
                verdict.into(),
            ]
        };
        let title = if winner.whole.seeds.len() > 1 { "on other seeds" } else { "" };
        let mut rows = vec![
            vec![],
            [title, key, &winner.whole.wait_key, kills::KEY, "targets"].map(str::to_owned).to_vec(),
        ];
        if let Some(later) = &winner.held_back {
            rows.push(vec![
                "the jobs held back".into(),
                String::new(),
                figure(&later.wait_key, later.wait_seconds),
                String::new(),
                "met".into(),
            ]);
        }
        let before = self.baseline.expense();
        let change =
            (before > 0.0).then(|| signed_percent(100.0 * (winner.whole.expense() / before - 1.0)));
        rows.push([row("all jobs", &winner.whole), Vec::from_iter(change)].concat());
        rows.push(row("all jobs, as it is now", &self.baseline));
        write_table(f, "lrrrll", &rows)
    }

    fn write_binding(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(nearest) = self.candidates.first() else { return Ok(()) };
        match self.rejected.is_empty() {
            true => {
                let killed = figure(kills::KEY, nearest.jobs_killed);
                writeln!(
                    f,
                    "No candidate meets the targets. The nearest is {}; jobs killed: {killed}.",
                    nearest.name
                )?
            }
            false => writeln!(
                f,
                "No candidate passed its check. With --hold-back 0 and more --seeds, the search sees more."
            )?,
        }
        for unmet in &self.binding {
            let others = match unmet.met_by {
                0 => "No candidate meets it.".to_owned(),
                _ if !self.rejected.is_empty() => String::new(),
                count => format!("Those that meet it ({count}) miss another."),
            };
            writeln!(f, "{}", format!("Binding: {}. {others}", unmet.limit).trim_end())?;
        }
        let is_about_waiting = self.binding.iter().any(|unmet| {
            unmet.limit.key.contains("wait")
                || (unmet.limit.is_implied && unmet.limit.key != kills::KEY)
        });
        let cause = nearest.held_up_most_by.as_ref().filter(|_| is_about_waiting);
        cause.map_or(Ok(()), |cause| {
            writeln!(f, "The nearest candidate's jobs are held up most by: {cause}.")
        })
    }
}
