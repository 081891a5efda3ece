//! Writes that read the group again before every attempt, and so never act twice.

use std::sync::Mutex;

use ebbtide_engine::Launch;
use ebbtide_engine::model::Name;
use ebbtide_remote::{Effect, Fault, lock, random, retry};
use futures_util::future::join_all;

use crate::{Cloud, Group};

const PARALLEL_CHECKS: usize = 16;

pub async fn describe_one(cloud: &dyn Cloud, name: &Name) -> Result<Group, Fault> {
    let mut groups = cloud.describe(std::slice::from_ref(name)).await.map_err(Fault::of_a_read)?;
    groups.pop().ok_or_else(|| Fault::refused(format_args!("there is no cloud group {name}")))
}

/// An idempotency token, by which a cloud tells a retry from a new request.
pub fn new_token() -> u128 {
    u128::from(random()) << 64 | u128::from(random())
}

async fn describe_usable(cloud: &dyn Cloud, name: &Name) -> Result<Group, Fault> {
    let group = describe_one(cloud, name).await?;
    let standby = group.report.offerings.as_ref().and_then(|own| own.standby.as_deref());
    match group.unusable.as_deref().or(standby) {
        Some(cause) => Err(Fault::refused(cause)),
        None => Ok(group),
    }
}

/// Changes the desired size, if it is still `from`.
pub async fn resize(cloud: &dyn Cloud, name: &Name, from: u32, to: u32) -> Result<(), Fault> {
    resize_with(cloud, name, from, to, |_| async {}).await
}

/// [`resize`], where `before_launch` gets the group just before each attempt to raise its size.
pub async fn resize_with<F: Future<Output = ()>>(
    cloud: &dyn Cloud,
    name: &Name,
    from: u32,
    to: u32,
    before_launch: impl Fn(Group) -> F,
) -> Result<(), Fault> {
    let token = new_token();
    retry(|| async {
        let group = describe_usable(cloud, name).await?;
        let report = &group.report;
        if report.desired == to {
            Ok(())
        } else if report.desired != from {
            Err(Fault::refused(format_args!(
                "its desired size is now {}, not {from}",
                report.desired
            )))
        } else if !(report.min..=report.max).contains(&to) {
            Err(Fault::refused(format_args!("its limits are now {} to {}", report.min, report.max)))
        } else if to > from {
            before_launch(group.clone()).await;
            cloud.grow(&group, to, token).await
        } else if to < report.launched {
            Err(Fault::refused(format_args!("it has now launched {}", report.launched)))
        } else {
            cloud.cancel(&group, to).await
        }
    })
    .await
}

/// Launches machines of one offering, unless an earlier attempt or an earlier leader has.
pub async fn launch(cloud: &dyn Cloud, name: &Name, launch: &Launch) -> Result<(), Fault> {
    launch_with(cloud, name, launch, |_| async {}).await
}

/// [`launch`], where `before_launch` gets the group just before each attempt.
pub async fn launch_with<F: Future<Output = ()>>(
    cloud: &dyn Cloud,
    name: &Name,
    launch: &Launch,
    before_launch: impl Fn(Group) -> F,
) -> Result<(), Fault> {
    retry(|| async {
        let group = describe_usable(cloud, name).await?;
        let made = cloud.launched_by(&group, launch).await.map_err(Fault::of_a_read)?;
        let report = &group.report;
        if made >= launch.count {
            Ok(())
        } else if report.desired.saturating_add(launch.count - made) > report.max {
            Err(Fault::refused(format_args!("its limits are now {} to {}", report.min, report.max)))
        } else {
            before_launch(group.clone()).await;
            cloud.launch(&group, launch).await
        }
    })
    .await
}

/// Terminates a machine, unless it is gone already. `last_check` may object, just before each attempt.
pub async fn remove<F>(
    cloud: &dyn Cloud,
    name: &Name,
    provider_id: &str,
    last_check: impl Fn() -> F,
) -> Result<(), Fault>
where
    F: Future<Output = Result<(), Fault>>,
{
    remove_all(cloud, name, &[provider_id], |_| last_check()).await.into_iter().collect()
}

/// [`remove`] for up to [`Cloud::max_terminated_at_once`] machines, in one call to the cloud.
/// `last_check` gets a position in `provider_ids`, and each machine has a result of its own.
pub async fn remove_all<F>(
    cloud: &dyn Cloud,
    name: &Name,
    provider_ids: &[&str],
    last_check: impl Fn(usize) -> F,
) -> Vec<Result<(), Fault>>
where
    F: Future<Output = Result<(), Fault>>,
{
    let unnamed = || Err(Fault::refused("the Node has no spec.providerID to name its machine"));
    let results = provider_ids.iter().map(|id| id.is_empty().then(unnamed)).collect();
    let progress = Mutex::new(Progress { results, may_have_terminated: false });
    let removal = Removal { cloud, name, provider_ids, last_check, progress };
    let of_the_rest = retry(|| removal.attempt()).await;
    let results = std::mem::take(&mut lock(&removal.progress).results);
    results.into_iter().map(|result| result.unwrap_or_else(|| of_the_rest.clone())).collect()
}

struct Removal<'a, C> {
    cloud: &'a dyn Cloud,
    name: &'a Name,
    provider_ids: &'a [&'a str],
    last_check: C,
    progress: Mutex<Progress>,
}

struct Progress {
    /// `None` for a machine that the next attempt takes up again.
    results: Vec<Option<Result<(), Fault>>>,
    /// Whether an earlier attempt may have gone through.
    may_have_terminated: bool,
}

impl<C, F> Removal<'_, C>
where
    C: Fn(usize) -> F,
    F: Future<Output = Result<(), Fault>>,
{
    async fn attempt(&self) -> Result<(), Fault> {
        let mut open = Vec::from_iter(0..self.provider_ids.len());
        open.retain(|&position| lock(&self.progress).results[position].is_none());
        if open.is_empty() {
            return Ok(());
        }
        let group = describe_usable(self.cloud, self.name).await?;
        let spare = group.report.desired.saturating_sub(group.report.min) as usize;
        let mut to_terminate = Vec::new();
        let mut of_the_rest = Ok(());
        for positions in open.chunks(PARALLEL_CHECKS) {
            let checks =
                Vec::from_iter(positions.iter().map(|&at| self.must_terminate(&group, at)));
            for (&position, must_terminate) in positions.iter().zip(join_all(checks).await) {
                match must_terminate {
                    Ok(true) if to_terminate.len() < spare => to_terminate.push(position),
                    Ok(true) => {
                        let cause = format!("cloud group {} is at its minimum", self.name);
                        self.refuse(position, Fault::refused(cause));
                    }
                    Ok(false) => lock(&self.progress).results[position] = Some(Ok(())),
                    Err(fault) if fault.effect == Effect::Refused => self.refuse(position, fault),
                    Err(fault) => of_the_rest = Err(fault),
                }
            }
        }
        if !to_terminate.is_empty() {
            self.terminate(&group, &to_terminate).await?;
        }
        of_the_rest
    }

    /// False if the machine has ended already.
    async fn must_terminate(&self, group: &Group, position: usize) -> Result<bool, Fault> {
        let provider_id = self.provider_ids[position];
        if group.machines.contains(provider_id) {
            return (self.last_check)(position).await.map(|()| true);
        }
        match self.cloud.has_ended(group, provider_id).await.map_err(Fault::of_a_read)? {
            true => Ok(false),
            false => Err(Fault::refused(format_args!(
                "{provider_id} is not in cloud group {}; check cloud_provider_group_name, and the Node's labels",
                self.name
            ))),
        }
    }

    async fn terminate(&self, group: &Group, to_terminate: &[usize]) -> Result<(), Fault> {
        let provider_ids = Vec::from_iter(to_terminate.iter().map(|&at| self.provider_ids[at]));
        let result = self.cloud.terminate_all(group, &provider_ids).await;
        let mut progress = lock(&self.progress);
        match &result {
            Ok(()) => to_terminate.iter().for_each(|&at| progress.results[at] = Some(Ok(()))),
            Err(fault) => progress.may_have_terminated |= fault.effect == Effect::Unknown,
        }
        result
    }

    fn refuse(&self, position: usize, mut fault: Fault) {
        let mut progress = lock(&self.progress);
        if progress.may_have_terminated {
            fault.effect = Effect::Unknown;
        }
        progress.results[position] = Some(Err(fault));
    }
}
