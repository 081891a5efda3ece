use crate::kit::*;

fn taint_at(time: &str) -> String {
    format!(
        "timeline: [{{at: {time}, apply: {{kind: Node, metadata: {{name: m-1}}, spec: {{taints: [{{key: k, effect: NoExecute}}]}}}}}}]"
    )
}

#[test]
fn an_image_is_pulled_once_on_each_node() {
    let times = "kubelet: {pull_time: 30s, start_time: 2s}";
    let run = run(&[&machines("initial: 1"), TRACE, times], "0,1,1 10,1,1 100,1,1");
    let total = &run.report.total;
    assert_eq!(
        (total.wait_seconds.max, total.wait_seconds.p50, total.held_up_seconds.starting),
        (32.0, 22.0, 56.0)
    );
}

#[test]
fn an_images_own_times_beat_the_kubelets() {
    let times = "kubelet: {pull_time: 30s, start_time: 2s}\nimages: {workload-1: {pull_time: 5s}}";
    assert_eq!(run(&[&machines("initial: 1"), TRACE, times], "0,1,1").longest_wait(), 7.0);
}

#[test]
fn a_no_execute_taint_kills_the_run_and_the_job_starts_over() {
    let run = run(&[&machines("initial: 2"), TRACE, &taint_at("40s"), OLDEST_FIRST], "0,100,9");
    let total = &run.report.total;
    assert_eq!((total.jobs.killed, total.jobs.completed, run.end()), (1, 1, 150.0));
    assert_eq!((total.requested_cpu_hours, total.lost_cpu_hours), (0.25, 0.1));
}

#[test]
fn a_toleration_delays_the_eviction_or_prevents_it() {
    for (toleration, end) in [("tolerationSeconds: 20", 170.0), ("", 100.0)] {
        let jobs = format!(
            "workloads: [{{trace: jobs.csv, tolerations: [{{operator: Exists, key: k, {toleration}}}]}}]"
        );
        let cordon = taint_at("40s").replace("spec: {", "spec: {unschedulable: true, ");
        assert_eq!(
            run(&[&machines("initial: 2"), &jobs, &cordon, OLDEST_FIRST], "0,100,1").end(),
            end
        );
    }
}

#[test]
fn a_deleted_pod_keeps_its_capacity_until_it_stops_or_its_grace_ends() {
    for (stop_time, wait) in [("10s", 60.0), ("1h", 95.0)] {
        let blocker = "cluster: {kind: Pod, metadata: {name: b}, spec: {nodeName: m-1, terminationGracePeriodSeconds: 45,
  containers: [{resources: {requests: {cpu: 10}}}]}}\ntimeline: [{at: 50s, delete: pod/b}]";
        let kubelet = format!("kubelet: {{stop_time: {stop_time}}}");
        assert_eq!(
            run(&[&machines("initial: 1"), TRACE, blocker, &kubelet], "0,1,1").longest_wait(),
            wait
        );
    }
}

fn lose_nodes(count: u32) -> String {
    let losses: Vec<_> =
        (1..=count).map(|n| format!("{{at: {}s, delete: node/m-{n}}}", 1000 * n)).collect();
    format!("timeline: [{}]", losses.join(", "))
}

#[test]
fn a_job_fails_after_six_retries_by_default() {
    for (losses, retries, completed) in [(6, "", 1), (7, "", 0), (1, "jobs: {retries: 0}", 0)] {
        let jobs = run(&[&machines("initial: 1"), TRACE, &lose_nodes(losses), retries], "0,2000,1")
            .report
            .total
            .jobs;
        assert_eq!(
            (jobs.killed, jobs.completed, jobs.failed),
            (losses.into(), completed, 1 - completed)
        );
    }
}

#[test]
fn the_retry_delay_doubles_from_10s_up_to_10m() {
    let end = |losses, jobs| {
        run(&[&machines("initial: 1"), TRACE, &lose_nodes(losses), jobs], "0,2000,1").end()
    };
    assert_eq!(end(3, ""), 3000.0 + 40.0 + 2000.0);
    assert_eq!(end(8, "jobs: {retries: 8}"), 8000.0 + 600.0 + 2000.0);
    assert_eq!(end(3, "jobs: {retry_delay: 0s}"), 3000.0 + 2000.0);
}

#[test]
fn a_toleration_of_no_time_does_not_stop_the_clock() {
    let pool = machines("initial: 1, taints: [{key: k, effect: NoExecute}]");
    let restless = "cluster: {kind: Deployment, metadata: {name: w},
  spec: {template: {spec: {tolerations: [{operator: Exists, tolerationSeconds: 0}]}}}}";
    assert_eq!(run(&[&pool, restless, "duration: 1m"], "").end(), 60.0);
}
