//! The Slack message of Google's termination handler.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::metadata::{Identity, Metadata};
use ebbtide_formats::input::BadInput;
use ebbtide_remote::{Fault, http_client};
use reqwest::{Client, Url};
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Slack {
    url: Url,
    node: String,
    client: Client,
    metadata: Arc<dyn Metadata>,
}

impl Slack {
    pub(crate) fn new(
        url: &str,
        node: &str,
        metadata: Arc<dyn Metadata>,
    ) -> Result<Self, BadInput> {
        // The URL is a secret, so no message quotes it.
        let unusable = |cause: &dyn std::fmt::Display| BadInput::new("SLACK_WEBHOOK_URL", cause);
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| unusable(&"is no HTTP URL"))?;
        let client = http_client(&url, TIMEOUT).map_err(|fault| unusable(&fault))?;
        Ok(Self { url, node: node.to_owned(), client, metadata })
    }

    /// Posts the message once, on a task of its own, so that no drain waits for Slack.
    pub(crate) fn tell(&self, what: String) {
        let slack = self.clone();
        tokio::spawn(async move {
            if let Err(fault) = slack.post(&what).await {
                tracing::warn!("Slack was not record: {fault}");
            }
        });
    }

    async fn post(&self, what: &str) -> Result<(), Fault> {
        let identity = tokio::time::timeout(TIMEOUT, self.metadata.identity()).await;
        let Identity { instance, machine_type, zone, project, .. } =
            identity.ok().and_then(Result::ok).unwrap_or_default();
        let instance = if instance.is_empty() { self.node.clone() } else { instance };
        let fields = [
            ("InstanceName", instance, false),
            ("MachineType", machine_type, false),
            ("Zone", zone, true),
            ("ProjectID", project, true),
        ];
        let fields = fields.map(
            |(title, value, short)| json!({"title": title, "value": plain(&value), "short": short}),
        );
        let attachment = json!({"color": "warning", "title": ":warning: Node Termination", "text": plain(what), "fields": fields});
        self.client
            .post(self.url.clone())
            .json(&json!({"attachments": [attachment]}))
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }
}

/// Escapes the three characters that Slack reads as markup.
fn plain(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
