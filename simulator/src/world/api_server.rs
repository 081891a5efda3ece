//! The API server's objects, which every actor may read.
//!
//! Nothing here tells a watcher of a change. Actors write through a `Client`, which does.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::Cluster;
use ebbtide_engine::model::{Daemon, Name, Node, Object, ObjectKey, Revision, Uid};
use foldhash::HashMap;

use super::pod::{Gang, JobId, PodRecord};

#[derive(Default)]
pub(crate) struct ApiServer {
    pub cluster: Cluster,
    /// This is never iterated where its order could show.
    pub pods: HashMap<Uid, Box<PodRecord>>,
    /// By node, the index of the cloud group that its provider ID points to.
    pub node_groups: HashMap<Name, usize>,
    /// The nodes whose `status.volumesAttached` is not empty. Only node agents read that, so a
    /// change of it is not a change of the Node.
    pub nodes_with_attachments: BTreeSet<Name>,
    uids_issued: u64,
}

impl ApiServer {
    pub(crate) fn new_uid(&mut self) -> Uid {
        // Far from the small numbers that people put in hand-written UIDs.
        const FIRST: u64 = 0xebb7 << 48;
        self.uids_issued += 1;
        Uid::numbered(FIRST + self.uids_issued)
    }

    pub(crate) fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.cluster.node(name).map(|view| view.node())
    }

    pub(crate) fn node_names(&self) -> impl Iterator<Item = &Name> {
        self.cluster.nodes().map(|(_, view)| &view.node().name)
    }

    pub(crate) fn pods_on(&self, node: &str) -> Vec<Uid> {
        self.cluster.node(node).into_iter().flat_map(|view| view.pod_uids().cloned()).collect()
    }

    pub(crate) fn pod_named(&self, namespace: &Name, name: &Name) -> Option<Uid> {
        let pod =
            self.cluster.pods_where(|pod| pod.name == *name && pod.namespace == *namespace).next();
        pod.map(|pod| pod.uid.clone())
    }

    pub(crate) fn pods_and_nodes(&self) -> usize {
        self.pods.len() + self.node_groups.len()
    }

    /// The job that a gang runs, until that run ends.
    pub(crate) fn job_of(&self, gang: &Gang) -> Option<JobId> {
        self.pods.get(&gang.pods[0])?.job
    }

    pub(crate) fn revision(&self, namespace: &str, name: &str) -> Option<Arc<Revision>> {
        match self.cluster.get(&ObjectKey::Revision(format!("{namespace}/{name}").into()))? {
            Object::Revision(revision) => Some(revision),
            _ => None,
        }
    }

    pub(crate) fn active_revision(&self, daemon: &Daemon) -> Option<Arc<Revision>> {
        self.revision(&daemon.meta.namespace, daemon.status.active.as_ref()?)
    }
}
