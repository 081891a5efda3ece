//! The models of Karpenter and Cluster Autoscaler.

mod cluster_autoscaler;
mod karpenter;
mod recordings;

use crate::kit::{Run, load, run};

const MODELS: [&str; 2] = ["autoscaler: karpenter", "autoscaler: cluster-autoscaler"];
const GENERAL: &str = "instance_types: [c6a.*, m6a.*]";
const PROTECTED: &str = "workloads: [{trace: jobs.csv, template: {metadata: {annotations:
    {karpenter.sh/do-not-disrupt: 'true', cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'}}}}]";
const UNPROTECTED: &str = "workloads: [{trace: jobs.csv}]";

/// Group `m`, whose machines boot in a minute.
fn group(keys: &str, machines: &str) -> String {
    format!(
        "config: {{node_groups: [{{<<: {{name: m, label_key: pool, label_value: m, cloud_provider_group_name: m, max_nodes: 50,
           policy: packing}}, {keys}}}]}}\nmachines: {{m: {{boot_time: 1m, {machines}}}}}"
    )
}

fn deployment(replicas: u32, cpu: &str, spec: &str) -> String {
    format!(
        "{{kind: Deployment, metadata: {{name: web}}, spec: {{replicas: {replicas}, template: {{metadata: {{labels: {{app: web}}}},
           spec: {{containers: [{{resources: {{requests: {{cpu: {cpu}}}}}}}], {spec}}}}}}}}}"
    )
}

/// A Deployment that shrinks after ten minutes.
fn shrinking(from: u32, to: u32, cpu: &str) -> String {
    format!(
        "cluster: [{}]\ntimeline: [{{at: 10m, apply: {}}}]",
        deployment(from, cpu, ""),
        deployment(to, cpu, "")
    )
}

impl Run {
    /// Such as `1 c6a.large`, once for each machine.
    fn machines_launched(&self) -> Vec<String> {
        let lines = self.transcript.iter().filter(|line| line.action == "scale");
        let each = lines.flat_map(|line| {
            let zone = line.zone.as_ref().map_or(String::new(), |zone| format!(" {zone}"));
            let spot = if line.capacity_type.unwrap().code() == "spot" { " spot" } else { "" };
            vec![
                format!("{} {}{zone}{spot}", line.t, line.instance_type.as_ref().unwrap());
                line.by.unwrap() as usize
            ]
        });
        each.collect()
    }

    fn times_of(&self, action: &str, reason: &str) -> Vec<f64> {
        let lines =
            self.transcript.iter().filter(|line| (line.action, line.reason) == (action, reason));
        lines.map(|line| line.t).collect()
    }
}

#[test]
fn a_group_with_one_shape_and_thresholds_is_scaled_for_pending_pods() {
    for model in MODELS {
        let parts = [
            model,
            &crate::kit::config(""),
            &crate::kit::machines("boot_time: 1m"),
            UNPROTECTED,
            "duration: 2h",
        ];
        let total = run(&parts, "0,600,6 0,600,6").report.total;
        assert_eq!(
            (total.jobs.completed, total.nodes_bought, total.nodes_removed),
            (2, 2, 2),
            "{model}"
        );
    }
}

#[test]
fn daemons_are_counted_and_a_pod_that_fits_nothing_launches_nothing() {
    let daemon = "cluster: [{kind: DaemonSet, metadata: {name: d}, spec: {template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}]";
    for model in MODELS {
        let run = run(
            &[model, &group("instance_types: [c6a.large, c6a.xlarge]", ""), daemon, PROTECTED],
            "0,60,1.5 0,60,3.5",
        );
        let total = &run.report.total;
        assert_eq!(Vec::from_iter(total.instance_types.keys()), ["c6a.xlarge"], "{model}");
        assert_eq!(
            (total.nodes_bought, total.jobs.completed, total.jobs.unschedulable),
            (1, 1, 1),
            "{model}"
        );
    }
}

#[test]
fn zone_spread_and_volumes_get_nodes_in_the_right_zones() {
    let spread = "topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, minDomains: 3, labelSelector: {matchLabels: {app: web}}}]";
    let zonal = "cluster: [{kind: PersistentVolume, metadata: {name: v}, spec: {claimRef: {namespace: default, name: c}, nodeAffinity: {required: {nodeSelectorTerms:
        [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [c]}]}]}}}},
      {kind: PersistentVolumeClaim, metadata: {name: c, annotations: {pv.kubernetes.io/bind-completed: 'yes'}}, spec: {volumeName: v}},
      {kind: Pod, metadata: {name: p}, spec: {containers: [{name: p}], volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]}}]";
    for model in MODELS {
        let zones = |cluster: &str| {
            let run =
                run(&[model, &group(GENERAL, "zones: [a, b, c]"), cluster, "duration: 5m"], "");
            assert!(run.report.longest_service_wait_seconds < 100.0, "{model}: {}", run.report);
            let mut zones =
                Vec::from_iter(run.transcript.iter().filter_map(|line| line.zone.clone()));
            zones.sort();
            zones.dedup();
            zones
        };
        assert_eq!(
            zones(&format!("cluster: [{}]", deployment(6, "1", spread))),
            ["a", "b", "c"],
            "{model}"
        );
        assert_eq!(zones(zonal), ["c"], "{model}");
    }
}

#[test]
fn work_is_finished_despite_faults_crashes_and_machines_that_never_join() {
    let faults = "timeline: [{at: 20s, fault: {kind: controller_crash, for: 1m}}, {at: 10m, fault: {kind: failed_actions, for: 20m}},
        {at: 40m, fault: {kind: missed_events, for: 10m}}, {at: 1h, fault: {kind: unanswered_actions, for: 20m}}]";
    let jobs = "workloads: [{generate: {rate: 60/h, until: 2h, duration: 5m, cpu: 3}}]\njobs: {retries: 100}";
    for model in MODELS {
        for seed in 1..=5 {
            let parts = [
                model,
                &group(GENERAL, "never_join: 0.1"),
                faults,
                jobs,
                &format!("duration: 6h\nseed: {seed}"),
            ];
            let total = run(&parts, "").report.total;
            assert_eq!(total.jobs.completed, total.jobs.submitted, "{model}, seed {seed}");
            assert_eq!(total.nodes_bought, total.nodes_removed, "{model}, seed {seed}");
        }
    }
}

#[test]
fn an_unknown_setting_is_an_error_and_one_that_is_not_modelled_is_listed() {
    let config = group(GENERAL, "");
    for (keys, message) in [
        ("autoscaler: carpenter", "karpenter"),
        ("cluster_autoscaler: {scan-interval: 0s}", "at least 1s"),
        ("cluster_autoscaler: {scale-down-utilization-threshold: 5}", "0 to 1"),
        ("karpenter: {n: {}}", "expected `m`"),
        ("karpenter: {m: {consolidateAftr: 1m}}", "did you mean `consolidateAfter`"),
        (
            "karpenter: {m: {budgets: [{nodes: 1, schedule: '@daily'}]}}",
            "`schedule` and `duration` together",
        ),
        ("karpenter: {m: {limits: {cores: 4}}}", "is not a resource"),
        ("karpenter_flags: {feature-gates: SpotToSpot=true}", "SpotToSpotConsolidation"),
        (
            "cluster_autoscaler: {scale-down-uneeded-time: 1m}",
            "did you mean `scale-down-unneeded-time`",
        ),
        ("cluster_autoscaler: {expander: cheapest}", "least-waste"),
        ("cluster_autoscaler: {cores-total: 100}", "MIN:MAX"),
        ("cluster_autoscaler: {priorities: {1: ['(']}}", "priorities"),
    ] {
        let error = load(&[&config, keys], "").err().unwrap();
        assert!(error.contains(message), "{keys}: {error}");
    }
    let settings = "duration: 1m\nkarpenter: {m: {consolidationPolicy: Balanced}}\ncluster_autoscaler: {v: 4, force-ds: true, expander: price}";
    let listed = |model| {
        Vec::from_iter(run(&[model, &config, settings], "").report.not_modelled.into_keys())
    };
    assert_eq!(listed(MODELS[0]), ["Karpenter's consolidationPolicy Balanced"]);
    assert_eq!(
        listed(MODELS[1]),
        ["Cluster Autoscaler's --expander=price", "Cluster Autoscaler's --force-ds"]
    );
    assert!(listed("").is_empty());
}
