//! Manages a daemon's pods: clean-up, creation under slow start, and replacement within
//! `maxUnavailable`.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::daemon_node::{PodState, Role};
use super::derived_name;
use super::plan::{Fit, Plan, Version, is_auto_tolerated};
use super::reconcile::{RETRY_AFTER, Reconcile};
use crate::decision::REQUEST_TIMEOUT;
use crate::model::{Meta, Name, OwnerKind, Pod, Taint, TaintEffect};
use crate::{Action, Eviction, PinBy, Span, Step};
use crate::{Edit, NewPod, Write};

/// The numbers that `maxUnavailable` is checked against, for the nodes of one role.
struct Availability {
    limit: u32,
    /// Excludes the stuck pods that `maxPodSchedulerFailure` allows for.
    unavailable: u32,
    stuck: u32,
    old_unready: u32,
    old_ready: u32,
}

impl Availability {
    /// How many outdated pods may be deleted now. Deleting one that is not Ready costs no
    /// availability.
    fn deletions(&self) -> u32 {
        let budget = self.limit.saturating_add(self.old_unready).saturating_sub(self.unavailable);
        budget.min(self.limit).min(self.old_unready + self.old_ready)
    }
}

impl Reconcile<'_> {
    pub(super) fn update_pods(&mut self) {
        let Some(plan) = self.refresh() else { return };
        let switches = &self.daemon.switches;
        let since = self.progress.active_since.unwrap_or(self.now.instant);
        self.progress.active_since = (!switches.paused && !switches.frozen).then_some(since);
        if self.progress.is_complete && self.index.count(Role::Regular, &PodState::OUTDATED) > 0 {
            self.begin_rollout();
            self.refresh();
        }
        self.report_capacity(&plan);
        if self.fault.is_none() {
            self.clean_up(&plan);
            self.refresh();
        }
        self.update_canary_pods(&plan);
        let roles = [Role::Regular, Role::New, Role::Tainted, Role::Excluded, Role::Leaving];
        let missing = roles.into_iter().flat_map(|role| self.index.nodes(role, PodState::Missing));
        let missing = Vec::from_iter(missing.take(self.creation_limit() as usize + 1).cloned());
        self.create_missing(&plan, &missing);
        self.replace_outdated(&plan);
        self.refresh();
        self.check_completion(&plan);
    }

    /// Creates the pod of a node that has just joined at once, before other pods can create_missing the node.
    pub(super) fn handle_new_node(mut self, node: &Name) {
        self.node_memory(node).is_new = true;
        if let Some(plan) = self.refresh()
            && self
                .index
                .states
                .get(node)
                .is_some_and(|s| s.pod_state == PodState::Missing && s.role != Role::Canary)
        {
            self.create_missing(&plan, core::slice::from_ref(node));
        }
        self.end();
    }

    /// The node count that percentages refer to.
    fn size(&self) -> u32 {
        self.index.count_all(Role::Regular) + self.index.count_all(Role::New)
    }

    fn creation_limit(&self) -> u32 {
        let strategy = &self.daemon.strategy;
        let elapsed =
            self.progress.active_since.map_or(Span::ZERO, |since| self.now.instant - since);
        let rounds = 1 + elapsed.millis() / strategy.slow_start_interval.millis().max(1);
        let increase = strategy.slow_start_increase.rounded_up(self.size()).max(1);
        increase.saturating_mul(rounds.try_into().unwrap_or(u32::MAX)).min(strategy.max_creations)
    }

    fn create_missing(&mut self, plan: &Plan, nodes: &[Name]) {
        if nodes.is_empty() || self.daemon.switches.frozen {
            return;
        }
        let (window_end, _) = self.memory.creations;
        if window_end <= self.now.instant {
            self.memory.creations = (self.now.instant + self.interval(), 0);
        }
        let allowed = self.creation_limit();
        for node in nodes {
            let (window_end, created) = self.memory.creations;
            if created >= allowed {
                return self.wake_at(window_end);
            }
            self.memory.creations = (window_end, created + 1);
            self.create(
                plan,
                &plan.active,
                node,
                Step::NodeLacksPod { revision: plan.active.name.clone(), allowed },
            );
        }
    }

    fn update_canary_pods(&mut self, plan: &Plan) {
        let Some((canary, version)) = self.progress.canary.as_ref().zip(plan.canary.as_ref())
        else {
            return;
        };
        let is_wanted = self.revision(Some(&version.name)).is_some_and(|r| self.is_wanted(r));
        let is_running = canary.pause.is_none() && is_wanted;
        let step = Step::CanaryNode { revision: version.name.clone() };
        let missing = Vec::from_iter(self.index.nodes(Role::Canary, PodState::Missing).cloned());
        if is_running {
            for node in &missing {
                self.create(plan, version, node, step.clone());
            }
            for node in self.outdated_nodes(Role::Canary, u32::MAX) {
                self.replace(plan, version, &node, step.clone());
            }
        } else {
            // A pause may be long, so the node gets the active revision in the meantime.
            let fits = |node: &Name| {
                self.cluster.node(node).is_some_and(|v| plan.active.fit(v, true) == Fit::Yes)
            };
            let missing = Vec::from_iter(missing.into_iter().filter(fits));
            self.create_missing(plan, &missing);
        }
        self.advance_driver_replacements(plan, Role::Canary, is_running);
    }

    fn availability(&self, role: Role) -> Availability {
        let strategy = &self.daemon.strategy;
        let count = |states| self.index.count(role, states);
        let all_stuck = count(&[PodState::Stuck]);
        let old_ready = count(&[PodState::Outdated, PodState::OutdatedWithoutCapacity]);
        let allowed_stuck = all_stuck.min(strategy.max_stuck.rounded_up(self.size()));
        Availability {
            limit: strategy.max_unavailable.rounded_up(self.size().max(1)),
            unavailable: self.index.count_all(role)
                - allowed_stuck
                - count(&[PodState::Ready])
                - old_ready,
            stuck: all_stuck - allowed_stuck,
            old_unready: count(&[PodState::OutdatedUnready]),
            old_ready,
        }
    }

    /// The nodes with an outdated pod, in the order of replacement: unready pods first, nodes
    /// without free capacity last, and otherwise by name.
    fn outdated_nodes(&self, role: Role, count: u32) -> Vec<Name> {
        let nodes = PodState::OUTDATED.into_iter().flat_map(|state| self.index.nodes(role, state));
        nodes.take(count as usize).cloned().collect()
    }

    fn replace_outdated(&mut self, plan: &Plan) {
        let switches = &self.daemon.switches;
        let may_replace = !switches.paused && !switches.frozen && self.fault.is_none();
        let availability = self.availability(Role::Regular);
        let outdated = availability.old_ready + availability.old_unready;
        self.memory.is_stuck = may_replace && outdated > 0 && availability.deletions() == 0;
        for role in [Role::Regular, Role::New, Role::Tainted] {
            self.advance_driver_replacements(plan, role, may_replace);
            let of_role = self.availability(role);
            let is_last = outdated == 0 && availability.unavailable == 0;
            let count = match role {
                _ if !may_replace => 0,
                Role::Regular => of_role.deletions(),
                // Tainted nodes wait, so that the rollout never disrupts them together with
                // schedulable ones.
                Role::Tainted if is_last => of_role.deletions(),
                _ => of_role.old_unready.min(of_role.limit),
            };
            for (earlier, node) in (0..).zip(self.outdated_nodes(role, count)) {
                let revision = plan.active.name.clone();
                let step = match u32::checked_sub(earlier, of_role.old_unready) {
                    Some(ready) => Step::Outdated {
                        revision,
                        unavailable: of_role.unavailable + ready,
                        limit: of_role.limit,
                    },
                    None => Step::OutdatedAndUnready { revision },
                };
                self.replace(plan, &plan.active, &node, step);
            }
        }
    }

    /// Starts to replace the node's pod. A CSI driver's pod is deleted only once the node is seen
    /// to have the driver's taint.
    fn replace(&mut self, plan: &Plan, version: &Version, node: &Name, step: Step) {
        match plan.driver_taint() {
            Some(key) => self.set_taint(node, key, true, step),
            None => self.delete_outdated(plan, version, node, step),
        }
    }

    fn advance_driver_replacements(&mut self, plan: &Plan, role: Role, may_replace: bool) {
        let Some((driver, key)) = plan.driver.clone().zip(plan.driver_taint()) else { return };
        let version = if role == Role::Canary { plan.newest() } else { &plan.active };
        for node in Vec::from_iter(self.index.nodes(role, PodState::DriverTainted).cloned()) {
            let driver = driver.clone();
            if self.memory.nodes.get(&node).is_some_and(|memory| memory.expected_taint.is_some()) {
                continue;
            }
            if may_replace {
                self.delete_outdated(plan, version, &node, Step::DriverGuarded { driver });
            } else if self.index.states[&node].has_driver {
                self.set_taint(&node, key.clone(), false, Step::DriverKnown { driver });
            }
        }
    }

    fn set_taint(&mut self, node: &Name, key: Name, is_wanted: bool, step: Step) {
        let Some(view) = self.cluster.node(node) else { return };
        self.node_memory(node).expected_taint = Some((is_wanted, self.now.instant + RETRY_AFTER));
        let node = view.node().as_ref().into();
        let taint = Taint { key, value: Name::default(), effect: TaintEffect::NoSchedule };
        self.request(
            if is_wanted { Action::Taint(node, taint) } else { Action::Untaint(node, taint.key) },
            step,
        );
    }

    fn delete_outdated(&mut self, plan: &Plan, version: &Version, node: &Name, step: Step) {
        let Some(pod) = self.index.states.get(node).and_then(|state| state.pod.clone()) else {
            return;
        };
        // The template was dry-run when its revision was created, but the overrides were not.
        let successor = self.new_pod(plan, version, node).filter(|new| !new.overrides.is_empty());
        self.delete(&pod, node, successor, step);
    }

    fn delete(&mut self, pod: &Pod, node: &Name, successor: Option<NewPod>, step: Step) {
        let until = self.now.instant + REQUEST_TIMEOUT;
        let memory = self.node_memory(node);
        memory.deleted.insert(pod.uid.clone(), until);
        memory.needs_replacement |= pod.host().is_some();
        let grace =
            u32::try_from(pod.shape.rules.eviction.grace.millis() / 1000).unwrap_or(u32::MAX);
        let mut eviction = Eviction::new(pod, node.clone(), grace.max(1));
        eviction.successor = successor.map(Arc::new);
        self.has_deleted = true;
        self.request(Action::DeletePod(eviction), step);
    }

    fn create(&mut self, plan: &Plan, version: &Version, node: &Name, step: Step) {
        let Some(pod) = self.new_pod(plan, version, node) else { return };
        self.node_memory(node).expected_pod =
            Some((version.name.clone(), self.now.instant + REQUEST_TIMEOUT));
        self.has_created = true;
        self.request(Action::CreatePod(pod.into()), step);
    }

    fn new_pod(&self, plan: &Plan, version: &Version, node: &Name) -> Option<NewPod> {
        let view = self.cluster.node(node)?;
        let applied = plan.overrides_on(version, view);
        let others = || {
            self.index.pods.get(node).into_iter().flatten().filter_map(|uid| self.cluster.pod(uid))
        };
        let mut names = (0u32..).map(|attempt| {
            derived_name(
                &version.name,
                &format!("{} {} {attempt}", view.node().uid, version.uid),
                10,
            )
        });
        let rules = &version.template.pod.shape.rules.nodes;
        let tolerated =
            view.node().taints.iter().filter(|t| is_auto_tolerated(t, true) && !rules.tolerates(t));
        Some(NewPod {
            namespace: self.daemon.meta.namespace.clone(),
            name: names.find(|name| others().all(|pod| pod.name != *name))?,
            node: node.clone(),
            daemon: self.daemon.meta.name.clone(),
            revision: version.name.clone(),
            revision_uid: version.uid.clone(),
            template_hash: version.hash.clone(),
            image: version.template.image.clone(),
            is_canary: version.name != plan.active.name,
            is_bound: self.config.rollouts.pin_by == PinBy::NodeName,
            overrides: applied.containers,
            node_hash: applied.annotations.map(|annotations| annotations.hash.clone()),
            setting: applied.setting.map(|setting| setting.meta.name.clone()),
            tolerated: tolerated.map(|taint| taint.key.clone()).collect(),
        })
    }

    fn clean_up(&mut self, plan: &Plan) {
        for node in self.index.needing_cleanup.clone() {
            let state = self.index.states[&node].clone();
            let version = if state.role == Role::Canary { plan.newest() } else { &plan.active };
            for (pod, mut step) in state.surplus {
                let now = self.now.instant;
                match &mut step {
                    Step::PodEnded { back_off_ms } => {
                        *back_off_ms = self.node_memory(&node).back_off(&version.name, None, now);
                    }
                    // Back off, because the DaemonSet may keep recreating the pod.
                    Step::DuplicatePod { .. } if pod.is_owned_by(OwnerKind::DaemonSet) => {
                        self.node_memory(&node).back_off(&version.name, None, now);
                    }
                    _ => {}
                }
                self.delete(&pod, &node, None, step);
            }
            if let Some((driver, key)) =
                plan.driver.clone().zip(plan.driver_taint()).filter(|_| state.may_untaint)
            {
                let step = if state.pod.is_some() {
                    Step::DriverKnown { driver }
                } else {
                    Step::DriverUnclaimed
                };
                self.set_taint(&node, key, false, step);
            }
            if let Some(pod) = state.pod.filter(|_| state.has_stale_label) {
                let until = self.now.instant + REQUEST_TIMEOUT;
                self.node_memory(&node).relabelled.insert(pod.uid.clone(), until);
                let Pod { namespace, name, uid, .. } = Pod::clone(&pod);
                let write = Write::new(
                    &Meta { namespace, name, uid, ..Meta::default() },
                    Edit::DropCanaryLabel,
                );
                self.request(Action::Write(write.into()), Step::Upkeep);
            }
        }
    }

    fn report_capacity(&mut self, plan: &Plan) {
        let revision = &plan.newest().name;
        let nodes = self.index.without_capacity.len() as u32;
        if nodes > 0 {
            let step = Step::NoRoomOnNodes { revision: revision.clone(), nodes };
            self.report_once(revision, Action::Note(None), step);
        }
        let is_reported = |node: &Name| {
            self.memory
                .nodes
                .get(node)
                .is_some_and(|m| m.reported_no_capacity.as_ref() == Some(revision))
        };
        for node in Vec::from_iter(
            self.index.without_capacity.iter().filter(|node| !is_reported(node)).cloned(),
        ) {
            self.memory.node(&node).reported_no_capacity = Some(revision.clone());
            let lacks = self.index.states[&node].lacks.clone().unwrap_or_default();
            self.note(Some(&node), Step::NoRoom { revision: revision.clone(), lacks });
        }
    }

    /// Completes the rollout, or sets `hold` to what it waits for. New and leaving nodes are not
    /// waited for, so that a rollout finishes however much the cluster scales.
    fn check_completion(&mut self, plan: &Plan) {
        let is_wanted = self.revision(Some(&plan.active.name)).is_some_and(|r| self.is_wanted(r));
        if self.progress.is_complete || self.progress.canary.is_some() || !is_wanted {
            return;
        }
        let Availability { limit, unavailable, stuck, old_unready, old_ready } =
            self.availability(Role::Regular);
        let outdated = old_ready + old_unready + self.index.count(Role::New, &PodState::OUTDATED);
        let revision = plan.active.name.clone();
        let nodes = self.index.active.ready;
        let switches = &self.daemon.switches;
        if outdated + unavailable == 0 && (nodes > 0 || self.size() == 0) {
            self.progress.is_complete = true;
            self.hold = None;
            return match self.progress.failure {
                Some(_) => self.note(None, Step::RolledBack { revision, nodes }),
                None => self.note(None, Step::RolloutComplete { revision, nodes }),
            };
        }
        self.hold = Some(match outdated {
            _ if switches.frozen => Step::RolloutFrozen,
            0 => Step::AwaitsPods { unavailable: unavailable.max(1) },
            _ if switches.paused => Step::RollingUpdatePaused,
            _ => Step::BudgetSpent { outdated, unavailable, stuck, limit },
        });
    }
}
