//! What a group's next node will be like.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::PackingGroup;
use super::new_node_views::{NewNodeViews, Sources};
use crate::NodeView;
use crate::cluster::Unknown;
use crate::executor::Intent;
use crate::model::{Name, NodeTemplate, OS_LABEL, Pod, ZONE_LABEL, is_accelerator};
use crate::view::names;
use crate::view::templates::{daemon_key, has_same_owner, in_zone, is_like};

/// Several, so that one node that has lost its GPUs does not teach that the group has none.
const NODES_TO_LEARN_FROM: usize = 8;

/// A resource that most of the newest nodes have may not have appeared on the very newest yet.
fn add_usual_resources(template: &mut NodeTemplate, newest: &[&NodeView]) {
    for (name, amount) in newest.iter().flat_map(|view| view.node().allocatable.others()) {
        let holders = newest.iter().filter(|view| view.node().allocatable.get(name) > 0);
        if template.allocatable.get(name) == 0 && 2 * holders.count() > newest.len() {
            template.allocatable.set(name, amount);
        }
    }
}

/// A label or resource that a later node lacked is peculiar to the old node, unless several
/// nodes are there and all have it.
fn drop_what_a_newer_node_lacked(
    template: &mut NodeTemplate,
    newer: &NodeTemplate,
    present: &[&NodeView],
) {
    let is_on_all =
        |has: &dyn Fn(&NodeView) -> bool| present.len() > 1 && present.iter().all(|view| has(view));
    let source = template.clone();
    for (key, _) in source.labels.iter() {
        if newer.labels.get(key).is_none()
            && !is_on_all(&|view| view.node().labels.get(key).is_some())
        {
            template.labels.remove(key);
        }
    }
    for (name, _) in source.allocatable.others().filter(|(name, _)| !is_accelerator(name)) {
        if newer.allocatable.get(name) == 0
            && !is_on_all(&|view| view.node().allocatable.get(name) > 0)
        {
            template.allocatable.set(name, 0);
        }
    }
}

impl PackingGroup<'_> {
    /// The config's description beats the cloud's.
    pub(super) fn description(&self) -> Option<&NodeTemplate> {
        let says_enough =
            |own: &&NodeTemplate| own.allocatable.cpu > 0 || self.packing.has_instance_types();
        self.packing.template.as_ref().or(self.cloud().reported.templates.iter().find(says_enough))
    }

    /// Those that are bound to the node, and those that wait for capacity there.
    pub(super) fn daemon_pods_of(&self, view: &NodeView) -> Vec<Arc<Pod>> {
        let pinned = self.table.pending_daemons.get(&view.node().name).into_iter().flatten();
        let pods = view.pod_uids().chain(pinned).filter_map(|uid| self.view.cluster.pod(uid));
        pods.filter(|pod| pod.is_daemon() && !pod.terminating).cloned().collect()
    }

    pub(super) fn learn_template(&mut self) -> Option<Intent> {
        let description = self.description();
        if description != self.own().described.as_ref().map(|(described, _)| described) {
            let described = description.cloned().map(|described| (described, self.now.instant));
            self.own_mut().described = described;
            self.own_mut().carried = None;
        }
        if !core::mem::take(&mut self.own_mut().must_relearn) {
            return None;
        }
        let usable = names(&self.index.all).rev().filter(|name| {
            let node = self.node(name).node();
            self.record(name).admitted().is_some()
                && node.ready
                && node.notices.is_empty()
                && node.allocatable.cpu > 0
        });
        let newest = Vec::from_iter(usable.take(NODES_TO_LEARN_FROM).map(|name| self.node(name)));
        let accelerators = |view: &NodeView| {
            view.node().allocatable.others().filter(|(name, _)| is_accelerator(name)).count()
        };
        let view = newest.iter().min_by_key(|view| core::cmp::Reverse(accelerators(view)))?;
        let mut template = NodeTemplate {
            daemons: self.daemon_pods_of(view),
            ..view.template(&self.view.cluster)
        };
        add_usual_resources(&mut template, &newest);
        let mut born = self.record(&view.node().name).born;
        let usual_daemons = self.usual_daemons(&template, view, &newest);
        if let Some((newer, since)) = self.own().learned.as_ref().filter(|(_, at)| *at > born) {
            drop_what_a_newer_node_lacked(&mut template, newer, &newest);
            born = *since;
        }
        let nodes = || newest.iter().map(|view| &view.node().name);
        template.taints.retain(|taint| {
            nodes().all(|name| self.memory.node(name).native_taints.contains(&taint.key))
        });
        let timeout = self.packing.admission_timeout;
        // A second node that keeps the same taints shows that they were no person's.
        let is_confirmed = self.own().learned.as_ref().is_some_and(|(earlier, since)| {
            earlier.taints == template.taints
                && (*since != born || !self.own().has_unconfirmed_taints)
        });
        let is_unconfirmed = newest.len() == 1
            && !is_confirmed
            && nodes()
                .map(|name| self.record(name))
                .all(|own| own.admitted() >= Some(own.born + timeout));
        let own = self.own_mut();
        own.has_unconfirmed_taints = is_unconfirmed;
        let earlier = own.learned.take().map(|(earlier, _)| earlier);
        if let Some(earlier) = earlier.as_ref().filter(|_| template.drivers.is_empty()) {
            template.drivers = earlier.drivers.clone();
        }
        if earlier.as_ref() != Some(&template) {
            own.carried = None;
        }
        own.learned = Some((template, born));
        Some(Intent::SetUsualDaemons(usual_daemons))
    }

    /// Those of the template's daemons that some other node than `source` has had too.
    fn usual_daemons(
        &self,
        template: &NodeTemplate,
        source: &NodeView,
        newest: &[&NodeView],
    ) -> BTreeSet<Name> {
        let is_elsewhere = |pod: &&Arc<Pod>| pod.destination() != Some(&source.node().name);
        let present = Vec::from_iter(newest.iter().flat_map(|view| self.daemon_pods_of(view)));
        let earlier = self.own().learned.iter().flat_map(|(learned, _)| &learned.daemons);
        let others = present.iter().chain(earlier).filter(is_elsewhere).map(|pod| daemon_key(pod));
        let seen = BTreeSet::from_iter(
            others
                .chain(self.group_record().into_iter().flat_map(|own| &own.usual_daemons).cloned()),
        );
        template
            .daemons
            .iter()
            .map(|pod| daemon_key(pod))
            .filter(|key| seen.contains(key))
            .collect()
    }

    /// Whether only the config or the cloud tells what the next node will be.
    pub(super) fn is_only_described(&self) -> bool {
        match (&self.own().learned, &self.own().described) {
            (Some((seen, born)), Some((described, since))) => {
                // With instance types, the description says nothing of the machine.
                born <= since && !is_like(seen, described) && !self.packing.has_instance_types()
            }
            (learned, _) => learned.is_none(),
        }
    }

    /// What the next node may turn out to be, where `templates` rest on too little to rule a pod out.
    fn possible_nodes(&self, templates: &[NodeTemplate]) -> Vec<NodeView> {
        let fresh = |template: &NodeTemplate| NodeView::fresh(&self.view.cluster, template);
        if templates.is_empty() {
            let mut template = NodeTemplate { max_pods: u32::MAX, ..NodeTemplate::default() };
            template.labels.set(self.config.label_key.clone(), self.config.label_value.clone());
            return Vec::from([fresh(&template).with_unknown(Unknown::ALL)]);
        }
        let possible = templates.iter().filter_map(|template| {
            if self.is_only_described() {
                let mut template = template.clone();
                if self.description()?.labels.get(OS_LABEL).is_none() {
                    template.labels.remove(OS_LABEL);
                }
                return Some(
                    fresh(&template).with_unknown(Unknown { zone: false, ..Unknown::ALL }),
                );
            }
            let mut plain = template.clone();
            plain.daemons.retain(|pod| !self.view.may_be_specific_to_one_node(self.config, pod));
            if self.own().has_unconfirmed_taints {
                let described = self.description().map_or(&[][..], |described| &described.taints);
                plain.taints.retain(|taint| described.contains(taint));
            }
            (plain != *template).then(|| fresh(&plain))
        });
        possible.collect()
    }

    /// A real node beats a description, unless that is of another machine and has come since.
    pub(super) fn base_template(&self) -> Option<NodeTemplate> {
        let (learned, described) = (self.own().learned.as_ref(), self.own().described.as_ref());
        let mut template = match (learned, described) {
            (Some((seen, _)), Some((described, _))) => {
                let (mut first, second) = match self.is_only_described() {
                    false => (seen.clone(), described),
                    true => {
                        (NodeTemplate { daemons: seen.daemons.clone(), ..described.clone() }, seen)
                    }
                };
                if self.own().has_unconfirmed_taints && self.index.all.is_empty() {
                    first.taints.clone_from(&described.taints);
                }
                first.labels = second
                    .labels
                    .iter()
                    .chain(first.labels.iter())
                    .map(|(k, v)| (k.clone(), v.clone()))
                    .collect();
                // A limit that the user has lowered holds, whatever a node says.
                for (driver, &limit) in &second.drivers {
                    let own = first.drivers.entry(driver.clone()).or_insert(limit);
                    *own = own.iter().copied().chain(limit).min();
                }
                first
            }
            (Some((only, _)), None) | (None, Some((only, _))) => only.clone(),
            (None, None) => self.packing.has_instance_types().then(NodeTemplate::default)?,
        };
        template.taints.retain(|taint| {
            !taint.is_transient() && !self.packing.startup_taints.contains(&taint.key)
        });
        template.labels.set(self.config.label_key.clone(), self.config.label_value.clone());
        if template.labels.get(OS_LABEL).is_none() {
            template.labels.set(OS_LABEL, "linux");
        }
        Some(template)
    }

    /// Admission can change a DaemonSet's pod, so one that was seen on any group's node beats the spec.
    pub(super) fn pod_as_admitted(&self, spec: &Arc<Pod>) -> Arc<Pod> {
        let learned = self.memory.groups.values().filter_map(|memory| memory.learned.as_ref());
        let seen =
            learned.flat_map(|(other, _)| &other.daemons).find(|pod| has_same_owner(pod, spec));
        seen.unwrap_or(spec).clone()
    }

    fn add_daemon_sets(&self, template: &mut NodeTemplate) {
        let view = NodeView::of(template.node(Name::default()));
        for set in
            self.view.cluster.daemon_sets().filter(|set| set.pod.shape.rules.nodes.admit(&view))
        {
            if !template.daemons.iter().any(|own| has_same_owner(own, &set.pod)) {
                template.daemons.push(self.pod_as_admitted(&set.pod));
            }
        }
    }

    /// The zones that the config names, or else the cloud.
    pub(super) fn listed_zones(&self) -> BTreeSet<&Name> {
        let of_cloud =
            self.cloud().reported.templates.iter().filter_map(|own| own.labels.get(ZONE_LABEL));
        if self.packing.zones.is_empty() {
            of_cloud.collect()
        } else {
            self.packing.zones.iter().collect()
        }
    }

    fn zones(&self) -> Vec<Name> {
        let listed = self.listed_zones();
        match listed.is_empty() {
            true => self.own().zones.iter().cloned().collect(),
            false => listed.into_iter().cloned().collect(),
        }
    }

    pub(super) fn new_node_views(&mut self) -> Arc<NewNodeViews> {
        let (cluster, own) = (&self.view.cluster, self.own());
        let usual_daemons = self.group_record().map(|record| &record.usual_daemons);
        let daemons =
            cluster.daemon_sets().map(|set| [set.pod.clone(), self.pod_as_admitted(&set.pod)]);
        let (daemons, zones) = (Vec::from_iter(daemons), self.zones());
        let has_nodes = !self.index.all.is_empty();
        if let Some((kept, views)) = self.table.new_nodes.get(&self.position)
            && cluster.daemons().next().is_none()
            && (&kept.learned, &kept.described) == (&own.learned, &own.described)
            && (kept.has_unconfirmed_taints, kept.has_nodes)
                == (own.has_unconfirmed_taints, has_nodes)
            && (&kept.zones, &kept.daemons, kept.usual_daemons.as_ref())
                == (&zones, &daemons, usual_daemons)
        {
            return views.clone();
        }
        let templates = self.templates();
        let views = Arc::new(NewNodeViews {
            views: templates.iter().map(|template| NodeView::fresh(cluster, template)).collect(),
            possible: self.possible_nodes(&templates).into(),
            templates,
        });
        let sources = Sources {
            learned: own.learned.clone(),
            described: own.described.clone(),
            has_unconfirmed_taints: own.has_unconfirmed_taints,
            has_nodes,
            zones,
            usual_daemons: usual_daemons.cloned(),
            daemons,
        };
        // Rollouts and storage classes are not among the sources.
        let mut pods = views.templates.iter().flat_map(|template| &template.daemons);
        if cluster.daemons().next().is_none() && pods.all(|pod| pod.shape.rules.volumes.is_empty())
        {
            self.table.new_nodes.insert(self.position, (sources, views.clone()));
        }
        views
    }

    /// The group's next node, for each zone. None if nothing is known of the group's machines.
    fn templates(&self) -> Vec<NodeTemplate> {
        let Some(base) = self.base_template() else { return Vec::new() };
        let mut templates =
            Vec::from_iter(self.zones().iter().map(|zone| in_zone(base.clone(), zone)));
        if templates.is_empty() {
            templates.push(base);
        }
        for template in &mut templates {
            self.view.drop_daemons_of_other_nodes(template);
            self.add_daemon_sets(template);
            self.view.add_extended_daemons(template);
        }
        templates
    }
}
