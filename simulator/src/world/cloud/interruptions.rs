//! The cloud taking machines away, or refusing to launch them: spot reclaims, maintenance, sudden
//! losses, zone outages and stock-outs.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, Node, NoticeKind, SCALE_DOWN_TAINT, Uid, ZONE_LABEL};
use ebbtide_engine::{Instant, Span};

use super::group::Unreplaced;
use super::{Cloud, Instance};
use crate::chance::Stream;
use crate::scenario::{Fate, HORIZON, Hazard, OfferingFilter, Timing};
use crate::world::context::Context;
use crate::world::events::{Draw, EventQueue, WorldEvent};

#[derive(Default)]
pub(super) struct Interruptions {
    /// The nodes whose machines are to end. They have a queue of their own to come last in their
    /// instant: a real deadline is never exact, so a pod that needs just its grace period has it.
    ends: EventQueue<Name>,
    /// When each zone's outage is over.
    outages: BTreeMap<Name, Instant>,
    unsettled_until: Instant,
    are_hazards_stopped: bool,
}

/// What happens to a node when its machine's time is up.
#[derive(Clone, Copy)]
pub(crate) enum MachineEnd {
    /// The Node is deleted with the machine.
    Lost,
    /// The Node is unreachable for this long, and then the machine is lost.
    LostAfter(Span),
    /// The Node is unreachable for this long, and then the machine is back.
    Reboots(Span),
}

/// Each random stream belongs to one hazard of one group or machine, so that two variants of a
/// scenario meet the same interruptions.
fn stream(ctx: &Context<'_>, draw: Draw, owner: &str, suffix: &str) -> Stream {
    let purpose = format!("disruption {}", draw.hazard);
    Stream::new(ctx.scenario.seed, &purpose, &format!("{owner} {}{suffix}", draw.round))
}

fn schedule_at_rate(ctx: &mut Context<'_>, rate: f64, mut stream: Stream, event: WorldEvent) {
    let wait = stream.exponential(1.0 / rate);
    if wait < HORIZON.millis() as f64 {
        ctx.schedule_in(Span::from_millis((libm::round(wait) as i64).max(1)), event);
    }
}

impl Cloud<'_> {
    /// The last moment at which an interrupted node, or a zone, may take pods again.
    pub(crate) fn unsettled_until(&self) -> Instant {
        self.interruptions.unsettled_until
    }

    fn unsettle_until(&mut self, time: Instant) {
        self.interruptions.unsettled_until = time.max(self.interruptions.unsettled_until);
    }

    pub(crate) fn start_hazards(&self, ctx: &mut Context<'_>) {
        for group in &self.groups {
            for hazard in 0..group.spec.hazards.len() {
                self.schedule_burst(ctx, group.index, Draw { hazard, round: 0 });
            }
        }
    }

    /// Stops the groups' `disruptions`, so that an audit can see the cluster settle.
    pub(crate) fn stop_hazards(&mut self) {
        self.interruptions.are_hazards_stopped = true;
    }

    pub(crate) fn schedule_burst(&self, ctx: &mut Context<'_>, group: usize, draw: Draw) {
        let spec = self.groups[group].spec;
        let hazard = &spec.hazards[draw.hazard];
        let burst = WorldEvent::BurstComes(group, draw);
        match &hazard.timing {
            Timing::EachMachine(_) => {}
            Timing::Bursts { rate, .. } => {
                schedule_at_rate(ctx, *rate, stream(ctx, draw, &spec.name, ""), burst)
            }
            Timing::Recorded(reclaims) => match reclaims.get(draw.round) {
                // The recording has the times of the ends, and the notices come earlier.
                Some(reclaim) => {
                    let notice = Span::from_millis(reclaim.at_ms) - hazard.fate.within;
                    ctx.queue.add((Instant::ZERO + notice).max(ctx.now), burst);
                }
                None => {
                    let at = ctx.elapsed();
                    let note = format!("The recorded reclaims of {} end at {at}.", spec.name);
                    ctx.recorder.notes.add(note);
                }
            },
        }
    }

    /// The nodes that a burst interrupts, and how. `None` once hazards have been stopped.
    pub(crate) fn burst_victims(
        &self,
        ctx: &Context<'_>,
        group: usize,
        draw: Draw,
    ) -> Option<(Vec<Name>, Fate)> {
        if self.interruptions.are_hazards_stopped {
            return None;
        }
        let spec = self.groups[group].spec;
        let hazard = &spec.hazards[draw.hazard];
        let mut chance = stream(ctx, draw, &spec.name, " victims");
        let (share, zone) = match &hazard.timing {
            Timing::Recorded(reclaims) => {
                let reclaim = &reclaims[draw.round];
                (f64::from(reclaim.removed) / f64::from(reclaim.out_of), None)
            }
            Timing::Bursts { share, .. } => {
                (*share, Some(chance.bits() as usize % spec.templates.len()))
            }
            Timing::EachMachine(_) => return None,
        };
        let exposed = self.exposed_nodes(group, zone, hazard.fate);
        let mut ranked =
            Vec::from_iter(exposed.map(|name| (stream(ctx, draw, name, "").bits(), name)));
        ranked.sort();
        // The count is rounded at random, so that small groups lose their share too.
        ranked.truncate((share * ranked.len() as f64 + chance.uniform()) as usize);
        Some((ranked.into_iter().map(|(_, name)| name.clone()).collect(), hazard.fate))
    }

    /// Draws the node of a cloud group that a notice in the timeline is for.
    pub(crate) fn draw_victim(
        &self,
        ctx: &Context<'_>,
        cloud_group: &Name,
        fate: Fate,
    ) -> Option<Name> {
        let exposed = self.exposed_nodes(ctx.cloud_group_index(cloud_group)?, None, fate);
        let purpose = format!("notice {}", ctx.now.millis());
        let rank = |name: &Name| Stream::new(ctx.scenario.seed, &purpose, name).bits();
        exposed.min_by_key(|name| (rank(name), *name)).cloned()
    }

    /// The nodes that have no end yet and can meet this fate, in no fixed order.
    fn exposed_nodes(
        &self,
        group: usize,
        zone: Option<usize>,
        fate: Fate,
    ) -> impl Iterator<Item = &Name> {
        let exposed = self.instances.iter().filter(move |(_, instance)| {
            instance.group == group
                && instance.ends.is_none()
                && self.is_exposed(instance, fate)
                && zone.is_none_or(|zone| instance.zone == Some(zone))
        });
        exposed.map(|(name, _)| name)
    }

    /// In a group that is partly spot, only that part is reclaimed.
    fn is_exposed(&self, instance: &Instance, fate: Fate) -> bool {
        let spec = self.groups[instance.group].spec;
        instance.machine.is_spot
            || (spec.tariff.spot_share.is_none() && spec.types.is_none())
            || !matches!(fate.kind, Some(NoticeKind::Preemption | NoticeKind::Rebalance))
    }

    /// Draws when each of its group's hazards will first hit a new node.
    pub(super) fn draw_hazards(&self, ctx: &mut Context<'_>, node: &Node, group: usize) {
        for hazard in 0..self.groups.get(group).map_or(0, |group| group.spec.hazards.len()) {
            self.schedule_hit(ctx, &node.name, &node.uid, group, Draw { hazard, round: 0 });
        }
    }

    fn schedule_hit(
        &self,
        ctx: &mut Context<'_>,
        name: &Name,
        uid: &Uid,
        group: usize,
        draw: Draw,
    ) {
        if let Timing::EachMachine(rate) = self.groups[group].spec.hazards[draw.hazard].timing {
            let hit = WorldEvent::HazardHits(Box::new((name.clone(), uid.clone())), draw);
            schedule_at_rate(ctx, rate, stream(ctx, draw, name, ""), hit);
        }
    }

    /// Schedules the hazard's next hit, and returns how this one interrupts the node, if it does.
    pub(crate) fn hit(
        &self,
        ctx: &mut Context<'_>,
        name: &Name,
        uid: &Uid,
        draw: Draw,
    ) -> Option<Fate> {
        if self.interruptions.are_hazards_stopped || ctx.api.node(name)?.uid != *uid {
            return None;
        }
        let instance = self.instances.get(name)?;
        let Hazard { fate, only, .. } = &self.groups[instance.group].spec.hazards[draw.hazard];
        if let Some(filter) = only {
            instance.machine.offering.as_ref().filter(|own| filter.matches(&own.0))?;
        }
        self.schedule_hit(ctx, name, uid, instance.group, draw.next());
        self.is_exposed(instance, *fate).then_some(*fate)
    }

    /// Schedules the end of a node's machine, unless it ends sooner anyway. Returns the notice that
    /// the node is to get, if any.
    pub(crate) fn interrupt(
        &mut self,
        ctx: &mut Context<'_>,
        name: &Name,
        fate: Fate,
    ) -> Option<NoticeKind> {
        let end = ctx.now + fate.within;
        let is_advice = fate.kind == Some(NoticeKind::Rebalance);
        let aftermath = if is_advice { ctx.config.notices.advice_lifetime } else { fate.downtime };
        let instance = self.instances.get(name)?;
        let (group, earlier) = (instance.group, instance.ends);
        self.unsettle_until(end + aftermath);
        if !is_advice {
            let comes_back = |fate: Fate| fate.kind == Some(NoticeKind::Maintenance);
            if earlier.is_some_and(|(at, own)| at <= end && (comes_back(fate) || !comes_back(own)))
            {
                return None;
            }
            self.schedule_end(name, end, fate);
            if earlier.is_none() && !comes_back(fate) {
                self.expect_replacement(ctx, name, end);
            }
        }
        ctx.recorder.meters[group].disruptions.notices += u64::from(fate.kind.is_some());
        fate.kind
    }

    fn schedule_end(&mut self, name: &Name, end: Instant, fate: Fate) {
        if let Some(instance) = self.instances.get_mut(name) {
            instance.ends = Some((end, fate));
            self.interruptions.ends.add(end, name.clone());
        }
    }

    /// A launch or an untaint counts as the node's replacement until the controller can know of
    /// its `end`. A tainted node needs none.
    fn expect_replacement(&mut self, ctx: &Context<'_>, name: &Name, end: Instant) {
        if ctx.api.node(name).is_some_and(|node| node.taint(SCALE_DOWN_TAINT).is_none())
            && let Some(group) = self.group_of(name)
        {
            group
                .unreplaced
                .push_back(Unreplaced { since: ctx.now, until: end + reaction_time(ctx) });
        }
    }

    /// Calls off the end that a notice announced. A machine that has stopped already stays so.
    pub(crate) fn cancel_interruption(&mut self, name: &Name) {
        if let Some(instance) = self.instances.get_mut(name) {
            instance.ends.take_if(|(_, fate)| fate.kind.is_some());
        }
    }

    pub(crate) fn next_end(&self) -> Option<Instant> {
        self.interruptions.ends.next_time()
    }

    pub(crate) fn take_due_end(&mut self, now: Instant) -> Option<Name> {
        self.interruptions.ends.take_due(now)
    }

    /// `None` if the end has been called off, or an earlier one has come.
    pub(crate) fn end_of(&self, ctx: &Context<'_>, name: &Name) -> Option<MachineEnd> {
        let (_, fate) = self.instances.get(name)?.ends.filter(|(end, _)| *end == ctx.now)?;
        let lag = reaction_time(ctx);
        Some(match fate.kind {
            Some(NoticeKind::Maintenance) => MachineEnd::Reboots(fate.downtime),
            // A real group takes longer to miss a machine than the controller takes to terminate it.
            Some(NoticeKind::Preemption) if lag > Span::ZERO => MachineEnd::LostAfter(lag),
            _ => MachineEnd::Lost,
        })
    }

    pub(crate) fn schedule_loss(&mut self, name: &Name, at: Instant) {
        self.schedule_end(name, at, Fate::LOSS);
    }

    pub(crate) fn finish_maintenance(&mut self, name: &Name, now: Instant) {
        if let Some(instance) = self.instances.get_mut(name) {
            instance.ends.take_if(|(end, _)| *end <= now);
        }
    }

    /// Returns whether any node or cloud group is in that zone.
    pub(crate) fn begin_outage(
        &mut self,
        ctx: &mut Context<'_>,
        zone: &Name,
        length: Span,
    ) -> bool {
        self.interruptions.outages.insert(zone.clone(), ctx.now + length);
        self.unsettle_until(ctx.now + length);
        self.mark_zones_down();
        ctx.schedule_in(length, WorldEvent::CapacityReturns);
        let nodes = ctx.api.cluster.nodes().map(|(_, view)| view.node());
        let in_zone = nodes.filter(|node| node.labels.get(ZONE_LABEL) == Some(zone));
        let names = Vec::from_iter(in_zone.map(|node| node.name.clone()));
        for name in &names {
            self.interrupt(ctx, name, Fate::LOSS);
        }
        !names.is_empty() || self.groups.iter().any(|group| group.zone_index(Some(zone)).is_some())
    }

    /// An outage or a stock-out is over, so the group may be able to launch again.
    pub(crate) fn resume_launches(&mut self, ctx: &mut Context<'_>, group: usize) {
        self.groups[group].launch_missing(ctx);
    }

    pub(crate) fn end_due_outages(&mut self, now: Instant) {
        self.interruptions.outages.retain(|_, end| *end > now);
        self.mark_zones_down();
    }

    fn mark_zones_down(&mut self) {
        for (name, zone) in self.groups.iter_mut().flat_map(|group| group.named_zones()) {
            zone.is_down = name.is_some_and(|name| self.interruptions.outages.contains_key(name));
        }
    }

    /// Returns whether there is such a group, with such a zone.
    pub(crate) fn begin_stock_out(
        &mut self,
        ctx: &mut Context<'_>,
        cloud_group: &Name,
        filter: &OfferingFilter,
        length: Span,
    ) -> bool {
        let Some(group) = ctx.cloud_group_index(cloud_group) else { return false };
        let end = ctx.now + length;
        let mut found = false;
        for (name, zone) in self.groups[group].named_zones() {
            if filter.zone.is_none() || name == filter.zone.as_ref() {
                found = true;
                if filter.instance_type.is_none() && filter.capacity_type.is_none() {
                    zone.sold_out_until = end.max(zone.sold_out_until);
                }
            }
        }
        found &= filter.instance_type.is_none()
            || self.groups[group].spec().offerings().iter().any(|own| filter.matches(own));
        self.groups[group].stock_outs.push((filter.clone(), end));
        self.unsettle_until(end);
        ctx.schedule_in(length, WorldEvent::CapacityReturns);
        found
    }
}

/// From a change in the cluster to the effect of the controller's answer.
fn reaction_time(ctx: &Context<'_>) -> Span {
    ctx.scenario.settings.watch_lag + ctx.scenario.settings.action_lag
}
