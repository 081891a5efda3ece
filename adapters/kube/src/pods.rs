//! Asking a pod to leave. Each write holds only for the UID that it was meant for.

use ebbtide_engine::Eviction;
use ebbtide_remote::{Effect, Fault};
use http::Method;
use serde_json::{Value, json};

use crate::{Api, Kind};

fn path(pod: &Eviction) -> String {
    Kind::POD.path_of(&pod.namespace, &pod.name)
}

fn options(pod: &Eviction) -> Value {
    json!({"gracePeriodSeconds": pod.grace_seconds, "preconditions": {"uid": pod.uid.to_string()}})
}

/// The fault's effect says whether waiting may help.
fn judged(result: Result<(), Fault>) -> Result<(), Fault> {
    let Err(mut fault) = result else { return Ok(()) };
    let says = |words| fault.to_string().contains(words);
    fault.effect = match fault.status {
        Some(404) => return Ok(()),
        // Its name is another pod's by now. Other conflicts are races over the budget.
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
        labels: Option<Value>,
    ) -> Result<(), Fault> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "labels": labels},
            "deleteOptions": options(pod),
        });
        judged(self.write(Method::POST, &format!("{}/eviction", path(pod)), &eviction).await)
    }

    pub async fn delete_pod(&self, pod: &Eviction) -> Result<(), Fault> {
        judged(self.write(Method::DELETE, &path(pod), &options(pod)).await)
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
            let judged = judged(Err(Fault::from_status(status, message)));
            assert_eq!(judged.map_err(|fault| fault.effect), meaning, "{message}");
        }
    }
}
