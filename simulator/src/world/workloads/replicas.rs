//! Keeping the replicas of Deployments, ReplicaSets and StatefulSets, and rolling them.

use ebbtide_formats::manifests::Rollout;

use super::{Member, Request, Workloads};
use crate::world::context::Context;
use crate::world::pod::{Slot, SlotKey};

fn is_outdated(member: &Member) -> bool {
    !member.is_up_to_date
}

impl Workloads {
    pub(super) fn reconcile_replicas(&mut self, ctx: &Context<'_>, index: usize, replicas: u32) {
        let desired = replicas as usize;
        let current = self.all[index].count_active(|member| member.is_up_to_date);
        let surplus = current.saturating_sub(desired);
        self.delete_members(ctx, index, surplus, |member| member.is_up_to_date);
        let mut missing = desired.saturating_sub(current);
        if self.all[index].members.values().any(is_outdated) {
            missing = missing.min(self.scale_down_old_replicas(ctx, index, replicas));
        }
        for _ in 0..missing {
            let slot = self.new_slot(index);
            self.requests.push_back(Request::CreatePod { slot, only_on: None });
        }
    }

    /// One step of a Deployment's rollout. Returns how many new pods `maxSurge` allows.
    fn scale_down_old_replicas(&mut self, ctx: &Context<'_>, index: usize, replicas: u32) -> usize {
        let Some(Rollout { max_surge, max_unavailable, recreate: false, .. }) =
            self.all[index].spec.rollout
        else {
            self.delete_members(ctx, index, usize::MAX, is_outdated);
            return 0;
        };
        let surge = max_surge.rounded_up(replicas);
        let unavailable = max_unavailable.rounded_down(replicas).max(u32::from(surge == 0));
        let must_stay = replicas.saturating_sub(unavailable) as usize;
        let old_or_ready =
            self.all[index].count_active(|member| member.is_ready || is_outdated(member));
        self.delete_members(ctx, index, old_or_ready.saturating_sub(must_stay), is_outdated);
        (replicas as usize + surge as usize).saturating_sub(self.all[index].count_active(|_| true))
    }

    pub(super) fn reconcile_stateful_set(&mut self, index: usize, replicas: u32, in_order: bool) {
        let members = &self.all[index].members;
        let mut are_all_ready = true;
        for key in (0..replicas.into()).map(SlotKey::Ordinal) {
            let member = members.get(&key);
            are_all_ready &= member.is_some_and(|member| member.is_ready);
            if member.is_none() {
                let slot = Slot { workload: index, key };
                self.requests.push_back(Request::CreatePod { slot, only_on: None });
            }
            if in_order && !are_all_ready {
                return;
            }
        }
        let surplus = members.range(SlotKey::Ordinal(replicas.into())..).rev();
        let surplus = surplus.map(|(_, member)| member).take(if in_order { 1 } else { usize::MAX });
        let mut to_delete = Vec::from_iter(surplus);
        if to_delete.is_empty() && are_all_ready {
            to_delete.extend(members.values().rfind(|member| is_outdated(member)));
        }
        self.requests.extend(to_delete.iter().map(|member| Request::DeletePod(member.uid.clone())));
    }
}
