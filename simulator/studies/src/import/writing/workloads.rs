//! Writes the jobs as traces, one for each kind of pod.

use std::collections::BTreeMap;

use ebbtide_engine::Span;
use ebbtide_engine::model::{GPU, OwnerKind, Pod, SafeToEvict};
use ebbtide_formats::input::{BadInput, Value, format_rfc3339};
use ebbtide_formats::manifests::format_quantity;

use super::pods;
use super::{Writer, map, text};
use crate::import::evidence::{Job, Place};

/// Beyond this many kinds, labels and inter-pod rules are dropped, because each is probably
/// specific to one Job.
const MAX_KINDS: usize = 200;

/// The jobs that share a pod template.
struct Kind<'a> {
    template: Value,
    /// False for pods with no owner, which nothing recreates.
    has_retries: bool,
    jobs: Vec<&'a Job>,
}

pub(super) fn seconds(millis: i64) -> String {
    (millis as f64 / 1000.0).to_string()
}

impl Writer<'_> {
    pub(super) fn workloads(&mut self) -> Result<Vec<Value>, BadInput> {
        let jobs = std::mem::take(&mut self.evidence.jobs);
        let mut known = BTreeMap::new();
        let mut kinds = Vec::<Kind<'_>>::new();
        for job in &jobs {
            let pod = &job.pod;
            let home = self.home_of(pod, &job.place)?;
            let others =
                Vec::from_iter(pod.shape.requests.others().filter(|request| *request.0 != GPU));
            let owner = pod.owner.as_ref().map(|owner| owner.kind);
            let labels = self.wanted.of_pods.among(&pod.labels);
            let key = (&pod.shape.rules, &pod.namespace, labels, others, owner, &job.place, home);
            let position = *known.entry(key).or_insert_with(|| {
                let template = self.job_template(job, home, kinds.len() < MAX_KINDS);
                let has_retries = owner.is_some() || !is_from_a_cluster(pod);
                let is_alike =
                    |kind: &Kind| kind.template == template && kind.has_retries == has_retries;
                kinds.iter().position(is_alike).unwrap_or_else(|| {
                    kinds.push(Kind { template, has_retries, jobs: Vec::new() });
                    kinds.len() - 1
                })
            });
            kinds[position].jobs.push(job);
        }
        let is_only = kinds.len() == 1;
        let workloads = Vec::from_iter((1..).zip(kinds).map(|(number, kind)| {
            let name = if is_only { "jobs".to_owned() } else { format!("jobs-{number}") };
            self.files.insert(format!("{name}.csv"), self.trace(&kind.jobs));
            map([
                ("name", name.clone().into()),
                ("trace", format!("{name}.csv").into()),
                ("retries", (!kind.has_retries).then_some(0).into()),
                ("template", kind.template),
            ])
        }));
        self.evidence.jobs = jobs;
        Ok(workloads)
    }

    fn job_template(&mut self, job: &Job, home: Option<usize>, keeps_peers: bool) -> Value {
        let mut pod = self.for_new_pods(&job.pod, &job.place, &home.into_iter().collect());
        pod.shape = pod.shape.with(|shape| {
            for in_the_trace in ["cpu", "memory", GPU] {
                shape.requests.set(in_the_trace, 0);
            }
        });
        // A trace's pods belong to a Job, but this pod had no such controller, so a drain would not
        // have evicted it.
        if is_from_a_cluster(&pod) && !pod.is_owned_by(OwnerKind::Job) {
            pod.shape = pod.shape.with_rules(|rules| {
                rules.eviction.safe_to_evict.get_or_insert(SafeToEvict::No);
            });
        }
        if !is_from_a_cluster(&pod) && self.evidence.autoscaler.kind.is_some() {
            self.evidence.remarks.guess("jobs are annotated so that no autoscaler evicts them; if yours are not, remove the template's annotations");
            pod.shape = pod.shape.with_rules(|rules| {
                rules.eviction.safe_to_evict = Some(SafeToEvict::No);
                rules.eviction.undisturbed_for = Some(Span::from_millis(i64::MAX));
            });
        }
        if !keeps_peers {
            let had_any = pod.shape.rules.reads_other_pods()
                || !self.wanted.of_pods.among(&pod.labels).is_empty();
            self.evidence.remarks.leave_out(
                format_args!("labels and rules about other pods, past {MAX_KINDS} kinds of job"),
                had_any.into(),
            );
            pod.labels = Default::default();
            pod.shape = pod.shape.with_rules(|rules| {
                rules.spread.clear();
                rules.affinity.clear();
                rules.anti_affinity.clear();
            });
        }
        let runtime = self.runtime_for(&job.place);
        let mut metadata = pods::metadata(&pod, &runtime, &self.wanted.of_pods);
        let is_selected = pod.shape.rules.reads_other_pods()
            || !self.wanted.of_pods.among(&pod.labels).is_empty()
            || self.evidence.budgets.values().any(|manifest| manifest.budget.covers(&pod));
        if job.place == Place::Stated && (is_selected || pod.namespace == "kube-system") {
            metadata.insert(0, ("namespace", text(&pod.namespace)));
        }
        map([("metadata", map(metadata)), ("spec", map(pods::spec(&pod, &runtime)))])
    }

    /// The trace's CSV, which has only numbers and dates.
    fn trace(&self, jobs: &[&Job]) -> String {
        let has_gangs = jobs.iter().any(|job| job.pods > 1);
        let rows = jobs.iter().map(|job| {
            let submit = if self.evidence.is_undated {
                seconds(job.submit - self.window.start)
            } else {
                format_rfc3339(job.submit)
            };
            let [cpu, memory, gpus] = job.size;
            let duration = seconds(job.duration.unwrap_or(0));
            let pods = if has_gangs { format!(",{}", job.pods) } else { String::new() };
            format!(
                "{submit},{duration},{},{},{gpus}{pods}\n",
                format_quantity("cpu", cpu.into()),
                format_quantity("memory", memory.into())
            )
        });
        let pods = if has_gangs { ",pods" } else { "" };
        format!("submit,duration,cpu,memory,gpu{pods}\n{}", String::from_iter(rows))
    }
}

/// False for a job from a job file, which says nothing about its pod.
fn is_from_a_cluster(pod: &Pod) -> bool {
    !pod.name.is_empty()
}
