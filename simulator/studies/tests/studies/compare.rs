use ebbtide_studies::{Comparison, ComparisonOptions, backtest, compare};

use crate::*;

fn compared(parts: &[&str], threads: usize) -> Comparison {
    let (study, _folder) = open(parts);
    compare(&study.with_threads(threads.try_into().unwrap()), &ComparisonOptions::default())
        .unwrap()
}

#[test]
fn a_real_difference_is_told_from_noise_on_any_number_of_threads() {
    let variants = "variants: {more: {machines.m.initial: 6}, redrawn: {workloads.w.name: other}, dearer: {machines.m.price_per_hour: 2}}";
    let comparison = compared(&[POOL, QUEUE, variants], 1);
    assert_eq!(comparison, compared(&[POOL, QUEUE, variants], 5));
    let wait = |at: usize| comparison.variants[at].figures["wait_seconds.mean"].difference.unwrap();
    assert!(wait(1).mean < -15.0 && !wait(1).within_noise, "{comparison}");
    assert!(wait(2).mean != 0.0 && wait(2).within_noise, "{comparison}");
    // The same jobs, so that only the price differs.
    assert_eq!((wait(3).mean, wait(3).margin), (0.0, Some(0.0)));
    assert_eq!(comparison.variants[3].figures["cost"].difference.unwrap().percent, Some(100.0));
}

#[test]
fn randomness_in_any_variant_enables_several_seeds() {
    let exact = compared(&[POOL, "duration: 1h\nvariants: {more: {machines.m.initial: 6}}"], 2);
    assert_eq!(
        (exact.seeds.len(), exact.variants[1].figures["cost"].difference.unwrap().within_noise),
        (1, false)
    );
    let chancy =
        "duration: 1h\nvariants: {spot: {machines.m.disruptions: [{rate: 1/h, within: 1m}]}}";
    assert_eq!(compared(&[POOL, chancy], 2).seeds, Vec::from_iter(1..=10));
}

#[test]
fn lost_work_is_always_shown_and_names_are_escaped_in_csv() {
    let comparison =
        compared(&[POOL, QUEUE, "variants: {'=cmd()': {machines.m.allocatable.cpu: 500m}}"], 2);
    assert!(comparison.variants[1].figures["jobs.unschedulable"].mean > 1000.0);
    assert!(comparison.to_csv().contains("\n\"'=cmd()\",\"cost\","));
}

#[test]
fn a_backtest_gives_each_error_and_checks_it_against_a_tolerance() {
    let (study, _folder) =
        open(&[POOL, "duration: 10h\nobserved: {node_hours: 50, wait_seconds: {mean: 0.5}}"]);
    let result = backtest(&study, 5).unwrap();
    let hours = &result.figures[0];
    assert_eq!((hours.simulated, hours.error, hours.error_percent), (40.0, -10.0, Some(-20.0)));
    assert_eq!([19.0, 20.0].map(|percent| result.beyond(percent).count()), [1, 0]);
}

#[test]
fn a_varied_setting_outlasts_a_change_of_config() {
    let configs = "duration: 2h
config: &config {node_groups: [{name: g, label_key: a, label_value: b, cloud_provider_group_name: m, min_nodes: 4, max_nodes: 9, policy: packing}]}
timeline: [{at: 1m, config: *config}]
variants: {more: {config.node_groups.g.min_nodes: 6}}";
    assert_eq!(compared(&[POOL, configs], 2).variants[1].figures["node_hours"].mean, 12.0);
}
