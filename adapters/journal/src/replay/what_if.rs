//! Where another config would first have acted otherwise. Past that point the recorded events are
//! those of a world in which it did not, so the replay stops there.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use ebbtide_engine::{Config, Event, Now};
use ebbtide_formats::input::BadInput;
use ebbtide_formats::manifests::Calendar;
use serde::Serialize;

use crate::replay::player::{Player, Range};
use crate::replay::verify::Difference;
use crate::{Entry, History, Recorded};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WhatIf {
    /// The events up to and including the first difference.
    pub events: u64,
    /// 0 or 1.
    pub diverged: u64,
    pub first_difference: Option<Difference>,
}

pub fn what_if(
    history: &History,
    config: &Config,
    range: Range,
    warnings: &mut Vec<BadInput>,
) -> Result<WhatIf, BadInput> {
    let mut result = WhatIf::default();
    let mut interval_differs = false;
    // Scans can happen only where the history has them.
    let mut in_place_of = |recorded: &Config| {
        interval_differs |=
            !recorded.groups.is_empty() && recorded.scan_interval != config.scan_interval;
        let mut config = config.clone();
        config.scan_interval = recorded.scan_interval;
        config.dry_run = recorded.dry_run;
        Event::Config(Arc::new(config))
    };
    let calendar = Calendar::of(config);
    Player::default().run(history, range, warnings, |player, entry| {
        let mut swap_config = |player: &mut Player, now: Now| {
            let swapped = in_place_of(player.engine.config());
            player.engine.handle(now, swapped);
        };
        let now = entry.now();
        let Entry::Event { event, decisions: recorded, .. } = entry else {
            player.play(entry);
            swap_config(player, now);
            return ControlFlow::Continue(());
        };
        // The range may begin between checkpoints.
        if result.events == 0 {
            swap_config(player, now);
        }
        let event = match event {
            Event::Config(recorded) => in_place_of(&recorded),
            Event::Schedules(_) => calendar.event(now.wall),
            other => {
                let schedules = calendar.event(now.wall);
                if player.engine.is_news(&schedules) {
                    player.engine.handle(now, schedules);
                }
                other
            }
        };
        let replayed: Vec<Recorded> =
            player.engine.handle(now, event).iter().map(Recorded::from).collect();
        result.events += 1;
        if have_same_actions(&recorded, &replayed) {
            return ControlFlow::Continue(());
        }
        let [recorded, replayed] = [recorded, replayed]
            .map(|all| Vec::from_iter(all.into_iter().filter(|d| !d.is_timer())));
        result.first_difference =
            Some(Difference::new(now, &recorded, &replayed, &player.recorded_by));
        result.diverged = 1;
        ControlFlow::Break(())
    })?;
    if interval_differs {
        warnings.push(BadInput::new(
            "scan_interval",
            "cannot be changed in a replay; the recorded one is used",
        ));
    }
    Ok(result)
}

/// Reasons quote the settings, so they differ even where the actions do not.
fn have_same_actions(these: &[Recorded], those: &[Recorded]) -> bool {
    let [these, those] =
        [these, those].map(|all| Vec::from_iter(all.iter().filter(|d| d.is_change())));
    these.len() == those.len()
        && these.iter().zip(those).all(|(one, other)| one.has_same_action(other))
}

impl fmt::Display for WhatIf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = &self.first_difference else {
            return writeln!(
                f,
                "Over {} events, this config would have taken the same actions.",
                self.events
            );
        };
        writeln!(f, "This config would first have acted otherwise at {}:", first.time)?;
        first.write(f, "with this config")
    }
}
