//! Removals and notices, as `status` and `explain` show them.

use std::fmt;

use ebbtide_engine::model::{Announcement, Name, NoticeKind, Urgency};
use ebbtide_engine::{Engine, Now, PodResult, RemovalResult, Span, Underway, Verdict};
use serde::Serialize;

use crate::replay::time::rfc3339;

const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RemovalStatus {
    pub notices: Vec<NoticeLine>,
    pub underway: Vec<RemovalLine>,
    /// Each node's latest result within the last hour.
    pub results: Vec<ResultLine>,
    /// `namespace/name` of the evicted pods that still count as demand.
    pub awaiting_replacement: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NoticeLine {
    pub node: Name,
    pub source: Name,
    pub kind: NoticeKind,
    pub urgency: Urgency,
    pub deadline: Option<String>,
    pub drained: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RemovalLine {
    pub node: Name,
    pub group: Option<Name>,
    pub since: String,
    /// `empty`, or how far its drain has come.
    pub stage: &'static str,
    pub left_ms: Option<Span>,
    pub waiting_for: Vec<PodResult>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ResultLine {
    pub node: Name,
    pub group: Option<Name>,
    pub time: String,
    pub result: Verdict,
    pub cause: Option<Name>,
    pub pods: Vec<PodResult>,
}

impl RemovalStatus {
    pub(crate) fn of(engine: &Engine, now: Now) -> Self {
        let removals = engine.removals(now.instant);
        let notices = engine.cluster().nodes().flat_map(|(_, view)| {
            view.node().notices.iter().cloned().map(
                |Announcement { source, kind, urgency, deadline, drained, .. }| NoticeLine {
                    node: view.node().name.clone(),
                    source,
                    kind,
                    urgency,
                    deadline: deadline.map(rfc3339),
                    drained,
                },
            )
        });
        let removal = |Underway { node, group, since, stage, left, waiting_for, .. }| RemovalLine {
            node,
            group,
            since: rfc3339(since),
            stage: stage.unwrap_or("empty"),
            left_ms: left,
            waiting_for,
        };
        let result = |RemovalResult { node, group, time, verdict, cause, pods, .. }| ResultLine {
            node,
            group,
            time: rfc3339(time),
            result: verdict,
            cause,
            pods: pods.into_values().collect(),
        };
        let unreplaced = removals.evictions.iter().filter(|e| !e.replaced && e.pod.owner.is_some());
        Self {
            notices: notices.collect(),
            awaiting_replacement: unreplaced
                .filter(|_| engine.config().agent.is_none())
                .map(|e| e.pod.full_name())
                .collect(),
            underway: removals.underway.into_iter().map(removal).collect(),
            results: removals.results.into_iter().map(result).collect(),
        }
    }

    /// The lines about one node, without its name.
    pub(crate) fn lines_about(&self, node: &str) -> Vec<String> {
        let notices = self
            .notices
            .iter()
            .filter(|line| line.node == node)
            .map(|line| format!("Notice: {line}"));
        let underway = self
            .underway
            .iter()
            .filter(|line| line.node == node)
            .map(|line| format!("Removal: {line}"));
        let results = self
            .results
            .iter()
            .filter(|line| line.node == node)
            .map(|line| format!("Last result: {line}"));
        notices.chain(underway).chain(results).collect()
    }
}

fn write_pods<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    pods: impl Iterator<Item = &'a PodResult>,
) -> fmt::Result {
    let named = |pod: &PodResult| {
        pod.error.as_ref().map_or(pod.pod.to_string(), |error| format!("{} ({error})", pod.pod))
    };
    let mut pods: Vec<String> = pods.map(named).collect();
    pods.sort();
    match pods.len() {
        0 => Ok(()),
        1..=MAX_NAMED => write!(f, "; {title} {}", pods.join(", ")),
        count => {
            write!(f, "; {title} {} and {} more", pods[..MAX_NAMED].join(", "), count - MAX_NAMED)
        }
    }
}

impl fmt::Display for NoticeLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}, {}", self.kind.code(), self.source, self.urgency.code())?;
        self.deadline.as_ref().map_or(Ok(()), |deadline| write!(f, ", due at {deadline}"))?;
        f.write_str(if self.drained { "; drained" } else { "" })
    }
}

impl fmt::Display for RemovalLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, started at {}", self.stage, self.since)?;
        self.left_ms.map_or(Ok(()), |left| write!(f, ", ends within {left}"))?;
        write_pods(f, "waiting for", self.waiting_for.iter())
    }
}

impl fmt::Display for ResultLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.result.code(), self.time)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))?;
        write_pods(f, "still there:", self.pods.iter().filter(|pod| pod.timed_out))
    }
}

impl fmt::Display for RemovalStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let newest = &self.results[self.results.len().saturating_sub(MAX_NAMED)..];
        let sections: [(&str, Vec<String>); 3] = [
            ("Notices", self.notices.iter().map(|line| format!("{}: {line}", line.node)).collect()),
            (
                "Being removed",
                self.underway.iter().map(|line| format!("{}: {line}", line.node)).collect(),
            ),
            (
                "Latest results",
                newest.iter().map(|line| format!("{}: {line}", line.node)).collect(),
            ),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(f, "\n{title}:")?;
            lines.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        match self.awaiting_replacement.len() {
            0 => Ok(()),
            count => writeln!(f, "\nEvicted pods that await a replacement: {count}"),
        }
    }
}
