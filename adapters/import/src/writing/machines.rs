//! Each pool as an entry of `machines`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::Config;
use ebbtide_engine::model::{Amount, HOSTNAME_LABEL, Name, NodeTemplate, ZONE_LABEL};
use ebbtide_input::{Value, quoted};

use super::manifests::{amount, amounts, labels, taint};
use super::{Writer, duration, list, map, text};
use crate::evidence::{GPU, Job, Place, SeenNode, percentile};
use crate::pools::{Pool, size_of};

/// Kubernetes' own limit.
pub(super) const AMPLE_NODES: u32 = 5000;

/// The keys that a machine and a config's `template` share.
pub(super) fn describe(template: &NodeTemplate) -> [(&'static str, Value); 4] {
    let pods = (template.max_pods != 110).then_some(template.max_pods);
    [
        ("allocatable", map(amounts(&template.allocatable).chain([("pods", pods.into())]))),
        ("labels", labels(template.labels.iter())),
        ("taints", list(template.taints.iter().map(taint))),
        (
            "volume_limits",
            map(template
                .drivers
                .iter()
                .map(|(driver, limit)| (&**driver, Value::from(limit.unwrap_or(i32::MAX as u32))))),
        ),
    ]
}

/// A usual machine that holds the largest of the jobs.
fn machine_for<'a>(jobs: impl Iterator<Item = &'a Job>) -> NodeTemplate {
    let [cpu, memory, gpus] =
        jobs.fold([0; 3], |most, job| [0, 1, 2].map(|at| job.size[at].max(most[at])));
    let at_least = |amount: i64, unit: u64, least: u64| {
        Amount::from(amount.unsigned_abs().div_ceil(unit).max(least).next_power_of_two())
    };
    let (mut machine, cores) =
        (NodeTemplate::default(), at_least(cpu, 1000, if gpus > 0 { 64 } else { 16 }));
    (machine.allocatable.cpu, machine.max_pods) = (cores * 1000, 110);
    machine.allocatable.memory = at_least(memory, 1 << 30, 0).max(4 * cores) << 30;
    machine.allocatable.set(GPU, if gpus > 0 { at_least(gpus, 1, 8) } else { 0 });
    machine
}

impl Writer<'_> {
    pub(super) fn machines(&mut self, configs: &[(i64, Arc<Config>)]) -> Value {
        let pools = std::mem::take(&mut self.pools);
        let mut sizes = Vec::new();
        let entries =
            map(pools.iter().map(|pool| (&*pool.name, self.machine(pool, configs, &mut sizes))));
        let fits = |job: &Job, size: &[Amount; 3]| {
            job.size.iter().zip(size).all(|(need, room)| Amount::from(*need) <= *room)
        };
        let too_large = self
            .evidence
            .jobs
            .iter()
            .filter(|job| !sizes.iter().any(|size| fits(job, size)))
            .count();
        self.evidence
            .remarks
            .leave_out("jobs that are larger than every machine, and so cannot run", too_large);
        self.pools = pools;
        entries
    }

    fn machine(
        &mut self,
        pool: &Pool,
        configs: &[(i64, Arc<Config>)],
        sizes: &mut Vec<[Amount; 3]>,
    ) -> Value {
        let mut buyers = configs
            .iter()
            .flat_map(|(_, config)| &config.groups)
            .filter(|group| group.cloud_group == pool.name);
        let (packing, lacks_limits) = (
            buyers.clone().find_map(|group| group.packing()),
            buyers.any(|group| group.limits.is_none()),
        );
        let described = self
            .evidence
            .clouds
            .get(&pool.name)
            .map(|cloud| cloud.described.clone())
            .unwrap_or_default();
        let stated = described
            .templates
            .iter()
            .find(|own| own.allocatable.cpu > 0)
            .or(packing.and_then(|own| own.template.as_ref()));
        let mut template = self.common_template(pool).or(stated.cloned()).unwrap_or_else(|| {
            let jobs =
                self.evidence.jobs.iter().filter(
                    |job| !matches!(&job.place, Place::Group(name) if !pool.is_called(name)),
                );
            let machine = machine_for(jobs);
            let size = Vec::from_iter(
                machine
                    .allocatable
                    .iter()
                    .map(|(name, own)| format!("{} {name}", amount(name, own))),
            );
            self.evidence.remarks.guess(format_args!(
                "a machine of {} has {}",
                quoted(&pool.name),
                size.join(", ")
            ));
            machine
        });
        sizes.push(["cpu", "memory", GPU].map(|name| template.allocatable.get(name)));
        let is_wanted = |key: &Name| {
            self.wanted_labels.contains(key) && ![ZONE_LABEL, &*pool.label.0].contains(&&**key)
        };
        template.labels = template
            .labels
            .iter()
            .filter(|(key, _)| is_wanted(key))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        if pool.groups.is_empty() {
            template.labels.set(pool.label.0.clone(), pool.label.1.clone());
        }
        let nodes = Vec::from_iter(pool.nodes.iter().map(|&at| &self.evidence.nodes[at]));
        let has_history = nodes.iter().any(|seen| seen.life.is_some());
        // The first list takes a moment.
        let is_initial = |seen: &&&SeenNode| {
            seen.life.as_ref().map_or(!has_history, |life| {
                life.start <= self.window.start + 10_000 && life.end > self.window.start
            })
        };
        let initial = nodes.iter().filter(is_initial).count();
        let zones =
            BTreeSet::from_iter(nodes.iter().filter_map(|seen| seen.node.labels.get(ZONE_LABEL)));
        let zones = list(zones.into_iter().map(text));
        let price =
            packing.and_then(|own| own.price).or(described.price).map(|price| price.0 as f64 / 1e6);
        if price.is_none() {
            self.evidence.remarks.guess("`price_per_hour` is 1, so that cost is node-hours");
        }
        let max_size = (described.max > 0)
            .then_some(described.max)
            .filter(|&max| lacks_limits || max < AMPLE_NODES);
        let max_size = max_size
            .or(lacks_limits.then_some(AMPLE_NODES))
            .map(|max| max.clamp(initial.min(100_000) as u32, 100_000));
        let own = [
            ("initial", initial.into()),
            ("min_size", Some(described.min).filter(|&min| min > 0).into()),
            ("max_size", max_size.into()),
            ("boot_time", if pool.groups.is_empty() { Value::Null } else { self.boot_time(pool) }),
            ("price_per_hour", price.unwrap_or(1.0).into()),
            ("zones", zones),
        ];
        map(own.into_iter().chain(describe(&template)))
    }

    fn boot_time(&mut self, pool: &Pool) -> Value {
        let times = self.evidence.clouds.get(&pool.name).map_or(&[][..], |cloud| &cloud.boot_times);
        let in_seconds =
            |percent| percentile(times, percent).map(|millis| (millis + 500) / 1000 * 1000);
        match in_seconds(50).zip(in_seconds(95)) {
            Some((median, slow)) if median == slow || median == 0 => duration(median),
            Some((median, slow)) => {
                map([("lognormal", map([("median", duration(median)), ("p95", duration(slow))]))])
            }
            None => {
                self.evidence.remarks.guess("`boot_time` is 2m where no boot was seen");
                "2m".into()
            }
        }
    }

    /// The pool's commonest size, with the labels and taints that all nodes of that size have.
    fn common_template(&mut self, pool: &Pool) -> Option<NodeTemplate> {
        let mut nodes = Vec::from_iter(pool.nodes.iter().map(|&at| &self.evidence.nodes[at]));
        // Where there is a dump, it knows more of them.
        if nodes.iter().any(|seen| seen.life.is_none()) {
            nodes.retain(|seen| seen.life.is_none());
        }
        let size = |seen: &SeenNode| size_of(&seen.node);
        let (mut counts, total) = (BTreeMap::<_, usize>::new(), nodes.len());
        nodes.iter().for_each(|seen| *counts.entry(size(seen)).or_default() += 1);
        let (commonest, _) = counts
            .into_iter()
            .filter(|((cpu, memory, _), _)| *cpu > 0 && *memory > 0)
            .max_by_key(|(_, count)| *count)?;
        nodes.retain(|seen| size(seen) == commonest);
        let remarks = &mut self.evidence.remarks;
        remarks.leave_out(
            format_args!("nodes of {} with another size than most", quoted(&pool.name)),
            total - nodes.len(),
        );
        let mut template = nodes.last()?.node.template();
        template.taints.retain(|own| nodes.iter().all(|seen| seen.node.taints.contains(own)));
        for (key, value) in template
            .labels
            .clone()
            .iter()
            .filter(|(key, _)| ![ZONE_LABEL, HOSTNAME_LABEL].contains(&&***key))
        {
            if nodes.iter().any(|seen| seen.node.labels.get(key) != Some(value)) {
                remarks.leave_out(
                    format_args!("other values of the label {} within a group", quoted(key)),
                    usize::from(self.wanted_labels.contains(key)),
                );
            }
        }
        template.drivers = nodes
            .iter()
            .rev()
            .find_map(|seen| self.evidence.drivers.get(&seen.node.name))
            .cloned()
            .unwrap_or_default();
        Some(template)
    }
}
