//! Chooses what each pool launches.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{
    Name, Node, NodeRules, NodeTemplate, Pod, Resources, Shared, ZONE_LABEL,
};
use ebbtide_engine::{GroupConfig, common_part};
use ebbtide_formats::input::{BadInput, quoted};

use super::Writer;
use super::daemons::Daemon;
use super::start::Start;
use crate::import::evidence::{Job, Place, SeenNode};
use crate::import::fitting::{admits, has_capacity_for};
use crate::import::pools::size_of;

/// A node younger than this may still lack labels and devices.
const SETTLED_AFTER_MS: i64 = 15 * 60_000;

/// A kind of pod that must fit a pool's new nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    pub requests: Resources,
    /// `None` for a pod that is pinned to the pool.
    pub rules: Option<Shared<NodeRules>>,
    pub has_run_there: bool,
}

/// What a pool's daemons request on such a node.
fn overhead(daemons: &[&Daemon], node: &Node) -> Resources {
    let mut sum = Resources::default();
    for daemon in daemons.iter().filter(|daemon| admits(&daemon.pod.shape.rules.nodes, node)) {
        sum += &daemon.pod.shape.requests;
    }
    sum
}

fn count_fitting(needs: &BTreeSet<Need>, daemons: &[&Daemon], node: &Node) -> usize {
    let mut free = node.allocatable.clone();
    free -= &overhead(daemons, node);
    let fits = |need: &&Need| {
        has_capacity_for(&free, &need.requests)
            && need.rules.as_ref().is_none_or(|rules| admits(rules, node))
    };
    needs.iter().filter(fits).count()
}

impl Writer<'_> {
    pub(super) fn choose_machines(
        &mut self,
        start: &Start,
        daemons: &[Daemon],
    ) -> Result<(), BadInput> {
        let jobs = std::mem::take(&mut self.evidence.jobs);
        let homes = jobs.iter().map(|job| self.home_of(&job.pod, &job.place));
        let homes = homes.collect::<Result<Vec<_>, _>>()?;
        for at in 0..self.pools.len() {
            let pool_jobs = jobs.iter().zip(&homes).filter(|(job, home)| match home {
                Some(home) => self.pools[*home].label == self.pools[at].label,
                None => self.pools[at].groups.iter().any(|group| group.may_serve(&job.pod)),
            });
            let pool_jobs = Vec::from_iter(pool_jobs.map(|(job, _)| job));
            let daemons =
                Vec::from_iter(daemons.iter().filter(|daemon| daemon.pools.contains(&at)));
            self.check_group_launches(at, &pool_jobs)?;
            self.choose_machine(at, &pool_jobs, start, &daemons)?;
        }
        let is_too_large = |(job, home): &(&Job, &Option<usize>)| {
            let tied_to =
                home.filter(|_| job.place != Place::Stated).map(|at| &self.pools[at].label);
            let mut pools =
                self.pools.iter().filter(|pool| tied_to.is_none_or(|to| *to == pool.label));
            let requests = job.requests();
            !pools.any(|pool| has_capacity_for(&pool.machine.allocatable, &requests))
        };
        let too_large = jobs.iter().zip(&homes).filter(is_too_large).count();
        self.evidence.remarks.leave_out(
            "jobs that are larger than their group's machines, and so cannot run",
            too_large,
        );
        self.evidence.jobs = jobs;
        Ok(())
    }

    fn needs(&self, at: usize, jobs: &[&Job], start: &Start) -> BTreeSet<Need> {
        let need = |pod: &Pod, place: &Place, requests| Need {
            requests,
            rules: (*place == Place::Stated).then(|| pod.shape.rules.nodes.clone()),
            has_run_there: pod.node.as_ref().and_then(|name| self.pool_of.get(name)) == Some(&at),
        };
        let mut needs = BTreeSet::new();
        for job in jobs {
            needs.insert(need(&job.pod, &job.place, job.requests()));
        }
        for (_, long_running) in self.evidence.long_running.iter().filter(|(key, _)| !key.is_daemon)
        {
            let pods = long_running.lifetimes.iter().map(|lifetime| &lifetime.pod);
            let all = pods.map(|pod| need(pod, &long_running.place, pod.shape.requests.clone()));
            needs.extend(all.filter(|need| need.has_run_there));
        }
        let is_synthetic =
            !self.evidence.nodes.iter().any(|seen| self.pools[at].has_label_of(&seen.node));
        for pod in start.pods.iter().map(|manifest| &manifest.pod) {
            let is_served = self.pools[at].groups.iter().any(|group| group.may_serve(pod));
            let has_moved = self.evidence.moved.contains(&pod.uid);
            if pod.wants_node() && !pod.is_daemon() && is_served && (is_synthetic || has_moved) {
                needs.insert(need(pod, &Place::Stated, pod.shape.requests.clone()));
            }
        }
        needs
    }

    fn choose_machine(
        &mut self,
        at: usize,
        jobs: &[&Job],
        start: &Start,
        daemons: &[&Daemon],
    ) -> Result<(), BadInput> {
        let needs = self.needs(at, jobs, start);
        let pool = &self.pools[at];
        let described =
            self.evidence.clouds.get(&pool.name).map(|cloud| &cloud.described.templates);
        let described = described.map_or(&[][..], Vec::as_slice);
        let configured = pool.groups.iter().find_map(|group| group.packing()?.template.as_ref());
        let stated = described.iter().find(|template| template.allocatable.cpu > 0).or(configured);
        let mut nodes = Vec::from_iter(pool.nodes.iter().map(|&at| &self.evidence.nodes[at]));
        if nodes.is_empty() && stated.is_none() {
            nodes.extend(self.evidence.nodes.iter().filter(|seen| pool.has_label_of(&seen.node)));
        }
        let of_nodes = nodes.iter().map(|seen| &seen.node.labels);
        let seen_zones = of_nodes.chain(described.iter().map(|template| &template.labels));
        let seen_zones =
            BTreeSet::from_iter(seen_zones.filter_map(|labels| labels.get(ZONE_LABEL)));
        let zones = match pool.stated_zones() {
            [] => seen_zones.into_iter().cloned().collect(),
            stated => stated.to_vec(),
        };
        let sizes = BTreeSet::from_iter(nodes.iter().map(|seen| size_of(&seen.node))).len();
        let known = self.example_machine(nodes, &needs, daemons).or(stated.cloned());
        if pool.has_instance_types() {
            let described = described.first().cloned();
            self.choose_types(at, known.or(described).unwrap_or_default(), zones);
            return Ok(());
        }
        let name = quoted(&pool.name);
        if sizes > 1 {
            self.evidence.remarks.guess(format_args!(
                "{name} has nodes of {sizes} sizes, and launches only the one in `machines`"
            ));
        }
        let is_known = known.is_some();
        let mut machine = match known {
            Some(machine) => machine,
            None => {
                let mut overhead = Resources::default();
                for daemon in daemons {
                    overhead += &daemon.pod.shape.requests;
                }
                self.synthesize_machine(at, jobs, &needs, &overhead)?
            }
        };
        let overhead = overhead(daemons, &machine.node(Name::default()));
        for need in needs.iter().filter(|need| need.has_run_there) {
            let mut requests = need.requests.clone();
            requests += &overhead;
            if !has_capacity_for(&machine.allocatable, &requests) {
                self.evidence.remarks.guess(format_args!(
                    "a machine of {name} has more than any of its nodes, to hold each pod that ran there"
                ));
                machine.allocatable.raise_to(&requests);
            }
        }
        self.pools[at].machine = machine;
        self.pools[at].zones = zones;
        if is_known {
            self.check_config_serves_jobs(at, jobs, start, &overhead)?;
        }
        Ok(())
    }

    /// Of `example`, only what does not depend on its instance type is kept.
    fn choose_types(&mut self, at: usize, example: NodeTemplate, zones: Vec<Name>) {
        let catalog = &self.types.catalog;
        let pool = &mut self.pools[at];
        let packings = pool.groups.iter().filter_map(GroupConfig::packing);
        let allowed = packings
            .flat_map(|own| catalog.allowed(&own.instance_types, &own.requirements_with(&[])));
        pool.types = BTreeSet::from_iter(allowed.map(|own| own.index))
            .into_iter()
            .map(|at| catalog.types()[at].clone())
            .collect();
        pool.machine = common_part(catalog, example);
        pool.machine.taints.retain(|taint| !taint.is_transient());
        pool.machine.max_pods = 110;
        if let Some(stated) = self.evidence.autoscaler.machines.get(&pool.name) {
            stated
                .labels
                .iter()
                .for_each(|(key, value)| pool.machine.labels.set(key.clone(), value.clone()));
            pool.machine.taints.clone_from(&stated.taints);
            pool.machine.allocatable.raise_to(&stated.allocatable);
        }
        for own in &pool.types {
            pool.machine.allocatable.raise_to(&own.allocatable);
        }
        pool.zones = zones;
    }

    /// A cloud group is assumed to launch nodes like its newest, unless future pods need another of
    /// its kinds. In a history, the most common kind is used instead of the newest.
    fn example_machine(
        &self,
        mut nodes: Vec<&SeenNode>,
        needs: &BTreeSet<Need>,
        daemons: &[&Daemon],
    ) -> Option<NodeTemplate> {
        nodes.retain(|seen| {
            seen.node.allocatable.cpu > 0 && seen.node.allocatable.memory >= 1 << 20
        });
        // Prefer the nodes of a dump, which has more detail.
        if nodes.iter().any(|seen| seen.lifetime.is_none()) {
            nodes.retain(|seen| seen.lifetime.is_none());
        }
        let mut kinds = BTreeMap::<_, Vec<&SeenNode>>::new();
        for &seen in &nodes {
            let labels = self.lasting_labels(&seen.node.template().labels);
            kinds.entry((size_of(&seen.node), labels)).or_default().push(seen);
        }
        let recency = |seen: &SeenNode| {
            let created = seen.node.created.filter(|_| seen.lifetime.is_none());
            let age = created.zip(self.evidence.taken).map(|(created, now)| now - created.millis());
            (age.is_none_or(|age| age >= SETTLED_AFTER_MS), created)
        };
        let newest = kinds.values().filter_map(|kind| {
            Some((kind.iter().copied().max_by_key(|seen| recency(seen))?, kind.len()))
        });
        let (example, _) = newest.max_by_key(|(seen, count)| {
            (count_fitting(needs, daemons, &seen.node), recency(seen), *count)
        })?;
        nodes.retain(|seen| size_of(&seen.node) == size_of(&example.node));
        let mut template = example.node.template();
        template.taints.retain(|taint| nodes.iter().all(|seen| seen.node.taints.contains(taint)));
        let csi_nodes = &self.evidence.storage.csi_nodes;
        let mut csi_nodes =
            [example].into_iter().chain(nodes).filter_map(|seen| csi_nodes.get(&seen.node.name));
        template.drivers =
            csi_nodes.next().map(|csi_node| csi_node.drivers.clone()).unwrap_or_default();
        Some(template)
    }
}
