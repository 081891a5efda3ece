//! What a study needs to know of a scenario, and the parts of it that a search tries apart.

use ebbtide_engine::{Config, Span};
use ebbtide_formats::input::Value;

use super::hazards::Timing;
use super::{AutoscalerKind, Change, Scenario, Target, Ties};

const DAY: i64 = 86_400_000;

impl Scenario {
    pub fn seed(&self) -> u64 {
        self.seed
    }

    pub fn autoscaler(&self) -> AutoscalerKind {
        self.autoscaler.kind
    }

    /// False if every seed gives the same run.
    pub fn has_chance(&self) -> bool {
        let strikes = |timing: &Timing| !matches!(timing, Timing::EachMachine(0.0));
        self.sources.iter().any(|source| source.has_chance())
            || self.autoscaler.kind.is_model()
            || self.settings.scheduler.ties == Ties::Random
            || self.settings.has_flaws_by_chance()
            || self.timeline.iter().any(|(_, c)| {
                matches!(c, Change::Notice(Target::Machines(_), _) | Change::Fault(_))
            })
            || self.machines.iter().any(|group| {
                !group.boot_time.is_fixed()
                    || group.never_join > 0.0
                    || group.hazards.iter().any(|hazard| strikes(&hazard.timing))
            })
    }

    /// The keys of the scenario's `expect`.
    pub fn expected_keys(&self) -> impl Iterator<Item = &str> {
        self.expected.iter().map(|line| line.key())
    }

    /// What really happened, by the report's keys.
    pub fn observed(&self) -> &[(String, f64)] {
        &self.observed
    }

    /// The config that the run starts with, overrides included.
    pub fn config_document(&self) -> Option<&Value> {
        self.config_document.as_deref()
    }

    /// The same as the engine has it.
    pub fn config(&self) -> Option<&Config> {
        self.config.as_deref()
    }

    /// The same scenario without the timeline's changes of config.
    #[must_use]
    pub fn with_one_config(mut self) -> Self {
        self.timeline.retain(|(_, change)| change.config().is_none());
        self
    }

    /// A time by which about `share` of the jobs have come, or of `duration` has passed if there
    /// are none. It is a whole number of days where that is near. `None` if a side would be empty.
    pub fn time_by_which(&self, share: f64) -> Option<Span> {
        let times = Vec::from_iter(self.arrivals().map(|job| job.at.millis()));
        let (first, exact, last) = match times[..] {
            [] => {
                self.duration.map(|all| (0, (all.millis() as f64 * share) as i64, all.millis()))?
            }
            [first, .., last] => (first, *times.get((times.len() as f64 * share) as usize)?, last),
            [_] => return None,
        };
        let day = (exact + DAY / 2) / DAY * DAY;
        let is_near = (day - exact).abs() <= (last - exact).min(exact - first) / 2;
        Some(Span::from_millis(if is_near { day } else { exact })).filter(|_| first < exact)
    }

    /// The same scenario with only the jobs and changes that come before `time`.
    #[must_use]
    pub fn before(mut self, time: Span) -> Self {
        self.timeline.retain(|(at, _)| *at < time);
        self.duration = self.duration.map(|duration| duration.min(time));
        self.closes_at = Some(time);
        self
    }

    /// The same run, whose `wait_seconds` are of only the jobs that come from `time` on.
    #[must_use]
    pub fn with_waits_from(self, time: Span) -> Self {
        Self { waits_from: time, ..self }
    }
}
