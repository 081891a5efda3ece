use ebbtide_engine::{Event, GroupConfig};

use super::timeline::{Explainer, ReplayState, Timeline};

pub(super) struct GroupExplainer {
    name: String,
    config: Option<GroupConfig>,
    has_begun: bool,
}

impl GroupExplainer {
    pub(super) fn of(name: &str) -> Self {
        Self { name: name.to_owned(), config: None, has_begun: false }
    }
}

impl Explainer for GroupExplainer {
    fn step(&mut self, replay: &ReplayState<'_>, event: Option<&Event>, timeline: &mut Timeline) {
        if matches!(event, None | Some(Event::Config(_))) {
            let config =
                replay.engine.config().groups.iter().find(|group| group.name == *self.name);
            let change = match (&self.config, config) {
                (None, Some(_)) if event.is_none() && !self.has_begun => {
                    Some("the history shown begins here")
                }
                (None, Some(_)) => Some("added to the config"),
                (Some(_), None) => Some("removed from the config"),
                (old, new) => (old.as_ref() != new).then_some("its config changed"),
            };
            if let Some(change) = change {
                timeline.add(replay.time, change.to_owned());
            }
            self.config = config.cloned();
            self.has_begun |= config.is_some();
        }
        let own =
            replay.decisions.iter().filter(|decision| decision.group.as_ref() == Some(&self.name));
        timeline.add_decisions(
            replay.time,
            own.filter(|decision| !decision.is_node_hold() && decision.eviction().is_none()),
            false,
        );
    }

    fn summary(&self, replay: &ReplayState<'_>) -> Option<Vec<String>> {
        let Some(status) =
            replay.engine.groups().into_iter().find(|group| group.name == *self.name)
        else {
            return self.has_begun.then(|| vec!["It is no longer in the config.".to_owned()]);
        };
        Some(
            [status.to_string(), status.usage.to_string()]
                .into_iter()
                .chain(status.learned.map(|learned| format!("Learned: {learned}")))
                .chain(replay.last.lines(&self.name))
                .collect(),
        )
    }
}
