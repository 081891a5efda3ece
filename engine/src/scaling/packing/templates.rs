//! What a group's next node will be like.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::super::scan::{Scan, names};
use crate::model::{Name, NodeTemplate, Pod, ZONE_LABEL, zone_label_of};
use crate::{Engine, NodeView};

/// Of the newest nodes, so that one that has lost its GPUs does not teach that the group has none.
const NODES_TO_LEARN_FROM: usize = 8;

pub(super) fn has_same_owner(a: &Pod, b: &Pod) -> bool {
    (&a.namespace, &a.owner) == (&b.namespace, &b.owner)
}

impl Engine {
    /// The pod's DaemonSet has changed or gone, so its pods no longer tell what a new node gets.
    pub(super) fn forget_overhead(&mut self, pod: &Pod) {
        for (template, _) in
            self.memory.groups.values_mut().filter_map(|memory| memory.supply.learned.as_mut())
        {
            template.daemons.retain(|own| !has_same_owner(own, pod));
        }
    }

    /// Admission can change a pod, so one that was seen on any group's node beats the spec.
    fn add_daemon_sets(&self, template: &mut NodeTemplate) {
        let view = NodeView::of(template.node(Name::default()));
        for set in self.cluster.daemon_sets().filter(|set| set.pod.shape.rules.nodes.admit(&view)) {
            if !template.daemons.iter().any(|own| has_same_owner(own, &set.pod)) {
                let learned =
                    self.memory.groups.values().filter_map(|memory| memory.supply.learned.as_ref());
                let seen = learned
                    .flat_map(|(other, _)| &other.daemons)
                    .find(|pod| has_same_owner(pod, &set.pod));
                template.daemons.push(seen.unwrap_or(&set.pod).clone());
            }
        }
    }
}

/// Whether `seen` is a machine of the described kind, less what its kubelet keeps back.
fn is_like(seen: &NodeTemplate, described: &NodeTemplate) -> bool {
    described
        .allocatable
        .iter()
        .all(|(name, amount)| (amount * 3 / 4..=amount).contains(&seen.allocatable.get(name)))
}

fn in_zone(mut template: NodeTemplate, zone: &Name) -> NodeTemplate {
    let own =
        template.labels.iter().map(|(key, _)| key).filter(|key| key.ends_with("/zone")).cloned();
    let of_drivers =
        template.drivers.keys().filter_map(|driver| zone_label_of(driver)).chain([ZONE_LABEL]);
    for key in Vec::from_iter(own.chain(of_drivers.map(Name::from))) {
        template.labels.set(key, zone.clone());
    }
    template
}

impl Scan<'_> {
    /// The config's word beats the cloud's.
    fn description(&self) -> Option<&NodeTemplate> {
        let from_cloud =
            self.cloud().reported.templates.iter().find(|template| template.allocatable.cpu > 0);
        self.packing().template.as_ref().or(from_cloud)
    }

    /// Also those that wait for room there.
    pub(super) fn daemon_pods_of(&self, view: &NodeView) -> Vec<Arc<Pod>> {
        let pinned = self.rooms().pinned.get(&view.node().name).into_iter().flatten();
        let pods = view.residents().chain(pinned).filter_map(|uid| self.engine.cluster.pod(uid));
        pods.filter(|pod| pod.is_daemon() && !pod.terminating).cloned().collect()
    }

    pub(super) fn learn(&mut self) {
        let description = self.description();
        if description != self.supply().described.as_ref().map(|(described, _)| described) {
            self.supply_mut().described =
                description.cloned().map(|described| (described, self.now.instant));
        }
        if !core::mem::take(&mut self.supply_mut().must_relearn) {
            return;
        }
        let usable = names(&self.index().all).rev().filter(|name| {
            let (record, node) = (self.record(name), self.view(name).node());
            record.usage.admitted.is_some()
                && node.ready
                && node.notices.is_empty()
                && node.allocatable.cpu > 0
        });
        let newest = Vec::from_iter(usable.take(NODES_TO_LEARN_FROM).map(|name| self.view(name)));
        let Some(view) = newest
            .iter()
            .min_by_key(|view| core::cmp::Reverse(view.node().allocatable.others().count()))
        else {
            return;
        };
        let mut template = NodeTemplate {
            daemons: self.daemon_pods_of(view),
            ..view.template(&self.engine.cluster)
        };
        let records = || newest.iter().map(|view| self.record(&view.node().name));
        template.taints.retain(|taint| {
            records().all(|record| record.usage.native_taints.contains(&taint.key))
        });
        let timeout = self.packing().admission_timeout;
        let is_doubtful = newest.len() == 1
            && records().all(|record| record.usage.admitted >= Some(record.born + timeout));
        let (born, supply) = (self.record(&view.node().name).born, self.supply_mut());
        supply.has_doubtful_taints = is_doubtful;
        if let Some((earlier, _)) = supply.learned.take().filter(|_| template.drivers.is_empty()) {
            template.drivers = earlier.drivers;
        }
        supply.learned = Some((template, born));
    }

    /// A real node beats a description, unless that is of another machine and has come since.
    fn base_template(&self) -> Option<NodeTemplate> {
        let (learned, described) =
            (self.supply().learned.as_ref(), self.supply().described.as_ref());
        let mut template = match (learned, described) {
            (Some((seen, born)), Some((described, since))) => {
                let (mut first, second) = match born > since || is_like(seen, described) {
                    true => (seen.clone(), described),
                    false => {
                        (NodeTemplate { daemons: seen.daemons.clone(), ..described.clone() }, seen)
                    }
                };
                if self.supply().has_doubtful_taints && self.index().all.is_empty() {
                    first.taints.clone_from(&described.taints);
                }
                first.labels = second
                    .labels
                    .iter()
                    .chain(first.labels.iter())
                    .map(|(k, v)| (k.clone(), v.clone()))
                    .collect();
                // A limit that the user has lowered holds, whatever a node says.
                for (driver, &limit) in &second.drivers {
                    let own = first.drivers.entry(driver.clone()).or_insert(limit);
                    *own = own.iter().copied().chain(limit).min();
                }
                first
            }
            (Some((only, _)), None) | (None, Some((only, _))) => only.clone(),
            (None, None) => return None,
        };
        template.taints.retain(|taint| {
            !taint.is_transient() && !self.packing().startup_taints.contains(&taint.key)
        });
        template.labels.set(self.config.label_key.clone(), self.config.label_value.clone());
        if template.labels.get("kubernetes.io/os").is_none() {
            template.labels.set("kubernetes.io/os", "linux");
        }
        Some(template)
    }

    /// One for each zone. None if nothing is known of the group's machines.
    pub(super) fn next_nodes(&self) -> Vec<NodeTemplate> {
        let Some(base) = self.base_template() else { return Vec::new() };
        let of_cloud = self
            .cloud()
            .reported
            .templates
            .iter()
            .filter_map(|template| template.labels.get(ZONE_LABEL));
        let sources: [BTreeSet<&Name>; 3] = [
            self.packing().zones.iter().collect(),
            of_cloud.collect(),
            self.supply().zones.iter().collect(),
        ];
        let mut templates = match sources.into_iter().find(|zones| !zones.is_empty()) {
            Some(zones) => zones.into_iter().map(|zone| in_zone(base.clone(), zone)).collect(),
            None => Vec::from([base]),
        };
        for template in &mut templates {
            self.engine.add_daemon_sets(template);
            self.engine.add_daemons(template);
        }
        templates
    }
}
