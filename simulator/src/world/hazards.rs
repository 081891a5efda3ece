//! The cloud taking machines away: reclaims, maintenance, sudden losses and zone outages.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, NoticeKind, Taint, TaintEffect, Uid, ZONE_LABEL};
use ebbtide_engine::{Instant, Span};

use super::World;
use super::events::{EventQueue, WorldEvent};
use super::faults::Injected;
use super::nodes::NodeState;
use crate::chance::Stream;
use crate::scenario::{Fate, HORIZON, Timing};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

#[derive(Default)]
pub(super) struct Hazards {
    /// The ends of machines. They come last in their instant, as a real deadline is never exact:
    /// a pod that needs just its grace period has it.
    pub ends: EventQueue,
    /// When each zone's outage is over.
    outages: BTreeMap<Name, Instant>,
    /// The last moment that the timeline has set in motion.
    pub scripted_until: Instant,
    /// The last moment at which a node that is struck, or a zone, may take pods again.
    pub unsettled_until: Instant,
    /// An audit has stopped the groups' `disruptions`, to see the cluster settle.
    pub have_stopped: bool,
}

impl World<'_> {
    /// Each stream of chance belongs to one hazard of one group or machine, so that two variants of
    /// a scenario meet the same faults.
    fn stream(&self, hazard: usize, owner: &str) -> Stream {
        Stream::new(self.scenario.seed, &format!("disruption {hazard}"), owner)
    }

    fn after_a_while(&mut self, rate: f64, mut stream: Stream, happening: WorldEvent) {
        let wait = stream.exponential(1.0 / rate);
        if wait < HORIZON.millis() as f64 {
            self.after(Span::from_millis((libm::round(wait) as i64).max(1)), happening);
        }
    }

    pub(super) fn start_hazards(&mut self) {
        for group in 0..self.cloud.len() {
            for hazard in 0..self.cloud[group].spec.hazards.len() {
                self.plan_burst(group, hazard, 0);
            }
        }
    }

    fn plan_burst(&mut self, group: usize, hazard: usize, round: usize) {
        let (spec, burst) =
            (self.cloud[group].spec, WorldEvent::BurstComes { group, hazard, round });
        match &spec.hazards[hazard].timing {
            Timing::EachMachine(_) => {}
            Timing::Bursts { rate, .. } => self.after_a_while(
                *rate,
                self.stream(hazard, &format!("{} {round}", spec.name)),
                burst,
            ),
            Timing::Recorded(reclaims) => match reclaims.get(round) {
                // The record has the ends, which the notices precede.
                Some(reclaim) => {
                    let notice =
                        Span::from_millis(reclaim.at_ms) - spec.hazards[hazard].fate.within;
                    self.queue.add((Instant::ZERO + notice).max(self.now), burst);
                }
                None => self.notes.add(format!(
                    "The recorded reclaims of {} end at {}.",
                    spec.name,
                    self.now - Instant::ZERO
                )),
            },
        }
    }

    pub(super) fn burst(&mut self, group: usize, hazard: usize, round: usize) {
        if self.hazards.have_stopped {
            return;
        }
        let spec = self.cloud[group].spec;
        let mut stream = self.stream(hazard, &format!("{} {round} victims", spec.name));
        let (share, zone) = match &spec.hazards[hazard].timing {
            Timing::Recorded(reclaims) => {
                (f64::from(reclaims[round].removed) / f64::from(reclaims[round].out_of), None)
            }
            Timing::Bursts { share, .. } => {
                (*share, Some(stream.bits() as usize % spec.templates.len()))
            }
            Timing::EachMachine(_) => return,
        };
        let exposed = self.nodes.iter().filter(|(_, state)| {
            state.meter == group
                && state.ends.is_none()
                && self.is_exposed(state, spec.hazards[hazard].fate)
                && zone.is_none_or(|zone| state.zone == Some(zone))
        });
        let luck = |name: &Name| self.stream(hazard, &format!("{name} {round}")).bits();
        let mut exposed: Vec<(u64, Name)> =
            exposed.map(|(name, _)| (luck(name), name.clone())).collect();
        exposed.sort();
        // Rounded by chance, so that small groups lose their share too.
        exposed.truncate((share * exposed.len() as f64 + stream.uniform()) as usize);
        for (_, name) in exposed {
            self.strike(&name, spec.hazards[hazard].fate);
        }
        self.plan_burst(group, hazard, round + 1);
    }

    /// In a group that is partly spot, only that part is reclaimed.
    fn is_exposed(&self, state: &NodeState, fate: Fate) -> bool {
        state.machine.is_spot
            || self.cloud[state.meter].spec.tariff.spot_share.is_none()
            || !matches!(fate.kind, Some(NoticeKind::Preemption | NoticeKind::Rebalance))
    }

    pub(super) fn unlucky_node(&self, machines: &Name, fate: Fate) -> Option<Name> {
        let group = self.cloud_position(machines)?;
        let exposed = self.nodes.iter().filter(|(_, state)| {
            state.meter == group && state.ends.is_none() && self.is_exposed(state, fate)
        });
        let purpose = format!("notice {}", self.now.millis());
        let luck = |name: &Name| Stream::new(self.scenario.seed, &purpose, name).bits();
        exposed.map(|(name, _)| (luck(name), name)).min().map(|(_, name)| name.clone())
    }

    /// Draws what will happen to a node that has just joined.
    pub(super) fn expose(&mut self, name: &Name, uid: &Uid, group: usize) {
        for hazard in 0..self.cloud.get(group).map_or(0, |pool| pool.spec.hazards.len()) {
            self.plan_strike((name.clone(), uid.clone()), group, hazard, 0);
        }
    }

    fn plan_strike(&mut self, node: (Name, Uid), group: usize, hazard: usize, round: usize) {
        if let Timing::EachMachine(rate) = self.cloud[group].spec.hazards[hazard].timing {
            let stream = self.stream(hazard, &format!("{} {round}", node.0));
            self.after_a_while(
                rate,
                stream,
                WorldEvent::HazardStrikes { node: Box::new(node), hazard, round },
            );
        }
    }

    pub(super) fn meet_hazard(&mut self, node: (Name, Uid), hazard: usize, round: usize) {
        if !self.hazards.have_stopped
            && self.cluster.node(&node.0).is_some_and(|view| view.node().uid == node.1)
        {
            let group = self.nodes[&node.0].meter;
            let fate = self.cloud[group].spec.hazards[hazard].fate;
            if self.is_exposed(&self.nodes[&node.0], fate) {
                self.strike(&node.0, fate);
            }
            self.plan_strike(node, group, hazard, round + 1);
        }
    }

    /// Whether there is such a node. One that is to end sooner anyway is not struck again.
    pub(super) fn strike(&mut self, name: &Name, fate: Fate) -> bool {
        let (Some(state), end) = (self.nodes.get_mut(name), self.now + fate.within) else {
            return false;
        };
        let is_advice = fate.kind == Some(NoticeKind::Rebalance);
        let over = end
            + if is_advice {
                self.controller.config.notices.advice_lifetime
            } else {
                fate.downtime
            };
        self.hazards.unsettled_until = self.hazards.unsettled_until.max(over);
        if !is_advice {
            if state.ends.is_some_and(|(earlier, own)| {
                let comes_back = |fate: Fate| fate.kind == Some(NoticeKind::Maintenance);
                earlier <= end && (comes_back(fate) || !comes_back(own))
            }) {
                return true;
            }
            let is_first = state.ends.replace((end, fate)).is_none();
            self.hazards.ends.add(end, WorldEvent::MachineEnds(name.clone()));
            if is_first && fate.kind != Some(NoticeKind::Maintenance) {
                self.await_replacement(name, end);
            }
        }
        if let Some(kind) = fate.kind {
            self.faults.count(Injected::Notice);
            self.meters[self.nodes[name].meter].disruptions.notices += 1;
            self.send_notice(name, kind, end);
        }
        true
    }

    /// Whether there is such a node.
    pub(super) fn spare(&mut self, name: &Name) -> bool {
        if !self.notices_of(name).is_empty() {
            self.faults.count(Injected::NoticeWithdrawal);
            self.withdraw_notices(name, |_| true);
        }
        // A machine that has stopped already stays so.
        self.nodes
            .get_mut(name)
            .map(|state| state.ends.take_if(|(_, fate)| fate.kind.is_some()))
            .is_some()
    }

    pub(super) fn end_machine(&mut self, name: &Name) {
        let Some(state) = self.nodes.get(name) else { return };
        let (meter, Some((_, fate))) =
            (state.meter, state.ends.filter(|(end, _)| *end == self.now))
        else {
            return;
        };
        // A real group takes longer to miss a machine than the controller takes to give it back.
        let lag = self.scenario.settings.watch_lag + self.scenario.settings.action_lag;
        let lingers = fate.kind == Some(NoticeKind::Preemption) && lag > Span::ZERO;
        if lingers || fate.kind == Some(NoticeKind::Maintenance) {
            self.update_node(name, |node| {
                node.ready = false;
                node.taints.push(Taint {
                    key: UNREACHABLE.into(),
                    value: Name::default(),
                    effect: TaintEffect::NoSchedule,
                });
            });
            self.kill_residents(name);
            if lingers {
                let end = self.now + lag;
                self.nodes
                    .get_mut(name)
                    .into_iter()
                    .for_each(|state| state.ends = Some((end, Fate::LOSS)));
                return self.hazards.ends.add(end, WorldEvent::MachineEnds(name.clone()));
            }
            return self.after(fate.downtime, WorldEvent::MachineReturns(name.clone()));
        }
        self.faults.count(Injected::MachineLoss);
        self.meters[meter].disruptions.nodes_lost += 1;
        self.destroy_node(name);
        if meter != self.ungrouped() {
            self.launch_missing(meter);
            self.report_cloud_group(meter);
        }
    }

    pub(super) fn return_machine(&mut self, name: &Name) {
        let (boot_id, now) = (self.new_uid().to_string(), self.now);
        self.withdraw_notices(name, |kind| kind == NoticeKind::Maintenance);
        self.nodes
            .get_mut(name)
            .into_iter()
            .for_each(|state| _ = state.ends.take_if(|(end, _)| *end <= now));
        self.update_node(name, |node| {
            (node.ready, node.boot_id) = (true, boot_id.into());
            node.taints.retain(|taint| taint.key != UNREACHABLE);
        });
    }

    /// Whether any node or cloud group is in that zone.
    pub(super) fn begin_outage(&mut self, zone: &Name, length: Span) -> bool {
        self.hazards.outages.insert(zone.clone(), self.now + length);
        self.hazards.unsettled_until = self.hazards.unsettled_until.max(self.now + length);
        self.after(length, WorldEvent::ZoneReturns);
        let in_zone = self
            .cluster
            .nodes()
            .filter(|(_, view)| view.node().labels.get(ZONE_LABEL) == Some(zone));
        let names: Vec<Name> = in_zone.map(|(_, view)| view.node().name.clone()).collect();
        names.iter().for_each(|name| _ = self.strike(name, Fate::LOSS));
        let mut templates = self.cloud.iter().flat_map(|pool| &pool.spec.templates);
        !names.is_empty() || templates.any(|template| template.labels.get(ZONE_LABEL) == Some(zone))
    }

    pub(super) fn end_outages(&mut self) {
        self.hazards.outages.retain(|_, end| *end > self.now);
        for group in 0..self.cloud.len() {
            self.launch_missing(group);
            self.report_cloud_group(group);
        }
    }

    pub(super) fn is_zone_down(&self, group: usize, zone: usize) -> bool {
        let name = self.cloud[group].spec.templates[zone].labels.get(ZONE_LABEL);
        name.is_some_and(|name| self.hazards.outages.contains_key(name))
    }
}
