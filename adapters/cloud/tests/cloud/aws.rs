//! The adapter against the test kit's mock. The live tests run it against moto.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_cloud::aws::{Account, Aws};
use ebbtide_cloud::{Cloud, Group, describe_one, remove, resize};
use ebbtide_engine::Span;
use ebbtide_engine::model::Name;
use ebbtide_formats::manifests::Settings;
use ebbtide_remote::{Fault, Permit};
use ebbtide_testkit::Machine;
use ebbtide_testkit::aws::{self, Failure, MockGroup, REGION, ZONE};
use ebbtide_testkit::contract::{Change, Subject, assert_refused};

const FLEETS: &str = "launch_template_id: lt-1, launch_template_version: 7, lifecycle: spot, resource_tagging: true,
                      instance_type_overrides: [m5.large, m6i.large], fleet_instance_ready_timeout: 1s";
const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

/// A group `ci` with the instances `i-0001` and `i-0002`, and limits of 1 to 60.
struct Setup {
    mock: aws::Aws,
    cloud: Aws,
    permit: Permit,
}

fn id(number: u32) -> Name {
    format!("aws:///{ZONE}/i-{number:04}").into()
}

impl Setup {
    async fn new(aws_keys: &str) -> Self {
        let mock = aws::Aws::mock().await;
        mock.add_group("ci", [1, 2, 60]).await;
        Self::process(mock, aws_keys)
    }

    /// One that remembers nothing.
    fn process(mock: aws::Aws, aws_keys: &str) -> Self {
        let config = format!(
            "node_groups: [{{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci,
               taint_lower_capacity_threshold_percent: 1, taint_upper_capacity_threshold_percent: 2, scale_up_threshold_percent: 3,
               soft_delete_grace_period: 1m, hard_delete_grace_period: 2m, scale_up_cool_down_period: 1m, aws: {{{aws_keys}}}}}]"
        );
        let permit = Permit::default();
        permit.grant();
        let cloud =
            Aws::new(Account::at(&mock.url, REGION, "fake", "fake"), permit.clone()).unwrap();
        cloud.configure(&Settings::parse("config", &config, &mut Vec::new()).unwrap());
        Self { mock, cloud, permit }
    }

    async fn group(&self) -> Group {
        describe_one(&self.cloud, &"ci".into()).await.unwrap()
    }

    /// Desired and launched.
    async fn sizes(&self) -> (u32, u32) {
        let report = self.group().await.report;
        (report.desired, report.launched)
    }

    async fn resize(&self, from: u32, to: u32) -> Result<(), Fault> {
        resize(&self.cloud, &"ci".into(), from, to).await
    }

    async fn remove(&self, provider_id: &str) -> Result<(), Fault> {
        remove(&self.cloud, &"ci".into(), provider_id, || async { Ok(()) }).await
    }

    async fn reconcile(&self, joined: &[Name]) -> Result<(), Fault> {
        self.cloud
            .reconcile(&self.group().await, &BTreeSet::from_iter(joined.iter().cloned()))
            .await
    }

    async fn unattached(&self) -> Vec<Name> {
        let report = self.cloud.unattached(&self.group().await);
        report.map_or(Vec::new(), |report| report.ages.into_keys().collect())
    }

    async fn terminate_unattached(&self, machines: &[Name]) {
        self.cloud.terminate_unattached(&"ci".into(), machines).await.unwrap();
    }

    fn change_group(&self, change: impl FnOnce(&mut MockGroup)) {
        self.mock.with_mock(|mock| change(mock.group("ci")));
    }

    /// As if all had been launched longer ago than a fleet's time-out.
    fn age_instances(&self) {
        let age = |instance: &mut aws::MockInstance| instance.launched -= Duration::from_secs(600);
        self.mock.with_mock(|mock| mock.instances.iter_mut().for_each(age));
    }

    fn states(&self) -> Vec<&'static str> {
        self.mock.with_mock(|mock| mock.instances.iter().map(|instance| instance.state).collect())
    }
}

impl Subject for Setup {
    const LIMITS: Option<(u32, u32)> = Some((1, 60));

    fn cloud(&self) -> &dyn Cloud {
        &self.cloud
    }

    fn permit(&self) -> &Permit {
        &self.permit
    }

    fn name_of(&self, group: &str) -> Name {
        group.into()
    }

    async fn add_other_group(&self) {
        self.mock.add_group("other", [0, 1, 1]).await;
    }

    async fn machines(&self) -> Vec<Machine> {
        self.mock.machines().await
    }

    async fn set_shortage(&self, message: Option<&'static str>) {
        self.mock.with_mock(|mock| mock.shortage = message);
    }

    fn lose_reply_to(&self, change: Change) {
        let action = if change == Change::ScaleUp { "SetDesiredCapacity" } else { TERMINATE };
        self.mock.inject(action, 1, Failure::LoseReply);
    }

    fn writes(&self) -> usize {
        self.mock.writes().len()
    }
}

mod contract {
    ebbtide_testkit::contract_tests!(apart, super::Setup::new(""));
}

#[tokio::test]
async fn groups_are_read_across_pages_and_unknown_ones_left_out() {
    let setup = Setup::new("").await;
    let names: Vec<Name> = (0..60).map(|n| format!("g{n:02}").into()).collect();
    for name in &names[1..] {
        setup.mock.add_group(name, [0, 0, 1]).await;
    }
    let groups = setup.cloud.describe(&names).await.unwrap();
    assert_eq!(Vec::from_iter(groups.into_iter().map(|group| group.report.name)), names[1..]);
}

#[tokio::test]
async fn a_scale_up_ignores_the_groups_cool_down() {
    let setup = Setup::new("").await;
    setup.resize(2, 5).await.unwrap();
    assert_eq!(setup.mock.calls("SetDesiredCapacity")[0].get("HonorCooldown"), "false");
}

#[tokio::test]
async fn a_busy_aws_is_tried_again() {
    let setup = Setup::new("").await;
    setup.mock.inject("DescribeAutoScalingGroups", 1, Failure::Refuse(400, "Throttling"));
    setup.mock.inject("SetDesiredCapacity", 1, Failure::Refuse(400, "ScalingActivityInProgress"));
    setup.mock.inject("SetDesiredCapacity", 1, Failure::Refuse(500, "ResourceContention"));
    setup.resize(2, 3).await.unwrap();
    assert_eq!(setup.sizes().await, (3, 3));
}

#[tokio::test]
async fn an_instance_that_aws_has_forgotten_has_ended() {
    let setup = Setup::new("").await;
    assert_refused(setup.remove("gce://project/zone/name").await, "names no EC2 instance");
    setup.remove(&id(99)).await.unwrap();
    assert_eq!(setup.mock.writes(), [""; 0]);
}

#[tokio::test]
async fn the_group_is_not_tagged_without_the_permit() {
    let setup = Setup::new("resource_tagging: true").await;
    setup.permit.withdraw();
    assert_refused(setup.reconcile(&[]).await, "not the leader");
    assert_eq!(setup.mock.writes(), [""; 0]);
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    let setup = Setup::new(FLEETS).await;
    setup.mock.inject("CreateFleet", 1, Failure::Refuse(403, "UnauthorizedOperation"));
    assert_refused(
        setup.resize(2, 3).await,
        "allow ec2:CreateFleet, as deploy/iam-policy-fleets.json",
    );
    let code = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";
    setup.mock.inject("CreateFleet", 1, Failure::Refuse(403, code));
    assert_refused(setup.resize(2, 3).await, "allow iam:CreateServiceLinkedRole");
    let policy = include_str!("../../../../deploy/iam-policy-fleets.json");
    assert!(
        policy.contains("iam:CreateServiceLinkedRole") && policy.contains("spot.amazonaws.com")
    );
}

#[tokio::test]
async fn a_cancellation_protects_more_machines_than_one_call_can_name() {
    let setup = Setup::new("").await;
    setup.resize(2, 55).await.unwrap();
    setup.mock.with_mock(|mock| mock.shortage = Some("no m5.large capacity"));
    setup.resize(55, 58).await.unwrap();
    let group = setup.group().await;
    assert_eq!(group.report.launch_failure.as_deref(), Some("no m5.large capacity"));

    // The launches land between the last look and the write.
    setup.mock.with_mock(|mock| mock.shortage = None);
    setup.cloud.cancel(&group, 55).await.unwrap();
    assert_eq!(setup.states(), [vec!["running"; 55], vec!["shutting-down"; 3]].concat());
}

#[tokio::test]
async fn a_group_that_counts_other_units_is_frozen_even_when_empty() {
    let units = [
        (Some(4), None, "WeightedCapacity of 4"),
        (None, Some("vcpu"), "DesiredCapacityType is vcpu"),
        (None, Some("memory-mib"), "DesiredCapacityType is memory-mib"),
    ];
    for (weight, unit, cause) in units {
        let setup = Setup::new("").await;
        setup.change_group(|group| (group.weight, group.capacity_type) = (weight, unit));
        for desired in [8, 0] {
            setup.change_group(|group| (group.min, group.desired) = (0, desired));
            let report = setup.group().await.report;
            assert_eq!([report.min, report.desired, report.max], [report.launched; 3]);
            assert_refused(setup.resize(report.desired, 1).await, cause);
            assert_refused(setup.remove(&id(1)).await, cause);
        }
        assert_eq!(setup.mock.writes(), [""; 0]);
    }
    let setup = Setup::new("").await;
    setup.change_group(|group| (group.weight, group.capacity_type) = (Some(1), Some("units")));
    setup.resize(2, 3).await.unwrap();
}

#[tokio::test]
async fn zone_rebalancing_is_suspended_where_it_could_end_a_node() {
    let setup = Setup::new("").await;
    setup.reconcile(&[id(1)]).await.unwrap();
    setup.change_group(|group| group.spans_two_zones = true);
    setup.reconcile(&[]).await.unwrap();
    assert_eq!(setup.mock.writes(), [""; 0]);
    for _ in 0..2 {
        setup.reconcile(&[id(1)]).await.unwrap();
    }
    assert_eq!(setup.mock.writes(), ["SuspendProcesses"]);
    setup.change_group(|group| assert_eq!(group.suspended, ["AZRebalance"]));
}

#[tokio::test]
async fn no_node_is_removed_until_zone_rebalancing_is_suspended() {
    let setup = Setup::new("").await;
    setup.change_group(|group| group.spans_two_zones = true);
    setup.mock.inject("SuspendProcesses", 1, Failure::Refuse(403, "AccessDenied"));
    assert_refused(setup.remove(&id(2)).await, "allow autoscaling:SuspendProcesses");
    assert_eq!(setup.states(), ["running"; 2]);
    setup.remove(&id(2)).await.unwrap();
    assert_eq!(setup.states(), ["running", "shutting-down"]);
}

#[tokio::test]
async fn what_aws_does_to_a_group_by_itself_is_reported() {
    let setup = Setup::new("").await;
    setup.change_group(|group| {
        (group.max_instance_lifetime, group.warm_pool) = (Some(0), Some("Stopped"));
    });
    let group = setup.group().await;
    assert!(!group.report.replaces_on_advice && group.warnings.is_empty(), "{group:?}");

    setup.change_group(|group| {
        group.capacity_rebalance = true;
        group.suspended = vec!["Terminate".into()];
        (group.max_instance_lifetime, group.warm_pool) = (Some(86_400), Some("Running"));
    });
    let group = setup.group().await;
    assert!(group.report.replaces_on_advice && group.unusable.is_none());
    for words in ["Terminate is suspended", "MaxInstanceLifetime", "set PoolState to Stopped"] {
        assert!(group.warnings.iter().any(|warning| warning.contains(words)), "{words}");
    }
}

#[tokio::test]
async fn an_instance_in_the_warm_pool_is_no_capacity_and_is_removed_once() {
    let setup = Setup::new("").await;
    setup.change_group(|group| group.warm_pool = Some("Stopped"));
    setup.mock.inject(TERMINATE, 1, Failure::LoseReply);
    setup.remove(&id(2)).await.unwrap();
    assert_eq!((setup.sizes().await, setup.mock.writes()), ((1, 1), vec![TERMINATE.into()]));

    // Its Node stays while the agent may have a hook to complete.
    assert!(setup.cloud.is_kept_running(&id(2)).await.unwrap());
    setup.mock.with_mock(|mock| mock.instances[1].lifecycle_state = Some("Warmed:Running"));
    assert!(!setup.cloud.is_kept_running(&id(2)).await.unwrap());
}

#[tokio::test]
async fn an_instance_is_launched_unless_it_is_ending_or_set_aside() {
    let setup = Setup::new("").await;
    let launched =
        ["Pending:Wait", "ReplacingRootVolume:Wait", "RootVolumeReplaced", "SomethingNew"];
    let others = ["Terminating:Retained", "Warmed:Running", "Standby", "Detaching"];
    for (states, count) in [(launched, 2), (others, 1)] {
        for state in states {
            setup.mock.with_mock(|mock| mock.instances[0].lifecycle_state = Some(state));
            assert_eq!(setup.sizes().await, (2, count), "{state}");
        }
    }
}

#[tokio::test]
async fn a_cancellation_waits_for_an_instance_that_cannot_be_protected() {
    let setup = Setup::new("").await;
    setup.mock.with_mock(|mock| {
        mock.instances[0].lifecycle_state = Some("ReplacingRootVolume");
        mock.shortage = Some("none left");
    });
    setup.resize(2, 3).await.unwrap();
    assert_refused(setup.resize(3, 2).await, "i-0001 cannot be protected");
}

#[tokio::test]
async fn a_fleet_is_launched_once_and_attached_by_whoever_leads() {
    let first = Setup::new(FLEETS).await;
    first.mock.inject("CreateFleet", 1, Failure::LoseReply);
    first.resize(2, 27).await.unwrap();
    let fleet = first.mock.calls("CreateFleet").remove(0);
    let keys = [
        "SpotOptions.MinTargetCapacity",
        "SpotOptions.AllocationStrategy",
        "LaunchTemplateConfigs.1.LaunchTemplateSpecification.Version",
        "LaunchTemplateConfigs.1.Overrides.4.SubnetId",
        "LaunchTemplateConfigs.1.Overrides.4.InstanceType",
        "TagSpecification.2.Tag.1.Key",
    ];
    let expected = [
        "25",
        "price-capacity-optimized",
        "7",
        "subnet-b",
        "m6i.large",
        "k8s.io/atlassian-escalator/enabled",
    ];
    assert_eq!(keys.map(|key| fleet.get(key)), expected);

    let second = Setup::process(first.mock, FLEETS);
    for _ in 0..3 {
        assert_eq!(second.sizes().await, (27, 27));
        second.reconcile(&[]).await.unwrap();
    }
    let writes =
        ["CreateFleet", "AttachInstances", "AttachInstances", "CreateOrUpdateTags", "DeleteTags"];
    assert_eq!(second.mock.writes(), writes);
    assert_eq!(
        second.mock.with_mock(|mock| (mock.group("ci").desired, mock.instances.len())),
        (27, 27)
    );
}

#[tokio::test]
async fn a_fleet_that_does_not_start_is_reported_and_terminated_only_on_request() {
    let setup = Setup::new(FLEETS).await;
    setup.mock.with_mock(|mock| mock.fleets_hang = true);
    setup.resize(2, 4).await.unwrap();
    setup.age_instances();
    setup.reconcile(&[]).await.unwrap();
    let report = setup.cloud.unattached(&setup.group().await).unwrap();
    assert_eq!(report.timeout, Span::from_secs(1));
    assert_eq!(Vec::from_iter(report.ages.keys().cloned()), [id(3), id(4)]);
    assert!(report.ages.values().all(|age| (600_000..660_000).contains(&age.millis())));
    assert_eq!(setup.states()[2..], ["pending"; 2]);

    setup.terminate_unattached(&[id(3)]).await;
    assert_eq!(setup.states(), ["running", "running", "terminated", "pending"]);
    assert_eq!(setup.sizes().await, (3, 3));
}

#[tokio::test]
async fn a_fleet_that_launches_nothing_says_why() {
    let setup = Setup::new(FLEETS).await;
    setup.mock.with_mock(|mock| mock.shortage = Some("none left"));
    assert_refused(setup.resize(2, 4).await, "InsufficientInstanceCapacity: none left");
    assert_eq!(setup.sizes().await, (2, 2));
}

#[tokio::test]
async fn a_launch_too_large_for_one_fleet_is_split_and_made_once() {
    let setup = Setup::new(FLEETS).await;
    setup.change_group(|group| group.max = 3000);
    setup.mock.inject("CreateFleet", 1, Failure::LoseReply);
    setup.resize(2, 2102).await.unwrap();
    let calls = setup.mock.calls("CreateFleet");
    let sizes = Vec::from_iter(calls.iter().map(|call| call.get("SpotOptions.MinTargetCapacity")));
    assert_eq!(sizes, ["1000", "1000", "1000", "100"]);
    assert_eq!((setup.sizes().await, setup.states().len()), ((2102, 2102), 2102));
}

/// Longer than a listing can lag.
async fn skip_minutes() {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(180)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn an_attached_instance_is_not_terminated_while_the_listing_lags() {
    let first = Setup::new(FLEETS).await;
    first.mock.with_mock(|mock| mock.attachments_lag = true);
    first.resize(2, 4).await.unwrap();
    first.age_instances();
    for _ in 0..2 {
        first.reconcile(&[]).await.unwrap();
    }
    assert_eq!((first.sizes().await, first.mock.calls("AttachInstances").len()), ((4, 4), 1));

    // A new leader knows nothing of the attachment, and is refused.
    let second = Setup::process(first.mock, FLEETS);
    for _ in 0..2 {
        assert_refused(second.reconcile(&[]).await, "is in a group");
    }
    assert!(second.unattached().await.is_empty());
    // Auto Scaling has the last word, however old the listing is.
    skip_minutes().await;
    let outdated = second.group().await;
    second.mock.with_mock(|mock| mock.attachments_lag = false);
    assert_refused(second.cloud.reconcile(&outdated, &BTreeSet::new()).await, "is in a group");
    assert_eq!(second.cloud.unattached(&outdated).unwrap().ages.len(), 2);
    second.terminate_unattached(&[id(3), id(4)]).await;
    second.reconcile(&[]).await.unwrap();
    assert_eq!((second.sizes().await, second.states()), ((4, 4), vec!["running"; 4]));
}

#[tokio::test]
async fn of_a_refused_batch_only_what_cannot_be_attached_is_reported() {
    let setup = Setup::new(FLEETS).await;
    setup.resize(2, 6).await.unwrap();
    setup.change_group(|group| group.max = 4);
    setup.age_instances();
    for _ in 0..2 {
        assert_refused(setup.reconcile(&[]).await, "outside the group's limits");
    }
    assert!(setup.unattached().await.is_empty());
    skip_minutes().await;
    assert_refused(setup.reconcile(&[id(6)]).await, "outside the group's limits");
    assert_eq!(setup.unattached().await, [id(5), id(6)]);
    setup.terminate_unattached(&[id(5)]).await;
    assert_eq!(setup.states()[2..], ["running", "running", "terminated", "running"]);

    // The one that became a Node is removed as any node is.
    setup.remove(&id(6)).await.unwrap();
    assert_eq!((setup.sizes().await, setup.states()[5]), ((4, 4), "terminated"));
}
