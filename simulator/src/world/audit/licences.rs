//! What may be done to each node's pods, going by the world's own clock, taints and notices.

use std::collections::BTreeMap;

use ebbtide_engine::model::{CLOSED_TAINT, Name, Node, NoticeKind};
use ebbtide_engine::{Action, Decision, Instant, Span};

use super::World;

/// A taint's stamp is in whole seconds.
const STAMP_PRECISION: Span = Span::from_secs(1);

#[derive(Default)]
pub(super) struct Licences(BTreeMap<Name, Standing>);

/// A licence outlasts its cause by the time that the controller may take to hear of that.
#[derive(Default)]
pub(super) struct Standing {
    /// Until then, pods that do not object may be evicted.
    pub may_drain: Option<Instant>,
    /// Until then, any pod may be ended.
    pub may_force: Option<Instant>,
    closure: Option<Closure>,
}

struct Closure {
    stamp: Name,
    since: Instant,
    /// The controller saw to it itself. Otherwise it has only the stamp to go by, and its own wall clock.
    is_timed: bool,
}

impl Licences {
    pub(super) fn of(&self, node: &Name) -> Option<&Standing> {
        self.0.get(node)
    }

    pub(super) fn follow(&mut self, world: &World<'_>, ignorance: Span) {
        for (_, view) in world.cluster.nodes() {
            let (node, notices) = (view.node(), world.notices_of(&view.node().name));
            if node.taints.is_empty() && notices.is_empty() && !self.0.contains_key(&node.name) {
                continue;
            }
            let (standing, until) =
                (self.0.entry(node.name.clone()).or_default(), Some(world.now + ignorance));
            let closed_for = standing.closed_for(world, node);
            let config = &world.controller.config;
            for group in config.groups.iter().filter(|group| group.has_node(node)) {
                if let ebbtide_engine::Policy::Threshold(thresholds) = &group.policy {
                    if closed_for >= Some(thresholds.hard_grace) {
                        standing.may_force = until;
                    }
                    if group.drain_after.is_some_and(|after| closed_for >= Some(after)) {
                        standing.may_drain = until;
                    }
                }
            }
            let is_advice = |kind| kind == NoticeKind::Rebalance;
            if notices.iter().any(|notice| !is_advice(notice.kind))
                // An agent that is down, or cut off, cannot take a notice off its Node.
                || node.notices.iter().any(|notice| !is_advice(notice.kind))
            {
                standing.may_force = until;
            } else if config.notices.drain_on_advice && (notices.len() + node.notices.len()) > 0 {
                standing.may_drain = until;
            }
        }
    }

    /// The request has taken effect.
    pub(super) fn note(&mut self, world: &World<'_>, request: &Decision) {
        if let Action::Taint(node, taint) = &request.action
            && taint.key == CLOSED_TAINT
        {
            let since = world.now - world.scenario.settings.action_lag;
            let closure = Closure { stamp: taint.value.clone(), since, is_timed: true };
            self.0.entry(node.name.clone()).or_default().closure = Some(closure);
        }
    }

    pub(super) fn forget_the_clock(&mut self) {
        let closures = self.0.values_mut().filter_map(|standing| standing.closure.as_mut());
        closures.for_each(|closure| closure.is_timed = false);
    }
}

impl Standing {
    fn closed_for(&mut self, world: &World<'_>, node: &Node) -> Option<Span> {
        let stamp = node.taint(CLOSED_TAINT).map(|taint| &taint.value);
        self.closure.take_if(|closure| Some(&closure.stamp) != stamp);
        let new = Closure { stamp: stamp?.clone(), since: world.now, is_timed: false };
        let closure = self.closure.get_or_insert(new);
        if !closure.is_timed
            && let Ok(seconds) = closure.stamp.parse()
        {
            let age = Span::from_millis(world.controller_clock().wall.millis())
                - Span::from_secs(seconds);
            closure.since = closure.since.min(world.now - age);
        }
        Some(world.now - closure.since + STAMP_PRECISION)
    }
}
