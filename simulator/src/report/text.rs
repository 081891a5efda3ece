//! The report as text.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use ebbtide_engine::Span;
use ebbtide_engine::model::Name;

use super::{Disruptions, HeldUp, JobCounts, Measures, Report, Share, Waits};
use crate::autoscaler_kind::ModelError;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Simulated {} with seed {}", time(self.simulated_seconds), self.seed)?;
        if let Some(ModelError { cost_percent, .. }) = self.autoscaler.model_error() {
            write!(
                f,
                ", under a model of {}, whose cost was within {cost_percent}% of recorded runs",
                self.autoscaler
            )?;
        }
        writeln!(f, ".\n")?;
        write_summary(f, &self.total)?;
        self.write_waits(f)?;
        write_disruptions(f, &self.total.disruptions)?;
        self.rollouts.iter().try_for_each(|rollout| rollout.fmt(f))?;
        if !self.groups.is_empty() {
            writeln!(f)?;
        }
        if !self.groups.values().all(Measures::is_unused) {
            self.write_groups(f)?;
        }
        self.write_unused_groups(f)?;
        if !(self.not_modelled.is_empty() && self.notes.is_empty()) {
            writeln!(f)?;
        }
        if !self.not_modelled.is_empty() {
            let items =
                self.not_modelled.iter().map(|(name, count)| format!("{name} ({})", whole(*count)));
            writeln!(f, "Not modelled, so ignored: {}.", items.collect::<Vec<_>>().join(", "))?;
        }
        for note in &self.notes {
            writeln!(f, "Note: {note}")?;
        }
        for (index, expectation) in self.expectations.iter().enumerate() {
            let (gap, verdict) =
                (if index == 0 { "\n" } else { "" }, if expectation.met { "ok" } else { "FAILED" });
            writeln!(f, "{gap}{verdict:<7}{expectation}")?;
        }
        Ok(())
    }
}

fn write_summary(f: &mut Formatter<'_>, total: &Measures) -> fmt::Result {
    let Measures { jobs, utilisation: used, .. } = total;
    let (cost, hours) = (decimal(total.cost, 2), decimal(total.node_hours, 1));
    let spot = (total.spot_node_hours > 0.0)
        .then(|| format!(", {} of them spot", percent(total.spot_node_hours / total.node_hours)));
    writeln!(f, "Cost      {cost} for {hours} node-hours{}", spot.unwrap_or_default())?;
    if total.cost > 0.0 {
        let parts = total
            .cost_split
            .parts()
            .map(|(name, part)| format!("{} {name}", percent(part / total.cost)));
        writeln!(f, "Spent on  {}", parts.join(", "))?;
    }
    if total.cost_lower_bound > 0.0 {
        let times = decimal(total.cost / total.cost_lower_bound, 2);
        writeln!(
            f,
            "Bound     {} at the least; the cost is {times} times that",
            decimal(total.cost_lower_bound, 2)
        )?;
    }
    write_shares(f, "Types", &total.instance_types, total.cost)?;
    if total.capacity_types.contains_key("spot") {
        write_shares(f, "Capacity", &total.capacity_types, total.cost)?;
    }
    let [peak, launched, removed, taints] =
        [total.peak_nodes.into(), total.nodes_bought, total.nodes_removed, total.taint_writes]
            .map(whole);
    writeln!(
        f,
        "Nodes     {peak} at peak; {launched} launched, {removed} terminated; {taints} taint writes"
    )?;
    write!(f, "Used      {} of CPU, {} of memory", percent(used.cpu), percent(used.memory))?;
    writeln!(
        f,
        "{}",
        if used.gpu > 0.0 { format!(", {} of GPUs", percent(used.gpu)) } else { String::new() }
    )?;
    writeln!(f, "Jobs      {}", job_counts(jobs))?;
    write!(f, "Work      {} CPU-hours completed", decimal(total.requested_cpu_hours, 2))?;
    if jobs.killed > 0 {
        let runs = if jobs.killed == 1 { "run" } else { "runs" };
        write!(
            f,
            "; {} {runs} killed, losing {}",
            whole(jobs.killed),
            decimal(total.lost_cpu_hours, 2)
        )?;
    }
    if total.pods_preempted > 0 {
        write!(f, "; pods preempted: {}", whole(total.pods_preempted))?;
    }
    writeln!(f)
}

/// The dearest few, each with its share of the `total` cost.
fn write_shares(
    f: &mut Formatter<'_>,
    title: &str,
    shares: &BTreeMap<Name, Share>,
    total: f64,
) -> fmt::Result {
    const MOST_NAMED: usize = 4;
    let mut shares = Vec::from_iter(shares.iter().filter(|(_, own)| own.cost > 0.0));
    if shares.is_empty() {
        return Ok(());
    }
    shares.sort_by(|a, b| b.1.cost.total_cmp(&a.1.cost));
    let named = shares
        .iter()
        .take(MOST_NAMED)
        .map(|(name, own)| format!("{} {name}", percent(own.cost / total)));
    write!(f, "{title:<10}of the cost: {}", Vec::from_iter(named).join(", "))?;
    match shares.len().saturating_sub(MOST_NAMED) {
        0 => writeln!(f),
        more => writeln!(f, ", and {more} more"),
    }
}

fn spread(wait: &Waits) -> String {
    let [mean, p50, p95, p99, max] = [wait.mean, wait.p50, wait.p95, wait.p99, wait.max].map(time);
    format!("mean {mean}, median {p50}, p95 {p95}, p99 {p99}, max {max}")
}

fn write_disruptions(f: &mut Formatter<'_>, all: &Disruptions) -> fmt::Result {
    if all.notices + all.nodes_lost > 0 {
        write!(
            f,
            "Cloud     notices: {}; nodes lost: {}",
            whole(all.notices),
            whole(all.nodes_lost)
        )?;
        let Waits { mean, max, .. } = all.replacement_seconds;
        writeln!(
            f,
            "{}",
            if max > 0.0 {
                format!("; replaced in {} on average, {} at most", time(mean), time(max))
            } else {
                String::new()
            }
        )?;
    }
    if all.pods_with_full_grace + all.pods_cut_short > 0 {
        let [full, short] = [all.pods_with_full_grace, all.pods_cut_short].map(whole);
        write!(f, "Ended     pods with their full grace period: {full}; without: {short}")?;
        let restart = all.restart_seconds;
        writeln!(
            f,
            "{}",
            if restart.max > 0.0 {
                format!("; jobs ran again after {} on average", time(restart.mean))
            } else {
                String::new()
            }
        )?;
    }
    Ok(())
}

fn job_counts(jobs: &JobCounts) -> String {
    let mut text =
        format!("{} submitted, {} completed", whole(jobs.submitted), whole(jobs.completed));
    let others = [
        (jobs.failed, "failed"),
        (jobs.unschedulable, "unschedulable"),
        (jobs.unfinished, "unfinished"),
    ];
    text.extend(
        others
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(", {} {what}", whole(*count))),
    );
    text
}

/// Shares of all waiting, largest first.
fn causes(held_up: &HeldUp) -> Vec<(f64, &'static str)> {
    let mut causes = vec![
        (held_up.booting, "nodes launching or starting"),
        (held_up.at_maximum, "group at its maximum"),
        (held_up.cool_down, "cool-down"),
        (held_up.next_scan, "waiting for the next scan"),
        (held_up.within_thresholds, "thresholds asked for no more"),
        (held_up.no_group, "demand of no group"),
        (held_up.fits_no_machine, "fits no machine"),
        (held_up.attaching, "volumes attaching"),
        (held_up.starting, "binding, pull and start-up"),
        (held_up.planning, "batching, or held back by the policy"),
        (held_up.not_delivered, "the cloud did not deliver"),
    ];
    let total: f64 = causes.iter().map(|(seconds, _)| seconds).sum();
    causes.retain(|(seconds, _)| *seconds > 0.0);
    causes.sort_by(|a, b| b.0.total_cmp(&a.0));
    causes.into_iter().map(|(seconds, cause)| (seconds / total, cause)).collect()
}

impl Report {
    fn write_waits(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let total = &self.total;
        let has_services = self.service_pods > 0;
        if total.jobs.submitted > 0 || !has_services {
            writeln!(f, "Wait      {}", spread(&total.wait_so_far_seconds))?;
        }
        if total.jobs_without_start > 0 {
            let count = whole(total.jobs_without_start);
            writeln!(f, "          with {count} that never started, at their wait so far")?;
            if total.jobs_without_start < total.jobs.submitted {
                writeln!(f, "          without those: {}", spread(&total.wait_seconds))?;
            }
        }
        if has_services {
            let pods = if self.service_pods == 1 { "pod" } else { "pods" };
            let waits = spread(&self.service_wait_seconds);
            writeln!(
                f,
                "Services  {} {pods} waited for a node: {waits}",
                whole(self.service_pods)
            )?;
            let evicted = whole(total.disruptions.pods_evicted);
            let missing = time(self.missing_replica_seconds);
            writeln!(
                f,
                "          replicas missing for {missing} in all; pods evicted: {evicted}"
            )?;
        }
        for (index, (share, cause)) in causes(&total.held_up_seconds).into_iter().enumerate() {
            let title = if index == 0 { "Held up" } else { "" };
            writeln!(f, "{title:<9}{:>5} {cause}", percent(share))?;
        }
        Ok(())
    }

    fn write_unused_groups(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 8;
        let unused = self.groups.iter().filter(|(_, group)| group.is_unused());
        let names = Vec::from_iter(unused.map(|(name, _)| &**name));
        let title = "Unused, with no node and no job:";
        match names.len() {
            0 => Ok(()),
            1..=MOST_NAMED => writeln!(f, "{title} {}.", names.join(", ")),
            count => {
                let named = names[..MOST_NAMED].join(", ");
                writeln!(f, "{title} {named} and {} more.", count - MOST_NAMED)
            }
        }
    }

    fn write_groups(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let header = [
            "group",
            "cost",
            "node-hours",
            "peak",
            "CPU used",
            "jobs",
            "killed",
            "mean wait",
            "p95",
            "held up most by",
        ];
        let mut rows = vec![header.map(str::to_owned)];
        let used = self.groups.iter().filter(|(_, group)| !group.is_unused());
        rows.extend(used.map(|(name, group)| {
            [
                name.to_string(),
                decimal(group.cost, 2),
                decimal(group.node_hours, 1),
                whole(group.peak_nodes.into()),
                percent(group.utilisation.cpu),
                whole(group.jobs.submitted),
                whole(group.jobs.killed),
                time(group.wait_so_far_seconds.mean),
                time(group.wait_so_far_seconds.p95),
                group.held_up_most_by().unwrap_or("-").to_owned(),
            ]
        }));
        let width = |column: usize| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80)
        };
        for [name, figures @ .., cause] in &rows {
            write!(f, "{name:<0$}", width(0))?;
            for (index, figure) in figures.iter().enumerate() {
                write!(f, "  {figure:>0$}", width(index + 1))?;
            }
            writeln!(f, "  {cause}")?;
        }
        Ok(())
    }
}

impl Measures {
    /// The cause of the most waiting, in words.
    pub fn held_up_most_by(&self) -> Option<&'static str> {
        causes(&self.held_up_seconds).first().map(|(_, cause)| *cause)
    }
}

/// A number of the report, or a difference between two, as its `key` calls for.
pub fn figure(key: &str, value: f64) -> String {
    let size = value.abs();
    let text = match key {
        _ if key.contains("_seconds") => time(size),
        _ if key.contains("utilisation.") => format!("{:.1}%", size * 100.0),
        _ if key.ends_with("cost") => decimal(size, 2),
        _ => decimal(size, usize::from(key.ends_with("_hours") || size.fract() != 0.0)),
    };
    if value < 0.0 { format!("-{text}") } else { text }
}

pub(super) fn time(seconds: f64) -> String {
    Span::from_millis(libm::round(seconds * 1000.0) as i64).to_string()
}

fn percent(fraction: f64) -> String {
    if 0.0 < fraction && fraction < 0.005 {
        "<1%".to_owned()
    } else {
        format!("{:.0}%", fraction * 100.0)
    }
}

fn whole(count: u64) -> String {
    decimal(count as f64, 0)
}

/// With commas between thousands.
fn decimal(value: f64, places: usize) -> String {
    let mut text = format!("{value:.places$}");
    let mut at = text.find('.').unwrap_or(text.len());
    while at > 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}
