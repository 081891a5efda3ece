//! Each check is shown to fail, with requests that a faulty engine would make.

use std::path::Path;

use ebbtide_engine::model::{SCALE_DOWN_TAINT, Taint, TaintEffect};
use ebbtide_engine::{Action, Decision, Eviction, Instant, NodeRef, Reason, Span};
use serde_json::json;

use super::begin;
use crate::Scenario;
use crate::world::World;
use crate::world::audit::Auditor;

/// With removals paused, the real engine leaves the nodes to the test.
const PACKING: &str = "{pause_removals: true, node_groups: [{name: a, label_key: pool,
    label_value: ci, cloud_provider_group_name: a, max_nodes: 9, policy: packing}]}";
const THRESHOLDS: &str = "{pause_removals: true, node_groups: [{name: a, label_key: pool,
    label_value: ci, cloud_provider_group_name: a, max_nodes: 9, scale_up_threshold_percent: 70,
    taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
    scale_up_cool_down_period: 1m, soft_delete_grace_period: 1m, hard_delete_grace_period: 10m}]}";
const JOB: &str = "workloads: [{generate: {bursts: [{at: 0s, jobs: 1}], duration: 9h, cpu: 1}}]";

fn service(spec: &str) -> String {
    format!(
        "cluster: [{{kind: Deployment, metadata: {{name: web}}, spec: {{template: {{spec:
    {{containers: [{{image: web}}], {spec}}}}}}}}}]"
    )
}

/// Cloud group `a` has the node `a-1` and the foreign machine `a-2`. Cloud group `b` has no machine.
fn check_failed_by(
    config: &str,
    rest: &str,
    story: impl FnOnce(&mut World<'_>),
) -> Option<&'static str> {
    let text = format!(
        "version: 1\nduration: 10h\nconfig: {config}\n{rest}\nmachines:
  a: {{initial: 1, foreign: 1, allocatable: {{cpu: 4, memory: 8Gi}}}}
  b: {{allocatable: {{cpu: 4, memory: 8Gi}}}}"
    );
    let scenario = Scenario::parse(Path::new("s"), &text, &[], &mut Vec::new()).unwrap();
    let mut nobody = ();
    let mut world = begin(&scenario, &mut nobody);
    world.pass(1);
    story(&mut world);
    world.auditor?.into_violation().map(|violation| violation.check)
}

impl World<'_> {
    fn pass(&mut self, minutes: i64) {
        let end = self.ctx.now + Span::from_secs(60 * minutes);
        loop {
            self.finish_instant();
            if self.ctx.now == end || self.audit(Auditor::check_step) == Some(false) {
                return;
            }
            let next = self.next_instant().map_or(end, |next| next.min(end));
            self.advance_to(next);
        }
    }

    fn request(&mut self, action: Action) {
        let request = json!({"id": 0, "action": action, "purpose": {"Terminate": "Terminating"}, "reason": Reason::Drained});
        let request: Decision = serde_json::from_value(request).unwrap();
        self.audit(Auditor::check_step);
        self.audit(|auditor, world| {
            auditor.check_decisions(world, None, std::slice::from_ref(&request))
        });
        self.carry_out(&request);
    }

    fn the_node(&self) -> NodeRef {
        self.ctx.api.cluster.node("a-1").unwrap().node().as_ref().into()
    }

    /// With a stamp from 1970.
    fn taint(&mut self) {
        let taint = Taint {
            key: SCALE_DOWN_TAINT.into(),
            value: "0".into(),
            effect: TaintEffect::NoSchedule,
        };
        self.request(Action::Taint(self.the_node(), taint));
    }

    fn evict_the_pod(&mut self, grace_seconds: u32) {
        let pod = self.ctx.api.cluster.pods().find(|pod| !pod.terminating).unwrap();
        let eviction = json!({
            "namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "node": pod.node,
            "grace_seconds": grace_seconds,
        });
        self.request(Action::Evict(serde_json::from_value::<Eviction>(eviction).unwrap()));
    }
}

#[test]
fn a_foreign_machine_may_not_be_terminated() {
    let check = check_failed_by(PACKING, "", |world| {
        world.request(Action::RemoveMachine { machine: "a-2".into(), cloud_group: "a".into() });
    });
    assert_eq!(check, Some("foreign_machine_terminated"));
}

#[test]
fn a_node_is_removed_only_through_its_own_cloud_group() {
    for (group, expected) in [("a", None), ("b", Some("wrong_cloud_group"))] {
        let check = check_failed_by(PACKING, "", |world| {
            world.request(Action::RemoveNode { node: world.the_node(), cloud_group: group.into() });
        });
        assert_eq!(check, expected);
    }
}

#[test]
fn a_hard_deadline_counts_from_the_taint_or_the_switch_whatever_the_stamp_says() {
    let switch = format!("{JOB}\ntimeline: [{{at: 30m, config: {THRESHOLDS}}}]");
    for (config, rest, minutes, expected) in [
        (THRESHOLDS, JOB, 9, Some("job_ended_early")),
        (THRESHOLDS, JOB, 10, None),
        (PACKING, &switch, 38, Some("job_ended_early")),
        (PACKING, &switch, 39, None),
    ] {
        let check = check_failed_by(config, rest, |world| {
            // The real engine would lift a taint from the only node.
            world.watchers.controller.freeze();
            world.taint();
            world.pass(minutes);
            world.evict_the_pod(30);
        });
        assert_eq!(check, expected, "after {minutes}m");
    }
}

#[test]
fn a_job_runs_on_while_its_notice_leaves_many_minutes() {
    let rest = format!("{JOB}\ntimeline: [{{at: 90s, notice: {{node: a-1, within: 40m}}}}]");
    for (minutes, expected) in [(5, Some("job_ended_with_time_left")), (35, None)] {
        let check = check_failed_by(PACKING, &rest, |world| {
            world.watchers.controller.freeze();
            world.watchers.agents.crash(&mut world.ctx, true);
            world.pass(minutes);
            world.evict_the_pod(30);
        });
        assert_eq!(check, expected);
    }
}

#[test]
fn a_drain_with_no_deadline_owes_the_whole_grace_period() {
    let patient = service("terminationGracePeriodSeconds: 3600");
    for (seconds, expected) in [(600, Some("grace_period_cut_short")), (3600, None)] {
        let check = check_failed_by(PACKING, &patient, |world| world.evict_the_pod(seconds));
        assert_eq!(check, expected);
    }
}

#[test]
fn a_pod_with_local_storage_blocks_a_drain_with_no_deadline() {
    let cache = service("volumes: [{name: cache, emptyDir: {}}]");
    let check = check_failed_by(PACKING, &cache, |world| world.evict_the_pod(30));
    assert_eq!(check, Some("job_ended_early"));
}

#[test]
fn a_replica_may_leave_one_node_only_a_few_times() {
    for (times, expected) in [(4, None), (5, Some("evicted_over_and_over"))] {
        let check = check_failed_by(PACKING, &service(""), |world| {
            for _ in 0..times {
                world.evict_the_pod(30);
                world.pass(1);
            }
        });
        assert_eq!(check, expected);
    }
}

#[test]
fn a_taint_that_comes_back_after_ever_longer_pauses_never_settles() {
    for (rounds, expected) in [(3, None), (8, Some("never_settles"))] {
        let check = check_failed_by(PACKING, &service(""), |world| {
            world.watchers.controller.freeze();
            let mut flaps = [5, 15, 35, 75, 155, 315, 495, 675][..rounds]
                .iter()
                .map(|at| Span::from_secs(60 * at))
                .peekable();
            let mut is_over = false;
            while !is_over {
                if flaps.next_if(|at| world.ctx.now >= Instant::ZERO + *at).is_some() {
                    world.taint();
                    world.request(Action::Untaint(world.the_node(), SCALE_DOWN_TAINT.into()));
                }
                is_over = world.audit(Auditor::check_settling).unwrap();
                world.pass(2);
            }
        });
        assert_eq!(check, expected);
    }
}
