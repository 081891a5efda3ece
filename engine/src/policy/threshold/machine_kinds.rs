//! Which pods a group's machines could ever hold. A pod that is ruled out gets no
//! node, so only what is certain rules it out.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cell::OnceCell;

use super::memory::GroupMemory;
use crate::cluster::Unknown;
use crate::model::{Amount, Name, NodeTemplate, ZONE_LABEL};
use crate::placement::Probe;
use crate::view::templates::{daemon_key, in_zone, is_like};
use crate::view::{Group, names};
use crate::{NodeView, Span};

/// By this age a node has the labels and devices that it will get, and has lost its start-up taints.
pub(super) const SETTLED_AFTER: Span = Span::from_secs(15 * 60);

pub(super) struct MachineKinds<'a> {
    group: Group<'a>,
    memory: &'a GroupMemory,
    /// Most pods fit the newest node, and the others cost a walk of all nodes.
    newest: OnceCell<Vec<NodeView>>,
    all: OnceCell<Vec<NodeView>>,
    possible: OnceCell<Vec<NodeView>>,
    in_any_zone: OnceCell<Vec<NodeView>>,
}

impl<'a> MachineKinds<'a> {
    pub(super) fn new(group: Group<'a>, memory: &'a GroupMemory) -> Self {
        let [newest, all, possible, in_any_zone] = Default::default();
        Self { group, memory, newest, all, possible, in_any_zone }
    }

    /// A new node that the pod fits, in a zone where the group is known to launch.
    pub(super) fn fitting(&self, probe: &Probe<'_>) -> Option<&NodeView> {
        let fits = |view: &&NodeView| probe.fits(view);
        self.newest().iter().find(fits).or_else(|| self.all().iter().find(fits))
    }

    /// A new node that the pod may fit, given what is not known of it yet.
    pub(super) fn possibly_fitting(&self, probe: &Probe<'_>) -> Option<&NodeView> {
        let views = self.possible.get_or_init(|| {
            let has_few_nodes = self.nodes().nth(1).is_none();
            let possible =
                self.templates_like(self.one_node_of_each_kind()).into_iter().map(|kind| {
                    let (mut template, unknown) = kind;
                    if has_few_nodes {
                        template.daemons.retain(|pod| {
                            !self.group.view.may_be_specific_to_one_node(self.group.config, pod)
                        });
                    }
                    NodeView::fresh(&self.group.view.cluster, &template).with_unknown(unknown)
                });
            possible.collect()
        });
        views.iter().find(|view| probe.fits(view))
    }

    /// Where the cloud does not name the group's zones, it may have more than its nodes show.
    pub(super) fn may_fit_in_another_zone(&self, probe: &Probe<'_>) -> bool {
        let views = self.in_any_zone.get_or_init(|| {
            let unknown = Unknown { zone: true, ..Unknown::default() };
            let views = self.all().iter().filter(|_| self.zones().is_empty());
            views.map(|view| view.clone().with_unknown(unknown)).collect()
        });
        views.iter().any(|view| probe.fits(view))
    }

    /// How much of a resource a node of the group has, once that has appeared.
    pub(super) fn usual_amount(&self, resource: &str) -> Amount {
        let remembered = &self.memory.settled_template;
        let of_templates = self.described().iter().chain(remembered).map(|own| &own.allocatable);
        let all = of_templates.chain(self.nodes().map(|view| &view.node().allocatable));
        all.map(|amounts| amounts.get(resource)).find(|&amount| amount > 0).unwrap_or(0)
    }

    /// The daemons that the group's newest and oldest nodes both have, if it has two nodes.
    pub(super) fn usual_daemons(&self) -> Option<BTreeSet<Name>> {
        let mut nodes = self.nodes();
        let [newest, oldest] = [nodes.next()?, nodes.next_back()?].map(|view| {
            let pods = view.pod_uids().filter_map(|uid| self.group.view.cluster.pod(uid));
            BTreeSet::from_iter(pods.filter(|pod| pod.is_daemon()).map(|pod| daemon_key(pod)))
        });
        Some(&newest & &oldest)
    }

    /// Why a pod fits none of the group's machines.
    pub(super) fn objection(&self, probe: &Probe<'_>) -> Option<Name> {
        let first = self.newest().iter().flat_map(|view| probe.objections(view)).next();
        first.map(|objection| objection.detail.into())
    }

    pub(super) fn is_settled(&self, view: &NodeView) -> bool {
        view.node().ready && self.group.age(&view.node().name) >= SETTLED_AFTER
    }

    /// The keys of the taints that a new node would have too. A taint on only one node may be a person's.
    pub(super) fn lasting_taints(&self) -> Vec<Name> {
        let mut settled = self.nodes().filter(|view| self.is_settled(view));
        let mut keys = self.memory.lasting_taints.clone();
        let Some(newest) = settled.next() else { return keys };
        let others = [settled.next(), settled.next_back()];
        if others[0].is_some() {
            let own = newest.node().taints.iter().filter(|taint| !taint.is_transient());
            keys = own.map(|taint| taint.key.clone()).collect();
        }
        let sample = others.into_iter().flatten().chain([newest]);
        keys.retain(|key| sample.clone().all(|view| view.node().taint(key).is_some()));
        keys
    }

    /// The newest first. An agent may have tainted a node with any key, so those with a notice are left out.
    pub(super) fn nodes(&self) -> impl DoubleEndedIterator<Item = &'a NodeView> + use<'a> {
        let group = self.group;
        names(&group.index.all).rev().map(move |name| group.node(name)).filter(|view| {
            let node = view.node();
            node.notices.is_empty() && node.allocatable.cpu > 0 && node.allocatable.memory > 0
        })
    }

    fn described(&self) -> &'a [NodeTemplate] {
        self.group.known_cloud().map_or(&[], |cloud| &cloud.reported.templates)
    }

    pub(super) fn zones(&self) -> BTreeSet<&'a Name> {
        self.described().iter().filter_map(|template| template.labels.get(ZONE_LABEL)).collect()
    }

    fn unknown(&self) -> Unknown {
        let is_known = self.memory.settled_template.is_some()
            || self.nodes().any(|view| self.is_settled(view));
        Unknown { labels: !is_known, resources: !is_known, zone: false }
    }

    fn newest(&self) -> &[NodeView] {
        self.newest.get_or_init(|| self.views_like(self.nodes().take(1)))
    }

    fn all(&self) -> &[NodeView] {
        self.all.get_or_init(|| self.views_like(self.one_node_of_each_kind()))
    }

    fn one_node_of_each_kind(&self) -> impl Iterator<Item = &'a NodeView> + use<'a> {
        let mut seen = BTreeSet::new();
        self.nodes()
            .filter(move |view| seen.insert((&view.kind().allocatable, &view.kind().labels)))
    }

    fn views_like(&self, nodes: impl Iterator<Item = &'a NodeView>) -> Vec<NodeView> {
        let templates = self.templates_like(nodes);
        templates.iter().map(|(own, _)| NodeView::fresh(&self.group.view.cluster, own)).collect()
    }

    /// New nodes like these, or like those last seen, and like the cloud's description. Each comes
    /// with what it may leave out.
    fn templates_like(
        &self,
        nodes: impl Iterator<Item = &'a NodeView>,
    ) -> Vec<(NodeTemplate, Unknown)> {
        let Group { view, config, .. } = self.group;
        let mut templates = Vec::from_iter(nodes.map(|node| node.template(&view.cluster)));
        if templates.is_empty() {
            templates.extend(self.memory.template.clone());
        }
        if !self.nodes().any(|node| self.is_settled(node)) {
            templates.extend(self.memory.settled_template.clone());
        }
        let lasting = self.lasting_taints();
        let description = self.described().iter().find(|template| template.allocatable.cpu > 0);
        let is_described = |key: &Name| {
            description.is_some_and(|template| template.taints.iter().any(|own| own.key == *key))
        };
        for template in &mut templates {
            template
                .taints
                .retain(|taint| lasting.contains(&taint.key) || is_described(&taint.key));
        }
        let mut kinds = Vec::from_iter(templates.into_iter().map(|t| (t, self.unknown())));
        // The group's machines may have been changed since its nodes were launched.
        let partial = Unknown { zone: false, ..Unknown::ALL };
        match description {
            Some(described) if kinds.iter().any(|(seen, _)| is_like(seen, described)) => {}
            Some(described) => kinds.push((described.clone(), partial)),
            None if kinds.is_empty() => {
                kinds.push((NodeTemplate { max_pods: u32::MAX, ..Default::default() }, partial));
            }
            None => {}
        }
        let zones = self.zones();
        let mut in_each_zone = Vec::new();
        for (mut template, unknown) in kinds {
            template.labels.set(config.label_key.clone(), config.label_value.clone());
            template.taints.retain(|taint| !taint.is_transient());
            let zonal = zones.iter().map(|zone| in_zone(template.clone(), zone));
            for mut template in zonal.chain(zones.is_empty().then(|| template.clone())) {
                view.drop_daemons_of_other_nodes(&mut template);
                in_each_zone.push((template, unknown));
            }
        }
        in_each_zone
    }
}
