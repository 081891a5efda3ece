//! Which group's demand a pending pod is. It is no group's if no launch could help it, and only one
//! group's among those that have the same label.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::ThresholdPolicy;
use super::machine_kinds::MachineKinds;
use super::memory::GroupMemory;
use crate::model::{Amount, HOSTNAME_LABEL, Pod, PodTerm, Resources, Uid, ZONE_LABEL};
use crate::placement::{Probe, Signature};
use crate::view::{Group, count, names};
use crate::{Cluster, NodeView, Reason};

/// Shares of a node are counted in millionths.
const ONE_NODE: i64 = 1_000_000;
/// How many zones are assumed of a group whose cloud does not name them.
const USUAL_ZONES: usize = 3;

/// The pending pods that ask for a group, and are not its demand.
#[derive(Clone, Debug, Default)]
pub(super) struct Excluded {
    pub pods: BTreeSet<Uid>,
    pub requests: Resources,
    /// Explains the first of those pods that fits no machine.
    pub unschedulable: Option<Reason>,
}

/// One of the groups that have the label.
struct Candidate<'a> {
    group: Group<'a>,
    memory: &'a GroupMemory,
    kinds: MachineKinds<'a>,
    /// The share of the launching and the empty nodes that no pod has been assigned yet.
    coming: i64,
    /// The same for the nodes that the group could launch or untaint.
    addable: i64,
    /// How many pods that spread over zones the group has been assigned.
    spread_pods: u32,
    /// Whether the group has been assigned a pod that only may fit. One such pod launches a node,
    /// which then shows whether the others fit.
    has_uncertain_pod: bool,
}

enum Assignment {
    /// By the group's position.
    To(usize),
    /// The pod may fit, and a node that is launched for another pod will show whether it does.
    AwaitsFirstNode,
    FitsNoMachine,
}

/// What inter-pod affinity allows to pending pods that are alike.
struct AffinityLimit {
    /// Whether the pods that run leave the next one a place on some new node.
    has_a_place: bool,
    /// How many more of them could run, if they exclude each other from a zone.
    places_left: Option<usize>,
}

impl Excluded {
    pub(super) fn of(policy: &ThresholdPolicy, group: Group<'_>) -> Self {
        let mut excluded = Self::default();
        if group.index.pending.is_empty() {
            return excluded;
        }
        let Group { view, position, .. } = group;
        let peers = view.indexes.membership.with_same_label(position).iter();
        let peers = peers.map(|&peer| view.group(peer, group.now));
        let peers = peers.filter(|peer| peer.config.thresholds().is_some());
        let mut candidates = Vec::from_iter(
            peers.map(|peer| Candidate::new(peer, policy.memory(&peer.config.name))),
        );
        // A group with another policy has the first claim on a pod that asks for both.
        let with_first_claim = Vec::from_iter(view.config.groups.iter().filter(|other| {
            other.thresholds().is_none() && other.dry_mode == group.config.dry_mode
        }));
        let mut limits = BTreeMap::new();
        for pod in group.index.pending.iter().filter_map(|uid| view.cluster.pod(uid)) {
            let is_claimed = with_first_claim.iter().any(|other| other.has_pod(pod))
                && !view.released_pods.contains(&pod.uid);
            if !is_claimed {
                let assignment = match has_a_place(&view.cluster, pod, &candidates, &mut limits) {
                    true => assign(&view.cluster, pod, &mut candidates),
                    false => Assignment::FitsNoMachine,
                };
                match assignment {
                    Assignment::To(owner) if owner == position => continue,
                    Assignment::FitsNoMachine if excluded.unschedulable.is_none() => {
                        let own = candidates.iter().find(|own| own.group.position == position);
                        let probe = Probe::new(&view.cluster, pod);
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
    fn new(group: Group<'a>, memory: &'a GroupMemory) -> Self {
        let mut candidate = Self {
            group,
            memory,
            kinds: MachineKinds::new(group, memory),
            coming: 0,
            addable: 0,
            spread_pods: 0,
            has_uncertain_pod: false,
        };
        let is_shared = group.view.indexes.membership.with_same_label(group.position).len() > 1;
        let Some(cloud) = group.known_cloud().filter(|_| is_shared) else { return candidate };
        let schedulable = names(&group.index.schedulable).map(|name| group.node(name));
        let empty = schedulable.filter(|view| view.workload_pods() == 0).count() as i64;
        let is_failing = cloud.launch_failure().is_some();
        let unlaunched = if is_failing { cloud.unlaunched() } else { 0 };
        let late = group.late_machines();
        // The group's own scan gives up on a late machine only after this.
        let newly_late = late.count().saturating_sub(cloud.given_up);
        let launching = group.launching().saturating_sub(unlaunched + newly_late);
        let cannot_launch = is_failing || memory.is_unhealthy || late.are_the_latest(&group);
        let launchable = if cannot_launch { 0 } else { group.launchable() };
        let tainted = count(&group.index.tainted);
        candidate.coming = (empty + i64::from(launching)) * ONE_NODE;
        candidate.addable = (i64::from(launchable) + i64::from(tainted)) * ONE_NODE;
        candidate
    }
}

/// False if the pods that run, or those like it that wait, keep the pod off every new node.
fn has_a_place(
    cluster: &Cluster,
    pod: &Pod,
    candidates: &[Candidate<'_>],
    limits: &mut BTreeMap<Signature, AffinityLimit>,
) -> bool {
    let rules = &pod.shape.rules;
    // A spread constraint always leaves some domain, and a new node may be the way to it.
    if rules.affinity.is_empty() && rules.anti_affinity.is_empty() {
        return true;
    }
    let limit = limits.entry(Signature::of(cluster, pod)).or_insert_with(|| {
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
        AffinityLimit { has_a_place, places_left: avoids_its_like.then(|| zones.sum()) }
    });
    let has_a_place = limit.has_a_place && limit.places_left != Some(0);
    limit.places_left = limit.places_left.map(|left| left.saturating_sub(1));
    has_a_place
}

/// Of the groups that can add a node, the pod goes to the one that had it at the last scan, else to
/// the first that has a node launching or empty, else to the first.
fn assign(cluster: &Cluster, pod: &Pod, candidates: &mut [Candidate<'_>]) -> Assignment {
    let probe = Probe::ignoring_other_pods(cluster, pod);
    if let [only] = candidates
        && only.kinds.fitting(&probe).is_some()
    {
        return Assignment::To(only.group.position);
    }
    let asked = || (0..candidates.len()).filter(|&at| candidates[at].group.config.has_pod(pod));
    let fitting = asked().filter_map(|at| {
        let kinds = &candidates[at].kinds;
        let certain = kinds.fitting(&probe);
        Some((at, certain.or_else(|| kinds.possibly_fitting(&probe))?, certain.is_some()))
    });
    let beside_others = spreads_over_zones(pod).then(|| Probe::new(cluster, pod));
    let ranked = fitting.map(|(at, view, is_certain)| {
        let (candidate, share) = (&candidates[at], share_of(view, pod));
        let lacks = |left: i64| left < share.max(1);
        let is_full = lacks(candidate.coming) && lacks(candidate.addable);
        // Such pods are dealt out in turn, beginning where the next one can go.
        let turn = beside_others.as_ref().map(|probe| (candidate.spread_pods, !probe.fits(view)));
        let had_it = candidate.memory.assigned_pods.contains(&pod.uid);
        ((is_full, !had_it, turn, lacks(candidate.coming), at), share, is_certain)
    });
    let Some(((.., at), share, is_certain)) = ranked.min() else {
        let at = asked().find(|&at| candidates[at].kinds.may_fit_in_another_zone(&probe));
        return at
            .map_or(Assignment::FitsNoMachine, |at| Assignment::To(candidates[at].group.position));
    };
    let chosen = &mut candidates[at];
    if !is_certain && core::mem::replace(&mut chosen.has_uncertain_pod, true) {
        return Assignment::AwaitsFirstNode;
    }
    chosen.spread_pods += u32::from(beside_others.is_some());
    if chosen.coming >= share.max(1) {
        chosen.coming -= share;
    } else {
        chosen.addable -= share;
    }
    Assignment::To(chosen.group.position)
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

/// The pod's share of a node that holds only such pods. It is 0 if the node's size is not known.
fn share_of(view: &NodeView, pod: &Pod) -> i64 {
    let known = pod.shape.requests.iter().filter(|(name, _)| view.node().allocatable.get(name) > 0);
    let copies = known.map(|(name, asked)| {
        (view.node().allocatable.get(name) - view.requested().get(name)) / asked.max(1)
    });
    copies.min().map_or(0, |copies| (Amount::from(ONE_NODE) / copies.max(1)) as i64)
}
