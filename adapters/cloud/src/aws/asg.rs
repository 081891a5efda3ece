//! An Auto Scaling group as AWS describes it, and what its settings mean for scaling it.

use std::collections::BTreeSet;

use ebbtide_formats::manifests::{AwsSettings, MachineMarks};
use serde::Deserialize;

use crate::aws::query::List;

pub(crate) const ESCALATOR_TAG: &str = "k8s.io/atlassian-escalator/enabled";

pub(crate) const ZONE_REBALANCING: &str = "AZRebalance";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Asg {
    #[serde(rename = "AutoScalingGroupName")]
    pub name: String,
    pub min_size: u32,
    pub max_size: u32,
    pub desired_capacity: u32,
    #[serde(default)]
    desired_capacity_type: String,
    #[serde(default)]
    pub instances: List<Member>,
    #[serde(default, rename = "VPCZoneIdentifier")]
    subnets: String,
    #[serde(default)]
    availability_zones: List<String>,
    #[serde(default)]
    suspended_processes: List<Process>,
    #[serde(default)]
    tags: List<Tag>,
    launch_template: Option<TemplateVersion>,
    #[serde(default)]
    mixed_instances_policy: MixedInstancesPolicy,
    #[serde(default)]
    pub capacity_rebalance: bool,
    /// The lifetime in seconds, or zero for no limit.
    #[serde(default)]
    max_instance_lifetime: u64,
    #[serde(rename = "WarmPoolConfiguration")]
    pub warm_pool: Option<WarmPool>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Member {
    pub instance_id: String,
    #[serde(default)]
    pub availability_zone: String,
    #[serde(default)]
    pub instance_type: String,
    pub lifecycle_state: LifecycleState,
    #[serde(default)]
    pub protected_from_scale_in: bool,
    #[serde(default)]
    weighted_capacity: String,
}

/// An instance's lifecycle state. It is kept as text, because AWS adds states.
#[derive(Debug, Deserialize)]
pub(crate) struct LifecycleState(String);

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

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct MixedInstancesPolicy {
    launch_template: LaunchTemplate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LaunchTemplate {
    launch_template_specification: Option<TemplateVersion>,
    overrides: List<Override>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct TemplateVersion {
    #[serde(rename = "LaunchTemplateId")]
    pub id: String,
    #[serde(rename = "Version")]
    pub version: Option<String>,
}

impl TemplateVersion {
    pub(crate) fn named_by(settings: &AwsSettings) -> Option<Self> {
        let id = settings.launch_template_id.clone()?;
        Some(Self { id, version: settings.launch_template_version.clone() })
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Override {
    weighted_capacity: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct WarmPool {
    pool_state: String,
    instance_reuse_policy: ReusePolicy,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ReusePolicy {
    reuse_on_scale_in: bool,
}

impl LifecycleState {
    pub(crate) fn is_in_service(&self) -> bool {
        self.0 == "InService"
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.0.starts_with("Pending")
    }

    pub(crate) fn is_warm(&self) -> bool {
        self.0.starts_with("Warmed:")
    }

    pub(crate) fn is_entering_warm_pool(&self) -> bool {
        matches!(&*self.0, "Warmed:Pending" | "Warmed:Pending:Wait")
    }

    /// A move to the warm pool ends an instance's service as a termination does.
    pub(crate) fn is_ending(&self) -> bool {
        self.0.starts_with("Terminat") || self.is_warm()
    }

    /// Whether the instance counts toward the desired capacity. An unknown state does, or else its
    /// place would be cancelled as unfilled and AWS would terminate some instance.
    pub(crate) fn is_launched(&self) -> bool {
        // AWS has lowered the desired capacity for these, or launches another in their place.
        let is_set_aside = ["EnteringStandby", "Standby", "Detaching", "Detached"];
        !self.is_ending() && !is_set_aside.contains(&&*self.0)
    }

    /// Whether a terminating hook is still to come. It begins only once load balancers have let
    /// go, and the listed state lags behind the instance's own metadata.
    pub(crate) fn is_before_the_hook(&self) -> bool {
        self.is_launched()
            || matches!(&*self.0, "Terminating" | "Warmed:Pending" | "Warmed:Terminating")
    }
}

impl Asg {
    pub(crate) fn member(&self, id: &str) -> Option<&Member> {
        self.instances.items.iter().find(|member| member.instance_id == id)
    }

    pub(crate) fn subnet_ids(&self) -> impl Iterator<Item = &str> {
        self.subnets.split(',').map(str::trim).filter(|id| !id.is_empty())
    }

    /// `None` for a group that has a launch configuration.
    pub(crate) fn launch_template(&self) -> Option<&TemplateVersion> {
        let mixed = &self.mixed_instances_policy.launch_template.launch_template_specification;
        self.launch_template.as_ref().or(mixed.as_ref())
    }

    pub(crate) fn is_tagged(&self) -> bool {
        self.tags.items.iter().any(|tag| tag.key == ESCALATOR_TAG)
    }

    /// What new machines look like, according to the tags that Cluster Autoscaler reads.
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

    fn is_suspended(&self, process: &str) -> bool {
        self.suspended_processes.items.iter().any(|found| found.process_name == process)
    }

    /// Whether AWS would terminate instances to even out the zones, or to leave a former zone.
    pub(crate) fn rebalances_zones(&self) -> bool {
        let in_use = self.instances.items.iter().map(|member| &member.availability_zone);
        let zones = in_use.chain(&self.availability_zones.items).filter(|zone| !zone.is_empty());
        BTreeSet::from_iter(zones).len() > 1 && !self.is_suspended(ZONE_REBALANCING)
    }

    /// Explains it if the group's desired capacity is in another unit than instances.
    pub(crate) fn other_unit(&self) -> Option<String> {
        let unit = &self.desired_capacity_type;
        if !matches!(&**unit, "" | "units") {
            return Some(format!(
                "its DesiredCapacityType is {unit}, and Ebbtide counts instances; set it to units"
            ));
        }
        let overrides = &self.mixed_instances_policy.launch_template.overrides.items;
        let of_types = overrides.iter().map(|kind| &kind.weighted_capacity);
        let of_members = self.instances.items.iter().map(|member| &member.weighted_capacity);
        let weight = of_types.chain(of_members).find(|weight| !matches!(&***weight, "" | "1"))?;
        Some(format!(
            "it has a WeightedCapacity of {weight}, and Ebbtide counts instances; give every instance type the weight 1"
        ))
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let resumes_kubelets = self.warm_pool.as_ref().is_some_and(|pool| {
            pool.instance_reuse_policy.reuse_on_scale_in
                && matches!(&*pool.pool_state, "Running" | "Hibernated")
        });
        let faults = [
            (
                self.is_suspended("Launch"),
                "the process Launch is suspended, so a scale-up launches nothing; resume it",
            ),
            (
                self.is_suspended("Terminate"),
                "the process Terminate is suspended, so AWS keeps unhealthy and surplus instances; resume it",
            ),
            (
                self.max_instance_lifetime > 0,
                "it has a MaxInstanceLifetime, so AWS terminates busy nodes when they reach it; set it to 0, and rotate nodes with max_node_age",
            ),
            (
                resumes_kubelets,
                "its warm pool reuses instances without stopping them, and a kubelet registers a deleted Node again only when it restarts; set PoolState to Stopped",
            ),
        ];
        faults.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()).collect()
    }
}
