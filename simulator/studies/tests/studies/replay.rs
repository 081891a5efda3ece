//! What the commands' tests cannot set up: changed decisions, and histories of many segments.

use std::path::Path;

use ebbtide_engine::{Decision, Engine, Event, Now};
use ebbtide_journal::replay::{Range, Topic, explain, verify};
use ebbtide_journal::{History, Journal, Recording};
use ebbtide_simulator::{Observer, Scenario, simulate};

#[derive(Default)]
struct Steps(Vec<(Now, Event, Vec<Decision>)>);

impl Observer for Steps {
    fn wants_events(&self) -> bool {
        true
    }

    fn event(&mut self, now: Now, event: &Event, decisions: &[Decision], _: &Engine) {
        self.0.push((now, event.clone(), decisions.to_vec()));
    }
}

fn steps(scenario: &str) -> Vec<(Now, Event, Vec<Decision>)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scenarios").join(scenario);
    let mut steps = Steps::default();
    simulate(&Scenario::load(&path, &[], &mut Vec::new()).unwrap(), &mut steps);
    steps.0
}

fn recording(steps: &[(Now, Event, Vec<Decision>)], version: &str, path: &Path) -> History {
    let mut recording = Recording::begin_as(
        std::fs::File::create(path).unwrap(),
        steps[0].0,
        &Engine::default(),
        version,
    )
    .unwrap();
    steps
        .iter()
        .for_each(|(now, event, decisions)| recording.record(*now, event, decisions).unwrap());
    recording.finish().unwrap();
    History::open(path, &mut Vec::new()).unwrap()
}

#[test]
fn a_changed_decision_is_found_and_attributed_to_a_bug_or_to_the_version() {
    let mut steps = steps("hard-deadline.yaml");
    let folder = tempfile::tempdir().unwrap();
    let scale_up =
        steps.iter_mut().find(|step| step.2.iter().any(|decision| decision.id.is_some())).unwrap();
    scale_up.2.retain(|decision| decision.id.is_none());
    for (version, verdict) in [
        (ebbtide_journal::ENGINE_VERSION, "this is a bug"),
        // Another build of this release.
        (env!("CARGO_PKG_VERSION"), "the engine may have changed"),
    ] {
        let result = verify(
            &recording(&steps, version, &folder.path().join("r")),
            Range::default(),
            &mut Vec::new(),
        )
        .unwrap();
        let text = result.to_string();
        assert_eq!((result.events, result.diverged), (steps.len() as u64, 1));
        assert!(
            text.contains("00:03:00Z:\n  recorded: nothing\n  replayed:\n    batch: scale +1")
                && text.contains(verdict),
            "{text}"
        );
    }
}

#[test]
fn a_journal_of_many_segments_verifies_and_explains_the_same_as_a_recording() {
    for (scenario, node, pod) in [
        ("burst-at-maximum.yaml", "ci-nodes-11", "default/release-850"),
        ("volume-slots.yaml", "test-nodes-2", "default/test-13"),
    ] {
        let steps = steps(scenario);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("j");
        let mut engine = Engine::default();
        for part in steps.chunks(steps.len() / 25) {
            let (mut journal, _) = Journal::open(&path, 1 << 30, &mut Vec::new()).unwrap();
            journal.commit(part[0].0, &engine).unwrap();
            for (now, event, decisions) in part {
                engine.handle(*now, event.clone());
                journal.record(*now, event, decisions);
            }
            journal.commit(part[part.len() - 1].0, &engine).unwrap();
        }
        let journal = History::open(&path, &mut Vec::new()).unwrap();
        let whole = recording(&steps, "0", &folder.path().join("r"));
        let verified = verify(&journal, Range::default(), &mut Vec::new()).unwrap();
        assert_eq!((verified.events, verified.diverged), (steps.len() as u64, 0));
        for topic in [Topic::Node(node.into()), Topic::Pod(pod.into())] {
            let [in_parts, at_once] = [&journal, &whole]
                .map(|history| explain(history, &topic, None, &mut Vec::new()).unwrap());
            assert!(at_once.history.len() > 3);
            assert_eq!(in_parts, at_once);
        }
    }
}
