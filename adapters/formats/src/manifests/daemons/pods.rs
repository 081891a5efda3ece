//! What a rollout reads of a daemon's pod.

use ebbtide_engine::model::{DAEMON_LABEL, DaemonPod};

use super::overrides::{parse_overrides, read_containers};
use super::{NODE_HASH, OVERRIDES, TEMPLATE_HASH};
use crate::input::{BadInput, Field};
use crate::manifests::metadata::{self, optional_name, text_or_empty};

const STATUS_LISTS: [&str; 3] =
    ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];

/// `None` for a pod without a daemon's label.
pub(crate) fn read_daemon_pod(object: Field<'_>) -> Result<Option<DaemonPod>, BadInput> {
    let (meta, status) = (object.get("metadata"), object.get("status"));
    if !meta.get("labels").get(DAEMON_LABEL).is_present() {
        return Ok(None);
    }
    let (annotations, mut pod) = (meta.get("annotations"), DaemonPod::default());
    pod.template_hash = text_or_empty(annotations.get(TEMPLATE_HASH))?.into();
    pod.node_hash = optional_name(annotations.get(NODE_HASH))?;
    pod.overrides = annotations.get(OVERRIDES).text().and_then(parse_overrides).ok();
    if pod.overrides.is_none() {
        pod.containers = read_containers(object.get("spec"))?;
    }
    if let Some(ready) =
        metadata::condition(status, "Ready")?.filter(|ready| metadata::is_true(*ready))
    {
        pod.ready_since = metadata::time(ready.get("lastTransitionTime"))?;
    }
    for list in STATUS_LISTS {
        for container in status.get(list).items()? {
            let restarts = container.get("restartCount").or(0, |f| f.integer(0..=u32::MAX))?;
            let exit = container.get("lastState").get("terminated");
            if restarts > pod.restarts {
                (pod.restarts, pod.last_exit) = (restarts, optional_name(exit.get("reason"))?);
            }
            if restarts > 0 {
                pod.last_restart = pod.last_restart.max(metadata::time(exit.get("finishedAt"))?);
            }
            pod.waiting.extend(optional_name(container.get("state").get("waiting").get("reason"))?);
        }
    }
    Ok(Some(pod))
}
