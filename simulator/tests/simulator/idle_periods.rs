//! The scans of an idle period are skipped, unless they are recorded. That must change nothing.

use ebbtide_simulator::{ActionLine, Observer, simulate};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::kit::*;

struct EveryScan(Vec<ActionLine>);

impl Observer for EveryScan {
    fn wants_actions(&self) -> bool {
        true
    }

    fn action(&mut self, line: ActionLine) {
        self.0.push(line);
    }

    fn wants_events(&self) -> bool {
        true
    }
}

const SETTINGS: [&str; 8] = [
    "min_nodes: 1",
    "soft_delete_grace_period: 3h, hard_delete_grace_period: 17h",
    "min_nodes: 1, max_node_age: 19h, scale_up_cool_down_period: 5h, hard_delete_grace_period: 99h",
    "drain_after: 7h, hard_delete_grace_period: 999h, scale_on_starve: true",
    "policy: packing",
    "policy: packing, remove_empty_after: 5h, max_node_age: 23h",
    "policy: packing, max_nodes: 2, max_node_age: 9h, headroom: {percent: 50}",
    "policy: packing, schedules: [{name: day, cron: '0 9 * * *', for: 3h, min_nodes: 3}]",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_run_is_the_same_with_every_scan(
        settings in prop::sample::select(&SETTINGS[..]),
        hazard in prop::sample::select(&["", "disruptions: [{rate: 1/2d, within: 2m}]"][..]),
        jobs in prop::collection::vec((0..400_000u32, 1..200_000u32, 1..10u32), 1..12),
    ) {
        let jobs = String::from_iter(jobs.iter().map(|(at, length, cpu)| format!("{at},{length},{cpu} ")));
        let parts = [&config(settings), &machines(&format!("initial: 1, boot_time: 2m, {hazard}")), TRACE];
        let (leaping, mut every) = (run(&parts, &jobs), EveryScan(Vec::new()));
        prop_assert_eq!(simulate(&load(&parts, &jobs).unwrap(), &mut every), leaping.report);
        prop_assert_eq!(every.0, leaping.transcript);
    }
}
