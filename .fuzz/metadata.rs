//! Any reply of a metadata server is refused, or gives notices that an agent can act on.
#![no_main]

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_cloud::metadata::parse::{aws, azure, gce};
use ebbtide_engine::model::{Node, Object};
use ebbtide_engine::{Config, Engine, Event, Now, Span};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (
        aws::token(text),
        aws::instance(text),
        azure::identity(text),
        azure::approval(text, "vm", "a"),
    );
    let _ =
        (gce::says_nothing_yet(text), gce::migrates(text), gce::zone(text), gce::node_name(text));
    let within = Span::from_secs(30);
    let readings = [
        aws::spot(text),
        aws::rebalance(text),
        aws::scheduled_events(text),
        aws::lifecycle(text, within),
        azure::scheduled_events(text, "vm"),
        gce::preempted(text, within),
        gce::maintenance_event(text, within),
        gce::upcoming_maintenance(text),
    ];
    for notices in readings.into_iter().flatten() {
        assert_eq!(
            BTreeSet::from_iter(notices.iter().map(|notice| &notice.id)).len(),
            notices.len()
        );
        let (mut agent, mut config) = (Engine::default(), Config::default());
        config.agent = Some(Default::default());
        let node = Event::Seen(Object::Node(Arc::new(Node::default())));
        for event in [
            Event::Config(config.into()),
            node,
            Event::ViewComplete,
            Event::Notices { source: "s".into(), notices },
        ] {
            agent
                .handle(Now::default(), event)
                .iter()
                .for_each(|decision| drop(decision.reason.to_string()));
        }
    }
});
