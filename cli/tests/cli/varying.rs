//! `plan` and `compare` recommend nothing that they have not tested, and kill no more jobs by
//! default.

use serde_json::json;

use crate::kit::*;

/// The group `ci` has thresholds, and no job selects `spare`. With a short hard deadline, the long
/// jobs that hold tainted nodes are killed, and those nodes cost less.
const SCENARIO: &str = "
version: 1
duration: 4h
config:
  node_groups:
    - &ci {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, min_nodes: 1, max_nodes: 30,
       taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40, scale_up_threshold_percent: 90,
       slow_node_removal_rate: 2, fast_node_removal_rate: 5, scale_up_cool_down_period: 2m, soft_delete_grace_period: 1m, hard_delete_grace_period: 24h}
    - {<<: *ci, name: spare, label_value: spare, cloud_provider_group_name: spare, min_nodes: 0}
machines:
  ci: {initial: 3, boot_time: 1m, price_per_hour: 1, allocatable: {cpu: 16, memory: 64Gi}}
  spare: {allocatable: {cpu: 16, memory: 64Gi}}
workloads:
  - {name: b, node_selector: {pool: ci}, generate: {bursts: [{jobs: 3}], duration: 2h, cpu: 2, memory: 4Gi}}
expect: {wait_seconds.p95: {max: 2m}}
";
const CI: &str = "config.node_groups.ci";

fn folder() -> Folder {
    Folder::with(&[("s.yaml", SCENARIO)])
}

#[test]
fn a_plan_kills_no_more_than_the_baseline_unless_expect_allows_it() {
    let folder = folder();
    let plan = format!("plan s.yaml --seeds 1 --vary {CI}.hard_delete_grace_period=10m,24h");
    let winner = |flags: &str| {
        let whole = folder.run(&format!("{plan} -o json{flags}")).json()["winner"]["whole"].clone();
        (whole["name"].as_str().unwrap().ends_with("=10m"), whole["jobs_killed"].clone())
    };
    assert_eq!(winner(""), (false, json!(0.0)));
    assert_eq!(winner(" --set expect.groups.spare.jobs.killed.max=9"), (false, json!(0.0)));
    for key in ["jobs.killed", "groups.ci.jobs.killed", "disruptions.jobs_killed"] {
        assert_eq!(winner(&format!(" --set expect.{key}.max=9")), (true, json!(2.0)), "{key}");
    }
    assert_eq!(winner(&format!(" --set {CI}.hard_delete_grace_period=1h")), (true, json!(2.0)));

    let text = folder.run(&format!("{plan} --csv table --html page")).stdout;
    assert!(
        text.contains("jobs.killed  targets") && text.contains("=10m, which kills 2"),
        "{text}"
    );
    assert!(
        folder.read("table").contains(r#""jobs.killed","false",2"#),
        "{}",
        folder.read("table")
    );
    assert!(folder.read("page").contains(r#""killed":0.0"#));
    for shard in ["1", "2"] {
        folder.write(shard, folder.run(&format!("{plan} --shard {shard}/2")).stdout.as_bytes());
    }
    assert_eq!(folder.run(&format!("{plan} --merge 1 2")).stdout, text);
}

#[test]
fn a_key_that_can_have_no_effect_is_refused() {
    let packing = format!(" --set {CI}.policy=packing");
    for (vary, flags, cause) in [
        (format!("{CI}.scale_up_threshold_percent=50..100:10"), &*packing, "does not read it"),
        ("node_groups[0].scale_on_starve=true,false".into(), &packing, "does not read it"),
        (format!("{CI}.hard_delete_grace_period=1h"), &packing, "does not read it"),
        (format!("{CI}.remove_empty_after=1m,2m"), "", "with `policy: threshold`"),
        (format!("{CI}.rotate_full_nodes=1,2"), "", "no ExtendedDaemonSet"),
        ("config.notices.lead_time=1m,5m".into(), "", "no node gets a notice"),
        ("machines.ci.gpu_delay=1m,5m".into(), "", "only CPU and memory"),
        ("machines.ci.driver_delay=1m,5m".into(), "", "no `volume_limits`"),
        ("machines.ci.volume_limits.disk=1,5".into(), "", "no pod has a volume"),
        (format!("{CI}.max_unhealthy_nodes_percent=1,2"), "", "does not read it"),
        (format!("{CI}.aws.lifecycle=spot,on-demand"), "", "no decision depends"),
        (format!("{CI}.max_nodes=5,6"), &format!(" --set {CI}.dry_mode=true"), "dry mode"),
        ("config.packing.patience=0s,5m".into(), "", "no group has `policy: packing`"),
        ("config.rollouts.enabled=true,false".into(), "", "no ExtendedDaemonSet"),
        ("machines.spare.boot_time=1m,2m".into(), "", "group spare has no node and no job"),
        ("config.node_groups.spare.max_nodes=1,2".into(), "", "group spare has no node"),
        ("images.other.pull_time=1m,2m".into(), "", "no pod has that image"),
        ("storage.attach_time=1s,2s".into(), "", "no pod has a volume"),
        ("seed=1,2".into(), "", "--seeds"),
    ] {
        for command in ["plan", "compare"] {
            let beside = "--vary machines.ci.price_per_hour=1,2 --seeds 1";
            folder()
                .run(&format!("{command} s.yaml --vary {vary} {beside}{flags}"))
                .assert_refused(cause);
        }
    }
    let named = format!(
        "{SCENARIO}variants: {{mixed: {{{CI}.policy: packing, {CI}.scale_on_starve: true}}}}"
    );
    for command in ["compare s.yaml", "validate s.yaml"] {
        Folder::with(&[("s.yaml", &named)]).run(command).assert_refused("variant \"mixed\"");
    }
}

#[test]
fn values_that_only_tie_are_searched() {
    for vary in [
        &format!("{CI}.max_nodes=50,100"),
        &format!("{CI}.hard_delete_grace_period=10h,24h"),
        "images.b.stop_time=1s,2s",
    ] {
        let plan = folder().run(&format!("plan s.yaml --seeds 1 --vary {vary} -o json")).json();
        assert_eq!(plan["tied"], json!([vary.split_once('=').unwrap().0]));
        assert_eq!(folder().run(&format!("compare s.yaml --seeds 1 --vary {vary}")).status, 0);
    }
    let in_use = "compare s.yaml --seeds 1 --vary config.node_groups.spare.min_nodes=0,1";
    assert_eq!(folder().run(in_use).status, 0);
}

#[test]
fn a_key_of_one_policy_is_searched_beside_the_policy_and_not_recommended_for_the_other() {
    let vary =
        format!("--vary {CI}.policy=packing,threshold --vary {CI}.slow_node_removal_rate=0,1");
    // Thresholds keep their empty nodes for this long, so packing wins.
    let slow = format!("--set {CI}.soft_delete_grace_period=9h");
    let plan = folder().run(&format!("plan s.yaml --seeds 1 {vary} {slow} -o json")).json();
    assert_eq!(plan["winner"]["settings"], json!({format!("{CI}.policy"): "packing"}));
    let both = format!("compare s.yaml --seeds 1 {vary} --vary {CI}.remove_empty_after=1m,5m");
    assert_eq!(folder().run(&both).status, 0);
    let sample = folder().run(&format!("plan s.yaml --seeds 1 --candidates 1 {vary}"));
    assert_eq!(sample.status, 0, "{}", sample.stderr);
}
