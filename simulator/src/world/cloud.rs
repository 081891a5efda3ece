//! Cloud groups: each keeps as many machines as its desired size, and bills from launch to
//! termination.

use std::sync::Arc;

use ebbtide_engine::model::{CloudGroup, Name};
use ebbtide_engine::{Event, NodeRef, Span};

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
                let (zone, name) = self.launch(group);
                self.join(group, zone, name);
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
        if to < from || to > pool.spec.max_size {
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
        while self.meters[group].machines < self.cloud[group].desired {
            let (zone, name) = self.launch(group);
            self.meters[group].bought += 1;
            let pool = &mut self.cloud[group];
            let boot_time = Span::from_millis(pool.spec.boot_time.draw(&mut pool.boot_times));
            self.after(boot_time.min(HORIZON), Happening::MachineJoins { group, zone, name });
        }
    }

    /// In the zone that has the fewest machines.
    fn launch(&mut self, group: usize) -> (usize, Name) {
        let pool = &mut self.cloud[group];
        let zone = (0..pool.by_zone.len()).min_by_key(|&zone| pool.by_zone[zone]).unwrap_or(0);
        pool.by_zone[zone] += 1;
        pool.booting += 1;
        let machine = Machine::of(&pool.spec.templates[zone].allocatable);
        self.count_machine(group, machine, 1);
        (zone, self.unused_name(group))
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

    pub(super) fn join(&mut self, group: usize, zone: usize, name: Name) {
        // The timeline may have taken the name meanwhile.
        let name = if self.nodes.contains_key(&name) { self.unused_name(group) } else { name };
        self.cloud[group].booting -= 1;
        self.waiting.last_join = self.now;
        let spec = self.cloud[group].spec;
        let template = &spec.templates[zone];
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
        report.templates = pool.spec.templates.clone();
        self.tell_now(Event::CloudGroup(Arc::new(report)));
    }
}
