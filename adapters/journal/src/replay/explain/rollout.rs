use ebbtide_engine::Event;
use ebbtide_engine::model::{Condition, Name, Object};

use super::timeline::{Explainer, ReplayState, Timeline};
use crate::Recorded;

pub(super) struct RolloutExplainer {
    /// `namespace/name`.
    key: String,
    /// The hash of the daemon's template, as last seen.
    template: Option<Name>,
    has_begun: bool,
}

impl RolloutExplainer {
    pub(super) fn of(key: &str) -> Self {
        Self { key: key.to_owned(), template: None, has_begun: false }
    }

    /// Each pod of a large rollout has two decisions, which would drown the rest. Those are shown
    /// by `explain node`.
    fn is_shown(&self, decision: &Recorded) -> bool {
        let is_routine = matches!(
            &*decision.reason,
            "upkeep"
                | "node_lacks_pod"
                | "outdated"
                | "outdated_and_unready"
                | "driver_guarded"
                | "driver_known"
        );
        !is_routine && decision.daemon().as_ref() == Some(&self.key)
    }
}

impl Explainer for RolloutExplainer {
    fn step(&mut self, replay: &ReplayState<'_>, event: Option<&Event>, timeline: &mut Timeline) {
        if matches!(event, None | Some(Event::Seen(Object::Daemon(_)) | Event::Gone(_))) {
            let template = replay.engine.cluster().daemon(&self.key).map(|daemon| &daemon.template);
            if template.map(|template| &template.hash) != self.template.as_ref() {
                let what = template.map(|new| {
                    format!("its template has image {} and hash {}", new.image, new.hash)
                });
                timeline.add(replay.time, what.unwrap_or_else(|| "it was deleted".to_owned()));
                self.template = template.map(|template| template.hash.clone());
                self.has_begun = true;
            }
        }
        timeline.add_decisions(
            replay.time,
            replay.decisions.iter().filter(|d| self.is_shown(d)),
            false,
        );
    }

    fn summary(&self, replay: &ReplayState<'_>) -> Option<Vec<String>> {
        let cluster = replay.engine.cluster();
        let Some(daemon) = cluster.daemon(&self.key) else {
            return self.has_begun.then(|| vec!["It has been deleted.".to_owned()]);
        };
        let status = &daemon.status;
        let counts = status.counts;
        let mut lines = vec![format!(
            "{}: {} of {} nodes have a Ready pod, and {} are up to date.",
            if status.state.is_empty() { "No status yet" } else { &status.state },
            counts.ready,
            counts.desired,
            status.up_to_date
        )];
        lines.extend(cluster.revisions_of(daemon).map(|revision| {
            let (name, image, own) =
                (&revision.meta.name, &revision.template.image, &revision.status);
            let role = if own.role == "unknown" { "inactive" } else { &own.role };
            format!(
                "{name} ({role}) has image {image}; pods: {}, Ready: {}.",
                own.counts.current, own.counts.ready
            )
        }));
        if !status.canary_nodes.is_empty() {
            lines.push(format!(
                "Canary nodes: {}.",
                Vec::from_iter(status.canary_nodes.iter().map(|n| &**n)).join(", ")
            ));
        }
        let conditions = &status.conditions;
        let shown = [
            conditions.get(Condition::COMPLETE),
            conditions.holding(Condition::ERROR),
            conditions.holding(Condition::NO_ROOM),
        ];
        lines.extend(shown.into_iter().flatten().map(|condition| {
            let colon = if condition.message.is_empty() { "" } else { ": " };
            format!("{}{colon}{}.", condition.reason, condition.message)
        }));
        lines.dedup();
        Some(lines)
    }
}
