//! A group with instance types, against the test kit's mock.

use std::collections::BTreeSet;

use ebbtide_cloud::Cloud;
use ebbtide_cloud::aws::{Account, Aws};
use ebbtide_engine::model::Name;
use ebbtide_formats::manifests::Settings;
use ebbtide_remote::Permit;
use ebbtide_testkit::Machine;
use ebbtide_testkit::aws::{self, Failure, REGION};
use ebbtide_testkit::contract::{Change, Subject, assert_refused, launch, launch_of, report};

const CONFIG: &str =
    "node_groups: [{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci,
                                     policy: packing, instance_types: [c6a.*]}]";

struct Setup {
    mock: aws::Aws,
    cloud: Aws,
    permit: Permit,
}

impl Setup {
    async fn new() -> Self {
        let mock = aws::Aws::mock().await;
        mock.add_group("ci", [1, 2, 60]).await;
        Self::process(mock)
    }

    /// One that remembers nothing.
    fn process(mock: aws::Aws) -> Self {
        let permit = Permit::default();
        permit.grant();
        let cloud =
            Aws::new(Account::at(&mock.url, REGION, "fake", "fake"), permit.clone()).unwrap();
        cloud.configure(&Settings::parse("config", CONFIG, &mut Vec::new()).unwrap());
        Self { mock, cloud, permit }
    }
}

impl Subject for Setup {
    const LIMITS: Option<(u32, u32)> = Some((1, 60));
    const HAS_INSTANCE_TYPES: bool = true;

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

    /// The first round attaches a fleet, and the second takes its tag off.
    async fn machines(&self) -> Vec<Machine> {
        for _ in 0..2 {
            self.cloud.reconcile(&report(self).await, &BTreeSet::new()).await.unwrap();
        }
        self.mock.machines().await
    }

    async fn set_shortage(&self, message: Option<&'static str>) {
        self.mock.with_mock(|mock| mock.shortage = message);
    }

    fn lose_reply_to(&self, change: Change) {
        let action = if change == Change::ScaleUp {
            "CreateFleet"
        } else {
            "TerminateInstanceInAutoScalingGroup"
        };
        self.mock.inject(action, 1, Failure::LoseReply);
    }

    fn writes(&self) -> usize {
        self.mock.writes().len()
    }
}

mod contract {
    ebbtide_testkit::contract_tests!(apart with instance types, super::Setup::new());
}

#[tokio::test]
async fn a_fleet_has_the_groups_own_launch_template_and_only_the_zones_subnets() {
    let setup = Setup::new().await;
    launch(&setup, 2).await.unwrap();
    let fleet = &setup.mock.calls("CreateFleet")[0];
    let keys = [
        "LaunchTemplateSpecification.LaunchTemplateId",
        "LaunchTemplateSpecification.Version",
        "Overrides.1.SubnetId",
        "Overrides.2.SubnetId",
    ];
    assert_eq!(
        keys.map(|key| fleet.get(&format!("LaunchTemplateConfigs.1.{key}"))),
        ["lt-own", "$Latest", "subnet-b", ""]
    );

    let mut elsewhere = launch_of(1);
    elsewhere.offering.zone = Some("us-east-1f".into());
    assert_refused(
        ebbtide_cloud::launch(&setup.cloud, &"ci".into(), &elsewhere).await,
        "has no subnet in us-east-1f",
    );
    assert_eq!(setup.mock.calls("DescribeSubnets").len(), 1);
}

#[tokio::test]
async fn a_new_process_knows_the_spot_machines_and_does_not_repeat_an_attached_launch() {
    let earlier = Setup::new().await;
    launch(&earlier, 3).await.unwrap();
    earlier.machines().await;

    let setup = Setup::process(earlier.mock);
    launch(&setup, 3).await.unwrap();
    let report = report(&setup).await.report;
    assert_eq!((report.desired, report.offerings.unwrap().spot_machines.len()), (5, 3));
    assert_eq!(setup.mock.calls("CreateFleet").len(), 1);
}
