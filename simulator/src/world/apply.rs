//! Manifests coming into the world: the starting `cluster`, and the timeline's changes.

use std::sync::Arc;

use ebbtide_engine::model::{
    Claim, Node, Object, ObjectKey, OwnerKind, Pod, PodPhase, Uid, ZONE_LABEL,
};
use ebbtide_engine::{Instant, Span};
use ebbtide_formats::manifests::{Controls, Dump, Manifest, ManifestKey, PodManifest, Workload};

use super::World;
use super::faults::Injected;
use super::people::is_ours;
use super::pods::Keeper;
use super::sets::{Seat, Slot};
use crate::report::Machine;
use crate::scenario::{Change, Target};

/// Kinds that the world does not read, and that make no difference to where pods run.
const HARMLESS_KINDS: &[&str] =
    &["ConfigMap", "Secret", "Service", "ServiceAccount", "Endpoints", "Event"];

impl<'a> World<'a> {
    pub(super) fn change(&mut self, change: &'a Change) {
        match change {
            Change::Apply(dump) => self.apply(dump, false),
            Change::Delete(keys) => keys.iter().for_each(|key| self.delete(key)),
            Change::Config(config) => {
                self.faults.count(Injected::ConfigChange);
                self.configure(config);
            }
            Change::Fault(fault) => self.begin_fault(fault),
            Change::Notice(target, fate) => {
                self.hazards.scripted_until =
                    self.hazards.scripted_until.max(self.now + fate.within);
                let (node, described) = match target {
                    Target::Node(node) => (Some(node.clone()), format!("node {node}")),
                    Target::Machines(machines) => {
                        (self.unlucky_node(machines, *fate), format!("a node of {machines}"))
                    }
                };
                let found = node.is_some_and(|node| self.strike(&node, *fate));
                self.note_unless(found, format_args!("gives notice to {described}"));
            }
            Change::Withdraw(Target::Machines(machines)) => {
                let group = self.cloud_position(machines);
                let nodes = self.cluster.nodes().map(|(_, view)| view.node().name.clone());
                for node in
                    Vec::from_iter(nodes.filter(|node| Some(self.nodes[node].meter) == group))
                {
                    self.spare(&node);
                }
                self.note_unless(
                    group.is_some(),
                    format_args!("withdraws the notices of {machines}"),
                );
            }
            Change::Withdraw(Target::Node(node)) => {
                let found = self.spare(node);
                self.note_unless(found, format_args!("withdraws the notice of node {node}"));
            }
            Change::Rollout(daemon, verb) => {
                if let Err(refusal) = self.command_rollout(daemon, *verb) {
                    let at = self.now - Instant::ZERO;
                    self.notes.add(format!(
                        "At {at} the timeline's command to daemon {daemon} was refused: {refusal}."
                    ));
                }
            }
            Change::StockOut { machines, zone, length } => {
                self.faults.count(Injected::StockOut);
                let found = self.begin_stock_out(machines, zone.as_ref(), *length);
                let place =
                    zone.as_ref().map(|zone| format!(" in zone {zone}")).unwrap_or_default();
                self.note_unless(found, format_args!("sells out cloud group {machines}{place}"));
            }
            Change::Outage { zone, length } => {
                let found = self.begin_outage(zone, *length);
                self.note_unless(found, format_args!("takes down zone {zone}"));
            }
        }
        self.report_cloud_groups();
        (self.waiting.last_progress, self.last_change) = (self.now, self.now);
        self.rejudge_waiting_jobs();
    }

    /// In three rounds, so that claims find their classes, and pods their nodes, claims and owners.
    pub(super) fn apply(&mut self, dump: &Dump, at_start: bool) {
        for (key, manifest) in dump.manifests() {
            match manifest {
                Manifest::Object(Object::Node(node)) => self.apply_node(node),
                Manifest::Workload(workload) => self.apply_workload(key, workload, dump),
                Manifest::Budget(budget) => self.apply_budget(budget),
                Manifest::PriorityClass(class) => _ = self.priorities.set(&key.name, Some(*class)),
                Manifest::Versioned(object, runtime) => {
                    self.apply_daemon_object(object, Some(runtime), at_start)
                }
                Manifest::Object(object @ Object::Setting(_)) => {
                    self.apply_daemon_object(object, None, at_start)
                }
                Manifest::Pod(_) | Manifest::Object(Object::Claim(_) | Object::CsiNode(_)) => {}
                Manifest::Object(Object::Attachment(attachment)) => {
                    self.adopt_attachment(attachment)
                }
                Manifest::Object(Object::Volume(volume))
                    if self.cluster.storage().volume(&volume.name).is_some() => {}
                Manifest::Object(object) => self.store(object.clone()),
                _ if HARMLESS_KINDS.contains(&&*key.kind) => {}
                _ => self.notes.count_unread(&key.kind),
            }
        }
        if at_start {
            self.start_cloud();
        }
        for (_, manifest) in dump.manifests() {
            match manifest {
                Manifest::Object(Object::CsiNode(csi_node)) => {
                    self.register_drivers(csi_node.clone())
                }
                Manifest::Object(Object::Claim(claim)) => self.create_claim(Claim::clone(claim)),
                _ => {}
            }
        }
        self.serve_waiting_claims();
        for (key, manifest) in dump.manifests() {
            if let Manifest::Pod(manifest) = manifest {
                if !at_start {
                    self.find_pod(key).inspect(|uid| self.forget_pod(uid));
                }
                self.apply_pod(manifest, at_start);
            }
        }
        self.detach_unused();
    }

    /// As with `kubectl apply`, what the manifest leaves out of an existing node stays.
    fn apply_node(&mut self, applied: &Node) {
        let existed = self.update_node(&applied.name, |node| {
            applied
                .labels
                .iter()
                .for_each(|(key, value)| node.labels.set(key.clone(), value.clone()));
            (node.annotations, node.overrides) =
                (applied.annotations.clone(), applied.overrides.clone());
            node.taints.retain(|taint| is_ours(&taint.key) && applied.taint(&taint.key).is_none());
            node.taints.extend(applied.taints.iter().cloned());
            (node.cordoned, node.ready) = (applied.cordoned, applied.ready);
            if applied.allocatable.cpu > 0 {
                (node.allocatable, node.max_pods) = (applied.allocatable.clone(), applied.max_pods);
            }
        });
        if existed {
            return;
        }
        if applied.allocatable.cpu == 0 {
            self.notes.add(format!(
                "Node {} was created with no CPU; was an existing node meant?",
                applied.name
            ));
        }
        // Groups that have one label often differ in their zones.
        let zone = applied.labels.get(ZONE_LABEL);
        let labelled =
            self.cloud.iter().enumerate().filter(|(_, pool)| pool.spec.has_node(applied));
        let best = labelled.min_by_key(|(_, pool)| {
            pool.spec.templates.iter().all(|template| template.labels.get(ZONE_LABEL) != zone)
        });
        let named = applied.provider_id.strip_prefix("machines://");
        let named = named.and_then(|name| self.cloud_position(&name.into()));
        let group = named.or(best.map(|(group, _)| group));
        group.into_iter().for_each(|group| self.cloud[group].desired += 1);
        let (meter, machine) =
            (group.unwrap_or(self.ungrouped()), Machine::of(&applied.allocatable));
        let mut node = applied.clone();
        node.created.get_or_insert(self.clock().wall);
        if let Some(pool) = self.cloud.get_mut(meter) {
            // Made from the name, since dumps that are written by hand omit it or repeat it.
            node.provider_id = format!("applied/{}", node.name).into();
            pool.listing.add(node.provider_id.clone());
        }
        self.count_machine(meter, machine, 1);
        let zone = self.cloud.get_mut(meter).and_then(|pool| {
            let zone = pool
                .spec
                .templates
                .iter()
                .position(|t| t.labels.get(ZONE_LABEL) == node.labels.get(ZONE_LABEL))?;
            pool.by_zone[zone] += 1;
            Some(zone)
        });
        self.add_node(node, meter, zone, machine);
    }

    fn apply_workload(&mut self, key: &ManifestKey, workload: &Workload, dump: &Dump) {
        let deployment = workload
            .owner
            .as_ref()
            .map(|o| ManifestKey::new("Deployment", &key.namespace, &o.name));
        if key.kind == "ReplicaSet"
            && deployment.is_some_and(|deployment| dump.contains(&deployment))
        {
            return;
        }
        workload.unmodelled.iter().for_each(|setting| self.notes.count_unread(setting));
        let has_work = matches!(workload.controls, Controls::Job { completions: 1.., .. });
        if has_work && self.run_time(&workload.template).is_none() {
            self.note_endless_job();
        }
        workload.object().into_iter().for_each(|object| self.store(object));
        self.sets.put(key, workload.clone());
    }

    fn note_endless_job(&mut self) {
        self.notes.add(
            "Some Jobs have no known duration, so they run to the end and are not counted as jobs. \
             Give them the annotation ebbtide.io/duration, or their image a `run_time`.",
        );
    }

    fn apply_pod(&mut self, manifest: &PodManifest, at_start: bool) {
        if manifest.pod.is_finished() {
            return;
        }
        let mut manifest = manifest.clone();
        (manifest.pod.nominated, manifest.pod.grace_ends) = (None, None);
        let host = manifest.pod.node.as_ref().map(|name| self.cluster.node_id(name));
        if host == Some(None) {
            return self.notes.add("Pods on nodes that the scenario does not have were left out.");
        }
        if !at_start || self.pods.contains_key(&manifest.pod.uid) {
            (manifest.pod.uid, manifest.pod.phase, manifest.pod.ready) =
                (self.new_uid(), PodPhase::Pending, false);
        }
        let (uid, leaving) =
            (manifest.pod.uid.clone(), std::mem::take(&mut manifest.pod.terminating));
        let seat = self.find_seat(&manifest);
        seat.iter().for_each(|seat| self.sets.seat_member(seat, &uid));

        let owner = manifest.pod.owner.as_ref().map(|owner| owner.kind);
        let runs_to_completion =
            matches!(owner, None | Some(OwnerKind::Job | OwnerKind::Other)) && !leaving;
        let of_set =
            || seat.as_ref().and_then(|seat| self.run_time(&self.sets.all[seat.set].template));
        let duration = self.run_time(&manifest).or_else(of_set).filter(|_| runs_to_completion);
        if duration.is_none() && owner == Some(OwnerKind::Job) && !leaving {
            self.note_endless_job();
        }
        let job = duration.map(|duration| self.job_of_pod(&manifest, duration, seat.clone()));
        let keeper = match (seat, owner) {
            (Some(seat), _) => Keeper::Set(seat),
            (None, None | Some(OwnerKind::Node | OwnerKind::DaemonSet | OwnerKind::Revision)) => {
                Keeper::Nobody
            }
            (None, Some(_)) if job.is_some() || leaving => Keeper::Nobody,
            (None, Some(_)) => Keeper::Unseen,
        };
        match host.flatten() {
            Some(id) => self.create_bound_pod(&manifest, id, job, keeper),
            // Its DaemonSet makes another for the node that it was meant for.
            None if manifest.pod.is_daemon() => {}
            None => self.create_pod(manifest.pod, manifest.runtime, None, job, keeper),
        }
        if leaving {
            self.delete_pod(&uid);
        }
    }

    /// A pod that was running at the start has only the rest of its duration to go.
    fn job_of_pod(
        &mut self,
        manifest: &PodManifest,
        duration: Span,
        seat: Option<Seat>,
    ) -> super::jobs::Job {
        let done = manifest.pod.started.map_or(Span::ZERO, |started| self.clock().wall - started);
        let left = (duration - done.max(Span::ZERO)).max(Span::ZERO);
        let pod = &manifest.pod;
        let mut job =
            self.new_job(pod.name.clone(), Arc::new(manifest.clone()), pod.shape.clone(), left);
        if let Some(seat) = &seat {
            let set = &mut self.sets.all[seat.set];
            set.begun += 1;
            if let Controls::Job { retries: Some(retries), .. } = set.spec.controls {
                job.retries = retries;
            }
        } else if pod.owner.is_none() {
            job.retries = 0;
        }
        job.seat = seat;
        job
    }

    /// The pod's place in the set that owns it, if the scenario has that set.
    fn find_seat(&mut self, manifest: &PodManifest) -> Option<Seat> {
        let (pod, owner) = (&manifest.pod, manifest.pod.owner.as_ref()?);
        let find = |kind, name: &str| {
            self.sets.by_key.get(&ManifestKey::new(kind, &pod.namespace, name)).copied()
        };
        let stem = |name| str::rsplit_once(name, '-');
        let seat = match owner.kind {
            OwnerKind::DaemonSet | OwnerKind::Revision => {
                let node = pod.node.clone()?;
                let is_handed_over = || self.cluster.daemons().any(|daemon| daemon.has_member(pod));
                let set = match find("DaemonSet", &owner.name) {
                    None if is_handed_over() => return None,
                    known => known.unwrap_or_else(|| self.infer_daemon_set(manifest)),
                };
                let meter =
                    Some(self.nodes[&node].meter).filter(|&meter| meter != self.ungrouped());
                self.sets.all[set].seen_in.iter_mut().for_each(|meters| meters.extend(meter));
                Seat { set, slot: Slot::Node(node) }
            }
            OwnerKind::StatefulSet => {
                let slot = Slot::Number(stem(&pod.name)?.1.parse().ok()?);
                Seat { set: find("StatefulSet", &owner.name)?, slot }
            }
            OwnerKind::Job => self.sets.new_seat(find("Job", &owner.name)?),
            OwnerKind::ReplicaSet => {
                let deployment = || find("Deployment", stem(&owner.name)?.0);
                let set = find("ReplicaSet", &owner.name)
                    .or_else(deployment)
                    .or(find("Deployment", &owner.name))?;
                self.sets.new_seat(set)
            }
            _ => return None,
        };
        (!self.sets.all[seat.set].members.contains_key(&seat.slot)).then_some(seat)
    }

    /// A dump of nodes and pods alone still shows which daemons a new node will get.
    fn infer_daemon_set(&mut self, example: &PodManifest) -> usize {
        let mut workload = Workload::default();
        workload.namespace = example.pod.namespace.clone();
        workload.name =
            example.pod.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default();
        workload.template = example.clone();
        // Its affinity is the pin to its own node.
        workload.template.pod.shape =
            example.pod.shape.with_node_rules(|rules| rules.required = None);
        let key = ManifestKey::new("DaemonSet", &workload.namespace, &workload.name);
        let set = self.sets.put(&key, workload);
        self.sets.all[set].seen_in = Some([].into());
        set
    }

    fn delete(&mut self, key: &ManifestKey) {
        let found = match &*key.kind {
            "Node" => self.nodes.get(&key.name).map(|state| state.meter).is_some_and(|meter| {
                self.destroy_node(&key.name);
                // Its cloud group replaces it.
                if meter != self.ungrouped() {
                    self.launch_missing(meter);
                }
                true
            }),
            "Pod" => self.find_pod(key).inspect(|uid| self.delete_pod(uid)).is_some(),
            "PriorityClass" => self.priorities.set(&key.name, None),
            _ => match key.object_key() {
                Some(ObjectKey::Claim(claim)) => self.delete_claim(claim),
                Some(daemon @ ObjectKey::Daemon(_)) => self.delete_daemon(daemon),
                Some(revision @ ObjectKey::Revision(_)) => self.delete_revision(revision),
                Some(set @ ObjectKey::DaemonSet(_)) => {
                    self.erase(set);
                    self.sets.delete(key)
                }
                Some(object) => self.erase(object).is_some(),
                None => self.sets.delete(key),
            },
        };
        self.note_unless(found, format_args!("deletes {key}"));
    }

    pub(super) fn note_unless(&mut self, found: bool, deed: std::fmt::Arguments<'_>) {
        if !found {
            let at = self.now - Instant::ZERO;
            self.notes.add(format!("At {at} the timeline {deed}, which did not exist then."));
        }
    }

    fn find_pod(&self, key: &ManifestKey) -> Option<Uid> {
        let is_it = |pod: &&Arc<Pod>| pod.name == key.name && pod.namespace == key.namespace;
        self.cluster.pods().find(is_it).map(|pod| pod.uid.clone())
    }

    /// Removes a pod that a manifest is about to replace.
    fn forget_pod(&mut self, uid: &Uid) {
        if let Some(state) =
            self.pods.get_mut(uid).filter(|state| matches!(state.keeper, Keeper::Unseen))
        {
            state.keeper = Keeper::Nobody;
        }
        self.remove_pod(uid);
    }
}
