//! The EC2 calls, and the parts of their replies that are read.

use ebbtide_engine::WallTime;
use ebbtide_formats::input::parse_rfc3339;
use ebbtide_remote::Fault;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::aws::asg::{ESCALATOR_TAG, TemplateVersion};
use crate::aws::query::{ALLOW_SERVICE_LINKED_ROLES, Call, List, NO_SERVICE_LINKED_ROLE, Service};

pub(crate) const API: (&str, &str) = ("ec2", "2016-11-15");
/// Names the group that a fleet's instance is to join, until it has.
pub(crate) const BOUND_FOR_TAG: &str = "ebbtide.io/bound-for";
/// The id of the launch that made an instance, where Ebbtide chose its type.
pub(crate) const LAUNCH_TAG: &str = "ebbtide.io/launch";
/// The most that `MinTargetCapacity` may be.
pub(crate) const MAX_FLEET_SIZE: u32 = 1000;
const MAX_IDS: usize = 1000;

pub(crate) struct Ec2(pub Service);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstancePage {
    #[serde(default)]
    reservation_set: List<Reservation>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    #[serde(default)]
    instances_set: List<Instance>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub instance_id: String,
    instance_state: State,
    launch_time: String,
    pub placement: Placement,
    #[serde(default)]
    pub instance_type: String,
    #[serde(default)]
    instance_lifecycle: String,
    #[serde(default)]
    tag_set: List<Tag>,
}

#[derive(Debug, Deserialize)]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubnetPage {
    subnet_set: List<Subnet>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subnet {
    pub subnet_id: String,
    pub availability_zone: String,
}

#[derive(Debug, Deserialize)]
struct State {
    name: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Placement {
    pub availability_zone: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fleet {
    fleet_instance_set: List<Launched>,
    error_set: List<LaunchError>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Launched {
    instance_ids: List<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LaunchError {
    error_code: String,
    error_message: String,
}

#[derive(Clone)]
pub(crate) struct Order<'a> {
    pub group: &'a str,
    pub count: u32,
    pub template: TemplateVersion,
    /// Where one of these two is empty, the launch template's own value applies.
    pub subnets: Vec<&'a str>,
    pub instance_types: Vec<&'a str>,
    pub is_spot: bool,
    pub tags_the_fleet: bool,
    pub launch_id: Option<&'a str>,
    /// EC2 launches nothing more for a token that it has seen.
    pub token: String,
}

impl Instance {
    pub(crate) fn is_running(&self) -> bool {
        self.instance_state.name == "running"
    }

    pub(crate) fn is_ending(&self) -> bool {
        matches!(&*self.instance_state.name, "shutting-down" | "terminated")
    }

    pub(crate) fn is_spot(&self) -> bool {
        self.instance_lifecycle == "spot"
    }

    pub(crate) fn launch_id(&self) -> Option<&str> {
        self.tag_set.items.iter().find(|tag| tag.key == LAUNCH_TAG).map(|tag| &*tag.value)
    }

    pub(crate) fn launched(&self) -> Option<WallTime> {
        parse_rfc3339(&self.launch_time).map(WallTime::from_millis)
    }
}

impl Ec2 {
    /// Lists instances by a filter, since a list of IDs fails if one of them is unknown.
    pub(crate) async fn instances(
        &self,
        filter: &str,
        value: &str,
    ) -> Result<Vec<Instance>, Fault> {
        // `*` and `?` are wildcards in a filter.
        let value = value.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
        let (mut instances, mut token) = (Vec::new(), None);
        loop {
            let call = Call::new("DescribeInstances")
                .with("Filter.1.Name", filter)
                .with("Filter.1.Value.1", &value)
                .with("MaxResults", MAX_IDS)
                .with_any("NextToken", token);
            let page: InstancePage = self.0.call(call).await?;
            instances
                .extend(page.reservation_set.items.into_iter().flat_map(|r| r.instances_set.items));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(instances);
            }
        }
    }

    pub(crate) async fn subnets(&self, ids: &[&str]) -> Result<Vec<Subnet>, Fault> {
        let call = Call::new("DescribeSubnets").with_list("SubnetId", ids);
        Ok(self.0.call::<SubnetPage>(call).await?.subnet_set.items)
    }

    /// Launches all of the order or none, and returns the instances' ids.
    pub(crate) async fn create_fleet(&self, order: &Order<'_>) -> Result<Vec<String>, Fault> {
        let fleet: Fleet = self.0.call(fleet_call(order)).await?;
        let launched = fleet.fleet_instance_set.items.into_iter();
        let ids: Vec<String> = launched.flat_map(|batch| batch.instance_ids.items).collect();
        if !ids.is_empty() {
            return Ok(ids);
        }
        let LaunchError { error_code, error_message } =
            fleet.error_set.items.into_iter().next().unwrap_or_default();
        let fault = Fault::refused(format_args!(
            "the fleet launched nothing: {error_code}: {error_message}"
        ));
        match &*error_code {
            NO_SERVICE_LINKED_ROLE => Err(fault.with_advice(ALLOW_SERVICE_LINKED_ROLES)),
            _ => Err(fault),
        }
    }

    pub(crate) async fn terminate(&self, ids: &[&str]) -> Result<(), Fault> {
        for ids in ids.chunks(MAX_IDS) {
            self.0
                .call::<IgnoredAny>(Call::new("TerminateInstances").with_list("InstanceId", ids))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn untag(&self, ids: &[&str]) -> Result<(), Fault> {
        for ids in ids.chunks(MAX_IDS) {
            let call = Call::new("DeleteTags").with("Tag.1.Key", BOUND_FOR_TAG);
            self.0.call::<IgnoredAny>(call.with_list("ResourceId", ids)).await?;
        }
        Ok(())
    }
}

fn fleet_call(order: &Order<'_>) -> Call {
    const CONFIG: &str = "LaunchTemplateConfigs.1";
    let is_spot = order.is_spot;
    let (lifecycle, options) =
        if is_spot { ("spot", "SpotOptions") } else { ("on-demand", "OnDemandOptions") };
    let version = order.template.version.as_deref().unwrap_or("$Default");
    let mut call = Call::new("CreateFleet")
        .with("Type", "instant")
        .with("ClientToken", &order.token)
        .with("TerminateInstancesWithExpiration", false)
        .with("TargetCapacitySpecification.TotalTargetCapacity", order.count)
        .with("TargetCapacitySpecification.DefaultTargetCapacityType", lifecycle)
        .with(format_args!("{options}.MinTargetCapacity"), order.count)
        .with(format_args!("{options}.SingleInstanceType"), true)
        .with(
            format_args!("{CONFIG}.LaunchTemplateSpecification.LaunchTemplateId"),
            &order.template.id,
        )
        .with(format_args!("{CONFIG}.LaunchTemplateSpecification.Version"), version);
    if is_spot {
        // The default, `lowest-price`, picks the pools that are interrupted most.
        call = call.with("SpotOptions.AllocationStrategy", "price-capacity-optimized");
    }

    let subnets = each_or_none(&order.subnets);
    let types = each_or_none(&order.instance_types);
    let pairs = subnets.iter().flat_map(|subnet| types.iter().map(move |kind| (subnet, kind)));
    for (n, (subnet, kind)) in (1..).zip(pairs) {
        call = call
            .with_any(format_args!("{CONFIG}.Overrides.{n}.SubnetId"), *subnet)
            .with_any(format_args!("{CONFIG}.Overrides.{n}.InstanceType"), *kind);
    }

    let on_instances = [(BOUND_FOR_TAG, order.group)].into_iter();
    let on_instances = on_instances.chain(order.launch_id.map(|id| (LAUNCH_TAG, id)));
    let on_fleet = order.tags_the_fleet.then(|| ("fleet", vec![(ESCALATOR_TAG, "true")]));
    let tagged = [("instance", on_instances.collect())].into_iter().chain(on_fleet);
    for (n, (resource, tags)) in (1..).zip(tagged) {
        call = call.with(format_args!("TagSpecification.{n}.ResourceType"), resource);
        for (m, (key, value)) in (1..).zip(tags) {
            call = call
                .with(format_args!("TagSpecification.{n}.Tag.{m}.Key"), key)
                .with(format_args!("TagSpecification.{n}.Tag.{m}.Value"), value);
        }
    }
    call
}

/// With no choices there is one `None`, which stands for the launch template's own value.
fn each_or_none<'a>(choices: &[&'a str]) -> Vec<Option<&'a str>> {
    if choices.is_empty() { vec![None] } else { choices.iter().copied().map(Some).collect() }
}
