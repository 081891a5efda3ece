//! Job files of known formats, and what applies to all job files: labels, filters, gangs and repeats.

mod gangs;
mod github;
mod gitlab;
mod kinds;
mod labels;
mod repeats;
mod slurm;
mod swf;

use ebbtide_formats::traces::{Mapping, TraceJob, read_trace};

use crate::import::*;

const GI: i64 = 1 << 30;
const ONE_SIZE: [&str; 2] = ["--column", "cpu={value: 2}"];

/// Imports texts as the files `0`, `1` and so on, with flags as the command takes them.
fn read(texts: &[&str], flags: &[&str]) -> Result<Outcome, String> {
    let names = Vec::from_iter((0..texts.len()).map(|number| number.to_string()));
    let files = Vec::from_iter(names.iter().map(String::as_str).zip(texts.iter().copied()));
    outcome(&files, |request| {
        for [flag, value] in flags.as_chunks().0 {
            let value = (*value).to_owned();
            match *flag {
                "--column" => request.columns.push(value),
                "--unit" => request.units.push(value),
                "--label" => request.labels.push(value),
                "--where" => request.filters.push(value),
                "--sizes" => request.sizes = Some(value),
                "--cpus-per-node" => request.cpus_per_node = value.parse().ok(),
                other => panic!("no flag {other}"),
            }
        }
    })
}

#[track_caller]
fn assert_refused(texts: &[&str], flags: &[&str], parts: &[&str]) {
    let Err(error) = read(texts, flags) else { panic!("{texts:?} was read") };
    for part in parts {
        assert!(error.contains(part), "no {part:?} in: {error}");
    }
}

impl Outcome {
    /// The jobs of all traces that were written, in order of arrival.
    fn jobs(&self) -> Vec<TraceJob> {
        let traces = self.imported.file_names().filter(|name| name.ends_with(".csv"));
        let read = |name| {
            read_trace(&self.folder.path().join("out").join(name), &Mapping::default())
                .unwrap()
                .jobs
        };
        let mut jobs = Vec::from_iter(traces.flat_map(read));
        jobs.sort_by_key(|job| job.submit_ms);
        jobs
    }

    /// Each job's pods, and each pod's millicores, bytes and GPUs.
    fn sizes(&self) -> Vec<(u32, i64, i64, i64)> {
        self.jobs()
            .iter()
            .map(|job| (job.pods, job.cpu_millis, job.memory_bytes, job.gpus))
            .collect()
    }

    fn cpu_hours(&self) -> f64 {
        let of_job = |job: &TraceJob| job.cpu_millis * job.duration_ms * i64::from(job.pods);
        self.jobs().iter().map(of_job).sum::<i64>() as f64 / 3.6e9
    }

    /// The jobs, their CPU-hours, and the mean and longest of their real waits.
    fn summary(&self) -> (usize, f64, f64, f64) {
        let [mean, max] = ["wait_seconds.mean", "wait_seconds.max"].map(|key| self.observed(key));
        (self.imported.jobs, self.cpu_hours(), mean, max)
    }

    /// The count of the remark that begins with `what`.
    fn left_out(&self, what: &str) -> u64 {
        let mut remarks = self.imported.remarks.not_modelled.iter();
        remarks.find(|(own, _)| own.starts_with(what)).map_or(0, |(_, count)| *count)
    }
}

fn warnings_of(texts: &[&str], change: impl FnOnce(&mut Request)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut request = Request::default();
    for (number, text) in texts.iter().enumerate() {
        let path = folder.path().join(number.to_string());
        std::fs::write(&path, text).unwrap();
        request.sources.push(path);
    }
    change(&mut request);
    let mut warnings = Vec::new();
    import(&request, &mut warnings).unwrap();
    warnings.iter().map(|warning| format!("{warning}\n")).collect()
}

#[test]
fn no_damage_to_an_export_causes_a_panic() {
    let exports = [
        include_str!("../../../data/exports/github.jsonl"),
        include_str!("../../../data/exports/gitlab.jsonl"),
        include_str!("../../../data/exports/sacct.txt"),
        include_str!("../../../data/exports/log.swf"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut request = Request::default();
    request.sources.push(file.path().to_owned());
    request.labels.push("*={cpu: 1}".into());
    let mut outcomes = std::collections::BTreeSet::new();
    for text in exports {
        let damage =
            ["", "é", "|", "\"", "\n", "-", "99999999999999999", "[", "e308"].into_iter().cycle();
        for (at, put) in (0..text.len()).step_by(text.len() / 150).zip(damage) {
            std::fs::write(&file, format!("{}{put}{}", &text[..at], &text[at + 1..])).unwrap();
            outcomes.insert(import(&request, &mut Vec::new()).is_ok());
        }
    }
    assert_eq!(outcomes.len(), 2, "some damage is harmless, and some is refused");
}
