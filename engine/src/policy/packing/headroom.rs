//! Minimums and headroom: the nodes that a group keeps although no pod needs them.

use alloc::vec::Vec;

use super::PackingGroup;
use super::capacity::{CapacityTable, NodeSums};
use super::headroom_target::{HeadroomSource, HeadroomTarget};
use super::node_entry::NodeEntry;
use super::plan::{GroupInput, GroupPlan, Need, Totals};
use super::size::Size;
use crate::lifecycle::NodeState;
use crate::model::Name;
use crate::{GroupConfig, Headroom, Reason};

impl NodeEntry {
    /// The usual jobs, which a learned headroom is for, are kept off an overpriced node.
    pub(super) fn counts_toward(&self, headroom: &HeadroomTarget) -> bool {
        !self.is_overpriced || headroom.source == HeadroomSource::Config
    }
}

impl Totals {
    /// `unclaimed` nodes are launching, and the plan has placed no pod on them.
    pub(super) fn of(
        table: &CapacityTable,
        sums: NodeSums,
        input: &GroupInput,
        unclaimed: u32,
    ) -> Self {
        let coming = i64::from(unclaimed + input.starting - input.starting_in_plan());
        let mut totals = Self {
            nodes: sums.nodes + coming,
            schedulable: sums.untainted + coming,
            used: sums.used,
            per_node: input.size,
            ..Self::default()
        };
        if let Some(headroom) = input.headroom {
            let nodes = table
                .of_group(input.position)
                .filter(|node| node.is_usable_or_launching() && node.counts_toward(&headroom));
            for (free, times) in nodes.map(|node| (&node.free, 1)).chain([(&input.size, coming)]) {
                totals.free.add(free, times);
                totals.headroom_pods += times * free.copies_of(&headroom.pod);
            }
        }
        totals
    }

    /// Whether they meet the minimum and the headroom.
    pub(super) fn suffice(&self, min: u32, headroom: Option<HeadroomTarget>) -> bool {
        let mut resources = self.free.resources().into_iter().zip(self.used.resources());
        self.nodes >= min.into()
            && headroom.is_none_or(|own| {
                self.headroom_pods >= own.pods.into()
                    && resources.all(|(free, used)| {
                        i128::from(free) >= i128::from(used) * i128::from(own.percent) / 100
                    })
            })
    }

    /// The same without an empty node that has this `free` capacity.
    pub(super) fn without(&self, free: &Size, headroom: Option<HeadroomTarget>) -> Self {
        let mut rest = Self { nodes: self.nodes - 1, ..self.clone() };
        if let Some(headroom) = headroom {
            rest.free.add(free, -1);
            rest.headroom_pods -= free.copies_of(&headroom.pod);
        }
        rest
    }

    /// How many whole nodes could go if `have` need only be `wanted`, and a node adds `per_node`.
    fn spare_nodes(&self, have: i64, wanted: i64, per_node: i64) -> Option<i64> {
        if self.per_node == Size::default() {
            // While nothing is known of the group's machines, one node is launched to learn from.
            return Some(if self.nodes == 0 && wanted > 0 { -1 } else { 0 });
        }
        (have - wanted).checked_div_euclid(per_node)
    }
}

pub(super) fn unmeetable_headroom(input: &GroupInput) -> Option<Reason> {
    let headroom = input.headroom.filter(|h| {
        h.source == HeadroomSource::Config
            && h.pods > 0
            && (input.types.is_some() || !input.templates.is_empty())
    })?;
    (input.size.copies_of(&headroom.pod) == 0).then_some(Reason::HeadroomFitsNoNode)
}

pub(super) fn may_have_headroom(group: &GroupConfig) -> bool {
    group.packing().is_some_and(|p| p.headroom != Headroom::default() || !p.schedules.is_empty())
}

impl PackingGroup<'_> {
    pub(super) fn headroom(&self) -> Option<HeadroomTarget> {
        // Spare capacity would keep the jobs of a preferred group in this one.
        let learned = || self.timing().spare().filter(|_| self.own().fallback_for.is_none());
        self.stated_headroom().or_else(|| {
            let mut spare = learned()?;
            // A few large jobs can make the average one need an overpriced type.
            if spare.source == HeadroomSource::Spare && !self.own().types.overpriced.is_empty() {
                spare.pod = Size::median(self.own().history.recent_jobs.sizes())?;
            }
            Some(spare)
        })
    }

    pub(super) fn stated_headroom(&self) -> Option<HeadroomTarget> {
        let scheduled = self.schedules_in_force().find_map(|schedule| schedule.headroom.as_ref());
        let own = scheduled.unwrap_or(&self.packing.headroom);
        (own.pods > 0 || own.percent > 0).then(|| HeadroomTarget {
            pod: Size::new(&own.requests, 1, own.volumes as usize),
            pods: own.pods,
            pods_to_launch_for: own.pods,
            percent: own.percent,
            source: HeadroomSource::Config,
        })
    }

    /// How many empty nodes the group could lose, which is negative if it lacks some, and which
    /// minimum or headroom sets that number.
    pub(super) fn surplus(&self, totals: &Totals) -> (i64, Reason) {
        self.surplus_over(totals, self.headroom())
    }

    fn surplus_over(&self, totals: &Totals, headroom: Option<HeadroomTarget>) -> (i64, Reason) {
        let min = self.limits().min;
        let nodes = totals.nodes.try_into().unwrap_or(u32::MAX);
        let by_minimum = (totals.nodes - i64::from(min), Reason::BelowFloor { nodes, min });
        let Some(headroom) = headroom else { return by_minimum };

        let per_node = totals.per_node.copies_of(&headroom.pod);
        let free_slots = totals.headroom_pods.try_into().unwrap_or(u32::MAX);
        let by_pods = totals
            .spare_nodes(totals.headroom_pods, headroom.pods.into(), per_node)
            .filter(|_| headroom.pods > 0)
            .map(|spare| (spare, headroom.reason(free_slots)));

        let percent = headroom.percent;
        let [used, free, per_node] =
            [totals.used, totals.free, totals.per_node].map(|s| s.resources());
        let by_resource = (0..used.len()).filter(|_| percent > 0).filter_map(|at| {
            let wanted = i128::from(used[at]) * i128::from(percent) / 100;
            totals.spare_nodes(free[at], wanted.try_into().unwrap_or(i64::MAX), per_node[at])
        });
        let by_percent =
            by_resource.min().map(|spare| (spare, Reason::HeadroomInPercent { percent }));

        let others = by_pods.into_iter().chain(by_percent);
        others.fold(by_minimum, |least, other| if other.0 < least.0 { other } else { least })
    }

    /// The most useful first.
    pub(super) fn nodes_to_untaint_for_minimum(&self, plan: &GroupPlan) -> Vec<Name> {
        let totals = &plan.totals;
        let lacking = i64::from(self.limits().min).min(totals.nodes) - totals.schedulable;
        if lacking <= 0 {
            return Vec::new();
        }
        let tainted = self
            .nodes_by_rank(|node| node.is(NodeState::Tainted) && !plan.needed.contains(&node.name));
        tainted.into_iter().rev().take(lacking as usize).map(|node| node.name).collect()
    }

    pub(super) fn below_minimum(&self) -> Need {
        Need::Other(Reason::BelowMinimum {
            schedulable: self.schedulable(),
            min: self.limits().min,
        })
    }

    /// What the minimum and the headroom need beside the plan's launches.
    pub(super) fn reserve_to_launch(
        &self,
        input: &GroupInput,
        plan: &GroupPlan,
    ) -> Option<(u32, Need)> {
        let headroom =
            input.headroom.map(|own| HeadroomTarget { pods: own.pods_to_launch_for, ..own });
        let (surplus, reason) = self.surplus_over(&plan.totals_before_moves, headroom);
        let lacking = u32::try_from(-surplus).ok()?;
        // The totals leave out expiring nodes, which are still there.
        let need = match input.expiring.first() {
            Some(first) if lacking as usize <= input.expiring.len() => {
                Need::Expiring { node: first.node.clone() }
            }
            _ => Need::Other(reason),
        };
        let within_caps = match &input.types {
            None => u32::MAX,
            Some(types) => {
                let each = &types.reserve.as_ref()?.capacity;
                let counts = self.packing.max_resources.iter().filter_map(|(name, cap)| {
                    let left = cap - input.capacity.get(name) - plan.launched_capacity.get(name);
                    left.max(0).checked_div(each.get(name))?.try_into().ok()
                });
                counts.min().unwrap_or(u32::MAX)
            }
        };
        let count = lacking
            .min(within_caps)
            .min(input.may_launch.saturating_sub(plan.launch))
            .min(plan.affordable.unwrap_or(u32::MAX));
        (count > 0).then_some((count, need))
    }
}
