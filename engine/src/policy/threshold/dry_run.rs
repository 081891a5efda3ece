//! A dry run beside another autoscaler: what that one is seen to do, against what Ebbtide would do.
//!
//! The two scan at different moments. So an observed action that no scan of ours intended is judged
//! by an extra scan of the state just before it. An intended action is a disagreement only once the
//! other autoscaler has had time for a scan of its own.

use alloc::format;
use alloc::vec::Vec;

use super::memory::{IntendedAction, ScalingAction};
use super::{Scan, ThresholdPolicy};
use crate::executor::{Executor, Intent};
use crate::model::{FORCED_TAINT, Name, Node, Object, ObjectKey, SCALE_DOWN_TAINT};
use crate::view::Group;
use crate::{Action, Decision, Event, Reason};

impl ScalingAction {
    fn intended_by(decision: &Decision) -> Option<Self> {
        Some(match &decision.action {
            Action::Taint(node, _) => Self::Taint(node.name.clone()),
            Action::Untaint(node, _) => Self::Untaint(node.name.clone()),
            Action::RemoveNode { node, .. } | Action::Drain(node, _) => {
                Self::Terminate(node.name.clone())
            }
            Action::Scale { from, to, .. } if to > from => Self::Launch(to - from),
            _ => return None,
        })
    }

    /// The view has not taken `event` in yet.
    fn observed_in(event: &Event, group: Group<'_>) -> Option<Self> {
        let member = |name: &Name| {
            let is_member = group.view.positions_of(name).any(|own| own == group.position);
            is_member.then(|| group.node(name).node())
        };
        let is_tainted = |node: &Node| node.taint(SCALE_DOWN_TAINT).is_some();
        match event {
            Event::Seen(Object::Node(new)) => {
                let old = member(&new.name).filter(|old| old.uid == new.uid)?;
                match (is_tainted(old), is_tainted(new)) {
                    (false, true) => Some(Self::Taint(new.name.clone())),
                    (true, false) => Some(Self::Untaint(new.name.clone())),
                    _ => None,
                }
            }
            // An untainted node that disappears was not terminated by an autoscaler.
            Event::Gone(ObjectKey::Node(name)) => member(name)
                .filter(|node| is_tainted(node) || node.taint(FORCED_TAINT).is_some())
                .map(|_| Self::Terminate(name.clone())),
            Event::CloudGroup(report) if report.name == group.config.cloud_group => {
                let known = group.known_cloud()?.desired;
                (report.desired > known).then(|| Self::Launch(report.desired - known))
            }
            _ => None,
        }
    }

    /// Two launches are alike whatever their sizes.
    fn is_like(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Launch(_), Self::Launch(_)))
    }

    fn node(&self) -> Option<Name> {
        match self {
            Self::Taint(node) | Self::Untaint(node) | Self::Terminate(node) => Some(node.clone()),
            Self::Launch(_) => None,
        }
    }

    fn describe(&self) -> Name {
        match self {
            Self::Taint(node) => format!("taint {node}"),
            Self::Untaint(node) => format!("untaint {node}"),
            Self::Terminate(node) => format!("terminate {node}"),
            Self::Launch(count) => format!("launch {count}"),
        }
        .into()
    }
}

pub(super) fn compare(policy: &mut ThresholdPolicy, event: &Event, executor: &mut Executor<'_>) {
    let config = executor.view().config.clone();
    for (position, group) in config.groups.iter().enumerate() {
        if group.dry_mode || group.thresholds().is_none() {
            continue;
        }
        let before = executor.view().group(position, executor.now());
        let Some(observed) = ScalingAction::observed_in(event, before) else { continue };
        // On a stale view the action may be long past, so it is not judged.
        let verdict = executor.with_group(position, |own| Scan::new(policy, own).judge(&observed));
        if let Ok(reason) = verdict {
            executor.report(Some(&group.name), Action::Note(observed.node()), reason);
        }
    }
}

/// What our own scan came to: about the observed action's node if it spoke of that, else about
/// the group.
fn summary(own: &[Decision], observed: &ScalingAction) -> Name {
    let node = observed.node();
    let about_node = own.iter().find(|d| node.is_some() && d.action.node() == node.as_ref());
    let about_group = || {
        own.iter().rfind(|d| !matches!(d.action, Action::Hold(Some(_)) | Action::RemoveNode { .. }))
    };
    let Some(decision) = about_node.or_else(about_group) else { return "do nothing".into() };
    let what = ScalingAction::intended_by(decision).map_or("hold".into(), |own| own.describe());
    format!("{what}, as {}", decision.reason).into()
}

impl Scan<'_, '_> {
    fn judge(&mut self, observed: &ScalingAction) -> Reason {
        let mut own = Vec::new();
        if !self.group().memory().intended.iter().any(|own| own.action.is_like(observed)) {
            self.run();
            self.update_intended_actions();
            own = self.executor.take_decisions();
        }
        if let ScalingAction::Launch(count) = *observed {
            self.executor.execute([Intent::RecordScaleUp(count)]);
        }
        let memory = self.memory_mut();
        let intended = memory.intended.extract_if(.., |own| own.action.is_like(observed)).next();
        let action = observed.describe();
        let instead = match intended {
            Some(intended) if intended.action == *observed => {
                memory.comparison.agreed += 1;
                return Reason::Agreed { action };
            }
            Some(intended) => format!("{}, as {}", intended.action.describe(), intended.why).into(),
            None => summary(&own, observed),
        };
        memory.comparison.disagreed += 1;
        Reason::OtherActed { action, instead }
    }

    /// Replaces the intended actions by those of this scan. One that is repeated keeps its age.
    fn update_intended_actions(&mut self) {
        let earlier = &self.group().memory().intended;
        let now = self.group().now.instant;
        let intended = self.executor.decisions().iter().filter_map(|decision| {
            let action = ScalingAction::intended_by(decision)?;
            let old = earlier.iter().find(|own| own.action.is_like(&action));
            Some(IntendedAction {
                action,
                since: old.map_or(now, |old| old.since),
                is_reported: old.is_some_and(|old| old.is_reported),
                why: format!("{}", decision.reason).into(),
            })
        });
        self.memory_mut().intended = intended.collect();
    }

    /// Ends a regular scan.
    pub(super) fn report_unmatched_actions(&mut self) {
        self.update_intended_actions();
        let now = self.group().now.instant;
        let interval = self.group().view.config.scan_interval;
        let memory = self.memory_mut();
        let mut notes = Vec::new();
        for intended in memory.intended.iter_mut().filter(|own| !own.is_reported) {
            let waited_ms = now - intended.since;
            if waited_ms >= interval + interval {
                intended.is_reported = true;
                memory.comparison.disagreed += 1;
                let reason =
                    Reason::OtherDidNotAct { action: intended.action.describe(), waited_ms };
                notes.push(Intent::Note(intended.action.node(), reason));
            }
        }
        self.executor.execute(notes);
    }
}
