//! Notices the launches that fail. Karpenter deletes a claim for which it finds no capacity, and
//! leaves no trace of it but an Event.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_engine::model::{FailedLaunch, Name, Offering};
use tokio::time::Instant;

use super::node_claim::NodeClaim;

/// Long enough for many polls, since reads for a write see a failure too.
const REPORTED_FOR: Duration = Duration::from_secs(120);

/// Those of one pool.
#[derive(Default)]
pub(super) struct PendingClaims {
    /// By name, Ebbtide's claims that have not been seen to launch.
    pending: BTreeMap<String, Pending>,
    /// By the launch's id.
    failures: BTreeMap<Name, (FailedLaunch, Instant)>,
}

struct Pending {
    launch: Name,
    offering: Offering,
    /// A list that began before then may lack the claim.
    since: Instant,
}

impl PendingClaims {
    pub(super) fn add(&mut self, claim: String, launch: Name, offering: Offering) {
        self.pending.entry(claim).or_insert(Pending { launch, offering, since: Instant::now() });
    }

    /// For a claim that Ebbtide deletes by itself.
    pub(super) fn forget(&mut self, claim: &str) {
        self.pending.remove(claim);
    }

    /// Takes in the pool's claims, from a list that `began` then, and returns the recent failures.
    pub(super) fn observe(
        &mut self,
        claims: &[&NodeClaim],
        began: Instant,
    ) -> BTreeMap<Name, FailedLaunch> {
        self.failures.retain(|_, (_, at)| at.elapsed() < REPORTED_FOR);
        for claim in claims {
            let name = &claim.metadata.name;
            let Some((launch, offering)) = claim.launch_id().zip(claim.offering()) else {
                continue;
            };
            if claim.is_launched() {
                self.forget(name);
            } else if let Some(cause) = claim.launch_error() {
                self.forget(name);
                self.fail(launch, offering, cause);
            } else if !claim.is_deleting() {
                self.add(name.clone(), launch, offering);
            }
        }
        let is_there = |name: &String| {
            claims.iter().any(|own| own.metadata.name == *name && !own.is_deleting())
        };
        let gone = Vec::from_iter(
            self.pending.extract_if(.., |name, own| own.since < began && !is_there(name)),
        );
        for (name, Pending { launch, offering, .. }) in gone {
            let cause = format!(
                "Karpenter deleted NodeClaim {name} before it launched, as it does when there is no capacity or the node class is not Ready"
            );
            self.fail(launch, offering, cause);
        }
        self.failures.iter().map(|(id, (failure, _))| (id.clone(), failure.clone())).collect()
    }

    fn fail(&mut self, launch: Name, offering: Offering, cause: String) {
        self.failures
            .entry(launch)
            .or_insert((FailedLaunch { offering, cause: cause.into() }, Instant::now()));
    }
}
