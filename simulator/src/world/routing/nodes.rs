//! A node's life, from actor to actor: it joins, changes, is interrupted, and is deleted.

use std::sync::Arc;

use ebbtide_engine::Instant;
use ebbtide_engine::model::{Name, Node, NoticeKind, Object, ObjectKey, Taint, TaintEffect};

use crate::scenario::{AutoscalerKind, Fate};
use crate::world::World;
use crate::world::cloud::{Joining, MachineEnd};
use crate::world::events::WorldEvent;
use crate::world::faults::Injected;
use crate::world::pod::Disruption;

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

impl World<'_> {
    /// Adds each group's `initial` machines, which are running at the start.
    pub(super) fn start_cloud(&mut self) {
        for (group, spec) in self.ctx.scenario.machines.iter().enumerate() {
            for _ in 0..spec.initial {
                if let Some(joining) = self.cloud.launch_initial(&mut self.ctx, group) {
                    self.join(joining);
                }
            }
            self.cloud.start_group(&mut self.ctx, group);
        }
    }

    pub(super) fn finish_boot(&mut self, group: usize, name: Name, replaces: Option<Instant>) {
        if !self.cloud.groups()[group].is_unjoined(&name) {
            return;
        }
        let joining = self.cloud.finish_boot(&mut self.ctx, group, name, replaces);
        let is_lost = joining.is_none();
        if let Some(joining) = joining {
            self.join(joining);
        }
        // Only packing needs to know which machines have joined.
        if is_lost || self.ctx.is_packed(group) {
            self.watchers.controller.read_cloud_group(&mut self.ctx, &mut self.cloud, group);
        }
    }

    fn join(&mut self, Joining { node, drivers, driver_delay }: Joining) {
        let name = node.name.clone();
        self.store_node(node);
        let client = &mut self.ctx.client(&mut self.watchers);
        self.storage.install_drivers(client, name, &drivers, driver_delay);
    }

    /// Returns whether there is such a node.
    pub(super) fn update_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) -> bool {
        let Some(mut node) = self.ctx.api.node(name).map(|node| Node::clone(node)) else {
            return false;
        };
        self.cloud.count_node(&node, -1);
        change(&mut node);
        self.store_node(node);
        true
    }

    pub(super) fn store_node(&mut self, node: Node) {
        let node = Arc::new(node);
        self.client().store(Object::Node(node.clone()));
        self.cloud.count_node(&node, 1);
        self.workloads.node_changed(&node.name);
        self.watchers.scheduler.node_changed(&self.ctx.api.cluster, &node.name);
        if self.kubelets.node_changed(&node, self.ctx.now) {
            for uid in self.ctx.api.pods_on(&node.name) {
                self.enforce_taints(&uid);
            }
        }
    }

    /// The machine stops, with everything on it, and its Node is deleted. Returns whether there was
    /// such a node.
    pub(super) fn destroy_node(&mut self, name: &Name) -> bool {
        let Some(node) = self.ctx.api.node(name).cloned() else { return false };
        self.watchers.scheduler.node_gone(&self.ctx.api.cluster, name);
        self.kill_pods_on(name);
        let client = &mut self.ctx.client(&mut self.watchers);
        client.erase(ObjectKey::Node(name.clone()));
        self.storage.node_gone(client, name);
        self.kubelets.node_gone(name);
        self.cloud.node_gone(&mut self.ctx, &node);
        true
    }

    fn kill_pods_on(&mut self, node: &Name) {
        let mut pods = self.ctx.api.pods_on(node);
        pods.extend(self.workloads.daemon_pods_for(node));
        for uid in pods {
            if let Some(record) = self.ctx.api.pods.get_mut(&uid)
                && (record.is_running_workload() || record.disruption.is_some())
            {
                record.disruption = Some(Disruption::CutShort);
            }
            self.remove_pod(&uid);
        }
    }

    pub(super) fn interrupt(&mut self, node: &Name, fate: Fate) {
        if let Some(kind) = self.cloud.interrupt(&mut self.ctx, node, fate) {
            self.ctx.faults.count(Injected::Notice);
            // Beside Cluster Autoscaler, the agents stand for a termination handler.
            if self.ctx.scenario.autoscaler.kind != AutoscalerKind::Karpenter {
                self.watchers.agents.give_notice(&mut self.ctx, node, kind, fate.within);
            } else if self.ctx.config.notices.enabled {
                self.watchers.controller.send_interruption(&mut self.ctx, node, kind);
            }
        }
    }

    pub(super) fn cancel_interruption(&mut self, node: &Name) {
        if !self.watchers.agents.notices_of(node).is_empty() {
            self.ctx.faults.count(Injected::NoticeWithdrawal);
            self.watchers.agents.withdraw_notices(&mut self.ctx, node, |_| true);
        }
        self.cloud.cancel_interruption(node);
    }

    /// The time of an interrupted machine is up.
    pub(in crate::world) fn end_machine(&mut self, name: &Name) {
        match self.cloud.end_of(&self.ctx, name) {
            None => {}
            Some(MachineEnd::Reboots(downtime)) => {
                self.make_unreachable(name);
                self.ctx.schedule_in(downtime, WorldEvent::MaintenanceEnds(name.clone()));
            }
            Some(MachineEnd::LostAfter(delay)) => {
                self.make_unreachable(name);
                self.cloud.schedule_loss(name, self.ctx.now + delay);
            }
            Some(MachineEnd::Lost) => {
                let group = self.ctx.api.node_groups[name];
                self.ctx.faults.count(Injected::MachineLoss);
                self.ctx.recorder.meters[group].disruptions.nodes_lost += 1;
                self.destroy_node(name);
                if group != self.ctx.ungrouped() {
                    self.watchers.controller.read_cloud_group(
                        &mut self.ctx,
                        &mut self.cloud,
                        group,
                    );
                }
            }
        }
    }

    fn make_unreachable(&mut self, name: &Name) {
        self.update_node(name, |node| {
            node.ready = false;
            let effect = TaintEffect::NoSchedule;
            node.taints.push(Taint { key: UNREACHABLE.into(), value: Name::default(), effect });
        });
        self.kill_pods_on(name);
    }

    pub(super) fn finish_maintenance(&mut self, name: &Name) {
        let boot_id = self.ctx.api.new_uid().to_string();
        let is_maintenance = |kind| kind == NoticeKind::Maintenance;
        self.watchers.agents.withdraw_notices(&mut self.ctx, name, is_maintenance);
        self.cloud.finish_maintenance(name, self.ctx.now);
        self.update_node(name, |node| {
            node.ready = true;
            node.boot_id = boot_id.into();
            node.taints.retain(|taint| taint.key != UNREACHABLE);
        });
    }
}
