//! The `format`s that a scenario's keys declare: how each is typed in a file.

use std::ops::RangeInclusive;

use ebbtide_engine::Span;
use ebbtide_formats::input::{BadInput, Field, parse_duration, parse_rfc3339};
use ebbtide_formats::manifests;
use serde_json::{Value as Json, json};

/// No run goes past this. Times beyond it are nearly always a mistaken unit.
pub(crate) const HORIZON: Span = Span::from_secs(3650 * 86_400);
/// What `true` stands for, where a key takes a switch or a duration.
pub(super) const FOR_EVER: Span = Span::from_millis(i64::MAX);
/// More often than this, machines would not outlive their own boot and a run would never end.
const MAX_DISRUPTIONS_PER_MILLISECOND: f64 = 1.0 / 60_000.0;

pub(super) fn read_format(
    format: &str,
    field: Field<'_>,
    range: RangeInclusive<i64>,
) -> Result<Json, BadInput> {
    Ok(match format {
        "duration" => match duration(field, *range.end())? {
            millis if millis < *range.start() => {
                return Err(
                    field.expected(format_args!("at least {}", Span::from_millis(*range.start())))
                );
            }
            millis => millis.into(),
        },
        "flag-or-duration" => match field.flag() {
            Ok(is_on) => is_on.then_some(FOR_EVER.millis()).into(),
            Err(_) => duration(field, *range.end())
                .map_err(|_| field.expected("true, or a duration such as 30s"))?
                .into(),
        },
        "instant" => field.instant()?.into(),
        "instant-or-duration" => match parse_rfc3339(field.text()?) {
            Some(date) => json!({"Date": date}),
            None => json!({"Offset": duration(field, *range.end()).map_err(|_| {
                field.expected("a duration from the start, or an RFC 3339 time")
            })?}),
        },
        "allowance" => json!(manifests::read_allowance(field)?),
        "pool-limits" => super::karpenter::read_limits(field)?,
        "cores" => field.quantity(1000)?.into(),
        "quantity" => field.quantity(1)?.into(),
        "job-rate" => field
            .parse("jobs for a length of time, such as 120/h, 2/s or 5/10m", parse_rate)?
            .into(),
        "disruption-rate" => field
            .parse("a rate such as 0.05/h or 2/d, of at most 1/m", |text| {
                parse_rate(text).filter(|&rate| rate <= MAX_DISRUPTIONS_PER_MILLISECOND)
            })?
            .into(),
        _ => manifests::read_format(format, field, range)?,
    })
}

/// Unlike a config's, it may be in days or weeks.
fn duration(field: Field<'_>, max_millis: i64) -> Result<i64, BadInput> {
    let millis = field.duration()?;
    let max = Span::from_millis(max_millis).min(HORIZON);
    if millis <= max.millis() {
        Ok(millis)
    } else {
        Err(field.expected(format_args!("at most {max}")))
    }
}

/// Gives the count for each millisecond.
fn parse_rate(text: &str) -> Option<f64> {
    let (count, per) = text.split_once('/')?;
    let count: f64 = count.trim().parse().ok().filter(|count| (0.0..=1e12).contains(count))?;
    let millis =
        parse_duration(per.trim()).or_else(|| parse_duration(&format!("1{}", per.trim())))?;
    (millis > 0).then(|| count / millis as f64)
}
