//! How a cloud takes machines away: a group's `disruptions`, and the timeline's `notice`.

use ebbtide_engine::Span;
use ebbtide_engine::model::NoticeKind;
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::schema::Embedded;
use ebbtide_formats::traces::{Reclaim, read_reclaims};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::offering_filter::OfferingFilter;

#[derive(Deserialize, JsonSchema)]
pub(super) struct DisruptionKeys {
    #[serde(flatten)]
    fate: FateKeys,
    /// A Poisson rate such as 0.05/h: for each machine, or with `share` for the group.
    #[schemars(extend("format" = "disruption-rate"))]
    rate: Option<f64>,
    /// Each disruption takes this share of one zone's machines.
    #[schemars(range(max = 1))]
    share: Option<f64>,
    /// A CSV file of recorded reclaims.
    trace: Embedded<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct FateKeys {
    /// `rebalance` is advice that nothing follows, and `loss` has no notice.
    kind: DisruptionKind,
    /// The time from the notice to the machine's end.
    within: Option<Span>,
    /// After maintenance, the time until the machine is back.
    downtime: Option<Span>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DisruptionKind {
    #[default]
    Preemption,
    Maintenance,
    Rebalance,
    Loss,
}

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
    /// Set if it strikes only machines of these offerings.
    pub only: Option<OfferingFilter>,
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
}

impl FateKeys {
    pub(super) fn build(&self, field: Field<'_>) -> Result<Fate, BadInput> {
        let kind = match self.kind {
            DisruptionKind::Preemption => Some(NoticeKind::Preemption),
            DisruptionKind::Maintenance => Some(NoticeKind::Maintenance),
            DisruptionKind::Rebalance => Some(NoticeKind::Rebalance),
            DisruptionKind::Loss => None,
        };
        let has_deadline = matches!(kind, Some(NoticeKind::Preemption | NoticeKind::Maintenance));
        let within = field.get("within");
        match self.within {
            None if has_deadline => {
                Err(within.expected("the time from the notice to the machine's end, such as 2m"))
            }
            Some(_) if !has_deadline => Err(within.error("has no meaning for this kind")),
            _ if self.downtime.is_some() && kind != Some(NoticeKind::Maintenance) => {
                Err(field.get("downtime").error("has a meaning only with `kind: maintenance`"))
            }
            _ => Ok(Fate {
                kind,
                within: self.within.unwrap_or_default(),
                downtime: self.downtime.unwrap_or_default(),
            }),
        }
    }
}

impl DisruptionKeys {
    pub(super) fn build(
        &self,
        field: Field<'_>,
        files: &mut Files<'_>,
    ) -> Result<Hazard, BadInput> {
        let trace = files.field(&self.trace);
        let timing = match (self.rate, self.share, trace.is_present()) {
            (Some(rate), None, false) => Timing::EachMachine(rate),
            (Some(rate), Some(share), false) => Timing::Bursts { rate, share },
            (None, None, true) => Timing::Recorded(read_reclaims(&files.path(trace)?)?),
            _ => return Err(field.expected("either `rate`, with a `share` for bursts, or `trace`")),
        };
        Ok(Hazard { fate: self.fate.build(field)?, timing, only: None })
    }
}
