//! A launch that fails backs off its offering, and the group goes on with others.

use alloc::format;
use alloc::vec::Vec;

use crate::executor::Intent;
use crate::model::{CapacityType, Name, Offering};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::launch_failures::BackOffRange;
use crate::policy::packing::memory::GroupMemory;
use crate::policy::packing::memory::{OfferingBackOff, TypesMemory};
use crate::{Instant, Reason, Span};

const FIRST_BACK_OFF: i64 = 3 * 60;
const AFTER_A_FAILURE: BackOffRange = BackOffRange::seconds(FIRST_BACK_OFF, 30 * 60);
/// An offering that has not failed for this long after its back-off starts afresh.
const FORGOTTEN_AFTER: Span = Span::from_secs(3600);
/// With so many spot offerings in back-off, pods should not wait while hundreds more are tried.
const SPOT_FAILURES_BEFORE_FALLBACK: usize = 4;
/// More failures in a row than this may have one cause, such as a permission, so launches slow down.
const FAILURES_AT_FULL_SPEED: u32 = 8;
const FAILURES_BEFORE_SUSPICION: u32 = 2;
const MOST_SUSPECTS: usize = 32;
const BETWEEN_FAILURES: BackOffRange = BackOffRange::seconds(2, 30);

impl TypesMemory {
    pub(in crate::policy::packing) fn active_back_offs(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = &OfferingBackOff> {
        self.back_offs.iter().filter(move |own| own.until > now)
    }

    /// The offerings that have failed lately, unless launches are working again.
    pub(super) fn suspects(&self, now: Instant) -> impl Iterator<Item = &Offering> {
        let is_failing = self.failures >= FAILURES_BEFORE_SUSPICION;
        let recent = self
            .back_offs
            .iter()
            .rev()
            .filter(move |own| is_failing && now < own.until + FORGOTTEN_AFTER);
        recent.take(MOST_SUSPECTS).map(|own| &own.offering)
    }

    /// A cloud may refuse a whole launch that it could fill in part, as under a quota. So an
    /// offering that keeps failing gets one node in each plan, until one of them is usable.
    pub(super) fn is_launched_singly(&self, offering: &Offering, now: Instant) -> bool {
        let mut repeated = self.back_offs.iter().filter(|own| own.times > 1);
        repeated.any(|own| own.offering == *offering && now < own.until + FORGOTTEN_AFTER)
    }

    /// Returns the note that says so, unless the offering is backed off already.
    pub(in crate::policy::packing) fn back_off(
        &mut self,
        offering: &Offering,
        cause: &Name,
        now: Instant,
    ) -> Option<Reason> {
        if self.active_back_offs(now).any(|own| own.offering == *offering) {
            return None;
        }
        self.must_compare_prices = true;
        self.back_offs.retain(|own| now < own.until + FORGOTTEN_AFTER);
        let earlier = self.back_offs.extract_if(.., |own| own.offering == *offering).last();
        let times = earlier.map_or(0, |own| own.times);
        let remaining_ms = AFTER_A_FAILURE.after(times);
        self.back_offs.push(OfferingBackOff {
            offering: offering.clone(),
            until: now + remaining_ms,
            times: times + 1,
            cause: cause.clone(),
        });
        Some(Reason::OfferingBackedOff {
            offering: offering.clone(),
            remaining_ms,
            cause: cause.clone(),
        })
    }

    pub(super) fn count_good_node(&mut self, offering: &Offering, now: Instant) {
        self.failures = 0;
        self.back_offs.retain(|own| own.until > now || !own.offering.may_become(offering));
    }
}

impl GroupMemory {
    /// The cloud could not launch the offering.
    pub(in crate::policy::packing) fn count_failed_launch(
        &mut self,
        offering: &Offering,
        cause: &Name,
        now: Instant,
    ) -> Option<Reason> {
        let types = &mut self.types;
        let note = types.back_off(offering, cause, now);
        let is_spot = |offering: &Offering| offering.capacity_type == CapacityType::Spot;
        let spot = types.active_back_offs(now).filter(|own| is_spot(&own.offering)).count();
        if is_spot(offering) && spot >= SPOT_FAILURES_BEFORE_FALLBACK {
            types.no_spot_before = now + Span::from_secs(FIRST_BACK_OFF);
        }
        types.failures = types.failures.saturating_add(1);
        if let Some(beyond) = self.types.failures.checked_sub(FAILURES_AT_FULL_SPEED + 1)
            && !self.is_backed_off(now)
        {
            self.back_off = Some((now + BETWEEN_FAILURES.after(beyond), cause.clone()));
        }
        note
    }
}

impl PackingGroup<'_> {
    /// Counts the failures that the cloud has reported after accepting a launch.
    pub(in crate::policy::packing) fn count_reported_failures(&mut self) -> Vec<Intent> {
        let Some(report) = self.offering_report() else { return Vec::new() };
        let now = self.now.instant;
        let ids = report.failures.keys().cloned().collect();
        let counted = core::mem::replace(&mut self.own_mut().types.counted_failures, ids);
        let mut notes = Vec::new();
        for (_, failure) in report.failures.iter().filter(|(id, _)| !counted.contains(id)) {
            *self.needs_plan = true;
            notes.extend(self.own_mut().count_failed_launch(
                &failure.offering,
                &failure.cause,
                now,
            ));
        }
        notes.into_iter().map(|reason| Intent::Note(None, reason)).collect()
    }

    /// For a machine that has not joined in time.
    pub(in crate::policy::packing) fn back_off_machine(
        &mut self,
        machine: &Name,
        cause: &Name,
    ) -> Option<Intent> {
        let offering = &self.offering_report()?.launching.get(machine)?.offering;
        let now = self.now.instant;
        self.own_mut().types.back_off(offering, cause, now).map(|why| Intent::Note(None, why))
    }

    /// For a node that never became usable, or that the cloud has reclaimed. `what` follows its name.
    pub(in crate::policy::packing) fn back_off_node(
        &mut self,
        name: &Name,
        what: &str,
    ) -> Option<Intent> {
        let offering = self.offering_of(self.node(name).node())?;
        let cause = format!("node {name} {what}").into();
        let now = self.now.instant;
        let types = &mut self.packing.has_instance_types().then(|| self.own_mut())?.types;
        types.back_off(&offering, &cause, now).map(|why| Intent::Note(None, why))
    }
}
