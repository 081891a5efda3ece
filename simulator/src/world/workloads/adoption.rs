//! Finding the controller of a pod that comes from a manifest.

use std::sync::Arc;

use ebbtide_engine::Span;
use ebbtide_engine::model::OwnerKind;
use ebbtide_formats::manifests::{self, Controls, ManifestKey, PodManifest};

use super::{JobSpec, Workloads, note_endless_job, run_time};
use crate::world::context::Context;
use crate::world::pod::{ManagedBy, Slot, SlotKey};

impl Workloads {
    /// Returns what will replace the pod, and its job if it runs to completion in a known time.
    pub(crate) fn adopt(
        &mut self,
        ctx: &mut Context<'_>,
        manifest: &PodManifest,
        is_terminating: bool,
    ) -> (ManagedBy, Option<JobSpec>) {
        let slot = self.find_slot(ctx, manifest);
        if let Some(slot) = &slot {
            self.add_member(slot, &manifest.pod.uid);
        }
        let owner = manifest.pod.owner.as_ref().map(|owner| owner.kind);
        let runs_to_completion =
            matches!(owner, None | Some(OwnerKind::Job | OwnerKind::Other)) && !is_terminating;
        let of_workload = || run_time(ctx, &self.all[slot.as_ref()?.workload].template);
        let duration = run_time(ctx, manifest).or_else(of_workload).filter(|_| runs_to_completion);
        if duration.is_none() && owner == Some(OwnerKind::Job) && !is_terminating {
            note_endless_job(ctx);
        }
        let job = duration.map(|duration| self.job_of(ctx, manifest, duration, slot.clone()));
        let managed_by = match (slot, owner) {
            (Some(slot), _) => ManagedBy::Workload(slot),
            (None, None | Some(OwnerKind::Node | OwnerKind::DaemonSet | OwnerKind::Revision)) => {
                ManagedBy::Nothing
            }
            (None, Some(_)) if job.is_some() || is_terminating => ManagedBy::Nothing,
            (None, Some(_)) => ManagedBy::Unknown,
        };
        (managed_by, job)
    }

    /// A pod that was running at the start has only the rest of its duration to go.
    fn job_of(
        &mut self,
        ctx: &Context<'_>,
        manifest: &PodManifest,
        duration: Span,
        slot: Option<Slot>,
    ) -> JobSpec {
        let pod = &manifest.pod;
        let done = pod.started.map_or(Span::ZERO, |started| ctx.wall_time() - started);
        let mut retries = pod.owner.is_none().then_some(0);
        if let Some(slot) = &slot {
            let workload = &mut self.all[slot.workload];
            workload.begun += 1;
            if let Controls::Job { retries: limit, .. } = workload.spec.controls {
                retries = limit;
            }
        }
        JobSpec {
            name: pod.name.clone(),
            template: Arc::new(manifest.clone()),
            shape: pod.shape.clone(),
            pods: 1,
            duration: (duration - done.max(Span::ZERO)).max(Span::ZERO),
            retries,
            slot,
            is_its_own_owner: false,
        }
    }

    /// The pod's place in the workload that owns it, if the scenario has that workload.
    fn find_slot(&mut self, ctx: &Context<'_>, manifest: &PodManifest) -> Option<Slot> {
        let pod = &manifest.pod;
        let owner = pod.owner.as_ref()?;
        let find = |kind, name: &str| {
            self.by_key.get(&ManifestKey::new(kind, &pod.namespace, name)).copied()
        };
        let split_suffix = |name| str::rsplit_once(name, '-');
        let slot = match owner.kind {
            OwnerKind::DaemonSet | OwnerKind::Revision => {
                let node = pod.node.clone()?;
                let is_extended = || ctx.api.cluster.daemons().any(|daemon| daemon.has_member(pod));
                let workload = match find("DaemonSet", &owner.name) {
                    None if is_extended() => return None,
                    known => known.unwrap_or_else(|| self.infer_daemon_set(manifest)),
                };
                let group = ctx.api.node_groups[&node];
                if let Some(groups) = &mut self.all[workload].seen_in
                    && group != ctx.ungrouped()
                {
                    groups.insert(group);
                }
                Slot { workload, key: SlotKey::Node(node) }
            }
            OwnerKind::StatefulSet => {
                let key = SlotKey::Ordinal(split_suffix(&pod.name)?.1.parse().ok()?);
                Slot { workload: find("StatefulSet", &owner.name)?, key }
            }
            OwnerKind::Job => self.new_slot(find("Job", &owner.name)?),
            OwnerKind::ReplicaSet => {
                let workload = find("ReplicaSet", &owner.name)
                    .or_else(|| find("Deployment", split_suffix(&owner.name)?.0))
                    .or_else(|| find("Deployment", &owner.name))?;
                self.new_slot(workload)
            }
            _ => return None,
        };
        (!self.all[slot.workload].members.contains_key(&slot.key)).then_some(slot)
    }

    /// A dump of nodes and pods alone still shows which daemons a new node will get.
    fn infer_daemon_set(&mut self, example: &PodManifest) -> usize {
        let mut spec = manifests::Workload::default();
        spec.namespace = example.pod.namespace.clone();
        spec.name = example.pod.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default();
        spec.template = example.clone();
        // The example's node affinity only pins it to its own node.
        spec.template.pod.shape = example.pod.shape.with_node_rules(|rules| rules.required = None);
        let index = self.put(&ManifestKey::new("DaemonSet", &spec.namespace, &spec.name), spec);
        self.all[index].seen_in = Some([].into());
        index
    }
}
