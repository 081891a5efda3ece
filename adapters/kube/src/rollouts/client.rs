//! One connection to a cluster. Its calls block.

use std::path::PathBuf;
use std::sync::Arc;

use ebbtide_engine::model::{DAEMON_LABEL, Daemon, Name, Object, Revision};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::manifests::{Verb, revision_status_body};
use ebbtide_remote::{Fault, Permit, retry, wall_time};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::rollouts::table::{Table, daemon_row, pod_row, revision_row};
use crate::{Api, Kind};

/// These mean the same as `kubectl`'s flags.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodChoice {
    All,
    Canary,
    NotReady,
}

pub struct Client {
    runtime: Runtime,
    api: Api,
    namespace: String,
}

impl Client {
    pub fn connect(target: &Target) -> Result<Self, BadInput> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| BadInput::new("this process", error))?;
        let permit = Permit::default();
        permit.grant();
        let api = runtime.block_on(Api::of_user(
            target.kubeconfig.as_deref(),
            target.context.clone(),
            permit,
        ))?;
        let namespace = target.namespace.clone().unwrap_or_else(|| api.namespace().to_owned());
        Ok(Self { runtime, api, namespace })
    }

    pub(crate) fn place(&self, name: &str) -> String {
        format!("ExtendedDaemonSet {} in namespace {}", quoted(name), quoted(&self.namespace))
    }

    fn failed(&self, fault: Fault) -> BadInput {
        let advice = "install the CRDs, which `ebbtide rollout crds` prints";
        let fault = if fault.status == Some(404) {
            Fault::refused("it has no ExtendedDaemonSets").with_advice(advice)
        } else {
            fault
        };
        BadInput::new(format_args!("the cluster at {}", self.api.url()), fault)
    }

    fn list(
        &self,
        kind: Kind,
        is_everywhere: bool,
        daemon: Option<&str>,
    ) -> Result<Vec<Object>, Fault> {
        let labels = daemon.map(|name| format!("{DAEMON_LABEL}={name}")).unwrap_or_default();
        self.runtime.block_on(self.api.list(
            kind,
            (!is_everywhere).then_some(&self.namespace),
            &labels,
        ))
    }

    fn fetch(&self, kind: Kind, name: &str) -> Result<Option<Value>, Fault> {
        self.runtime.block_on(self.api.fetch(kind, &self.namespace, name))
    }

    /// The outer error may be temporary. The inner one means that the daemon does not exist.
    pub(crate) fn try_daemon(&self, name: &str) -> Result<Result<Arc<Daemon>, BadInput>, Fault> {
        Ok(
            match self.fetch(Kind::DAEMON, name)?.map(|raw| Kind::DAEMON.read(&raw)).transpose()? {
                Some(Object::Daemon(daemon)) => Ok(daemon),
                _ => Err(BadInput::new(
                    self.place(name),
                    "does not exist; `ebbtide rollout get -A` lists those that do",
                )),
            },
        )
    }

    pub(crate) fn daemon(&self, name: &str) -> Result<Arc<Daemon>, BadInput> {
        self.try_daemon(name).map_err(|fault| self.failed(fault))?
    }

    pub(crate) fn revisions_of(
        &self,
        daemon: Option<&str>,
        is_everywhere: bool,
    ) -> Result<Vec<Arc<Revision>>, Fault> {
        let objects = self.list(Kind::REVISION, is_everywhere, daemon)?.into_iter();
        Ok(objects
            .filter_map(
                |object| {
                    if let Object::Revision(revision) = object { Some(revision) } else { None }
                },
            )
            .collect())
    }

    pub fn daemons(&self, name: Option<&str>, is_everywhere: bool) -> Result<Table, BadInput> {
        if let (Some(name), false) = (name, is_everywhere) {
            return Ok(Table(vec![daemon_row(&*self.daemon(name)?)]));
        }
        let objects =
            self.list(Kind::DAEMON, is_everywhere, None).map_err(|fault| self.failed(fault))?;
        let rows = objects.iter().filter_map(|object| match object {
            Object::Daemon(daemon) if name.is_none_or(|name| daemon.meta.name == name) => {
                Some(daemon_row(daemon))
            }
            _ => None,
        });
        Ok(Table(rows.collect()))
    }

    /// `name` is a daemon's, or a revision's own.
    pub fn revisions(&self, name: Option<&str>, is_everywhere: bool) -> Result<Table, BadInput> {
        let all = self.revisions_of(None, is_everywhere).map_err(|fault| self.failed(fault))?;
        let named =
            all.iter().filter(|r| name.is_none_or(|name| r.daemon == name || r.meta.name == name));
        Ok(Table(named.map(|revision| revision_row(revision)).collect()))
    }

    fn canary_of<'a>(&self, daemon: &'a Daemon) -> Result<&'a Name, BadInput> {
        daemon
            .status
            .canary
            .as_ref()
            .ok_or_else(|| BadInput::new(self.place(&daemon.meta.name), "it has no canary running"))
    }

    pub fn pods(&self, name: &str, choice: PodChoice) -> Result<Table, BadInput> {
        let daemon = self.daemon(name)?;
        let canary = (choice == PodChoice::Canary).then(|| self.canary_of(&daemon)).transpose()?;
        let objects = self
            .list(Kind::POD, false, Some(&daemon.meta.name))
            .map_err(|fault| self.failed(fault))?;
        let pods = objects
            .iter()
            .filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None });
        let chosen = pods.filter(|pod| match choice {
            PodChoice::All => true,
            PodChoice::Canary => pod.owner.as_ref().map(|owner| &owner.name) == canary,
            PodChoice::NotReady => !pod.ready,
        });
        Ok(Table(chosen.map(|pod| pod_row(pod)).collect()))
    }

    /// From the active revision's template to the canary's, as a unified diff.
    pub fn diff(&self, name: &str) -> Result<String, BadInput> {
        let daemon = self.daemon(name)?;
        let names = [&daemon.status.active.clone().unwrap_or_default(), self.canary_of(&daemon)?];
        let [active, canary] = names.map(|name| {
            let revision = self.fetch(Kind::REVISION, name).map_err(|fault| self.failed(fault))?;
            let revision = revision.ok_or_else(|| {
                BadInput::new(
                    self.place(&daemon.meta.name),
                    format_args!("its revision {name} is gone"),
                )
            })?;
            Ok::<_, BadInput>(format!("{:#}\n", revision["spec"]["template"]))
        });
        let (active, canary) = (active?, canary?);
        Ok(similar::TextDiff::from_lines(&active, &canary)
            .unified_diff()
            .header(names[0], names[1])
            .to_string())
    }

    /// Each write names the resourceVersion that was read, so it never affects a later canary.
    pub fn command(&self, name: &str, verb: Verb) -> Result<(), BadInput> {
        let Self { api, namespace, .. } = self;
        let read = async |kind: Kind, name: &str| {
            api.fetch(kind, namespace, name).await?.map(|raw| kind.read(&raw)).transpose()
        };
        let attempt = || async {
            let Some(Object::Daemon(daemon)) = read(Kind::DAEMON, name).await? else {
                return Ok(Err("does not exist"));
            };
            if let Some(objection) = verb.objection(&daemon) {
                return Ok(Err(objection));
            }
            let (Verb::Fail, Some(canary)) = (verb, &daemon.status.canary) else {
                let meta = json!({"resourceVersion": daemon.meta.version, "annotations": verb.annotations(&daemon)});
                return api
                    .patch(Kind::DAEMON, Some(namespace), name, &json!({"metadata": meta}))
                    .await
                    .map(Ok);
            };
            let Some(Object::Revision(revision)) = read(Kind::REVISION, canary).await? else {
                return Ok(Err("its canary is gone"));
            };
            let status = revision_status_body(&Verb::failed_status(&revision, wall_time()));
            let patch =
                json!({"metadata": {"resourceVersion": revision.meta.version}, "status": status});
            api.patch_status(Kind::REVISION, namespace, canary, &patch).await.map(Ok)
        };
        let done = self.runtime.block_on(retry(attempt)).map_err(|fault| self.failed(fault))?;
        done.map_err(|objection| BadInput::new(self.place(name), objection))
    }
}
