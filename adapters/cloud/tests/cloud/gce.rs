//! The adapter against the test kit's mock. Every test injects its token.

use std::collections::BTreeSet;
use std::path::Path;

use ebbtide_cloud::gce::{Credentials, Gce};
use ebbtide_cloud::{Cloud, describe_one};
use ebbtide_engine::model::Name;
use ebbtide_formats::manifests::Settings;
use ebbtide_remote::{Effect, Permit};
use ebbtide_testkit::Machine;
use ebbtide_testkit::contract::{
    Change, Subject, assert_group, assert_refused, remove, report, resize, running, short_of_three,
};
use ebbtide_testkit::gce::{self, Failure, PROJECT, REGION, SUBJECT_TOKEN, TOKEN, ZONE};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A group `ci` with the instances `ci-0001` and `ci-0002`.
struct Setup {
    mock: gce::Gce,
    cloud: Gce,
    permit: Permit,
    is_regional: bool,
}

impl Setup {
    async fn zonal() -> Self {
        Self::new(false, |_| Credentials::from_token(TOKEN)).await
    }

    async fn regional() -> Self {
        Self::new(true, |_| Credentials::from_token(TOKEN)).await
    }

    async fn new(is_regional: bool, credentials: impl FnOnce(&gce::Gce) -> Credentials) -> Self {
        let (mock, permit) = (gce::Gce::mock().await, Permit::default());
        mock.add_group("ci", 2, is_regional);
        permit.grant();
        let cloud = Gce::new(Some(&mock.url), credentials(&mock), permit.clone()).unwrap();
        Self { mock, cloud, permit, is_regional }
    }

    async fn read_fault(&self) -> String {
        describe_one(&self.cloud, &self.name_of("ci")).await.unwrap_err().to_string()
    }
}

impl Subject for Setup {
    const LIMITS: Option<(u32, u32)> = None;

    fn cloud(&self) -> &dyn Cloud {
        &self.cloud
    }

    fn permit(&self) -> &Permit {
        &self.permit
    }

    fn name_of(&self, group: &str) -> Name {
        let (scope, place) = if self.is_regional { ("regions", REGION) } else { ("zones", ZONE) };
        format!("projects/{PROJECT}/{scope}/{place}/instanceGroupManagers/{group}").into()
    }

    async fn add_other_group(&self) {
        self.mock.add_group("other", 1, self.is_regional);
    }

    async fn machines(&self) -> Vec<Machine> {
        self.mock.machines()
    }

    async fn set_shortage(&self, message: Option<&'static str>) {
        self.mock.with_mock(|mock| mock.shortage = message);
    }

    fn lose_reply_to(&self, change: Change) {
        let action = if change == Change::ScaleUp { "resize" } else { "deleteInstances" };
        self.mock.inject(action, Failure::LoseReply);
    }

    fn writes(&self) -> usize {
        self.mock.writes()
    }
}

mod zonal_contract {
    ebbtide_testkit::contract_tests!(apart, super::Setup::zonal());
}

mod regional_contract {
    ebbtide_testkit::contract_tests!(apart, super::Setup::regional());
}

#[tokio::test]
async fn a_url_and_a_bare_name_lead_to_the_endpoint_and_keep_their_spelling() {
    let setup = Setup::zonal().await;
    let names =
        [format!("http://127.0.0.1:1/compute/v1/{}", setup.name_of("ci")).into(), "ci".into()];
    assert_eq!(setup.cloud.describe(&names).await.unwrap().len(), 1);
    let cloud = setup.cloud.with_bare_names_in(PROJECT, ZONE).unwrap();
    let groups = cloud.describe(&names).await.unwrap();
    assert_eq!(Vec::from_iter(groups.into_iter().map(|group| group.report.name)), names);
    assert!(cloud.with_bare_names_in(PROJECT, "a/b").is_err());
}

#[tokio::test]
async fn a_busy_gce_is_tried_again_with_the_same_request_id() {
    let setup = Setup::zonal().await;
    setup.mock.inject("listManagedInstances", Failure::Refuse(503, "backendError"));
    setup.mock.inject("resize", Failure::Refuse(403, "rateLimitExceeded"));
    setup.mock.inject("resize", Failure::Refuse(400, "resourceNotReady"));
    resize(&setup, 2, 3).await.unwrap();
    resize(&setup, 3, 4).await.unwrap();
    let ids = Vec::from_iter(
        setup.mock.calls("resize").into_iter().map(|c| c.query["requestId"].clone()),
    );
    assert!(ids.len() == 4 && ids[0] == ids[2] && ids[2] != ids[3], "{ids:?}");
}

#[tokio::test]
async fn an_operation_that_ends_in_an_error_is_a_refusal() {
    let setup = Setup::zonal().await;
    setup.mock.with_mock(|mock| mock.operation_error = Some("QUOTA_EXCEEDED"));
    assert_refused(resize(&setup, 2, 3).await, "QUOTA_EXCEEDED: it failed");
    assert_eq!((report(&setup).await.report.desired, setup.mock.calls("wait").len()), (2, 2));
}

#[tokio::test]
async fn an_operation_that_cannot_be_followed_may_have_worked() {
    let setup = Setup::zonal().await;
    setup.mock.inject("wait", Failure::Refuse(403, "forbidden"));
    let fault = setup.cloud.grow(&report(&setup).await, 3, 1).await.unwrap_err();
    assert!(
        fault.effect == Effect::Unknown && fault.to_string().contains("docs/reference/gce.md"),
        "{fault:?}"
    );
}

#[tokio::test]
async fn a_deletion_that_is_sent_twice_lowers_the_size_once() {
    let setup = Setup::zonal().await;
    let (group, machines) = (report(&setup).await, running(&setup, "ci").await);
    for _ in 0..2 {
        setup.cloud.terminate(&group, &machines[1]).await.unwrap();
    }
    assert_group(&setup, 1, &machines[..1]).await;
}

#[tokio::test]
async fn an_instance_that_gce_no_longer_has_has_ended() {
    let setup = Setup::zonal().await;
    remove(&setup, &format!("gce://{PROJECT}/{ZONE}/gone")).await.unwrap();
    assert_refused(remove(&setup, "aws:///zone/i-1").await, "names no GCE instance");
    assert_eq!(setup.writes(), 0);
}

#[tokio::test]
async fn launches_that_land_during_a_cancellation_cost_only_themselves() {
    let setup = Setup::zonal().await;
    let machines = short_of_three(&setup).await;
    setup.mock.with_mock(|mock| mock.launches_land_late = true);
    resize(&setup, 5, 2).await.unwrap();
    assert_group(&setup, 2, &machines).await;
}

#[tokio::test]
async fn queued_and_flickering_instances_are_cancelled_but_not_one_under_repair() {
    let setup = Setup::zonal().await;
    short_of_three(&setup).await;
    setup.mock.with_mock(|mock| {
        (mock.instances[0].action, mock.instances[0].status) = ("RECREATING", "");
        mock.instances[2].is_queued = true;
        mock.instances[3].status = "STAGING";
    });
    resize(&setup, 5, 2).await.unwrap();
    let actions =
        setup.mock.with_mock(|mock| Vec::from_iter(mock.instances.iter().map(|i| i.action)));
    assert_eq!(actions, ["RECREATING", "NONE", "DELETING", "DELETING", "DELETING"]);
}

#[tokio::test]
async fn redistribution_is_turned_off_where_it_could_delete_a_node() {
    let setup = Setup::regional().await;
    setup.mock.with_mock(|mock| mock.group("ci").redistributes = true);
    setup.cloud.reconcile(&report(&setup).await, &BTreeSet::new()).await.unwrap();
    assert_eq!(setup.writes(), 0);
    for _ in 0..2 {
        let group = report(&setup).await;
        setup.cloud.reconcile(&group, &group.machines).await.unwrap();
    }
    assert!(setup.writes() == 1 && !setup.mock.with_mock(|mock| mock.group("ci").redistributes));
}

#[tokio::test]
async fn a_group_is_frozen_unless_its_autoscaler_is_off() {
    for setup in [Setup::zonal().await, Setup::regional().await] {
        let victim = running(&setup, "ci").await.remove(0);
        for mode in ["ON", "ONLY_SCALE_OUT"] {
            setup.mock.with_mock(|mock| mock.group("ci").autoscaler = Some(mode));
            let frozen = report(&setup).await.report;
            assert_eq!((frozen.min, frozen.max), (2, 2));
            assert_refused(resize(&setup, 2, 3).await, "the GCE autoscaler \"ci\" sets its size");
            assert_refused(remove(&setup, &victim).await, "set its mode to OFF");
        }
        assert_eq!(setup.writes(), 0);
        setup.mock.with_mock(|mock| mock.group("ci").autoscaler = Some("OFF"));
        resize(&setup, 2, 3).await.unwrap();
    }
}

#[tokio::test]
async fn a_standby_pool_is_no_capacity() {
    let setup = Setup::zonal().await;
    setup.mock.with_mock(|mock| {
        mock.group("ci").suspended = 1;
        mock.instances[0].status = "SUSPENDED";
    });
    let group = report(&setup).await;
    assert!(group.report.launched == 2 && group.warnings[0].contains("standby pool"), "{group:?}");
}

/// `describe` gives the credential file, from the mock's URL and the file of a subject token.
async fn with_credential_file(describe: impl FnOnce(&str, &Path) -> Value) -> (Setup, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let (file, subject) = (folder.path().join("credentials.json"), folder.path().join("subject"));
    std::fs::write(&subject, format!("{SUBJECT_TOKEN}\n")).unwrap();
    let credentials = |mock: &gce::Gce| {
        std::fs::write(&file, describe(&mock.url, &subject).to_string()).unwrap();
        Credentials::from_credential_file(&file)
    };
    (Setup::new(false, credentials).await, folder)
}

fn federation(url: &str, source: Value) -> Value {
    json!({
        "type": "external_account",
        "audience": "direct",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{url}/sts"),
        "credential_source": source,
    })
}

#[tokio::test]
async fn a_federated_token_is_kept_until_it_is_refused() {
    let (setup, folder) =
        with_credential_file(|url, subject| federation(url, json!({"file": subject}))).await;
    resize(&setup, 2, 3).await.unwrap();
    setup.mock.rotate_token("newer");
    resize(&setup, 3, 4).await.unwrap();
    assert_eq!(setup.mock.calls("sts").len(), 2);

    setup.mock.rotate_token("newest");
    std::fs::write(folder.path().join("subject"), "expired").unwrap();
    assert!(setup.read_fault().await.contains("HTTP 401"));
    let fault = setup.read_fault().await;
    assert!(fault.contains("/sts: HTTP 400: it is not trusted"), "{fault}");
}

#[tokio::test]
async fn federation_takes_its_subject_from_a_url_and_impersonates() {
    let (setup, _folder) = with_credential_file(|url, _| {
        let format = json!({"type": "json", "subject_token_field_name": "id_token"});
        let source = json!({"url": format!("{url}/subject"), "headers": {"Metadata": "True"}, "format": format});
        let mut file = federation(url, source);
        file["audience"] = json!("indirect");
        file["service_account_impersonation_url"] = json!(format!("{url}/impersonate"));
        file
    })
    .await;
    resize(&setup, 2, 3).await.unwrap();
}

#[tokio::test]
async fn a_users_login_is_exchanged_for_a_token() {
    let (setup, _folder) = with_credential_file(|url, _| {
        json!({"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": SUBJECT_TOKEN, "token_uri": format!("{url}/oauth")})
    })
    .await;
    resize(&setup, 2, 3).await.unwrap();
}

#[tokio::test]
async fn a_credential_file_that_cannot_be_used_is_named_with_the_cause() {
    const NOWHERE: &str = "http://127.0.0.1:1";
    let key = json!({"type": "service_account", "client_email": "a", "private_key": "b", "token_uri": NOWHERE});
    for (file, cause) in [
        (
            federation(NOWHERE, json!({"environment_id": "aws1", "url": NOWHERE})),
            "credential_source is AWS",
        ),
        (federation(NOWHERE, json!({"executable": {"command": "none"}})), "a program"),
        (json!({"type": "gdch_service_account"}), "`gdch_service_account`, expected one of"),
        (key, "its key cannot sign"),
    ] {
        let (setup, _folder) = with_credential_file(|_, _| file).await;
        let fault = setup.read_fault().await;
        assert!(fault.contains("credentials.json: ") && fault.contains(cause), "{fault}");
    }
}

#[tokio::test]
async fn a_group_is_not_scaled_while_its_node_group_sets_no_maximum() {
    let setup = Setup::zonal().await;
    let configure = |max_nodes: u32| {
        let config = format!(
            "node_groups: [{{name: builds, label_key: pool, label_value: ci, cloud_provider_group_name: {}, max_nodes: {max_nodes},
               taint_lower_capacity_threshold_percent: 1, taint_upper_capacity_threshold_percent: 2, scale_up_threshold_percent: 3,
               soft_delete_grace_period: 1m, hard_delete_grace_period: 2m, scale_up_cool_down_period: 1m}}]",
            setup.name_of("ci")
        );
        setup.cloud.configure(&Settings::parse("config", &config, &mut Vec::new()).unwrap());
    };
    configure(0);
    let frozen = report(&setup).await.report;
    assert_eq!((frozen.min, frozen.max), (2, 2));
    assert_refused(resize(&setup, 2, 3).await, "set max_nodes in node group \"builds\"");
    configure(5);
    resize(&setup, 2, 3).await.unwrap();
}

#[tokio::test]
async fn a_launch_time_is_the_instances_creation() {
    let setup = Setup::zonal().await;
    let time = setup.cloud.launch_time(&running(&setup, "ci").await[0]).await.unwrap();
    assert_eq!(time.unwrap().millis(), 1_735_718_400_000);
}

#[tokio::test]
async fn a_token_file_is_followed_as_it_rotates_and_never_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("token");
    let setup = Setup::new(false, |_| Credentials::from_file(&path)).await;
    assert!(setup.read_fault().await.contains("--gce-token-file"));
    for token in ["first", "second"] {
        setup.mock.rotate_token(token);
        std::fs::write(&path, format!("{token}\n")).unwrap();
        assert_eq!(report(&setup).await.report.desired, 2);
    }
    std::fs::write(&path, "{\n\"private_key\": \"hunter2\"}").unwrap();
    let fault = setup.read_fault().await;
    assert!(fault.contains("alone on one line") && !fault.contains("hunter2"), "{fault}");
}

#[tokio::test]
async fn the_metadata_servers_token_is_kept_until_it_is_refused() {
    let setup =
        Setup::new(false, |mock| Credentials::from_metadata_server(mock.host()).unwrap()).await;
    setup.mock.inject("token", Failure::Refuse(503, "unavailable"));
    assert!(setup.read_fault().await.contains("GCE_METADATA_HOST"));
    resize(&setup, 2, 3).await.unwrap();
    setup.mock.rotate_token("second");
    resize(&setup, 3, 4).await.unwrap();
    assert_eq!(setup.mock.calls("token").len(), 3);
}

#[tokio::test]
async fn a_given_token_that_has_expired_is_not_tried_again() {
    let setup = Setup::zonal().await;
    setup.mock.rotate_token("second");
    assert_refused(resize(&setup, 2, 3).await, "renew CLOUDSDK_AUTH_ACCESS_TOKEN");
}
