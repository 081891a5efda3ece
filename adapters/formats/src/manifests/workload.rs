//! The objects that make pods: Deployments, StatefulSets, DaemonSets and Jobs.

use std::sync::Arc;

use ebbtide_engine::model::{Allowance, ClaimSpec, DaemonSet, Name, Object, Owner, Shared};

use crate::input::{BadInput, Field};
use crate::manifests::disruption::read_allowance;
use crate::manifests::metadata;
use crate::manifests::pod::{PodManifest, read_duration_annotation, read_pod_template};
use crate::manifests::storage::read_claim_spec;
use crate::traces::MAX_REPLICAS;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workload {
    pub namespace: Name,
    pub name: Name,
    /// For example, the Deployment that owns a ReplicaSet.
    pub owner: Option<Owner>,
    pub template: PodManifest,
    pub controls: Controls,
    /// `None` leaves running pods alone when the template changes.
    pub rollout: Option<Rollout>,
    /// A StatefulSet's `volumeClaimTemplates`, by name.
    pub claim_templates: Vec<(Name, Shared<ClaimSpec>)>,
    /// Settings in use that the fields above do not carry.
    pub unmodelled: Vec<Name>,
}

impl Workload {
    /// The engine takes only DaemonSets, which tell what a new node will get.
    pub fn object(&self) -> Option<Object> {
        let set = || Object::DaemonSet(DaemonSet::new(&self.name, &self.template.pod).into());
        (self.controls == Controls::DaemonSet).then(set)
    }
}

/// Which pods a workload wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Controls {
    /// A Deployment or ReplicaSet.
    #[non_exhaustive]
    Replicas { replicas: u32 },
    #[non_exhaustive]
    StatefulSet { replicas: u32, in_order: bool },
    #[default]
    DaemonSet,
    /// `completions` are those still to do.
    #[non_exhaustive]
    Job { parallelism: u32, completions: u32, retries: Option<u32> },
}

impl Controls {
    pub fn replicas(replicas: u32) -> Self {
        Self::Replicas { replicas }
    }

    /// The desired replicas of a workload that can be scaled.
    pub fn scale(&mut self) -> Option<&mut u32> {
        match self {
            Self::Replicas { replicas } | Self::StatefulSet { replicas, .. } => Some(replicas),
            _ => None,
        }
    }

    /// A StatefulSet with `podManagementPolicy: Parallel`.
    pub fn stateful_set(replicas: u32) -> Self {
        Self::StatefulSet { replicas, in_order: false }
    }
}

/// How pods are replaced when the template changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rollout {
    pub max_surge: Allowance,
    pub max_unavailable: Allowance,
    /// Every old pod must be gone before a new one is made.
    pub recreate: bool,
}

pub(crate) fn read_workload(kind: &str, object: Field<'_>) -> Result<Workload, BadInput> {
    let (meta, spec) = (object.get("metadata").map()?, object.get("spec").map()?);
    if !spec.get("template").is_present() {
        return Err(spec.get("template").expected("a pod template"));
    }
    let namespace = metadata::namespace(meta)?;
    let mut template = read_pod_template(spec.get("template"))?;
    template.pod.namespace = namespace.clone();
    if template.runtime.duration.is_none() {
        Arc::make_mut(&mut template.runtime).duration = read_duration_annotation(meta)?;
    }
    let replicas = spec.get("replicas").or(1, count)?;
    let (one, quarter) = (Allowance::Count(1), Allowance::Percent(25));
    let one_by_one = || read_rollout(spec.get("updateStrategy"), Allowance::Count(0), one);
    let (controls, rollout) = match kind {
        "Deployment" => {
            (Controls::Replicas { replicas }, read_rollout(spec.get("strategy"), quarter, quarter)?)
        }
        "StatefulSet" => {
            let policies = [("OrderedReady", true), ("Parallel", false)];
            let in_order = spec.get("podManagementPolicy").or(true, |f| f.choice(&policies))?;
            (Controls::StatefulSet { replicas, in_order }, one_by_one()?)
        }
        "DaemonSet" => (Controls::DaemonSet, one_by_one()?),
        "Job" => (read_job(spec, object.get("status").map()?)?, None),
        _ => (Controls::Replicas { replicas }, None),
    };
    Ok(Workload {
        namespace,
        name: meta.get("name").name()?.into(),
        owner: metadata::owner(meta)?,
        template,
        controls,
        rollout,
        claim_templates: spec.get("volumeClaimTemplates").each(|claim| {
            Ok((
                claim.map()?.get("metadata").get("name").name()?.into(),
                read_claim_spec(claim)?.into(),
            ))
        })?,
        unmodelled: unmodelled(spec),
    })
}

fn unmodelled(spec: Field<'_>) -> Vec<Name> {
    let rolling = spec.get("updateStrategy").get("rollingUpdate");
    let places = [
        (
            spec,
            &["activeDeadlineSeconds", "backoffLimitPerIndex", "minReadySeconds", "ordinals"][..],
        ),
        (spec, &["paused", "podFailurePolicy", "successPolicy"]),
        (spec.get("template").get("spec"), &["activeDeadlineSeconds"]),
        (rolling, &["maxSurge", "partition"]),
    ];
    let in_use = |field: Field<'_>| {
        field.is_present() && !["0", "0%", "false"].iter().any(|off| field.is(off))
    };
    let keys = places
        .into_iter()
        .flat_map(|(map, keys)| keys.iter().filter(move |key| in_use(map.get(key))));
    keys.map(|&key| key.into()).collect()
}

fn count(field: Field<'_>) -> Result<u32, BadInput> {
    field.integer(0..=MAX_REPLICAS)
}

fn read_job(spec: Field<'_>, status: Field<'_>) -> Result<Controls, BadInput> {
    let parallelism = spec.get("parallelism").or(1, count)?;
    let completions = spec.get("completions").or(parallelism, count)?;
    let mut idle = spec.get("suspend").or(false, Field::flag)?;
    for end in ["Complete", "Failed"] {
        idle |= metadata::condition(status, end)?.is_some_and(metadata::is_true);
    }
    let done = if idle { completions } else { status.get("succeeded").or(0, count)? };
    Ok(Controls::Job {
        parallelism,
        completions: completions.saturating_sub(done),
        retries: spec.get("backoffLimit").optional(|field| field.integer(0..=i32::MAX as u32))?,
    })
}

fn read_rollout(
    strategy: Field<'_>,
    surge: Allowance,
    unavailable: Allowance,
) -> Result<Option<Rollout>, BadInput> {
    let types = [("RollingUpdate", Some(false)), ("Recreate", Some(true)), ("OnDelete", None)];
    let Some(recreate) = strategy.map()?.get("type").or(Some(false), |f| f.choice(&types))? else {
        return Ok(None);
    };
    let rolling = strategy.get("rollingUpdate").map()?;
    Ok(Some(Rollout {
        max_surge: rolling.get("maxSurge").or(surge, read_allowance)?,
        max_unavailable: rolling.get("maxUnavailable").or(unavailable, read_allowance)?,
        recreate,
    }))
}
