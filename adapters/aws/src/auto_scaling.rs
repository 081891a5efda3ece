//! The Auto Scaling calls, and the parts of their replies that are read.

use ebbtide_engine::WallTime;
use ebbtide_engine::model::Name;
use ebbtide_input::parse_rfc3339;
use ebbtide_manifests::MachineMarks;
use ebbtide_remote::Fault;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::query::{Call, List, Service};

pub(crate) const API: (&str, &str) = ("autoscaling", "2011-01-01");
pub(crate) const ESCALATOR_TAG: &str = "k8s.io/atlassian-escalator/enabled";
pub(crate) const MAX_ATTACHED_AT_ONCE: usize = 20;
const MAX_NAMES: usize = 50;

pub(crate) struct AutoScaling(pub Service);

#[derive(Deserialize)]
struct Reply<T> {
    #[serde(rename = "DescribeAutoScalingGroupsResult", alias = "DescribeScalingActivitiesResult")]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupPage {
    #[serde(default)]
    auto_scaling_groups: List<Asg>,
    next_token: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Asg {
    #[serde(rename = "AutoScalingGroupName")]
    pub name: String,
    pub min_size: u32,
    pub max_size: u32,
    pub desired_capacity: u32,
    #[serde(default)]
    pub instances: List<Member>,
    #[serde(default, rename = "VPCZoneIdentifier")]
    pub subnets: String,
    #[serde(default)]
    availability_zones: List<String>,
    #[serde(default)]
    suspended_processes: List<Process>,
    #[serde(default)]
    tags: List<Tag>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Member {
    pub instance_id: String,
    #[serde(default)]
    pub availability_zone: String,
    pub lifecycle_state: String,
    #[serde(default)]
    pub protected_from_scale_in: bool,
    weighted_capacity: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    process_name: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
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

impl Member {
    pub(crate) fn is_ending(&self) -> bool {
        self.lifecycle_state.starts_with("Terminat")
    }

    /// Whether it fills a place in the desired size.
    pub(crate) fn counts(&self) -> bool {
        self.lifecycle_state == "InService" || self.lifecycle_state.starts_with("Pending")
    }
}

impl Asg {
    pub(crate) fn member(&self, id: &str) -> Option<&Member> {
        self.instances.items.iter().find(|member| member.instance_id == id)
    }

    pub(crate) fn is_tagged(&self) -> bool {
        self.tags.items.iter().any(|tag| tag.key == ESCALATOR_TAG)
    }

    /// By the tags that cluster-autoscaler reads.
    pub(crate) fn marks(&self) -> MachineMarks<'_> {
        let under = |kind: &str| {
            let prefix = format!("k8s.io/cluster-autoscaler/node-template/{kind}/");
            let tags = self.tags.items.iter();
            tags.filter_map(|tag| Some((tag.key.strip_prefix(&prefix)?, &*tag.value))).collect()
        };
        let mut marks = MachineMarks::default();
        (marks.resources, marks.labels, marks.taints) =
            (under("resources"), under("label"), under("taint"));
        marks.zones = self.availability_zones.items.iter().map(|zone| &**zone).collect();
        marks
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let is_suspended =
            |name| self.suspended_processes.items.iter().any(|p| p.process_name == name);
        let is_weighted = |member: &Member| {
            member.weighted_capacity.as_ref().is_some_and(|weight| !matches!(&**weight, "" | "1"))
        };
        let faults = [
            (
                self.availability_zones.items.len() > 1 && !is_suspended("AZRebalance"),
                "zone rebalancing is on, so AWS may terminate busy nodes; suspend the process AZRebalance, or use one group for each zone",
            ),
            (
                is_suspended("Launch"),
                "the process Launch is suspended, so purchases launch nothing; resume it",
            ),
            (
                self.instances.items.iter().any(is_weighted),
                "its instances have weights, and Ebbtide counts machines; give every instance type the weight 1",
            ),
        ];
        faults.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()).collect()
    }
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

    /// This raises the desired size too.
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
