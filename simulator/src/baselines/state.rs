//! What a model knows: the cluster as its watches show it, with the machines of each pool.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_engine::model::{
    CapacityType, CloudGroup, Name, Node, NoticeKind, Object, ObjectKey, Offering, Pod, Resources,
    Shared, Uid, ZONE_LABEL, is_accelerator,
};
use ebbtide_engine::{Cluster, Config, Event, Instant, NodeId, Span, WallTime};
use ebbtide_formats::manifests::Preferences;
use foldhash::HashMap;

use super::machine::Machine;
use super::outbox::Outbox;
use super::pool::Pool;
use super::snapshot::pods_on;
use crate::Scenario;
use crate::chance::Stream;
use crate::scenario::Feed;

/// The stand-ins of launching machines are numbered from here, clear of those of a trial.
const FIRST_STAND_IN: usize = 1 << 30;

/// What an event meant, for a program to react to.
pub(super) enum Change {
    Configured,
    /// The scheduler has yet to try the pod.
    PodPending(Uid),
    /// A pod other than a daemon's was bound to the node, or began to leave it.
    PodMoved(Name),
    PodGone(Name),
    MachineAdded(Name),
    Interruption(Name, NoticeKind),
}

/// A machine as its cloud group lists it.
struct Listed {
    pool: usize,
    /// Its key in [`State::machines`], once it has had one.
    name: Option<Name>,
}

pub(super) struct State<'a> {
    pub now: Instant,
    pub wall: WallTime,
    pub cluster: Cluster,
    /// By the index of the cloud group.
    pub pools: Vec<Pool<'a>>,
    /// By the name of the Node, or of its stand-in.
    pub machines: BTreeMap<Name, Machine>,
    /// The pods that wait for a node, daemons aside.
    pub pending: BTreeMap<Uid, Arc<Pod>>,
    pub preferences: HashMap<Uid, Shared<Preferences>>,
    /// It rises with every change that could make a decision turn out otherwise, launches aside.
    pub version: u64,
    pub changes: VecDeque<Change>,
    pub requests: Outbox,
    /// A pod that is still pending after this long has been found unschedulable.
    pub scheduling_time: Span,
    /// By provider ID.
    listed: BTreeMap<Name, Listed>,
    /// By provider ID, the Nodes that no cloud group has listed so far.
    unlisted_nodes: HashMap<Name, Name>,
    pods_reading_others: usize,
    stand_ins: usize,
    seed: u64,
    unsynced: Vec<Feed>,
}

impl<'a> State<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            now: Instant::ZERO,
            wall: scenario.start,
            cluster: Cluster::default(),
            pools: scenario.machines.iter().map(Pool::new).collect(),
            machines: BTreeMap::new(),
            pending: BTreeMap::new(),
            preferences: HashMap::default(),
            version: 0,
            changes: VecDeque::new(),
            requests: Outbox::default(),
            scheduling_time: scenario.settings.scheduler.lag,
            listed: BTreeMap::new(),
            unlisted_nodes: HashMap::default(),
            pods_reading_others: 0,
            stand_ins: 0,
            seed: scenario.seed,
            unsynced: Feed::each(None).collect(),
        }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    pub(super) fn mark_synced(&mut self, feed: Feed) {
        self.unsynced.retain(|own| *own != feed);
    }

    pub(super) fn prepare_pools(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.prepare(&self.cluster));
    }

    /// Whether where one pod can go may depend on where another is.
    pub(super) fn has_topology_rules(&self) -> bool {
        self.pods_reading_others > 0 || !self.preferences.is_empty()
    }

    pub(super) fn instant_of(&self, time: WallTime) -> Instant {
        self.now - (self.wall - time)
    }

    /// The machines of the pools that a node group scales.
    pub(super) fn managed(&self) -> impl Iterator<Item = (&Name, &Machine)> {
        self.machines.iter().filter(|(_, machine)| self.pools[machine.pool].group.is_some())
    }

    /// How many machines each pool has that are not being deleted.
    pub(super) fn pool_sizes(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.pools.len()];
        self.machines.values().for_each(|own| sizes[own.pool] += u32::from(!own.is_deleting));
        sizes
    }

    /// The objects of a feed that a new list no longer has.
    pub(super) fn keys_missing_from(
        &self,
        feed: Feed,
        listed: &BTreeSet<ObjectKey>,
    ) -> Vec<ObjectKey> {
        let is_stand_in = |key: &ObjectKey| matches!(key, ObjectKey::Node(name) if self.machines.get(name).is_some_and(|own| !own.has_node));
        let keys = self.cluster.objects().map(|object| object.key());
        keys.filter(|key| Feed::of(key) == feed && !listed.contains(key) && !is_stand_in(key))
            .collect()
    }

    /// A whole list of a cloud group's machines, as a change.
    pub(super) fn difference_to(&self, cloud_group: Name, machines: &BTreeSet<Name>) -> Event {
        let pool = self.pool_named(&cloud_group);
        let own = self.listed.iter().filter(|(_, listed)| Some(listed.pool) == pool);
        let removed = own.map(|(id, _)| id).filter(|id| !machines.contains(*id)).cloned().collect();
        Event::Machines { cloud_group, added: machines.iter().cloned().collect(), removed }
    }

    pub(super) fn is_listed_without_a_node(&self, provider_id: &Name) -> bool {
        let name = self.listed.get(provider_id).map(|own| own.name.as_ref());
        name.is_some_and(|name| name.is_none_or(|name| self.cluster.node(name).is_none()))
    }

    fn pool_named(&self, cloud_group: &Name) -> Option<usize> {
        self.pools.iter().position(|pool| pool.cloud_group() == cloud_group)
    }

    pub(super) fn apply(&mut self, event: Event) {
        match event {
            Event::Config(config) => self.configure(&config),
            Event::Seen(Object::Pod(pod)) => return self.put_pod(pod),
            Event::Gone(ObjectKey::Pod(uid)) => self.remove_pod_object(uid),
            Event::Seen(Object::Node(node)) => self.put_node(node),
            Event::Gone(ObjectKey::Node(name)) => {
                self.machines.remove(&name);
                if let Some(Object::Node(node)) = self.cluster.remove(&ObjectKey::Node(name)) {
                    self.unlisted_nodes.remove(&node.provider_id);
                }
            }
            Event::Seen(object) => {
                self.note_change_of(&object.key());
                self.cluster.put(object);
            }
            Event::Gone(key) => {
                self.note_change_of(&key);
                self.cluster.remove(&key);
            }
            Event::Machines { cloud_group, added, removed } => {
                return self.list_machines(&cloud_group, added, &removed);
            }
            Event::CloudGroup(report) => return self.read_report(report),
            Event::Notices { source, notices } => {
                let kinds = notices.iter().map(|notice| notice.kind);
                self.changes.extend(kinds.map(|kind| Change::Interruption(source.clone(), kind)));
            }
            _ => return,
        }
        self.version += 1;
    }

    fn configure(&mut self, config: &Config) {
        for pool in &mut self.pools {
            let mut groups = config.groups.iter().filter(|group| !group.dry_mode);
            pool.group = groups.find(|group| group.cloud_group == *pool.cloud_group()).cloned();
            pool.are_nodes_outdated = true;
        }
        self.changes.push_back(Change::Configured);
    }

    fn note_change_of(&mut self, key: &ObjectKey) {
        if let ObjectKey::DaemonSet(_) = key {
            self.pools.iter_mut().for_each(|pool| pool.are_nodes_outdated = true);
        }
    }

    fn put_pod(&mut self, pod: Arc<Pod>) {
        let old = match self.cluster.put(Object::Pod(pod.clone())) {
            Some(Object::Pod(old)) => Some(old),
            _ => None,
        };
        if old.is_none() && pod.shape.rules.reads_other_pods() {
            self.pods_reading_others += 1;
        }
        if pod.wants_node() && pod.nominated.is_none() && !pod.is_daemon() {
            if self.pending.insert(pod.uid.clone(), pod.clone()).is_none() {
                self.changes.push_back(Change::PodPending(pod.uid.clone()));
                self.version += 1;
            }
            return;
        }
        self.pending.remove(&pod.uid);
        if old.is_some_and(|old| (&old.node, old.terminating) == (&pod.node, pod.terminating)) {
            return;
        }
        self.version += 1;
        let Some(node) = &pod.node else { return };
        if !pod.is_daemon() {
            self.changes.push_back(Change::PodMoved(node.clone()));
        } else if let Some(machine) = self.machines.get(node) {
            self.pools[machine.pool].see_daemon(&self.cluster, &pod);
        }
    }

    fn remove_pod_object(&mut self, uid: Uid) {
        self.pending.remove(&uid);
        self.preferences.remove(&uid);
        let Some(Object::Pod(pod)) = self.cluster.remove(&ObjectKey::Pod(uid)) else { return };
        self.pods_reading_others -= usize::from(pod.shape.rules.reads_other_pods());
        let Some(node) = &pod.node else { return };
        if !pod.terminating && !pod.is_daemon() {
            self.changes.push_back(Change::PodMoved(node.clone()));
        }
        self.changes.push_back(Change::PodGone(node.clone()));
    }

    fn put_node(&mut self, mut node: Arc<Node>) {
        let listed = self.listed.get(&node.provider_id);
        let earlier = listed.and_then(|own| own.name.clone()).filter(|name| *name != node.name);
        let pool = listed.map(|own| own.pool);
        let launching = earlier.and_then(|stand_in| self.remove_machine(&stand_in));
        let known = launching.as_ref().or(self.machines.get(&node.name));
        // Until its device plugin runs, a new node is taken to have the accelerators of its type.
        let mut is_whole = node.ready;
        if let Some(machine) = known.filter(|own| own.initialized.is_none())
            && let Some((index, _)) = machine.offering
        {
            for (name, amount) in
                self.pools[machine.pool].types[index].allocatable.resources.others()
            {
                if is_accelerator(name) && node.allocatable.get(name) == 0 {
                    Arc::make_mut(&mut node).allocatable.set(name, amount);
                    is_whole = false;
                }
            }
        }
        self.cluster.put(Object::Node(node.clone()));
        let Some(id) = self.cluster.node_id(&node.name) else { return };
        match (launching, pool) {
            (Some(machine), _) => {
                self.insert(node.name.clone(), Machine { node: id, has_node: true, ..machine })
            }
            (None, Some(pool)) if !self.machines.contains_key(&node.name) => {
                self.adopt(pool, &node.name)
            }
            (None, Some(_)) => {}
            (None, None) => {
                drop(self.unlisted_nodes.insert(node.provider_id.clone(), node.name.clone()))
            }
        }
        if let Some(machine) = self.machines.get_mut(&node.name).filter(|_| is_whole) {
            machine.initialized.get_or_insert(self.now);
        }
    }

    fn list_machines(&mut self, cloud_group: &Name, added: Vec<Name>, removed: &[Name]) {
        let Some(pool) = self.pool_named(cloud_group) else { return };
        for id in removed {
            if let Some(name) = self.listed.remove(id).and_then(|listed| listed.name) {
                self.remove_machine(&name);
            }
        }
        for id in added {
            let node = self.unlisted_nodes.remove(&id);
            self.listed.entry(id).or_insert(Listed { pool, name: None });
            if let Some(name) = node {
                self.adopt(pool, &name);
            }
        }
    }

    /// Makes a machine of a Node whose launch this process has not seen.
    fn adopt(&mut self, pool: usize, name: &Name) {
        let Some(id) = self.cluster.node_id(name) else { return };
        let Some(node) = self.cluster.node_at(id).map(|view| view.node().clone()) else { return };
        let offering = Offering::of(&node.labels).unwrap_or_else(|| Offering {
            zone: node.labels.get(ZONE_LABEL).cloned(),
            capacity_type: CapacityType::of(&node.labels),
            ..Offering::default()
        });
        let mut machine =
            self.new_machine(pool, id, &node.provider_id, &offering, &node.allocatable);
        machine.launched = node.created.map_or(self.now, |at| self.instant_of(at).min(self.now));
        machine.has_node = true;
        machine.initialized = Some(machine.launched);
        for pod in pods_on(&self.cluster, id) {
            self.pools[pool].see_daemon(&self.cluster, pod);
        }
        self.insert(name.clone(), machine);
    }

    /// Gives each new machine a stand-in for its Node, so that pods can be planned for it.
    fn read_report(&mut self, report: Arc<CloudGroup>) {
        let Some(pool) = self.pool_named(&report.name) else { return };
        // The machines with launch times are somebody else's.
        for id in report.unjoined.iter().filter(|id| !report.launch_times.contains_key(*id)) {
            if self.listed.get(id).is_none_or(|listed| listed.name.is_some()) {
                continue;
            }
            self.pools[pool].prepare(&self.cluster);
            let launching = report.offerings.as_ref().and_then(|own| own.launching.get(id));
            let found = launching.and_then(|own| self.pools[pool].find(&own.offering));
            let (index, offering) = found.unwrap_or_default();
            let Some(own) = self.pools[pool].types.get(index) else { continue };
            self.stand_ins += 1;
            let number = FIRST_STAND_IN + self.stand_ins;
            let (node, name) = self.cluster.add_simulated_node(&own.nodes[offering], number);
            let mut machine =
                self.new_machine(pool, node, id, &own.offerings[offering], &own.capacity);
            machine.launch = launching.and_then(|own| own.launch.clone());
            self.insert(name, machine);
        }
        self.pools[pool].cloud = report;
    }

    fn new_machine(
        &self,
        pool: usize,
        node: NodeId,
        provider_id: &Name,
        offering: &Offering,
        allocatable: &Resources,
    ) -> Machine {
        let own = &self.pools[pool];
        Machine {
            node,
            pool,
            offering: own.find(offering),
            capacity_type: offering.capacity_type,
            price: own.price_of(offering),
            capacity: own.capacity_of(offering).unwrap_or_else(|| allocatable.clone()),
            provider_id: provider_id.clone(),
            launch: None,
            launched: self.now,
            order: Stream::new(self.seed, "node order", provider_id).bits(),
            has_node: false,
            initialized: None,
            is_deleting: false,
            last_pod_event: None,
            nominated_until: Instant::ZERO,
            unneeded_since: None,
            unremovable_until: Instant::ZERO,
        }
    }

    fn insert(&mut self, name: Name, machine: Machine) {
        if let Some(listed) = self.listed.get_mut(&machine.provider_id) {
            listed.name = Some(name.clone());
        }
        self.changes.push_back(Change::MachineAdded(name.clone()));
        self.version += u64::from(machine.has_node);
        self.machines.insert(name, machine);
    }

    /// Forgets a machine that has no Node, with its stand-in. A Node's own event ends any other.
    pub(super) fn remove_machine(&mut self, name: &Name) -> Option<Machine> {
        self.machines.get(name).filter(|machine| !machine.has_node)?;
        self.cluster.remove(&ObjectKey::Node(name.clone()));
        self.version += 1;
        self.machines.remove(name)
    }
}
