//! The engine's first scan over a dump.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use ebbtide_engine::model::{CloudGroup, Name, Node, Object};
use ebbtide_engine::{
    Action, Config, Engine, Event, GroupConfig, GroupStatus, Instant, Now, Span, WallTime,
};
use ebbtide_formats::input::{BadInput, did_you_mean, quoted};
use ebbtide_formats::manifests::{Calendar, Dump};
use serde::Serialize;

use crate::ActionLine;
use crate::fit::{has_claims, missing_storage};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FirstDecisions {
    pub actions: Vec<ActionLine>,
    /// Why groups and nodes are left as they are.
    pub holds: Vec<ActionLine>,
    /// What groups in dry mode would have done.
    pub dry_run: Vec<ActionLine>,
    /// As they stood before these decisions.
    pub groups: Vec<GroupStatus>,
    /// Pending pods that are no group's demand, as `namespace/name`.
    pub unclaimed_pods: Vec<Name>,
}

/// What a controller that started at `now` would do. A dump says nothing of the cloud, so each
/// cloud group is taken to have the config's limits and as many machines as there are nodes.
pub fn decide(
    config: Config,
    dump: &Dump,
    now: WallTime,
    warnings: &mut Vec<BadInput>,
) -> FirstDecisions {
    if dump
        .objects()
        .any(|object| matches!(object, Object::Pod(pod) if pod.wants_node() && has_claims(&pod)))
    {
        warnings.extend(missing_storage(dump, true));
    }
    let nodes = Vec::from_iter(dump.objects().filter_map(|object| match object {
        Object::Node(node) => Some(node),
        _ => None,
    }));
    for group in &config.groups {
        warnings.extend(label_of_no_node(group, &nodes));
        if let Some(first) = earlier_with_label(&config, group) {
            let (place, first) =
                (format!("node group {}", quoted(&group.name)), quoted(&first.name));
            let cause = format!(
                "has the label of {first}, and a dump does not say which cloud group has a node, so all count as {first}'s"
            );
            warnings.push(BadInput::new(place, cause));
        }
    }
    let now = Now { instant: Instant::ZERO, wall: now };
    let mut engine = Engine::default();
    for cloud_group in assumed_cloud_groups(&config, &nodes) {
        engine.handle(now, Event::CloudGroup(Arc::new(cloud_group)));
    }
    let config = Arc::new(config);
    engine.handle(now, Event::Config(config.clone()));
    engine.handle(now, Calendar::of(&config).event(now.wall));
    let mut unclaimed_pods = Vec::new();
    for object in dump.objects() {
        if let Object::Pod(pod) = &object
            && pod.wants_node()
            && !pod.is_daemon()
            && !config.groups.iter().any(|group| group.may_serve(pod))
        {
            unclaimed_pods.push(pod.full_name());
        }
        engine.handle(now, Event::Seen(object));
    }
    let mut decisions = engine.handle(now, Event::ViewComplete);
    let mut first =
        FirstDecisions { groups: engine.groups(), unclaimed_pods, ..FirstDecisions::default() };
    decisions.extend(engine.handle(now, Event::Timer));
    for decision in decisions {
        let list = match decision.action {
            Action::SetTimer(_) => continue,
            _ if decision.action.is_upkeep() => continue,
            Action::Hold(_) | Action::Note(_) => &mut first.holds,
            _ if decision.is_dry_run() => &mut first.dry_run,
            _ => &mut first.actions,
        };
        list.push(ActionLine::new(Span::ZERO, &decision));
    }
    first
}

/// A mistyped label makes a group look empty, and so it would be scaled up from zero.
fn label_of_no_node(group: &GroupConfig, nodes: &[Arc<Node>]) -> Option<BadInput> {
    const MOST_VALUES: usize = 5;
    if nodes.iter().any(|node| group.has_label_of(node)) {
        return None;
    }
    let key = &group.label_key;
    let values = BTreeSet::from_iter(nodes.iter().filter_map(|node| node.labels.get(key)));
    let keys = BTreeSet::from_iter(
        nodes.iter().flat_map(|node| node.labels.iter()).map(|(key, _)| &**key),
    );
    let hint = if !values.is_empty() {
        let shown = Vec::from_iter(values.iter().take(MOST_VALUES).map(|value| quoted(value)));
        let more = if values.len() > MOST_VALUES { " and more" } else { "" };
        format!("`label_value`; nodes have {}{more}", shown.join(", "))
    } else if let Some(near) = did_you_mean(key, keys) {
        format!("`label_key`; did you mean {}?", quoted(near))
    } else {
        "`label_key`, which no node has".to_owned()
    };
    let label = quoted(&format!("{key}={}", group.label_value));
    Some(BadInput::new(
        format!("node group {}", quoted(&group.name)),
        format!(
            "its label {label} matches no node in the dump; unless it is scaled to zero, check {hint}"
        ),
    ))
}

fn earlier_with_label<'a>(config: &'a Config, group: &GroupConfig) -> Option<&'a GroupConfig> {
    let mut earlier = config.groups.iter().take_while(|other| other.name != group.name);
    earlier.find(|other| other.shares_label_with(group) && other.dry_mode == group.dry_mode)
}

fn assumed_cloud_groups(config: &Config, nodes: &[Arc<Node>]) -> Vec<CloudGroup> {
    let mut clouds = BTreeMap::<_, CloudGroup>::new();
    for group in &config.groups {
        let cloud = clouds.entry(&group.cloud_group).or_default();
        let (min, max) = group.limits.map_or((0, u32::MAX), |limits| (limits.min, limits.max));
        cloud.name = group.cloud_group.clone();
        cloud.min = cloud.min.saturating_add(min);
        cloud.max = cloud.max.saturating_add(max);
        if earlier_with_label(config, group).is_none() {
            cloud.desired += nodes.iter().filter(|node| group.has_label_of(node)).count() as u32;
        }
        cloud.launched = cloud.desired;
    }
    clouds.into_values().collect()
}

impl fmt::Display for FirstDecisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || self.actions.iter().chain(&self.dry_run).chain(&self.holds);
        for (index, group) in self.groups.iter().enumerate() {
            writeln!(f, "{}{group}", if index == 0 { "" } else { "\n" })?;
            for line in lines().filter(|line| line.group.as_ref() == Some(&group.name)) {
                writeln!(f, "  {line}")?;
            }
        }
        let daemons = BTreeSet::from_iter(lines().filter_map(|line| line.daemon.as_ref()));
        for daemon in &daemons {
            writeln!(f, "\ndaemon {daemon}")?;
            lines()
                .filter(|line| line.daemon.as_ref() == Some(daemon))
                .try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        let mut unschedulable =
            lines().filter(|line| line.group.is_none() && line.daemon.is_none());
        unschedulable.try_for_each(|line| writeln!(f, "\n{line}"))?;
        if let [first, ..] = &self.unclaimed_pods[..] {
            writeln!(
                f,
                "\nPending pods that are no group's demand: {}, such as {first}",
                self.unclaimed_pods.len()
            )?;
        }
        if self.groups.is_empty() && daemons.is_empty() {
            writeln!(f, "The config has no node groups.")
        } else {
            Ok(())
        }
    }
}
