//! What a person can tell a rollout to do, on the command line or in a scenario's timeline.

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Condition, Daemon, Revision, RevisionStatus, Switches};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{CANARY_PAUSED, CANARY_SWITCHES, CANARY_UNPAUSED, CANARY_VALID, FROZEN, PAUSED};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verb {
    Validate,
    Pause,
    Unpause,
    Fail,
    PauseRollingUpdate,
    UnpauseRollingUpdate,
    #[serde(rename = "freeze-rollout")]
    Freeze,
    #[serde(rename = "unfreeze-rollout")]
    Unfreeze,
}

/// A merge patch for a daemon's annotations, once no canary runs.
pub fn cleared_switches() -> Value {
    Map::from_iter(CANARY_SWITCHES.map(|key| (key.to_owned(), Value::Null))).into()
}

impl Verb {
    /// Why the daemon cannot take this command now, if it cannot.
    pub fn objection(self, daemon: &Daemon) -> Option<&'static str> {
        let is_for_a_canary =
            matches!(self, Self::Validate | Self::Pause | Self::Unpause | Self::Fail);
        match (is_for_a_canary, daemon.status.canary.is_some()) {
            (true, false) => Some("it has no canary running"),
            (false, true) => Some("it has a canary running; pause, fail or validate that"),
            _ => None,
        }
    }

    /// A merge patch for the daemon's annotations. [`Self::Fail`] has none.
    pub fn annotations(self, daemon: &Daemon) -> Value {
        let is = |verb| (self == verb).to_string();
        match self {
            Self::Validate => json!({CANARY_VALID: daemon.status.canary}),
            Self::Pause | Self::Unpause => {
                json!({CANARY_PAUSED: is(Self::Pause), CANARY_UNPAUSED: is(Self::Unpause)})
            }
            Self::PauseRollingUpdate | Self::UnpauseRollingUpdate => {
                json!({PAUSED: is(Self::PauseRollingUpdate)})
            }
            Self::Freeze | Self::Unfreeze => json!({FROZEN: is(Self::Freeze)}),
            Self::Fail => json!({}),
        }
    }

    /// What the daemon's annotations say once they are patched.
    pub fn switches(self, daemon: &Daemon) -> Switches {
        let mut switches = daemon.switches.clone();
        match self {
            Self::Validate => switches.valid.clone_from(&daemon.status.canary),
            Self::Pause | Self::Unpause => {
                switches.canary_paused = (self == Self::Pause).then(|| "Unknown".into());
                (switches.canary_unpaused, switches.speak_of_a_canary) =
                    (self == Self::Unpause, true);
            }
            Self::PauseRollingUpdate | Self::UnpauseRollingUpdate => {
                switches.paused = self == Self::PauseRollingUpdate
            }
            Self::Freeze | Self::Unfreeze => switches.frozen = self == Self::Freeze,
            Self::Fail => {}
        }
        switches
    }

    /// The status that [`Self::Fail`] gives the canary's revision.
    pub fn failed_status(revision: &Revision, now: WallTime) -> RevisionStatus {
        let mut status = revision.status.clone();
        status.conditions.set(
            Condition::CANARY_FAILED,
            Some(("Manually failed", "it was failed by hand")),
            now,
        );
        status
    }
}
