use alloc::vec::Vec;
use core::fmt;

use serde::Serialize;

use super::demand::demand;
use super::index::size;
use super::load::Load;
use super::pending::Excluded;
use super::scan::{limits, on_order};
use crate::model::Name;
use crate::{Comparison, Engine, Limits, Usage};

/// A group at a glance. Field names are part of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    pub name: Name,
    pub dry_mode: bool,
    /// `None` while they must come from a cloud group that has not been heard from.
    pub limits: Option<Limits>,
    pub untainted: u32,
    pub tainted: u32,
    pub forced: u32,
    pub cordoned: u32,
    pub draining: u32,
    pub doomed: u32,
    pub on_order: u32,
    /// Whether a write to its cloud group is still unanswered, so that `on_order` is assumed.
    pub awaits_cloud: bool,
    pub pods: u32,
    pub pending_pods: u32,
    /// Of the busiest resource.
    pub usage: Usage,
    /// In a dry run, how it compares with the autoscaler beside it.
    pub comparison: Option<Comparison>,
}

pub(crate) fn statuses(engine: &Engine) -> Vec<GroupStatus> {
    let groups = engine.memory.config.groups.iter().zip(&engine.groups.indexes);
    let statuses = groups.enumerate().map(|(position, (config, index))| {
        let excluded = Excluded::of(engine, position, engine.memory.last_scan.unwrap_or_default());
        let cloud = engine.memory.clouds.get(&config.cloud_group);
        let load = Load::highest(
            config.thresholds(),
            &demand(engine, config, index, &excluded),
            &index.capacity,
        );
        GroupStatus {
            name: config.name.clone(),
            dry_mode: config.dry_mode,
            limits: cloud.map(|cloud| limits(engine, config, cloud)).or(config.limits),
            untainted: size(&index.open) + size(&index.down),
            tainted: size(&index.closed),
            forced: size(&index.forced),
            cordoned: size(&index.cordoned),
            draining: size(&index.draining),
            doomed: size(&index.doomed),
            awaits_cloud: cloud.is_some_and(|cloud| cloud.unanswered_writes > 0),
            on_order: cloud.map_or(0, |cloud| on_order(engine, config, cloud)),
            pods: index.pods,
            pending_pods: size(&index.pending),
            usage: load.usage(),
            comparison: (engine.memory.config.dry_run
                && !config.dry_mode
                && config.packing().is_none())
            .then(|| {
                engine.memory.groups.get(&config.name).map(|g| g.shadow.tally).unwrap_or_default()
            }),
        }
    });
    statuses.collect()
}

/// Such as `ci: 4 untainted, 1 tainted; pods: 9, 2 pending`.
impl fmt::Display for GroupStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dry = if self.dry_mode { " (dry mode)" } else { "" };
        write!(f, "{}{dry}: {} untainted", self.name, self.untainted)?;
        let others = [
            (self.tainted, "tainted"),
            (self.forced, "forced"),
            (self.cordoned, "cordoned"),
            (self.draining, "draining"),
            (self.doomed, "doomed"),
            (self.on_order, if self.awaits_cloud { "on order, unconfirmed" } else { "on order" }),
        ];
        for (count, class) in others.into_iter().filter(|(count, _)| *count > 0) {
            write!(f, ", {count} {class}")?;
        }
        write!(f, "; pods: {}, {} pending", self.pods, self.pending_pods)?;
        self.comparison.map_or(Ok(()), |Comparison { agreed, disagreed }| {
            write!(f, "; dry run: {agreed} agreed, {disagreed} disagreed")
        })
    }
}
