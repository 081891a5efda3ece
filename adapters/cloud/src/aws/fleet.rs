//! Launching by fleet: instances are launched outside the group, and attached once they run.
//!
//! Until then they carry a tag that names the group. They count in its size, so no restart or new
//! leader launches them again, and whoever leads attaches them.

use std::collections::BTreeSet;

use ebbtide_engine::model::Name;
use ebbtide_remote::{Fault, retry, wall_time};

use crate::aws::Aws;
use crate::aws::asg::Asg;
use crate::aws::attachments::{Attachment, LISTED_WITHIN, note_attempt, would_be_listed};
use crate::aws::auto_scaling::MAX_ATTACHED_AT_ONCE;
use crate::aws::ec2::{BOUND_FOR_TAG, Instance, MAX_FLEET_SIZE, Order};

/// Each retried attachment is a write of its own, and no group is read meanwhile.
const MAX_RETRIED_IN_A_POLL: usize = 5;

impl Aws {
    /// Creates one fleet, or several if the order is too large for one.
    pub(crate) async fn launch_fleets(&self, group: &Name, order: Order<'_>) -> Result<(), Fault> {
        if order.count <= MAX_FLEET_SIZE {
            return self.launch_fleet(group, &order).await;
        }
        for launched in (0..order.count).step_by(MAX_FLEET_SIZE as usize) {
            let count = MAX_FLEET_SIZE.min(order.count - launched);
            let part =
                Order { count, token: format!("{}-{launched}", order.token), ..order.clone() };
            // The caller cannot try again, since each part changes the size that it starts from.
            match retry(|| self.launch_fleet(group, &part)).await {
                Err(fault) if launched > 0 => {
                    let cause =
                        format_args!("{launched} of {} were launched, then {fault}", order.count);
                    return Err(Fault::new(fault.effect, cause));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn launch_fleet(&self, group: &Name, order: &Order<'_>) -> Result<(), Fault> {
        let ids = self.ec2.create_fleet(order).await?;
        self.remember(group, |memory| memory.unlisted.extend(ids));
        Ok(())
    }

    /// The instances tagged for the group. Read them before the group, or an instance that is attached
    /// in between is counted in neither.
    pub(crate) async fn bound_for(&self, group: &Name) -> Result<Vec<Instance>, Fault> {
        let listed = self.ec2.instances(&format!("tag:{BOUND_FOR_TAG}"), group).await?;
        let listed_ids = BTreeSet::from_iter(listed.iter().map(|instance| &instance.instance_id));
        self.remember(group, |memory| {
            memory.attachments.retain(|id, _| listed_ids.contains(id));
            memory.unlisted.retain(|id| !listed_ids.contains(id));
            if wall_time() - memory.grown > LISTED_WITHIN {
                memory.unlisted.clear();
            }
        });
        Ok(listed.into_iter().filter(|instance| !instance.is_ending()).collect())
    }

    pub(crate) async fn attach_fleets(&self, asg: &Asg, bound: &[Instance]) -> Result<(), Fault> {
        let (attached, outside): (Vec<_>, Vec<_>) =
            bound.iter().partition(|instance| asg.member(&instance.instance_id).is_some());
        let attaching = self.attach_running(&Name::from(&*asg.name), &outside).await;
        // With its tag, an instance that somebody detaches later would be attached again.
        self.ec2.untag(&ids(&attached)).await?;
        attaching
    }

    /// One instance can spoil a batch, so those of a refused batch are tried again one by one.
    async fn attach_running(&self, group: &Name, outside: &[&Instance]) -> Result<(), Fault> {
        let attachments = self.remember(group, |memory| memory.attachments.clone());
        let (mut new, mut refused) = (Vec::new(), Vec::new());
        for instance in outside.iter().filter(|instance| instance.is_running()) {
            let id = instance.instance_id.as_str();
            match attachments.get(id) {
                Some(Attachment::Accepted(at)) if !would_be_listed(*at) => {}
                Some(Attachment::Refused { last, .. }) => refused.push((*last, id)),
                _ => new.push(id),
            }
        }
        refused.sort();
        let retried = refused.iter().take(MAX_RETRIED_IN_A_POLL);
        let retried = Vec::from_iter(retried.map(|(_, id)| *id));
        let mut result = Ok(());
        for batch in Vec::from_iter(new.chunks(MAX_ATTACHED_AT_ONCE).chain(retried.chunks(1))) {
            let outcome = self.auto_scaling.attach(group, batch).await;
            self.remember(group, |memory| note_attempt(&mut memory.attachments, batch, &outcome));
            result = result.and(outcome);
        }
        result
    }

    /// Asks Auto Scaling about each instance first, and spares those that are in a group.
    pub(crate) async fn terminate_outside_groups(
        &self,
        group: &Name,
        mut ids: Vec<&str>,
    ) -> Result<(), Fault> {
        let members = self.auto_scaling.memberships(&ids).await?;
        ids.retain(|id| members.iter().all(|member| member.instance_id != *id));
        self.ec2.terminate(&ids).await?;
        let elsewhere = members.iter().filter(|member| member.auto_scaling_group_name != **group);
        self.ec2.untag(&Vec::from_iter(elsewhere.map(|member| &*member.instance_id))).await
    }
}

fn ids<'a>(instances: &[&'a Instance]) -> Vec<&'a str> {
    instances.iter().map(|instance| instance.instance_id.as_str()).collect()
}
