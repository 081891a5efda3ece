//! Compute Engine's REST protocol: calls, their refusals, and the operations that writes start.

use std::time::Duration;

use ebbtide_remote::{Effect, Fault, Gate, Permit, http_client};
use reqwest::{Client, RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::gce::Credentials;
use crate::gce::names::GroupName;
use crate::gce::resources::{Member, MemberPage, Operation, Refusal};

const PUBLIC_URL: &str = "https://compute.googleapis.com";
const TIMEOUT: Duration = Duration::from_secs(20);
/// GCE answers a wait within two minutes.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(130);
const PAUSE_BETWEEN_WAITS: Duration = Duration::from_millis(250);
const WRITES_PER_SECOND: u32 = 10;
/// Far more than the largest group needs, at 500 to a page.
const MAX_PAGES: usize = 1000;
const COME_BACK_LATER: [&str; 3] =
    ["rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady"];

pub(crate) struct Compute {
    base: Url,
    client: Client,
    credentials: Credentials,
    gate: Gate,
}

fn base_url(endpoint: Option<&str>) -> Result<Url, Fault> {
    let text = endpoint.unwrap_or(PUBLIC_URL);
    let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none();
    let mut url = Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Fault::refused(format_args!(
            "--gce-endpoint is {text:?}; expected a URL such as {PUBLIC_URL}"
        ))
    })?;
    if url.path() == "/" {
        url.set_path("compute/v1");
    }
    Ok(url)
}

/// GCE takes only a UUID, and not the nil one.
fn request_id(token: u128) -> String {
    let hex = format!("{token:032x}");
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

impl Compute {
    pub(crate) fn new(
        endpoint: Option<&str>,
        credentials: Credentials,
        permit: Permit,
    ) -> Result<Self, Fault> {
        let (base, gate) = (base_url(endpoint)?, Gate::new(permit, WRITES_PER_SECOND));
        Ok(Self { client: http_client(&base, TIMEOUT)?, base, credentials, gate })
    }

    /// `None` if there is no such resource.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>, Fault> {
        match self.read(path, self.client.get(self.url(path))).await {
            Err(fault) if fault.status == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub(crate) async fn members(&self, group: &GroupName) -> Result<Vec<Member>, Fault> {
        let (path, mut members) = (group.path(Some("listManagedInstances")), Vec::new());
        let mut token = None;
        for _ in 0..MAX_PAGES {
            let request = self.post(&path, None).query(&[("pageToken", token)]);
            let page: MemberPage = self.read(&path, request).await?;
            members.extend(page.managed_instances);
            if page.next_page_token.is_empty() {
                return Ok(members);
            }
            token = Some(page.next_page_token);
        }
        Err(Fault::new(Effect::Deferred, format_args!("{}: the pages never end", path.join("/"))))
    }

    pub(crate) async fn resize(
        &self,
        group: &GroupName,
        size: u32,
        token: u128,
    ) -> Result<(), Fault> {
        let path = group.path(Some("resize"));
        self.write(group, &path, self.post(&path, None).query(&[("size", size)]), token).await
    }

    /// Deleting instances lowers the target size, but not for an instance that is being deleted already.
    pub(crate) async fn delete(
        &self,
        group: &GroupName,
        instances: &[String],
        token: u128,
    ) -> Result<(), Fault> {
        let path = group.path(Some("deleteInstances"));
        let body = json!({"instances": instances, "skipInstancesOnValidationError": true});
        self.write(group, &path, self.post(&path, Some(&body)), token).await
    }

    pub(crate) async fn stop_redistribution(&self, group: &GroupName) -> Result<(), Fault> {
        let path = group.path(None);
        let body = json!({"updatePolicy": {"instanceRedistributionType": "NONE"}});
        let request = self.client.patch(self.url(&path)).json(&body);
        self.write(group, &path, request, crate::new_token()).await
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    fn post(&self, path: &[&str], body: Option<&Value>) -> RequestBuilder {
        let request = self.client.post(self.url(path));
        match body {
            Some(body) => request.json(body),
            // Google's front end refuses a POST that states no length.
            None => request.header("Content-Length", 0),
        }
    }

    async fn read<T: DeserializeOwned>(
        &self,
        path: &[&str],
        request: RequestBuilder,
    ) -> Result<T, Fault> {
        let request = request.bearer_auth(self.credentials.token().await?);
        self.send(path, request).await.map_err(Fault::of_a_read)
    }

    async fn write(
        &self,
        group: &GroupName,
        path: &[&str],
        request: RequestBuilder,
        token: u128,
    ) -> Result<(), Fault> {
        let request = request.query(&[("requestId", request_id(token))]);
        let request = request.bearer_auth(self.credentials.token().await?);
        self.gate.pass().await?;
        let begun = self.send(path, request).await?;
        let outcome = timeout(OPERATION_TIMEOUT, self.wait(group, begun)).await;
        // GCE has accepted the write, so a failure to follow it leaves its effect open.
        let of_unknown_effect = |cause: &dyn std::fmt::Display| {
            Fault::new(
                Effect::Unknown,
                format_args!("{}: its operation was not seen to end: {cause}", path.join("/")),
            )
        };
        let done = outcome
            .map_err(|late| of_unknown_effect(&late))?
            .map_err(|fault| of_unknown_effect(&fault))?;
        match done.error.errors.first() {
            Some(cause) => Err(Fault::refused(format_args!("{}: {cause}", path.join("/")))),
            None => Ok(()),
        }
    }

    /// A wait may return at any time, with the operation unfinished.
    async fn wait(&self, group: &GroupName, mut operation: Operation) -> Result<Operation, Fault> {
        let name = operation.name.clone();
        let path = group.location.path(&["operations", &name, "wait"]);
        while operation.status != "DONE" {
            operation = self.read(&path, self.post(&path, None).timeout(OPERATION_TIMEOUT)).await?;
            if operation.status != "DONE" {
                sleep(PAUSE_BETWEEN_WAITS).await;
            }
        }
        Ok(operation)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        path: &[&str],
        request: RequestBuilder,
    ) -> Result<T, Fault> {
        let call = path.join("/");
        let reply = async {
            let reply = request.send().await?;
            Ok::<_, reqwest::Error>((reply.status(), reply.text().await?))
        };
        let (status, body) = reply.await.map_err(Fault::from).map_err(|fault| {
            let host = self.base.origin().ascii_serialization();
            Fault::new(fault.effect, format_args!("{call} at {host}: {fault}"))
        })?;
        if !status.is_success() {
            return Err(self.read_refusal(&call, status.as_u16(), &body).await);
        }
        serde_json::from_str(&body).map_err(|error| {
            Fault::new(Effect::Unknown, format_args!("{call}: odd reply: {error}"))
        })
    }

    async fn read_refusal(&self, call: &str, status: u16, body: &str) -> Fault {
        let Refusal { error } = serde_json::from_str(body).unwrap_or_default();
        let reason = error.errors.first().map_or("", |cause| &cause.code);
        let words = format!("{call}: HTTP {status} {reason}: {}", error.message);
        let mut fault = Fault::from_status(status, words.trim_end_matches([' ', ':']));
        if COME_BACK_LATER.contains(&reason)
            || status == 401 && self.credentials.forget_token().await
        {
            fault.effect = Effect::Deferred;
        }
        match (status, reason) {
            (401, _) => fault.with_advice(self.credentials.advice()),
            (403, "forbidden" | "insufficientPermissions") => fault.with_advice(
                "give the service account the permissions and the scope in docs/reference/gce.md",
            ),
            _ => fault,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_without_a_path_gets_the_usual_one() {
        let base = |endpoint| base_url(endpoint).map(String::from).ok();
        assert_eq!(base(None).unwrap(), "https://compute.googleapis.com/compute/v1");
        assert_eq!(base(Some("http://127.0.0.1:1/beta/")).unwrap(), "http://127.0.0.1:1/beta/");
        assert_eq!(base(Some("localhost:1")), None);
    }
}
