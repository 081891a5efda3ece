//! From a request of the controller or an agent to the actor that carries it out, and back.

use ebbtide_engine::host::CALL_TIMEOUT;
use ebbtide_engine::model::{Name, Pod, SCALE_DOWN_TAINT, Taint};
use ebbtide_engine::{Action, Decision, NodeRef, NodeView, Outcome, Span};

use crate::autoscaler::Input;
use crate::world::World;
use crate::world::context::Context;
use crate::world::daemons::{DaemonPod, FollowUp};
use crate::world::events::WorldEvent;
use crate::world::faults::Delivery;
use crate::world::pod::Stage;

type Refusal = &'static str;

/// The outcome of a call that has timed out.
pub(super) fn no_reply() -> Outcome {
    Outcome::Unknown("no reply came".into())
}

impl World<'_> {
    pub(super) fn serve_controller(&mut self, request: Decision, process: u32, answer_delay: Span) {
        let controller = &self.watchers.controller;
        if !controller.is_current(process) {
            // A call that has reached a cloud goes on without its caller.
            let may_arrive = controller.is_down() || request.action.cloud_group().is_some();
            if may_arrive && self.ctx.faults.draw_arrival() {
                self.carry_out(&request);
            }
            return self.end_request(&request, None, process);
        }
        match self.attempt(&request) {
            Some(outcome) if answer_delay != Span::ZERO => {
                let answer = WorldEvent::AnswerArrives(Box::new((request, outcome)), process);
                self.ctx.schedule_in(answer_delay, answer);
            }
            Some(outcome) => self.end_request(&request, Some(outcome), process),
            None => {
                self.end_request(&request, None, process);
                let timeout = WorldEvent::CallTimesOut(Box::new(request), process);
                self.ctx.schedule_in(CALL_TIMEOUT, timeout);
            }
        }
    }

    pub(super) fn serve_agent(&mut self, node: Name, request: Box<Decision>) {
        match self.attempt(&request) {
            Some(outcome) => self.answer_agent(&node, &request, outcome),
            None => {
                let crashes = self.watchers.agents.crashes();
                let timeout = WorldEvent::AgentCallTimesOut(node, request, crashes);
                self.ctx.schedule_in(CALL_TIMEOUT, timeout);
            }
        }
    }

    pub(super) fn answer_agent(&mut self, node: &Name, request: &Decision, outcome: Outcome) {
        let observer = self.watchers.controller.observer();
        let input = Input::ended(request, outcome);
        self.watchers.agents.receive(&mut self.ctx, observer, node, input);
    }

    /// The controller gets the `outcome`, if there is one, and reads the request's cloud group again.
    pub(super) fn end_request(
        &mut self,
        request: &Decision,
        outcome: Option<Outcome>,
        process: u32,
    ) {
        let controller = &mut self.watchers.controller;
        if let Some(outcome) = outcome {
            controller.answer(&mut self.ctx, request, outcome, process);
        }
        if let Some(name) = request.action.cloud_group()
            && let Some(group) = self.ctx.cloud_group_index(name)
        {
            controller.read_cloud_group(&mut self.ctx, &mut self.cloud, group);
        }
    }

    /// `None` if no reply comes, so that the call times out.
    fn attempt(&mut self, request: &Decision) -> Option<Outcome> {
        match self.ctx.faults.draw_delivery(request) {
            Delivery::Answered => Some(self.carry_out(request)),
            Delivery::Failed(cause) => Some(Outcome::Failed(cause.into())),
            Delivery::Unanswered => {
                if self.ctx.faults.draw_arrival() {
                    self.carry_out(request);
                }
                None
            }
        }
    }

    pub(in crate::world) fn carry_out(&mut self, request: &Decision) -> Outcome {
        let harm = self.audit(|auditor, world| auditor.harm_of(world, request)).flatten();
        if let Action::Evict(pod) = &request.action
            && let Some(refusal) =
                self.watchers.budgets.refusal(&self.ctx.api, &self.workloads, &pod.uid)
        {
            return refusal;
        }
        if let Err(cause) = self.take_effect(request) {
            return Outcome::Failed(cause.into());
        }
        self.audit(|auditor, world| auditor.check_effect(world, request, harm));
        Outcome::Done
    }

    fn take_effect(&mut self, request: &Decision) -> Result<(), Refusal> {
        match &request.action {
            Action::Taint(node, taint) | Action::Drain(node, Some(taint)) => {
                self.set_taint(node, &taint.key, Some(taint.clone()))?
            }
            Action::Drain(_, None) => {}
            Action::Untaint(node, key) => {
                self.set_taint(node, key, None)?;
                if key == SCALE_DOWN_TAINT {
                    self.cloud.node_untainted(&mut self.ctx, &node.name);
                }
            }
            Action::Announce { node, notices, .. } => {
                find_node(&self.ctx, node)?;
                self.update_node(&node.name, |node| node.notices.clone_from(notices));
            }
            Action::Evict(pod) | Action::DeletePod(pod) => {
                self.delete_pod(&pod.uid, Some(Span::from_secs(pod.grace_seconds.into())))
            }
            Action::CreatePod(pod) => match self.daemons.new_pod(&mut self.ctx, pod)? {
                Some(DaemonPod::Pinned(record, node)) => self.create_pod(record, Some(node)),
                Some(DaemonPod::Bound(record, node)) => self.create_bound_pod(record, node),
                Some(DaemonPod::Rejected(record)) => self.create_pod(record, None),
                None => {}
            },
            Action::Write(write) => {
                match self.daemons.write(&mut self.ctx.client(&mut self.watchers), write)? {
                    Some(FollowUp::ActiveRevisionChanged) => self.judge_pending_jobs(),
                    Some(FollowUp::DeleteRevision(key)) => _ = self.delete_with_dependents(key),
                    None => {}
                }
            }
            Action::Scale { cloud_group, from, to } => {
                self.cloud.scale(&mut self.ctx, cloud_group, *from, *to)?
            }
            Action::Launch { cloud_group, launch } => {
                self.cloud.launch(&mut self.ctx, cloud_group, launch)?
            }
            Action::Nominate(pod) => self.set_nominated_node(&pod.uid, Some(pod.node.clone())),
            Action::RemoveNode { node, cloud_group } => {
                check_removal(&self.ctx, request, node)?;
                self.cloud.accept_termination(&mut self.ctx, cloud_group, &node.name)?;
                self.destroy_node(&node.name);
            }
            Action::RemoveMachine { machine, cloud_group } => {
                self.cloud.terminate_unjoined(&mut self.ctx, cloud_group, machine)?
            }
            _ => return Err("the simulator has no such action"),
        }
        Ok(())
    }

    /// Replaces the node's taints that have this key.
    fn set_taint(&mut self, node: &NodeRef, key: &Name, new: Option<Taint>) -> Result<(), Refusal> {
        find_node(&self.ctx, node)?;
        self.ctx.recorder.meters[self.ctx.api.node_groups[&node.name]].taint_writes += 1;
        self.update_node(&node.name, |node| {
            node.taints.retain(|taint| taint.key != *key);
            node.taints.extend(new);
        });
        Ok(())
    }
}

fn find_node<'c>(ctx: &'c Context<'_>, node: &NodeRef) -> Result<&'c NodeView, Refusal> {
    let view = ctx.api.cluster.node(&node.name);
    view.filter(|view| view.node().uid == node.uid).ok_or("the node is gone")
}

/// Ebbtide's live controller checks the node and its pods once more before it terminates a machine.
fn check_removal(ctx: &Context<'_>, request: &Decision, node: &NodeRef) -> Result<(), Refusal> {
    let view = find_node(ctx, node)?;
    if ctx.scenario.autoscaler.kind.is_model() {
        return Ok(());
    }
    let pods = view.pod_uids().filter_map(|uid| ctx.api.pods.get(uid));
    let bound = pods.filter(|record| record.stage != Stage::Binding);
    let pods = Vec::from_iter(bound.map(|record| Pod::clone(&record.pod)));
    request.objection_to_removal(&ctx.config, view.node(), &pods).map_or(Ok(()), Err)
}
