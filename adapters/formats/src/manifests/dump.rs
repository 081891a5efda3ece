//! Files of Kubernetes objects, as `kubectl get` prints them or as people write them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Name, Object, ObjectKey};

use crate::crds::Resource;
use crate::input::{BadInput, Document, Field, Value, parse_objects, parse_rfc3339};
use crate::manifests::disruption::{BudgetManifest, read_budget};
use crate::manifests::metadata::{self, read_namespace};
use crate::manifests::node::read_node;
use crate::manifests::pod::{
    PodManifest, PriorityClass, Runtime, read_pod, read_pod_alone, read_priority_class,
    read_runtime,
};
use crate::manifests::workload::{Workload, read_workload};
use crate::manifests::{daemons, storage};

/// The kinds that are read, as (kind, API group, namespaced).
const KINDS: &[(&str, &str, bool)] = &[
    ("Node", "", false),
    ("Pod", "", true),
    ("Deployment", "apps", true),
    ("ReplicaSet", "apps", true),
    ("StatefulSet", "apps", true),
    ("DaemonSet", "apps", true),
    ("Job", "batch", true),
    ("Namespace", "", false),
    ("PriorityClass", "scheduling.k8s.io", false),
    ("PersistentVolumeClaim", "", true),
    ("PersistentVolume", "", false),
    ("StorageClass", "storage.k8s.io", false),
    ("CSINode", "storage.k8s.io", false),
    ("CSIDriver", "storage.k8s.io", false),
    ("VolumeAttachment", "storage.k8s.io", false),
    ("CSIStorageCapacity", "storage.k8s.io", true),
    ("PodDisruptionBudget", "policy", true),
    ("ExtendedDaemonSet", "datadoghq.com", true),
    ("ExtendedDaemonSetReplicaSet", "datadoghq.com", true),
    ("ExtendedDaemonsetSetting", "datadoghq.com", true),
];

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Manifest {
    Pod(PodManifest),
    Workload(Box<Workload>),
    PriorityClass(PriorityClass),
    Budget(BudgetManifest),
    /// A daemon or one of its revisions, with how its pods run.
    Versioned(Object, Arc<Runtime>),
    /// Any other object that the engine takes.
    Object(Object),
    /// A kind that is not read.
    Other,
}

/// What `kubectl delete` needs to find an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ManifestKey {
    pub kind: Name,
    /// Empty for a kind that has none.
    pub namespace: Name,
    pub name: Name,
}

impl ManifestKey {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    /// The engine's key, for the kinds that it knows by name.
    pub fn object_key(&self) -> Option<ObjectKey> {
        let (name, namespaced) =
            (self.name.clone(), format!("{}/{}", self.namespace, self.name).into());
        Some(match &*self.kind {
            "Node" => ObjectKey::Node(name),
            "Namespace" => ObjectKey::Namespace(name),
            "PersistentVolumeClaim" => ObjectKey::Claim(namespaced),
            "PersistentVolume" => ObjectKey::Volume(name),
            "StorageClass" => ObjectKey::Class(name),
            "CSINode" => ObjectKey::CsiNode(name),
            "CSIDriver" => ObjectKey::CsiDriver(name),
            "VolumeAttachment" => ObjectKey::Attachment(name),
            "PodDisruptionBudget" => ObjectKey::Budget(namespaced),
            "CSIStorageCapacity" => ObjectKey::Capacity(namespaced),
            "DaemonSet" => ObjectKey::DaemonSet(namespaced),
            "ExtendedDaemonSet" => ObjectKey::Daemon(namespaced),
            "ExtendedDaemonSetReplicaSet" => ObjectKey::Revision(namespaced),
            "ExtendedDaemonsetSetting" => ObjectKey::Setting(namespaced),
            _ => return None,
        })
    }

    /// Reads `kind/name` or `kind/namespace/name`, with the kind in any case.
    pub fn parse(text: &str) -> Option<Self> {
        const SHORT_NAMES: [(&str, &str); 9] = [
            ("eds", "ExtendedDaemonSet"),
            ("ers", "ExtendedDaemonSetReplicaSet"),
            ("pdb", "PodDisruptionBudget"),
            ("pvc", "PersistentVolumeClaim"),
            ("pv", "PersistentVolume"),
            ("sc", "StorageClass"),
            ("ds", "DaemonSet"),
            ("sts", "StatefulSet"),
            ("deploy", "Deployment"),
        ];
        let (kind, rest) = text.split_once('/')?;
        let kind = SHORT_NAMES.iter().find(|names| names.0 == kind).map_or(kind, |names| names.1);
        let (kind, _, namespaced) =
            KINDS.iter().find(|known| known.0.eq_ignore_ascii_case(kind))?;
        let (namespace, name) = match (rest.split_once('/'), namespaced) {
            (Some(both), true) => both,
            (None, true) => ("default", rest),
            (None, false) => ("", rest),
            (Some(_), false) => return None,
        };
        Some(Self::new(kind, namespace, name))
    }
}

impl std::fmt::Display for ManifestKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        let parts = [&self.kind, &self.namespace, &self.name].map(|part| part.escape_debug());
        write!(f, "{} {}{slash}{}", parts[0], parts[1], parts[2])
    }
}

/// The objects of one or more files. Of two with the same kind and name, the later is kept.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    manifests: Vec<(ManifestKey, Manifest)>,
    positions: BTreeMap<ManifestKey, usize>,
    latest_time: Option<WallTime>,
}

impl Dump {
    /// Adds the objects in `text`, which messages call `name`.
    pub fn add(&mut self, name: &str, text: &str) -> Result<(), BadInput> {
        let items = parse_objects::<Item>(name, text)?;
        if let Some(key) = items.last().and_then(|last| last.missing_end)
            && may_be_cut(text, items.len())
        {
            return Err(BadInput::new(
                name,
                format_args!("is cut short: its last object has no `{key}`"),
            ));
        }
        for (index, item) in items.into_iter().enumerate() {
            let place = format_args!("{name}: object {}", index + 1);
            self.insert(item.entry.map_err(|error| error.within(place))?);
        }
        Ok(())
    }

    /// Adds an object that is written out within another file.
    pub fn add_inline(&mut self, object: Field<'_>) -> Result<(), BadInput> {
        read_item(object).map(|item| self.insert(item))
    }

    pub fn add_deployment(&mut self, workload: Workload) {
        let key = ManifestKey::new("Deployment", &workload.namespace, &workload.name);
        self.insert((key, Manifest::Workload(workload.into()), None));
    }

    fn insert(&mut self, (key, manifest, time): Entry) {
        self.latest_time = self.latest_time.max(time);
        let position = *self.positions.entry(key.clone()).or_insert(self.manifests.len());
        match self.manifests.get_mut(position) {
            Some((_, earlier)) => *earlier = manifest,
            None => self.manifests.push((key, manifest)),
        }
    }

    pub fn contains(&self, key: &ManifestKey) -> bool {
        self.positions.contains_key(key)
    }

    pub fn workload_mut(&mut self, key: &ManifestKey) -> Option<&mut Workload> {
        match &mut self.manifests[*self.positions.get(key)?].1 {
            Manifest::Workload(workload) => Some(workload),
            _ => None,
        }
    }

    /// In the order of the files.
    pub fn manifests(&self) -> impl Iterator<Item = (&ManifestKey, &Manifest)> {
        self.manifests.iter().map(|(key, manifest)| (key, manifest))
    }

    /// The objects that the engine takes.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.manifests.iter().filter_map(|(_, manifest)| match manifest {
            Manifest::Pod(manifest) => Some(Object::Pod(Arc::new(manifest.pod.clone()))),
            Manifest::Budget(manifest) => Some(Object::Budget(Arc::new(manifest.budget.clone()))),
            Manifest::Object(object) | Manifest::Versioned(object, _) => Some(object.clone()),
            Manifest::Workload(workload) => workload.object(),
            Manifest::PriorityClass(_) | Manifest::Other => None,
        })
    }

    /// How many objects of each kind [`Self::objects`] leaves out.
    pub fn other_kinds(&self) -> BTreeMap<&Name, usize> {
        let mut counts = BTreeMap::new();
        for (key, manifest) in self.manifests() {
            if matches!(
                manifest,
                Manifest::Workload(_) | Manifest::PriorityClass(_) | Manifest::Other
            ) && key.kind != "DaemonSet"
            {
                *counts.entry(&key.kind).or_default() += 1;
            }
        }
        counts
    }

    /// The latest time in any object, which is about when the dump was taken.
    pub fn latest_time(&self) -> Option<WallTime> {
        self.latest_time
    }
}

/// An object, with the latest time that it mentions.
type Entry = (ManifestKey, Manifest, Option<WallTime>);

struct Item {
    entry: Result<Entry, BadInput>,
    missing_end: Option<&'static str>,
}

/// Brackets, or a `kind` after the items of a List, show that a file is whole. A saved manifest may
/// have had its status taken off on purpose, but then it stands alone and ends its last line.
fn may_be_cut(text: &str, object_count: usize) -> bool {
    let after_items = text.rsplit_once("\nitems:").map(|(_, rest)| rest);
    let is_closed = text.trim_start().starts_with(['{', '['])
        || after_items.is_some_and(|rest| rest.contains("\nkind:"));
    !is_closed && (object_count > 1 || !text.ends_with('\n'))
}

/// A key that an API server always prints near the end of such an object, if this one lacks it.
fn missing_end(object: &Value) -> Option<&'static str> {
    let has = |path: &str| {
        let found = path.split('.').try_fold(object, |value, key| value.get(key));
        found.is_some_and(|value| *value != Value::Null)
    };
    let end = match object.get("kind")?.as_text()? {
        "Pod" => "status.phase",
        "Node" if has("status.capacity") || has("status.conditions") => return None,
        "Node" => "status.allocatable.pods",
        _ if has("apiVersion") && matches!(object, Value::Map(keys) if keys.len() == 2) => {
            return Some("metadata");
        }
        _ => return None,
    };
    let is_printed = has("metadata.resourceVersion")
        || (has("metadata.creationTimestamp") && !has("spec") && !has("status"));
    (is_printed && !has(end)).then_some(end)
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        let text = |value: Option<&Value>| value.and_then(Value::as_text).unwrap_or("").to_owned();
        let in_metadata = |key| text(value.get("metadata").and_then(|meta| meta.get(key)));
        let label = ManifestKey {
            kind: text(value.get("kind")).into(),
            namespace: in_metadata("namespace").into(),
            name: in_metadata("name").into(),
        };
        let label = Some(label.to_string()).filter(|label| label != " ");
        let missing_end = missing_end(&value);
        let document = Document::new(label.as_deref().unwrap_or("unnamed").trim(), value);
        Self { entry: read_item(document.root()), missing_end }
    }
}

fn read_item(object: Field<'_>) -> Result<Entry, BadInput> {
    let kind =
        object.map()?.get("kind").parse("a Kubernetes kind, such as Node or Pod", |kind| {
            (!kind.is_empty() && kind.bytes().all(|byte| byte.is_ascii_alphanumeric()))
                .then_some(kind)
        })?;
    let version = object.get("apiVersion").optional(Field::text)?;
    let group = version.map(|version| version.rsplit_once('/').map_or("", |(group, _)| group));
    // Custom resources reuse names such as Job and Node.
    let in_group = |own: &str| group.is_none_or(|group| group == own || !group.contains('.'));
    let known = KINDS.iter().find(|known| known.0.eq_ignore_ascii_case(kind) && in_group(known.1));
    let meta = object.get("metadata").map()?;
    if known.is_some() && !metadata::is_stored(meta) {
        match Resource::ALL.into_iter().find(|resource| resource.kind() == kind) {
            Some(resource) => resource.check(object)?,
            None => crate::manifests::typos::check(object)?,
        }
    }
    let manifest = match known.map(|known| known.0) {
        None => Manifest::Other,
        Some(proper) if proper != kind => return Err(object.get("kind").expected(proper)),
        Some("Pod") => Manifest::Pod(read_pod(object)?),
        Some("PodDisruptionBudget") => Manifest::Budget(read_budget(object)?),
        Some("PriorityClass") => Manifest::PriorityClass(read_priority_class(object)?),
        Some("DaemonSet") => Manifest::Workload(Box::new(read_workload(kind, object)?)),
        Some(kind) => match read_object(kind, object)? {
            Some(read @ (Object::Daemon(_) | Object::Revision(_))) => {
                Manifest::Versioned(read, read_runtime(object.get("spec").get("template"))?)
            }
            Some(object) => Manifest::Object(object),
            None => Manifest::Workload(Box::new(read_workload(kind, object)?)),
        },
    };
    let key = ManifestKey {
        kind: match (known, group) {
            (None, Some(group)) if group.contains('.') => format!("{kind}.{group}").into(),
            _ => kind.into(),
        },
        namespace: match known {
            Some((_, _, true)) => metadata::namespace(meta)?,
            Some(_) => Name::default(),
            None => metadata::text_or_empty(meta.get("namespace"))?.into(),
        },
        name: metadata::text_or_empty(meta.get("name"))?.into(),
    };
    Ok((key, manifest, latest_time(object)))
}

/// `None` for a kind that the engine does not take.
pub(crate) fn read_object(kind: &str, object: Field<'_>) -> Result<Option<Object>, BadInput> {
    Ok(Some(match kind {
        "Node" => Object::Node(read_node(object)?.into()),
        "Pod" => Object::Pod(read_pod_alone(object)?.into()),
        "PodDisruptionBudget" => Object::Budget(read_budget(object)?.budget.into()),
        "Namespace" => Object::Namespace(read_namespace(object.get("metadata"))?.into()),
        "PersistentVolumeClaim" => Object::Claim(storage::read_claim(object)?.into()),
        "PersistentVolume" => Object::Volume(storage::read_volume(object)?.into()),
        "StorageClass" => Object::Class(storage::read_class(object)?.into()),
        "CSINode" => Object::CsiNode(storage::read_csi_node(object)?.into()),
        "CSIDriver" => Object::CsiDriver(storage::read_driver(object)?.into()),
        "VolumeAttachment" => Object::Attachment(storage::read_attachment(object)?.into()),
        "CSIStorageCapacity" => Object::Capacity(storage::read_capacity(object)?.into()),
        "DaemonSet" => return Ok(read_workload(kind, object)?.object()),
        "ExtendedDaemonSet" => Object::Daemon(daemons::read_daemon(object)?.into()),
        "ExtendedDaemonSetReplicaSet" => Object::Revision(daemons::read_revision(object)?.into()),
        "ExtendedDaemonsetSetting" => Object::Setting(daemons::read_setting(object)?.into()),
        _ => return Ok(None),
    }))
}

fn latest_time(object: Field<'_>) -> Option<WallTime> {
    let status = object.get("status");
    let conditions = status.get("conditions").items().into_iter().flatten();
    let in_conditions =
        conditions.flat_map(|c| [c.get("lastTransitionTime"), c.get("lastHeartbeatTime")]);
    let fields = in_conditions
        .chain([object.get("metadata").get("creationTimestamp"), status.get("startTime")]);
    fields
        .filter_map(|field| parse_rfc3339(field.value()?.as_text()?))
        .max()
        .map(WallTime::from_millis)
}
