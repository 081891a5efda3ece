//! The NodeVolumeLimits filter.

use alloc::vec::Vec;

use super::rejection::{Filter, Rejection};
use crate::cluster::{Counted, HoldersByNode};
use crate::model::{Name, Pod};
use crate::{Cluster, NodeView};

/// The volumes that a pod would bring to a node.
pub(super) struct NewVolumes<'a> {
    /// Sorted by id. A volume may appear twice, once as CSI and once as in-tree.
    volumes: Vec<NewVolume<'a>>,
    /// The error for an inline volume that cannot be translated to CSI.
    fault: Option<Name>,
}

struct NewVolume<'a> {
    counted: Counted,
    held_on: Option<&'a HoldersByNode>,
    needs_driver: bool,
    /// Whether this is the same volume as the previous entry.
    repeats: bool,
    /// Whether this is its driver's last entry.
    ends_driver: bool,
}

impl<'a> NewVolumes<'a> {
    pub(super) fn new(cluster: &'a Cluster, pod: &Pod) -> Self {
        let storage = cluster.storage();
        let mut all = Vec::new();
        let mut fault = None;
        for volume in &pod.shape.rules.volumes {
            match storage.counted(pod, volume) {
                Ok(counted) => all.extend(counted),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        // Sort CSI before in-tree, because the CSI entry counts wherever the in-tree one does.
        all.sort_by(|a, b| (&a.id, a.plugin.is_some()).cmp(&(&b.id, b.plugin.is_some())));
        let volumes = all.iter().enumerate().map(|(at, counted)| NewVolume {
            held_on: cluster.holders(&counted.id),
            needs_driver: storage
                .driver(&counted.id.driver)
                .is_some_and(|driver| driver.must_be_installed),
            repeats: at > 0 && all[at - 1].id == counted.id,
            ends_driver: all.get(at + 1).is_none_or(|next| next.id.driver != counted.id.driver),
            counted: counted.clone(),
        });
        Self { volumes: volumes.collect(), fault }
    }

    pub(super) fn run_filter<'v>(&'v self, view: &'v NodeView) -> Result<(), Rejection<'v>> {
        let error = |cause: &'v Name| Err(Rejection::Error(Filter::NodeVolumeLimits, cause));
        if let Some(fault) = self.fault.as_ref().filter(|_| view.has_csi()) {
            return error(fault);
        }
        let counts = |volume: &NewVolume<'_>| {
            let plugin = volume.counted.plugin;
            !volume.repeats && (plugin.is_none() || (view.has_csi() && view.counts_in_tree(plugin)))
        };
        for volume in self.volumes.iter().filter(|volume| volume.needs_driver && counts(volume)) {
            let driver = &volume.counted.id.driver;
            if !view.driver(driver).is_some_and(|slots| slots.installed)
                && !view.may_gain_resources()
            {
                return Err(Rejection::DriverMissing(driver));
            }
        }
        if !view.has_limits {
            return Ok(());
        }
        if view.has_faults && self.volumes.iter().any(counts) {
            return view.fault().map_or(Ok(()), error);
        }
        let mut added = 0;
        for volume in &self.volumes {
            // The scheduler counts a volume that has a VolumeAttachment but no pod twice.
            let held = volume.held_on.zip(view.id).and_then(|(holders, id)| holders.get(&id));
            added += u32::from(counts(volume) && held.is_none_or(|holders| holders.pods == 0));
            if volume.ends_driver {
                let driver = &volume.counted.id.driver;
                if let Some(slots) = view.driver(driver)
                    && let Some(limit) =
                        slots.limit.filter(|&limit| added > 0 && slots.used + added > limit)
                {
                    return Err(Rejection::VolumeLimit { driver, used: slots.used, added, limit });
                }
                added = 0;
            }
        }
        Ok(())
    }
}
