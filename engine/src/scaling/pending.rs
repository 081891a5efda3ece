//! Under thresholds: whose demand a pending pod is. It is nobody's if no launch could help it, and
//! that of only one among the groups that have the same label.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::grow::tighter_bound;
use super::index::size;
use super::machine_kinds::MachineKinds;
use super::scan::{limits, names, on_order};
use super::unjoined::LateMachines;
use crate::model::{Amount, HOSTNAME_LABEL, Pod, PodTerm, Resources, Uid, ZONE_LABEL};
use crate::placement::{Probe, Signature};
use crate::{Engine, Instant, NodeView, Reason};

/// Shares of a node are counted in millionths.
const ONE_NODE: i64 = 1_000_000;
/// Assumed of a group whose cloud does not name them.
const USUAL_ZONES: usize = 3;

/// The pending pods that ask for a group, and are not its demand.
#[derive(Clone, Debug, Default)]
pub(crate) struct Excluded {
    pub pods: BTreeSet<Uid>,
    pub requests: Resources,
    /// About the first that fits no machine.
    pub unschedulable: Option<Reason>,
}

/// One of the groups that have the label.
struct Candidate<'a> {
    position: usize,
    kinds: MachineKinds<'a>,
    /// What is left of the nodes that are launching or empty, and of those that it could add.
    coming: i64,
    addable: i64,
    /// How many pods it has been given that spread over zones.
    spread_pods: u32,
    /// Whether it has been given a pod that only may fit. One is enough to launch a node and look.
    has_uncertain_pod: bool,
}

enum Assignment {
    /// By the group's position.
    To(usize),
    /// It may fit, and another pod is the reason for the one node that will tell.
    AwaitsALook,
    FitsNoMachine,
}

/// Of pods that are alike and have rules about other pods.
struct Prospect {
    /// Whether the pods that run leave the next one a place on some new node.
    has_a_place: bool,
    /// How many more of them could run, if they exclude each other from a zone.
    places_left: Option<usize>,
}

impl Excluded {
    pub(super) fn of(engine: &Engine, position: usize, now: Instant) -> Self {
        let (groups, mut excluded) = (&engine.memory.config.groups, Self::default());
        let pending = &engine.groups.indexes[position].pending;
        if pending.is_empty() || groups[position].packing().is_some() {
            return excluded;
        }
        let peers = engine.groups.membership.with_same_label(position).iter();
        let peers = peers.filter(|&&peer| groups[peer].packing().is_none());
        let mut candidates = Vec::from_iter(peers.map(|&peer| Candidate::new(engine, peer, now)));
        let is_dry = groups[position].dry_mode;
        let packing =
            Vec::from_iter(groups.iter().filter(|g| g.packing().is_some() && g.dry_mode == is_dry));
        let mut prospects = BTreeMap::new();
        for pod in pending.iter().filter_map(|uid| engine.cluster.pod(uid)) {
            let is_packings = packing.iter().any(|group| group.has_pod(pod))
                && !engine.memory.packing.left_to_thresholds.contains(&pod.uid);
            if !is_packings {
                let assignment = match has_a_place(engine, pod, &candidates, &mut prospects) {
                    true => assign(engine, pod, &mut candidates),
                    false => Assignment::FitsNoMachine,
                };
                match assignment {
                    Assignment::To(owner) if owner == position => continue,
                    Assignment::FitsNoMachine if excluded.unschedulable.is_none() => {
                        let own = candidates.iter().find(|own| own.position == position);
                        let probe = Probe::new(&engine.cluster, pod);
                        let cause = own.and_then(|own| own.kinds.objection(&probe));
                        excluded.unschedulable = cause
                            .map(|cause| Reason::FitsNoNewNode { pod: pod.full_name(), cause });
                    }
                    _ => {}
                }
            }
            excluded.pods.insert(pod.uid.clone());
            excluded.requests += &pod.shape.requests;
        }
        excluded
    }
}

impl<'a> Candidate<'a> {
    fn new(engine: &'a Engine, position: usize, now: Instant) -> Self {
        let kinds = MachineKinds::of(engine, position, now);
        let mut candidate = Self {
            position,
            kinds,
            coming: 0,
            addable: 0,
            spread_pods: 0,
            has_uncertain_pod: false,
        };
        let (config, index) =
            (&engine.memory.config.groups[position], &engine.groups.indexes[position]);
        let is_shared = engine.groups.membership.with_same_label(position).len() > 1;
        let Some(cloud) = engine.memory.clouds.get(&config.cloud_group).filter(|_| is_shared)
        else {
            return candidate;
        };
        let untainted = names(&index.open).filter_map(|name| engine.cluster.node(name));
        let empty = untainted.filter(|view| view.workload_pods() == 0).count() as i64;
        let is_failing = cloud.launch_failure().is_some();
        let unlaunched =
            if is_failing { cloud.desired.saturating_sub(cloud.reported.launched) } else { 0 };
        let late = LateMachines::of(engine, config, now);
        // The group's own scan gives up on a late machine only after this.
        let newly_late =
            ((late.failed.len() + late.foreign.len()) as u32).saturating_sub(cloud.lost);
        let launching = on_order(engine, config, cloud).saturating_sub(unlaunched + newly_late);
        let (nodes, max) = tighter_bound(engine, position, cloud, limits(engine, config, cloud));
        let is_unhealthy = engine.memory.groups.get(&config.name).is_some_and(|memory| memory.sick);
        let never_join = late.are_the_latest(engine, position);
        let launchable =
            if is_failing || is_unhealthy || never_join { 0 } else { max.saturating_sub(nodes) };
        candidate.coming = (empty + i64::from(launching)) * ONE_NODE;
        candidate.addable = (i64::from(launchable) + i64::from(size(&index.closed))) * ONE_NODE;
        candidate
    }
}

/// False if the pods that run, or those like it that wait, keep the pod off every new node.
fn has_a_place(
    engine: &Engine,
    pod: &Pod,
    candidates: &[Candidate<'_>],
    prospects: &mut BTreeMap<Signature, Prospect>,
) -> bool {
    let (cluster, rules) = (&engine.cluster, &pod.shape.rules);
    // A spread constraint always leaves some domain, and a new node may be the way to it.
    if rules.affinity.is_empty() && rules.anti_affinity.is_empty() {
        return true;
    }
    let prospect = prospects.entry(Signature::of(cluster, pod)).or_insert_with(|| {
        let (alone, probe) = (Probe::ignoring_other_pods(cluster, pod), Probe::new(cluster, pod));
        let by_zone = |term: &&PodTerm| term.topology_key == ZONE_LABEL;
        let avoids_zones = rules.anti_affinity.iter().any(|term| by_zone(&term));
        let has_a_place = candidates.iter().any(|Candidate { kinds, .. }| {
            kinds.fitting(&probe).is_some()
                || kinds.fitting(&alone).is_none()
                || (avoids_zones && kinds.zones().is_empty())
        });
        let mut selectors =
            rules.anti_affinity.iter().filter(by_zone).flat_map(|term| &term.selector);
        let zones = candidates.iter().map(|candidate| match candidate.kinds.zones().len() {
            0 => USUAL_ZONES,
            count => count,
        });
        let avoids_its_like = selectors.any(|selector| selector.matches(&*pod.labels));
        Prospect { has_a_place, places_left: avoids_its_like.then(|| zones.sum()) }
    });
    let has_a_place = prospect.has_a_place && prospect.places_left != Some(0);
    prospect.places_left = prospect.places_left.map(|left| left.saturating_sub(1));
    has_a_place
}

/// Of the groups that can add a node, the pod goes to the one
/// that had the pod at the last scan, else the first that has a node coming, else the first.
fn assign(engine: &Engine, pod: &Pod, candidates: &mut [Candidate<'_>]) -> Assignment {
    let probe = Probe::ignoring_other_pods(&engine.cluster, pod);
    if let [only] = candidates
        && only.kinds.fitting(&probe).is_some()
    {
        return Assignment::To(only.position);
    }
    let groups = &engine.memory.config.groups;
    let asked = || (0..candidates.len()).filter(|&at| groups[candidates[at].position].has_pod(pod));
    let fitting = asked().filter_map(|at| {
        let kinds = &candidates[at].kinds;
        let certain = kinds.fitting(&probe);
        Some((at, certain.or_else(|| kinds.possibly_fitting(&probe))?, certain.is_some()))
    });
    let beside_others = spreads_over_zones(pod).then(|| Probe::new(&engine.cluster, pod));
    let ranked = fitting.map(|(at, view, is_certain)| {
        let (candidate, share) = (&candidates[at], share_of(view, pod));
        let lacks = |left: i64| left < share.max(1);
        let is_full = lacks(candidate.coming) && lacks(candidate.addable);
        // Such pods are dealt out in turn, beginning where the next one can go.
        let turn = beside_others.as_ref().map(|probe| (candidate.spread_pods, !probe.fits(view)));
        let group = engine.memory.groups.get(&groups[candidate.position].name);
        let had_it = group.is_some_and(|memory| memory.assigned_pods.contains(&pod.uid));
        ((is_full, !had_it, turn, lacks(candidate.coming), at), share, is_certain)
    });
    let Some(((.., at), share, is_certain)) = ranked.min() else {
        let at = asked().find(|&at| candidates[at].kinds.may_fit_in_another_zone(&probe));
        return at.map_or(Assignment::FitsNoMachine, |at| Assignment::To(candidates[at].position));
    };
    let chosen = &mut candidates[at];
    if !is_certain && core::mem::replace(&mut chosen.has_uncertain_pod, true) {
        return Assignment::AwaitsALook;
    }
    chosen.spread_pods += u32::from(beside_others.is_some());
    if chosen.coming >= share.max(1) {
        chosen.coming -= share;
    } else {
        chosen.addable -= share;
    }
    Assignment::To(chosen.position)
}

fn spreads_over_zones(pod: &Pod) -> bool {
    let rules = &pod.shape.rules;
    let of_terms = rules.affinity.iter().chain(&rules.anti_affinity).map(|term| &term.topology_key);
    rules
        .spread
        .iter()
        .map(|spread| &spread.topology_key)
        .chain(of_terms)
        .any(|key| key != HOSTNAME_LABEL)
}

/// Of a node that holds only such pods. It is 0 if the node's size is not known.
fn share_of(view: &NodeView, pod: &Pod) -> i64 {
    let known = pod.shape.requests.iter().filter(|(name, _)| view.node().allocatable.get(name) > 0);
    let copies = known.map(|(name, asked)| {
        (view.node().allocatable.get(name) - view.requested().get(name)) / asked.max(1)
    });
    copies.min().map_or(0, |copies| (Amount::from(ONE_NODE) / copies.max(1)) as i64)
}
