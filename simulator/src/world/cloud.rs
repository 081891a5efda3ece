//! Cloud groups: each keeps as many machines as its desired size, and bills from launch to
//! termination.

use std::collections::VecDeque;
use std::sync::Arc;

use ebbtide_engine::model::{CLOSED_TAINT, CloudGroup, Name};
use ebbtide_engine::{Event, Instant, NodeRef, Span};

use super::World;
use super::agenda::Happening;
use crate::chance::Stream;
use crate::report::Machine;
use crate::scenario::{HORIZON, MachineGroup};

pub(super) struct CloudPool<'a> {
    pub spec: &'a MachineGroup,
    pub desired: u32,
    pub booting: u32,
    /// Its nodes that carry the closing taint.
    pub closed: u32,
    /// Machines in each of its zones.
    pub by_zone: Vec<u32>,
    /// Machines that were struck and not yet replaced: when, and until when a launch counts.
    unreplaced: VecDeque<(Instant, Instant)>,
    names_issued: u64,
    boot_times: Stream,
}

impl<'a> CloudPool<'a> {
    pub(super) fn new(spec: &'a MachineGroup, seed: u64) -> Self {
        let boot_times = Stream::new(seed, "boot", &spec.name);
        Self {
            spec,
            desired: 0,
            booting: 0,
            closed: 0,
            by_zone: vec![0; spec.templates.len()],
            unreplaced: VecDeque::new(),
            names_issued: 0,
            boot_times,
        }
    }
}

impl World<'_> {
    /// Adds each group's `initial` machines, which are running at the start.
    pub(super) fn start_cloud(&mut self) {
        for group in 0..self.cloud.len() {
            let spec = self.cloud[group].spec;
            for _ in 0..spec.initial {
                self.launch(group)
                    .into_iter()
                    .for_each(|(zone, name)| self.join(group, zone, name, None));
            }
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
        let pool = &mut self.cloud[group];
        if pool.desired <= pool.spec.min_size {
            return Err("the group is at its minimum size");
        }
        pool.desired -= 1;
        self.meters[group].removed += 1;
        self.destroy_node(&node.name);
        Ok(())
    }

    pub(super) fn cloud_position(&self, name: &Name) -> Option<usize> {
        self.cloud.iter().position(|pool| pool.spec.name == *name)
    }

    pub(super) fn launch_missing(&mut self, group: usize) {
        while self.meters[group].machines < self.cloud[group].desired
            && let Some((zone, name)) = self.launch(group)
        {
            let replaces = self.take_unreplaced(group);
            self.meters[group].bought += 1;
            let pool = &mut self.cloud[group];
            let boot_time = Span::from_millis(pool.spec.boot_time.draw(&mut pool.boot_times));
            self.after(
                boot_time.min(HORIZON),
                Happening::MachineJoins { group, zone, name, replaces },
            );
        }
    }

    /// A launch or a reopening counts as the node's replacement until the controller can know of its `end`.
    pub(super) fn await_replacement(&mut self, name: &Name, end: Instant) {
        let (settings, now) = (&self.scenario.settings, self.now);
        let is_open =
            self.cluster.node(name).is_some_and(|view| view.node().taint(CLOSED_TAINT).is_none());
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

    /// In the zone that has the fewest machines; `None` if every zone is down.
    fn launch(&mut self, group: usize) -> Option<(usize, Name)> {
        let zones =
            (0..self.cloud[group].by_zone.len()).filter(|&zone| !self.is_zone_down(group, zone));
        let zone = zones.min_by_key(|&zone| self.cloud[group].by_zone[zone])?;
        let pool = &mut self.cloud[group];
        pool.by_zone[zone] += 1;
        pool.booting += 1;
        let machine = Machine::of(&pool.spec.templates[zone].allocatable);
        self.count_machine(group, machine, 1);
        Some((zone, self.unused_name(group)))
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

    pub(super) fn join(
        &mut self,
        group: usize,
        zone: usize,
        name: Name,
        replaces: Option<Instant>,
    ) {
        // The timeline may have taken the name meanwhile.
        let name = if self.nodes.contains_key(&name) { self.unused_name(group) } else { name };
        self.cloud[group].booting -= 1;
        let spec = self.cloud[group].spec;
        let template = &spec.templates[zone];
        if self.is_zone_down(group, zone) {
            self.cloud[group].by_zone[zone] -= 1;
            self.cloud[group].unreplaced.extend(replaces.map(|since| (since, self.now)));
            self.count_machine(group, Machine::of(&template.allocatable), -1);
            self.launch_missing(group);
            return self.report_cloud_group(group);
        }
        self.waiting.last_join = self.now;
        self.meters[group].replacements.extend(replaces.map(|since| self.now - since));
        let mut node = template.node(name.clone());
        (node.uid, node.created) = (self.new_uid(), Some(self.clock().wall));
        self.add_node(node, group, Some(zone), Machine::of(&template.allocatable));
        if !template.drivers.is_empty() {
            // The nodes that are there at the start have been up for a while.
            let delay = if self.controller.watching { spec.driver_delay } else { Span::ZERO };
            self.install_drivers(name, template.drivers.clone(), delay);
        }
    }

    /// The controller reads the cloud itself, so no watch delays this.
    pub(super) fn report_cloud_group(&mut self, group: usize) {
        let (pool, mut report) = (&self.cloud[group], CloudGroup::default());
        report.name = pool.spec.name.clone();
        (report.min, report.max) = (pool.spec.min_size, pool.spec.max_size);
        (report.desired, report.launched) = (pool.desired, self.meters[group].machines);
        report.launch_failure =
            (report.launched < report.desired).then(|| "its zones are down".into());
        report.templates = pool.spec.templates.clone();
        self.tell_now(Event::CloudGroup(Arc::new(report)));
    }
}
