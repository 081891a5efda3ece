//! Decisions as they are shown to users and scripts.

use std::fmt;

use ebbtide_engine::model::{CapacityType, Name};
use ebbtide_engine::{Action, Decision, Span};
use serde::Serialize;
use serde_json::Value;

/// One line of a transcript.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ActionLine {
    /// Seconds from the start.
    pub t: f64,
    /// `hold` when nothing is done, `dry_run` when something only would be.
    pub action: &'static str,
    /// With `dry_run`, the action that would have been taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Name>,
    /// `namespace/name` of the ExtendedDaemonSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemon: Option<Name>,
    /// Of a created pod's first container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
    /// Nodes added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<i64>,
    /// These three are of a launch in a group with instance types.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_type: Option<CapacityType>,
    /// A stable code.
    pub reason: &'static str,
    /// The reason as a sentence.
    pub why: String,
    /// The figures behind the reason.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub numbers: Value,
}

impl ActionLine {
    pub fn new(since_start: Span, decision: &Decision) -> Self {
        let Decision { action, reason, .. } = decision;
        let numbers = match serde_json::to_value(reason) {
            Ok(Value::Object(variant)) => variant.into_values().next().unwrap_or_default(),
            _ => Value::Null,
        };
        let offering = action.launch().map(|launch| &launch.offering);
        Self {
            t: since_start.millis() as f64 / 1000.0,
            action: if decision.is_dry_run() { "dry_run" } else { action.code() },
            would: decision.is_dry_run().then(|| action.code()),
            group: decision.group.clone(),
            node: action.node().cloned(),
            pod: action.pod(),
            daemon: reason.daemon().cloned(),
            image: if let Action::CreatePod(pod) = action { Some(pod.image.clone()) } else { None },
            grace_seconds: action.eviction().map(|eviction| eviction.grace_seconds),
            by: action.nodes_added(),
            reason: reason.code(),
            instance_type: offering.map(|own| own.instance_type.clone()),
            zone: offering.and_then(|own| own.zone.clone()),
            capacity_type: offering.map(|own| own.capacity_type),
            why: decision.why(),
            numbers,
        }
    }
}

/// Without the time and the group: `taint web-1: cpu requests are ...`.
impl fmt::Display for ActionLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.would {
            Some(action) => write!(f, "would {action}")?,
            None => f.write_str(self.action)?,
        }
        if let Some(target) = self.pod.as_ref().or(self.node.as_ref()) {
            write!(f, " {target}")?;
        }
        if let (Some(_), Some(node)) = (&self.pod, &self.node)
            && (self.daemon.is_some() || self.would.unwrap_or(self.action) == "nominate")
        {
            write!(f, " on {node}")?;
        }
        if let Some(seconds) = self.grace_seconds {
            write!(f, " within {seconds}s")?;
        }
        if let Some(by) = self.by {
            write!(f, " {by:+}")?;
        }
        write!(f, ": {}", self.why)
    }
}
