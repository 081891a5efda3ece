//! How a cloud takes machines away: a group's `disruptions`, and the timeline's `notice`.

use ebbtide_engine::Span;
use ebbtide_engine::model::NoticeKind;
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::read_notice_kind;
use ebbtide_formats::traces::{Reclaim, read_reclaims};

use super::files::Files;
use super::generator::read_rate;
use super::{delay, span};

/// More often than this, machines would not outlive their own boot and a run would never end.
const MAX_RATE_PER_MILLISECOND: f64 = 1.0 / 60_000.0;

/// What happens to one machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fate {
    /// `None` is a loss with no warning.
    pub kind: Option<NoticeKind>,
    /// From the notice to the end.
    pub within: Span,
    /// After maintenance, how long until the machine is back.
    pub downtime: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Hazard {
    pub fate: Fate,
    pub timing: Timing,
}

#[derive(Clone, Debug)]
pub(crate) enum Timing {
    /// For each machine apart, so many a millisecond.
    EachMachine(f64),
    /// For the group, so many a millisecond, each of which strikes a share of one zone's machines.
    Bursts {
        rate: f64,
        share: f64,
    },
    Recorded(Vec<Reclaim>),
}

impl Fate {
    pub(crate) const LOSS: Self = Self { kind: None, within: Span::ZERO, downtime: Span::ZERO };

    /// From the keys `kind`, `within` and `downtime`.
    pub(super) fn read(field: Field<'_>) -> Result<Self, BadInput> {
        let kind = match field.get("kind") {
            kind if kind.is("loss") => None,
            kind => Some(
                kind.or(NoticeKind::Preemption, read_notice_kind)
                    .map_err(|_| kind.expected("preemption, maintenance, rebalance or loss"))?,
            ),
        };
        let (within, downtime) = (field.get("within"), field.get("downtime"));
        match kind {
            Some(NoticeKind::Preemption | NoticeKind::Maintenance) if !within.is_present() => {
                Err(within.expected("the time from the notice to the machine's end, such as 2m"))
            }
            Some(NoticeKind::Rebalance) | None if within.is_present() => {
                Err(within.error("has no meaning for this kind"))
            }
            Some(NoticeKind::Maintenance) => {
                Ok(Self { kind, within: span(within)?, downtime: delay(downtime)? })
            }
            _ if downtime.is_present() => {
                Err(downtime.error("has a meaning only with `kind: maintenance`"))
            }
            Some(NoticeKind::Preemption | NoticeKind::Rebalance) | None => {
                Ok(Self { kind, within: delay(within)?, ..Self::LOSS })
            }
            _ => Err(field.get("kind").expected("preemption, maintenance, rebalance or loss")),
        }
    }
}

pub(super) fn read(list: Field<'_>, files: &mut Files<'_>) -> Result<Vec<Hazard>, BadInput> {
    list.each(|entry| {
        entry.only(&["kind", "within", "downtime", "rate", "share", "trace"])?;
        let rate = entry.get("rate").optional(|field| {
            let rate = read_rate(field).ok().filter(|&rate| rate <= MAX_RATE_PER_MILLISECOND);
            rate.ok_or_else(|| field.expected("a rate such as 0.05/h or 2/d, of at most 1/m"))
        })?;
        let share = entry.get("share").optional(|share| share.number(0.0..=1.0))?;
        let timing = match (rate, share, entry.get("trace")) {
            (Some(rate), None, trace) if !trace.is_present() => Timing::EachMachine(rate),
            (Some(rate), Some(share), trace) if !trace.is_present() => {
                Timing::Bursts { rate, share }
            }
            (None, None, trace) if trace.is_present() => {
                Timing::Recorded(read_reclaims(&files.path(trace)?)?)
            }
            _ => return Err(entry.expected("either `rate`, with a `share` for bursts, or `trace`")),
        };
        Ok(Hazard { fate: Fate::read(entry)?, timing })
    })
}
