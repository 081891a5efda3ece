//! What the agent knows of each notice, and how urgent each is.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::model::{Announcement, Due, Name, Notice, NoticeKind, Urgency};
use crate::{Instant, NoticeConfig, Now, Reason, Span, WallTime};

/// A deadline is near when it is within this, which is the longest that any cloud gives for a
/// notice that it will not take back.
const NEAR: Span = Span::from_secs(3600);
/// The time that is assumed to be left to a machine that is still there although its time is up or unknown.
pub(super) const ASSUMED_TIME_LEFT: Span = Span::from_secs(30);

/// With less time than this, a job does better to start again elsewhere at once.
const TIME_TO_FINISH: Span = Span::from_secs(4 * 60);

/// By source and id. Each source reports only its own notices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Notices {
    known: BTreeMap<Name, KnownNotice>,
    /// When each source's notices last changed.
    last_change: BTreeMap<Name, WallTime>,
}
stored_as!(struct Notices => checkpoint::agent::Notices { known, last_change });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct KnownNotice {
    /// What the agent writes on the Node.
    pub announced: Announcement,
    /// As its source last reported it. `None` for a notice that is known only from the Node.
    pub reported: Option<Notice>,
    since: Instant,
    pub deadline: Option<Instant>,
    /// Whether a note has reported the notice at its present urgency.
    pub is_noted: bool,
    pub is_approved: bool,
    /// Set while the reboot waits for `announced.rebooted` to reach the Node.
    pub reboot_by: Option<Instant>,
}
stored_as!(struct KnownNotice => checkpoint::agent::KnownNotice {
    announced, reported, since, deadline, is_noted, is_approved, reboot_by,
});

fn key(source: &str, id: &str) -> Name {
    format!("{source}/{id}").into()
}

impl Notices {
    pub(super) fn all(&self) -> impl Iterator<Item = &KnownNotice> {
        self.known.values()
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut KnownNotice> {
        self.known.values_mut()
    }

    pub(super) fn get_mut(&mut self, source: &str, id: &str) -> Option<&mut KnownNotice> {
        self.known.get_mut(&key(source, id))
    }

    pub(super) fn has_answered(&self, source: &Name) -> bool {
        self.last_change.contains_key(source)
    }

    pub(super) fn is_news(&self, source: &Name, notices: &[Notice]) -> bool {
        let own = || self.all().filter(|known| known.announced.source == *source);
        !self.has_answered(source)
            || !own().all(|known| {
                known.reported.as_ref().is_some_and(|reported| notices.contains(reported))
            })
            || !notices.iter().all(|notice| own().any(|known| known.announced.id == notice.id))
    }

    /// `notices` are all that the source has now.
    pub(super) fn receive(&mut self, source: &Name, notices: Vec<Notice>, now: Now) {
        self.last_change.insert(source.clone(), now.wall);
        self.known.retain(|_, known| {
            known.announced.source != *source || notices.iter().any(|n| n.id == known.announced.id)
        });
        for notice in notices {
            let (id, kind) = (notice.id.clone(), notice.kind);
            let announced = Announcement {
                source: source.clone(),
                id,
                kind,
                since: now.wall,
                ..Announcement::default()
            };
            self.known
                .entry(key(source, &notice.id))
                .or_insert_with(|| KnownNotice::new(announced, now))
                .update(notice, now);
        }
    }

    /// Takes in what an earlier agent wrote on the Node. The journal may end before that write.
    pub(super) fn read_from_node(&mut self, announcements: &[Announcement], now: Now) {
        for announced in announcements {
            let (key, mut from_node) =
                (key(&announced.source, &announced.id), KnownNotice::new(announced.clone(), now));
            from_node.is_noted = true;
            match self.known.get(&key) {
                Some(known) if known.announced.since <= announced.since => continue,
                Some(known) => known
                    .reported
                    .iter()
                    .for_each(|reported| from_node.update(reported.clone(), now)),
                None if self.last_change.get(&announced.source) >= Some(&announced.since) => {
                    continue;
                }
                None => {}
            }
            self.known.insert(key, from_node);
        }
    }
}

impl KnownNotice {
    fn new(announced: Announcement, now: Now) -> Self {
        let (since, deadline) =
            (now.instant_of(announced.since), announced.deadline.map(|end| now.instant_at(end)));
        Self {
            announced,
            reported: None,
            since,
            deadline,
            is_noted: false,
            is_approved: false,
            reboot_by: None,
        }
    }

    fn update(&mut self, notice: Notice, now: Now) {
        let left = match notice.due {
            due if self.reported.as_ref().is_some_and(|reported| reported.due == due) => None,
            Due::At(time) => Some(time - now.wall),
            Due::Within(span) => self.deadline.is_none().then_some(span),
            Due::Unknown if notice.kind == NoticeKind::Rebalance => None,
            Due::Unknown => self
                .deadline
                .is_none_or(|end| end - now.instant > ASSUMED_TIME_LEFT)
                .then_some(ASSUMED_TIME_LEFT),
        };
        if let Some(left) = left {
            self.set_deadline(left, now);
        }
        self.announced.kind = notice.kind;
        self.reported = Some(notice);
    }

    fn set_deadline(&mut self, left: Span, now: Now) {
        self.deadline = Some(now.instant + left);
        self.announced.deadline = Some(now.wall + left);
    }

    /// This is judged from when the notice came, so that a restarted agent judges the same.
    pub(super) fn leaves_time_to_finish(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline - self.since >= TIME_TO_FINISH)
    }

    pub(super) fn awaits_approval(&self) -> bool {
        self.reported.as_ref().is_some_and(|reported| reported.awaits_approval)
    }

    fn set_urgency(&mut self, urgency: Urgency) {
        self.announced.urgency = urgency;
        self.announced.drained = false;
        self.is_noted = false;
    }

    /// Brings the urgency up to date, and returns when it will next change.
    pub(super) fn update_urgency(
        &mut self,
        config: &NoticeConfig,
        boot_id: &Name,
        has_accelerators: bool,
        now: Now,
    ) -> Option<Instant> {
        let has_rebooted =
            self.announced.urgency == Urgency::Imminent && self.announced.predates_boot(boot_id);
        let longer = self.reported.as_ref().and_then(|reported| reported.with_accelerators);
        let longer = longer.filter(|_| has_accelerators);
        // The notice may have been heard before the Node was seen.
        if let Some(span) = longer
            && self.announced.deadline < Some(self.announced.since + span)
        {
            self.deadline = Some(self.since + span);
            self.announced.deadline = Some(self.announced.since + span);
        }
        match &self.reported {
            // Only its source knows whether the notice still stands.
            None if has_rebooted => return None,
            Some(reported) if has_rebooted && reported.lingers => self.set_urgency(Urgency::Over),
            // This source always uses the same id, so after a reboot this is a new notice.
            Some(Notice { due: Due::Within(span), .. }) if has_rebooted => {
                self.announced.drained = false;
                self.set_deadline(longer.unwrap_or(*span), now);
            }
            _ => {}
        }
        let (urgency, until) = self.urgency(config, now.instant);
        if urgency != self.announced.urgency {
            self.set_urgency(urgency);
        }
        if urgency == Urgency::Imminent && !boot_id.is_empty() {
            self.announced.boot_id = boot_id.clone();
        }
        until
    }

    fn urgency(&self, config: &NoticeConfig, now: Instant) -> (Urgency, Option<Instant>) {
        let is_counted_down = match &self.reported {
            Some(reported) => matches!(reported.due, Due::Within(_)),
            None => self.announced.urgency == Urgency::Imminent,
        };
        let phases = match (self.announced.kind, self.deadline) {
            _ if self.announced.urgency == Urgency::Over => return (Urgency::Over, None),
            (NoticeKind::Rebalance, _) => {
                let end = self.since + config.advice_lifetime;
                return if now < end {
                    (Urgency::Advisory, Some(end))
                } else {
                    (Urgency::Over, None)
                };
            }
            (NoticeKind::Freeze, _) if !config.drain_on_freeze => return (Urgency::Distant, None),
            (NoticeKind::Maintenance | NoticeKind::Freeze, Some(deadline)) if !is_counted_down => {
                let before = |span: Span| deadline - span;
                [
                    (Urgency::Distant, before(config.lead_time)),
                    (Urgency::Advisory, before(config.lead_time.min(NEAR))),
                ]
            }
            _ => return (Urgency::Imminent, None),
        };
        let present = phases.into_iter().find(|(_, end)| now < *end);
        present.map_or((Urgency::Imminent, None), |(urgency, end)| (urgency, Some(end)))
    }

    pub(super) fn reason(&self, now: Instant) -> Reason {
        let Announcement { kind, urgency, source, .. } = self.announced.clone();
        let deadline = self.deadline.filter(|_| urgency != Urgency::Over);
        let left_ms = deadline.map(|deadline| (deadline - now).max(Span::ZERO));
        Reason::Notice { kind, urgency, source, left_ms }
    }
}
