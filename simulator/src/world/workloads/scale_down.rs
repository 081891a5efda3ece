//! Which pods a ReplicaSet deletes first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Name, PodPhase};

use super::{Member, Request, Workloads};
use crate::chance::Stream;
use crate::scenario::Ties;
use crate::world::context::Context;
use crate::world::pod::PodRecord;

/// The lowest goes first. The fields are the ReplicaSet controller's rules, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_node: bool,
    is_running: bool,
    is_ready: bool,
    deletion_cost: i32,
    /// Of the same Deployment. They are counted once, and not again after each deletion.
    replicas_on_node: Reverse<usize>,
    /// The logarithm of its time as Ready, or else of its age.
    age: u32,
    /// The controller goes by UID, which is random. Under `ties: oldest` the oldest pod stays.
    tie_break: u64,
}

impl Workloads {
    /// Asks for the deletion of up to `count` of the `chosen` members, which then count as terminating.
    pub(super) fn delete_members(
        &mut self,
        ctx: &Context<'_>,
        index: usize,
        count: usize,
        chosen: impl Fn(&Member) -> bool,
    ) {
        if count == 0 {
            return;
        }
        let workload = &mut self.all[index];
        let active = workload.members.values_mut().filter(|member| !member.is_terminating);
        let active = Vec::from_iter(
            active.filter_map(|member| Some((ctx.api.pods.get(&member.uid)?, member))),
        );
        let mut replicas: BTreeMap<Option<&Name>, usize> = BTreeMap::new();
        for &(record, _) in &active {
            *replicas.entry(record.pod.node.as_ref()).or_default() += 1;
        }
        let is_random = ctx.scenario.settings.scheduler.ties == Ties::Random;
        let purpose = format!("scale-in at {}", ctx.now.millis());
        let mut chance = Stream::new(ctx.scenario.seed, &purpose, &workload.spec.name);
        let candidates = active.into_iter().enumerate().filter(|(_, (_, member))| chosen(member));
        let mut ranked = Vec::from_iter(candidates.map(|(position, (record, member))| {
            let rank = Rank {
                has_node: record.pod.node.is_some(),
                is_running: record.pod.phase == PodPhase::Running,
                is_ready: member.is_ready,
                deletion_cost: record.runtime.deletion_cost,
                replicas_on_node: Reverse(replicas[&record.pod.node.as_ref()]),
                age: logarithmic_age(record, ctx.wall_time()),
                tie_break: if is_random { chance.bits() } else { !(position as u64) },
            };
            (rank, member)
        }));
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        for (_, member) in ranked.into_iter().take(count) {
            member.is_terminating = true;
            self.requests.push_back(Request::DeletePod(member.uid.clone()));
        }
    }
}

fn logarithmic_age(record: &PodRecord, now: WallTime) -> u32 {
    let since = if record.is_running() { record.pod.started } else { record.pod.created };
    let nanoseconds = i128::from((now - since.unwrap_or(now)).millis()) * 1_000_000;
    nanoseconds.max(1).ilog2()
}
