//! The built-in controllers: Deployments, StatefulSets and Jobs here, DaemonSets in their own file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Claim, Name, Owner, OwnerKind, Uid, Volume};
use ebbtide_engine::{NodeId, Span};
use ebbtide_formats::manifests::{Controls, ManifestKey, PodManifest, Rollout, Workload};

use super::World;
use super::pods::Keeper;

/// A pod's place in a set.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub set: usize,
    pub slot: Slot,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Number(u64),
    Node(Name),
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub uid: Uid,
    pub up_to_date: bool,
    pub ready: bool,
    pub leaving: bool,
}

pub(super) struct Set {
    pub spec: Workload,
    pub template: Arc<PodManifest>,
    pub members: BTreeMap<Slot, Member>,
    /// Deleted, or a Job that is out of retries.
    pub abandoned: bool,
    /// For a DaemonSet known only by its pods: the meters of the groups where they were.
    pub seen_in: Option<BTreeSet<usize>>,
    /// Whether some members may be out of date.
    pub rolling: bool,
    pub slots_issued: u64,
    /// Of a Job's completions.
    pub begun: u32,
    ended: u32,
    failures: u32,
}

#[derive(Default)]
pub(super) struct Sets {
    pub all: Vec<Set>,
    pub by_key: BTreeMap<ManifestKey, usize>,
    pub daemon_sets: Vec<usize>,
    stale: BTreeSet<usize>,
    /// Nodes whose daemon pods need a look.
    pub stale_nodes: BTreeSet<Name>,
}

impl Sets {
    /// Creates or updates a set, and returns its position.
    pub(super) fn put(&mut self, key: &ManifestKey, spec: Workload) -> usize {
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
        let position = *self.by_key.entry(key.clone()).or_insert(self.all.len());
        if let Some(set) = self.all.get_mut(position) {
            if set.spec.template != spec.template && spec.rollout.is_some() {
                set.members.values_mut().for_each(|member| member.up_to_date = false);
                set.rolling = true;
            }
            (set.spec, set.template, set.seen_in) = (spec, Arc::new(template), None);
        } else {
            self.daemon_sets.extend((kind == OwnerKind::DaemonSet).then_some(position));
            self.all.push(Set {
                spec,
                template: Arc::new(template),
                members: BTreeMap::new(),
                abandoned: false,
                seen_in: None,
                rolling: false,
                slots_issued: 0,
                begun: 0,
                ended: 0,
                failures: 0,
            });
        }
        self.stale.insert(position);
        position
    }

    /// Whether there was such a set.
    pub(super) fn delete(&mut self, key: &ManifestKey) -> bool {
        self.by_key.remove(key).map(|position| self.abandon(position)).is_some()
    }

    fn abandon(&mut self, position: usize) {
        self.all[position].abandoned = true;
        self.stale.insert(position);
    }

    pub(super) fn has_work(&self) -> bool {
        !(self.stale.is_empty() && self.stale_nodes.is_empty())
    }

    pub(super) fn new_seat(&mut self, set: usize) -> Seat {
        self.all[set].slots_issued += 1;
        Seat { set, slot: Slot::Number(self.all[set].slots_issued) }
    }

    pub(super) fn seat_member(&mut self, seat: &Seat, uid: &Uid) {
        let member = Member { uid: uid.clone(), up_to_date: true, ready: false, leaving: false };
        self.all[seat.set].members.insert(seat.slot.clone(), member);
    }

    pub(super) fn set_readiness(&mut self, seat: &Seat, uid: &Uid, is_ready: bool) {
        self.member(seat, uid).into_iter().for_each(|member| member.ready = is_ready);
    }

    pub(super) fn member_is_leaving(&mut self, seat: &Seat, uid: &Uid) {
        self.member(seat, uid)
            .into_iter()
            .for_each(|member| (member.ready, member.leaving) = (false, true));
    }

    pub(super) fn member_is_gone(&mut self, seat: &Seat, uid: &Uid) {
        if self.member(seat, uid).is_some() {
            self.all[seat.set].members.remove(&seat.slot);
        }
    }

    /// The member, unless another pod has its seat by now. Its set gets another look.
    fn member(&mut self, seat: &Seat, uid: &Uid) -> Option<&mut Member> {
        let member =
            self.all[seat.set].members.get_mut(&seat.slot).filter(|member| member.uid == *uid)?;
        if let Slot::Node(node) = &seat.slot {
            self.stale_nodes.insert(node.clone());
        } else {
            self.stale.insert(seat.set);
        }
        Some(member)
    }

    /// Returns the Job's failures so far; past `retries`, or once it is deleted, more than any limit.
    pub(super) fn count_failure(&mut self, seat: &Seat, retries: u32) -> u32 {
        let set = &mut self.all[seat.set];
        set.failures = set.failures.saturating_add(1);
        if set.failures <= retries && !set.abandoned {
            return set.failures;
        }
        self.abandon(seat.set);
        u32::MAX
    }

    pub(super) fn is_abandoned(&self, seat: &Seat) -> bool {
        self.all[seat.set].abandoned
    }

    pub(super) fn completion_ended(&mut self, seat: &Seat) {
        self.all[seat.set].ended += 1;
        self.stale.insert(seat.set);
    }
}

impl World<'_> {
    pub(super) fn reconcile_sets(&mut self) {
        while !self.has_too_many_pods()
            && let Some(position) = self.sets.stale.pop_first()
        {
            let set = &self.sets.all[position];
            match set.spec.controls {
                _ if set.abandoned => self.delete_members(position, usize::MAX, |_| true),
                Controls::Replicas { replicas, .. } => self.keep_replicas(position, replicas),
                Controls::StatefulSet { replicas, in_order, .. } => {
                    self.keep_ordinals(position, replicas, in_order)
                }
                Controls::Job { parallelism, completions, retries, .. } => match self
                    .run_time(&set.template)
                {
                    Some(duration) => {
                        self.keep_job_going(position, parallelism, completions, retries, duration)
                    }
                    None => self.keep_replicas(position, parallelism.min(completions)),
                },
                _ => self.sets.stale_nodes.extend(self.nodes.keys().cloned()),
            }
        }
        self.reconcile_daemon_sets();
    }

    /// How long a pod runs before it succeeds, if the scenario says.
    pub(super) fn run_time(&self, manifest: &PodManifest) -> Option<Span> {
        let by_image =
            manifest.runtime.images.iter().filter_map(|i| self.scenario.settings.image(i).run_time);
        manifest.runtime.duration.or(by_image.max())
    }

    pub(super) fn create_member(&mut self, seat: Seat, only_on: Option<NodeId>) {
        let set = &self.sets.all[seat.set];
        let name = match &seat.slot {
            Slot::Number(number) => format!("{}-{number}", set.spec.name),
            Slot::Node(node) => format!("{}-{node}", set.spec.name),
        };
        let template = set.template.clone();
        let claim_templates = set.spec.claim_templates.clone();
        let mut pod = self.pod_from(&template.pod, name.into());
        // A StatefulSet's pod has claims of its own, which outlive it.
        for (volume, spec) in claim_templates {
            let name = Name::from(format!("{volume}-{}", pod.name));
            let mut claim = Claim::default();
            (claim.key, claim.uid, claim.spec) =
                (Claim::key_of(&pod.namespace, &name), self.new_uid(), spec);
            self.create_claim(claim);
            pod.shape = pod.shape.with_rules(|rules| rules.volumes.push(Volume::Claim(name)));
        }
        self.sets.seat_member(&seat, &pod.uid);
        self.create_pod(pod, template.runtime.clone(), only_on, None, Keeper::Set(seat));
    }

    pub(super) fn staying(&self, set: usize) -> impl Iterator<Item = &Member> {
        self.sets.all[set].members.values().filter(|member| !member.leaving)
    }

    pub(super) fn count_members(&self, set: usize, chosen: impl Fn(&Member) -> bool) -> usize {
        self.staying(set).filter(|member| chosen(member)).count()
    }

    fn keep_replicas(&mut self, set: usize, replicas: u32) {
        let wanted = replicas as usize;
        let current = self.count_members(set, |member| member.up_to_date);
        self.delete_members(set, current.saturating_sub(wanted), |member| member.up_to_date);
        let mut missing = wanted.saturating_sub(current);
        if self.sets.all[set].members.values().any(|member| !member.up_to_date) {
            missing = missing.min(self.retire_old_replicas(set, replicas));
        }
        for _ in 0..missing {
            let seat = self.sets.new_seat(set);
            self.create_member(seat, None);
        }
    }

    /// One step of a Deployment's rollout. Returns how many new pods there is room for.
    fn retire_old_replicas(&mut self, set: usize, replicas: u32) -> usize {
        let Some(Rollout { max_surge, max_unavailable, recreate: false, .. }) =
            self.sets.all[set].spec.rollout
        else {
            self.delete_members(set, usize::MAX, |member| !member.up_to_date);
            return 0;
        };
        let surge = max_surge.rounded_up(replicas);
        let unavailable = max_unavailable.rounded_down(replicas).max(u32::from(surge == 0));
        let must_stay = replicas.saturating_sub(unavailable) as usize;
        let old_or_ready = self.count_members(set, |member| member.ready || !member.up_to_date);
        self.delete_members(set, old_or_ready.saturating_sub(must_stay), |member| {
            !member.up_to_date
        });
        (replicas as usize + surge as usize).saturating_sub(self.count_members(set, |_| true))
    }

    fn keep_ordinals(&mut self, set: usize, replicas: u32, in_order: bool) {
        let mut all_ready = true;
        for slot in (0..replicas.into()).map(Slot::Number) {
            let member = self.sets.all[set].members.get(&slot);
            all_ready &= member.is_some_and(|member| member.ready);
            if member.is_none() {
                self.create_member(Seat { set, slot }, None);
            }
            if in_order && !all_ready {
                return;
            }
        }
        let members = &self.sets.all[set].members;
        let surplus =
            members.range(Slot::Number(replicas.into())..).rev().map(|(_, member)| member);
        let mut doomed: Vec<Uid> = surplus.map(|member| member.uid.clone()).collect();
        doomed.truncate(if in_order { 1 } else { usize::MAX });
        if doomed.is_empty() && all_ready {
            doomed
                .extend(members.values().rfind(|member| !member.up_to_date).map(|m| m.uid.clone()));
        }
        for uid in doomed {
            self.delete_pod(&uid);
        }
    }

    fn keep_job_going(
        &mut self,
        set: usize,
        parallelism: u32,
        completions: u32,
        retries: Option<u32>,
        duration: Span,
    ) {
        while let Set { begun, ended, ref template, ref spec, .. } = self.sets.all[set]
            && begun < completions
            && begun - ended < parallelism
        {
            let name = format!("{}-{}", spec.name, begun + 1).into();
            let mut job =
                self.new_job(name, template.clone(), template.pod.shape.clone(), duration);
            job.retries = retries.unwrap_or(job.retries);
            job.seat = Some(self.sets.new_seat(set));
            self.sets.all[set].begun += 1;
            self.run_job(job);
        }
    }
}
