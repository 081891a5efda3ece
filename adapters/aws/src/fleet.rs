//! Buying by fleet: instances are launched outside the group, and attached once they run.
//!
//! Until then they carry a tag that names the group. They count in its size, so no restart or new
//! leader buys them again, and whoever leads attaches them.

use std::collections::BTreeSet;

use ebbtide_engine::Span;
use ebbtide_engine::model::Name;
use ebbtide_manifests::AwsSettings;
use ebbtide_remote::{Effect, Fault, wall_time};

use crate::Aws;
use crate::auto_scaling::{Asg, MAX_ATTACHED_AT_ONCE};
use crate::ec2::{BOUND_FOR_TAG, Instance};
use crate::groups::provider_id;

/// EC2's listings lag behind a launch.
const LISTED_WITHIN: Span = Span::from_secs(120);

impl Aws {
    /// Read these before the group, or one that is attached in between is counted in neither.
    pub(crate) async fn bound_for(&self, group: &Name) -> Result<Vec<Instance>, Fault> {
        let listed = self.ec2.instances(&format!("tag:{BOUND_FOR_TAG}"), group).await?;
        self.remember(group, |memory| {
            memory.unlisted.retain(|id| listed.iter().all(|instance| instance.instance_id != *id));
            if wall_time() - memory.grown > LISTED_WITHIN {
                memory.unlisted.clear();
            }
        });
        Ok(listed.into_iter().filter(|instance| !instance.is_ending()).collect())
    }

    pub(crate) async fn settle_fleets(
        &self,
        asg: &Asg,
        bound: &[Instance],
        settings: &AwsSettings,
        joined: &BTreeSet<Name>,
    ) -> Result<(), Fault> {
        let (attached, outside): (Vec<_>, Vec<_>) =
            bound.iter().partition(|instance| asg.member(&instance.instance_id).is_some());
        let (running, starting): (Vec<_>, Vec<_>) =
            outside.into_iter().partition(|i| i.is_running());
        let is_late = |instance: &&Instance| {
            instance.launched().is_some_and(|at| wall_time() - at > settings.fleet_ready_timeout)
        };
        let mut unwanted: Vec<&Instance> = starting.into_iter().filter(is_late).collect();
        let mut result = Ok(());
        for batch in running.chunks(MAX_ATTACHED_AT_ONCE) {
            if let Err(fault) = self.auto_scaling.attach(&asg.name, &ids(batch)).await {
                if fault.effect == Effect::Refused {
                    unwanted.extend(batch.iter().copied().filter(is_late));
                }
                result = Err(fault);
            }
        }
        // One that has become a Node may have pods.
        unwanted.retain(|i| {
            !joined.contains(&provider_id(&i.placement.availability_zone, &i.instance_id))
        });
        self.ec2.terminate(&ids(&unwanted)).await?;
        for id in ids(&unwanted) {
            let (group, timeout) = (&asg.name, settings.fleet_ready_timeout);
            tracing::warn!(
                cloud_group = group,
                "terminated {id}, which was not attached within {timeout}"
            );
        }
        // Or one that somebody detaches later would be attached again.
        self.ec2.untag(&ids(&attached)).await?;
        result
    }
}

fn ids<'a>(instances: &[&'a Instance]) -> Vec<&'a str> {
    instances.iter().map(|instance| instance.instance_id.as_str()).collect()
}
