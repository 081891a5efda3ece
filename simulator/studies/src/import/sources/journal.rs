//! Reads a controller's journal or recording: the lifetimes of its pods and nodes, its configs and
//! its notices.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::model::{
    Allowance, Budget, Name, Node, NoticeKind, Object, ObjectKey, Owner, OwnerKind, Pod, PodPhase,
    Uid, Urgency,
};
use ebbtide_engine::{Checkpoint, Config, Engine, Event, WallTime};
use ebbtide_formats::input::BadInput;
use ebbtide_journal::{Cause, Entry, History};

use crate::import::evidence::{
    Evidence, Job, Place, SeenNode, SeenNotice, WorkloadKey, is_long_running,
};
use crate::import::gangs;

/// A Job's longest back-off, and some slack.
const LATEST_RETRY_MS: i64 = 7 * 60_000;

/// A namespace, an owner and a size.
type RetryKey = (Name, Name, [i64; 3]);

struct LivePod {
    pod: Arc<Pod>,
    submitted: i64,
    /// The wait of the earlier run that this pod retries.
    first_wait: Option<i64>,
    bound: Option<i64>,
    began: Option<i64>,
    is_evicted: bool,
    /// The pod was already running when the history began.
    is_from_before: bool,
}

#[derive(Default)]
struct LiveNode {
    node: Arc<Node>,
    joined: Option<i64>,
    /// The node's cloud group.
    cloud: Option<Name>,
    notices: BTreeSet<Name>,
    states: Vec<(i64, Arc<Node>)>,
    /// Kept even after the cloud group drops the machine, which may be before the Node is deleted.
    listed_in: Option<Name>,
}

struct Reader<'a> {
    evidence: &'a mut Evidence,
    now: i64,
    /// Objects seen before the first complete view already existed.
    has_view: bool,
    pods: BTreeMap<Uid, LivePod>,
    nodes: BTreeMap<Name, LiveNode>,
    /// For each cloud group: how many nodes have joined, and when each other machine was launched.
    machines: BTreeMap<Name, (u32, VecDeque<i64>)>,
    listed: ebbtide_engine::Machines,
    /// Runs that were interrupted, each with when. The simulator retries jobs itself, so such a run
    /// and its retry become one job.
    cut_short: BTreeMap<RetryKey, VecDeque<(i64, Job)>>,
    is_agent_journal: bool,
}

pub(super) fn read(
    path: &Path,
    evidence: &mut Evidence,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let history = History::open(path, warnings)?;
    let start = history.start().millis();
    let mut reader = Reader {
        evidence,
        now: start,
        has_view: false,
        pods: BTreeMap::new(),
        nodes: BTreeMap::new(),
        machines: BTreeMap::new(),
        listed: Default::default(),
        cut_short: BTreeMap::new(),
        is_agent_journal: false,
    };
    let mut is_first = true;
    history.read(0..history.segment_count(), warnings, |entry| {
        // A clock that is set back must not give a job a negative duration.
        reader.now = reader.now.max(entry.now().wall.millis());
        match entry {
            Entry::Checkpoint { cause, state, .. }
                if std::mem::take(&mut is_first) || cause != Cause::Routine =>
            {
                reader.evidence.remarks.leave_out(
                    "gaps in the journal",
                    usize::from(matches!(cause, Cause::Gap { .. })),
                );
                reader.restore(*state);
            }
            Entry::Event { event, decisions, .. } => {
                reader.apply(event);
                for eviction in decisions.iter().filter(|d| !d.dry_run).filter_map(|d| d.eviction())
                {
                    reader.mark_evicted(&eviction.uid);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    if reader.is_agent_journal {
        return Err(BadInput::new(
            path.display(),
            "is an agent's journal, which has one node; expected the controller's",
        ));
    }
    reader.finish(start);
    Ok(())
}

fn retry_key(pod: &Pod, size: [i64; 3]) -> Option<RetryKey> {
    pod.owner.as_ref().map(|Owner { name, .. }| (pod.namespace.clone(), name.clone(), size))
}

impl Reader<'_> {
    fn restore(&mut self, state: Checkpoint) {
        let objects = state.objects.clone();
        // An empty checkpoint is from a process that has just started, and has not listed the
        // cluster yet.
        if objects.is_empty() {
            return;
        }
        let engine = Engine::restore(state);
        self.listed = engine.machines().clone();
        self.configure(Arc::new(engine.config().clone()));
        let kept = BTreeSet::from_iter(objects.iter().map(Object::key));
        let known = self
            .pods
            .keys()
            .cloned()
            .map(ObjectKey::Pod)
            .chain(self.nodes.keys().cloned().map(ObjectKey::Node));
        for key in Vec::from_iter(known.filter(|key| !kept.contains(key))) {
            self.apply(Event::Gone(key));
        }
        for object in objects {
            self.apply(Event::Seen(object));
        }
        self.has_view = true;
    }

    fn configure(&mut self, config: Arc<Config>) {
        self.is_agent_journal |= config.agent.is_some();
        let configs = &mut self.evidence.configs;
        if self.evidence.stated_config.is_none()
            && configs.last().is_none_or(|(_, last)| *last != config)
        {
            configs.push((self.now, config));
        }
        self.machines.values_mut().for_each(|(joined, _)| *joined = 0);
        for name in Vec::from_iter(self.nodes.keys().cloned()) {
            self.count_in_its_cloud(&name);
        }
    }

    fn count_in_its_cloud(&mut self, name: &Name) -> Option<Name> {
        let live = self.nodes.get_mut(name).filter(|live| live.joined.is_some())?;
        let group = self.listed.group_of(&self.evidence.configs.last()?.1, &live.node);
        live.cloud = group.map(|group| group.cloud_group.clone());
        self.machines.entry(live.cloud.clone()?).or_default().0 += 1;
        live.cloud.clone()
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Config(config) => self.configure(config),
            Event::ViewComplete => {
                self.has_view = true;
                for name in Vec::from_iter(self.evidence.clouds.keys().cloned()) {
                    self.count_launches(&name);
                }
            }
            Event::Machines { cloud_group, added, removed } => {
                self.listed.update(&cloud_group, &added, &removed);
                for live in self.nodes.values_mut().filter(|live| live.listed_in.is_none()) {
                    live.listed_in = self.listed.cloud_group_of(&live.node.provider_id).cloned();
                }
            }
            Event::CloudGroup(group) => {
                self.evidence.clouds.entry(group.name.clone()).or_default().described =
                    group.clone();
                self.count_launches(&group.name);
            }
            Event::Seen(Object::Pod(pod)) => self.update_pod(pod),
            Event::Seen(Object::Node(node)) => self.update_node(node),
            Event::Seen(Object::Revision(_)) | Event::Gone(ObjectKey::Revision(_)) => {
                self.evidence.remarks.guess(
                    "each daemon keeps its last version throughout; rollouts are not repeated",
                );
            }
            Event::Seen(Object::Budget(budget)) => self.update_budget(&budget),
            Event::Seen(Object::DaemonSet(set)) => {
                self.evidence.daemon_templates.insert(WorkloadKey::of(&set.pod), set.pod.clone());
            }
            Event::Seen(object) => self.evidence.add_object(&object),
            Event::Gone(ObjectKey::Pod(uid)) => self.end_pod(&uid, self.now),
            Event::Gone(ObjectKey::Node(name)) => self.end_node(&name, self.now),
            _ => {}
        }
    }

    /// Machines have no names until they join, so they are assumed to join in order of launch.
    fn count_launches(&mut self, name: &Name) {
        let Some(cloud) = self.evidence.clouds.get_mut(name).filter(|_| self.has_view) else {
            return;
        };
        let (joined, launching) = self.machines.entry(name.clone()).or_default();
        let count = cloud.described.launched.saturating_sub(*joined).min(100_000) as usize;
        cloud.launches.extend(launching.iter().skip(count).map(|&launched| launched..self.now));
        launching.resize(count, self.now);
    }

    /// The journal has only a budget's `disruptionsAllowed`, whose maximum is taken as its size.
    fn update_budget(&mut self, budget: &Budget) {
        self.evidence.remarks.guess(
            "each disruption budget has as its `maxUnavailable` the most evictions that it allowed",
        );
        let kept = self.evidence.budgets.entry(budget.key()).or_default();
        let allowed = kept.budget.allowed.max(budget.allowed);
        kept.budget = budget.clone();
        kept.budget.allowed = allowed;
        kept.max_unavailable = Some(Allowance::Count(allowed));
    }

    fn update_node(&mut self, node: Arc<Node>) {
        let now = self.now;
        let name = node.name.clone();
        let live = self.nodes.entry(name.clone()).or_default();
        live.node = node.clone();
        if let Some(cloud_group) = self.listed.cloud_group_of(&node.provider_id) {
            live.listed_in = Some(cloud_group.clone());
        }
        let is_as_before = live.states.last().is_some_and(|(_, last)| {
            last.taints == node.taints
                && last.cordoned == node.cordoned
                && last.annotations == node.annotations
        });
        if !is_as_before {
            live.states.push((now, node.clone()));
        }
        let acted_on = node
            .notices
            .iter()
            .filter(|n| n.urgency >= Urgency::Advisory && n.kind != NoticeKind::Freeze);
        for notice in acted_on.filter(|notice| live.notices.insert(notice.id.clone())) {
            let within = notice.deadline.map_or(0, |deadline| deadline.millis() - now).max(0);
            match notice.kind {
                NoticeKind::Termination => {
                    self.evidence.remarks.leave_out("notices of a group's own terminations", 1)
                }
                kind => self.evidence.notices.push(SeenNotice {
                    at: now,
                    node: node.clone(),
                    kind,
                    within,
                }),
            }
        }
        if live.joined.is_some() || (self.has_view && !node.ready) {
            return;
        }
        live.joined = Some(now);
        let Some(cloud) = self.count_in_its_cloud(&name) else { return };
        if let Some(launched) =
            self.machines.get_mut(&cloud).and_then(|(_, launching)| launching.pop_front())
        {
            let cloud = self.evidence.clouds.entry(cloud).or_default();
            cloud.launches.push(launched..now);
            cloud.boot_times.push(now - launched);
        }
    }

    fn end_node(&mut self, name: &Name, end: i64) {
        let Some(LiveNode { node, joined: Some(joined), cloud, states, listed_in, .. }) =
            self.nodes.remove(name)
        else {
            return;
        };
        if let Some((count, _)) = cloud.and_then(|cloud| self.machines.get_mut(&cloud)) {
            *count = count.saturating_sub(1);
        }
        self.evidence.nodes.push(SeenNode {
            node,
            lifetime: Some(joined..end),
            states,
            listed_in,
            is_control_plane: false,
        });
    }

    fn update_pod(&mut self, pod: Arc<Pod>) {
        let now = self.now;
        let uid = pod.uid.clone();
        if !self.pods.contains_key(&uid) {
            if pod.is_finished() {
                return;
            }
            let earlier = self.take_run_cut_short(&pod);
            let submitted = earlier
                .as_ref()
                .map_or(pod.created.map_or(now, WallTime::millis).min(now), |job| job.submit);
            let first_wait = earlier.and_then(|job| job.wait);
            self.pods.insert(
                uid.clone(),
                LivePod {
                    pod: pod.clone(),
                    submitted,
                    first_wait,
                    bound: None,
                    began: None,
                    is_evicted: false,
                    is_from_before: !self.has_view && pod.phase == PodPhase::Running,
                },
            );
        }
        let Some(live) = self.pods.get_mut(&uid) else { return };
        live.bound = live.bound.or(pod.node.as_ref().map(|_| now));
        if live.began.is_none() && pod.phase == PodPhase::Running {
            live.began = Some(now);
            self.evidence.start_times.extend(
                live.bound
                    .filter(|_| self.has_view && !is_long_running(&pod))
                    .map(|bound| now - bound),
            );
        }
        let is_interrupted = |name: &Name| {
            self.nodes.get(name).is_some_and(|live| live.node.termination_notice().is_some())
        };
        let is_evicted = (pod.terminating || pod.phase == PodPhase::Failed)
            && pod.node.as_ref().is_some_and(is_interrupted);
        let is_finished = pod.is_finished();
        live.pod = pod;
        if is_evicted {
            self.mark_evicted(&uid);
        }
        if is_finished {
            self.end_pod(&uid, now);
        }
    }

    /// A gang that loses a pod is rerun as a whole, so its other pods count as interrupted too.
    fn mark_evicted(&mut self, uid: &Uid) {
        let Some(live) = self.pods.get_mut(uid).filter(|live| !live.is_evicted) else { return };
        live.is_evicted = true;
        let keys = gangs::label_keys(self.evidence);
        let Some(gang) = gangs::gang_of(&live.pod, &keys) else { return };
        for other in self.pods.values_mut() {
            other.is_evicted |= gangs::gang_of(&other.pod, &keys).as_ref() == Some(&gang);
        }
    }

    fn take_run_cut_short(&mut self, pod: &Arc<Pod>) -> Option<Job> {
        let key = retry_key(pod, Job::of(pod.clone(), Place::Stated, 0, None).size)?;
        let runs = self.cut_short.get_mut(&key)?;
        while let Some((ended, job)) = runs.pop_front() {
            if self.now - ended <= LATEST_RETRY_MS {
                return Some(job);
            }
            self.evidence.jobs.push(job);
        }
        None
    }

    fn end_pod(&mut self, uid: &Uid, end: i64) {
        let Some(LivePod { pod, submitted, first_wait, bound, began, is_evicted, is_from_before }) =
            self.pods.remove(uid)
        else {
            return;
        };
        // A pod that runs throughout is a service, such as an operator's database.
        let is_service = is_from_before && end > self.now && !pod.is_owned_by(OwnerKind::Job);
        if is_long_running(&pod) || is_service {
            return self.evidence.add_long_running(pod, Place::Stated, submitted..end);
        }
        let began = began.or(bound.filter(|_| pod.is_finished()));
        if began.is_none() && end == self.now {
            return self.evidence.remarks.leave_out("pods that were deleted before they ran", 1);
        }
        let is_cut_short = is_evicted && pod.phase != PodPhase::Succeeded;
        let mut job = Job::of(pod, Place::Stated, submitted, began.map(|began| began..end));
        job.wait = first_wait.or(job.wait);
        match retry_key(&job.pod, job.size).filter(|_| is_cut_short) {
            Some(key) => self.cut_short.entry(key).or_default().push_back((end, job)),
            None => self.evidence.jobs.push(job),
        }
    }

    fn finish(mut self, start: i64) {
        // Whatever still exists outlasts the history.
        let beyond = self.now + 1;
        for uid in Vec::from_iter(self.pods.keys().cloned()) {
            self.end_pod(&uid, beyond);
        }
        for name in Vec::from_iter(self.nodes.keys().cloned()) {
            self.end_node(&name, beyond);
        }
        for (name, (_, launching)) in self.machines {
            self.evidence
                .clouds
                .entry(name)
                .or_default()
                .launches
                .extend(launching.into_iter().map(|launched| launched..beyond));
        }
        for (name, cloud) in &mut self.evidence.clouds {
            cloud.lists_its_machines = self.listed.knows(name);
        }
        self.evidence.jobs.extend(self.cut_short.into_values().flatten().map(|(_, job)| job));
        gangs::join(self.evidence);
        self.evidence.watched = Some(start..self.now);
    }
}
