//! Nodes as they join, change and leave.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{
    Drivers, Name, Node, Object, ObjectKey, SCALE_DOWN_TAINT, STARTING_TAINT, TaintEffect, Uid,
};
use ebbtide_engine::{Instant, Span};

use super::World;

use crate::report::Machine;
use crate::scenario::Fate;

pub(super) struct NodeState {
    /// The position of its meter, which is also that of its cloud group if it has one.
    pub meter: usize,
    /// Among its cloud group's zones.
    pub zone: Option<usize>,
    pub machine: Machine,
    pub awaits_driver: bool,
    /// The CSI drivers whose pods are away, with their limits.
    pub absent_drivers: Drivers,
    /// When each image's pull ends or ended.
    pub images: BTreeMap<Name, Instant>,
    /// By the key of each `NoExecute` taint.
    pub no_execute_since: BTreeMap<Name, Instant>,
    /// When the cloud will take it, and how.
    pub ends: Option<(Instant, Fate)>,
}

impl World<'_> {
    /// The machine must be on its meter already.
    pub(super) fn add_node(
        &mut self,
        node: Node,
        meter: usize,
        zone: Option<usize>,
        machine: Machine,
    ) {
        let (images, no_execute_since) = Default::default();
        self.nodes.insert(
            node.name.clone(),
            NodeState {
                meter,
                zone,
                machine,
                awaits_driver: false,
                absent_drivers: Drivers::new(),
                images,
                no_execute_since,
                ends: None,
            },
        );
        self.expose(&node.name, &node.uid, meter);
        self.store_node(node);
    }

    /// Whether there is such a node.
    pub(super) fn update_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) -> bool {
        let Some(mut node) = self.cluster.node(name).map(|view| Node::clone(view.node())) else {
            return false;
        };
        self.count_unusable(&node, -1);
        change(&mut node);
        self.store_node(node);
        true
    }

    fn store_node(&mut self, node: Node) {
        let node = Arc::new(node);
        self.store(Object::Node(node.clone()));
        self.count_unusable(&node, 1);
        self.sets.node_changed(&node.name);
        let (Some(id), Some(state)) =
            (self.cluster.node_id(&node.name), self.nodes.get_mut(&node.name))
        else {
            return;
        };
        self.scheduler.node_changed(&self.cluster, id);
        let evicting = node.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        let since = |key| state.no_execute_since.get(key).copied().unwrap_or(self.now);
        state.no_execute_since =
            evicting.map(|taint| (taint.key.clone(), since(&taint.key))).collect();
        if !state.no_execute_since.is_empty() {
            for uid in self.residents(&node.name) {
                self.enforce_taints(&uid);
            }
        }
    }

    /// The machine stops, with everything on it, and its Node is deleted.
    pub(super) fn destroy_node(&mut self, name: &Name) {
        let (Some(id), Some(node)) = (self.cluster.node_id(name), self.cluster.node(name)) else {
            return;
        };
        let node = node.node().clone();
        self.count_unusable(&node, -1);
        self.scheduler.node_gone(id);
        self.kill_residents(name);
        self.erase(ObjectKey::Node(name.clone()));
        self.erase(ObjectKey::CsiNode(name.clone()));
        if let Some(state) = self.nodes.remove(name) {
            self.count_machine(state.meter, state.machine, -1);
            self.settle_bill(state.meter, name);
            if let Some(pool) = self.cloud.get_mut(state.meter) {
                pool.listing.remove(&node.provider_id);
            }
            state.zone.into_iter().for_each(|zone| self.cloud[state.meter].by_zone[zone] -= 1);
        }
    }

    pub(super) fn kill_residents(&mut self, name: &Name) {
        for uid in self.residents(name).into_iter().chain(self.sets.daemon_pods_on(name)) {
            self.kill_pod(&uid);
        }
    }

    pub(super) fn count_machine(&mut self, meter: usize, machine: Machine, sign: i32) {
        self.meters[meter].count_machine(machine, sign, self.now);
        self.peak_nodes = self.peak_nodes.max(self.meters.iter().map(|meter| meter.machines).sum());
    }

    fn residents(&self, name: &str) -> Vec<Uid> {
        self.cluster.node(name).into_iter().flat_map(|view| view.residents().cloned()).collect()
    }

    fn count_unusable(&mut self, node: &Node, sign: i32) {
        let pool = self.nodes.get(&node.name).and_then(|state| self.cloud.get_mut(state.meter));
        let Some(pool) = pool else { return };
        let lacks_gpus = pool.spec.gpu_delay > Span::ZERO
            && node.allocatable != pool.spec.templates[0].allocatable;
        if node.taint(SCALE_DOWN_TAINT).is_some() {
            pool.closed = pool.closed.saturating_add_signed(sign);
        } else if node.taint(STARTING_TAINT).is_some() || lacks_gpus {
            pool.warming = pool.warming.saturating_add_signed(sign);
        }
    }
}
