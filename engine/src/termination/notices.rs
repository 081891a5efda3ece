//! What the agent holds of each notice, and how urgent that is.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{Announcement, Due, Name, Notice, NoticeKind, Urgency};
use crate::{Instant, NoticeConfig, Now, Reason, Span, WallTime};

/// A deadline is near when it is within this, which is the longest that any cloud gives for a
/// notice that it will not take back.
const NEAR: Span = Span::from_secs(3600);
/// What is assumed of a machine that is still there although its time is up or unknown.
pub(super) const LAST_MOMENTS: Span = Span::from_secs(30);

/// With less time than this, a job does better to start again elsewhere at once.
const TIME_TO_FINISH: Span = Span::from_secs(4 * 60);

/// By source and id. Each source speaks only for its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Notices {
    held: BTreeMap<Name, Held>,
    /// When each source last had news.
    #[serde(default)]
    last_news: BTreeMap<Name, WallTime>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Held {
    pub shown: Announcement,
    /// As last told. `None` for one that is known only from the Node.
    pub told: Option<Notice>,
    since: Instant,
    pub deadline: Option<Instant>,
    /// Whether people have been told of it at its present urgency.
    pub is_reported: bool,
    pub is_approved: bool,
    /// Set while the reboot waits for `shown.rebooted` to reach the Node.
    pub reboot_by: Option<Instant>,
}

fn key(source: &str, id: &str) -> Name {
    format!("{source}/{id}").into()
}

impl Notices {
    pub(super) fn all(&self) -> impl Iterator<Item = &Held> {
        self.held.values()
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Held> {
        self.held.values_mut()
    }

    pub(super) fn get_mut(&mut self, source: &str, id: &str) -> Option<&mut Held> {
        self.held.get_mut(&key(source, id))
    }

    pub(super) fn has_heard(&self, source: &Name) -> bool {
        self.last_news.contains_key(source)
    }

    pub(super) fn is_news(&self, source: &Name, notices: &[Notice]) -> bool {
        let own = || self.all().filter(|held| held.shown.source == *source);
        !self.has_heard(source)
            || !own().all(|held| held.told.as_ref().is_some_and(|told| notices.contains(told)))
            || !notices.iter().all(|notice| own().any(|held| held.shown.id == notice.id))
    }

    /// `notices` are all that the source has now.
    pub(super) fn hear(&mut self, source: &Name, notices: Vec<Notice>, now: Now) {
        self.last_news.insert(source.clone(), now.wall);
        self.held.retain(|_, held| {
            held.shown.source != *source || notices.iter().any(|n| n.id == held.shown.id)
        });
        for notice in notices {
            let (id, kind) = (notice.id.clone(), notice.kind);
            let shown = Announcement {
                source: source.clone(),
                id,
                kind,
                since: now.wall,
                ..Announcement::default()
            };
            self.held
                .entry(key(source, &notice.id))
                .or_insert_with(|| Held::new(shown, now))
                .update(notice, now);
        }
    }

    /// Takes in what an earlier agent wrote on the Node. A journal may end before it did so.
    pub(super) fn recall(&mut self, announcements: &[Announcement], now: Now) {
        for shown in announcements {
            let (key, mut recalled) =
                (key(&shown.source, &shown.id), Held::new(shown.clone(), now));
            recalled.is_reported = true;
            match self.held.get(&key) {
                Some(held) if held.shown.since <= shown.since => continue,
                Some(held) => held.told.iter().for_each(|told| recalled.update(told.clone(), now)),
                None if self.last_news.get(&shown.source) >= Some(&shown.since) => continue,
                None => {}
            }
            self.held.insert(key, recalled);
        }
    }
}

impl Held {
    fn new(shown: Announcement, now: Now) -> Self {
        let (since, deadline) =
            (now.instant_of(shown.since), shown.deadline.map(|end| now.instant_at(end)));
        Self {
            shown,
            told: None,
            since,
            deadline,
            is_reported: false,
            is_approved: false,
            reboot_by: None,
        }
    }

    fn update(&mut self, notice: Notice, now: Now) {
        let left = match notice.due {
            due if self.told.as_ref().is_some_and(|told| told.due == due) => None,
            Due::At(time) => Some(time - now.wall),
            Due::Within(span) => self.deadline.is_none().then_some(span),
            Due::Unknown if notice.kind == NoticeKind::Rebalance => None,
            Due::Unknown => self
                .deadline
                .is_none_or(|end| end - now.instant > LAST_MOMENTS)
                .then_some(LAST_MOMENTS),
        };
        left.into_iter().for_each(|left| self.set_deadline(left, now));
        (self.shown.kind, self.told) = (notice.kind, Some(notice));
    }

    fn set_deadline(&mut self, left: Span, now: Now) {
        (self.deadline, self.shown.deadline) = (Some(now.instant + left), Some(now.wall + left));
    }

    /// It is judged from when the notice came, so that a restarted agent judges the same.
    pub(super) fn leaves_time_to_finish(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline - self.since >= TIME_TO_FINISH)
    }

    pub(super) fn awaits_approval(&self) -> bool {
        self.told.as_ref().is_some_and(|told| told.awaits_approval)
    }

    fn set_urgency(&mut self, urgency: Urgency) {
        (self.shown.urgency, self.shown.drained, self.is_reported) = (urgency, false, false);
    }

    /// Brings the urgency up to date, and returns when it will next change.
    pub(super) fn weigh(
        &mut self,
        config: &NoticeConfig,
        boot_id: &Name,
        has_accelerators: bool,
        now: Now,
    ) -> Option<Instant> {
        let has_rebooted =
            self.shown.urgency == Urgency::Imminent && self.shown.predates_boot(boot_id);
        let longer = self.told.as_ref().and_then(|told| told.with_accelerators);
        let longer = longer.filter(|_| has_accelerators);
        // The notice may have been heard before the Node was seen.
        if let Some(span) = longer
            && self.shown.deadline < Some(self.shown.since + span)
        {
            self.deadline = Some(self.since + span);
            self.shown.deadline = Some(self.shown.since + span);
        }
        match &self.told {
            // Only its source knows whether it still stands.
            None if has_rebooted => return None,
            Some(told) if has_rebooted && told.lingers => self.set_urgency(Urgency::Over),
            // Its id is always the same, so this is a new notice.
            Some(Notice { due: Due::Within(span), .. }) if has_rebooted => {
                self.shown.drained = false;
                self.set_deadline(longer.unwrap_or(*span), now);
            }
            _ => {}
        }
        let (urgency, until) = self.urgency(config, now.instant);
        if urgency != self.shown.urgency {
            self.set_urgency(urgency);
        }
        if urgency == Urgency::Imminent && !boot_id.is_empty() {
            self.shown.boot_id = boot_id.clone();
        }
        until
    }

    fn urgency(&self, config: &NoticeConfig, now: Instant) -> (Urgency, Option<Instant>) {
        let is_counted_down = match &self.told {
            Some(told) => matches!(told.due, Due::Within(_)),
            None => self.shown.urgency == Urgency::Imminent,
        };
        let phases = match (self.shown.kind, self.deadline) {
            _ if self.shown.urgency == Urgency::Over => return (Urgency::Over, None),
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
        let Announcement { kind, urgency, source, .. } = self.shown.clone();
        let deadline = self.deadline.filter(|_| urgency != Urgency::Over);
        let left_ms = deadline.map(|deadline| (deadline - now).max(Span::ZERO));
        Reason::Notice { kind, urgency, source, left_ms }
    }
}
