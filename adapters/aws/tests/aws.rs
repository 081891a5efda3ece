//! The adapter against the test kit's mock. The live tests run it against moto.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeSet;

use ebbtide_aws::{Account, Aws};
use ebbtide_cloud::{Cloud, Group, describe_one, remove, resize};
use ebbtide_engine::model::Name;
use ebbtide_manifests::Settings;
use ebbtide_remote::{Fault, Permit};
use ebbtide_testkit::Machine;
use ebbtide_testkit::aws::{self, REGION, Trouble, ZONE};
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

    async fn tend(&self, joined: &[Name]) -> Result<(), Fault> {
        self.cloud.tend(&self.group().await, &BTreeSet::from_iter(joined.iter().cloned())).await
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
        let action = if change == Change::Purchase { "SetDesiredCapacity" } else { TERMINATE };
        self.mock.arrange(action, 1, Trouble::LoseReply);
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
async fn a_purchase_ignores_the_groups_cool_down() {
    let setup = Setup::new("").await;
    setup.resize(2, 5).await.unwrap();
    assert_eq!(setup.mock.calls("SetDesiredCapacity")[0].get("HonorCooldown"), "false");
}

#[tokio::test]
async fn a_busy_aws_is_tried_again() {
    let setup = Setup::new("").await;
    setup.mock.arrange("DescribeAutoScalingGroups", 1, Trouble::Refuse(400, "Throttling"));
    setup.mock.arrange("SetDesiredCapacity", 1, Trouble::Refuse(400, "ScalingActivityInProgress"));
    setup.mock.arrange("SetDesiredCapacity", 1, Trouble::Refuse(500, "ResourceContention"));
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
    assert_refused(setup.tend(&[]).await, "not the leader");
    assert_eq!(setup.mock.writes(), [""; 0]);
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    let setup = Setup::new(FLEETS).await;
    setup.mock.arrange("CreateFleet", 1, Trouble::Refuse(403, "UnauthorizedOperation"));
    assert_refused(setup.resize(2, 3).await, "allow ec2:CreateFleet");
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
async fn zone_rebalancing_is_warned_of_where_it_can_act() {
    let setup = Setup::new("").await;
    for (two_zones, suspended, warnings) in [(false, false, 0), (true, true, 0), (true, false, 1)] {
        setup.mock.with_mock(|mock| {
            (mock.group("ci").spans_two_zones, mock.group("ci").rebalancing_suspended) =
                (two_zones, suspended);
        });
        assert_eq!(
            setup.group().await.warnings.iter().filter(|w| w.contains("AZRebalance")).count(),
            warnings
        );
    }
}

#[tokio::test]
async fn a_fleet_is_bought_once_and_attached_by_whoever_leads() {
    let first = Setup::new(FLEETS).await;
    first.mock.arrange("CreateFleet", 1, Trouble::LoseReply);
    first.resize(2, 27).await.unwrap();
    let fleet = first.mock.calls("CreateFleet").remove(0);
    let keys = [
        "SpotOptions.MinTargetCapacity",
        "LaunchTemplateConfigs.1.LaunchTemplateSpecification.Version",
        "LaunchTemplateConfigs.1.Overrides.4.SubnetId",
        "LaunchTemplateConfigs.1.Overrides.4.InstanceType",
        "TagSpecification.2.Tag.1.Key",
    ];
    let expected = ["25", "7", "subnet-b", "m6i.large", "k8s.io/atlassian-escalator/enabled"];
    assert_eq!(keys.map(|key| fleet.get(key)), expected);

    let second = Setup::process(first.mock, FLEETS);
    for _ in 0..3 {
        assert_eq!(second.sizes().await, (27, 27));
        second.tend(&[]).await.unwrap();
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
async fn a_fleet_that_is_late_is_terminated_unless_it_has_joined() {
    let setup = Setup::new(FLEETS).await;
    setup.mock.with_mock(|mock| mock.fleets_hang = true);
    setup.resize(2, 4).await.unwrap();
    ebbtide_testkit::pause(1100).await;
    setup.tend(&[id(4)]).await.unwrap();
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
