//! Reads the results of Prometheus' `query_range` for the metrics of kube-state-metrics.

mod reused_names;
mod series;
mod subjects;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::model::{Name, Node, Owner, OwnerKind, Pod, ZONE_LABEL};
use ebbtide_formats::input::{BadInput, quoted};
use serde::Deserialize;

use self::reused_names::ReusedNames;
use self::series::Series;
use self::subjects::{STARTS, Subject, Subjects};
use super::Text;
use crate::import::Request;
use crate::import::control_plane::ROLE_KEYS;
use crate::import::evidence::{Evidence, Job, Place, SeenNode, is_long_running};
use crate::import::pools::GROUP_LABELS;

const METRICS: [&str; 15] = [
    "kube_pod_created",
    "kube_pod_container_state_started",
    "kube_pod_status_scheduled_time",
    "kube_pod_start_time",
    "kube_pod_completion_time",
    "kube_pod_container_resource_requests",
    "kube_pod_init_container_resource_requests",
    "kube_pod_init_container_info",
    "kube_pod_status_phase",
    "kube_pod_info",
    "kube_pod_owner",
    "kube_node_created",
    "kube_node_status_allocatable",
    "kube_node_labels",
    "kube_node_role",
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

/// Returns the pods and nodes, and which metrics the files have.
fn read_series(
    files: &[Text],
    evidence: &mut Evidence,
    warnings: &mut Vec<BadInput>,
) -> Result<(Subjects, BTreeSet<&'static str>), BadInput> {
    let mut subjects = Subjects::default();
    let mut reused_names = ReusedNames::default();
    let mut found = BTreeSet::new();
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
                        reused_names.add(metric, series, &mut subjects);
                    }
                    None => {
                        evidence.remarks.leave_out(format_args!("series of {}", quoted(metric)), 1)
                    }
                }
            }
        }
    }
    reused_names.finish(&mut subjects);
    Ok((subjects, found))
}

pub(super) fn read(
    files: &[Text],
    request: &Request,
    gives_jobs: bool,
    evidence: &mut Evidence,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let (subjects, found) = read_series(files, evidence, warnings)?;
    let needed = ["kube_pod_created", "kube_pod_container_resource_requests"];
    let missing = needed.into_iter().find(|metric| gives_jobs && !found.contains(metric));
    let missing = missing
        .or((gives_jobs && !STARTS.iter().any(|metric| found.contains(metric)))
            .then_some(STARTS[0]));
    if let Some(metric) = missing {
        return Err(BadInput::new(
            &files[0].0,
            format_args!(
                "no file has a series of {metric}; the manual's page on import has the queries"
            ),
        ));
    }
    let Some(watched) = subjects.seen.clone() else { return Ok(()) };
    let knows_owners = found.contains("kube_pod_info") || found.contains("kube_pod_owner");
    if gives_jobs && !knows_owners {
        evidence.remarks.guess("every pod is a job, as kube_pod_info is missing");
    }
    let mut warn = |cause: &str| {
        warnings.push(BadInput::new(&files[0].0, cause));
        evidence.remarks.guess(cause);
    };
    if gives_jobs && !found.contains("kube_pod_completion_time") {
        warn(
            "each job lasts until its pod is deleted, as kube_pod_completion_time is missing; that overstates the work if finished pods are kept",
        );
    }
    if found.contains("kube_pod_init_container_resource_requests")
        && !found.contains("kube_pod_init_container_info")
    {
        warn(
            "no init container is a sidecar, as kube_pod_init_container_info is missing; that understates the requests if some are",
        );
    }
    let clock = Clock { watched, step: subjects.step.unwrap_or(0) };
    add_nodes(&subjects, &clock, request, evidence);
    // A pod that was never bound is assumed to be meant for the node on which the last pod of its
    // namespace ran.
    let mut usual_nodes = BTreeMap::new();
    for ([namespace, ..], subject) in &subjects.pods {
        let kind = owner_of(subject).map(|owner| owner.kind);
        let is_daemon = matches!(kind, Some(OwnerKind::DaemonSet | OwnerKind::Node));
        if let Some(node) = subjects.node_of(subject).filter(|_| !is_daemon) {
            usual_nodes.insert(namespace, node);
        }
    }
    for ([namespace, name, _], subject) in &subjects.pods {
        let mut pod = Pod::default();
        pod.namespace = namespace.as_str().into();
        pod.name = name.as_str().into();
        pod.shape = pod.shape.with(|shape| shape.requests = subject.requests());
        let job = || Owner { kind: OwnerKind::Job, name: pod.name.clone() };
        pod.owner = if knows_owners { owner_of(subject) } else { Some(job()) };
        let usual_node = usual_nodes.get(namespace).copied().filter(|_| !pod.is_daemon());
        pod.node = subjects.node_of(subject).or(usual_node).map(Name::from);
        if gives_jobs || is_long_running(&pod) {
            add_pod(Arc::new(pod), subject, &clock, evidence);
        }
    }
    evidence.remarks.guess(format_args!(
        "pods that came and went between two samples, {} s apart, are missing",
        clock.step / 1000
    ));
    evidence
        .remarks
        .guess("each pod needs the group that it ran in, and has no other rule or volume");
    evidence.watched = Some(clock.watched).filter(|_| gives_jobs);
    Ok(())
}

struct Clock {
    watched: Range<i64>,
    step: i64,
}

impl Clock {
    /// An object that is no longer reported was deleted, on average, half a step after its last
    /// sample.
    fn lifetime(&self, subject: &Subject) -> Range<i64> {
        let seen = subject.seen.clone().unwrap_or(self.watched.clone());
        let after = if seen.end < self.watched.end { self.step / 2 } else { 1 };
        subject.created.unwrap_or(seen.start)..seen.end + after
    }
}

fn add_nodes(subjects: &Subjects, clock: &Clock, request: &Request, evidence: &mut Evidence) {
    let groups = evidence.configs.iter().flat_map(|(_, config)| &config.groups);
    let stated = groups.map(|group| &*group.label_key).chain(request.group_label.as_deref());
    let keys = Vec::from_iter(stated.chain(GROUP_LABELS).chain(ROLE_KEYS).chain([ZONE_LABEL]));
    for ([name, _], subject) in &subjects.nodes {
        match node_of(name, subject, &keys) {
            Some(node) => evidence.nodes.push(SeenNode {
                node: Arc::new(node),
                lifetime: Some(clock.lifetime(subject)),
                ..SeenNode::default()
            }),
            None => evidence.remarks.leave_out("nodes with no kube_node_status_allocatable", 1),
        }
    }
}

fn add_pod(pod: Arc<Pod>, subject: &Subject, clock: &Clock, evidence: &mut Evidence) {
    let lifetime = clock.lifetime(subject);
    let end = subject.completion(clock.step).unwrap_or(lifetime.end);
    match (subject.created, subject.started) {
        _ if is_long_running(&pod) => {
            evidence.add_long_running(pod, Place::Host, lifetime.start..end)
        }
        (None, _) => evidence.remarks.leave_out("pods with no kube_pod_created", 1),
        (_, None) if end < clock.watched.end => {
            evidence.remarks.leave_out("pods that were deleted before they ran", 1)
        }
        (Some(created), started) => {
            let run = started.map(|(_, start)| start..end);
            evidence.jobs.push(Job::of(pod, Place::Host, created, run));
        }
    }
}

/// A label's key as kube-state-metrics writes it.
fn metric_label(key: &str) -> String {
    let mut text = String::from("label_");
    let mut last = ' ';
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

fn node_of(name: &str, subject: &Subject, keys: &[&str]) -> Option<Node> {
    let mut node = Node::default();
    node.name = name.into();
    node.allocatable =
        subject.containers.values().next().filter(|amounts| amounts.cpu > 0)?.clone();
    node.max_pods =
        node.allocatable.get("pods").try_into().ok().filter(|&pods| pods > 0).unwrap_or(110);
    node.allocatable.set("pods", 0);
    node.labels = keys
        .iter()
        .filter_map(|&key| Some((key, &**subject.node_labels.get(&metric_label(key))?)))
        .collect();
    // Role labels have empty values, and Prometheus drops such labels.
    for role in &subject.roles {
        node.labels.set(format!("node-role.kubernetes.io/{role}"), "");
    }
    Some(node)
}

fn owner_of(subject: &Subject) -> Option<Owner> {
    let (kind, name) = subject.owner.as_ref()?;
    let kind = match &**kind {
        "DaemonSet" | "ExtendedDaemonSetReplicaSet" => OwnerKind::DaemonSet,
        "ReplicaSet" | "ReplicationController" => OwnerKind::ReplicaSet,
        "StatefulSet" => OwnerKind::StatefulSet,
        "Node" => OwnerKind::Node,
        "Job" => OwnerKind::Job,
        _ => OwnerKind::Other,
    };
    Some(Owner { kind, name: name.as_str().into() })
}
