//! One request to a metadata server, bounded in time and size.

use std::fmt::Display;
use std::time::Duration;

use ebbtide_remote::{Effect, Fault, direct_http_client};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url};

use crate::metadata::Platform;
use crate::metadata::parse::Parsed;

/// The server is on the machine's own host, and a notice may give only 30 s.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The largest honest body is Azure's description of a VM, with up to 64 KiB of user data.
const MAX_BODY_BYTES: usize = 256 * 1024;
const CHECK_ADDRESS: &str = "check the cloud's name and --metadata-url";

pub(crate) struct Server {
    platform: Platform,
    url: Url,
    client: Client,
}

/// A reply with any HTTP status.
pub(crate) struct Reply {
    pub status: u16,
    pub body: String,
    headers: HeaderMap,
    place: String,
}

pub(crate) struct NoReply {
    pub fault: Fault,
    pub timed_out: bool,
}

impl From<NoReply> for Fault {
    fn from(no_reply: NoReply) -> Self {
        no_reply.fault
    }
}

impl Server {
    pub(crate) fn new(platform: Platform, url: Url) -> Result<Self, Fault> {
        Ok(Self { platform, client: direct_http_client(&url, TIMEOUT)?, url })
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = self.url.as_str().trim_end_matches('/');
        let request = self.client.request(method, format!("{base}/{path}"));
        match self.platform {
            Platform::Aws => request,
            Platform::Gce => request.header("Metadata-Flavor", "Google"),
            Platform::Azure => request.header("Metadata", "true"),
        }
    }
}

pub(crate) async fn send(request: RequestBuilder) -> Result<Reply, NoReply> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| NoReply { fault: error.into(), timed_out: false })?;
    let url = request.url();
    let place =
        format!("{} {}{}", request.method(), url.origin().ascii_serialization(), url.path());
    let effect = if request.method() == Method::POST { Effect::Unknown } else { Effect::Deferred };
    let no_reply = |cause: &dyn Display, timed_out| NoReply {
        fault: Fault::new(effect, format_args!("{place}: {cause}")).with_advice(CHECK_ADDRESS),
        timed_out,
    };
    let broken = |error: reqwest::Error| {
        let timed_out = error.is_timeout();
        no_reply(&Fault::from(error), timed_out)
    };
    let mut response = client.execute(request).await.map_err(broken)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(no_reply(&format!("the reply is over {MAX_BODY_BYTES} bytes"), false));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Reply {
        status: response.status().as_u16(),
        body: String::from_utf8_lossy(&body).into_owned(),
        headers: std::mem::take(response.headers_mut()),
        place,
    })
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn succeeded(&self) -> Result<(), Fault> {
        let Self { status, place, .. } = self;
        let advice = match status {
            200 => return Ok(()),
            429 | 500.. => "this usually passes",
            401 => "the server refused the token",
            _ => "check that the pod has hostNetwork, and that the machine's metadata is enabled",
        };
        Err(Fault::from_status(*status, format_args!("{place}: HTTP {status}; {advice}")))
    }

    pub(crate) fn read<T>(&self, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<T, Fault> {
        self.succeeded().map_err(Fault::of_a_read)?;
        parse(&self.body).map_err(|cause| {
            Fault::new(Effect::Deferred, format_args!("{}: odd reply: {cause}", self.place))
                .with_advice(CHECK_ADDRESS)
        })
    }
}
