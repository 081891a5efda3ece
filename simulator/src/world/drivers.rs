//! CSI drivers as they register with their nodes, and drop out while their pods are away.

use std::sync::Arc;

use ebbtide_engine::Span;
use ebbtide_engine::model::{CsiNode, Drivers, Name, Object, ObjectKey, Uid};

use super::World;
use super::events::WorldEvent;

impl World<'_> {
    /// Until its CSINode appears, the scheduler sees no limit on the node, and nothing attaches.
    pub(super) fn install_drivers(&mut self, name: Name, drivers: Drivers, delay: Span) {
        self.nodes.entry(name.clone()).and_modify(|state| state.awaits_driver = true);
        let mut csi_node = CsiNode::default();
        (csi_node.name, csi_node.drivers) = (name, drivers);
        match delay {
            Span::ZERO => self.register_drivers(Arc::new(csi_node)),
            delay => self.after(delay, WorldEvent::DriverRegisters(Arc::new(csi_node))),
        }
    }

    pub(super) fn register_drivers(&mut self, csi_node: Arc<CsiNode>) {
        let Some(state) = self.nodes.get_mut(&csi_node.name) else { return };
        state.awaits_driver = !state.absent_drivers.is_empty();
        self.store(Object::CsiNode(csi_node.clone()));
        self.attach_wanted(&csi_node.name);
    }

    /// The driver that the pod runs, if its daemon is marked as one, and its node's CSINode.
    fn driver_of(&self, uid: &Uid) -> Option<(Name, CsiNode)> {
        let pod = self.pods.get(uid).map(|state| &state.pod).filter(|pod| pod.is_daemon())?;
        let driver =
            self.cluster.daemons().find(|d| d.has_member(pod))?.switches.csi_driver.clone()?;
        let node = pod.host()?;
        let mut csi_node = match self.cluster.get(&ObjectKey::CsiNode(node.clone())) {
            Some(Object::CsiNode(csi_node)) => Arc::unwrap_or_clone(csi_node),
            _ => CsiNode::default(),
        };
        csi_node.name = node.clone();
        Some((driver, csi_node))
    }

    /// The pod has begun to run, or is about to be gone.
    pub(super) fn follow_driver_pod(&mut self, uid: &Uid, runs: bool) {
        let Some((driver, mut csi_node)) = self.driver_of(uid) else { return };
        let Some(node) = self.nodes.get_mut(&csi_node.name) else { return };
        if runs {
            let delay = self.cloud.get(node.meter).map(|pool| pool.spec.driver_delay);
            self.after(delay.unwrap_or_default(), WorldEvent::DriverReturns(uid.clone()));
        } else if let Some(limit) = csi_node.drivers.remove(&driver) {
            node.absent_drivers.insert(driver, limit);
            self.register_drivers(csi_node.into());
        }
    }

    pub(super) fn register_driver_of(&mut self, uid: &Uid) {
        let Some((driver, mut csi_node)) = self.driver_of(uid) else { return };
        let Some(node) = self.nodes.get_mut(&csi_node.name) else { return };
        let limit = node.absent_drivers.remove(&driver);
        // A machine's first registration is `install_drivers`' to make.
        if !csi_node.drivers.contains_key(&driver) && (limit.is_some() || !node.awaits_driver) {
            csi_node.drivers.insert(driver, limit.flatten());
            self.register_drivers(csi_node.into());
        }
    }
}
