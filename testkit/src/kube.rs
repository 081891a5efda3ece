//! The tests' own client for the API server, which shares no code with the product's.

use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};

/// The pods of the default namespace.
pub const PODS: &str = "/api/v1/namespaces/default/pods";

pub(crate) const DURATION_ANNOTATION: &str = "ebbtide.io/duration";

#[derive(Clone)]
pub struct Kube {
    pub(crate) url: String,
    pub(crate) client: Client,
    token: String,
}

impl Kube {
    pub(crate) fn new(url: &str, authority: &[u8], token: &str) -> Self {
        // This installs the TLS provider, and checks the address.
        drop(crate::net::client(url));
        let trusted = Certificate::from_pem_bundle(authority).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only(trusted).build().unwrap();
        Self { url: url.to_owned(), client, token: token.to_owned() }
    }

    /// The error is the HTTP status, or 0 if there was no reply, and the reply's text.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, (u16, String)> {
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request =
            self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let request = request
            .header("content-type", format)
            .body(body.map(Value::to_string).unwrap_or_default());
        let reply = request.send().await.map_err(|error| (0, error.to_string()))?;
        let status = reply.status();
        let text = reply.text().await.map_err(|error| (0, error.to_string()))?;
        match status.is_success() {
            true => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            false => Err((status.as_u16(), text)),
        }
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await.unwrap()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().unwrap().clone()
    }

    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.call(Method::POST, path, Some(object)).await.unwrap()
    }

    /// Adds a CRD that has no real schema.
    pub(crate) async fn define(
        &self,
        [group, version, kind, plural]: [&str; 4],
        scope: &str,
        subresources: Value,
    ) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let served = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources});
        let definition = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [served]},
        });
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await;
    }

    pub async fn patch(&self, path: &str, patch: &Value) {
        self.call(Method::PATCH, path, Some(patch)).await.unwrap();
    }

    /// Watches for objects that change from now on. The server closes the watch of a slow reader,
    /// so it is resumed from the last version seen.
    pub async fn watch(&self, path: &str) -> impl AsyncFnMut() -> Value + use<> {
        let kube = self.clone();
        let path = path.to_owned();
        let mut version =
            self.get(&format!("{path}?limit=1")).await["metadata"]["resourceVersion"].take();
        let mut reply = self.open_watch(&path, &version).await;
        let mut unread = Vec::new();
        async move || loop {
            if let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                let line = Vec::from_iter(unread.drain(..=end));
                let mut event = serde_json::from_slice::<Value>(&line).unwrap();
                assert_ne!(event["type"], "ERROR", "changes were missed: {event}");
                version = event["object"]["metadata"]["resourceVersion"].clone();
                return event["object"].take();
            }
            match reply.chunk().await {
                Ok(Some(chunk)) => unread.extend(chunk),
                _ => (reply, unread) = (kube.open_watch(&path, &version).await, Vec::new()),
            }
        }
    }

    async fn open_watch(&self, path: &str, version: &Value) -> reqwest::Response {
        let url =
            format!("{}{path}?watch=true&resourceVersion={}", self.url, version.as_str().unwrap());
        let reply = self.client.get(url).bearer_auth(&self.token).send().await;
        reply.unwrap().error_for_status().unwrap()
    }

    /// Deletes an object or a collection, with no grace period.
    pub async fn delete(&self, path: &str) {
        self.call(Method::DELETE, path, Some(&json!({"gracePeriodSeconds": 0}))).await.unwrap();
    }
}

/// A pod for the nodes labelled `pool: ci`, which runs until it is deleted.
pub fn pod(name: &str, cpu: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "nodeSelector": {"pool": "ci"},
            "restartPolicy": "Never",
            "containers": [{"name": "work", "image": "work", "resources": {"requests": {"cpu": cpu}}}],
        },
    })
}

/// A Job that runs `pods` copies of [`pod`] at once, each of which succeeds after `duration`.
pub fn job(name: &str, pods: u32, cpu: &str, duration: &str) -> Value {
    let template = json!({"metadata": {"annotations": {DURATION_ANNOTATION: duration}}, "spec": pod("", cpu)["spec"]});
    json!({"metadata": {"name": name}, "spec": {"parallelism": pods, "completions": pods, "template": template}})
}

/// A [`pod`] that counts as a service's replica, so that a notice of any length evicts it at once.
/// Its owner's API version is not served, so no controller replaces it and no collector deletes it.
pub fn replica(name: &str, cpu: &str) -> Value {
    let mut pod = pod(name, cpu);
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1beta2", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true,
    }]);
    pod
}
