//! Leader election on a Lease, by client-go's rules, so that Escalator and Ebbtide can share one.
//!
//! A rival's Lease lapses when it has been seen unchanged for its duration: no two machines'
//! clocks are compared. The leader's permit ends `renew_deadline` after its last renewal began,
//! which is before any rival can see that.

use std::time::Duration;

use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::parse_rfc3339;
use ebbtide_remote::{Fault, Permit, wall_time};
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{escaped, parse, stamp};
use crate::{Api, Regarding, Report};

#[derive(Clone, Debug)]
pub struct LeaseSettings {
    pub namespace: String,
    pub name: String,
    pub identity: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub struct Election {
    api: Api,
    settings: LeaseSettings,
    permit: Permit,
    /// A rival's record, and since when it has stood.
    observed: Option<(Value, Instant)>,
    leads_until: Instant,
    /// The Lease's `acquireTime` since this process won it. It tells a twin with the same identity.
    acquired: Option<String>,
}

enum Standing {
    Leader,
    Behind(String),
}

impl Api {
    /// Who has lately renewed a Lease of this name, in any namespace.
    pub async fn lease_holder(&self, name: &str) -> Result<Option<String>, Fault> {
        let path = format!(
            "/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D{}",
            escaped(name)
        );
        let leases: Value = parse(&self.get_text(&path).await?)?;
        let mut specs =
            leases["items"].as_array().into_iter().flatten().map(|lease| &lease["spec"]);
        Ok(specs.find_map(|spec| {
            let renewed = WallTime::from_millis(parse_rfc3339(spec["renewTime"].as_str()?)?);
            let is_held =
                wall_time() < renewed + Span::from_secs(spec["leaseDurationSeconds"].as_i64()?);
            spec["holderIdentity"]
                .as_str()
                .filter(|holder| is_held && !holder.is_empty())
                .map(str::to_owned)
        }))
    }
}

impl Election {
    pub fn new(api: Api, settings: LeaseSettings, permit: Permit) -> Self {
        Self { api, settings, permit, observed: None, leads_until: Instant::now(), acquired: None }
    }

    /// Returns once this process leads. Until then it tells `on_news` why not.
    pub async fn win(&mut self, on_news: impl Fn(&str)) -> Report {
        let mut last_news = String::new();
        loop {
            let news = match timeout(self.settings.renew_deadline, self.claim()).await {
                Ok(Ok(Standing::Leader)) => break,
                Ok(Ok(Standing::Behind(holder))) => format!("{holder:?} holds the Lease"),
                Ok(Err(fault)) => fault.to_string(),
                Err(_) => self.api.silence().to_string(),
            };
            if news != last_news {
                tracing::info!("standing by: {news}");
                on_news(&news);
                last_news = news;
            }
            sleep(self.settings.retry_period).await;
        }
        let LeaseSettings { namespace, name, identity, .. } = self.settings.clone();
        Report {
            regarding: Regarding::Lease { namespace, name },
            component: "ebbtide",
            is_warning: false,
            reason: "LeaderElection".into(),
            message: format!("{identity} became leader"),
        }
    }

    /// Renews the Lease, and returns only when it is lost.
    pub async fn keep(&mut self) -> Fault {
        let mut cause = "no reply".to_owned();
        loop {
            let (end, pause) = (self.leads_until, self.settings.retry_period);
            let renewal = async {
                sleep(pause).await;
                self.claim().await
            };
            let loss = match timeout_at(end, renewal).await {
                Ok(Ok(Standing::Leader)) => continue,
                Ok(Err(fault)) => {
                    tracing::warn!("the Lease was not renewed: {fault}");
                    cause = fault.to_string();
                    continue;
                }
                Ok(Ok(Standing::Behind(holder))) => format!("{holder:?} has taken it"),
                Err(_) => format!("it could not be renewed in time: {cause}"),
            };
            self.permit.withdraw();
            return Fault::refused(format_args!("the Lease is lost: {loss}"));
        }
    }

    /// Lets a standby take over at once.
    pub async fn give_up(&mut self) -> Result<(), Fault> {
        self.permit.withdraw();
        let Some(mut lease) = self.api.get(&self.path()).await? else { return Ok(()) };
        if self.is_own(&lease) {
            lease["spec"]["holderIdentity"] = json!("");
            lease["spec"]["leaseDurationSeconds"] = json!(1);
            self.api.send(Method::PUT, &self.path(), Some(&lease)).await?;
        }
        Ok(())
    }

    fn collection(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            escaped(&self.settings.namespace)
        )
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), escaped(&self.settings.name))
    }

    async fn claim(&mut self) -> Result<Standing, Fault> {
        let (began, now) = (Instant::now(), stamp(wall_time()));
        let old = self.api.get(&self.path()).await?.filter(|lease| lease["spec"].is_object());
        if let Some(old) = old.as_ref().filter(|old| self.is_a_rivals(old)) {
            return Ok(Standing::Behind(holder(old).to_owned()));
        }
        let (method, path, transitions) = match &old {
            Some(old) => (
                Method::PUT,
                self.path(),
                old["spec"]["leaseTransitions"].as_i64().unwrap_or(0) + 1,
            ),
            None => (Method::POST, self.collection(), 0),
        };
        // The resourceVersion in an old one makes this fail if a rival wrote first.
        let mut lease = old.unwrap_or_else(|| json!({"metadata": {"name": self.settings.name}}));
        if holder(&lease) != self.settings.identity {
            lease["spec"]["holderIdentity"] = json!(self.settings.identity);
            lease["spec"]["leaseTransitions"] = json!(transitions);
        }
        let acquired = self.acquired.clone().unwrap_or_else(|| now.clone());
        lease["spec"]["acquireTime"] = json!(acquired);
        lease["spec"]["renewTime"] = json!(now);
        lease["spec"]["leaseDurationSeconds"] =
            json!(self.settings.duration.as_millis().div_ceil(1000) as u64);
        self.api.send(method, &path, Some(&lease)).await?;
        (self.leads_until, self.acquired) = (began + self.settings.renew_deadline, Some(acquired));
        self.permit.grant_until(self.leads_until);
        Ok(Standing::Leader)
    }

    /// Before it has won, a process takes its own identity for that of its predecessor in the pod.
    fn is_own(&self, lease: &Value) -> bool {
        holder(lease) == self.settings.identity
            && self.acquired.as_ref().is_none_or(|own| lease["spec"]["acquireTime"] == **own)
    }

    fn is_a_rivals(&mut self, lease: &Value) -> bool {
        if holder(lease).is_empty() || self.is_own(lease) {
            return false;
        }
        let record = &lease["spec"];
        self.observed.take_if(|(observed, _)| observed != record);
        let (_, since) = self.observed.get_or_insert_with(|| (record.clone(), Instant::now()));
        let duration = record["leaseDurationSeconds"].as_u64().map(Duration::from_secs);
        since.elapsed() < duration.unwrap_or(self.settings.duration)
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}
