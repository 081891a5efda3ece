//! `run` with instance types, on the real scheduler, through EC2 fleets and through NodeClaims.

use std::collections::BTreeMap;

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::karpenter::{Karpenter, NODE_CLAIMS, NODE_POOLS, install, node_pool};
use ebbtide_testkit::{ControlPlane, Machine, eventually, pause, pod};
use serde_json::{Value, json};

use crate::clouds::stage_with;
use crate::stage::*;

const CONFIG: &str = "
scan_interval: 1s
packing: {batch_window: 1s}
node_groups:
  - name: ci
    label_key: pool
    label_value: ci
    cloud_provider_group_name: ci
    max_nodes: 20
    policy: packing
    remove_empty_after: 2s
    instance_types: [c6a.xlarge, c6a.2xlarge, r6a.xlarge, r6a.2xlarge]
";

/// The name, count, CPU and memory. The small pods come first, and would take the room of the others.
const BURST: [(&str, usize, &str, &str); 3] =
    [("small", 8, "900m", "1Gi"), ("cpu", 2, "7", "4Gi"), ("memory", 2, "3", "26Gi")];
const PODS_IN_BURST: usize = 12;

/// A cluster whose machines come from the stand-in for Karpenter if there is one, and else from AWS.
struct Cloud {
    stage: Stage,
    karpenter: Option<Karpenter>,
}

impl Cloud {
    async fn aws() -> Self {
        let stage =
            Stage::new(Aws::mock(), 0, &["config.node_groups[0].instance_types={c6a.*}"]).await;
        stage.aws.with_mock(|mock| mock.has_startup_taint = true);
        stage.configure(&format!(
            "{CONFIG}    template: {{taints: [{{key: ebbtide.io/starting, effect: NoSchedule}}]}}"
        ));
        Self { stage, karpenter: None }
    }

    async fn karpenter() -> Self {
        let plane = ControlPlane::start().await;
        install(&plane).await;
        plane.admin.create(NODE_POOLS, &node_pool("ci", "ci")).await;
        let karpenter = Karpenter::start(&plane.admin);
        let cloud = karpenter.clone();
        let stage = stage_with(plane, &["cloudProvider=karpenter"], "ci", move || {
            let cloud = cloud.clone();
            async move { cloud.machines().await }
        });
        let stage = stage.await;
        stage.configure(CONFIG);
        Self { stage, karpenter: Some(karpenter) }
    }

    async fn machines(&self) -> Vec<Machine> {
        match &self.karpenter {
            Some(karpenter) => karpenter.machines().await,
            None => self.stage.aws.machines().await,
        }
    }

    async fn ever_launched(&self) -> usize {
        match &self.karpenter {
            Some(karpenter) => karpenter.behaviour(|behaviour| behaviour.launched).await,
            None => self.stage.launched(),
        }
    }

    async fn has_been_asked(&self) -> bool {
        match &self.karpenter {
            Some(_) => !self.stage.kube.list(NODE_CLAIMS).await.is_empty(),
            None => !self.stage.aws.calls("CreateFleet").is_empty(),
        }
    }

    async fn sell_out(&self, instance_type: &str) {
        match &self.karpenter {
            Some(karpenter) => {
                karpenter.behaviour(|own| own.sold_out.push(instance_type.into())).await
            }
            None => self.stage.aws.with_mock(|mock| mock.sold_out.push(instance_type.into())),
        }
    }

    async fn types(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for machine in self.machines().await {
            *counts.entry(machine.offering.unwrap().instance_type.to_string()).or_default() += 1;
        }
        counts
    }

    async fn add_burst(&self) {
        for (name, count, cpu, memory) in BURST {
            for number in 0..count {
                let mut pod = pod(&format!("{name}-{number}"), cpu);
                pod["metadata"]["labels"] = json!({"batch": "burst"});
                pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = memory.into();
                self.stage.kube.create(PODS, &pod).await;
            }
        }
    }

    async fn empties(&self) {
        self.stage.delete_pods("burst").await;
        eventually("nothing is left", async || {
            self.machines().await.is_empty() && self.stage.nodes().await.is_empty()
        })
        .await;
    }

    /// Returns the types of the first plan.
    async fn runs_a_burst_on_its_first_plan(&self) -> BTreeMap<String, usize> {
        let stage = &self.stage;
        self.add_burst().await;
        stage.kubelets.hold_booting(true);
        let mut controller = stage.controller("first").await;
        eventually("machines are launched", async || !self.machines().await.is_empty()).await;
        controller.scans(5).await;
        let planned = self.types().await;
        assert!(planned.len() > 1, "{planned:?}");
        stage.kubelets.hold_booting(false);
        stage.runs_pods(PODS_IN_BURST).await;
        assert_eq!(
            (&self.types().await, self.ever_launched().await),
            (&planned, planned.values().sum())
        );

        let nominations =
            r#"ebbtide_actions_total{action="nominate",node_group="ci",outcome="done"}"#;
        assert!(controller.metric(nominations).await > 0.0);
        let metrics = controller.get("metrics").await.1;
        let of_offerings =
            metrics.lines().filter(|line| line.starts_with("ebbtide_offering_nodes{"));
        let counts =
            of_offerings.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
        assert_eq!(counts.sum::<usize>(), self.ever_launched().await);
        self.empties().await;
        assert_eq!(controller.stop().await, Some(0));
        assert!(!controller.log().contains("WARN"), "{}", controller.log());
        stage.assert_sound("first").await;
        planned
    }

    /// `successor` is the journal of the next process: the dead one's, or an empty one.
    async fn survives_a_kill_during_a_launch(
        &self,
        journal: &str,
        successor: &str,
        planned: usize,
    ) {
        let stage = &self.stage;
        let before = self.ever_launched().await;
        let fleets = stage.aws.calls("CreateFleet").len();
        self.add_burst().await;
        stage.kubelets.hold_booting(true);
        let mut controller = Controller::start(&mut stage.command(journal));
        while !self.has_been_asked().await
            || (self.karpenter.is_none() && stage.aws.calls("CreateFleet").len() == fleets)
        {
            pause(2).await;
        }
        controller.kill().await;
        let mut controller = stage.controller(successor).await;
        eventually("all are launched", async || self.machines().await.len() >= planned).await;
        stage.kubelets.hold_booting(false);
        stage.runs_pods(PODS_IN_BURST).await;
        controller.scans(3).await;
        assert_eq!(self.ever_launched().await - before, planned);
        self.empties().await;
        assert_eq!(controller.stop().await, Some(0));
        stage.assert_sound(successor).await;
    }

    async fn takes_another_type_when_one_is_sold_out(&self) {
        let stage = &self.stage;
        self.sell_out("c6a.xlarge").await;
        let controller = stage.controller("sold-out").await;
        stage.add_pods("burst", 1).await;
        stage.runs_pods(1).await;
        assert_eq!(Vec::from_iter(self.types().await), [("r6a.xlarge".to_owned(), 1)]);
        let story =
            stage.ebbtide("explain pod default/burst-0 --journal sold-out").await.succeeded();
        assert!(
            story.contains("r6a.xlarge") && story.contains("the runner-up is c6a.2xlarge"),
            "{story}"
        );
        drop(controller);
    }

    async fn assert_all(&self) {
        let planned = self.runs_a_burst_on_its_first_plan().await.values().sum();
        self.stage.aws.slow_writes_by(400);
        self.survives_a_kill_during_a_launch("killed", "killed", planned).await;
        self.survives_a_kill_during_a_launch("lost", "new", planned).await;
        self.takes_another_type_when_one_is_sold_out().await;
    }
}

#[tokio::test]
async fn fleets_serve_a_mixed_burst_by_the_first_plan_and_survive_kills() {
    Cloud::aws().await.assert_all().await;
}

#[tokio::test]
async fn node_claims_serve_a_mixed_burst_by_the_first_plan_and_survive_kills() {
    Cloud::karpenter().await.assert_all().await;
}

#[tokio::test]
async fn a_pool_is_watched_then_taken_over_with_its_drifted_node_and_handed_back() {
    let cloud = Cloud::karpenter().await;
    let (stage, karpenter) = (&cloud.stage, cloud.karpenter.as_ref().unwrap());
    let set_limit = async |cpu: u32| {
        stage
            .kube
            .patch(&format!("{NODE_POOLS}/ci"), &json!({"spec": {"limits": {"cpu": cpu}}}))
            .await
    };
    let names = async || Vec::from_iter(cloud.machines().await.into_iter().map(|own| own.name));
    set_limit(100).await;
    karpenter.add_claim("ci", "ci-old", "720h").await;
    deploy(stage, "web", 2, "1", 1).await;
    stage.runs_pods(2).await;
    karpenter.mark_drifted("ci-old").await;
    // Without instance_types, the NodePool's requirements alone choose.
    stage.configure(&CONFIG.replace("instance_types", "# instance_types"));
    let mut controller = stage.controller("journal").await;
    controller.says("Ebbtide only watches it").await;
    controller.scans(3).await;
    assert_eq!(names().await, ["ci-old"]);

    set_limit(0).await;
    eventually(
        "the node is replaced",
        async || matches!(&names().await[..], [new] if new != "ci-old"),
    )
    .await;
    stage.runs_pods(2).await;
    assert_eq!(cloud.ever_launched().await, 2);

    set_limit(100).await;
    eventually("it has seen that", async || {
        controller.log().matches("Ebbtide only watches it").count() == 2
    })
    .await;
    stage.add_pods("work", 2).await;
    controller.scans(4).await;
    assert_eq!(cloud.ever_launched().await, 2);
    assert!(stage.nodes().await.iter().all(|node: &Value| node["spec"]["taints"].is_null()));
    assert_eq!(controller.stop().await, Some(0));
    stage.assert_sound("journal").await;
}

/// moto has EC2's real descriptions, but no price list, so a server of the test's gives that.
#[tokio::test]
async fn a_catalogue_from_the_apis_agrees_with_the_built_in_one() {
    let aws = Aws::moto().await;
    let built_in = ebbtide_formats::catalog::built_in();
    let compared = ["c6a.large", "g5.12xlarge", "m6g.4xlarge", "p4d.24xlarge"];
    let pricing = ebbtide_testkit::aws::price_list(
        compared.map(|name| (name, built_in.get(name).unwrap().price)),
    )
    .await;
    let folder = tempfile::tempdir().unwrap();
    let mut command = ebbtide_testkit::sealed(BINARY);
    command.current_dir(&folder).args(["catalog", "--region", "us-east-1"]);
    command.env("AWS_ENDPOINT_URL", &aws.url).env("AWS_ENDPOINT_URL_PRICING", pricing);
    let said = ebbtide_testkit::Process::run(&mut command).await.succeeded();
    assert!(said.contains("4 instance types"), "{said}");
    let current =
        ebbtide_formats::catalog::read_catalog(&folder.path().join("catalog.csv")).unwrap();
    for mut own in current.types().iter().cloned() {
        own.spot_price = None;
        assert_eq!(Some(&own), built_in.get(&own.name));
    }
    assert_eq!(aws.writes(), [""; 0]);
}
