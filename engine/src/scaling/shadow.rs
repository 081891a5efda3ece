//! A dry run beside another autoscaler: what that one is seen to do, against what we would do.
//!
//! The two scan at different moments. So a deed that no scan of ours called for is judged by an
//! extra scan of the state just before it, and a wish is a disagreement only once the other has
//! had time for a scan of its own.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::scan::{Scan, decision};
use crate::model::{FORCED_TAINT, Name, Node, Object, ObjectKey, SCALE_DOWN_TAINT};
use crate::{Action, Decision, Engine, Event, GroupConfig, Instant, Now, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Shadow {
    wishes: Vec<Wish>,
    pub tally: Comparison,
}

/// How often a dry run and the autoscaler beside it did the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    pub agreed: u64,
    pub disagreed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Wish {
    deed: Deed,
    since: Instant,
    reported: bool,
    #[serde(default)]
    why: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Deed {
    Taint(Name),
    Untaint(Name),
    Remove(Name),
    Buy(u32),
}

impl Deed {
    fn of(decision: &Decision) -> Option<Self> {
        Some(match &decision.action {
            Action::Taint(node, _) => Self::Taint(node.name.clone()),
            Action::Untaint(node, _) => Self::Untaint(node.name.clone()),
            Action::RemoveNode { node, .. } | Action::Drain(node, _) => {
                Self::Remove(node.name.clone())
            }
            Action::Scale { from, to, .. } if to > from => Self::Buy(to - from),
            _ => return None,
        })
    }

    fn is_like(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Buy(_), Self::Buy(_)))
    }

    fn node(&self) -> Option<Name> {
        match self {
            Self::Taint(node) | Self::Untaint(node) | Self::Remove(node) => Some(node.clone()),
            Self::Buy(_) => None,
        }
    }

    fn words(&self) -> Name {
        match self {
            Self::Taint(node) => alloc::format!("taint {node}"),
            Self::Untaint(node) => alloc::format!("untaint {node}"),
            Self::Remove(node) => alloc::format!("remove {node}"),
            Self::Buy(count) => alloc::format!("buy {count}"),
        }
        .into()
    }
}

/// Call this before the engine takes `event` in.
pub(crate) fn compare(engine: &mut Engine, event: &Event, now: Now, notes: &mut Vec<Decision>) {
    let config = engine.memory.config.clone();
    for (position, group) in config
        .groups
        .iter()
        .enumerate()
        .filter(|(_, group)| !group.dry_mode && group.packing().is_none())
    {
        let Some(deed) = deed_shown_by(event, engine, group) else { continue };
        let mut own = Vec::new();
        // On a stale view, the deed may be long past.
        let Ok(mut scan) = Scan::begin(engine, position, group, now, &mut own) else { continue };
        if !scan.memory().shadow.wishes.iter().any(|wish| wish.deed.is_like(&deed)) {
            scan.run();
            scan.update_wishes();
        }
        let shadow = &mut scan.memory_mut().shadow;
        let wish = shadow.wishes.extract_if(.., |wish| wish.deed.is_like(&deed)).next();
        let agreed = wish.as_ref().is_some_and(|wish| wish.deed == deed);
        *if agreed { &mut shadow.tally.agreed } else { &mut shadow.tally.disagreed } += 1;
        if let Deed::Buy(count) = deed {
            scan.start_cool_down(count);
        }
        let reason = match wish {
            _ if agreed => Reason::Agreed { deed: deed.words() },
            Some(wish) => Reason::OtherActed {
                deed: deed.words(),
                instead: alloc::format!("{}, as {}", wish.deed.words(), wish.why).into(),
            },
            None => Reason::OtherActed { deed: deed.words(), instead: summary(&own, &deed) },
        };
        notes.push(decision(group, Action::Note(deed.node()), reason));
    }
}

fn deed_shown_by(event: &Event, engine: &Engine, group: &GroupConfig) -> Option<Deed> {
    let member = |name: &Name| {
        let is_member = engine.groups_of(name).any(|own| own.name == group.name);
        engine.cluster.node(name).map(|view| view.node()).filter(|_| is_member)
    };
    let is_closed = |node: &Node| node.taint(SCALE_DOWN_TAINT).is_some();
    match event {
        Event::Seen(Object::Node(new)) => {
            let old = member(&new.name).filter(|old| old.uid == new.uid)?;
            match (is_closed(old), is_closed(new)) {
                (false, true) => Some(Deed::Taint(new.name.clone())),
                (true, false) => Some(Deed::Untaint(new.name.clone())),
                _ => None,
            }
        }
        // An untainted node was not taken by an autoscaler.
        Event::Gone(ObjectKey::Node(name)) => member(name)
            .filter(|node| is_closed(node) || node.taint(FORCED_TAINT).is_some())
            .map(|_| Deed::Remove(name.clone())),
        Event::CloudGroup(report) if report.name == group.cloud_group => {
            let known = engine.memory.clouds.get(&report.name)?.desired;
            (report.desired > known).then(|| Deed::Buy(report.desired - known))
        }
        _ => None,
    }
}

/// What our own scan came to: about the deed's node if it spoke of that, else about the group.
fn summary(own: &[Decision], deed: &Deed) -> Name {
    let node = deed.node();
    let about_node = own.iter().find(|d| node.is_some() && d.action.node() == node.as_ref());
    let about_group = || {
        own.iter().rfind(|d| !matches!(d.action, Action::Hold(Some(_)) | Action::RemoveNode { .. }))
    };
    let Some(decision) = about_node.or_else(about_group) else { return "do nothing".into() };
    let what = Deed::of(decision).map_or("hold".into(), |deed| deed.words());
    alloc::format!("{what}, as {}", decision.reason).into()
}

impl Scan<'_> {
    /// Replaces the wishes by those of this scan. One that is repeated keeps its age.
    fn update_wishes(&mut self) {
        let wished =
            |d: &Decision| Some((Deed::of(d)?, Name::from(alloc::format!("{}", d.reason))));
        let deeds: Vec<(Deed, Name)> = self.decided().iter().filter_map(wished).collect();
        let now = self.now.instant;
        let earlier = core::mem::take(&mut self.memory_mut().shadow.wishes);
        let wish = |(deed, why): (Deed, Name)| {
            let old = earlier.iter().find(|wish| wish.deed.is_like(&deed));
            let (since, reported) = old.map_or((now, false), |old| (old.since, old.reported));
            Wish { deed, since, reported, why }
        };
        self.memory_mut().shadow.wishes = deeds.into_iter().map(wish).collect();
    }

    /// Ends a regular scan.
    pub(super) fn report_unmet_wishes(&mut self) {
        self.update_wishes();
        let (now, interval) = (self.now.instant, self.engine.memory.config.scan_interval);
        let shadow = &mut self.memory_mut().shadow;
        let mut unmet = Vec::new();
        for wish in shadow.wishes.iter_mut().filter(|wish| !wish.reported) {
            let waited_ms = now - wish.since;
            if waited_ms >= interval + interval {
                wish.reported = true;
                let reason = Reason::OtherDidNotAct { deed: wish.deed.words(), waited_ms };
                unmet.push((wish.deed.node(), reason));
            }
        }
        shadow.tally.disagreed += unmet.len() as u64;
        for (node, reason) in unmet {
            self.note(node, reason);
        }
    }
}
