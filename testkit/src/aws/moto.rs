//! moto, which can also check signatures and IAM policies.

use axum::body::Bytes;
use axum::http::HeaderMap;
use serde_json::json;
use tokio::sync::Mutex;

use super::{REGION, Reply, ZONE, elements};
use crate::net::client;
use crate::process::tool;
use crate::{Process, eventually, free_port, http_get};

pub struct Moto {
    url: String,
    client: reqwest::Client,
    groups: Mutex<Vec<String>>,
    /// Whether the product's calls are checked. moto has one switch for all callers, so each call
    /// holds this lock.
    is_strict: Mutex<bool>,
    _process: Process,
}

impl Moto {
    pub(super) async fn start() -> Self {
        let port = free_port().to_string();
        let mut command = tool("moto/bin/moto_server");
        command.args(["-H", "127.0.0.1", "-p", &port]).env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let process = Process::start(&mut command);
        let url = format!("http://127.0.0.1:{port}");
        eventually("moto listens", async || http_get(&format!("{url}/moto-api/")).await.0 == 200)
            .await;
        Self {
            client: client(&url),
            url,
            groups: Mutex::default(),
            is_strict: Mutex::default(),
            _process: process,
        }
    }

    /// Calls moto as an administrator.
    pub async fn call(&self, service: &str, action: &str, form: &[(&str, &str)]) -> String {
        let _turn = self.is_strict.lock().await;
        self.check_callers(false).await;
        let version = match service {
            "autoscaling" => "2011-01-01",
            "ec2" => "2016-11-15",
            _ => "2010-05-08",
        };
        let scope =
            format!("AWS4-HMAC-SHA256 Credential=kit/20260101/{REGION}/{service}/aws4_request");
        let form = [&[("Action", action), ("Version", version)], form].concat();
        let reply = self
            .client
            .post(&self.url)
            .header("authorization", scope)
            .form(&form)
            .send()
            .await
            .unwrap();
        let status = reply.status();
        let text = reply.text().await.unwrap();
        assert!(status.is_success(), "{action}: {text}");
        text
    }

    /// The text of the first element with this name in the reply.
    pub async fn call_for(
        &self,
        element: &str,
        service: &str,
        action: &str,
        form: &[(&str, &str)],
    ) -> String {
        elements(&self.call(service, action, form).await, element)[0].to_owned()
    }

    pub(super) async fn forward(&self, headers: HeaderMap, body: Bytes) -> Reply {
        let is_strict = self.is_strict.lock().await;
        self.check_callers(*is_strict).await;
        let reply = self.client.post(&self.url).headers(headers).body(body).send().await.unwrap();
        (reply.status(), reply.text().await.unwrap())
    }

    async fn check_callers(&self, is_strict: bool) {
        let request = self.client.post(format!("{}/moto-api/reset-auth", self.url));
        let unchecked_calls = if is_strict { "0" } else { "inf" };
        let reply = request.header("content-type", "text/plain").body(unchecked_calls).send().await;
        reply.unwrap().error_for_status().unwrap();
    }

    /// Creates a user with this IAM policy, and returns its key id and secret. From then on, the
    /// product's calls must be correctly signed and allowed.
    pub async fn add_user(&self, policy: &str) -> [String; 2] {
        let user = ("UserName", "ebbtide");
        self.call("iam", "CreateUser", &[user]).await;
        self.call(
            "iam",
            "PutUserPolicy",
            &[user, ("PolicyName", "own"), ("PolicyDocument", policy)],
        )
        .await;
        let key = self.call("iam", "CreateAccessKey", &[user]).await;
        *self.is_strict.lock().await = true;
        ["AccessKeyId", "SecretAccessKey"].map(|name| elements(&key, name)[0].to_owned())
    }

    /// Returns the ARN of a role that anyone may assume.
    pub async fn add_role(&self, policy: &str) -> String {
        let trust = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}]});
        let role = ("RoleName", "scaler");
        let arn = self
            .call_for(
                "Arn",
                "iam",
                "CreateRole",
                &[role, ("AssumeRolePolicyDocument", &trust.to_string())],
            )
            .await;
        self.call(
            "iam",
            "PutRolePolicy",
            &[role, ("PolicyName", "own"), ("PolicyDocument", policy)],
        )
        .await;
        arn
    }

    /// Creates a group, and a launch template of the same name.
    pub(super) async fn add_group(&self, name: &str, sizes: [u32; 3]) {
        let template = [
            ("LaunchTemplateName", name),
            ("LaunchTemplateData.ImageId", "ami-12345678"),
            ("LaunchTemplateData.InstanceType", "m5.xlarge"),
        ];
        self.call("ec2", "CreateLaunchTemplate", &template).await;
        let in_zone = [("Filter.1.Name", "availability-zone"), ("Filter.1.Value.1", ZONE)];
        let subnet = self.call_for("subnetId", "ec2", "DescribeSubnets", &in_zone).await;
        let [min, desired, max] = sizes.map(|size| size.to_string());
        let group = [
            ("AutoScalingGroupName", name),
            ("LaunchTemplate.LaunchTemplateName", name),
            ("LaunchTemplate.Version", "1"),
            ("VPCZoneIdentifier", &subnet),
            ("MinSize", &min),
            ("DesiredCapacity", &desired),
            ("MaxSize", &max),
        ];
        self.call("autoscaling", "CreateAutoScalingGroup", &group).await;
        self.groups.lock().await.push(name.to_owned());
    }

    /// The group and id of each instance.
    pub(super) async fn members(&self) -> Vec<(String, String)> {
        let groups = self.groups.lock().await.clone();
        let mut members = Vec::new();
        for group in groups {
            let named = [("AutoScalingGroupNames.member.1", &*group)];
            let reply = self.call("autoscaling", "DescribeAutoScalingGroups", &named).await;
            members.extend(
                elements(&reply, "InstanceId").into_iter().map(|id| (group.clone(), id.to_owned())),
            );
        }
        members
    }
}
