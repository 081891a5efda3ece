//! Takes a change of an object into the view, and tells the parts that it concerns.

use alloc::sync::Arc;

use super::Handler;
use crate::Verdict;
use crate::cluster::StoredPod;
use crate::lifecycle::GroupRules;
use crate::model::{Drivers, Name, Node, Object, ObjectKey};
use crate::policy::{self, Change, NoticeSeen};

impl Handler<'_> {
    pub(super) fn put_object(&mut self, object: Object) {
        let view = &mut self.engine.view;
        match object {
            Object::Node(node) => self.put_node(&node),
            Object::Pod(pod) => {
                let (old, new) = view.cluster.put_pod(pod);
                self.pod_changed(old.as_ref(), Some(&new));
            }
            other => {
                let old = view.cluster.put(other.clone());
                if let Object::CsiNode(csi_node) = &other {
                    view.remember_drivers(&csi_node.name, &Drivers::new());
                }
                self.object_changed(old.as_ref(), Some(&other));
            }
        }
    }

    pub(super) fn remove_object(&mut self, key: &ObjectKey) {
        match key {
            ObjectKey::Node(name) => {
                self.forget_node(name);
                if let Some(Object::Node(old)) = self.engine.view.cluster.remove(key) {
                    self.node_changed(Some(&old), None);
                }
                self.advance_drains();
            }
            ObjectKey::Pod(uid) => {
                let old = self.engine.view.cluster.remove_pod(uid);
                self.pod_changed(old.as_ref(), None);
            }
            other => {
                let old = self.engine.view.cluster.remove(other);
                self.object_changed(old.as_ref(), None);
                if let Some(Object::Attachment(attachment)) = old {
                    self.advance_if_leaving(&attachment.node, None);
                }
            }
        }
    }

    fn object_changed(&mut self, old: Option<&Object>, new: Option<&Object>) {
        self.engine.view.rollout_controller().object_changed(old, new, self.now.instant);
        self.tell_policies(Change::Object { old, new });
    }

    fn pod_changed(&mut self, old: Option<&StoredPod>, new: Option<&StoredPod>) {
        let [old_pod, new_pod] = [old, new].map(|own| own.map(|own| &*own.pod));
        self.engine.view.indexes.replace_pod(old_pod, new_pod);
        self.engine.view.rollout_controller().pod_changed(old_pod, new_pod, self.now.instant);
        self.tell_policies(Change::Pod { old, new });
        self.follow_evictions(old_pod, new.map(|own| &own.pod));
    }

    fn put_node(&mut self, node: &Arc<Node>) {
        let name = &node.name;
        let old = self.engine.view.cluster.node(name).map(|view| view.node().clone());
        if old.as_ref().is_some_and(|old| old.uid != node.uid) {
            self.forget_node(name);
        }
        let view = &mut self.engine.view;
        let was_interrupted = view.indexes.interrupted.contains(name);
        let notice_seen = match view.node(name) {
            None => Some(NoticeSeen::Earlier),
            Some((old, record)) => record
                .is_schedulable(old.node(), &GroupRules::default())
                .then_some(NoticeSeen::JustNow),
        };
        view.put_node(node, self.now);
        self.engine.executor.load_balancers.observe(old.as_deref(), node, self.now.instant);
        self.advance_if_leaving(name, notice_seen);
        // Voluntary drains may have been waiting for this node's.
        if was_interrupted {
            self.advance_drains();
        }
        self.node_changed(old.as_deref(), Some(node));
    }

    fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let intents = self.engine.view.rollout_controller().node_changed(old, new, self.now);
        self.executor().execute_for_rollouts(intents);
        self.tell_policies(Change::Node { old, new });
    }

    /// The Node has been deleted, or its name is another Node's.
    fn forget_node(&mut self, name: &Name) {
        let Some(record) = self.engine.view.records.get(name) else { return };
        let verdict = if record.is_terminating() { Verdict::Removed } else { Verdict::Vanished };
        let uid = record.uid.clone();
        self.executor().end_removal(&uid, verdict, None);
        self.engine.view.remove_record(name);
        self.tell_policies(Change::NodeForgotten(name));
    }

    /// A node stays in its cloud group when its machine is no longer listed, since a machine that
    /// is terminating leaves the list before its Node is gone.
    pub(super) fn list_machines(&mut self, cloud_group: &Name, added: &[Name], removed: &[Name]) {
        let is_first_list = !self.engine.view.machines.knows(cloud_group);
        self.engine.view.machines.update(cloud_group, added, removed);
        for machine in added {
            let view = &mut self.engine.view;
            let Some(name) = view.indexes.node_of(machine).cloned() else { continue };
            view.update_node(&name, |record| record.cloud_group = Some(cloud_group.clone()));
            self.tell_policies(Change::NodeListed(&name));
        }
        if is_first_list {
            self.engine.view.rebuild_indexes(policy::rules(&self.engine.view.config));
            self.engine.rebuild_policies();
        }
    }
}
