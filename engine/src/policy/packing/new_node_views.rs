//! What a group of one machine shape would launch. Most plans need that, and it seldom changes.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::model::{Name, NodeTemplate, Pod};
use crate::{Instant, NodeView};

#[derive(Clone, Debug, Default)]
pub(super) struct NewNodeViews {
    /// One for each zone.
    pub templates: Vec<NodeTemplate>,
    /// Of each of those.
    pub views: Arc<[NodeView]>,
    /// What a new node may turn out to be, if the templates may leave something out.
    pub possible: Arc<[NodeView]>,
}

/// All that the views are made from, beside the config. They are kept while it stays equal.
#[derive(Clone, Debug)]
pub(super) struct Sources {
    pub learned: Option<(NodeTemplate, Instant)>,
    pub described: Option<(NodeTemplate, Instant)>,
    pub has_unconfirmed_taints: bool,
    pub has_nodes: bool,
    pub zones: Vec<Name>,
    pub usual_daemons: Option<BTreeSet<Name>>,
    /// Each DaemonSet's pod, as it is written and as it has been admitted.
    pub daemons: Vec<[Arc<Pod>; 2]>,
}
