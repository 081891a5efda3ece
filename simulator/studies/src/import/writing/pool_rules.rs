//! Decides which pool a pod runs in, and gives it the rules that make the config count it as demand
//! there.

use std::collections::BTreeSet;

use ebbtide_engine::model::{
    HOSTNAME_LABEL, Name, NodeTerm, Operator, Pod, Requirement, Rules, Selector, Toleration,
};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::manifests::Runtime;

use super::Writer;
use crate::import::evidence::{Job, Place};
use crate::import::fitting::admits;
use crate::import::pools::Pool;

pub(super) fn term_for(pool: &Pool) -> NodeTerm {
    let (key, value) = pool.label.clone();
    let requirement = Requirement { key, operator: Operator::In, values: vec![value] };
    NodeTerm { labels: Selector(vec![requirement]), ..NodeTerm::default() }
}

impl Writer<'_> {
    fn names_of(pools: &[&Pool]) -> String {
        Vec::from_iter(pools.iter().map(|pool| quoted(&pool.name))).join(", ")
    }

    fn pool_called(&self, name: &Name) -> Result<usize, BadInput> {
        let by_name = self.pools.iter().position(|pool| pool.is_called(name));
        by_name.or_else(|| self.pools.iter().position(|pool| pool.label.1 == *name)).ok_or_else(
            || {
                let names = Self::names_of(&Vec::from_iter(&self.pools));
                BadInput::new(
                    format!("group {}", quoted(name)),
                    format_args!("does not exist; which of {names} is meant?"),
                )
            },
        )
    }

    /// The index of the pool in which the pod ran or will run. `None` if that is left to its own
    /// rules.
    pub(super) fn home_of(&self, pod: &Pod, place: &Place) -> Result<Option<usize>, BadInput> {
        let host = pod.node.as_ref().and_then(|name| self.pool_of.get(name)).copied();
        match (place, &self.request.group) {
            (Place::Stated, _) => Ok(host),
            (Place::Host, _) if host.is_some() => Ok(host),
            (Place::Group(name), _) => self.pool_called(name).map(Some),
            (_, Some(name)) => self.pool_called(&(**name).into()).map(Some),
            _ => self.only_pool().map(Some).ok_or_else(|| {
                let column = if *place == Place::Host { "" } else { " or --column group=COLUMN" };
                BadInput::new(
                    "the jobs",
                    format_args!(
                        "which of {} do they run in? Answer with --group NAME{column}",
                        Self::names_of(&self.candidate_pools())
                    ),
                )
            }),
        }
    }

    /// The pools in which a job with no known placement may have run.
    fn candidate_pools(&self) -> Vec<&Pool> {
        let has_workers =
            |pool: &Pool| pool.nodes.iter().any(|&at| !self.evidence.nodes[at].is_control_plane);
        let is_candidate =
            |pool: &&Pool| pool.scales() || (self.evidence.configs.is_empty() && has_workers(pool));
        self.pools.iter().filter(is_candidate).collect()
    }

    /// The first pool that scales, if every candidate pool has its label.
    fn only_pool(&self) -> Option<usize> {
        let first = self.pools.iter().position(Pool::scales)?;
        self.candidate_pools()
            .iter()
            .all(|pool| pool.label == self.pools[first].label)
            .then_some(first)
    }

    /// Checks that some node is in a group. Prometheus has node labels only if they are
    /// allow-listed.
    pub(super) fn check_membership(&mut self) -> Result<(), BadInput> {
        let scaling = self.pools.iter().filter(|pool| pool.scales());
        if self.evidence.nodes.is_empty() || scaling.clone().any(|pool| !pool.nodes.is_empty()) {
            return Ok(());
        }
        let labels = scaling.map(|pool| quoted(&format!("{}={}", pool.label.0, pool.label.1)));
        let labels = Vec::from_iter(labels).join(" or ");
        if self.evidence.jobs.iter().any(|job| job.place == Place::Host) {
            return Err(BadInput::new(
                "the config",
                format_args!(
                    "has no group for any node, since kube_node_labels shows none with {labels}. Which nodes does it scale? Answer by naming the label in --metric-labels-allowlist, or by adding a dump of the nodes"
                ),
            ));
        }
        self.evidence.remarks.guess(format_args!(
            "the config's groups are empty, since no node of theirs has the label {labels}"
        ));
        Ok(())
    }

    /// Rejects a group in dry mode, for which a job file's jobs would wait forever.
    pub(super) fn check_group_launches(&self, at: usize, jobs: &[&Job]) -> Result<(), BadInput> {
        let peers = self.pools.iter().filter(|pool| pool.label == self.pools[at].label);
        let is_idle = peers.flat_map(|pool| &pool.groups).all(|group| group.dry_mode);
        let is_needed =
            jobs.iter().any(|job| matches!(job.place, Place::Unknown | Place::Group(_)));
        match self.pools[at].groups.first() {
            Some(group) if is_idle && is_needed => Err(BadInput::new(
                format!("node group {}", quoted(&group.name)),
                "launches no node in dry mode. Should it scale up for the jobs? Answer with `dry_mode: false` in its config",
            )),
            _ => Ok(()),
        }
    }

    /// The group named `default` counts only pods with no selector and no affinity. Under packing
    /// it takes others too, and a selector then keeps them out of other groups.
    fn counts_only_unselected(&self, pool: &Pool) -> bool {
        let is_alone = self.pools.len() == 1;
        let is_default = pool.groups.iter().all(|group| group.name == "default");
        let has_thresholds = pool.groups.iter().any(|group| group.packing().is_none());
        pool.scales() && is_default && (is_alone || has_thresholds)
    }

    fn pin_to_pools(&self, rules: &mut Rules, homes: &BTreeSet<usize>) {
        let pools = Vec::from_iter(homes.iter().map(|&at| &self.pools[at]));
        let is_unselected = pools.iter().any(|pool| self.counts_only_unselected(pool));
        let labels = BTreeSet::from_iter(pools.iter().map(|pool| &pool.label));
        let peers = self.pools.iter().filter(|pool| labels.contains(&pool.label));
        rules.nodes = rules.nodes.with(|nodes| {
            nodes.selector = Default::default();
            nodes.required = None;
            match Vec::from_iter(&labels)[..] {
                _ if is_unselected => {}
                [(key, value)] => nodes.selector.set(key.clone(), value.clone()),
                _ => nodes.required = Some(pools.iter().map(|pool| term_for(pool)).collect()),
            }
            // Tolerate by key, because a pod that tolerated every taint would land on draining
            // nodes.
            for taint in peers.flat_map(|pool| &pool.machine.taints) {
                if !nodes.tolerates(taint) {
                    nodes.tolerations.push(Toleration::of(&taint.key, taint.effect));
                }
            }
        });
    }

    /// Loosens the rules of a pod that has run, where no new node would meet them.
    pub(super) fn make_runnable(&mut self, pod: &mut Pod, homes: &BTreeSet<usize>) {
        let mut nodes = Vec::new();
        for pool in &self.pools {
            let fixed = pool.nodes.iter().map(|&at| &self.evidence.nodes[at]);
            let fixed = fixed.filter(|seen| !pool.scales() && self.keeps_its_name(seen));
            nodes.extend(fixed.map(|seen| (*seen.node).clone()).chain(pool.new_nodes()));
        }
        let is_known = |key: &Name| {
            key == HOSTNAME_LABEL || nodes.iter().any(|node| node.labels.get(key).is_some())
        };
        let homes = if homes.is_empty() { &self.only_pool().into_iter().collect() } else { homes };
        let has_a_node = nodes.iter().any(|node| admits(&pod.shape.rules.nodes, node));
        let shape = pod.shape.with_rules(|rules| {
            rules.spread.retain(|spread| is_known(&spread.topology_key));
            rules.affinity.retain(|term| is_known(&term.topology_key));
            if !has_a_node && !homes.is_empty() {
                self.pin_to_pools(rules, homes);
            }
        });
        self.evidence.remarks.leave_out(
            "rules that no new node meets, such as a tie to one node; such pods need only their group",
            usize::from(shape != pod.shape),
        );
        pod.shape = shape;
    }

    /// A template for new pods like this one. `homes` are the pools in which they ran or will run.
    pub(super) fn for_new_pods(
        &mut self,
        pod: &Pod,
        place: &Place,
        homes: &BTreeSet<usize>,
    ) -> Pod {
        let mut pod = pod.clone();
        if *place != Place::Stated {
            pod.shape = pod.shape.with_rules(|rules| self.pin_to_pools(rules, homes));
        } else if pod.node.is_some() {
            self.make_runnable(&mut pod, homes);
            let groups = homes.iter().flat_map(|&at| &self.pools[at].groups);
            let mut waiting = pod.clone();
            waiting.phase = Default::default();
            let is_served = groups.map(|group| group.may_serve(&waiting)).reduce(|a, b| a || b);
            if is_served == Some(false) {
                self.evidence.remarks.guess(
                    "no group scales up for pods that do not ask for it as its thresholds require",
                );
            }
        }
        // Drop unmodelled constraints, because packing would launch nothing for such pods.
        for what in &pod.shape.rules.unmodelled {
            self.evidence.remarks.leave_out(format_args!("kinds of pod with {what}"), 1);
        }
        let disks = self.ephemeral_disks(&pod);
        pod.shape = pod.shape.with_rules(|rules| {
            rules.unmodelled.clear();
            rules.gated = false;
            rules.volumes = disks;
        });
        pod
    }

    /// A pod that had priority 0 must not get the priority of the default class.
    pub(super) fn runtime_for(&self, place: &Place) -> Runtime {
        let mut runtime = Runtime::default();
        runtime.has_priority = *place == Place::Stated
            && self.evidence.priority_classes.values().any(|class| class.is_default);
        runtime
    }
}
