//! What a group with instance types remembers.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::checkpoint::{self, Store, stored_as};
use crate::model::{Name, NodeTemplate, Offering, Uid};
use crate::{Instant, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TypesMemory {
    /// By instance type, what its newest usable node showed. It corrects the catalogue.
    pub observed: BTreeMap<Name, Arc<NodeTemplate>>,
    /// Whether the last new node had our start-up taint.
    pub has_startup_taint: Option<bool>,
    pub planned: Vec<PlannedNode>,
    /// The usable nodes that still have our start-up taint, and when their pods were nominated.
    pub opening: BTreeMap<Name, Option<Instant>>,
    /// The pods whose nominations to those nodes the scheduler has cleared since the last round.
    pub cleared_nominations: BTreeSet<Uid>,
    pub back_offs: Vec<OfferingBackOff>,
    /// No spot is launched before then, since many of its offerings have failed.
    pub no_spot_before: Instant,
    /// The launches that have failed since a new node was last admitted.
    pub failures: u32,
    /// The ids of the failed launches in the cloud's report that have been counted.
    pub counted_failures: Vec<Name>,
    /// The nodes whose pods are to move to cheaper capacity, and until when that is tried.
    pub too_dear: BTreeMap<Name, (Instant, Reason)>,
    pub next_search_for_cheaper: Instant,
    /// By instance type, a type on which the group's usual jobs cost far less, and the percentage.
    pub overpriced: BTreeMap<Name, (Name, u32)>,
    pub must_compare_prices: bool,
}
stored_as!(struct TypesMemory => checkpoint::packing::TypesMemory {
    observed, has_startup_taint, planned, opening, cleared_nominations, back_offs, no_spot_before,
    failures, counted_failures, too_dear, next_search_for_cheaper, overpriced, must_compare_prices,
});

impl Store for alloc::boxed::Box<TypesMemory> {
    type Stored = Option<checkpoint::packing::TypesMemory>;

    fn store(&self) -> Self::Stored {
        (**self != TypesMemory::default()).then(|| TypesMemory::store(self))
    }

    fn restore(stored: Self::Stored) -> Self {
        stored.map(TypesMemory::restore).unwrap_or_default().into()
    }
}

/// A node that is on its way or has just opened, with the pods that it is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PlannedNode {
    pub offering: Offering,
    /// Machines of one offering are interchangeable until they have Nodes.
    pub node: Option<Name>,
    pub pods: Vec<Uid>,
}
stored_as!(struct PlannedNode => checkpoint::packing::PlannedNode { offering, node, pods });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OfferingBackOff {
    pub offering: Offering,
    pub until: Instant,
    /// The back-offs in a row, this one included.
    pub times: u32,
    pub cause: Name,
}
stored_as!(struct OfferingBackOff => checkpoint::packing::OfferingBackOff {
    offering, until, times, cause,
});
