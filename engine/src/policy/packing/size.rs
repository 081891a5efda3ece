//! A rough measure of pods and of free capacity, which picks the nodes that are worth a `Probe`.

use alloc::vec::Vec;

use crate::NodeView;
use crate::checkpoint::{self, stored_as};
use crate::model::{Amount, Pod, Resources, is_accelerator};

/// Millicores, KiB, accelerators, pods and volumes. The last is only an estimate. It is an array
/// because plans add and compare whole sizes in their innermost loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size([i64; 5]);
stored_as!(struct Size(checkpoint::history::Size));

const CPU: usize = 0;
const MEMORY: usize = 1;
const ACCELERATORS: usize = 2;
const PODS: usize = 3;
const VOLUMES: usize = 4;
/// Sums over a million nodes stay within an `i64`.
const MOST: i64 = 1 << 43;

impl Size {
    pub(super) fn new(resources: &Resources, pods: u32, volumes: usize) -> Self {
        let accelerators = resources
            .others()
            .filter(|(name, _)| is_accelerator(name))
            .map(|(_, amount)| amount)
            .sum();
        // Memory is rounded down for pods and nodes alike, so that no pod that fits is rejected.
        let amounts =
            [resources.cpu, resources.memory >> 10, accelerators, pods.into(), volumes as Amount];
        Self(amounts.map(|amount| amount.clamp(0, MOST.into()) as i64))
    }

    pub(super) fn of(pod: &Pod) -> Self {
        Self::new(&pod.shape.requests, 1, pod.shape.rules.volumes.len())
    }

    /// `volumes` is how many the node's pods have.
    pub(super) fn free_on(view: &NodeView, volumes: i64) -> Self {
        let mut free = view.node().allocatable.clone();
        free -= view.requested();
        let mut size = Self::new(&free, view.node().max_pods.saturating_sub(view.pods()), 0);
        let limit = view.drivers().iter().filter_map(|slots| slots.limit).max();
        size.0[VOLUMES] = limit.map_or(MOST, |limit| (i64::from(limit) - volumes).max(0));
        size
    }

    pub(super) fn free_on_fresh(view: &NodeView) -> Self {
        let volumes =
            view.expected_daemons().iter().map(|pod| pod.shape.rules.volumes.len() as i64);
        Self::free_on(view, volumes.sum())
    }

    pub(super) fn sum<'a>(sizes: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        sizes.for_each(|size| sum.add(size, 1));
        sum
    }

    /// By weight.
    pub(super) fn median<'a>(sizes: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by_key(|size| size.weight());
        sizes.get(sizes.len() / 2).copied().copied()
    }

    /// A size that fits wherever either of the two does.
    pub(super) fn least(self, other: Self) -> Self {
        Self(core::array::from_fn(|at| self.0[at].min(other.0[at])))
    }

    /// False only if placement would refuse too.
    pub(super) fn may_hold(&self, need: &Self) -> bool {
        (0..VOLUMES).all(|at| need.0[at] <= self.0[at])
    }

    /// How many pods of the size `need` fit.
    pub(super) fn copies_of(&self, need: &Self) -> i64 {
        if !self.may_hold(need) {
            return 0;
        }
        let each = self.0.iter().zip(need.0).filter(|(_, need)| *need > 0);
        each.map(|(free, need)| free / need).min().unwrap_or(0).max(0)
    }

    pub(super) fn add(&mut self, other: &Self, times: i64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.saturating_add(other.saturating_mul(times));
        }
    }

    /// Unlike saturation, wrapping can be undone, in any order.
    pub(super) fn add_wrapping(&mut self, other: &Self, times: i64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.wrapping_add(other.wrapping_mul(times));
        }
    }

    /// The average of the pods that make up this size.
    pub(super) fn per_pod(&self) -> Option<Self> {
        let pods = Some(self.0[PODS]).filter(|&pods| pods > 0)?;
        Some(Self(self.0.map(|amount| (amount + pods / 2) / pods)))
    }

    pub(super) fn pods(&self) -> i64 {
        self.0[PODS]
    }

    pub(super) fn accelerators(&self) -> i64 {
        self.0[ACCELERATORS]
    }

    /// CPU, memory and accelerators, which are what a node is paid for.
    pub(super) fn resources(&self) -> [i64; 3] {
        [self.0[CPU], self.0[MEMORY], self.0[ACCELERATORS]]
    }

    /// One number for the whole size, in millicores, at the ratios of clouds' prices: a core to 8 GiB, and 32 to an accelerator.
    pub(super) fn weight(&self) -> i64 {
        self.0[CPU] + self.0[MEMORY] / 8389 + self.0[ACCELERATORS].min(1 << 20) * 32_000 + 1
    }
}
