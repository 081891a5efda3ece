//! The VolumeBinding filter: bound volumes must be accessible from the node, and each unbound claim
//! must be able to get a volume that is.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::rejection::{BindingFaults, Filter, Objection, Rejection};
use super::zones::under_csi;
use crate::model::{Claim, Name, PersistentVolume, Plugin, Selector, StorageClass};
use crate::{NodeView, Storage};

/// How an unbound claim is bound once its pod has a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binding {
    pub claim: Arc<Claim>,
    /// The existing volume that the claim gets. If `None`, one is provisioned.
    pub volume: Option<Arc<PersistentVolume>>,
}

pub(super) struct Binder<'a> {
    storage: &'a Storage,
    bound: Vec<Bound<'a>>,
    /// Smallest first.
    unbound: Vec<Unbound<'a>>,
}

struct Bound<'a> {
    claim: &'a Claim,
    volume: Option<&'a PersistentVolume>,
    /// The CSI translation of an in-tree volume, for nodes on which its plugin is migrated.
    migrated: Option<(&'static Plugin, Result<PersistentVolume, String>)>,
}

struct Unbound<'a> {
    claim: &'a Arc<Claim>,
    class: &'a StorageClass,
    candidates: Vec<&'a Arc<PersistentVolume>>,
    /// The topologies with enough storage capacity for the claim, if its driver reports capacity.
    capacity_in: Option<Vec<&'a Selector>>,
}

type Matches<'a> = SmallVec<[Option<&'a Arc<PersistentVolume>>; 4]>;

impl<'a> Binder<'a> {
    pub(super) fn new(storage: &'a Storage, claims: &[&'a Arc<Claim>]) -> Result<Self, Objection> {
        let mut binder = Self { storage, bound: Vec::new(), unbound: Vec::new() };
        for &claim in claims {
            let class = storage.class(claim.spec.class_name()).filter(|class| class.waits_for_pod);
            match (&claim.volume, class) {
                (Some(name), _) if claim.bound => {
                    let volume = storage.volume(name).map(|volume| &**volume);
                    let migrated = volume.and_then(|volume| {
                        Some((
                            volume.source.plugin()?,
                            under_csi(volume)
                                .map_err(|cause| format!("could not translate pv: {cause}")),
                        ))
                    });
                    binder.bound.push(Bound { claim, volume, migrated });
                }
                (None, Some(class)) => {
                    let candidates =
                        storage.candidates(claim).take_while(|_| claim.selected_node.is_none());
                    let candidates = candidates.collect();
                    let capacity_in = capacity_in(storage, class, claim);
                    binder.unbound.push(Unbound { claim, class, candidates, capacity_in });
                }
                _ => return Err(unbound_immediate(storage, claim)),
            }
        }
        binder.unbound.sort_by_key(|unbound| {
            (unbound.claim.selected_node.is_none(), unbound.claim.spec.bytes)
        });
        Ok(binder)
    }

    pub(super) fn run_filter<'v>(&'v self, view: &'v NodeView) -> Result<(), Rejection<'v>> {
        let node = &**view.node();
        let mut faults = BindingFaults::default();
        for Bound { claim, volume, migrated } in &self.bound {
            let volume = match (volume, migrated) {
                (_, Some((plugin, translated))) if view.has_migrated(plugin) => Some(
                    translated
                        .as_ref()
                        .map_err(|cause| Rejection::Error(Filter::VolumeBinding, cause))?,
                ),
                _ => *volume,
            };
            match volume {
                Some(volume) if volume.reaches(view) => continue,
                Some(volume) => faults.out_of_reach = Some(&volume.name),
                None => faults.volume_missing = Some(&claim.key),
            }
            break;
        }
        let is_for_another_node = |u: &&Unbound<'_>| {
            u.claim.selected_node.as_ref().is_some_and(|name| *name != node.name)
        };
        if let Some(unbound) = self.unbound.iter().find(is_for_another_node) {
            faults.no_volume = Some(&unbound.claim.key);
        } else {
            for (Unbound { claim, class, capacity_in, .. }, _) in
                self.unbound.iter().zip(self.matches(view)).filter(|m| m.1.is_none())
            {
                if !class.provisions() || !class.reaches(view) {
                    faults.no_volume = Some(&claim.key);
                } else if capacity_in
                    .as_ref()
                    .is_some_and(|topologies| !topologies.iter().any(|p| p.matches(view)))
                    // A driver publishes a node's or a zone's capacity only once it runs there.
                    && (!view.is_new || self.storage.has_capacity_for(&class.name, view))
                {
                    faults.no_space = Some(&claim.key);
                } else {
                    continue;
                }
                break;
            }
        }
        if faults == BindingFaults::default() { Ok(()) } else { Err(Rejection::Binding(faults)) }
    }

    /// For each unbound claim, the existing volume that it would take on this node.
    fn matches(&self, view: &NodeView) -> Matches<'a> {
        let mut matches = Matches::new();
        for unbound in &self.unbound {
            let is_taken = |name: &Name| matches.iter().flatten().any(|taken| taken.name == *name);
            let mut candidates = unbound.candidates.iter().copied();
            let chosen = candidates.find(|volume| volume.reaches(view) && !is_taken(&volume.name));
            matches.push(chosen);
        }
        matches
    }

    pub(super) fn bindings(&self, view: &NodeView) -> Vec<Binding> {
        let matched = self.unbound.iter().zip(self.matches(view));
        matched
            .map(|(unbound, volume)| Binding {
                claim: unbound.claim.clone(),
                volume: volume.cloned(),
            })
            .collect()
    }
}

fn unbound_immediate(storage: &Storage, claim: &Claim) -> Objection {
    let cause = match (&claim.volume, claim.spec.class_name()) {
        (Some(volume), _) => format!("its binding to volume {volume} is not complete"),
        (None, "") => "it has no class".into(),
        (None, class) if storage.class(class).is_none() => {
            format!("its class {class} does not exist")
        }
        (None, class) => format!("its class {class} binds before scheduling"),
    };
    let detail = format!("claim {} is unbound, and {cause}", claim.key);
    Objection { reason: "pod has unbound immediate PersistentVolumeClaims".into(), detail }
}

fn capacity_in<'a>(
    storage: &'a Storage,
    class: &StorageClass,
    claim: &Claim,
) -> Option<Vec<&'a Selector>> {
    storage
        .driver(&class.provisioner)
        .filter(|driver| driver.reports_capacity && claim.spec.bytes > 0)?;
    let of_class = storage.capacities.values().filter(|capacity| capacity.class == class.name);
    let large_enough =
        of_class.filter(|capacity| capacity.largest_volume >= Some(claim.spec.bytes));
    Some(large_enough.filter_map(|capacity| capacity.nodes.as_ref()).collect())
}
