//! The [`Cloud`] trait, in terms of Machines and their owners.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Mutex;

use crate::{Cloud, Group};
use async_trait::async_trait;
use ebbtide_engine::model::Name;
use ebbtide_engine::{Span, WallTime};
use ebbtide_kube::Api;
use ebbtide_remote::{Effect, Fault, lock, wall_time};

use crate::cluster_api::management::Management;
use crate::cluster_api::names::GroupName;
use crate::cluster_api::resources::Machine;
use crate::cluster_api::snapshot::Snapshot;

/// No write that was to follow a mark can still be on its way after this long.
const MARK_IS_ABANDONED_AFTER: Span = Span::from_secs(120);
/// Beyond this many terminated machines, the oldest is forgotten.
const MAX_REMEMBERED: usize = 1000;

pub struct ClusterApi {
    management: Management,
    /// The provider IDs that this process has tried to terminate. Once a Machine has gone, nothing else
    /// tells its Node from a foreign one.
    terminated: Mutex<VecDeque<Name>>,
    /// The groups that had an abandoned mark when they were last read.
    with_abandoned_marks: Mutex<BTreeSet<Name>>,
}

fn abandoned_marks(group: &Snapshot) -> Vec<&Machine> {
    let deadline = wall_time() + (Span::ZERO - MARK_IS_ABANDONED_AFTER);
    let is_old = |time: WallTime| time < deadline;
    group.idle_marks().filter(|machine| machine.marked_at().is_some_and(is_old)).collect()
}

fn changed() -> Fault {
    Fault::new(Effect::Deferred, "the group changed while it was being read")
}

impl ClusterApi {
    /// `api` leads to the cluster that holds the Machines, and its permit governs the writes.
    pub fn new(api: Api) -> Self {
        Self {
            management: Management(api),
            terminated: Mutex::default(),
            with_abandoned_marks: Mutex::default(),
        }
    }

    async fn read(&self, group: &Group) -> Result<Snapshot, Fault> {
        let name = &group.report.name;
        let found = self.management.read(Vec::from_iter(GroupName::parse(name))).await?.pop();
        found
            .flatten()
            .ok_or_else(|| Fault::refused(format_args!("there is no cloud group {name}")))
    }

    /// Reads the group again, for a write that was decided at its size in `group`.
    async fn read_unchanged(&self, group: &Group) -> Result<Snapshot, Fault> {
        let snapshot = self.read(group).await?;
        if snapshot.replicas() == group.report.desired { Ok(snapshot) } else { Err(changed()) }
    }

    async fn shrink(
        &self,
        group: &Group,
        seen: &Snapshot,
        victims: &[&Machine],
    ) -> Result<(), Fault> {
        seen.check_marks(victims)?;
        let fault = match self.mark_only(seen, victims).await {
            // A mark ends nothing by itself, even if it went through.
            Err(fault) => fault.of_a_read(),
            Ok(()) => {
                let replicas = seen.replicas().saturating_sub(victims.len() as u32);
                match self.management.scale(seen, replicas).await {
                    Err(fault) if fault.effect != Effect::Unknown => fault,
                    // If it went through, Cluster API needs the marks to pick its victims.
                    outcome => return outcome,
                }
            }
        };
        match self.take_back_marks(group).await {
            Ok(()) => Err(fault),
            Err(cause) => Err(fault.with_advice(format_args!("a mark stays for now: {cause}"))),
        }
    }

    async fn mark_only(&self, seen: &Snapshot, victims: &[&Machine]) -> Result<(), Fault> {
        for leftover in seen.idle_marks().filter(|machine| !machine.is_among(victims)) {
            self.management.unmark(seen, leftover).await?;
        }
        // Our mark is renewed so that it does not look abandoned. Someone else's mark is left as it is.
        for victim in victims.iter().filter(|v| !v.is_marked() || v.marked_at().is_some()) {
            self.management.mark(seen, victim).await?;
        }
        Ok(())
    }

    /// Reads the group again first, since what failed this attempt may be an earlier one that landed late.
    async fn take_back_marks(&self, group: &Group) -> Result<(), Fault> {
        let now = self.read(group).await?;
        if now.replicas() < group.report.desired {
            return Ok(());
        }
        for machine in Vec::from_iter(now.idle_marks()) {
            self.management.unmark(&now, machine).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Cloud for ClusterApi {
    fn name(&self) -> &'static str {
        "clusterapi"
    }

    fn whereabouts(&self) -> String {
        format!(
            "a MachineDeployment, MachineSet or MachinePool at {}; expected KIND/NAMESPACE/NAME, and check --clusterapi-kubeconfig",
            self.management.0.url()
        )
    }

    async fn describe(&self, names: &[Name]) -> Result<Vec<Group>, Fault> {
        let (names, parsed): (Vec<_>, Vec<_>) =
            names.iter().filter_map(|name| Some((name, GroupName::parse(name)?))).unzip();
        let snapshots = self.management.read(parsed).await?;
        let mut groups = Vec::new();
        for (name, snapshot) in names.into_iter().zip(snapshots) {
            let Some(snapshot) = snapshot else { continue };
            if !abandoned_marks(&snapshot).is_empty() {
                lock(&self.with_abandoned_marks).insert(name.clone());
            }
            groups.push(snapshot.group(name));
        }
        Ok(groups)
    }

    async fn grow(&self, group: &Group, to: u32, _token: u128) -> Result<(), Fault> {
        let seen = self.read_unchanged(group).await?;
        if seen.marks_are_due() {
            // A higher size would now keep a Machine whose Node has been deleted.
            let cause = "Cluster API has yet to delete a removed Machine; if that lasts, check its controllers";
            return Err(Fault::new(Effect::Deferred, cause));
        }
        self.management.scale(&seen, to).await
    }

    async fn cancel(&self, group: &Group, to: u32) -> Result<(), Fault> {
        let seen = self.read_unchanged(group).await?;
        seen.check_shrinking()?;
        let mut victims = Vec::from_iter(seen.machines.iter().filter(|m| !m.is_launched()));
        victims.sort_by_key(|machine| (!machine.is_marked(), machine.failure().is_none()));
        let count = seen.replicas().saturating_sub(to) as usize;
        self.shrink(group, &seen, victims.get(..count).ok_or_else(changed)?).await
    }

    async fn terminate(&self, group: &Group, provider_id: &str) -> Result<(), Fault> {
        let seen = self.read_unchanged(group).await?;
        seen.check_shrinking()?;
        let victim = seen.machines.iter().find(|machine| machine.provider_id() == provider_id);
        let victim = victim.ok_or_else(changed)?;
        {
            let mut terminated = lock(&self.terminated);
            terminated.truncate(MAX_REMEMBERED - 1);
            terminated.push_front(provider_id.into());
        }
        self.shrink(group, &seen, &[victim]).await
    }

    async fn has_ended(&self, group: &Group, provider_id: &str) -> Result<bool, Fault> {
        let seen = self.read(group).await?;
        let has_gone = seen.machines.iter().all(|machine| machine.provider_id() != provider_id);
        Ok(seen.is_ending(provider_id)
            || has_gone && lock(&self.terminated).iter().any(|id| id == provider_id))
    }

    /// A mark that a crash left behind would get a busy node deleted at someone else's scale-down.
    async fn reconcile(&self, group: &Group, _joined: &BTreeSet<Name>) -> Result<(), Fault> {
        if lock(&self.with_abandoned_marks).remove(&group.report.name) {
            let seen = self.read(group).await?;
            for machine in abandoned_marks(&seen) {
                self.management.unmark(&seen, machine).await?;
            }
        }
        Ok(())
    }
}
