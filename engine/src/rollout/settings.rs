//! Decides which Settings apply, and writes the status of each.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::plan::sort_newest_first;
use super::reconcile::RETRY_AFTER;
use super::{RolloutController, RolloutInputs, RolloutIntent};
use crate::model::{DaemonSetting, Labels, Name};
use crate::{Action, Cluster, Instant, Step};
use crate::{Edit, Write};

fn daemon_key(setting: &DaemonSetting) -> Name {
    format!("{}/{}", setting.meta.namespace, setting.daemon).into()
}

/// For each daemon with several valid Settings, those Settings, newest first.
fn competing_settings(cluster: &Cluster) -> impl Iterator<Item = Vec<Arc<DaemonSetting>>> {
    let mut by_daemon = BTreeMap::<Name, Vec<_>>::new();
    for setting in cluster.settings().filter(|setting| setting.fault.is_none()) {
        by_daemon.entry(daemon_key(setting)).or_default().push(setting.clone());
    }
    by_daemon.values_mut().for_each(|settings| sort_newest_first(settings));
    by_daemon.into_values().filter(|settings| settings.len() > 1)
}

/// Whether two Settings of one daemon select a node with these labels.
pub(super) fn has_conflicting_settings(cluster: &Cluster, labels: &Labels) -> bool {
    competing_settings(cluster)
        .any(|all| all.iter().filter(|setting| setting.selector.matches(labels)).count() > 1)
}

fn errors(cluster: &Cluster) -> BTreeMap<Name, Name> {
    let faults = cluster.settings().filter_map(|s| Some((s.meta.key(), s.fault.clone()?)));
    let mut errors: BTreeMap<Name, Name> = faults.collect();
    for settings in competing_settings(cluster) {
        for (_, view) in cluster.nodes() {
            let mut selecting = settings.iter().filter(|setting| setting.selector.matches(view));
            let Some(winner) = selecting.next() else { continue };
            for loser in selecting {
                let conflict = || {
                    format!("conflict with another ExtendedDaemonsetSetting: {}", winner.meta.name)
                        .into()
                };
                errors.entry(loser.meta.key()).or_insert_with(conflict);
            }
        }
    }
    errors
}

impl RolloutController<'_> {
    pub(super) fn review_settings(&mut self, now: Instant) {
        let RolloutInputs { cluster, config, .. } = self.inputs;
        let errors = errors(cluster);
        let memory = &mut self.rollouts.memory;
        for setting in cluster.settings().filter(|s| config.rollouts.covers(&s.meta.namespace)) {
            let key = setting.meta.key();
            let daemon = daemon_key(setting);
            let error = errors.get(&key);
            if let Some(cause) = error.filter(|_| error != memory.setting_errors.get(&key)) {
                let step = Step::InvalidSetting {
                    setting: setting.meta.name.clone(),
                    cause: cause.clone(),
                };
                self.intents.push(RolloutIntent {
                    daemon: daemon.clone(),
                    action: Action::Note(None),
                    step,
                });
            }
            let status = error.cloned().unwrap_or_default();
            if setting.status.as_ref() != Some(&status) && !config.dry_run {
                let write = Write::new(&setting.meta, Edit::SettingStatus(status));
                let action = Action::Write(write.into());
                self.intents.push(RolloutIntent { daemon, action, step: Step::Upkeep });
                memory.next_settings_review = Some(now + RETRY_AFTER);
            }
        }
        if errors != memory.setting_errors {
            memory.setting_errors = errors;
            memory.daemons.values_mut().for_each(|daemon| daemon.enqueue(now));
        }
    }
}
