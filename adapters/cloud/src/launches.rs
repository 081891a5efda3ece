//! Which of a cloud group's machines Ebbtide launched.
//!
//! Raising a desired size names no machine. So the group's machines are noted first, and those that
//! appear afterwards are Ebbtide's, unless the group gains more than Ebbtide asked for.

use std::collections::BTreeSet;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Span, WallTime};
use ebbtide_remote::{Effect, Fault};
use serde::{Deserialize, Serialize};

use crate::{Cloud, Group};

/// After this long a call that was under way has landed, and the cloud's reads show it.
const SHOWS_WITHIN: Span = Span::from_secs(30);
/// A machine that the cloud launched longer than this after a claim, while no controller was
/// watching, may be anyone's.
const LAUNCHED_WITHIN: Span = Span::from_secs(5 * 60);
/// Each launch time costs a cloud call, and a new leader waits for them.
const MAX_LAUNCH_TIMES_READ: usize = 20;

/// The launches in one cloud group. Its JSON is stored in clusters, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launches {
    /// The provider IDs of Ebbtide's machines that have never had a Node.
    machines: BTreeSet<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    claim: Option<Claim>,
}

/// Machines that were asked for and have not appeared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Claim {
    /// Checksums of the provider IDs that are not new, so that any group fits in a ConfigMap. A
    /// collision only makes one of Ebbtide's machines pass for a foreign one.
    known: BTreeSet<u32>,
    /// How many the cloud has agreed to launch.
    accepted: u32,
    /// How many more were asked for in a call whose effect is not known.
    unconfirmed: u32,
    /// The desired size that was last asked for, until a read shows it.
    unseen_size: Option<u32>,
    asked_at: WallTime,
}

fn checksum(provider_id: &Name) -> u32 {
    crc32fast::hash(provider_id.as_bytes())
}

impl Claim {
    fn new_machines<'a>(&self, group: &'a Group) -> Vec<&'a Name> {
        group.machines.iter().filter(|machine| !self.known.contains(&checksum(machine))).collect()
    }

    fn confirm(&mut self) {
        self.accepted = self.accepted.saturating_add(std::mem::take(&mut self.unconfirmed));
    }

    /// Returns the new machines that this claim accounts for.
    fn observe<'a>(&mut self, group: &'a Group, now: WallTime) -> Vec<&'a Name> {
        let desired = group.report.desired;
        if self.unseen_size.take_if(|size| desired >= *size).is_some() {
            self.confirm();
        } else if now - self.asked_at > SHOWS_WITHIN {
            (self.unseen_size, self.unconfirmed) = (None, 0);
        }
        let unfilled = desired.saturating_sub(group.machines.len() as u32);
        let mut new_machines = self.new_machines(group);
        self.known.extend(new_machines.iter().copied().map(checksum));
        let count = new_machines.len() as u32;
        if count.saturating_add(unfilled) <= self.accepted {
            self.accepted -= count;
        } else if count > 0 {
            // Someone else launches here too, and nothing says which machine is whose.
            new_machines.clear();
            self.accepted = 0;
        }
        if self.unseen_size.is_none() {
            self.accepted = self.accepted.min(unfilled);
        }
        new_machines
    }
}

impl Launches {
    /// The provider IDs of Ebbtide's machines that have never had a Node.
    pub fn machines(&self) -> &BTreeSet<Name> {
        &self.machines
    }

    pub fn is_empty(&self) -> bool {
        self.machines.is_empty() && self.claim.is_none()
    }

    /// Call this, and store the result, before each attempt to raise the desired size to `to`.
    pub fn claim(&mut self, group: &Group, to: u32, now: WallTime) {
        self.observe(group, now);
        if group.own_launches.is_some() {
            return;
        }
        let claim = self.claim.get_or_insert_default();
        claim.known = group.machines.iter().map(checksum).collect();
        claim.unconfirmed = to.saturating_sub(group.report.desired);
        (claim.unseen_size, claim.asked_at) = (Some(to), now);
    }

    /// Takes in how a change of the desired size has ended.
    pub fn note_resize(&mut self, from: u32, to: u32, result: &Result<(), Fault>, now: WallTime) {
        let Some(claim) = &mut self.claim else { return };
        match result {
            Ok(()) if to < from => claim.accepted = claim.accepted.saturating_sub(from - to),
            _ if claim.unconfirmed == 0 || claim.unseen_size != Some(to) => {}
            Ok(()) => {
                claim.confirm();
                claim.asked_at = now;
            }
            Err(fault) if fault.effect == Effect::Unknown => claim.asked_at = now,
            Err(_) => (claim.unseen_size, claim.unconfirmed) = (None, 0),
        }
        self.drop_spent_claim();
    }

    /// Takes in a read of the group that overlapped none of this process's writes to it.
    pub fn observe(&mut self, group: &Group, now: WallTime) {
        self.machines.retain(|machine| group.machines.contains(machine));
        self.machines.extend(group.own_launches.iter().flatten().cloned());
        if let Some(claim) = &mut self.claim {
            self.machines.extend(claim.observe(group, now).into_iter().cloned());
        }
        self.drop_spent_claim();
    }

    /// A machine that has had a Node is no failed launch, even once that Node is deleted.
    pub fn forget_joined(&mut self, joined: &BTreeSet<Name>) {
        self.machines.retain(|machine| !joined.contains(machine));
    }

    /// For launches that an earlier process stored. Its claim is dropped if the cloud says that a
    /// new machine came much later.
    pub async fn drop_stale_claim(
        &mut self,
        cloud: &dyn Cloud,
        group: &Group,
        now: WallTime,
    ) -> Result<(), Fault> {
        let Some(claim) = &self.claim else { return Ok(()) };
        let latest = claim.asked_at + LAUNCHED_WITHIN;
        if now <= latest {
            return Ok(());
        }
        for machine in claim.new_machines(group).into_iter().take(MAX_LAUNCH_TIMES_READ) {
            if cloud.launch_time(machine).await? > Some(latest) {
                self.claim = None;
                break;
            }
        }
        Ok(())
    }

    /// Adds what an earlier process stored. Of two claims, this process's is the newer.
    pub fn inherit(&mut self, earlier: Self) {
        self.machines.extend(earlier.machines);
        self.claim = self.claim.take().or(earlier.claim);
    }

    fn drop_spent_claim(&mut self) {
        self.claim.take_if(|claim| claim.accepted == 0 && claim.unconfirmed == 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a machine.
    fn group(desired: u32, machines: &str) -> Group {
        let machines = machines.chars().map(|letter| letter.to_string().into()).collect();
        let mut group = Group { machines, ..Group::default() };
        group.report.desired = desired;
        group
    }

    fn second(seconds: i64) -> WallTime {
        WallTime::ZERO + Span::from_secs(seconds)
    }

    /// The group has `a`, and is about to be raised by two.
    fn claimed() -> Launches {
        let mut launches = Launches::default();
        launches.claim(&group(1, "a"), 3, second(0));
        launches
    }

    fn ended_with(result: Result<(), Fault>) -> Launches {
        let mut launches = claimed();
        launches.note_resize(1, 3, &result, second(0));
        launches
    }

    /// Ebbtide's machines after each read, with a restart before it.
    fn own_after(mut launches: Launches, reads: &[(i64, u32, &str)]) -> String {
        for &(seconds, desired, machines) in reads {
            launches = serde_json::from_str(&serde_json::to_string(&launches).unwrap()).unwrap();
            launches.observe(&group(desired, machines), second(seconds));
        }
        launches.machines().iter().map(|machine| &**machine).collect()
    }

    #[test]
    fn machines_are_claimed_up_to_the_number_asked_for_however_late_and_until_they_end() {
        let reads =
            [(1, 1, "a"), (2, 3, "ab"), (9000, 3, "abc"), (9001, 4, "abcd"), (9002, 4, "acde")];
        assert_eq!(own_after(ended_with(Ok(())), &reads[..4]), "bc");
        assert_eq!(own_after(ended_with(Ok(())), &reads), "c");
    }

    #[test]
    fn none_is_claimed_when_the_group_gains_more_than_was_asked_for() {
        assert_eq!(own_after(ended_with(Ok(())), &[(1, 4, "abcd")]), "");
        assert_eq!(
            own_after(ended_with(Ok(())), &[(1, 4, "ab"), (2, 4, "abc"), (3, 4, "abcd")]),
            ""
        );
        // The cloud replaces `a`.
        assert_eq!(own_after(ended_with(Ok(())), &[(1, 3, "bc"), (2, 3, "bcd")]), "");
    }

    #[test]
    fn a_call_of_unknown_effect_counts_only_if_it_shows_in_time() {
        for launches in [claimed(), ended_with(Err(Fault::new(Effect::Unknown, "no reply")))] {
            assert_eq!(own_after(launches.clone(), &[(1, 1, "a"), (5, 3, "abc")]), "bc");
            assert_eq!(own_after(launches.clone(), &[(1, 2, "ab")]), "");
            assert_eq!(own_after(launches, &[(31, 1, "a"), (32, 3, "abc")]), "");
        }
    }

    #[test]
    fn a_refused_or_cancelled_launch_claims_nothing() {
        assert!(ended_with(Err(Fault::refused("no quota"))).is_empty());
        let mut cancelled = ended_with(Ok(()));
        cancelled.note_resize(3, 1, &Ok(()), second(1));
        assert!(cancelled.is_empty());
        // Someone else lowers the size, and later raises it.
        assert_eq!(own_after(ended_with(Ok(())), &[(1, 3, "a"), (2, 1, "a"), (3, 3, "abc")]), "");
    }

    #[test]
    fn launches_add_up_and_repeated_attempts_do_not() {
        let mut launches = ended_with(Ok(()));
        launches.claim(&group(3, "ab"), 4, second(1));
        launches.claim(&group(3, "ab"), 4, second(2));
        assert_eq!(own_after(launches.clone(), &[(3, 4, "abcd")]), "bcd");
        assert_eq!(own_after(launches, &[(3, 5, "abcde")]), "b");
    }

    #[test]
    fn a_machine_that_has_had_a_node_is_not_claimed_again() {
        let mut launches = ended_with(Ok(()));
        launches.observe(&group(3, "ab"), second(1));
        launches.forget_joined(&["b".into()].into());
        assert_eq!(own_after(launches, &[(2, 3, "abc")]), "c");
    }
}
