//! Saves an engine as a checkpoint, and restores one.

use super::Engine;
use crate::checkpoint::{Checkpoint, Memory, Store};
use crate::policy::{self, PackingPolicy, Policies};
use crate::rollout::Rollouts;
use crate::view::View;

impl Engine {
    pub fn checkpoint(&self) -> Checkpoint {
        let view = &self.view;
        let memory = Memory {
            config: view.config.clone(),
            is_view_complete: view.is_complete,
            last_scan: view.last_scan,
            next_scan: self.next_scan,
            next_step: self.next_step,
            records: view.records.store(),
            group_records: view.group_records.store(),
            clouds: view.clouds.store(),
            machines: view.machines.store(),
            schedules: view.schedules.clone(),
            evictions: view.evictions.store(),
            released_pods: view.released_pods.clone(),
            rollouts: view.rollouts.memory.store(),
            executor: self.executor.store(),
            agent: self.agent.store(),
            threshold: self.policies.threshold.store(),
            packing: self.policies.packing.memory.store(),
        };
        Checkpoint { objects: view.cluster.objects().collect(), memory }
    }

    /// An engine that acts as the saved one would have, given the same monotonic clock.
    pub fn restore(Checkpoint { objects, memory }: Checkpoint) -> Self {
        let mut view = View {
            config: memory.config,
            is_complete: memory.is_view_complete,
            last_scan: memory.last_scan,
            records: Store::restore(memory.records),
            group_records: Store::restore(memory.group_records),
            clouds: Store::restore(memory.clouds),
            machines: Store::restore(memory.machines),
            schedules: memory.schedules,
            evictions: Store::restore(memory.evictions),
            released_pods: memory.released_pods,
            rollouts: Rollouts::restore(Store::restore(memory.rollouts)),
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
        let packing = PackingPolicy::restore(Store::restore(memory.packing));
        let mut engine = Self {
            view,
            policies: Policies { threshold: Store::restore(memory.threshold), packing },
            executor: Store::restore(memory.executor),
            agent: Store::restore(memory.agent),
            next_scan: memory.next_scan,
            next_step: memory.next_step,
        };
        engine.rebuild_policies();
        engine
    }
}
