//! A workload that is a service: a Deployment whose replicas follow a curve or a trace.

use ebbtide_engine::model::{CPU, GPU, MEMORY, Name};
use ebbtide_engine::{Span, WallTime};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::manifests::{Controls, Dump, ManifestKey, PodManifest, Workload};
use ebbtide_formats::schema::Embedded;
use ebbtide_formats::traces::{MAX_REPLICAS, read_replicas};
use schemars::JsonSchema;
use serde::Deserialize;

use super::cycle::Cycle;
use super::files::Files;
use super::timeline::Change;

/// How often a service that follows a curve is scaled, in a run of up to `MOST_STEPS` of these.
const STEP: Span = Span::from_secs(60);
const MOST_STEPS: i64 = 100_000;

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct ServiceKeys {
    /// The replicas at a factor of 1. With `scales`, the default starts from that workload's own.
    #[schemars(range(max = MAX_REPLICAS))]
    replicas: Option<u32>,
    /// Factors on the replicas, for the middle of equal parts of the day from 00:00 UTC.
    #[schemars(inner(range(max = 1e6)))]
    daily: Option<Vec<f64>>,
    /// Factors on the replicas, for equal parts of the week from Monday.
    #[schemars(inner(range(max = 1e6)))]
    weekly: Option<Vec<f64>>,
    /// A CSV file with the columns `time` and `replicas`, in place of those three.
    trace: Embedded<String>,
    /// As in a HorizontalPodAutoscaler.
    #[serde(default)]
    #[schemars(range(max = MAX_REPLICAS))]
    min_replicas: u32,
    /// As in a HorizontalPodAutoscaler.
    #[schemars(range(max = MAX_REPLICAS))]
    max_replicas: Option<u32>,
    /// A Deployment or StatefulSet of `cluster`, such as deployment/shop/web, in place of a new one.
    scales: Embedded<String>,
    /// Each pod's request. The default is the template's.
    #[schemars(extend("format" = "cores"))]
    cpu: Option<i64>,
    /// Each pod's request. The default is the template's.
    #[schemars(extend("format" = "quantity"))]
    memory: Option<i64>,
    /// Each pod's request. The default is the template's.
    #[schemars(extend("format" = "quantity"))]
    gpu: Option<i64>,
}

/// What a service's workload entry gives it, and the run that it is in.
pub(super) struct Setting {
    pub name: Name,
    pub template: PodManifest,
    pub scale: f64,
    pub start: WallTime,
    /// The time in a dated trace at which the run starts, if anything else says.
    pub first_date: Option<i64>,
    pub duration: Option<Span>,
}

impl ServiceKeys {
    /// Adds the service to `cluster`, and returns its later changes. `entry` is the workload's.
    pub(super) fn build(
        &self,
        entry: Field<'_>,
        setting: Setting,
        cluster: &mut Dump,
        files: &mut Files<'_>,
    ) -> Result<Vec<(Span, Change)>, BadInput> {
        let field = entry.get("service");
        let most = self.max_replicas.unwrap_or(MAX_REPLICAS);
        if most < self.min_replicas {
            return Err(field.get("max_replicas").expected("at least `min_replicas`"));
        }
        let key = self.workload_key(entry, &setting, cluster, files)?;
        let replicas = cluster.workload_mut(&key).and_then(|workload| workload.controls.scale());
        let replicas = replicas.ok_or_else(|| {
            field.get("scales").expected("a Deployment or StatefulSet of `cluster`")
        })?;
        let counts = match files.field(&self.trace) {
            trace if trace.is_present() => {
                reject_keys(field, &["replicas", "daily", "weekly"], "has no effect with `trace`")?;
                let trace = read_replicas(&files.path(trace)?)?;
                let origin =
                    if trace.dated { setting.first_date.unwrap_or(trace.counts[0].0) } else { 0 };
                Vec::from_iter(
                    trace
                        .counts
                        .iter()
                        .map(|(at, count)| (Span::from_millis(at - origin), f64::from(*count))),
                )
            }
            _ => self.curve(field, &setting, *replicas)?,
        };
        let whole =
            |count: f64| (libm::round(count * setting.scale) as u32).clamp(self.min_replicas, most);
        let mut counts = Vec::from_iter(counts.into_iter().map(|(at, count)| (at, whole(count))));
        counts.drain(..counts.partition_point(|(at, _)| *at <= Span::ZERO).saturating_sub(1));
        counts.dedup_by_key(|(_, count)| *count);
        *replicas = counts[0].1;
        Ok(counts[1..].iter().map(|&(at, count)| (at, Change::Scale(key.clone(), count))).collect())
    }

    /// Adds a Deployment to `cluster`, unless the service scales a workload that is there.
    fn workload_key(
        &self,
        entry: Field<'_>,
        setting: &Setting,
        cluster: &mut Dump,
        files: &Files<'_>,
    ) -> Result<ManifestKey, BadInput> {
        let scales = files.field(&self.scales);
        if scales.is_present() {
            let cause = "has no effect with `scales`, whose workload has its own pods";
            reject_keys(entry, &["template", "node_selector", "tolerations", "image"], cause)?;
            reject_keys(entry.get("service"), &["cpu", "memory", "gpu"], cause)?;
            return scales.parse("a workload such as deployment/shop/web", ManifestKey::parse);
        }
        let mut workload = Workload::default();
        workload.name = setting.name.clone();
        workload.namespace = setting.template.pod.namespace.clone();
        workload.controls = Controls::replicas(0);
        workload.template = setting.template.clone();
        let pod = &mut workload.template.pod;
        pod.shape = pod.shape.with(|shape| {
            for (resource, amount) in [(CPU, self.cpu), (MEMORY, self.memory), (GPU, self.gpu)] {
                shape
                    .requests
                    .set(resource, amount.map_or(shape.requests.get(resource), Into::into));
            }
        });
        let key = ManifestKey::new("Deployment", &workload.namespace, &workload.name);
        if cluster.contains(&key) {
            let advice = format!(
                "a name that no Deployment has; to scale that one, use `scales: deployment/{}/{}`",
                key.namespace, key.name
            );
            return Err(entry.get("name").expected(advice));
        }
        cluster.add_deployment(workload);
        Ok(key)
    }

    /// `current` is what the workload has before the run.
    fn curve(
        &self,
        field: Field<'_>,
        setting: &Setting,
        current: u32,
    ) -> Result<Vec<(Span, f64)>, BadInput> {
        let daily = Cycle::daily(self.daily.clone(), field)?;
        let weekly = Cycle::weekly(self.weekly.clone(), field)?;
        let factor = |at: Span| {
            let wall = (setting.start + at).millis();
            daily.smoothly_at(wall) * weekly.at(wall).0
        };
        let is_anchored = field.get("scales").is_present() && factor(Span::ZERO) > 0.0;
        let replicas = self
            .replicas
            .map(f64::from)
            .or(is_anchored.then(|| f64::from(current) / factor(Span::ZERO)));
        let replicas = replicas
            .ok_or_else(|| field.get("replicas").expected("a count, or a `trace` in its place"))?;
        let length = match setting.duration {
            None if self.daily.is_some() || self.weekly.is_some() => {
                return Err(
                    field.error("follows a curve without end; give the scenario a `duration`")
                );
            }
            length => length.unwrap_or_default().millis(),
        };
        let step = STEP.millis().max(length / MOST_STEPS);
        let times = (0..=length / step).map(|count| Span::from_millis(count * step));
        Ok(times.map(|at| (at, replicas * factor(at))).collect())
    }
}

pub(super) fn reject_keys(
    map: Field<'_>,
    keys: &[&'static str],
    cause: &str,
) -> Result<(), BadInput> {
    let stray = keys.iter().map(|key| map.get(key)).find(|field| field.is_present());
    stray.map_or(Ok(()), |field| Err(field.error(cause)))
}
