//! Writes the services in a journal or in Prometheus as controllers with their initial pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::model::{Name, Owner, OwnerKind, Pod, PodPhase};
use ebbtide_formats::input::BadInput;
use ebbtide_formats::manifests::{Controls, PodManifest};

use super::Writer;
use super::start::{Start, workload};
use crate::import::evidence::{Lifetime, Place, is_long_running, overlap};

impl Writer<'_> {
    /// The pods of a journal that were on these nodes at the start, as they were then.
    fn starting_pods(&self, lifetimes: &[Lifetime], nodes: &BTreeSet<Name>) -> Vec<PodManifest> {
        let present =
            lifetimes.iter().filter(|lifetime| lifetime.time.contains(&self.window.start));
        let present = present
            .filter(|lifetime| lifetime.pod.node.as_ref().is_some_and(|name| nodes.contains(name)));
        let running = present.map(|lifetime| {
            let mut manifest = PodManifest::default();
            manifest.pod = Pod::clone(&lifetime.pod);
            // A recorded simulation has the same UIDs that the next simulation will assign, so
            // replace them.
            manifest.pod.uid = (*lifetime.pod.full_name()).into();
            manifest.pod.phase = PodPhase::Running;
            manifest.pod.ready = true;
            manifest.pod.terminating = false;
            manifest
        });
        running.collect()
    }

    /// Each observed service becomes a controller with the replicas that it has at the start.
    pub(super) fn add_services(&mut self, start: &mut Start) -> Result<(), BadInput> {
        let moved = std::mem::take(&mut self.evidence.moved);
        for manifest in start.pods.iter_mut().filter(|manifest| moved.contains(&manifest.pod.uid)) {
            self.make_runnable(&mut manifest.pod, &BTreeSet::new());
        }
        let window = self.window.start..self.window.end.min(self.window.start + (1 << 40));
        let nodes = start.node_names();
        for (key, long_running) in std::mem::take(&mut self.evidence.long_running) {
            let times = long_running.lifetimes.iter().map(|lifetime| &lifetime.time);
            let total = times.clone().map(|time| overlap(time, &window) as f64).sum::<f64>();
            let Some(latest) = long_running.latest().filter(|_| !key.is_daemon && total > 0.0)
            else {
                continue;
            };
            let is_stated = long_running.place == Place::Stated;
            let mut pods =
                self.starting_pods(if is_stated { &long_running.lifetimes } else { &[] }, &nodes);
            if !is_long_running(latest) {
                start.pods.append(&mut pods);
                continue;
            }
            let hosts =
                long_running.lifetimes.iter().filter_map(|lifetime| lifetime.pod.node.as_ref());
            let mut homes =
                BTreeSet::from_iter(hosts.filter_map(|name| self.pool_of.get(name)).copied());
            if homes.is_empty() {
                homes.extend(self.home_of(latest, &long_running.place)?);
            }
            let mut template = PodManifest::default();
            template.pod = self.for_new_pods(latest, &long_running.place, &homes);
            template.runtime = Arc::new(self.runtime_for(&long_running.place));
            let times = Vec::from_iter(times.cloned());
            let replicas = self.replicas_over_time(&times)[0].1;
            self.evidence.replica_lifetimes.insert(key.clone(), times);
            let (kind, controls) = if latest.is_owned_by(OwnerKind::StatefulSet) {
                ("StatefulSet", Controls::stateful_set(replicas))
            } else {
                // Name the ReplicaSet as a Deployment would.
                let name = Name::from(format!("{}-1", key.name));
                for manifest in &mut pods {
                    manifest.pod.owner =
                        Some(Owner { kind: OwnerKind::ReplicaSet, name: name.clone() });
                }
                ("Deployment", Controls::replicas(replicas))
            };
            start.workloads.push((kind.into(), workload(&key, controls, template)));
            start.pods.append(&mut pods);
        }
        Ok(())
    }
}
