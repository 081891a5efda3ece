//! The three resources. What an API server would store but no controller could follow becomes the
//! object's `fault`, and is no error here.

use std::sync::Arc;

use ebbtide_engine::model::{DAEMON_LABEL, Daemon, DaemonSetting, DaemonTemplate, Meta, Name};
use ebbtide_engine::model::{Revision, Switches};

use super::overrides::{read_containers, read_override};
use super::status::{read_daemon_status, read_revision_status};
use super::strategy::{lacks_defaults, read_strategy};
use super::{CANARY_PAUSED, CANARY_PAUSED_REASON, CANARY_SWITCHES, CANARY_UNPAUSED, CANARY_VALID};
use super::{CSI_DRIVER, FROZEN, PAUSED, PREDECESSOR, TEMPLATE_HASH};
use crate::crds::{canonical_template, md5_hex};
use crate::input::{BadInput, Field};
use crate::manifests::metadata::{self, optional_name, read_labels, text_or_empty};
use crate::manifests::requests::read_requests_beside_containers;
use crate::manifests::rules::read_needs;
use crate::manifests::selectors::{read_node_selector, read_selector};

const LONGEST_LABEL: usize = 63;

/// Keeps the first fault, and gives a default in place of what could not be read.
#[derive(Default)]
struct Faults(Option<Name>);

impl Faults {
    fn take<T: Default>(&mut self, read: Result<T, BadInput>) -> T {
        read.unwrap_or_else(|fault| {
            self.0.get_or_insert_with(|| fault.cause().into());
            T::default()
        })
    }
}

fn read_meta(object: Field<'_>) -> Result<Meta, BadInput> {
    let (field, mut meta) = (object.get("metadata").map()?, Meta::default());
    (meta.namespace, meta.name) = (metadata::namespace(field)?, field.get("name").name()?.into());
    meta.uid = metadata::uid(field, &meta.key())?;
    meta.version = text_or_empty(field.get("resourceVersion"))?.into();
    meta.generation = field.get("generation").or(1, |f| f.integer(0..=u64::MAX))?;
    meta.created = metadata::time(field.get("creationTimestamp"))?;
    meta.terminating = field.get("deletionTimestamp").is_present();
    meta.labels = read_labels(field.get("labels"))?;
    Ok(meta)
}

fn read_template(field: Field<'_>, namespace: &Name) -> Result<Arc<DaemonTemplate>, BadInput> {
    let (spec, mut template) = (field.map()?.get("spec").map()?, DaemonTemplate::default());
    let first = spec.get("containers").items()?.next();
    let first = first.ok_or_else(|| spec.get("containers").expected("at least one container"))?;
    template.hash = md5_hex(&canonical_template(field)?).into();
    template.image = text_or_empty(first.get("image"))?.into();
    template.pod.namespace = namespace.clone();
    read_needs(&mut template.pod, field, true)?;
    template.pod.tolerate_as_daemon();
    template.containers = read_containers(spec)?;
    (template.beside_containers, template.least) = read_requests_beside_containers(spec)?;
    Ok(Arc::new(template))
}

fn read_switches(annotations: Field<'_>) -> Result<Switches, BadInput> {
    let (name, is_on) =
        (|key| optional_name(annotations.get(key)), |key| annotations.get(key).is("true"));
    let mut switches = Switches::default();
    let reason = name(CANARY_PAUSED_REASON)?.unwrap_or_else(|| "Unknown".into());
    switches.canary_paused = is_on(CANARY_PAUSED).then_some(reason);
    switches.canary_unpaused = is_on(CANARY_UNPAUSED);
    switches.speak_of_a_canary =
        CANARY_SWITCHES.iter().any(|key| annotations.get(key).is_present());
    (switches.paused, switches.frozen) = (is_on(PAUSED), is_on(FROZEN));
    (switches.valid, switches.predecessor) = (name(CANARY_VALID)?, name(PREDECESSOR)?);
    Ok(switches)
}

/// The driver's name becomes part of a taint's key.
fn read_driver(field: Field<'_>) -> Result<Name, BadInput> {
    field.parse("the name of a CSI driver, such as ebs.csi.aws.com", |name| {
        let is_plain = |c: char| c.is_ascii_alphanumeric();
        let is_name = name.len() <= LONGEST_LABEL
            && name.starts_with(is_plain)
            && name.ends_with(is_plain)
            && name.chars().all(|c| is_plain(c) || "-_.".contains(c));
        is_name.then(|| name.into())
    })
}

pub(crate) fn read_daemon(object: Field<'_>) -> Result<Daemon, BadInput> {
    let (spec, mut faults, mut daemon) = (object.get("spec"), Faults::default(), Daemon::default());
    let annotations = object.get("metadata").get("annotations").map()?;
    daemon.meta = read_meta(object)?;
    if daemon.meta.name.len() > LONGEST_LABEL {
        let name = object.get("metadata").get("name");
        faults.take::<()>(Err(
            name.expected("at most 63 characters, since its pods have it as a label")
        ));
    }
    daemon.switches = read_switches(annotations)?;
    daemon.switches.csi_driver = faults.take(annotations.get(CSI_DRIVER).optional(read_driver));
    daemon.template = faults.take(read_template(spec.get("template"), &daemon.meta.namespace));
    daemon.selector = faults.take(read_node_selector(spec.get("selector")));
    daemon.strategy = faults.take(read_strategy(spec.get("strategy")));
    (daemon.fault, daemon.lacks_defaults) = (faults.0, lacks_defaults(spec));
    daemon.status = read_daemon_status(object.get("status"))?;
    Ok(daemon)
}

pub(crate) fn read_revision(object: Field<'_>) -> Result<Revision, BadInput> {
    let (meta, spec) = (object.get("metadata"), object.get("spec").map()?);
    let mut revision = Revision::default();
    revision.meta = read_meta(object)?;
    let owner =
        meta.get("ownerReferences").items()?.find(|o| o.get("kind").is("ExtendedDaemonSet"));
    let labelled = revision.meta.labels.get(DAEMON_LABEL).cloned();
    let owner_name = owner.map(|owner| optional_name(owner.get("name"))).transpose()?.flatten();
    revision.daemon = labelled.or(owner_name).unwrap_or_default();
    if let Some(owner) = owner.filter(|_| metadata::is_stored(meta)) {
        revision.owner = optional_name(owner.get("uid"))?.map(|uid| (*uid).into());
    }
    revision.template = read_template(spec.get("template"), &revision.meta.namespace)?;
    revision.hash = optional_name(spec.get("templateGeneration"))?
        .or(optional_name(meta.get("annotations").get(TEMPLATE_HASH))?)
        .unwrap_or_else(|| revision.template.hash.clone());
    revision.selector = read_selector(spec.get("selector"))?;
    revision.status = read_revision_status(object.get("status"))?;
    Ok(revision)
}

pub(crate) fn read_setting(object: Field<'_>) -> Result<DaemonSetting, BadInput> {
    let (spec, status) = (object.get("spec").map()?, object.get("status").map()?);
    let (mut faults, mut setting) = (Faults::default(), DaemonSetting::default());
    setting.meta = read_meta(object)?;
    setting.daemon = text_or_empty(spec.get("reference").get("name"))?.into();
    faults.0 = setting.daemon.is_empty().then(|| "missing reference in spec".into());
    setting.selector = faults.take(read_node_selector(spec.get("nodeSelector")));
    let containers = spec.get("containers").each(|container| {
        Ok((container.get("name").name()?.into(), read_override(container.get("resources"))?))
    });
    setting.containers = faults.take(containers).into_iter().collect();
    setting.fault = faults.0;
    setting.status = match status.get("status").is("valid") {
        true => Some(Name::default()),
        false => optional_name(status.get("error"))?,
    };
    Ok(setting)
}
