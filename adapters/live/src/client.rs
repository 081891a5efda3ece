//! Asks a running controller what `status` and `explain` would read from its journal.

use std::fmt::Display;
use std::time::Duration;

use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_remote::{Fault, http_client};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::runtime::block_on;

const TIMEOUT: Duration = Duration::from_secs(120);

/// The body of `/status` and `/explain`.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// What `-o json` prints.
    pub result: serde_json::Value,
    pub text: String,
    pub warnings: Vec<String>,
}

impl Answer {
    pub(crate) fn new(result: &(impl Display + Serialize), warnings: &[impl ToString]) -> Self {
        Self {
            result: serde_json::to_value(result).unwrap_or_default(),
            text: result.to_string(),
            warnings: warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

/// `address` is a URL, or `HOST:PORT`.
pub fn ask_controller(
    address: &str,
    route: &str,
    query: &[(&str, &str)],
) -> Result<Answer, BadInput> {
    let place = format!("the controller at {}", quoted(address));
    let failed = |cause: &dyn Display| BadInput::new(&place, cause);
    let scheme = if address.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{}/{route}", address.trim_end_matches('/'));
    let url = Url::parse(&url).map_err(|_| failed(&"expected HOST:PORT or a URL"))?;
    let (status, body) = block_on(async {
        let reply = http_client(&url, TIMEOUT)?.get(url).query(query).send().await?;
        Ok::<_, Fault>((reply.status(), reply.text().await?))
    })?
    .map_err(|fault| {
        failed(&fault.with_advice("check its --address, and any kubectl port-forward"))
    })?;
    match status.as_u16() {
        400 | 403 | 503 => Err(failed(&Fault::refused(body.trim()))),
        _ => serde_json::from_str(&body)
            .map_err(|_| failed(&format_args!("does not answer as Ebbtide does ({status})"))),
    }
}
