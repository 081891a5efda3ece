//! The files that earlier builds wrote. `../golden/README.md` says how each was made.

use std::path::{Path, PathBuf};

use ebbtide_engine::model::Object;
use ebbtide_engine::{Config, Engine, Event};
use ebbtide_journal::replay::{Range, verify, write_recording};
use ebbtide_journal::{Entry, History, Keeper, Recorded};

use crate::kit::*;

#[test]
fn version_1_opens_whole() {
    let (recording, journal) =
        (read_whole(&golden("v1.recording")), read_whole(&golden("v1.journal")));
    assert_eq!(recording, journal);
    assert_eq!(recording.len(), 109);

    let decisions = recording.iter().flat_map(|entry| {
        if let Entry::Event { decisions, .. } = entry { &decisions[..] } else { &[] }
    });
    let requests: Vec<String> =
        decisions.filter(|decision| decision.id.is_some()).map(ToString::to_string).collect();
    // A stored decision keeps the wording of the build that made it.
    assert_eq!(
        requests[0],
        "scale +2: cpu requests are 8 of 4 (200.0%), over 70%: 2 more wanted beside 1 node"
    );
    assert_eq!(requests.len(), 7);

    let job = events_of(recording).into_iter().find_map(|(_, event)| match event {
        Event::Seen(Object::Pod(pod)) if pod.name == "build-4" && pod.node.is_some() => Some(pod),
        _ => None,
    });
    let (job, rules) = job.map(|job| (job.clone(), job.shape.rules.clone())).unwrap();
    assert_eq!(
        (job.shape.requests.get("nvidia.com/gpu"), job.labels.get("app")),
        (1, Some(&"build".into()))
    );
    assert_eq!(
        (rules.priority, rules.volumes.len(), rules.spread[0].max_skew, rules.anti_affinity.len()),
        (5, 1, 3, 1)
    );
}

#[test]
fn a_version_1_checkpoint_restores_the_engines_memory() {
    let Entry::Checkpoint { state, .. } = read_whole(&golden("v1-midway.recording")).remove(0)
    else {
        panic!("no checkpoint")
    };
    let group = Engine::restore(*state).groups().remove(0);
    assert_eq!((group.untainted, group.launching, group.pods, group.pending_pods), (1, 2, 4, 2));
}

#[test]
fn version_1_holds_drains_budgets_and_notices() {
    let entries = read_whole(&golden("v1-leaving.recording"));
    let Entry::Checkpoint { state, now, .. } = entries[0].clone() else { panic!("no checkpoint") };
    let engine = Engine::restore(*state);
    let drain = engine.removals(now.instant).underway.remove(0);
    assert_eq!((&*drain.node, drain.stage), ("m-1", Some("evicting")));
    assert_eq!(
        drain.waiting_for[0].error.as_deref(),
        Some("disruption budget default/web allows no eviction")
    );
    let web = engine.cluster().pods().find(|pod| pod.name == "web-1").unwrap();
    assert!(web.ready && web.started.is_some() && engine.cluster().budgets_of(web).count() == 1);
    assert_eq!(web.shape.rules.eviction.grace.millis(), 45_000);

    let notices = events_of(entries).into_iter().filter_map(|(_, event)| match event {
        Event::Seen(Object::Node(node)) => {
            node.notices.first().map(|notice| (notice.kind.code(), notice.drained))
        }
        _ => None,
    });
    assert_eq!(Vec::from_iter(notices), [("preemption", false), ("preemption", true)]);
}

#[test]
fn version_1_holds_rollouts_and_packing() {
    let entries = read_whole(&golden("v1-packing.recording"));
    let Entry::Checkpoint { state, .. } = entries[0].clone() else { panic!("no checkpoint") };
    let engine = Engine::restore(*state);
    let packing = engine.config().groups[0].packing().unwrap();
    assert_eq!((packing.headroom.pods, packing.schedules[0].min), (1, Some(3)));

    let (mut canaries, mut schedules) = (Vec::new(), Vec::new());
    for (_, event) in events_of(entries) {
        match event {
            Event::Seen(Object::Daemon(daemon)) => canaries.push(daemon.status.canary.clone()),
            Event::Schedules(names) => schedules.push(names),
            _ => {}
        }
    }
    assert!(canaries[0].as_ref().is_some_and(|name| name.starts_with("agent-2fqn")));
    assert_eq!(schedules, [vec!["ci/early"], vec![]]);
}

fn histories() -> Vec<PathBuf> {
    let folders = ["v1-fb0c5e0", "v1-d3ace3b", "v2"].map(|name| golden(name).read_dir().unwrap());
    let paths = Vec::from_iter(folders.into_iter().flatten().map(|entry| entry.unwrap().path()));
    assert!(paths.len() > 30, "{paths:?}");
    paths
}

fn version_of(file: &Path) -> u8 {
    std::fs::read(file).unwrap()[8]
}

fn assert_verifies(path: &Path) {
    let mut warnings = Vec::new();
    let history = History::open(path, &mut warnings).unwrap();
    let result = verify(&history, Range::default(), &mut warnings).unwrap();
    assert_eq!((result.diverged, warnings), (0, Vec::new()), "{path:?}: {result}");
    assert_eq!(result.events, events_of(read_whole(path)).len() as u64);
}

fn has_a_packing_group(path: &Path) -> bool {
    let packs = |config: &Config| config.groups.iter().any(|group| group.packing().is_some());
    read_whole(path).into_iter().any(|entry| match entry {
        Entry::Checkpoint { state, .. } => packs(Engine::restore(*state).config()),
        Entry::Event { event: Event::Config(config), .. } => packs(&config),
        _ => false,
    })
}

/// Most of these begin with a checkpoint from the middle of a run.
#[test]
fn a_restored_engine_makes_the_decisions_that_were_stored() {
    // The builds that wrote version 1 ran packing on fixed timers, and so decided otherwise.
    let (changed, same): (Vec<_>, Vec<_>) = histories()
        .into_iter()
        .partition(|path| !path.starts_with(golden("v2")) && has_a_packing_group(path));
    assert!(same.len() >= 15, "{same:?}");
    for path in same {
        assert_verifies(&path);
    }
    for path in changed {
        let history = History::open(&path, &mut Vec::new()).unwrap();
        let result = verify(&history, Range::default(), &mut Vec::new()).unwrap();
        assert_eq!(result.events, events_of(read_whole(&path)).len() as u64);
    }
}

#[test]
fn an_export_has_the_same_entries_in_the_current_version() {
    for path in histories() {
        let history = History::open(&path, &mut Vec::new()).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        write_recording(&history, Range::default(), &file, &mut Vec::new()).unwrap().unwrap();
        assert_eq!(version_of(file.path()), 2);
        assert!(read_whole(file.path()) == read_whole(&path), "{path:?}");
    }
}

#[test]
fn a_writer_resumes_from_a_version_1_journal_and_adds_version_2_segments() {
    let stopped = golden("v1-fb0c5e0/scenario.journal");
    let folder = tempfile::tempdir().unwrap();
    for file in stopped.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let mut keeper = Keeper::new(folder.path(), u64::MAX);
    let resumed = keeper.check(&mut Vec::new()).unwrap().unwrap();
    let mut engine = resumed.engine;
    keeper.commit_with(resumed.last, || Some(engine.checkpoint())).unwrap();

    // The recording has the whole run, of which the journal has the first five minutes.
    let whole = read_whole(&golden("v1-fb0c5e0/scenario.recording"));
    for entry in &whole[1 + events_of(read_whole(&stopped)).len()..] {
        let Entry::Event { now, event, decisions: stored } = entry else { panic!("{entry:?}") };
        let decisions = engine.handle(*now, event.clone());
        let agrees = |(new, stored)| Recorded::from(new).agrees_with(stored);
        assert!(decisions.len() == stored.len() && decisions.iter().zip(stored).all(agrees));
        keeper.record(*now, event, &decisions);
    }
    keeper.close().unwrap();

    let versions = Vec::from_iter(segments(folder.path()).iter().map(|path| version_of(path)));
    assert_eq!(versions, [1, 1, 1, 2]);
    assert_eq!(events_of(read_whole(folder.path())), events_of(whole));
    assert_verifies(folder.path());
}

#[test]
fn decisions_agree_if_only_a_message_was_reworded() {
    let entries = read_whole(&golden("v1.recording"));
    let Entry::Event { decisions, .. } = entries.last().unwrap() else { panic!("no event") };
    let with = |numbers: &str| {
        let mut decision = decisions[0].clone();
        decision.numbers = numbers.to_owned();
        decision
    };
    let stored = with(r#"{"cause": "no room", "pod": "a/b", "pods": 2}"#);
    for (numbers, agrees) in [
        (r#"{"cause": "no free capacity", "pod": "a/b", "pods": 2}"#, true),
        (r#"{"cause": "no room", "pod": "a/b", "pods": 2, "added": null}"#, true),
        (r#"{"cause": "no room", "pod": "a/c", "pods": 2}"#, false),
        (r#"{"cause": "no room", "pod": "a/b", "pods": 3}"#, false),
        (r#"{"cause": "Evicted", "pod": "a/b", "pods": 2}"#, false),
        (r#"{"cause": null, "pod": "a/b", "pods": 2}"#, false),
    ] {
        assert_eq!(with(numbers).agrees_with(&stored), agrees, "{numbers}");
    }
}
