//! The parts of the API's replies that are read.

use std::fmt;

use serde::Deserialize;

use crate::gce::names::InstanceName;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manager {
    pub target_size: u32,
    #[serde(default)]
    status: ManagerStatus,
    #[serde(default)]
    update_policy: UpdatePolicy,
    #[serde(default)]
    target_stopped_size: u32,
    #[serde(default)]
    target_suspended_size: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagerStatus {
    autoscaler: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdatePolicy {
    instance_redistribution_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Autoscaler {
    autoscaling_policy: AutoscalingPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AutoscalingPolicy {
    mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MemberPage {
    pub managed_instances: Vec<Member>,
    pub next_page_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Member {
    pub name: String,
    /// A URL, which exists before the instance does, unless that is queued.
    instance: String,
    /// Empty while the instance does not exist.
    instance_status: String,
    current_action: String,
    last_attempt: Attempt,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attempt {
    errors: Errors,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Errors {
    pub errors: Vec<Cause>,
    pub message: String,
}

/// An operation's error has a `code`, and a refused call's a `reason`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Cause {
    #[serde(alias = "reason")]
    pub code: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Refusal {
    pub error: Errors,
}

#[derive(Deserialize)]
pub(crate) struct Operation {
    pub name: String,
    pub status: String,
    #[serde(default)]
    pub error: Errors,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub creation_timestamp: String,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.code, self.message)
    }
}

impl Manager {
    pub(crate) fn redistributes(&self) -> bool {
        self.update_policy.instance_redistribution_type != "NONE"
    }

    /// The name of the autoscaler that is attached to the group.
    pub(crate) fn autoscaler(&self) -> Option<&str> {
        self.status.autoscaler.rsplit('/').next().filter(|name| !name.is_empty())
    }

    pub(crate) fn has_standby_pool(&self) -> bool {
        self.target_stopped_size > 0 || self.target_suspended_size > 0
    }
}

impl Autoscaler {
    pub(crate) fn is_off(&self) -> bool {
        self.autoscaling_policy.mode == "OFF"
    }
}

impl Member {
    pub(crate) fn instance(&self) -> Option<InstanceName> {
        InstanceName::from_url(&self.instance)
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.current_action == "DELETING"
    }

    /// An instance that GCE keeps failing to create shows a status during each attempt.
    pub(crate) fn was_never_created(&self) -> bool {
        let is_absent = match &*self.instance_status {
            "" | "PENDING" => true,
            "RUNNING" => false,
            _ => self.failure().is_some(),
        };
        self.current_action.starts_with("CREATING") && is_absent
    }

    /// An instance that is being repaired counts, since its Node may still have to be removed.
    pub(crate) fn is_launched(&self) -> bool {
        !self.is_ending() && self.current_action != "ABANDONING" && !self.was_never_created()
    }

    /// Stopped or suspended, with no repair under way. In a standby pool, it is no capacity.
    pub(crate) fn is_on_standby(&self) -> bool {
        match &*self.current_action {
            "STOPPING" | "SUSPENDING" => true,
            "NONE" => matches!(&*self.instance_status, "STOPPED" | "TERMINATED" | "SUSPENDED"),
            _ => false,
        }
    }

    pub(crate) fn failure(&self) -> Option<&Cause> {
        self.last_attempt.errors.errors.first()
    }
}
