//! The timeline's `fault`: what goes wrong between the engine and the world.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Name, ObjectKey};
use ebbtide_formats::input::{BadInput, Field};
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

/// The live controller gives up on a call after four minutes, so that none lands later.
const SLOWEST_CALL: Span = Span::from_secs(4 * 60);

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub length: Span,
}

/// A `Feed` of `None` is all of them. A share is of the actions.
#[derive(Clone, Debug)]
pub(crate) enum FaultKind {
    LateEvents(Option<Feed>, Span),
    RepeatedEvents,
    MissedEvents(Option<Feed>),
    Relist(Option<Feed>),
    FailedActions(f64),
    UnansweredActions(f64),
    SlowCloud(Span),
    RefusingCloud,
    ControllerCrash {
        has_journal: bool,
    },
    AgentCrash {
        has_journal: bool,
    },
    ClockJump(Span),
    /// With no name, a node is drawn.
    NodeEdit(Option<Name>, NodeEdit),
}

/// Objects whose changes arrive in order. Between feeds there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Feed {
    Nodes,
    Pods,
    Daemons,
    Others,
}

/// What a person does to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NodeEdit {
    Taint,
    Untaint,
    Close,
    Force,
    Cordon,
    Protect,
}

impl Feed {
    pub(crate) const ALL: [Self; 4] = [Self::Nodes, Self::Pods, Self::Daemons, Self::Others];

    pub(crate) fn of(key: &ObjectKey) -> Self {
        match key {
            ObjectKey::Node(_) => Self::Nodes,
            ObjectKey::Pod(_) => Self::Pods,
            ObjectKey::Daemon(_) | ObjectKey::Revision(_) | ObjectKey::Setting(_) => Self::Daemons,
            _ => Self::Others,
        }
    }

    pub(crate) fn each(of: Option<Self>) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |&feed| of.is_none_or(|of| of == feed))
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct FaultKeys {
    #[serde(flatten)]
    kind: KindKeys,
    /// How long the fault lasts.
    #[serde(rename = "for")]
    length: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum KindKeys {
    LateEvents {
        of: Option<Feed>,
        #[schemars(range(max = SLOWEST_CALL.millis()))]
        by: Span,
    },
    RepeatedEvents,
    MissedEvents {
        of: Option<Feed>,
    },
    Relist {
        of: Option<Feed>,
    },
    FailedActions(ShareKeys),
    UnansweredActions(ShareKeys),
    SlowCloud {
        #[schemars(range(max = SLOWEST_CALL.millis()))]
        by: Span,
    },
    RefusingCloud,
    ControllerCrash(CrashKeys),
    AgentCrash(CrashKeys),
    ClockJump {
        by: Span,
        #[serde(default)]
        backwards: bool,
    },
    NodeEdit {
        /// The default is a node drawn at random.
        node: Option<Name>,
        r#do: NodeEdit,
    },
}

#[derive(SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
struct ShareKeys {
    /// The share of the actions that meet the fault.
    #[default(1.0)]
    #[schemars(range(max = 1))]
    share: f64,
}

#[derive(SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
struct CrashKeys {
    /// Whether the process still has its journal when it starts again.
    #[default(true)]
    journal: bool,
}

impl FaultKeys {
    pub(super) fn build(self, field: Field<'_>) -> Result<Fault, BadInput> {
        let kind = match self.kind {
            KindKeys::LateEvents { of, by } => FaultKind::LateEvents(of, by),
            KindKeys::RepeatedEvents => FaultKind::RepeatedEvents,
            KindKeys::MissedEvents { of } => FaultKind::MissedEvents(of),
            KindKeys::Relist { of } => FaultKind::Relist(of),
            KindKeys::FailedActions(keys) => FaultKind::FailedActions(keys.share),
            KindKeys::UnansweredActions(keys) => FaultKind::UnansweredActions(keys.share),
            KindKeys::SlowCloud { by } => FaultKind::SlowCloud(by),
            KindKeys::RefusingCloud => FaultKind::RefusingCloud,
            KindKeys::ControllerCrash(keys) => {
                FaultKind::ControllerCrash { has_journal: keys.journal }
            }
            KindKeys::AgentCrash(keys) => FaultKind::AgentCrash { has_journal: keys.journal },
            KindKeys::ClockJump { by, backwards } => {
                FaultKind::ClockJump(if backwards { Span::ZERO - by } else { by })
            }
            KindKeys::NodeEdit { node, r#do } => FaultKind::NodeEdit(node, r#do),
        };
        let may_be_brief = matches!(
            kind,
            FaultKind::Relist(_)
                | FaultKind::ControllerCrash { .. }
                | FaultKind::AgentCrash { .. }
                | FaultKind::NodeEdit(_, NodeEdit::Untaint | NodeEdit::Close | NodeEdit::Force)
        );
        if self.length.is_none() && !may_be_brief {
            return Err(field
                .get("for")
                .expected("how long the fault lasts, such as 90s or 1h30m"));
        }
        Ok(Fault { kind, length: self.length.unwrap_or_default() })
    }
}
