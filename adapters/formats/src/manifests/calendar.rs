//! When the groups' schedules are in force. The engine has no calendar, so its hosts tell it.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Event, Span, WallTime};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

use crate::input::{BadInput, Field};

#[derive(Clone, Debug, Default)]
pub struct Calendar(Vec<Entry>);

#[derive(Clone, Debug)]
struct Entry {
    /// `group/name`.
    key: Name,
    cron: Cron,
    zone: TimeZone,
    length: Span,
}

impl Calendar {
    pub fn of(config: &Config) -> Self {
        let entries = config.groups.iter().flat_map(|group| {
            let schedules = group.packing().into_iter().flat_map(|packing| &packing.schedules);
            schedules.filter_map(|schedule| {
                Some(Entry {
                    key: format!("{}/{}", group.name, schedule.name).into(),
                    cron: parse_cron(&schedule.cron)?,
                    zone: find_zone(&schedule.time_zone)?,
                    length: schedule.length,
                })
            })
        });
        Self(entries.collect())
    }

    /// One schedule in UTC, as a NodePool's budget has it.
    pub fn of_budget(cron: &str, length: Span) -> Self {
        let entry = |cron| Entry { key: Name::default(), cron, zone: TimeZone::UTC, length };
        Self(parse_cron(cron).map(entry).into_iter().collect())
    }

    pub fn is_any_in_force(&self, now: WallTime) -> bool {
        self.0.iter().any(|entry| entry.end(now).is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Tells the engine which are in force.
    pub fn event(&self, now: WallTime) -> Event {
        let in_force = self.0.iter().filter(|entry| entry.end(now).is_some());
        Event::Schedules(in_force.map(|entry| entry.key.clone()).collect())
    }

    /// How long until [`Self::event`] may say something else.
    pub fn next_change(&self, now: WallTime) -> Option<Span> {
        let changes = self.0.iter().filter_map(|entry| entry.end(now).or_else(|| entry.next(now)));
        changes.min().map(|time| time - now)
    }
}

impl Entry {
    /// Cron has no finer time than a second.
    fn local(&self, time: WallTime) -> Option<ZonedDateTime> {
        Some(
            Timestamp::from_second(time.millis().div_euclid(1000))
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }

    /// `None` unless it is in force.
    fn end(&self, now: WallTime) -> Option<WallTime> {
        let start = self.cron.find_previous_occurrence(&self.local(now)?, true).ok()?;
        Some(wall_time(&start) + self.length).filter(|&end| end > now)
    }

    fn next(&self, now: WallTime) -> Option<WallTime> {
        let start = self.cron.find_next_occurrence(&self.local(now)?, false).ok()?;
        Some(wall_time(&start)).filter(|&start| start > now)
    }
}

fn wall_time(time: &ZonedDateTime) -> WallTime {
    WallTime::from_millis(time.timestamp().as_millisecond())
}

fn parse_cron(text: &str) -> Option<Cron> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    parser.build().parse(text).ok()
}

/// The binary's own copy of the zones, so that a simulation is the same on every machine.
fn find_zone(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown())
}

pub(crate) fn read_cron(field: Field<'_>) -> Result<&str, BadInput> {
    field.parse("five cron fields that name a real time, such as \"0 8 * * MON-FRI\"", |text| {
        let epoch = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        parse_cron(text)?.find_next_occurrence(&epoch, true).ok().map(|_| text)
    })
}

pub(crate) fn read_time_zone(field: Field<'_>) -> Result<&str, BadInput> {
    field.parse("a time zone such as Europe/Berlin or UTC", |name| find_zone(name).map(|_| name))
}

#[cfg(test)]
mod tests {
    use crate::input::parse_rfc3339;

    use super::*;

    /// Whether it is in force, and the minutes until that may change.
    fn at(cron: &str, hours: i64, time: &str) -> (bool, i64) {
        let calendar = Calendar(vec![Entry {
            key: "g/s".into(),
            cron: parse_cron(cron).unwrap(),
            zone: find_zone("Europe/Berlin").unwrap(),
            length: Span::from_secs(3600 * hours),
        }]);
        let now = WallTime::from_millis(parse_rfc3339(time).unwrap());
        let is_in_force = calendar.event(now) == Event::Schedules(vec!["g/s".into()]);
        (is_in_force, calendar.next_change(now).unwrap().millis() / 60_000)
    }

    #[test]
    fn office_hours_follow_local_time_over_a_weekend_when_the_clocks_change() {
        let office = |time| at("0 8 * * MON-FRI", 10, time);
        assert_eq!(office("2026-03-27T06:59:00Z"), (false, 1));
        assert_eq!(office("2026-03-27T07:00:00Z"), (true, 600));
        assert_eq!(office("2026-03-27T17:00:00Z"), (false, 61 * 60));
        assert_eq!(office("2026-03-30T06:00:00Z"), (true, 600));
    }

    #[test]
    fn a_start_in_the_hour_that_is_skipped_comes_when_that_hour_ends() {
        assert_eq!(at("30 2 * * *", 1, "2026-03-29T00:00:00Z"), (false, 60));
        assert_eq!(at("30 2 * * *", 1, "2026-03-29T01:10:00Z"), (true, 50));
    }
}
