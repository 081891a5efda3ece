//! Takes each world event to its actor, and each actor's result to the next. This is the only
//! module that calls more than one actor; it keeps no state.

mod nodes;
mod pods;
mod requests;
mod timeline;
mod workloads;

use super::World;
use super::context::Client;
use super::events::WorldEvent;

impl<'a> World<'a> {
    fn client(&mut self) -> Client<'_, 'a> {
        self.ctx.client(&mut self.watchers)
    }

    pub(super) fn dispatch(&mut self, event: WorldEvent) {
        let Self { ctx, watchers, cloud, storage, .. } = self;
        match event {
            WorldEvent::PodIsBound(uid) => self.bind(&uid),
            WorldEvent::PodStarts(uid) => self.start_pod(&uid),
            WorldEvent::PodFinishes(uid) => self.finish_pod(&uid),
            WorldEvent::PodIsDeleted(uid) => self.delete_pod(&uid, None),
            WorldEvent::PodExits(uid) => self.remove_pod(&uid),
            WorldEvent::ContainerCrashes(uid) => self.crash_container(&uid),
            WorldEvent::ContainerRestarts(uid) => self.restart_container(&uid),
            WorldEvent::TolerationEnds(uid) => self.enforce_taints(&uid),
            WorldEvent::JobRetries(job) => {
                if self.jobs.retry(ctx, &mut self.workloads, job) {
                    self.run_job(job);
                }
            }

            WorldEvent::MachineBoots { group, name, replaces } => {
                self.finish_boot(group, name, replaces)
            }
            WorldEvent::AcceleratorsAppear(name) => {
                if let Some(allocatable) = cloud.full_allocatable(&name) {
                    self.update_node(&name, |node| node.allocatable = allocatable);
                }
            }
            WorldEvent::BurstComes(group, draw) => {
                if let Some((nodes, fate)) = cloud.burst_victims(ctx, group, draw) {
                    for node in nodes {
                        self.interrupt(&node, fate);
                    }
                    self.cloud.schedule_burst(&mut self.ctx, group, draw.next());
                }
            }
            WorldEvent::HazardHits(node, draw) => {
                let (name, uid) = *node;
                if let Some(fate) = cloud.hit(ctx, &name, &uid, draw) {
                    self.interrupt(&name, fate);
                }
            }
            WorldEvent::MaintenanceEnds(name) => self.finish_maintenance(&name),
            WorldEvent::CapacityReturns => {
                cloud.end_due_outages(ctx.now);
                for group in 0..cloud.groups().len() {
                    cloud.resume_launches(ctx, group);
                    watchers.controller.read_cloud_group(ctx, cloud, group);
                }
            }

            WorldEvent::DriversRegister(csi_node) => {
                storage.register_drivers(&mut ctx.client(watchers), csi_node)
            }
            WorldEvent::DriverPodRegisters(uid) => {
                storage.register_driver_pod(&mut ctx.client(watchers), &uid)
            }
            WorldEvent::VolumeAttaches(key) => {
                for pod in storage.finish_attaching(&key) {
                    self.start_if_attached(&pod);
                }
                self.storage.detach_if_unused(&mut self.ctx.client(&mut self.watchers), key);
            }
            WorldEvent::VolumeDetaches(key) => {
                storage.finish_detaching(&mut ctx.client(watchers), key)
            }

            WorldEvent::WatchDelivers(feed, connection, event) => {
                watchers.controller.deliver(ctx, feed, connection, *event)
            }
            WorldEvent::WatchTimesOut(feed, connection) => {
                watchers.controller.time_out_watch(ctx, feed, connection)
            }
            WorldEvent::RequestArrives { request, process, answer_delay } => {
                self.serve_controller(*request, process, answer_delay)
            }
            WorldEvent::AnswerArrives(answer, process) => {
                let (request, outcome) = *answer;
                self.end_request(&request, Some(outcome), process);
            }
            WorldEvent::CallTimesOut(request, process) => {
                watchers.controller.answer(ctx, &request, requests::no_reply(), process)
            }
            WorldEvent::AgentReceives(node, input) => {
                watchers.agents.receive(ctx, watchers.controller.observer(), &node, *input)
            }
            WorldEvent::AgentRequestArrives(node, request) => self.serve_agent(node, request),
            WorldEvent::AgentCallTimesOut(node, request, crashes) => {
                if crashes == watchers.agents.crashes() {
                    self.answer_agent(&node, &request, requests::no_reply());
                }
            }
            WorldEvent::FaultEnds(number) => self.end_fault(number),
        }
    }

    pub(super) fn reconcile_budgets(&mut self) {
        while let Some(budget) = self.watchers.budgets.next_update(&self.ctx.api, &self.workloads) {
            self.client().store(budget);
        }
    }
}
