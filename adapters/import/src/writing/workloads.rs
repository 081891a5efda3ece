//! Jobs as traces, one for each kind of pod; and services and daemons as objects.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Name, Pod};
use ebbtide_input::{BadInput, Value, format_rfc3339, quoted, write_yaml};

use super::manifests::{Manner, amount};
use super::{Writer, list, map, text};
use crate::evidence::{GPU, Job, Place, is_pinned, overlap};

/// Past this many, rules about other pods are dropped: they name one Job each, most likely.
const MOST_KINDS: usize = 200;

fn seconds(millis: i64) -> String {
    (millis as f64 / 1000.0).to_string()
}

impl Writer<'_> {
    /// The positions of the pools that a pod is tied to. `None` if its own rules say.
    fn pools_for(&self, place: &Place) -> Result<Option<BTreeSet<usize>>, BadInput> {
        let names = || Vec::from_iter(self.pools.iter().map(|pool| quoted(&pool.name))).join(", ");
        let called = |name: &Name| {
            let missing = || {
                BadInput::new(
                    format!("group {}", quoted(name)),
                    format_args!("does not exist; which of {} is meant?", names()),
                )
            };
            self.pools
                .iter()
                .position(|pool| pool.is_called(name))
                .map(|at| Some([at].into()))
                .ok_or_else(missing)
        };
        match (place, &self.request.group) {
            (Place::Stated, _) => return Ok(None),
            (Place::Group(name), _) => return called(name),
            (Place::Nodes(nodes), _)
                if nodes.iter().any(|node| self.pool_of.contains_key(node)) =>
            {
                return Ok(Some(
                    nodes.iter().filter_map(|node| self.pool_of.get(node).copied()).collect(),
                ));
            }
            (_, Some(name)) => return called(&(**name).into()),
            _ => {}
        }
        let scaling = BTreeSet::from_iter(
            (0..self.pools.len()).filter(|&at| !self.pools[at].groups.is_empty()),
        );
        // Thresholds would have each group buy for all of them.
        if scaling.len() > 1
            && *place == Place::Unknown
            && self.evidence.watched.is_none()
            && scaling.iter().any(|&at| !self.pools[at].packs)
        {
            return Err(BadInput::new(
                "the jobs",
                format_args!(
                    "which of {} do they run in? Answer with --group NAME or --column group=COLUMN",
                    names()
                ),
            ));
        }
        Ok(Some(scaling))
    }

    pub(super) fn workloads(&mut self) -> Result<Value, BadInput> {
        let jobs = std::mem::take(&mut self.evidence.jobs);
        let (mut known, mut kinds) = (BTreeMap::new(), Vec::<(Value, Vec<&Job>)>::new());
        for job in &jobs {
            let (shape, pools) = (&job.pod.shape, self.pools_for(&job.place)?);
            let others = Vec::from_iter(shape.requests.others().filter(|(name, _)| **name != GPU));
            let labels = shape
                .rules
                .reads_other_pods()
                .then(|| (job.pod.namespace.clone(), job.pod.labels.clone()));
            let key = (shape.rules.clone(), labels, others, pools);
            if !known.contains_key(&key) {
                let manner = Manner { is_job: true, keeps_peers: kinds.len() < MOST_KINDS };
                let template = self.template(&job.pod, key.3.as_ref(), manner);
                let position =
                    kinds.iter().position(|(own, _)| *own == template).unwrap_or(kinds.len());
                kinds.extend((position == kinds.len()).then_some((template, Vec::new())));
                known.insert(key.clone(), position);
            }
            kinds[known[&key]].1.push(job);
        }
        let is_only = kinds.len() == 1;
        let workloads = list((1..).zip(kinds).map(|(number, (template, jobs))| {
            let name = if is_only { "jobs".to_owned() } else { format!("jobs-{number}") };
            self.files.insert(format!("{name}.csv"), self.trace(&jobs));
            map([
                ("name", name.clone().into()),
                ("trace", format!("{name}.csv").into()),
                ("template", template),
            ])
        }));
        self.evidence.jobs = jobs;
        Ok(workloads)
    }

    /// It holds numbers and dates alone.
    fn trace(&self, jobs: &[&Job]) -> String {
        let has_gangs = jobs.iter().any(|job| job.pods > 1);
        let rows = jobs.iter().map(|job| {
            let submit = if self.evidence.is_undated {
                seconds(job.submit - self.window.start)
            } else {
                format_rfc3339(job.submit)
            };
            let ([cpu, memory, gpus], duration) = (job.size, seconds(job.duration.unwrap_or(0)));
            let pods = if has_gangs { format!(",{}", job.pods) } else { String::new() };
            format!(
                "{submit},{duration},{},{},{gpus}{pods}\n",
                amount("cpu", cpu.into()),
                amount("memory", memory.into())
            )
        });
        let pods = if has_gangs { ",pods" } else { "" };
        format!("submit,duration,cpu,memory,gpu{pods}\n{}", String::from_iter(rows))
    }

    pub(super) fn cluster(&mut self) -> Result<Value, BadInput> {
        let (window, mut objects) =
            (self.window.start..self.window.end.min(self.window.start + (1 << 40)), Vec::new());
        for ((is_daemon, namespace, name), resident) in std::mem::take(&mut self.evidence.residents)
        {
            let time = resident.lives.iter().map(|life| overlap(life, &window) as f64).sum::<f64>();
            let replicas = (time / (window.end - window.start) as f64).round() as u32;
            let is_static_elsewhere = matches!(&resident.place, Place::Nodes(nodes) if !self.pool_of.is_empty() && !nodes.iter().any(|node| self.pool_of.contains_key(node)));
            if is_static_elsewhere || time == 0.0 {
                continue;
            }
            if !is_daemon
                && resident
                    .lives
                    .iter()
                    .any(|life| (window.start + 1..window.end).contains(&life.start))
            {
                self.evidence
                    .remarks
                    .leave_out("changes in a service, which has its mean number of replicas", 1);
            }
            let pod: &Pod = &resident.pod;
            let mut pools = self.pools_for(&resident.place)?;
            if is_pinned(pod) {
                // A pool with no node says nothing either way.
                pools.iter_mut().for_each(|pools| {
                    pools
                        .extend((0..self.pools.len()).filter(|&at| self.pools[at].nodes.is_empty()))
                });
                pools.take_if(|pools| pools.len() == self.pools.len());
            }
            let template =
                self.template(pod, pools.as_ref(), Manner { is_job: false, keeps_peers: true });
            objects.push(map([
                ("apiVersion", "apps/v1".into()),
                ("kind", if is_daemon { "DaemonSet" } else { "Deployment" }.into()),
                ("metadata", map([("name", text(&name)), ("namespace", text(&namespace))])),
                (
                    "spec",
                    map([
                        ("replicas", (!is_daemon).then_some(replicas).into()),
                        ("template", template),
                    ]),
                ),
            ]));
        }
        objects.extend(self.evidence.classes.values().filter(|class| class.provisions()).map(
            |class| {
                map([
                    ("apiVersion", "storage.k8s.io/v1".into()),
                    ("kind", "StorageClass".into()),
                    ("metadata", map([("name", text(&class.name))])),
                    ("provisioner", text(&class.provisioner)),
                    ("volumeBindingMode", "WaitForFirstConsumer".into()),
                ])
            },
        ));
        if objects.is_empty() {
            return Ok(Value::Null);
        }
        let documents: Vec<String> = objects.iter().map(write_yaml).collect::<Result<_, _>>()?;
        self.files.insert("cluster.yaml".into(), documents.join("---\n"));
        Ok("cluster.yaml".into())
    }
}
