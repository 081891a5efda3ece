//! Reads the cloud groups: every few seconds, and after each write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::{Cloud, Group};
use ebbtide_engine::GroupConfig;
use ebbtide_engine::model::Name;
use ebbtide_input::{BadInput, quoted};
use ebbtide_manifests::Settings;
use ebbtide_remote::{Backoff, Fault, Permit, duration};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::inbox::{Inbox, Input};
use crate::metrics::Metrics;

const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Poller {
    pub cloud: Arc<dyn Cloud>,
    pub settings: watch::Receiver<Settings>,
    pub permit: Permit,
    pub inbox: Inbox,
    pub metrics: Arc<Metrics>,
    pub prompt: Arc<Notify>,
}

/// Reads the cloud groups that `settings` name. Those that do not exist come back as complaints.
pub(crate) async fn read_groups(
    cloud: &dyn Cloud,
    settings: &Settings,
) -> Result<(Vec<Group>, Vec<BadInput>), Fault> {
    let wanted = &settings.config.groups;
    let names: BTreeSet<Name> = wanted.iter().map(|group| group.cloud_group.clone()).collect();
    let groups = cloud.describe(&Vec::from_iter(names)).await?;
    let missing = wanted.iter().filter(|w| groups.iter().all(|g| g.report.name != w.cloud_group));
    let complaints = missing.map(|group| {
        let place = format!("node group {}: cloud_provider_group_name", quoted(&group.name));
        BadInput::new(
            place,
            format!("{} is not {}", quoted(&group.cloud_group), cloud.whereabouts()),
        )
    });
    let complaints = complaints.collect();
    Ok((groups, complaints))
}

impl Poller {
    pub(crate) async fn run(self) {
        let new_backoff = || Backoff::up_to(Duration::from_secs(60));
        let (mut backoff, mut standing) = (new_backoff(), BTreeSet::new());
        loop {
            let settings = self.settings.borrow().clone();
            let mut warnings = BTreeSet::new();
            let result = self.poll(&settings, &mut warnings).await;
            let is_unsettled = match result {
                Ok(is_unsettled) => is_unsettled,
                Err(fault) => {
                    self.metrics.cloud_failing.set(1);
                    tracing::warn!("the cloud groups cannot be read: {fault}");
                    backoff.pause().await;
                    continue;
                }
            };
            warnings.difference(&standing).for_each(|warning| tracing::warn!("{warning}"));
            (backoff, standing) = (new_backoff(), warnings);
            sleep(SHORTEST_INTERVAL).await;
            if !is_unsettled {
                let interval = duration(settings.config.scan_interval).min(LONGEST_INTERVAL);
                let _ = timeout(interval.saturating_sub(SHORTEST_INTERVAL), self.prompt.notified())
                    .await;
            }
        }
    }

    /// Returns whether a group should be read again soon.
    async fn poll(
        &self,
        settings: &Settings,
        warnings: &mut BTreeSet<String>,
    ) -> Result<bool, Fault> {
        let began = Instant::now();
        let (groups, complaints) = read_groups(&*self.cloud, settings).await?;
        self.metrics.cloud_failing.set((!complaints.is_empty()).into());
        warnings.extend(complaints.iter().map(ToString::to_string));
        self.metrics.dashboard.show_cloud(self.cloud.name(), &settings.config, &groups);
        let joined = self.inbox.ask(|host| host.provider_ids()).await.flatten();
        let reports = groups.iter().map(|group| {
            let mut report = group.report.clone();
            let packs = |g: &GroupConfig| g.cloud_group == report.name && g.packing().is_some();
            if let Some(joined) =
                joined.as_ref().filter(|_| settings.config.groups.iter().any(packs))
            {
                report.unjoined = group.machines.difference(joined).cloned().collect();
            }
            report
        });
        self.inbox.send(Input::CloudGroups(reports.collect(), began)).await;
        for group in &groups {
            let name = &group.report.name;
            let is_ours =
                settings.config.groups.iter().any(|g| g.cloud_group == *name && !g.dry_mode);
            let tended = match &joined {
                Some(joined) if is_ours && self.permit.is_valid() => {
                    self.cloud.tend(group, joined).await
                }
                _ => Ok(()),
            };
            let all =
                group.warnings.iter().cloned().chain(tended.err().map(|fault| fault.to_string()));
            warnings.extend(all.map(|warning| format!("cloud group {}: {warning}", quoted(name))));
        }
        Ok(groups.iter().any(|group| group.is_unsettled))
    }
}
