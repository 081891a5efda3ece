//! Checks one pod against every node, to explain the result to a user.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::Serialize;

use super::rejection::Rejection;
use super::{Objection, Probe, Trial};
use crate::Cluster;
use crate::model::{Claim, Name, Object, Pod, Uid, Volume};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// In order of name.
    pub fits: Vec<Name>,
    pub rejected: BTreeMap<Name, Vec<Objection>>,
    /// The summary as kube-scheduler words it in a `FailedScheduling` Event.
    pub summary: String,
}

impl Survey {
    pub fn new(cluster: &Cluster, pod: &Pod) -> Self {
        let probe = Probe::new(cluster, pod);
        let verdicts: Vec<_> =
            cluster.nodes().map(|(_, view)| (view, probe.run_filters(view).err())).collect();
        // These two rejections apply to the whole attempt, not to one node.
        let overall = verdicts.iter().find_map(|(view, rejection)| {
            let overall = rejection
                .filter(|r| matches!(r, Rejection::Everywhere(_) | Rejection::Error(..)))?;
            Some((overall, overall.objections(pod, view).swap_remove(0).reason))
        });
        let mut survey = Self::default();
        let mut counts = BTreeMap::<String, usize>::new();
        for &(view, rejection) in &verdicts {
            let Some(rejection) = overall.as_ref().map(|overall| overall.0).or(rejection) else {
                survey.fits.push(view.node().name.clone());
                continue;
            };
            let objections = rejection.objections(pod, view);
            objections
                .iter()
                .for_each(|objection| *counts.entry(objection.reason.clone()).or_default() += 1);
            survey.rejected.insert(view.node().name.clone(), objections);
        }
        let mut items: Vec<String> =
            counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        items.sort();
        let tally = format!("{}/{} nodes are available", survey.fits.len(), verdicts.len());
        survey.summary = match overall {
            None if verdicts.is_empty() => "no nodes available to schedule pods".into(),
            None if items.is_empty() => format!("{tally}."),
            None => format!("{tally}: {}.", items.join(", ")),
            Some((Rejection::Error(..), error)) => error,
            Some((_, reason)) => format!("{tally}: {reason}."),
        };
        survey
    }
}

/// How many copies of a pod would fit at the same time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Copies {
    pub count: u32,
    /// Whether counting stopped at the limit, so that more may fit.
    pub at_least: bool,
    pub by_node: BTreeMap<Name, u32>,
}

impl Copies {
    /// Places copies of `pod` until none fits or `limit` are placed. They go round-robin over the
    /// nodes by name, so with spread or affinity another order might fit more.
    pub fn count(cluster: &mut Cluster, pod: &Pod, limit: u32) -> Self {
        let all: Vec<Name> = cluster.nodes().map(|(_, view)| view.node().name.clone()).collect();
        let mut trial = Trial::new(cluster);
        let mut copies = Self::default();
        let mut next = 0;
        // A full node stays full, unless pods placed elsewhere can make it fit again.
        let mut is_full = alloc::vec![false; all.len()];
        let may_fit_later =
            !pod.shape.rules.spread.is_empty() || !pod.shape.rules.affinity.is_empty();
        while copies.count < limit {
            let copy = replica(&mut trial, pod, copies.count);
            let found = {
                let probe = Probe::new(trial.cluster(), &copy);
                (0..all.len()).map(|step| (next + step) % all.len()).find(|&at| {
                    let fits = !is_full[at]
                        && trial.cluster().node(&all[at]).is_some_and(|view| probe.fits(view));
                    is_full[at] = !fits && !may_fit_later;
                    fits
                })
            };
            let Some(at) = found.filter(|&at| trial.place(&copy, &all[at]).is_ok()) else {
                return copies;
            };
            *copies.by_node.entry(all[at].clone()).or_default() += 1;
            copies.count += 1;
            next = at + 1;
        }
        Self { at_least: true, ..copies }
    }
}

/// A copy of `pod`. Like a StatefulSet's replica, it gets new claims in place of those that only
/// one node can use, if their class can provision them.
fn replica(trial: &mut Trial<'_>, pod: &Pod, number: u32) -> Pod {
    let name = Name::from(format!("{} (copy {number})", pod.name));
    let mut copy =
        Pod { uid: Uid::from(&*name), name, node: None, terminating: false, ..pod.clone() };
    let storage = trial.cluster().storage();
    let to_own_volume = |(at, volume): (usize, &Volume)| {
        let claim = pod.claim_key(volume).and_then(|key| storage.claim(&key));
        let spec = match (volume, claim) {
            (_, Some(claim)) => &claim.spec,
            (Volume::Ephemeral { spec, .. }, None) => spec,
            _ => return volume.clone(),
        };
        let is_shared = matches!(volume, Volume::Claim(_))
            && (spec.spans_nodes() || storage.class(spec.class_name()).is_none());
        if is_shared {
            volume.clone()
        } else {
            Volume::Ephemeral { name: format!("{at}").into(), spec: spec.clone() }
        }
    };
    let volumes: Vec<Volume> =
        pod.shape.rules.volumes.iter().enumerate().map(to_own_volume).collect();
    for claim in volumes.iter().filter_map(|volume| copy.ephemeral_claim(volume)) {
        add_claim(trial, claim);
    }
    if volumes != pod.shape.rules.volumes {
        copy.shape = pod.shape.with_rules(|rules| rules.volumes = volumes);
    }
    copy
}

/// Adds a claim as if its class were `WaitForFirstConsumer`, because it is not known where an
/// `Immediate` class would put the volume.
fn add_claim(trial: &mut Trial<'_>, claim: Claim) {
    let class = trial.cluster().storage().class(claim.spec.class_name());
    if let Some(class) = class.filter(|class| !class.waits_for_pod) {
        let mut waiting = crate::model::StorageClass::clone(class);
        waiting.waits_for_pod = true;
        trial.put(Object::Class(Arc::new(waiting)));
    }
    trial.put(Object::Claim(Arc::new(claim)));
}
