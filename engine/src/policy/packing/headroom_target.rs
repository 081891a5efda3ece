//! The free capacity that a group is to have, and what asks for it.

use super::size::Size;
use crate::Reason;

#[derive(Clone, Copy, Debug)]
pub(super) struct HeadroomTarget {
    pub pod: Size,
    pub pods: u32,
    /// Nodes are launched for only so many of the `pods`. For the rest, empty ones are kept.
    pub pods_to_launch_for: u32,
    pub percent: u32,
    pub source: HeadroomSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HeadroomSource {
    Config,
    Spare,
    Forecast,
}

impl HeadroomTarget {
    pub(super) fn reason(&self, free_slots: u32) -> Reason {
        let pods = self.pods;
        match self.source {
            HeadroomSource::Config => Reason::HeadroomInPods { free_slots, pods },
            HeadroomSource::Spare => Reason::SpareCapacity { free_slots, pods },
            HeadroomSource::Forecast => Reason::DemandExpected { free_slots, pods },
        }
    }
}
