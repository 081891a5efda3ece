use crate::kit::*;

/// The trace's jobs at priority 0, and an urgent one that comes at 50 s and runs for 10.
fn with_urgent(spec: &str, cores: u32) -> String {
    format!(
        "workloads: [{{trace: jobs.csv}}, {{template: {{spec: {{{spec}}}}},
  generate: {{bursts: [{{at: 50s, jobs: 1}}], duration: 10s, cpu: {cores}}}}}]"
    )
}

#[test]
fn higher_priority_goes_first_in_the_queue() {
    let run = run(
        &[&machines("initial: 1"), &with_urgent("priority: 1, preemptionPolicy: Never", 10)],
        "0,100,10 1,100,10",
    );
    assert_eq!((run.longest_wait(), run.report.total.jobs.killed), (109.0, 0));
}

#[test]
fn only_as_many_are_preempted_as_need_be_and_the_youngest_go() {
    let total = run(
        &[&machines("initial: 1"), &with_urgent("priority: 1", 4)],
        "0,100,3 10,100,3 14,100,3",
    )
    .report
    .total;
    assert_eq!((total.pods_preempted, total.jobs.killed, total.lost_cpu_hours), (1, 1, 0.03));
    assert_eq!((total.jobs.completed, total.wait_seconds.max), (4, 0.0));
}

#[test]
fn the_node_with_the_fewest_victims_is_chosen() {
    let packed = "scheduler: {scoring: most_allocated}";
    let total = run(
        &[&machines("initial: 2"), &with_urgent("priority: 1", 10), packed],
        "0,100,5 0,100,5 0,100,9",
    )
    .report
    .total;
    assert_eq!((total.pods_preempted, total.lost_cpu_hours), (1, 0.125));
}

#[test]
fn the_preemptor_holds_its_capacity_while_the_victim_stops() {
    let run = run(
        &[&machines("initial: 1"), &with_urgent("priority: 1", 10), "kubelet: {stop_time: 20s}"],
        "0,100,6",
    );
    assert_eq!((run.longest_wait(), run.report.total.jobs.killed, run.end()), (20.0, 1, 180.0));
}

#[test]
fn equal_priority_or_a_pod_that_fits_nowhere_preempts_nobody() {
    for (spec, cores) in
        [("priority: 0", 10), ("priority: 1", 11), ("priority: 1, nodeSelector: {a: b}", 10)]
    {
        assert_eq!(
            run(&[&machines("initial: 1"), &with_urgent(spec, cores)], "0,100,6")
                .report
                .total
                .pods_preempted,
            0
        );
    }
}

#[test]
fn preemption_is_tried_again_when_a_higher_pod_leaves() {
    let story = "cluster: {kind: Pod, metadata: {name: top}, spec: {priority: 9, containers: [{resources: {requests: {cpu: 4}}}]}}
timeline: [{at: 70s, delete: pod/top}]";
    let run = run(&[&machines("initial: 1"), &with_urgent("priority: 1", 10), story], "0,100,6");
    assert_eq!((run.longest_wait(), run.report.total.pods_preempted), (20.0, 1));
}

#[test]
fn priority_comes_from_the_class() {
    let class = "cluster: {kind: PriorityClass, metadata: {name: urgent}, value: 5}";
    let report = |name| {
        run(
            &[
                &machines("initial: 1"),
                &with_urgent(&format!("priorityClassName: {name}"), 10),
                class,
            ],
            "0,100,6",
        )
        .report
    };
    assert_eq!(
        ["urgent", "system-node-critical", "missing"].map(|name| report(name).total.pods_preempted),
        [1, 1, 0]
    );
    assert!(report("missing").notes[0].contains("no PriorityClass missing"));
}
