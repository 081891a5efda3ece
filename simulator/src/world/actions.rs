//! What the API server and the cloud make of an engine's requests.

use ebbtide_engine::model::{Name, Pod, SCALE_DOWN_TAINT, Taint};
use ebbtide_engine::{Action, Decision, NodeRef, Outcome};

use super::World;
use super::pods::Stage;

impl World<'_> {
    pub(super) fn carry_out(&mut self, decision: &Decision) -> Outcome {
        let harm = self.auditor.as_ref().and_then(|_| self.harm_of(decision));
        let outcome = self.take_effect(decision);
        if outcome == Outcome::Done {
            self.audit_effect(decision, harm);
        }
        outcome
    }

    fn take_effect(&mut self, decision: &Decision) -> Outcome {
        let result = match &decision.action {
            Action::Taint(node, taint) | Action::Drain(node, Some(taint)) => {
                self.edit_taints(node, &taint.key, Some(taint.clone()))
            }
            Action::Drain(_, None) => Ok(()),
            Action::Untaint(node, key) => self.edit_taints(node, key, None).inspect(|()| {
                if key == SCALE_DOWN_TAINT {
                    self.count_reopening(&node.name);
                }
            }),
            Action::Announce { node, notices, .. } => self.check_node(node).map(|()| {
                _ = self.update_node(&node.name, |node| node.notices.clone_from(notices))
            }),
            Action::Evict(eviction) => return self.evict(eviction),
            Action::DeletePod(eviction) => {
                self.dismiss(eviction);
                Ok(())
            }
            Action::CreatePod(pod) => self.create_daemon_pod(pod),
            Action::Write(write) => self.write(write),
            Action::Scale { cloud_group, from, to } => self.scale(cloud_group, *from, *to),
            Action::RemoveNode { node, cloud_group } => {
                self.check_removal(decision, node).and_then(|()| self.terminate(cloud_group, node))
            }
            Action::RemoveMachine { machine, cloud_group } => {
                self.terminate_unjoined(cloud_group, machine)
            }
            _ => Err("the simulator has no such action"),
        };
        result.map_or_else(|cause| Outcome::Failed(cause.into()), |()| Outcome::Done)
    }

    fn check_node(&self, node: &NodeRef) -> Result<(), &'static str> {
        let exists = self.cluster.node(&node.name).is_some_and(|view| view.node().uid == node.uid);
        if exists { Ok(()) } else { Err("the node is gone") }
    }

    /// The last look that the live controller takes.
    fn check_removal(&self, decision: &Decision, node: &NodeRef) -> Result<(), &'static str> {
        self.check_node(node)?;
        let view = self.cluster.node(&node.name).ok_or("the node is gone")?;
        let bound = view
            .residents()
            .filter_map(|uid| self.pods.get(uid))
            .filter(|state| state.stage != Stage::Binding);
        let pods: Vec<Pod> = bound.map(|state| Pod::clone(&state.pod)).collect();
        decision
            .objection_to_removal(&self.controller.config, view.node(), &pods)
            .map_or(Ok(()), Err)
    }

    fn edit_taints(
        &mut self,
        node: &NodeRef,
        key: &Name,
        new: Option<Taint>,
    ) -> Result<(), &'static str> {
        self.check_node(node)?;
        self.meters[self.nodes[&node.name].meter].taint_writes += 1;
        self.update_node(&node.name, |node| {
            node.taints.retain(|taint| taint.key != *key);
            node.taints.extend(new);
        });
        Ok(())
    }
}
