//! The Cluster API adapter on the real API server, with the chart's permissions and no controller.

use std::cell::Cell;
use std::collections::BTreeSet;

use ebbtide_cloud::cluster_api::ClusterApi;
use ebbtide_cloud::{Cloud, describe_one};
use ebbtide_engine::model::Name;
use ebbtide_kube::Api;
use ebbtide_remote::{Effect, Permit, wall_time};
use ebbtide_testkit::aws::Failure;
use ebbtide_testkit::clusterapi::{Controllers, MARK, MAX_SIZE, MIN_SIZE, install};
use ebbtide_testkit::contract::{
    Change, Subject, assert_group, assert_refused, remove, report, resize, running,
};
use ebbtide_testkit::{ApiProxy, Chart, ControlPlane, Kube, Machine, contract_tests};
use serde_json::{Value, json};

const DEPLOYMENT: &str = "MachineDeployment";

struct Management {
    plane: ControlPlane,
    version: &'static str,
    namespaces: Cell<u32>,
}

/// A group `ci` of two Machines with limits of 1 to 60, in a namespace of its own.
struct Setup {
    kube: Kube,
    controllers: Controllers,
    proxy: ApiProxy,
    kind: &'static str,
    api: Api,
    cloud: ClusterApi,
    permit: Permit,
}

impl Management {
    async fn start(version: &'static str) -> Self {
        let plane = ControlPlane::start().await;
        tokio::join!(
            install(&plane.admin, version),
            Chart::install(&plane, &["cloudProvider=clusterapi"])
        );
        Self { plane, version, namespaces: Cell::new(0) }
    }

    async fn setup(&self, kind: &'static str) -> Setup {
        let kube = self.plane.admin.clone();
        let permit = Permit::default();
        self.namespaces.update(|count| count + 1);
        let controllers =
            Controllers::start(&kube, self.version, &format!("n{}", self.namespaces.get())).await;
        controllers.add_group(kind, "ci", [1, 2, 60]).await;
        let proxy = ApiProxy::start(&kube).await;
        let kubeconfig = self.plane.kubeconfig(Chart::NAME, Chart::NAME, &proxy.url).await;
        let api = Api::new(Some(&kubeconfig), permit.clone()).await.unwrap();
        permit.grant();
        Setup { kube, controllers, proxy, kind, cloud: ClusterApi::new(api.clone()), api, permit }
    }
}

impl Setup {
    /// Restarts the adapter, which then remembers nothing.
    fn restart(&mut self) {
        self.cloud = ClusterApi::new(self.api.clone());
    }

    async fn change_group(&self, patch: Value) {
        self.kube.patch(&self.controllers.path(self.kind, "ci"), &patch).await;
        self.controllers.settle().await;
    }

    async fn mark(&self, provider_id: &str, value: &str) {
        let patch = json!({"metadata": {"annotations": {MARK: value}}});
        self.kube.patch(&self.controllers.path("Machine", machine_name(provider_id)), &patch).await;
    }

    /// Marks a Machine as a controller would have `seconds_ago`, before it crashed.
    async fn leave_mark(&self, provider_id: &str, seconds_ago: i64) {
        self.mark(provider_id, &format!("ebbtide:{}", wall_time().millis() - seconds_ago * 1000))
            .await;
    }

    async fn grown_to_four(&self) -> Vec<String> {
        resize(self, 2, 4).await.unwrap();
        running(self, "ci").await
    }
}

fn machine_name(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap()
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
        format!("{}/{}/{group}", self.kind, self.controllers.namespace()).into()
    }

    async fn add_other_group(&self) {
        self.controllers.add_group(self.kind, "other", [0, 1, 1]).await;
    }

    async fn machines(&self) -> Vec<Machine> {
        self.controllers.settle().await;
        self.controllers.machines().await
    }

    async fn set_shortage(&self, message: Option<&'static str>) {
        self.controllers.behaviour(|behaviour| behaviour.shortage = message).await;
    }

    fn lose_reply_to(&self, _change: Change) {
        self.proxy.inject(Failure::LoseReply);
    }

    fn writes(&self) -> usize {
        self.proxy.writes().len()
    }
}

#[tokio::test]
async fn a_machine_deployment_keeps_the_contract() {
    let management = Management::start("v1beta2").await;
    contract_tests!(in_turn, management.setup(DEPLOYMENT));
}

#[tokio::test]
async fn a_machine_set_and_a_machine_pool_keep_the_contract_in_the_older_version() {
    let management = Management::start("v1beta1").await;
    for kind in ["MachineSet", "MachinePool"] {
        contract_tests!(in_turn, management.setup(kind));
    }
}

#[tokio::test]
async fn no_machine_is_deleted_mid_rollout() {
    let management = Management::start("v1beta2").await;
    let setup = management.setup(DEPLOYMENT).await;
    let old = running(&setup, "ci").await;
    setup.change_group(json!({"spec": {"template": {"spec": {"version": "v2"}}}})).await;
    let all = running(&setup, "ci").await;
    // The surge must not be mistaken for a size that was lowered for this mark.
    setup.leave_mark(&old[0], 0).await;
    assert_refused(remove(&setup, &old[0]).await, "a rollout is under way");
    assert_eq!((all.len(), setup.writes()), (3, 0));
    assert_group(&setup, 2, &all).await;

    resize(&setup, 2, 3).await.unwrap();
    setup.controllers.behaviour(|behaviour| behaviour.finishes_rollouts = true).await;
    let mut new = running(&setup, "ci").await;
    remove(&setup, &new.remove(1)).await.unwrap();
    assert_group(&setup, 2, &new).await;
}

#[tokio::test]
async fn a_removal_that_is_cut_short_lowers_the_size_once() {
    let management = Management::start("v1beta2").await;

    // A crash between the two writes, after an earlier one whose node has become busy again.
    let setup = management.setup(DEPLOYMENT).await;
    let mut machines = setup.grown_to_four().await;
    setup.leave_mark(&machines[0], 0).await;
    setup.leave_mark(&machines[2], 0).await;
    assert_group(&setup, 4, &machines).await;
    remove(&setup, &machines.remove(2)).await.unwrap();
    assert_group(&setup, 3, &machines).await;
    assert_eq!(setup.controllers.marked().await, [""; 0]);

    // A lost reply and then a crash, while Cluster API is too slow to have deleted anything.
    let mut setup = management.setup(DEPLOYMENT).await;
    let mut machines = setup.grown_to_four().await;
    let victim = machines.remove(2);
    setup
        .controllers
        .behaviour(|behaviour| (behaviour.is_halted, behaviour.holds_deletions) = (true, true))
        .await;
    setup.proxy.inject(Failure::LoseReply);
    remove(&setup, &victim).await.unwrap();
    setup.restart();
    remove(&setup, &victim).await.unwrap();
    let group = report(&setup).await;
    let next =
        [setup.cloud.grow(&group, 4, 0).await, setup.cloud.terminate(&group, &machines[0]).await];
    assert_eq!(next.map(|outcome| outcome.unwrap_err().effect), [Effect::Deferred; 2]);
    assert_eq!(setup.proxy.writes(), ["scale", machine_name(&victim), "scale"]);

    // A Machine that is slow to be deleted counts as terminated, and blocks no other removal.
    setup.controllers.behaviour(|behaviour| behaviour.is_halted = false).await;
    assert_group(&setup, 3, &machines).await;
    remove(&setup, &victim).await.unwrap();
    remove(&setup, &machines.remove(1)).await.unwrap();
    assert_group(&setup, 2, &machines).await;
}

#[tokio::test]
async fn a_mark_is_taken_back_unless_it_is_in_use_or_someone_elses() {
    let management = Management::start("v1beta2").await;
    let setup = management.setup(DEPLOYMENT).await;
    let machines = setup.grown_to_four().await;
    setup.proxy.inject(Failure::Refuse(403, "Forbidden"));
    assert_refused(remove(&setup, &machines[1]).await, "injected by the test");
    assert_eq!(setup.controllers.marked().await, [""; 0]);

    setup.proxy.inject_concurrent_write();
    let fault = setup.cloud.terminate(&report(&setup).await, &machines[1]).await.unwrap_err();
    assert_eq!((fault.status, running(&setup, "ci").await.len()), (Some(409), 5));
    assert_eq!(setup.controllers.marked().await, [""; 0]);

    setup.mark(&machines[0], "yes").await;
    setup.leave_mark(&machines[1], 0).await;
    setup.leave_mark(&machines[2], 600).await;
    setup.cloud.reconcile(&report(&setup).await, &BTreeSet::new()).await.unwrap();
    assert_eq!(
        setup.controllers.marked().await,
        [machine_name(&machines[0]), machine_name(&machines[1])]
    );
    assert_refused(remove(&setup, &machines[3]).await, "from someone else");
}

#[tokio::test]
async fn a_group_that_cannot_be_scaled_safely_says_why() {
    let management = Management::start("v1beta1").await;
    let setup = management.setup(DEPLOYMENT).await;
    let machines = running(&setup, "ci").await;
    let limits = |min: Value, max: Value| json!({"metadata": {"annotations": {MIN_SIZE: min, MAX_SIZE: max}}});
    for (patch, words) in [
        (limits(json!("1"), Value::Null), "max-size is missing"),
        (limits(json!("-1"), json!("3")), "min-size is \"-1\"; expected a number"),
        (limits(json!("4"), json!("3")), "expected at most the max-size"),
    ] {
        setup.change_group(patch).await;
        assert_refused(resize(&setup, 2, 3).await, words);
    }
    let set = format!("MachineSet/{}/ci-v1", setup.controllers.namespace()).into();
    assert!(
        describe_one(&setup.cloud, &set)
            .await
            .unwrap()
            .unusable
            .unwrap()
            .contains("name n1/ci instead")
    );
    assert_refused(remove(&setup, "fake://elsewhere").await, "expected at most the max-size");

    setup.change_group(limits(json!("0"), json!("3"))).await;
    assert_refused(remove(&setup, "fake://elsewhere").await, "is not in cloud group");
    setup.change_group(json!({"spec": {"paused": true}})).await;
    assert_refused(remove(&setup, &machines[0]).await, "it is paused");
    assert_eq!(setup.writes(), 0);

    setup.change_group(json!({"spec": {"paused": false}})).await;
    for machine in &machines {
        remove(&setup, machine).await.unwrap();
    }
    assert_group(&setup, 0, &[]).await;
    assert_eq!(
        setup.kube.get(&setup.controllers.path(DEPLOYMENT, "ci")).await["spec"]["replicas"],
        0
    );

    let pool = management.setup("MachinePool").await;
    let of_kind =
        |kind| json!({"spec": {"template": {"spec": {"infrastructureRef": {"kind": kind}}}}});
    pool.change_group(of_kind("AWSMachinePool")).await;
    let group = report(&pool).await;
    let victim = running(&pool, "ci").await.remove(0);
    assert_refused(pool.cloud.terminate(&group, &victim).await, "is not known to honour");
    assert_eq!((group.report.min, pool.writes()), (2, 0));
    pool.change_group(of_kind("DockerMachinePool")).await;
    pool.change_group(json!({"spec": {"providerIDList": ["fake://a", "fake://b"]}})).await;
    pool.kube.delete(&pool.controllers.path("Machine", "")).await;
    pool.controllers.settle().await;
    let group = report(&pool).await;
    assert!(
        group.report.launched == 2 && group.warnings[0].contains("has no Machines"),
        "{group:?}"
    );
    assert_refused(remove(&pool, "fake://a").await, "has no Machines");
    resize(&pool, 2, 3).await.unwrap();
    assert_refused(resize(&pool, 3, 2).await, "has no Machines");
}

#[tokio::test]
async fn machines_are_read_across_pages() {
    let management = Management::start("v1beta2").await;
    let setup = management.setup("MachineSet").await;
    setup.change_group(json!({"spec": {"replicas": 260}})).await;
    assert_eq!(report(&setup).await.report.launched, 260);
}
