//! The nodes that have each value of the host name label. Nothing makes it unique.

use alloc::vec::Vec;

use super::links::count_in;
use super::{NodeId, NodeView};
use crate::lookup::Lookup;
use crate::model::{HOSTNAME_LABEL, Name, Node};

#[derive(Clone, Debug, Default)]
pub(crate) struct Hostnames {
    nodes: Lookup<Name, Vec<NodeId>>,
    labelled_nodes: usize,
}

impl Hostnames {
    pub(crate) fn are_unique(&self) -> bool {
        self.nodes.len() == self.labelled_nodes
    }

    /// The cluster's nodes that have this one's host name.
    pub(crate) fn like<'a>(&'a self, view: &'a NodeView) -> &'a [NodeId] {
        match (view.domain(HOSTNAME_LABEL), &view.id) {
            (None, _) => &[],
            (Some(_), Some(id)) if self.are_unique() => core::slice::from_ref(id),
            (Some(hostname), _) => self.nodes.get(hostname).map_or(&[], |ids| ids),
        }
    }

    pub(super) fn replace_node(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] = [old, new].map(|node| node?.labels.get(HOSTNAME_LABEL));
        for (hostname, sign) in [(old, -1), (new, 1)].into_iter().filter(|_| old != new) {
            let Some(hostname) = hostname else { continue };
            self.labelled_nodes = self.labelled_nodes.saturating_add_signed(sign as isize);
            let ids = self.nodes.get_or_insert_with(hostname.clone(), Vec::new);
            count_in(ids, &id, sign);
            if ids.is_empty() {
                self.nodes.remove(hostname);
            }
        }
    }
}
