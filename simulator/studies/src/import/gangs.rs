//! Merges the pods that share a namespace and a value of the gang label into one job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::PackingConfig;
use ebbtide_engine::model::{Name, Pod, Selector};

use crate::import::evidence::{Evidence, Job};

/// The gang label of each config that was in use.
pub(crate) fn label_keys(evidence: &Evidence) -> BTreeSet<Name> {
    let keys = evidence.configs.iter().map(|(_, config)| config.packing.gang_label.clone());
    let default = evidence.configs.is_empty().then(|| PackingConfig::default().gang_label);
    keys.chain(default).collect()
}

/// The namespace and name of the pod's gang.
pub(crate) fn gang_of(pod: &Pod, keys: &BTreeSet<Name>) -> Option<(Name, Name)> {
    let name = keys.iter().find_map(|key| pod.labels.get(key))?;
    Some((pod.namespace.clone(), name.clone()))
}

pub(crate) fn join(evidence: &mut Evidence) {
    let keys = label_keys(evidence);
    let mut gangs = BTreeMap::<_, Vec<Job>>::new();
    for job in std::mem::take(&mut evidence.jobs) {
        match gang_of(&job.pod, &keys) {
            Some(gang) => gangs.entry(gang).or_default().push(job),
            None => evidence.jobs.push(job),
        }
    }
    for members in gangs.into_values().flat_map(split_into_runs) {
        let mut by_size = BTreeMap::<_, Vec<Job>>::new();
        for member in members {
            by_size.entry(member.size).or_default().push(member);
        }
        evidence.remarks.leave_out(
            "gangs with pods of several sizes; the pods of each size are a job of their own",
            usize::from(by_size.len() > 1),
        );
        for mut job in by_size.into_values().filter_map(as_one_job) {
            let had_rules = remove_label(Arc::make_mut(&mut job.pod), &keys);
            evidence.remarks.leave_out("rules that select a gang's label", had_rules.into());
            evidence.jobs.push(job);
        }
    }
}

fn end_of(job: &Job) -> i64 {
    let start = job.submit + job.wait.unwrap_or(0);
    job.duration.map_or(i64::MAX, |duration| start.saturating_add(duration.max(1)))
}

/// Splits a gang into runs, because its name may be reused once all its pods have ended. Each run
/// is in order of submission.
fn split_into_runs(mut members: Vec<Job>) -> Vec<Vec<Job>> {
    members.sort_by_key(|member| member.submit);
    let mut runs = Vec::<Vec<Job>>::new();
    let mut end = i64::MIN;
    for member in members {
        let is_of_the_last_run = member.submit < end;
        end = end.max(end_of(&member));
        match runs.last_mut().filter(|_| is_of_the_last_run) {
            Some(run) => run.push(member),
            None => runs.push(vec![member]),
        }
    }
    runs
}

/// Merges a run's pods. The job waits until its last pod starts, and a pod that replaces another is
/// not counted again.
fn as_one_job(members: Vec<Job>) -> Option<Job> {
    let mut changes = Vec::from_iter(
        members.iter().flat_map(|member| [(member.submit, 1), (end_of(member), -1)]),
    );
    changes.sort_unstable();
    let mut alive = 0i64;
    let mut peak = 1;
    for (_, change) in changes {
        alive += change;
        peak = peak.max(alive);
    }
    let starts =
        members.iter().take(peak as usize).filter_map(|member| Some(member.submit + member.wait?));
    let start = starts.max();
    let duration = members.iter().filter_map(|member| member.duration).max();
    let first = members.into_iter().next()?;
    let wait = start.map(|start| start - first.submit);
    Some(Job { pods: u32::try_from(peak).ok()?, wait, duration, ..first })
}

/// The simulator labels each gang itself, so nothing would match a rule about the old label.
/// Returns whether the pod had such a rule.
fn remove_label(pod: &mut Pod, keys: &BTreeSet<Name>) -> bool {
    pod.labels = pod.labels.with(|labels| {
        for key in keys {
            labels.remove(key);
        }
    });
    let is_kept = |selector: &Option<Selector>| {
        !selector
            .iter()
            .flat_map(|selector| &selector.0)
            .any(|requirement| keys.contains(&requirement.key))
    };
    let shape = pod.shape.with_rules(|rules| {
        rules.affinity.retain(|term| is_kept(&term.selector));
        rules.anti_affinity.retain(|term| is_kept(&term.selector));
        rules.spread.retain(|spread| is_kept(&spread.selector));
    });
    let had_rules = shape != pod.shape;
    pod.shape = shape;
    had_rules
}
