//! Ready is not usable: a new node is on order until it has all that its pods need.

use alloc::format;
use alloc::vec::Vec;

use super::super::scan::{Mode, Scan, decision};
use super::templates::has_same_owner;
use crate::model::Attachment;
use crate::model::{Name, NodeTemplate, STARTING_TAINT, TaintEffect, ZONE_LABEL, is_accelerator};
use crate::time::earlier;
use crate::{Action, Cluster, Decision, NodeView, Reason, Span};

/// An untaint that has not shown by then is asked for again.
const REPEAT_AFTER: Span = Span::from_secs(30);

/// What a node still lacks.
struct Lack {
    what: Name,
    /// Pods can run there all the same.
    is_mild: bool,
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
        let (templates, mut has_changed) =
            (if joining.is_empty() { Vec::new() } else { self.next_nodes() }, false);
        for name in &joining {
            has_changed |= self.admit(name, templates.first());
        }
        self.learn();
        has_changed
    }

    fn admit(&mut self, name: &Name, template: Option<&NodeTemplate>) -> bool {
        let (view, now) = (self.view(name), self.now.instant);
        let (is_held, is_busy) =
            (view.node().taint(STARTING_TAINT).is_some(), view.workload_pods() > 0);
        let (born, timeout_ms) = (self.record(name).born, self.packing().admission_timeout);
        match self
            .lack(view, template)
            .filter(|lack| is_held || !(lack.is_mild && now >= born + timeout_ms))
        {
            Some(lack) if now < born + timeout_ms => {
                self.hold_node(name, Reason::NotYetUsable { lacks: lack.what });
                earlier(&mut self.engine.memory.packing.next_check, born + timeout_ms);
                return false;
            }
            Some(lack) if !is_busy || is_held => return self.reject(name, lack.what),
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

    fn lack(&self, view: &NodeView, template: Option<&NodeTemplate>) -> Option<Lack> {
        let node = view.node();
        let (grave, mild) =
            (|what: Name| Lack { what, is_mild: false }, |what: Name| Lack { what, is_mild: true });
        let mut taints = node
            .taints
            .iter()
            .filter(|t| t.effect != TaintEffect::PreferNoSchedule && t.key != STARTING_TAINT);
        // A taint that the group's nodes do not keep is somebody's start-up taint.
        let taint = taints.find(|taint| {
            taint.is_transient() && !taint.key.starts_with(crate::model::DRIVER_TAINT_PREFIX)
                || self.packing().startup_taints.contains(&taint.key)
                || template
                    .is_some_and(|template| template.taints.iter().all(|own| own.key != taint.key))
        });
        let mut devices = template.into_iter().flat_map(|template| template.allocatable.others());
        let device =
            devices.find(|(name, _)| is_accelerator(name) && node.allocatable.get(name) == 0);
        let mut drivers = template.into_iter().flat_map(|template| template.drivers.keys());
        let driver = drivers
            .find(|driver| !view.csi_node().is_some_and(|csi| csi.drivers.contains_key(*driver)));
        let daemon =
            self.unready_daemon(view).map(|daemon| format!("a Ready pod of {daemon}").into());
        let graver = (!node.ready)
            .then(|| "the condition Ready".into())
            .or(device.map(|(name, _)| name.clone()));
        // A daemon that is not Ready is the likeliest cause of all else.
        match (
            daemon,
            graver.or(taint.map(|taint| format!("the lifting of taint {}", taint.key).into())),
        ) {
            (Some(daemon), Some(other)) => {
                Some(grave(format!("{daemon}, and {other}", daemon = daemon as Name).into()))
            }
            (None, Some(other)) => Some(grave(other)),
            (Some(daemon), None) => Some(mild(daemon)),
            (None, None) => {
                driver.map(|driver| mild(format!("the volume limit of {driver}").into()))
            }
        }
    }

    /// A daemon that should have a Ready pod on the node by now, and has none.
    fn unready_daemon(&self, view: &NodeView) -> Option<Name> {
        let (pods, cluster) = (self.daemon_pods_of(view), &self.engine.cluster);
        let owner = |pod: &crate::model::Pod| {
            let extended = pod.labels.get(crate::model::DAEMON_LABEL);
            let name =
                extended.or(pod.owner.as_ref().map(|owner| &owner.name)).unwrap_or(&pod.name);
            Name::from(format!("{}/{name}", pod.namespace))
        };
        let unready = pods
            .iter()
            .filter(|pod| !pod.ready && pod.is_of_a_daemon_set())
            .map(|pod| owner(pod))
            .min();
        let mut native = cluster.daemon_sets().filter(|set| set.pod.shape.rules.nodes.admit(view));
        let native = native
            .find(|set| !pods.iter().any(|pod| has_same_owner(pod, &set.pod)))
            .map(|set| owner(&set.pod));
        unready.or(native).or_else(|| self.engine.daemon_without_a_pod(view, &pods))
    }
}
