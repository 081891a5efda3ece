//! Leaves out the instance types that others beat in price and in every resource. Most of a whole
//! catalogue is like that, and each plan reads all the types that are left.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Daemon, Offerings};
use crate::model::{
    AllowedType, Amount, CapacityType, Name, NodeRules, NodeTemplate, Resources, Shared,
};
use crate::policy::packing::size::Size;

/// A type is left out once so many beat it. The second is the runner-up.
const BEATEN_BY: usize = 2;
/// Spot is spread over several types.
const BEATEN_BY_ON_SPOT: usize = 6;
const SHORTLISTS_KEPT: usize = 8;

/// The types that are worth a look for some pods, and what the daemons leave on each.
#[derive(Clone, Debug)]
pub(in crate::policy::packing) struct Shortlist {
    sources: Sources,
    types: Arc<[AllowedType]>,
    free: Arc<[Size]>,
}

/// All that a shortlist is made from, beside the config and the allowed types.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Sources {
    base: NodeTemplate,
    /// A daemon's pod differs from node to node, and its requests do not.
    daemons: Vec<(Shared<NodeRules>, Resources)>,
    observed: Vec<(Name, Arc<NodeTemplate>)>,
    /// Those of the pods' rules that read a type's labels.
    rules: Vec<Shared<NodeRules>>,
    /// The types that are backed off or have a price of their own somewhere. They beat none.
    unusual: BTreeSet<usize>,
    /// `None` while launches keep failing, since whole families are then suspect.
    beaten_by: Option<usize>,
}

impl Offerings {
    /// Narrows `types` to those that the pods may need. `kept` has the latest shortlists, and `caps`
    /// is the group's `max_resources`.
    pub(in crate::policy::packing) fn narrow_for(
        &mut self,
        pods: &BTreeSet<Shared<NodeRules>>,
        caps: &Resources,
        kept: &mut Vec<Shortlist>,
    ) {
        let has_spot = self.places.iter().any(|own| own.capacity_type == CapacityType::Spot);
        let requests = |(rules, pod): &Daemon| (rules.clone(), pod.shape.requests.clone());
        let sources = Sources {
            base: self.base.clone(),
            daemons: self.daemons.iter().map(requests).collect(),
            observed: self.observed.iter().map(|(name, own)| (name.clone(), own.clone())).collect(),
            rules: pods.iter().filter(|rules| self.reads_type_labels(rules)).cloned().collect(),
            unusual: self.prices.keys().chain(self.backed_off.keys()).map(|own| own.0).collect(),
            beaten_by: self.suspects.is_empty().then_some(if has_spot {
                BEATEN_BY_ON_SPOT
            } else {
                BEATEN_BY
            }),
        };
        let at = kept.iter().rposition(|own| own.sources == sources).unwrap_or_else(|| {
            if kept.len() == SHORTLISTS_KEPT {
                kept.remove(0);
            }
            let types: Arc<[_]> = self.unbeaten(&sources, has_spot, caps).into();
            let free = types.iter().map(|own| self.free_size(own.index)).collect();
            kept.push(Shortlist { sources, types, free });
            kept.len() - 1
        });
        self.types = kept[at].types.clone();
        self.free = kept[at].free.clone();
    }

    fn unbeaten(&self, sources: &Sources, has_spot: bool, caps: &Resources) -> Vec<AllowedType> {
        let selections = sources
            .rules
            .iter()
            .flat_map(|rules| [false, true].map(|is_hopeful| self.selected_by(rules, is_hopeful)));
        let selections = Vec::from_iter(selections);
        // Only types that every pod regards alike can stand in for each other.
        let mut alike = BTreeMap::<_, Vec<(Vec<Amount>, usize)>>::new();
        let others =
            self.types.iter().flat_map(|own| self.instance_type(own.index).allocatable.others());
        let observed = self.observed.values().flat_map(|own| own.allocatable.others());
        let others = BTreeSet::from_iter(others.chain(observed).map(|(name, _)| name));
        for (at, own) in self.types.iter().enumerate() {
            let selected = Vec::from_iter(selections.iter().map(|types| types[at]));
            if own.caveats.is_empty() || selected.contains(&true) {
                let kind = (own.caveats.is_empty(), self.has_accelerators(own.index), selected);
                alike
                    .entry(kind)
                    .or_default()
                    .push((self.merits(own.index, &others, has_spot, caps), at));
            }
        }
        let mut kept = Vec::new();
        for mut types in alike.into_values() {
            types.sort_by(|a, b| b.0.cmp(&a.0));
            let mut rivals: Vec<&[Amount]> = Vec::new();
            for (merits, at) in &types {
                let is_usual = !sources.unusual.contains(&self.types[*at].index);
                let mut better =
                    rivals.iter().filter(|rival| rival.iter().zip(merits).all(|(a, b)| a >= b));
                if !is_usual || sources.beaten_by.is_none_or(|most| better.nth(most - 1).is_none())
                {
                    rivals.extend(is_usual.then_some(&merits[..]));
                    kept.push(*at);
                }
            }
        }
        kept.sort_unstable();
        kept.into_iter().map(|at| self.types[at]).collect()
    }

    /// In each, more is better.
    fn merits(
        &self,
        index: usize,
        others: &BTreeSet<&Name>,
        has_spot: bool,
        caps: &Resources,
    ) -> Vec<Amount> {
        let listed = self.instance_type(index);
        let spot = has_spot.then(|| listed.price_as(CapacityType::Spot));
        let mut merits = Vec::from_iter(
            [listed.price].into_iter().chain(spot).map(|price| -Amount::from(price.0)),
        );
        let free = self.free_size(index);
        merits.extend(free.resources().into_iter().chain([free.pods()]).map(Amount::from));
        merits.extend(others.iter().map(|name| self.allocatable(index, name)));
        let limits = self.catalog.drivers().iter().map(|driver| self.volume_limit(index, driver));
        merits.extend(limits.map(|limit| Amount::from(limit.unwrap_or(u32::MAX))));
        let capped = caps.iter().filter(|(_, cap)| *cap > 0);
        merits.extend(capped.map(|(name, _)| -listed.capacity().get(name)));
        merits
    }
}
