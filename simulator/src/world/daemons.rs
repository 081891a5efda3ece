//! ExtendedDaemonSets in the API server: what is applied, and what the engine and people write.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{CANARY_LABEL, Owner, Pod, PodPhase, Revision};
use ebbtide_engine::model::{Daemon, Meta, Name, NodeTerm, Object, ObjectKey, OwnerKind, Uid};
use ebbtide_engine::placement::Probe;
use ebbtide_engine::{Edit, NewPod, NodeView, Write};
use ebbtide_formats::manifests::{PodManifest, Runtime, Verb};

use super::World;
use super::pods::Keeper;

#[derive(Default)]
pub(super) struct Daemons {
    /// By template hash: what the engine is not told of a template.
    pub runtimes: BTreeMap<Name, Arc<Runtime>>,
    /// By `namespace/name`, the last pod that was made for a revision.
    pods: BTreeMap<Name, Uid>,
    versions_issued: u64,
}

impl Daemons {
    /// Those that the engine has made and that may still be there.
    pub(super) fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.pods.values()
    }

    pub(super) fn forget(&mut self, pod: &Pod) {
        if pod.is_owned_by(OwnerKind::Revision) {
            self.pods.remove(&pod.full_name());
        }
    }
}

type Refusal = &'static str;
const GONE: Refusal = "the object is gone";

impl World<'_> {
    /// As with `kubectl apply`, an object that is there keeps its identity and its status.
    pub(super) fn apply_daemon_object(
        &mut self,
        object: &Object,
        runtime: Option<&Arc<Runtime>>,
        at_start: bool,
    ) {
        let old = self.cluster.get(&object.key());
        let now = self.clock().wall;
        let identify = |meta: &mut Meta, old: Option<&Meta>| {
            meta.created = old.map_or(meta.created, |old| old.created).or(Some(now));
            meta.generation = old.map_or(meta.generation, |old| old.generation + 1);
            meta.uid = old.map_or(&meta.uid, |old| &old.uid).clone();
        };
        match (object, &old) {
            (Object::Daemon(new), _) => {
                let (old, mut new) =
                    (self.cluster.daemon(&new.meta.key()).cloned(), Daemon::clone(new));
                identify(&mut new.meta, old.as_ref().map(|old| &old.meta));
                if old.is_some() || !at_start {
                    new.status = old.as_ref().map(|old| old.status.clone()).unwrap_or_default();
                }
                self.daemons
                    .runtimes
                    .extend(runtime.map(|r| (new.template.hash.clone(), r.clone())));
                if old.is_none_or(|old| old.template.hash != new.template.hash) {
                    self.begin_rollout(&new, at_start);
                }
                self.store_daemon(new);
            }
            (Object::Revision(new), _) => {
                let mut new = Revision::clone(new);
                identify(&mut new.meta, None);
                self.daemons
                    .runtimes
                    .extend(runtime.map(|r| (new.template.hash.clone(), r.clone())));
                self.store_revision(new);
            }
            (Object::Setting(new), old) => {
                let old = if let Some(Object::Setting(old)) = old { Some(&old.meta) } else { None };
                let mut new = new.clone();
                identify(&mut Arc::make_mut(&mut new).meta, old);
                self.store(Object::Setting(new));
            }
            _ => {}
        }
    }

    fn new_version(&mut self) -> Name {
        self.daemons.versions_issued += 1;
        self.daemons.versions_issued.to_string().into()
    }

    fn store_daemon(&mut self, mut daemon: Daemon) {
        daemon.meta.version = self.new_version();
        self.store(Object::Daemon(daemon.into()));
    }

    fn store_revision(&mut self, mut revision: Revision) {
        revision.meta.version = self.new_version();
        self.store(Object::Revision(revision.into()));
    }

    pub(super) fn revision(&self, namespace: &str, name: &str) -> Option<Arc<Revision>> {
        match self.cluster.get(&ObjectKey::Revision(format!("{namespace}/{name}").into()))? {
            Object::Revision(revision) => Some(revision),
            _ => None,
        }
    }

    pub(super) fn active_revision(&self, daemon: &Daemon) -> Option<Arc<Revision>> {
        self.revision(&daemon.meta.namespace, daemon.status.active.as_ref()?)
    }

    /// The garbage collector's work. Returns whether there was such a daemon.
    pub(super) fn delete_daemon(&mut self, key: ObjectKey) -> bool {
        let Some(Object::Daemon(daemon)) = self.erase(key) else { return false };
        self.forget_rollout(&daemon);
        for key in Vec::from_iter(self.cluster.revisions_of(&daemon).map(|r| r.meta.key())) {
            self.delete_revision(ObjectKey::Revision(key));
        }
        true
    }

    pub(super) fn delete_revision(&mut self, key: ObjectKey) -> bool {
        let Some(Object::Revision(revision)) = self.erase(key) else { return false };
        let owner = Some(Owner { kind: OwnerKind::Revision, name: revision.meta.name.clone() });
        let owned = self
            .cluster
            .pods()
            .filter(|pod| pod.owner == owner && pod.namespace == revision.meta.namespace);
        for uid in Vec::from_iter(owned.map(|pod| pod.uid.clone())) {
            self.delete_pod(&uid);
        }
        true
    }

    pub(super) fn write(&mut self, write: &Write) -> Result<(), Refusal> {
        let daemon =
            self.cluster.daemon(&write.key()).filter(|daemon| daemon.meta.uid == write.uid);
        let daemon = daemon.map(|daemon| Daemon::clone(daemon)).ok_or(GONE);
        let revision =
            self.revision(&write.namespace, &write.name).filter(|r| r.meta.uid == write.uid);
        let revision = revision.map(Arc::unwrap_or_clone).ok_or(GONE);
        let with_hash = |hash: &Name| {
            daemon.clone().and_then(|d| {
                (d.template.hash == *hash).then_some(d).ok_or("its template has changed")
            })
        };
        match &write.edit {
            Edit::CreateRevision { name, hash } => self.create_revision(&with_hash(hash)?, name),
            Edit::RollBack { from_hash, to } => {
                let (mut daemon, to) =
                    (with_hash(from_hash)?, self.revision(&write.namespace, to).ok_or(GONE)?);
                (daemon.template, daemon.selector) = (to.template.clone(), to.selector.clone());
                daemon.meta.generation += 1;
                self.store_daemon(daemon);
            }
            Edit::WriteDefaults { .. } => {
                let mut daemon = daemon?;
                daemon.lacks_defaults = false;
                self.store_daemon(daemon);
            }
            Edit::ClearSwitches => {
                let mut daemon = daemon?;
                let switches = &mut daemon.switches;
                (switches.canary_paused, switches.canary_unpaused, switches.speak_of_a_canary) =
                    (None, false, false);
                self.store_daemon(daemon);
            }
            Edit::DaemonStatus(status) => {
                let mut daemon = daemon?;
                let has_other_active = daemon.status.active != status.active;
                daemon.status.clone_from(status);
                self.follow_rollout(&daemon, has_other_active);
                self.store_daemon(daemon);
                if has_other_active {
                    self.rejudge_waiting_jobs();
                }
            }
            Edit::RevisionStatus(status) => {
                let mut revision = revision?;
                (revision.meta.version == write.version).then_some(()).ok_or("it has changed")?;
                revision.status.clone_from(status);
                self.store_revision(revision);
            }
            Edit::CopySelector { daemon } => {
                let (mut revision, key) = (revision?, format!("{}/{daemon}", write.namespace));
                revision.selector = self.cluster.daemon(&key).ok_or(GONE)?.selector.clone();
                self.store_revision(revision);
            }
            Edit::DeleteRevision => {
                _ = self.delete_revision(ObjectKey::Revision(revision?.meta.key()))
            }
            Edit::SettingStatus(error) => {
                let Some(Object::Setting(mut setting)) =
                    self.cluster.get(&ObjectKey::Setting(write.key()))
                else {
                    return Err(GONE);
                };
                if !error.is_empty() {
                    self.notes.add(format!("Setting {} was not applied: {error}.", write.key()));
                }
                Arc::make_mut(&mut setting).status = Some(error.clone());
                self.store(Object::Setting(setting));
            }
            Edit::DropCanaryLabel => {
                self.update_pod(&write.uid, |pod| {
                    pod.labels = pod.labels.with(|l| l.remove(CANARY_LABEL))
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn create_revision(&mut self, daemon: &Daemon, name: &Name) {
        if self.revision(&daemon.meta.namespace, name).is_some() {
            return;
        }
        let mut revision = Revision::default();
        revision.meta = daemon.meta.clone();
        (revision.meta.name, revision.meta.uid) = (name.clone(), self.new_uid());
        (revision.meta.created, revision.meta.generation) = (Some(self.clock().wall), 1);
        (revision.daemon, revision.owner) =
            (daemon.meta.name.clone(), Some(daemon.meta.uid.clone()));
        (revision.hash, revision.template) =
            (daemon.template.hash.clone(), daemon.template.clone());
        revision.selector = daemon.selector.clone();
        self.store_revision(revision);
    }

    pub(super) fn create_daemon_pod(&mut self, new: &NewPod) -> Result<(), Refusal> {
        let revision = self.revision(&new.namespace, &new.revision).ok_or(GONE)?;
        let runtime =
            self.daemons.runtimes.get(&revision.template.hash).cloned().unwrap_or_default();
        let id = self.cluster.node_id(&new.node).ok_or("the node is gone")?;
        if self.daemons.pods.get(&new.pod()).is_some_and(|uid| self.cluster.pod(uid).is_some()) {
            return Ok(());
        }
        let mut pod = self.pod_from(&new.model(&revision.template), new.name.clone());
        self.daemons.pods.insert(new.pod(), pod.uid.clone());
        if !new.is_bound {
            let pin = NodeTerm::naming(new.node.clone());
            pod.shape = pod.shape.with_node_rules(|rules| {
                let terms = rules.required.get_or_insert_with(|| vec![NodeTerm::default()]);
                terms.iter_mut().for_each(|term| term.name = pin.name.clone());
            });
            self.create_pod(pod, runtime, Some(id), None, Keeper::Nobody);
            return Ok(());
        }
        // The kubelet admits it, or fails it for want of room.
        pod.node = Some(new.node.clone());
        let has_room =
            self.cluster.node_at(id).is_some_and(|view| Probe::new(&self.cluster, &pod).fits(view));
        let mut manifest = PodManifest::default();
        (manifest.pod, manifest.runtime) = (pod, runtime);
        match has_room {
            true => self.create_bound_pod(&manifest, id, None, Keeper::Nobody),
            false => {
                manifest.pod.phase = PodPhase::Failed;
                self.create_pod(manifest.pod, manifest.runtime, None, None, Keeper::Nobody);
            }
        }
        Ok(())
    }

    /// What `ebbtide rollout` does.
    pub(super) fn command_rollout(&mut self, key: &Name, verb: Verb) -> Result<(), Refusal> {
        let mut daemon = Daemon::clone(self.cluster.daemon(key).ok_or("it does not exist")?);
        verb.objection(&daemon).map_or(Ok(()), Err)?;
        if let (Verb::Fail, Some(canary)) = (verb, &daemon.status.canary) {
            let mut revision =
                Arc::unwrap_or_clone(self.revision(&daemon.meta.namespace, canary).ok_or(GONE)?);
            revision.status = Verb::failed_status(&revision, self.clock().wall);
            self.store_revision(revision);
        } else {
            daemon.switches = verb.switches(&daemon);
            self.store_daemon(daemon);
        }
        Ok(())
    }

    /// The pods that the daemons would put on an empty node.
    pub(super) fn extended_daemon_pods(&self, view: &NodeView) -> Vec<Pod> {
        let config = &self.controller.config.rollouts;
        let daemons =
            self.cluster.daemons().filter(|d| config.enabled && config.covers(&d.meta.namespace));
        let pods = daemons.filter_map(|daemon| {
            let active = self.active_revision(daemon);
            let template = active.as_ref().map_or(&daemon.template, |active| &active.template);
            let mut pod = template.pod.clone();
            pod.owner = Some(Owner { kind: OwnerKind::Revision, name: daemon.meta.name.clone() });
            (daemon.selector.matches(view) && pod.shape.rules.nodes.admit(view)).then_some(pod)
        });
        pods.collect()
    }
}
