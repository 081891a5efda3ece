use crate::kit::*;

const CLASS: &str =
    "{kind: StorageClass, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer,
  metadata: {name: gp3, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}";
const SCRATCH: &str = "workloads: [{trace: jobs.csv, node_selector: {pool: ci},
  template: {spec: {volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce]}}}}]}}}]";
const TWO_SLOTS: &str = "volume_limits: {ebs.csi.aws.com: 2}";

fn cluster(more: &str) -> String {
    format!("cluster: [{CLASS}, {more}]")
}

/// Jobs that all use the claim `data`, and that claim.
fn sharing(mode: &str) -> String {
    let claim = format!(
        "{{kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {{accessModes: [{mode}]}}}}"
    );
    format!(
        "{}\nworkloads: [{{trace: jobs.csv, template: {{spec: {{volumes: [{{persistentVolumeClaim: {{claimName: data}}}}]}}}}}}]",
        cluster(&claim)
    )
}

#[test]
fn a_slot_is_free_only_once_its_volume_has_detached() {
    let times = "storage: {attach_time: 5s, detach_time: 20s}";
    let run = run(
        &[&machines(&format!("initial: 1, {TWO_SLOTS}")), &cluster(""), SCRATCH, times],
        &"0,100,1 ".repeat(3),
    );
    assert_eq!((run.longest_wait(), run.report.total.held_up_seconds.attaching), (130.0, 15.0));
}

#[test]
fn starvation_launches_for_slots_but_not_for_a_pod_that_no_node_could_take() {
    let group = config("scale_on_starve: true, min_nodes: 1");
    let grown = run(
        &[&group, &machines(&format!("initial: 1, {TWO_SLOTS}")), &cluster(""), SCRATCH],
        &"0,900,1 ".repeat(3),
    );
    assert_eq!((grown.actions()[0].as_str(), grown.longest_wait()), ("0 scale 1", 0.0));

    let none = machines("initial: 1, volume_limits: {ebs.csi.aws.com: 0}");
    let hopeless = run(&[&group, &none, &cluster(""), SCRATCH, "duration: 1h"], "0,900,1");
    assert_eq!((hopeless.actions().len(), hopeless.report.total.jobs.unschedulable), (0, 1));
    assert!(
        hopeless.report.notes[0].contains("0 of 0 ebs.csi.aws.com volumes"),
        "{}",
        hopeless.report
    );
}

#[test]
fn a_late_csi_node_lets_the_scheduler_overfill_unless_the_driver_forbids_it() {
    let pool = machines(&format!("min_size: 1, driver_delay: 15s, boot_time: 10s, {TWO_SLOTS}"));
    let held_up = |more| {
        run(&[&pool, &cluster(more), SCRATCH], &"0,100,1 ".repeat(3)).report.total.held_up_seconds
    };
    let overfilled = held_up("");
    assert_eq!((overfilled.attaching, overfilled.at_maximum), (15.0 + 15.0 + 115.0, 0.0));
    let guarded = held_up(
        "{kind: CSIDriver, metadata: {name: ebs.csi.aws.com}, spec: {preventPodSchedulingIfMissing: true}}",
    );
    assert_eq!((guarded.attaching, guarded.at_maximum), (0.0, 15.0 + 15.0 + 115.0));
}

#[test]
fn a_provisioned_disk_holds_later_pods_to_its_zone_and_a_shared_one_does_not() {
    let pool = machines("initial: 2, zones: [x, y]");
    assert_eq!(run(&[&pool, &sharing("ReadWriteOnce")], "0,100,9 1,100,9").longest_wait(), 99.0);
    assert_eq!(run(&[&pool, &sharing("ReadWriteMany")], "0,100,9 1,100,9").longest_wait(), 0.0);
}

#[test]
fn a_disk_is_attached_to_one_node_at_a_time() {
    let run = run(
        &[&machines("initial: 2"), &sharing("ReadWriteOnce"), "storage: {detach_time: 10s}"],
        "0,100,9 1,100,9",
    );
    assert_eq!((run.report.total.held_up_seconds.attaching, run.end()), (109.0, 210.0));
}

#[test]
fn a_claim_for_one_pod_passes_from_job_to_job() {
    assert_eq!(
        run(&[&machines("initial: 2"), &sharing("ReadWriteOncePod")], &"0,100,1 ".repeat(3)).end(),
        300.0
    );
}

#[test]
fn a_missing_class_makes_jobs_wait_until_it_is_applied() {
    let pool = machines("initial: 1");
    let named = SCRATCH.replace("accessModes", "storageClassName: gp3, accessModes");
    let never = run(&[&pool, &named], "0,10,1").report;
    assert!(
        never.total.jobs.unschedulable == 1 && never.notes[0].contains("class gp3 does not exist"),
        "{never}"
    );
    assert_eq!(
        run(&[&pool, &named, &format!("timeline: [{{at: 1m, apply: {CLASS}}}]")], "0,10,1")
            .longest_wait(),
        60.0
    );
}

#[test]
fn an_immediate_class_picks_the_zone_before_the_pod_has_a_node() {
    let immediate = cluster("").replace("WaitForFirstConsumer", "Immediate");
    let pool = machines("initial: 2, zones: [x, y]");
    let jobs = "0,100,6 0,100,1 0,100,6";
    assert_eq!(run(&[&pool, &immediate, SCRATCH], jobs).longest_wait(), 100.0);
    assert_eq!(run(&[&pool, &cluster(""), SCRATCH], jobs).longest_wait(), 0.0);
}

#[test]
fn local_volumes_go_to_one_claim_each() {
    let class = CLASS.replace("ebs.csi.aws.com", "kubernetes.io/no-provisioner");
    let local = "{kind: PersistentVolume, metadata: {name: disk}, spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], local: {}}}";
    let jobs = run(
        &[&machines("initial: 1"), &format!("cluster: [{class}, {local}]"), SCRATCH],
        "0,10,1 0,10,1",
    )
    .report
    .total
    .jobs;
    assert_eq!((jobs.completed, jobs.unschedulable), (1, 1));
}

#[test]
fn a_stateful_sets_pod_keeps_its_claim_and_waits_for_its_zone() {
    let set = "{kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{metadata: {name: data}}],
  template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}";
    let story = "duration: 100s\ntimeline: [{at: 50s, delete: node/m-1}]";
    let run = run(
        &[
            &machines("initial: 2, zones: [x, y], boot_time: 30s"),
            &cluster(set),
            story,
            OLDEST_FIRST,
        ],
        "",
    );
    assert_eq!(run.core_seconds_held(), 70.0);
}

#[test]
fn new_machines_take_their_limits_from_a_dumps_csi_node() {
    let dump = cluster(
        "{kind: Node, metadata: {name: old, labels: {pool: ci}}, spec: {unschedulable: true}, status: {allocatable: {cpu: 9, memory: 9Gi}}},
  {kind: CSINode, metadata: {name: old}, spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 1}}]}}",
    );
    assert_eq!(run(&[&config(""), &dump, SCRATCH], "0,100,1 0,100,1").end(), 200.0);
}
