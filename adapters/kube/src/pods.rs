//! Evicting, deleting and nominating pods. No write affects a new pod that has reused the name.

use std::collections::BTreeMap;

use ebbtide_engine::{Eviction, Nomination};
use ebbtide_remote::{Effect, Fault};
use k8s_openapi::api::policy::v1 as policy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use kube::api::{ObjectMeta, PostParams};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::objects::if_uid_is;
use crate::{Api, Kind};

/// Sets the fault's effect to say whether a retry may help. A pod that is gone is a success.
fn classify(result: Result<(), Fault>) -> Result<(), Fault> {
    let Err(mut fault) = result else { return Ok(()) };
    let says = |words| fault.to_string().contains(words);
    fault.effect = match fault.status {
        Some(404) => return Ok(()),
        // A new pod has the name. Other conflicts are races over the PodDisruptionBudget.
        Some(409) if says("UID") => return Ok(()),
        Some(500) if says("more than one PodDisruptionBudget") => Effect::Refused,
        // The budget's controller is behind, or its count is below zero.
        Some(403) if says("DisruptedPods") || says("pdb disruptions allowed is negative") => {
            Effect::Deferred
        }
        // Nothing can be created in a terminating namespace, but its controller will delete the pod.
        Some(403) if says("because it is being terminated") => Effect::Deferred,
        Some(409) => Effect::Deferred,
        _ if fault.effect == Effect::Unknown => Effect::Deferred,
        _ => fault.effect,
    };
    Err(fault)
}

impl Api {
    pub async fn evict(&self, pod: &Eviction) -> Result<(), Fault> {
        self.evict_with(pod, None).await
    }

    pub(crate) async fn evict_with(
        &self,
        pod: &Eviction,
        label: Option<(&str, &str)>,
    ) -> Result<(), Fault> {
        let eviction = policy::Eviction {
            metadata: ObjectMeta {
                namespace: Some(pod.namespace.to_string()),
                name: Some(pod.name.to_string()),
                labels: label.map(|(key, value)| BTreeMap::from([(key.into(), value.into())])),
                ..ObjectMeta::default()
            },
            delete_options: Some(DeleteOptions {
                grace_period_seconds: Some(pod.grace_seconds.into()),
                preconditions: Some(Preconditions {
                    uid: Some(pod.uid.to_string()),
                    resource_version: None,
                }),
                ..DeleteOptions::default()
            }),
        };
        let pods = self.dynamic(Kind::POD, Some(&pod.namespace));
        let params = PostParams::default();
        // kube's `evict` cannot label an Eviction.
        let call =
            pods.create_subresource::<_, IgnoredAny>("eviction", &pod.name, &params, &eviction);
        classify(self.write(call).await)
    }

    /// A pod that has gone, been replaced or been bound meanwhile needs no nomination.
    pub async fn nominate(&self, pod: &Nomination) -> Result<(), Fault> {
        let patch =
            json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": pod.node}});
        match self.patch_status(Kind::POD, &pod.namespace, &pod.name, &patch).await {
            Err(fault) if matches!(fault.status, Some(404 | 409 | 422)) => Ok(()),
            result => result,
        }
    }

    pub async fn delete_pod(&self, pod: &Eviction) -> Result<(), Fault> {
        let params = if_uid_is(&pod.uid).grace_period(pod.grace_seconds);
        classify(
            self.write(self.dynamic(Kind::POD, Some(&pod.namespace)).delete(&pod.name, &params))
                .await,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reply_of_the_eviction_api_has_its_meaning() {
        use Effect::{Deferred, Refused};
        for (status, message, meaning) in [
            (404, "pods \"a\" not found", Ok(())),
            (409, "the UID in the precondition (1) does not match the UID in record (2)", Ok(())),
            (409, "the object has been modified", Err(Deferred)),
            (
                429,
                "Cannot evict pod as it would violate the pod's disruption budget.",
                Err(Deferred),
            ),
            (
                403,
                "DisruptedPods map too big - too many evictions not confirmed by PDB controller",
                Err(Deferred),
            ),
            (
                403,
                "unable to create new content in namespace a because it is being terminated",
                Err(Deferred),
            ),
            (403, "User \"a\" cannot create resource \"pods/eviction\"", Err(Refused)),
            (500, "This pod has more than one PodDisruptionBudget", Err(Refused)),
            (500, "etcdserver: request timed out", Err(Deferred)),
        ] {
            let result = classify(Err(Fault::from_status(status, message)));
            assert_eq!(result.map_err(|fault| fault.effect), meaning, "{message}");
        }
    }
}
