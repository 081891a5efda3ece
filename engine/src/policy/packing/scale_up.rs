//! Carrying out a plan's untaints and launches.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::headroom::unmeetable_headroom;
use super::plan::{GroupInput, GroupPlan, Need};
use super::replacement::TIME_TO_RUN_EMPTY;
use super::{GroupRound, PackingGroup, SHORTEST_STAY};
use crate::executor::Intent;
use crate::model::Name;
use crate::{Launch, Span};

/// After so many launches or untaints for one node's pods, the node is left alone for an hour.
const FIRST_MOVE_ATTEMPTS: u32 = 8;
/// After each so many more, it is left alone for a day.
const LATER_MOVE_ATTEMPTS: u32 = 3;
const LONGEST_PAUSE: Span = Span::from_secs(24 * 3600);

impl GroupRound<'_, '_> {
    pub(super) fn scale_up(&mut self, input: &GroupInput, plan: &GroupPlan, is_scan: bool) {
        for (name, need) in &plan.untaint {
            self.step(|group| group.untaint(name, need));
        }
        for name in self.group().nodes_to_untaint_for_minimum(plan) {
            self.step(|group| group.untaint(&name, &group.below_minimum()));
        }
        self.step(|group| group.launch(input, plan, is_scan));
    }
}

impl PackingGroup<'_> {
    /// Nothing, if the node has a pending change.
    pub(super) fn untaint(&mut self, name: &Name, need: &Need) -> Vec<Intent> {
        if !self.may_change(name) {
            return Vec::new();
        }
        let untaint =
            Intent::Untaint { node: name.clone(), reason: need.reason(), purpose: need.purpose() };
        let mut intents = Vec::from([untaint]);
        let now = self.now.instant;
        let node = self.node_memory_mut(name);
        node.no_taint_before = now + SHORTEST_STAY;
        if core::mem::take(&mut node.is_replaced_while_healthy) {
            node.no_rotation_before = now + TIME_TO_RUN_EMPTY;
            intents.push(Intent::SetBeingReplaced(name.clone(), false));
        }
        intents
    }

    /// One launch for the plan's nodes and the reserve's, and a hold for what pods still wait for.
    fn launch(&mut self, input: &GroupInput, plan: &GroupPlan, is_scan: bool) -> Vec<Intent> {
        let reserve = self.reserve_to_launch(input, plan);
        let count = plan.launch + reserve.as_ref().map_or(0, |(count, _)| *count);
        let for_pods = plan.launch_for.as_ref().filter(|_| plan.launch > 0);
        let need = for_pods.or(reserve.as_ref().map(|(_, need)| need));
        self.count_move_attempts(plan.untaint.iter().map(|(_, need)| need).chain(need));
        self.learn_from_plan(input, plan, count);
        let mut intents = Vec::new();
        if self.packing.has_instance_types() {
            intents = self.launch_offerings(input, plan);
            let chosen = input.types.as_ref().and_then(|own| own.reserve.as_ref());
            intents.extend(chosen.zip(reserve.as_ref()).map(|(chosen, (count, need))| {
                let launch = Launch { count: *count, ..chosen.launch.clone() };
                Intent::LaunchOffering { launch, reason: need.reason(), purpose: need.purpose() }
            }));
        } else if let Some(need) = need {
            intents.push(Intent::Launch { count, reason: need.reason(), purpose: need.purpose() });
        }
        if need.is_some() {
            self.own_mut().fallback_for.clone_from(&plan.fallback_for);
        }
        let awaited = plan.awaited.clone().filter(|_| is_scan && count == 0);
        let hold = plan.limit.clone().or(awaited).or_else(|| unmeetable_headroom(input));
        let code = hold.as_ref().map(|hold| Name::from(hold.code()));
        let is_new = core::mem::replace(&mut self.own_mut().last_hold, code.clone()) != code;
        intents.extend(hold.filter(|_| is_new || is_scan).map(Intent::Hold));
        intents
    }

    /// The scheduler or the cloud may keep undoing a plan to empty a node, and each try costs money.
    fn count_move_attempts<'n>(&mut self, needs: impl Iterator<Item = &'n Need>) {
        if self.is_dry() {
            return;
        }
        let now = self.now.instant;
        let nodes = needs.filter_map(Need::source_node);
        for name in BTreeSet::from_iter(nodes.filter(|name| self.view.node(name).is_some())) {
            let node = self.memory.node_mut(name);
            node.move_attempts += 1;
            let pause = match node.move_attempts.checked_sub(FIRST_MOVE_ATTEMPTS) {
                Some(0) => TIME_TO_RUN_EMPTY,
                Some(later) if later % LATER_MOVE_ATTEMPTS == 0 => LONGEST_PAUSE,
                _ => continue,
            };
            node.next_move = now + pause;
            node.no_rotation_before = now + pause;
        }
    }
}
