//! A Ready node may not be usable yet. A new node is `Starting` until it has all that its pods need.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::size::Size;
use super::{PackingGroup, SHORTEST_STAY};
use crate::executor::Intent;
use crate::model::{
    Attachment, DAEMON_LABEL, DRIVER_TAINT_PREFIX, Name, NodeTemplate, Pod, STARTING_TAINT, Taint,
    TaintEffect, ZONE_LABEL, is_accelerator,
};
use crate::view::names;
use crate::view::templates::has_same_owner;
use crate::{Cluster, NodeView, Reason, Span};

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
    /// The node is rejected, unless it has pods by then.
    Grave,
    /// Pods can run there all the same, so the node is rejected only if it has our start-up taint.
    Mild,
    /// Only some pods need what is lacking, and the group's nodes may never have it, so the node
    /// is admitted.
    Optional,
}

/// What pods need of a node that may appear only after it is Ready.
#[derive(Default)]
struct LateNeeds {
    resources: BTreeSet<Name>,
    /// The storage classes whose driver publishes its capacity.
    storage_classes: BTreeSet<Name>,
}

/// A node may advertise more volume slots than it has. Only its owner can lower that, so a note names
/// the node and the pod.
pub(super) fn stuck_volume(cluster: &Cluster, attachment: &Name) -> Option<(Name, Reason)> {
    let storage = cluster.storage();
    let Attachment { node, volume, error, .. } = &**storage.attachments.get(attachment)?;
    let (volume, cause) = volume.clone().zip(error.clone())?;
    let (claim, _) = storage.volume(&volume)?.reserved_for.as_ref()?;
    let pods = cluster.node(node)?.pod_uids().filter_map(|uid| cluster.pod(uid));
    let users = pods.filter(|pod| {
        pod.shape.rules.volumes.iter().any(|own| pod.claim_key(own).as_ref() == Some(claim))
    });
    let reason =
        Reason::VolumeStuck { pod: users.map(|pod| pod.full_name()).min()?, volume, cause };
    Some((node.clone(), reason))
}

impl PackingGroup<'_> {
    pub(super) fn admit_nodes(&mut self) -> Vec<Intent> {
        let mut starting = Vec::from_iter(self.starting_nodes().cloned());
        if self.packing.has_instance_types() {
            starting
                .sort_by_key(|name| Size::new(&self.node(name).node().allocatable, 0, 0).weight());
            let offerings = self.offerings();
            let needs = self.late_needs(self.base_template().as_ref());
            let may_open = self.are_nominations_in();
            let check =
                |name| self.check(name, Some(&self.expected(&offerings, name)), &needs, may_open);
            return starting.iter().flat_map(check).collect();
        }
        let templates = &self.new_node_views().templates;
        let needs = self.late_needs(templates.first());
        starting.iter().flat_map(|name| self.check(name, templates.first(), &needs, true)).collect()
    }

    fn late_needs(&self, template: Option<&NodeTemplate>) -> LateNeeds {
        let cluster = &self.view.cluster;
        let storage = cluster.storage();
        let pending = || self.table.pending.for_group(self.position);
        let mut needs = LateNeeds::default();
        for (name, _) in template.into_iter().flat_map(|template| template.allocatable.others()) {
            let mut nodes = names(&self.index.all).map(|node| self.node(node));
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

    fn check(
        &mut self,
        name: &Name,
        template: Option<&NodeTemplate>,
        needs: &LateNeeds,
        may_open: bool,
    ) -> Vec<Intent> {
        let view = self.node(name);
        let record = self.record(name);
        let now = self.now.instant;
        let timeout = self.packing.admission_timeout;
        let has_startup_taint = view.node().taint(STARTING_TAINT).is_some();
        // An old node may have been usable before this process saw it. One that has our start-up
        // taint has not, and may look old only because our clock is ahead.
        let is_new = self.age(name) < timeout;
        let if_first_check =
            if is_new { Some(record.born) } else { has_startup_taint.then_some(now) };
        let starting_since = self.memory.node(name).starting_since.or(if_first_check);
        let lack = starting_since.and_then(|_| self.lack(view, template, needs));
        let mut deadline = starting_since.unwrap_or(record.born) + timeout;
        // A node that has only lately become NotReady gets its time to recover.
        if let Some(since) = record.health.unready_since {
            deadline = (since + self.packing.unready_after).clamp(deadline, deadline + timeout);
        }
        match lack {
            Some(lack) if now < deadline => {
                self.memory.node_mut(name).starting_since = starting_since;
                self.check_at(deadline);
                Vec::from([Intent::hold_node(name, Reason::NotYetUsable { lacks: lack.what })])
            }
            Some(Lack { what, severity: Severity::Grave }) if view.workload_pods() == 0 => {
                self.reject(name, what)
            }
            Some(Lack { what, severity: Severity::Grave | Severity::Mild })
                if has_startup_taint =>
            {
                self.reject(name, what)
            }
            _ if has_startup_taint && !self.is_dry() => {
                let has_nominated = !self.rules.nominates_pods || self.has_nominated_for(name);
                Vec::from_iter(
                    (has_nominated && may_open).then(|| self.remove_startup_taint(name)).flatten(),
                )
            }
            _ => Vec::from([self.admit(name, is_new)]),
        }
    }

    /// A node that is not new says nothing of the group's health now.
    fn admit(&mut self, name: &Name, is_new: bool) -> Intent {
        let node = self.node(name).node();
        let now = self.now.instant;
        *self.needs_plan = true;
        if self.packing.has_instance_types() {
            self.observe_type(name, is_new);
        }
        let own = self.own_mut();
        own.zones.extend(node.labels.get(ZONE_LABEL).cloned());
        own.must_relearn = true;
        if is_new {
            own.back_offs = 0;
            own.bad_nodes = 0;
            own.history.count_usable_node(now);
        }
        let fallback_for = own.fallback_for.clone();
        let memory = self.node_memory_mut(name);
        memory.native_taints = node.template().taints.into_iter().map(|taint| taint.key).collect();
        if is_new {
            memory.no_taint_before = now + SHORTEST_STAY;
            memory.fallback_for = fallback_for;
        }
        Intent::Admit(name.clone())
    }

    /// The node is admitted once the taint is seen to be gone.
    fn remove_startup_taint(&mut self, name: &Name) -> Option<Intent> {
        let now = self.now.instant;
        let is_due = self.memory.node(name).next_untaint <= now;
        if is_due {
            self.node_memory_mut(name).next_untaint = now + REPEAT_AFTER;
        }
        self.check_at(self.memory.node(name).next_untaint);
        let reason = Reason::Usable { waited_ms: self.age(name) };
        is_due.then(|| Intent::RemoveStartupTaint { node: name.clone(), reason })
    }

    fn reject(&mut self, name: &Name, lacks: Name) -> Vec<Intent> {
        if !self.may_change(name) {
            return Vec::new();
        }
        *self.needs_plan = true;
        let now = self.now.instant;
        let cause = format!("node {name} never became usable: it lacks {lacks}").into();
        let note = self.own_mut().count_bad_node(cause, now);
        let reason = Reason::NeverUsable { lacks, timeout_ms: self.packing.admission_timeout };
        let back_off = self.back_off_node(name, "never became usable");
        note.into_iter().chain(back_off).chain(self.replace(name, false, reason)).collect()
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
            taint.is_transient() && !taint.key.starts_with(DRIVER_TAINT_PREFIX)
                || self.packing.startup_taints.contains(&taint.key)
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
        let daemon: Option<Name> =
            self.unready_daemon(view).map(|daemon| format!("a Ready pod of {daemon}").into());
        let taint = listed.or(unexpected.filter(|_| daemon.is_some() || !self.is_only_described()));
        let graver = (!node.ready)
            .then(|| "the condition Ready".into())
            .or(device.map(|(name, _)| name.clone()));
        // A daemon that is not Ready is the likeliest cause of all else.
        match (daemon, graver.or(taint.map(lifting))) {
            (Some(daemon), Some(other)) => Some(grave(format!("{daemon}, and {other}").into())),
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
        let bound = view.pod_uids().filter_map(|uid| self.view.cluster.pod(uid));
        let pending = self.table.pending.for_group(self.position);
        let pods = bound.filter(|pod| !pod.is_daemon()).chain(pending);
        let mut tolerations = pods.flat_map(|pod| &pod.shape.rules.nodes.tolerations);
        tolerations.any(|toleration| toleration.key.as_ref() == Some(key))
    }

    fn unmet_need(&self, view: &NodeView, needs: &LateNeeds) -> Option<Name> {
        let storage = self.view.cluster.storage();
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
        let sets = self.view.cluster.daemon_sets();
        let mut due = sets.filter(|set| set.pod.shape.rules.nodes.admit(view));
        let native = due.find(|set| !pods.iter().any(|pod| has_same_owner(pod, &set.pod)));
        native.map(|set| daemon_name(&set.pod)).or_else(|| {
            self.view.rollouts.daemon_without_a_pod(&self.view.rollout_inputs(), view, pods)
        })
    }
}

fn daemon_name(pod: &Pod) -> Name {
    let extended = pod.labels.get(DAEMON_LABEL);
    let name = extended.or(pod.owner.as_ref().map(|owner| &owner.name)).unwrap_or(&pod.name);
    format!("{}/{name}", pod.namespace).into()
}
