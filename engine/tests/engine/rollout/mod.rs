//! Reconciles of a cluster as another controller left it. The simulator's tests cover whole
//! rollouts.

mod overrides;

use std::sync::Arc;

use ebbtide_engine::model::{Condition, DaemonStatus, Object, ObjectKey, RevisionStatus};
use ebbtide_engine::{Action, Config, Decision, Edit, Engine, Event, Instant, Now, Outcome};
use ebbtide_formats::input::format_rfc3339;

use crate::story::{NOTHING, START, ago, objects, span};

const NAME: &str = "extendeddaemonset.datadoghq.com/name: agent";
const OVERRIDE: &str = "resources.extendeddaemonset.datadoghq.com/default.agent.main";

fn time(earlier: &str) -> String {
    format!("'{}'", format_rfc3339(ago(earlier).millis()))
}

fn template(image: &str, spec: &str) -> String {
    format!("template: {{spec: {{containers: [{{name: main, image: {image}}}], {spec}}}}}")
}

/// Daemon `agent`, whose active revision is `agent-v2`. The revision's hash differs from the one
/// that Ebbtide would compute.
fn daemon(rolling: &str, template_spec: &str) -> String {
    let template = template("v2", template_spec);
    format!(
        "{{kind: ExtendedDaemonSet, metadata: {{name: agent}}, status: {{activeReplicaSet: agent-v2}},
          spec: {{strategy: {{rollingUpdate: {{{rolling}}}}}, {template}}}}}
---
{{kind: ExtendedDaemonSetReplicaSet, metadata: {{name: agent-v2, labels: {{{NAME}}}}},
  spec: {{templateGeneration: v2, {template}}},
  status: {{status: active, conditions: [{{type: Active, status: 'True', lastTransitionTime: {}}}]}}}}",
        time("150s")
    )
}

fn node(name: &str, metadata: &str, spec: &str) -> String {
    format!(
        "{{kind: Node, metadata: {{name: {name}, {metadata}}}, spec: {{{spec}}}, status: {{allocatable: {{cpu: 4, memory: 8Gi}}}}}}"
    )
}

/// Extra YAML pairs for the three parts of a pod.
#[derive(Clone, Copy)]
struct Extra<'a> {
    metadata: &'a str,
    spec: &'a str,
    status: &'a str,
}

fn pod(name: &str, node: &str, version: &str, Extra { metadata, spec, status }: Extra) -> String {
    format!(
        "{{kind: Pod, status: {{{status}}}, spec: {{<<: {{nodeName: {node}, containers: [{{name: main}}]}}, {spec}}},
          metadata: {{<<: {{name: {name}, labels: {{{NAME}}}, annotations: {{extendeddaemonset.datadoghq.com/templatehash: {version}}},
            ownerReferences: [{{kind: ExtendedDaemonSetReplicaSet, name: agent-{version}}}]}}, {metadata}}}}}"
    )
}

const READY: Extra = Extra { metadata: "", spec: "", status: "" };
const UNREADY: Extra =
    Extra { status: "phase: Running, conditions: [{type: Ready, status: 'False'}]", ..READY };
const FAILED: Extra = Extra { status: "phase: Failed", ..READY };

fn unbound(name: &str, node: &str, version: &str, age: &str) -> String {
    let pin = format!(
        "nodeName: null, affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
          {{nodeSelectorTerms: [{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}]}}}}}}"
    );
    let metadata = &format!("creationTimestamp: {}", time(age));
    pod(name, node, version, Extra { metadata, spec: &pin, ..READY })
}

/// The given number of nodes with each kind of pod, named from `n000`. Each pod has its node's
/// name.
fn nodes_with(kinds: &[(usize, &str)]) -> String {
    let kinds = kinds.iter().flat_map(|&(count, kind)| std::iter::repeat_n(kind, count));
    let objects = kinds.enumerate().flat_map(|(number, kind)| {
        let name = format!("n{number:03}");
        let pod = match kind {
            "new" => Some(pod(&name, &name, "v2", READY)),
            "starting" => Some(pod(&name, &name, "v2", UNREADY)),
            "old" => Some(pod(&name, &name, "v1", READY)),
            "broken" => Some(pod(&name, &name, "v1", UNREADY)),
            "stuck" => Some(unbound(&name, &name, "v1", "11m")),
            _ => None,
        };
        pod.into_iter().chain([node(&name, "", "")])
    });
    Vec::from_iter(objects).join("\n---\n")
}

struct Cluster {
    engine: Engine,
    now: Now,
    decisions: Vec<Decision>,
}

impl Cluster {
    /// A cluster after its first reconcile.
    fn of(parts: &[&str]) -> Self {
        let now = Now { instant: Instant::ZERO, wall: START };
        let mut cluster = Self { engine: Engine::default(), now, decisions: Vec::new() };
        cluster.send(Event::Config(Arc::new(Config::default())));
        cluster.see(&parts.join("\n---\n"));
        cluster.send(Event::ViewComplete);
        cluster.send(Event::Timer);
        cluster
    }

    fn send(&mut self, event: Event) {
        self.decisions.extend(self.engine.handle(self.now, event));
    }

    fn see(&mut self, yaml: &str) {
        for object in objects(yaml) {
            self.send(Event::Seen(object));
        }
    }

    /// Clears the decisions so far, and advances time. No request is carried out.
    fn wait(&mut self, time: &str) -> &mut Self {
        self.decisions.clear();
        let end = self.now.instant + span(time);
        loop {
            let next = self.engine.timer().filter(|&at| at <= end);
            let at = next.unwrap_or(end).max(self.now.instant);
            self.now = Now { instant: at, wall: self.now.wall + (at - self.now.instant) };
            match next {
                Some(_) => self.send(Event::Timer),
                None => return self,
            }
        }
    }

    /// The nodes on which a pod is created.
    fn created(&self) -> Vec<&str> {
        let created = self.decisions.iter().filter(|d| matches!(d.action, Action::CreatePod(_)));
        created.map(|decision| &**decision.action.node().unwrap()).collect()
    }

    fn deleted(&self) -> Vec<&str> {
        self.decisions.iter().filter_map(|d| Some(&*d.action.eviction()?.name)).collect()
    }

    fn counts(&self) -> (usize, usize) {
        (self.created().len(), self.deleted().len())
    }

    fn edits(&self) -> impl DoubleEndedIterator<Item = (&str, &Edit)> {
        self.decisions.iter().filter_map(|decision| match &decision.action {
            Action::Write(write) => Some((&*write.name, &write.edit)),
            _ => None,
        })
    }

    fn status(&self) -> &DaemonStatus {
        let mut statuses = self
            .edits()
            .filter_map(|(_, edit)| if let Edit::DaemonStatus(s) = edit { Some(s) } else { None });
        statuses.next_back().unwrap()
    }

    fn status_of(&self, revision: &str) -> &RevisionStatus {
        let mut statuses = self.edits().filter_map(|(name, edit)| match edit {
            Edit::RevisionStatus(status) if name == revision => Some(status),
            _ => None,
        });
        statuses.next_back().unwrap()
    }

    fn error(&self) -> &str {
        self.status().conditions.holding(Condition::ERROR).map_or("", |error| &error.message)
    }

    fn setting_errors(&self) -> Vec<(&str, &str)> {
        self.edits()
            .filter_map(
                |(name, edit)| {
                    if let Edit::SettingStatus(e) = edit { Some((name, &**e)) } else { None }
                },
            )
            .collect()
    }
}

#[test]
fn limits_on_creations_and_deletions_match_extendeddaemonset() {
    let counts =
        |rolling, kinds: &[_]| Cluster::of(&[&daemon(rolling, ""), &nodes_with(kinds)]).counts();
    assert_eq!(counts("maxUnavailable: 3", &[(10, "old")]), (0, 3));
    let capped = "maxUnavailable: 19, maxParallelPodCreation: 20, slowStartAdditiveIncrease: 20";
    assert_eq!(counts(capped, &[(149, "old"), (17, "")]), (17, 2));
    let mixed = [(20, "new"), (72, "old"), (4, "broken"), (4, "starting")];
    assert_eq!(counts("maxUnavailable: 5%", &mixed), (0, 1));
    let stuck = [(47, "old"), (3, "stuck")];
    assert_eq!(counts("maxUnavailable: 2", &stuck), (0, 0));
    assert_eq!(counts("maxUnavailable: 2, maxPodSchedulerFailure: 2", &stuck), (0, 1));
    assert_eq!(counts("slowStartAdditiveIncrease: 5%", &[(200, "")]), (30, 0));
}

#[test]
fn unready_pods_go_first_and_then_the_others_by_name() {
    let cluster =
        Cluster::of(&[&daemon("maxUnavailable: 4", ""), &nodes_with(&[(5, "old"), (2, "broken")])]);
    assert_eq!(cluster.deleted(), ["n005", "n006", "n000", "n001"]);
}

#[test]
fn unready_pods_of_a_failed_canary_do_not_block_the_rollback() {
    let cluster = Cluster::of(&[&daemon("", ""), &nodes_with(&[(5, "new"), (3, "broken")])]);
    assert_eq!(cluster.deleted(), ["n005"]);
    assert_eq!(cluster.engine.stuck_rollouts().count(), 0);
}

#[test]
fn stuck_pods_are_counted_and_named() {
    let cluster = Cluster::of(&[&daemon("", ""), &nodes_with(&[(2, "old"), (2, "stuck")])]);
    assert_eq!((cluster.status().counts.stuck, cluster.engine.stuck_rollouts().count()), (2, 1));
    assert_eq!(
        cluster.status_of("agent-v2").conditions.holding("Unschedule").unwrap().message,
        "nodes:n002;n003"
    );
    let message = &cluster.status().conditions.get(Condition::COMPLETE).unwrap().message;
    assert!(
        message.ends_with("2 stuck, which maxPodSchedulerFailure would allow for"),
        "{message}"
    );
}

const UNREACHABLE: &str = "taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]";

#[test]
fn dead_nodes_do_not_block_a_rollout() {
    for tolerations in ["", "tolerations: [{operator: Exists}]"] {
        let dead = ["a", "b", "c"].map(|name| node(name, "", UNREACHABLE)).join("\n---\n");
        let pods = [pod("a", "a", "v1", UNREADY), pod("b", "b", "v2", UNREADY)].join("\n---\n");
        let cluster =
            Cluster::of(&[&daemon("", tolerations), &dead, &pods, &nodes_with(&[(2, "old")])]);
        assert_eq!(cluster.deleted(), ["n000"], "{tolerations}");
    }
}

#[test]
fn a_node_that_dies_under_the_new_version_stops_the_rollout() {
    for tolerations in ["", "tolerations: [{operator: Exists}]"] {
        let mut cluster =
            Cluster::of(&[&daemon("", tolerations), &nodes_with(&[(1, "starting"), (3, "old")])]);
        cluster.wait("1m");
        cluster.see(
            &node("n000", "", UNREACHABLE)
                .replace("status: {", "status: {conditions: [{type: Ready, status: Unknown}], "),
        );
        assert_eq!(cluster.wait("1h").deleted(), NOTHING, "{tolerations}");
    }
}

#[test]
fn a_running_pod_is_preferred_to_an_older_failed_or_terminating_one() {
    let old = format!("creationTimestamp: {}", time("1h"));
    let new = format!("creationTimestamp: {}", time("1m"));
    let cluster = Cluster::of(&[
        &daemon("", ""),
        &nodes_with(&[(3, "")]),
        &pod("failed", "n000", "v2", Extra { metadata: &old, ..FAILED }),
        &pod(
            "going",
            "n000",
            "v2",
            Extra { metadata: &format!("{old}, deletionTimestamp: {}", time("1s")), ..READY },
        ),
        &pod("live", "n000", "v2", Extra { metadata: &new, ..READY }),
        &unbound("unbound", "n001", "v2", "5m"),
        &pod("bound", "n001", "v2", Extra { metadata: &new, ..READY }),
        &pod("b-oldest", "n002", "v2", Extra { metadata: &old, ..READY }),
        &pod("c-oldest", "n002", "v2", Extra { metadata: &old, ..READY }),
        &pod("a-newer", "n002", "v2", Extra { metadata: &new, ..READY }),
    ]);
    assert_eq!(
        (cluster.created(), cluster.deleted()),
        (vec![], vec!["failed", "unbound", "c-oldest", "a-newer"])
    );
}

#[test]
fn taints_are_handled_as_by_a_native_daemon_set() {
    let tainted =
        |name, key, effect| node(name, "", &format!("taints: [{{key: {key}, effect: {effect}}}]"));
    let cluster = Cluster::of(&[
        &daemon("slowStartAdditiveIncrease: 9", ""),
        &tainted("kept", "mine", "NoSchedule"),
        &pod("kept", "kept", "v2", READY),
        &tainted("barred", "mine", "NoSchedule"),
        &tainted("evicted", "mine", "NoExecute"),
        &pod("evicted", "evicted", "v2", READY),
        &tainted("pressed", "node.kubernetes.io/pid-pressure", "NoSchedule"),
        &node(
            "cordoned",
            "",
            "unschedulable: true, taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]",
        ),
        &pod("stray", "gone", "v2", READY),
    ]);
    assert_eq!(
        (cluster.created(), cluster.deleted()),
        (vec!["cordoned", "pressed"], vec!["evicted", "stray"])
    );
}

#[test]
fn only_the_daemons_own_pods_and_revisions_count() {
    let elsewhere = "{kind: ExtendedDaemonSetReplicaSet, metadata: {name: agent-v1, namespace: other, labels: {NAME}}, spec: {TEMPLATE}}"
        .replace("NAME", NAME)
        .replace("TEMPLATE", &template("v1", ""));
    let cluster = Cluster::of(&[
        &daemon("slowStartAdditiveIncrease: 9, maxUnavailable: 9", ""),
        &elsewhere,
        &nodes_with(&[(4, "")]),
        &pod("other-namespace", "n000", "v1", Extra { metadata: "namespace: other", ..READY }),
        &pod(
            "borrowed-label",
            "n001",
            "v1",
            Extra { metadata: "ownerReferences: [{kind: ReplicaSet, name: web}]", ..READY },
        ),
        &pod("orphan", "n002", "v2", Extra { metadata: "ownerReferences: []", ..READY }),
        &pod("unknown", "n003", "v2", Extra { status: "phase: Unknown", ..READY }),
    ]);
    assert_eq!(
        (cluster.created(), cluster.deleted()),
        (vec!["n000", "n001", "n003"], vec!["orphan"])
    );
    assert!(cluster.edits().all(|(name, _)| name != "agent-v1"));
}

#[test]
fn a_lagging_watch_never_causes_a_second_pod() {
    let mut cluster = Cluster::of(&[&daemon("", ""), &nodes_with(&[(1, "")])]);
    let first = cluster.decisions.iter().find(|d| d.action.code() == "create_pod").unwrap().clone();
    cluster.send(Event::Outcome(first.id.unwrap(), Outcome::Done));
    cluster.see(&node("n000", "labels: {a: b}", ""));
    assert_eq!(cluster.wait("299s").created(), NOTHING);
    // After the time-out the engine retries with the same pod name, as a new leader would.
    let again = cluster.wait("1m").decisions.iter().find_map(|decision| decision.action.pod());
    let new_leader = Cluster::of(&[&daemon("", ""), &nodes_with(&[(1, "")])])
        .decisions
        .iter()
        .find_map(|d| d.action.pod());
    assert_eq!([again, new_leader], [first.action.pod(), first.action.pod()]);
}

#[test]
fn a_lagging_watch_never_spends_the_budget_twice() {
    let mut cluster = Cluster::of(&[&daemon("", ""), &nodes_with(&[(5, "old")])]);
    cluster.see(&node("n003", "labels: {a: b}", ""));
    assert_eq!(cluster.wait("4m").deleted(), NOTHING);
}

#[test]
fn failed_pods_are_replaced_after_a_back_off_that_doubles() {
    let mut cluster =
        Cluster::of(&[&daemon("", ""), &nodes_with(&[(1, "")]), &pod("p0", "n000", "v2", FAILED)]);
    assert_eq!(cluster.counts(), (1, 1));
    for (round, seconds) in (1..).zip([10, 20, 40, 80, 160, 320, 640, 900, 900]) {
        cluster.send(Event::Gone(ObjectKey::Pod((*format!("default/p{}", round - 1)).into())));
        cluster.see(&pod(&format!("p{round}"), "n000", "v2", FAILED));
        assert_eq!(cluster.wait(&format!("{}s", seconds - 1)).counts(), (0, 0), "round {round}");
        assert_eq!(cluster.wait("1s").counts(), (1, 1), "round {round}");
    }
}

#[test]
fn a_refused_pod_is_reported_and_tried_again_later() {
    let mut cluster = Cluster::of(&[
        &daemon("", "").replacen("rollingUpdate: {}", "reconcileFrequency: 1s", 1),
        &nodes_with(&[(1, "")]),
    ]);
    let id =
        cluster.decisions.iter().find(|d| d.action.code() == "create_pod").unwrap().id.unwrap();
    cluster.send(Event::Outcome(id, Outcome::Failed("no quota".into())));
    assert_eq!(cluster.wait("9s").created(), NOTHING);
    assert_eq!(cluster.wait("22s").created(), ["n000"]);
    assert_eq!(cluster.error(), "node n000: the cluster refused: no quota");
}

#[test]
fn an_invalid_spec_is_reported_and_the_active_revision_keeps_running() {
    for (strategy, error) in [
        ("rollingUpdate: {slowStartIntervalDuration: 0s}", "slowStartIntervalDuration` is \"0s\""),
        (
            "rollingUpdate: {maxUnavailable: many}",
            "maxUnavailable` is \"many\"; expected a count or a percentage",
        ),
        ("canary: {duration: 5 minutes}", "`spec.strategy.canary.duration` is \"5 minutes\""),
        ("canary: {autoFail: {maxRestarts: 1}}", "autoFail.maxRestarts is less than"),
        ("canary: {autoFail: {canaryTimeout: 10m}}", "canaryTimeout is not longer"),
        ("canary: {validationMode: manual, duration: 1m}", "manual can have no duration"),
    ] {
        let invalid = daemon("", "").replacen("rollingUpdate: {}", strategy, 1).replacen(
            "image: v2",
            "image: v3",
            1,
        );
        let cluster = Cluster::of(&[&invalid, &nodes_with(&[(1, ""), (2, "old")])]);
        assert!(cluster.error().contains(error), "{}", cluster.error());
        assert_eq!((cluster.created(), cluster.deleted()), (vec!["n000"], vec![]));
        assert!(cluster.edits().all(|(_, edit)| edit.is_upkeep()));
    }
}

#[test]
fn a_selector_picks_nodes_takes_effect_at_once_and_is_reported_if_it_picks_none() {
    let selecting = |labels: &str| {
        daemon("", "").replacen(
            "spec: {strategy",
            &format!("spec: {{selector: {{matchLabels: {{{labels}}}}}, strategy"),
            1,
        )
    };
    let nodes =
        [node("a", "labels: {pool: a}", ""), pod("a", "a", "v2", READY), nodes_with(&[(1, "new")])]
            .join("\n---\n");
    let cluster = Cluster::of(&[&selecting("pool: a"), &nodes]);
    assert_eq!((cluster.deleted(), cluster.error()), (vec!["n000"], ""));
    assert!(
        cluster
            .edits()
            .any(|(name, edit)| name == "agent-v2" && matches!(edit, Edit::CopySelector { .. }))
    );
    let cluster = Cluster::of(&[&selecting("app: agent"), &nodes_with(&[(2, "")])]);
    assert_eq!(
        cluster.error(),
        "the daemon's selector matches no node; spec.selector selects nodes, not pods"
    );
}

#[test]
fn an_old_revision_is_deleted_once_it_has_no_pods_whatever_its_status_says() {
    let old = format!(
        "{{kind: ExtendedDaemonSetReplicaSet, metadata: {{name: agent-v1, labels: {{{NAME}}}}},
          spec: {{templateGeneration: v1, {}}}, status: {{status: unknown, desired: 7, current: 7}}}}",
        template("v1", "")
    );
    let is_deleted = |kind| {
        let cluster = Cluster::of(&[&daemon("", ""), &old, &nodes_with(&[(1, kind)])]);
        cluster.edits().any(|edit| edit == ("agent-v1", &Edit::DeleteRevision))
    };
    assert_eq!(["old", "new"].map(is_deleted), [false, true]);
}

#[test]
fn a_new_leader_resumes_a_canary_from_the_statuses() {
    let canary = |conditions: &str| {
        let spec = daemon("", "")
            .replacen("image: v2", "image: v3", 1)
            .replacen("rollingUpdate: {}", "canary: {duration: 10m}", 1)
            .replacen(
                "agent-v2}",
                "agent-v2, desired: 3, canary: {replicaSet: agent-v3, nodes: [n002]}}",
                1,
            );
        let revision = format!(
            "{{kind: ExtendedDaemonSetReplicaSet, metadata: {{name: agent-v3, labels: {{{NAME}}}}}, spec: {{templateGeneration: v3, {}}},
              status: {{status: canary, conditions: [{{type: Canary, status: 'True', lastTransitionTime: {}}}, {conditions}]}}}}",
            template("v3", ""),
            time("1h")
        );
        let ready = format!(
            "conditions: [{{type: Ready, status: 'True', lastTransitionTime: {}}}]",
            time("6m")
        );
        Cluster::of(&[
            &spec,
            &revision,
            &nodes_with(&[(2, "new"), (1, "")]),
            &pod("canary", "n002", "v3", Extra { status: &ready, ..READY }),
        ])
    };
    let mut cluster = canary("");
    assert_eq!((cluster.counts(), &*cluster.status().state), ((0, 0), "Canary"));
    assert_eq!(cluster.wait("239s").deleted(), NOTHING);
    assert_eq!(cluster.wait("11s").deleted(), ["n000"]);

    let mut paused = canary("{type: Canary-Paused, status: 'True', reason: OOMKilled}");
    assert_eq!((&*paused.status().state, &*paused.status().reason), ("Canary Paused", "OOMKilled"));
    assert_eq!(paused.wait("1h").deleted(), NOTHING);
}

#[test]
fn nothing_is_done_on_a_partial_view_or_after_the_daemon_has_gone() {
    let mut cluster = Cluster::of(&[&daemon("", ""), &nodes_with(&[(1, "new")])]);
    for (stale, synced) in [
        (Event::ViewStale, Event::ViewComplete),
        (Event::DaemonsInView(false), Event::DaemonsInView(true)),
    ] {
        cluster.send(stale);
        cluster.see(&node(&format!("joined-{}", cluster.now.instant.millis()), "", ""));
        assert_eq!(cluster.wait("1m").created(), NOTHING);
        cluster.send(synced);
        assert_eq!(cluster.wait("1s").created().len(), 1);
    }
    let is_daemon = |object: &Object| matches!(object, Object::Daemon(_));
    let key = cluster.engine.cluster().objects().find(is_daemon).unwrap().key();
    cluster.send(Event::Gone(key));
    cluster.see(&node("last", "", ""));
    assert_eq!(cluster.wait("1h").counts(), (0, 0));
}

#[test]
fn the_taint_of_a_driver_that_no_daemon_runs_is_removed() {
    let tainted = node("n", "", "taints: [{key: csi.ebbtide.io/disk, effect: NoSchedule}]");
    let untaints = |parts: &[&str]| {
        Cluster::of(parts).decisions.iter().filter(|d| d.action.code() == "untaint").count()
    };
    let driver = daemon("", "").replacen(
        "{name: agent}",
        "{name: agent, annotations: {ebbtide.io/csi-driver: disk}}",
        1,
    );
    assert_eq!([untaints(&[&tainted]), untaints(&[&tainted, &driver])], [1, 0]);
}
