//! A restored engine rebuilds its indexes from nothing, so it also checks the kept ones.

use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_engine::{ActionId, Engine, Event, Outcome};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::story::*;
use crate::threshold::HEALTH;

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn any_event() -> impl Strategy<Value = Event> {
    let nodes = (0..6, 0..6).prop_map(|(number, state)| {
        let plain = node(&format!("n{number}"), &format!("{}m", 5 + 7 * number));
        let node = match state {
            0 => tainted_for(plain, "30s"),
            1 => forced(plain),
            2 => unready(plain, "1h"),
            _ => plain,
        };
        Event::Seen(Object::Node(node.into()))
    });
    let pods = (0..12, 0..9, 0..9).prop_map(|(number, cores, host)| {
        let (name, requests, node) =
            (format!("p{number}"), format!("cpu: {cores}"), format!("n{host}"));
        let pod = match host {
            0 => daemon(&name, &requests, &node),
            1..6 => pod(&name, &requests, &node),
            _ => pod(&name, &requests, ""),
        };
        Event::Seen(Object::Pod(pod.into()))
    });
    let settings = [
        "scale_on_starve: true",
        "dry_mode: true",
        "exclude_tainted_node_pods: true",
        HEALTH,
        "min_nodes: 2",
        "policy: packing",
        "policy: packing, remove_empty_after: 20s, max_node_age: 20m, drain_after: 20s",
        "policy: packing, min_nodes: 1, headroom: {pods: 3, requests: {cpu: 4}}",
        "policy: packing, dry_mode: true",
    ];
    let outcomes = (1..20u64, any::<bool>()).prop_map(|(id, done)| {
        Event::Outcome(
            ActionId(id),
            if done { Outcome::Done } else { Outcome::Failed("no".into()) },
        )
    });
    prop_oneof![
        3 => nodes,
        4 => pods,
        1 => (0..6).prop_map(|number| Event::Gone(ObjectKey::Node(format!("n{number}").into()))),
        2 => (0..12).prop_map(|number| Event::Gone(ObjectKey::Pod(format!("default/p{number}").as_str().into()))),
        1 => prop::sample::select(settings.to_vec()).prop_map(|s| Event::Config(config(s).into())),
        2 => outcomes,
        4 => Just(Event::Timer),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_restored_engine_acts_as_one_that_never_stopped(events in prop::collection::vec(any_event(), 1..80)) {
        let mut story = Story::with_nodes("", 3);
        let mut restored = story.engine.clone();
        for event in events {
            let saved = serde_json::to_string(&restored.checkpoint()).unwrap();
            restored = Engine::restore(serde_json::from_str(&saved).unwrap());
            story.now.instant = story.now.instant + span("20s");
            prop_assert_eq!(restored.handle(story.now, event.clone()), story.tell(event));
            prop_assert_eq!(restored.groups(), story.engine.groups());
        }
        prop_assert_eq!(restored.checkpoint(), story.engine.checkpoint());
    }
}
