//! One group, `m`, that chooses among the built-in catalogue's types.

use super::{ANYWHERE, deploy};
use crate::kit::{Run, load, run};

const GENERAL: &str = "instance_types: [c6a.*, m6a.*, r6a.*]";
const ZONES: &str = "zones: [a, b, c]";
const SPOT: &str = "instance_types: [c6a.*, m6a.*, r6a.*], capacity_types: [spot, on-demand]";

fn group(keys: &str, machines: &str) -> String {
    format!(
        "config: {{node_groups: [{{name: m, label_key: pool, label_value: m, cloud_provider_group_name: m, max_nodes: 50,
           policy: packing, {keys}}}]}}\nmachines: {{m: {{boot_time: 1m, {machines}}}}}"
    )
}

/// Jobs of an hour that arrive at the start. `spec` is of their pods.
fn burst(jobs: &[(u32, &str, &str)]) -> String {
    let each = jobs.iter().map(|(count, size, spec)| {
        format!("{{generate: {{bursts: [{{at: 0s, jobs: {count}}}], duration: 1h, {size}}}, template: {{spec: {{{spec}}}}}}},")
    });
    format!("workloads: [{}]", String::from_iter(each))
}

fn service(replicas: u32, cpu: &str, spec: &str) -> String {
    format!(
        "cluster: [{{kind: Deployment, metadata: {{name: web}}, spec: {{replicas: {replicas}, template: {{metadata: {{labels: {{app: web}}}},
           spec: {{containers: [{{resources: {{requests: {{cpu: {cpu}}}}}}}], {spec}}}}}}}}}]"
    )
}

impl Run {
    /// Such as `1 2 spot c6a.large a`: the second, the count, and the offering.
    fn offerings(&self) -> Vec<String> {
        let lines = self.transcript.iter().filter(|line| line.action == "scale");
        let each = lines.map(|line| {
            let (instance_type, zone) =
                (line.instance_type.as_ref().unwrap(), line.zone.as_deref().unwrap_or(""));
            format!(
                "{} {} {} {instance_type} {zone}",
                line.t.ceil(),
                line.by.unwrap(),
                line.capacity_type.unwrap().code()
            )
            .trim()
            .to_owned()
        });
        each.collect()
    }
}

#[test]
fn each_pod_gets_the_family_that_suits_it_and_the_report_prices_them() {
    let jobs = burst(&[(1, "cpu: 15, memory: 8Gi", ""), (1, "cpu: 3, memory: 26Gi", "")]);
    let run = run(&[&group(GENERAL, ""), &jobs, "duration: 1h"], "");
    assert_eq!(run.offerings(), ["1 1 on-demand c6a.4xlarge", "1 1 on-demand r6a.xlarge"]);
    assert!(
        run.whys("pods_need_room")[0].contains("the runner-up is m6a.4xlarge at 0.6912"),
        "{:?}",
        run.transcript
    );
    let total = &run.report.total;
    assert!((total.cost - (0.612 + 0.2268)).abs() < 0.001, "{}", total.cost);
    assert!((total.instance_types["r6a.xlarge"].cost - 0.2268).abs() < 0.001);
    assert_eq!(total.capacity_types["on-demand"].nodes, 2);
}

#[test]
fn small_pods_do_not_take_the_room_of_large_ones_with_or_without_the_startup_taint() {
    let jobs = burst(&[
        (8, "cpu: 900m, memory: 1Gi", ""),
        (2, "cpu: 7, memory: 4Gi", ""),
        (2, "cpu: 3, memory: 26Gi", ""),
    ]);
    let types = "instance_types: [c6a.xlarge, c6a.2xlarge, r6a.xlarge, r6a.2xlarge]";
    let nominated = run(&[&group(types, ""), &jobs], "");
    assert!(
        nominated.longest_wait() < 65.0 && nominated.times("nominate").len() == 12,
        "{:#?}",
        nominated.transcript
    );
    let unguided = run(&[&group(types, "startup_taint: false"), &jobs], "");
    assert_eq!((unguided.report.total.jobs.completed, unguided.times("nominate").len()), (12, 0));
}

#[test]
fn arm_is_launched_only_for_a_pod_or_a_config_that_asks_for_it() {
    let launched = |keys, spec| {
        run(&[&group(keys, ""), &burst(&[(1, "cpu: 3, memory: 1Gi", spec)])], "").offerings()
    };
    assert_eq!(launched("instance_types: ['*']", ""), ["1 1 on-demand c6a.xlarge"]);
    assert_eq!(
        launched("instance_types: ['*']", "nodeSelector: {kubernetes.io/arch: arm64}"),
        ["1 1 on-demand c6g.xlarge"]
    );
    assert_eq!(launched("instance_types: [c6a.*, c6g.*]", ""), ["1 1 on-demand c6g.xlarge"]);
}

#[test]
fn a_gpu_pod_gets_the_cheapest_gpu_and_a_plain_pod_gets_none() {
    let jobs = burst(&[(1, "cpu: 3, memory: 8Gi, gpu: 1", ""), (1, "cpu: 7, memory: 8Gi", "")]);
    let run = run(&[&group("instance_types: ['*']", ""), &jobs], "");
    assert_eq!(run.offerings(), ["1 1 on-demand c6a.2xlarge", "1 1 on-demand g4dn.xlarge"]);
}

#[test]
fn pod_slots_and_daemons_count() {
    let many = run(&[&group(GENERAL, ""), &burst(&[(40, "cpu: 10m, memory: 1Mi", "")])], "");
    assert_eq!(many.offerings(), ["1 1 on-demand c6a.xlarge"]);
    let daemon = "cluster: [{kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}]";
    assert_eq!(
        run(&[&group(GENERAL, ""), daemon, ANYWHERE], "0,600,1").offerings(),
        ["1 1 on-demand c6a.xlarge"]
    );
}

#[test]
fn a_pod_that_needs_one_zone_gets_a_node_there_at_the_first_launch() {
    let jobs =
        burst(&[(1, "cpu: 1, memory: 1Gi", "nodeSelector: {topology.kubernetes.io/zone: c}")]);
    assert_eq!(
        run(&[&group(GENERAL, ZONES), &jobs], "").offerings(),
        ["1 1 on-demand c6a.large c"]
    );
}

#[test]
fn spread_and_anti_affinity_are_met_by_the_first_launch() {
    let selector = "labelSelector: {matchLabels: {app: web}}";
    let spread = format!(
        "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, {selector}}}]"
    );
    let zoned = run(&[&group(GENERAL, ZONES), &service(6, "900m", &spread), "duration: 1h"], "");
    assert_eq!(
        zoned.offerings(),
        ["a", "b", "c"].map(|zone| format!("1 1 on-demand c6a.large {zone}"))
    );
    let apart = format!(
        "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: kubernetes.io/hostname, {selector}}}]}}}}"
    );
    let alone = run(&[&group(GENERAL, ""), &service(4, "100m", &apart), "duration: 1h"], "");
    assert_eq!(alone.offerings(), ["1 4 on-demand c6a.large"]);
    assert!(
        zoned.report.longest_service_wait_seconds.max(alone.report.longest_service_wait_seconds)
            < 65.0
    );
}

#[test]
fn a_failure_backs_off_the_offering_and_not_the_group() {
    let timeline = "timeline: [{at: 0s, stock_out: {machines: m, instance_type: c6a.*, for: 1h}}]";
    let run = run(&[&group(GENERAL, ""), timeline, ANYWHERE], "0,600,3");
    assert_eq!(run.offerings(), ["1 1 on-demand c6a.xlarge", "1 1 on-demand m6a.xlarge"]);
    assert!(run.whys("group_backed_off").is_empty() && run.longest_wait() < 65.0);
}

#[test]
fn spot_is_spread_over_types_and_zones_at_a_stated_discount() {
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {}}]}}";
    let run = run(&[&group(SPOT, ZONES), &service(12, "1", apart), "duration: 5m"], "");
    let total = &run.report.total;
    assert_eq!(
        Vec::from_iter(total.capacity_types.iter().map(|(name, own)| (&**name, own.nodes))),
        [("spot", 12)]
    );
    assert!(
        run.offerings().len() >= 3 && run.report.notes[0].contains("60% less"),
        "{:?}",
        run.offerings()
    );
}

#[test]
fn without_spot_pods_get_on_demand_soon_and_go_back_to_spot_later() {
    let timeline = "timeline: [{at: 0s, stock_out: {machines: m, capacity_type: spot, for: 20m}}]";
    let run = run(&[&group(SPOT, ZONES), timeline, &service(3, "1", ""), "duration: 3h"], "");
    let shares = &run.report.total.capacity_types;
    assert!(run.report.longest_service_wait_seconds < 70.0, "{:?}", run.offerings());
    assert!(shares["on-demand"].node_hours < 1.5 && shares["spot"].node_hours > 1.5, "{shares:?}");
}

#[test]
fn reclaimed_spot_nodes_are_replaced() {
    let machines = "offerings: [{capacity_type: spot, price_per_hour: 0.01, reclaim_rate: 1/h}]";
    let run = run(&[&group(SPOT, machines), &service(3, "1", ""), "duration: 6h"], "");
    assert!(
        run.report.total.disruptions.notices >= 3
            && run.report.longest_service_wait_seconds < 130.0,
        "{:?}",
        run.report
    );
}

#[test]
fn replicas_move_to_a_cheaper_node_that_is_launched_first_but_a_job_never_does() {
    let large = group(GENERAL, "initial: 1, initial_type: m6a.8xlarge, startup_taint: false");
    let timeline = format!("timeline: [{}]", deploy("0s", "web", 3, 1));
    let moved = run(&[&large, &timeline, "duration: 1h"], "");
    assert!(
        matches!(&moved.offerings()[..], [only] if only.ends_with("1 on-demand c6a.xlarge")),
        "{:#?}",
        moved.transcript
    );
    assert!(
        moved.times("evict")[0] >= moved.times("scale")[0] + 60.0
            && moved.report.longest_service_wait_seconds < 5.0
    );
    assert_eq!(
        (moved.whys("cheaper_capacity").is_empty(), moved.report.total.nodes_removed),
        (false, 1)
    );

    let pinned = run(&[&large, &timeline, ANYWHERE, "duration: 1h"], "0,7200,1");
    assert_eq!((pinned.offerings().len(), pinned.times("evict").len()), (0, 0));
}

#[test]
fn a_small_saving_is_not_worth_a_move() {
    let nearly_right = group(GENERAL, "initial: 1, initial_type: m6a.xlarge, startup_taint: false");
    assert_eq!(
        run(&[&nearly_right, &service(12, "300m", ""), "duration: 2h"], "").offerings(),
        [""; 0]
    );
}

#[test]
fn max_resources_caps_the_machines_and_says_so() {
    let run = run(
        &[
            &group(&format!("{GENERAL}, max_resources: {{cpu: 16}}"), ""),
            &burst(&[(10, "cpu: 3, memory: 1Gi", "")]),
        ],
        "",
    );
    let total = &run.report.total;
    assert_eq!(total.jobs.completed, 10);
    assert!(
        run.longest_wait() > 3600.0 && !run.whys("resources_capped").is_empty(),
        "{:#?}",
        run.offerings()
    );
    assert!(total.requested_cpu_hours / total.utilisation.cpu <= 16.0 * run.end() / 3600.0);
}

#[test]
fn a_minimum_and_a_headroom_get_the_cheapest_types_that_meet_them() {
    let launched = |keys: &str| {
        run(&[&group(&format!("{GENERAL}, {keys}"), ""), "duration: 2h"], "").offerings()
    };
    assert_eq!(launched("min_nodes: 2"), ["0 2 on-demand c6a.large"]);
    assert_eq!(
        launched("headroom: {pods: 2, requests: {cpu: 1, memory: 12Gi}}"),
        ["0 2 on-demand r6a.large"]
    );
}

#[test]
fn a_name_or_a_requirement_that_matches_nothing_is_an_error_that_names_near_ones() {
    for (keys, words) in [
        ("instance_types: [c6a.larg]", "\"c6a.large\""),
        ("instance_types: [c6b.*]", "\"c6a.*\""),
        ("requirements: [{key: kubernetes.io/arc, operator: Exists}]", "\"kubernetes.io/arch\""),
        ("requirements: [{key: kubernetes.io/arch, operator: In, values: [amd46]}]", "\"amd64\""),
        (
            "instance_types: [c6a.*], requirements: [{key: kubernetes.io/arch, operator: In, values: [arm64]}]",
            "allow no instance type",
        ),
    ] {
        let error = load(&[&group(keys, "")], "").unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn of_a_whole_catalogue_a_pod_gets_the_cheapest_type_that_holds_it_even_one_that_others_beat() {
    let catalog = ebbtide_formats::catalog::built_in();
    for (cores, gibibytes, family) in
        [(1, 2, ""), (7, 50, ""), (40, 20, ""), (90, 600, ""), (7, 4, "m5")]
    {
        let selector = format!("nodeSelector: {{karpenter.k8s.aws/instance-family: {family}}}");
        let spec = if family.is_empty() { "" } else { &selector };
        let jobs = burst(&[(1, &format!("cpu: {cores}, memory: {gibibytes}Gi"), spec)]);
        let run = run(&[&group("instance_types: ['*']", ""), &jobs, "duration: 5m"], "");
        let holding = catalog.types().iter().filter(|own| {
            own.allocatable.cpu >= cores * 1000
                && own.allocatable.memory >= gibibytes << 30
                && own.labels.get("kubernetes.io/arch").is_some_and(|arch| *arch == "amd64")
                && (family.is_empty() || own.name.split('.').next() == Some(family))
        });
        let launched = Vec::from_iter(run.report.total.instance_types.keys());
        let price = catalog.get(launched[0]).map(|own| own.price);
        assert_eq!(
            (launched.len(), price),
            (1, holding.map(|own| own.price).min()),
            "{launched:?}"
        );
    }
}
