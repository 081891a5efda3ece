//! Sessions with EC2's instance metadata service.

use std::sync::Mutex;
use std::time::Duration;

use ebbtide_remote::{Fault, lock};
use reqwest::Method;
use tokio::time::Instant;

use crate::metadata::parse;
use crate::metadata::server::{Reply, Server, send};

const TOKEN_HEADER: &str = "X-aws-ec2-metadata-token";
const LIFE_HEADER: &str = "X-aws-ec2-metadata-token-ttl-seconds";
const TOKEN_LIFE_SECONDS: u64 = 3600;
/// After this long on IMDSv1, a token is asked for again.
const VERSION_1_LASTS: Duration = Duration::from_secs(60);

pub(crate) struct Imds {
    server: Server,
    /// The lock is not held during a renewal, so one hung request cannot stall the other sources.
    session: Mutex<Option<Session>>,
}

#[derive(Clone)]
struct Session {
    /// IMDSv1 has no token.
    token: Option<String>,
    renew_at: Instant,
}

impl Imds {
    pub(crate) fn new(server: Server) -> Self {
        Self { server, session: Mutex::default() }
    }

    /// `path` is under `/latest/`.
    pub(crate) async fn get(&self, path: &str) -> Result<Reply, Fault> {
        let kept = lock(&self.session).clone().filter(|session| Instant::now() < session.renew_at);
        if let Some(session) = kept {
            let reply = self.get_with(session.token.as_deref(), path).await?;
            if reply.status != 401 {
                return Ok(reply);
            }
        }
        let session = self.open_session().await?;
        *lock(&self.session) = Some(session.clone());
        self.get_with(session.token.as_deref(), path).await
    }

    async fn get_with(&self, token: Option<&str>, path: &str) -> Result<Reply, Fault> {
        let mut request = self.server.request(Method::GET, &format!("latest/{path}"));
        if let Some(token) = token {
            request = request.header(TOKEN_HEADER, token);
        }
        Ok(send(request).await?)
    }

    async fn open_session(&self) -> Result<Session, Fault> {
        let start = Instant::now();
        let request = self.server.request(Method::PUT, "latest/api/token");
        let request = request.header(LIFE_HEADER, TOKEN_LIFE_SECONDS).header("Content-Length", 0);
        let reply = send(request).await.map_err(|no_reply| match no_reply.timed_out {
            true => no_reply.fault.with_advice(
                "give the pod hostNetwork, or raise the instance's metadata hop limit to 2",
            ),
            false => no_reply.fault,
        })?;
        if matches!(reply.status, 403..=405) {
            // A 404 will mean "no notice", so make sure that this server has any keys at all.
            self.get_with(None, "meta-data/instance-id").await?.read(parse::word)?;
            return Ok(Session { token: None, renew_at: start + VERSION_1_LASTS });
        }
        let granted = reply.header(LIFE_HEADER).and_then(|seconds| seconds.parse().ok());
        let life = granted.unwrap_or(TOKEN_LIFE_SECONDS).min(TOKEN_LIFE_SECONDS);
        let token = Some(reply.read(parse::aws::token)?);
        Ok(Session { token, renew_at: start + Duration::from_secs(life) / 2 })
    }
}
