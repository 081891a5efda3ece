//! One loop scales up one group, or with balancing the groups that are like it.

use std::sync::Arc;

use ebbtide_engine::ForeignReason;
use ebbtide_engine::model::{Amount, Pod, Resources};

use super::estimator::estimate;
use super::{ClusterAutoscaler, Group};
use crate::baselines::Alarm;
use crate::baselines::requests::reason;
use crate::baselines::snapshot::Snapshot;
use crate::baselines::state::State;
use crate::wording::counted;

pub(super) struct ScaleUp {
    group: Group,
    nodes: u32,
    reason: ForeignReason,
}

/// How many machines there are, and their summed capacity.
#[derive(Clone, Default)]
struct Usage {
    machines: u32,
    capacity: Resources,
}

impl ClusterAutoscaler<'_> {
    /// Returns whether there was anything to launch.
    pub(super) fn scale_up(&mut self, state: &mut State<'_>, scale_ups: Vec<ScaleUp>) -> bool {
        for ScaleUp { group, nodes, reason } in &scale_ups {
            let id = state.new_launch_id();
            let offering = (group.instance_type, group.offering);
            let request = state.launch(id, group.pool, offering, *nodes, reason.clone());
            self.launches.insert(request, *group);
            self.cool_down_mut(Some(*group)).scale_up = Some(state.now);
        }
        !scale_ups.is_empty()
    }

    /// A real cloud group keeps its minimum by itself, so this stands for the cloud.
    pub(super) fn grow_to_minimum(&mut self, state: &mut State<'_>, alarm: &mut Alarm) -> bool {
        let pools = state.pools.iter().zip(state.pool_sizes()).enumerate();
        let scale_ups = pools.filter(|(_, (pool, _))| pool.group.is_some()).filter_map(
            |(index, (pool, size))| {
                let (min, max) = pool.size_limits();
                let nodes = min
                    .min(max)
                    .checked_sub(size.max(pool.cloud.desired))
                    .filter(|nodes| *nodes > 0)?;
                let group =
                    groups_of(state, index).find(|own| !self.back_offs.holds(*own, alarm))?;
                let message = format!(
                    "the group has {}, below its minimum of {min}",
                    counted(size as usize, "node")
                );
                Some(ScaleUp { group, nodes, reason: reason("below_minimum", message) })
            },
        );
        let scale_ups = scale_ups.collect();
        self.scale_up(state, scale_ups)
    }

    pub(super) fn plan_scale_up(
        &mut self,
        state: &State<'_>,
        snapshot: &mut Snapshot<'_>,
        pods: &[Arc<Pod>],
        alarm: &mut Alarm,
    ) -> Vec<ScaleUp> {
        if pods.is_empty() {
            return Vec::new();
        }
        let mut pods = pods.to_vec();
        pods.sort_by(|a, b| (&a.shape, &a.labels).cmp(&(&b.shape, &b.labels)));
        let bundles =
            Vec::from_iter(pods.chunk_by(|a, b| a.shape == b.shape && a.labels == b.labels));
        let mut usage = vec![Usage::default(); state.pools.len()];
        let mut total =
            Usage { machines: snapshot.trial.cluster().nodes().count() as u32, ..Usage::default() };
        for machine in state.machines.values() {
            usage[machine.pool].machines += 1;
            usage[machine.pool].capacity += &machine.capacity;
            total.capacity += &machine.capacity;
        }
        let mut options = Vec::new();
        for (index, pool) in state.pools.iter().enumerate().filter(|(_, pool)| pool.group.is_some())
        {
            let compatible =
                Vec::from_iter(bundles.iter().map(|bundle| pool.compatible(&bundle[0])));
            for group in groups_of(state, index) {
                let limit = self.headroom(state, group, &usage[index], &total);
                let suited = bundles
                    .iter()
                    .zip(&compatible)
                    .filter(|(_, own)| own[group.instance_type] >> group.offering & 1 == 1);
                let suited = Vec::from_iter(suited.map(|(bundle, _)| *bundle));
                if limit > 0 && !suited.is_empty() && !self.back_offs.holds(group, alarm) {
                    let template = &pool.types[group.instance_type].nodes[group.offering];
                    options.push((group, estimate(snapshot, template, suited, limit)));
                }
            }
        }
        options.retain(|(_, estimate)| estimate.nodes > 0);
        let helping = Vec::from_iter(options.iter().map(|(group, own)| (*group, own.placed.pods)));
        let Some((winner, estimate)) = self.expand(state, options) else { return Vec::new() };
        let message = format!(
            "{} of {} fit, and the expanders chose this of {}",
            estimate.placed.pods,
            counted(pods.len(), "unschedulable pod"),
            counted(helping.len(), "node group")
        );
        let similar = helping.into_iter().filter(|&(group, pods)| {
            group == winner
                || (self.flags.balance_similar_node_groups
                    && pods >= estimate.placed.pods
                    && are_similar(state, group, winner))
        });
        let shares = balance(state, similar.map(|(group, _)| group), estimate.nodes);
        let reason = reason("scale_up", message);
        shares.map(|(group, nodes)| ScaleUp { group, nodes, reason: reason.clone() }).collect()
    }

    /// How many more nodes the limits of the group's pool and of the cluster allow.
    fn headroom(&self, state: &State<'_>, group: Group, of_pool: &Usage, total: &Usage) -> u32 {
        let pool = &state.pools[group.pool];
        let size = &pool.types[group.instance_type].capacity;
        let fitting = |left: Amount, each: Amount| match each {
            0 => u32::MAX,
            _ => u32::try_from(left.max(0) / each).unwrap_or(u32::MAX),
        };
        let unless_zero = |limit: u32| if limit == 0 { u32::MAX } else { limit };
        let of_cluster = [
            unless_zero(self.flags.max_nodes_per_scaleup),
            unless_zero(self.flags.max_nodes_total).saturating_sub(total.machines),
            fitting(self.settings.cpu_total[1] - total.capacity.cpu, size.cpu),
            fitting(self.settings.memory_total[1] - total.capacity.memory, size.memory),
        ];
        let packing = pool.group.as_ref().and_then(|own| own.packing());
        let caps = packing
            .into_iter()
            .flat_map(|own| own.max_resources.iter())
            .filter(|(_, most)| *most > 0);
        let of_resources =
            caps.map(|(name, most)| fitting(most - of_pool.capacity.get(name), size.get(name)));
        of_resources
            .chain(of_cluster)
            .fold(pool.size_limits().1.saturating_sub(of_pool.machines), u32::min)
    }
}

/// The cheapest type first.
fn groups_of<'s>(state: &'s State<'_>, pool: usize) -> impl Iterator<Item = Group> + 's {
    state.pools[pool].types.iter().enumerate().flat_map(move |(instance_type, own)| {
        (0..own.offerings.len()).map(move |offering| Group { pool, instance_type, offering })
    })
}

/// Similar groups have equal labels but for the zone, so they are of one pool and one type.
fn are_similar(state: &State<'_>, a: Group, b: Group) -> bool {
    let capacity_type = |own: Group| {
        state.pools[own.pool].types[own.instance_type].offerings[own.offering].capacity_type
    };
    (a.pool, a.instance_type, capacity_type(a)) == (b.pool, b.instance_type, capacity_type(b))
}

/// Deals out `nodes` one at a time, each to the group that is then the smallest.
fn balance(
    state: &State<'_>,
    groups: impl Iterator<Item = Group>,
    nodes: u32,
) -> impl Iterator<Item = (Group, u32)> {
    let size =
        |group| state.machines.values().filter(|own| Group::of(own) == Some(group)).count() as u32;
    let mut shares = Vec::from_iter(groups.map(|group| (group, size(group), 0)));
    for _ in 0..nodes {
        if let Some((_, _, added)) = shares.iter_mut().min_by_key(|(_, size, added)| size + added) {
            *added += 1;
        }
    }
    shares.into_iter().filter(|(.., added)| *added > 0).map(|(group, _, added)| (group, added))
}
