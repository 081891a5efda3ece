//! The Karpenter adapter on the real API server, with the chart's permissions and a stand-in for
//! Karpenter.

use std::cell::Cell;

use ebbtide_cloud::Cloud;
use ebbtide_cloud::karpenter::Karpenter;
use ebbtide_engine::model::{Name, STARTING_TAINT};
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::Api;
use ebbtide_remote::Permit;
use ebbtide_testkit::aws::Failure;
use ebbtide_testkit::contract::{
    Change, Subject, assert_refused, launch, launch_of, remove, report, running,
};
use ebbtide_testkit::karpenter::{self, NODE_CLAIMS, NODE_POOLS, install, node_pool};
use ebbtide_testkit::{
    ApiProxy, Chart, ControlPlane, Kube, Kubelets, Machine, contract_tests, eventually, pause,
};
use serde_json::{Value, json};

struct Cluster {
    plane: ControlPlane,
    stand_in: karpenter::Karpenter,
    setups: Cell<u32>,
}

/// A NodePool for the group `ci`, with two claims that Karpenter made.
struct Setup {
    kube: Kube,
    stand_in: karpenter::Karpenter,
    /// It ends the names of this setup's pools and claims.
    suffix: String,
    proxy: ApiProxy,
    cloud: Karpenter,
    permit: Permit,
}

impl Cluster {
    async fn start() -> Self {
        let plane = ControlPlane::start().await;
        tokio::join!(install(&plane), Chart::install(&plane, &["cloudProvider=karpenter"]));
        Self { stand_in: karpenter::Karpenter::start(&plane.admin), plane, setups: Cell::new(0) }
    }

    async fn setup(&self) -> Setup {
        let kube = self.plane.admin.clone();
        self.setups.update(|count| count + 1);
        let proxy = ApiProxy::start(&kube).await;
        let kubeconfig = self.plane.kubeconfig(Chart::NAME, Chart::NAME, &proxy.url).await;
        let permit = Permit::default();
        permit.grant();
        let cloud = Karpenter::new(Api::new(Some(&kubeconfig), permit.clone()).await.unwrap());
        let suffix = format!("-{}", self.setups.get());
        let config = format!(
            "node_groups: [{{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci{suffix}, policy: packing, instance_types: ['*']}}]"
        );
        cloud.configure(&Settings::parse("config", &config, &mut Vec::new()).unwrap());
        let setup = Setup { kube, stand_in: self.stand_in.clone(), suffix, proxy, cloud, permit };
        setup.add_pool("ci", 2).await;
        setup
    }
}

impl Setup {
    async fn add_pool(&self, group: &str, claims: u32) {
        let name = self.name_of(group);
        self.kube.create(NODE_POOLS, &node_pool(&name, group)).await;
        for number in 0..claims {
            self.stand_in.add_claim(&name, &format!("{name}-own{number}"), "720h").await;
        }
    }

    async fn change_pool(&self, group: &str, spec: Value) {
        self.kube
            .patch(&format!("{NODE_POOLS}/{}", self.name_of(group)), &json!({"spec": spec}))
            .await;
    }
}

impl Subject for Setup {
    const LIMITS: Option<(u32, u32)> = None;
    const HAS_INSTANCE_TYPES: bool = true;

    fn cloud(&self) -> &dyn Cloud {
        &self.cloud
    }

    fn permit(&self) -> &Permit {
        &self.permit
    }

    fn name_of(&self, group: &str) -> Name {
        format!("{group}{}", self.suffix).into()
    }

    async fn add_other_group(&self) {
        self.add_pool("other", 1).await;
    }

    async fn machines(&self) -> Vec<Machine> {
        self.stand_in.settle().await;
        let mut machines = self.stand_in.machines().await;
        machines.retain(|own| own.name.starts_with(&format!("{}-", self.name_of(&own.group))));
        machines
    }

    async fn set_shortage(&self, message: Option<&'static str>) {
        self.stand_in.behaviour(|behaviour| behaviour.launch_error = message).await;
    }

    fn lose_reply_to(&self, _change: Change) {
        self.proxy.inject(Failure::LoseReply);
    }

    fn writes(&self) -> usize {
        self.proxy.writes().len()
    }
}

#[tokio::test]
async fn the_adapter_keeps_the_contract_and_follows_its_pool() {
    let cluster = Cluster::start().await;
    contract_tests!(in_turn with instance types, cluster.setup());
    a_claim_is_made_from_the_pools_template(&cluster.setup().await).await;
    a_claim_that_karpenter_deletes_is_a_failed_launch(&cluster.setup().await).await;
    drifted_and_expiring_claims_are_outdated(&cluster.setup().await).await;
    other_pools_that_launch_for_the_same_pods_are_reported(&cluster.setup().await).await;
    nothing_is_written_until_the_pool_is_handed_over(&cluster.setup().await).await;
}

async fn a_claim_is_made_from_the_pools_template(setup: &Setup) {
    let taint = json!({"key": "dedicated", "value": "ci", "effect": "NoSchedule"});
    let cni = json!({"key": "cni.example.com/starting", "effect": "NoExecute"});
    let team = json!({"key": "example.com/team", "operator": "In", "values": ["red", "blue"], "minValues": 2});
    let spec = json!({"taints": [taint], "startupTaints": [cni], "requirements": [team], "terminationGracePeriod": "1h"});
    setup.change_pool("ci", json!({"template": {"spec": spec}})).await;
    launch(setup, 1).await.unwrap();

    let claim = setup
        .kube
        .get(&format!("{NODE_CLAIMS}/{}-{}-1", setup.name_of("ci"), launch_of(1).id))
        .await;
    let pinned = |key, value| json!({"key": key, "operator": "In", "values": [value]});
    let expected = json!({
        "expireAfter": "Never",
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [
            pinned("karpenter.sh/capacity-type", "spot"),
            pinned("node.kubernetes.io/instance-type", "c6a.large"),
            pinned("topology.kubernetes.io/zone", "us-east-1b"),
            {"key": "example.com/team", "operator": "In", "values": ["red", "blue"]},
        ],
        "startupTaints": [cni, {"key": STARTING_TAINT, "effect": "NoSchedule"}],
        "taints": [taint],
        "terminationGracePeriod": "1h",
    });
    assert_eq!(claim["spec"], expected);
    let metadata = &claim["metadata"];
    assert_eq!(
        [
            &metadata["labels"]["example.com/team"],
            &metadata["annotations"]["karpenter.sh/nodepool-hash"]
        ],
        ["red", "17"]
    );
    assert_eq!(metadata["ownerReferences"][0]["name"], *setup.name_of("ci"));
    assert_eq!(report(setup).await.report.templates.len(), 2);
}

async fn a_claim_that_karpenter_deletes_is_a_failed_launch(setup: &Setup) {
    setup.stand_in.behaviour(|behaviour| behaviour.sold_out.push("c6a.large".into())).await;
    launch(setup, 2).await.unwrap();
    assert_eq!(running(setup, "ci").await.len(), 2);
    let failures = report(setup).await.report.offerings.unwrap().failures;
    assert!(failures[&launch_of(2).id].cause.contains("before it launched"), "{failures:?}");
    setup.stand_in.behaviour(|behaviour| behaviour.sold_out.clear()).await;
}

async fn drifted_and_expiring_claims_are_outdated(setup: &Setup) {
    let pool = setup.name_of("ci");
    let outdated = async || {
        Vec::from_iter(report(setup).await.report.offerings.unwrap().outdated.into_values())
    };
    launch(setup, 1).await.unwrap();
    assert_eq!(outdated().await, [""; 0]);
    setup.stand_in.mark_drifted(&format!("{pool}-own0")).await;
    setup.stand_in.add_claim(&pool, &format!("{pool}-brief"), "1s").await;
    pause(2000).await;
    assert_eq!(
        outdated().await,
        ["its NodeClaim has drifted (AMIDrift)", "its NodeClaim nears its expireAfter of 1s"]
    );
    // Only Ebbtide's own claim goes by the pool's present setting.
    setup.change_pool("ci", json!({"template": {"spec": {"expireAfter": "2s"}}})).await;
    assert_eq!(outdated().await.len(), 3);
}

async fn other_pools_that_launch_for_the_same_pods_are_reported(setup: &Setup) {
    setup.add_pool("other", 0).await;
    setup.change_pool("other", json!({"limits": {"cpu": "100"}})).await;
    let warnings = report(setup).await.warnings;
    assert!(warnings.len() == 1 && warnings[0].contains(&*setup.name_of("other")), "{warnings:?}");
    setup
        .change_pool(
            "other",
            json!({"template": {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}}),
        )
        .await;
    assert_eq!(report(setup).await.warnings, [""; 0]);
}

async fn nothing_is_written_until_the_pool_is_handed_over(setup: &Setup) {
    let machines = running(setup, "ci").await;
    let budgets =
        |budgets: Value| json!({"limits": {"cpu": "0"}, "disruption": {"budgets": budgets}});
    for (spec, advice) in [
        (json!({"limits": {"cpu": "500m"}}), "set spec.limits.cpu to 0"),
        (budgets(json!([{"nodes": "10%"}])), "set spec.disruption.budgets"),
        (budgets(json!([{"nodes": "0", "reasons": ["Empty"]}])), "set spec.disruption.budgets"),
        (
            budgets(json!([{"nodes": "0", "schedule": "@daily", "duration": "1h"}])),
            "set spec.disruption.budgets",
        ),
    ] {
        setup.change_pool("ci", spec).await;
        assert_refused(launch(setup, 1).await, advice);
        assert_refused(remove(setup, &machines[0]).await, advice);
    }
    assert_eq!(setup.writes(), 0);
    setup.change_pool("ci", budgets(json!([{"nodes": "5"}, {"nodes": "0%"}]))).await;
    launch(setup, 1).await.unwrap();
}

/// What Ebbtide can tell of a claim or its Node.
fn milestone(object: &Value) -> String {
    let keys = |list: &Value, key: &str, is_wanted: &dyn Fn(&Value) -> bool| {
        let wanted = list.as_array().into_iter().flatten().filter(|own| is_wanted(own));
        let mut keys = Vec::from_iter(wanted.map(|own| own[key].as_str().unwrap().to_owned()));
        keys.sort();
        keys
    };
    let is_step = |own: &Value| {
        own["status"] == "True"
            && ["Launched", "Registered", "Initialized"].iter().any(|it| own["type"] == *it)
    };
    let is_not_of_kubernetes =
        |own: &Value| !own["key"].as_str().unwrap().starts_with("node.kubernetes.io/");
    format!(
        "finalizer {}, deleting {}, type {}, provider ID {}, {:?}, {:?}",
        object["metadata"]["finalizers"][0],
        object["metadata"]["deletionTimestamp"].is_string(),
        object["metadata"]["labels"]["node.kubernetes.io/instance-type"],
        object["status"]["providerID"].is_string(),
        keys(&object["status"]["conditions"], "type", &is_step),
        keys(&object["spec"]["taints"], "key", &is_not_of_kubernetes),
    )
}

#[tokio::test]
async fn the_stand_in_takes_a_claim_through_the_recorded_steps() {
    let events = include_str!("../cases/nodeclaim-life.jsonl").lines();
    let recorded = Vec::from_iter(
        events.map(|line| serde_json::from_str::<Value>(line).unwrap()["object"].take()),
    );
    let cluster = Cluster::start().await;
    let kube = &cluster.plane.admin;
    let stand_in = cluster.stand_in.clone();
    Kubelets::start(kube.clone(), move || {
        let stand_in = stand_in.clone();
        async move { stand_in.machines().await }
    });
    let mut watches =
        [("NodeClaim", kube.watch(NODE_CLAIMS).await), ("Node", kube.watch("/api/v1/nodes").await)];

    let mut claim = recorded[0].clone();
    claim["metadata"] = json!({"name": "batch-1", "labels": claim["metadata"]["labels"]});
    kube.create(NODE_CLAIMS, &claim).await;
    let path = format!("{NODE_CLAIMS}/batch-1");
    eventually("it is registered", async || {
        kube.get(&path).await["status"]["nodeName"].is_string()
    })
    .await;
    kube.patch("/api/v1/nodes/batch-1", &json!({"spec": {"taints": null}})).await;
    cluster.stand_in.settle().await;
    kube.delete(&path).await;
    eventually("both are gone", async || kube.list(NODE_CLAIMS).await.is_empty()).await;

    for (kind, next) in &mut watches {
        let mut expected =
            Vec::from_iter(recorded.iter().filter(|own| own["kind"] == *kind).map(milestone));
        expected.dedup();
        let mut seen = Vec::new();
        while seen.last() != expected.last() {
            let object = tokio::time::timeout(std::time::Duration::from_secs(20), next()).await;
            seen.push(milestone(
                &object.unwrap_or_else(|_| panic!("{seen:#?} ends before {expected:#?}")),
            ));
            seen.dedup();
        }
        assert_eq!(seen, expected);
    }
}
