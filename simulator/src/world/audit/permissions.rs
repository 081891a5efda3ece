//! What may be done to each node's pods, going by the world's own clock, taints and notices.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Due, Name, Node, NoticeKind, SCALE_DOWN_TAINT};
use ebbtide_engine::{Action, Decision, GroupConfig, Instant, Policy, Span, WallTime};

use crate::world::view::View;

/// A taint's timestamp is in whole seconds.
const STAMP_PRECISION: Span = Span::from_secs(1);

#[derive(Default)]
pub(super) struct Permissions {
    by_node: BTreeMap<Name, NodePermissions>,
    /// The last moment at which the controller's wall clock was ahead.
    clock_last_ahead: Option<Instant>,
}

/// A permission outlasts its cause by the time that the controller may take to hear of that.
#[derive(Default)]
struct NodePermissions {
    /// Until then, pods that do not object may be evicted.
    may_drain: Option<Instant>,
    /// Until then, any pod may be ended.
    may_force: Option<Instant>,
    notice: Option<NoticePermission>,
    /// The clock of the taint that the controller last asked for, should that take effect.
    requested: Option<TaintClock>,
    taint: Option<TaintClock>,
}

/// The permission from notices that have followed each other without a gap.
#[derive(Clone, Copy)]
pub(super) struct NoticePermission {
    pub since: Instant,
    /// The earliest deadline that any of them has named.
    pub deadline: Instant,
    until: Instant,
}

/// Times the scale-down taint. What the controller writes as its value has no part in that.
#[derive(Clone, Copy)]
struct TaintClock {
    /// When the hard deadline began to count. For packing's taint, that is the switch to thresholds.
    since: Option<Instant>,
    /// The wall clock of whoever set the taint. Packing's taint has no time that counts.
    stamp: Option<WallTime>,
    /// Whether this controller timed the taint itself. If not, it has only the taint's timestamp.
    is_timed: bool,
}

impl Permissions {
    pub(super) fn may_drain(&self, node: &Name, now: Instant) -> bool {
        self.by_node.get(node).is_some_and(|granted| granted.may_drain >= Some(now))
    }

    pub(super) fn is_past_hard_deadline(&self, node: &Name, now: Instant) -> bool {
        self.by_node.get(node).is_some_and(|granted| granted.may_force >= Some(now))
    }

    pub(super) fn notice(&self, node: &Name, now: Instant) -> Option<NoticePermission> {
        self.by_node.get(node)?.notice.filter(|notice| notice.until >= now)
    }

    /// Whether a drain of the node has to be over by some time.
    pub(super) fn has_deadline(&self, node: &Name, now: Instant) -> bool {
        self.is_past_hard_deadline(node, now) || self.notice(node, now).is_some()
    }

    /// Whether the controller's wall clock has been ahead at any time from `since` on.
    pub(super) fn clock_was_ahead(&self, since: Instant) -> bool {
        self.clock_last_ahead >= Some(since)
    }

    pub(super) fn after_step(&mut self, world: &View<'_>, staleness: Span) {
        if world.ctx.faults.clock_skew() > Span::ZERO {
            self.clock_last_ahead = Some(world.now);
        }
        let config = world.config;
        let until = world.now + staleness;
        for (_, view) in world.cluster.nodes() {
            let (node, notices) = (view.node(), world.agents.notices_of(&view.node().name));
            if node.taints.is_empty()
                && notices.is_empty()
                && !self.by_node.contains_key(&node.name)
            {
                continue;
            }
            let granted = self.by_node.entry(node.name.clone()).or_default();
            granted.follow_taint(world, node, until);
            granted.follow_notices(world, node, until);
            let is_advice = |kind| kind == NoticeKind::Rebalance;
            let kinds = notices.iter().map(|own| own.kind);
            if config.notices.drain_on_advice
                && kinds.chain(node.notices.iter().map(|own| own.kind)).any(is_advice)
            {
                granted.may_drain = Some(until);
            }
        }
    }

    /// The controller has just decided this.
    pub(super) fn after_decision(&mut self, decision: &Decision, world: &View<'_>) {
        let Some(view) = tainted_by(decision).and_then(|name| world.cluster.node(name)) else {
            return;
        };
        let counts = threshold_groups(world, view.node()).next().is_some();
        self.by_node.entry(view.node().name.clone()).or_default().requested = Some(TaintClock {
            since: counts.then_some(world.now),
            stamp: counts.then(|| world.ctx.controller_wall_time()),
            is_timed: true,
        });
    }

    /// The request has taken effect.
    pub(super) fn after_effect(&mut self, request: &Decision) {
        if let Some(granted) = tainted_by(request).and_then(|name| self.by_node.get_mut(name))
            && let Some(mut clock) = granted.requested
        {
            // A new timestamp does not make a taint younger.
            let earlier = granted.taint.and_then(|earlier| earlier.since);
            clock.since = clock.since.map(|since| earlier.unwrap_or(since));
            granted.taint = Some(clock);
        }
    }

    pub(super) fn forget_the_clock(&mut self) {
        for granted in self.by_node.values_mut() {
            for clock in granted.taint.iter_mut().chain(&mut granted.requested) {
                clock.is_timed = false;
            }
        }
    }
}

impl NodePermissions {
    fn follow_notices(&mut self, world: &View<'_>, node: &Node, until: Instant) {
        let Some(deadline) = notice_deadline(world, node) else {
            self.notice.take_if(|notice| notice.until < world.now);
            return;
        };
        let notice =
            self.notice.get_or_insert(NoticePermission { since: world.now, deadline, until });
        notice.deadline = notice.deadline.min(deadline);
        notice.until = until;
    }

    fn follow_taint(&mut self, world: &View<'_>, node: &Node, until: Instant) {
        let Some(taint) = node.taint(SCALE_DOWN_TAINT) else {
            self.taint = None;
            return;
        };
        // A taint that a user or the scenario has set is as old as its value says.
        let clock = self.taint.get_or_insert_with(|| TaintClock {
            since: None,
            stamp: taint.value.parse().ok().map(|own| WallTime::ZERO + Span::from_secs(own)),
            is_timed: false,
        });
        let mut groups = threshold_groups(world, node).peekable();
        if clock.stamp.is_none() && groups.peek().is_none() {
            clock.since = None;
            return;
        }
        let since = clock.since.get_or_insert(world.now);
        if let Some(stamp) = clock.stamp.filter(|_| !clock.is_timed) {
            *since = (*since).min(world.now - (world.ctx.controller_wall_time() - stamp));
        }
        let tainted_for = world.now - *since + STAMP_PRECISION;
        for (group, hard_grace) in groups {
            if tainted_for >= hard_grace {
                self.may_force = Some(until);
            }
            if group.drain_after.is_some_and(|after| tainted_for >= after) {
                self.may_drain = Some(until);
            }
        }
    }
}

/// The node on which a request sets the scale-down taint.
fn tainted_by(request: &Decision) -> Option<&Name> {
    match &request.action {
        Action::Taint(node, taint) if taint.key == SCALE_DOWN_TAINT => Some(&node.name),
        _ => None,
    }
}

/// The node's groups that are under thresholds, each with its `hard_delete_grace_period`.
fn threshold_groups<'w>(
    world: &'w View<'_>,
    node: &'w Node,
) -> impl Iterator<Item = (&'w GroupConfig, Span)> {
    world.config.groups.iter().filter_map(move |group| match &group.policy {
        Policy::Threshold(own) if world.is_in_group(node, group) => Some((group, own.hard_grace)),
        _ => None,
    })
}

/// The earliest of the node's notices, advice aside. One that names no time is due now.
fn notice_deadline(world: &View<'_>, node: &Node) -> Option<Instant> {
    let of_cloud = world.agents.notices_of(&node.name).iter().map(|notice| match notice.due {
        Due::At(deadline) => (notice.kind, Some(deadline)),
        _ => (notice.kind, None),
    });
    // An agent that is down, or cut off, cannot take a notice off its Node.
    let on_node = node.notices.iter().map(|notice| (notice.kind, notice.deadline));
    let binding = of_cloud.chain(on_node).filter(|(kind, _)| *kind != NoticeKind::Rebalance);
    let deadline = binding.map(|(_, deadline)| deadline).min()?;
    Some(deadline.map_or(world.now, |deadline| world.now + (deadline - world.ctx.wall_time())))
}
