use ebbtide_simulator::{Scenario, simulate};
use ebbtide_studies::{Plan, PlanOptions, Search};

use crate::*;

const SEARCH: &str = "expect: {wait_seconds.p95: {max: 45s}}
search:
  machines.m.initial: 0..7
  size:
    small: {}
    large: {machines.m.allocatable.cpu: 2, machines.m.price_per_hour: 1.9}";

fn planned(parts: &[&str]) -> Plan {
    let (study, _folder) = open(parts);
    Search::new(&study, PlanOptions::default()).unwrap().run().unwrap()
}

#[test]
fn the_search_finds_the_optimum_that_enumeration_finds() {
    let (study, folder) = open(&[POOL, QUEUE, SEARCH]);
    let plan = Search::new(&study, PlanOptions::default()).unwrap().run().unwrap();
    let sizes = [("small", 1, 1.0), ("large", 2, 1.9)];
    let all = (0..=7).flat_map(|count| sizes.map(|size| (count, size))).filter_map(
        |(count, (name, cpu, price))| {
            let settings = [
                format!("initial={count}"),
                format!("allocatable.cpu={cpu}"),
                format!("price_per_hour={price}"),
            ];
            let overrides = settings.map(|pair| format!("machines.m.{pair}").parse().unwrap());
            let scenario =
                Scenario::load(&folder.path().join("s.yaml"), &overrides, &mut Vec::new()).unwrap();
            let reports = Vec::from_iter(
                (1..=6).map(|seed| simulate(&scenario.clone().with_seed(seed), &mut ())),
            );
            let is_good = reports
                .iter()
                .all(|report| report.meets_expectations() && report.total.jobs.unschedulable == 0);
            is_good.then(|| (reports[0].total.cost, format!("m.initial={count} size={name}")))
        },
    );
    let (_, cheapest) = all.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let winner = plan.winner.as_ref().unwrap();
    assert_eq!(winner.variant.name, cheapest, "{plan}");
    assert_eq!(
        (&plan.candidates[0].seeds[..], &winner.whole.seeds[..]),
        (&[1, 2, 3][..], &[4, 5, 6][..])
    );
    assert!(
        plan.front.len() > 2
            && plan
                .front
                .windows(2)
                .all(|pair| pair[0].cost < pair[1].cost
                    && pair[0].wait_seconds > pair[1].wait_seconds)
    );
}

#[test]
fn shards_and_threads_change_nothing_even_in_a_sample() {
    for candidates in [200, 5] {
        let mut options = PlanOptions::default();
        options.candidates = candidates;
        let (study, folder) = open(&[POOL, QUEUE, SEARCH]);
        let study = study.with_threads(1.try_into().unwrap());
        let whole = Search::new(&study, options.clone()).unwrap().run().unwrap();
        let study = study.with_threads(4.try_into().unwrap());
        let search = Search::new(&study, options.clone()).unwrap();
        assert_eq!(search.run().unwrap(), whole);
        let paths = ["2/3", "0/3", "1/3"].map(|shard| {
            let path = folder.path().join(&shard[..1]);
            let line = search.run_shard(shard.parse().unwrap()).unwrap().to_line();
            std::fs::write(&path, format!("warning: something\n[pod/x] {line}")).unwrap();
            path
        });
        assert_eq!(search.merge(&paths).unwrap(), whole);
        assert_eq!(search.merge(&paths[1..]).unwrap_err().cause(), "lacks shards [2] of 3");
        options.seeds += 1;
        assert!(
            Search::new(&study, options)
                .unwrap()
                .merge(&paths)
                .unwrap_err()
                .cause()
                .contains("another search")
        );
    }
}

#[test]
fn a_candidate_that_fails_on_the_held_back_jobs_is_rejected() {
    let jobs = "workloads: [{generate: {bursts: [{every: 1h, jobs: 2}, {at: 19h30m, jobs: 4}], until: 20h, duration: 5m, cpu: 1}}]";
    let plan =
        planned(&[POOL, jobs, "expect: {wait_seconds.max: 0}\nsearch: {machines.m.initial: 1..6}"]);
    assert_eq!(
        Vec::from_iter(plan.rejected.iter().map(|check| &*check.variant.name)),
        ["m.initial=2", "m.initial=3"]
    );
    assert_eq!(plan.winner.unwrap().variant.name, "m.initial=4");
}

#[test]
fn without_a_winner_the_binding_limit_is_named() {
    let plan = planned(&[
        POOL,
        QUEUE,
        "expect: {wait_seconds.p95: {max: 5s}, jobs.killed: 0}\nsearch: {machines.m.initial: 2..4}",
    ]);
    let text = plan.to_string();
    assert_eq!(
        (plan.winner, plan.binding.len(), &*plan.binding[0].limit.key),
        (None, 1, "wait_seconds.p95")
    );
    assert!(
        text.contains("The nearest is m.initial=4") && text.contains("by: group at its maximum"),
        "{text}"
    );
    let torn = planned(&[
        POOL,
        QUEUE,
        "expect: {wait_seconds.p95: {max: 5s}, peak_nodes: {max: 4}}\nsearch: {machines.m.initial: [4, 8]}",
    ]);
    assert_eq!(Vec::from_iter(torn.binding.iter().map(|unmet| unmet.met_by)), [1]);
}

#[test]
fn a_mistyped_key_is_an_error_and_not_a_result() {
    let (study, _folder) =
        open(&[POOL, QUEUE, "expect: {cost: {max: 99}}\nsearch: {machines.m.inital: 1..3}"]);
    let error = Search::new(&study, PlanOptions::default()).unwrap().run().unwrap_err();
    assert!(error.to_string().contains("did you mean `initial`"), "{error}");
}

#[test]
fn a_candidate_that_leaves_a_service_without_nodes_cannot_win() {
    let service = "duration: 2h
cluster: [{kind: Deployment, metadata: {name: web}, spec: {replicas: 3, template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}]";
    let plan =
        planned(&[POOL, service, "expect: {jobs.killed: 0}\nsearch: {machines.m.initial: 1..5}"]);
    assert_eq!(plan.winner.unwrap().variant.name, "m.initial=3");
}
