//! Tells apart pods, or nodes, that had the same name at different times.
//!
//! Without a `uid` label they share their series, and only their creation time differs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::series::{Series, Summary, millis};
use super::subjects::{Subjects, widen};

#[derive(Default)]
struct Incarnation {
    uid: String,
    seen: Option<Range<i64>>,
}

#[derive(Default)]
pub(super) struct ReusedNames {
    /// By name, and then by creation time.
    objects: BTreeMap<[String; 3], BTreeMap<i64, Incarnation>>,
    /// The series with no `uid`, which are assigned once every creation time is known.
    unassigned: Vec<(&'static str, Series)>,
}

/// A kind, a namespace and a name.
fn name_of(metric: &str, series: &Series) -> [String; 3] {
    let name = if metric.starts_with("kube_pod") {
        ["pod", series.label("namespace"), series.label("pod")]
    } else {
        ["node", "", series.label("node")]
    };
    name.map(String::from)
}

impl ReusedNames {
    pub(super) fn add(&mut self, metric: &'static str, series: Series, subjects: &mut Subjects) {
        let uid = if metric.starts_with("kube_pod") { series.label("uid") } else { "" };
        if metric.ends_with("_created") {
            let incarnations = self.objects.entry(name_of(metric, &series)).or_default();
            for run in series.samples.chunk_by(|a, b| a.value == b.value) {
                let Some(Summary { seen, ends: Some((created, _)), .. }) = Summary::of(run) else {
                    continue;
                };
                let incarnation = incarnations.entry(millis(created)).or_default();
                widen(&mut incarnation.seen, &seen);
                if !uid.is_empty() {
                    incarnation.uid = uid.into();
                }
            }
        }
        if uid.is_empty() {
            self.unassigned.push((metric, series));
        } else if let Some(summary) = Summary::of(&series.samples) {
            subjects.add(metric, &series, uid, &summary);
        }
    }

    /// Assigns each sample of the series with no `uid` to the object that had the name at that
    /// time.
    pub(super) fn finish(self, subjects: &mut Subjects) {
        for (metric, series) in &self.unassigned {
            let incarnations = self.objects.get(&name_of(metric, series));
            let mut incarnations = incarnations.into_iter().flatten().peekable();
            let mut rest = &series.samples[..];
            while !rest.is_empty() {
                let current = incarnations.next();
                let count = match current.zip(incarnations.peek()) {
                    Some(((_, old), (created, new))) => {
                        let change = handover(old, new, **created);
                        rest.partition_point(|sample| sample.time < change)
                    }
                    None => rest.len(),
                };
                let uid = match current {
                    Some((created, incarnation)) if incarnation.uid.is_empty() => {
                        created.to_string()
                    }
                    Some((_, incarnation)) => incarnation.uid.clone(),
                    None => String::new(),
                };
                if let Some(summary) = Summary::of(&rest[..count]) {
                    subjects.add(metric, series, &uid, &summary);
                }
                rest = &rest[count..];
            }
        }
    }
}

/// The time from which samples belong to the new object. The old one is reported until the next
/// scrape, which may be after the new one was `created`.
fn handover(old: &Incarnation, new: &Incarnation, created: i64) -> i64 {
    let after_the_old = old.seen.as_ref().map_or(created, |seen| created.max(seen.end + 1));
    new.seen.as_ref().map_or(after_the_old, |seen| after_the_old.min(seen.start))
}
