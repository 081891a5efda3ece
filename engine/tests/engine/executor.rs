//! The executor's rules bind every policy, so each story here is told under each.

use ebbtide_engine::{Config, Event};

use crate::stage::*;
use crate::story::*;

const POLICIES: [&str; 2] = ["policy: threshold", "policy: packing"];

/// Five empty nodes, which either policy wants to terminate.
fn idle_group(policy: &str, change: impl FnOnce(&mut Config)) -> Stage {
    let mut stage = Stage::new(Story::with_nodes(policy, 5));
    let mut config = stage.story.engine.config().clone();
    change(&mut config);
    stage.tell(Event::Config(config.into()));
    stage
}

fn count(log: &[String], action: &str) -> usize {
    log.iter().filter(|line| line.contains(action)).count()
}

#[test]
fn nothing_is_terminated_below_the_clouds_minimum() {
    for policy in POLICIES {
        assert_eq!(count(&idle_group(policy, |_| {}).pass("1h"), "remove_node"), 5, "{policy}");
        let mut stage = idle_group(policy, |_| {});
        stage.story.report_cloud(|cloud| cloud.min = 3);
        assert_eq!(count(&stage.pass("1h"), "remove_node"), 2, "{policy}");
    }
}

#[test]
fn a_pause_stops_every_taint_and_termination() {
    for policy in POLICIES {
        let mut stage = idle_group(policy, |config| config.pause_removals = true);
        assert_eq!(stage.pass("1h"), NOTHING, "{policy}");
    }
}

#[test]
fn unanswered_terminations_use_up_the_budget_until_they_time_out() {
    for policy in POLICIES {
        let mut stage = idle_group(policy, |config| config.removal.max_parallel = Some(2));
        stage.refusals.push(("remove_node", None));
        let mut log = Vec::new();
        while count(&log, "remove_node") == 0 && stage.story.now.instant.millis() < 3_600_000 {
            log = stage.pass("1s");
        }
        log.extend(stage.pass("4m"));
        assert_eq!(count(&log, "remove_node"), 2, "{policy}: {log:?}");
        assert!(count(&stage.pass("3m"), "remove_node") > 0, "{policy}");
    }
}

#[test]
fn dry_mode_and_a_dry_run_report_and_request_nothing() {
    let modes: [fn(&mut Config); 2] =
        [|config| config.groups[0].dry_mode = true, |config| config.dry_run = true];
    for (policy, mode) in POLICIES.into_iter().flat_map(|policy| modes.map(|mode| (policy, mode))) {
        let mut stage = idle_group(policy, mode);
        assert_eq!(stage.pass("1h"), NOTHING, "{policy}");
        assert!(stage.decisions.iter().any(|decision| decision.is_dry_run()), "{policy}");
    }
}

#[test]
fn no_launch_passes_the_clouds_maximum() {
    for policy in POLICIES {
        let mut stage = Stage::new(Story::with_nodes(policy, 2).demand("100"));
        stage.story.report_cloud(|cloud| cloud.max = 4);
        stage.pass("2m");
        assert_eq!(stage.story.cloud.desired, 4, "{policy}");
    }
}
