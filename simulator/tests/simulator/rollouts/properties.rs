use std::collections::BTreeSet;

use ebbtide_simulator::RolloutVerdict;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;
use crate::kit::{config, machines, seeded};

/// Follows the controller with an engine that is saved and restored every few events.
#[derive(Default)]
struct Twin {
    engine: Engine,
    events: u32,
    faults: Vec<String>,
}

impl Observer for Twin {
    fn wants_events(&self) -> bool {
        true
    }

    fn event(&mut self, now: Now, event: &Event, decisions: &[Decision], engine: &Engine) {
        self.events += 1;
        if self.events.is_multiple_of(23) {
            let saved = serde_json::to_string(&self.engine.checkpoint()).unwrap();
            self.engine = Engine::restore(serde_json::from_str(&saved).unwrap());
        }
        let own = self.engine.handle(now, event.clone());
        if own != decisions {
            self.faults.push(format!(
                "at {:?} a restored engine decided {own:?}, and not {decisions:?}",
                now.instant
            ));
        }
        let mut hosts = BTreeSet::new();
        let mut pods =
            engine.cluster().pods().filter(|pod| pod.daemon.is_some() && !pod.is_finished());
        if let Some(second) = pods.find(|pod| !hosts.insert(pod.destination())) {
            self.faults.push(format!("at {:?} {} is a second pod", now.instant, second.name));
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn under_churn_no_node_has_two_pods_a_rollout_ends_and_a_restored_engine_agrees(
        pod in select(vec!["", TOLERANT]),
        annotations in select(vec!["", "ebbtide.io/csi-driver: disk"]),
        is_bad: bool,
        delays in subsequence(vec!["controller: {watch_lag: 25s, action_lag: 3s}", "scheduler: {lag: 2s}", "kubelet: {start_time: 15s, stop_time: 9s}"], 0..=3),
        seed in 0..1000,
    ) {
        let old = Agent { strategy: "canary: {replicas: 2, duration: 4m}, rollingUpdate: {maxUnavailable: 2}", annotations, pod, resources: "" };
        let upgrade = old.upgrade_to(Agent { resources: "requests: {cpu: 500m}", ..old }, "");
        let pool = machines("initial: 8, boot_time: 1m, volume_limits: {disk: 9}, disruptions: [{rate: 0.5/h, within: 2m}]");
        let jobs = "workloads: [{node_selector: {pool: ci}, generate: {rate: 2/m, duration: {uniform: [1m, 10m]}, cpu: {choice: [1, 5]}}}]";
        let rest = format!("seed: {seed}\nduration: 90m\n{}\n{}", delays.join("\n"), if is_bad { CRASHING } else { "" });
        let mut twin = Twin::default();
        let report = simulate(&load(&[&config("min_nodes: 3"), &pool, &upgrade, jobs, &rest], "").unwrap(), &mut twin);
        prop_assert_eq!(twin.faults.first(), None);
        let rollout = report.rollouts.last().unwrap();
        // A paused canary gets no new pods, so it awaits a user if its nodes go before it fails.
        let verdicts = if is_bad { &[RolloutVerdict::RolledBack, RolloutVerdict::Paused][..] } else { &[RolloutVerdict::Completed] };
        prop_assert!(verdicts.contains(&rollout.verdict), "{}", rollout);
        prop_assert!(!is_bad || rollout.nodes_with_bad_version <= rollout.canary_nodes, "{}", rollout);
    }
}
