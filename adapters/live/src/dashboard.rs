//! Escalator's metrics, by its names and in its units, so that its dashboards and alerts go on working.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ebbtide_cloud::Group;
use ebbtide_engine::model::{Amount, CloudGroup, Name};
use ebbtide_engine::{Action, Config, Decision, GroupFigures, GroupStatus, Reason, Span};
use ebbtide_remote::{duration, lock};
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
};

pub(crate) fn registered<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<T>,
) -> prometheus::Result<T> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

type GroupGauge = (&'static str, &'static str, fn(&GroupStatus, &GroupFigures) -> f64);
type CloudGauge = (&'static str, &'static str, fn(&CloudGroup) -> u32);

#[rustfmt::skip]
const GROUP_GAUGES: [GroupGauge; 23] = [
    ("nodes", "Nodes", |s, _| (s.untainted + s.tainted + s.forced + s.cordoned + s.draining + s.interrupted).into()),
    ("untainted_nodes", "Untainted nodes", |s, _| s.untainted.into()),
    ("tainted_nodes", "Tainted nodes", |s, _| (s.tainted + s.draining + s.interrupted).into()),
    ("force_tainted_nodes", "Nodes tainted for forced removal", |s, _| s.forced.into()),
    ("cordoned_nodes", "Cordoned nodes", |s, _| s.cordoned.into()),
    ("pods", "Pods that count as demand", |s, _| s.pods.into()),
    ("unhealthy_nodes", "1 if the group is healthy, 0 if not", |_, f| f.healthy.into()),
    ("scale_lock", "1 during a cool-down", |_, f| f.cooling_since.is_some().into()),
    ("scale_delta", "The change in nodes that the last scan wanted", |_, f| f.delta as f64),
    ("cpu_percent", "CPU requests against capacity", |_, f| percent(f.demand.cpu, f.capacity.cpu)),
    ("mem_percent", "Memory requests against capacity", |_, f| percent(f.demand.memory, f.capacity.memory)),
    ("cpu_request", "Millicores requested", |_, f| f.demand.cpu as f64),
    ("mem_request", "Bytes requested", |_, f| f.demand.memory as f64),
    ("cpu_capacity", "Millicores of untainted nodes", |_, f| f.capacity.cpu as f64),
    ("mem_capacity", "Bytes of untainted nodes", |_, f| f.capacity.memory as f64),
    ("cpu_request_largest_pending_cpu", "Millicores of the pending pod with most CPU", |_, f| f.largest_pending.by_cpu.cpu as f64),
    ("mem_request_largest_pending_cpu", "Bytes of the pending pod with most CPU", |_, f| f.largest_pending.by_cpu.memory as f64),
    ("cpu_request_largest_pending_mem", "Millicores of the pending pod with most memory", |_, f| f.largest_pending.by_memory.cpu as f64),
    ("mem_request_largest_pending_mem", "Bytes of the pending pod with most memory", |_, f| f.largest_pending.by_memory.memory as f64),
    ("cpu_capacity_largest_available_cpu", "Free millicores of the node with most free CPU", |_, f| f.largest_available.by_cpu.cpu as f64),
    ("mem_capacity_largest_available_cpu", "Free bytes of the node with most free CPU", |_, f| f.largest_available.by_cpu.memory as f64),
    ("cpu_capacity_largest_available_mem", "Free millicores of the node with most free memory", |_, f| f.largest_available.by_memory.cpu as f64),
    ("mem_capacity_largest_available_mem", "Free bytes of the node with most free memory", |_, f| f.largest_available.by_memory.memory as f64),
];

const CLOUD_GAUGES: [CloudGauge; 4] = [
    ("min_size", "The cloud group's minimum", |group| group.min),
    ("max_size", "The cloud group's maximum", |group| group.max),
    ("target_size", "The cloud group's desired size", |group| group.desired),
    ("size", "The cloud group's machines", |group| group.launched),
];

fn percent(demand: Amount, capacity: Amount) -> f64 {
    if capacity > 0 { 100.0 * demand as f64 / capacity as f64 } else { 0.0 }
}

pub(crate) struct Dashboard {
    group_gauges: Vec<GaugeVec>,
    cloud_gauges: Vec<IntGaugeVec>,
    run_count: IntCounter,
    delete_errors: IntCounterVec,
    pods_evicted: IntCounterVec,
    was_locked: IntCounterVec,
    taints: IntGaugeVec,
    untaints: IntGaugeVec,
    lock_duration: HistogramVec,
    registration_lag: HistogramVec,
    locked_since: Mutex<BTreeMap<Name, tokio::time::Instant>>,
}

impl Dashboard {
    pub(crate) fn new(registry: &Registry) -> prometheus::Result<Self> {
        const GROUP: &[&str] = &["node_group"];
        let options = |part: &str, name: &str, help: &str| {
            Opts::new(name, help).namespace("escalator").subsystem(part)
        };
        let of_group = |name, help| options("node_group", name, help);
        let counter =
            |name, help| registered(registry, IntCounterVec::new(of_group(name, help), GROUP));
        let total =
            |name, help| registered(registry, IntGaugeVec::new(of_group(name, help), GROUP));
        let histogram = |name, help| {
            let minutes = HistogramOpts::from(of_group(name, help))
                .buckets(prometheus::linear_buckets(60.0, 60.0, 29)?);
            registered(registry, HistogramVec::new(minutes, GROUP))
        };
        let group_gauge = |&(name, help, _): &GroupGauge| {
            registered(registry, GaugeVec::new(of_group(name, help), GROUP))
        };
        let cloud_gauge = |&(name, help, _): &CloudGauge| {
            let labels = ["cloud_provider", "id", "node_group"];
            registered(registry, IntGaugeVec::new(options("cloud_provider", name, help), &labels))
        };
        let delete_errors = options("", "node_delete_errors", "Removals that failed");
        Ok(Self {
            group_gauges: GROUP_GAUGES.iter().map(group_gauge).collect::<Result<_, _>>()?,
            cloud_gauges: CLOUD_GAUGES.iter().map(cloud_gauge).collect::<Result<_, _>>()?,
            run_count: registered(
                registry,
                IntCounter::with_opts(options("", "run_count", "Scans")),
            )?,
            delete_errors: registered(
                registry,
                IntCounterVec::new(delete_errors, &["node_group", "node"]),
            )?,
            pods_evicted: counter("pods_evicted", "Pods evicted or deleted by a drain")?,
            was_locked: counter("scale_lock_check_was_locked", "Scans during a cool-down")?,
            taints: total("taint_event", "Taints asked for")?,
            untaints: total("untaint_event", "Untaints asked for")?,
            lock_duration: histogram("scale_lock_duration", "Seconds that cool-downs lasted")?,
            registration_lag: histogram(
                "node_registration_lag",
                "Seconds from a launch to its Node",
            )?,
            locked_since: Mutex::default(),
        })
    }

    pub(crate) fn show_groups(&self, groups: &[(GroupStatus, GroupFigures)]) {
        self.group_gauges.iter().for_each(GaugeVec::reset);
        for (status, figures) in groups {
            let group = [&*status.name];
            for (gauge, (_, _, value)) in self.group_gauges.iter().zip(GROUP_GAUGES) {
                gauge.with_label_values(&group).set(value(status, figures));
            }
            // A series must exist before its first rise, or `rate` misses that.
            self.pods_evicted.with_label_values(&group);
            self.was_locked.with_label_values(&group);
            self.taints.with_label_values(&group);
            self.untaints.with_label_values(&group);
            self.lock_duration.with_label_values(&group);
            self.registration_lag.with_label_values(&group);
        }
    }

    pub(crate) fn show_cloud(&self, provider: &str, config: &Config, groups: &[Group]) {
        self.cloud_gauges.iter().for_each(IntGaugeVec::reset);
        for Group { report, .. } in groups {
            for user in config.groups.iter().filter(|user| user.cloud_group == report.name) {
                for (gauge, (_, _, value)) in self.cloud_gauges.iter().zip(CLOUD_GAUGES) {
                    gauge
                        .with_label_values(&[provider, &report.name, &user.name])
                        .set(value(report).into());
                }
            }
        }
    }

    pub(crate) fn count_decisions(&self, decisions: &[Decision], is_scan: bool) {
        let mut cooling = Vec::new();
        for (group, decision) in decisions.iter().filter_map(|d| Some((d.group.as_ref()?, d))) {
            match (&decision.action, &decision.reason) {
                (Action::Taint(..), _) => self.taints.with_label_values(&[&**group]).inc(),
                (Action::Untaint(..), _) => self.untaints.with_label_values(&[&**group]).inc(),
                (_, Reason::CoolingDown { .. }) => {
                    self.was_locked.with_label_values(&[&**group]).inc();
                    cooling.push(group);
                }
                _ => {}
            }
        }
        if is_scan {
            self.run_count.inc();
            for (group, since) in
                lock(&self.locked_since).extract_if(.., |group, _| !cooling.contains(&group))
            {
                self.lock_duration
                    .with_label_values(&[&*group])
                    .observe(since.elapsed().as_secs_f64());
            }
        }
    }

    pub(crate) fn count_end(&self, request: &Decision, is_done: bool) {
        let Some(group) = &request.group else { return };
        match (&request.action, &request.reason) {
            (Action::RemoveNode { node, .. }, _) if !is_done => {
                self.delete_errors.with_label_values(&[&**group, &node.name]).inc();
            }
            (Action::Evict(_) | Action::DeletePod(_), _) if is_done => {
                self.pods_evicted.with_label_values(&[&**group]).inc();
            }
            (_, Reason::ReplacesInterrupted { .. }) => {}
            (action, _) if is_done && action.nodes_added() > Some(0) => {
                lock(&self.locked_since).insert(group.clone(), tokio::time::Instant::now());
            }
            _ => {}
        }
    }

    pub(crate) fn count_registration(&self, groups: &[Name], lag: Span) {
        for group in groups {
            self.registration_lag
                .with_label_values(&[&**group])
                .observe(duration(lag).as_secs_f64());
        }
    }
}
