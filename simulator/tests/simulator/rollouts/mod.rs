//! Daemon `agent` goes from image v1 to v2, which is applied at 10m.

mod canaries;
mod properties;
mod updates;
mod with_scaling;

use ebbtide_engine::model::{DaemonStatus, Name};
use ebbtide_engine::{Decision, Engine, Event, Now};
use ebbtide_simulator::{ActionLine, Observer, Report, RolloutReport, simulate};

use crate::kit::load;

const APPLIED: f64 = 600.0;
const CRASHING: &str = "images: {v2: {crash_after: 5s}}";
const TOLERANT: &str = "tolerations: [{operator: Exists}]";

/// Each field is YAML pairs.
#[derive(Clone, Copy, Default)]
struct Agent<'a> {
    strategy: &'a str,
    annotations: &'a str,
    pod: &'a str,
    resources: &'a str,
}

impl Agent<'_> {
    fn at(self, image: &str) -> String {
        let Self { strategy, annotations, pod, resources } = self;
        format!(
            "{{kind: ExtendedDaemonSet, metadata: {{name: agent, annotations: {{{annotations}}}}},
               spec: {{strategy: {{{strategy}}}, template: {{spec: {{containers: [{{name: main, image: {image}, resources: {{{resources}}}}}], {pod}}}}}}}}}"
        )
    }

    /// The keys `cluster` and `timeline`, with more entries for the second.
    fn upgrade(self, entries: &str) -> String {
        self.upgrade_to(self, entries)
    }

    fn upgrade_to(self, new: Self, entries: &str) -> String {
        format!(
            "cluster: [{}]\ntimeline: [{{at: 10m, apply: {}}}, {entries}]",
            self.at("v1"),
            new.at("v2")
        )
    }
}

fn agent(strategy: &str) -> Agent<'_> {
    Agent { strategy, ..Agent::default() }
}

fn command(at: &str, verb: &str) -> String {
    format!("{{at: {at}, rollout: {{daemon: agent, do: {verb}}}}}")
}

#[derive(Default)]
struct Story {
    report: Report,
    transcript: Vec<ActionLine>,
    /// Each status that the controller saw, with its second.
    statuses: Vec<(f64, DaemonStatus)>,
    engine: Engine,
}

impl Observer for Story {
    fn wants_actions(&self) -> bool {
        true
    }

    fn action(&mut self, line: ActionLine) {
        self.transcript.push(line);
    }

    fn wants_events(&self) -> bool {
        true
    }

    fn event(&mut self, now: Now, event: &Event, _: &[Decision], engine: &Engine) {
        self.engine.handle(now, event.clone());
        let status = engine.cluster().daemon("default/agent").map(|daemon| &daemon.status);
        if let Some(status) =
            status.filter(|&new| self.statuses.last().is_none_or(|(_, old)| old != new))
        {
            self.statuses.push((now.instant.millis() as f64 / 1000.0, status.clone()));
        }
    }
}

fn tell(parts: &[&str], jobs: &str) -> Story {
    let mut story = Story::default();
    story.report = simulate(&load(parts, jobs).unwrap(), &mut story);
    story
}

impl Story {
    fn rollout(&self) -> &RolloutReport {
        self.report.rollouts.last().unwrap()
    }

    /// Since v2 was applied, as the second after that and the node.
    fn lines(&self, is_wanted: impl Fn(&ActionLine) -> bool) -> Vec<(f64, &str)> {
        let lines = self.transcript.iter().filter(|line| line.t >= APPLIED && is_wanted(line));
        lines.map(|line| (line.t - APPLIED, line.node.as_deref().unwrap_or(""))).collect()
    }

    fn actions(&self, action: &str) -> Vec<(f64, &str)> {
        self.lines(|line| line.action == action)
    }

    fn notes(&self, reason: &str) -> Vec<(f64, &str)> {
        self.lines(|line| line.action == "note" && line.reason == reason)
    }

    fn times(&self, reason: &str) -> Vec<f64> {
        self.notes(reason).into_iter().map(|(time, _)| time).collect()
    }

    fn created(&self, image: &str) -> Vec<(f64, &str)> {
        self.lines(|line| line.image.as_deref() == Some(image))
    }

    fn canaries(&self) -> Vec<&str> {
        self.notes("canary_chosen").into_iter().map(|(_, node)| node).collect()
    }

    /// The states since v2 was applied, each with its reason.
    fn states(&self) -> Vec<String> {
        let statuses = self.statuses.iter().filter(|(time, _)| *time >= APPLIED);
        let mut states = Vec::from_iter(
            statuses.map(|(_, s)| format!("{} {}", s.state, s.reason).trim().to_owned()),
        );
        states.dedup();
        states
    }

    fn revisions(&self) -> Vec<Name> {
        self.engine.cluster().revisions().map(|revision| revision.template.image.clone()).collect()
    }
}
