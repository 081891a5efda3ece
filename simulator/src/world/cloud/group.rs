//! One cloud group: its desired size, its zones, its launches and its bill.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ebbtide_engine::model::{
    CloudGroup, Name, Node, NodeTemplate, Price, SCALE_DOWN_TAINT, STARTING_TAINT, ZONE_LABEL,
};
use ebbtide_engine::{Decision, Instant, Span};
use foldhash::HashSet;

use super::listing::Listing;
use crate::chance::Stream;
use crate::report::Machine;
use crate::scenario::{HORIZON, MachineGroup, OfferingFilter};
use crate::world::context::Context;
use crate::world::events::WorldEvent;

pub(crate) struct Group<'a> {
    pub(super) index: usize,
    pub(super) spec: &'a MachineGroup,
    pub(super) desired: u32,
    /// One for each of the spec's templates.
    pub(super) zones: Vec<Zone>,
    /// With a Node or without.
    pub(super) machines: u32,
    spot_machines: u32,
    pub(super) listing: Listing,
    /// The machines that have no Node.
    pub(super) unjoined: BTreeMap<Name, Unjoined>,
    /// How many of those will join.
    launching: u32,
    /// Those of them that somebody else launched.
    foreign: BTreeSet<Name>,
    /// How many launches the controller has asked for that are still to come.
    pub(super) requested: u32,
    /// Nodes that have the start-up taint or lack their GPUs.
    starting: u32,
    /// Nodes that have the scale-down taint.
    tainted: u32,
    /// By machine, until when it is billed however soon it ends.
    paid_until: BTreeMap<Name, (Instant, Machine)>,
    /// The offerings that are out of stock, and until when.
    pub(super) stock_outs: Vec<(OfferingFilter, Instant)>,
    /// The ids of the launches that it has made.
    pub(super) launches: HashSet<Name>,
    pub(super) unreplaced: VecDeque<Unreplaced>,
    /// Machines that had no Node within `node_join_timeout`, and have since joined or been terminated.
    pub(super) timed_out: usize,
    names_issued: u64,
    boot_times: Stream,
    join_failures: Stream,
}

/// What a group can launch in one zone.
#[derive(Clone, Default)]
pub(super) struct Zone {
    pub machines: u32,
    pub is_down: bool,
    pub sold_out_until: Instant,
}

pub(super) struct Unjoined {
    pub zone: usize,
    pub machine: Machine,
    pub launched: Instant,
    /// The id of its launch, in a group with instance types.
    pub launch: Option<Name>,
    will_join: bool,
    /// The controller asked for it. The cloud also launches by itself, in place of a lost machine.
    is_requested: bool,
}

/// A machine that was interrupted, and whose replacement is still to come.
pub(super) struct Unreplaced {
    pub since: Instant,
    /// A launch after this does not count as its replacement.
    pub until: Instant,
}

impl Zone {
    pub(super) fn can_launch(&self, now: Instant) -> bool {
        !self.is_down && self.sold_out_until <= now
    }
}

impl<'a> Group<'a> {
    pub(super) fn new(index: usize, spec: &'a MachineGroup, seed: u64) -> Self {
        Self {
            index,
            spec,
            desired: 0,
            zones: vec![Zone::default(); spec.templates.len()],
            machines: 0,
            spot_machines: 0,
            listing: Listing::default(),
            unjoined: BTreeMap::new(),
            launching: 0,
            foreign: BTreeSet::new(),
            requested: 0,
            starting: 0,
            tainted: 0,
            paid_until: BTreeMap::new(),
            stock_outs: Vec::new(),
            launches: HashSet::default(),
            unreplaced: VecDeque::new(),
            timed_out: 0,
            names_issued: 0,
            boot_times: Stream::new(seed, "boot", &spec.name),
            join_failures: Stream::new(seed, "join", &spec.name),
        }
    }

    pub(crate) fn spec(&self) -> &'a MachineGroup {
        self.spec
    }

    pub(crate) fn desired(&self) -> u32 {
        self.desired
    }

    pub(crate) fn is_below_desired_size(&self) -> bool {
        self.machines < self.desired
    }

    pub(crate) fn has_launching_machines(&self) -> bool {
        self.launching > 0
    }

    /// Whether it has this machine, with no Node.
    pub(crate) fn is_unjoined(&self, machine: &Name) -> bool {
        self.unjoined.contains_key(machine)
    }

    pub(crate) fn has_starting_nodes(&self) -> bool {
        self.starting > 0
    }

    pub(crate) fn has_tainted_nodes(&self) -> bool {
        self.tainted > 0
    }

    /// The machines with no Node that somebody else launched.
    pub(crate) fn foreign_machines(&self) -> &BTreeSet<Name> {
        &self.foreign
    }

    pub(crate) fn has_failed_launches(&self) -> bool {
        self.unjoined.len() > self.launching as usize + self.foreign.len()
    }

    /// The machines that will never join, foreign ones aside.
    pub(crate) fn failed_launches(&self) -> impl Iterator<Item = &Name> {
        let failed = self.unjoined.iter().filter(|(_, unjoined)| !unjoined.will_join);
        failed.map(|(name, _)| name).filter(|name| !self.foreign.contains(*name))
    }

    /// How many of its machines have had no Node within `timeout`, foreign ones aside.
    pub(crate) fn machines_timed_out(&self, timeout: Span, now: Instant) -> usize {
        let own = self.unjoined.iter().filter(|(name, _)| !self.foreign.contains(*name));
        self.timed_out + own.filter(|(_, machine)| now - machine.launched > timeout).count()
    }

    /// Why it cannot launch a machine now, if it cannot.
    pub(crate) fn launch_failure(&self, now: Instant) -> Option<&'static str> {
        if self.machines >= self.spec.quota {
            Some("its quota is used up")
        } else if self.zones.iter().all(|zone| zone.is_down) {
            Some("its zones are down")
        } else {
            (!self.zones.iter().any(|zone| zone.can_launch(now))).then_some("it is out of stock")
        }
    }

    /// What the cloud's API says of the group.
    pub(crate) fn describe(&self, ctx: &Context<'_>) -> CloudGroup {
        let mut group = CloudGroup::default();
        group.name = self.spec.name.clone();
        group.min = self.spec.min_size;
        group.max = self.spec.max_size;
        group.desired = self.desired;
        group.launched = self.machines;
        group.launch_failure =
            self.launch_failure(ctx.now).filter(|_| self.is_below_desired_size()).map(Name::from);
        group.unjoined = self.unjoined.keys().cloned().collect();
        let requested = self.unjoined.iter().filter(|(_, machine)| machine.is_requested);
        group.own_launches = requested.map(|(name, _)| name.clone()).collect();
        // Foreign machines have been running since a day before the start.
        let launched = ctx.scenario.start + Span::from_secs(-86_400);
        group.launch_times = self.foreign.iter().map(|name| (name.clone(), launched)).collect();
        let price = Price(libm::round(self.spec.tariff.price * 1e6) as u64);
        group.price = Some(price).filter(|price| price.0 > 0);
        group.templates = self.spec.templates.clone();
        group.offerings = self.offering_report().map(Box::new);
        group
    }

    pub(super) fn zone_index(&self, zone: Option<&Name>) -> Option<usize> {
        self.spec.templates.iter().position(|template| template.labels.get(ZONE_LABEL) == zone)
    }

    /// Each zone, with its name if it has one.
    pub(super) fn named_zones(&mut self) -> impl Iterator<Item = (Option<&'a Name>, &mut Zone)> {
        let names = self.spec.templates.iter().map(|template| template.labels.get(ZONE_LABEL));
        names.zip(&mut self.zones)
    }

    /// Adds the foreign machines and fills the group to its minimum, once its initial nodes are there.
    pub(super) fn start(&mut self, ctx: &mut Context<'_>) {
        self.foreign = (0..self.spec.foreign).filter_map(|_| self.launch(ctx, false)).collect();
        self.desired = self.machines.max(self.spec.min_size);
        self.launch_missing(ctx);
    }

    pub(super) fn scale(
        &mut self,
        ctx: &mut Context<'_>,
        from: u32,
        to: u32,
    ) -> Result<(), &'static str> {
        if self.desired != from {
            return Err("the desired size has changed");
        }
        if to < self.machines {
            return Err("its machines have been launched");
        }
        if !(self.spec.min_size..=self.spec.max_size).contains(&to) {
            return Err("the size is outside the group's limits");
        }
        self.desired = to;
        self.requested = (self.requested + to).saturating_sub(from);
        self.launch_missing(ctx);
        Ok(())
    }

    pub(super) fn lower_desired_size(&mut self, ctx: &mut Context<'_>) -> Result<(), &'static str> {
        if self.desired <= self.spec.min_size {
            return Err("the group is at its minimum size");
        }
        self.desired -= 1;
        ctx.recorder.meters[self.index].removed += 1;
        Ok(())
    }

    pub(super) fn terminate_unjoined(
        &mut self,
        ctx: &mut Context<'_>,
        name: &Name,
    ) -> Result<(), &'static str> {
        let unjoined = self.unjoined.get(name);
        let is_own = unjoined.is_some_and(|machine| machine.is_requested);
        Decision::objection_to_removing_machine(&ctx.config, unjoined.is_none(), is_own)
            .map_or(Ok(()), Err)?;
        self.lower_desired_size(ctx)?;
        if let Some(unjoined) = self.take_unjoined(ctx, name) {
            self.timed_out += 1;
            self.end_machine(ctx, name, name, Some(unjoined.zone), &unjoined.machine);
        }
        Ok(())
    }

    pub(super) fn launch_missing(&mut self, ctx: &mut Context<'_>) {
        while self.machines < self.desired.min(self.spec.quota) {
            let will_join = self.draw_join();
            let Some(name) = self.launch(ctx, will_join) else { return };
            self.start_booting(ctx, name);
        }
    }

    /// Whether the next machine will get a Node.
    pub(super) fn draw_join(&mut self) -> bool {
        self.spec.never_join == 0.0 || self.join_failures.uniform() >= self.spec.never_join
    }

    pub(super) fn start_booting(&mut self, ctx: &mut Context<'_>, name: Name) {
        let spec = self.spec;
        let unjoined = &self.unjoined[&name];
        ctx.recorder.meters[self.index].launched += 1;
        if spec.min_billed > Span::ZERO {
            self.paid_until
                .insert(name.clone(), (ctx.now + spec.min_billed, unjoined.machine.clone()));
        }
        if unjoined.will_join {
            let replaces = self.take_unreplaced(ctx.now);
            let boot_time = Span::from_millis(spec.boot_time.draw(&mut self.boot_times));
            let boot = WorldEvent::MachineBoots { group: self.index, name, replaces };
            ctx.schedule_in(boot_time.min(HORIZON), boot);
        }
    }

    /// Chooses what to launch: the zone that has the fewest machines, and spot or not by the
    /// group's share. `None` if every zone is down or sold out.
    fn choose_offering(&self, now: Instant) -> Option<(usize, Machine)> {
        let available = self.zones.iter().enumerate().filter(|(_, zone)| zone.can_launch(now));
        let (zone, _) = available.min_by_key(|(_, zone)| zone.machines)?;
        Some((zone, self.initial_machine(zone).unwrap_or_else(|| self.usual_machine(zone))))
    }

    /// The next machine of a group that has one shape.
    pub(super) fn usual_machine(&self, zone: usize) -> Machine {
        let mut machine = Machine::of(&self.spec.templates[zone].allocatable);
        machine.is_spot = self.spec.tariff.wants_spot(self.machines, self.spot_machines);
        machine
    }

    pub(super) fn launch(&mut self, ctx: &mut Context<'_>, will_join: bool) -> Option<Name> {
        let (zone, machine) = self.choose_offering(ctx.now)?;
        Some(self.launch_as(ctx, zone, machine, will_join))
    }

    pub(super) fn launch_as(
        &mut self,
        ctx: &mut Context<'_>,
        zone: usize,
        machine: Machine,
        will_join: bool,
    ) -> Name {
        let name = self.unused_name(ctx);
        let is_requested = self.requested > 0;
        self.requested -= u32::from(is_requested);
        self.launching += u32::from(will_join);
        self.add_machine(ctx, name.clone(), Some(zone), &machine);
        ctx.recorder.meters[self.index].count_unjoined(&machine, 1, ctx.now);
        let unjoined =
            Unjoined { zone, machine, will_join, launched: ctx.now, launch: None, is_requested };
        self.unjoined.insert(name.clone(), unjoined);
        name
    }

    pub(super) fn unused_name(&mut self, ctx: &Context<'_>) -> Name {
        loop {
            self.names_issued += 1;
            let name = Name::from(format!("{}-{}", self.spec.name, self.names_issued));
            if ctx.api.node(&name).is_none() {
                return name;
            }
        }
    }

    pub(super) fn take_unjoined(&mut self, ctx: &mut Context<'_>, name: &Name) -> Option<Unjoined> {
        let unjoined = self.unjoined.remove(name)?;
        self.foreign.remove(name);
        self.launching -= u32::from(unjoined.will_join);
        ctx.recorder.meters[self.index].count_unjoined(&unjoined.machine, -1, ctx.now);
        Some(unjoined)
    }

    /// Returns when the machine that has waited longest for a replacement was interrupted.
    pub(super) fn take_unreplaced(&mut self, now: Instant) -> Option<Instant> {
        self.unreplaced.retain(|machine| machine.until >= now);
        self.unreplaced.pop_front().map(|machine| machine.since)
    }

    pub(super) fn add_machine(
        &mut self,
        ctx: &mut Context<'_>,
        provider_id: Name,
        zone: Option<usize>,
        machine: &Machine,
    ) {
        self.machines += 1;
        self.spot_machines += u32::from(machine.is_spot);
        if let Some(zone) = zone {
            self.zones[zone].machines += 1;
        }
        self.listing.add(provider_id);
        ctx.recorder.count_machine(self.index, machine, 1, ctx.now);
    }

    /// Stops billing the machine, and launches another if the group is then below its desired size.
    pub(super) fn end_machine(
        &mut self,
        ctx: &mut Context<'_>,
        name: &Name,
        provider_id: &Name,
        zone: Option<usize>,
        machine: &Machine,
    ) {
        self.machines -= 1;
        self.spot_machines -= u32::from(machine.is_spot);
        if let Some(zone) = zone {
            self.zones[zone].machines -= 1;
        }
        self.listing.remove(provider_id);
        ctx.recorder.count_machine(self.index, machine, -1, ctx.now);
        if let Some((until, _)) = self.paid_until.remove(name) {
            ctx.recorder.meters[self.index].bill_unused(until - ctx.now, machine);
        }
        // Nothing replaces a NodeClaim by itself.
        if machine.offering.is_some() {
            self.desired = self.desired.min(self.machines.max(self.spec.min_size));
        }
        self.launch_missing(ctx);
    }

    pub(super) fn settle_all_bills(&mut self, ctx: &mut Context<'_>) {
        for (until, machine) in std::mem::take(&mut self.paid_until).into_values() {
            ctx.recorder.meters[self.index].bill_unused(until - ctx.now, &machine);
        }
    }

    /// What the machine's Node will be.
    pub(super) fn template_of(&self, zone: usize, machine: &Machine) -> Cow<'a, NodeTemplate> {
        match &machine.offering {
            Some(own) => Cow::Owned(self.spec.template_of(&own.0)),
            None => Cow::Borrowed(&self.spec.templates[zone]),
        }
    }

    pub(super) fn count_node(&mut self, node: &Node, machine: &Machine, sign: i32) {
        let lacks_gpus = self.spec.gpu_delay > Span::ZERO
            && node.allocatable != self.template_of(0, machine).allocatable;
        if node.taint(SCALE_DOWN_TAINT).is_some() {
            self.tainted = self.tainted.saturating_add_signed(sign);
        } else if node.taint(STARTING_TAINT).is_some() || lacks_gpus {
            self.starting = self.starting.saturating_add_signed(sign);
        }
    }
}
