//! The machines that a group with instance types has on their way, and what each node was launched as.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::group::Group;
use crate::Launch;
use crate::checkpoint::{self, Store, stored_as};
use crate::model::{CapacityType, Name, Node, Offering, OfferingReport};

/// By id, the launches that the cloud's reports may not show yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RequestedLaunches(BTreeMap<Name, RequestedLaunch>);

impl Store for RequestedLaunches {
    type Stored = Option<BTreeMap<Name, checkpoint::view::RequestedLaunch>>;

    fn store(&self) -> Self::Stored {
        (!self.0.is_empty()).then(|| self.0.store())
    }

    fn restore(stored: Self::Stored) -> Self {
        Self(Store::restore(stored.unwrap_or_default()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct RequestedLaunch {
    offering: Offering,
    count: u32,
    /// The most of its machines that one report has shown.
    shown: u32,
    is_done: bool,
}
stored_as!(struct RequestedLaunch => checkpoint::view::RequestedLaunch {
    offering, count, shown, is_done,
});

impl RequestedLaunches {
    pub(crate) fn begin(&mut self, launch: &Launch) {
        let offering = launch.offering.clone();
        let own = RequestedLaunch { offering, count: launch.count, shown: 0, is_done: false };
        self.0.insert(launch.id.clone(), own);
    }

    pub(crate) fn end(&mut self, id: &Name, has_failed: bool) {
        if has_failed {
            self.0.remove(id);
        } else if let Some(launch) = self.0.get_mut(id) {
            launch.is_done = true;
        }
    }

    pub(crate) fn await_a_report(&self) -> bool {
        self.0.values().any(|launch| launch.is_done)
    }

    /// A report is read after every outcome so far, so it has the last word on those launches.
    pub(super) fn report(&mut self, report: Option<&OfferingReport>) {
        self.0.retain(|id, launch| {
            let machines = report.into_iter().flat_map(|report| report.launching.values());
            let shown = machines.filter(|machine| machine.launch.as_ref() == Some(id)).count();
            launch.shown = launch.shown.max(shown as u32);
            !launch.is_done
        });
    }
}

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
        let unreported = cloud.requested.0.values().flat_map(|launch| {
            core::iter::repeat_n(
                &launch.offering,
                launch.count.saturating_sub(launch.shown) as usize,
            )
        });
        awaited.map(|(_, machine)| &machine.offering).chain(unreported).collect()
    }
}
