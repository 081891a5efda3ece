//! What the sources tell. Times are milliseconds: Unix ones, unless a job file has offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ebbtide_engine::Config;
use ebbtide_engine::model::{
    Claim, CloudGroup, DAEMON_LABEL, Drivers, Name, Node, NoticeKind, Object, OwnerKind, Pod,
    StorageClass, VolumeSource,
};
use ebbtide_input::Value;

use crate::Remarks;

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const ALWAYS: Range<i64> = i64::MIN / 2..i64::MAX / 2;

#[derive(Default)]
pub(crate) struct Evidence {
    pub nodes: Vec<SeenNode>,
    /// By node.
    pub drivers: BTreeMap<Name, Drivers>,
    pub classes: BTreeMap<Name, Arc<StorageClass>>,
    /// By `namespace/name`.
    pub claims: BTreeMap<Name, Arc<Claim>>,
    /// The CSI driver of each volume.
    pub volume_drivers: BTreeMap<Name, Name>,
    pub jobs: Vec<Job>,
    /// Whether it is a daemon, its namespace and its name.
    pub residents: BTreeMap<(bool, Name, Name), Resident>,
    pub is_undated: bool,
    /// When a dump was taken.
    pub taken: Option<i64>,
    /// The time over which nodes and pods were watched.
    pub watched: Option<Range<i64>>,
    /// From binding to running.
    pub start_times: Vec<i64>,
    /// Each from when it was in force.
    pub configs: Vec<(i64, Arc<Config>)>,
    /// The user's config, as it was written.
    pub stated_config: Option<Value>,
    pub clouds: BTreeMap<Name, Cloud>,
    pub notices: Vec<SeenNotice>,
    pub remarks: Remarks,
}

pub(crate) struct SeenNode {
    pub node: Arc<Node>,
    /// `None` in a dump.
    pub life: Option<Range<i64>>,
}

#[derive(Default)]
pub(crate) struct Cloud {
    pub described: Arc<CloudGroup>,
    /// Of each machine, from its launch until it joined or was given up on.
    pub launches: Vec<Range<i64>>,
    pub boot_times: Vec<i64>,
}

pub(crate) struct SeenNotice {
    pub at: i64,
    pub node: Arc<Node>,
    pub kind: NoticeKind,
    pub within: i64,
}

pub(crate) struct Job {
    pub submit: i64,
    /// Until its first start, if that is known.
    pub wait: Option<i64>,
    /// `None` if it had not started when the record ends.
    pub duration: Option<i64>,
    /// How many pods start together and end together.
    pub pods: u32,
    /// Millicores, bytes and GPUs of each pod.
    pub size: [i64; 3],
    pub pod: Arc<Pod>,
    pub place: Place,
}

/// What is known of where a pod may run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// Its own rules say.
    Stated,
    /// Only that it did run on these.
    Nodes(BTreeSet<Name>),
    Group(Name),
    Unknown,
}

/// A daemon, or the replicas of a service.
pub(crate) struct Resident {
    pub pod: Arc<Pod>,
    pub place: Place,
    pub lives: Vec<Range<i64>>,
}

pub(crate) fn overlap(a: &Range<i64>, b: &Range<i64>) -> i64 {
    (a.end.min(b.end) - a.start.max(b.start)).max(0)
}

/// By nearest rank.
pub(crate) fn percentile(values: &[i64], percent: usize) -> Option<i64> {
    let mut values = values.to_vec();
    let rank = (values.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(*values.select_nth_unstable(rank).1)
}

impl Job {
    pub(crate) fn of(pod: Arc<Pod>, place: Place, submit: i64, run: Option<Range<i64>>) -> Self {
        let amount = |name| i64::try_from(pod.shape.requests.get(name)).unwrap_or(i64::MAX);
        Self {
            submit,
            wait: run.as_ref().map(|run| (run.start - submit).max(0)),
            duration: run.map(|run| (run.end - run.start).max(0)),
            pods: 1,
            size: ["cpu", "memory", GPU].map(amount),
            pod,
            place,
        }
    }
}

/// Whether a controller keeps it running, rather than running it to an end.
pub(crate) fn is_resident(pod: &Pod) -> bool {
    pod.is_daemon()
        || pod.is_owned_by(OwnerKind::ReplicaSet)
        || pod.is_owned_by(OwnerKind::StatefulSet)
}

/// A DaemonSet's controller puts a tie to the pod's node in place of its required affinity.
pub(crate) fn is_pinned(pod: &Pod) -> bool {
    let mut terms = pod.shape.rules.nodes.required.iter().flatten();
    pod.is_of_a_daemon_set()
        && terms.any(|term| !term.name.0.is_empty() && term.labels.0.is_empty())
}

impl Evidence {
    pub(crate) fn add_storage(&mut self, object: &Object) {
        match object {
            Object::Class(class) => _ = self.classes.insert(class.name.clone(), class.clone()),
            Object::Claim(claim) => _ = self.claims.insert(claim.key.clone(), claim.clone()),
            Object::Volume(volume) if let VolumeSource::Csi(id) = &volume.source => {
                self.volume_drivers.insert(volume.name.clone(), id.driver.clone());
            }
            Object::CsiNode(csi) if !csi.drivers.is_empty() => {
                _ = self.drivers.insert(csi.name.clone(), csi.drivers.clone())
            }
            _ => {}
        }
    }

    /// The last pod that is added stands for all of its owner's.
    pub(crate) fn add_resident(&mut self, pod: Arc<Pod>, mut place: Place, life: Range<i64>) {
        let owner = pod.owner.as_ref().map_or(&pod.name, |owner| &owner.name);
        let name = if pod.is_owned_by(OwnerKind::Node) {
            place = Place::Nodes(BTreeSet::from([owner.clone()]));
            pod.name.strip_suffix(&format!("-{owner}")).unwrap_or(&pod.name)
        } else if pod.is_owned_by(OwnerKind::ReplicaSet) {
            owner
                .rsplit_once('-')
                .filter(|(_, hash)| hash.len() >= 8)
                .map_or(&**owner, |(deployment, _)| deployment)
        } else {
            pod.labels.get(DAEMON_LABEL).unwrap_or(owner)
        };
        if let Some(node) = pod.node.clone().filter(|_| is_pinned(&pod)) {
            place = Place::Nodes([node].into());
        }
        let key = (pod.is_daemon(), pod.namespace.clone(), Name::from(name));
        let resident = self.residents.entry(key).or_insert_with(|| Resident {
            pod: pod.clone(),
            place: Place::Unknown,
            lives: Vec::new(),
        });
        match (&mut resident.place, place) {
            (Place::Nodes(nodes), Place::Nodes(more)) => nodes.extend(more),
            (_, Place::Unknown) | (Place::Nodes(_), Place::Stated) => {}
            (own, place) => *own = place,
        }
        resident.pod = pod;
        resident.lives.push(life);
    }
}
