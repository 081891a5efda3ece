//! Tells apart the pods, or the nodes, that had one name in turn.
//!
//! With no `uid` label they share their series, and only their creation time differs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::series::{Series, Summary, millis};
use super::subjects::{Subjects, widen};

#[derive(Default)]
struct Namesake {
    uid: String,
    seen: Option<Range<i64>>,
}

#[derive(Default)]
pub(super) struct Namesakes {
    /// By name, and then by creation time.
    objects: BTreeMap<[String; 3], BTreeMap<i64, Namesake>>,
    /// The series with no `uid`, which wait until every creation time is known.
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

impl Namesakes {
    pub(super) fn add(&mut self, metric: &'static str, series: Series, subjects: &mut Subjects) {
        let uid = if metric.starts_with("kube_pod") { series.label("uid") } else { "" };
        if metric.ends_with("_created") {
            let namesakes = self.objects.entry(name_of(metric, &series)).or_default();
            for run in series.samples.chunk_by(|a, b| a.value == b.value) {
                let Some(Summary { seen, ends: Some((created, _)), .. }) = Summary::of(run) else {
                    continue;
                };
                let namesake = namesakes.entry(millis(created)).or_default();
                widen(&mut namesake.seen, &seen);
                if !uid.is_empty() {
                    namesake.uid = uid.into();
                }
            }
        }
        if uid.is_empty() {
            self.unassigned.push((metric, series));
        } else if let Some(summary) = Summary::of(&series.samples) {
            subjects.add(metric, &series, uid, &summary);
        }
    }

    /// Gives each sample of the series with no `uid` to the object that had the name at its time.
    pub(super) fn finish(self, subjects: &mut Subjects) {
        for (metric, series) in &self.unassigned {
            let namesakes = self.objects.get(&name_of(metric, series));
            let mut namesakes = namesakes.into_iter().flatten().peekable();
            let mut rest = &series.samples[..];
            while !rest.is_empty() {
                let current = namesakes.next();
                let count = match current.zip(namesakes.peek()) {
                    Some(((_, old), (created, new))) => {
                        let change = handover(old, new, **created);
                        rest.partition_point(|sample| sample.time < change)
                    }
                    None => rest.len(),
                };
                let uid = match current {
                    Some((created, own)) if own.uid.is_empty() => created.to_string(),
                    Some((_, own)) => own.uid.clone(),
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

/// From when samples are the new object's. The old one is reported until the next scrape, which
/// may be after the new one was `created`.
fn handover(old: &Namesake, new: &Namesake, created: i64) -> i64 {
    let after_the_old = old.seen.as_ref().map_or(created, |seen| created.max(seen.end + 1));
    new.seen.as_ref().map_or(after_the_old, |seen| after_the_old.min(seen.start))
}
