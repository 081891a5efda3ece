//! The [`Cloud`] trait, in terms of managed instance groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::{Cloud, Group, new_token};
use async_trait::async_trait;
use ebbtide_engine::WallTime;
use ebbtide_engine::model::Name;
use ebbtide_formats::input::{parse_rfc3339, quoted};
use ebbtide_formats::manifests::Settings;
use ebbtide_remote::{Effect, Fault, Permit, lock};

use crate::gce::Credentials;
use crate::gce::compute::Compute;
use crate::gce::names::{GroupName, InstanceName, Location};
use crate::gce::resources::{Autoscaler, Instance, Manager, Member};

/// A group has no maximum of its own, and GCE allows none to be this large.
const NO_MAXIMUM: u32 = 100_000;
const MAX_DELETED_AT_ONCE: usize = 1000;
const STANDBY_POOL: &str = "it has a standby pool, whose instances can become Nodes and get pods before GCE stops them; set the stopped and suspended sizes to 0";

pub struct Gce {
    compute: Compute,
    /// The location of the groups that have bare names.
    home: Option<Location>,
    /// By cloud group, a node group that sets no `max_nodes`.
    unlimited: Mutex<BTreeMap<Name, Name>>,
    /// The regional groups that redistributed their instances when they were last read.
    redistributing: Mutex<BTreeSet<Name>>,
}

impl Gce {
    /// Without an `endpoint`, it calls the public API. Nothing is sent yet.
    pub fn new(
        endpoint: Option<&str>,
        credentials: Credentials,
        permit: Permit,
    ) -> Result<Self, Fault> {
        let compute = Compute::new(endpoint, credentials, permit)?;
        Ok(Self {
            compute,
            home: None,
            unlimited: Mutex::default(),
            redistributing: Mutex::default(),
        })
    }

    pub fn with_bare_names_in(self, project: &str, zone: &str) -> Result<Self, Fault> {
        let home = Location::zone(project, zone).ok_or_else(|| {
            Fault::refused(format_args!(
                "--gce-project is {project:?} and --gce-zone is {zone:?}; expected names such as my-project and us-central1-a"
            ))
        })?;
        Ok(Self { home: Some(home), ..self })
    }

    fn locate(&self, group: &Group) -> Result<GroupName, Fault> {
        GroupName::parse(&group.report.name, self.home.as_ref())
            .ok_or_else(|| Fault::refused("the group was never read"))
    }

    /// Under an autoscaler, a regional group refuses a resize and a zonal one has it undone.
    async fn other_autoscaler(
        &self,
        place: &GroupName,
        manager: &Manager,
    ) -> Result<Option<String>, Fault> {
        let Some(name) = manager.autoscaler() else { return Ok(None) };
        let cause = format!(
            "the GCE autoscaler {} sets its size; delete the autoscaler, or set its mode to OFF",
            quoted(name)
        );
        match self.compute.get::<Autoscaler>(&place.location.path(&["autoscalers", name])).await {
            Ok(Some(autoscaler)) if autoscaler.is_off() => Ok(None),
            Ok(_) => Ok(Some(cause)),
            Err(fault) if fault.effect == Effect::Refused => {
                Ok(Some(format!("{cause}; its mode cannot be read: {fault}")))
            }
            Err(fault) => Err(fault),
        }
    }

    async fn read_group(&self, name: &Name) -> Result<Option<Group>, Fault> {
        let Some(place) = GroupName::parse(name, self.home.as_ref()) else { return Ok(None) };
        let Some(manager) = self.compute.get::<Manager>(&place.path(None)).await? else {
            return Ok(None);
        };
        let members = self.compute.members(&place).await?;
        let launched = members.iter().filter(|member| {
            member.is_launched() && !(manager.has_standby_pool() && member.is_on_standby())
        });
        let machines = launched.filter_map(Member::instance).map(|i| i.provider_id()).collect();
        let mut group = Group { machines, ..Group::default() };
        group.warnings.extend(manager.has_standby_pool().then(|| STANDBY_POOL.to_owned()));
        if place.location.is_region() && manager.redistributes() {
            lock(&self.redistributing).insert(name.clone());
        } else {
            lock(&self.redistributing).remove(name);
        }
        let report = &mut group.report;
        (report.name, report.max) = (name.clone(), NO_MAXIMUM);
        (report.desired, report.launched) = (manager.target_size, group.machines.len() as u32);
        let failure = members.iter().filter(|m| m.was_never_created()).find_map(Member::failure);
        report.launch_failure = failure.map(|cause| Fault::refused(cause).to_string().into());
        if let Some(cause) = self.other_autoscaler(&place, &manager).await? {
            group.freeze(cause);
        }
        if let Some(node_group) = lock(&self.unlimited).get(name) {
            group.freeze(format!(
                "a managed instance group has no limits of its own; set max_nodes in node group {}",
                quoted(node_group)
            ));
        }
        Ok(Some(group))
    }
}

#[async_trait]
impl Cloud for Gce {
    fn name(&self) -> &'static str {
        "gce"
    }

    fn whereabouts(&self) -> String {
        let bare = match &self.home {
            Some(home) => format!("a bare name in {}", home.path(&[]).join("/")),
            None => "a bare name with --gce-project and --gce-zone".to_owned(),
        };
        format!(
            "a managed instance group; expected projects/PROJECT/zones/ZONE/instanceGroupManagers/NAME, the same with regions/REGION, or {bare}"
        )
    }

    fn configure(&self, settings: &Settings) {
        let unlimited = settings.config.groups.iter().filter(|group| group.limits.is_none());
        *lock(&self.unlimited) =
            unlimited.map(|group| (group.cloud_group.clone(), group.name.clone())).collect();
    }

    async fn describe(&self, names: &[Name]) -> Result<Vec<Group>, Fault> {
        let mut groups = Vec::new();
        for name in names {
            groups.extend(self.read_group(name).await?);
        }
        Ok(groups)
    }

    async fn grow(&self, group: &Group, to: u32, token: u128) -> Result<(), Fault> {
        self.compute.resize(&self.locate(group)?, to, token).await
    }

    /// If a launch lands after the instances were read, only that new instance is deleted.
    async fn cancel(&self, group: &Group, to: u32) -> Result<(), Fault> {
        let (place, count) =
            (self.locate(group)?, group.report.desired.saturating_sub(to) as usize);
        let mut unborn = self.compute.members(&place).await?;
        unborn.retain(Member::was_never_created);
        if unborn.len() < count {
            let cause =
                format_args!("only {} of its instances are still to be created", unborn.len());
            return Err(Fault::new(Effect::Deferred, cause));
        }
        unborn.sort_by_key(|member| member.failure().is_none());
        // A queued instance has no URL, and one request cannot mix URLs with names.
        let (mut urls, mut names) = (Vec::new(), Vec::new());
        for member in unborn.into_iter().take(count) {
            match member.instance() {
                Some(instance) => urls.push(instance.partial_url()),
                None => names.push(member.name),
            }
        }
        let mut has_deleted = false;
        for batch in urls.chunks(MAX_DELETED_AT_ONCE).chain(names.chunks(MAX_DELETED_AT_ONCE)) {
            match self.compute.delete(&place, batch, new_token()).await {
                Err(fault) if has_deleted => return Err(Fault::new(Effect::Unknown, fault)),
                outcome => outcome?,
            }
            has_deleted = true;
        }
        Ok(())
    }

    async fn terminate(&self, group: &Group, provider_id: &str) -> Result<(), Fault> {
        self.terminate_all(group, &[provider_id]).await
    }

    fn max_terminated_at_once(&self) -> usize {
        MAX_DELETED_AT_ONCE
    }

    async fn terminate_all(&self, group: &Group, provider_ids: &[&str]) -> Result<(), Fault> {
        let url = |id: &&str| InstanceName::from_provider_id(id).map(|name| name.partial_url());
        let instances: Vec<String> = provider_ids.iter().map(url).collect::<Result<_, _>>()?;
        self.compute.delete(&self.locate(group)?, &instances, new_token()).await
    }

    async fn has_ended(&self, group: &Group, provider_id: &str) -> Result<bool, Fault> {
        let instance = InstanceName::from_provider_id(provider_id)?;
        let members = self.compute.members(&self.locate(group)?).await?;
        match members.iter().find(|member| member.instance().as_ref() == Some(&instance)) {
            Some(member) => Ok(member.is_ending()),
            None => Ok(self.compute.get::<Instance>(&instance.path()).await?.is_none()),
        }
    }

    /// Scale-down leaves the zones uneven, and GCE would even them out by deleting busy nodes.
    async fn reconcile(&self, group: &Group, joined: &BTreeSet<Name>) -> Result<(), Fault> {
        let name = &group.report.name;
        // A group without a Node has no pods to lose, and may be another cluster's.
        let is_in_use = group.unusable.is_none() && !group.machines.is_disjoint(joined);
        if !is_in_use || !lock(&self.redistributing).contains(name) {
            return Ok(());
        }
        self.compute.stop_redistribution(&self.locate(group)?).await.map_err(|fault| {
            fault.with_advice("GCE may delete busy nodes until instanceRedistributionType is NONE")
        })?;
        tracing::info!(
            cloud_group = &**name,
            "turned off instance redistribution, which deletes busy nodes to even out the zones"
        );
        Ok(())
    }

    async fn launch_time(&self, provider_id: &str) -> Result<Option<WallTime>, Fault> {
        let name = InstanceName::from_provider_id(provider_id)?;
        let instance = self.compute.get::<Instance>(&name.path()).await?;
        Ok(instance.and_then(|i| parse_rfc3339(&i.creation_timestamp)).map(WallTime::from_millis))
    }
}
