//! The mock's EC2 Fleet, and the subnets that it launches in.

use ebbtide_engine::model::{CapacityType, Offering};

use super::group::each;
use super::{Call, Mock, OTHER_ZONE, ZONE};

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

impl Mock {
    /// The first override wins.
    pub(super) fn create_fleet(&mut self, call: &Call) -> String {
        let first = |key| call.get(&format!("LaunchTemplateConfigs.1.Overrides.1.{key}"));
        let is_spot = call.get("TargetCapacitySpecification.DefaultTargetCapacityType") == "spot";
        let offering = Offering {
            instance_type: first("InstanceType").into(),
            zone: Some(zone_of(first("SubnetId")).into()),
            capacity_type: if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
        };
        let is_sold_out = self.sold_out.iter().any(|own| own == first("InstanceType"));
        if let Some(message) = self.shortage.or(is_sold_out.then_some("that type is sold out")) {
            return format!(
                "<errorSet><item><errorCode>InsufficientInstanceCapacity</errorCode><errorMessage>{message}</errorMessage></item></errorSet><fleetInstanceSet/>"
            );
        }
        let token = call.get("ClientToken");
        assert!(token.len() <= 64, "EC2 takes no token as long as {token}");
        if !self.fleets_by_token.contains_key(token) {
            let tag = |n| {
                ["Key", "Value"]
                    .map(|part| call.get(&format!("TagSpecification.1.Tag.{n}.{part}")).to_owned())
            };
            let launch_id = Some(tag(2)).filter(|[key, _]| key == LAUNCH_TAG).map(|[_, id]| id);
            let state = if self.fleets_hang { "pending" } else { "running" };
            let count: u32 =
                call.get("TargetCapacitySpecification.TotalTargetCapacity").parse().unwrap();
            let ids = (0..count).map(|_| {
                let instance = self.add_instance(None, state, Some(tag(1).into()));
                instance.offering = launch_id.as_ref().map(|_| offering.clone());
                instance.launch_id.clone_from(&launch_id);
                instance.id.clone()
            });
            let ids = ids.collect();
            self.fleets_by_token.insert(token.to_owned(), ids);
        }
        let ids = each("item", &self.fleets_by_token[token], String::clone);
        format!(
            "<errorSet/><fleetInstanceSet><item><instanceIds>{ids}</instanceIds></item></fleetInstanceSet>"
        )
    }
}
