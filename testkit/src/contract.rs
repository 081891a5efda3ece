//! The contract of [`Cloud`]. [`contract_tests!`](crate::contract_tests) runs each clause on a
//! fresh [`Subject`], and checks the fake cloud's machines as well as the adapter's report.

use std::collections::BTreeSet;

use ebbtide_cloud::{Cloud, Group, describe_one};
use ebbtide_engine::Launch;
use ebbtide_engine::model::{CapacityType, Name, Offering};
use ebbtide_remote::{Effect, Fault, Permit};

use crate::Machine;
use crate::aws::OTHER_ZONE;

const SHORTAGE: &str = "no machines are left";

/// `apart` makes a test of each clause. `in_turn` runs them all, within one test. A group with
/// instance types has no capacity that is asked for and not launched, so its clauses differ.
#[macro_export]
macro_rules! contract_tests {
    ($mode:ident with instance types, $start:expr) => {
        $crate::contract_tests! { @$mode $start;
            an_unknown_group_is_left_out
            a_launch_makes_machines_of_its_offering_and_its_repeat_makes_none
            a_launch_whose_reply_was_lost_is_made_once
            a_launch_above_the_maximum_is_refused
            a_failed_launch_is_reported_and_is_not_made_later
            a_removal_terminates_only_that_machine_and_its_retry_nothing
            a_removal_whose_reply_was_lost_lowers_the_size_once
            a_machine_of_another_group_is_not_removed
            the_last_check_can_stop_a_removal
            the_minimum_holds
            nothing_is_launched_or_removed_without_the_permit
        }
    };
    ($mode:ident, $start:expr) => {
        $crate::contract_tests! { @$mode $start;
            an_unknown_group_is_left_out
            a_scale_up_launches_machines_and_its_retry_launches_nothing
            a_scale_up_whose_reply_was_lost_launches_once
            a_scale_up_from_a_stale_size_or_above_the_maximum_is_refused
            a_removal_terminates_only_that_machine_and_its_retry_nothing
            a_removal_whose_reply_was_lost_lowers_the_size_once
            a_machine_of_another_group_is_not_removed
            the_last_check_can_stop_a_removal
            the_minimum_holds
            a_launch_failure_is_reported_and_cancelling_it_terminates_no_machine
            cancelling_unfilled_capacity_does_not_race_late_launches
            removing_unregistered_machines_does_not_shrink_healthy_capacity
            nothing_is_written_without_the_permit
        }
    };
    (@apart $start:expr; $($clause:ident)*) => {
        $(#[tokio::test]
        async fn $clause() {
            $crate::contract::$clause(&$start.await).await;
        })*
    };
    (@in_turn $start:expr; $($clause:ident)*) => {
        $(eprintln!("clause: {}", stringify!($clause));
        Box::pin(async { $crate::contract::$clause(&$start.await).await }).await;)*
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    ScaleUp,
    Removal,
}

/// An adapter with its permit granted, on a cloud that has a group `ci` of two machines.
#[expect(async_fn_in_trait, reason = "tests run on one thread")]
pub trait Subject {
    /// The group's minimum and maximum, if the cloud has any. The minimum is below 2.
    const LIMITS: Option<(u32, u32)>;

    const HAS_INSTANCE_TYPES: bool = false;

    fn cloud(&self) -> &dyn Cloud;

    fn permit(&self) -> &Permit;

    /// The group's name as it is written in `cloud_provider_group_name`.
    fn name_of(&self, group: &str) -> Name;

    /// Adds a group named `other`, with one machine.
    async fn add_other_group(&self);

    /// The running machines of all groups, once the cloud has acted on every request.
    async fn machines(&self) -> Vec<Machine>;

    /// While a message is set, every launch fails with it.
    async fn set_shortage(&self, message: Option<&'static str>);

    /// The next write that changes the size in this way takes effect, but gets a time-out.
    fn lose_reply_to(&self, change: Change);

    /// How many writes have arrived.
    fn writes(&self) -> usize;
}

#[track_caller]
pub fn assert_refused(result: Result<(), Fault>, words: &str) {
    let fault = result.unwrap_err();
    assert!(fault.effect == Effect::Refused && fault.to_string().contains(words), "{fault:?}");
}

/// The group `ci`, as the adapter reports it.
pub async fn report(subject: &impl Subject) -> Group {
    describe_one(subject.cloud(), &subject.name_of("ci")).await.unwrap()
}

pub async fn resize(subject: &impl Subject, from: u32, to: u32) -> Result<(), Fault> {
    ebbtide_cloud::resize(subject.cloud(), &subject.name_of("ci"), from, to).await
}

pub async fn remove(subject: &impl Subject, provider_id: &str) -> Result<(), Fault> {
    ebbtide_cloud::remove(subject.cloud(), &subject.name_of("ci"), provider_id, || async { Ok(()) })
        .await
}

/// The provider ids of the machines that run in `group`, in order.
pub async fn running(subject: &impl Subject, group: &str) -> Vec<String> {
    let machines = subject.machines().await.into_iter().filter(|machine| machine.group == group);
    Vec::from_iter(BTreeSet::from_iter(machines.map(|machine| machine.provider_id)))
}

/// `ci` wants `desired` machines and runs exactly these, and the adapter says so.
pub async fn assert_group(subject: &impl Subject, desired: u32, machines: &[String]) {
    assert_eq!(running(subject, "ci").await, machines);
    let group = report(subject).await;
    assert_eq!(Vec::from_iter(group.machines.iter().map(Name::to_string)), machines);
    assert_eq!((group.report.desired, group.report.launched as usize), (desired, machines.len()));
}

/// Spot `c6a.large` in the second zone.
pub fn launch_of(count: u32) -> Launch {
    let mut launch = Launch::default();
    launch.id = format!("19b7-{count}").into();
    launch.count = count;
    launch.offering = Offering {
        instance_type: "c6a.large".into(),
        zone: Some(OTHER_ZONE.into()),
        capacity_type: CapacityType::Spot,
    };
    launch
}

pub async fn launch(subject: &impl Subject, count: u32) -> Result<(), Fault> {
    ebbtide_cloud::launch(subject.cloud(), &subject.name_of("ci"), &launch_of(count)).await
}

async fn grown_to<S: Subject>(subject: &S, size: u32) -> Vec<String> {
    let before = running(subject, "ci").await;
    match S::HAS_INSTANCE_TYPES {
        true => launch(subject, size - 2).await.unwrap(),
        false => resize(subject, 2, size).await.unwrap(),
    }
    let after = running(subject, "ci").await;
    assert!(
        after.len() == size as usize && before.iter().all(|id| after.contains(id)),
        "{after:?}"
    );
    assert_group(subject, size, &after).await;
    after
}

/// Asks for three more machines, which fail to launch. Returns the two that run.
pub async fn short_of_three(subject: &impl Subject) -> Vec<String> {
    let machines = running(subject, "ci").await;
    subject.set_shortage(Some(SHORTAGE)).await;
    resize(subject, 2, 5).await.unwrap();
    assert_group(subject, 5, &machines).await;
    machines
}

pub async fn an_unknown_group_is_left_out(subject: &impl Subject) {
    let names = [subject.name_of("absent"), subject.name_of("ci"), "../no name?".into()];
    let groups = subject.cloud().describe(&names).await.unwrap();
    assert_eq!(Vec::from_iter(groups.iter().map(|group| &group.report.name)), [&names[1]]);
    assert_eq!((&groups[0].warnings, &groups[0].report.launch_failure), (&Vec::new(), &None));
    let scale_up = ebbtide_cloud::resize(subject.cloud(), &names[0], 0, 1).await;
    assert_refused(scale_up, "there is no cloud group");
}

pub async fn a_scale_up_launches_machines_and_its_retry_launches_nothing(subject: &impl Subject) {
    let machines = grown_to(subject, 5).await;
    resize(subject, 2, 5).await.unwrap();
    assert_group(subject, 5, &machines).await;
    assert_eq!(subject.writes(), 1);
}

pub async fn a_scale_up_whose_reply_was_lost_launches_once(subject: &impl Subject) {
    subject.lose_reply_to(Change::ScaleUp);
    grown_to(subject, 4).await;
    assert_eq!(subject.writes(), 1);
}

pub async fn a_scale_up_from_a_stale_size_or_above_the_maximum_is_refused<S: Subject>(subject: &S) {
    assert_refused(resize(subject, 3, 5).await, "now 2, not 3");
    let (min, max) = S::LIMITS.unwrap_or((0, report(subject).await.report.max));
    assert_refused(resize(subject, 2, max + 1).await, &format!("limits are now {min} to {max}"));
    assert_eq!(subject.writes(), 0);
}

pub async fn a_removal_terminates_only_that_machine_and_its_retry_nothing(subject: &impl Subject) {
    let mut machines = grown_to(subject, 4).await;
    // Pick neither the oldest nor the newest, which a cloud might terminate by itself.
    let victim = machines.remove(1);
    remove(subject, &victim).await.unwrap();
    let writes = subject.writes();
    for _ in 0..2 {
        remove(subject, &victim).await.unwrap();
        assert_group(subject, 3, &machines).await;
    }
    assert_eq!(subject.writes(), writes);
}

pub async fn a_removal_whose_reply_was_lost_lowers_the_size_once(subject: &impl Subject) {
    let mut machines = grown_to(subject, 4).await;
    subject.lose_reply_to(Change::Removal);
    remove(subject, &machines.remove(2)).await.unwrap();
    assert_group(subject, 3, &machines).await;
}

pub async fn a_machine_of_another_group_is_not_removed(subject: &impl Subject) {
    subject.add_other_group().await;
    let foreign = running(subject, "other").await.remove(0);
    assert_refused(remove(subject, &foreign).await, "is not in cloud group");
    assert_refused(remove(subject, "").await, "no spec.providerID");
    assert_eq!(subject.writes(), 0);
}

pub async fn the_last_check_can_stop_a_removal(subject: &impl Subject) {
    let name = subject.name_of("ci");
    let machines = running(subject, "ci").await;
    let objection = || async { Err(Fault::refused("it is busy")) };
    let removal = ebbtide_cloud::remove(subject.cloud(), &name, &machines[0], objection).await;
    assert_refused(removal, "it is busy");
    assert_eq!(subject.writes(), 0);
}

/// Without limits, the group goes down to no machines.
pub async fn the_minimum_holds<S: Subject>(subject: &S) {
    let min = S::LIMITS.map_or(0, |limits| limits.0);
    let machines = running(subject, "ci").await;
    let (kept, spare) = machines.split_at(min as usize);
    for machine in spare {
        remove(subject, machine).await.unwrap();
    }
    for machine in kept {
        assert_refused(remove(subject, machine).await, "at its minimum");
    }
    assert_group(subject, min, kept).await;
}

pub async fn a_launch_failure_is_reported_and_cancelling_it_terminates_no_machine(
    subject: &impl Subject,
) {
    let machines = short_of_three(subject).await;
    let failure = report(subject).await.report.launch_failure.unwrap();
    assert!(failure.contains(SHORTAGE), "{failure}");
    resize(subject, 5, 2).await.unwrap();
    subject.set_shortage(None).await;
    assert_group(subject, 2, &machines).await;
    assert_eq!(report(subject).await.report.launch_failure, None);
}

pub async fn cancelling_unfilled_capacity_does_not_race_late_launches(subject: &impl Subject) {
    let busy = short_of_three(subject).await;
    let last_report = report(subject).await;
    subject.set_shortage(None).await;
    assert_eq!(running(subject, "ci").await.len(), 5);

    // An adapter may notice the new machines and stop, or go on and terminate only them.
    let size = if subject.cloud().cancel(&last_report, 2).await.is_ok() { 2 } else { 5 };
    let left = running(subject, "ci").await;
    assert!(left.len() == size && busy.iter().all(|id| left.contains(id)), "{left:?}");
}

pub async fn removing_unregistered_machines_does_not_shrink_healthy_capacity(
    subject: &impl Subject,
) {
    let healthy = running(subject, "ci").await;
    let unregistered =
        grown_to(subject, 3).await.into_iter().find(|id| !healthy.contains(id)).unwrap();
    // The machine was launched, so it can only be removed by name.
    assert_refused(resize(subject, 3, 2).await, "has now launched 3");
    subject.set_shortage(Some(SHORTAGE)).await;
    resize(subject, 3, 5).await.unwrap();
    for _ in 0..2 {
        remove(subject, &unregistered).await.unwrap();
        assert_group(subject, 4, &healthy).await;
    }
    assert_refused(resize(subject, 4, 1).await, "has now launched 2");
    resize(subject, 4, 2).await.unwrap();
    assert_group(subject, 2, &healthy).await;
}

pub async fn nothing_is_written_without_the_permit(subject: &impl Subject) {
    let machines = short_of_three(subject).await;
    let writes = subject.writes();
    subject.permit().withdraw();
    assert_refused(resize(subject, 5, 6).await, "not the leader");
    assert_refused(resize(subject, 5, 2).await, "not the leader");
    assert_refused(remove(subject, &machines[0]).await, "not the leader");
    assert_eq!(subject.writes(), writes);
}

pub async fn a_launch_makes_machines_of_its_offering_and_its_repeat_makes_none(
    subject: &impl Subject,
) {
    let machines = grown_to(subject, 5).await;
    let writes = subject.writes();
    launch(subject, 3).await.unwrap();
    assert_group(subject, 5, &machines).await;
    assert_eq!(subject.writes(), writes);

    let wanted = launch_of(3);
    let reported = report(subject).await.report.offerings.unwrap().launching;
    let mut new = subject.machines().await;
    new.retain(|machine| machine.offering.as_ref() == Some(&wanted.offering));
    assert_eq!((new.len(), reported.len()), (3, 5));
    for machine in new {
        let reported = &reported[&*machine.provider_id];
        assert_eq!(
            (&reported.offering, reported.launch.as_ref()),
            (&wanted.offering, Some(&wanted.id))
        );
    }
}

pub async fn a_launch_whose_reply_was_lost_is_made_once(subject: &impl Subject) {
    subject.lose_reply_to(Change::ScaleUp);
    grown_to(subject, 4).await;
}

pub async fn a_launch_above_the_maximum_is_refused(subject: &impl Subject) {
    assert_refused(launch(subject, report(subject).await.report.max - 1).await, "limits are now");
    assert_eq!(subject.writes(), 0);
}

/// A cloud may refuse the launch, or accept it and report its failure afterwards.
pub async fn a_failed_launch_is_reported_and_is_not_made_later(subject: &impl Subject) {
    let machines = running(subject, "ci").await;
    subject.set_shortage(Some(SHORTAGE)).await;
    let result = launch(subject, 3).await;
    assert_group(subject, 2, &machines).await;
    let group = report(subject).await;
    match group.report.offerings.as_ref().unwrap().failures.get(&launch_of(3).id) {
        Some(failure) => {
            assert!(failure.cause.contains(SHORTAGE) && failure.offering == launch_of(3).offering)
        }
        None => assert_refused(result, SHORTAGE),
    }
    subject.cloud().reconcile(&group, &BTreeSet::new()).await.unwrap();
    subject.set_shortage(None).await;
    assert_group(subject, 2, &machines).await;
}

pub async fn nothing_is_launched_or_removed_without_the_permit(subject: &impl Subject) {
    let machines = running(subject, "ci").await;
    subject.permit().withdraw();
    assert_refused(launch(subject, 1).await, "not the leader");
    assert_refused(remove(subject, &machines[0]).await, "not the leader");
    assert_eq!(subject.writes(), 0);
}
