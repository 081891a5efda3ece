use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::model::{CLOSED_TAINT, HOSTNAME_LABEL, Node, NodeTemplate, Pod, Resources, Uid};

/// A node with the running totals of its residents: the bound pods that have not finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeView {
    pub(super) node: Arc<Node>,
    /// Sorted.
    pub(super) residents: Vec<Uid>,
    requested: Resources,
    pods: u32,
    daemon_requests: Resources,
    daemon_pods: u32,
}

impl NodeView {
    /// A node made from `template`, holding only its daemons.
    pub fn fresh(template: &NodeTemplate) -> Self {
        Self {
            // No real node can have this name, so no pod is pinned to it.
            node: Arc::new(template.node("(new node)".into())),
            requested: template.daemon_requests.clone(),
            pods: template.daemon_pods,
            daemon_requests: template.daemon_requests.clone(),
            daemon_pods: template.daemon_pods,
            ..Self::default()
        }
    }

    /// This node as it would be once reopened, with no pods at all.
    pub fn emptied(&self) -> Self {
        let mut node = Node::clone(&self.node);
        node.taints.retain(|taint| taint.key != CLOSED_TAINT);
        Self { node: Arc::new(node), ..Self::default() }
    }

    /// Sets room aside on a node that is only imagined.
    pub fn reserve_for_daemon(&mut self, pod: &Pod) {
        self.count(pod, 1);
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn residents(&self) -> impl Iterator<Item = &Uid> {
        self.residents.iter()
    }

    pub fn requested(&self) -> &Resources {
        &self.requested
    }

    pub fn pods(&self) -> u32 {
        self.pods
    }

    /// The residents that are a reason to keep the node: all but daemons.
    pub fn workload_pods(&self) -> u32 {
        self.pods - self.daemon_pods
    }

    /// What another node like this one would look like.
    pub fn template(&self) -> NodeTemplate {
        let mut labels = self.node.labels.clone();
        labels.remove(HOSTNAME_LABEL);
        NodeTemplate {
            labels,
            taints: self.node.taints.iter().filter(|t| !t.is_transient()).cloned().collect(),
            allocatable: self.node.allocatable.clone(),
            max_pods: self.node.max_pods,
            daemon_requests: self.daemon_requests.clone(),
            daemon_pods: self.daemon_pods,
        }
    }

    /// Counts a resident in (`sign` 1) or out (-1).
    pub(super) fn count(&mut self, pod: &Pod, sign: i32) {
        match self.residents.binary_search(&pod.uid) {
            Ok(at) if sign < 0 => drop(self.residents.remove(at)),
            Err(at) if sign > 0 => self.residents.insert(at, pod.uid.clone()),
            _ => {}
        }
        self.requested.add_times(&pod.shape.requests, sign);
        self.pods = self.pods.saturating_add_signed(sign);
        if pod.is_daemon() {
            self.daemon_requests.add_times(&pod.shape.requests, sign);
            self.daemon_pods = self.daemon_pods.saturating_add_signed(sign);
        }
    }
}
