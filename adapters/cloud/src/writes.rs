//! Writes that read the group again before every attempt, and so never act twice.

use ebbtide_engine::model::Name;
use ebbtide_remote::{Fault, random, retry};

use crate::{Cloud, Group};

pub async fn describe_one(cloud: &dyn Cloud, name: &Name) -> Result<Group, Fault> {
    let mut groups = cloud.describe(std::slice::from_ref(name)).await.map_err(Fault::of_a_read)?;
    groups.pop().ok_or_else(|| Fault::refused(format_args!("there is no cloud group {name}")))
}

/// For a cloud to tell a repeat from a new request.
pub fn new_token() -> u128 {
    u128::from(random()) << 64 | u128::from(random())
}

async fn describe_usable(cloud: &dyn Cloud, name: &Name) -> Result<Group, Fault> {
    let group = describe_one(cloud, name).await?;
    match &group.unusable {
        Some(cause) => Err(Fault::refused(cause)),
        None => Ok(group),
    }
}

/// Changes the desired size, if it is still `from`.
pub async fn resize(cloud: &dyn Cloud, name: &Name, from: u32, to: u32) -> Result<(), Fault> {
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
            cloud.grow(&group, to, token).await
        } else if to < report.launched {
            Err(Fault::refused(format_args!("it has now launched {}", report.launched)))
        } else {
            cloud.cancel(&group, to).await
        }
    })
    .await
}

/// Ends a machine, unless it has ended. `last_check` may object, just before each attempt.
pub async fn remove<F>(
    cloud: &dyn Cloud,
    name: &Name,
    provider_id: &str,
    last_check: impl Fn() -> F,
) -> Result<(), Fault>
where
    F: Future<Output = Result<(), Fault>>,
{
    if provider_id.is_empty() {
        return Err(Fault::refused("the Node has no spec.providerID to name its machine"));
    }
    retry(|| async {
        let group = describe_usable(cloud, name).await?;
        if !group.machines.contains(provider_id) {
            return match cloud.has_ended(&group, provider_id).await.map_err(Fault::of_a_read)? {
                true => Ok(()),
                false => Err(Fault::refused(format_args!(
                    "{provider_id} is not in cloud group {name}; check cloud_provider_group_name, and the Node's labels"
                ))),
            };
        }
        if group.report.desired <= group.report.min {
            return Err(Fault::refused(format_args!("cloud group {name} is at its minimum")));
        }
        last_check().await?;
        cloud.terminate(&group, provider_id).await
    })
    .await
}
