//! The offerings of a group's nodes and of its launching machines.

use alloc::vec::Vec;

use super::group::Group;
use crate::model::{CapacityType, Name, Node, Offering, OfferingReport};

impl<'a> Group<'a> {
    pub(crate) fn offering_report(&self) -> Option<&'a OfferingReport> {
        self.known_cloud()?.offerings()
    }

    /// Why the group is only watched. A dry run changes nothing anyway, so it goes on.
    pub(crate) fn standby(&self) -> Option<&'a Name> {
        let is_live = !self.config.dry_mode && !self.view.config.dry_run;
        self.offering_report()?.standby.as_ref().filter(|_| is_live)
    }

    pub(crate) fn offering_of(&self, node: &Node) -> Option<Offering> {
        let mut offering = Offering::of(&node.labels)?;
        if self.offering_report().is_some_and(|own| own.spot_machines.contains(&node.provider_id)) {
            offering.capacity_type = CapacityType::Spot;
        }
        Some(offering)
    }

    /// One entry for each machine that has no Node and may still get one.
    pub(crate) fn launching_offerings(&self) -> Vec<&'a Offering> {
        let Some(cloud) = self.known_cloud() else { return Vec::new() };
        let reported = cloud.offerings().into_iter().flat_map(|report| &report.launching);
        let awaited = reported.filter(|(machine, _)| {
            let since = cloud.unjoined_since.get(*machine);
            self.view.indexes.node_of(machine).is_none()
                && since.is_none_or(|&since| self.now.instant < since + self.config.join_timeout)
        });
        awaited.map(|(_, machine)| &machine.offering).chain(cloud.requested.unreported()).collect()
    }
}
