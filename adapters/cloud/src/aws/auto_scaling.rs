//! The Auto Scaling calls, and the parts of their replies that are read.

use ebbtide_engine::WallTime;
use ebbtide_engine::model::Name;
use ebbtide_formats::input::parse_rfc3339;
use ebbtide_remote::Fault;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::aws::asg::{Asg, ESCALATOR_TAG, LifecycleState, ZONE_REBALANCING};
use crate::aws::query::{Call, List, Service};

pub(crate) const API: (&str, &str) = ("autoscaling", "2011-01-01");
pub(crate) const MAX_ATTACHED_AT_ONCE: usize = 20;
const MAX_NAMES: usize = 50;

pub(crate) struct AutoScaling(pub Service);

#[derive(Deserialize)]
struct Reply<T> {
    #[serde(rename = "DescribeAutoScalingGroupsResult", alias = "DescribeScalingActivitiesResult")]
    #[serde(alias = "DescribeAutoScalingInstancesResult")]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupPage {
    #[serde(default)]
    auto_scaling_groups: List<Asg>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MembershipPage {
    #[serde(default)]
    auto_scaling_instances: List<Membership>,
    next_token: Option<String>,
}

/// The group of an instance, also of one in a warm pool.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Membership {
    pub instance_id: String,
    pub auto_scaling_group_name: String,
    pub lifecycle_state: LifecycleState,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ActivityPage {
    #[serde(default)]
    activities: List<Activity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Activity {
    description: String,
    start_time: String,
    status_code: String,
    status_message: String,
}

impl AutoScaling {
    pub(crate) async fn describe(&self, names: &[Name]) -> Result<Vec<Asg>, Fault> {
        let mut groups = Vec::new();
        for names in names.chunks(MAX_NAMES) {
            let mut token = None;
            loop {
                let call = Call::new("DescribeAutoScalingGroups")
                    .with_list("AutoScalingGroupNames.member", names)
                    .with_any("NextToken", token);
                let Reply::<GroupPage> { result: page } = self.0.call(call).await?;
                groups.extend(page.auto_scaling_groups.items);
                token = page.next_token.filter(|token| !token.is_empty());
                if token.is_none() {
                    break;
                }
            }
        }
        Ok(groups)
    }

    /// Leaves out the instances that are in no group.
    pub(crate) async fn memberships(&self, ids: &[&str]) -> Result<Vec<Membership>, Fault> {
        let mut memberships = Vec::new();
        for ids in ids.chunks(MAX_NAMES) {
            let mut token = None;
            loop {
                let call = Call::new("DescribeAutoScalingInstances")
                    .with_list("InstanceIds.member", ids)
                    .with_any("NextToken", token);
                let Reply::<MembershipPage> { result: page } = self.0.call(call).await?;
                memberships.extend(page.auto_scaling_instances.items);
                token = page.next_token.filter(|token| !token.is_empty());
                if token.is_none() {
                    break;
                }
            }
        }
        Ok(memberships)
    }

    /// Why the newest launch failed, if it did and began after `since`.
    pub(crate) async fn launch_failure(
        &self,
        name: &str,
        since: WallTime,
    ) -> Result<Option<Name>, Fault> {
        let call = on_group("DescribeScalingActivities", name).with("MaxRecords", 20);
        let Reply::<ActivityPage> { result: page } = self.0.call(call).await?;
        let start = |a: &Activity| parse_rfc3339(&a.start_time).map(WallTime::from_millis);
        let launches =
            page.activities.items.iter().filter(|a| a.description.starts_with("Launching"));
        let newest = launches.rev().max_by_key(|launch| start(launch));
        let failed = newest.filter(|launch| {
            matches!(&*launch.status_code, "Failed" | "Cancelled") && start(launch) >= Some(since)
        });
        Ok(failed.map(|launch| Fault::refused(&launch.status_message).to_string().into()))
    }

    pub(crate) async fn set_desired(&self, name: &str, size: u32) -> Result<(), Fault> {
        let call = on_group("SetDesiredCapacity", name).with("DesiredCapacity", size);
        self.write(call.with("HonorCooldown", false)).await
    }

    pub(crate) async fn terminate(&self, id: &str) -> Result<(), Fault> {
        let call = Call::new("TerminateInstanceInAutoScalingGroup").with("InstanceId", id);
        self.write(call.with("ShouldDecrementDesiredCapacity", true)).await
    }

    pub(crate) async fn protect(&self, name: &str, ids: &[String], on: bool) -> Result<(), Fault> {
        for ids in ids.chunks(MAX_NAMES) {
            let call = on_group("SetInstanceProtection", name).with("ProtectedFromScaleIn", on);
            self.write(call.with_list("InstanceIds.member", ids)).await?;
        }
        Ok(())
    }

    pub(crate) async fn suspend_zone_rebalancing(&self, name: &str) -> Result<(), Fault> {
        let call = on_group("SuspendProcesses", name);
        self.write(call.with_list("ScalingProcesses.member", [ZONE_REBALANCING])).await
    }

    /// Attaching instances raises the desired size too.
    pub(crate) async fn attach(&self, name: &str, ids: &[&str]) -> Result<(), Fault> {
        self.write(on_group("AttachInstances", name).with_list("InstanceIds.member", ids)).await
    }

    pub(crate) async fn tag(&self, name: &str) -> Result<(), Fault> {
        let tag = [
            ("ResourceId", name),
            ("ResourceType", "auto-scaling-group"),
            ("Key", ESCALATOR_TAG),
            ("Value", "true"),
            ("PropagateAtLaunch", "true"),
        ];
        let with = |call: Call, (key, value)| call.with(format_args!("Tags.member.1.{key}"), value);
        self.write(tag.into_iter().fold(Call::new("CreateOrUpdateTags"), with)).await
    }

    async fn write(&self, call: Call) -> Result<(), Fault> {
        self.0.call::<IgnoredAny>(call).await.map(drop)
    }
}

fn on_group(action: &'static str, name: &str) -> Call {
    Call::new(action).with("AutoScalingGroupName", name)
}
