//! CSI drivers, which register with their nodes and drop out while their pods are gone.

use std::sync::Arc;

use ebbtide_engine::model::{CsiNode, Drivers, Name, Object, ObjectKey, Pod, Uid};
use ebbtide_engine::{Cluster, Span};

use super::Storage;
use crate::world::context::{Client, Context};
use crate::world::events::WorldEvent;

/// The driver that the pod runs, if its daemon is marked as one, and the CSINode of its node.
fn driver_of(cluster: &Cluster, pod: &Pod) -> Option<(Name, CsiNode)> {
    if !pod.is_daemon() {
        return None;
    }
    let daemon = cluster.daemons().find(|daemon| daemon.has_member(pod))?;
    let driver = daemon.switches.csi_driver.clone()?;
    let node = pod.host().filter(|node| cluster.node(node).is_some())?;
    let mut csi_node = match cluster.get(&ObjectKey::CsiNode(node.clone())) {
        Some(Object::CsiNode(csi_node)) => Arc::unwrap_or_clone(csi_node),
        _ => CsiNode::default(),
    };
    csi_node.name = node.clone();
    Some((driver, csi_node))
}

impl Storage {
    /// Until its CSINode appears, the scheduler sees no limit on the node, and nothing attaches.
    pub(crate) fn install_drivers(
        &mut self,
        client: &mut Client<'_, '_>,
        node: Name,
        drivers: &Drivers,
        delay: Span,
    ) {
        if drivers.is_empty() {
            return;
        }
        self.drivers.entry(node.clone()).or_default().is_registration_pending = true;
        let mut csi_node = CsiNode::default();
        csi_node.name = node;
        csi_node.drivers = drivers.clone();
        match delay {
            Span::ZERO => self.register_drivers(client, csi_node.into()),
            _ => client.ctx.schedule_in(delay, WorldEvent::DriversRegister(csi_node.into())),
        }
    }

    pub(crate) fn register_drivers(&mut self, client: &mut Client<'_, '_>, csi_node: Arc<CsiNode>) {
        if client.ctx.api.node(&csi_node.name).is_none() {
            return;
        }
        if let Some(drivers) = self.drivers.get_mut(&csi_node.name) {
            drivers.is_registration_pending = !drivers.absent.is_empty();
        }
        client.store(Object::CsiNode(csi_node.clone()));
        self.attach_waiting(client, &csi_node.name);
    }

    pub(crate) fn node_gone(&mut self, client: &mut Client<'_, '_>, node: &Name) {
        client.erase(ObjectKey::CsiNode(node.clone()));
        self.drivers.remove(node);
    }

    /// If the pod runs a driver, that registers after its group's `driver_delay`.
    pub(crate) fn pod_started(ctx: &mut Context<'_>, uid: &Uid) {
        let Some(record) = ctx.api.pods.get(uid) else { return };
        if let Some(host) = record.host
            && driver_of(&ctx.api.cluster, &record.pod).is_some()
        {
            let delay = ctx.scenario.machines.get(host.group).map(|group| group.driver_delay);
            ctx.schedule_in(delay.unwrap_or_default(), WorldEvent::DriverPodRegisters(uid.clone()));
        }
    }

    pub(crate) fn register_driver_pod(&mut self, client: &mut Client<'_, '_>, uid: &Uid) {
        let api = &client.ctx.api;
        let Some((driver, mut csi_node)) =
            api.pods.get(uid).and_then(|record| driver_of(&api.cluster, &record.pod))
        else {
            return;
        };
        let drivers = self.drivers.entry(csi_node.name.clone()).or_default();
        let limit = drivers.absent.remove(&driver);
        // A machine's first registration comes from `install_drivers`.
        if !csi_node.drivers.contains_key(&driver)
            && (limit.is_some() || !drivers.is_registration_pending)
        {
            csi_node.drivers.insert(driver, limit.flatten());
            self.register_drivers(client, csi_node.into());
        }
    }

    /// The pod is about to be gone. If it runs a driver, that drops out of the CSINode.
    pub(crate) fn unregister_driver_pod(&mut self, client: &mut Client<'_, '_>, pod: &Pod) {
        if let Some((driver, mut csi_node)) = driver_of(&client.ctx.api.cluster, pod)
            && let Some(limit) = csi_node.drivers.remove(&driver)
        {
            self.drivers.entry(csi_node.name.clone()).or_default().absent.insert(driver, limit);
            self.register_drivers(client, csi_node.into());
        }
    }
}
