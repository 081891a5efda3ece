//! Carries a plan over to the next. A shape that is `untouched` keeps its reservations on the nodes that
//! are coming, and its reason for having no more, so that only the other shapes are planned.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::batches::{Batch, Origin, sort};
use super::memory::{CarriedNode, CarriedShape, CarriedShortfall, LimitedGroups, Reservation};
use super::plan::Limit;
use super::planner::Planner;
use super::shortlist::FewNodes;
use super::size::Size;
use super::unplaced::Shortfall;
use crate::model::Pod;

fn count_pods(reservations: &[Reservation]) -> u32 {
    reservations.iter().fold(0, |sum, own| sum.saturating_add(own.pods))
}

/// Taking over from the last plan.
impl Planner<'_> {
    /// `untouched` has the oldest pod of each carried shape. Those pods for which the last plan no
    /// longer holds join the `batches`.
    pub(super) fn carry_over(&mut self, untouched: &[Arc<Pod>], batches: &mut Vec<Batch>) {
        if untouched.is_empty() {
            return;
        }
        let precedence = |batch: &Batch| (batch.pods[0].shape.rules.priority, batch.gang.is_some());
        let highest = batches.iter().map(precedence).max();
        let has_peer_rules = self.has_peer_rules;
        let is_near_a_limit = self.is_near_a_limit(batches);
        let may_keep = |shape: &CarriedShape, oldest: &Pod| {
            if shape.reservations.is_empty() {
                return !is_near_a_limit
                    || shape.shortfall == Some(CarriedShortfall::Unschedulable);
            }
            // Spread and affinity would not see a reservation, and it must not keep out pods that come first.
            !is_near_a_limit
                && !has_peer_rules
                && Some((oldest.shape.rules.priority, false)) >= highest
        };
        let shapes = self.carried.iter().flat_map(|plan| plan.shapes.values());
        if shapes
            .zip(untouched)
            .any(|(own, pod)| !own.reservations.is_empty() && may_keep(own, pod))
        {
            self.restore_launching_nodes();
        }
        let touched = batches.len();
        let mut carried = core::mem::take(&mut self.carried);
        let mut untouched = untouched.iter();
        for plan in &mut carried {
            plan.shapes.retain(|_, shape| {
                let Some(oldest) = untouched.next() else { return false };
                let restored = if may_keep(shape, oldest) {
                    self.restore_shape(oldest, shape)
                } else {
                    Err(0)
                };
                restored.map_err(|reserved| batches.extend(self.rest_of(oldest, reserved))).is_ok()
            });
        }
        self.carried = carried;
        if batches.len() > touched {
            sort(batches);
        }
    }

    /// Whether a group with coming nodes may be unable to launch for the `touched` pods. Those may
    /// then need the places of carried pods, which a plan for all of them could send to another group.
    fn is_near_a_limit(&self, touched: &[Batch]) -> bool {
        let pods: usize = touched.iter().map(|batch| batch.pods.len()).sum();
        let mut with_nodes =
            self.inputs.iter().zip(&self.carried).filter(|(_, own)| !own.nodes.is_empty());
        with_nodes.any(|(input, _)| {
            (input.may_launch.min(self.affordable(input).unwrap_or(u32::MAX)) as usize) < pods
        })
    }

    /// All of them, in their old order. In another, the touched shapes might no longer fit where they did.
    fn restore_launching_nodes(&mut self) {
        let inputs = self.inputs;
        let mut nodes = Vec::new();
        for (at, (input, plan)) in inputs.iter().zip(&self.carried).enumerate() {
            let launching = plan.nodes.iter().skip(input.starting_nodes.len());
            nodes.extend(launching.take(input.launching as usize).map(|node| (at, *node)));
        }
        nodes.sort_by_key(|(_, node)| Reverse(node.rank));
        for (at, CarriedNode { template, .. }) in nodes {
            if let Some(view) = inputs[at].templates.get(template) {
                self.plans[at].claimed += 1;
                self.add_coming_node(at, view, template);
            }
        }
    }

    /// The error has how many of the shape's pods have kept their reservations.
    fn restore_shape(&mut self, oldest: &Arc<Pod>, shape: &CarriedShape) -> Result<(), u32> {
        let mut reserved: u32 = 0;
        for reservation in &shape.reservations {
            if self.restore_reservation(oldest, reservation).is_some() {
                reserved = reserved.saturating_add(reservation.pods);
            }
        }
        if reserved < count_pods(&shape.reservations) {
            return Err(reserved);
        }
        match &shape.shortfall {
            None => {}
            Some(CarriedShortfall::Unschedulable) => {
                self.unplaced.count_unschedulable(oldest, shape.pods.saturating_sub(reserved));
            }
            Some(CarriedShortfall::Limited(groups)) => {
                self.restore_limit(groups).ok_or(reserved)?
            }
        }
        Ok(())
    }

    /// `None` if the node was not launched after all, or has turned out not to fit the pods.
    fn restore_reservation(&mut self, pod: &Arc<Pod>, reservation: &Reservation) -> Option<()> {
        let Reservation { group, node, pods } = *reservation;
        let index = self.plans[self.input_at(group)?].coming.get(node)?.index;
        let id = self.table.nodes[index].id?;
        self.trial.reserve_capacity(pod, id, pods.try_into().ok()?).ok()?;
        let size = Size::of(pod);
        self.take_capacity(index, &size, pods);
        self.count_waiting_pods(pod, &size, index, pods);
        Some(())
    }

    /// `None` if any of the groups may launch again.
    fn restore_limit(&mut self, groups: &LimitedGroups) -> Option<()> {
        let mut inputs = groups.all.iter().filter_map(|&position| self.input_at(position));
        if inputs.any(|at| self.limit(at).is_none()) {
            return None;
        }
        let at = self.input_at(groups.preferred)?;
        let mut limit = self.limit(at)?;
        if let Limit::AtMaximum { short, .. } = &mut limit {
            *short = groups.short;
        }
        self.plans[at].limit.get_or_insert(limit.reason());
        Some(())
    }

    /// The pods of a carried shape beyond those that are `reserved`, if there are any.
    fn rest_of(&self, oldest: &Pod, reserved: u32) -> Option<Batch> {
        let all = self.table.pending.with_shape(&oldest.shape)?;
        let pods = Vec::from_iter(all.iter().skip(reserved as usize).cloned());
        let need = Size::of(pods.first()?);
        Some(Batch {
            pods,
            need,
            origin: Origin::Pending,
            gang: None,
            shortlist: Some(FewNodes::new()),
        })
    }
}

/// Handing over to the next plan.
impl Planner<'_> {
    /// One more pod of the batch that is being placed waits for the node with this index in the table.
    pub(super) fn note_reservation(&mut self, index: usize) {
        if self.carried.is_empty() {
            return;
        }
        let entry = &self.table.nodes[index];
        let input = self.input_of(entry).map(|at| &self.inputs[at]);
        // A launch of an instance type keeps its pods by their UIDs.
        let group = input.filter(|own| own.types.is_none()).map(|own| own.position);
        let Some((group, node)) = group.zip(entry.slot) else { return };
        match self.reservations.last_mut().filter(|last| (last.group, last.node) == (group, node)) {
            Some(last) => last.pods += 1,
            None => self.reservations.push(Reservation { group, node, pods: 1 }),
        }
    }

    /// For the batch that has just been placed. `short` has how many of its pods are left, and why.
    pub(super) fn keep_for_the_next_plan(
        &mut self,
        batch: &Batch,
        short: Option<&(u32, Shortfall)>,
    ) {
        if self.carried.is_empty() {
            return;
        }
        let reservations = core::mem::take(&mut self.reservations);
        let Some((at, shape)) = self.as_carried(batch, reservations, short) else { return };
        self.carried[at].shapes.insert(batch.pods[0].uid.clone(), shape);
    }

    /// With the input that is to keep it: the first that could serve the shape, and so is in all its plans.
    fn as_carried(
        &self,
        batch: &Batch,
        reservations: Vec<Reservation>,
        short: Option<&(u32, Shortfall)>,
    ) -> Option<(usize, CarriedShape)> {
        let oldest = &batch.pods[0];
        let rules = &oldest.shape.rules;
        let pods = count_pods(&reservations) + short.map_or(0, |(left, _)| *left);
        let may_be_carried = pods as usize == batch.pods.len()
            && batch.origin == Origin::Pending
            && batch.gang.is_none()
            && batch.shortlist.as_ref()?.is_empty()
            // What spread, affinity, volumes and back-offs allow changes with nearly every event.
            && !rules.reads_other_pods()
            && rules.volumes.is_empty()
            && !self.memory.pod_back_offs.contains_key(&oldest.uid)
            && !(short.is_some() && self.may_be_released(oldest))
            && self.table.pending.with_shape(&oldest.shape)?.len() == batch.pods.len();
        if !may_be_carried {
            return None;
        }
        let shortfall = match short {
            None => None,
            Some((_, Shortfall::Unschedulable(_))) => Some(CarriedShortfall::Unschedulable),
            Some((_, Shortfall::Limited(at, limit))) => {
                Some(CarriedShortfall::Limited(self.limited_groups(*at, limit)?))
            }
        };
        let groups = &self.table.pending.with_rules(&rules.nodes)?.groups;
        let at = groups.iter().find_map(|&position| self.input_at(position))?;
        let newest = batch.pods.last()?.uid.clone();
        Some((at, CarriedShape { newest, pods, reservations, shortfall }))
    }

    /// `None` for a limit that only a plan for the pods can check.
    fn limited_groups(&self, preferred: usize, limit: &Limit) -> Option<LimitedGroups> {
        let short = match limit {
            Limit::AtMaximum { short, .. } => *short,
            Limit::BackedOff { .. } | Limit::SpendCapped { .. } => 0,
            Limit::ResourcesCapped { .. }
            | Limit::OfferingsUnavailable { .. }
            | Limit::AwaitsFirstNode { .. } => return None,
        };
        let limited = (0..self.inputs.len()).filter(|&at| self.limit(at).is_some());
        let all = limited.map(|at| self.inputs[at].position).collect();
        Some(LimitedGroups { preferred: self.inputs[preferred].position, short, all })
    }

    /// Call it before the table is restored.
    pub(super) fn hand_over(&mut self) {
        let carried = core::mem::take(&mut self.carried);
        for ((input, plan), mut carried) in self.inputs.iter().zip(&self.plans).zip(carried) {
            carried.nodes.clear();
            carried.nodes.extend(plan.coming.iter().map(|node| CarriedNode {
                template: node.template,
                rank: self.table.nodes[node.index].rank,
            }));
            if let Some(own) = self.memory.groups.get_mut(&self.config.groups[input.position].name)
            {
                // The end of an offering's back-off may help any shape, and no event marks it.
                let is_backed_off = own.types.active_back_offs(self.now).next().is_some();
                own.carried = (!is_backed_off).then_some(carried);
            }
        }
    }
}
