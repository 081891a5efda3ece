//! ExtendedDaemonSet's resources, read into the engine's types and written back.

mod bodies;
mod overrides;
mod pods;
mod resources;
mod status;
mod strategy;
mod verbs;

pub use bodies::{mirror_body, pod_body, revision_body, trial_pod_body};
pub(crate) use overrides::read_node_overrides;
pub(crate) use pods::read_daemon_pod;
pub(crate) use resources::{read_daemon, read_revision, read_setting};
pub use status::{daemon_status_body, revision_status_body, setting_status_body};
pub use strategy::defaults_patch;
pub use verbs::{Verb, cleared_switches};

const TEMPLATE_HASH: &str = "extendeddaemonset.datadoghq.com/templatehash";
const NODE_HASH: &str = "extendeddaemonset.datadoghq.com/nodehash";
/// On a pod, the overrides that it was built with.
const OVERRIDES: &str = "ebbtide.io/overrides";

const CANARY_VALID: &str = "extendeddaemonset.datadoghq.com/canary-valid";
const CANARY_PAUSED: &str = "extendeddaemonset.datadoghq.com/canary-paused";
const CANARY_PAUSED_REASON: &str = "extendeddaemonset.datadoghq.com/canary-paused-reason";
const CANARY_UNPAUSED: &str = "extendeddaemonset.datadoghq.com/canary-unpaused";
const CANARY_SWITCHES: [&str; 3] = [CANARY_PAUSED, CANARY_PAUSED_REASON, CANARY_UNPAUSED];
const PAUSED: &str = "extendeddaemonset.datadoghq.com/rolling-update-paused";
const FROZEN: &str = "extendeddaemonset.datadoghq.com/rollout-frozen";
const PREDECESSOR: &str = "extendeddaemonset.datadoghq.com/old-daemonset";
const CSI_DRIVER: &str = "ebbtide.io/csi-driver";
