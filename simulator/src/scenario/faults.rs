//! The timeline's `fault`: what goes wrong between the engine and the world.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Name, ObjectKey};
use ebbtide_formats::input::{BadInput, Field};

use super::{delay, span};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feed {
    Nodes,
    Pods,
    Daemons,
    Others,
}

/// What a person does to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeEdit {
    Taint,
    Untaint,
    Close,
    Force,
    Cordon,
    Protect,
}

impl Feed {
    pub(crate) const ALL: [(&str, Self); 4] = [
        ("nodes", Self::Nodes),
        ("pods", Self::Pods),
        ("daemons", Self::Daemons),
        ("others", Self::Others),
    ];

    pub(crate) fn of(key: &ObjectKey) -> Self {
        match key {
            ObjectKey::Node(_) => Self::Nodes,
            ObjectKey::Pod(_) => Self::Pods,
            ObjectKey::Daemon(_) | ObjectKey::Revision(_) | ObjectKey::Setting(_) => Self::Daemons,
            _ => Self::Others,
        }
    }

    pub(crate) fn each(of: Option<Self>) -> impl Iterator<Item = Self> {
        Self::ALL
            .into_iter()
            .map(|(_, feed)| feed)
            .filter(move |&feed| of.is_none_or(|of| of == feed))
    }
}

type Reader = fn(Field<'_>) -> Result<FaultKind, BadInput>;

/// Each kind with its keys beside `kind` and `for`.
const KINDS: [(&str, (&[&str], Reader)); 12] = [
    ("late_events", (&["of", "by"], |f| Ok(FaultKind::LateEvents(feed(f)?, lateness(f)?)))),
    ("repeated_events", (&[], |_| Ok(FaultKind::RepeatedEvents))),
    ("missed_events", (&["of"], |f| feed(f).map(FaultKind::MissedEvents))),
    ("relist", (&["of"], |f| feed(f).map(FaultKind::Relist))),
    ("failed_actions", (&["share"], |f| share(f).map(FaultKind::FailedActions))),
    ("unanswered_actions", (&["share"], |f| share(f).map(FaultKind::UnansweredActions))),
    ("slow_cloud", (&["by"], |f| lateness(f).map(FaultKind::SlowCloud))),
    ("refusing_cloud", (&[], |_| Ok(FaultKind::RefusingCloud))),
    (
        "controller_crash",
        (&["journal"], |f| Ok(FaultKind::ControllerCrash { has_journal: journal(f)? })),
    ),
    ("agent_crash", (&["journal"], |f| Ok(FaultKind::AgentCrash { has_journal: journal(f)? }))),
    ("clock_jump", (&["by", "backwards"], clock_jump)),
    ("node_edit", (&["node", "do"], node_edit)),
];

impl Fault {
    pub(super) fn read(field: Field<'_>) -> Result<Self, BadInput> {
        let (keys, read) = field.map()?.get("kind").choice(&KINDS)?;
        field.only(&[&["kind", "for"], keys].concat())?;
        let kind = read(field)?;
        let may_be_brief = matches!(
            kind,
            FaultKind::Relist(_)
                | FaultKind::ControllerCrash { .. }
                | FaultKind::AgentCrash { .. }
                | FaultKind::NodeEdit(_, NodeEdit::Untaint | NodeEdit::Close | NodeEdit::Force)
        );
        let length = if may_be_brief { delay } else { span }(field.get("for"))?;
        Ok(Self { kind, length })
    }
}

fn feed(fault: Field<'_>) -> Result<Option<Feed>, BadInput> {
    fault.get("of").optional(|of| of.choice(&Feed::ALL))
}

fn lateness(fault: Field<'_>) -> Result<Span, BadInput> {
    let by = fault.get("by");
    let too_long = || by.expected(format_args!("at most {SLOWEST_CALL}"));
    Some(span(by)?).filter(|&by| by <= SLOWEST_CALL).ok_or_else(too_long)
}

fn share(fault: Field<'_>) -> Result<f64, BadInput> {
    fault.get("share").or(1.0, |share| share.number(0.0..=1.0))
}

fn journal(fault: Field<'_>) -> Result<bool, BadInput> {
    fault.get("journal").or(true, Field::flag)
}

fn clock_jump(fault: Field<'_>) -> Result<FaultKind, BadInput> {
    let (by, is_backwards) =
        (span(fault.get("by"))?, fault.get("backwards").or(false, Field::flag)?);
    Ok(FaultKind::ClockJump(if is_backwards { Span::ZERO - by } else { by }))
}

fn node_edit(fault: Field<'_>) -> Result<FaultKind, BadInput> {
    let edit = fault.get("do").choice(&[
        ("taint", NodeEdit::Taint),
        ("untaint", NodeEdit::Untaint),
        ("close", NodeEdit::Close),
        ("force", NodeEdit::Force),
        ("cordon", NodeEdit::Cordon),
        ("protect", NodeEdit::Protect),
    ])?;
    Ok(FaultKind::NodeEdit(fault.get("node").optional(Field::name)?.map(Name::from), edit))
}
