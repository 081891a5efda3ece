//! Cloud groups: each keeps as many machines as its desired size, and bills from launch to
//! termination.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ebbtide_engine::model::{
    CloudGroup, Name, Price, SCALE_DOWN_TAINT, STARTING_TAINT, ZONE_LABEL, is_accelerator,
};
use ebbtide_engine::{Instant, NodeRef, Span};

use super::World;
use super::events::WorldEvent;
use super::listing::Listing;
use crate::chance::Stream;
use crate::report::Machine;
use crate::scenario::{HORIZON, MachineGroup};

pub(super) struct CloudPool<'a> {
    pub spec: &'a MachineGroup,
    pub desired: u32,
    /// Machines that have no Node.
    unjoined: BTreeMap<Name, Unjoined>,
    /// The launches that the controller has asked for, and that are still to come.
    requested: u32,
    pub listing: Listing,
    /// Of the machines that have no Node, the ones that will join.
    pub booting: u32,
    /// Of the others, the ones that somebody else launched.
    pub foreign: BTreeSet<Name>,
    /// Its nodes that are not yet usable.
    pub warming: u32,
    /// By zone, until when it can launch nothing there.
    sold_out_until: Vec<Instant>,
    /// Until when each machine is billed, however soon it ends, and whether as spot.
    paid_until: BTreeMap<Name, (Instant, bool)>,
    /// Its nodes that carry the closing taint.
    pub closed: u32,
    /// Machines in each of its zones.
    pub by_zone: Vec<u32>,
    /// Machines that were struck and not yet replaced: when, and until when a launch counts.
    unreplaced: VecDeque<(Instant, Instant)>,
    /// Machines that had no Node within `node_join_timeout`, and have since joined or been terminated.
    timed_out: usize,
    names_issued: u64,
    boot_times: Stream,
    duds: Stream,
}

struct Unjoined {
    zone: usize,
    machine: Machine,
    will_join: bool,
    launched: Instant,
    /// The controller asked for it. The cloud also launches by itself, in place of a lost machine.
    is_requested: bool,
}

impl<'a> CloudPool<'a> {
    pub(super) fn new(spec: &'a MachineGroup, seed: u64) -> Self {
        let boot_times = Stream::new(seed, "boot", &spec.name);
        Self {
            spec,
            desired: 0,
            unjoined: BTreeMap::new(),
            requested: 0,
            listing: Listing::default(),
            booting: 0,
            foreign: BTreeSet::new(),
            warming: 0,
            sold_out_until: vec![Instant::ZERO; spec.templates.len()],
            paid_until: BTreeMap::new(),
            duds: Stream::new(seed, "join", &spec.name),
            closed: 0,
            by_zone: vec![0; spec.templates.len()],
            unreplaced: VecDeque::new(),
            timed_out: 0,
            names_issued: 0,
            boot_times,
        }
    }

    pub(super) fn has_duds(&self) -> bool {
        self.unjoined.len() > self.booting as usize + self.foreign.len()
    }

    /// How many of its machines have had no Node within `timeout`, foreign ones aside.
    pub(super) fn machines_timed_out(&self, timeout: Span, now: Instant) -> usize {
        let own = self.unjoined.iter().filter(|(name, _)| !self.foreign.contains(*name));
        self.timed_out + own.filter(|(_, machine)| now - machine.launched > timeout).count()
    }

    /// Machines that will never join, foreign ones aside.
    pub(super) fn failed_launches(&self) -> impl Iterator<Item = &Name> {
        let failed = self.unjoined.iter().filter(|(_, unjoined)| !unjoined.will_join);
        failed.map(|(name, _)| name).filter(|name| !self.foreign.contains(*name))
    }
}

impl World<'_> {
    /// Adds each group's `initial` machines, which are running at the start.
    pub(super) fn start_cloud(&mut self) {
        for group in 0..self.cloud.len() {
            let spec = self.cloud[group].spec;
            for _ in 0..spec.initial {
                self.launch(group, true).into_iter().for_each(|name| self.join(group, name, None));
            }
            self.cloud[group].foreign =
                (0..spec.foreign).filter_map(|_| self.launch(group, false)).collect();
            self.cloud[group].desired = self.meters[group].machines.max(spec.min_size);
            self.launch_missing(group);
        }
    }

    pub(super) fn scale(
        &mut self,
        cloud_group: &Name,
        from: u32,
        to: u32,
    ) -> Result<(), &'static str> {
        let group = self.cloud_position(cloud_group).ok_or("no such cloud group")?;
        let pool = &mut self.cloud[group];
        if pool.desired != from {
            return Err("the desired size has changed");
        }
        if to < self.meters[group].machines {
            return Err("its machines have been launched");
        }
        if !(pool.spec.min_size..=pool.spec.max_size).contains(&to) {
            return Err("the size is outside the group's limits");
        }
        pool.desired = to;
        pool.requested = (pool.requested + to).saturating_sub(from);
        self.launch_missing(group);
        Ok(())
    }

    pub(super) fn terminate(
        &mut self,
        cloud_group: &Name,
        node: &NodeRef,
    ) -> Result<(), &'static str> {
        let group = self.cloud_position(cloud_group).ok_or("no such cloud group")?;
        if self.nodes.get(&node.name).is_none_or(|state| state.meter != group) {
            return Err("the machine is not in the cloud group");
        }
        self.lower_desired_size(group)?;
        self.destroy_node(&node.name);
        self.launch_missing(group);
        Ok(())
    }

    pub(super) fn terminate_unjoined(
        &mut self,
        cloud_group: &Name,
        machine: &Name,
    ) -> Result<(), &'static str> {
        let group = self.cloud_position(cloud_group).ok_or("no such cloud group")?;
        self.cloud[group].unjoined.get(machine).ok_or("it has joined, or ended")?;
        self.lower_desired_size(group)?;
        if let Some(unjoined) = self.take_unjoined(group, machine) {
            self.cloud[group].timed_out += 1;
            self.end_before_joining(group, &unjoined, machine);
        }
        Ok(())
    }

    fn lower_desired_size(&mut self, group: usize) -> Result<(), &'static str> {
        let pool = &mut self.cloud[group];
        if pool.desired <= pool.spec.min_size {
            return Err("the group is at its minimum size");
        }
        pool.desired -= 1;
        self.meters[group].removed += 1;
        Ok(())
    }

    fn take_unjoined(&mut self, group: usize, name: &Name) -> Option<Unjoined> {
        let pool = &mut self.cloud[group];
        let unjoined = pool.unjoined.remove(name)?;
        pool.foreign.remove(name);
        pool.booting -= u32::from(unjoined.will_join);
        self.meters[group].count_unjoined(-1, self.now);
        Some(unjoined)
    }

    fn end_before_joining(&mut self, group: usize, unjoined: &Unjoined, name: &Name) {
        self.cloud[group].by_zone[unjoined.zone] -= 1;
        self.cloud[group].listing.remove(name);
        self.count_machine(group, unjoined.machine, -1);
        self.settle_bill(group, name);
        self.launch_missing(group);
    }

    /// Charges what is left of a machine's minimum billing time.
    pub(super) fn settle_bill(&mut self, group: usize, name: &Name) {
        if let Some((until, is_spot)) =
            self.cloud.get_mut(group).and_then(|pool| pool.paid_until.remove(name))
        {
            self.meters[group].billed_unused[usize::from(is_spot)] +=
                i128::from((until.max(self.now) - self.now).millis());
        }
    }

    pub(super) fn settle_all_bills(&mut self) {
        for group in 0..self.cloud.len() {
            for name in Vec::from_iter(self.cloud[group].paid_until.keys().cloned()) {
                self.settle_bill(group, &name);
            }
        }
    }

    /// Returns whether there is such a group, with such a zone.
    pub(super) fn begin_stock_out(
        &mut self,
        name: &Name,
        zone: Option<&Name>,
        length: Span,
    ) -> bool {
        let Some(group) = self.cloud_position(name) else { return false };
        let (pool, end, mut found) = (&mut self.cloud[group], self.now + length, false);
        for (until, template) in pool.sold_out_until.iter_mut().zip(&pool.spec.templates) {
            if zone.is_none() || template.labels.get(ZONE_LABEL) == zone {
                (*until, found) = (end.max(*until), true);
            }
        }
        self.hazards.unsettled_until = self.hazards.unsettled_until.max(end);
        self.after(length, WorldEvent::ZoneReturns);
        found
    }

    pub(super) fn show_accelerators(&mut self, group: usize, name: &Name) {
        let allocatable = &self.cloud[group].spec.templates[0].allocatable;
        self.update_node(name, |node| node.allocatable.clone_from(allocatable));
    }

    pub(super) fn cloud_position(&self, name: &Name) -> Option<usize> {
        self.cloud.iter().position(|pool| pool.spec.name == *name)
    }

    pub(super) fn launch_missing(&mut self, group: usize) {
        let spec = self.cloud[group].spec;
        while self.meters[group].machines < self.cloud[group].desired.min(spec.quota) {
            let will_join =
                spec.never_join == 0.0 || self.cloud[group].duds.uniform() >= spec.never_join;
            let Some(name) = self.launch(group, will_join) else { return };
            self.meters[group].bought += 1;
            if spec.min_billed > Span::ZERO {
                let pool = &mut self.cloud[group];
                let is_spot = pool.unjoined[&name].machine.is_spot;
                pool.paid_until.insert(name.clone(), (self.now + spec.min_billed, is_spot));
            }
            if !will_join {
                continue;
            }
            let replaces = self.take_unreplaced(group);
            let pool = &mut self.cloud[group];
            let boot_time = Span::from_millis(pool.spec.boot_time.draw(&mut pool.boot_times));
            self.after(boot_time.min(HORIZON), WorldEvent::MachineJoins { group, name, replaces });
        }
    }

    /// A launch or a reopening counts as the node's replacement until the controller can know of its `end`.
    pub(super) fn await_replacement(&mut self, name: &Name, end: Instant) {
        let (settings, now) = (&self.scenario.settings, self.now);
        let is_open = self
            .cluster
            .node(name)
            .is_some_and(|view| view.node().taint(SCALE_DOWN_TAINT).is_none());
        if let Some(pool) = self.cloud.get_mut(self.nodes[name].meter).filter(|_| is_open) {
            pool.unreplaced.push_back((now, end + settings.watch_lag + settings.action_lag));
        }
    }

    fn take_unreplaced(&mut self, group: usize) -> Option<Instant> {
        let unreplaced = &mut self.cloud.get_mut(group)?.unreplaced;
        unreplaced.retain(|(_, until)| *until >= self.now);
        unreplaced.pop_front().map(|(since, _)| since)
    }

    pub(super) fn count_reopening(&mut self, name: &Name) {
        let group = self.nodes[name].meter;
        let since = self.take_unreplaced(group);
        self.meters[group].replacements.extend(since.map(|since| self.now - since));
    }

    /// In the zone that has the fewest machines; `None` if every zone is down or sold out.
    fn launch(&mut self, group: usize, will_join: bool) -> Option<Name> {
        let pool = &self.cloud[group];
        let sells = |&zone: &usize| {
            !self.is_zone_down(group, zone) && pool.sold_out_until[zone] <= self.now
        };
        let zone = (0..pool.by_zone.len()).filter(sells).min_by_key(|&zone| pool.by_zone[zone])?;
        let (name, pool) = (self.unused_name(group), &mut self.cloud[group]);
        pool.by_zone[zone] += 1;
        pool.booting += u32::from(will_join);
        let (mut machine, meter) =
            (Machine::of(&pool.spec.templates[zone].allocatable), &mut self.meters[group]);
        machine.is_spot = meter.tariff.wants_spot(meter.machines, meter.spot_machines);
        meter.count_unjoined(1, self.now);
        let is_requested = pool.requested > 0;
        pool.requested -= u32::from(is_requested);
        let unjoined = Unjoined { zone, machine, will_join, launched: self.now, is_requested };
        pool.unjoined.insert(name.clone(), unjoined);
        pool.listing.add(name.clone());
        self.count_machine(group, machine, 1);
        Some(name)
    }

    fn unused_name(&mut self, group: usize) -> Name {
        let pool = &mut self.cloud[group];
        loop {
            pool.names_issued += 1;
            let name = Name::from(format!("{}-{}", pool.spec.name, pool.names_issued));
            if !self.nodes.contains_key(&name) {
                return name;
            }
        }
    }

    pub(super) fn join(&mut self, group: usize, name: Name, replaces: Option<Instant>) {
        let Some(unjoined) = self.take_unjoined(group, &name) else { return };
        if self.buyer(group).is_some_and(|own| self.now - unjoined.launched > own.join_timeout) {
            self.cloud[group].timed_out += 1;
        }
        let (spec, zone) = (self.cloud[group].spec, unjoined.zone);
        let template = &spec.templates[zone];
        if self.is_zone_down(group, zone) {
            self.cloud[group].unreplaced.extend(replaces.map(|since| (since, self.now)));
            self.end_before_joining(group, &unjoined, &name);
            return self.report_cloud_group(group);
        }
        let provider_id = name.clone();
        // The timeline may have taken the name meanwhile.
        let name = if self.nodes.contains_key(&name) { self.unused_name(group) } else { name };
        self.waiting.last_join = self.now;
        self.meters[group].replacements.extend(replaces.map(|since| self.now - since));
        let mut node = template.node(name.clone());
        (node.uid, node.created) = (self.new_uid(), Some(self.clock().wall));
        node.provider_id = provider_id;
        // The nodes that are there at the start have been up for a while.
        let is_new = self.controller.watching;
        node.taints.retain(|taint| is_new || taint.key != STARTING_TAINT);
        if is_new && spec.gpu_delay > Span::ZERO {
            let accelerators =
                template.allocatable.others().filter(|(name, _)| is_accelerator(name));
            accelerators.for_each(|(name, _)| node.allocatable.set(name, 0));
            self.after(spec.gpu_delay, WorldEvent::AcceleratorsAppear(group, name.clone()));
        }
        self.add_node(node, group, Some(zone), unjoined.machine);
        if !template.drivers.is_empty() {
            let delay = if is_new { spec.driver_delay } else { Span::ZERO };
            self.install_drivers(name, template.drivers.clone(), delay);
        }
        if is_new && self.packs(group) {
            self.report_cloud_group(group);
        }
    }

    pub(super) fn packs(&self, group: usize) -> bool {
        self.buyer(group).is_some_and(|buyer| buyer.packing().is_some())
    }

    pub(super) fn launch_failure(&self, group: usize) -> Option<&'static str> {
        let (pool, machines) = (&self.cloud[group], self.meters[group].machines);
        if machines >= pool.spec.quota {
            Some("its quota is used up")
        } else if (0..pool.by_zone.len()).all(|zone| self.is_zone_down(group, zone)) {
            Some("its zones are down")
        } else {
            let is_out = |zone: usize| {
                pool.sold_out_until[zone] > self.now || self.is_zone_down(group, zone)
            };
            (0..pool.by_zone.len()).all(is_out).then_some("it is out of stock")
        }
    }

    /// What the controller learns when it reads the group.
    pub(super) fn cloud_report(&self, group: usize) -> CloudGroup {
        let (pool, mut report) = (&self.cloud[group], CloudGroup::default());
        report.name = pool.spec.name.clone();
        (report.min, report.max) = (pool.spec.min_size, pool.spec.max_size);
        (report.desired, report.launched) = (pool.desired, self.meters[group].machines);
        report.launch_failure =
            self.launch_failure(group).filter(|_| report.launched < report.desired).map(Name::from);
        report.unjoined = pool.unjoined.keys().cloned().collect();
        let requested = pool.unjoined.iter().filter(|(_, machine)| machine.is_requested);
        report.own_launches = requested.map(|(name, _)| name.clone()).collect();
        // Foreign machines have been running since before the start.
        let a_day_earlier =
            self.clock().wall + (Instant::ZERO - self.now) + Span::from_secs(-86_400);
        report.launch_times =
            pool.foreign.iter().map(|name| (name.clone(), a_day_earlier)).collect();
        report.price = Some(Price(libm::round(pool.spec.tariff.price * 1e6) as u64))
            .filter(|price| price.0 > 0);
        report.templates = pool.spec.templates.clone();
        report
    }
}
