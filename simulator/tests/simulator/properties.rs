use proptest::prelude::*;

use crate::kit::*;

/// Jobs as (submit, duration, cores); some are too big for any machine.
pub(crate) fn any_jobs() -> impl Strategy<Value = Vec<(u32, u32, u32)>> {
    prop::collection::vec((0..3000u32, 0..1500u32, 0..=11u32), 1..60)
}

pub(crate) fn rows(jobs: &[(u32, u32, u32)]) -> String {
    jobs.iter().map(|(submit, duration, cores)| format!("{submit},{duration},{cores} ")).collect()
}

pub(crate) fn pick(options: &[&'static str]) -> impl Strategy<Value = &'static str> + use<> {
    prop::sample::select(options.to_vec())
}

/// A scenario's keys, apart from its workloads.
fn any_world() -> impl Strategy<Value = String> {
    let group = pick(&[
        "",
        "taint_effect: NoExecute",
        "taint_effect: PreferNoSchedule",
        "min_nodes: 1, max_node_age: 30m",
        "hard_delete_grace_period: 2m, exclude_tainted_node_pods: true",
        "max_nodes: 2",
    ]);
    let pool = pick(&["initial: 3", "boot_time: {uniform: [10s, 5m]}"]);
    let scheduler = pick(&[
        "",
        "scoring: most_allocated",
        "lag: 3s",
        "ties: oldest, order: arrival, balanced_allocation: false",
    ]);
    let delays = pick(&[
        "",
        "kubelet: {pull_time: 20s, stop_time: 9s}",
        "controller: {watch_lag: 8s, action_lag: 2s}",
    ]);
    let losses =
        pick(&["", "timeline: [{at: 10m, delete: node/m-1}, {at: 20m, delete: node/m-2}]"]);
    (group, pool, scheduler, delays, losses, 0..99u32).prop_map(
        |(group, pool, scheduler, delays, losses, seed)| {
            let config = config(&format!("scale_on_starve: true, {group}"));
            format!(
                "{config}\n{}\nscheduler: {{{scheduler}}}\n{delays}\n{losses}\nseed: {seed}",
                machines(pool)
            )
        },
    )
}

/// When each job starts on nodes of 16 cores and 4Gi, by trying every job on every node at every second.
fn waits_by_brute_force(
    jobs: &[(u32, u32, u32)],
    nodes: usize,
    pack: bool,
    balance: bool,
) -> Vec<u32> {
    let mut queue: Vec<_> = jobs.iter().collect();
    queue.sort_by_key(|job| job.0);
    let (mut running, mut waits) = (vec![Vec::<(u32, u32)>::new(); nodes], Vec::new());
    for now in 0.. {
        running.iter_mut().for_each(|node| node.retain(|(end, _)| *end > now));
        queue.retain(|&&(submit, duration, cores)| {
            let used = |node: &Vec<(u32, u32)>| node.iter().map(|(_, cores)| cores).sum::<u32>();
            // In sixteenths of a node, with this job: a core is one, and each job's 1Gi is four.
            let penalty = |node: &Vec<_>| {
                let cpu = i64::from(used(node) + cores);
                let memory = 4 * (node.len() as i64 + 1);
                let allocation = if pack { -cpu - memory } else { cpu + memory };
                allocation + i64::from(balance) * (cpu - memory).abs()
            };
            let fitting = running
                .iter_mut()
                .filter(|node| submit <= now && used(node) + cores <= 16 && node.len() < 4);
            let Some(node) = fitting.min_by_key(|node| penalty(node)) else { return true };
            node.push((now + duration, cores));
            waits.push(now - submit);
            false
        });
        if queue.is_empty() {
            break;
        }
    }
    waits
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn work_is_conserved(world in any_world(), jobs in any_jobs()) {
        let run = run(&[&world, TRACE, "jobs: {retries: 1000}"], &rows(&jobs));
        let total = &run.report.total;
        let possible = || jobs.iter().filter(|job| job.2 <= 10);
        prop_assert_eq!(total.jobs.submitted, jobs.len() as u64);
        prop_assert_eq!(total.jobs.completed, possible().count() as u64);
        prop_assert_eq!(total.jobs.completed + total.jobs.unschedulable, total.jobs.submitted);

        let asked = f64::from(possible().map(|(_, duration, cores)| duration * cores).sum::<u32>());
        prop_assert!((total.requested_cpu_hours * 3600.0 - asked).abs() < 0.01);
        // Every core-second held went into a run, or into starting and stopping one.
        let idle = run.core_seconds_held() - asked - total.lost_cpu_hours * 3600.0;
        let has_delays = world.contains("pull_time") || world.contains(" lag:");
        let most_idle = if has_delays { 300.0 * (total.jobs.submitted + total.jobs.killed) as f64 } else { 2.0 };
        prop_assert!((-2.0..=most_idle).contains(&idle), "{idle}");
        prop_assert!(total.utilisation.cpu <= 1.0 && total.peak_nodes <= 10);

        let held = total.held_up_seconds;
        let by_cause = held.booting + held.at_maximum + held.cool_down + held.next_scan + held.within_thresholds + held.starting;
        prop_assert!((by_cause - total.wait_seconds.mean * total.jobs.completed as f64).abs() < 0.01);
    }

    #[test]
    fn one_seed_gives_the_same_bytes(world in any_world()) {
        let jobs = "workloads: [{node_selector: {pool: ci}, generate: {rate: 2/m, count: 60,
  duration: {exponential: {mean: 5m}}, cpu: {uniform: [1, 6]}}}]";
        let bytes = |world: &str| {
            let run = run(&[world, jobs], "");
            serde_json::to_string(&(run.report.total, run.report.events, run.transcript)).unwrap()
        };
        prop_assert_eq!(bytes(&world), bytes(&world));
        prop_assert_ne!(bytes(&world), bytes(&format!("{world}1")));
    }

    #[test]
    fn the_indexed_scheduler_agrees_with_brute_force(mut jobs in any_jobs(), nodes in 1..5usize, pack: bool, balance: bool) {
        jobs.iter_mut().for_each(|job| *job = (job.0, job.1.max(1), job.2.max(1)));
        let scoring = format!("scheduler: {{scoring: {}_allocated, balanced_allocation: {balance}, ties: oldest, order: arrival}}", if pack { "most" } else { "least" });
        let pool = format!("machines: {{m: {{initial: {nodes}, allocatable: {{cpu: 16, memory: 4Gi}}, labels: {{pool: ci}}}}}}");
        let total = run(&[&pool, TRACE, &scoring], &rows(&jobs)).report.total;
        let waits = waits_by_brute_force(&jobs, nodes, pack, balance);
        prop_assert_eq!(total.held_up_seconds.at_maximum, f64::from(waits.iter().sum::<u32>()));
        prop_assert_eq!(total.wait_seconds.max, f64::from(waits.into_iter().max().unwrap_or(0)));
    }
}
