//! Ready is not usable: a new node is on order until it has all that its pods need.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::super::scan::{Mode, Scan, decision, names};
use super::super::template::has_same_owner;
use crate::model::{Attachment, DAEMON_LABEL, Pod};
use crate::model::{
    Name, NodeTemplate, STARTING_TAINT, Taint, TaintEffect, ZONE_LABEL, is_accelerator,
};
use crate::time::earlier;
use crate::{Action, Cluster, Decision, NodeView, Reason, Span};

/// An untaint that has not shown by then is asked for again.
const REPEAT_AFTER: Span = Span::from_secs(30);

/// What a node still lacks.
struct Lack {
    what: Name,
    severity: Severity,
}

/// What becomes of a node that still lacks something when its admission times out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Severity {
    /// It is rejected, unless it has pods by then.
    Grave,
    /// Pods can run there all the same, so it is rejected only if its start-up taint still holds it.
    Mild,
    /// Only some pods need it, and the group's nodes may not have it at all, so it is admitted.
    Optional,
}

/// What pods need of a node that may appear only after it is Ready.
#[derive(Default)]
struct LateNeeds {
    resources: BTreeSet<Name>,
    /// Those whose driver publishes its capacity.
    storage_classes: BTreeSet<Name>,
}

/// A node may advertise more slots than it has. Only its owner can lower that, so the pod is named.
pub(super) fn stuck_pod(cluster: &Cluster, attachment: &Name) -> Option<Decision> {
    let storage = cluster.storage();
    let Attachment { node, volume, error, .. } = &**storage.attachments.get(attachment)?;
    let (volume, cause) = volume.clone().zip(error.clone())?;
    let (claim, _) = storage.volume(&volume)?.reserved_for.as_ref()?;
    let residents = cluster.node(node)?.residents().filter_map(|uid| cluster.pod(uid));
    let users = residents.filter(|pod| {
        pod.shape.rules.volumes.iter().any(|own| pod.claim_key(own).as_ref() == Some(claim))
    });
    let reason =
        Reason::VolumeStuck { pod: users.map(|pod| pod.full_name()).min()?, volume, cause };
    Some(Decision { id: None, group: None, action: Action::Note(Some(node.clone())), reason })
}

impl Scan<'_> {
    /// Returns whether what is on order has changed.
    pub(super) fn admit_nodes(&mut self) -> bool {
        let joining = Vec::from_iter(self.joining_nodes().cloned());
        self.learn();
        if joining.is_empty() {
            return false;
        }
        let templates = self.next_nodes();
        let needs = self.late_needs(templates.first());
        let mut has_changed = false;
        for name in &joining {
            has_changed |= self.admit(name, templates.first(), &needs);
        }
        self.learn();
        has_changed
    }

    fn late_needs(&self, template: Option<&NodeTemplate>) -> LateNeeds {
        let (cluster, storage) = (&self.engine.cluster, self.engine.cluster.storage());
        let pending = || self.rooms().pending.iter().filter_map(|uid| cluster.pod(uid));
        let mut needs = LateNeeds::default();
        for (name, _) in template.into_iter().flat_map(|template| template.allocatable.others()) {
            let mut nodes = names(&self.index().all).map(|node| self.view(node));
            if !is_accelerator(name)
                && (nodes.any(|view| view.requested().get(name) > 0)
                    || pending().any(|pod| pod.shape.requests.get(name) > 0))
            {
                needs.resources.insert(name.clone());
            }
        }
        if storage.drivers.values().any(|driver| driver.reports_capacity) {
            let keys = pending()
                .flat_map(|pod| pod.shape.rules.volumes.iter().filter_map(|v| pod.claim_key(v)));
            let unbound = keys.filter_map(|key| storage.claim(&key)).filter(|claim| !claim.bound);
            for class in unbound.filter_map(|claim| storage.class(claim.spec.class_name())) {
                if storage.driver(&class.provisioner).is_some_and(|driver| driver.reports_capacity)
                {
                    needs.storage_classes.insert(class.name.clone());
                }
            }
        }
        needs
    }

    fn admit(&mut self, name: &Name, template: Option<&NodeTemplate>, needs: &LateNeeds) -> bool {
        let (view, record, now) = (self.view(name), self.record(name), self.now.instant);
        let (is_held, is_busy) =
            (view.node().taint(STARTING_TAINT).is_some(), view.workload_pods() > 0);
        let (born, timeout_ms) = (record.born, self.packing().admission_timeout);
        // An old node may have been usable before this process saw it. One that the start-up taint
        // holds has not, and may look old only because our clock is ahead.
        let if_first_look =
            if now < born + timeout_ms { Some(born) } else { is_held.then_some(now) };
        let starting_since = record.usage.starting_since.or(if_first_look);
        let lack = starting_since.and_then(|_| self.lack(view, template, needs));
        let timeout = starting_since.unwrap_or(born) + timeout_ms;
        let recovers_by = record.unready_since.map(|since| since + self.packing().unready_after);
        let deadline = recovers_by.map_or(timeout, |at| at.clamp(timeout, timeout + timeout_ms));
        match lack {
            Some(lack) if now < deadline => {
                self.hold_node(name, Reason::NotYetUsable { lacks: lack.what });
                if let Some(record) = self.engine.memory.records.get_mut(name) {
                    record.usage.starting_since = starting_since;
                }
                earlier(&mut self.engine.memory.packing.next_check, deadline);
                return false;
            }
            Some(Lack { what, severity: Severity::Grave }) if !is_busy || is_held => {
                return self.reject(name, what);
            }
            Some(Lack { what, severity: Severity::Mild }) if is_held => {
                return self.reject(name, what);
            }
            _ if is_held && self.mode == Mode::Act => return self.release(name),
            _ => {}
        }
        let native_taints =
            view.node().template().taints.into_iter().map(|taint| taint.key).collect();
        let (zone, supply) = (view.node().labels.get(ZONE_LABEL).cloned(), self.supply());
        // A node that was there before says nothing of the group's health now.
        let (is_new, stands_in_for) = (now < born + timeout_ms, supply.stands_in_for.clone());
        let (supply, stay) = (self.supply_mut(), super::shrink::SHORTEST_STAY);
        supply.zones.extend(zone);
        supply.must_relearn = true;
        if is_new {
            (supply.strikes, supply.bad_nodes) = (0, 0);
        }
        self.engine.change_record(name, |record| {
            (record.usage.admitted, record.last_hold) = (Some(now), None);
            record.usage.native_taints = native_taints;
            if is_new {
                (record.usage.stays_open_until, record.usage.stands_in_for) =
                    (now + stay, stands_in_for);
            }
        });
        true
    }

    fn release(&mut self, name: &Name) -> bool {
        let (now, record) = (self.now.instant, self.record(name));
        let (next, waited_ms) = (record.usage.next_untaint, now - record.born);
        if next <= now {
            let action =
                Action::Untaint(self.view(name).node().as_ref().into(), STARTING_TAINT.into());
            let mut request = decision(self.config, action, Reason::Usable { waited_ms });
            self.engine.memory.requests.issue(&mut request, now);
            self.push(request);
            self.engine
                .change_record(name, |record| record.usage.next_untaint = now + REPEAT_AFTER);
        }
        earlier(
            &mut self.engine.memory.packing.next_check,
            if next <= now { now + REPEAT_AFTER } else { next },
        );
        false
    }

    fn reject(&mut self, name: &Name, lacks: Name) -> bool {
        if !self.may_change(name) {
            return false;
        }
        self.count_bad_node(format!("node {name} never became usable: it lacks {lacks}").into());
        self.retire(
            name,
            Reason::NeverUsable { lacks, timeout_ms: self.packing().admission_timeout },
        );
        true
    }

    fn lack(
        &self,
        view: &NodeView,
        template: Option<&NodeTemplate>,
        needs: &LateNeeds,
    ) -> Option<Lack> {
        let node = view.node();
        let grave = |what: Name| Lack { what, severity: Severity::Grave };
        let mild = |what: Name| Lack { what, severity: Severity::Mild };
        let taints = node
            .taints
            .iter()
            .filter(|t| t.effect != TaintEffect::PreferNoSchedule && t.key != STARTING_TAINT);
        let listed = taints.clone().find(|taint| {
            taint.is_transient() && !taint.key.starts_with(crate::model::DRIVER_TAINT_PREFIX)
                || self.packing().startup_taints.contains(&taint.key)
        });
        // A taint that the group's nodes do not keep is somebody's start-up taint. A mere
        // description may have left it out.
        let unexpected = taints.clone().find(|taint| {
            template.is_some_and(|template| template.taints.iter().all(|own| own.key != taint.key))
                && !self.is_tolerated_by_name(view, &taint.key)
        });
        let lifting = |taint: &Taint| Name::from(format!("the lifting of taint {}", taint.key));
        let mut devices = template.into_iter().flat_map(|template| template.allocatable.others());
        let device =
            devices.find(|(name, _)| is_accelerator(name) && node.allocatable.get(name) == 0);
        let mut drivers = template.into_iter().flat_map(|template| template.drivers.keys());
        let driver = drivers
            .find(|driver| !view.csi_node().is_some_and(|csi| csi.drivers.contains_key(*driver)));
        let daemon =
            self.unready_daemon(view).map(|daemon| format!("a Ready pod of {daemon}").into());
        let taint = listed.or(unexpected.filter(|_| daemon.is_some() || !self.is_only_described()));
        let graver = (!node.ready)
            .then(|| "the condition Ready".into())
            .or(device.map(|(name, _)| name.clone()));
        // A daemon that is not Ready is the likeliest cause of all else.
        match (daemon, graver.or(taint.map(lifting))) {
            (Some(daemon), Some(other)) => {
                Some(grave(format!("{daemon}, and {other}", daemon = daemon as Name).into()))
            }
            (None, Some(other)) => Some(grave(other)),
            (Some(daemon), None) => Some(mild(daemon)),
            (None, None) => driver
                .map(|driver| mild(format!("the volume limit of {driver}").into()))
                .or_else(|| {
                    let what = unexpected.map(lifting).or_else(|| self.unmet_need(view, needs))?;
                    Some(Lack { what, severity: Severity::Optional })
                }),
        }
    }

    /// Workloads tolerate a taint that stays, and only daemons one that is lifted at start-up.
    fn is_tolerated_by_name(&self, view: &NodeView, key: &Name) -> bool {
        let uids = view.residents().chain(&self.rooms().pending);
        let pods =
            uids.filter_map(|uid| self.engine.cluster.pod(uid)).filter(|pod| !pod.is_daemon());
        let mut tolerations = pods.flat_map(|pod| &pod.shape.rules.nodes.tolerations);
        tolerations.any(|toleration| toleration.key.as_ref() == Some(key))
    }

    fn unmet_need(&self, view: &NodeView, needs: &LateNeeds) -> Option<Name> {
        let storage = self.engine.cluster.storage();
        let resource = needs.resources.iter().find(|name| view.node().allocatable.get(name) == 0);
        let class = needs.storage_classes.iter().find(|name| !storage.has_capacity_for(name, view));
        let capacity = class.map(|class| format!("the storage capacity of class {class}").into());
        resource.cloned().or(capacity)
    }

    /// A daemon that should have a Ready pod on the node by now, and has none.
    fn unready_daemon(&self, view: &NodeView) -> Option<Name> {
        let pods = self.daemon_pods_of(view);
        let unready = pods
            .iter()
            .filter(|pod| !pod.ready && pod.is_of_a_daemon_set())
            .map(|pod| daemon_name(pod))
            .min();
        unready.or_else(|| self.daemon_without_a_pod(view, &pods))
    }

    /// `pods` are the node's daemon pods.
    pub(super) fn daemon_without_a_pod(&self, view: &NodeView, pods: &[Arc<Pod>]) -> Option<Name> {
        let sets = self.engine.cluster.daemon_sets();
        let mut due = sets.filter(|set| set.pod.shape.rules.nodes.admit(view));
        let native = due.find(|set| !pods.iter().any(|pod| has_same_owner(pod, &set.pod)));
        native
            .map(|set| daemon_name(&set.pod))
            .or_else(|| self.engine.daemon_without_a_pod(view, pods))
    }
}

fn daemon_name(pod: &Pod) -> Name {
    let extended = pod.labels.get(DAEMON_LABEL);
    let name = extended.or(pod.owner.as_ref().map(|owner| &owner.name)).unwrap_or(&pod.name);
    format!("{}/{name}", pod.namespace).into()
}
