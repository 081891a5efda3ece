//! Reads the cloud groups: every few seconds, and after each write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::{Cloud, Group, NoCloud, Reading, describe_all};
use ebbtide_engine::model::Name;
use ebbtide_engine::{Event, GroupConfig, WallTime};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::manifests::Settings;
use ebbtide_remote::{Backoff, Fault, Permit, duration};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::inbox::{Inbox, Message};
use crate::launch_record::LaunchRecord;
use crate::metrics::Metrics;

const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// Each launch time costs a cloud call, and a wrong kubeconfig can make hundreds of machines foreign.
const LAUNCH_TIMES_PER_POLL: usize = 20;

/// The launch times that the cloud has been asked for, by provider ID.
type LaunchTimes = BTreeMap<Name, Option<WallTime>>;

pub(crate) struct Poller {
    pub cloud: Arc<dyn Cloud>,
    pub launches: Arc<LaunchRecord>,
    pub settings: watch::Receiver<Settings>,
    pub permit: Permit,
    pub inbox: Inbox,
    pub metrics: Arc<Metrics>,
    pub wake_poller: Arc<Notify>,
}

/// Reads the cloud groups that `settings` name. It fails only if none of them can be read.
pub(crate) async fn read_groups(
    cloud: &dyn Cloud,
    settings: &Settings,
    failed_before: &BTreeSet<Name>,
) -> Result<Reading, Fault> {
    let names = settings.config.groups.iter().map(|group| group.cloud_group.clone()).collect();
    let reading = describe_all(cloud, &names, failed_before).await;
    match reading.unreadable.values().next() {
        Some(fault) if reading.unreadable.len() == names.len() => Err(fault.clone()),
        _ => Ok(reading),
    }
}

/// A complaint for each node group whose cloud group does not exist.
pub(crate) fn missing_groups(
    cloud: &dyn Cloud,
    settings: &Settings,
    reading: &Reading,
) -> Vec<BadInput> {
    let missing =
        settings.config.groups.iter().filter(|g| reading.missing.contains(&g.cloud_group));
    let complaint = |group: &GroupConfig| {
        let place = format!("node group {}: cloud_provider_group_name", quoted(&group.name));
        let cause = format!("{} is not {}", quoted(&group.cloud_group), cloud.whereabouts());
        BadInput::new(place, cause)
    };
    missing.map(complaint).collect()
}

/// A cloud group that does not exist has no machines and can launch none, so the engine turns to
/// other groups.
fn empty_group(name: &Name) -> Group {
    let mut group = Group::default();
    group.report.name = name.clone();
    group
}

impl Poller {
    pub(crate) async fn run(self) {
        let new_backoff = || Backoff::up_to(Duration::from_secs(60));
        let (mut backoff, mut standing) = (new_backoff(), BTreeSet::new());
        let mut unreadable = BTreeSet::new();
        let mut launch_times = LaunchTimes::new();
        loop {
            let settings = self.settings.borrow().clone();
            let mut warnings = BTreeSet::new();
            let result =
                self.poll(&settings, &mut unreadable, &mut launch_times, &mut warnings).await;
            let needs_reconcile = match result {
                Ok(needs_reconcile) => needs_reconcile,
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
            if !needs_reconcile {
                let interval = duration(settings.config.scan_interval).min(LONGEST_INTERVAL);
                let _ = timeout(
                    interval.saturating_sub(SHORTEST_INTERVAL),
                    self.wake_poller.notified(),
                )
                .await;
            }
        }
    }

    /// Returns whether a group should be read again soon.
    async fn poll(
        &self,
        settings: &Settings,
        unreadable: &mut BTreeSet<Name>,
        launch_times: &mut LaunchTimes,
        warnings: &mut BTreeSet<String>,
    ) -> Result<bool, Fault> {
        self.inbox.send(Message::CloudReadBegan).await;
        let began = Instant::now();
        let reading = read_groups(&*self.cloud, settings, unreadable).await?;
        *unreadable = reading.unreadable.keys().cloned().collect();
        self.show_failures(settings, &reading, warnings);
        let Reading { groups, missing, .. } = reading;
        self.metrics.dashboard.show_cloud(self.cloud.name(), &settings.config, &groups);
        let joined = self.inbox.ask(|state| state.host.provider_ids()).await.flatten();
        self.launches.update(&*self.cloud, &groups, began, joined.as_ref()).await;
        let mut reports =
            Vec::from_iter(groups.iter().map(|group| self.with_unjoined(group, joined.as_ref())));
        self.add_launch_times(&mut reports, launch_times).await;
        // The provider `none` looks for no group, so it cannot tell that one is missing.
        let missing = missing.iter().filter(|_| self.cloud.name() != NoCloud.name());
        reports.extend(missing.map(empty_group));
        self.inbox.send(Message::CloudGroups(reports)).await;
        for group in &groups {
            let name = &group.report.name;
            let is_ours =
                settings.config.groups.iter().any(|g| g.cloud_group == *name && !g.dry_mode);
            let reconciled = match &joined {
                Some(joined) if is_ours && self.permit.is_valid() => {
                    let result = self.cloud.reconcile(group, joined).await;
                    if let Some(report) = self.cloud.unattached(group) {
                        self.inbox.send(Message::Event(Event::Unattached(report))).await;
                    }
                    result
                }
                _ => Ok(()),
            };
            let all = group
                .warnings
                .iter()
                .cloned()
                .chain(reconciled.err().map(|fault| fault.to_string()));
            warnings.extend(all.map(|warning| format!("cloud group {}: {warning}", quoted(name))));
        }
        Ok(groups.iter().any(|group| group.needs_reconcile))
    }

    fn show_failures(
        &self,
        settings: &Settings,
        reading: &Reading,
        warnings: &mut BTreeSet<String>,
    ) {
        let is_any_frozen = reading.groups.iter().any(|group| group.unusable.is_some());
        let is_any_unread = !reading.missing.is_empty() || !reading.unreadable.is_empty();
        self.metrics.cloud_failing.set((is_any_frozen || is_any_unread).into());
        let missing = missing_groups(&*self.cloud, settings, reading);
        warnings.extend(missing.iter().map(ToString::to_string));
        for (name, fault) in &reading.unreadable {
            warnings.insert(format!("cloud group {} cannot be read: {fault}", quoted(name)));
        }
    }

    /// Launch times tell a machine that is booting from one that will never register in this cluster.
    async fn add_launch_times(&self, groups: &mut [Group], known: &mut LaunchTimes) {
        let (mut earlier, mut calls) = (std::mem::take(known), 0);
        for Group { report, .. } in groups {
            for machine in report.unjoined.iter().filter(|id| !report.own_launches.contains(id)) {
                let mut time = earlier.remove(machine);
                if time.is_none() && calls < LAUNCH_TIMES_PER_POLL {
                    calls += 1;
                    // Without an answer the machine counts from now, and the next poll asks again.
                    time = self.cloud.launch_time(machine).await.ok();
                }
                known.extend(time.map(|time| (machine.clone(), time)));
                report.launch_times.extend(time.flatten().map(|time| (machine.clone(), time)));
            }
        }
    }

    /// While some Nodes may be unseen, no machine is said to lack one.
    fn with_unjoined(&self, group: &Group, joined: Option<&BTreeSet<Name>>) -> Group {
        let mut group = group.clone();
        if let Some(joined) = joined {
            let report = &mut group.report;
            report.unjoined = group.machines.difference(joined).cloned().collect();
            let is_own = |machine: &&Name| self.launches.contains(&report.name, machine);
            report.own_launches = report.unjoined.iter().filter(is_own).cloned().collect();
            if let Some(offerings) = &mut report.offerings {
                offerings.launching.retain(|machine, _| !joined.contains(machine));
            }
        }
        group
    }
}
