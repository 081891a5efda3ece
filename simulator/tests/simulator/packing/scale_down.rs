use super::*;
use crate::kit::run;

fn deployment(replicas: u32, annotations: &str) -> String {
    format!(
        "{{kind: Deployment, metadata: {{name: web}}, spec: {{replicas: {replicas}, template: {{metadata: {{labels: {{app: web}},
          annotations: {{{annotations}}}}}, spec: {{containers: [{{resources: {{requests: {{cpu: 3}}}}}}]}}}}}}}}"
    )
}

#[test]
fn a_node_goes_once_it_has_been_empty_for_the_stated_time() {
    let run = run(&[&pool("remove_empty_after: 10m", ""), ANYWHERE, "duration: 1h"], "10,100,1");
    assert_eq!(run.times("remove_node"), [71.0 + 100.0 + 600.0]);
    assert_eq!(run.report.total.taint_writes, 1);
}

#[test]
fn a_tainted_node_is_untainted_at_once_and_nothing_is_launched() {
    let run = run(&[&pool("", "initial: 2"), ANYWHERE], "0,900,2 0,900,2 310,100,7 310,100,7");
    assert_eq!(
        (run.times("untaint"), run.launches().len(), run.longest_wait()),
        (vec![311.0], 0, 1.0)
    );
}

#[test]
fn a_jobs_pod_keeps_its_node_however_long_it_runs() {
    let run = run(&[&pool("max_node_age: 1h", "initial: 3"), ANYWHERE], &"0,90000,1 ".repeat(3));
    let total = &run.report.total;
    assert_eq!(
        (total.jobs.completed, total.jobs.killed, total.disruptions.pods_evicted),
        (3, 0, 0)
    );
    assert_eq!(total.nodes_bought, 0);
}

#[test]
fn replicas_are_consolidated_as_far_as_they_fit_unless_something_protects_them() {
    let nodes_left = |annotations, budget| {
        let cluster = format!("cluster: [{}, {budget}]\nduration: 3h", deployment(5, annotations));
        let total = run(&[&pool("", "initial: 5"), &cluster], "").report.total;
        5 + total.nodes_bought - total.nodes_removed
    };
    let budget = "{kind: PodDisruptionBudget, metadata: {name: b}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}";
    assert_eq!(nodes_left("", ""), 2);
    assert_eq!(nodes_left("cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'", ""), 5);
    assert_eq!(nodes_left("", budget), 5);
}

#[test]
fn old_nodes_are_rotated_under_steady_load_and_no_job_waits_for_it() {
    let jobs = String::from_iter((0..600).map(|number| format!("{},240,2 ", 30 * number)));
    let run =
        run(&[&pool("max_node_age: 1h, remove_empty_after: 10m", "initial: 2"), ANYWHERE], &jobs);
    let total = &run.report.total;
    assert!((8..=10).contains(&total.nodes_removed) && total.peak_nodes <= 4, "{total:?}");
    assert!(total.jobs.killed == 0 && run.longest_wait() <= 2.0, "{total:?}");
}

#[test]
fn a_constant_load_launches_and_terminates_nothing_once_it_has_settled() {
    let jobs = String::from_iter((0..2000).map(|number| format!("{},250,1 ", 10 * number)));
    let run = run(&[&pool("", "initial: 8"), ANYWHERE], &jobs);
    let changes = [run.times("scale"), run.times("remove_node")].concat();
    assert!(changes.iter().all(|t| !(3000.0..19_900.0).contains(t)), "{changes:?}");
    assert!(run.report.total.utilisation.cpu > 0.79, "{:?}", run.report.total);
}

#[test]
fn a_large_group_does_not_taint_and_untaint_a_node_for_every_other_job() {
    let jobs = "workloads: [{generate: {rate: 1/s, until: 3h, duration: {exponential: {mean: 18m}}, cpu: {choice: [500m, 1, 2]}}}]";
    let total = run(&[&pool("max_nodes: 500", "initial: 100"), jobs], "").report.total;
    assert!(total.taint_writes < total.jobs.completed / 3, "{total:?}");
}
