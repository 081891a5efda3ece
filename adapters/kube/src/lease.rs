//! Leader election on a Lease, by client-go's rules, so that Escalator and Ebbtide can share one.
//!
//! Another holder's Lease expires when it has been seen unchanged for its duration: no two machines'
//! clocks are compared. The leader's permit ends `renew_deadline` after its last renewal began,
//! which is before any standby can see the Lease expire.

use std::time::Duration;

use ebbtide_remote::{Fault, Permit};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{if_found, now};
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
    leases: kube::Api<Lease>,
    settings: LeaseSettings,
    permit: Permit,
    /// Another holder's record, and when this process first saw it.
    observed: Option<(LeaseSpec, Instant)>,
    leads_until: Instant,
    /// The `acquireTime` that this process wrote. It tells apart two processes with one identity.
    acquired: Option<MicroTime>,
}

enum Attempt {
    Leading,
    HeldBy(String),
}

impl Api {
    /// The holder of an unexpired Lease of this name, in any namespace.
    pub async fn lease_holder(&self, name: &str) -> Result<Option<String>, Fault> {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        let leases = self.read(kube::Api::<Lease>::all(self.client.clone()).list(&params)).await?;
        Ok(leases.into_iter().find_map(|lease| {
            let spec = lease.spec?;
            let age = now().duration_since(spec.renew_time?.0);
            let is_held = age.as_secs() < spec.lease_duration_seconds?.into();
            spec.holder_identity.filter(|holder| is_held && !holder.is_empty())
        }))
    }
}

impl Election {
    pub fn new(api: Api, settings: LeaseSettings, permit: Permit) -> Self {
        let leases = api.namespaced(&settings.namespace);
        Self {
            api,
            leases,
            settings,
            permit,
            observed: None,
            leads_until: Instant::now(),
            acquired: None,
        }
    }

    /// Returns once this process leads. Until then it tells `on_wait` each new cause of waiting.
    pub async fn win(&mut self, on_wait: impl Fn(&str)) -> Report {
        let mut last_cause = String::new();
        loop {
            let cause = match timeout(self.settings.renew_deadline, self.acquire_or_renew()).await {
                Ok(Ok(Attempt::Leading)) => break,
                Ok(Ok(Attempt::HeldBy(holder))) => format!("{holder:?} holds the Lease"),
                Ok(Err(fault)) => fault.to_string(),
                Err(_) => self.api.timed_out().to_string(),
            };
            if cause != last_cause {
                tracing::info!("standing by: {cause}");
                on_wait(&cause);
                last_cause = cause;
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
            let deadline = self.leads_until;
            let renewal = async {
                sleep(self.settings.retry_period).await;
                self.acquire_or_renew().await
            };
            let loss = match timeout_at(deadline, renewal).await {
                Ok(Ok(Attempt::Leading)) => continue,
                Ok(Err(fault)) => {
                    tracing::warn!("the Lease was not renewed: {fault}");
                    cause = fault.to_string();
                    continue;
                }
                Ok(Ok(Attempt::HeldBy(holder))) => format!("{holder:?} has taken it"),
                Err(_) => format!("it could not be renewed in time: {cause}"),
            };
            self.permit.withdraw();
            return Fault::refused(format_args!("the Lease is lost: {loss}"));
        }
    }

    /// Lets a standby take over at once.
    pub async fn give_up(&mut self) -> Result<(), Fault> {
        self.permit.withdraw();
        let Some(mut lease) = self.get().await? else { return Ok(()) };
        if let Some(spec) = lease.spec.as_mut().filter(|spec| self.is_own(spec)) {
            spec.holder_identity = Some(String::new());
            spec.lease_duration_seconds = Some(1);
            self.replace(&lease).await?;
        }
        Ok(())
    }

    async fn get(&self) -> Result<Option<Lease>, Fault> {
        if_found(self.api.read(self.leases.get(&self.settings.name)).await)
    }

    /// The resourceVersion in `lease` makes this fail if another process wrote first.
    async fn replace(&self, lease: &Lease) -> Result<Lease, Fault> {
        self.api.call(self.leases.replace(&self.settings.name, &PostParams::default(), lease)).await
    }

    async fn acquire_or_renew(&mut self) -> Result<Attempt, Fault> {
        let began = Instant::now();
        let now = MicroTime(now());
        let old = self.get().await?;
        let exists = old.is_some();
        let mut lease = old.unwrap_or_default();
        lease.metadata.name = Some(self.settings.name.clone());
        let spec = lease.spec.get_or_insert_default();
        if self.is_held_by_another(spec) {
            return Ok(Attempt::HeldBy(holder(spec).to_owned()));
        }
        if holder(spec) != self.settings.identity {
            spec.holder_identity = Some(self.settings.identity.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.unwrap_or(0).saturating_add(exists.into()));
        }
        let acquired = self.acquired.clone().unwrap_or_else(|| now.clone());
        let seconds = self.settings.duration.as_millis().div_ceil(1000);
        spec.acquire_time = Some(acquired.clone());
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        if exists {
            self.replace(&lease).await?;
        } else {
            self.api.call(self.leases.create(&PostParams::default(), &lease)).await?;
        }
        self.acquired = Some(acquired);
        self.leads_until = began + self.settings.renew_deadline;
        self.permit.grant_until(self.leads_until);
        Ok(Attempt::Leading)
    }

    /// Until this process has led, a Lease with its identity was left by its predecessor in the pod.
    fn is_own(&self, spec: &LeaseSpec) -> bool {
        holder(spec) == self.settings.identity
            && (self.acquired.is_none() || spec.acquire_time == self.acquired)
    }

    fn is_held_by_another(&mut self, spec: &LeaseSpec) -> bool {
        if holder(spec).is_empty() || self.is_own(spec) {
            return false;
        }
        self.observed.take_if(|(observed, _)| observed != spec);
        let (_, since) = self.observed.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        since.elapsed() < seconds.map_or(self.settings.duration, Duration::from_secs)
    }
}

fn holder(spec: &LeaseSpec) -> &str {
    spec.holder_identity.as_deref().unwrap_or_default()
}
