//! The settings of the mock's Auto Scaling groups, and how AWS writes them.

use super::{OTHER_ZONE, ZONE};

#[derive(Default)]
pub struct MockGroup {
    pub min: u32,
    pub desired: u32,
    pub max: u32,
    /// If set, each scale-down also terminates another instance, unless `AZRebalance` is suspended.
    pub spans_two_zones: bool,
    pub suspended: Vec<String>,
    /// The units of `desired` that one instance fills.
    pub weight: Option<u32>,
    pub capacity_type: Option<&'static str>,
    pub capacity_rebalance: bool,
    pub max_instance_lifetime: Option<u32>,
    /// The `PoolState` of a warm pool that reuses instances on scale-in.
    pub warm_pool: Option<&'static str>,
    pub tags: Vec<String>,
    pub launching_hooks: Vec<&'static str>,
    /// Each of these hooks keeps a `shutting-down` instance running.
    pub terminating_hooks: Vec<&'static str>,
    /// The time and message of the last launch, if it failed.
    pub failure: Option<(jiff::Timestamp, &'static str)>,
}

impl MockGroup {
    pub(super) fn desired_instances(&self) -> usize {
        self.desired.div_ceil(self.weight.unwrap_or(1)) as usize
    }

    pub(super) fn rebalances_zones(&self) -> bool {
        self.spans_two_zones && !self.suspended.iter().any(|process| process == "AZRebalance")
    }

    /// The group's XML, except for its name, desired capacity and instances.
    pub(super) fn settings(&self) -> String {
        let Self { min, max, capacity_rebalance, .. } = self;
        let zones = [ZONE].into_iter().chain(self.spans_two_zones.then_some(OTHER_ZONE));
        let zones = each("member", zones, str::to_owned);
        let suspended =
            each("member", &self.suspended, |name| format!("<ProcessName>{name}</ProcessName>"));
        let tags = each("member", &self.tags, |key| format!("<Key>{key}</Key>"));
        let weights = each("MixedInstancesPolicy", self.weight, |weight| {
            format!(
                "<LaunchTemplate><Overrides><member><InstanceType>m5.large</InstanceType></member>
                 <member><WeightedCapacity>{weight}</WeightedCapacity></member></Overrides></LaunchTemplate>"
            )
        });
        let unit = each("DesiredCapacityType", self.capacity_type, str::to_owned);
        let lifetime = each("MaxInstanceLifetime", self.max_instance_lifetime, |s| s.to_string());
        let warm_pool = each("WarmPoolConfiguration", self.warm_pool, |state| {
            format!(
                "<PoolState>{state}</PoolState>
                 <InstanceReusePolicy><ReuseOnScaleIn>true</ReuseOnScaleIn></InstanceReusePolicy>"
            )
        });
        format!(
            "<MinSize>{min}</MinSize><MaxSize>{max}</MaxSize><Tags>{tags}</Tags>
             <AvailabilityZones>{zones}</AvailabilityZones><SuspendedProcesses>{suspended}</SuspendedProcesses>
             <LaunchTemplate><LaunchTemplateId>lt-own</LaunchTemplateId><Version>$Latest</Version></LaunchTemplate>
             <VPCZoneIdentifier>subnet-a,subnet-b</VPCZoneIdentifier>
             <CapacityRebalance>{capacity_rebalance}</CapacityRebalance>{weights}{unit}{lifetime}{warm_pool}"
        )
    }
}

pub(super) fn each<T>(
    element: &str,
    all: impl IntoIterator<Item = T>,
    body: impl Fn(T) -> String,
) -> String {
    all.into_iter().map(|one| format!("<{element}>{}</{element}>", body(one))).collect()
}
