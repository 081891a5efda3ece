//! Answers of Prometheus' `query_range` for the metrics of kube-state-metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::model::{Amount, Name, Node, Owner, OwnerKind, Pod, Resources, ZONE_LABEL};
use ebbtide_input::{BadInput, quoted};
use serde::Deserialize;

use super::Text;
use crate::Request;
use crate::evidence::{Evidence, GPU, Job, Place, SeenNode, is_resident};
use crate::pools::USUAL_LABELS;

const METRICS: [&str; 12] = [
    "kube_pod_created",
    "kube_pod_container_state_started",
    "kube_pod_status_scheduled_time",
    "kube_pod_start_time",
    "kube_pod_completion_time",
    "kube_pod_container_resource_requests",
    "kube_pod_init_container_resource_requests",
    "kube_pod_info",
    "kube_pod_owner",
    "kube_node_created",
    "kube_node_status_allocatable",
    "kube_node_labels",
];

#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Samples,
}

/// All that is kept of a series' samples.
#[derive(Deserialize)]
#[serde(try_from = "Vec<(f64, String)>")]
struct Samples {
    seen: Range<i64>,
    step: Option<i64>,
    /// `None` if it has no sample that is a number.
    last: Option<f64>,
}

fn millis(seconds: f64) -> i64 {
    (seconds.clamp(0.0, 1e11) * 1000.0).round() as i64
}

impl TryFrom<Vec<(f64, String)>> for Samples {
    type Error = &'static str;

    fn try_from(samples: Vec<(f64, String)>) -> Result<Self, Self::Error> {
        let times = || samples.iter().map(|(time, _)| millis(*time));
        let (first, last) = times().min().zip(times().max()).ok_or("a series has no samples")?;
        let mut numbers = samples.iter().filter_map(|(_, text)| text.parse::<f64>().ok());
        Ok(Self {
            seen: first..last,
            step: times().zip(times().skip(1)).map(|(a, b)| b - a).filter(|&gap| gap > 0).min(),
            last: numbers.rfind(|number| (0.0..1e18).contains(number)),
        })
    }
}

/// A pod or a node.
#[derive(Default)]
struct Subject {
    seen: Option<Range<i64>>,
    created: Option<i64>,
    /// With how good a sign of its start that is; the lower the better.
    started: Option<(usize, i64)>,
    completed: Option<i64>,
    /// By whether it is an init container, and by container.
    amounts: BTreeMap<(bool, String), Resources>,
    labels: BTreeMap<String, String>,
}

fn widen(range: &mut Option<Range<i64>>, by: &Range<i64>) {
    *range =
        Some(range.as_ref().map_or(by.clone(), |own| own.start.min(by.start)..own.end.max(by.end)));
}

#[derive(Default)]
struct Subjects {
    /// By namespace, name and UID.
    pods: BTreeMap<[String; 3], Subject>,
    nodes: BTreeMap<String, Subject>,
    seen: Option<Range<i64>>,
    step: Option<i64>,
}

impl Subjects {
    fn add(&mut self, metric: &str, Series { metric: labels, values }: Series) {
        // Where Prometheus has a label of the same name, the metric's own is renamed.
        let label = |key: &str| {
            labels.get(&format!("exported_{key}")).or(labels.get(key)).cloned().unwrap_or_default()
        };
        widen(&mut self.seen, &values.seen);
        self.step = self.step.into_iter().chain(values.step).min();
        let subject = match metric.starts_with("kube_pod") {
            true => self.pods.entry(["namespace", "pod", "uid"].map(label)).or_default(),
            false => self.nodes.entry(label("node")).or_default(),
        };
        widen(&mut subject.seen, &values.seen);
        let Some(value) = values.last else { return };
        match metric {
            "kube_pod_created" | "kube_node_created" => subject.created = Some(millis(value)),
            "kube_pod_completion_time" => subject.completed = Some(millis(value)),
            "kube_pod_container_state_started"
            | "kube_pod_status_scheduled_time"
            | "kube_pod_start_time" => {
                let start =
                    (METRICS.iter().position(|known| *known == metric).unwrap_or(0), millis(value));
                subject.started = subject.started.into_iter().chain([start]).min();
            }
            "kube_pod_info" | "kube_pod_owner" | "kube_node_labels" => {
                subject.labels.extend(
                    labels
                        .clone()
                        .into_iter()
                        .filter(|(_, value)| !value.is_empty() && value != "<none>"),
                );
            }
            _ => {
                let (resource, factor) = match &*label("resource") {
                    "cpu" => ("cpu", 1000.0),
                    "memory" => ("memory", 1.0),
                    "pods" => ("pods", 1.0),
                    "nvidia_com_gpu" => (GPU, 1.0),
                    _ => return,
                };
                // A node's series has the label `container` only from the scrape.
                let container =
                    if metric.starts_with("kube_pod") { label("container") } else { String::new() };
                let amounts =
                    subject.amounts.entry((metric.contains("_init_"), container)).or_default();
                amounts.set(resource, (value * factor).round() as Amount);
            }
        }
        if let Some(node) = Some(label("node")).filter(|node| {
            !node.is_empty() && metric.ends_with("_requests") | (metric == "kube_pod_info")
        }) {
            subject.labels.insert("node".into(), node);
        }
    }
}

pub(super) fn read(
    files: &[Text],
    request: &Request,
    gives_jobs: bool,
    evidence: &mut Evidence,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let (mut subjects, mut found) = (Subjects::default(), BTreeSet::new());
    for (name, text) in files {
        let stem =
            Path::new(name).file_name().map(|stem| stem.to_string_lossy()).unwrap_or_default();
        let named = METRICS.into_iter().find(|metric| stem.starts_with(metric));
        for answer in serde_json::Deserializer::from_str(text).into_iter::<Answer>() {
            let answer = answer.map_err(|error| {
                BadInput::new(name, format_args!("is not an answer of query_range: {error}"))
            })?;
            if let Some(error) = answer.error {
                return Err(BadInput::new(
                    name,
                    format_args!("is an error of Prometheus: {}", quoted(&error)),
                ));
            }
            warnings
                .extend(answer.warnings.iter().map(|warning| BadInput::new(name, quoted(warning))));
            for series in answer.data.into_iter().flat_map(|data| data.result) {
                let metric = series.metric.get("__name__").map(String::as_str).or(named).ok_or_else(|| {
                    BadInput::new(name, "has series with no `__name__`: which metric are they? Query it bare, or name the file after it")
                })?;
                match METRICS.into_iter().find(|known| *known == metric) {
                    Some(metric) => {
                        found.insert(metric);
                        subjects.add(metric, series);
                    }
                    None => {
                        evidence.remarks.leave_out(format_args!("series of {}", quoted(metric)), 1)
                    }
                }
            }
        }
    }
    let needed = ["kube_pod_created", "kube_pod_container_resource_requests"];
    let missing = needed.into_iter().find(|metric| gives_jobs && !found.contains(metric));
    let missing = missing
        .or((gives_jobs && !METRICS[1..4].iter().any(|metric| found.contains(metric)))
            .then_some(METRICS[1]));
    if let Some(metric) = missing {
        return Err(BadInput::new(
            &files[0].0,
            format_args!(
                "no file has a series of {metric}; the manual's page on import has the queries"
            ),
        ));
    }
    let Some(watched) = subjects.seen.clone() else { return Ok(()) };
    if gives_jobs
        && !["kube_pod_info", "kube_pod_owner"].iter().any(|metric| found.contains(metric))
    {
        evidence.remarks.guess("every pod is a job, as kube_pod_info is missing");
    }
    if gives_jobs && !found.contains("kube_pod_completion_time") {
        let cause = "each job lasts until its pod is deleted, as kube_pod_completion_time is missing; that overstates the work if finished pods are kept";
        warnings.push(BadInput::new(&files[0].0, cause));
        evidence.remarks.guess(cause);
    }
    // What is no longer seen went, on average, half a step after its last sample.
    let half_step = subjects.step.unwrap_or(0) / 2;
    let life = |subject: &Subject| {
        let seen = subject.seen.clone().unwrap_or(watched.clone());
        subject.created.unwrap_or(seen.start)
            ..seen.end + if seen.end < watched.end { half_step } else { 1 }
    };
    let configured = evidence
        .configs
        .iter()
        .flat_map(|(_, config)| &config.groups)
        .map(|group| group.label_key.to_string());
    let keys = Vec::from_iter(
        configured
            .chain(request.group_label.clone())
            .chain(USUAL_LABELS.map(String::from))
            .chain([ZONE_LABEL.into()]),
    );
    for (name, subject) in &subjects.nodes {
        match node_of(name, subject, &keys) {
            Some(node) => {
                evidence.nodes.push(SeenNode { node: Arc::new(node), life: Some(life(subject)) })
            }
            None => evidence.remarks.leave_out("nodes with no kube_node_status_allocatable", 1),
        }
    }
    for ([namespace, name, _], subject) in &subjects.pods {
        let (pod, life) = (Arc::new(pod_of(namespace, name, subject)), life(subject));
        let place = subject
            .labels
            .get("node")
            .map_or(Place::Unknown, |node| Place::Nodes([Name::from(&**node)].into()));
        let end = subject.completed.unwrap_or(life.end);
        match (subject.created, subject.started) {
            _ if is_resident(&pod) => evidence.add_resident(pod, place, life.start..end),
            _ if !gives_jobs => {}
            (None, _) => evidence.remarks.leave_out("pods with no kube_pod_created", 1),
            (_, None) if end < watched.end => {
                evidence.remarks.leave_out("pods that went before they ran", 1)
            }
            (Some(created), started) => evidence.jobs.push(Job::of(
                pod,
                place,
                created,
                started.map(|(_, start)| start..end),
            )),
        }
    }
    evidence.remarks.guess(format_args!(
        "pods that came and went between two samples, {} s apart, are missing",
        half_step / 500
    ));
    evidence
        .remarks
        .guess("each pod needs the group that it ran in, and has no other rule or volume");
    evidence.watched = Some(watched).filter(|_| gives_jobs);
    Ok(())
}

/// As kube-state-metrics writes a label's key.
fn metric_label(key: &str) -> String {
    let (mut text, mut last) = (String::from("label_"), ' ');
    for character in key.chars() {
        text.extend(
            (character.is_ascii_uppercase()
                && (last.is_ascii_lowercase() || last.is_ascii_digit()))
            .then_some('_'),
        );
        text.push(if character.is_ascii_alphanumeric() {
            character.to_ascii_lowercase()
        } else {
            '_'
        });
        last = character;
    }
    text
}

fn node_of(name: &str, subject: &Subject, keys: &[String]) -> Option<Node> {
    let mut node = Node::default();
    node.name = name.into();
    node.allocatable = subject.amounts.values().next().filter(|amounts| amounts.cpu > 0)?.clone();
    node.max_pods =
        node.allocatable.get("pods").try_into().ok().filter(|&pods| pods > 0).unwrap_or(110);
    node.allocatable.set("pods", 0);
    node.labels = keys
        .iter()
        .filter_map(|key| Some((&**key, &**subject.labels.get(&metric_label(key))?)))
        .collect();
    Some(node)
}

fn pod_of(namespace: &str, name: &str, subject: &Subject) -> Pod {
    let (mut pod, mut requests) = (Pod::default(), Resources::default());
    (pod.namespace, pod.name) = (namespace.into(), name.into());
    // The regular containers come first.
    for ((is_init, _), amounts) in &subject.amounts {
        if *is_init { requests.raise_to(amounts) } else { requests += amounts }
    }
    pod.shape = pod.shape.with(|shape| shape.requests = requests);
    let label = |keys: [&str; 2]| keys.into_iter().find_map(|key| subject.labels.get(key));
    let kind = label(["created_by_kind", "owner_kind"]).and_then(|kind| match &**kind {
        "DaemonSet" | "ExtendedDaemonSetReplicaSet" => Some(OwnerKind::DaemonSet),
        "ReplicaSet" => Some(OwnerKind::ReplicaSet),
        "StatefulSet" => Some(OwnerKind::StatefulSet),
        "Node" => Some(OwnerKind::Node),
        _ => None,
    });
    pod.owner = kind
        .zip(label(["created_by_name", "owner_name"]))
        .map(|(kind, name)| Owner { kind, name: (**name).into() });
    pod
}
