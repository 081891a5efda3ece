//! ExtendedDaemonSets in the API server: what is applied, and what the controller and users write.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{
    CANARY_LABEL, Condition, Daemon, Meta, Name, NodeTerm, Object, ObjectKey, Owner, OwnerKind,
    Pod, PodPhase, Revision, Uid,
};
use ebbtide_engine::placement::Probe;
use ebbtide_engine::{Edit, NewPod, NodeId, NodeView, Write};
use ebbtide_formats::manifests::{Runtime, Verb};

use super::context::{Client, Context};
use super::pod::{ManagedBy, PodRecord};

type Refusal = &'static str;
const GONE: Refusal = "the object is gone";

#[derive(Default)]
pub(crate) struct Daemons {
    /// By template hash, the part of a template that the engine is not told.
    runtimes: BTreeMap<Name, Arc<Runtime>>,
    /// By `namespace/name`, the pods that the controller has created.
    pods: BTreeMap<Name, Uid>,
    versions_issued: u64,
}

/// What a write leaves for other actors to do.
pub(crate) enum FollowUp {
    /// A daemon has another active revision, so a new node has other pods.
    ActiveRevisionChanged,
    DeleteRevision(ObjectKey),
}

/// A pod that the controller has asked for.
pub(crate) enum DaemonPod {
    /// It goes to the scheduler, for this node only.
    Pinned(Box<PodRecord>, NodeId),
    /// It names its node, and that node's kubelet admits it.
    Bound(Box<PodRecord>, NodeId),
    /// It names its node, and that node's kubelet fails it for lack of free capacity.
    Rejected(Box<PodRecord>),
}

/// The pods that the ExtendedDaemonSets would put on an empty node.
pub(crate) fn pods_for(ctx: &Context<'_>, view: &NodeView) -> impl Iterator<Item = Pod> {
    let config = &ctx.config.rollouts;
    let daemons = ctx.api.cluster.daemons();
    let managed = daemons.filter(|daemon| config.enabled && config.covers(&daemon.meta.namespace));
    managed.filter_map(move |daemon| {
        let active = ctx.api.active_revision(daemon);
        let template = active.as_ref().map_or(&daemon.template, |active| &active.template);
        let mut pod = template.pod.clone();
        pod.owner = Some(Owner { kind: OwnerKind::Revision, name: daemon.meta.name.clone() });
        (daemon.selector.matches(view) && pod.shape.rules.nodes.admit(view)).then_some(pod)
    })
}

impl Daemons {
    /// The pods that the controller has created.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.pods.values()
    }

    pub(crate) fn pod_gone(&mut self, pod: &Pod) {
        if pod.is_owned_by(OwnerKind::Revision) {
            self.pods.remove(&pod.full_name());
        }
    }

    /// As with `kubectl apply`, an object that exists keeps its identity and its status.
    pub(crate) fn apply(
        &mut self,
        client: &mut Client<'_, '_>,
        object: &Object,
        runtime: Option<&Arc<Runtime>>,
        at_start: bool,
    ) {
        let now = client.ctx.wall_time();
        let identify = |meta: &mut Meta, old: Option<&Meta>| {
            meta.created = old.map_or(meta.created, |old| old.created).or(Some(now));
            meta.generation = old.map_or(meta.generation, |old| old.generation + 1);
            meta.uid = old.map_or(&meta.uid, |old| &old.uid).clone();
        };
        match object {
            Object::Daemon(new) => {
                let Context { scenario, api, recorder, now, .. } = &mut *client.ctx;
                let old = api.cluster.daemon(&new.meta.key());
                let mut new = Daemon::clone(new);
                identify(&mut new.meta, old.map(|old| &old.meta));
                if old.is_some() || !at_start {
                    new.status = old.map(|old| old.status.clone()).unwrap_or_default();
                }
                self.keep_runtime(&new.template.hash, runtime);
                if old.is_none_or(|old| old.template.hash != new.template.hash) {
                    let images = runtime.map_or(&[][..], |runtime| &runtime.images);
                    recorder.rollouts.begin(api, &scenario.settings, &new, images, at_start, *now);
                }
                self.store_daemon(client, new);
            }
            Object::Revision(new) => {
                let mut new = Revision::clone(new);
                identify(&mut new.meta, None);
                self.keep_runtime(&new.template.hash, runtime);
                self.store_revision(client, new);
            }
            Object::Setting(new) => {
                let old = client.ctx.api.cluster.get(&object.key());
                let old =
                    if let Some(Object::Setting(old)) = &old { Some(&old.meta) } else { None };
                let mut new = new.clone();
                identify(&mut Arc::make_mut(&mut new).meta, old);
                client.store(Object::Setting(new));
            }
            _ => {}
        }
    }

    fn keep_runtime(&mut self, hash: &Name, runtime: Option<&Arc<Runtime>>) {
        if let Some(runtime) = runtime {
            self.runtimes.insert(hash.clone(), runtime.clone());
        }
    }

    fn new_version(&mut self) -> Name {
        self.versions_issued += 1;
        self.versions_issued.to_string().into()
    }

    fn store_daemon(&mut self, client: &mut Client<'_, '_>, mut daemon: Daemon) {
        daemon.meta.version = self.new_version();
        client.store(Object::Daemon(daemon.into()));
    }

    fn store_revision(&mut self, client: &mut Client<'_, '_>, mut revision: Revision) {
        revision.meta.version = self.new_version();
        client.store(Object::Revision(revision.into()));
    }

    pub(crate) fn write(
        &mut self,
        client: &mut Client<'_, '_>,
        write: &Write,
    ) -> Result<Option<FollowUp>, Refusal> {
        let api = &client.ctx.api;
        let daemon = api.cluster.daemon(&write.key()).filter(|own| own.meta.uid == write.uid);
        let daemon = daemon.map(|daemon| Daemon::clone(daemon)).ok_or(GONE);
        let revision = api.revision(&write.namespace, &write.name);
        let revision =
            revision.filter(|own| own.meta.uid == write.uid).map(Arc::unwrap_or_clone).ok_or(GONE);
        let with_hash = |daemon: Daemon, hash: &Name| {
            (daemon.template.hash == *hash).then_some(daemon).ok_or("its template has changed")
        };
        match &write.edit {
            Edit::CreateRevision { name, hash } => {
                self.create_revision(client, &with_hash(daemon?, hash)?, name)
            }
            Edit::RollBack { from_hash, to } => {
                let mut daemon = with_hash(daemon?, from_hash)?;
                let to = api.revision(&write.namespace, to).ok_or(GONE)?;
                daemon.template = to.template.clone();
                daemon.selector = to.selector.clone();
                daemon.meta.generation += 1;
                self.store_daemon(client, daemon);
            }
            Edit::WriteDefaults { .. } => {
                let mut daemon = daemon?;
                daemon.lacks_defaults = false;
                self.store_daemon(client, daemon);
            }
            Edit::ClearSwitches => {
                let mut daemon = daemon?;
                daemon.switches.canary_paused = None;
                daemon.switches.canary_unpaused = false;
                daemon.switches.speak_of_a_canary = false;
                self.store_daemon(client, daemon);
            }
            Edit::DaemonStatus(status) => {
                let mut daemon = daemon?;
                let has_other_active = daemon.status.active != status.active;
                daemon.status.clone_from(status);
                let Context { api, recorder, now, .. } = &mut *client.ctx;
                if let Some(error) = daemon.status.conditions.holding(Condition::ERROR) {
                    recorder.notes.add(format!("Daemon {}: {}.", write.key(), error.message));
                }
                recorder.rollouts.status_written(api, &daemon, has_other_active, *now);
                self.store_daemon(client, daemon);
                return Ok(has_other_active.then_some(FollowUp::ActiveRevisionChanged));
            }
            Edit::RevisionStatus(status) => {
                let mut revision = revision?;
                if revision.meta.version != write.version {
                    return Err("it has changed");
                }
                revision.status.clone_from(status);
                self.store_revision(client, revision);
            }
            Edit::CopySelector { daemon } => {
                let mut revision = revision?;
                let key = format!("{}/{daemon}", write.namespace);
                revision.selector = api.cluster.daemon(&key).ok_or(GONE)?.selector.clone();
                self.store_revision(client, revision);
            }
            Edit::DeleteRevision => {
                return Ok(Some(FollowUp::DeleteRevision(ObjectKey::Revision(
                    revision?.meta.key(),
                ))));
            }
            Edit::SettingStatus(error) => {
                let Some(Object::Setting(mut setting)) =
                    api.cluster.get(&ObjectKey::Setting(write.key()))
                else {
                    return Err(GONE);
                };
                if !error.is_empty() {
                    let note = format!("Setting {} was not applied: {error}.", write.key());
                    client.ctx.recorder.notes.add(note);
                }
                Arc::make_mut(&mut setting).status = Some(error.clone());
                client.store(Object::Setting(setting));
            }
            Edit::DropCanaryLabel => client.update_pod(&write.uid, |pod| {
                pod.labels = pod.labels.with(|labels| labels.remove(CANARY_LABEL))
            }),
            _ => {}
        }
        Ok(None)
    }

    fn create_revision(&mut self, client: &mut Client<'_, '_>, daemon: &Daemon, name: &Name) {
        if client.ctx.api.revision(&daemon.meta.namespace, name).is_some() {
            return;
        }
        let mut revision = Revision::default();
        revision.meta = daemon.meta.clone();
        revision.meta.name = name.clone();
        revision.meta.uid = client.ctx.api.new_uid();
        revision.meta.created = Some(client.ctx.wall_time());
        revision.meta.generation = 1;
        revision.daemon = daemon.meta.name.clone();
        revision.owner = Some(daemon.meta.uid.clone());
        revision.hash = daemon.template.hash.clone();
        revision.template = daemon.template.clone();
        revision.selector = daemon.selector.clone();
        self.store_revision(client, revision);
    }

    /// `None` if the pod exists already.
    pub(crate) fn new_pod(
        &mut self,
        ctx: &mut Context<'_>,
        new: &NewPod,
    ) -> Result<Option<DaemonPod>, Refusal> {
        let revision = ctx.api.revision(&new.namespace, &new.revision).ok_or(GONE)?;
        let node = ctx.api.cluster.node_id(&new.node).ok_or("the node is gone")?;
        if self.pods.get(&new.pod()).is_some_and(|uid| ctx.api.cluster.pod(uid).is_some()) {
            return Ok(None);
        }
        let runtime = self.runtimes.get(&revision.template.hash).cloned().unwrap_or_default();
        let record = |pod| PodRecord::new(pod, runtime, None, ManagedBy::Nothing);
        let mut pod = ctx.pod_from(&new.model(&revision.template), new.name.clone());
        self.pods.insert(new.pod(), pod.uid.clone());
        if !new.is_bound {
            let pin = NodeTerm::naming(new.node.clone());
            pod.shape = pod.shape.with_node_rules(|rules| {
                for term in rules.required.get_or_insert_with(|| vec![NodeTerm::default()]) {
                    term.name = pin.name.clone();
                }
            });
            return Ok(Some(DaemonPod::Pinned(record(pod), node)));
        }
        pod.node = Some(new.node.clone());
        let cluster = &ctx.api.cluster;
        if cluster.node_at(node).is_some_and(|view| Probe::new(cluster, &pod).fits(view)) {
            return Ok(Some(DaemonPod::Bound(record(pod), node)));
        }
        pod.phase = PodPhase::Failed;
        Ok(Some(DaemonPod::Rejected(record(pod))))
    }

    /// What `ebbtide rollout` does.
    pub(crate) fn command(
        &mut self,
        client: &mut Client<'_, '_>,
        key: &Name,
        verb: Verb,
    ) -> Result<(), Refusal> {
        let api = &client.ctx.api;
        let mut daemon = Daemon::clone(api.cluster.daemon(key).ok_or("it does not exist")?);
        verb.objection(&daemon).map_or(Ok(()), Err)?;
        if let (Verb::Fail, Some(canary)) = (verb, &daemon.status.canary) {
            let revision = api.revision(&daemon.meta.namespace, canary).ok_or(GONE)?;
            let mut revision = Arc::unwrap_or_clone(revision);
            revision.status = Verb::failed_status(&revision, client.ctx.wall_time());
            self.store_revision(client, revision);
        } else {
            daemon.switches = verb.switches(&daemon);
            self.store_daemon(client, daemon);
        }
        Ok(())
    }
}
