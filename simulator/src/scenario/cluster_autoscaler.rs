//! The settings of the Cluster Autoscaler model: its flags, as of 1.36.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ebbtide_engine::Span;
use ebbtide_engine::model::{Amount, Name};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::write_format;
use ebbtide_formats::schema::Schema;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::formats::read_format;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::of::<Flags>(read_format, write_format));

/// Flags that can change what is launched or removed, and that the model ignores.
const NOT_MODELLED: &str = "\
    async-node-groups balancing-ignore-label balancing-label bypassed-scheduler-names \
    capacity-buffer-controller-enabled capacity-buffer-pod-injection-enabled \
    drain-priority-config enable-csi-node-aware-scheduling enable-dynamic-resource-allocation \
    enable-proactive-scaleup enable-provisioning-requests force-ds gpu-total \
    max-allocatable-difference-ratio max-free-difference-ratio max-node-startup-time \
    memory-difference-ratio min-replica-count node-autoprovisioning-enabled \
    node-deletion-batcher-interval node-deletion-delay-timeout salvo-scale-up \
    scale-from-unschedulable scale-up-from-zero scheduler-config";

/// Flags that make no difference in a simulation: logs, connections, limits on its own CPU time,
/// what a scenario's config says instead, and flags that 1.36 no longer reads.
const WITHOUT_EFFECT: &str = "\
    add-dir-header address alsologtostderr aws-use-static-instance-list \
    bulk-mig-instances-listing-enabled check-capacity-batch-processing \
    check-capacity-processor-instance check-capacity-provisioning-request-batch-timebox \
    check-capacity-provisioning-request-max-batch-size cloud-config cloud-provider cluster-name \
    cluster-snapshot-parallelism clusterapi-cloud-config-authoritative \
    cordon-node-before-terminating daemonset-eviction-for-empty-nodes \
    daemonset-eviction-for-occupied-nodes debugging-snapshot-enabled \
    dynamic-node-delete-delay-after-taint-enabled emit-per-nodegroup-metrics \
    enforce-node-group-min-size estimator feature-gates force-delete-failed-nodes \
    force-delete-unregistered-nodes gce-concurrent-refreshes \
    gce-mig-instances-min-refresh-wait-time grpc-expander-cert grpc-expander-url ignore-taint \
    kube-api-content-type kube-client-burst kube-client-qps kubeconfig kubernetes leader-elect \
    leader-elect-lease-duration leader-elect-renew-deadline leader-elect-resource-lock \
    leader-elect-resource-name leader-elect-retry-period log-dir log-file log-flush-frequency \
    logging-format logtostderr max-autoprovisioned-node-group-count max-binpacking-time \
    max-bulk-soft-taint-time max-empty-bulk-delete max-failing-time max-inactivity \
    max-nodegroup-binpacking-duration max-startup-time namespace node-deletion-candidate-ttl \
    node-group-auto-discovery node-info-cache-expire-time nodes parallel-drain parallel-scale-up \
    pod-injection-limit predicate-parallelism profiling \
    provisioning-request-initial-backoff-time provisioning-request-max-backoff-cache-size \
    provisioning-request-max-backoff-time record-duplicated-events regional \
    scale-down-candidates-pool-min-count scale-down-candidates-pool-ratio \
    scale-down-non-empty-candidates-count scale-down-simulation-timeout skip-headers startup-taint \
    status-config-map-name status-taint stderrthreshold user-agent v vmodule write-status-configmap";

const fn minutes(count: i64) -> Span {
    Span::from_secs(60 * count)
}

/// Cluster Autoscaler's own documents describe each flag.
#[derive(Clone, Debug, SmartDefault, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Flags {
    #[default(Span::from_secs(10))]
    #[schemars(range(min = 1000))]
    pub scan_interval: Span,
    #[default(true)]
    pub frequent_loops_enabled: bool,
    #[default(3)]
    pub ok_total_unready_count: u32,
    #[default(45.0)]
    pub max_total_unready_percentage: f64,
    #[default(-10)]
    pub expendable_pods_priority_cutoff: i32,
    pub new_pod_scale_up_delay: Span,

    #[default("least-waste")]
    expander: String,
    /// Not a flag: the priority expander's ConfigMap. By priority, patterns of group names.
    priorities: BTreeMap<String, Vec<String>>,
    pub balance_similar_node_groups: bool,
    #[default(1000)]
    pub max_nodes_per_scaleup: u32,
    pub max_nodes_total: u32,
    #[default("0:320000")]
    cores_total: String,
    #[default("0:6400000")]
    memory_total: String,
    #[default(minutes(15))]
    #[schemars(range(min = 1000))]
    pub max_node_provision_time: Span,
    #[default(minutes(5))]
    #[schemars(range(min = 1000))]
    pub initial_node_group_backoff_duration: Span,
    #[default(minutes(30))]
    #[schemars(range(min = 1000))]
    pub max_node_group_backoff_duration: Span,
    #[default(minutes(180))]
    pub node_group_backoff_reset_timeout: Span,

    #[default(true)]
    pub scale_down_enabled: bool,
    #[default(true)]
    pub scale_down_unready_enabled: bool,
    #[default(0.5)]
    #[schemars(range(max = 1))]
    pub scale_down_utilization_threshold: f64,
    #[default(0.5)]
    #[schemars(range(max = 1))]
    pub scale_down_gpu_utilization_threshold: f64,
    pub ignore_daemonsets_utilization: bool,
    pub ignore_mirror_pods_utilization: bool,
    #[default(minutes(10))]
    pub scale_down_unneeded_time: Span,
    #[default(minutes(20))]
    pub scale_down_unready_time: Span,
    #[default(minutes(5))]
    pub unremovable_node_recheck_timeout: Span,
    #[default(minutes(10))]
    pub scale_down_delay_after_add: Span,
    pub scale_down_delay_after_delete: Span,
    #[default(minutes(3))]
    pub scale_down_delay_after_failure: Span,
    pub scale_down_delay_type_local: bool,
    #[default(10)]
    pub max_bulk_soft_taint_count: u32,
    #[default(10)]
    pub max_scale_down_parallelism: u32,
    #[default(1)]
    pub max_drain_parallelism: u32,
    #[default(Span::from_secs(5))]
    pub node_delete_delay_after_taint: Span,
    #[default(600)]
    pub max_graceful_termination_sec: u32,
    #[default(minutes(2))]
    pub max_pod_eviction_time: Span,
    #[default(true)]
    pub skip_nodes_with_system_pods: bool,
    #[default(minutes(60))]
    pub blocking_system_pod_distruption_timeout: Span,
    #[default(true)]
    pub skip_nodes_with_local_storage: bool,
    #[default(true)]
    pub skip_nodes_with_custom_controller_pods: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expander {
    LeastWaste,
    MostPods,
    LeastNodes,
    Priority,
    Random,
}

/// `None` is an expander that the model does not have.
const EXPANDERS: [(&str, Option<Expander>); 7] = [
    ("least-waste", Some(Expander::LeastWaste)),
    ("most-pods", Some(Expander::MostPods)),
    ("least-nodes", Some(Expander::LeastNodes)),
    ("priority", Some(Expander::Priority)),
    ("random", Some(Expander::Random)),
    ("price", None),
    ("grpc", None),
];

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub flags: Flags,
    pub expanders: Vec<Expander>,
    pub priorities: Vec<(i64, Regex)>,
    /// The least and the most that the cluster has, in millicores and in bytes.
    pub cpu_total: [Amount; 2],
    pub memory_total: [Amount; 2],
    pub not_modelled: Vec<Name>,
}

/// What the model makes of one of Cluster Autoscaler's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagEffect {
    Modelled,
    /// It is listed in the report.
    NotModelled,
    None,
}

/// `None` if Cluster Autoscaler has no such flag.
pub fn cluster_autoscaler_flag(name: &str) -> Option<FlagEffect> {
    if SCHEMA.keys().any(|key| key == name) {
        Some(FlagEffect::Modelled)
    } else if NOT_MODELLED.split(' ').any(|flag| flag == name) {
        Some(FlagEffect::NotModelled)
    } else {
        WITHOUT_EFFECT.split(' ').any(|flag| flag == name).then_some(FlagEffect::None)
    }
}

pub(super) fn read(field: Field<'_>) -> Result<Settings, BadInput> {
    let others = NOT_MODELLED.split(' ').chain(WITHOUT_EFFECT.split(' '));
    field.only(&Vec::from_iter(SCHEMA.keys().chain(others)))?;
    // The schema's warnings would be about the other flags, which are known.
    let flags: Flags = SCHEMA.check(field, &mut Vec::new())?.decode()?;
    let ignored = NOT_MODELLED.split(' ').filter(|flag| field.get(flag).is_present());
    let mut not_modelled = Vec::from_iter(ignored.map(str::to_owned));
    let mut expanders = Vec::new();
    for name in flags.expander.split(',').map(str::trim) {
        match EXPANDERS.iter().find(|known| known.0 == name) {
            Some((_, Some(expander))) => expanders.push(*expander),
            Some((_, None)) => not_modelled.push(format!("expander={name}")),
            None => {
                let names = EXPANDERS.map(|known| known.0).join(", ");
                return Err(field
                    .get("expander")
                    .expected(format_args!("a comma list of {names}")));
            }
        }
    }
    if expanders.is_empty() {
        expanders.push(Expander::LeastWaste);
    }
    let mut priorities = Vec::new();
    for (priority, patterns) in flags.priorities.keys().zip(flags.priorities.values()) {
        let wrong = |cause| field.get("priorities").error(format_args!("has {cause}"));
        let priority = priority
            .parse()
            .map_err(|_| wrong(format!("{priority:?}, which is no whole number")))?;
        for pattern in patterns {
            let regex =
                Regex::new(pattern).map_err(|error| wrong(format!("{pattern:?}: {error}")))?;
            priorities.push((priority, regex));
        }
    }
    let range = |text: &str, key, unit: Amount| {
        let bounds = text
            .split_once(':')
            .and_then(|(min, max)| Some([min.parse::<u32>().ok()?, max.parse().ok()?]));
        let bounds = bounds.filter(|[min, max]| min <= max);
        let bounds = bounds.ok_or_else(|| field.get(key).expected("MIN:MAX, such as 0:500"))?;
        Ok(bounds.map(|bound| Amount::from(bound) * unit))
    };
    Ok(Settings {
        cpu_total: range(&flags.cores_total, "cores-total", 1000)?,
        memory_total: range(&flags.memory_total, "memory-total", 1 << 30)?,
        not_modelled: not_modelled
            .iter()
            .map(|flag| format!("Cluster Autoscaler's --{flag}").into())
            .collect(),
        flags,
        expanders,
        priorities,
    })
}
