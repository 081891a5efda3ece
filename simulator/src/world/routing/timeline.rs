//! From the scenario to the actors: its starting `cluster`, and its timeline's changes and faults.

use std::sync::Arc;

use ebbtide_engine::Config;
use ebbtide_engine::model::{Claim, Name, Node, Object, ObjectKey, PodPhase};
use ebbtide_formats::manifests::{Dump, Manifest, ManifestKey, PodManifest, Workload};

use crate::scenario::{Change, Fault, FaultKind, Feed, NodeEdit, Target};
use crate::world::context::Context;
use crate::world::events::WorldEvent;
use crate::world::faults::Injected;
use crate::world::pod::{ManagedBy, PodRecord};
use crate::world::{World, node_edits};

/// Kinds that the world does not read, and that make no difference to where pods run.
const HARMLESS_KINDS: &[&str] =
    &["ConfigMap", "Secret", "Service", "ServiceAccount", "Endpoints", "Event"];

impl<'a> World<'a> {
    pub(in crate::world) fn begin(&mut self) {
        let scenario = self.ctx.scenario;
        for setting in scenario.settings_not_modelled() {
            self.ctx.recorder.notes.count_unread(&setting);
        }
        self.apply(&scenario.cluster, true);
        self.watchers.controller.read_cloud(&mut self.ctx, &mut self.cloud);
        if let Some(config) = &scenario.config {
            self.configure(config);
        }
        self.watchers.controller.start_watching(&mut self.ctx);
        self.cloud.start_hazards(&mut self.ctx);
    }

    fn configure(&mut self, config: &Arc<Config>) {
        self.ctx.set_config(config.clone());
        self.watchers.controller.configure(&mut self.ctx);
        self.judge_pending_jobs();
    }

    pub(in crate::world) fn make_change(&mut self, change: &'a Change) {
        let ctx = &mut self.ctx;
        match change {
            Change::Apply(dump) => self.apply(dump, false),
            Change::Scale(key, replicas) => return self.workloads.scale(key, *replicas),
            Change::Delete(keys) => {
                for key in keys {
                    if !self.delete(key) {
                        note_missing(&mut self.ctx, format!("deletes {key}"));
                    }
                }
            }
            Change::Config(config) => {
                ctx.faults.count(Injected::ConfigChange);
                self.configure(config);
            }
            Change::Fault(fault) => self.begin_fault(fault),
            Change::Notice(Target::Node(node), fate) => match ctx.api.node(node) {
                Some(_) => self.interrupt(node, *fate),
                None => note_missing(ctx, format!("gives notice to node {node}")),
            },
            Change::Notice(Target::Machines(group), fate) => {
                match self.cloud.draw_victim(ctx, group, *fate) {
                    Some(node) => self.interrupt(&node, *fate),
                    None => note_missing(ctx, format!("gives notice to a node of {group}")),
                }
            }
            Change::Withdraw(Target::Node(node)) => match ctx.api.node(node) {
                Some(_) => self.cancel_interruption(node),
                None => note_missing(ctx, format!("withdraws the notice of node {node}")),
            },
            Change::Withdraw(Target::Machines(group)) => match ctx.cloud_group_index(group) {
                Some(index) => {
                    let nodes =
                        ctx.api.node_names().filter(|node| ctx.api.node_groups[*node] == index);
                    for node in Vec::from_iter(nodes.cloned()) {
                        self.cancel_interruption(&node);
                    }
                }
                None => note_missing(ctx, format!("withdraws the notices of {group}")),
            },
            Change::Rollout(daemon, verb) => {
                let client = &mut ctx.client(&mut self.watchers);
                if let Err(refusal) = self.daemons.command(client, daemon, *verb) {
                    let at = ctx.elapsed();
                    ctx.recorder.notes.add(format!(
                        "At {at} the timeline's command to daemon {daemon} was refused: {refusal}."
                    ));
                }
            }
            Change::StockOut { machines, filter, length } => {
                ctx.faults.count(Injected::StockOut);
                if !self.cloud.begin_stock_out(ctx, machines, filter, *length) {
                    let place = filter
                        .zone
                        .as_ref()
                        .map(|zone| format!(" in zone {zone}"))
                        .unwrap_or_default();
                    note_missing(ctx, format!("sells out cloud group {machines}{place}"));
                }
            }
            Change::Outage { zone, length } => {
                if !self.cloud.begin_outage(ctx, zone, *length) {
                    note_missing(ctx, format!("takes down zone {zone}"));
                }
            }
        }
        self.watchers.controller.read_cloud(&mut self.ctx, &mut self.cloud);
        self.judge_pending_jobs();
    }

    /// This takes three rounds, so that claims find their classes, and pods their nodes, claims and
    /// owners.
    fn apply(&mut self, dump: &Dump, at_start: bool) {
        for (key, manifest) in dump.manifests() {
            let client = &mut self.ctx.client(&mut self.watchers);
            match manifest {
                Manifest::Object(Object::Node(node)) => self.apply_node(node),
                Manifest::Workload(workload) if has_its_deployment(key, workload, dump) => {}
                Manifest::Workload(workload) => {
                    self.workloads.apply(client.ctx, key, workload);
                    if let Some(object) = workload.object() {
                        client.store(object);
                    }
                }
                Manifest::Budget(budget) => self.watchers.budgets.apply(&self.ctx.api, budget),
                Manifest::PriorityClass(class) => self.admission.apply_class(&key.name, *class),
                Manifest::Versioned(object, runtime) => {
                    self.daemons.apply(client, object, Some(runtime), at_start)
                }
                Manifest::Object(object @ Object::Setting(_)) => {
                    self.daemons.apply(client, object, None, at_start)
                }
                Manifest::Pod(_) | Manifest::Object(Object::Claim(_) | Object::CsiNode(_)) => {}
                Manifest::Object(Object::Attachment(attachment)) => {
                    self.storage.adopt_attachment(client, attachment)
                }
                Manifest::Object(Object::Volume(volume))
                    if client.ctx.api.cluster.storage().volume(&volume.name).is_some() => {}
                Manifest::Object(object) => client.store(object.clone()),
                _ if HARMLESS_KINDS.contains(&&*key.kind) => {}
                _ => self.ctx.recorder.notes.count_unread(&key.kind),
            }
        }
        if at_start {
            self.start_cloud();
        }

        let client = &mut self.ctx.client(&mut self.watchers);
        for (_, manifest) in dump.manifests() {
            match manifest {
                Manifest::Object(Object::CsiNode(csi_node)) => {
                    self.storage.register_drivers(client, csi_node.clone())
                }
                Manifest::Object(Object::Claim(claim)) => {
                    self.storage.create_claim(client, Claim::clone(claim))
                }
                _ => {}
            }
        }
        // A pod whose own claim has been bound is no longer like the pods that it is queued with.
        for owner in self.storage.retry_unbound_claims(client) {
            self.watchers.scheduler.requeue(&mut self.ctx.api, &owner);
        }

        for (key, manifest) in dump.manifests() {
            if let Manifest::Pod(manifest) = manifest {
                self.apply_pod(key, manifest, at_start);
            }
        }
        self.storage.detach_all_unused(&mut self.ctx.client(&mut self.watchers));
    }

    fn apply_node(&mut self, applied: &Node) {
        if self.update_node(&applied.name, |node| node_edits::apply_manifest(node, applied)) {
            return;
        }
        if applied.allocatable.cpu == 0 {
            self.ctx.recorder.notes.add(format!(
                "Node {} was created with no CPU; was an existing node meant?",
                applied.name
            ));
        }
        let mut node = applied.clone();
        node.created.get_or_insert(self.ctx.wall_time());
        self.cloud.adopt(&mut self.ctx, &mut node);
        self.store_node(node);
    }

    /// After the start, the pod takes the place of any that has its name.
    fn apply_pod(&mut self, key: &ManifestKey, manifest: &PodManifest, at_start: bool) {
        if !at_start && let Some(uid) = self.ctx.api.pod_named(&key.namespace, &key.name) {
            if let Some(record) = self.ctx.api.pods.get_mut(&uid)
                && let ManagedBy::Unknown = record.managed_by
            {
                record.managed_by = ManagedBy::Nothing;
            }
            self.remove_pod(&uid);
        }
        if manifest.pod.is_finished() {
            return;
        }
        let node = manifest.pod.node.as_ref().map(|name| self.ctx.api.cluster.node_id(name));
        if node == Some(None) {
            let note = "Pods on nodes that the scenario does not have were left out.";
            return self.ctx.recorder.notes.add(note);
        }
        let mut manifest = manifest.clone();
        let pod = &mut manifest.pod;
        pod.nominated = None;
        pod.grace_ends = None;
        if !at_start || self.ctx.api.pods.contains_key(&pod.uid) {
            pod.uid = self.ctx.api.new_uid();
            pod.phase = PodPhase::Pending;
            pod.ready = false;
        }
        let uid = pod.uid.clone();
        let is_terminating = std::mem::take(&mut pod.terminating);
        let (managed_by, job) = self.workloads.adopt(&mut self.ctx, &manifest, is_terminating);
        let job = job.map(|spec| self.jobs.submit(&mut self.ctx, spec));
        let record = PodRecord::new(manifest.pod, manifest.runtime, job, managed_by);
        match node.flatten() {
            Some(node) => self.create_bound_pod(record, node),
            // Its DaemonSet creates another for the node that it was meant for.
            None if record.pod.is_daemon() => {}
            None => self.create_pod(record, None),
        }
        if is_terminating {
            self.delete_pod(&uid, None);
        }
    }

    /// Returns whether there was such an object.
    fn delete(&mut self, key: &ManifestKey) -> bool {
        match (&*key.kind, key.object_key()) {
            ("Node", _) => self.destroy_node(&key.name),
            ("Pod", _) => {
                let pod = self.ctx.api.pod_named(&key.namespace, &key.name);
                pod.inspect(|uid| self.delete_pod(uid, None)).is_some()
            }
            ("PriorityClass", _) => self.admission.delete_class(&key.name),
            (_, Some(ObjectKey::Claim(claim))) => {
                self.storage.delete_claim(&mut self.ctx.client(&mut self.watchers), claim)
            }
            (_, Some(daemon_set @ ObjectKey::DaemonSet(_))) => {
                self.client().erase(daemon_set);
                self.workloads.delete(key)
            }
            (_, Some(object)) => self.delete_with_dependents(object),
            (_, None) => self.workloads.delete(key),
        }
    }

    fn begin_fault(&mut self, Fault { kind, length }: &'a Fault) {
        let ctx = &mut self.ctx;
        let controller = &mut self.watchers.controller;
        ctx.recorder.notes.add(
            "The timeline has faults. What they add to the waits is put down to other causes.",
        );
        let mut edited_node = None;
        match kind {
            FaultKind::MissedEvents(of) => {
                Feed::each(*of).for_each(|feed| controller.silence_watch(ctx, feed))
            }
            FaultKind::Relist(of) => {
                Feed::each(*of).for_each(|feed| controller.break_watch(ctx, feed))
            }
            FaultKind::ControllerCrash { has_journal } => {
                controller.crash(ctx, *has_journal);
                self.audit(|auditor, _| auditor.controller_crashed(*has_journal));
            }
            FaultKind::AgentCrash { has_journal } => self.watchers.agents.crash(ctx, *has_journal),
            FaultKind::NodeEdit(node, edit) => edited_node = self.edit_node(node.as_ref(), *edit),
            _ => {}
        }
        let number = self.ctx.faults.begin(kind, edited_node, self.ctx.now + *length);
        self.ctx.schedule_in(*length, WorldEvent::FaultEnds(number));
        if let FaultKind::ClockJump(_) = kind {
            self.ctx.faults.count(Injected::ClockJump);
            self.watchers.controller.consult_calendar(&mut self.ctx);
        }
    }

    pub(super) fn end_fault(&mut self, number: usize) {
        let ctx = &mut self.ctx;
        let controller = &mut self.watchers.controller;
        let Some(fault) = ctx.faults.end(number) else { return };
        let is_last_of_its_kind = !ctx.faults.is_active(fault.kind);
        match fault.kind {
            FaultKind::MissedEvents(_) | FaultKind::Relist(_) => controller.relist(ctx),
            FaultKind::ControllerCrash { .. } if is_last_of_its_kind => {
                controller.restart(ctx, &mut self.cloud)
            }
            FaultKind::AgentCrash { .. } if is_last_of_its_kind => {
                self.watchers.agents.restart(ctx)
            }
            FaultKind::RefusingCloud => controller.read_cloud(ctx, &mut self.cloud),
            FaultKind::ClockJump(_) => controller.consult_calendar(ctx),
            FaultKind::NodeEdit(_, edit) => {
                if let Some(name) = &fault.edited_node {
                    self.update_node(name, |node| node_edits::undo(node, *edit));
                }
            }
            _ => {}
        }
    }

    /// Returns the node that was edited, if there is one.
    fn edit_node(&mut self, named: Option<&Name>, edit: NodeEdit) -> Option<Name> {
        let draw = || node_edits::draw_node(&self.ctx.api.cluster, edit, self.ctx.faults.chance());
        let name = named.cloned().or_else(draw)?;
        let now = self.ctx.wall_time();
        if !self.update_node(&name, |node| node_edits::make(node, edit, now)) {
            note_missing(&mut self.ctx, format!("edits node {name}"));
            return None;
        }
        self.ctx.faults.count(Injected::NodeEdit);
        Some(name)
    }
}

/// Whether the workload is a ReplicaSet whose Deployment is in the dump, and stands for it.
fn has_its_deployment(key: &ManifestKey, workload: &Workload, dump: &Dump) -> bool {
    key.kind == "ReplicaSet"
        && workload.owner.as_ref().is_some_and(|owner| {
            dump.contains(&ManifestKey::new("Deployment", &key.namespace, &owner.name))
        })
}

fn note_missing(ctx: &mut Context<'_>, change: String) {
    let at = ctx.elapsed();
    ctx.recorder.notes.add(format!("At {at} the timeline {change}, which did not exist then."));
}
