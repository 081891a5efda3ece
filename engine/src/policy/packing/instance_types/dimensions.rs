//! Pods and instance types as vectors, over just the resources that the pods at hand request.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::bin_packing::{DIMENSIONS, MOST, Vector};
use crate::model::{Amount, CPU, MEMORY, Name, Pod, is_accelerator};
use crate::policy::packing::offerings::Offerings;
use crate::{Cluster, Storage};

const PODS: usize = 2;
const VOLUMES: usize = 3;
/// After CPU, memory and those two. Placement still checks any resource that finds no place here.
const FIRST_OTHER: usize = 4;

pub(super) struct Dimensions {
    others: Vec<Name>,
    /// The CSI drivers of the pods' volumes.
    drivers: BTreeSet<Name>,
}

fn drivers_of<'a>(storage: &'a Storage, pod: &'a Pod) -> impl Iterator<Item = Name> {
    pod.shape.rules.volumes.iter().filter_map(|volume| storage.driver_for_copy(pod, volume))
}

impl Dimensions {
    pub(super) fn of<'a>(cluster: &Cluster, pods: impl Iterator<Item = &'a Pod> + Clone) -> Self {
        let requested = pods.clone().flat_map(|pod| pod.shape.requests.others());
        let others = BTreeSet::from_iter(requested.map(|(name, _)| (!is_accelerator(name), name)));
        Self {
            others: others
                .into_iter()
                .take(DIMENSIONS - FIRST_OTHER)
                .map(|(_, name)| name.clone())
                .collect(),
            drivers: pods.flat_map(|pod| drivers_of(cluster.storage(), pod)).collect(),
        }
    }

    /// Memory is in KiB, after adding `rounding` bytes.
    fn vector(&self, amount: impl Fn(&str) -> Amount, rounding: Amount) -> Vector {
        let narrow = |amount: Amount| amount.clamp(0, MOST.into()) as i64;
        let mut vector = Vector::default();
        vector.0[0] = narrow(amount(CPU));
        vector.0[1] = narrow((amount(MEMORY) + rounding) >> 10);
        for (own, name) in vector.0[FIRST_OTHER..].iter_mut().zip(&self.others) {
            *own = narrow(amount(name));
        }
        vector
    }

    pub(super) fn need_of(&self, cluster: &Cluster, pod: &Pod) -> Vector {
        let mut need = self.vector(|name| pod.shape.requests.get(name), 1023);
        need.0[PODS] = 1;
        let attached = drivers_of(cluster.storage(), pod).filter(|own| self.drivers.contains(own));
        need.0[VOLUMES] = attached.count() as i64;
        need
    }

    /// What the daemons leave on the type with this index in the catalogue.
    pub(super) fn free_on(&self, cluster: &Cluster, offerings: &Offerings, index: usize) -> Vector {
        let mut free = self.vector(|name| offerings.allocatable(index, name), 0);
        free.0[PODS] = offerings.max_pods(index).into();
        let limits = self.drivers.iter().filter_map(|driver| offerings.volume_limit(index, driver));
        free.0[VOLUMES] = limits.min().map_or(MOST, i64::from);
        for pod in offerings.daemons_on(index) {
            free.add(&self.need_of(cluster, pod), -1);
        }
        Vector(free.0.map(|amount| amount.max(0)))
    }
}
