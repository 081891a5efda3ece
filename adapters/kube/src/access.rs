//! Checks RBAC permissions at start-up, so that a missing one does not first show at a scale-down.

use ebbtide_formats::input::BadInput;
use ebbtide_remote::Fault;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::{ListParams, PostParams};

use crate::api::GRANT_IT;
use crate::{Api, Kind, LeaseSettings};

/// One permission.
#[derive(Clone, Debug)]
pub struct Need {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    namespace: String,
    name: String,
}

impl Need {
    fn new(verb: &'static str, group: &'static str, resource: &'static str) -> Self {
        Self { verb, group, resource, namespace: String::new(), name: String::new() }
    }

    pub fn to_watch(kinds: &[Kind]) -> Vec<Self> {
        kinds.iter().map(|kind| Self::new("watch", kind.group, kind.plural)).collect()
    }

    pub fn to_scale() -> Vec<Self> {
        Self::to_drain().into_iter().chain([Self::new("delete", "", "nodes")]).collect()
    }

    pub fn to_use_node_claims() -> Vec<Self> {
        ["create", "delete"].map(|verb| Self::new(verb, "karpenter.sh", "nodeclaims")).into()
    }

    pub fn to_drain() -> Vec<Self> {
        let needs = [
            ("get", "nodes"),
            ("patch", "nodes"),
            ("create", "pods/eviction"),
            ("delete", "pods"),
            ("create", "events"),
        ];
        needs.map(|(verb, resource)| Self::new(verb, "", resource)).into()
    }

    pub fn to_roll_out() -> Vec<Self> {
        let core = [
            ("create", "pods"),
            ("delete", "pods"),
            ("patch", "pods"),
            ("patch", "nodes"),
            ("create", "events"),
        ];
        let custom = [
            ("patch", "extendeddaemonsets"),
            ("patch", "extendeddaemonsets/status"),
            ("create", "extendeddaemonsetreplicasets"),
            ("delete", "extendeddaemonsetreplicasets"),
            ("patch", "extendeddaemonsetreplicasets/status"),
            ("patch", "extendeddaemonsetsettings/status"),
        ];
        let custom = custom.map(|(verb, resource)| Self::new(verb, Kind::DAEMON.group, resource));
        [
            core.map(|(verb, resource)| Self::new(verb, "", resource)).into(),
            custom.into(),
            Self::to_watch(&Kind::OF_ROLLOUTS),
        ]
        .concat()
    }

    pub fn to_lead(lease: &LeaseSettings) -> Vec<Self> {
        let need = |(verb, name): (_, &str)| Self {
            namespace: lease.namespace.clone(),
            name: name.to_owned(),
            ..Self::new(verb, "coordination.k8s.io", "leases")
        };
        [("get", &*lease.name), ("update", &lease.name), ("create", "")].map(need).into()
    }

    fn describe(&self) -> String {
        let part = |before, text: &str| {
            if text.is_empty() { String::new() } else { format!("{before}{text}") }
        };
        let (group, name) = (part(".", self.group), part("/", &self.name));
        format!("{} {}{group}{name}{}", self.verb, self.resource, part(" in ", &self.namespace))
    }

    async fn is_met(&self, api: &Api) -> Result<bool, Fault> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            ..ResourceAttributes::default()
        });
        let reviews = kube::Api::all(api.client.clone());
        let reply = api.call(reviews.create(&PostParams::default(), &review)).await?;
        Ok(reply.status.is_some_and(|status| status.allowed))
    }
}

/// Lists each of `kinds`, and asks about each of `needs`. With no `needs`, it sends only GETs.
pub async fn check_access(api: &Api, kinds: &[Kind], needs: &[Need]) -> Result<(), BadInput> {
    let failed = |fault: Fault| {
        if fault.status.is_some() {
            return BadInput::new(format_args!("the cluster at {}", api.url()), fault);
        }
        let advice =
            "check that its API server is up, and the address and certificate in the kubeconfig";
        BadInput::new("the cluster cannot be reached", fault.with_advice(advice))
    };
    let mut missing = Vec::new();
    for kind in kinds {
        match api.read(api.raw(kind.requests(None).list(&ListParams::default().limit(1)))).await {
            Err(fault) if fault.status == Some(403) => {
                missing.push(Need::new("list", kind.group, kind.plural).describe());
            }
            reply => drop(reply.map_err(failed)?),
        }
    }
    for need in needs {
        if !need.is_met(api).await.map_err(failed)? {
            missing.push(need.describe());
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let cause = format!("permission is missing to {}; {GRANT_IT}", missing.join(", "));
    Err(BadInput::new(format_args!("the cluster at {}", api.url()), cause))
}
