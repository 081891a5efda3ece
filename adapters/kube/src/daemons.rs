//! Writes to daemons, their revisions and their pods. Each is safe to repeat.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ebbtide_engine::model::{CANARY_LABEL, DAEMON_LABEL, Object, REVISION_LABEL, Uid};
use ebbtide_engine::{Edit, Eviction, NewPod, Write};
use ebbtide_formats::input::Document;
use ebbtide_formats::manifests::{
    cleared_switches, daemon_status_body, defaults_patch, mirror_body, pod_body, revision_body,
    revision_status_body, setting_status_body, trial_pod_body,
};
use ebbtide_remote::{Effect, Fault, lock, retry};
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::api::parse;
use crate::objects::if_uid_is;
use crate::{Api, Kind};

/// Only a few revisions make pods at any time.
const MAX_KEPT_REVISIONS: usize = 64;

#[derive(Clone)]
pub struct Daemons {
    api: Api,
    /// A revision's template never changes.
    revisions: Arc<Mutex<BTreeMap<Uid, Arc<Value>>>>,
}

/// The object changed first. The engine will see that change, and decide again.
fn outdated(what: &str) -> Fault {
    Fault::new(Effect::Deferred, what)
}

fn defer_if_gone(fault: Fault) -> Fault {
    if fault.status == Some(404) { outdated("the object has changed") } else { fault }
}

fn ignore_status(status: u16, result: Result<(), Fault>) -> Result<(), Fault> {
    result.or_else(|fault| if fault.status == Some(status) { Ok(()) } else { Err(fault) })
}

impl Daemons {
    pub fn new(api: Api) -> Self {
        Self { api, revisions: Arc::default() }
    }

    async fn fetch(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Fault> {
        let object = self.api.fetch(kind, namespace, name).await?;
        object.ok_or_else(|| outdated("the object is gone"))
    }

    async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), Fault> {
        self.api.create(kind, namespace, &PostParams::default(), object).await
    }

    async fn patch(&self, kind: Kind, write: &Write, patch: &Value) -> Result<(), Fault> {
        self.api
            .patch(kind, Some(&write.namespace), &write.name, patch)
            .await
            .map_err(defer_if_gone)
    }

    async fn body_of(&self, pod: &NewPod) -> Result<Value, Fault> {
        if let Some(revision) = lock(&self.revisions).get(&pod.revision_uid) {
            return Ok(pod_body(revision, pod));
        }
        let revision = self.fetch(Kind::REVISION, &pod.namespace, &pod.revision).await?;
        if revision["metadata"]["uid"] != pod.revision_uid.to_string() {
            return Err(outdated("its revision is gone"));
        }
        let body = pod_body(&revision, pod);
        let mut kept = lock(&self.revisions);
        if kept.len() >= MAX_KEPT_REVISIONS {
            kept.clear();
        }
        kept.insert(pod.revision_uid.clone(), Arc::new(revision));
        Ok(body)
    }

    pub async fn create_pod(&self, pod: &NewPod) -> Result<(), Fault> {
        let mut body = self.body_of(pod).await?;
        match retry(|| self.create(Kind::POD, &pod.namespace, &body)).await {
            Err(fault) if fault.status == Some(409) => {}
            result => return result,
        }
        let holder = self.fetch(Kind::POD, &pod.namespace, &pod.name).await?;
        if holder["metadata"]["labels"][REVISION_LABEL] == *pod.revision
            && holder["metadata"]["labels"][DAEMON_LABEL] == *pod.daemon
        {
            return Ok(());
        }
        // Someone has taken an earlier pod out of the daemon, by its labels.
        body["metadata"]["name"] = Value::Null;
        self.create(Kind::POD, &pod.namespace, &body).await
    }

    /// Whether the API server would take the pod, once the one that it replaces has gone.
    async fn dry_run_pod(&self, namespace: &str, body: &Value) -> Result<(), Fault> {
        let params = PostParams { dry_run: true, field_manager: None };
        match self.api.create(Kind::POD, namespace, &params, body).await {
            Err(fault) if fault.to_string().contains("exceeded quota") => Ok(()),
            result => ignore_status(409, result).map_err(Fault::of_a_read),
        }
    }

    pub async fn delete_pod(&self, pod: &Eviction) -> Result<(), Fault> {
        if let Some(successor) = &pod.successor {
            self.dry_run_pod(&pod.namespace, &self.body_of(successor).await?).await?;
        }
        // An earlier try may have deleted the pod. After `Deferred`, the engine would assume that the
        // pod stays, and spend its budget again.
        let result = retry(|| self.api.delete_pod(pod)).await;
        result.map_err(|fault| {
            if fault.effect == Effect::Refused { fault } else { Fault::new(Effect::Unknown, fault) }
        })
    }

    /// The daemon as it is now, if it is the one meant, and if its template has `hash`.
    async fn daemon(&self, write: &Write, hash: Option<&str>) -> Result<(Value, String), Fault> {
        let raw = self.fetch(Kind::DAEMON, &write.namespace, &write.name).await?;
        match Kind::DAEMON.read(&raw)? {
            Object::Daemon(daemon)
                if daemon.meta.uid == write.uid
                    && hash.is_none_or(|hash| daemon.template.hash == hash) =>
            {
                Ok((raw, daemon.template.hash.to_string()))
            }
            _ => Err(outdated("the daemon has changed")),
        }
    }

    /// Several edits to one daemon can be under way, so a conflict is tried again.
    async fn edit_daemon<F>(
        &self,
        write: &Write,
        hash: Option<&str>,
        patch: impl Fn(Value) -> F,
    ) -> Result<(), Fault>
    where
        F: Future<Output = Result<Value, Fault>>,
    {
        let attempt = || async {
            let (daemon, _) = match self.daemon(write, hash).await {
                Ok(daemon) => daemon,
                Err(fault) => return Ok(Err(fault)),
            };
            let version = daemon["metadata"]["resourceVersion"].clone();
            let mut patch = patch(daemon).await?;
            patch["metadata"]["resourceVersion"] = version;
            self.patch(Kind::DAEMON, write, &patch).await.map(Ok)
        };
        retry(attempt).await?
    }

    pub async fn write(&self, write: &Write) -> Result<(), Fault> {
        let namespace = &write.namespace;
        let uid = write.uid.to_string();
        let set_status = async |kind, meta: Value, status: Value| {
            let patch = json!({"metadata": meta, "status": status});
            self.api.patch_status(kind, namespace, &write.name, &patch).await.map_err(defer_if_gone)
        };
        match &write.edit {
            Edit::CreateRevision { name, hash } => {
                let (daemon, _) = self.daemon(write, Some(hash)).await?;
                self.dry_run_pod(namespace, &trial_pod_body(&daemon)).await?;
                let body = revision_body(&daemon, name, hash);
                ignore_status(409, self.create(Kind::REVISION, namespace, &body).await)
            }
            Edit::RollBack { from_hash, to } => {
                let revision = self.fetch(Kind::REVISION, namespace, to).await?;
                let patch = async |daemon: Value| {
                    let to_match =
                        |key: &str| replacing(&daemon["spec"][key], &revision["spec"][key]);
                    Ok(
                        json!({"spec": {"template": to_match("template"), "selector": to_match("selector")}}),
                    )
                };
                self.edit_daemon(write, Some(from_hash), patch).await
            }
            Edit::WriteDefaults { is_manual } => {
                let patch = async |daemon: Value| {
                    let spec = Document::new("spec", parse(&daemon["spec"].to_string())?);
                    Ok(json!({"spec": defaults_patch(spec.root(), *is_manual)}))
                };
                self.edit_daemon(write, None, patch).await
            }
            // The resourceVersion keeps this from clearing a pause that came later, with a new template.
            Edit::ClearSwitches => {
                let meta =
                    json!({"resourceVersion": write.version, "annotations": cleared_switches()});
                self.patch(Kind::DAEMON, write, &json!({"metadata": meta})).await
            }
            Edit::Mirror => self.mirror(write).await,
            Edit::DaemonStatus(status) => {
                set_status(Kind::DAEMON, json!({"uid": uid}), daemon_status_body(status)).await
            }
            Edit::RevisionStatus(status) => {
                set_status(
                    Kind::REVISION,
                    json!({"resourceVersion": write.version}),
                    revision_status_body(status),
                )
                .await
            }
            Edit::SettingStatus(error) => {
                set_status(Kind::SETTING, json!({"uid": uid}), setting_status_body(error)).await
            }
            Edit::CopySelector { daemon } => {
                let daemon = self.fetch(Kind::DAEMON, namespace, daemon).await?;
                let revision = self.fetch(Kind::REVISION, namespace, &write.name).await?;
                let is_its_own = matches!(
                    (Kind::DAEMON.read(&daemon)?, Kind::REVISION.read(&revision)?),
                    (Object::Daemon(daemon), Object::Revision(revision)) if revision.has_template_of(&daemon)
                );
                is_its_own.then_some(()).ok_or_else(|| outdated("the daemon has changed"))?;
                let selector =
                    replacing(&revision["spec"]["selector"], &daemon["spec"]["selector"]);
                self.patch(
                    Kind::REVISION,
                    write,
                    &json!({"metadata": {"uid": uid}, "spec": {"selector": selector}}),
                )
                .await
            }
            Edit::DeleteRevision => {
                let revisions = self.api.dynamic(Kind::REVISION, Some(namespace));
                let result =
                    self.api.write(revisions.delete(&write.name, &if_uid_is(&write.uid))).await;
                ignore_status(409, ignore_status(404, result))
            }
            Edit::DropCanaryLabel => {
                self.patch(
                    Kind::POD,
                    write,
                    &json!({"metadata": {"uid": uid, "labels": {CANARY_LABEL: null}}}),
                )
                .await
            }
            _ => Err(Fault::refused("this process cannot make that change")),
        }
    }

    /// A PodTemplate of that name which is not the daemon's is left alone.
    async fn mirror(&self, write: &Write) -> Result<(), Fault> {
        let (daemon, hash) = self.daemon(write, None).await?;
        let mut body = mirror_body(&daemon, &hash);
        match self.api.fetch(Kind::POD_TEMPLATE, &write.namespace, &write.name).await? {
            None => self.create(Kind::POD_TEMPLATE, &write.namespace, &body).await,
            Some(old) if old["metadata"]["ownerReferences"][0]["uid"] == write.uid.to_string() => {
                body["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
                let templates = Kind::POD_TEMPLATE.requests(Some(&write.namespace));
                let request =
                    templates.replace(&write.name, &PostParams::default(), body.to_string().into());
                self.api.write(self.api.raw(request)).await
            }
            Some(_) => Err(Fault::refused("a PodTemplate of its name belongs to something else")),
        }
    }
}

/// The merge patch that turns `old` into `new`.
fn replacing(old: &Value, new: &Value) -> Value {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let of = |map: &serde_json::Map<_, _>, key| map.get(key).cloned().unwrap_or_default();
    old.keys()
        .chain(new.keys())
        .map(|key| (key.clone(), replacing(&of(old, key), &of(new, key))))
        .collect()
}
