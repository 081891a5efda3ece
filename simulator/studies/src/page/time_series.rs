//! Builds the charts' time series from the events that an engine received.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use ebbtide_engine::model::{
    CapacityType, CloudGroup, Daemon, FORCED_TAINT, Name, Node, Object, ObjectKey, Offering, Pod,
    PodPhase, Resources, SCALE_DOWN_TAINT, Taint, Uid, is_accelerator,
};
use ebbtide_engine::{Config, Decision, Engine, Event, Now, WallTime};
use ebbtide_formats::input::BadInput;
use ebbtide_journal::{Cause, Entry, History};
use ebbtide_simulator::{ActionLine, Observer};
use foldhash::HashMap;
use serde::Serialize;

use crate::page::actions::{Actions, Row};
use crate::page::buckets::Buckets;
use crate::page::costs::Costs;
use crate::page::{MAX_NAME_BYTES, cut};

/// The indexes of the gauges. `DEMAND` and `CAPACITY` each start three: CPU, memory and GPUs.
/// `FIRST_STATE` starts one for each [`Layer`].
const DEMAND: usize = 0;
const CAPACITY: usize = 3;
const FIRST_STATE: usize = 6;
const QUEUE: usize = FIRST_STATE + Layer::ALL.len();
const GAUGES: usize = QUEUE + 1;

/// The upper bounds of the wait histogram's bins, in seconds. One more bin has all longer waits.
const WAIT_BINS: [i64; 12] = [1, 5, 15, 30, 60, 120, 180, 300, 600, 1800, 3600, 4 * 3600];
/// The limit for each kind of marker. Beyond it, markers that are close together are merged.
const MAX_MARKERS: usize = 200;

/// The layers of the chart of nodes, from the bottom up.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Schedulable,
    Tainted,
    Draining,
    NotReady,
    Launching,
}

impl Layer {
    /// `page.js` has a colour for each of these labels.
    const ALL: [(Self, &str); 5] = [
        (Self::Schedulable, "schedulable"),
        (Self::Tainted, "tainted or cordoned"),
        (Self::Draining, "draining or interrupted"),
        (Self::NotReady, "NotReady"),
        (Self::Launching, "launching"),
    ];

    fn of(node: &Node) -> Self {
        if !node.ready {
            Self::NotReady
        } else if node.termination_notice().is_some()
            || node.taints.iter().any(Taint::marks_a_drain)
        {
            Self::Draining
        } else if node.cordoned
            || node.taint(SCALE_DOWN_TAINT).or(node.taint(FORCED_TAINT)).is_some()
        {
            Self::Tainted
        } else {
            Self::Schedulable
        }
    }

    fn gauge(self) -> usize {
        FIRST_STATE + self as usize
    }
}

#[derive(Default)]
pub struct TimeSeries {
    start: Option<WallTime>,
    gauges: Buckets<GAUGES>,
    config: Arc<Config>,
    /// Each pod, with whether it has started. The map is never iterated.
    pods: HashMap<Uid, (Arc<Pod>, bool)>,
    /// Each node, with its cloud group.
    nodes: BTreeMap<Name, (Arc<Node>, Option<Name>)>,
    machines: ebbtide_engine::Machines,
    clouds: BTreeMap<Name, Cloud>,
    daemons: BTreeMap<Name, Arc<Daemon>>,
    waits: [u64; WAIT_BINS.len() + 1],
    notices: Vec<Marker>,
    rollouts: Vec<Marker>,
    actions: Actions,
}

#[derive(Default)]
struct Cloud {
    report: Arc<CloudGroup>,
    nodes: i64,
    /// Machine-milliseconds, up to `since`.
    machine_time: f64,
    /// The same for each offering, with how many Nodes it has now.
    offering_times: BTreeMap<Offering, f64>,
    offering_nodes: BTreeMap<Offering, i64>,
    /// A machine has left the report by the time that its Node goes, so these are kept.
    spot_machines: BTreeSet<Name>,
    since: i64,
}

#[derive(Clone, Debug, Serialize)]
struct Marker {
    /// When the first of the merged events happened, in seconds from the start. `until` is the
    /// last.
    at: f64,
    until: f64,
    count: u64,
    text: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Charts {
    /// The start in Unix seconds. `step` is the width of each bucket in seconds.
    start: f64,
    step: f64,
    /// Each resource's title, demand and capacity.
    resources: Vec<(&'static str, Vec<f64>, Vec<f64>)>,
    nodes: Vec<(&'static str, Vec<f64>)>,
    queue: Vec<f64>,
    wait_bins: [i64; WAIT_BINS.len()],
    waits: [u64; WAIT_BINS.len() + 1],
    #[serde(flatten)]
    costs: Costs,
    notices: Vec<Marker>,
    rollouts: Vec<Marker>,
    actions: Vec<Row>,
}

impl Observer for TimeSeries {
    fn wants_events(&self) -> bool {
        true
    }

    fn wants_actions(&self) -> bool {
        true
    }

    fn action(&mut self, line: ActionLine) {
        self.actions.count(&line);
    }

    fn event(&mut self, now: Now, event: &Event, _: &[Decision], _: &Engine) {
        self.model_event(now, event);
    }

    fn model_event(&mut self, now: Now, event: &Event) {
        self.advance(now.wall);
        self.apply(event);
    }
}

impl Cloud {
    fn accrue(&mut self, now: i64) {
        self.machine_time +=
            self.nodes.max(self.report.launched.into()) as f64 * (now - self.since) as f64;
        let launching = self.report.offerings.iter().flat_map(|own| own.launching.values());
        let joined =
            self.offering_nodes.iter().map(|(own, nodes)| (own, *nodes)).filter(|own| own.1 > 0);
        for (offering, nodes) in launching.map(|own| (&own.offering, 1)).chain(joined) {
            *self.offering_times.entry(offering.clone()).or_default() +=
                (nodes * (now - self.since)) as f64;
        }
        self.since = now;
    }
}

fn add_marker(markers: &mut Vec<Marker>, millis: i64, text: &str) {
    let at = millis as f64 / 1000.0;
    markers.push(Marker { at, until: at, count: 1, text: cut(text, MAX_NAME_BYTES) });
    if markers.len() > MAX_MARKERS {
        let gap = 2.0 * at / MAX_MARKERS as f64;
        markers.dedup_by(|later, earlier| {
            let is_close = later.at - earlier.at <= gap;
            if is_close {
                earlier.count += later.count;
                earlier.until = later.until;
            }
            is_close
        });
    }
}

impl TimeSeries {
    pub(crate) fn of_history(
        history: &History,
        from: Option<WallTime>,
        to: Option<WallTime>,
    ) -> Result<Self, BadInput> {
        let mut time_series = Self::default();
        let mut is_first = true;
        let first = from.map_or(0, |from| history.segment_at(from));
        // The caller has already reported the history's warnings when opening it.
        history.read(first..history.segment_count(), &mut Vec::new(), |entry| {
            let time = entry.now().wall;
            if to.is_some_and(|to| time > to) {
                return ControlFlow::Break(());
            }
            if from.is_none_or(|from| time >= from) {
                time_series.start =
                    time_series.start.or(from.map(|from| from.max(history.start())));
                time_series.advance(time);
            }
            match entry {
                Entry::Checkpoint { cause, state, .. }
                    if std::mem::take(&mut is_first) || cause != Cause::Routine =>
                {
                    time_series.restore(*state);
                }
                Entry::Event { event, .. } => time_series.apply(&event),
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        Ok(time_series)
    }

    fn restore(&mut self, state: ebbtide_engine::Checkpoint) {
        self.gauges.values = Default::default();
        self.pods.clear();
        self.nodes.clear();
        for cloud in self.clouds.values_mut() {
            cloud.nodes = 0;
            cloud.offering_nodes.clear();
        }
        let objects = state.objects.clone();
        let engine = Engine::restore(state);
        self.config = Arc::new(engine.config().clone());
        self.machines = engine.machines().clone();
        for object in objects {
            self.apply(&Event::Seen(object));
        }
    }

    fn advance(&mut self, now: WallTime) {
        let start = *self.start.get_or_insert(now);
        self.gauges.advance((now - start).millis());
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Seen(Object::Pod(pod)) => return self.update_pod(pod),
            Event::Gone(ObjectKey::Pod(uid)) => {
                if let Some((pod, _)) = self.pods.remove(uid) {
                    self.count_pod(&pod, -1.0);
                }
                return;
            }
            Event::Seen(Object::Node(node)) => self.update_node(node),
            Event::Gone(ObjectKey::Node(name)) => {
                if let Some((node, cloud)) = self.nodes.remove(name) {
                    self.count_node(&node, cloud, -1);
                }
            }
            Event::Machines { cloud_group, added, removed } => {
                return self.machines.update(cloud_group, added, removed);
            }
            Event::Seen(Object::Daemon(daemon)) => return self.update_daemon(daemon),
            Event::CloudGroup(report) => {
                let cloud = self.clouds.entry(report.name.clone()).or_default();
                cloud.accrue(self.gauges.now);
                cloud
                    .spot_machines
                    .extend(report.offerings.iter().flat_map(|own| &own.spot_machines).cloned());
                cloud.report = report.clone();
            }
            Event::Config(config) => {
                self.config = config.clone();
                for (node, _) in self.nodes.clone().into_values() {
                    self.update_node(&node);
                }
            }
            _ => return,
        }
        let managed = self
            .clouds
            .iter()
            .filter(|(name, _)| self.config.groups.iter().any(|group| group.cloud_group == **name));
        self.gauges.values[Layer::Launching.gauge()] = managed
            .map(|(_, cloud)| (i64::from(cloud.report.launched) - cloud.nodes).max(0))
            .sum::<i64>() as f64;
    }

    fn count(&mut self, first: usize, resources: &Resources, sign: f64) {
        let gpus = resources
            .others()
            .filter(|(name, _)| is_accelerator(name))
            .map(|(_, amount)| amount)
            .sum();
        for (level, amount) in
            self.gauges.values[first..].iter_mut().zip([resources.cpu, resources.memory, gpus])
        {
            *level += sign * amount as f64;
        }
    }

    fn count_pod(&mut self, pod: &Pod, sign: f64) {
        if pod.host().is_some() || pod.wants_node() {
            self.count(DEMAND, &pod.shape.requests, sign);
        }
        if pod.wants_node() && !pod.is_daemon() {
            self.gauges.values[QUEUE] += sign;
        }
    }

    fn update_pod(&mut self, pod: &Arc<Pod>) {
        let has_started = pod.phase != PodPhase::Pending;
        let old = self.pods.insert(pod.uid.clone(), (pod.clone(), has_started));
        if let Some((old, _)) = &old {
            self.count_pod(old, -1.0);
        }
        self.count_pod(pod, 1.0);
        let starts_now =
            has_started && old.is_some_and(|(_, had_started)| !had_started) && !pod.is_daemon();
        if let Some((start, created)) = self.start.zip(pod.created).filter(|_| starts_now) {
            let wait = self.gauges.now - (created - start).millis();
            self.waits[WAIT_BINS.iter().filter(|&&end| wait > end * 1000).count()] += 1;
        }
    }

    fn count_node(&mut self, node: &Node, cloud: Option<Name>, sign: i64) {
        self.gauges.values[Layer::of(node).gauge()] += sign as f64;
        if node.ready {
            self.count(CAPACITY, &node.allocatable, sign as f64);
        }
        if let Some(cloud) = cloud {
            let cloud = self.clouds.entry(cloud).or_default();
            cloud.accrue(self.gauges.now);
            cloud.nodes += sign;
            if let Some(mut offering) = Offering::of(&node.labels) {
                if cloud.spot_machines.contains(&node.provider_id) {
                    offering.capacity_type = CapacityType::Spot;
                }
                *cloud.offering_nodes.entry(offering).or_default() += sign;
            }
        }
    }

    fn update_node(&mut self, node: &Arc<Node>) {
        let group = self.machines.group_of(&self.config, node);
        let cloud = group.map(|group| group.cloud_group.clone());
        let old = self.nodes.insert(node.name.clone(), (node.clone(), cloud.clone()));
        if let Some((old, cloud)) = &old {
            self.count_node(old, cloud.clone(), -1);
        }
        self.count_node(node, cloud, 1);
        let is_new = |id: &Name| {
            old.as_ref().is_some_and(|(old, _)| old.notices.iter().all(|known| known.id != *id))
        };
        for notice in
            node.notices.iter().filter(|notice| self.start.is_some() && is_new(&notice.id))
        {
            add_marker(
                &mut self.notices,
                self.gauges.now,
                &format!("{} notice for {}", notice.kind.code(), node.name),
            );
        }
    }

    fn update_daemon(&mut self, daemon: &Arc<Daemon>) {
        let key = daemon.meta.key();
        let Some(old) =
            self.daemons.insert(key.clone(), daemon.clone()).filter(|_| self.start.is_some())
        else {
            return;
        };
        let status = &daemon.status;
        let old_status = &old.status;
        let text = if old.template.hash != daemon.template.hash {
            format!("{key} is set to {}", daemon.template.image)
        } else if old_status.active.is_some() && old_status.active != status.active {
            format!("{key} rolls out to all nodes")
        } else if old_status.state != status.state && status.state.contains(' ') {
            format!("{key}: {}", status.state)
        } else {
            return;
        };
        add_marker(&mut self.rollouts, self.gauges.now, &text);
    }

    /// `length_ms` and `groups` come from a simulated run, which may last longer than its events
    /// and knows its exact costs.
    fn costs_seen(&mut self) -> Costs {
        const MILLIS_PER_HOUR: f64 = 3_600_000.0;
        let mut costs = Costs::default();
        for (name, cloud) in &mut self.clouds {
            cloud.accrue(self.gauges.now);
            let group = self.config.groups.iter().find(|group| group.cloud_group == *name);
            let price = group.and_then(|group| group.packing()?.price).or(cloud.report.price);
            let hours = cloud.machine_time / MILLIS_PER_HOUR;
            let mut cost = hours * price.unwrap_or_default().0 as f64 / 1e6;
            if group.is_some_and(|own| own.has_instance_types()) {
                let each = cloud.offering_times.iter();
                cost = each
                    .map(|(own, time)| {
                        costs.add_offering(&self.config, own, time / MILLIS_PER_HOUR)
                    })
                    .sum();
            }
            costs.add_group(group.map_or(name, |group| &group.name), hours, cost);
        }
        costs
    }

    pub(crate) fn into_charts(mut self, length_ms: i64, costs: Option<Costs>) -> Charts {
        self.gauges.advance(length_ms.max(1));
        let costs = costs.unwrap_or_else(|| self.costs_seen()).shortened();
        let gauges = &self.gauges;
        let units =
            [("CPU, in cores", 1000.0), ("Memory, in GiB", f64::from(1 << 30)), ("GPUs", 1.0)];
        let resources = (0..).zip(units).map(|(at, (title, unit))| {
            (title, gauges.means(DEMAND + at, unit), gauges.means(CAPACITY + at, unit))
        });
        let is_used = |values: &[f64]| values.iter().any(|&value| value > 0.0);
        let nodes = Layer::ALL
            .into_iter()
            .map(|(state, label)| (state, label, gauges.means(state.gauge(), 1.0)));
        Charts {
            start: self.start.unwrap_or_default().millis() as f64 / 1000.0,
            step: gauges.width as f64 / 1000.0,
            resources: resources
                .filter(|(_, demand, capacity)| is_used(demand) || is_used(capacity))
                .collect(),
            nodes: nodes
                .filter(|(state, _, values)| *state == Layer::Schedulable || is_used(values))
                .map(|(_, label, values)| (label, values))
                .collect(),
            queue: gauges.peaks(QUEUE),
            wait_bins: WAIT_BINS,
            waits: self.waits,
            costs,
            notices: self.notices,
            rollouts: self.rollouts,
            actions: self.actions.into_rows(),
        }
    }
}
