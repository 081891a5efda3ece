//! The engine as a node's agent. Tests named `defect_` are rows of the known defects of Google's and
//! AWS's termination handlers.

use ebbtide_engine::model::{
    Due, NOTICE_TAINT, Node, Notice, NoticeKind, Object, ObjectKey, Pod, Urgency,
};
use ebbtide_engine::{Action, AgentConfig, Config, Engine, Event, NodeMark, Outcome};

use crate::stage::*;
use crate::story::*;

/// It has heard from no source yet.
fn agent_on(
    node: Node,
    pods: impl IntoIterator<Item = Pod>,
    change: impl FnOnce(&mut Config),
) -> Stage {
    let (mut config, mut own) = (Config::default(), AgentConfig::default());
    (own.node, own.sources) = ("n".into(), vec!["spot".into(), "events".into()]);
    config.agent = Some(own);
    change(&mut config);
    let mut stage = Stage::new(Story::with_nodes("", 0));
    stage.story.engine = Engine::default();
    stage.tell(Event::Config(config.into()));
    stage.tell(Event::Seen(Object::Node(node.into())));
    pods.into_iter().for_each(|pod| stage.add(pod));
    stage.stop_time = span("1h");
    stage.tell(Event::ViewComplete);
    stage
}

fn agent(pods: impl IntoIterator<Item = Pod>) -> Stage {
    agent_on(node("n", "1h"), pods, |_| {})
}

fn rebooting(config: &mut Config) {
    config.agent.as_mut().unwrap().reboots = true;
}

fn lasting(name: &str, namespace: &str, grace: u32) -> Pod {
    replica(
        name,
        "n",
        &format!("namespace: {namespace}"),
        &format!("terminationGracePeriodSeconds: {grace}"),
    )
}

fn notice(kind: NoticeKind, due: Due) -> Notice {
    let mut notice = Notice::default();
    (notice.id, notice.kind, notice.due) = ("id".into(), kind, due);
    notice
}

fn preemption(within: &str) -> Notice {
    notice(NoticeKind::Preemption, Due::Within(span(within)))
}

fn scheduled(after: &str) -> Notice {
    notice(NoticeKind::Maintenance, Due::At(START + span(after)))
}

fn hear(stage: &mut Stage, source: &str, notices: impl IntoIterator<Item = Notice>) {
    stage.tell(Event::Notices { source: source.into(), notices: notices.into_iter().collect() });
}

/// After the taint and the drain's start.
fn evictions(stage: &mut Stage, time: &str) -> Vec<String> {
    let log = stage.pass(time);
    assert_eq!(log[..2], ["0 taint n", "0 drain n"]);
    log[2..].to_vec()
}

#[test]
fn only_a_node_with_accelerators_has_the_longer_notice() {
    let mut with_gpu = node("n", "1h");
    with_gpu.allocatable.set("nvidia.com/gpu", 1);
    let mut with_label = node("n", "1h");
    with_label.labels.set("cloud.google.com/gke-accelerator", "nvidia-l4");
    for (node, left) in [(node("n", "1h"), "60s"), (with_gpu, "1h"), (with_label, "1h")] {
        let mut stage = agent_on(node, [], |_| {});
        let mut stop = notice(NoticeKind::Maintenance, Due::Within(span("60s")));
        stop.with_accelerators = Some(span("1h"));
        hear(&mut stage, "events", [stop]);
        stage.pass("10s");
        assert_eq!(stage.node("n").notices[0].deadline, Some(START + span(left)));
    }
}

#[test]
fn defect_a_short_notice_is_split_and_no_pod_is_killed_outright() {
    let mut stage = agent([
        lasting("web", "shop", 600),
        lasting("quick", "shop", 0),
        lasting("dns", "kube-system", 30),
    ]);
    hear(&mut stage, "spot", [preemption("30s")]);
    assert_eq!(
        evictions(&mut stage, "1m"),
        ["0 evict quick 1", "0 evict web 15", "15 evict dns 15"]
    );
    assert!(stage.node("n").notices[0].drained);
}

#[test]
fn a_pod_gets_its_own_grace_capped_by_the_time_left() {
    for (within, reboots, with_system_pod, expected) in [
        ("30s", false, false, 30),
        ("2m", false, true, 90),
        ("1h", false, true, 3570),
        ("1h", true, true, 3510),
        ("120s", true, true, 30),
        ("119s", true, true, 89),
    ] {
        let system = with_system_pod.then(|| lasting("dns", "kube-system", 30));
        let pods =
            [lasting("long", "a", 9000), lasting("short", "a", 10)].into_iter().chain(system);
        let mut stage =
            agent_on(node("n", "1h"), pods, if reboots { rebooting } else { |_: &mut Config| {} });
        hear(&mut stage, "events", [notice(NoticeKind::Maintenance, Due::Within(span(within)))]);
        assert_eq!(
            evictions(&mut stage, "0s"),
            [format!("0 evict long {expected}"), "0 evict short 10".into()],
            "{within}"
        );
    }
}

#[test]
fn system_pods_start_early_but_take_at_most_half_and_daemons_go_last() {
    let pods = [
        lasting("web", "shop", 10),
        lasting("dns", "kube-system", 600),
        daemon("csi", "cpu: 1", "n"),
    ];
    let mut stage = agent(pods);
    hear(&mut stage, "spot", [preemption("2m")]);
    assert_eq!(
        evictions(&mut stage, "3m"),
        ["0 evict web 10", "10 evict dns 60", "70 evict csi 30"]
    );
}

#[test]
fn daemons_wait_for_the_volumes_of_evicted_pods() {
    let db =
        replica("db", "n", "", "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]");
    let mut stage = agent([db, daemon("csi", "cpu: 1", "n")]);
    stage.edit("n", |node| node.has_attachments = true);
    hear(&mut stage, "spot", [preemption("2m")]);
    assert_eq!(evictions(&mut stage, "50s"), ["0 evict db 30"]);
    stage.edit("n", |node| node.has_attachments = false);
    assert_eq!(stage.pass("0s"), ["50 evict csi 30"]);
}

#[test]
fn excluded_and_static_pods_are_left_alone() {
    let mirror = pod_with("etcd", "annotations: {kubernetes.io/config.mirror: x}", "nodeName: n");
    let spare = |config: &mut Config| config.agent.as_mut().unwrap().spared = vec!["a/dns".into()];
    let mut stage =
        agent_on(node("n", "1h"), [lasting("dns", "a", 5), lasting("dns", "b", 7), mirror], spare);
    hear(&mut stage, "spot", [preemption("2m")]);
    assert_eq!(evictions(&mut stage, "3m"), ["0 evict dns 7"]);
}

#[test]
fn incident_c_a_notice_overrides_protection_and_budgets_in_time_for_the_grace_period() {
    let build = replica(
        "build",
        "n",
        "annotations: {karpenter.sh/do-not-disrupt: 'true'}",
        "terminationGracePeriodSeconds: 60",
    );
    for refusal in [deferred(), Some(Outcome::Failed("two budgets".into())), None] {
        let mut stage = agent([build.clone()]);
        stage.refusals.push(("evict", refusal));
        hear(&mut stage, "spot", [preemption("2m")]);
        let log = evictions(&mut stage, "3m");
        assert_eq!(
            (&*log[0], &**log.last().unwrap()),
            ("0 evict build 60", "59 delete_pod build 60")
        );
    }
}

#[test]
fn defect_every_pod_is_asked_at_once_and_one_error_stops_no_other() {
    let mut stage = agent((0..110).map(|n| lasting(&format!("p{n:03}"), "a", 600)));
    stage.refusals =
        vec![("evict p000", Some(Outcome::Failed("no".into()))), ("delete_pod", deferred())];
    hear(&mut stage, "spot", [preemption("30s")]);
    let log = evictions(&mut stage, "2s");
    assert_eq!(log.iter().filter(|line| line.starts_with("0 evict")).count(), 110);
    // Its grace is worked out anew for each try.
    assert_eq!(
        log[110..],
        ["0 delete_pod p000 30", "1 delete_pod p000 29", "2 delete_pod p000 28"]
    );
}

#[test]
fn defect_a_pod_that_comes_back_under_its_name_holds_nothing_up() {
    let mut stage = agent([lasting("db-0", "a", 20), lasting("dns", "kube-system", 10)]);
    hear(&mut stage, "spot", [preemption("1h")]);
    stage.pass("15s");
    let mut again = lasting("db-0", "a", 20);
    again.uid = "second".into();
    stage.add(again);
    assert_eq!(stage.pass("1m"), ["20 evict dns 10"]);
    assert!(stage.node("n").notices[0].drained);
}

#[test]
fn a_taint_that_does_not_land_costs_a_second() {
    let mut stage = agent([lasting("web", "a", 600)]);
    stage.refusals.push(("taint", None));
    hear(&mut stage, "spot", [preemption("30s")]);
    assert_eq!(evictions(&mut stage, "3s"), ["1 evict web 29", "3 taint n"]);
}

#[test]
fn defect_one_sources_silence_cancels_no_others_notice() {
    let mut stage = agent([]);
    hear(&mut stage, "spot", [preemption("2m")]);
    hear(&mut stage, "events", []);
    assert_eq!(evictions(&mut stage, "1m"), NOTHING);
    hear(&mut stage, "spot", []);
    assert_eq!(
        (stage.pass("1m"), stage.node("n").notices),
        (vec!["60 untaint n".to_owned()], vec![])
    );
}

#[test]
fn a_leftover_mark_is_cleared_only_once_every_source_has_answered() {
    let mut stage = agent_on(tainted(node("n", "1h"), NOTICE_TAINT, ""), [], |_| {});
    hear(&mut stage, "spot", []);
    assert_eq!(stage.pass("1h"), NOTHING);
    hear(&mut stage, "events", []);
    assert_eq!(stage.pass("1m"), ["3600 untaint n"]);
}

#[test]
fn defect_the_deadline_survives_a_restart_whether_or_not_the_source_answers() {
    for answers in [true, false] {
        let mut first = agent([lasting("web", "a", 600)]);
        first.refusals = vec![("evict", None), ("delete_pod", None)];
        hear(&mut first, "spot", [preemption("2m")]);
        let mut node = first.node("n");
        // As if it had been written 50 s before the second agent's start.
        (node.notices[0].since, node.notices[0].deadline) = (ago("50s"), Some(START + span("70s")));

        let mut second = agent_on(node.clone(), [lasting("web", "a", 600)], |_| {});
        if answers {
            hear(&mut second, "spot", [preemption("2m")]);
        }
        assert_eq!(second.pass("1s"), ["0 drain n", "0 evict web 70"]);
        assert_eq!(second.node("n").notices, node.notices);
    }
}

#[test]
fn the_reboot_is_off_unless_asked_for_and_happens_once_and_never_for_a_preemption() {
    let reboots = |change: fn(&mut Config), notice: Notice| {
        let mut stage = agent_on(node("n", "1h"), [lasting("web", "a", 20)], change);
        hear(&mut stage, "events", [notice.clone()]);
        let mut log = stage.pass("10m");
        let mut restarted = agent_on(stage.node("n"), [], change);
        hear(&mut restarted, "events", [notice]);
        log.extend(restarted.pass("10m"));
        Vec::from_iter(log.into_iter().filter(|line| line.contains("reboot")))
    };
    assert_eq!(reboots(rebooting, scheduled("30m")), ["20 reboot n"]);
    assert_eq!(reboots(|_| {}, scheduled("30m")), NOTHING);
    assert_eq!(reboots(rebooting, preemption("30m")), NOTHING);
}

#[test]
fn defect_a_withdrawal_mid_drain_stops_it_undoes_only_our_marks_and_brings_no_reboot() {
    let mut cordoned = tainted(node("n", "1h"), "theirs", "");
    cordoned.cordoned = true;
    let mut stage = agent_on(
        cordoned.clone(),
        [lasting("web", "a", 20), lasting("dns", "kube-system", 5)],
        rebooting,
    );
    hear(&mut stage, "events", [scheduled("30m")]);
    assert_eq!(evictions(&mut stage, "10s"), ["0 evict web 20"]);
    hear(&mut stage, "events", []);
    assert_eq!((stage.pass("1h"), stage.node("n")), (vec!["10 untaint n".to_owned()], cordoned));
}

#[test]
fn an_event_that_lingers_after_its_reboot_is_over() {
    let mut event = scheduled("10m");
    event.lingers = true;
    let mut stage = agent([]);
    stage.edit("n", |node| node.boot_id = "first".into());
    hear(&mut stage, "events", [event.clone()]);
    stage.pass("15m");
    let mut rebooted = stage.node("n");
    rebooted.boot_id = "second".into();

    let mut stage = agent_on(rebooted, [lasting("new", "a", 30)], |_| {});
    hear(&mut stage, "events", [event]);
    assert_eq!(
        (stage.pass("1h"), stage.node("n").notices[0].urgency),
        (vec!["0 untaint n".to_owned()], Urgency::Over)
    );
}

#[test]
fn defect_distant_maintenance_waits_for_the_lead_time_and_overrides_nothing_until_it_is_near() {
    let protected = replica("build", "n", "annotations: {karpenter.sh/do-not-disrupt: 'true'}", "");
    let pods = [protected, lasting("web", "a", 30), daemon("csi", "cpu: 1", "n")];
    let mut stage = agent_on(node("n", "1h"), pods, |config| config.notices.lead_time = span("3h"));
    hear(&mut stage, "events", [scheduled("5h")]);
    assert_eq!(stage.pass("239m"), ["7200 taint n", "7200 drain n", "7205 evict web 30"]);
    assert_eq!(stage.pass("61m"), ["14400 drain n", "17935 evict build 30", "17965 evict csi 30"]);
}

#[test]
fn jobs_run_on_under_a_long_notice_until_only_their_grace_period_is_left() {
    let job =
        || replica("job", "n", "ownerReferences: [{kind: Job, name: j, controller: true}]", "");
    let evicted = |notice| {
        let mut stage = agent_on(node("n", "1h"), [job(), lasting("web", "a", 30)], |config| {
            config.notices.lead_time = span("3h")
        });
        hear(&mut stage, "events", [notice]);
        Vec::from_iter(stage.pass("3h").into_iter().filter(|line| line.contains("evict")))
    };
    assert_eq!(evicted(scheduled("15m")), ["0 evict web 30", "865 evict job 30"]);
    assert_eq!(evicted(scheduled("2h")), ["5 evict web 30", "7165 evict job 30"]);
    assert_eq!(evicted(preemption("2m")), ["0 evict web 30", "0 evict job 30"]);
}

#[test]
fn incident_d_advice_evicts_nothing_and_runs_out() {
    let mut stage = agent([lasting("web", "a", 30)]);
    hear(&mut stage, "spot", [notice(NoticeKind::Rebalance, Due::Unknown)]);
    assert_eq!(stage.pass("2h"), ["0 taint n", "1800 untaint n"]);

    let mut stage = agent_on(node("n", "1h"), [lasting("web", "a", 30)], |config| {
        config.notices.drain_on_advice = true
    });
    stage.refusals.push(("evict", deferred()));
    hear(&mut stage, "spot", [notice(NoticeKind::Rebalance, Due::Unknown)]);
    let log = stage.pass("2h");
    assert!(
        log.contains(&"5 evict web 30".to_owned())
            && !log.iter().any(|line| line.contains("delete_pod"))
    );
}

#[test]
fn defect_a_freeze_drains_nothing_unless_asked_and_is_undone_when_it_vanishes() {
    let freeze = notice(NoticeKind::Freeze, Due::At(START + span("15m")));
    let mut stage = agent([lasting("web", "a", 30)]);
    hear(&mut stage, "events", [freeze.clone()]);
    assert_eq!(stage.pass("1h"), NOTHING);

    let mut stage = agent_on(node("n", "1h"), [lasting("web", "a", 30)], |config| {
        config.notices.drain_on_freeze = true
    });
    hear(&mut stage, "events", [freeze]);
    assert_eq!(evictions(&mut stage, "16m"), ["0 evict web 30"]);
    hear(&mut stage, "events", []);
    assert_eq!(stage.pass("1m"), ["960 untaint n"]);
}

#[test]
fn the_cloud_is_told_after_the_drain_until_it_has_heard_even_if_the_node_is_gone() {
    let mut hook = notice(NoticeKind::Termination, Due::Within(span("5m")));
    hook.awaits_approval = true;
    let mut stage = agent([lasting("web", "a", 20)]);
    stage.refusals.push(("approve", deferred()));
    hear(&mut stage, "events", [hook.clone()]);
    assert_eq!(evictions(&mut stage, "26s"), ["0 evict web 20", "20 approve n", "25 approve n"]);
    stage.refusals.clear();
    assert_eq!(stage.pass("5m"), ["30 approve n"]);

    let mut stage = agent([]);
    stage.tell(Event::Gone(ObjectKey::Node("n".into())));
    hear(&mut stage, "events", [hook]);
    assert_eq!(stage.pass("1m"), ["0 approve n"]);
}

#[test]
fn an_annotation_can_take_the_taints_place() {
    let annotate = |config: &mut Config| {
        config.agent.as_mut().unwrap().mark = NodeMark::Annotation("going".into())
    };
    let mut stage = agent_on(node("n", "1h"), [lasting("web", "a", 20)], annotate);
    hear(&mut stage, "spot", [preemption("2m")]);
    assert_eq!(stage.pass("1m"), ["0 drain n", "0 evict web 20"]);
    hear(&mut stage, "spot", []);
    let flags = stage.decisions.iter().filter_map(|decision| match &decision.action {
        Action::Announce { flag: Some((key, value)), .. } => Some(format!("{key}={value}")),
        _ => None,
    });
    assert_eq!(Vec::from_iter(flags), ["going=true", "going=false"]);
}

#[test]
fn a_broken_watch_does_not_stop_a_drain() {
    let mut stage = agent([lasting("web", "a", 20)]);
    stage.tell(Event::ViewStale);
    hear(&mut stage, "spot", [preemption("2m")]);
    assert_eq!(evictions(&mut stage, "1s"), ["0 evict web 20"]);
}

#[test]
fn a_journal_that_ends_before_the_notice_does_not_hide_it() {
    for answers in [true, false] {
        let mut stage = agent([lasting("web", "a", 600)]);
        hear(&mut stage, "spot", []);
        let saved = stage.story.engine.checkpoint();
        stage.pass("10s");
        hear(&mut stage, "spot", [preemption("2m")]);
        stage.pass("50s");
        let node = stage.node("n");

        stage.story.engine = Engine::restore(saved);
        stage.tell(Event::Restarted);
        if answers {
            hear(&mut stage, "spot", [preemption("2m")]);
        }
        stage.tell(Event::Seen(Object::Node(node.clone().into())));
        stage.tell(Event::ViewComplete);
        let log = stage.pass("5s");
        assert_eq!(
            (stage.node("n").notices, log.iter().any(|line| line.contains("untaint"))),
            (node.notices, false)
        );
    }
}

#[test]
fn no_notice_brings_a_second_reboot_after_the_machine_is_back() {
    let dues = [Due::At(START + span("30m")), Due::Within(span("30m")), Due::Unknown];
    for (due, lingers) in dues.into_iter().flat_map(|due| [(due, true), (due, false)]) {
        let mut event = notice(NoticeKind::Maintenance, due);
        event.lingers = lingers;
        let (mut machine, mut log) = (node("n", "1h"), Vec::new());
        for boot in ["first", "second", "third"] {
            machine.boot_id = boot.into();
            let mut stage = agent_on(machine, [], rebooting);
            hear(&mut stage, "events", [event.clone()]);
            log.extend(stage.pass("1m"));
            machine = stage.node("n");
        }
        assert_eq!(log.iter().filter(|line| line.contains("reboot")).count(), 1, "{event:?}");
    }
}

#[test]
fn late_pods_get_one_more_drain_before_a_reboot_or_the_deadline() {
    let mut stage = agent_on(node("n", "1h"), [lasting("web", "a", 20)], rebooting);
    hear(&mut stage, "events", [scheduled("30m")]);
    stage.pass("15s");
    stage.add(lasting("late", "a", 30));
    assert_eq!(stage.pass("20s"), ["20 drain n", "20 evict late 30"]);
    stage.add(lasting("later", "a", 30));
    assert_eq!(stage.pass("1h"), ["50 reboot n"]);

    let mut stage = agent([]);
    hear(&mut stage, "spot", [preemption("2m")]);
    stage.pass("15s");
    stage.add(lasting("late", "a", 30));
    assert_eq!(stage.pass("5m"), ["85 drain n", "85 evict late 30"]);
    assert!(stage.node("n").notices[0].drained);
}
