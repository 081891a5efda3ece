//! How much free capacity a group keeps for the jobs that may come before a new node could.
//!
//! Free capacity is held within a band. Were there one mark, each job that came would launch a node
//! and each that ended would terminate one, and the group would pay for all those boots.

use super::timing::{NEUTRAL, Timing};
use super::wait_price::LEVEL;
use crate::Span;
use crate::policy::packing::headroom_target::{HeadroomSource, HeadroomTarget};
use crate::policy::packing::size::Size;

/// The band's edges, in levels above the price's. Each level is half a standard deviation.
const UPPER_EDGE: i64 = 2 * LEVEL - NEUTRAL;
const LOWER_EDGE: i64 = UPPER_EDGE - 12 * LEVEL / 5;

impl Timing<'_> {
    /// A stated `remove_empty_after` rules spare capacity out.
    pub(in crate::policy::packing) fn spare(&self) -> Option<HeadroomTarget> {
        let change = self.history.forecast.expected_change();
        let is_wanted = change > 0 || (change == 0 && self.level() > NEUTRAL);
        if !is_wanted || self.packing.empty_after.is_some() {
            return None;
        }
        // Within a boot time, the count of running jobs changes by about the root of twice the arrivals.
        let deviation = self.arrivals_in_a_boot_time().saturating_mul(2000).isqrt();
        let thousandths_at = |edge: i64| deviation * (self.level() + edge).max(0) / (2 * LEVEL);
        let by_chance = thousandths_at(UPPER_EDGE) / 1000;
        if (change, by_chance) == (0, 0) {
            return None;
        }
        let pod = Size::sum(self.history.recent_jobs.sizes()).per_pod().or(self.used.per_pod())?;
        let expected = (change + pod.weight() / 2) / pod.weight();
        let (least, source) = match expected {
            0 => (by_chance.min((thousandths_at(LOWER_EDGE) + 500) / 1000), HeadroomSource::Spare),
            _ => (by_chance + expected, HeadroomSource::Forecast),
        };
        let [pods, pods_to_launch_for] =
            [by_chance + expected, least].map(|count| count.try_into().unwrap_or(u32::MAX));
        (pods > 0).then_some(HeadroomTarget { pod, pods, pods_to_launch_for, percent: 0, source })
    }

    /// In thousandths of a job.
    fn arrivals_in_a_boot_time(&self) -> i64 {
        let history = self.history;
        let at_the_rate =
            |jobs: i64, time: Span| history.boot_time().times(jobs * 1000, time.millis()).millis();
        let arrivals = if history.bursts.has_a_rate(self.now) {
            let (jobs, time) = history.arrivals.lately(self.now);
            at_the_rate(jobs.pods(), time)
        } else {
            history.recent_jobs.burst_interval(self.now).map_or(0, |each| at_the_rate(1, each))
        };
        // A silence in which several jobs should have come shows that the rate has dropped.
        arrivals.min(at_the_rate(2, self.now - history.last_burst))
    }
}
