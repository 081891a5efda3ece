//! Joins the series of each pod and of each node, in whatever order the files have them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ebbtide_engine::model::{Amount, GPU, Resources};

use super::series::{Series, Summary, millis};

/// The metrics that indicate a pod's start, best first.
pub(super) const STARTS: [&str; 3] =
    ["kube_pod_container_state_started", "kube_pod_status_scheduled_time", "kube_pod_start_time"];

/// A value, with the time of the last sample that had it. Later values compare as greater.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Sampled<T> {
    until: i64,
    value: T,
}

fn keep_latest<T: Ord>(kept: &mut Option<Sampled<T>>, until: i64, value: T) {
    *kept = kept.take().max(Some(Sampled { until, value }));
}

/// A pod or a node.
#[derive(Default)]
pub(super) struct Subject {
    pub seen: Option<Range<i64>>,
    pub created: Option<i64>,
    /// When the pod started, after the index in [`STARTS`] of the metric that gave the time.
    pub started: Option<(usize, i64)>,
    /// When a container last started, which after a restart is later than the pod's start.
    restarted: Option<i64>,
    completed: Option<Sampled<i64>>,
    is_running: Option<Sampled<bool>>,
    /// Each container's requests. A node's allocatable is under the empty name.
    pub containers: BTreeMap<String, Resources>,
    init_containers: BTreeMap<String, Resources>,
    sidecars: BTreeSet<String>,
    /// The owner's kind and name.
    pub owner: Option<(String, String)>,
    pub node_labels: BTreeMap<String, String>,
    pub roles: BTreeSet<String>,
    exported_node: Option<Sampled<String>>,
    /// The `node` label by scrape job. It may name the scrape's own target instead.
    plain_nodes: BTreeMap<String, Option<Sampled<String>>>,
}

impl Subject {
    /// When the pod completed. The metric is present whenever a container is terminated, even
    /// between restarts, so it shows the pod's end only if it lasts to the pod's last sample.
    pub(super) fn completion(&self, step: i64) -> Option<i64> {
        let completed = self.completed.as_ref()?;
        let last_sample = self.seen.as_ref()?.end;
        // Queries that began at different times sample less than a step apart.
        let lasts = |until: i64| last_sample - until < step.max(1);
        let runs_on =
            self.is_running.as_ref().is_some_and(|sample| sample.value && lasts(sample.until))
                || self.restarted.is_some_and(|start| start > completed.value);
        (lasts(completed.until) && !runs_on).then_some(completed.value)
    }

    /// The requests as the scheduler counts them. The metrics do not give the order of init
    /// containers, so sidecars are assumed to start after the others.
    pub(super) fn requests(&self) -> Resources {
        let mut running = Resources::default();
        let mut start_up_peak = Resources::default();
        for requests in self.containers.values() {
            running += requests;
        }
        for (name, requests) in &self.init_containers {
            if self.sidecars.contains(name) {
                running += requests;
            } else {
                start_up_peak.raise_to(requests);
            }
        }
        running.raise_to(&start_up_peak);
        running
    }

    fn add_amount(&mut self, metric: &str, series: &Series, value: f64) {
        let (resource, factor) = match series.label("resource") {
            "cpu" => ("cpu", 1000.0),
            "memory" => ("memory", 1.0),
            "pods" => ("pods", 1.0),
            "nvidia_com_gpu" => (GPU, 1.0),
            _ => return,
        };
        // A node's series has the label `container` only from the scrape.
        let container = if metric.starts_with("kube_pod") { series.label("container") } else { "" };
        let containers = if metric.contains("_init_") {
            &mut self.init_containers
        } else {
            &mut self.containers
        };
        let amounts = containers.entry(container.into()).or_default();
        amounts.set(resource, (value * factor).round() as Amount);
    }

    fn add_owner(&mut self, kind: &str, name: &str) {
        if !["", "<none>"].contains(&kind) {
            self.owner = Some((kind.into(), name.into()));
        }
    }
}

pub(super) fn widen(range: &mut Option<Range<i64>>, by: &Range<i64>) {
    *range = Some(
        range.as_ref().map_or(by.clone(), |range| range.start.min(by.start)..range.end.max(by.end)),
    );
}

#[derive(Default)]
pub(super) struct Subjects {
    /// By namespace, name and UID.
    pub pods: BTreeMap<[String; 3], Subject>,
    /// By name, and by what tells apart the nodes that had that name.
    pub nodes: BTreeMap<[String; 2], Subject>,
    pub seen: Option<Range<i64>>,
    pub step: Option<i64>,
    /// The scrape jobs whose own `node` label has renamed the object's to `exported_node`.
    jobs_with_own_node: BTreeSet<String>,
    has_start_metrics: bool,
}

impl Subjects {
    /// The node that a pod was bound to. A pending pod has none, so its `node` label is the
    /// scrape's.
    pub(super) fn node_of<'a>(&self, pod: &'a Subject) -> Option<&'a str> {
        let plain =
            pod.plain_nodes.iter().filter(|(job, _)| !self.jobs_with_own_node.contains(*job));
        let plain = plain.filter_map(|(_, node)| node.as_ref()).max();
        let may_have_run = pod.started.is_some() || !self.has_start_metrics;
        let node = pod.exported_node.as_ref().or(plain.filter(|_| may_have_run))?;
        Some(&node.value)
    }

    /// `samples` are those of the series that belong to the object with this `uid`.
    pub(super) fn add(&mut self, metric: &str, series: &Series, uid: &str, samples: &Summary) {
        let Summary { seen, step, ends } = samples;
        widen(&mut self.seen, seen);
        self.step = self.step.into_iter().chain(*step).min();
        let subject = if metric.starts_with("kube_pod") {
            let key = [series.label("namespace"), series.label("pod"), uid].map(String::from);
            self.pods.entry(key).or_default()
        } else {
            self.nodes.entry([series.label("node"), uid].map(String::from)).or_default()
        };
        widen(&mut subject.seen, seen);
        let job = series.label("job");
        let is_renamed = series.metric.contains_key("exported_node");
        if is_renamed {
            self.jobs_with_own_node.insert(job.into());
        }
        // No other metric of a pod has a `node` of its own.
        let names_its_node = metric == "kube_pod_info" || metric.ends_with("_requests");
        if names_its_node && !series.label("node").is_empty() {
            let kept = if is_renamed {
                &mut subject.exported_node
            } else {
                subject.plain_nodes.entry(job.into()).or_default()
            };
            keep_latest(kept, seen.end, series.label("node").into());
        }
        let Some((first, last)) = *ends else { return };
        if let Some(rank) = STARTS.iter().position(|known| *known == metric) {
            subject.started = subject.started.into_iter().chain([(rank, millis(first))]).min();
            subject.restarted = subject.restarted.max((rank == 0).then_some(millis(last)));
            self.has_start_metrics = true;
            return;
        }
        match metric {
            "kube_pod_created" | "kube_node_created" => subject.created = Some(millis(last)),
            "kube_pod_completion_time" => {
                keep_latest(&mut subject.completed, seen.end, millis(last))
            }
            "kube_pod_status_phase" if series.label("phase") == "Running" => {
                keep_latest(&mut subject.is_running, seen.end, last > 0.0);
            }
            "kube_pod_info" => {
                subject.add_owner(series.label("created_by_kind"), series.label("created_by_name"));
            }
            "kube_pod_owner" if series.label("owner_is_controller") != "false" => {
                subject.add_owner(series.label("owner_kind"), series.label("owner_name"));
            }
            "kube_pod_init_container_info" if series.label("restart_policy") == "Always" => {
                subject.sidecars.insert(series.label("container").into());
            }
            "kube_node_labels" => subject.node_labels.extend(series.metric.clone()),
            "kube_node_role" => _ = subject.roles.insert(series.label("role").into()),
            _ if metric.ends_with("_requests") || metric.ends_with("_allocatable") => {
                subject.add_amount(metric, series, last);
            }
            _ => {}
        }
    }
}
