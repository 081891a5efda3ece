//! A cloud group's launches of named offerings, which succeed whole or fail at once, as an
//! instant EC2 Fleet does.

use ebbtide_engine::Launch;
use ebbtide_engine::model::{
    CapacityType, DEFAULT_SPOT_DISCOUNT_PERCENT, LaunchingMachine, Node, Offering, OfferingReport,
    ZONE_LABEL,
};

use super::group::Group;
use crate::autoscaler::OUT_OF_STOCK;
use crate::report::Machine;
use crate::world::context::Context;

impl Group<'_> {
    pub(super) fn launch_offering(
        &mut self,
        ctx: &mut Context<'_>,
        launch: &Launch,
    ) -> Result<(), &'static str> {
        if self.launches.contains(&launch.id) {
            return Ok(());
        }
        if self.desired + launch.count > self.spec.max_size {
            return Err("the size is outside the group's limits");
        }
        if self.machines + launch.count > self.spec.quota {
            return Err("its quota is used up");
        }
        let wanted = &launch.offering;
        let zones =
            self.spec.templates.iter().map(|own| own.labels.get(ZONE_LABEL).cloned()).enumerate();
        let offerings = zones.map(|(at, zone)| (at, Offering { zone, ..wanted.clone() }));
        let offerings = Vec::from_iter(offerings.filter(|(_, own)| wanted.may_become(own)));
        offerings.first().ok_or("the cloud group is not in that zone")?;
        let in_stock = offerings.into_iter().filter(|(zone, offering)| {
            let mut stock_outs = self.stock_outs.iter().filter(|(_, until)| *until > ctx.now);
            self.zones[*zone].can_launch(ctx.now)
                && !stock_outs.any(|(own, _)| own.matches(offering))
        });
        let (zone, offering) =
            in_stock.min_by_key(|(zone, _)| self.zones[*zone].machines).ok_or(OUT_OF_STOCK)?;
        if self.spec.types.as_ref().is_some_and(|types| types.is_price_assumed(&offering)) {
            ctx.recorder.notes.add(format!(
                "Where the catalogue has no spot price, spot is taken to cost {DEFAULT_SPOT_DISCOUNT_PERCENT}% less than on-demand."
            ));
        }
        let typed = self.machine_of(offering);
        if typed.is_none() && self.spec.types.is_some() {
            return Err("there is no such instance type");
        }
        self.launches.insert(launch.id.clone());
        self.desired += launch.count;
        self.requested += launch.count;
        for _ in 0..launch.count {
            let will_join = self.draw_join();
            let machine = typed.clone().unwrap_or_else(|| self.usual_machine(zone));
            let name = self.launch_as(ctx, zone, machine, will_join);
            self.unjoined
                .entry(name.clone())
                .and_modify(|own| own.launch = Some(launch.id.clone()));
            self.start_booting(ctx, name);
        }
        Ok(())
    }

    fn machine_of(&self, offering: Offering) -> Option<Machine> {
        let price = self.spec.types.as_ref()?.price(&offering)?;
        Some(Machine::of_offering(&self.spec.template_of(&offering).allocatable, offering, price))
    }

    /// What the group launches by itself, if it has an `initial_type`.
    pub(super) fn initial_machine(&self, zone: usize) -> Option<Machine> {
        let types = self.spec.types.as_ref()?;
        self.machine_of(Offering {
            instance_type: types.catalog.types()[types.initial?].name.clone(),
            zone: self.spec.templates[zone].labels.get(ZONE_LABEL).cloned(),
            capacity_type: CapacityType::OnDemand,
        })
    }

    /// The machine of a Node from a manifest, if its labels name a type of the catalogue.
    pub(super) fn machine_like(&self, node: &Node) -> Option<Machine> {
        let offering = Offering::of(&node.labels)?;
        let price = self.spec.types.as_ref()?.price(&offering)?;
        Some(Machine::of_offering(&node.allocatable, offering, price))
    }

    pub(super) fn offering_report(&self) -> Option<OfferingReport> {
        let mut report = OfferingReport::default();
        match &self.spec.types {
            Some(types) => report.prices = types.prices.clone(),
            // Only a model of another autoscaler names launches in a group with one shape.
            None if self.launches.is_empty() => return None,
            None => {}
        }
        let launching = self.unjoined.iter().filter_map(|(name, own)| {
            let offering = match (&own.machine.offering, &self.spec.types) {
                (Some(priced), _) => priced.0.clone(),
                (None, None) => self.spec.offering_in(&self.spec.templates[own.zone]),
                (None, Some(_)) => return None,
            };
            Some((name.clone(), LaunchingMachine { offering, launch: own.launch.clone() }))
        });
        report.launching = launching.collect();
        Some(report)
    }
}
