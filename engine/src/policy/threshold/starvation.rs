//! `scale_on_starve`: a pod that fits no schedulable node, although the utilisation looks fine.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Scan, ThresholdGroup};
use crate::executor::Intent;
use crate::model::{DRIVER_TAINT_PREFIX, Drivers, Name, NodeTemplate, Pod, ZONE_LABEL};
use crate::placement::{Probe, Signature, Trial};
use crate::view::names;
use crate::view::templates::{in_zone, is_like};
use crate::{GroupConfig, NodeView, Reason, Span};

const PAUSE_AFTER_LAUNCHES_IN_VAIN: Span = Span::from_secs(24 * 3600);

/// The pod's owner as `namespace/name`, since a pod's replacement starves as the pod did.
fn workload_of(pod: &Pod) -> Name {
    let name = pod.owner.as_ref().map_or(&pod.name, |owner| &owner.name);
    alloc::format!("{}/{name}", pod.namespace).into()
}

/// A cloud knows nothing of daemons, and of few labels and resources. A node that was seen does.
fn add_what_was_seen(described: &mut NodeTemplate, seen: &NodeTemplate) {
    described.daemons.clone_from(&seen.daemons);
    let zone = described.labels.get(ZONE_LABEL).cloned();
    let labels = seen.labels.iter().chain(described.labels.iter());
    described.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
    if is_like(seen, described) {
        described.allocatable.clone_from(&seen.allocatable);
    }
    if let Some(zone) = zone {
        *described = in_zone(core::mem::take(described), &zone);
    }
}

impl Scan<'_, '_> {
    /// The reason to add a node, if a pending pod would fit only a new one.
    pub(super) fn starvation(&mut self) -> Option<Reason> {
        let now = self.group().now.instant;
        self.memory_mut().launched_in_vain.retain(|_, until| *until > now);
        loop {
            let pod = self.starved_pod();
            self.memory_mut().is_starved = pod.is_some();
            let pod = pod?;
            if !self.group().has_launched_in_vain() {
                return Some(Reason::Starved { pod: pod.full_name() });
            }
            let until = now + PAUSE_AFTER_LAUNCHES_IN_VAIN;
            self.memory_mut().launched_in_vain.insert(workload_of(&pod), until);
        }
    }

    fn starved_pod(&mut self) -> Option<Arc<Pod>> {
        let group = self.group();
        // A group that has reached its maximum for the pod must not scale down, only to scale up again.
        let is_at_maximum = group.schedulable() >= group.limits().max && !group.memory().is_starved;
        if !group.thresholds.scale_on_starve || is_at_maximum || group.pending_pods() == 0 {
            return None;
        }
        let templates = group.templates();
        let drivers = &templates.first()?.drivers;
        self.step(|group| group.expect_drivers(drivers));
        let cluster = &self.group().view.cluster;
        let new_nodes = Vec::from_iter(templates.iter().map(|own| NodeView::fresh(cluster, own)));
        let unschedulable = match self.group().pod_that_needs_a_new_node(&new_nodes) {
            Ok(pod) => return Some(pod),
            Err(unschedulable) => unschedulable,
        };
        let gang = self.starved_gang(&new_nodes);
        if gang.is_none() && self.group().excluded().unschedulable.is_none() {
            self.executor.execute(unschedulable.map(Intent::Hold));
        }
        gang
    }

    /// A pod of a gang whose pods each fit a schedulable node, but not all at once. A gang scheduler
    /// binds none of them.
    fn starved_gang(&mut self, new_nodes: &[NodeView]) -> Option<Arc<Pod>> {
        let group = self.group();
        let mut gangs = BTreeMap::<_, Vec<Arc<Pod>>>::new();
        for pod in group.pods_that_may_starve() {
            if let Some(gang) = pod.labels.get(&group.view.config.packing.gang_label) {
                gangs.entry((pod.namespace.clone(), gang.clone())).or_default().push(pod.clone());
            }
        }
        gangs.first_key_value()?;
        let schedulable = Vec::from_iter(names(&group.index.schedulable).cloned());
        let addable = group.index.tainted.len() + (group.launchable() + group.launching()) as usize;
        gangs.into_values().find_map(|pods| {
            let (trial, _) = self.executor.what_if().trial();
            let (first, added) = first_fit(trial, &pods, schedulable.clone(), new_nodes)?;
            (added <= addable).then(|| first.clone())
        })
    }
}

/// Places the pods on `nodes`, and on new nodes as needed. Returns the first pod that needed a new
/// node, and how many were added. `None` if none was needed, or some pod fits no node at all.
fn first_fit<'p>(
    mut trial: Trial<'_>,
    pods: &'p [Arc<Pod>],
    mut nodes: Vec<Name>,
    new_nodes: &[NodeView],
) -> Option<(&'p Arc<Pod>, usize)> {
    let existing = nodes.len();
    let mut first = None;
    // The nodes that rejected the last pod reject the next one too, if the two are alike.
    let mut rejected = 0;
    for (at, pod) in pods.iter().enumerate() {
        if at > 0 && (pod.shape != pods[at - 1].shape || pod.shape.rules.reads_other_pods()) {
            rejected = 0;
        }
        rejected +=
            nodes[rejected..].iter().take_while(|node| trial.place(pod, node).is_err()).count();
        if rejected == nodes.len() {
            let probe = Probe::new(trial.cluster(), pod);
            let view = new_nodes.iter().find(|view| probe.fits(view))?;
            drop(probe);
            nodes.push(trial.add_copy(view).1);
            trial.place(pod, &nodes[rejected]).ok()?;
            first.get_or_insert(pod);
        }
    }
    Some((first?, nodes.len() - existing))
}

impl ThresholdGroup<'_> {
    /// Whether the group can launch no more, and a node has stood empty that should have helped.
    fn has_launched_in_vain(&self) -> bool {
        let kinds = self.machine_kinds();
        let mut schedulable = names(&self.index.schedulable).map(|name| self.node(name));
        // A node that has a notice, or whose CSI driver is being replaced, says nothing of the pod.
        let is_in_service = |view: &NodeView| {
            let mut taints = view.node().taints.iter();
            view.node().notices.is_empty()
                && !taints.any(|taint| taint.key.starts_with(DRIVER_TAINT_PREFIX))
        };
        self.launchable() + self.launching() == 0
            && self.index.tainted.is_empty()
            && schedulable.any(|view| {
                view.workload_pods() == 0 && kinds.is_settled(view) && is_in_service(view)
            })
    }

    fn pods_that_may_starve(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let own = self.index.pending.difference(&self.excluded().pods);
        let ignored = &self.memory().launched_in_vain;
        own.filter_map(|uid| self.view.cluster.pod(uid))
            .filter(|pod| ignored.is_empty() || !ignored.contains_key(&workload_of(pod)))
    }

    /// The error explains the first pod that fits no new node either, if there is one.
    fn pod_that_needs_a_new_node(
        &self,
        new_nodes: &[NodeView],
    ) -> Result<Arc<Pod>, Option<Reason>> {
        let cluster = &self.view.cluster;
        let nodes = Vec::from_iter(names(&self.index.schedulable).map(|name| self.node(name)));
        let mut judged = BTreeSet::new();
        let mut unschedulable = None;
        for pod in self.pods_that_may_starve() {
            // A nominated pod only waits for its victims to end.
            if self.view.nominated_node(pod).is_some()
                || !judged.insert(Signature::of(cluster, pod))
            {
                continue;
            }
            let probe = Probe::new(cluster, pod);
            if nodes.iter().any(|view| probe.fits(view)) {
                continue;
            }
            if new_nodes.iter().any(|view| probe.fits(view)) {
                return Ok(pod.clone());
            }
            unschedulable.get_or_insert_with(|| Reason::FitsNoNewNode {
                pod: pod.full_name(),
                cause: probe.objections(&new_nodes[0]).swap_remove(0).detail.into(),
            });
        }
        Err(unschedulable)
    }

    /// Set if tainting the node would leave too few slots for the group's volumes, so that its pods
    /// would starve and launch it again. The utilisation does not show that.
    pub(super) fn volume_slots_needed(&self, name: &Name) -> Option<Reason> {
        if !self.thresholds.scale_on_starve {
            return None;
        }
        let index = self.index;
        let mut in_use = self
            .node(name)
            .drivers()
            .iter()
            .filter(|slots| slots.used > 0 && slots.limit.is_some());
        in_use.find_map(|own| {
            let slots = |node: &Name| self.node(node).driver(&own.driver);
            let used = names(&index.schedulable)
                .chain(names(&index.tainted))
                .filter_map(slots)
                .map(|slots| slots.used)
                .sum();
            let limits = names(&index.schedulable)
                .filter(|other| *other != name)
                .map(|other| slots(other)?.limit);
            let left =
                limits.fold(0u32, |sum, limit| sum.saturating_add(limit.unwrap_or(u32::MAX)));
            (used > left).then(|| Reason::VolumeSlotsNeeded {
                node: name.clone(),
                driver: own.driver.clone(),
                used,
                left,
            })
        })
    }

    /// The scheduler sees no limit on a node whose driver has not registered; plans must.
    fn expect_drivers(&self, drivers: &Drivers) -> Vec<Intent> {
        let lacking = names(&self.index.schedulable).filter(|name| {
            drivers.keys().any(|driver| !self.record(name).drivers.contains_key(driver))
        });
        lacking.map(|name| Intent::ExpectDrivers(name.clone(), drivers.clone())).collect()
    }

    /// The CSI drivers of the newest node that has any, or had any.
    fn known_drivers(&self) -> Drivers {
        let remembered = self.memory().template.as_ref().map(|template| &template.drivers);
        let of_nodes = names(&self.index.all).rev().map(|name| &self.record(name).drivers);
        let mut known = of_nodes.chain(remembered);
        known.find(|drivers| !drivers.is_empty()).cloned().unwrap_or_default()
    }

    /// What a launch may bring: what the cloud describes, else the newest node of each zone.
    fn templates(&self) -> Vec<NodeTemplate> {
        let mut templates = self.cloud().reported.templates.clone();
        // A description may name only zones, or leave out the labels that pods select.
        let GroupConfig { label_key, label_value, .. } = self.config;
        templates.retain(|t| t.allocatable.cpu > 0 && t.labels.get(label_key) == Some(label_value));
        let described = !templates.is_empty();
        if !described {
            // An agent may have tainted a node with any key.
            let views = names(&self.index.all)
                .map(|name| self.node(name))
                .filter(|view| view.node().notices.is_empty());
            let newest: BTreeMap<_, _> =
                views.clone().map(|view| (view.node().labels.get(ZONE_LABEL), view)).collect();
            templates =
                newest.into_values().map(|view| view.template(&self.view.cluster)).collect();
            // A person's taint on one node says nothing of the next.
            for template in &mut templates {
                template.taints.retain(|taint| {
                    views.clone().all(|view| view.node().taint(&taint.key).is_some())
                });
            }
        }
        for template in &mut templates {
            if let Some(seen) = &self.memory().template {
                if template.drivers.is_empty() {
                    template.drivers = self.known_drivers();
                }
                if described {
                    add_what_was_seen(template, seen);
                }
            }
            self.view.drop_daemons_of_other_nodes(template);
            self.view.add_extended_daemons(template);
        }
        templates
    }
}
