//! The entries that a reader gets from a history.

use std::fmt;

use ebbtide_engine::{Action, Checkpoint, Decision, Event, Eviction, Now};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entry {
    Checkpoint { now: Now, cause: Cause, engine_version: String, state: Box<Checkpoint> },
    Event { now: Now, event: Event, decisions: Vec<Recorded> },
}

impl Entry {
    pub fn now(&self) -> Now {
        let (Self::Checkpoint { now, .. } | Self::Event { now, .. }) = self;
        *now
    }
}

/// Why a checkpoint was written. It is stored as it is, so variants are only ever appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// A process began with this state.
    Start,
    /// The state that the events before it lead to.
    Routine,
    /// Events could not be written, and this is the state after them.
    Gap { lost_events: u64 },
}

/// A decision as it was made. It is text, so that it reads the same whatever later engines decide.
/// It is stored as it is, so its fields never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recorded {
    pub id: Option<u64>,
    pub action: String,
    pub dry_run: bool,
    pub group: Option<String>,
    pub node: Option<String>,
    pub by: Option<i64>,
    /// The whole action, as JSON.
    pub request: String,
    pub reason: String,
    /// The reason's numbers, as JSON.
    pub numbers: String,
    pub why: String,
}

impl From<&Decision> for Recorded {
    fn from(decision: &Decision) -> Self {
        let reason = serde_json::to_value(&decision.reason).unwrap_or_default();
        let numbers = reason.as_object().and_then(|variant| variant.values().next());
        Self {
            id: decision.id.map(|id| id.0),
            action: decision.action.code().to_owned(),
            dry_run: decision.is_dry_run(),
            group: decision.group.as_deref().map(str::to_owned),
            node: decision.action.node().map(ToString::to_string),
            by: decision.action.nodes_added(),
            request: serde_json::to_string(&decision.action).unwrap_or_default(),
            reason: decision.reason.code().to_owned(),
            numbers: numbers.map_or_else(|| "null".to_owned(), ToString::to_string),
            why: decision.why(),
        }
    }
}

impl Recorded {
    pub fn is_timer(&self) -> bool {
        self.action == "set_timer"
    }

    pub fn is_hold(&self) -> bool {
        self.action == "hold"
    }

    /// Whether the decision changes something, or would have but for dry mode.
    pub fn is_change(&self) -> bool {
        self.id.is_some() || self.dry_run
    }

    /// Whether the decision is part of what a scan decided for its group as a whole.
    pub fn is_scan_result(&self) -> bool {
        (self.is_change() && !matches!(&*self.action, "evict" | "delete_pod"))
            || (self.is_hold() && self.node.is_none())
    }

    /// Whether the decision says why one node is kept, and nothing of its group.
    pub fn is_node_hold(&self) -> bool {
        self.is_hold() && self.node.is_some()
    }

    /// The pod that the decision evicts or deletes.
    pub fn eviction(&self) -> Option<Eviction> {
        let is_about_a_pod = matches!(&*self.action, "evict" | "delete_pod");
        is_about_a_pod
            .then(|| serde_json::from_str::<Action>(&self.request).ok()?.eviction().cloned())?
    }

    /// The daemon that the decision is about, as `namespace/name`.
    pub fn daemon(&self) -> Option<String> {
        self.group.is_none().then(|| self.named("daemon"))?
    }

    /// The name that the reason's numbers have under `key`, such as `pod`.
    pub(crate) fn named(&self, key: &str) -> Option<String> {
        let numbers: Value = serde_json::from_str(&self.numbers).ok()?;
        numbers[key].as_str().map(str::to_owned)
    }

    /// Such as `would taint web-1`, or `scale +3`.
    pub fn summary(&self) -> String {
        let would = if self.dry_run { "would " } else { "" };
        let pod = self.eviction().map(|eviction| eviction.pod().to_string());
        let target = pod.or(self.node.clone()).or(self.by.map(|by| format!("{by:+}")));
        format!("{would}{}{}", self.action, target.map_or(String::new(), |t| format!(" {t}")))
    }

    /// Whether the decisions are equal in all but wording, which a later version may improve.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.id, &self.group, &self.reason) == (other.id, &other.group, &other.reason)
            && self.has_same_action(other)
            && means_the_same(&self.numbers, &other.numbers)
    }

    pub(crate) fn has_same_action(&self, other: &Self) -> bool {
        self.dry_run == other.dry_run && means_the_same(&self.request, &other.request)
    }
}

/// The keys under which actions and reasons hold messages.
const MESSAGE_KEYS: [&str; 6] = ["cause", "deed", "detail", "instead", "lacks", "message"];

/// Compares two pieces of JSON, apart from the wording of messages and from fields that are null.
/// A decision that was stored before an optional field was added does not have that field.
fn means_the_same(one: &str, other: &str) -> bool {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(fields) => fields.retain(|key, field| {
                strip(field);
                // A single word, such as `CrashLoopBackOff`, is a code.
                if MESSAGE_KEYS.contains(&&**key)
                    && field.as_str().is_some_and(|text| text.contains(' '))
                {
                    *field = "a message".into();
                }
                !field.is_null()
            }),
            _ => {}
        }
    }
    let stripped = |text| {
        let mut value = serde_json::from_str(text).ok()?;
        strip(&mut value);
        Some(value)
    };
    one == other || stripped(one).is_some_and(|one| Some(one) == stripped(other))
}

/// Such as `taint web-1: cpu requests are ...`.
impl fmt::Display for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.summary(), self.why)
    }
}
