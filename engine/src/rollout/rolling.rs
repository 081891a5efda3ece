//! The work on a daemon's pods: clean-up, creation under slow start, and replacement within the budget.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::orders::derived_name;
use super::pass::{Pass, REPEAT_AFTER};
use super::plan::{Fit, Plan, Version, is_passable};
use super::seat::{Role, State};
use super::{Edit, NewPod, Step, Write};
use crate::model::{Meta, Name, OwnerKind, Pod, Taint, TaintEffect};
use crate::requests::TIME_OUT;
use crate::{Action, Eviction, Span};

/// The numbers behind the budget, for the nodes of one role.
struct Tally {
    limit: u32,
    /// Without the stuck ones that are allowed for.
    unavailable: u32,
    stuck: u32,
    old_unready: u32,
    old_ready: u32,
}

impl Tally {
    /// An old pod that is not Ready can go at no cost.
    fn deletions(&self) -> u32 {
        let room = self.limit.saturating_add(self.old_unready).saturating_sub(self.unavailable);
        room.min(self.limit).min(self.old_unready + self.old_ready)
    }
}

impl Pass<'_> {
    pub(super) fn tend_pods(&mut self) {
        let Some(plan) = self.refresh() else { return };
        let switches = &self.daemon.switches;
        let since = self.course.active_since.unwrap_or(self.now.instant);
        self.course.active_since = (!switches.paused && !switches.frozen).then_some(since);
        if self.course.is_complete && self.fleet.count(Role::Counted, &State::OLD) > 0 {
            self.begin_rollout();
            self.refresh();
        }
        self.report_room(&plan);
        if self.fault.is_none() {
            self.clean_up(&plan);
            self.refresh();
        }
        self.work_on_canaries(&plan);
        let roles = [Role::Counted, Role::Newcomer, Role::Closed, Role::Aside, Role::Leaving];
        let empty = roles.into_iter().flat_map(|role| self.fleet.nodes(role, State::Empty));
        let empty = Vec::from_iter(empty.take(self.creation_limit() as usize + 1).cloned());
        self.fill(&plan, &empty);
        self.replace_outdated(&plan);
        self.refresh();
        self.give_verdict(&plan);
    }

    /// Gives a node that has just joined its pod now, before other pods can take the room.
    pub(super) fn welcome(mut self, node: &Name) {
        self.node_memory(node).is_newcomer = true;
        if let Some(plan) = self.refresh()
            && self
                .fleet
                .seats
                .get(node)
                .is_some_and(|s| s.state == State::Empty && s.role != Role::Canary)
        {
            self.fill(&plan, core::slice::from_ref(node));
        }
        self.end();
    }

    /// The base of the percentages.
    fn size(&self) -> u32 {
        self.fleet.count_all(Role::Counted) + self.fleet.count_all(Role::Newcomer)
    }

    fn creation_limit(&self) -> u32 {
        let strategy = &self.daemon.strategy;
        let elapsed = self.course.active_since.map_or(Span::ZERO, |since| self.now.instant - since);
        let rounds = 1 + elapsed.millis() / strategy.slow_start_interval.millis().max(1);
        let increase = strategy.slow_start_increase.rounded_up(self.size()).max(1);
        increase.saturating_mul(rounds.try_into().unwrap_or(u32::MAX)).min(strategy.max_creations)
    }

    fn fill(&mut self, plan: &Plan, nodes: &[Name]) {
        if nodes.is_empty() || self.daemon.switches.frozen {
            return;
        }
        if self.memory.creations.0 <= self.now.instant {
            self.memory.creations = (self.now.instant + self.gap(), 0);
        }
        let allowed = self.creation_limit();
        for node in nodes {
            if self.memory.creations.1 >= allowed {
                return self.wake_at(self.memory.creations.0);
            }
            self.memory.creations.1 += 1;
            self.create(
                plan,
                &plan.active,
                node,
                Step::NodeLacksPod { revision: plan.active.name.clone(), allowed },
            );
        }
    }

    fn work_on_canaries(&mut self, plan: &Plan) {
        let Some((canary, version)) = self.course.canary.as_ref().zip(plan.canary.as_ref()) else {
            return;
        };
        let is_wanted = self.revision(Some(&version.name)).is_some_and(|r| self.is_wanted(r));
        let goes_on = canary.pause.is_none() && is_wanted;
        let step = Step::CanaryNode { revision: version.name.clone() };
        let empty = Vec::from_iter(self.fleet.nodes(Role::Canary, State::Empty).cloned());
        if goes_on {
            empty.iter().for_each(|node| self.create(plan, version, node, step.clone()));
            for node in self.oldest_first(Role::Canary, u32::MAX) {
                self.replace(plan, version, &node, step.clone());
            }
        } else {
            // A pause may be long, and the node needs its daemon meanwhile.
            let fits = |node: &Name| {
                self.cluster.node(node).is_some_and(|v| plan.active.fit(v, true) == Fit::Yes)
            };
            let empty = Vec::from_iter(empty.into_iter().filter(fits));
            self.fill(plan, &empty);
        }
        self.see_to_guarded(plan, Role::Canary, goes_on);
    }

    fn tally(&self, role: Role) -> Tally {
        let (strategy, count) = (&self.daemon.strategy, |states| self.fleet.count(role, states));
        let (all_stuck, old_ready) =
            (count(&[State::Stuck]), count(&[State::Old, State::OldAndCramped]));
        let excused = all_stuck.min(strategy.max_stuck.rounded_up(self.size()));
        Tally {
            limit: strategy.max_unavailable.rounded_up(self.size().max(1)),
            unavailable: self.fleet.count_all(role) - excused - count(&[State::Ready]) - old_ready,
            stuck: all_stuck - excused,
            old_unready: count(&[State::OldUnready]),
            old_ready,
        }
    }

    /// Unready pods first and those of nodes with no room last, each by the node's name.
    fn oldest_first(&self, role: Role, count: u32) -> Vec<Name> {
        let nodes = State::OLD.into_iter().flat_map(|state| self.fleet.nodes(role, state));
        nodes.take(count as usize).cloned().collect()
    }

    fn replace_outdated(&mut self, plan: &Plan) {
        let switches = &self.daemon.switches;
        let may_replace = !switches.paused && !switches.frozen && self.fault.is_none();
        let tally = self.tally(Role::Counted);
        let outdated = tally.old_ready + tally.old_unready;
        self.memory.is_stuck = may_replace && outdated > 0 && tally.deletions() == 0;
        for role in [Role::Counted, Role::Newcomer, Role::Closed] {
            self.see_to_guarded(plan, role, may_replace);
            let (own, is_last) = (self.tally(role), outdated == 0 && tally.unavailable == 0);
            let count = match role {
                _ if !may_replace => 0,
                Role::Counted => own.deletions(),
                // Open and closed nodes are never down together for our sake.
                Role::Closed if is_last => own.deletions(),
                _ => own.old_unready.min(own.limit),
            };
            for (earlier, node) in (0..).zip(self.oldest_first(role, count)) {
                let revision = plan.active.name.clone();
                let step = match u32::checked_sub(earlier, own.old_unready) {
                    Some(ready) => Step::Outdated {
                        revision,
                        unavailable: own.unavailable + ready,
                        limit: own.limit,
                    },
                    None => Step::OutdatedAndUnready { revision },
                };
                self.replace(plan, &plan.active, &node, step);
            }
        }
    }

    /// A CSI driver's pod goes only once its node is seen to be tainted.
    fn replace(&mut self, plan: &Plan, version: &Version, node: &Name, step: Step) {
        match plan.driver_taint() {
            Some(key) => self.set_taint(node, key, true, step),
            None => self.make_way(plan, version, node, step),
        }
    }

    fn see_to_guarded(&mut self, plan: &Plan, role: Role, may_replace: bool) {
        let Some((driver, key)) = plan.driver.clone().zip(plan.driver_taint()) else { return };
        let version = if role == Role::Canary { plan.newest() } else { &plan.active };
        for node in Vec::from_iter(self.fleet.nodes(role, State::Guarded).cloned()) {
            let driver = driver.clone();
            if self.memory.nodes.get(&node).is_some_and(|memory| memory.awaited_taint.is_some()) {
            } else if may_replace {
                self.make_way(plan, version, &node, Step::DriverGuarded { driver });
            } else if self.fleet.seats[&node].has_driver {
                self.set_taint(&node, key.clone(), false, Step::DriverKnown { driver });
            }
        }
    }

    fn set_taint(&mut self, node: &Name, key: Name, is_wanted: bool, step: Step) {
        let Some(view) = self.cluster.node(node) else { return };
        self.node_memory(node).awaited_taint = Some((is_wanted, self.now.instant + REPEAT_AFTER));
        let node = view.node().as_ref().into();
        let taint = Taint { key, value: Name::default(), effect: TaintEffect::NoSchedule };
        self.ask(
            if is_wanted { Action::Taint(node, taint) } else { Action::Untaint(node, taint.key) },
            step,
        );
    }

    fn make_way(&mut self, plan: &Plan, version: &Version, node: &Name, step: Step) {
        let Some(pod) = self.fleet.seats.get(node).and_then(|seat| seat.pod.clone()) else {
            return;
        };
        // The template was tried when its revision was made. An override has not been.
        let successor = self.new_pod(plan, version, node).filter(|new| !new.overrides.is_empty());
        self.delete(&pod, node, successor, step);
    }

    fn delete(&mut self, pod: &Pod, node: &Name, successor: Option<NewPod>, step: Step) {
        let until = self.now.instant + TIME_OUT;
        let memory = self.node_memory(node);
        memory.deleted.insert(pod.uid.clone(), until);
        memory.is_owed_a_pod |= pod.host().is_some();
        let grace =
            u32::try_from(pod.shape.rules.eviction.grace.millis() / 1000).unwrap_or(u32::MAX);
        let mut eviction = Eviction::new(pod, node.clone(), grace.max(1));
        eviction.successor = successor.map(Arc::new);
        self.has_deleted = true;
        self.ask(Action::DeletePod(eviction), step);
    }

    fn create(&mut self, plan: &Plan, version: &Version, node: &Name, step: Step) {
        let Some(pod) = self.new_pod(plan, version, node) else { return };
        self.node_memory(node).awaited_pod =
            Some((version.name.clone(), self.now.instant + TIME_OUT));
        self.has_created = true;
        self.ask(Action::CreatePod(pod.into()), step);
    }

    fn new_pod(&self, plan: &Plan, version: &Version, node: &Name) -> Option<NewPod> {
        let view = self.cluster.node(node)?;
        let tailoring = plan.tailoring(version, view);
        let others = || {
            self.fleet.pods.get(node).into_iter().flatten().filter_map(|uid| self.cluster.pod(uid))
        };
        let mut names = (0u32..).map(|attempt| {
            derived_name(
                &version.name,
                &format!("{} {} {attempt}", view.node().uid, version.uid),
                10,
            )
        });
        let rules = &version.template.pod.shape.rules.nodes;
        let passed =
            view.node().taints.iter().filter(|t| is_passable(t, true) && !rules.tolerates(t));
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
            is_bound: self.config.rollouts.pins_by_name,
            overrides: tailoring.containers,
            node_hash: tailoring.annotations.map(|annotations| annotations.hash.clone()),
            setting: tailoring.setting.map(|setting| setting.meta.name.clone()),
            tolerated: passed.map(|taint| taint.key.clone()).collect(),
        })
    }

    fn clean_up(&mut self, plan: &Plan) {
        for node in self.fleet.chores.clone() {
            let seat = self.fleet.seats[&node].clone();
            let version = if seat.role == Role::Canary { plan.newest() } else { &plan.active };
            for (pod, mut step) in seat.surplus {
                let now = self.now.instant;
                match &mut step {
                    Step::PodEnded { back_off_ms } => {
                        *back_off_ms = self.node_memory(&node).back_off(&version.name, None, now);
                    }
                    // Its DaemonSet may make it again and again.
                    Step::DuplicatePod { .. } if pod.is_owned_by(OwnerKind::DaemonSet) => {
                        self.node_memory(&node).back_off(&version.name, None, now);
                    }
                    _ => {}
                }
                self.delete(&pod, &node, None, step);
            }
            if let Some((driver, key)) =
                plan.driver.clone().zip(plan.driver_taint()).filter(|_| seat.may_lift_taint)
            {
                let step = if seat.pod.is_some() {
                    Step::DriverKnown { driver }
                } else {
                    Step::DriverUnclaimed
                };
                self.set_taint(&node, key, false, step);
            }
            if let Some(pod) = seat.pod.filter(|_| seat.has_stale_label) {
                let until = self.now.instant + TIME_OUT;
                self.node_memory(&node).relabelled.insert(pod.uid.clone(), until);
                let Pod { namespace, name, uid, .. } = Pod::clone(&pod);
                let write = Write::new(
                    &Meta { namespace, name, uid, ..Meta::default() },
                    Edit::DropCanaryLabel,
                );
                self.ask(Action::Write(write.into()), Step::Upkeep);
            }
        }
    }

    fn report_room(&mut self, plan: &Plan) {
        let revision = &plan.newest().name;
        let nodes = self.fleet.cramped.len() as u32;
        if nodes > 0 {
            let step = Step::NoRoomOnNodes { revision: revision.clone(), nodes };
            self.tell_once(revision, Action::Note(None), step);
        }
        let is_told = |node: &Name| {
            self.memory.nodes.get(node).is_some_and(|m| m.told_no_room.as_ref() == Some(revision))
        };
        for node in Vec::from_iter(self.fleet.cramped.iter().filter(|node| !is_told(node)).cloned())
        {
            self.memory.node(&node).told_no_room = Some(revision.clone());
            let lacks = self.fleet.seats[&node].lacks.clone().unwrap_or_default();
            self.note(Some(&node), Step::NoRoom { revision: revision.clone(), lacks });
        }
    }

    /// Nodes that have joined or are leaving have no say, so a rollout ends however they come and go.
    fn give_verdict(&mut self, plan: &Plan) {
        let is_wanted = self.revision(Some(&plan.active.name)).is_some_and(|r| self.is_wanted(r));
        if self.course.is_complete || self.course.canary.is_some() || !is_wanted {
            return;
        }
        let Tally { limit, unavailable, stuck, old_unready, old_ready } = self.tally(Role::Counted);
        let outdated = old_ready + old_unready + self.fleet.count(Role::Newcomer, &State::OLD);
        let (revision, nodes) = (plan.active.name.clone(), self.fleet.active.ready);
        let switches = &self.daemon.switches;
        if outdated + unavailable == 0 && (nodes > 0 || self.size() == 0) {
            self.course.is_complete = true;
            self.hold = None;
            return match self.course.failure {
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
