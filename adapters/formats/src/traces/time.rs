//! Cells that hold a time or a duration, in milliseconds.

use jiff::fmt::{strtime, temporal::Pieces};
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::input::{Decimal, parse_duration, quoted};
use crate::traces::number::{Advice, Notation, Reading};
use crate::traces::units::Scale;

/// 1e9 seconds: over 31 years as an offset or a duration, and September 2001 as a date.
pub(crate) const MAX_OFFSET_MS: i64 = 1_000_000_000_000;
/// The year 5138. Read as seconds, Unix milliseconds since 1973 lie beyond it.
const MAX_DATE_MS: i64 = 100 * MAX_OFFSET_MS;

#[derive(Clone, Debug)]
pub(crate) enum TimeUnit {
    /// ISO dates, Unix seconds or seconds from the start.
    Detect,
    /// From the start or, if too large for that, from the Unix epoch.
    Count(Scale),
    Unix(Scale),
    Iso,
    Pattern(String),
}

impl TimeUnit {
    pub(crate) fn read(&self, text: &str, notation: &Notation) -> Result<Reading, Advice> {
        let scale = match self {
            Self::Detect => Scale::SECONDS,
            Self::Count(scale) | Self::Unix(scale) => *scale,
            Self::Iso => return iso_date(text).map_or_else(|| Err(self.advice(text)), date),
            Self::Pattern(pattern) => {
                return patterned_date(pattern, text).map_or_else(|| Err(self.advice(text)), date);
            }
        };
        if let Self::Detect = self
            && starts_with_year(text)
            && let Some(unix_ms) = iso_date(text)
        {
            return date(unix_ms);
        }
        if let Some(number) = notation.number(text)? {
            return self.count(number, scale);
        }
        let offset = match self {
            Self::Count(_) => spelled_duration(text),
            // `09:00:00` may be a time of day, whose date is in another column.
            Self::Detect if !text.contains(':') => spelled_duration(text),
            _ => None,
        };
        offset.filter(|&ms| ms < MAX_OFFSET_MS).map(Reading::of).ok_or_else(|| self.advice(text))
    }

    fn count(&self, number: Decimal, scale: Scale) -> Result<Reading, Advice> {
        match scale.nearest(number) {
            Some(ms @ ..MAX_OFFSET_MS) if !matches!(self, Self::Unix(_)) => Ok(Reading::of(ms)),
            Some(ms @ ..MAX_DATE_MS) => date(ms),
            _ => {
                let (name, unit) = match number.shifted(-11).round_times(1) {
                    Some(1..1000) => ("milliseconds", "unix_ms"),
                    Some(1000..1_000_000) => ("microseconds", "unix_us"),
                    Some(1_000_000..1_000_000_000) => ("nanoseconds", "unix_ns"),
                    _ => return Err("that is too large for a time; check the `unit`".into()),
                };
                Err(format!("that looks like Unix {name}; if so, set `unit: {unit}` on the column"))
            }
        }
    }

    fn advice(&self, text: &str) -> Advice {
        const ISO: &str = "an ISO 8601 date such as 2026-03-02T09:00:00Z";
        if let Self::Pattern(pattern) = self {
            return format!("expected a date in the column's `format`, {}", quoted(pattern));
        }
        if let Some((day_first, month_first)) = date_patterns(text) {
            return format!(
                "the order of day and month must be stated: give the column a strftime pattern, \
                 such as `format: \"{day_first}\"` or `format: \"{month_first}\"`"
            );
        }
        match self {
            Self::Detect if clock_duration(text).is_some() => format!(
                "that may be a time of day; expected {ISO}, or `unit: s` on the column to read it \
                 as time since the start"
            ),
            Self::Detect => format!(
                "expected seconds that are 0 or more, or {ISO}; other times need a `unit` or a \
                 `format` on the column"
            ),
            Self::Iso => format!("expected {ISO}; other dates need a `format` on the column"),
            _ => "expected a number that is 0 or more, in the column's `unit`".into(),
        }
    }
}

fn date(unix_ms: i64) -> Result<Reading, Advice> {
    match unix_ms {
        0..MAX_DATE_MS => Ok(Reading { dated: true, ..Reading::of(unix_ms) }),
        _ => Err("expected a date from 1970 to the year 5000".into()),
    }
}

fn starts_with_year(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'0'..=b'9', _, _, _, b'-' | b'/', ..] | [_, _, _, _, _, _, _, _, b'T', ..]
    )
}

/// ISO 8601, or a near form that has the year first and so reads one way.
fn iso_date(text: &str) -> Option<i64> {
    const NEAR_FORMS: [&str; 4] =
        ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%.f"];
    strict_iso_date(text).or_else(|| {
        let text = text.strip_suffix("UTC").or(text.strip_suffix("GMT")).unwrap_or(text);
        let text = text.trim_end().replace('/', "-").replace(" +", "+").replace(" -", "-");
        strict_iso_date(&text).or_else(|| {
            let near = || NEAR_FORMS.iter().find_map(|pattern| patterned_date(pattern, &text));
            starts_with_year(&text).then(near)?
        })
    })
}

fn strict_iso_date(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        // A zone's name alone would take a time zone database to resolve.
        None if pieces.time_zone_annotation().is_some() => return None,
        None => Offset::UTC,
    };
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    nearest_ms(offset.to_timestamp(civil).ok()?.as_nanosecond())
}

fn patterned_date(pattern: &str, text: &str) -> Option<i64> {
    let parts = strtime::parse(pattern, text).ok()?;
    let instant = match parts.to_timestamp() {
        Ok(instant) => instant,
        Err(_) if parts.iana_time_zone().is_some() => return None,
        Err(_) => Offset::UTC.to_timestamp(parts.to_datetime().ok()?).ok()?,
    };
    nearest_ms(instant.as_nanosecond())
}

fn nearest_ms(nanos: i128) -> Option<i64> {
    i64::try_from((nanos + 500_000).div_euclid(1_000_000)).ok()
}

/// Whether `pattern` can read back a whole date that it wrote.
pub(crate) fn is_date_pattern(pattern: &str) -> bool {
    let sample = strtime::format(pattern, Timestamp::UNIX_EPOCH);
    sample.is_ok_and(|sample| patterned_date(pattern, &sample).is_some())
}

/// The day-first and month-first patterns of a date such as `02/03/2026 09:00`.
pub fn date_patterns(text: &str) -> Option<(String, String)> {
    let (day, clock) = text.split_once(' ').unwrap_or((text, ""));
    let mark = day.chars().find(|c| "/.-".contains(*c))?;
    let parts = Vec::from_iter(day.split(mark).map(|part| part.parse::<u16>().ok()));
    let year = match parts[..] {
        [Some(1..=31), Some(1..=31), Some(..100)] => "%y",
        [Some(1..=31), Some(1..=31), Some(_)] => "%Y",
        _ => return None,
    };
    let (hour, half) = if clock.ends_with(['M', 'm']) { ("%I", " %p") } else { ("%H", "") };
    let fraction = if clock.contains(['.', ',']) { "%.f" } else { "" };
    let clock = match clock.matches(':').count() {
        0 => String::new(),
        1 => format!(" {hour}:%M{half}"),
        _ => format!(" {hour}:%M:%S{fraction}{half}"),
    };
    Some((format!("%d{mark}%m{mark}{year}{clock}"), format!("%m{mark}%d{mark}{year}{clock}")))
}

pub(crate) fn duration_ms(text: &str, unit: Scale, notation: &Notation) -> Result<i64, Advice> {
    let millis = match notation.number(text)? {
        Some(number) => Some(unit.nearest(number).unwrap_or(i64::MAX)),
        None => spelled_duration(text),
    };
    match millis {
        Some(millis @ ..MAX_OFFSET_MS) => Ok(millis),
        Some(_) => Err("that is over 31 years; set the column's `unit`, or map it as `end` if it \
                        holds end times"
            .into()),
        None if clock_duration(&format!("{text}:00")).is_some() => {
            Err("that is ambiguous; expected hours, minutes and seconds, such as 01:30:00".into())
        }
        None => Err("expected a duration that is 0 or more, such as 90, 1h30m or 01:30:00".into()),
    }
}

/// A duration that carries its units: `1h30m`, `01:30:00`, `PT1H30M`, `2 days 01:30:00`.
fn spelled_duration(text: &str) -> Option<i64> {
    parse_duration(text).or_else(|| clock_duration(text)).or_else(|| {
        // The comma of `1,500 s` may part thousands, and jiff would take it as a decimal mark.
        let grouped = |after: &str| after.bytes().take_while(u8::is_ascii_digit).count() == 3;
        if text.split(',').skip(1).any(grouped) {
            return None;
        }
        let span = text.parse::<Span>().ok().filter(|span| !span.is_negative())?;
        nearest_ms(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos())
    })
}

/// `01:30:00`, perhaps after days as Slurm (`2-01:30:00`) or .NET (`2.01:30:00`) writes them.
fn clock_duration(text: &str) -> Option<i64> {
    let (hours, rest) = text.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':')?;
    let (days, hours) = hours.split_once(['-', '.']).unwrap_or(("0", hours));
    let [days, hours, minutes] =
        [days, hours, minutes].map(|part| part.parse::<u32>().ok().map(i64::from));
    let minutes = minutes.filter(|&minutes| minutes < 60)?;
    let millis = Scale::SECONDS.nearest(Decimal::parse(&seconds.replace(',', "."))?)?;
    let whole_minutes = (days? * 24 + hours?) * 60 + minutes;
    (millis <= 60_000).then(|| whole_minutes * 60_000 + millis)
}
