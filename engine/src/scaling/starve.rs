//! `scale_on_starve`: a pod that fits no open node, though the percentages look fine.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::scan::{Scan, names};
use crate::model::{NodeTemplate, ZONE_LABEL};
use crate::{NodeView, Reason, placement};

impl Scan<'_> {
    /// The reason to add a node, if a pending pod would fit only that.
    pub(super) fn starvation(&mut self) -> Option<Reason> {
        let index = self.index();
        if !self.config.thresholds().scale_on_starve
            || self.open() >= self.limits.max
            || index.pending.is_empty()
        {
            return None;
        }
        let open: Vec<&NodeView> = names(&index.open).map(|name| self.view(name)).collect();
        let fresh: Vec<NodeView> = self.templates().iter().map(NodeView::fresh).collect();
        let mut judged = BTreeSet::new();
        let mut hopeless = None;
        for pod in index.pending.iter().filter_map(|uid| self.engine.cluster.pod(uid)) {
            if !judged.insert(&pod.shape) || open.iter().any(|view| placement::fits(pod, view)) {
                continue;
            }
            if fresh.iter().any(|view| placement::fits(pod, view)) {
                return Some(Reason::Starved { pod: pod.full_name() });
            }
            hopeless.get_or_insert_with(|| pod.full_name());
        }
        self.hold(Reason::FitsNoNewNode { pod: hopeless? });
        None
    }

    /// What a purchase may bring: what the cloud describes, else the newest node of each zone.
    fn templates(&self) -> Vec<NodeTemplate> {
        let described = &self.cloud().reported.templates;
        if described.is_empty() {
            let views = names(&self.index().all).map(|name| self.view(name));
            let newest: BTreeMap<_, _> =
                views.map(|v| (v.node().labels.get(ZONE_LABEL), v)).collect();
            return newest.into_values().map(NodeView::template).collect();
        }
        // A cloud knows nothing of daemons; a node that was seen does.
        let mut templates = described.clone();
        if let Some(seen) = &self.memory().template {
            for template in &mut templates {
                template.daemon_requests = seen.daemon_requests.clone();
                template.daemon_pods = seen.daemon_pods;
            }
        }
        templates
    }
}
