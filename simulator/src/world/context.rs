//! All that an actor gets from outside: a [`Context`], or a [`Client`] if it writes API objects.
//! Neither leads to another actor.

use std::sync::Arc;

use ebbtide_engine::model::{Name, Object, ObjectKey, Pod, PodPhase, Uid};
use ebbtide_engine::{Config, GroupConfig, Instant, Span, WallTime};

use super::api_server::ApiServer;
use super::events::{EventQueue, WorldEvent};
use super::faults::Faults;
use super::recorder::Recorder;
use crate::Scenario;
use crate::scenario::MAX_PODS_AT_ONCE;

pub(crate) struct Context<'a> {
    pub scenario: &'a Scenario,
    /// The autoscaler's config, which the timeline can replace.
    pub config: Arc<Config>,
    /// By cloud group, the position in that config of the node group that scales it.
    node_groups: Vec<Option<usize>>,
    pub now: Instant,
    pub queue: EventQueue<WorldEvent>,
    pub api: ApiServer,
    /// What goes wrong, just now, between Ebbtide's processes and the rest.
    pub faults: Faults<'a>,
    pub recorder: Recorder,
}

impl<'a> Context<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            config: Arc::default(),
            node_groups: Vec::new(),
            now: Instant::ZERO,
            queue: EventQueue::default(),
            api: ApiServer::default(),
            faults: Faults::new(scenario),
            recorder: Recorder::new(scenario),
        }
    }

    pub(crate) fn client<'c>(&'c mut self, watcher: &'c mut dyn Watcher) -> Client<'c, 'a> {
        Client { ctx: self, watcher }
    }

    pub(crate) fn elapsed(&self) -> Span {
        self.now - Instant::ZERO
    }

    pub(crate) fn wall_time(&self) -> WallTime {
        self.scenario.start + self.elapsed()
    }

    /// What the controller's wall clock shows, which a fault can make wrong.
    pub(crate) fn controller_wall_time(&self) -> WallTime {
        self.wall_time() + self.faults.clock_skew()
    }

    /// Whether the run has to stop, so as not to run out of memory.
    pub(crate) fn has_too_many_pods(&self) -> bool {
        self.api.pods.len() > MAX_PODS_AT_ONCE
    }

    pub(crate) fn schedule_in(&mut self, delay: Span, event: WorldEvent) {
        self.queue.add(self.now + delay, event);
    }

    /// A new, pending pod like `template`.
    pub(crate) fn pod_from(&mut self, template: &Pod, name: Name) -> Pod {
        let mut pod = template.clone();
        pod.uid = self.api.new_uid();
        pod.name = name;
        pod.created = Some(self.wall_time());
        pod.node = None;
        pod.phase = PodPhase::Pending;
        pod.terminating = false;
        pod.ready = false;
        pod.started = None;
        pod.grace_ends = None;
        pod
    }

    /// Cloud groups are known by their index in the scenario.
    pub(crate) fn cloud_group_index(&self, name: &str) -> Option<usize> {
        self.scenario.machines.iter().position(|group| *group.name == *name)
    }

    /// The index that stands for no cloud group. It comes after all the others.
    pub(crate) fn ungrouped(&self) -> usize {
        self.scenario.machines.len()
    }

    /// The node group that scales a cloud group, unless it is in dry mode.
    pub(crate) fn node_group(&self, cloud_group: usize) -> Option<&GroupConfig> {
        Some(&self.config.groups[(*self.node_groups.get(cloud_group)?)?])
    }

    pub(crate) fn set_config(&mut self, config: Arc<Config>) {
        self.node_groups = node_groups(self.scenario, &config);
        self.config = config;
    }

    /// Whether a cloud group is scaled for pending pods, and not by thresholds.
    pub(crate) fn is_packed(&self, cloud_group: usize) -> bool {
        let is_model = self.scenario.autoscaler.kind.is_model();
        self.node_group(cloud_group).is_some_and(|group| is_model || group.packing().is_some())
    }
}

fn node_groups(scenario: &Scenario, config: &Config) -> Vec<Option<usize>> {
    let each = scenario.machines.iter().map(|machines| {
        config.groups.iter().position(|own| own.cloud_group == machines.name && !own.dry_mode)
    });
    each.collect()
}

/// Hears of each change to an API object, before the write returns.
pub(crate) trait Watcher {
    fn stored(&mut self, ctx: &mut Context<'_>, old: Option<Object>, new: Object);

    fn erased(&mut self, ctx: &mut Context<'_>, key: ObjectKey, old: &Object);
}

/// Writes to the API server.
pub(crate) struct Client<'c, 'a> {
    pub ctx: &'c mut Context<'a>,
    watcher: &'c mut dyn Watcher,
}

impl Client<'_, '_> {
    pub(crate) fn store(&mut self, object: Object) {
        let old = self.ctx.api.cluster.put(object.clone());
        self.watcher.stored(self.ctx, old, object);
    }

    pub(crate) fn erase(&mut self, key: ObjectKey) -> Option<Object> {
        let old = self.ctx.api.cluster.remove(&key)?;
        self.watcher.erased(self.ctx, key, &old);
        Some(old)
    }

    pub(crate) fn update_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        if let Some(record) = self.ctx.api.pods.get_mut(uid) {
            change(Arc::make_mut(&mut record.pod));
            let pod = record.pod.clone();
            self.store(Object::Pod(pod));
        }
    }
}
