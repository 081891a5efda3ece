//! What `kubectl get` prints.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Object, Owner, OwnerKind, Pod};
use ebbtide_input::{BadInput, Value, parse_objects, parse_rfc3339};
use ebbtide_manifests::{Controls, Dump, Manifest};

use super::Text;
use crate::evidence::{ALWAYS, Evidence, Job, Place, SeenNode, is_resident};

const LASTS_ON_MS: i64 = 3_600_000;

/// When a pod's containers began and ended, which the engine has no use for.
struct Run {
    pod: (String, String),
    began: Option<i64>,
    ended: Option<i64>,
}

impl From<Value> for Run {
    fn from(object: Value) -> Self {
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
        Self {
            pod: (
                name("namespace").unwrap_or("default").into(),
                name("name").unwrap_or_default().into(),
            ),
            began: times("startedAt").min(),
            ended: times("finishedAt").max(),
        }
    }
}

pub(super) fn read(
    files: &[Text],
    gives_jobs: bool,
    evidence: &mut Evidence,
) -> Result<(), BadInput> {
    let (mut dump, mut runs) = (Dump::default(), BTreeMap::new());
    for (name, text) in files {
        dump.add(name, text)?;
        let started =
            parse_objects::<Run>(name, text)?.into_iter().filter(|run| run.began.is_some());
        runs.extend(started.map(|run| (run.pod.clone(), run)));
    }
    let ends = runs.values().filter_map(|run| run.ended.or(run.began));
    evidence.taken = dump.latest_time().map(WallTime::millis).into_iter().chain(ends).max();
    // A dump knows the rules of what Prometheus knows only the size of.
    let (watched, mut jobs) = (std::mem::take(&mut evidence.residents), Vec::new());
    for (key, manifest) in dump.manifests() {
        match manifest {
            Manifest::Object(Object::Node(node)) => {
                evidence.nodes.push(SeenNode { node: node.clone(), life: None })
            }
            Manifest::Object(Object::Setting(_)) | Manifest::Budget(_) | Manifest::Other => {
                evidence.remarks.leave_out(format_args!("objects of kind {}", key.kind), 1);
            }
            Manifest::Object(object) => evidence.add_storage(object),
            Manifest::Pod(manifest) if is_standing(&manifest.pod, evidence.taken) => {
                evidence.remarks.guess("pods of no Job that have run for over a day are services");
                evidence.add_resident(Arc::new(manifest.pod.clone()), Place::Stated, ALWAYS);
            }
            Manifest::Pod(manifest) if !is_resident(&manifest.pod) => jobs.push(&manifest.pod),
            Manifest::Pod(manifest) if !manifest.pod.is_finished() && !manifest.pod.terminating => {
                evidence.add_resident(Arc::new(manifest.pod.clone()), Place::Stated, ALWAYS);
            }
            _ => {}
        }
    }
    add_those_without_pods(&dump, evidence);
    for (key, resident) in watched {
        evidence.residents.entry(key).or_insert(resident);
    }
    match gives_jobs {
        true => add_jobs(&jobs, &runs, evidence),
        false => evidence
            .remarks
            .leave_out("the dump's own jobs, as another source has the jobs", jobs.len()),
    }
    Ok(())
}

/// Such as an operator's database.
fn is_standing(pod: &Pod, now: Option<i64>) -> bool {
    let is_old = pod
        .created
        .zip(now)
        .is_some_and(|(created, now)| now - created.millis() > 24 * LASTS_ON_MS);
    is_old && pod.host().is_some() && !is_resident(pod) && !pod.is_owned_by(OwnerKind::Job)
}

fn add_those_without_pods(dump: &Dump, evidence: &mut Evidence) {
    for (key, manifest) in dump.manifests() {
        let (template, kind, count) = match manifest {
            Manifest::Versioned(Object::Daemon(daemon), _) => {
                (&daemon.template.pod, OwnerKind::DaemonSet, 1)
            }
            Manifest::Workload(workload) if workload.owner.is_none() => match workload.controls {
                Controls::DaemonSet => (&workload.template.pod, OwnerKind::DaemonSet, 1),
                Controls::Replicas { replicas, .. } | Controls::StatefulSet { replicas, .. } => {
                    (&workload.template.pod, OwnerKind::StatefulSet, replicas)
                }
                _ => continue,
            },
            _ => continue,
        };
        let mut pod = template.clone();
        (pod.namespace, pod.owner) =
            (key.namespace.clone(), Some(Owner { kind, name: key.name.clone() }));
        if !evidence.residents.contains_key(&(
            pod.is_daemon(),
            key.namespace.clone(),
            key.name.clone(),
        )) {
            let pod = Arc::new(pod);
            (0..count).for_each(|_| evidence.add_resident(pod.clone(), Place::Stated, ALWAYS));
        }
    }
}

/// The run begins with the first job that has ended, or else now.
fn add_jobs(pods: &[&Pod], runs: &BTreeMap<(String, String), Run>, evidence: &mut Evidence) {
    evidence.is_undated = evidence.taken.is_none();
    let now = evidence.taken.unwrap_or(0);
    let created = |pod: &Pod| pod.created.map_or(now, WallTime::millis);
    let run_of = |pod: &Pod| runs.get(&(pod.namespace.to_string(), pod.name.to_string()));
    let ended = |pod: &Pod| {
        run_of(pod).and_then(|run| Some(run.began?..run.ended?)).filter(|_| pod.is_finished())
    };
    let start =
        pods.iter().filter(|pod| ended(pod).is_some()).map(|pod| created(pod)).min().unwrap_or(now);
    for &pod in pods {
        let run = match ended(pod) {
            Some(run) => run,
            None if pod.is_finished() => {
                evidence.remarks.leave_out("finished pods with no times", 1);
                continue;
            }
            None => {
                evidence.remarks.guess("jobs that have not ended run for another hour");
                run_of(pod).and_then(|run| run.began).unwrap_or(now).max(start)..now + LASTS_ON_MS
            }
        };
        let job = Job::of(Arc::new(pod.clone()), Place::Stated, created(pod).max(start), Some(run));
        evidence.jobs.push(Job { wait: None, ..job });
    }
}
