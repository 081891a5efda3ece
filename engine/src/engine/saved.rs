//! An engine at rest.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::agent::AgentMemory;
use crate::executor::ExecutorMemory;
use crate::lifecycle::NodeRecord;
use crate::lookup::Lookup;
use crate::model::{Name, Object, Uid};
use crate::policy::{self, PackingMemory, PackingPolicy, Policies, ThresholdPolicy};
use crate::rollout::{RolloutMemory, Rollouts};
use crate::view::{CloudGroupState, GroupRecord, RecentEvictions, View};
use crate::{Config, Instant, Machines};

/// The objects that an engine has seen and its memory, never its indexes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub objects: Vec<Object>,
    pub memory: Memory,
}

/// All that cannot be worked out again from the objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    config: Arc<Config>,
    is_view_complete: bool,
    last_scan: Option<Instant>,
    next_scan: Option<Instant>,
    next_step: Option<Instant>,
    records: Lookup<Name, NodeRecord>,
    group_records: BTreeMap<Name, GroupRecord>,
    clouds: BTreeMap<Name, CloudGroupState>,
    machines: Machines,
    schedules: Vec<Name>,
    evictions: RecentEvictions,
    released_pods: BTreeSet<Uid>,
    rollouts: RolloutMemory,
    executor: ExecutorMemory,
    agent: AgentMemory,
    threshold: ThresholdPolicy,
    packing: PackingMemory,
}

impl Engine {
    pub fn checkpoint(&self) -> Checkpoint {
        let view = &self.view;
        let memory = Memory {
            config: view.config.clone(),
            is_view_complete: view.is_complete,
            last_scan: view.last_scan,
            next_scan: self.next_scan,
            next_step: self.next_step,
            records: view.records.clone(),
            group_records: view.group_records.clone(),
            clouds: view.clouds.clone(),
            machines: view.machines.clone(),
            schedules: view.schedules.clone(),
            evictions: view.evictions.clone(),
            released_pods: view.released_pods.clone(),
            rollouts: view.rollouts.memory.clone(),
            executor: self.executor.clone(),
            agent: self.agent.clone(),
            threshold: self.policies.threshold.clone(),
            packing: self.policies.packing.memory.clone(),
        };
        Checkpoint { objects: view.cluster.objects().collect(), memory }
    }

    /// An engine that acts as the saved one would have, given the same monotonic clock.
    pub fn restore(Checkpoint { objects, memory }: Checkpoint) -> Self {
        let mut view = View {
            config: memory.config,
            is_complete: memory.is_view_complete,
            last_scan: memory.last_scan,
            records: memory.records,
            group_records: memory.group_records,
            clouds: memory.clouds,
            machines: memory.machines,
            schedules: memory.schedules,
            evictions: memory.evictions,
            released_pods: memory.released_pods,
            rollouts: Rollouts::restore(memory.rollouts),
            ..View::default()
        };
        for object in objects {
            view.cluster.put(object);
        }
        for (name, record) in view.records.sorted() {
            if let Some(node) = view.cluster.node_mut(name) {
                node.assume_drivers(record.drivers.clone());
            }
        }
        view.rebuild_indexes(policy::rules(&view.config));
        let packing = PackingPolicy::restore(memory.packing);
        let mut engine = Self {
            view,
            policies: Policies { threshold: memory.threshold, packing },
            executor: memory.executor,
            agent: memory.agent,
            next_scan: memory.next_scan,
            next_step: memory.next_step,
        };
        engine.rebuild_policies();
        engine
    }
}
