//! What a call to EC2 Fleet asks for, and the subnets that it launches in.

use ebbtide_engine::model::{CapacityType, Offering};

use super::group::each;
use super::{Call, OTHER_ZONE, ZONE};

pub(super) const LAUNCH_TAG: &str = "ebbtide.io/launch";

fn zone_of(subnet: &str) -> &'static str {
    if subnet == "subnet-a" { ZONE } else { OTHER_ZONE }
}

pub(super) fn asks_too_many(call: &Call) -> bool {
    let least = |options| call.get(&format!("{options}.MinTargetCapacity")).parse().unwrap_or(0);
    least("SpotOptions").max(least("OnDemandOptions")) > 1000
}

pub(super) fn describe_subnets(call: &Call) -> String {
    let subnets = each("item", call.list("SubnetId"), |id| {
        format!("<subnetId>{id}</subnetId><availabilityZone>{}</availabilityZone>", zone_of(id))
    });
    format!("<subnetSet>{subnets}</subnetSet>")
}

/// The first override wins.
pub(super) fn offering(call: &Call) -> Offering {
    let first = |key| call.get(&format!("LaunchTemplateConfigs.1.Overrides.1.{key}"));
    let is_spot = call.get("TargetCapacitySpecification.DefaultTargetCapacityType") == "spot";
    Offering {
        instance_type: first("InstanceType").into(),
        zone: Some(zone_of(first("SubnetId")).into()),
        capacity_type: if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
    }
}
