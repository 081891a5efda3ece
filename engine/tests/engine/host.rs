//! The host: relists, stale cloud reads, takeover, unknown outcomes and repeated holds.

use std::sync::Arc;

use ebbtide_engine::host::{Host, Input, REQUEST_TIMEOUT, Takeover, Watch};
use ebbtide_engine::model::{CloudGroup, Node, Object, ObjectKey};
use ebbtide_engine::{Action, Decision, Event, Now, Outcome, UnattachedMachines};

use crate::stage::*;
use crate::story::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Nodes,
    Pods,
    Daemons,
}

impl Watch for Kind {
    fn covers(self, key: &ObjectKey) -> bool {
        match key {
            ObjectKey::Node(_) => self == Self::Nodes,
            ObjectKey::Pod(_) => self == Self::Pods,
            _ => self == Self::Daemons,
        }
    }

    fn is_for_rollouts(self) -> bool {
        self == Self::Daemons
    }
}

/// A process that has just started with the engine of a story.
struct Process {
    host: Host<Kind>,
    now: Now,
    cloud: CloudGroup,
    takeover: Option<Takeover>,
}

impl Process {
    fn after(story: Story) -> Self {
        let host = Host::new(story.engine, [Kind::Nodes, Kind::Pods, Kind::Daemons]);
        let mut process = Self { host, now: story.now, cloud: story.cloud, takeover: None };
        assert_eq!(process.send(Input::Started), [Event::Restarted, Event::DaemonsInView(false)]);
        process
    }

    /// Returns the events that the engine got.
    fn send(&mut self, input: Input<Kind>) -> Vec<Event> {
        self.host.receive(self.now.instant, input);
        let mut events = Vec::new();
        while let Some(event) = self.host.next_event() {
            events.push(event.clone());
            self.host.handle(self.now, event);
        }
        if let Some(takeover) = self.host.take_over(self.now.instant) {
            assert!(self.takeover.replace(takeover).is_none(), "it took over twice");
        }
        events
    }

    fn catch_up(&mut self) {
        self.send(Input::CaughtUp(Kind::Nodes));
        self.send(Input::CaughtUp(Kind::Pods));
    }

    fn report_size(&mut self, desired: u32) -> Vec<Event> {
        self.cloud.desired = desired;
        self.send(Input::Refresh(Event::CloudGroup(Arc::new(self.cloud.clone()))))
    }

    fn read_cloud(&mut self, desired: u32) {
        self.send(Input::CloudReadBegan);
        self.report_size(desired);
        self.send(Input::CloudReadEnded);
    }

    /// Such as `taint: deferred`.
    fn inherited(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for inherited in &self.takeover.as_ref().unwrap().requests {
            let fate = match inherited.outcome {
                None => "repeated",
                Some(Outcome::Done) => "done",
                Some(Outcome::Deferred(_)) => "deferred",
                Some(_) => "failed",
            };
            lines.push(format!("{}: {fate}", inherited.request.action.code()));
        }
        lines
    }
}

/// The engine has asked for a third node, and has no answer.
fn scaling_up() -> Story {
    let mut story = Story::with_nodes("", 2).demand("20");
    assert_eq!(story.scan(), ["scale 2..3"]);
    story
}

fn first_request(story: &Story) -> Decision {
    story.engine.unanswered(story.now.instant).next().unwrap().clone()
}

#[test]
fn a_relist_reports_the_missed_deletions_of_its_own_kind() {
    let mut process = Process::after(Story::with_nodes("", 2).demand("1"));
    let listed = [ObjectKey::Node("n2".into())].into();
    let events = process.send(Input::Listed(Kind::Nodes, listed));
    assert_eq!(events, [Event::Gone(ObjectKey::Node("n1".into()))]);
    assert_eq!(process.host.engine().cluster().pods().count(), 1);
}

#[test]
fn the_view_is_complete_while_every_watch_but_the_rollouts_is_current() {
    let mut process = Process::after(Story::with_nodes("", 1));
    assert_eq!(process.send(Input::CaughtUp(Kind::Nodes)), []);
    assert_eq!(process.host.provider_ids(), None);
    assert_eq!(process.send(Input::CaughtUp(Kind::Pods)), [Event::ViewComplete]);
    assert_eq!(process.send(Input::CaughtUp(Kind::Daemons)), [Event::DaemonsInView(true)]);

    assert_eq!(process.send(Input::WatchBroke(Kind::Daemons)), [Event::DaemonsInView(false)]);
    assert!(process.host.is_view_complete());
    assert_eq!(process.send(Input::WatchBroke(Kind::Nodes)), [Event::ViewStale]);
    assert_eq!(process.send(Input::WatchBroke(Kind::Pods)), []);
    assert_eq!(process.send(Input::CaughtUp(Kind::Nodes)), []);
    assert_eq!(process.send(Input::CaughtUp(Kind::Pods)), [Event::ViewComplete]);
}

#[test]
fn a_refresh_reaches_the_engine_only_if_it_says_something_new() {
    let mut process = Process::after(Story::with_nodes("", 1));
    let seen = Event::Seen(Object::Node(Arc::new(node("new", "1m"))));
    assert_eq!(process.send(Input::Refresh(seen.clone())).len(), 1);
    assert_eq!(process.send(Input::Refresh(seen)), []);
}

#[test]
fn a_cloud_read_that_began_before_a_write_ended_gives_only_its_machines() {
    let story = scaling_up();
    let request = first_request(&story);
    let mut process = Process::after(story);
    process.send(Input::CloudReadBegan);
    process.send(Input::ended(&request, Outcome::Done));
    let machines = Input::Machines { cloud_group: "asg".into(), machines: ["i-1".into()].into() };
    assert!(matches!(process.send(machines)[..], [Event::Machines { .. }]));
    assert_eq!(process.report_size(2), []);

    process.send(Input::CloudReadBegan);
    assert!(matches!(process.report_size(2)[..], [Event::CloudGroup(_)]));
}

#[test]
fn a_new_process_waits_for_both_the_cluster_and_the_cloud() {
    let steps: [fn(&mut Process); 2] = [Process::catch_up, |process| process.read_cloud(2)];
    for [first, second] in [steps, [steps[1], steps[0]]] {
        let mut process = Process::after(scaling_up());
        first(&mut process);
        assert_eq!(process.send(Input::Event(Event::Timer)), []);
        assert!(process.takeover.is_none() && process.host.timer().is_none());

        second(&mut process);
        assert_eq!(process.takeover.as_ref().unwrap().timer, process.host.engine().timer());
        assert_eq!(process.send(Input::Event(Event::Timer)), [Event::Timer]);
    }
}

#[test]
fn an_inherited_scale_up_is_answered_from_the_cloud_and_never_repeated() {
    for (desired, expected) in [(3, "scale: done"), (2, "scale: failed")] {
        let mut process = Process::after(scaling_up());
        process.catch_up();
        process.read_cloud(desired);
        assert_eq!(process.inherited(), [expected]);
    }
}

#[test]
fn an_inherited_scale_up_is_judged_as_if_the_removal_before_it_had_been_made() {
    // A size of 2 is also what the scale-up asks for, once the removal has made it 1.
    for (desired, expected) in [(2, "scale: failed"), (3, "scale: done")] {
        let with_machine = |mut node: Node| {
            node.provider_id = node.name.clone();
            node
        };
        let nodes = [forced(node("old", "9h")), node("new", "1h")].map(with_machine);
        let mut story = Story::new("", nodes).demand("10");
        let machines = ["old".into(), "new".into()].into();
        story.tell(story.engine.machines_event(&"asg".into(), &machines));
        assert_eq!(story.scan(), ["remove_node old", "scale 1..2"]);

        let mut process = Process::after(story);
        process.catch_up();
        process.read_cloud(desired);
        assert_eq!(process.inherited(), ["remove_node: repeated", expected]);
    }
}

#[test]
fn an_inherited_taint_is_dropped_since_its_stamp_is_old() {
    let mut story = Story::with_nodes("", 2).demand("4");
    assert_eq!(story.scan(), ["taint n1"]);
    let mut process = Process::after(story);
    process.catch_up();
    process.read_cloud(2);
    assert_eq!(process.inherited(), ["taint: deferred"]);
}

#[test]
fn a_request_that_times_out_before_the_takeover_is_not_inherited() {
    let mut process = Process::after(scaling_up());
    process.now.instant = process.now.instant + REQUEST_TIMEOUT;
    process.catch_up();
    process.read_cloud(2);
    assert_eq!(process.inherited(), NOTHING);
}

#[test]
fn a_scale_up_of_unknown_effect_stays_open() {
    let mut story = scaling_up();
    let request = first_request(&story);
    story.tell(Event::Outcome(request.id.unwrap(), Outcome::Unknown("no reply".into())));
    assert_eq!(first_request(&story), request);
    assert_eq!(story.scan_after("3m"), NOTHING);
}

#[test]
fn an_eviction_of_unknown_effect_is_repeated_as_soon_as_a_deferred_one() {
    let nodes = [tainted_for(node("old", "9h"), "1h"), node("new", "1h")];
    let story = Story::new("drain_after: 2m, hard_delete_grace_period: 9h, min_nodes: 1", nodes);
    let mut stage = Stage::new(story.pods([replica("web", "old", "", "")]));
    stage.refusals.push(("evict", Some(Outcome::Unknown("no reply".into()))));
    assert_eq!(stage.pass("20s"), ["0 drain old", "5 evict web 30", "15 evict web 30"]);
}

#[test]
fn a_hold_is_a_repeat_if_the_previous_scan_gave_it_for_the_same_reason() {
    let mut process = Process::after(Story::with_nodes("", 2).demand("10"));
    process.catch_up();
    process.read_cloud(2);
    let scan = |process: &mut Process| {
        process.now.instant = process.host.timer().unwrap();
        let handled = process.host.handle(process.now, Event::Timer);
        assert_eq!(handled.decisions[0].action, Action::Hold(None));
        handled.repeated_holds == [0]
    };
    assert_eq!([scan(&mut process), scan(&mut process)], [false, true]);
    process.send(Input::WatchBroke(Kind::Pods));
    assert_eq!([scan(&mut process), scan(&mut process)], [false, true]);
}

/// The machines `i-1` and `i-2`, with a timeout of a minute.
fn unattached(ages: [&str; 2]) -> Input<Kind> {
    let ages = ["i-1".into(), "i-2".into()].into_iter().zip(ages.map(span)).collect();
    let report = UnattachedMachines { cloud_group: "asg".into(), ages, timeout: span("1m") };
    Input::Refresh(Event::Unattached(report))
}

/// The machines of each request to terminate unattached ones.
fn terminations(process: &Process) -> Vec<String> {
    let requests = process.host.engine().unanswered(process.now.instant);
    let machines = requests.map(|request| match &request.action {
        Action::RemoveUnattached { machines, .. } => machines.join(" "),
        other => panic!("{other:?} is no termination"),
    });
    machines.collect()
}

#[test]
fn an_unattached_machine_is_terminated_after_its_timeout_and_again_only_after_a_pause() {
    let mut process = Process::after(Story::with_nodes("", 1));
    process.catch_up();
    assert_eq!(process.send(unattached(["60s", "10s"])), []);
    process.send(unattached(["61s", "11s"]));
    assert_eq!(process.send(unattached(["62s", "12s"])), []);
    process.send(unattached(["2m", "70s"]));
    process.now.instant = process.now.instant + span("1m");
    process.send(unattached(["3m", "130s"]));
    assert_eq!(terminations(&process), ["i-1", "i-1 i-2", "i-1 i-2"]);
}

#[test]
fn an_unattached_machine_stays_if_it_has_a_node_or_may_have_one_or_in_dry_mode() {
    for (settings, is_view_complete, expected) in
        [("", true, &["i-2"][..]), ("", false, &[]), ("dry_mode: true", true, &[])]
    {
        let mut joined = node("n1", "1m");
        joined.provider_id = "i-1".into();
        let mut process = Process::after(Story::new(settings, [joined]));
        if is_view_complete {
            process.catch_up();
        }
        process.send(unattached(["5m", "5m"]));
        assert_eq!(terminations(&process), expected);
    }
}
