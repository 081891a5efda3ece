//! Which pods a ReplicaSet deletes first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, PodPhase, Uid};

use super::World;
use super::pods::{PodState, Stage};
use super::sets::Member;
use crate::chance::Stream;
use crate::scenario::Ties;

/// The lowest goes first. The fields are the ReplicaSet controller's rules, in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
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
    lot: u64,
}

impl World<'_> {
    /// Deletes up to `count` of the `chosen` members.
    pub(super) fn delete_members(
        &mut self,
        set: usize,
        count: usize,
        chosen: impl Fn(&Member) -> bool,
    ) {
        if count == 0 {
            return;
        }
        let members =
            self.staying(set).filter_map(|member| Some((member, self.pods.get(&member.uid)?)));
        let members = Vec::from_iter(members);
        let mut replicas: BTreeMap<Option<&Name>, usize> = BTreeMap::new();
        for (_, state) in &members {
            *replicas.entry(state.pod.node.as_ref()).or_default() += 1;
        }
        let is_random = self.scenario.settings.scheduler.ties == Ties::Random;
        let purpose = format!("scale-in at {}", self.now.millis());
        let mut lots = Stream::new(self.scenario.seed, &purpose, &self.sets.all[set].spec.name);
        let ranked = members.iter().enumerate().filter(|(_, (member, _))| chosen(member));
        let ranked = ranked.map(|(position, (member, state))| {
            let rank = Rank {
                has_node: state.pod.node.is_some(),
                is_running: state.pod.phase == PodPhase::Running,
                is_ready: member.ready,
                deletion_cost: state.runtime.deletion_cost,
                replicas_on_node: Reverse(replicas[&state.pod.node.as_ref()]),
                age: self.logarithmic_age(state),
                lot: if is_random { lots.bits() } else { !(position as u64) },
            };
            (rank, member.uid.clone())
        });
        let mut ranked: Vec<(Rank, Uid)> = ranked.collect();
        ranked.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (_, uid) in ranked.iter().take(count) {
            self.delete_pod(uid);
        }
    }

    fn logarithmic_age(&self, state: &PodState) -> u32 {
        let now = self.clock().wall;
        let since = match state.stage {
            Stage::Running { .. } => state.pod.started,
            _ => state.pod.created,
        };
        let nanoseconds = i128::from((now - since.unwrap_or(now)).millis()) * 1_000_000;
        nanoseconds.max(1).ilog2()
    }
}
