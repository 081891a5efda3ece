//! Reads what `kubectl get` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ebbtide_engine::model::{Daemon, Name, NodeTerm, Object, Owner, OwnerKind, Pod};
use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Value, parse_objects, parse_rfc3339};
use ebbtide_formats::manifests::{Controls, Dump, Manifest, ManifestKey, PodManifest, Workload};

use super::Text;
use super::autoscalers::{self, Found};
use crate::import::evidence::{
    DAY_MS, Evidence, Job, Place, SeenNode, WorkloadKey, is_long_running,
};
use crate::import::{Request, gangs};

const ASSUMED_REMAINING_MS: i64 = 3_600_000;

/// When a pod's containers ran. The engine's `Pod` does not have this.
#[derive(Default)]
struct Run {
    /// `None` for an object of another kind.
    pod: Option<ManifestKey>,
    /// `restartPolicy: Always`, which is the default.
    never_ends: bool,
    began: Option<i64>,
    ended: Option<i64>,
}

/// What is read of an object beside its manifest.
struct Extras {
    run: Run,
    of_an_autoscaler: Option<Found>,
}

impl From<Value> for Extras {
    fn from(object: Value) -> Self {
        Self { run: Run::from(&object), of_an_autoscaler: Found::of(object) }
    }
}

impl From<&Value> for Run {
    fn from(object: &Value) -> Self {
        let name = |key| object.get("metadata").and_then(|meta| meta.get(key)?.as_text());
        let statuses = match object.get("status").and_then(|status| status.get("containerStatuses"))
        {
            Some(Value::List(statuses)) => &statuses[..],
            _ => &[],
        };
        let times = |key: &'static str| {
            statuses.iter().filter_map(move |status| {
                let state = status.get("state")?;
                parse_rfc3339(
                    state.get("terminated").or(state.get("running"))?.get(key)?.as_text()?,
                )
            })
        };
        let is_pod = object.get("kind").and_then(Value::as_text) == Some("Pod");
        let namespace = name("namespace").filter(|name| !name.is_empty()).unwrap_or("default");
        let policy = object.get("spec").and_then(|spec| spec.get("restartPolicy")?.as_text());
        Self {
            pod: is_pod.then(|| ManifestKey::new("Pod", namespace, name("name").unwrap_or(""))),
            never_ends: policy.is_none_or(|policy| policy == "Always"),
            began: times("startedAt").min(),
            ended: times("finishedAt").max(),
        }
    }
}

pub(super) fn read(
    files: &[Text],
    request: &Request,
    gives_jobs: bool,
    evidence: &mut Evidence,
) -> Result<(), BadInput> {
    let mut dump = Dump::default();
    let mut runs = BTreeMap::new();
    let mut of_autoscalers = Vec::new();
    for (name, text) in files {
        dump.add(name, text)?;
        for Extras { run, of_an_autoscaler } in parse_objects(name, text)? {
            runs.extend(run.pod.clone().map(|pod| (pod, run)));
            of_autoscalers.extend(of_an_autoscaler);
        }
    }
    let ends = runs.values().filter_map(|run| run.ended.or(run.began));
    evidence.taken = dump.latest_time().map(WallTime::millis).into_iter().chain(ends).max();
    let mut pods = Vec::new();
    for (key, manifest) in dump.manifests() {
        match manifest {
            Manifest::Object(Object::Node(node)) => {
                evidence.nodes.push(SeenNode { node: node.clone(), ..SeenNode::default() })
            }
            Manifest::Other if autoscalers::reads_kind(&key.kind) => {}
            Manifest::Object(Object::Setting(_)) | Manifest::Other => {
                evidence.remarks.leave_out(format_args!("objects of kind {}", key.kind), 1);
            }
            Manifest::Object(object) => evidence.add_object(object),
            Manifest::Budget(manifest) => {
                _ = evidence.budgets.insert(manifest.budget.key(), manifest.clone())
            }
            Manifest::PriorityClass(class) => {
                evidence.priority_classes.insert(key.name.clone(), *class);
            }
            Manifest::Pod(manifest) => {
                pods.push((manifest.clone(), runs.remove(key).unwrap_or_default()));
            }
            Manifest::Workload(workload) if !is_of_a_deployment(key, workload, &dump) => {
                add_workload(&key.kind, workload, gives_jobs, evidence);
            }
            _ => {}
        }
    }
    inherit_durations(&dump, &mut pods);
    let jobs = add_pods(pods, gives_jobs, evidence);
    if gives_jobs {
        add_jobs(jobs, request.from.as_deref().and_then(parse_rfc3339), evidence);
    }
    for (_, manifest) in dump.manifests() {
        if let Manifest::Versioned(Object::Daemon(daemon), _) = manifest {
            add_as_daemon_set(daemon, evidence);
        }
    }
    prefer_to_prometheus(evidence);
    autoscalers::read(&of_autoscalers, request, evidence)
}

fn is_of_a_deployment(key: &ManifestKey, workload: &Workload, dump: &Dump) -> bool {
    let owner = workload.owner.as_ref().filter(|_| key.kind == "ReplicaSet");
    owner.is_some_and(|owner| {
        dump.contains(&ManifestKey::new("Deployment", &key.namespace, &owner.name))
    })
}

fn add_workload(kind: &Name, workload: &Workload, gives_jobs: bool, evidence: &mut Evidence) {
    let mut workload = workload.clone();
    if let Controls::Job { completions, .. } = workload.controls {
        if !gives_jobs || completions == 0 {
            return;
        }
        let runtime = Arc::make_mut(&mut workload.template.runtime);
        if runtime.duration.is_none() {
            evidence.remarks.guess("jobs that have not ended run for another hour");
            runtime.duration = Some(Span::from_millis(ASSUMED_REMAINING_MS));
        }
    } else {
        Arc::make_mut(&mut workload.template.runtime).duration = None;
    }
    evidence.workloads.push((kind.clone(), workload));
}

/// Adds an ExtendedDaemonSet as a DaemonSet, which uses the same capacity. Rollouts are not
/// replayed.
fn add_as_daemon_set(daemon: &Daemon, evidence: &mut Evidence) {
    let mut workload = Workload::default();
    workload.namespace = daemon.meta.namespace.clone();
    workload.name = daemon.switches.predecessor.clone().unwrap_or(daemon.meta.name.clone());
    workload.template.pod = daemon.template.pod.clone();
    if !daemon.selector.0.is_empty() {
        workload.template.pod.shape = daemon.template.pod.shape.with_node_rules(|rules| {
            for term in rules.required.get_or_insert_with(|| vec![NodeTerm::default()]) {
                term.labels.0.extend(daemon.selector.0.iter().cloned());
            }
        });
    }
    for manifest in evidence.pods.iter_mut().filter(|manifest| daemon.has_member(&manifest.pod)) {
        manifest.pod.owner =
            Some(Owner { kind: OwnerKind::DaemonSet, name: workload.name.clone() });
    }
    let key = WorkloadKey::of_workload(&workload);
    evidence.workloads.retain(|(_, other)| WorkloadKey::of_workload(other) != key);
    evidence.workloads.push(("DaemonSet".into(), workload));
}

/// Prefers a dump's objects, which have scheduling rules and taints, to Prometheus' sizes of them.
fn prefer_to_prometheus(evidence: &mut Evidence) {
    let of_pods = evidence.pods.iter().map(|manifest| WorkloadKey::of(&manifest.pod));
    let of_workloads =
        evidence.workloads.iter().map(|(_, workload)| WorkloadKey::of_workload(workload));
    for key in of_pods.chain(of_workloads) {
        if let Some(seen) = evidence.long_running.remove(&key) {
            evidence
                .replica_lifetimes
                .insert(key, seen.lifetimes.into_iter().map(|own| own.time).collect());
        }
    }
    let names = BTreeSet::from_iter(evidence.pods.iter().map(|manifest| manifest.pod.full_name()));
    if evidence.watched.is_some() {
        evidence.jobs.retain(|job| !names.contains(&job.pod.full_name()));
    }
    let dumped = evidence.nodes.iter().filter(|seen| seen.lifetime.is_none());
    let dumped =
        BTreeMap::from_iter(dumped.map(|seen| (seen.node.name.clone(), seen.node.clone())));
    for seen in &mut evidence.nodes {
        if let Some(node) = dumped.get(&seen.node.name) {
            seen.node = node.clone();
        }
    }
}

fn is_job(manifest: &PodManifest, run: &Run, evidence: &mut Evidence) -> bool {
    let pod = &manifest.pod;
    if is_long_running(pod) || (pod.terminating && !pod.is_finished()) {
        return false;
    }
    if pod.is_finished() || pod.is_owned_by(OwnerKind::Job) || manifest.runtime.duration.is_some() {
        return true;
    }
    if run.never_ends {
        return false;
    }
    let age = pod.created.zip(evidence.taken).map_or(0, |(created, now)| now - created.millis());
    let is_service = age > DAY_MS && pod.host().is_some();
    if is_service {
        evidence.remarks.guess("pods of no Job that have run for over a day are services");
    }
    !is_service
}

/// Copies a Job's `ebbtide.io/duration` to its pods.
fn inherit_durations(dump: &Dump, pods: &mut [(PodManifest, Run)]) {
    let stated = dump.manifests().filter_map(|(key, manifest)| match manifest {
        Manifest::Workload(workload) => Some((key, workload.template.runtime.duration?)),
        _ => None,
    });
    let stated = BTreeMap::from_iter(stated);
    for (PodManifest { pod, runtime, .. }, _) in pods {
        let job =
            pod.owner.as_ref().map(|owner| ManifestKey::new("Job", &pod.namespace, &owner.name));
        if let Some(duration) = job.and_then(|job| stated.get(&job)) {
            Arc::make_mut(runtime).duration.get_or_insert(*duration);
        }
    }
}

/// Adds the pods, and returns those that are jobs, each with the time range of its run.
fn add_pods(
    pods: Vec<(PodManifest, Run)>,
    gives_jobs: bool,
    evidence: &mut Evidence,
) -> Vec<(PodManifest, Range<i64>)> {
    let now = evidence.taken.unwrap_or(0);
    let mut jobs = Vec::new();
    for (mut manifest, run) in pods {
        let is_job = is_job(&manifest, &run, evidence);
        if is_job && !gives_jobs {
            evidence.remarks.leave_out("the dump's own jobs, as another source has the jobs", 1);
            continue;
        }
        if manifest.pod.is_finished() {
            match run.began.zip(run.ended).filter(|_| is_job) {
                Some((began, ended)) => jobs.push((manifest, began..ended)),
                None => evidence.remarks.leave_out("finished pods with no times", is_job.into()),
            }
            continue;
        }
        let duration = is_job.then(|| whole_duration(&manifest, now, evidence));
        if duration != manifest.runtime.duration {
            Arc::make_mut(&mut manifest.runtime).duration = duration;
        }
        if let Some(duration) = duration {
            let began = manifest.pod.started.map_or(now, WallTime::millis);
            let end = began.saturating_add(duration.millis()).max(now);
            jobs.push((manifest.clone(), run.began.unwrap_or(began)..end));
        }
        evidence.pods.push(manifest);
    }
    jobs
}

/// The assumed duration of a job that has not finished, counted from its start.
fn whole_duration(manifest: &PodManifest, now: i64, evidence: &mut Evidence) -> Span {
    manifest.runtime.duration.unwrap_or_else(|| {
        evidence.remarks.guess("jobs that have not ended run for another hour");
        let done = manifest.pod.started.map_or(0, |started| now - started.millis());
        Span::from_millis(done.max(0) + ASSUMED_REMAINING_MS)
    })
}

/// The scenario starts with the first job that has finished, or else now. A finished pod may be
/// kept for years, so the start is at most a day back, or at `from`.
fn add_jobs(mut jobs: Vec<(PodManifest, Range<i64>)>, from: Option<i64>, evidence: &mut Evidence) {
    evidence.has_only_dumps = true;
    evidence.is_undated = evidence.taken.is_none();
    let now = evidence.taken.unwrap_or(0);
    let earliest = from.unwrap_or(now).min(now - DAY_MS);
    let stale = jobs.extract_if(.., |(_, run)| run.end <= earliest).count();
    evidence.remarks.leave_out(
        "pods that finished over a day before the dump; --from with a date keeps them",
        stale,
    );
    let created = |pod: &Pod| pod.created.map_or(now, WallTime::millis);
    let finished = jobs.iter().filter(|(manifest, _)| manifest.pod.is_finished());
    let first = finished.map(|(manifest, _)| created(&manifest.pod)).min();
    evidence.jobs_are_in_the_dump = first.is_none();
    let start = first.unwrap_or(now).max(earliest);
    for (manifest, run) in jobs {
        let submit = created(&manifest.pod).max(start);
        let pod = Arc::new(with_priority(manifest, evidence));
        let job = Job::of(pod, Place::Stated, submit, Some(run.start.max(start)..run.end));
        evidence.jobs.push(job);
    }
    if !evidence.jobs_are_in_the_dump {
        gangs::join(evidence);
    }
    for job in &mut evidence.jobs {
        job.wait = None;
    }
}

/// Resolves the pod's priority class, as the API server does. A manifest that a user wrote has no
/// priority yet.
fn with_priority(manifest: PodManifest, evidence: &Evidence) -> Pod {
    let PodManifest { mut pod, runtime, .. } = manifest;
    let classes = &evidence.priority_classes;
    let class = match &runtime.priority_class {
        Some(name) => classes.get(name),
        None => classes.values().find(|class| class.is_default),
    };
    if let Some(class) = class.filter(|_| !runtime.has_priority) {
        pod.shape = pod.shape.with_rules(|rules| {
            rules.priority = class.value;
            rules.never_preempts |= class.never_preempts;
        });
    }
    pod
}
