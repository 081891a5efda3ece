//! The built-in workload controllers: Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs.
//!
//! Like the real ones, they compare a workload with its pods and make requests. They hear what
//! became of those through `set_ready`, `pod_terminating` and `pod_gone`.

mod adoption;
mod daemon_sets;
mod replicas;
mod scale_down;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_engine::model::{Claim, Name, Owner, OwnerKind, Shape, Shared, Uid, Volume};
use ebbtide_engine::{NodeId, Span};
use ebbtide_formats::manifests::{self, Controls, ManifestKey, PodManifest};

use super::context::Context;
use super::pod::{ManagedBy, PodRecord, Slot, SlotKey};

#[derive(Default)]
pub(crate) struct Workloads {
    all: Vec<Workload>,
    by_key: BTreeMap<ManifestKey, usize>,
    daemon_sets: Vec<usize>,
    /// The workloads that need reconciling, and the nodes whose DaemonSet pods do.
    dirty: BTreeSet<usize>,
    dirty_nodes: BTreeSet<Name>,
    requests: VecDeque<Request>,
}

struct Workload {
    spec: manifests::Workload,
    template: Arc<PodManifest>,
    members: BTreeMap<SlotKey, Member>,
    /// It was deleted, or is a Job that is out of retries.
    is_abandoned: bool,
    /// For a DaemonSet that is known only by its pods, the cloud groups where those were.
    seen_in: Option<BTreeSet<usize>>,
    /// Whether some members may be out of date.
    is_rolling: bool,
    ordinals_issued: u64,
    /// How many replicas it wanted and did not have Ready, when it was last reconciled.
    missing: i64,
    /// These count the completions of a Job.
    begun: u32,
    ended: u32,
    failures: u32,
}

struct Member {
    uid: Uid,
    is_up_to_date: bool,
    is_ready: bool,
    is_terminating: bool,
}

pub(crate) enum Request {
    /// A DaemonSet's pod can run on only one node.
    CreatePod {
        slot: Slot,
        only_on: Option<NodeId>,
    },
    DeletePod(Uid),
    SubmitJob(JobSpec),
}

/// A job needs one whole run of its duration.
pub(crate) struct JobSpec {
    pub name: Name,
    pub template: Arc<PodManifest>,
    /// The shape of each of its pods.
    pub shape: Shared<Shape>,
    pub pods: u32,
    pub duration: Span,
    /// The scenario has the default.
    pub retries: Option<u32>,
    /// Its place in a Job manifest, whose completions share their retries.
    pub slot: Option<Slot>,
    /// Each job from the scenario's `workloads` is a Job, so that no other's pod passes for its retry.
    pub is_its_own_owner: bool,
}

/// How long a pod runs before it succeeds, if the scenario says.
fn run_time(ctx: &Context<'_>, manifest: &PodManifest) -> Option<Span> {
    let images = manifest.runtime.images.iter();
    let by_image = images.filter_map(|image| ctx.scenario.settings.image(image).run_time);
    manifest.runtime.duration.or(by_image.max())
}

fn note_endless_job(ctx: &mut Context<'_>) {
    ctx.recorder.notes.add(
        "Some Jobs have no known duration, so they run to the end and are not counted as jobs. \
         Give them the annotation ebbtide.io/duration, or their image a `run_time`.",
    );
}

impl Workload {
    fn active_members(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.is_terminating)
    }

    fn count_missing_replicas(&mut self, ctx: &mut Context<'_>) {
        let Some(&mut desired) = self.spec.controls.scale() else { return };
        let desired = if self.is_abandoned { 0 } else { i64::from(desired) };
        let missing = (desired - self.count_active(|member| member.is_ready) as i64).max(0);
        ctx.recorder.count_missing_replicas(missing - self.missing, ctx.now);
        self.missing = missing;
    }

    fn count_active(&self, chosen: impl Fn(&Member) -> bool) -> usize {
        self.active_members().filter(|member| chosen(member)).count()
    }
}

impl Workloads {
    /// Creates or updates a workload.
    pub(crate) fn apply(
        &mut self,
        ctx: &mut Context<'_>,
        key: &ManifestKey,
        spec: &manifests::Workload,
    ) {
        for setting in &spec.unmodelled {
            ctx.recorder.notes.count_unread(setting);
        }
        let is_job = matches!(spec.controls, Controls::Job { completions: 1.., .. });
        if is_job && run_time(ctx, &spec.template).is_none() {
            note_endless_job(ctx);
        }
        self.put(key, spec.clone());
    }

    /// Returns the workload's index.
    fn put(&mut self, key: &ManifestKey, spec: manifests::Workload) -> usize {
        let mut template = spec.template.clone();
        let kind = match spec.controls {
            Controls::DaemonSet => OwnerKind::DaemonSet,
            Controls::StatefulSet { .. } => OwnerKind::StatefulSet,
            Controls::Job { .. } => OwnerKind::Job,
            _ => OwnerKind::ReplicaSet,
        };
        template.pod.owner = Some(Owner { kind, name: spec.name.clone() });
        if kind == OwnerKind::DaemonSet {
            template.pod.tolerate_as_daemon();
        }
        let index = *self.by_key.entry(key.clone()).or_insert(self.all.len());
        if let Some(workload) = self.all.get_mut(index) {
            if workload.spec.template != spec.template && spec.rollout.is_some() {
                workload.members.values_mut().for_each(|member| member.is_up_to_date = false);
                workload.is_rolling = true;
            }
            workload.spec = spec;
            workload.template = Arc::new(template);
            workload.seen_in = None;
        } else {
            self.daemon_sets.extend((kind == OwnerKind::DaemonSet).then_some(index));
            self.all.push(Workload {
                spec,
                template: Arc::new(template),
                members: BTreeMap::new(),
                is_abandoned: false,
                seen_in: None,
                is_rolling: false,
                ordinals_issued: 0,
                missing: 0,
                begun: 0,
                ended: 0,
                failures: 0,
            });
        }
        self.dirty.insert(index);
        index
    }

    /// A workload that has been deleted stays so.
    pub(crate) fn scale(&mut self, key: &ManifestKey, replicas: u32) {
        if let Some(&index) = self.by_key.get(key)
            && let Some(desired) = self.all[index].spec.controls.scale()
        {
            *desired = replicas;
            self.dirty.insert(index);
        }
    }

    /// Returns whether there was such a workload.
    pub(crate) fn delete(&mut self, key: &ManifestKey) -> bool {
        let Some(index) = self.by_key.remove(key) else { return false };
        self.abandon(index);
        true
    }

    fn abandon(&mut self, index: usize) {
        self.all[index].is_abandoned = true;
        self.dirty.insert(index);
    }

    /// The desired replicas of the slot's workload, if it has a scale.
    pub(crate) fn replicas(&self, slot: &Slot) -> Option<u32> {
        match self.all[slot.workload].spec.controls {
            Controls::Replicas { replicas, .. } | Controls::StatefulSet { replicas, .. } => {
                Some(replicas)
            }
            _ => None,
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !(self.dirty.is_empty() && self.dirty_nodes.is_empty())
    }

    /// Reconciles one workload, and returns whether any needed it. Its requests must be carried out
    /// before the next call.
    pub(crate) fn reconcile_next(&mut self, ctx: &mut Context<'_>) -> bool {
        let Some(index) = self.dirty.pop_first() else { return false };
        self.all[index].count_missing_replicas(ctx);
        let workload = &self.all[index];
        match workload.spec.controls {
            _ if workload.is_abandoned => self.delete_members(ctx, index, usize::MAX, |_| true),
            Controls::Replicas { replicas, .. } => self.reconcile_replicas(ctx, index, replicas),
            Controls::StatefulSet { replicas, in_order, .. } => {
                self.reconcile_stateful_set(index, replicas, in_order)
            }
            Controls::Job { parallelism, completions, retries, .. } => {
                match run_time(ctx, &workload.template) {
                    Some(duration) => {
                        let allowed = completions.min(workload.ended.saturating_add(parallelism));
                        self.begin_completions(index, allowed, retries, duration)
                    }
                    None => self.reconcile_replicas(ctx, index, parallelism.min(completions)),
                }
            }
            _ => self.dirty_nodes.extend(ctx.api.node_names().cloned()),
        }
        true
    }

    pub(crate) fn next_request(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    /// Submits a job for each of a Job's first `allowed` completions that has none yet.
    fn begin_completions(
        &mut self,
        index: usize,
        allowed: u32,
        retries: Option<u32>,
        duration: Span,
    ) {
        while self.all[index].begun < allowed {
            let slot = self.new_slot(index);
            let workload = &mut self.all[index];
            workload.begun += 1;
            self.requests.push_back(Request::SubmitJob(JobSpec {
                name: format!("{}-{}", workload.spec.name, workload.begun).into(),
                template: workload.template.clone(),
                shape: workload.template.pod.shape.clone(),
                pods: 1,
                duration,
                retries,
                slot: Some(slot),
                is_its_own_owner: false,
            }));
        }
    }

    fn new_slot(&mut self, workload: usize) -> Slot {
        self.all[workload].ordinals_issued += 1;
        Slot { workload, key: SlotKey::Ordinal(self.all[workload].ordinals_issued) }
    }

    /// The pod for a slot. A StatefulSet's comes with claims, which outlive it.
    pub(crate) fn new_pod(
        &mut self,
        ctx: &mut Context<'_>,
        slot: Slot,
    ) -> (Box<PodRecord>, Vec<Claim>) {
        let Workload { spec, template, .. } = &self.all[slot.workload];
        let name = match &slot.key {
            SlotKey::Ordinal(ordinal) => format!("{}-{ordinal}", spec.name),
            SlotKey::Node(node) => format!("{}-{node}", spec.name),
        };
        let mut pod = ctx.pod_from(&template.pod, name.into());
        let mut claims = Vec::new();
        for (volume, claim_spec) in &spec.claim_templates {
            let name = Name::from(format!("{volume}-{}", pod.name));
            let mut claim = Claim::default();
            claim.key = Claim::key_of(&pod.namespace, &name);
            claim.uid = ctx.api.new_uid();
            claim.spec = claim_spec.clone();
            claims.push(claim);
            pod.shape = pod.shape.with_rules(|rules| rules.volumes.push(Volume::Claim(name)));
        }
        let runtime = template.runtime.clone();
        self.add_member(&slot, &pod.uid);
        (PodRecord::new(pod, runtime, None, ManagedBy::Workload(slot)), claims)
    }

    pub(crate) fn add_member(&mut self, slot: &Slot, uid: &Uid) {
        let member = Member {
            uid: uid.clone(),
            is_up_to_date: true,
            is_ready: false,
            is_terminating: false,
        };
        self.all[slot.workload].members.insert(slot.key.clone(), member);
    }

    pub(crate) fn set_ready(&mut self, record: &PodRecord) {
        if let Some(member) = self.touch_member(record) {
            member.is_ready = record.pod.ready;
        }
    }

    pub(crate) fn pod_terminating(&mut self, record: &PodRecord) {
        if let Some(member) = self.touch_member(record) {
            member.is_ready = false;
            member.is_terminating = true;
        }
    }

    pub(crate) fn pod_gone(&mut self, record: &PodRecord) {
        if self.touch_member(record).is_some()
            && let Some(slot) = record.slot()
        {
            self.all[slot.workload].members.remove(&slot.key);
        }
    }

    /// Marks the pod's workload for reconciling, unless another pod has its slot by now.
    fn touch_member(&mut self, record: &PodRecord) -> Option<&mut Member> {
        let slot = record.slot()?;
        let member = self.all[slot.workload].members.get_mut(&slot.key);
        let member = member.filter(|member| member.uid == record.pod.uid)?;
        match &slot.key {
            SlotKey::Node(node) => self.dirty_nodes.insert(node.clone()),
            SlotKey::Ordinal(_) => self.dirty.insert(slot.workload),
        };
        Some(member)
    }

    /// Returns a Job's failures so far, or `None` if it is out of `retries` or has been deleted.
    pub(crate) fn count_failure(&mut self, slot: &Slot, retries: u32) -> Option<u32> {
        let workload = &mut self.all[slot.workload];
        workload.failures = workload.failures.saturating_add(1);
        if workload.failures <= retries && !workload.is_abandoned {
            return Some(workload.failures);
        }
        self.abandon(slot.workload);
        None
    }

    pub(crate) fn is_abandoned(&self, slot: &Slot) -> bool {
        self.all[slot.workload].is_abandoned
    }

    pub(crate) fn completion_ended(&mut self, slot: &Slot) {
        self.all[slot.workload].ended += 1;
        self.dirty.insert(slot.workload);
    }
}
