//! `scale_on_starve`: a pod that fits no open node, though the percentages look fine.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::machine_kinds::MachineKinds;
use super::scan::{Scan, names};
use super::template::{in_zone, is_like};
use crate::model::{DRIVER_TAINT_PREFIX, Drivers, Name, NodeTemplate, Pod, ZONE_LABEL};
use crate::placement::{Probe, Signature, Trial};
use crate::{NodeView, Reason, Span};

const PAUSE_AFTER_LAUNCHES_IN_VAIN: Span = Span::from_secs(24 * 3600);

/// As `namespace/name`. A pod's replacement fares as the pod did.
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

impl Scan<'_> {
    /// The reason to add a node, if a pending pod would fit only that.
    pub(super) fn starvation(&mut self) -> Option<Reason> {
        let now = self.now.instant;
        self.memory_mut().launched_in_vain.retain(|_, until| *until > now);
        let pod = self.starved_pod();
        self.memory_mut().is_starved = pod.is_some();
        let pod = pod?;
        if self.has_grown_in_vain() {
            self.memory_mut()
                .launched_in_vain
                .insert(workload_of(&pod), now + PAUSE_AFTER_LAUNCHES_IN_VAIN);
            return self.starvation();
        }
        Some(Reason::Starved { pod: pod.full_name() })
    }

    /// Whether it can grow no further, and a node has stood empty that should have helped.
    fn has_grown_in_vain(&self) -> bool {
        let kinds = MachineKinds::of(self.engine, self.position, self.now.instant);
        let mut untainted = names(&self.index().open).map(|name| self.view(name));
        // A node that is under notice, or whose CSI driver is being replaced, says nothing of the pod.
        let is_in_service = |view: &NodeView| {
            let mut taints = view.node().taints.iter();
            view.node().notices.is_empty()
                && !taints.any(|taint| taint.key.starts_with(DRIVER_TAINT_PREFIX))
        };
        self.room_to_buy() + self.on_order() == 0
            && self.index().closed.is_empty()
            && untainted.any(|view| {
                view.workload_pods() == 0 && kinds.is_settled(view) && is_in_service(view)
            })
    }

    fn starved_pod(&mut self) -> Option<Arc<Pod>> {
        // A group that has grown to its maximum for the pod must not shrink, only to grow again.
        if !self.config.thresholds().scale_on_starve
            || (self.open() >= self.limits.max && !self.memory().is_starved)
            || self.pending_pods() == 0
        {
            return None;
        }
        let templates = self.templates();
        self.expect_drivers(&templates.first()?.drivers);
        let (cluster, index) = (&self.engine.cluster, self.index());
        let open: Vec<&NodeView> = names(&index.open).map(|name| self.view(name)).collect();
        let fresh: Vec<NodeView> =
            templates.iter().map(|template| NodeView::fresh(cluster, template)).collect();
        let mut judged = BTreeSet::new();
        let mut hopeless = None;
        for pod in index.pending.iter().filter_map(|uid| cluster.pod(uid)) {
            // A nominated pod only waits for its victims to end.
            let is_nominated = self.engine.nominated_node(pod).is_some();
            if is_nominated
                || self.excluded().pods.contains(&pod.uid)
                || !judged.insert(Signature::of(cluster, pod))
                || self.memory().launched_in_vain.contains_key(&workload_of(pod))
            {
                continue;
            }
            let probe = Probe::new(cluster, pod);
            if open.iter().any(|view| probe.fits(view)) {
                continue;
            }
            if fresh.iter().any(|view| probe.fits(view)) {
                return Some(pod.clone());
            }
            hopeless.get_or_insert_with(|| Reason::FitsNoNewNode {
                pod: pod.full_name(),
                cause: probe.objections(&fresh[0]).swap_remove(0).detail.into(),
            });
        }
        let gang = self.starved_gang(&fresh);
        if gang.is_none() {
            self.hold(hopeless.filter(|_| self.excluded().unschedulable.is_none())?);
        }
        gang
    }

    /// A pod of a gang whose pods each fit an untainted node, but not all at once. A gang scheduler
    /// binds none of them.
    fn starved_gang(&mut self, fresh: &[NodeView]) -> Option<Arc<Pod>> {
        let label = &self.engine.memory.config.packing.gang_label;
        let mut gangs = BTreeMap::<_, Vec<Arc<Pod>>>::new();
        for pod in self.index().pending.iter().filter_map(|uid| self.engine.cluster.pod(uid)) {
            if let Some(gang) = pod.labels.get(label)
                && !self.excluded().pods.contains(&pod.uid)
                && !self.memory().launched_in_vain.contains_key(&workload_of(pod))
            {
                gangs.entry((pod.namespace.clone(), gang.clone())).or_default().push(pod.clone());
            }
        }
        gangs.first_key_value()?;
        let untainted = Vec::from_iter(names(&self.index().open).cloned());
        let at_most = untainted.len()
            + self.index().closed.len()
            + (self.room_to_buy() + self.on_order()) as usize;
        gangs.into_values().find_map(|pods| {
            let mut trial = Trial::new(&mut self.engine.cluster);
            let mut nodes = untainted.clone();
            let mut starved = None;
            // Those that turned the last pod away turn its like away too.
            let mut passed = 0;
            for (at, pod) in pods.iter().enumerate() {
                if at > 0 && (pod.shape != pods[at - 1].shape || pod.shape.rules.reads_other_pods())
                {
                    passed = 0;
                }
                passed += nodes[passed..]
                    .iter()
                    .take_while(|node| trial.place(pod, node).is_err())
                    .count();
                if passed == nodes.len() {
                    let probe = Probe::new(trial.cluster(), pod);
                    let view = fresh.iter().find(|view| probe.fits(view))?;
                    drop(probe);
                    nodes.push(trial.add_copy(view).1);
                    trial.place(pod, &nodes[passed]).ok()?;
                    starved.get_or_insert_with(|| pod.clone());
                }
            }
            starved.filter(|_| nodes.len() <= at_most)
        })
    }

    /// Whether closing the node would leave too few slots for the group's volumes, so that its pods
    /// would starve and buy it back. The percentages cannot see that.
    pub(super) fn slots_needed(&self, name: &Name) -> Option<Reason> {
        if !self.config.thresholds().scale_on_starve {
            return None;
        }
        let index = self.index();
        let mut in_use = self
            .view(name)
            .drivers()
            .iter()
            .filter(|slots| slots.used > 0 && slots.limit.is_some());
        in_use.find_map(|own| {
            let slots = |node: &Name| self.view(node).driver(&own.driver);
            let used = names(&index.open)
                .chain(names(&index.closed))
                .filter_map(slots)
                .map(|slots| slots.used)
                .sum();
            let limits =
                names(&index.open).filter(|other| *other != name).map(|other| slots(other)?.limit);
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
    fn expect_drivers(&mut self, drivers: &Drivers) {
        let lacks_one = |name: &&Name| {
            drivers.keys().any(|driver| !self.record(name).drivers.contains_key(driver))
        };
        for name in names(&self.index().open).filter(lacks_one).cloned().collect::<Vec<_>>() {
            self.engine.remember_drivers(&name, drivers);
        }
    }

    /// Those of the newest node that has any, or had.
    fn known_drivers(&self) -> Drivers {
        let remembered = self.memory().template.as_ref().map(|template| &template.drivers);
        let of_nodes = names(&self.index().all).rev().map(|name| &self.record(name).drivers);
        let mut known = of_nodes.chain(remembered);
        known.find(|drivers| !drivers.is_empty()).cloned().unwrap_or_default()
    }

    /// What a purchase may bring: what the cloud describes, else the newest node of each zone.
    fn templates(&self) -> Vec<NodeTemplate> {
        let mut templates = self.cloud().reported.templates.clone();
        // A description may name only zones, or leave out the labels that pods select.
        let crate::GroupConfig { label_key, label_value, .. } = self.config;
        templates.retain(|t| t.allocatable.cpu > 0 && t.labels.get(label_key) == Some(label_value));
        let described = !templates.is_empty();
        if !described {
            // An agent may have tainted a node with any key.
            let views = names(&self.index().all)
                .map(|name| self.view(name))
                .filter(|view| view.node().notices.is_empty());
            let newest: BTreeMap<_, _> =
                views.clone().map(|view| (view.node().labels.get(ZONE_LABEL), view)).collect();
            templates =
                newest.into_values().map(|view| view.template(&self.engine.cluster)).collect();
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
            self.engine.drop_daemons_of_other_nodes(template);
            self.engine.add_daemons(template);
        }
        templates
    }
}
