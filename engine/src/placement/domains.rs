//! Sets of topology domains, such as zones or hosts.

use alloc::vec::Vec;

use crate::cluster::{CountByNode, Domain};
use crate::lookup::Lookup;
use crate::model::Name;
use crate::{Cluster, NodeView};

/// For each of a few label keys, a set of its values.
#[derive(Default)]
pub(super) struct Domains<'a>(Vec<(Name, Lookup<Domain<'a>, ()>)>);

impl<'a> Domains<'a> {
    /// Adds the domains that these nodes are in, for the topology key `key`.
    pub(super) fn add(&mut self, cluster: &'a Cluster, key: &Name, nodes: &CountByNode) {
        let values = nodes.keys().filter_map(|&id| cluster.node_at(id)?.domain(key));
        let at = self.0.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
            self.0.push((key.clone(), Lookup::default()));
            self.0.len() - 1
        });
        self.0[at].1.reserve(nodes.len());
        for value in values {
            self.0[at].1.insert(value, ());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, values)| values.len() == 0)
    }

    /// The topology keys for which the node is in one of the domains.
    pub(super) fn holding<'v>(&'v self, view: &'v NodeView) -> impl Iterator<Item = &'v Name> {
        let holding = self.0.iter().filter(|(key, values)| {
            view.domain(key).is_some_and(|value| values.get(&value).is_some())
        });
        holding.map(|(key, _)| key)
    }
}
