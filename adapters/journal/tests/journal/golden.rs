use ebbtide_engine::model::Object;
use ebbtide_engine::{Engine, Event};
use ebbtide_journal::Entry;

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
