//! Sets of topology domains, such as zones or hosts.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use crate::NodeView;
use crate::cluster::{CountByNode, Hostnames, Peers, PodCounts};
use crate::model::{HOSTNAME_LABEL, Name};

/// An index of pods that may not live as long as the probe, and how the probe keeps a part of it.
#[derive(Clone, Copy)]
pub(super) struct PeerSource<'p, 'a> {
    pub peers: &'p Peers,
    pub keep: fn(&'p CountByNode) -> Cow<'a, CountByNode>,
}

/// The domains that have certain pods.
#[derive(Default)]
pub(super) struct Domains<'a> {
    /// For the host name, whose domains are too many to list. Each has that key.
    on_hosts: Vec<(Name, Cow<'a, CountByNode>)>,
    /// Keys and values.
    others: Vec<(Name, Name)>,
}

impl<'a> Domains<'a> {
    /// Adds the domains that these pods are in, for the topology key `key`.
    pub(super) fn add<'p>(&mut self, source: PeerSource<'p, 'a>, key: &Name, pods: &'p PodCounts) {
        let classes = &source.peers.topology.classes;
        let mut values = pods.by_class.keys().filter_map(|id| classes[id].view.domain(key));
        if *key == HOSTNAME_LABEL {
            self.on_hosts
                .extend(values.next().map(|_| (key.clone(), (source.keep)(&pods.by_node))));
            return;
        }
        for value in values {
            if let Err(at) = self.others.binary_search_by_key(&(key, value), |own| (&own.0, &own.1))
            {
                self.others.insert(at, (key.clone(), value.clone()));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.on_hosts.is_empty() && self.others.is_empty()
    }

    /// The topology keys for which the node is in one of the domains. A key may come twice.
    pub(super) fn holding<'v>(
        &'v self,
        hostnames: &'v Hostnames,
        view: &'v NodeView,
    ) -> impl Iterator<Item = &'v Name> {
        let on_host = self
            .on_hosts
            .iter()
            .filter(|(_, pods)| hostnames.like(view).iter().any(|id| pods.contains_key(id)));
        let others = self.others.iter().filter(|(key, value)| view.domain(key) == Some(value));
        on_host.map(|(key, _)| key).chain(others.map(|(key, _)| key))
    }
}
