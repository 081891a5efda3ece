//! Auto Scaling groups, in the terms of [`Cloud`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use crate::{Cloud, Group};
use async_trait::async_trait;
use ebbtide_engine::model::{LaunchingMachine, Name};
use ebbtide_engine::{Launch, Span, UnattachedMachines, WallTime};
use ebbtide_formats::manifests::{AwsSettings, Lifecycle, Settings};
use ebbtide_remote::{Fault, Gate, Permit, lock, wall_time};

use crate::aws::Account;
use crate::aws::asg::{Asg, Member, TemplateVersion};
use crate::aws::attachments::{Attachments, is_unattached};
use crate::aws::auto_scaling::{self, AutoScaling};
use crate::aws::ec2::{self, Ec2, Instance, Order};
use crate::aws::query::Service;

/// AWS throttles an account's writes at about this rate.
const WRITES_PER_SECOND: u32 = 5;
/// After this long, a launch that raced a cancellation shows in the group.
const PROTECTION_LASTS: Span = Span::from_secs(120);
const CLOCKS_AGREE_WITHIN: Span = Span::from_secs(2);

pub struct Aws {
    pub(crate) auto_scaling: AutoScaling,
    pub(crate) ec2: Ec2,
    region: String,
    groups: Mutex<BTreeMap<Name, Memory>>,
}

/// What does not change, and so is asked for once.
#[derive(Clone, Default)]
pub(crate) struct KnownOfferings {
    /// By instance id.
    pub instances: BTreeMap<String, LaunchingMachine>,
    /// By subnet id.
    pub zones: BTreeMap<String, String>,
}

/// What is remembered of one group. Safety needs none of it, so a new process can start without.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub settings: AwsSettings,
    /// Set for a group with instance types.
    pub offerings: Option<KnownOfferings>,
    /// The group as it was last read.
    seen: Option<Arc<Seen>>,
    /// When the last scale-up was made. An earlier launch failure says nothing about it.
    pub grown: WallTime,
    /// Instances of a fleet that EC2 does not list yet.
    pub unlisted: BTreeSet<String>,
    pub attachments: Attachments,
    /// The instances that a cancellation protected, and when.
    protected: (Vec<String>, WallTime),
}

struct Seen {
    asg: Asg,
    bound: Vec<Instance>,
}

pub(crate) fn provider_id(zone: &str, instance_id: &str) -> Name {
    format!("aws:///{zone}/{instance_id}").into()
}

fn instance_id(provider_id: &str) -> Result<&str, Fault> {
    let id = provider_id.strip_prefix("aws://").and_then(|path| path.rsplit('/').next());
    id.filter(|id| id.starts_with("i-"))
        .ok_or_else(|| Fault::refused(format_args!("{provider_id:?} names no EC2 instance")))
}

/// AWS has no error code for this case, so the message is matched.
fn finds_no_instance(fault: &Fault) -> bool {
    fault.to_string().to_ascii_lowercase().contains("instance id not found")
}

impl Aws {
    pub fn new(account: Account, permit: Permit) -> Result<Self, Fault> {
        let (account, gate) = (Arc::new(account), Arc::new(Gate::new(permit, WRITES_PER_SECOND)));
        let service = |api, url| Service::new(api, url, account.clone(), gate.clone());
        Ok(Self {
            auto_scaling: AutoScaling(service(auto_scaling::API, &account.auto_scaling_url)?),
            ec2: Ec2(service(ec2::API, &account.ec2_url)?),
            region: account.region.clone(),
            groups: Mutex::default(),
        })
    }

    pub(crate) fn remember<T>(&self, group: &Name, change: impl FnOnce(&mut Memory) -> T) -> T {
        change(lock(&self.groups).entry(group.clone()).or_default())
    }

    fn recall(&self, group: &Group) -> Result<(Memory, Arc<Seen>), Fault> {
        let memory = self.remember(&group.report.name, |memory| memory.clone());
        let seen = memory.seen.clone().ok_or_else(|| Fault::refused("the group was never read"))?;
        Ok((memory, seen))
    }

    async fn read_group(&self, asg: Asg, bound: Vec<Instance>) -> Result<Group, Fault> {
        let (mut group, name) = (Group::default(), Name::from(&*asg.name));
        let (unlisted, grown) = self.remember(&name, |m| (m.unlisted.len() as u32, m.grown));
        let members =
            asg.instances.items.iter().filter(|member| member.lifecycle_state.is_launched());
        group.machines =
            members.map(|m| provider_id(&m.availability_zone, &m.instance_id)).collect();
        let mut outside = unlisted;
        for instance in bound.iter().filter(|instance| asg.member(&instance.instance_id).is_none())
        {
            outside += 1;
            group
                .machines
                .insert(provider_id(&instance.placement.availability_zone, &instance.instance_id));
        }
        (group.warnings, group.needs_reconcile) = (asg.warnings(), outside > 0);
        let report = &mut group.report;
        (report.name, report.min, report.max) = (name.clone(), asg.min_size, asg.max_size);
        report.desired = asg.desired_capacity.saturating_add(outside);
        report.launched = group.machines.len() as u32 + unlisted;
        report.templates = asg.marks().templates(&mut group.warnings);
        report.replaces_on_advice = asg.capacity_rebalance;
        if let Some(cause) = asg.other_unit() {
            // Otherwise the difference between units and instances would pass for launches under way.
            report.desired = report.launched;
            group.freeze(cause);
        } else if report.launched < report.desired {
            let since = grown + (Span::ZERO - CLOCKS_AGREE_WITHIN);
            match self.auto_scaling.launch_failure(&name, since).await {
                Ok(failure) => report.launch_failure = failure,
                Err(fault) => {
                    group.warnings.push(format!("launch failures cannot be seen: {fault}"))
                }
            }
        }
        self.add_offerings(&mut group, &asg, &bound).await?;
        self.remember(&name, |memory| memory.seen = Some(Arc::new(Seen { asg, bound })));
        Ok(group)
    }

    async fn instance(&self, provider_id: &str) -> Result<Option<Instance>, Fault> {
        Ok(self.ec2.instances("instance-id", instance_id(provider_id)?).await?.pop())
    }

    /// Scale-down leaves the zones uneven, and AWS would even them out by terminating busy nodes.
    async fn stop_zone_rebalancing(&self, asg: &Asg) -> Result<(), Fault> {
        if !asg.rebalances_zones() {
            return Ok(());
        }
        self.auto_scaling.suspend_zone_rebalancing(&asg.name).await.map_err(|fault| {
            fault.of_a_read().with_advice(
                "AWS may terminate busy nodes until AZRebalance is suspended, so scale-down waits",
            )
        })?;
        tracing::info!(
            cloud_group = asg.name,
            "suspended AZRebalance, which terminates busy nodes to even out the zones"
        );
        Ok(())
    }

    async fn lift_protection(
        &self,
        group: &Group,
        memory: &Memory,
        asg: &Asg,
    ) -> Result<(), Fault> {
        let ((ids, since), report) = (&memory.protected, &group.report);
        if ids.is_empty()
            || wall_time() - *since < PROTECTION_LASTS
            || report.launched > report.desired
        {
            return Ok(());
        }
        let in_service =
            |id: &&String| asg.member(id).is_some_and(|m| m.lifecycle_state.is_in_service());
        let left: Vec<String> = ids.iter().filter(in_service).cloned().collect();
        self.auto_scaling.protect(&report.name, &left, false).await?;
        self.remember(&report.name, |memory| memory.protected.0.retain(|id| !ids.contains(id)));
        Ok(())
    }
}

#[async_trait]
impl Cloud for Aws {
    fn name(&self) -> &'static str {
        "aws"
    }

    fn whereabouts(&self) -> String {
        format!(
            "among the Auto Scaling groups of {}; check the name, AWS_REGION and the account",
            self.region
        )
    }

    fn configure(&self, settings: &Settings) {
        for (name, own) in &settings.aws {
            let mut users =
                settings.config.groups.iter().filter(|group| group.cloud_group == *name);
            let has_instance_types = users.any(|group| group.has_instance_types());
            self.remember(name, |memory| {
                memory.settings = own.clone();
                memory.offerings =
                    has_instance_types.then(|| memory.offerings.take().unwrap_or_default());
            });
        }
    }

    async fn describe(&self, names: &[Name]) -> Result<Vec<Group>, Fault> {
        let mut bound = BTreeMap::new();
        for name in names {
            if self.remember(name, |memory| {
                memory.settings.launch_template_id.is_some() || memory.offerings.is_some()
            }) {
                bound.insert(&**name, self.bound_for(name).await?);
            }
        }
        let mut groups = Vec::new();
        for asg in self.auto_scaling.describe(names).await? {
            let bound = bound.remove(&*asg.name).unwrap_or_default();
            groups.push(self.read_group(asg, bound).await?);
        }
        Ok(groups)
    }

    async fn grow(&self, group: &Group, to: u32, token: u128) -> Result<(), Fault> {
        let (name, (Memory { settings, .. }, seen)) = (&group.report.name, self.recall(group)?);
        self.remember(name, |memory| memory.grown = wall_time());
        let Some(template) = TemplateVersion::named_by(&settings) else {
            return self.auto_scaling.set_desired(name, to).await;
        };
        let order = Order {
            group: name,
            count: to.saturating_sub(group.report.desired),
            template,
            subnets: seen.asg.subnet_ids().collect(),
            instance_types: settings.instance_types.iter().map(String::as_str).collect(),
            is_spot: settings.lifecycle == Lifecycle::Spot,
            tags_the_fleet: settings.tagging,
            launch_id: None,
            token: format!("{token:032x}"),
        };
        self.launch_fleets(name, order).await
    }

    async fn launched_by(&self, _: &Group, launch: &Launch) -> Result<u32, Fault> {
        self.count_instances_of(launch).await
    }

    async fn launch(&self, group: &Group, launch: &Launch) -> Result<(), Fault> {
        let (memory, seen) = self.recall(group)?;
        self.launch_offering(&seen.asg, &memory, launch).await
    }

    /// AWS picks the instances that a lower size terminates, and a launch may land at any moment. An idle
    /// node may get a pod at any moment too, so all instances are protected from scale-in.
    async fn cancel(&self, group: &Group, to: u32) -> Result<(), Fault> {
        let (name, (_, seen)) = (&group.report.name, self.recall(group)?);
        if group.needs_reconcile {
            return Err(Fault::refused("a fleet is still being attached"));
        }
        let is_exposed = |member: &&Member| {
            let state = &member.lifecycle_state;
            state.is_launched() && !state.is_pending() && !member.protected_from_scale_in
        };
        let exposed = Vec::from_iter(seen.asg.instances.items.iter().filter(is_exposed));
        if let Some(member) = exposed.iter().find(|m| !m.lifecycle_state.is_in_service()) {
            return Err(Fault::refused(format_args!(
                "{} cannot be protected from scale-in until it is InService again",
                member.instance_id
            )));
        }
        let ids = Vec::from_iter(exposed.iter().map(|member| member.instance_id.clone()));
        self.remember(name, |memory| {
            memory.protected.0.extend(ids.iter().cloned());
            memory.protected.1 = wall_time();
        });
        self.auto_scaling.protect(name, &ids, true).await?;
        self.auto_scaling.set_desired(name, to).await
    }

    async fn terminate(&self, group: &Group, provider_id: &str) -> Result<(), Fault> {
        let (id, (_, seen)) = (instance_id(provider_id)?, self.recall(group)?);
        self.stop_zone_rebalancing(&seen.asg).await?;
        match self.auto_scaling.terminate(id).await {
            // A fleet's instance that could not be attached is known only to EC2.
            Err(fault) if seen.asg.member(id).is_none() && finds_no_instance(&fault) => {
                self.ec2.terminate(&[id]).await
            }
            outcome => outcome,
        }
    }

    /// Auto Scaling shuts an instance down only after load balancers and hooks have let it go.
    async fn is_kept_running(&self, provider_id: &str) -> Result<bool, Fault> {
        let id = instance_id(provider_id)?;
        // A group does not list the instances that its hook holds on their way to the warm pool.
        let has_pool = |m: &Memory| m.seen.as_ref().is_some_and(|s| s.asg.warm_pool.is_some());
        let may_be_warm = lock(&self.groups).values().any(has_pool);
        if may_be_warm
            && let Some(member) = self.auto_scaling.memberships(&[id]).await?.pop()
            && member.lifecycle_state.is_warm()
        {
            return Ok(member.lifecycle_state.is_entering_warm_pool());
        }
        let lists_it = |m: &Memory| m.seen.as_ref().is_some_and(|s| s.asg.member(id).is_some());
        let is_member = lock(&self.groups).values().any(lists_it);
        Ok(is_member && self.instance(provider_id).await?.is_some_and(|i| i.is_running()))
    }

    async fn has_ended(&self, group: &Group, provider_id: &str) -> Result<bool, Fault> {
        let (id, (_, seen)) = (instance_id(provider_id)?, self.recall(group)?);
        if let Some(member) = seen.asg.member(id) {
            return Ok(member.lifecycle_state.is_ending());
        }
        // A group does not list its warm pool, whose instances EC2 keeps.
        if seen.asg.warm_pool.is_some()
            && let Some(member) = self.auto_scaling.memberships(&[id]).await?.pop()
            && member.auto_scaling_group_name == seen.asg.name
        {
            return Ok(member.lifecycle_state.is_ending());
        }
        Ok(self.instance(provider_id).await?.is_none_or(|instance| instance.is_ending()))
    }

    async fn reconcile(&self, group: &Group, joined: &BTreeSet<Name>) -> Result<(), Fault> {
        let (memory, seen) = self.recall(group)?;
        let fleets = self.attach_fleets(&seen.asg, &seen.bound).await;
        // A group without a Node has no pods to lose, and may be another cluster's.
        let is_in_use = group.unusable.is_none() && !group.machines.is_disjoint(joined);
        let suspension =
            if is_in_use { self.stop_zone_rebalancing(&seen.asg).await } else { Ok(()) };
        if memory.settings.tagging && !seen.asg.is_tagged() {
            self.auto_scaling.tag(&seen.asg.name).await?;
        }
        self.lift_protection(group, &memory, &seen.asg).await.and(suspension).and(fleets)
    }

    fn unattached(&self, group: &Group) -> Option<UnattachedMachines> {
        let (memory, seen) = self.recall(group).ok()?;
        let mut ages = BTreeMap::new();
        for instance in &seen.bound {
            if seen.asg.member(&instance.instance_id).is_none()
                && is_unattached(instance, &memory.attachments)
                && let Some(launched) = instance.launched()
            {
                let id = provider_id(&instance.placement.availability_zone, &instance.instance_id);
                ages.insert(id, wall_time() - launched);
            }
        }
        let cloud_group = group.report.name.clone();
        let timeout = memory.settings.fleet_ready_timeout;
        (!ages.is_empty()).then_some(UnattachedMachines { cloud_group, ages, timeout })
    }

    async fn terminate_unattached(&self, group: &Name, machines: &[Name]) -> Result<(), Fault> {
        let ids = machines.iter().map(|machine| instance_id(machine)).collect::<Result<_, _>>()?;
        self.terminate_outside_groups(group, ids).await
    }

    async fn launch_time(&self, provider_id: &str) -> Result<Option<WallTime>, Fault> {
        Ok(self.instance(provider_id).await?.and_then(|instance| instance.launched()))
    }
}
