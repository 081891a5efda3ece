//! The machines that a group with instance types has on their way.

use alloc::collections::BTreeMap;

use crate::Launch;
use crate::checkpoint::{self, Store, stored_as};
use crate::model::{Name, Offering, OfferingReport};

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
    /// One entry for each machine that no report has shown yet.
    pub(super) fn unreported(&self) -> impl Iterator<Item = &Offering> {
        self.0.values().flat_map(|launch| {
            let count = launch.count.saturating_sub(launch.shown);
            core::iter::repeat_n(&launch.offering, count as usize)
        })
    }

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
