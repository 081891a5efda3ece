use ebbtide_engine::{Event, GroupConfig};

use super::{Narrator, Scene, Story};

pub(super) struct GroupStory {
    name: String,
    config: Option<GroupConfig>,
    has_begun: bool,
}

impl GroupStory {
    pub(super) fn of(name: &str) -> Self {
        Self { name: name.to_owned(), config: None, has_begun: false }
    }
}

impl Narrator for GroupStory {
    fn step(&mut self, scene: &Scene<'_>, event: Option<&Event>, story: &mut Story) {
        if matches!(event, None | Some(Event::Config(_))) {
            let config = scene.engine.config().groups.iter().find(|group| group.name == *self.name);
            let change = match (&self.config, config) {
                (None, Some(_)) if event.is_none() && !self.has_begun => {
                    Some("what is shown begins here")
                }
                (None, Some(_)) => Some("added to the config"),
                (Some(_), None) => Some("taken out of the config"),
                (old, new) => (old.as_ref() != new).then_some("its config changed"),
            };
            change.into_iter().for_each(|change| story.tell(scene.time, change.to_owned()));
            (self.config, self.has_begun) = (config.cloned(), self.has_begun || config.is_some());
        }
        let own =
            scene.decisions.iter().filter(|decision| decision.group.as_ref() == Some(&self.name));
        story.tell_decisions(
            scene.time,
            own.filter(|decision| !decision.is_node_hold() && decision.eviction().is_none()),
            false,
        );
    }

    fn summary(&self, scene: &Scene<'_>) -> Option<Vec<String>> {
        let Some(status) = scene.engine.groups().into_iter().find(|group| group.name == *self.name)
        else {
            return self.has_begun.then(|| vec!["It is no longer in the config.".to_owned()]);
        };
        Some(
            [status.to_string(), status.usage.to_string()]
                .into_iter()
                .chain(scene.last.lines(&self.name))
                .collect(),
        )
    }
}
